#include "daemon/formats/deflate_wrapper.h"

#include "cl/deflate/tables.h"
#include "lib/base/bytes.h"
#include "lib/framing/zlib_headers.h"

#include <libdeflate.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_READ MIB /* names, comments and padding may be of any length */
#define LONGEST_RUN (256 * MIB)
#define LONGEST_SEARCH (16 * MIB)

enum {
    EMPTY_ADLER = 1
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

/* Copies the next bytes, so that the client cannot change them between two looks. It does not pass them. */
static enum thaw_status copy_field(struct cursor *cursor, uint8_t *field, uint32_t size)
{
    enum thaw_status status = cursor_need(cursor, size);
    if (status == THAW_OK && size > 0)
        memcpy(field, cursor_view(cursor).bytes, size);
    return status;
}

static void pass_header_bytes(struct wrapper *wrapper, struct cursor *cursor, const uint8_t *bytes, size_t size)
{
    if (wrapper->flags & GZIP_HAS_HEADER_CRC)
        wrapper->header_crc = libdeflate_crc32(wrapper->header_crc, bytes, size);
    cursor_pass(cursor, size);
}

static void enter_next_gzip_field(struct wrapper *wrapper)
{
    static const uint8_t flag_of[IN_BODY] = { [IN_EXTRA_LENGTH] = GZIP_HAS_EXTRA,
                                              [IN_EXTRA] = GZIP_HAS_EXTRA,
                                              [IN_NAME] = GZIP_HAS_NAME,
                                              [IN_COMMENT] = GZIP_HAS_COMMENT,
                                              [IN_HEADER_CRC] = GZIP_HAS_HEADER_CRC };
    do
        wrapper->phase++;
    while (wrapper->phase < IN_BODY && !(wrapper->flags & flag_of[wrapper->phase]));
}

static enum thaw_status read_gzip_header(struct wrapper *wrapper, struct cursor *cursor)
{
    uint8_t header[GZIP_FIXED_HEADER_BYTES] = { 0 };
    uint32_t present = (uint32_t)min_u64(cursor_left(cursor), sizeof header);
    enum thaw_status status = copy_field(cursor, header, present);
    if (status != THAW_OK)
        return status;
    if (cursor->past_first_frame && header[0] == 0) {
        wrapper->phase = IN_PADDING;
        return THAW_OK;
    }
    if (!gzip_recognises(header, present))
        return cursor_refuse_format(cursor);
    if (present < sizeof header)
        return cursor_need(cursor, sizeof header);
    if (!gzip_starts_member(header, sizeof header))
        return THAW_E_FRAME_HEADER;
    wrapper->flags = header[GZIP_FLAGS_AT];
    pass_header_bytes(wrapper, cursor, header, sizeof header);
    enter_next_gzip_field(wrapper);
    return THAW_OK;
}

/* The length of the extra field, or the header's CRC. */
static enum thaw_status read_gzip_number(struct wrapper *wrapper, struct cursor *cursor)
{
    uint8_t field[sizeof(uint16_t)];
    enum thaw_status status = copy_field(cursor, field, sizeof field);
    if (status != THAW_OK)
        return status;
    uint32_t number = (uint32_t)read_le(field, sizeof field);
    if (wrapper->phase == IN_EXTRA_LENGTH)
        wrapper->extra_left = number;
    else if (number != (uint16_t)wrapper->header_crc && checksum_is_wanted(wrapper->format, cursor->item))
        return THAW_E_FRAME_HEADER;
    pass_header_bytes(wrapper, cursor, field, sizeof field);
    enter_next_gzip_field(wrapper);
    return THAW_OK;
}

static void pass_gzip_field(struct wrapper *wrapper, struct cursor *cursor, struct view view)
{
    bool ends;
    if (wrapper->phase == IN_EXTRA) {
        view.size = min_u64(view.size, wrapper->extra_left);
        wrapper->extra_left -= view.size;
        ends = wrapper->extra_left == 0;
    } else {
        const uint8_t *terminator = memchr(view.bytes, 0, view.size);
        view.size = terminator ? (uint64_t)(terminator + 1 - view.bytes) : view.size;
        ends = terminator;
    }
    pass_header_bytes(wrapper, cursor, view.bytes, view.size);
    if (ends)
        enter_next_gzip_field(wrapper);
}

/* Only another member may follow the zeros. They belong to anything else, and the last boundary is then before them. */
static enum thaw_status read_padding(struct wrapper *wrapper, struct cursor *cursor, struct view view)
{
    uint64_t zeros = 0;
    while (zeros < view.size && view.bytes[zeros] == 0)
        zeros++;
    cursor_pass(cursor, zeros);
    if (cursor_left(cursor) == 0 && !cursor->item->more_input)
        wrapper->phase = BETWEEN_MEMBERS;
    if (zeros == view.size)
        return zeros > 0 || wrapper->phase == BETWEEN_MEMBERS ? THAW_OK : THAW_E_TRUNCATED;

    uint8_t magic[GZIP_MAGIC_BYTES] = { 0 };
    enum thaw_status status =
        gzip_recognises(view.bytes + zeros, 1) ? copy_field(cursor, magic, sizeof magic) : THAW_OK;
    if (status == THAW_E_NO_MEMORY || (status == THAW_E_TRUNCATED && cursor->item->more_input))
        return status;
    if (gzip_recognises(magic, sizeof magic) && wrapper->format == THAW_FORMAT_GZIP) {
        wrapper->phase = BETWEEN_MEMBERS;
        return THAW_OK;
    }
    if (cursor->item->feed)
        cursor->item->feed->padding = zeros;
    return THAW_E_TRAILING_DATA;
}

static enum thaw_status check_dictionary_id(struct item *item, uint32_t wanted)
{
    static const char key;
    struct attachment *given =
        item->dictionary ? memory_attachment(item->dictionary, &key, compute_dictionary_id, NULL) : NULL;
    if (item->dictionary && !given)
        return THAW_E_NO_MEMORY;
    if (given && CONTAINER_OF(given, struct dictionary_id, attachment)->adler == wanted)
        return THAW_OK;
    item->detail = wanted;
    return given ? THAW_E_DICTIONARY_WRONG : THAW_E_DICTIONARY_NEEDED;
}

/* Like zlib itself, it lets matches reach past a window that the header says is smaller. */
static enum thaw_status read_zlib_header(struct wrapper *wrapper, struct cursor *cursor)
{
    uint8_t header[ZLIB_HEADER_BYTES + ZLIB_ID_BYTES];
    uint32_t present = (uint32_t)min_u64(cursor_left(cursor), ZLIB_HEADER_BYTES);
    enum thaw_status status = copy_field(cursor, header, present);
    if (status != THAW_OK)
        return status;
    if (!zlib_recognises(header, present))
        return cursor->past_first_frame ? THAW_E_TRAILING_DATA : THAW_E_FRAME_HEADER;
    if (present < ZLIB_HEADER_BYTES)
        return cursor_need(cursor, ZLIB_HEADER_BYTES);
    const bool has_dictionary = header[1] & ZLIB_HAS_DICTIONARY;
    if (has_dictionary && ((status = copy_field(cursor, header, sizeof header)) != THAW_OK ||
                           (status = check_dictionary_id(cursor->item, read_be32(header + 2))) != THAW_OK))
        return status;
    cursor_pass(cursor, has_dictionary ? sizeof header : ZLIB_HEADER_BYTES);
    wrapper->dictionary = has_dictionary ? cursor->item->dictionary : NULL;
    wrapper->phase = IN_BODY;
    return THAW_OK;
}

static enum thaw_status read_zip_header(struct wrapper *wrapper, struct cursor *cursor)
{
    if (cursor->past_first_frame) {
        wrapper->phase = cursor_view(cursor).bytes[0] == 0 ? IN_PADDING : BETWEEN_MEMBERS;
        return wrapper->phase == IN_PADDING ? THAW_OK : THAW_E_TRAILING_DATA;
    }
    enum thaw_status status;
    uint32_t length;
    while ((status = zip_read_header(cursor_view(cursor).bytes, cursor_view(cursor).size, &wrapper->zip, &length)) ==
               THAW_E_TRUNCATED &&
           (status = cursor_need(cursor, length)) == THAW_OK)
        continue;
    if (status == THAW_E_METHOD)
        cursor->item->detail = wrapper->zip.method;
    if (status != THAW_OK)
        return status;
    cursor_pass(cursor, length);
    wrapper->body_at = cursor->position;
    wrapper->phase = wrapper->zip.method == ZIP_STORED ? IN_TRAILER : IN_BODY;
    return THAW_OK;
}

/* Nothing would tell a second raw stream from other data. */
static enum thaw_status read_header(struct wrapper *wrapper, struct cursor *cursor)
{
    if (wrapper->format == THAW_FORMAT_GZIP)
        return read_gzip_header(wrapper, cursor);
    if (wrapper->format == THAW_FORMAT_ZLIB)
        return read_zlib_header(wrapper, cursor);
    if (wrapper->format == THAW_FORMAT_ZIP)
        return read_zip_header(wrapper, cursor);
    if (cursor->past_first_frame)
        return THAW_E_TRAILING_DATA;
    wrapper->dictionary = cursor->item->dictionary;
    wrapper->phase = IN_BODY;
    return THAW_OK;
}

bool wrapper_is_plain(enum thaw_format format, const struct item *item, uint32_t *header_size)
{
    const uint8_t optional_fields = GZIP_HAS_HEADER_CRC | GZIP_HAS_EXTRA | GZIP_HAS_NAME | GZIP_HAS_COMMENT;
    *header_size = format == THAW_FORMAT_GZIP   ? GZIP_FIXED_HEADER_BYTES
                   : format == THAW_FORMAT_ZLIB ? ZLIB_HEADER_BYTES
                                                : 0;
    if (item->input_size <= *header_size + trailer_size(format))
        return false;
    if (format == THAW_FORMAT_GZIP)
        return gzip_starts_member(item->input, item->input_size) && !(item->input[GZIP_FLAGS_AT] & optional_fields);
    if (format == THAW_FORMAT_ZLIB)
        return zlib_recognises(item->input, ZLIB_HEADER_BYTES) && !(item->input[1] & ZLIB_HAS_DICTIONARY);
    return format == THAW_FORMAT_DEFLATE;
}

const struct thaw_wire_checkpoint *wrapper_resume(struct wrapper *wrapper, struct cursor *cursor)
{
    const struct feed *feed = cursor->item->feed;
    if (!feed || !feed->start || feed->past_first_frame)
        return NULL;
    const struct thaw_wire_checkpoint *checkpoint = &feed->start->checkpoint;
    *wrapper = (struct wrapper){ .format = checkpoint->format,
                                 .phase = IN_BODY,
                                 .dictionary = feed->start->history,
                                 .sum = { checkpoint->member_size, checkpoint->checksum } };
    cursor_begin_frame(cursor);
    return checkpoint;
}

/* A zip's ending depends on its header, and a member's first bytes may be followed by matches in a dictionary. */
struct thaw_wire_checkpoint *add_checkpoint(struct item *item, enum thaw_format format, uint64_t output,
                                            struct member_sum sum)
{
    struct checkpoints *list = checkpoints_of(item);
    if (format == THAW_FORMAT_ZIP || (item->dictionary && sum.size < DEFLATE_WINDOW))
        return NULL;
    list->at[list->count] = (struct thaw_wire_checkpoint){
        .output = output, .member_size = sum.size, .checksum = sum.checksum, .format = (uint8_t)format
    };
    return &list->at[list->count++];
}

struct trailer trailer_at(enum thaw_format format, const uint8_t *bytes)
{
    if (format != THAW_FORMAT_GZIP)
        return (struct trailer){ .checksum = format == THAW_FORMAT_ZLIB ? read_be32(bytes) : 0 };
    return (struct trailer){ (uint32_t)read_le(bytes, sizeof(uint32_t)),
                             (uint32_t)read_le(bytes + sizeof(uint32_t), GZIP_SIZE_BYTES) };
}

enum thaw_status check_trailer(enum thaw_format format, const struct item *item, struct trailer trailer,
                               struct member_sum sum)
{
    bool has_crc = format == THAW_FORMAT_GZIP || format == THAW_FORMAT_ZIP;
    uint32_t checksum = sum.size > 0 ? sum.checksum : has_crc ? 0 : EMPTY_ADLER;
    if (checksum_is_wanted(format, item) && checksum != trailer.checksum)
        return THAW_E_CHECKSUM;
    if (has_crc && trailer.size != (uint32_t)sum.size)
        return THAW_E_CONTENT_SIZE;
    return THAW_OK;
}

/* Sets stored_left, to 0 at the body's end. */
static enum thaw_status find_stored_run(struct wrapper *wrapper, struct cursor *cursor)
{
    const uint64_t passed = cursor->position - wrapper->body_at;
    if (wrapper->zip.body_size > 0 || !wrapper->zip.has_descriptor) {
        wrapper->stored_left = (uint32_t)min_u64(wrapper->zip.body_size - passed, LONGEST_RUN);
        return THAW_OK;
    }
    enum thaw_status status = cursor_need(cursor, ZIP_DESCRIPTOR_START);
    const struct view view = cursor_view(cursor);
    wrapper->stored_left = (uint32_t)zip_count_stored(view.bytes, min_u64(view.size, LONGEST_SEARCH), passed);
    return status;
}

static enum thaw_status find_zip_ending(struct wrapper *wrapper, struct cursor *cursor, struct trailer *trailer,
                                        uint32_t *length)
{
    enum thaw_status status = wrapper->zip.method == ZIP_STORED ? find_stored_run(wrapper, cursor) : THAW_OK;
    if (status == THAW_OK && wrapper->stored_left > 0)
        wrapper->phase = IN_BODY;
    if (status != THAW_OK || wrapper->stored_left > 0)
        return status;
    struct zip_member member = wrapper->zip;
    while ((status = zip_read_ending(cursor_view(cursor).bytes, cursor_view(cursor).size, &member, length)) ==
               THAW_E_TRUNCATED &&
           (status = cursor_need(cursor, *length)) == THAW_OK)
        continue;
    *trailer = (struct trailer){ member.crc, (uint32_t)member.content_size };
    return status;
}

enum thaw_status wrapper_find_trailer(struct wrapper *wrapper, struct cursor *cursor, struct trailer *trailer,
                                      uint32_t *length)
{
    if (wrapper->format == THAW_FORMAT_ZIP)
        return find_zip_ending(wrapper, cursor, trailer, length);
    uint8_t bytes[GZIP_TRAILER_BYTES] = { 0 };
    *length = trailer_size(wrapper->format);
    enum thaw_status status = copy_field(cursor, bytes, *length);
    *trailer = trailer_at(wrapper->format, bytes);
    return status;
}

static enum thaw_status read_trailer(struct wrapper *wrapper, struct cursor *cursor)
{
    struct trailer trailer;
    uint32_t length;
    enum thaw_status status = wrapper_find_trailer(wrapper, cursor, &trailer, &length);
    if (status != THAW_OK || wrapper->phase == IN_BODY ||
        (status = check_trailer(wrapper->format, cursor->item, trailer, wrapper->sum)) != THAW_OK)
        return status;
    cursor_pass(cursor, length);
    *wrapper = (struct wrapper){ .format = wrapper->format };
    return THAW_OK;
}

static enum thaw_status read_field(struct wrapper *wrapper, struct cursor *cursor)
{
    struct view view = cursor_view(cursor);
    view.size = min_u64(view.size, LONGEST_READ);
    if (wrapper->phase == IN_PADDING)
        return read_padding(wrapper, cursor, view);
    if (view.size == 0)
        return THAW_E_TRUNCATED;
    if (wrapper->phase == BETWEEN_MEMBERS)
        return read_header(wrapper, cursor);
    if (wrapper->phase == IN_EXTRA_LENGTH || wrapper->phase == IN_HEADER_CRC)
        return read_gzip_number(wrapper, cursor);
    pass_gzip_field(wrapper, cursor, view);
    return THAW_OK;
}

enum thaw_status wrapper_read(struct wrapper *wrapper, struct cursor *cursor)
{
    if (wrapper->phase == IN_TRAILER)
        return read_trailer(wrapper, cursor);
    enum thaw_status status;
    uint64_t end = cursor->position + LONGEST_READ;
    do
        status = read_field(wrapper, cursor);
    while (status == THAW_OK && wrapper->phase != BETWEEN_MEMBERS && wrapper->phase != IN_BODY &&
           wrapper->phase != IN_TRAILER && cursor->position < end);
    if (wrapper->phase != BETWEEN_MEMBERS)
        cursor_begin_frame(cursor);
    return status;
}
