/* Gives each span its final verdict, and its CRC-32 or Adler-32. Both sums are linear, so the lanes take the words
 * in turn and add up their shares, and the host joins the spans. */
#include "cl/common/crc.h"
#include "cl/deflate/kernels.h"
#include "cl/deflate/tables.h"

enum {
    ADLER_MODULUS = 65521
};

struct sum_run {
    struct run_head head; /* an element is a span */
    uint parts, spans, progress, output, sums_in;
    uint sums;
    uint part_count;
};

/* A byte counts once in Adler-32's first sum, and in its second once for each byte from it to the end. */
INLINE uint2 adler_share(struct summed summed)
{
    global const uint *words = (global const uint *)(summed.bytes + summed.head);
    uint first = 0, loose = LANE < summed.head ? LANE : LANE + 4 * summed.words;
    ulong second = 0;
    if (loose < summed.size) {
        first = summed.bytes[loose];
        second = first * (summed.size - loose);
    }
    for (uint at = LANE; at < summed.words; at += DEFLATE_SUM_LANES) {
        uint4 bytes = convert_uint4(as_uchar4(words[at]));
        uint sum = bytes.x + bytes.y + bytes.z + bytes.w;
        first += sum;
        second += sum * (summed.size - summed.head - 4 * at) - (bytes.y + 2 * bytes.z + 3 * bytes.w);
    }
    return (uint2)(first % ADLER_MODULUS, (uint)(second % ADLER_MODULUS));
}

INLINE void add_share(uint kind, struct summed summed, local const uint *table, local uint *totals)
{
    if (kind == DEFLATE_CRC32)
        atomic_xor(&totals[0], crc_share(CRC_32, summed, table, LANE));
    if (kind == DEFLATE_ADLER32) {
        uint2 share = adler_share(summed);
        atomic_add(&totals[0], share.x);
        atomic_add(&totals[1], share.y);
    }
}

INLINE uint finish_sum(uint kind, struct summed summed, local const uint *totals)
{
    if (kind == DEFLATE_CRC32)
        return crc_finish(CRC_32, summed, totals[0]);
    return (totals[1] + summed.size) % ADLER_MODULUS << 16 | (totals[0] + 1) % ADLER_MODULUS;
}

KERNEL(deflate_sum, DEFLATE_SUM_LANES)
{
    local uint table[CRC_TABLE_WORDS], totals[2];
    struct sum_run run = THIS_RUN(struct sum_run);
    uint part = ROW_HOLDING(IN_ARENA(const struct deflate_part, run.parts), run.part_count, first_span, GROUP_IN(run));
    struct lz_progress progress = IN_ARENA(const struct lz_progress, run.progress)[part];
    global const struct lz_span *span = IN_ARENA(const struct lz_span, run.spans) + GROUP_IN(run);
    uint status = lz_status_after_execution(progress, generation);
    uint size = span->size;
    if (status == THAW_E_OFFSET) { /* what lies before the fault is still good */
        size = min(size, sub_sat(~progress.bad_match, span->position));
        status = span->position + span->size <= ~progress.bad_match ? THAW_OK : status;
    }
    uint kind = status == THAW_OK && size > 0 ? IN_ARENA(const struct deflate_part, run.parts)[part].checksum
                                              : DEFLATE_NO_CHECKSUM;
    struct summed summed = summed_range(arena, progress.out + span->position, size);
    if (kind == DEFLATE_CRC32)
        crc_fill_table(CRC_32, table, LANE);
    if (LANE < 2)
        totals[LANE] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    add_share(kind, summed, table, totals);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LANE == 0) {
        global struct deflate_sum *sum = IN_ARENA(struct deflate_sum, run.sums) + GROUP_IN(run);
        sum->verdict = make_verdict(generation, status);
        sum->size = size;
        sum->checksum = finish_sum(kind, summed, totals);
    }
}
