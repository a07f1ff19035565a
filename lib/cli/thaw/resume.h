/* Going on after a stream was lost with its daemon or its device. */
#ifndef THAW_CLI_THAW_RESUME_H
#define THAW_CLI_THAW_RESUME_H

#include "lib/cli/thaw/feeder.h"

/* Zero it, then call resume_prepare before the input is first read. */
struct resumption {
    off_t origin; /* of the input in its file; -1 if that cannot be read again */
    unsigned losses_here;
    uint64_t sent_at_loss;
};

void resume_prepare(struct resumption *resumption, const struct input *input);

/* After a failed pass. True if the input and the feeder are now set back to a frame's start, for another pass.
 * Otherwise the outcome says why not. */
bool resume(struct resumption *resumption, struct feeder *feeder, const struct input *input);

#endif
