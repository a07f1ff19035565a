/* Turns an input's bytes, cut anywhere, into decoded pieces. It opens a stream for each stretch of one format, and
 * remembers where a lost stream could start again. */
#ifndef THAW_CLI_THAW_FEEDER_H
#define THAW_CLI_THAW_FEEDER_H

#include "lib/cli/thaw/decoder.h"

/* A place between frames, counted from where the input began. */
struct mark {
    uint64_t consumed, produced, frames;
};

/* Set the first four and zero the rest. */
struct feeder {
    struct decoder *decoder;
    struct outcome *outcome;
    uint64_t input_size; /* 0: not known */
    bool may_pass_through;

    thaw_stream *stream; /* NULL between stretches */
    bool passing_through;
    struct head head; /* of the present stretch, or what there is of the next one's */
    uint64_t stretch_start;
    struct mark mark;
    uint64_t reached, sent; /* the furthest offsets in the input and the output: a loss sets the outcome's back */
};

/* False on a fault, which the outcome words, or if the writer has stopped. */
bool feeder_take(struct feeder *feeder, const uint8_t *bytes, size_t size, bool last);

/* Closes the stream. It can then be fed again from the mark, and sends nothing twice. */
void feeder_close(struct feeder *feeder);

/* Both return false. */
bool fail_with_errno(struct outcome *outcome, int error);
bool fail_with_status(struct outcome *outcome, const struct options *options, int status, const struct head *head);

#endif
