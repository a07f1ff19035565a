#include "lib/client/decode/checkpoints.h"

#include <stdlib.h>
#include <string.h>

#define SPACING (2 * MIB) /* at least, in the output */

enum {
    MOST_KEPT = 512,
    LATEST_SPARED = 32 /* from thinning, so that a short step back stays cheap in a file of any size */
};

/* How many lie at or before the offset. */
static size_t rank_of(const struct checkpoints *checkpoints, uint64_t output)
{
    size_t rank = checkpoints->count;
    while (rank > 0 && checkpoints->at[rank - 1]->wire.output > output)
        rank--;
    return rank;
}

static uint64_t output_before(const struct checkpoints *checkpoints, size_t rank)
{
    return rank > 0 ? checkpoints->at[rank - 1]->wire.output : 0;
}

/* Drops the one that leaves the smallest gap, which keeps the rest about evenly spread. */
static void thin_out(struct checkpoints *checkpoints)
{
    struct checkpoint **at = checkpoints->at;
    size_t dropped = 0;
    uint64_t smallest = UINT64_MAX;
    for (size_t i = 0; i + 1 < checkpoints->count; i++) {
        const uint64_t gap = at[i + 1]->wire.output - output_before(checkpoints, i);
        if (gap <= smallest && at[i] != checkpoints->in_use && at[i]->number + LATEST_SPARED < checkpoints->ever_kept) {
            smallest = gap;
            dropped = i;
        }
    }
    free(at[dropped]);
    memmove(at + dropped, at + dropped + 1, (--checkpoints->count - dropped) * sizeof(struct checkpoint *));
}

void thawlib_checkpoints_note(struct checkpoints *checkpoints, const struct thaw_wire_checkpoint *wire,
                              const uint8_t *history_end)
{
    const size_t rank = rank_of(checkpoints, wire->output), size = history_size(wire);
    if (wire->output - output_before(checkpoints, rank) < SPACING)
        return;
    if (!checkpoints->at && !(checkpoints->at = calloc(MOST_KEPT + 1, sizeof(struct checkpoint *))))
        return;
    struct checkpoint *made = malloc(sizeof *made + size), **at = checkpoints->at;
    if (!made)
        return;
    *made = (struct checkpoint){ checkpoints->ever_kept++, *wire };
    memcpy(made->history, history_end - size, size);
    memmove(at + rank + 1, at + rank, (checkpoints->count++ - rank) * sizeof(struct checkpoint *));
    at[rank] = made;
    if (checkpoints->count > MOST_KEPT)
        thin_out(checkpoints);
}

struct place thawlib_checkpoints_find(const struct checkpoints *checkpoints, uint64_t output)
{
    const size_t rank = rank_of(checkpoints, output);
    if (rank == 0)
        return (struct place){ 0 };
    const struct checkpoint *found = checkpoints->at[rank - 1];
    return (struct place){ found->wire.input, found->wire.output, found->wire.frames, found };
}

void thawlib_checkpoints_free(struct checkpoints *checkpoints)
{
    for (size_t i = 0; i < checkpoints->count; i++)
        free(checkpoints->at[i]);
    free(checkpoints->at);
    *checkpoints = (struct checkpoints){ 0 };
}
