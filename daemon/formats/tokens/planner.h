/* The parts of the planner for LZ4 and Snappy: frames.c walks an item's frames, blocks.c fits each block into the
 * batch, runs.c makes the plan, and results.c takes over once the device has it.
 *
 * Blocks whose matches may reach one another are a chain, which execution takes as one lz_frame. A block that is too
 * large for a batch, or has not all come, goes in pieces. Only the device learns how far a piece got, so its slice
 * pauses, and the next piece starts from the answer. */
#ifndef THAW_TOKEN_PLANNER_H
#define THAW_TOKEN_PLANNER_H

#include "daemon/codecs/tokens.h"
#include "daemon/formats/lz_resident.h"
#include "daemon/formats/parts.h"
#include "daemon/formats/token_reader.h"
#include "daemon/plan/uploads.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* A block that goes in pieces. */
struct cut_block {
    bool is_open, is_done;
    uint64_t consumed, produced;
    struct token_state state;
    uint64_t left; /* of its input, when the last piece was planned; UINT64_MAX if its end has not come */
};

/* How far planning has got. */
struct token_position {
    struct cursor cursor;
    struct token_reader reader;
    bool frame_has_parts, chain_has_parts;
    uint64_t chain_bound; /* of all its blocks so far */
    uint64_t promised;    /* of the item's room: at least this much by an item, at most by a stream */
    uint64_t landed;      /* the item's output as of its last pause */
    struct cut_block cut;
};

struct token_carry {
    struct carry carry;

    /* Planning. */
    struct token_position position;

    /* Settling. */
    uint64_t frame_size, chain_size;
    bool has_answer; /* which planning takes after the pause */
    struct token_result answer;

    /* Landing. */
    XXH32_state_t hash;
};

struct token_part {
    struct frame_part frame;
    uint32_t first_chain, chain_count, first_check, check_count;
    uint32_t bound, checksum;
    uint32_t slice;     /* in the planner's table */
    uint32_t end_block; /* likewise */
    bool resumes_chain;
};

struct token_planner {
    struct planner planner;
    enum thaw_format format;
    struct uploads input;
    struct lz_tables lz;
    VECTOR(struct token_block) blocks;
    VECTOR(struct token_slice) slices;
    VECTOR(struct token_check) checks;
    VECTOR(struct token_part) parts;
    uint32_t records, spans, rounds, output_bytes;
    bool has_pieces;

    /* The device's reports. */
    VECTOR(struct token_result) results;
    VECTOR(struct lz_progress) progress;
    VECTOR(uint32_t) verdicts;
};

extern const struct planner_class token_planner_class;

/* One slice, while it is planned. */
struct token_walk {
    struct token_planner *planner;
    struct budget *budget;
    struct slice *slice;
    struct item *item;
    struct token_position *position;
    uint32_t first_block, capacity;
    bool part_is_open, chain_is_open;
    bool needs_carry;
    bool stopped; /* the item has ended */
    bool is_full; /* it goes on in another batch */
};

/* Opens a part for the current frame, unless it has one. False without memory, as are the next two. */
bool token_open_part(struct token_walk *walk);

/* Opens a chain in that part, unless it has one. */
bool token_open_chain(struct token_walk *walk, bool is_cut);

bool token_close_chain(struct token_walk *walk, bool goes_on);

/* Adds the block or a piece of it, or else stops the walk or finds the batch full. */
enum thaw_status token_add_block(struct token_walk *walk, const struct token_unit *header, struct view unit);

/* Moves the item on by what its last piece did. */
void token_take_answer(struct token_walk *walk, const struct token_result *answer);

void token_add_slice(struct planner *base, struct budget *budget, struct slice *slice);
enum thaw_status token_resume(struct planner *base, struct slice *slice, struct residency *residency);
void token_settle(struct planner *base, struct slice *slice, uint32_t generation, struct host_checks *checks);
bool token_verify(struct carry *carry, const struct host_check *check, const uint8_t *bytes);

#endif
