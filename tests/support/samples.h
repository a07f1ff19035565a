/* Seeded test data, and libzstd to compress it. Every call aborts the test program if it fails. */
#ifndef THAW_TEST_SAMPLES_H
#define THAW_TEST_SAMPLES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The caller frees data. */
struct sample {
    uint8_t *data;
    size_t size;
};

enum sample_kind {
    SAMPLE_TEXT,    /* words: Huffman literals and short matches */
    SAMPLE_RANDOM,  /* raw blocks */
    SAMPLE_RUNS,    /* short periods repeated: overlapping matches and RLE blocks */
    SAMPLE_SKEWED,  /* long Huffman codes and next to no matches */
    SAMPLE_COUNTER, /* repeat offsets */
    SAMPLE_MIXED,   /* stretches of all the others */
    SAMPLE_KINDS
};

/* All zero is level 3, with a content size and no checksum. */
struct sample_format {
    int level;
    int window_log;
    bool checksum, no_content_size;
    size_t flush_every;
    const struct sample *dictionary;
};

uint32_t sample_random(uint64_t *state);
struct sample sample_make(enum sample_kind kind, size_t size, uint64_t seed);
struct sample sample_compress(struct sample plain, struct sample_format format);

/* Trained on SAMPLE_TEXT. */
struct sample sample_dictionary(size_t size, uint64_t seed);

void sample_append(struct sample *sample, const void *bytes, size_t size);

#endif
