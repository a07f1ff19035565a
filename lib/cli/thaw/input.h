/* One file to decode. */
#ifndef THAW_CLI_THAW_INPUT_H
#define THAW_CLI_THAW_INPUT_H

#include "lib/cli/thaw/options.h"
#include "lib/framing/formats.h"

#include <sys/stat.h>

struct head {
    uint8_t bytes[HEAD_SIZE];
    size_t size;
};

struct input {
    const char *name;
    int fd; /* -1 if it is decoded already */
    struct stat status;
    struct head head; /* of a regular file */

    /* Work that was done ahead of its turn. Each may be NULL. */
    thaw_reader *reader;
    const struct thaw_result *decoded;
};

/* Complains when it fails. Where the tool only warns, it succeeds with no descriptor. */
bool open_input(const struct options *options, const char *path, struct input *input);

/* The one that the input begins in, or the zero that ends them. It may wait for a pipe's first byte. */
uint32_t format_among(const uint32_t *formats, const struct input *input);

/* The format to ask for, since another tool takes only its own. It may wait for a pipe's first byte. */
uint32_t format_for(const struct options *options, const struct input *input, bool passes_through);

/* Opens only a regular file, and says nothing: whatever is wrong will be found again in its turn. */
bool open_input_early(const char *path, struct input *input);

void close_input(struct input *input);

/* Whether the name has stopped standing for the file as it was opened. */
bool has_changed(const char *name, const struct stat *status);

struct head head_of(const uint8_t *bytes, size_t size);

static inline struct identity identity_of(const struct head *head)
{
    return identify_head(head->bytes, head->size);
}

static inline bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

#endif
