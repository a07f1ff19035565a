/* Strings, and other segments of any length. A buffer of starts has one more for the end of the last. */
#include "cl/openzl/node.h"

enum {
    STEPS_BEFORE_SEARCH = 8
};

/* The segment that holds this byte, which is `from` or a later one. Only empty ones lie between. */
INLINE uint next_segment(global const uint *starts, uint count, uint from, uint byte)
{
    for (uint step = 0; step < STEPS_BEFORE_SEARCH; step++, from++)
        if (starts[from + 1] > byte)
            return from;
    return from + last_at_most(starts + from, 1, count - from, byte);
}

struct gather_run {
    struct run_head head;               /* an element is a quad of the output */
    uint fault, source, places, starts; /* for each segment, where it lies in the source and in the output */
    uint output;
    uint codec, segment_count, size;
};

KERNEL(openzl_gather, WIDE_LANES)
{
    struct gather_run run = THIS_RUN(struct gather_run);
    global const uint *starts = WORDS(run.starts), *places = WORDS(run.places);
    FOR_EACH_IN_TILE (quad, run, OPENZL_GATHER_TILE) {
        uint first = quad * QUAD_BYTES, segment = last_at_most(starts, 1, run.segment_count, first);
        uint end = starts[segment + 1], shift = run.source + places[segment] - starts[segment];
        uint4 bytes = 0;
        for (uint at = first; at < first + QUAD_BYTES; at++) {
            if (at == end && at < run.size) {
                segment = next_segment(starts, run.segment_count, segment + 1, at);
                end = starts[segment + 1];
                shift = run.source + places[segment] - at;
            }
            uint byte = at < run.size ? arena[at + shift] : 0;
            bytes = bytes >> 8 | (uint4)(bytes.y, bytes.z, bytes.w, byte) << 24;
        }
        store_quad(arena, run.output + first, bytes, run.size - first);
    }
}

struct pick_strings_run {
    struct run_head head; /* an element is a string of the output */
    uint fault, starts, indices;
    uint lengths, places;
    uint codec, source_count, index_width;
    uint stride; /* unless 0, there are no indices: it takes every stride-th string, then those after them, and so on */
};

KERNEL(openzl_pick_strings, WIDE_LANES)
{
    struct pick_strings_run run = THIS_RUN(struct pick_strings_run);
    uint each = run.stride ? run.head.elements / run.stride : 0;
    FOR_EACH_ELEMENT (i, run) {
        ulong index =
            run.stride ? i % each * run.stride + i / each : load_number(arena, run.indices, i, run.index_width);
        if (index < run.source_count) {
            uint start = WORDS(run.starts)[index];
            WORDS(run.lengths)[i] = WORDS(run.starts)[index + 1] - start;
            WORDS(run.places)[i] = start;
        } else {
            FAIL(run);
        }
    }
}

struct count_digits_run {
    struct run_head head; /* an element is a number */
    uint fault, numbers;
    uint lengths;
    uint codec;
};

KERNEL(openzl_count_digits, WIDE_LANES)
{
    struct count_digits_run run = THIS_RUN(struct count_digits_run);
    FOR_EACH_ELEMENT (i, run) {
        long number = load_number(arena, run.numbers, i, sizeof(long));
        uint length = 1 + (number < 0);
        for (ulong power = 10; power <= abs(number); power *= 10) /* 10^19 fits, and is past them all */
            length++;
        WORDS(run.lengths)[i] = length;
    }
}

struct write_digits_run {
    struct run_head head; /* an element is a number */
    uint fault, numbers, starts;
    uint output;
    uint codec;
};

KERNEL(openzl_write_digits, WIDE_LANES)
{
    struct write_digits_run run = THIS_RUN(struct write_digits_run);
    FOR_EACH_ELEMENT (i, run) {
        long number = load_number(arena, run.numbers, i, sizeof(long));
        uint first = run.output + WORDS(run.starts)[i], at = run.output + WORDS(run.starts)[i + 1];
        if (number < 0)
            arena[first++] = '-';
        for (ulong left = abs(number); at > first; left /= 10)
            arena[--at] = '0' + left % 10;
    }
}

struct prefix_run {
    struct run_head head; /* an element is a string */
    uint fault, suffix_lengths, prefix_lengths;
    uint lengths, match_lengths;
    uint codec;
};

/* A suffix and the next string's prefix are one LZ77 sequence, whose offset is the length of the suffix's string. */
KERNEL(openzl_prefix, WIDE_LANES)
{
    struct prefix_run run = THIS_RUN(struct prefix_run);
    FOR_EACH_ELEMENT (i, run) {
        uint prefix = load_number(arena, run.prefix_lengths, i, sizeof(uint));
        uint next = i + 1 < run.head.elements ? load_number(arena, run.prefix_lengths, i + 1, sizeof(uint)) : 0;
        uint length = add_sat(prefix, (uint)load_number(arena, run.suffix_lengths, i, sizeof(uint)));
        if (next > length || (i == 0 && prefix > 0))
            FAIL(run);
        WORDS(run.lengths)[i] = length;
        WORDS(run.match_lengths)[i] = next;
    }
}
