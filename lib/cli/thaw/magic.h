/* What a file is, by its first bytes. */
#ifndef THAW_CLI_THAW_MAGIC_H
#define THAW_CLI_THAW_MAGIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <thaw/constants.h>

enum {
    HEAD_SIZE = 6 /* the longest magic number, and shorter than any frame that has one */
};

struct head {
    uint8_t bytes[HEAD_SIZE];
    size_t size;
};

struct kind {
    enum thaw_format format; /* THAW_FORMAT_AUTO: not one that is found by its magic number */
    const char *remark;      /* on such another kind of file; "" if nothing is known of it */
    bool never_plain;        /* scripts expect it decoded, so it must not pass through */
};

struct head head_of(const uint8_t *bytes, size_t size);

/* Of a regular file, and empty for anything else. The file's position stays. */
struct head head_of_file(int fd);

struct kind kind_of(const struct head *head);

#endif
