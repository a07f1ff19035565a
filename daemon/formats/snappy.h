/* What both engines know of Snappy. */
#ifndef THAW_FORMAT_SNAPPY_H
#define THAW_FORMAT_SNAPPY_H

#include <stddef.h>
#include <stdint.h>

/* Of a chunk's content, as the chunk states it. */
uint32_t snappy_checksum(const uint8_t *bytes, size_t size);

#endif
