/* LZ4 and Snappy through liblz4 and libsnappy, a block at a time. Neither can stop inside a block, so a stream gathers
 * each one, and holds its content until there is room for it. */
#include "daemon/cpu/decoder.h"
#include "daemon/formats/snappy.h"
#include "daemon/formats/token_reader.h"
#include "lib/base/bytes.h"
#include "lib/framing/lz4_headers.h"
#include "lib/framing/snappy_headers.h"

#include <limits.h>
#include <lz4.h>
#include <snappy-c.h>
#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#define LARGEST_SPARE (16 * MIB)
#define HISTORY_BYTES (2 * (size_t)LZ4_WINDOW) /* so that small blocks seldom move it */
#define COST_OF_A_UNIT 64

struct buffer {
    uint8_t *bytes;
    size_t size, capacity;
};

struct token_decoder {
    struct decoder_state state;
    struct cursor cursor;
    struct token_reader reader;
    uint64_t frame_size;
    XXH32_state_t hash;
    struct buffer input;   /* the libraries read a copy, which the client cannot rewrite under them */
    struct buffer history; /* of linked blocks */
    struct buffer held;    /* content that a stream had no room for */
    size_t delivered;      /* of that */
};

struct block {
    const uint8_t *bytes;
    uint64_t size, bound;
    bool stored, exact;
};

/* Loses the contents. */
static bool reserve(struct buffer *buffer, size_t capacity)
{
    if (capacity > buffer->capacity || !buffer->bytes) {
        free(buffer->bytes);
        buffer->bytes = malloc(capacity + 1);
        buffer->capacity = buffer->bytes ? capacity : 0;
    }
    buffer->size = 0;
    return buffer->bytes;
}

static uint64_t memory_of(const struct token_decoder *decoder)
{
    return decoder->cursor.kept_capacity + decoder->input.capacity + decoder->history.capacity + decoder->held.capacity;
}

static void release_decoder(struct decoder_state *state)
{
    struct token_decoder *decoder = CONTAINER_OF(state, struct token_decoder, state);
    cursor_free(&decoder->cursor);
    free(decoder->input.bytes);
    free(decoder->history.bytes);
    free(decoder->held.bytes);
    free(decoder);
}

static struct token_decoder *take_decoder(struct decoder_state **spare, enum thaw_format format)
{
    struct token_decoder *decoder =
        *spare ? CONTAINER_OF(*spare, struct token_decoder, state) : calloc(1, sizeof *decoder);
    *spare = NULL;
    if (!decoder)
        return NULL;
    cursor_free(&decoder->cursor);
    decoder->state.release = release_decoder;
    decoder->reader = (struct token_reader){ .format = format };
    decoder->held.size = decoder->delivered = 0;
    return decoder;
}

static void remember(struct buffer *history, const uint8_t *bytes, size_t size)
{
    size_t added = min_u64(size, LZ4_WINDOW), kept = min_u64(history->size, LZ4_WINDOW - added);
    if (history->size + added > HISTORY_BYTES || kept == 0) {
        memmove(history->bytes, history->bytes + history->size - kept, kept);
        history->size = kept;
    }
    memcpy(history->bytes + history->size, bytes + size - added, added);
    history->size += added;
}

static enum thaw_status start_frame(struct token_decoder *decoder, const struct item *item)
{
    const struct token_frame *frame = &decoder->reader.framing.frame;
    decoder->frame_size = 0;
    XXH32_reset(&decoder->hash, 0);
    if (!item->feed && frame->content_size > item->room - item->size)
        return THAW_E_NO_ROOM;
    if (frame->linked && !reserve(&decoder->history, HISTORY_BYTES))
        return THAW_E_NO_MEMORY;
    if (frame->linked && item->dictionary && item->dictionary->size > 0)
        remember(&decoder->history, item->dictionary->base, item->dictionary->size);
    return THAW_OK;
}

static bool checks(const struct item *item, bool has_checksum)
{
    return has_checksum && !(item->flags & THAW_NO_CHECK);
}

static enum thaw_status end_frame(const struct token_decoder *decoder, struct item *item, uint32_t checksum)
{
    const struct token_frame *frame = &decoder->reader.framing.frame;
    if (frame->has_content_size && decoder->frame_size != frame->content_size)
        return THAW_E_CONTENT_SIZE;
    if (checks(item, frame->has_checksum) && XXH32_digest(&decoder->hash) != checksum)
        return THAW_E_CHECKSUM;
    item->frames++;
    return THAW_OK;
}

/* The library gives one answer for damage and for too little room. If it can fill the room, that was the trouble. */
static enum thaw_status decompress_lz4(const struct token_decoder *decoder, const struct item *item, struct block block,
                                       struct buffer *out)
{
    struct buffer before = { 0 };
    if (decoder->reader.framing.frame.linked)
        before = decoder->history;
    else if (item->dictionary)
        before = (struct buffer){ .bytes = item->dictionary->base, .size = item->dictionary->size };
    const char *from = (const char *)block.bytes, *reach = (const char *)before.bytes;
    int size = (int)block.size, room = (int)min_u64(out->capacity, INT_MAX), reach_size = (int)before.size;
    int result = LZ4_decompress_safe_usingDict(from, (char *)out->bytes, size, room, reach, reach_size);
    out->size = result < 0 ? 0 : (size_t)result;
    if (result >= 0)
        return THAW_OK;
    if (out->capacity == block.bound ||
        LZ4_decompress_safe_partial_usingDict(from, (char *)out->bytes, size, room, room, reach, reach_size) != room)
        return THAW_E_CORRUPT;
    return room < INT_MAX ? THAW_E_NO_ROOM : THAW_E_LIMIT;
}

/* The copy has room before it for the preamble, which is written anew from the size that was checked. */
static enum thaw_status decompress_snappy(uint8_t *copy, struct block block, struct buffer *out)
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
                                   struct buffer *out)
{
    if (block.exact && block.bound > out->capacity)
        return THAW_E_NO_ROOM;
    if (block.stored) {
        out->size = block.size;
        memcpy(out->bytes, block.bytes, block.size);
        return THAW_OK;
    }
    if (!reserve(&decoder->input, SNAPPY_LONGEST_PREAMBLE + block.size))
        return THAW_E_NO_MEMORY;
    uint8_t *copy = memcpy(decoder->input.bytes + SNAPPY_LONGEST_PREAMBLE, block.bytes, block.size);
    block.bytes = copy;
    return token_format_is_lz4(decoder->reader.format) ? decompress_lz4(decoder, item, block, out)
                                                       : decompress_snappy(copy, block, out);
}

static enum thaw_status decode_block(struct token_decoder *decoder, struct item *item, struct block block,
                                     uint32_t checksum)
{
    const struct token_frame *frame = &decoder->reader.framing.frame;
    bool is_lz4 = token_format_is_lz4(decoder->reader.format), checked = checks(item, frame->has_block_checksums);
    if (checked && is_lz4 && XXH32(block.bytes, block.size, 0) != checksum)
        return THAW_E_CHECKSUM;
    struct buffer out = { .bytes = item->output + item->size,
                          .capacity = min_u64(block.bound, item->room - item->size) };
    bool is_held = out.capacity == 0 || (item->feed && out.capacity < block.bound);
    if (is_held) {
        out.capacity = item->feed ? min_u64(block.bound, max_u64(item->max_window, frame->largest_block)) : 0;
        if (!reserve(&decoder->held, out.capacity))
            return THAW_E_NO_MEMORY;
        out.bytes = decoder->held.bytes;
    }
    enum thaw_status status = decompress(decoder, item, block, &out);
    if (status != THAW_OK)
        return status;
    if (checked && !is_lz4 && snappy_checksum(out.bytes, out.size) != checksum)
        return THAW_E_CHECKSUM;
    decoder->frame_size += out.size;
    if (frame->has_content_size && decoder->frame_size > frame->content_size)
        return THAW_E_CONTENT_SIZE;

    if (checks(item, frame->has_checksum))
        XXH32_update(&decoder->hash, out.bytes, out.size);
    if (frame->linked)
        remember(&decoder->history, out.bytes, out.size);
    decoder->delivered = 0;
    decoder->held.size = is_held ? out.size : 0;
    item->size += is_held ? 0 : out.size;
    return THAW_OK;
}

/* Input that no block within the limit could have is refused before it is copied. */
static enum thaw_status decode_raw_block(struct token_decoder *decoder, struct item *item, bool *starved)
{
    struct token_reader *reader = &decoder->reader;
    bool is_lz4 = token_format_is_lz4(reader->format);
    uint64_t size = cursor_left(&decoder->cursor);
    uint64_t content_size = reader->framing.frame.content_size, bound = token_output_bound(reader->format, size);
    uint64_t limit = item->feed ? item->max_window : item->room;
    if (is_lz4 ? size > limit + limit / 255 + 16 : size > SNAPPY_MOST_BYTES_PER_BYTE * content_size)
        return is_lz4 ? THAW_E_NO_ROOM : THAW_E_CONTENT_SIZE;
    if (size > INT_MAX && (is_lz4 || item->feed))
        return THAW_E_LIMIT;
    enum thaw_status status = cursor_need(&decoder->cursor, item->more_input ? UINT32_MAX : size);
    *starved = status == THAW_E_TRUNCATED;
    if (status != THAW_OK)
        return *starved ? THAW_OK : status;
    if (size == 0 ? is_lz4 || content_size > 0 : content_size > bound)
        return THAW_E_TRUNCATED;

    struct block block = { cursor_view(&decoder->cursor).bytes, size, is_lz4 ? bound : content_size, false, !is_lz4 };
    cursor_pass(&decoder->cursor, size);
    reader->framing.phase = TOKEN_AFTER_RAW_BLOCK;
    return decode_block(decoder, item, block, 0);
}

static enum thaw_status decode_unit(struct token_decoder *decoder, struct item *item, bool *starved)
{
    struct token_unit header;
    enum thaw_status status = token_reader_next(&decoder->reader, &decoder->cursor, &header);
    struct view unit = cursor_view(&decoder->cursor);
    *starved = header.kind == TOKEN_INPUT_END;
    if (status != THAW_OK)
        return status;
    switch (header.kind) {
    case TOKEN_FRAME_START:
        return start_frame(decoder, item);
    case TOKEN_BLOCK:
        cursor_pass(&decoder->cursor, header.size);
        return decode_block(decoder, item,
                            (struct block){ unit.bytes + header.payload_at, header.payload_size, header.bound,
                                            header.stored, header.exact },
                            header.checksum);
    case TOKEN_RAW_BLOCK:
        return decode_raw_block(decoder, item, starved);
    case TOKEN_FRAME_END:
        return end_frame(decoder, item, header.checksum);
    default:
        return THAW_OK;
    }
}

/* False if the stream is full. */
static bool deliver_held(struct token_decoder *decoder, struct item *item, uint64_t budget)
{
    size_t size = min_u64(min_u64(decoder->held.size - decoder->delivered, item->room - item->size), budget);
    if (size > 0)
        memcpy(item->output + item->size, decoder->held.bytes + decoder->delivered, size);
    item->size += size;
    decoder->delivered += size;
    item->room_wanted = size == 0;
    return size > 0;
}

static bool decode_turn(struct token_decoder *decoder, struct item *item, uint64_t budget)
{
    bool stopped = false;
    uint64_t start = item->consumed + item->size;
    for (uint64_t units = 0; !stopped && item->status == THAW_OK; units++) {
        if (item->consumed + item->size - start + units * COST_OF_A_UNIT >= budget)
            return false;
        if (decoder->delivered < decoder->held.size)
            stopped = !deliver_held(decoder, item, budget);
        else
            item->status = decode_unit(decoder, item, &stopped);
    }
    if (item->status == THAW_E_NO_ROOM && item->feed) /* of a raw block, which a stream has to hold whole */
        item->status = THAW_E_WINDOW;
    return true;
}

static bool decode(struct decoder_state **spare, enum thaw_format format, struct item *item, uint64_t budget)
{
    struct token_decoder *decoder =
        item->state ? CONTAINER_OF(item->state, struct token_decoder, state) : take_decoder(spare, format);
    if (!decoder) {
        item->status = THAW_E_NO_MEMORY;
        return true;
    }
    item->state = &decoder->state;
    cursor_attach(&decoder->cursor, item);
    bool done = decode_turn(decoder, item, budget);
    decoder->state.held = memory_of(decoder);
    bool between_frames = token_reader_is_between_frames(&decoder->reader) && cursor_is_clear(&decoder->cursor);
    if (!done || (item->status == THAW_OK && !between_frames))
        return done;
    item->state = NULL;
    if (*spare || memory_of(decoder) > LARGEST_SPARE)
        release_decoder(&decoder->state);
    else
        *spare = &decoder->state;
    return true;
}

#define TOKEN_DECODER(name)                                                                                            \
    bool cpu_decode_##name(struct cpu_workspace *workspace, struct item *item, uint64_t budget)                        \
    {                                                                                                                  \
        return decode(&workspace->spares[FORMAT_INDEX_##name], name##_format.id, item, budget);                        \
    }
TOKEN_DECODER(lz4)
TOKEN_DECODER(lz4_block)
TOKEN_DECODER(snappy)
TOKEN_DECODER(snappy_framed)
