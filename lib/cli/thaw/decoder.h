/* Decodes one input after another. Reading, decoding and writing overlap, in bounded memory. */
#ifndef THAW_CLI_THAW_DECODER_H
#define THAW_CLI_THAW_DECODER_H

#include "lib/cli/message.h"
#include "lib/cli/thaw/magic.h"
#include "lib/cli/thaw/output.h"
#include "lib/cli/thaw/progress.h"

#include <thaw/thaw.h>

struct input {
    const char *name;
    int fd;
    struct stat status;
    struct head head; /* of a named regular file */
};

/* Set the options and zero the rest. */
struct decoder {
    const struct options *options;
    thaw_client *client;
    bool ready;
    struct thaw_params params; /* the options', with their dictionary */
    struct progress progress;
    struct channel *compressed, *decoded;
};

/* Zero it first. */
struct outcome {
    uint64_t consumed, produced, frames;
    unsigned engines;       /* bit n: engine n decoded some of it */
    int status;             /* of a failure that libthaw reported */
    int write_error;        /* an errno */
    char cause[CAUSE_SIZE]; /* of any failure but that */
};

/* Reaches the daemon and loads the dictionary, unless that is done. Complains when it fails. */
bool decoder_connect(struct decoder *decoder);

/* With output NULL, both only verify. The bytes before a fault in a stream are written. */
bool decode_stream(struct decoder *decoder, const struct input *input, const struct output *output,
                   struct outcome *outcome);
bool decode_whole(struct decoder *decoder, const struct input *input, uint64_t room, const struct output *output,
                  struct outcome *outcome);

void decoder_release(struct decoder *decoder);

#endif
