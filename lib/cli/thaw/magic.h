/* What a file is, by its first bytes. */
#ifndef THAW_CLI_THAW_MAGIC_H
#define THAW_CLI_THAW_MAGIC_H

#include "lib/framing/formats.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <thaw/constants.h>

struct head {
    uint8_t bytes[HEAD_SIZE];
    size_t size;
};

struct head head_of(const uint8_t *bytes, size_t size);

/* Of a regular file, and empty for anything else. The file's position stays. */
struct head head_of_file(int fd);

struct identity kind_of(const struct head *head);

#endif
