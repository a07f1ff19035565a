/* The zstd frames inside a batch's chunks. They have a zstd planner of their own, whose runs share the dispatches of
 * the batch's other zstd frames, and come before all of OpenZL's: the host has each frame's bytes, stored or answered.
 */
#ifndef THAW_OPENZL_EMBEDDED_H
#define THAW_OPENZL_EMBEDDED_H

#include "daemon/formats/openzl/node.h"
#include "daemon/formats/zstd/planner.h"

struct frame_dictionary {
    struct memory *memory; /* or NULL */
};

struct embedded_frames {
    struct zstd_planner *zstd;
    VECTOR(struct openzl_zstd_frame) frames;
    VECTOR(struct frame_dictionary) dictionaries; /* one for each frame */
    uint64_t memory;                              /* of the arena, besides the output */
    buffer_index output;
};

enum {
    EMBEDDED_COUNTERS = 18
};

struct embedded_mark {
    uint32_t counters[EMBEDDED_COUNTERS];
    uint32_t last_upload_size;
    uint64_t memory;
};

/* False without memory. */
bool embedded_init(struct embedded_frames *embedded);
void embedded_clear(struct embedded_frames *embedded);
void embedded_free(struct embedded_frames *embedded);

struct embedded_mark embedded_mark(const struct embedded_frames *embedded);
void embedded_rewind(struct embedded_frames *embedded, const struct embedded_mark *mark);

/* Adds bytes to the input buffer, and gives their place in it. False without memory. */
bool embedded_upload(struct embedded_frames *embedded, struct memory *memory, const uint8_t *bytes, uint32_t size,
                     uint32_t *at);

void embedded_seal(struct embedded_frames *embedded, struct plan *plan, buffer_index input, buffer_index faults);

/* Brings the dictionaries of this chunk's frames to the device. */
enum thaw_status embedded_resume(struct embedded_frames *embedded, uint32_t chunk, struct residency *residency);

#endif
