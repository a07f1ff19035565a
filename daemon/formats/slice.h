/* The driver that takes an item of any format through batches.
 *
 * The share of an item that is in one batch is a slice, and the share of a frame that is in one slice is a part. An
 * item of several slices has a carry, and so has every stream. A slice goes through four phases:
 *
 *   plan      the format's step reads headers through the cursor, and gives blocks to its codec
 *   resume    what depends on the slice before is filled in
 *   settle    the device's reports become the slice's outcome
 *   complete  its bytes are with the client: the host checks what the device has not, and the item gets the outcome
 *
 * An item's slices may be in flight together, on different threads. Each goes through a phase after the slice before
 * it, and resumes after that one has settled. So each phase has fields of the carry to itself. */
#ifndef THAW_SLICE_H
#define THAW_SLICE_H

#include "daemon/base/cursor.h"
#include "daemon/codecs/lz.h"

/* What a frame's header says. */
struct frame_facts {
    uint64_t content_size; /* or UNKNOWN_SIZE */
    bool has_checksum;     /* of its content, which the class's `hash` computes */
};

static inline struct frame_facts facts_of(bool has_content_size, uint64_t content_size, bool has_checksum)
{
    return (struct frame_facts){ has_content_size ? content_size : UNKNOWN_SIZE, has_checksum };
}

/* A format's own carry begins with this. */
struct carry {
    struct decoder_state state;
    const struct planner_class *class;
    atomic_bool failed;                   /* later slices need not try */
    uint64_t planned, settled, completed; /* slices so far */
    struct lz_history history;

    /* Planning. */
    struct cursor cursor;
    struct frame_facts frame;
    bool in_frame, frame_has_parts;
    uint64_t frame_start; /* the cursor's position when it was last between frames */
    uint64_t promised;    /* of the room: the most that earlier slices take */
    uint64_t stated;      /* of an item's room: the least that its frames take, by their headers */
    uint64_t own_bytes;   /* of memory that the format's own fields hold */

    /* Settling. */
    uint64_t delivered; /* of the room */
    uint64_t frame_size;
};

struct part {
    int64_t frame_start; /* in the item's input */
    uint64_t content_size;
    uint32_t first_block, block_count, first_frame, frame_count; /* the codec's */
    uint32_t own[2];                                             /* the format's */
    uint32_t checksum;                                           /* that the frame's end states */
    bool begins, ends, device_verifies, host_verifies;
};

struct slice {
    struct item *item;
    struct carry *carry; /* NULL if this is the whole item and needs nothing of the host afterwards */
    uint64_t ticket;     /* its place among the carry's slices */
    bool last;           /* of the item */
    bool pauses;         /* the next slice is planned only once this one is complete, or has taken results */
    bool has_taken_results;
    bool between_frames;   /* at its end, so that a stream needs the carry no more */
    bool hands_over;       /* it is a feed's last, and the next feed may be planned before it has run */
    bool ends_at_boundary; /* its last frame has no part yet, or has ended */
    bool guessed_wrong;    /* from settling, with THAW_E_AGAIN: see the item's */
    uint8_t format;
    uint32_t first_part, part_count, first_need, need_count;
    uint32_t out, capacity;            /* in the planner's output */
    uint32_t first_piece, piece_count; /* for a class that delivers pieces */
    uint32_t stage; /* among the batch's planned stages, from 1; 0 if its codec's output is what is delivered */
    int64_t last_frame_start;

    /* From planning, a fault that comes after all the slice's parts. From settling, the first fault. */
    enum thaw_status status;
    uint32_t frames;
    uint64_t produced, detail;
    int64_t good_input;
    struct boundary boundary; /* its output counts from the slice's start */
};

/* A buffer that is delivered whole. */
struct piece {
    buffer_index buffer;
    uint64_t at; /* in the item's output */
};

/* Output whose checksum the host computes. */
struct host_check {
    uint32_t offset, size; /* in the slice's output */
    bool begins, ends;     /* the frame */
    uint32_t expected;
    uint32_t frames_before; /* that ended in the slice */
    int64_t frame_start;
};

struct host_checks {
    VECTOR(struct host_check) list;
};

/* One format's share of a batch. A format's own planner begins with this, and holds its codec. */
struct planner {
    const struct planner_class *class;
    enum thaw_format format;
    struct plan *plan; /* the batch's, which a step may add to */
    struct lz_tables *lz;
    buffer_index output;
    VECTOR(struct part) parts;
    VECTOR(int64_t) block_starts; /* each in its item's input */
    VECTOR(struct piece) pieces;
    struct carry *spare; /* for the next item that has no carry; most need it no longer than their planning */
};

/* One slice, while it is planned. */
struct walk {
    struct planner *planner;
    struct budget *budget;
    struct slice *slice;
    struct item *item;
    struct carry *carry;
    struct cursor *cursor;
    struct part *part; /* the open one, or NULL */
    bool needs_carry;  /* even if the item ends in this slice */
};

enum step_answer {
    STEP_GOES_ON,
    STEP_DONE,          /* the item or feed has nothing more to decode */
    STEP_NEEDS_INPUT,   /* `size` bytes in the cursor's view */
    STEP_NEEDS_ROOM,    /* `size` bytes */
    STEP_BATCH_FULL,    /* the same step is tried in a later batch */
    STEP_NEEDS_RESULTS, /* of what is planned so far */
    STEP_FAULT
};

struct step {
    enum step_answer answer;
    enum thaw_status fault;
    uint64_t size;
};

struct planner_class {
    size_t planner_size, lz_offset;
    size_t carry_size, carry_zeroed_size; /* the rest of a new carry is written before it is read */
    bool delivers_pieces;                 /* and not a range of the planner's output */

    void (*clear)(struct planner *planner); /* before each batch */
    void (*free)(struct planner *planner);  /* what its own fields hold */
    void (*release)(struct carry *carry);   /* likewise; may be NULL */

    /* Starts loading the headers that lie deeper in the input than its first bytes. May be NULL. */
    void (*prefetch)(const uint8_t *input, uint64_t size);

    /* May be NULL. A short cut for the commonest item: one frame that the codec takes as one block. It gives the codec
     * that block, and sets the slice's status and what the headers say of the part. For any other item it adds nothing
     * and returns false, and steps are taken. */
    bool (*add_short_item)(struct planner *planner, struct slice *slice, struct part *part);

    /* Reads one header or block. The driver sees to the end of the input between frames, and to the budget. */
    struct step (*step)(struct walk *walk);

    /* Closes the codec's frame. One that neither ends nor goes on has been refused. False without memory.
     * May be NULL. */
    bool (*close_part)(struct walk *walk, struct part *part, bool goes_on);

    /* Adds the buffers and runs for all the slices. */
    void (*seal)(struct planner *planner);

    /* For a part whose frame began in an earlier slice. May be NULL. */
    void (*resume)(struct planner *planner, const struct slice *slice, const struct part *part);

    /* May be NULL. It takes the early reports on the last part of a slice that needed results, and answers as a step
     * does. The item then goes on without waiting for the rest of the batch. The walk has no budget and no part. */
    struct step (*take_results)(struct walk *walk, const struct part *part, uint32_t generation);

    struct outcome (*settle)(struct planner *planner, struct slice *slice, const struct part *part,
                             uint32_t generation);

    /* Adds the bytes to the frame's checksum. False if the frame ends with them, and the checksum is wrong. */
    bool (*hash)(struct carry *carry, const struct host_check *check, const uint8_t *bytes);
};

/* ---- For a format's step. Calls that return bool are false without memory. */

static inline struct step step_of(enum step_answer answer, uint64_t size)
{
    return (struct step){ answer, THAW_OK, size };
}

/* Goes on, unless the status is a fault. */
static inline struct step step_with(enum thaw_status status)
{
    return (struct step){ status == THAW_OK ? STEP_GOES_ON : STEP_FAULT, status, 0 };
}

/* For a header that has been passed. An item whose room cannot hold the frame fails at once. */
enum thaw_status walk_begin_frame(struct walk *walk, struct frame_facts facts);

/* Before the frame's first block in this slice. */
bool walk_open_part(struct walk *walk);

/* Each block that the codec has taken is noted before it is passed. Reserving that comes before the codec gets it. */
static inline bool walk_reserve_block(struct walk *walk)
{
    return VECTOR_RESERVE(walk->planner->block_starts, 1);
}

static inline void walk_note_block(struct walk *walk)
{
    VECTOR_NEXT(walk->planner->block_starts) = cursor_offset(walk->cursor);
}

bool walk_end_frame(struct walk *walk, uint32_t checksum);

/* What a feed's room has left. An item that overflows has failed, so the device may be the one to find that out, but a
 * stream has to stop short. */
static inline uint64_t walk_room(const struct walk *walk)
{
    return walk->item->room - walk->carry->promised - walk->planner->lz->slice.capacity;
}

/* Whether a stream has to stop before a block with this bound. */
static inline bool walk_lacks_room(const struct walk *walk, uint64_t bound)
{
    if (!walk->item->feed)
        return false;
    uint64_t in_part = walk->part ? walk->planner->lz->part_bound : 0;
    return min_u64(bound, walk->carry->frame.content_size - in_part) > walk_room(walk);
}

/* For a class's `seal`: the codec's input, and an output from which the slices are delivered. */
struct lz_buffers planner_add_input_and_output(struct planner *planner);

/* For a class's `hash`, which takes the bytes in steps: how many the step at `at` has. */
size_t prefetch_for_hashing(const uint8_t *bytes, uint64_t size, uint64_t at);

/* ---- For the batch, and for the device that runs it. */

/* NULL without memory. */
struct planner *planner_new(const struct planner_class *class, enum thaw_format format, struct plan *plan);
void planner_free(struct planner *planner);
void planner_clear(struct planner *planner);

/* The slice comes with its item, its format and the item's carry. A carry that it gains becomes the item's state. */
void slice_plan(struct planner *planner, struct budget *budget, struct slice *slice);

/* The same for an item that has no stage and has not been started, if it takes the class's short cut. Otherwise it adds
 * nothing, and is false. */
bool slice_plan_short(struct planner *planner, struct budget *budget, struct slice *slice);

/* THAW_E_DEVICE_MEMORY if the residency has no room for it. The caller then gives it that status, or a better one. */
enum thaw_status slice_resume(struct planner *planner, struct slice *slice, struct residency *residency);

/* For a resumed slice, once the batch's early reports are in; else settling does it. A slice that was waiting for
 * them has then taken results. It may be the last after all, and hand over. If it still pauses, the caller may queue
 * the item at once, and clears that flag. */
void slice_take_results(struct planner *planner, struct slice *slice, uint32_t generation);

/* `checks` may be NULL for a slice without a carry. */
void slice_settle(struct planner *planner, struct slice *slice, uint32_t generation, struct host_checks *checks);

/* Lists what of the arena goes where in the item's output. False without memory. */
bool slice_add_deliveries(const struct planner *planner, const struct slice *slice, uint8_t *output,
                          struct ranges *deliveries);

/* For a settled slice whose output will not reach the client. */
void slice_discard(struct slice *slice, enum thaw_status status, struct host_checks *checks);

/* Cuts the slice's outcome back to what came before this check. */
void slice_fail_check(struct slice *slice, const struct host_check *check, enum thaw_status status);

/* Adds a slice's outcome to its item's. */
void slice_add_to_item(const struct slice *slice);

#endif
