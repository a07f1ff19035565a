/* The formats that a benchmark can write, each with the library that writes it and is timed beside thaw. */
#ifndef THAW_CLI_THAWCTL_WORKLOAD_FORMATS_H
#define THAW_CLI_THAWCTL_WORKLOAD_FORMATS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <thaw/constants.h>

struct workload_spec {
    const struct workload_format *format;
    uint64_t total, frame_size; /* not 0; the last frame may be shorter */
    int level;
    bool checksum;
    uint64_t dictionary_size; /* to train, for zstd; 0: none */
    void *dictionary;         /* this and the next are set by the training */
    size_t trained_size;
};

/* Work for a library. Its calls give the size that they wrote, or CODING_FAILED. */
struct coding {
    const struct workload_spec *spec;
    const uint8_t *input;
    uint8_t *output;
    size_t input_size, room;
};

#define CODING_FAILED SIZE_MAX

/* One direction of a library. Where it needs no state, open and close are NULL. */
struct coder {
    void *(*open)(const struct workload_spec *spec); /* NULL without memory */
    void (*close)(void *state);
    size_t (*code)(void *state, const struct coding *coding);
};

struct library {
    const char *name;
    const char *(*version)(void); /* NULL if it does not say */
    int least_level, usual_level, most_level;
};

enum checksums {
    CHECKSUMS_NEVER,
    CHECKSUMS_OPTIONAL,
    CHECKSUMS_ALWAYS
};

struct workload_format {
    const char *name;
    const struct library *library; /* NULL where there is none: such frames come ready-made */
    enum thaw_format id;
    enum checksums checksums;
    struct coder encoder, decoder;

    /* Where a frame is a row of pieces that are compressed apart: their size, and the format of their payload.
     * begin and end, which may be NULL, get the whole frame's plain bytes and write what surrounds the pieces. */
    size_t piece_size;
    const char *piece_format;
    size_t (*begin)(const struct coding *coding), (*end)(const struct coding *coding);
};

/* NULL if none has that name. */
const struct workload_format *workload_format_named(const char *name);

/* False without memory. */
bool coder_open(const struct coder *coder, const struct workload_spec *spec, void **state);
void coder_close(const struct coder *coder, void *state);

/* The cores that this process may use. */
unsigned core_count(void);

#endif
