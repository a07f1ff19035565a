/* Files and pipes read into memory. Each call returns 0 or an errno; on success the caller frees data. */
#ifndef THAW_CLI_CONTENTS_H
#define THAW_CLI_CONTENTS_H

#include <stddef.h>
#include <stdint.h>

struct contents {
    uint8_t *data;
    size_t size;
};

enum excess {
    EXCESS_REFUSED, /* more than the limit is EFBIG */
    EXCESS_IGNORED
};

int read_descriptor(int fd, size_t limit, enum excess excess, struct contents *contents);

/* The path "-" is standard input. */
int read_path(const char *path, size_t limit, enum excess excess, struct contents *contents);

#endif
