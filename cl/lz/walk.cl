/* Execution for many frames: one work-group takes each frame from start to end. It needs no scratch. */
#include "cl/lz/tile.h"

struct walk_run {
    struct run_head head; /* an element is a frame */
    uint frames, pages, spans, sequences, literals, input, progress_in;
    uint progress, output;
};

KERNEL(lz_walk, LZ_LANES)
{
    LOCAL_POINTER(struct tile_memory, memory);
    struct walk_run run = THIS_RUN(struct walk_run);
    global const struct lz_frame *frame = IN_ARENA(const struct lz_frame, run.frames) + GROUP_IN(run);
    global struct lz_progress *progress = IN_ARENA(struct lz_progress, run.progress) + GROUP_IN(run);
    bool skipped = frame->chased || verdict_status(progress->verdict, generation) != THAW_OK;
    uint span_count = skipped ? 0 : frame->span_count, parity = 0;
    struct execution execution = begin_execution(arena, resident, run.pages, frame, progress, memory);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint n = 0; n < span_count; n++) {
        struct lz_span span = IN_ARENA(const struct lz_span, run.spans)[frame->first_span + n];
        parity = execute_span(&execution, &span, memory, parity, false);
    }
    if (LANE == 0 && !skipped)
        progress->spans_left = 0;
}
