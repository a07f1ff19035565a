/* Decides what follows once a reader's pipeline has halted. It starts again wherever one stream cannot go on: at
 * another format, after a lost daemon, and for a GPU that has become ready. */
#ifndef THAW_LIB_RESTART_H
#define THAW_LIB_RESTART_H

#include "lib/client/decode/pipeline.h"
#include "lib/framing/formats.h"

/* What lasts from one stream of a source to the next. Set the first four fields, and zero the rest. */
struct restarter {
    struct pipeline *pipeline;
    const char *path;
    thaw_dictionary *dictionary; /* or NULL, and then it may become one that the source carries */
    uint8_t given_format;

    bool has_ended;
    bool is_passing;          /* the input is its own output, from the stream's `reached` on */
    struct identity at_fault; /* what the input is there */

    bool goes_by_suffix;
    bool has_sought_dictionary;
    uint64_t lacked_dictionary_at; /* one more than the offset of the last frame that did */
    uint64_t position_at_loss;
    unsigned losses_here;
};

/* Starts a stream at this place, in the format that the caller gave. May wait. */
int thawlib_restart(struct restarter *restarter, struct place place);

/* Starts another stream, or sets has_ended or is_passing, or else fails with the cause of the halt. The position is
 * that of the caller's next byte. May wait. */
int thawlib_restart_after_halt(struct restarter *restarter, uint64_t position);

#endif
