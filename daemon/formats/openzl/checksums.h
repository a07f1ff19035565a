/* OpenZL's checksums are XXH3-64, cut short. The device hashes all but the few bytes that XXH3 treats as special cases.
 */
#ifndef THAW_OPENZL_CHECKSUMS_H
#define THAW_OPENZL_CHECKSUMS_H

#include "daemon/formats/openzl/node.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

bool header_check_holds(const struct item *item, const struct openzl_frame_header *frame, const uint8_t *bytes);

/* For a chunk that has a fault on the host: whether that is best named as a checksum mismatch. */
bool compressed_checksum_fails(const struct chunk *chunk);

void plan_compressed_checksum(struct chunk *chunk);
void plan_content_checksum(struct chunk *chunk, const struct value *content);

static inline uint32_t openzl_checksum(const uint8_t *bytes, size_t size)
{
    return (uint32_t)XXH3_64bits(bytes, size);
}

#endif
