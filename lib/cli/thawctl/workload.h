/* A benchmark's data: a source repeated to some total, cut into frames and compressed with libzstd. */
#ifndef THAW_CLI_THAWCTL_WORKLOAD_H
#define THAW_CLI_THAWCTL_WORKLOAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct workload_spec {
    uint64_t total, frame_size; /* not 0; the last frame may be shorter */
    int level;
    bool checksum;
    uint64_t dictionary_size; /* to train; 0: none */
};

struct workload {
    struct workload_spec spec;
    size_t frame_count;
    size_t period; /* frames that far apart are equal, the last one excepted */
    uint64_t compressed_size;
    void *dictionary;
    size_t dictionary_size;

    /* The workload's own. */
    uint8_t *plain, *slots;
    size_t source_size, slot_size, slot_count, *slot_sizes;
};

/* The bytes stay the workload's, and equal frames share them: copy the input before timing anything. */
struct frame {
    const uint8_t *compressed, *plain;
    size_t compressed_size, size;
};

/* Copies the source, and compresses on all cores. Gives NULL, or a static text that says what failed.
 * Release the workload either way. */
const char *workload_make(struct workload *workload, const struct workload_spec *spec, const void *source,
                          size_t source_size);
void workload_release(struct workload *workload);

struct frame workload_frame(const struct workload *workload, size_t index);

/* Makes every byte of a frame's output wrong. */
void workload_poison(const struct workload *workload, size_t index, uint8_t *output);
bool workload_verify(const struct workload *workload, size_t index, const uint8_t *output);

/* The cores that this process may use. */
unsigned core_count(void);

#endif
