/* Decodes one input after another. Reading, decoding and writing overlap, in bounded memory. */
#ifndef THAW_CLI_THAW_DECODER_H
#define THAW_CLI_THAW_DECODER_H

#include "lib/cli/message.h"
#include "lib/cli/thaw/output.h"

#include <thaw/thaw.h>

struct input {
    const char *name;
    int fd;
    struct stat status;
};

/* Set the first two and zero the rest. */
struct decoder {
    thaw_client *client;
    const struct thaw_params *params;
    struct channel *compressed, *decoded;
};

/* Zero it first. */
struct outcome {
    uint64_t consumed, produced;
    unsigned engines;       /* bit n: engine n decoded some of it */
    int write_error;        /* an errno */
    char cause[CAUSE_SIZE]; /* of any other failure */
};

/* With output NULL, both only verify. The bytes before a fault in a stream are written. */
bool decode_stream(struct decoder *decoder, const struct input *input, const struct output *output,
                   struct outcome *outcome);
bool decode_whole(struct decoder *decoder, const struct input *input, uint64_t room, const struct output *output,
                  struct outcome *outcome);

/* Frees the buffers; the client stays the caller's. */
void decoder_release(struct decoder *decoder);

#endif
