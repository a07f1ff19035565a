/* Keeps several feeds of one stream in flight, so that reading, decoding and the caller's work overlap.
 *
 * Whichever thread brings new input or room sends the feeds that this allows. The caller takes their output in order.
 * Once a feed fails, the stream ends or a better engine is ready, the pipeline *halts*: it sends no more, and after the
 * caller has taken what was decoded, a restarter decides what comes next. */
#ifndef THAW_LIB_PIPELINE_H
#define THAW_LIB_PIPELINE_H

#include "lib/client/decode/queued_stream.h"

enum halt_cause {
    NOT_HALTED,
    HALT_FINISHED,
    HALT_FAILED,    /* the fault says why */
    HALT_GPU_READY, /* it is worth starting the frame again */
    HALT_FULL,      /* the target has less room left than room_wanted */
    HALT_ASKED
};

/* A range of a region that takes the whole output in place, one feed at a time. */
struct target {
    thaw_region *region; /* NULL: there is none */
    uint8_t *data;
    uint64_t room;
};

struct pipeline {
    thaw_client *client;
    struct source source;
    struct thaw_wire_params params;
    struct target target;
    struct pacing pacing;
    struct checkpoints checkpoints;

    /* The present stream. */
    struct queued_stream stream;
    struct request opening;
    enum halt_cause halt;
    struct fault fault;

    /* Feeds whose room is being made or is ready; and those that were sent, of which the caller may hold the first. */
    struct link unsent, sent;
    unsigned feed_count, unanswered, running_tasks;
    bool first_is_lent, is_pumping, pump_again, is_closed;
    bool has_ordered_all; /* the pieces and rooms that its source is likely to need */
    struct task pump;

    uint64_t own_bytes; /* of shared memory, unless they count towards the client's */
    uint64_t moved_at;  /* one more than the offset from which it last started again for a GPU */
    uint32_t engines;   /* bit n: engine n has decoded some of it */
    uint8_t last_engine;

    /* Runs once it is closed, and neither the daemon nor a thread uses it. */
    void (*ended)(struct pipeline *pipeline);
    /* Runs when it has freed memory, or will need no more, for the pipelines that come after it. */
    void (*make_way)(thaw_client *client);
};

/* It starts halted. The owner then sets the two functions. */
int thawlib_pipeline_open(struct pipeline *pipeline, thaw_client *client, const struct thaw_source *source,
                          struct thaw_wire_params params);

/* Starts a new stream at a place that the source has been moved to. The pipeline is halted and drained. */
void thawlib_pipeline_start(struct pipeline *pipeline, struct place place);

/* Has the crew send what can be sent. */
void thawlib_pipeline_prod(struct pipeline *pipeline);

/* Takes back the last output, and lends the next, which may be empty. THAW_E_AGAIN if it is halted and drained, and
 * THAW_E_CANCELLED, with nothing lost, if the caller is interrupted. May wait. */
int thawlib_pipeline_next(struct pipeline *pipeline, struct decoded *output);

/* Until the source has reached the offset, ended or failed. The pipeline is halted. May wait. */
int thawlib_pipeline_await_input(struct pipeline *pipeline, uint64_t offset);

/* Halts it, and has the daemon drop what is in flight. It still has to be drained. */
void thawlib_pipeline_abandon(struct pipeline *pipeline);

/* Waits only for reads of the source. May wait. */
void thawlib_pipeline_close(struct pipeline *pipeline);

/* For when no daemon and no thread can be using it. */
void thawlib_pipeline_free(struct pipeline *pipeline);

#endif
