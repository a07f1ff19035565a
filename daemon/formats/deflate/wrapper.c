#include "daemon/formats/deflate/wrapper.h"

#include "cl/deflate/tables.h"
#include "lib/base/bytes.h"

#include <libdeflate.h>
#include <stdlib.h>
#include <string.h>

enum {
    ZLIB_HEADER_BYTES = 2,
    ZLIB_HEADER_DIVISOR = 31,
    ZLIB_LARGEST_WINDOW_CODE = 7,
    ZLIB_HAS_DICTIONARY = 1 << 5,
    EMPTY_ADLER = 1
};

struct reader {
    struct wrapper *wrapper;
    struct item *item;
    const uint8_t *at, *end;
};

struct dictionary_id {
    struct attachment attachment;
    uint32_t adler;
};

static void release_dictionary_id(struct attachment *attachment)
{
    free(CONTAINER_OF(attachment, struct dictionary_id, attachment));
}

static struct attachment *compute_dictionary_id(const struct memory *memory, void *context)
{
    (void)context;
    struct dictionary_id *id = malloc(sizeof *id);
    if (!id)
        return NULL;
    *id = (struct dictionary_id){ .attachment.release = release_dictionary_id,
                                  .adler = libdeflate_adler32(EMPTY_ADLER, memory->base, memory->size) };
    return &id->attachment;
}

uint32_t dictionary_window_at(const struct memory *dictionary)
{
    return (uint32_t)(dictionary->size - min_u64(dictionary->size, DEFLATE_WINDOW));
}

static uint32_t read_be32(const uint8_t *bytes)
{
    return __builtin_bswap32((uint32_t)read_le(bytes, sizeof(uint32_t)));
}

static void enter(struct wrapper *wrapper, enum wrapper_phase phase)
{
    wrapper->phase = phase;
    wrapper->field_size = 0;
}

struct wrapper wrapper_begin(enum thaw_format format, const struct item *item)
{
    return (struct wrapper){ .format = format, .past_first_member = item->feed && item->feed->past_first_frame };
}

void wrapper_pass_member(struct wrapper *wrapper)
{
    *wrapper = (struct wrapper){ .format = wrapper->format, .past_first_member = true };
}

void wrapper_end_body(struct wrapper *wrapper, uint32_t *members)
{
    enter(wrapper, IN_TRAILER);
    if (trailer_size(wrapper->format) == 0) {
        wrapper_pass_member(wrapper);
        ++*members;
    }
}

/* True once the field has this many bytes. */
static bool gather_field(struct reader *reader, uint32_t size)
{
    struct wrapper *wrapper = reader->wrapper;
    size_t added = min_u64(size - wrapper->field_size, reader->end - reader->at);
    memcpy(wrapper->field + wrapper->field_size, reader->at, added);
    wrapper->field_size += added;
    reader->at += added;
    return wrapper->field_size == size;
}

static void add_to_header_crc(struct wrapper *wrapper, const uint8_t *bytes, size_t size)
{
    if (wrapper->flags & GZIP_HAS_HEADER_CRC)
        wrapper->header_crc = libdeflate_crc32(wrapper->header_crc, bytes, size);
}

static void enter_next_gzip_field(struct wrapper *wrapper)
{
    static const uint8_t flag_of[IN_BODY] = { [IN_EXTRA_LENGTH] = GZIP_HAS_EXTRA,
                                              [IN_EXTRA] = GZIP_HAS_EXTRA,
                                              [IN_NAME] = GZIP_HAS_NAME,
                                              [IN_COMMENT] = GZIP_HAS_COMMENT,
                                              [IN_HEADER_CRC] = GZIP_HAS_HEADER_CRC };
    do
        enter(wrapper, wrapper->phase + 1);
    while (wrapper->phase < IN_BODY && !(wrapper->flags & flag_of[wrapper->phase]));
}

static enum thaw_status read_gzip_header(struct reader *reader)
{
    struct wrapper *wrapper = reader->wrapper;
    if (wrapper->past_first_member && wrapper->field_size == 0 && *reader->at == 0) {
        enter(wrapper, IN_PADDING);
        return THAW_OK;
    }
    bool is_whole = gather_field(reader, GZIP_FIXED_HEADER_BYTES);
    if (!gzip_recognises(wrapper->field, wrapper->field_size))
        return wrapper->past_first_member ? THAW_E_TRAILING_DATA : THAW_E_UNKNOWN_FORMAT;
    if (!is_whole)
        return THAW_OK;
    if (!gzip_starts_member(wrapper->field, GZIP_FIXED_HEADER_BYTES))
        return THAW_E_FRAME_HEADER;
    wrapper->flags = wrapper->field[GZIP_FLAGS_AT];
    add_to_header_crc(wrapper, wrapper->field, GZIP_FIXED_HEADER_BYTES);
    enter_next_gzip_field(wrapper);
    return THAW_OK;
}

static void read_extra_length(struct reader *reader)
{
    struct wrapper *wrapper = reader->wrapper;
    if (!gather_field(reader, sizeof(uint16_t)))
        return;
    wrapper->extra_left = (uint32_t)read_le(wrapper->field, sizeof(uint16_t));
    add_to_header_crc(wrapper, wrapper->field, sizeof(uint16_t));
    enter_next_gzip_field(wrapper);
}

static void pass_gzip_field(struct reader *reader)
{
    struct wrapper *wrapper = reader->wrapper;
    size_t size = reader->end - reader->at;
    bool ends;
    if (wrapper->phase == IN_EXTRA) {
        size = min_u64(size, wrapper->extra_left);
        wrapper->extra_left -= size;
        ends = wrapper->extra_left == 0;
    } else {
        const uint8_t *terminator = memchr(reader->at, 0, size);
        size = terminator ? (size_t)(terminator + 1 - reader->at) : size;
        ends = terminator;
    }
    add_to_header_crc(wrapper, reader->at, size);
    reader->at += size;
    if (ends)
        enter_next_gzip_field(wrapper);
}

static enum thaw_status read_header_crc(struct reader *reader)
{
    struct wrapper *wrapper = reader->wrapper;
    if (!gather_field(reader, sizeof(uint16_t)))
        return THAW_OK;
    enter(wrapper, IN_BODY);
    bool is_right = read_le(wrapper->field, sizeof(uint16_t)) == (uint16_t)wrapper->header_crc;
    return is_right || !checksum_is_wanted(wrapper->format, reader->item) ? THAW_OK : THAW_E_FRAME_HEADER;
}

static enum thaw_status read_padding(struct reader *reader)
{
    while (reader->at < reader->end && *reader->at == 0)
        reader->at++;
    return reader->at < reader->end ? THAW_E_TRAILING_DATA : THAW_OK;
}

/* Like zlib itself, it lets matches reach past a window that the header says is smaller. */
static enum thaw_status read_zlib_header(struct reader *reader)
{
    struct wrapper *wrapper = reader->wrapper;
    if (!gather_field(reader, ZLIB_HEADER_BYTES))
        return THAW_OK;
    uint32_t method = wrapper->field[0], flags = wrapper->field[1];
    if (method % 16 != DEFLATE_METHOD || method / 16 > ZLIB_LARGEST_WINDOW_CODE ||
        (method << 8 | flags) % ZLIB_HEADER_DIVISOR != 0)
        return THAW_E_FRAME_HEADER;
    enter(wrapper, flags & ZLIB_HAS_DICTIONARY ? IN_DICTIONARY_ID : IN_BODY);
    return THAW_OK;
}

static enum thaw_status read_dictionary_id(struct reader *reader)
{
    static const char key;
    struct wrapper *wrapper = reader->wrapper;
    struct item *item = reader->item;
    if (!gather_field(reader, sizeof(uint32_t)))
        return THAW_OK;
    uint32_t wanted = read_be32(wrapper->field);
    struct attachment *given =
        item->dictionary ? memory_attachment(item->dictionary, &key, compute_dictionary_id, NULL) : NULL;
    if (item->dictionary && !given)
        return THAW_E_NO_MEMORY;
    if (!given || CONTAINER_OF(given, struct dictionary_id, attachment)->adler != wanted) {
        item->detail = wanted;
        return given ? THAW_E_DICTIONARY_WRONG : THAW_E_DICTIONARY_NEEDED;
    }
    wrapper->uses_dictionary = true;
    enter(wrapper, IN_BODY);
    return THAW_OK;
}

/* Only gzip has more than one member. */
static enum thaw_status read_fixed_header(struct reader *reader)
{
    struct wrapper *wrapper = reader->wrapper;
    if (wrapper->format == THAW_FORMAT_GZIP)
        return read_gzip_header(reader);
    if (wrapper->past_first_member)
        return THAW_E_TRAILING_DATA;
    if (wrapper->format == THAW_FORMAT_ZLIB)
        return read_zlib_header(reader);
    wrapper->uses_dictionary = reader->item->dictionary;
    enter(wrapper, IN_BODY);
    return THAW_OK;
}

enum thaw_status check_trailer(enum thaw_format format, const struct item *item, const uint8_t *trailer,
                               struct member_sum sum)
{
    bool is_gzip = format == THAW_FORMAT_GZIP;
    uint32_t checksum = sum.size > 0 ? sum.checksum : is_gzip ? 0 : EMPTY_ADLER;
    if (checksum_is_wanted(format, item) &&
        checksum != (is_gzip ? read_le(trailer, sizeof checksum) : read_be32(trailer)))
        return THAW_E_CHECKSUM;
    if (is_gzip && read_le(trailer + sizeof checksum, GZIP_SIZE_BYTES) != (uint32_t)sum.size)
        return THAW_E_CONTENT_SIZE;
    return THAW_OK;
}

static enum thaw_status read_trailer(struct reader *reader, uint32_t *members)
{
    struct wrapper *wrapper = reader->wrapper;
    if (!gather_field(reader, trailer_size(wrapper->format)))
        return THAW_OK;
    enum thaw_status status = check_trailer(wrapper->format, reader->item, wrapper->field, wrapper->sum);
    if (status == THAW_OK) {
        wrapper_pass_member(wrapper);
        ++*members;
    }
    return status;
}

static enum thaw_status read_field(struct reader *reader)
{
    switch (reader->wrapper->phase) {
    case IN_FIXED_HEADER:
        return read_fixed_header(reader);
    case IN_EXTRA_LENGTH:
        read_extra_length(reader);
        return THAW_OK;
    case IN_HEADER_CRC:
        return read_header_crc(reader);
    case IN_DICTIONARY_ID:
        return read_dictionary_id(reader);
    case IN_PADDING:
        return read_padding(reader);
    default:
        pass_gzip_field(reader);
        return THAW_OK;
    }
}

enum thaw_status wrapper_read(struct wrapper *wrapper, struct item *item, const uint8_t *bytes, uint64_t size,
                              uint32_t *members)
{
    struct reader reader = { wrapper, item, bytes, bytes + size };
    enum thaw_status status = THAW_OK;
    if (wrapper->phase == IN_TRAILER)
        status = read_trailer(&reader, members);
    else
        while (status == THAW_OK && wrapper->phase != IN_BODY && reader.at < reader.end)
            status = read_field(&reader);
    if (status == THAW_OK) /* what follows the last member is left for the client, who may know its format */
        item->consumed += reader.at - bytes;
    return status;
}

static bool is_at_a_members_start(const struct wrapper *wrapper)
{
    return wrapper->phase == IN_FIXED_HEADER && wrapper->field_size == 0;
}

enum thaw_status wrapper_end_of_input(const struct wrapper *wrapper, const struct item *item)
{
    bool is_complete = wrapper->past_first_member && wrapper_is_between_members(wrapper, item);
    return item->more_input || is_complete ? THAW_OK : THAW_E_TRUNCATED;
}

bool wrapper_is_between_members(const struct wrapper *wrapper, const struct item *item)
{
    return is_at_a_members_start(wrapper) || (wrapper->phase == IN_PADDING && !item->more_input);
}
