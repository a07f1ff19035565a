/* Transforms of numeric buffers. An element is one of the output's unless a row says otherwise. */
#include "cl/openzl/node.h"

struct map_run {
    struct run_head head;
    uint fault, input;
    uint output;
    uint codec, width;
};

KERNEL(openzl_zigzag, WIDE_LANES)
{
    struct map_run run = THIS_RUN(struct map_run);
    FOR_EACH_ELEMENT (i, run) {
        ulong value = load_number(arena, run.input, i, run.width);
        store_number(arena, run.output, i, run.width, value >> 1 ^ -(value & 1));
    }
}

KERNEL(openzl_reverse_bytes, WIDE_LANES)
{
    struct map_run run = THIS_RUN(struct map_run);
    FOR_EACH_ELEMENT (i, run) {
        ulong value = as_ulong(as_uchar8(load_number(arena, run.input, i, run.width)).s76543210);
        store_number(arena, run.output, i, run.width, value >> (64 - 8 * run.width));
    }
}

struct rescale_run {
    struct run_head head;
    uint fault, input;
    uint output;
    uint codec, input_width, width;
    struct wide_parameter largest, factor, base;
};

KERNEL(openzl_rescale, WIDE_LANES)
{
    struct rescale_run run = THIS_RUN(struct rescale_run);
    FOR_EACH_ELEMENT (i, run) {
        ulong value = load_number(arena, run.input, i, run.input_width);
        if (value > wide_value(run.largest))
            FAIL(run);
        store_number(arena, run.output, i, run.width, value * wide_value(run.factor) + wide_value(run.base));
    }
}

struct sentinel_run {
    struct run_head head;
    uint fault, values, exceptions, ranks;
    uint output;
    uint codec, value_width, width;
};

KERNEL(openzl_sentinel, WIDE_LANES)
{
    struct sentinel_run run = THIS_RUN(struct sentinel_run);
    FOR_EACH_ELEMENT (i, run) {
        uint rank = WORDS(run.ranks)[i];
        store_number(arena, run.output, i, run.width,
                     WORDS(run.ranks)[i + 1] != rank ? load_number(arena, run.exceptions, rank, run.width)
                                                     : load_number(arena, run.values, i, run.value_width));
    }
}

struct sparse_run {
    struct run_head head;
    uint fault, starts, literals; /* a start for each run of fillers, which a literal ends */
    uint output;
    uint codec, width, run_count;
    struct wide_parameter filler;
};

/* A closing run's literal would lie just past the output. */
KERNEL(openzl_sparse, WIDE_LANES)
{
    struct sparse_run run = THIS_RUN(struct sparse_run);
    FOR_EACH_ELEMENT (i, run) {
        uint owner = last_at_most(WORDS(run.starts), 1, run.run_count, i);
        bool is_literal = i + 1 == WORDS(run.starts)[owner + 1];
        store_number(arena, run.output, i, run.width,
                     is_literal ? load_number(arena, run.literals, owner, run.width) : wide_value(run.filler));
    }
}

struct count_members_run {
    struct run_head head; /* an element is one tile of the masks, for one sorted run */
    uint fault, masks;
    uint counts;
    uint codec, mask_width, mask_count, tiles;
};

KERNEL(openzl_count_members, WIDE_LANES)
{
    struct count_members_run run = THIS_RUN(struct count_members_run);
    FOR_EACH_IN_TILE (element, run, WIDE_LANES) {
        uint first = element % run.tiles * OPENZL_MEMBER_TILE, count = 0;
        for (uint i = first; i < min(first + OPENZL_MEMBER_TILE, run.mask_count); i++)
            count += load_number(arena, run.masks, i, run.mask_width) >> element / run.tiles & 1;
        WORDS(run.counts)[element] = count;
    }
}

struct merge_sorted_run {
    struct run_head head;                     /* as above */
    uint fault, masks, values, ranks, starts; /* a start in the output for each sorted run */
    uint output;
    uint codec, mask_width, mask_count, tiles;
};

KERNEL(openzl_merge_sorted, WIDE_LANES)
{
    struct merge_sorted_run run = THIS_RUN(struct merge_sorted_run);
    FOR_EACH_IN_TILE (element, run, WIDE_LANES) {
        uint sorted = element / run.tiles, tile = element % run.tiles, first = tile * OPENZL_MEMBER_TILE;
        uint at = WORDS(run.starts)[sorted] + (WORDS(run.ranks)[element] - WORDS(run.ranks)[element - tile]);
        uint end = WORDS(run.starts)[sorted + 1];
        for (uint i = first; i < min(first + OPENZL_MEMBER_TILE, run.mask_count) && at < end; i++)
            if (load_number(arena, run.masks, i, run.mask_width) >> sorted & 1)
                WORDS(run.output)[at++] = load_number(arena, run.values, i, sizeof(uint));
        if (tile == run.tiles - 1 && at < end)
            FAIL(run);
    }
}
