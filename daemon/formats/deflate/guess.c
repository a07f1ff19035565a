/* Guesses where a gzip member ends. A wrong guess costs time, and changes no result. */
#include "daemon/formats/deflate/planner.h"

#include <string.h>

enum {
    STORED_HEADER_BYTES = 5,
    BLOCK_TYPE_MASK = 6,
    FINAL_BLOCK = 1
};

/* Content that was compressed already is stored, magic numbers and all. Blocks that follow a coded one cannot be found.
 */
static uint64_t pass_stored_blocks(const uint8_t *body, uint64_t size)
{
    uint64_t at = 0;
    for (uint64_t head = 0; !(head & FINAL_BLOCK) && at + STORED_HEADER_BYTES <= size;) {
        head = read_le(body + at, 3);
        if (head & BLOCK_TYPE_MASK)
            break;
        at += STORED_HEADER_BYTES + (head >> 8);
    }
    return at;
}

uint64_t gzip_guess_rest_of_member(const uint8_t *body, uint64_t size)
{
    static const uint8_t magic[] = { GZIP_FIRST_BYTE, GZIP_SECOND_BYTE, DEFLATE_METHOD };
    size = min_u64(size, LARGEST_WHOLE_INPUT);
    for (uint64_t at = max_u64(pass_stored_blocks(body, size), 1) + GZIP_TRAILER_BYTES; at < size; at++) {
        const uint8_t *found = memmem(body + at, size - at, magic, sizeof magic);
        if (!found)
            break;
        at = found - body;
        if (gzip_starts_member(found, size - at) &&
            read_le(found - GZIP_SIZE_BYTES, GZIP_SIZE_BYTES) <= at * DEFLATE_GREATEST_RATIO)
            return at;
    }
    return 0;
}
