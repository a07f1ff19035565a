/* The bytes that a planner sends to the device, as one buffer. */
#ifndef THAW_UPLOADS_H
#define THAW_UPLOADS_H

#include "daemon/plan/plan.h"

/* Zero it to start. */
struct uploads {
    struct ranges ranges;
    VECTOR(void *) copies;
};

/* Some bytes, on the host and in that buffer. */
struct payload {
    const uint8_t *host;
    uint32_t at, size;
};

/* Takes back all that was added since `mark` was copied from it. */
void uploads_rewind(struct uploads *uploads, const struct uploads *mark);
void uploads_free(struct uploads *uploads);

/* Sets payload->at. The memory is NULL for the daemon's own bytes. False without memory. */
static inline bool upload(struct uploads *uploads, struct memory *memory, struct payload *payload)
{
    if (!VECTOR_RESERVE(uploads->ranges.list, 1))
        return false;
    payload->at = ranges_append(&uploads->ranges, memory, payload->host, payload->size);
    return true;
}

/* The same for bytes that would not last until the batch runs. payload->host becomes the copy. */
bool upload_a_copy(struct uploads *uploads, struct payload *payload);

buffer_index uploads_add_buffer(const struct uploads *uploads, struct plan *plan);

#endif
