/* Adds the output of each frame that goes on in a later batch to that frame's history. */
#include "cl/common/kernel.h"
#include "cl/lz/resident.h"

struct history_run {
    struct run_head head; /* an element is a tile of the bytes to keep */
    uint frames, pages, shares, progress_in, output;
    uint progress;
    uint share_count;
};

KERNEL(lz_keep_history, WIDE_LANES)
{
    struct history_run run = THIS_RUN(struct history_run);
    global const struct lz_share *share = IN_ARENA(const struct lz_share, run.shares);
    share += ROW_HOLDING(share, run.share_count, first_tile, GROUP_IN(run));
    struct lz_frame frame = IN_ARENA(const struct lz_frame, run.frames)[share->frame];
    global struct lz_progress *progress = IN_ARENA(struct lz_progress, run.progress) + share->frame;
    if (verdict_status(progress->verdict, generation) != THAW_OK)
        return;

    uint first = sub_sat(progress->size, frame.window) + (GROUP_IN(run) - share->first_tile) * LZ_HISTORY_TILE;
    uint end = min(first + LZ_HISTORY_TILE, progress->size);
    if (first >= end)
        return;
    uint from = progress->out + first, ring_first = (frame.history_head + first) % frame.history_capacity;
    for (uint i = LANE; i < end - first; i += WIDE_LANES) {
        uint index = ring_first + i - (ring_first + i >= frame.history_capacity ? frame.history_capacity : 0);
        resident[resident_offset(IN_ARENA(const uint, run.pages), frame.history.first_page, index)] = arena[from + i];
    }
    if (LANE == 0)
        atomic_dec(&progress->tiles_left);
}
