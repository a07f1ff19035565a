/* How a format turns items into a batch's plan, and the device's reports into results.
 *
 * The part of an item that is in one batch is a slice. An item of several slices has a carry. Its slices may be in
 * flight together, on different threads: each is planned, settled and landed after the one before it, and each of
 * those three steps keeps to its own fields. */
#ifndef THAW_PLANNER_H
#define THAW_PLANNER_H

#include "daemon/base/settings.h"
#include "daemon/plan/plan.h"

struct carry {
    struct decoder_state state;
    atomic_bool failed;                   /* later slices need not try */
    uint64_t planned, settled, completed; /* slices so far */
    uint64_t delivered;                   /* settling: of the item's room */
    struct attachment *history;           /* the device's, released with the carry */
};

struct slice {
    struct item *item;
    struct carry *carry; /* NULL if this is the whole item and needs nothing of the host afterwards */
    uint64_t ticket;     /* its place among the carry's slices */
    bool last;   /* of the item; settling may clear it, and then gives an item that had no carry one as its state */
    bool pauses; /* with a carry: the next slice is planned only once this one has landed, so settling may move the item
                    on, or end it by setting `last` */
    bool between_frames; /* at its end, so that a stream needs the carry no more */
    bool hands_over;     /* it is a feed's last, and the next feed may be planned before it has run */
    uint8_t format;
    uint32_t first_part, part_count;   /* the planner's own */
    uint32_t out;                      /* in the planner's output stream */
    uint32_t first_piece, piece_count; /* from settling: if there are any, the output is these of the planner's */

    /* From planning, a fault that comes after all the slice's frames. From settling, the first fault. */
    enum thaw_status status;
    uint64_t produced;
    uint32_t frames;
};

/* A stream that is delivered whole. */
struct piece {
    buffer_index buffer;
    uint64_t at; /* in the item's output */
};

/* Output whose checksum the host has to compute, once it has landed. */
struct host_check {
    uint32_t offset, size; /* in the slice's output */
    bool begins, ends;     /* the frame */
    uint32_t expected;
    uint32_t frames_before; /* that ended in the slice */
};

struct host_checks {
    VECTOR(struct host_check) list;
};

/* What a batch may hold, and holds. */
struct load {
    uint64_t output, memory, blocks;
};

struct budget {
    struct load limit, used;
    uint64_t largest_memory; /* what the batch may use for the sake of work that cannot be cut */
    enum execution_path execution;
    uint64_t walk_limit;
    bool short_loops; /* the device ends a lane's loops after 65,535 turns in all */
};

/* A frame that is under way may go an eighth past the limit, so that small ones are not cut. */
static inline bool budget_is_spent(const struct budget *budget, bool inside_frame)
{
    const struct load *limit = &budget->limit, *used = &budget->used;
    uint64_t eighths = inside_frame ? 9 : 8;
    return used->output * 8 >= limit->output * eighths || used->memory * 8 >= limit->memory * eighths ||
           used->blocks * 8 >= limit->blocks * eighths;
}

/* Memory on the device that outlasts batches. Both calls give page numbers, or NULL if there is no room. */
struct residency {
    const uint32_t *(*dictionary)(struct residency *residency, struct memory *dictionary, uint32_t content_at);
    const uint32_t *(*history)(struct residency *residency, struct carry *carry, uint32_t pages);
};

struct planner {
    struct plan *plan; /* the batch's, which a planner may add to before it seals */
    buffer_index output;
    VECTOR(struct piece) pieces; /* the batch clears and frees them */
};

struct planner_class {
    struct planner *(*create)(void);
    void (*destroy)(struct planner *planner);
    void (*clear)(struct planner *planner);

    /* Starts loading the headers that lie deeper in the input than its first bytes, which have been prefetched. */
    void (*prefetch)(const uint8_t *input, uint64_t size);

    /* Reads headers from item->consumed on, until the item ends or the budget is spent. Sets the slice's carry, if it
     * needs one, and makes that the item's state. */
    void (*add)(struct planner *planner, struct budget *budget, struct slice *slice);

    /* Adds the streams and runs for all the slices. */
    void (*seal)(struct planner *planner, struct plan *plan);

    /* Fills in the late tables, once the slice before has settled. */
    enum thaw_status (*resume)(struct planner *planner, struct slice *slice, struct residency *residency);

    /* Reads the device's reports. */
    void (*settle)(struct planner *planner, struct slice *slice, uint32_t generation, struct host_checks *checks);

    /* Landing: false if the checksum is wrong. */
    bool (*check)(struct carry *carry, const struct host_check *check, const uint8_t *bytes);
};

#endif
