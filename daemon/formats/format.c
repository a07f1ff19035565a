#include "daemon/formats/format.h"

#include "lib/base/bytes.h"
#include "lib/framing/formats.h"
#include "lib/framing/lz4_headers.h"
#include "lib/framing/zip_headers.h"

#define ADDRESS_OF_FORMAT(name) &name##_format,
const struct format *const formats[FORMAT_COUNT] = { FORMAT_LIST(ADDRESS_OF_FORMAT) };

_Static_assert(FORMAT_COUNT + 1 == FORMAT_NUMBERS, "FORMAT_LIST has every format, in the order of their numbers");

/* zstd's for THAW_FORMAT_AUTO. */
static size_t index_of(enum thaw_format id)
{
    return id > THAW_FORMAT_AUTO && (size_t)id <= FORMAT_COUNT ? id - 1 : FORMAT_INDEX_zstd;
}

/* The first byte of a magic number is enough to tell the formats apart, unless it is that of a skippable frame. */
static size_t detect(const struct item *item)
{
    uint64_t at = pass_skippable_frames(item->input, item->input_size);
    if (at == item->input_size)
        return FORMAT_INDEX_zstd;
    bool follows_skippable = at > 0 || (item->feed && item->feed->past_first_frame);
    enum thaw_format id =
        format_to_read_as(format_by_magic(item->input + at, item->input_size - at), follows_skippable);
    if (item->feed)
        item->feed->format = (uint8_t)id;
    return index_of(id);
}

size_t format_index_of(const struct item *item)
{
    if (item->state)
        return item->state->format;
    enum thaw_format id = item->format == THAW_FORMAT_AUTO && item->feed ? item->feed->format : item->format;
    return id == THAW_FORMAT_AUTO ? detect(item) : index_of(id);
}

void format_begin_feed(struct item *item)
{
    struct feed *feed = item->feed;
    if (item->format != THAW_FORMAT_AUTO || feed->format != THAW_FORMAT_AUTO || item->input_size == 0)
        return;
    const uint8_t head[] = { ZIP_FIRST_BYTE, item->input[0] };
    if (feed->holds_first_byte && feed->state && zip_recognises(head, sizeof head)) {
        state_release(feed->state);
        feed->state = NULL;
        feed->format = THAW_FORMAT_ZIP;
        feed->earlier_byte = ZIP_FIRST_BYTE;
    }
    feed->holds_first_byte =
        !feed->state && !feed->past_first_frame && item->input_size == 1 && head[1] == ZIP_FIRST_BYTE;
}

bool format_has_to_be_found(const struct cursor *cursor)
{
    const struct item *item = cursor->item;
    return item->feed && item->format == THAW_FORMAT_AUTO && item->feed->format == THAW_FORMAT_AUTO &&
           item->consumed > 0 && cursor_is_clear(cursor) &&
           pass_skippable_frames(item->input + item->consumed, min_u64(cursor_left(cursor), 1)) == 0;
}

void format_report_room_needed(struct item *item)
{
    if (item->is_one_chunk)
        item->status = THAW_E_CONTENT_SIZE;
    if (item->is_one_chunk || item_is_measured_later(item)) {
        item->size = 0;
        item->size_kind = THAW_SIZE_UNKNOWN;
        return;
    }
    enum thaw_size_kind kind = THAW_SIZE_UNKNOWN;
    enum thaw_status status =
        measure_frames(formats[format_index_of(item)]->id, item->input, item->input_size, &item->size, &kind);
    item->size_kind = kind;
    if (status == THAW_OK && kind == THAW_SIZE_UNKNOWN && item->size <= item->room)
        item->size = 0; /* a guess that has proved wrong */
    if (status == THAW_OK && (kind == THAW_SIZE_UNKNOWN || item->size > item->room))
        return;
    /* More room would not help: a header is damaged, or the content outgrew what its headers allow. */
    item->status = status == THAW_OK ? THAW_E_CONTENT_SIZE : status;
    item->size = 0;
    item->size_kind = THAW_SIZE_UNKNOWN;
}
