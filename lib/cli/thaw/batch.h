/* Small files, read whole and decoded in one request. Whatever does not succeed here is left to decode_stream, which
 * knows every odd case and words every fault. */
#ifndef THAW_CLI_THAW_BATCH_H
#define THAW_CLI_THAW_BATCH_H

#include "lib/cli/thaw/decoder.h"

struct batch;

/* NULL without memory. Destroy it before its client, with nothing submitted; NULL is ignored. */
struct batch *batch_create(thaw_client *client, const struct thaw_params *params);
void batch_destroy(struct batch *batch);

/* False unless the path, which must outlast the batch, is a small regular file that could be read. */
bool batch_add(struct batch *batch, const char *path);
bool batch_is_full(const struct batch *batch);

void batch_submit(struct batch *batch);

/* Waits for what was submitted, and gives how many files there are. */
size_t batch_wait(struct batch *batch);

/* One of them, in the order added, and closed. Its result, valid until the batch is cleared, may be a failure. */
struct input *batch_input(struct batch *batch, size_t index);
const struct thaw_result *batch_result(const struct batch *batch, size_t index);

void batch_clear(struct batch *batch);

#endif
