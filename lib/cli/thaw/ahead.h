/* Decodes the next files while the present one is written. Small ones go to the daemon together, in a batch, and each
 * large one gets a reader. Whatever does not succeed in a batch is decoded again by a reader, so only that path has to
 * handle odd cases and word errors. */
#ifndef THAW_CLI_THAW_AHEAD_H
#define THAW_CLI_THAW_AHEAD_H

#include "lib/cli/thaw/decoder.h"
#include "lib/cli/thaw/inputs.h"

struct ahead;

/* NULL without memory. Destroy it before the client; NULL is ignored. */
struct ahead *ahead_create(const struct decoder *decoder, const struct inputs *inputs);
void ahead_destroy(struct ahead *ahead);

/* Asked for each index in turn. False if nothing was done for that input; else the caller closes it, and has finished
 * with it by the next call. */
bool ahead_take(struct ahead *ahead, size_t index, struct input *input);

#endif
