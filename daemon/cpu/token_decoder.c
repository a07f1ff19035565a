/* LZ4 and Snappy through liblz4 and libsnappy, a block at a time. Neither can stop inside a block, so a stream gathers
 * each one, and holds its content until there is room for it. */
#include "cl/lz4/rules.h"
#include "daemon/cpu/decoder.h"
#include "daemon/formats/snappy.h"
#include "daemon/formats/token_reader.h"
#include "lib/base/bytes.h"
#include "lib/framing/lz4_headers.h"
#include "lib/framing/snappy_headers.h"

#include <limits.h>
#include <lz4.h>
#include <snappy-c.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#define HISTORY_BYTES (2 * (size_t)LZ4_WINDOW) /* so that small blocks seldom move it */
#define MOST_UNITS_OF_A_PIECE 12

struct token_decoder {
    struct decoder base;
    struct token_reader reader;
    XXH32_state_t hash;
    struct byte_buffer history; /* of linked blocks */
    size_t history_size;
    struct byte_buffer held; /* content that a stream had no room for */
};

struct block {
    const uint8_t *bytes;
    uint64_t size, bound;
    bool stored, exact;
};

/* Where a block is decoded to. */
struct target {
    uint8_t *bytes;
    size_t capacity, size;
};

static void remember(struct token_decoder *decoder, const uint8_t *bytes, size_t size)
{
    uint8_t *history = decoder->history.bytes;
    size_t added = min_u64(size, LZ4_WINDOW), kept = min_u64(decoder->history_size, LZ4_WINDOW - added);
    if (decoder->history_size + added > HISTORY_BYTES || kept == 0) {
        memmove(history, history + decoder->history_size - kept, kept);
        decoder->history_size = kept;
    }
    memcpy(history + decoder->history_size, bytes + size - added, added);
    decoder->history_size += added;
}

static enum thaw_status start_frame(struct token_decoder *decoder, const struct item *item)
{
    const struct token_frame *frame = &decoder->reader.framing.frame;
    decoder->history_size = 0;
    XXH32_reset(&decoder->hash, 0);
    if (!item->feed && frame->content_size > room_left(item))
        return THAW_E_NO_ROOM;
    if (frame->linked && !byte_buffer_reserve(&decoder->history, HISTORY_BYTES))
        return THAW_E_NO_MEMORY;
    if (frame->linked && item->dictionary && item->dictionary->size > 0)
        remember(decoder, item->dictionary->base, item->dictionary->size);
    return THAW_OK;
}

static bool checks(const struct item *item, bool has_checksum)
{
    return has_checksum && !(item->flags & THAW_NO_CHECK);
}

/* The reader has passed the end mark, and any checksum after it. */
static enum thaw_status end_frame(struct token_decoder *decoder, struct item *item, const struct token_unit *end)
{
    const struct token_frame *frame = &decoder->reader.framing.frame;
    if (frame->has_content_size && decoder->reader.framing.yield != frame->content_size) {
        decoder->base.fault_passed = end->size;
        return THAW_E_CONTENT_SIZE;
    }
    if (checks(item, frame->has_checksum) && XXH32_digest(&decoder->hash) != end->checksum) {
        decoder->base.fault_passed = sizeof end->checksum;
        return THAW_E_CHECKSUM;
    }
    item->frames++;
    return THAW_OK;
}

/* The library gives one answer for damage and for too little room. If it can fill the room, that was the trouble. */
static enum thaw_status decompress_lz4(const struct token_decoder *decoder, const struct item *item, struct block block,
                                       struct target *out)
{
    const struct memory *dictionary = token_dictionary_of(&decoder->reader, item);
    struct view before = { 0 };
    if (decoder->reader.framing.frame.linked)
        before = (struct view){ .bytes = decoder->history.bytes, .size = decoder->history_size };
    else if (dictionary)
        before = (struct view){ .bytes = dictionary->base, .size = dictionary->size };
    const char *from = (const char *)block.bytes, *reach = (const char *)before.bytes;
    int size = (int)block.size, room = (int)min_u64(out->capacity, INT_MAX), reach_size = (int)before.size;
    int result = LZ4_decompress_safe_usingDict(from, (char *)out->bytes, size, room, reach, reach_size);
    out->size = result < 0 ? 0 : (size_t)result;
    if (result >= 0)
        return block.exact && out->size != block.bound ? THAW_E_CONTENT_SIZE : THAW_OK;
    if (out->capacity == block.bound ||
        LZ4_decompress_safe_partial_usingDict(from, (char *)out->bytes, size, room, room, reach, reach_size) != room)
        return THAW_E_CORRUPT;
    return room < INT_MAX ? THAW_E_NO_ROOM : THAW_E_LIMIT;
}

/* The copy has room before it for the preamble, which is written anew from the size that was checked. */
static enum thaw_status decompress_snappy(uint8_t *copy, struct block block, struct target *out)
{
    uint8_t *start = copy - SNAPPY_LONGEST_PREAMBLE;
    for (unsigned i = 0; i < SNAPPY_LONGEST_PREAMBLE; i++)
        start[i] = (uint8_t)((block.bound >> (7 * i) & 0x7F) | (i + 1 < SNAPPY_LONGEST_PREAMBLE ? 0x80 : 0));
    out->size = out->capacity;
    return snappy_uncompress((const char *)start, SNAPPY_LONGEST_PREAMBLE + block.size, (char *)out->bytes,
                             &out->size) == SNAPPY_OK
               ? THAW_OK
               : THAW_E_CORRUPT;
}

static enum thaw_status decompress(struct token_decoder *decoder, const struct item *item, struct block block,
                                   struct target *out)
{
    if (block.exact && block.bound > out->capacity)
        return THAW_E_NO_ROOM;
    if (block.stored) {
        out->size = block.size;
        memcpy(out->bytes, block.bytes, block.size);
        return THAW_OK;
    }
    if (!byte_buffer_reserve(&decoder->base.input_copy, SNAPPY_LONGEST_PREAMBLE + block.size))
        return THAW_E_NO_MEMORY;
    uint8_t *copy = memcpy(decoder->base.input_copy.bytes + SNAPPY_LONGEST_PREAMBLE, block.bytes, block.size);
    block.bytes = copy;
    return token_format_is_lz4(decoder->reader.format) ? decompress_lz4(decoder, item, block, out)
                                                       : decompress_snappy(copy, block, out);
}

static bool add_output(struct decoder *base, const uint8_t *bytes, uint64_t size)
{
    struct token_decoder *decoder = CONTAINER_OF(base, struct token_decoder, base);
    const struct token_frame *frame = &decoder->reader.framing.frame;
    if (frame->has_content_size && decoder->reader.framing.yield + size > frame->content_size)
        return false;
    decoder->reader.framing.yield += size;
    if (checks(base->cursor.item, frame->has_checksum))
        XXH32_update(&decoder->hash, bytes, size);
    if (frame->linked)
        remember(decoder, bytes, size);
    return true;
}

static uint32_t xxh32_of(const uint8_t *bytes, uint64_t size, uint32_t seed)
{
    XXH32_state_t hash;
    XXH32_reset(&hash, seed);
    XXH32_update(&hash, bytes, size);
    return XXH32_digest(&hash);
}

static uint32_t checksum_of_output(enum thaw_format format, struct target out)
{
    return format == THAW_FORMAT_LZ4_JAVA ? xxh32_of(out.bytes, out.size, LZ4_JAVA_SEED) & LZ4_JAVA_CHECKSUM_MASK
                                          : snappy_checksum(out.bytes, out.size);
}

static enum thaw_status decode_block(struct token_decoder *decoder, struct item *item, struct block block,
                                     uint32_t checksum)
{
    const struct token_frame *frame = &decoder->reader.framing.frame;
    bool checked = checks(item, frame->has_block_checksums), of_input = decoder->reader.format == THAW_FORMAT_LZ4;
    if (checked && of_input && xxh32_of(block.bytes, block.size, 0) != checksum)
        return THAW_E_CHECKSUM;
    struct target out = { .bytes = item->output + item->size, .capacity = min_u64(block.bound, room_left(item)) };
    bool is_held = out.capacity == 0 || (item->feed && out.capacity < block.bound);
    if (is_held) {
        bool is_raw = decoder->reader.framing.phase == TOKEN_IN_RAW_BLOCK; /* the reader has admitted any other */
        out.capacity = item->feed ? min_u64(block.bound, is_raw ? item->max_window : UINT64_MAX) : 0;
        if (!byte_buffer_reserve(&decoder->held, out.capacity))
            return THAW_E_NO_MEMORY;
        out.bytes = decoder->held.bytes;
    }
    enum thaw_status status = decompress(decoder, item, block, &out);
    if (status != THAW_OK)
        return status;
    if (checked && !of_input && checksum_of_output(decoder->reader.format, out) != checksum)
        return THAW_E_CHECKSUM;
    if (!add_output(&decoder->base, out.bytes, out.size))
        return THAW_E_CONTENT_SIZE;
    if (is_held)
        decoder->base.undelivered = (struct view){ .bytes = out.bytes, .size = out.size };
    else
        item->size += out.size;
    return THAW_OK;
}

/* Input that no block within the limit could have is refused before it is copied. */
static enum thaw_status decode_raw_block(struct token_decoder *decoder, struct item *item)
{
    struct token_reader *reader = &decoder->reader;
    struct cursor *cursor = &decoder->base.cursor;
    bool is_lz4 = token_format_is_lz4(reader->format);
    uint64_t size = cursor_left(cursor);
    uint64_t content_size = reader->framing.frame.content_size, bound = token_output_bound(reader->format, size);
    uint64_t limit = item->feed ? item->max_window : item->room;
    if (is_lz4 ? size > LZ4_LONGEST_BLOCK(limit) : size > SNAPPY_MOST_BYTES_PER_BYTE * content_size)
        return is_lz4 ? THAW_E_NO_ROOM : THAW_E_CONTENT_SIZE;
    if (size > INT_MAX && (is_lz4 || item->feed))
        return THAW_E_LIMIT;
    enum thaw_status status = cursor_need(cursor, item->more_input ? UINT32_MAX : size);
    if (status != THAW_OK)
        return status;
    if (size == 0 ? is_lz4 || content_size > 0 : content_size > bound)
        return THAW_E_TRUNCATED;

    bool is_sized = reader->framing.frame.has_content_size;
    struct block block = { cursor_view(cursor).bytes, size, is_sized ? content_size : bound, false, is_sized };
    if ((status = decode_block(decoder, item, block, 0)) != THAW_OK)
        return status;
    cursor_pass(cursor, size);
    reader->framing.phase = TOKEN_AFTER_RAW_BLOCK;
    return THAW_OK;
}

static enum thaw_status decode_framed_block(struct token_decoder *decoder, struct item *item,
                                            const struct token_unit *unit)
{
    struct block block = { cursor_view(&decoder->base.cursor).bytes + unit->payload_at, unit->payload_size, unit->bound,
                           unit->stored, unit->exact };
    enum thaw_status status = decode_block(decoder, item, block, unit->checksum);
    if (status == THAW_OK)
        cursor_pass(&decoder->base.cursor, unit->size);
    return status;
}

static enum thaw_status step(struct decoder *base)
{
    struct token_decoder *decoder = CONTAINER_OF(base, struct token_decoder, base);
    struct item *item = base->cursor.item;
    struct token_unit unit;
    enum thaw_status status = token_reader_next(&decoder->reader, &base->cursor, &unit);
    if (status != THAW_OK)
        return status;
    switch (unit.kind) {
    case TOKEN_FRAME_START:
        return start_frame(decoder, item);
    case TOKEN_BLOCK:
        return decode_framed_block(decoder, item, &unit);
    case TOKEN_RAW_BLOCK: /* a stream has to hold it whole, so more room would not help */
        status = decode_raw_block(decoder, item);
        return status == THAW_E_NO_ROOM && item->feed ? THAW_E_WINDOW : status;
    case TOKEN_FRAME_END:
        return end_frame(decoder, item, &unit);
    default:
        base->stops = unit.kind == TOKEN_INPUT_END;
        /* A task that has whole frames has to end them. */
        return base->stops && item->whole && decoder->reader.framing.frame.has_content_size ? THAW_E_TRUNCATED
                                                                                            : THAW_OK;
    }
}

static void begin(struct decoder *base, enum thaw_format format)
{
    CONTAINER_OF(base, struct token_decoder, base)->reader = (struct token_reader){ .format = format };
}

static bool is_between_frames(const struct decoder *base)
{
    return token_reader_is_between_frames(&CONTAINER_OF(base, struct token_decoder, base)->reader);
}

static uint64_t memory(const struct decoder *base, bool touched_only)
{
    (void)touched_only;
    const struct token_decoder *decoder = CONTAINER_OF(base, struct token_decoder, base);
    return decoder->history.capacity + decoder->held.capacity;
}

static void free_buffers(struct decoder *base)
{
    struct token_decoder *decoder = CONTAINER_OF(base, struct token_decoder, base);
    wiped_free(decoder->history.bytes);
    wiped_free(decoder->held.bytes);
}

/* Hadoop's frames are mostly one block each. A long one is split into its blocks instead. */
static bool find_frame(struct token_reader reader, struct token_input input, struct piece *piece)
{
    for (struct token_unit unit = { 0 }; unit.kind != TOKEN_FRAME_END; piece->input_size += unit.size) {
        if (++piece->headers > MOST_UNITS_OF_A_PIECE ||
            token_read_unit(reader.format, &reader.framing, input, &unit) != THAW_OK || unit.kind == TOKEN_INPUT_END)
            return false;
        if (unit.kind == TOKEN_BLOCK)
            token_pass_block(&reader.framing, &unit);
        input.bytes += unit.size;
        input.size -= unit.size;
    }
    piece->output_bound = reader.framing.frame.content_size;
    piece->is_exact = true;
    return true;
}

static bool find_piece(const struct decoder *base, struct view view, struct piece *piece)
{
    struct token_reader reader = CONTAINER_OF(base, struct token_decoder, base)->reader;
    struct token_input input = { view.bytes, view.size, !base->cursor.item->more_input };
    struct token_unit unit;
    if (is_between_frames(base))
        return (reader.format == THAW_FORMAT_HADOOP_SNAPPY || reader.format == THAW_FORMAT_HADOOP_LZ4) &&
               find_frame(reader, input, piece);
    if (reader.framing.frame.linked || reader.format == THAW_FORMAT_MOZLZ4 ||
        token_read_unit(reader.format, &reader.framing, input, &unit) != THAW_OK ||
        reader.framing.phase == TOKEN_IN_LEGACY_PADDING)
        return false;
    piece->input_size = (uint64_t)unit.size + unit.skipped;
    piece->output_bound = unit.bound;
    piece->is_exact = unit.exact;
    return (unit.kind == TOKEN_BLOCK || unit.kind == TOKEN_SKIPPABLE) && piece->input_size <= input.size;
}

/* The size and checksum of a frame that has begun are left to the whole. */
static void begin_task(struct decoder *task, const struct decoder *whole)
{
    struct token_reader *reader = &CONTAINER_OF(task, struct token_decoder, base)->reader;
    *reader = CONTAINER_OF(whole, struct token_decoder, base)->reader;
    reader->framing.frame.has_content_size = reader->framing.frame.has_checksum = false;
}

static bool add_task_output(struct decoder *whole, const uint8_t *bytes, uint64_t size)
{
    return is_between_frames(whole) || add_output(whole, bytes, size);
}

const struct decoder_class token_decoder_class = {
    .size = sizeof(struct token_decoder),
    .begin = begin,
    .step = step,
    .is_between_frames = is_between_frames,
    .memory = memory,
    .free = free_buffers,
    .find_piece = find_piece,
    .begin_task = begin_task,
    .add_task_output = add_task_output,
};
