/* Hands arrays of lengths and offsets to the LZ77 execution kernels. The output is cut into equal spans, and a
 * sequence that crosses from one into the next has a record in each. */
#include "cl/lz/sequence.h"
#include "cl/openzl/node.h"

struct mark_sequences_run {
    struct run_head head; /* an element is a sequence */
    uint fault, literal_lengths, match_lengths;
    uint marks;
    uint codec, literal_width, match_width;
};

/* A record cannot be empty, so only the sequences marked here get one. */
KERNEL(openzl_mark_sequences, WIDE_LANES)
{
    struct mark_sequences_run run = THIS_RUN(struct mark_sequences_run);
    FOR_EACH_ELEMENT (i, run)
        arena[run.marks + i] = (load_number(arena, run.literal_lengths, i, run.literal_width) |
                                load_number(arena, run.match_lengths, i, run.match_width)) != 0;
}

/* The row of both kernels below. Sums have one element before each sequence, and the total. */
struct sequences_run {
    struct run_head head; /* an element is a span, or a sequence */
    uint fault, literal_sums, match_sums, ranks, offsets, literals, spans_in;
    uint spans, records;
    uint codec, count, size, span_bits, offset_width;
    uint has_ranks;      /* else no sequence is empty */
    uint checks_offsets; /* even where there is no match */
};

INLINE uint start_of(global const uchar *arena, struct sequences_run run, uint sequence)
{
    return IN_ARENA(const uint, run.literal_sums)[sequence] + IN_ARENA(const uint, run.match_sums)[sequence];
}

INLINE uint rank_of(global const uchar *arena, struct sequences_run run, uint sequence)
{
    return run.has_ranks ? IN_ARENA(const uint, run.ranks)[sequence] : sequence;
}

INLINE uint sequences_starting_before(global const uchar *arena, struct sequences_run run, uint position)
{
    uint low = 0;
    for (uint high = run.count; low < high;) {
        uint middle = low + (high - low) / 2;
        if (start_of(arena, run, middle) < position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

INLINE uint literals_before(global const uchar *arena, struct sequences_run run, uint sequence, uint position)
{
    global const uint *sums = IN_ARENA(const uint, run.literal_sums);
    return min(sums[sequence + 1], sums[sequence] + (position - start_of(arena, run, sequence)));
}

INLINE bool has_wide_offsets(struct sequences_run run)
{
    return run.size >= LZ_NARROW_LIMIT;
}

/* Each span has a slot for the sequence that reaches into it, and then one for each that starts in it. */
INLINE uint slot_offset(struct sequences_run run, uint slot)
{
    return run.records + slot * (has_wide_offsets(run) ? 2 * LZ_SEQUENCE_BYTES : LZ_SEQUENCE_BYTES);
}

INLINE void write_record(global uchar *arena, struct sequences_run run, struct lz_span span, uint index, uint sequence)
{
    global const uint *sums = IN_ARENA(const uint, run.literal_sums);
    uint end = min(start_of(arena, run, sequence + 1), span.position + span.size);
    bool matches = start_of(arena, run, sequence) + (sums[sequence + 1] - sums[sequence]) < end;
    struct lz_sequence record = { end - span.position,
                                  literals_before(arena, run, sequence, end) - (span.literals - run.literals),
                                  matches ? load_number(arena, run.offsets, sequence, run.offset_width) : 1 };
    IN_ARENA(uint2, span.sequences)[index] = lz_pack(record);
    if (has_wide_offsets(run))
        WORDS(span.sequences + span.sequence_count * LZ_SEQUENCE_BYTES)[index] = record.offset;
}

KERNEL(openzl_spans, NARROW_LANES)
{
    struct sequences_run run = THIS_RUN(struct sequences_run);
    FOR_EACH_IN_TILE (n, run, NARROW_LANES) {
        struct lz_span span = { .position = n << run.span_bits, .flags = has_wide_offsets(run) ? LZ_WIDE_OFFSETS : 0 };
        span.size = min(run.size - span.position, 1u << run.span_bits);
        uint first = sequences_starting_before(arena, run, span.position), start = start_of(arena, run, first);
        uint end = sequences_starting_before(arena, run, span.position + span.size);
        bool continues = start > span.position;
        span.literals = run.literals + (continues ? literals_before(arena, run, first - 1, span.position)
                                                  : WORDS(run.literal_sums)[first] + (span.position - start));
        span.sequences = slot_offset(run, rank_of(arena, run, first) + n + !continues);
        span.sequence_count = rank_of(arena, run, end) - rank_of(arena, run, first) + continues;
        IN_ARENA(struct lz_span, run.spans)[n] = span;
        if (continues)
            write_record(arena, run, span, 0, first - 1);
    }
}

KERNEL(openzl_records, WIDE_LANES)
{
    struct sequences_run run = THIS_RUN(struct sequences_run);
    FOR_EACH_ELEMENT (i, run) {
        uint start = start_of(arena, run, i), end = start_of(arena, run, i + 1);
        uint match_at = start + (WORDS(run.literal_sums)[i + 1] - WORDS(run.literal_sums)[i]);
        if ((match_at < end || run.checks_offsets) &&
            load_number(arena, run.offsets, i, run.offset_width) - 1 >= match_at)
            FAIL_WITH(run, THAW_E_OFFSET);
        if (start == end)
            continue;
        struct lz_span span = IN_ARENA(const struct lz_span, run.spans)[start >> run.span_bits];
        uint slot = slot_offset(run, rank_of(arena, run, i) + (start >> run.span_bits) + 1);
        write_record(arena, run, span, (slot - span.sequences) / (slot_offset(run, 1) - run.records), i);
    }
}
