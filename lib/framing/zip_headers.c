#include "lib/framing/zip_headers.h"

#include "lib/base/bytes.h"
#include "lib/framing/gzip_headers.h"

#define MEMBER_SIGNATURE "PK\3\4"
#define DESCRIPTOR_SIGNATURE "PK\7\x08"
#define ENTRY_SIGNATURE "PK\1\2"
#define WIDE_END_SIGNATURE "PK\6\6"
#define LOCATOR_SIGNATURE "PK\6\7"
#define END_SIGNATURE "PK\5\6"

/* Where the fields lie in each record, and the length of its fixed part. */
enum {
    SIGNATURE_BYTES = 4,

    FLAGS_AT = 6,
    METHOD_AT = 8,
    CRC_AT = 14,
    BODY_SIZE_AT = 18,
    CONTENT_SIZE_AT = 22,
    NAME_LENGTH_AT = 26,
    EXTRA_LENGTH_AT = 28,
    HEADER_BYTES = 30,

    NARROW_DESCRIPTOR_BYTES = 12, /* without its signature, which is optional */
    WIDE_DESCRIPTOR_BYTES = 20,

    ENTRY_CONTENT_SIZE_AT = 24,
    ENTRY_LENGTHS_AT = 28, /* of a name, an extra field and a comment */
    ENTRY_BYTES = 46,

    WIDE_END_LENGTH_AT = 4,
    WIDE_END_BYTES = 12,
    LOCATOR_BYTES = 20,

    END_DIRECTORY_AT = 16,
    END_COMMENT_LENGTH_AT = 20,
    END_BYTES = 22
};

enum {
    IS_ENCRYPTED = 1 << 0,
    HAS_DESCRIPTOR = 1 << 3,

    EXTRA_HEAD_BYTES = 4, /* an id and a length */
    ZIP64_ID = 1,
    WIDE_BYTES = 8
};

static bool is_signature(const uint8_t *bytes, const char *signature)
{
    return memcmp(bytes, signature, SIGNATURE_BYTES) == 0;
}

bool zip_recognises(const uint8_t *bytes, uint64_t size)
{
    return may_begin_with(bytes, size, MEMBER_SIGNATURE, SIGNATURE_BYTES);
}

/* 4.5.3: a size of all ones stands for one in the zip64 field. */
static void read_wide_sizes(const uint8_t *extra, uint32_t size, struct zip_member *member)
{
    for (uint32_t at = 0, end; at + EXTRA_HEAD_BYTES <= size; at = end) {
        const bool is_zip64 = read_le(extra + at, 2) == ZIP64_ID;
        end = at + EXTRA_HEAD_BYTES + (uint32_t)read_le(extra + at + 2, 2);
        if (!is_zip64 || end > size || end - at < EXTRA_HEAD_BYTES + 2 * WIDE_BYTES)
            continue;
        if (member->content_size == UINT32_MAX)
            member->content_size = read_le(extra + at + EXTRA_HEAD_BYTES, WIDE_BYTES);
        if (member->body_size == UINT32_MAX)
            member->body_size = read_le(extra + at + EXTRA_HEAD_BYTES + WIDE_BYTES, WIDE_BYTES);
    }
}

enum thaw_status zip_read_header(const uint8_t *bytes, uint64_t size, struct zip_member *member, uint32_t *length)
{
    if (!zip_recognises(bytes, size))
        return THAW_E_UNKNOWN_FORMAT;
    *length = size < SIGNATURE_BYTES ? (uint32_t)size + 1 : HEADER_BYTES;
    if (size < *length)
        return THAW_E_TRUNCATED;
    const uint64_t flags = read_le(bytes + FLAGS_AT, 2);
    *member = (struct zip_member){ .body_size = read_le(bytes + BODY_SIZE_AT, 4),
                                   .content_size = read_le(bytes + CONTENT_SIZE_AT, 4),
                                   .crc = (uint32_t)read_le(bytes + CRC_AT, 4),
                                   .method = (uint16_t)read_le(bytes + METHOD_AT, 2),
                                   .has_descriptor = flags & HAS_DESCRIPTOR };
    if (flags & IS_ENCRYPTED)
        return THAW_E_ENCRYPTED;
    if (member->method != ZIP_STORED && member->method != DEFLATE_METHOD)
        return THAW_E_METHOD;
    const uint32_t extra = (uint32_t)read_le(bytes + EXTRA_LENGTH_AT, 2);
    *length += (uint32_t)read_le(bytes + NAME_LENGTH_AT, 2) + extra;
    if (size < *length)
        return THAW_E_TRUNCATED;
    read_wide_sizes(bytes + *length - extra, extra, member);
    if (member->has_descriptor && member->body_size == UINT32_MAX)
        member->body_size = 0;
    return THAW_OK;
}

uint64_t zip_count_stored(const uint8_t *bytes, uint64_t size, uint64_t passed)
{
    if (size < ZIP_DESCRIPTOR_START)
        return 0;
    const uint8_t *end = bytes + size - ZIP_DESCRIPTOR_START + 1;
    for (const uint8_t *found = bytes; found < end && (found = memmem(found, end - found + SIGNATURE_BYTES - 1,
                                                                      DESCRIPTOR_SIGNATURE, SIGNATURE_BYTES));
         found++)
        if (read_le(found + ZIP_DESCRIPTOR_START - 4, 4) == (uint32_t)(passed + (found - bytes)))
            return found - bytes;
    return end - bytes;
}

/* Writers disagree on when its sizes are wide, so it is the next record's place that tells. */
static uint32_t read_descriptor(const uint8_t *bytes, struct zip_member *member)
{
    const uint32_t at = is_signature(bytes, DESCRIPTOR_SIGNATURE) ? SIGNATURE_BYTES : 0;
    const uint8_t *after_wide = bytes + at + WIDE_DESCRIPTOR_BYTES;
    const bool is_wide = is_signature(after_wide, ENTRY_SIGNATURE) || is_signature(after_wide, MEMBER_SIGNATURE);
    member->crc = (uint32_t)read_le(bytes + at, 4);
    member->content_size = read_le(bytes + at + 4 + (is_wide ? WIDE_BYTES : 4), 4);
    return at + (is_wide ? WIDE_DESCRIPTOR_BYTES : NARROW_DESCRIPTOR_BYTES);
}

/* The records of the directory, in their order. Each has `count` lengths of two bytes, for what follows it. */
static const struct {
    const char *signature;
    uint32_t size, lengths_at, count;
    bool is_optional;
} records[] = {
    { ENTRY_SIGNATURE, ENTRY_BYTES, ENTRY_LENGTHS_AT, 3, false },
    { WIDE_END_SIGNATURE, WIDE_END_BYTES, WIDE_END_LENGTH_AT, 1, true },
    { LOCATOR_SIGNATURE, LOCATOR_BYTES, 0, 0, true },
    { END_SIGNATURE, END_BYTES, END_COMMENT_LENGTH_AT, 1, false },
};

enum thaw_status zip_read_ending(const uint8_t *bytes, uint64_t size, struct zip_member *member, uint32_t *length)
{
    *length = member->has_descriptor ? 2 * SIGNATURE_BYTES + WIDE_DESCRIPTOR_BYTES : 0;
    if (size < *length)
        return THAW_E_TRUNCATED;
    uint32_t at = member->has_descriptor ? read_descriptor(bytes, member) : 0;
    for (size_t i = 0; i < COUNT_OF(records); i++) {
        const uint8_t *record = bytes + min_u64(at, size);
        if (size < (*length = at + SIGNATURE_BYTES))
            return THAW_E_TRUNCATED;
        if (!is_signature(record, records[i].signature)) {
            if (is_signature(record, MEMBER_SIGNATURE) || is_signature(record, ENTRY_SIGNATURE))
                return THAW_E_MEMBERS;
            if (!records[i].is_optional)
                return THAW_E_FRAME_HEADER;
            continue;
        }
        if (size < (*length = at += records[i].size))
            return THAW_E_TRUNCATED;
        for (size_t field = 0; field < records[i].count; field++)
            at += (uint32_t)read_le(record + records[i].lengths_at + 2 * field, 2);
    }
    return size < (*length = at) ? THAW_E_TRUNCATED : THAW_OK;
}

/* 0 unless the archive ends the input, without a comment. */
static uint64_t size_in_directory(const uint8_t *bytes, uint64_t size)
{
    if (size < ENTRY_BYTES + END_BYTES || !is_signature(bytes + size - END_BYTES, END_SIGNATURE))
        return 0;
    const uint64_t entry = read_le(bytes + size - END_BYTES + END_DIRECTORY_AT, 4);
    return entry <= size - ENTRY_BYTES && is_signature(bytes + entry, ENTRY_SIGNATURE)
               ? read_le(bytes + entry + ENTRY_CONTENT_SIZE_AT, 4)
               : 0;
}

enum thaw_status zip_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind)
{
    struct zip_member member;
    uint32_t length;
    enum thaw_status status = zip_read_header(bytes, size, &member, &length);
    if (status != THAW_OK)
        return status;
    if (member.has_descriptor) {
        const uint64_t guess = size_in_directory(bytes, size);
        *decoded = guess / DEFLATE_GREATEST_RATIO <= size ? guess : 0;
        *kind = THAW_SIZE_UNKNOWN;
        return THAW_OK;
    }
    if (member.body_size > size - length)
        return THAW_E_TRUNCATED;
    if (member.content_size / (member.method == ZIP_STORED ? 1 : DEFLATE_GREATEST_RATIO) > member.body_size)
        return THAW_E_CONTENT_SIZE;
    *decoded = member.content_size;
    *kind = THAW_SIZE_EXACT;
    const uint64_t end = length + member.body_size;
    return zip_read_ending(bytes + end, size - end, &member, &length);
}
