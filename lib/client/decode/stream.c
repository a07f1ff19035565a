/* The daemon writes only to regions, and may want room for a whole block. Where the caller's room will not do, the
 * output goes to a stage in shared memory and is handed out from there. */
#include "lib/client/decode/stream.h"

#include "lib/client/decode/dictionary.h"
#include "lib/client/decode/room.h"
#include "lib/client/link/arguments.h"
#include "lib/client/link/call.h"
#include "lib/client/link/crew.h"
#include "lib/client/memory/pool.h"

#include <stdlib.h>
#include <string.h>

#define SMALLEST_ROOM_IN_PLACE (128 * KIB)
#define SMALLEST_STAGE (256 * KIB)
#define LARGEST_READ_AHEAD (8 * MIB) /* what the stage grows to when the caller's room is smaller */
#define LARGEST_COPY (32 * MIB)      /* of one feed's input, or output */

struct thaw_stream {
    thaw_client *client;
    struct link link;
    uint32_t id;
    uint64_t epoch;
    uint64_t max_window;
    uint64_t opening_tag; /* tells whether this process opened it */

    struct block *stage;
    size_t stage_size;
    bool stage_was_too_small;
    const uint8_t *held; /* output in the stage that the caller has yet to get */
    size_t held_size;

    /* The daemon's last word. The caller hears it once nothing is held. */
    struct thaw_wire_progress last;
};

/* What is left of one call's buffers. */
struct pass {
    const uint8_t *input;
    size_t input_size;
    uint8_t *output;
    size_t room;
    const thaw_region *output_region;
    bool end;
    struct thaw_progress progress;
};

int thaw_stream_open(thaw_client *client, const struct thaw_params *params, thaw_stream **stream)
{
    if (!client || !stream)
        return FAIL_NULL_ARGUMENT();
    *stream = NULL;
    struct thaw_wire_stream body = { 0 };
    int status = thawlib_read_params(client, params, &body.params);
    if (status != THAW_OK)
        return status;
    thaw_stream *made = malloc(sizeof *made);
    if (!made)
        return FAIL_NO_MEMORY();

    thawlib_lock(client);
    body.id = next_id(&client->last_stream_id);
    *made = (thaw_stream){
        .client = client, .id = body.id, .opening_tag = client->next_tag, .last.flags = THAW_WIRE_BETWEEN_FRAMES
    };
    struct call call = { CALL(THAW_WIRE_OPEN_STREAM, body) };
    status = thawlib_call(client, &call);
    if (status == THAW_OK) {
        made->epoch = call.epoch;
        made->max_window = body.params.max_window != 0 ? body.params.max_window : client->limits.max_window;
        list_append(&client->streams, &made->link);
        *stream = made;
    } else {
        free(made);
    }
    thawlib_unlock(client);
    return status;
}

void thaw_stream_close(thaw_stream *stream)
{
    if (!stream)
        return;
    thaw_client *client = stream->client;
    struct thaw_wire_id body = { .id = stream->id };
    thawlib_lock(client);
    thawlib_call_quietly(client, &(struct call){ CALL(THAW_WIRE_CLOSE_STREAM, body), .epoch = stream->epoch });
    list_remove(&stream->link);
    thawlib_pool_free(stream->stage);
    thawlib_pool_trim(client->pool);
    thawlib_unlock(client);
    free(stream);
}

void thawlib_streams_destroy(thaw_client *client)
{
    EACH_IN_LIST (thaw_stream, stream, &client->streams, link)
        free(stream);
}

static void advance_output(struct pass *pass, size_t size)
{
    pass->output += size;
    pass->room -= size;
    pass->progress.produced += size;
}

static void hand_out_held(thaw_stream *stream, struct pass *pass)
{
    size_t size = min_u64(stream->held_size, pass->room);
    if (size > 0) {
        thawlib_copy(stream->client, pass->output, stream->held, size);
        stream->held += size;
        stream->held_size -= size;
        advance_output(pass, size);
    }
    if (stream->held_size == 0) {
        pass->progress.frames += stream->last.frames;
        stream->last.frames = 0;
    }
}

/* A short stream pays for a small stage. A long one gets a larger one, for fewer round trips.  */
static int prepare_stage(thaw_stream *stream, struct pass *pass)
{
    int status = thawlib_check_room_wanted(stream->last.room_wanted, stream->max_window);
    if (status != THAW_OK) {
        pass->progress.detail = stream->last.room_wanted;
        return status;
    }
    size_t size = stream->stage_size;
    if (stream->stage_was_too_small && !pass->output_region)
        size = max_u64(size, min_u64(4 * size, max_u64(LARGEST_READ_AHEAD, min_u64(pass->room, LARGEST_COPY))));
    size = max_u64(max_u64(size, SMALLEST_STAGE), stream->last.room_wanted);
    if (size == stream->stage_size)
        return THAW_OK;
    thawlib_pool_free(stream->stage);
    stream->stage = NULL;
    status = thawlib_pool_alloc(stream->client->pool, size, HEAP_GRANULE, BRIEF, &stream->stage);
    stream->stage_size = status == THAW_OK ? size : 0;
    return status;
}

static bool read_progress(const struct reply *reply, void *progress)
{
    if (reply->size < sizeof(struct thaw_wire_progress))
        return false;
    memcpy(progress, reply->body, sizeof(struct thaw_wire_progress));
    return true;
}

/* Within the ranges, and no standstill that would have us feed the same again for ever. */
static bool is_credible(const struct thaw_wire_progress *progress, const struct thaw_wire_feed *feed)
{
    if (progress->consumed > feed->input.size || progress->produced > feed->output.size)
        return false;
    if (progress->status != THAW_OK || progress->consumed > 0 || progress->produced > 0)
        return true;
    if (progress->room_wanted != 0)
        return progress->room_wanted > feed->output.size;
    return feed->input.size == 0 && (!(feed->flags & THAW_WIRE_FEED_END) || progress->flags & THAW_WIRE_FINISHED);
}

static int feed(thaw_stream *stream, struct pass *pass, struct thaw_wire_range output)
{
    thaw_client *client = stream->client;
    /* What the daemon leaves is copied again for the next feed. Copying no more than there is room keeps that
     * cost in proportion to the output, whatever the ratio. */
    size_t size = pass->input_size;
    const thaw_region *region = thawlib_region_holding(client, pass->input, size);
    if (!region || region->inherited)
        size = min_u64(size, min_u64(output.size, LARGEST_COPY));
    struct thaw_wire_feed body = { .id = stream->id,
                                   .flags = pass->end && size == pass->input_size ? THAW_WIRE_FEED_END : 0,
                                   .output = output };
    struct placed_input input;
    int status = thawlib_place_input(client, pass->input, size, sizeof body, &input);
    if (status != THAW_OK)
        return status;
    body.input = input.range;
    struct thaw_wire_progress progress;
    struct call call = { CALL(THAW_WIRE_FEED_STREAM, body),
                         .inline_bytes = input.inline_bytes,
                         .epoch = stream->epoch,
                         .reply_type = THAW_WIRE_PROGRESS,
                         .read = read_progress,
                         .result = &progress };
    status = thawlib_call(client, &call);
    thawlib_pool_free(input.copy);
    if (status != THAW_OK)
        return status;

    stream->last = is_credible(&progress, &body) ? progress : (struct thaw_wire_progress){ .status = THAW_E_PROTOCOL };
    if (stream->last.consumed > 0)
        pass->input += stream->last.consumed;
    pass->input_size -= stream->last.consumed;
    pass->progress.consumed += stream->last.consumed;
    return THAW_OK;
}

static int feed_in_place(thaw_stream *stream, struct pass *pass)
{
    int status = feed(stream, pass, region_range(pass->output_region, pass->output, pass->room));
    if (status == THAW_OK)
        advance_output(pass, stream->last.produced);
    return status;
}

static int feed_through_stage(thaw_stream *stream, struct pass *pass)
{
    int status = prepare_stage(stream, pass);
    if (status == THAW_OK)
        status = feed(stream, pass, block_range(stream->stage, stream->stage_size));
    if (status != THAW_OK)
        return status;
    stream->held = stream->stage->data;
    stream->held_size = stream->last.produced;
    stream->stage_was_too_small = stream->last.room_wanted != 0 || pass->input_size > 0;
    return THAW_OK;
}

static bool has_work(const thaw_stream *stream, const struct pass *pass)
{
    if (stream->last.status != THAW_OK || stream->last.flags & THAW_WIRE_FINISHED)
        return false;
    return pass->input_size > 0 || pass->end || stream->last.room_wanted != 0;
}

static int run(thaw_stream *stream, struct pass *pass)
{
    bool fed_in_place = false;
    for (hand_out_held(stream, pass); stream->held_size == 0 && has_work(stream, pass); hand_out_held(stream, pass)) {
        if (stream->epoch != stream->client->connection.epoch)
            return thawlib_fail_disconnected(stream->client);
        bool in_place = pass->output_region && pass->room >= max_u64(stream->last.room_wanted, SMALLEST_ROOM_IN_PLACE);
        /* The last sliver of a large room is not worth a round trip and a copy. */
        if (!in_place && stream->last.room_wanted != 0 && pass->progress.produced > 0 &&
            (fed_in_place || pass->room == 0))
            break;
        int status = in_place ? feed_in_place(stream, pass) : feed_through_stage(stream, pass);
        if (status != THAW_OK)
            return status;
        fed_in_place |= in_place;
    }
    if (stream->held_size > 0)
        return THAW_OK;
    if (stream->last.status != THAW_OK) {
        pass->progress.detail = stream->last.detail;
        return thawlib_fail_decoding(stream->last.status, stream->last.detail);
    }
    if (stream->last.flags & THAW_WIRE_FINISHED && pass->input_size > 0)
        return FAIL(THAW_E_INVALID, "input follows the end of the stream");
    return THAW_OK;
}

static uint32_t progress_flags(const thaw_stream *stream)
{
    if (stream->held_size > 0 || stream->last.room_wanted != 0)
        return THAW_PROGRESS_MORE_OUTPUT;
    return (stream->last.flags & THAW_WIRE_BETWEEN_FRAMES ? THAW_PROGRESS_BETWEEN_FRAMES : 0) |
           (stream->last.flags & THAW_WIRE_FINISHED ? THAW_PROGRESS_FINISHED : 0);
}

static int check_and_run(thaw_stream *stream, struct pass *pass)
{
    if (stream->opening_tag < stream->client->first_own_tag)
        return FAIL(THAW_E_DISCONNECTED, "the stream belongs to the parent process");
    uintptr_t input = (uintptr_t)pass->input, output = (uintptr_t)pass->output;
    if (pass->input_size > 0 && pass->room > 0 && (input - output < pass->room || output - input < pass->input_size))
        return FAIL(THAW_E_OVERLAP, "%s", status_text(THAW_E_OVERLAP));
    if (pass->room > 0)
        pass->output_region = thawlib_region_holding(stream->client, pass->output, pass->room);
    if (pass->output_region && pass->output_region->inherited)
        return FAIL(THAW_E_RANGE, "the output lies in a region of the parent process");
    const thaw_region *first = pass->room > 0 ? thawlib_region_holding(stream->client, pass->output, 1) : NULL;
    if (first && is_device_region(first))
        return FAIL(THAW_E_UNSUPPORTED, "a device region cannot hold a stream's output");
    int status = run(stream, pass);
    if (status == THAW_E_NO_DAEMON) /* the loss showed while memory was being shared */
        status = thawlib_fail_disconnected(stream->client);
    if (status == THAW_E_DISCONNECTED)
        return FAIL(status, "%s, and the stream with it", thaw_last_error());
    return status;
}

int thaw_stream_decode(thaw_stream *stream, const void *input, size_t input_size, void *output, size_t room,
                       uint32_t flags, struct thaw_progress *progress)
{
    if (!progress)
        return FAIL_NULL_ARGUMENT();
    int status = thawlib_check_struct_size(progress->struct_size, sizeof *progress, "thaw_progress");
    if (status != THAW_OK)
        return status;
    struct pass pass = { .input = input,
                         .input_size = input_size,
                         .output = output,
                         .room = room,
                         .end = flags & THAW_STREAM_END,
                         .progress.struct_size = progress->struct_size };
    if (!stream || (!input && input_size > 0) || (!output && room > 0))
        status = FAIL_NULL_ARGUMENT();
    else
        status = thawlib_check_flags(flags, THAW_STREAM_END, "stream");
    if (status == THAW_OK) {
        thawlib_lock(stream->client);
        status = check_and_run(stream, &pass);
        thawlib_unlock(stream->client);
        pass.progress.engine = stream->last.engine;
        pass.progress.flags = status == THAW_OK ? progress_flags(stream) : 0;
    }
    thawlib_write_struct(progress, pass.progress.struct_size, &pass.progress, sizeof pass.progress);
    return status;
}
