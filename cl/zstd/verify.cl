/* The last word on each frame: whether every stage finished it, and whether its checksum is right. */
#include "cl/common/xxh64.h"
#include "cl/lz/records.h"
#include "cl/zstd/tables.h"

struct verify_run {
    struct run_head head; /* an element is a frame */
    uint frames, progress, output, carried_in;
    uint results, carried; /* accumulators, from leg to leg */
    uint hashed_before;    /* bytes of each frame */
};

KERNEL(zstd_verify, NARROW_LANES)
{
    local ulong accumulators[NARROW_LANES];
    struct verify_run run = THIS_RUN(struct verify_run);
    uint wanted = (GROUP_IN(run) * NARROW_LANES + LANE) / XXH_LANES, index = min(wanted, run.head.elements - 1);
    global const struct zstd_frame *frame = IN_ARENA(const struct zstd_frame, run.frames) + index;
    struct lz_progress progress = IN_ARENA(const struct lz_progress, run.progress)[index];
    uint status = lz_status_after_execution(progress, generation);
    bool hashed = status == THAW_OK && frame->verify;
    uint size = hashed ? progress.size : 0, before = run.hashed_before, lane = LANE % XXH_LANES;
    bool has_work = index == wanted && (before == 0 || size > before), goes_on = size > before + ZSTD_HASH_LEG;
    if (has_work && hashed) {
        global ulong *carried = IN_ARENA(ulong, run.carried) + index * XXH_LANES + lane;
        accumulators[LANE] = xxh_accumulate(arena, progress.out + before, min(size - before, (uint)ZSTD_HASH_LEG), lane,
                                            before ? *carried : xxh_first_accumulator(lane));
        if (goes_on)
            *carried = accumulators[LANE];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (has_work && !goes_on && lane == 0) {
        if (hashed && (uint)xxh_digest(arena, progress.out, progress.size, accumulators + LANE) != frame->checksum)
            status = THAW_E_CHECKSUM;
        global struct zstd_frame_result *result = IN_ARENA(struct zstd_frame_result, run.results) + index;
        result->size = progress.size;
        result->verdict = make_verdict(generation, status);
    }
}
