/* Decodes one input into one output, and words what goes wrong. */
#ifndef THAW_CLI_THAW_DECODER_H
#define THAW_CLI_THAW_DECODER_H

#include "lib/cli/message.h"
#include "lib/cli/thaw/output.h"
#include "lib/cli/thaw/progress.h"

/* Set the options and zero the rest. */
struct decoder {
    const struct options *options;
    thaw_client *client;
    bool ready;
    struct thaw_params params; /* the options', with their dictionary */
    struct progress progress;
};

struct outcome {
    struct thaw_report report;
    int status;
    int write_error;        /* an errno */
    char cause[CAUSE_SIZE]; /* of any failure but that */
};

/* Reaches the daemon and loads the dictionary, unless that is done. Complains when it fails. */
bool decoder_connect(struct decoder *decoder);

/* Gives an input that is not due yet a reader, if it can. */
void decoder_start_early(const struct decoder *decoder, struct input *input);

/* With output NULL, it only verifies. The bytes before a fault are written. */
bool decode_input(struct decoder *decoder, struct input *input, const struct output *output, struct outcome *outcome);

#endif
