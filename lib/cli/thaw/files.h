/* Takes the named files through the decoder: which output each gets, and what becomes of its source. */
#ifndef THAW_CLI_THAW_FILES_H
#define THAW_CLI_THAW_FILES_H

#include "lib/cli/thaw/decoder.h"
#include "lib/cli/thaw/options.h"

/* Complains once of each bad file and goes on. False if there was any. */
bool decode_files(const struct options *options, struct decoder *decoder);

#endif
