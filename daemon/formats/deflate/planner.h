/* The parts of the planner for gzip, zlib and raw Deflate: members.c walks an item, guess.c says where a member may
 * end, runs.c makes the plan, and results.c takes over once the device has it.
 *
 * Only decoding finds where a member ends. So the planner guesses, from BGZF's field, from the next magic number, or
 * from the end of the input, and sends each guess as a *whole* part, many at once. A member with no guess, or with a
 * wrong one, goes as *open* parts: those keep a history and a checkpoint, and planning pauses for each. */
#ifndef THAW_DEFLATE_PLANNER_H
#define THAW_DEFLATE_PLANNER_H

#include "cl/deflate/tables.h"
#include "daemon/formats/deflate_wrapper.h"
#include "daemon/formats/lz_resident.h"
#include "daemon/plan/uploads.h"
#include "lib/base/bytes.h"

/* About what a GPU parses in one dispatch. */
#define LARGEST_WHOLE_INPUT (3 * MIB / 2)

struct deflate_cursor {
    struct cursor input;
    struct wrapper wrapper;
    uint64_t promised;     /* of the item's room */
    bool is_open;          /* the member goes as open parts */
    bool searches;         /* for magic numbers: an earlier member has ended before the input did */
    bool was_misled;       /* so that BGZF's field counts as a guess like any other */
    uint64_t guesses_left; /* once it searches: before it pauses to see whether they were right */
};

/* Where an open member stands. Zero at its start. */
struct open_member {
    struct deflate_checkpoint checkpoint;
    uint32_t first_bit;
    uint32_t last_input, last_output; /* of the part before, which the next one's sizes go by */
    uint32_t kept_size;
    uint8_t kept[DEFLATE_LONGEST_BLOCK_HEADER]; /* a symbol or header that a stream's feed cut short */
};

/* Settling a slice that pauses may change any of it. */
struct deflate_carry {
    struct carry carry;

    /* Planning. */
    struct deflate_cursor cursor;
    struct open_member open;

    /* Settling. After a wrong guess, slices count for nothing until one pauses and planning can go back. */
    atomic_bool misled;
    uint64_t right_guesses; /* since the last pause */
    uint64_t retry_at;
    bool retry_uses_dictionary;
};

/* What only the host needs to know of a part. */
struct member_part {
    uint64_t input_at; /* in the item's input; kept bytes come before it */
    bool uses_dictionary;
    bool has_all_the_room;
    uint8_t trailer[GZIP_TRAILER_BYTES]; /* of a whole part */
};

struct deflate_planner {
    struct planner planner;
    struct uploads uploads;
    uint32_t literal_bytes, sequence_bytes, output_bytes, span_count;
    VECTOR(struct deflate_checkpoint) checkpoints, next_checkpoints;
    VECTOR(struct deflate_sum) sums;

    /* These four go together. */
    struct lz_tables lz;
    VECTOR(struct deflate_part) parts;
    VECTOR(struct member_part) members;
    VECTOR(struct deflate_result) results;
};

extern const struct planner_class deflate_planner_class;

/* The size of the gzip body at these bytes with its trailer, going by the next thing that looks like a member; or 0. */
uint64_t gzip_guess_rest_of_member(const uint8_t *body, uint64_t size);

/* Makes it the item's state. NULL without memory. */
struct deflate_carry *deflate_carry_new(struct item *item);

void deflate_add_slice(struct planner *base, struct budget *budget, struct slice *slice);
enum thaw_status deflate_resume(struct planner *base, struct slice *slice, struct residency *residency);
void deflate_settle(struct planner *base, struct slice *slice, uint32_t generation, struct host_checks *checks);

static inline struct deflate_carry *deflate_carry_of(const struct slice *slice)
{
    return slice->carry ? CONTAINER_OF(slice->carry, struct deflate_carry, carry) : NULL;
}

#endif
