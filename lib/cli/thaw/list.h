/* thaw -l, in zstd's layout. */
#ifndef THAW_CLI_THAW_LIST_H
#define THAW_CLI_THAW_LIST_H

#include "lib/cli/thaw/decoder.h"
#include "lib/cli/thaw/inputs.h"

/* The decoder is connected only if some file has to be decoded to learn its size. False if any file was bad. */
bool list_files(struct decoder *decoder, const struct inputs *inputs);

#endif
