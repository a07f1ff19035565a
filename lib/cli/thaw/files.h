/* Takes all the inputs through the decoder, in order: small files in batches, and the rest one by one. */
#ifndef THAW_CLI_THAW_FILES_H
#define THAW_CLI_THAW_FILES_H

#include "lib/cli/thaw/decoder.h"
#include "lib/cli/thaw/inputs.h"

/* Complains once of each bad file and goes on. False if there was any, or unless all_found. */
bool decode_files(struct decoder *decoder, const struct inputs *inputs, bool all_found);

#endif
