/* The bytes that a planner sends to the device, as one buffer. */
#ifndef THAW_FORMAT_UPLOADS_H
#define THAW_FORMAT_UPLOADS_H

#include "daemon/formats/planner.h"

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

void uploads_clear(struct uploads *uploads);
void uploads_free(struct uploads *uploads);

/* Sets payload->at, and charges the budget. The memory is NULL for the daemon's own bytes. False without memory. */
bool upload(struct uploads *uploads, struct budget *budget, struct memory *memory, struct payload *payload);

/* The same for bytes that would not last until the batch runs. payload->host becomes the copy. */
bool upload_a_copy(struct uploads *uploads, struct budget *budget, struct payload *payload);

buffer_index uploads_add_buffer(const struct uploads *uploads, struct plan *plan);

#endif
