/* Places inside a Deflate stream at which a new stream can start: those that a feed passes, and the one that a stream
 * starts at. */
#ifndef THAW_CHECKPOINTS_H
#define THAW_CHECKPOINTS_H

#include "daemon/base/memory.h"

#include <thaw/protocol.h>

/* What an engine has noted of one feed. The offsets and the frames count from the feed's start, and an offset in an
 * earlier feed's input wraps round. */
struct checkpoints {
    struct thaw_wire_checkpoint *at;
    uint32_t count, capacity;
    uint64_t spacing; /* in the output */
    uint64_t frames;  /* that have ended so far; for an engine whose item learns that too late */
};

/* A client takes a checkpoint's history from the same room, so none lies at the room's very start. */
static inline bool checkpoint_is_due(const struct checkpoints *list, uint64_t output)
{
    return list && list->count < list->capacity &&
           output >= (list->count > 0 ? list->at[list->count - 1].output + list->spacing : THAW_WIRE_HISTORY_BYTES);
}

/* The server has checked it. */
struct stream_start {
    struct thaw_wire_checkpoint checkpoint;
    struct memory *history;
};

#endif
