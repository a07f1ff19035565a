#include "lib/framing/lz4_scan.h"

#include "lib/base/bytes.h"

enum {
    LONG_LENGTH = 15, /* in a half of the token: bytes follow that add to it */
    FULL_BYTE = 255,  /* and another follows this one */
    SHORTEST_MATCH = 4,
    OFFSET_BYTES = 2
};

/* False if the bytes end first. */
static bool add_length_bytes(const uint8_t *bytes, uint64_t size, uint64_t *at, uint64_t *length)
{
    for (unsigned byte = FULL_BYTE; byte == FULL_BYTE; *length += byte) {
        if (*at >= size)
            return false;
        byte = bytes[(*at)++];
    }
    return true;
}

enum thaw_status lz4_scan(struct lz4_scan *scan, const uint8_t *bytes, uint64_t size, uint64_t content_size)
{
    if (size < scan->needed || scan->has_ended)
        return size < scan->needed ? THAW_E_TRUNCATED : THAW_OK;
    struct lz4_scan whole = *scan;
    uint64_t at = whole.at, yield = whole.yield;
    for (; at < size; whole.at = at, whole.yield = yield) {
        const unsigned token = bytes[at++];
        uint64_t literals = token >> 4;
        const bool has_length = literals < LONG_LENGTH || add_length_bytes(bytes, size, &at, &literals);
        at += literals;
        yield += literals;
        if (!has_length || yield >= content_size) {
            whole.has_ended = has_length && at <= size;
            break;
        }
        at += OFFSET_BYTES;
        yield += SHORTEST_MATCH + token % 16;
        if (at > size || (token % 16 == LONG_LENGTH && !add_length_bytes(bytes, size, &at, &yield)))
            break;
    }
    if (yield > content_size)
        return THAW_E_CONTENT_SIZE;

    /* No byte yields more than 255, so this never reaches past the block, and yet gets there in few steps. */
    whole.needed = whole.has_ended ? at : max_u64(at + (content_size - yield) / FULL_BYTE, size + 1);
    *scan = whole;
    return whole.has_ended ? THAW_OK : THAW_E_TRUNCATED;
}
