/* What all codecs share, since they all end in LZ77: their input and output, the tables of the execution kernels
 * (cl/lz), and the dictionaries and histories that matches reach into.
 *
 * A codec takes blocks, and gives runs. It knows no item and no container. Its work for a batch is nested like this:
 *
 *   a slice    output that lies together, within one room
 *   a part     output whose size a container may have stated
 *   a frame    blocks whose matches may reach one another
 *
 * To mark a codec, copy its struct. Its rewind function takes back all that was added since, and a rewind to a zeroed
 * struct empties it. Calls that return bool are false without memory. */
#ifndef THAW_CODECS_LZ_H
#define THAW_CODECS_LZ_H

#include "cl/lz/records.h"
#include "daemon/plan/budget.h"
#include "daemon/plan/uploads.h"
#include "lib/base/bytes.h"

#define NO_BLOCK UINT32_MAX
#define UNKNOWN_SIZE UINT64_MAX

/* The output of a frame that goes on in a later batch. Zero it to start. */
struct lz_history {
    /* Planning. */
    bool is_open;
    uint64_t bound; /* on the frame's bytes so far */
    uint64_t held;  /* of the device's memory, for that bound */

    /* Resuming and settling. */
    uint64_t size;
    struct attachment *pages; /* the device's; the history's owner releases them */
};

/* Memory on the device that outlasts batches. Both calls give page numbers, or NULL if there is no room. */
struct residency {
    const uint32_t *(*dictionary)(struct residency *residency, struct memory *dictionary, uint32_t content_at);
    const uint32_t *(*history)(struct residency *residency, struct lz_history *history, uint32_t pages);
};

/* A frame's need of such memory. Planning leaves a gap in the page list for it, and lz_resume fills that in. */
struct lz_need {
    uint32_t slice, frame;
    struct memory *dictionary; /* NULL if it needs its history */
    uint32_t content_at;       /* in the dictionary */
    uint32_t bound;            /* on what the frame adds to its history */
    bool begins_history;
};

/* Zero one to start. */
struct lz_tables {
    struct uploads input;
    VECTOR(struct lz_slice) slices;
    VECTOR(struct lz_frame) frames;
    VECTOR(struct lz_share) chased, kept;
    VECTOR(struct lz_need) needs;
    VECTOR(uint32_t) pages;
    uint32_t span_count, chase_tiles, chased_spans, history_tiles;
    buffer_index progress; /* from lz_add_buffers, for runs that follow the codec's */

    /* The slice, part and frame that are being added. */
    struct budget *budget;
    struct lz_slice slice;
    uint64_t room, part_size, part_bound;
    uint32_t frame_bound;
    bool frame_is_open;

    /* The last dictionary: its pages are listed once for all the frames that follow. */
    const struct memory *dictionary, *resumed_dictionary;
    struct lz_resident dictionary_content;
    uint32_t resumed_first_page;
};

/* What the device made of a part. */
struct outcome {
    enum thaw_status status;
    uint32_t faulty_block;    /* the fault lies in this one or later; NO_BLOCK if it may be anywhere in the frame */
    uint32_t good_input;      /* bytes of that block that come before the fault, as far as is known */
    uint32_t last_frame_size; /* which is what a history gains */
    uint64_t size;            /* with a fault, of the good bytes before it */
};

void lz_rewind(struct lz_tables *lz, const struct lz_tables *mark);
void lz_free(struct lz_tables *lz);

/* What follows is charged to this budget. The device fails output past the room with THAW_E_NO_ROOM. */
static inline void lz_open_slice(struct lz_tables *lz, struct budget *budget, uint64_t room)
{
    lz->budget = budget;
    lz->room = room;
}

/* The next slice's output starts at a multiple of the alignment, which is a power of two. */
static inline void lz_close_slice(struct lz_tables *lz, uint32_t alignment)
{
    struct lz_slice slice = lz->slice;
    if (slice.block_count > 0)
        VECTOR_NEXT(lz->slices) = slice;
    lz->slice = (struct lz_slice){ .first_block = slice.first_block + slice.block_count,
                                   .out = (slice.out + slice.capacity + alignment - 1) & -alignment };
}

/* The size is the most that the part can yield, or UNKNOWN_SIZE. */
static inline void lz_open_part(struct lz_tables *lz, uint64_t size)
{
    lz->part_size = size;
    lz->part_bound = 0;
}

/* Matches may reach the dictionary's bytes from content_at on. It may be NULL. */
bool lz_open_frame(struct lz_tables *lz, uint32_t window, struct memory *dictionary, uint32_t content_at);

/* Ends the open frame, if there is one, and drops it if it has no block. A frame that goes on keeps its output in the
 * history, where the next frame finds it. */
bool lz_close_frame(struct lz_tables *lz, struct lz_history *history, bool goes_on);

/* Adds bytes to the input. `memory` holds them, unless they have to be copied. */
static inline bool lz_upload(struct lz_tables *lz, struct payload *payload, struct memory *memory, bool must_copy)
{
    uint32_t before = lz->input.ranges.end;
    bool uploaded = must_copy ? upload_a_copy(&lz->input, payload) : upload(&lz->input, memory, payload);
    lz->budget->used.memory += lz->input.ranges.end - before;
    return uploaded;
}

static inline uint32_t lz_input_size(const struct lz_tables *lz)
{
    return lz->input.ranges.end;
}

/* Of all the closed slices. The next one's output starts there. */
static inline uint32_t lz_output_size(const struct lz_tables *lz)
{
    return lz->slice.out;
}

/* What a frame's output and its execution would take of the arena. */
uint64_t lz_memory_for(const struct budget *budget, uint32_t bound, uint32_t spans);

/* For codecs: counts a block into the open frame. Its scratch is in bytes of the arena. */
void lz_add_block(struct lz_tables *lz, uint32_t bound, uint32_t spans, uint64_t scratch);

/* Opens a frame, adds one block of one span, and closes it. The open slice and part are empty so far. */
bool lz_add_short_frame(struct lz_tables *lz, uint32_t window, struct memory *dictionary, uint32_t content_at,
                        uint32_t bound, uint64_t scratch);

/* Gives the needs from `first` up to `end` their pages, once the batch with the history's earlier bytes has settled.
 * The slice of a need that gets none is not executed. With no residency, none gets any. False if some got none. */
bool lz_resume(struct lz_tables *lz, uint32_t first, uint32_t end, struct lz_history *history,
               struct residency *residency);

static inline uint32_t lz_pages_for(uint64_t bytes)
{
    return (uint32_t)divide_up(bytes, (uint64_t)1 << LZ_PAGE_BITS);
}

struct lz_buffers {
    buffer_index input, output;
    buffer_index slices, frames, spans, progress; /* from lz_add_buffers; the codec's kernels write the last two */
    buffer_index literals, sequences;
};

void lz_add_buffers(struct lz_tables *lz, struct plan *plan, struct lz_buffers *buffers);
void lz_add_runs(const struct lz_tables *lz, struct plan *plan, const struct lz_buffers *buffers);

/* How much work there is for each of the execution kernels, and the tables that they read. */
struct lz_work {
    buffer_index pages, chased;
    uint32_t walked_frames, chased_frames, chased_spans, chase_tiles;
    uint32_t element_width; /* 2, 4 or 8 if the chased frames go by elements (cl/lz/tile.h), else 0 */
};

/* The part of lz_add_runs that needs no lz_tables, for a format whose kernels write the frames too. */
void lz_add_execution(struct plan *plan, const struct lz_buffers *buffers, struct lz_work work);

#endif
