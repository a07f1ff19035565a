/* A benchmark's data: frames, and the bytes that they must decode to. Either a source is repeated to some total, cut
 * into frames and compressed, or ready-made frames are repeated. */
#ifndef THAW_CLI_THAWCTL_WORKLOAD_H
#define THAW_CLI_THAWCTL_WORKLOAD_H

#include "lib/cli/thawctl/workload_formats.h"

/* The bytes stay the workload's, and equal frames share them: copy the input before timing anything. */
struct frame {
    const uint8_t *compressed, *plain;
    size_t compressed_size, size;
    uint64_t start; /* the size of all the frames before it */
};

struct workload {
    struct workload_spec spec; /* of ready-made frames, with their real total and their mean size */
    size_t frame_count;
    size_t period; /* frames that far apart are equal, the last one excepted */
    uint64_t compressed_size, source_size;
    bool ready_made;

    /* The workload's own. Only frames that differ have a slot: those of the first period, and the last one. */
    struct frame *slots;
    size_t slot_count;
    uint64_t period_size;
    uint8_t *plain, *compressed;
    char cause[512];
};

/* Both give NULL, or a text that says what failed. Release the workload either way, once done with that text. */

/* Copies the source, and compresses on all cores. The format must have a library. */
const char *workload_make(struct workload *workload, const struct workload_spec *spec, const void *source,
                          size_t source_size);

/* Each file is a frame, whose original is the file of that name less its suffix. They take turns until the total is
 * reached, and each comes at least once. */
const char *workload_load(struct workload *workload, const struct workload_spec *spec, char *const *paths,
                          size_t count);

void workload_release(struct workload *workload);

struct frame workload_frame(const struct workload *workload, size_t index);

/* Makes every byte of a frame's output wrong. */
void workload_poison(const struct workload *workload, size_t index, uint8_t *output);
bool workload_verify(const struct workload *workload, size_t index, const uint8_t *output);

#endif
