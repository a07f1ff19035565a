/* Between a chunk's fault word and the verdicts of the kernels that all formats share. */
#include "cl/lz/records.h"
#include "cl/openzl/node.h"
#include "cl/zstd/tables.h"

struct start_lz_run {
    struct run_head head; /* one element */
    uint fault, spans, records;
    uint frame, share, progress, output;
    uint codec, size, span_count, chased;
};

KERNEL(openzl_start_lz, NARROW_LANES)
{
    struct start_lz_run run = THIS_RUN(struct start_lz_run);
    if (LANE > 0)
        return;
    global struct lz_frame *frame = IN_ARENA(struct lz_frame, run.frame);
    struct lz_frame whole = { .span_count = run.span_count, .window = run.size, .chased = run.chased };
    struct lz_share share = { 0, 0, 0 };
    *frame = whole;
    *IN_ARENA(struct lz_share, run.share) = share;
    struct lz_progress progress = { .verdict = make_verdict(generation, HAS_FAILED(run) ? THAW_E_CODEC_DATA : THAW_OK),
                                    .out = run.output,
                                    .size = run.size,
                                    .spans_left = run.span_count,
                                    .tiles_left = lz_tiles_of(frame, run.size) };
    *IN_ARENA(struct lz_progress, run.progress) = progress;
}

struct end_lz_run {
    struct run_head head; /* one element */
    uint fault, progress, output_in;
    uint output; /* so that its readers wait */
    uint codec;
};

KERNEL(openzl_end_lz, NARROW_LANES)
{
    struct end_lz_run run = THIS_RUN(struct end_lz_run);
    uint status = lz_status_after_execution(*IN_ARENA(const struct lz_progress, run.progress), generation);
    if (LANE == 0 && status != THAW_OK)
        FAIL_WITH(run, status);
}

struct end_zstd_run {
    struct run_head head; /* an element is an embedded frame */
    uint faults, frames, results, output_in;
    uint output; /* as above */
};

KERNEL(openzl_end_zstd, NARROW_LANES)
{
    struct end_zstd_run run = THIS_RUN(struct end_zstd_run);
    uint index = GROUP_IN(run) * NARROW_LANES + LANE;
    if (index >= run.head.elements)
        return;
    struct openzl_zstd_frame frame = IN_ARENA(const struct openzl_zstd_frame, run.frames)[index];
    global const struct zstd_frame_result *result = IN_ARENA(const struct zstd_frame_result, run.results) + index;
    uint status = verdict_status(result->verdict, generation);
    if (status == THAW_E_NO_ROOM || (status == THAW_OK && result->size != frame.size))
        status = THAW_E_CONTENT_SIZE;
    if (status != THAW_OK)
        atomic_cmpxchg(WORDS(run.faults) + frame.chunk, 0, openzl_fault(status, frame.codec));
}

struct verdicts_run {
    struct run_head head; /* an element is a chunk */
    uint faults_in;
    uint faults, verdicts; /* by updating the faults, it waits for every run that can fail */
};

KERNEL(openzl_verdicts, NARROW_LANES)
{
    struct verdicts_run run = THIS_RUN(struct verdicts_run);
    uint chunk = GROUP_IN(run) * NARROW_LANES + LANE;
    if (chunk >= run.head.elements)
        return;
    uint fault = WORDS(run.faults)[chunk];
    struct openzl_verdict verdict = { make_verdict(generation, fault >> OPENZL_CODEC_BITS),
                                      fault % (1 << OPENZL_CODEC_BITS) };
    IN_ARENA(struct openzl_verdict, run.verdicts)[chunk] = verdict;
}
