/* A part is what one slice holds of one frame. This is how it is settled, whatever the format. */
#ifndef THAW_FORMAT_PARTS_H
#define THAW_FORMAT_PARTS_H

#include "daemon/formats/planner.h"

/* What only the host needs to know of it. */
struct frame_part {
    uint64_t content_size;
    bool has_content_size, begins, ends, host_verifies;
};

/* What the device made of it. */
struct part_outcome {
    enum thaw_status status;
    uint32_t size;
    uint32_t checksum; /* that the frame states */
};

/* Holds the outcome against the frame's declared size and the item's room. Then it adds the part to the slice's
 * output and to *position, which counts the frame's bytes; or it gives the slice its fault, and is false. */
bool settle_part(struct slice *slice, const struct frame_part *part, struct part_outcome outcome, uint64_t *position,
                 struct host_checks *checks);

enum {
    HASH_STEP = 256
};

/* For a host that hashes what has landed, HASH_STEP bytes at a time. Returns how many the step at `at` has. */
size_t prefetch_for_hashing(const uint8_t *bytes, uint64_t size, uint64_t at);

#endif
