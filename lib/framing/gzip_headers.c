#include "lib/framing/gzip_headers.h"

#include "lib/base/bytes.h"

enum {
    EXTRA_AT = GZIP_FIXED_HEADER_BYTES + 2,
    SUBFIELD_HEAD_BYTES = 4,
    BGZF_SUBFIELD_HEAD = 'B' | 'C' << 8 | 2 << 16,
    BGZF_SUBFIELD_BYTES = SUBFIELD_HEAD_BYTES + 2,
    SHORTEST_BODY = 2,
    SHORTEST_MEMBER = GZIP_FIXED_HEADER_BYTES + SHORTEST_BODY + GZIP_TRAILER_BYTES
};

bool gzip_recognises(const uint8_t *bytes, uint64_t size)
{
    return size > 0 && bytes[0] == GZIP_FIRST_BYTE && (size == 1 || bytes[1] == GZIP_SECOND_BYTE);
}

bool gzip_starts_member(const uint8_t *bytes, uint64_t size)
{
    return size >= GZIP_FIXED_HEADER_BYTES && gzip_recognises(bytes, size) &&
           bytes[GZIP_MAGIC_BYTES] == DEFLATE_METHOD && !(bytes[GZIP_FLAGS_AT] & GZIP_RESERVED_FLAGS);
}

uint32_t gzip_stated_member_size(const uint8_t *bytes, uint64_t size)
{
    if (size < EXTRA_AT || !gzip_starts_member(bytes, size) || !(bytes[GZIP_FLAGS_AT] & GZIP_HAS_EXTRA))
        return 0;
    uint64_t end = EXTRA_AT + read_le(bytes + GZIP_FIXED_HEADER_BYTES, 2);
    for (uint64_t at = EXTRA_AT; at + BGZF_SUBFIELD_BYTES <= min_u64(end, size);) {
        uint64_t head = read_le(bytes + at, SUBFIELD_HEAD_BYTES);
        at += SUBFIELD_HEAD_BYTES;
        if (head == BGZF_SUBFIELD_HEAD) {
            uint64_t stated = read_le(bytes + at, 2) + 1;
            return stated >= end + SHORTEST_BODY + GZIP_TRAILER_BYTES ? (uint32_t)stated : 0;
        }
        at += head >> 16;
    }
    return 0;
}

static uint64_t size_in_trailer(const uint8_t *member, uint64_t size)
{
    return read_le(member + size - GZIP_SIZE_BYTES, GZIP_SIZE_BYTES);
}

bool bgzf_lacks_end_marker(const uint8_t head[BGZF_HEADER_BYTES], const uint8_t tail[BGZF_END_MARKER_BYTES])
{
    return gzip_stated_member_size(head, BGZF_HEADER_BYTES) != 0 &&
           (gzip_stated_member_size(tail, BGZF_END_MARKER_BYTES) != BGZF_END_MARKER_BYTES ||
            size_in_trailer(tail, BGZF_END_MARKER_BYTES) != 0);
}

enum thaw_status gzip_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind)
{
    *decoded = 0;
    *kind = THAW_SIZE_UNKNOWN;
    if (size > 0 && !gzip_recognises(bytes, size))
        return THAW_E_UNKNOWN_FORMAT;
    if (size < SHORTEST_MEMBER)
        return THAW_E_TRUNCATED;
    if (!gzip_starts_member(bytes, size))
        return THAW_E_FRAME_HEADER;

    for (uint64_t member; (member = gzip_stated_member_size(bytes, size)) && member <= size; size -= member) {
        uint64_t content = size_in_trailer(bytes, member);
        if (content > member * DEFLATE_GREATEST_RATIO)
            break;
        *decoded += content;
        bytes += member;
    }
    if (size == 0)
        *kind = THAW_SIZE_EXACT;
    else if (size >= SHORTEST_MEMBER && size_in_trailer(bytes, size) / DEFLATE_GREATEST_RATIO <= size)
        *decoded += size_in_trailer(bytes, size);
    return THAW_OK;
}
