#include "daemon/engine/layout.h"

#include "cl/common/binding.h"
#include "daemon/engine/shape.h"
#include "lib/common/bytes.h"

#include <stdlib.h>
#include <string.h>

/* A stream comes to life before its first wave, and dies after its last. Stored ones come before all waves, the late
 * ones apart from the rest, so that each kind lies together. */
enum {
    EARLY_TIME = 0,
    LATE_TIME = 2,
    FIRST_WAVE_TIME = 4
};

struct event {
    uint32_t time;
    stream_index stream;
};

struct hole {
    uint64_t start, end;
};

/* The holes ascend, and the last one has no end. */
struct space {
    struct hole *holes;
    size_t count;
};

static int by_time(const void *left, const void *right)
{
    const struct event *a = left, *b = right;
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    return (a->stream.n > b->stream.n) - (a->stream.n < b->stream.n);
}

static size_t list_events(const struct plan *plan, struct event *events)
{
    size_t count = 0;
    for (stream_index index = { 0 }; index.n < plan->streams.count; index.n++) {
        const struct stream *stream = plan_stream(plan, index);
        if (stream->first_wave == NEVER)
            continue;
        uint32_t birth = FIRST_WAVE_TIME + 2 * stream->first_wave;
        if (stream->kind == STREAM_STORED)
            birth = stream->late ? LATE_TIME : EARLY_TIME;
        events[count++] = (struct event){ birth, index };
        if (stream->kind != STREAM_DESTINATION)
            events[count++] = (struct event){ FIRST_WAVE_TIME + 2 * stream->last_wave + 1, index };
    }
    qsort(events, count, sizeof *events, by_time);
    return count;
}

static void remove_hole(struct space *space, struct hole *hole)
{
    space->count--;
    memmove(hole, hole + 1, (size_t)(space->holes + space->count - hole) * sizeof *hole);
}

static uint64_t take(struct space *space, uint64_t size)
{
    struct hole *hole = space->holes;
    while (hole->end - hole->start < size)
        hole++;
    uint64_t start = hole->start;
    hole->start += size;
    if (hole->start == hole->end)
        remove_hole(space, hole);
    return start;
}

static void give_back(struct space *space, struct hole freed)
{
    struct hole *hole = space->holes;
    while (hole->end < freed.start)
        hole++;
    if (hole->end == freed.start) {
        hole->end = freed.end;
        if (hole[1].start == freed.end) {
            hole->end = hole[1].end;
            remove_hole(space, hole + 1);
        }
    } else if (hole->start == freed.end) {
        hole->start = freed.start;
    } else {
        memmove(hole + 1, hole, (size_t)(space->holes + space->count++ - hole) * sizeof *hole);
        *hole = freed;
    }
}

static void place_roots(struct plan *plan, const struct event *events, size_t count, struct hole *holes)
{
    struct space space = { holes, 1 };
    holes[0] = (struct hole){ 0, UINT64_MAX };
    plan->size = 0;
    for (const struct event *event = events; event < events + count && plan->size <= LARGEST_STREAM; event++) {
        struct stream *stream = plan_stream(plan, event->stream);
        uint64_t size = round_up(max_u64(shape_bytes(stream->shape), 1), STREAM_ALIGNMENT);
        if (event->time % 2) {
            give_back(&space, (struct hole){ stream->offset.bytes, stream->offset.bytes + size });
        } else {
            uint64_t start = take(&space, size);
            stream->offset = (arena_offset){ (uint32_t)start };
            plan->size = max_u64(plan->size, start + size);
        }
    }
}

enum thaw_status lay_out_plan(struct plan *plan)
{
    struct event *events = malloc((2 * (size_t)plan->streams.count + 1) * sizeof *events);
    struct hole *holes = calloc((size_t)plan->streams.count + 2, sizeof *holes);
    enum thaw_status status = THAW_E_NO_MEMORY;
    if (events && holes) {
        place_roots(plan, events, list_events(plan, events), holes);
        for (uint32_t i = 0; i < plan->streams.count; i++) {
            struct stream *stream = &plan->streams.at[i];
            stream->offset.bytes = plan_stream(plan, stream->root)->offset.bytes + (uint32_t)stream->offset_in_root;
        }
        status = plan->size <= LARGEST_STREAM ? THAW_OK : THAW_E_LIMIT;
    }
    free(events);
    free(holes);
    return status;
}
