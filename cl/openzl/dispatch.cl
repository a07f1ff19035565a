/* Finds where each tagged segment lies once its sources are joined, as a counting sort would: one lane counts each
 * tile's tags, a scan over the counts, tag by tag, gives each tile its cursors, and the lane goes through it again. */
#include "cl/openzl/node.h"

/* The parameters of both kernels. */
struct tagging {
    uint tag_width, tag_count, source_count, tile;
    uint size_width; /* 0: each segment counts as 1 */
};

/* Several to a turn, since there may be as many as the turns that some devices allow. */
#define SOURCES_AT_ONCE 8
#define FOR_EACH_SOURCE(source, count)                                                                                 \
    for (uint source = 0; source < (count);)                                                                           \
        for (uint source##_step = 0; source##_step < SOURCES_AT_ONCE; source##_step++, source++)                       \
            if (source < (count))

INLINE uint segment_size(global const uchar *arena, uint sizes, struct tagging tagging, uint index)
{
    return tagging.size_width ? convert_uint_sat(load_number(arena, sizes, index, tagging.size_width)) : 1;
}

struct count_tags_run {
    struct run_head head; /* an element is a tile */
    uint fault, tags, sizes;
    uint counts; /* for each source, for each tile */
    uint codec;
    struct tagging tagging;
};

KERNEL(openzl_count_tags, WIDE_LANES)
{
    struct count_tags_run run = THIS_RUN(struct count_tags_run);
    struct tagging tagging = run.tagging;
    FOR_EACH_IN_TILE (tile, run, WIDE_LANES) {
        global uint *counts = WORDS(run.counts) + tile;
        FOR_EACH_SOURCE (source, tagging.source_count)
            counts[source * run.head.elements] = 0;
        for (uint i = tile * tagging.tile; i < min((tile + 1) * tagging.tile, tagging.tag_count); i++) {
            uint tag = load_number(arena, run.tags, i, tagging.tag_width), slot = tag * run.head.elements;
            if (tag < tagging.source_count)
                counts[slot] = add_sat(counts[slot], segment_size(arena, run.sizes, tagging, i));
            else
                FAIL(run);
        }
    }
}

struct rank_tags_run {
    struct run_head head; /* an element is a tile */
    uint fault, tags, sizes, source_starts, cursors_in;
    uint cursors, places; /* padded to a whole number of sectors */
    uint codec;
    struct tagging tagging;
};

INLINE uint take_place(global const uchar *arena, struct rank_tags_run run, global uint *cursors, uint index)
{
    uint slot = (uint)load_number(arena, run.tags, index, run.tagging.tag_width) * run.head.elements,
         place = cursors[slot];
    cursors[slot] = place + segment_size(arena, run.sizes, run.tagging, index);
    return place;
}

/* Lanes are a tile apart, so each stores whole sectors: part of one has to be read before it is written. */
KERNEL(openzl_rank_tags, WIDE_LANES)
{
    struct rank_tags_run run = THIS_RUN(struct rank_tags_run);
    struct tagging tagging = run.tagging;
    FOR_EACH_IN_TILE (tile, run, WIDE_LANES) {
        global uint *cursors = WORDS(run.cursors) + tile;
        uint misplaced = 0; /* a source starts elsewhere unless those before it are used up */
        FOR_EACH_SOURCE (source, tile == 0 ? tagging.source_count : 0)
            misplaced |= cursors[source * run.head.elements] ^ WORDS(run.source_starts)[source];
        if (misplaced)
            FAIL(run);
        uint end = min((tile + 1) * tagging.tile, tagging.tag_count);
        for (uint first = tile * tagging.tile; first < end; first += OPENZL_PLACES_AT_ONCE) {
            uint8 places = 0;
#pragma unroll
            for (uint i = 0; i < OPENZL_PLACES_AT_ONCE; i++)
                places = (uint8)(places.s1, places.s2, places.s3, places.s4, places.s5, places.s6, places.s7,
                                 first + i < end ? take_place(arena, run, cursors, first + i) : 0);
            IN_ARENA(uint8, run.places)[first / OPENZL_PLACES_AT_ONCE] = places;
        }
    }
}
