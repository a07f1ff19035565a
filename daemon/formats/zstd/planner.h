/* The parts of the zstd planner: frames.c walks an item's frames, blocks.c reads a block's section headers,
 * runs.c makes the plan, and results.c takes over once the device has it. */
#ifndef THAW_ZSTD_PLANNER_H
#define THAW_ZSTD_PLANNER_H

#include "cl/zstd/tables.h"
#include "daemon/formats/lz_resident.h"
#include "daemon/formats/parts.h"
#include "daemon/formats/units.h"
#include "daemon/formats/zstd.h"
#include "daemon/plan/uploads.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    HUFFMAN_TABLE = ZSTD_CODES, /* after the three FSE tables */
    TABLE_COUNT
};

/* A table that a later block may repeat. */
struct table_in_force {
    const uint8_t *host; /* NULL if there is none */
    struct zstd_description description;
};

enum zstd_phase {
    BETWEEN_FRAMES,
    IN_FRAME,
    IN_SKIPPABLE_FRAME
};

struct zstd_cursor {
    enum zstd_phase phase;
    bool past_first_frame, frame_has_blocks;
    struct zstd_frame_header frame;
    uint64_t left_to_skip;
    uint64_t frame_bound; /* of its blocks so far */
    uint64_t promised;    /* of the item's room: at least this much by an item, at most by a stream */
};

struct zstd_carry {
    struct carry carry;

    /* Planning. */
    struct zstd_cursor cursor;
    struct table_in_force tables[TABLE_COUNT];
    uint8_t descriptions[TABLE_COUNT][ZSTD_DESCRIPTION_BYTES];
    struct partial_unit partial;

    /* Settling. */
    uint64_t position;
    uint32_t repeats[3];

    /* Landing. */
    XXH64_state_t hash;
};

struct zstd_planner {
    struct planner planner;
    struct uploads input;
    VECTOR(struct zstd_literals_section) literals_sections;
    VECTOR(struct zstd_sequences_section) sequences_sections;
    VECTOR(struct zstd_block) blocks;
    VECTOR(struct zstd_slice) slices;
    uint32_t literal_bytes, sequence_bytes, output_bytes;

    /* These four go together. */
    struct lz_tables lz;
    VECTOR(struct zstd_frame) frames;
    VECTOR(struct frame_part) parts;
    VECTOR(struct zstd_frame_result) results;

    /* The last dictionary: its tables are uploaded once for all the items that follow. */
    const struct memory *dictionary;
    struct table_in_force dictionary_tables[TABLE_COUNT];
};

extern const struct planner_class zstd_planner_class;

/* Adds the block to the last frame, for which room was reserved, and updates the tables in force.
 * Lowers *bound if the section headers allow. */
enum thaw_status zstd_add_block(struct zstd_planner *planner, const struct zstd_block_header *header,
                                struct payload payload, uint32_t largest_block, struct table_in_force *tables,
                                uint32_t *bound);

void zstd_prefetch_frame(const uint8_t *input, uint64_t size);
void zstd_add_slice(struct planner *base, struct budget *budget, struct slice *slice);

/* Adds, uncut, a frame that lies inside another format. Its blocks are the item's input, and are in the input stream
 * already, at blocks_at. */
enum thaw_status zstd_add_blocks(struct zstd_planner *planner, struct budget *budget, struct item *item,
                                 const struct zstd_frame_header *frame, uint32_t blocks_at);

/* Adds the runs for all the frames, and returns the stream of their results. */
buffer_index zstd_add_runs(struct zstd_planner *planner, struct plan *plan, buffer_index input, buffer_index output);

enum thaw_status zstd_resume(struct planner *base, struct slice *slice, struct residency *residency);
void zstd_settle(struct planner *base, struct slice *slice, uint32_t generation, struct host_checks *checks);
bool zstd_check(struct carry *carry, const struct host_check *check, const uint8_t *bytes);

#endif
