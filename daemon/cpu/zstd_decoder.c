/* zstd through libzstd, which gets one header, block or checksum at a time. Given a whole frame, it would take a short
 * cut that lets more damage through than the zstd command does. */
#include "daemon/cpu/decoder.h"
#include "daemon/cpu/zstd_offsets.h"
#include "daemon/formats/warc.h"
#include "daemon/formats/zstd.h"
#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>
#define ZSTD_STATIC_LINKING_ONLY /* for allocators, and for the names of two parameters */
#include <zstd.h>
#include <zstd_errors.h>

enum {
    STRICT_LIBRARY = 10506,
    WINDOW_AT = ZSTD_MAGIC_BYTES + 1,  /* unless the window is the content size */
    WINDOW_OF_A_BLOCK = (17 - 10) << 3 /* RFC 8878, 3.1.1.1.2 */
};

enum phase {
    BEFORE_FRAME,
    BEFORE_BLOCK,
    IN_BLOCK, /* the library may have more output for it, or it is raw and has more input */
    AFTER_BLOCKS
};

struct zstd_decoder {
    struct decoder base;
    ZSTD_DCtx *context;
    enum phase phase;
    struct zstd_frame_header frame;
    struct memory *dictionary;     /* the frame's, or NULL */
    struct memory *own_dictionary; /* that the input carries, or NULL. A task borrows it. */
    bool is_task;
    uint64_t frame_size; /* so far */
    uint64_t touched;    /* the bytes that have passed through the library's window since it was allocated */
    size_t context_size; /* which changes when it is */

    /* A frame that ends in this room is decoded where it goes. Any other passes through the library's window. */
    bool is_direct;
    ZSTD_outBuffer direct;

    bool library_is_done; /* with the frame, and all its output */
    bool block_is_last;
    uint64_t block_at, block_output_at; /* the cursor's position and frame_size at its start */
    uint32_t raw_left;
    struct offset_check offsets;
};

struct prepared_dictionary {
    struct attachment attachment;
    ZSTD_DDict *tables; /* NULL if the library refuses the dictionary */
};

static void *library_alloc(void *opaque, size_t size)
{
    (void)opaque;
    return wiped_alloc(size);
}

static void library_free(void *opaque, void *bytes)
{
    (void)opaque;
    wiped_free(bytes);
}

static const ZSTD_customMem wiped_memory = { library_alloc, library_free, NULL };

ZSTD_DCtx *wiped_zstd_new(void)
{
    return ZSTD_createDCtx_advanced(wiped_memory);
}

static void release_dictionary(struct attachment *attachment)
{
    struct prepared_dictionary *dictionary = CONTAINER_OF(attachment, struct prepared_dictionary, attachment);
    ZSTD_freeDDict(dictionary->tables);
    free(dictionary);
}

static struct attachment *prepare_dictionary(const struct memory *memory, void *context)
{
    (void)context;
    struct prepared_dictionary *dictionary = malloc(sizeof *dictionary);
    if (!dictionary)
        return NULL;
    *dictionary = (struct prepared_dictionary){
        .attachment.release = release_dictionary,
        .tables = ZSTD_createDDict_advanced(memory->base, memory->size, ZSTD_dlm_byCopy, ZSTD_dct_auto, wiped_memory),
    };
    return &dictionary->attachment;
}

/* Where the room set the size of the library's buffer, it may be the room that is too small. */
static enum thaw_status status_of(const struct zstd_decoder *decoder, size_t result)
{
    switch (ZSTD_getErrorCode(result)) {
    case ZSTD_error_no_error:
        return THAW_OK;
    case ZSTD_error_checksum_wrong:
        return THAW_E_CHECKSUM;
    case ZSTD_error_memory_allocation:
        return THAW_E_NO_MEMORY;
    case ZSTD_error_dstSize_tooSmall:
        if (decoder->frame.has_content_size)
            return THAW_E_CONTENT_SIZE;
        return decoder->base.cursor.item->feed ? THAW_E_CORRUPT : THAW_E_NO_ROOM;
    default:
        return THAW_E_CORRUPT;
    }
}

/* Gives the library all these bytes, and takes as much output as the room allows. */
static enum thaw_status run_library(struct zstd_decoder *decoder, const uint8_t *bytes, uint64_t size)
{
    struct item *item = decoder->base.cursor.item;
    ZSTD_outBuffer room = { item->output + item->size, room_left(item), 0 };
    ZSTD_outBuffer *out = decoder->is_direct ? &decoder->direct : &room;
    size_t before = out->pos, result = ZSTD_decompressStream(decoder->context, out, &(ZSTD_inBuffer){ bytes, size, 0 });
    if (ZSTD_isError(result))
        return status_of(decoder, result);
    uint64_t produced = out->pos - before;
    decoder->library_is_done = result == 0;
    decoder->frame_size += produced;
    const size_t context_size = ZSTD_sizeof_DCtx(decoder->context);
    decoder->touched =
        (context_size == decoder->context_size ? decoder->touched : 0) + (decoder->is_direct ? 0 : produced);
    decoder->context_size = context_size;
    if (decoder->frame_size - decoder->block_output_at > decoder->frame.largest_block)
        return THAW_E_CORRUPT;
    if (decoder->frame.has_content_size && decoder->frame_size > decoder->frame.content_size)
        return THAW_E_CONTENT_SIZE;
    item->size += produced;
    return THAW_OK;
}

static bool find_frame(struct view input, struct piece *piece)
{
    struct zstd_frame_header frame;
    if (zstd_read_frame_header(input.bytes, input.size, &frame) != THAW_OK || frame.may_hold_dictionary)
        return false;
    piece->input_size = frame.size + (frame.skippable ? frame.content_size : 0);
    piece->is_exact = frame.has_content_size;
    for (struct zstd_block_header block = { .last = frame.skippable }; !block.last; piece->headers++) {
        if (piece->headers >= MOST_HEADERS_SEARCHED ||
            zstd_read_block_header(input.bytes + piece->input_size, input.size - piece->input_size, &frame, &block))
            return false;
        piece->input_size += block.size;
        piece->output_bound += block.output_bound;
    }
    if (frame.has_content_size)
        piece->output_bound = frame.content_size;
    return piece->input_size <= input.size;
}

static bool ends_in_this_room(struct zstd_decoder *decoder)
{
    const struct item *item = decoder->base.cursor.item;
    if (!item->feed)
        return true;
    struct piece piece = { 0 };
    bool is_whole =
        decoder->frame.content_size <= room_left(item) && find_frame(cursor_view(&decoder->base.cursor), &piece);
    decoder->base.effort += (uint64_t)piece.headers * HEADER_EFFORT;
    return is_whole && piece.output_bound <= room_left(item) && !cursor_view(&decoder->base.cursor).is_kept;
}

static enum thaw_status use_dictionary(struct zstd_decoder *decoder, struct memory *dictionary)
{
    static const char key;
    struct attachment *prepared = memory_attachment(dictionary, &key, prepare_dictionary, NULL);
    if (!prepared)
        return THAW_E_NO_MEMORY;
    const ZSTD_DDict *tables = CONTAINER_OF(prepared, struct prepared_dictionary, attachment)->tables;
    return tables ? status_of(decoder, ZSTD_DCtx_refDDict(decoder->context, tables)) : THAW_E_DICTIONARY_CORRUPT;
}

static enum thaw_status prepare_context(struct zstd_decoder *decoder, const struct item *item)
{
    if (!decoder->context && !(decoder->context = wiped_zstd_new()))
        return THAW_E_NO_MEMORY;
    ZSTD_DCtx_reset(decoder->context, ZSTD_reset_session_and_parameters);
    ZSTD_DCtx_setParameter(decoder->context, ZSTD_d_windowLogMax, ZSTD_WINDOWLOG_MAX);
    ZSTD_DCtx_setParameter(decoder->context, ZSTD_d_forceIgnoreChecksum, (item->flags & THAW_NO_CHECK) != 0);
    ZSTD_DCtx_setParameter(decoder->context, ZSTD_d_stableOutBuffer, decoder->is_direct);
    return decoder->dictionary ? use_dictionary(decoder, decoder->dictionary) : THAW_OK;
}

/* Returns how far back a match may reach. The zstd command decodes a short frame of stated size in one buffer, whatever
 * its window, and frames that rely on that exist. The library is then told of a window that holds all of it. */
static uint64_t settle_reach(const struct zstd_frame_header *frame, uint8_t *header)
{
    if (!frame->has_content_size || frame->content_size > ZSTD_LARGEST_BLOCK || frame->content_size <= frame->window)
        return frame->window;
    header[WINDOW_AT] = WINDOW_OF_A_BLOCK;
    return frame->content_size;
}

/* Before 1.5.6, libzstd does not check that sequences end on their last bit. Whether it takes too few bits or too many
 * in a frame's first block depends on whether its context has just used that dictionary. For an input's first frame,
 * the context is made to forget, so that it acts as the command's does. Returns true for a later one, which is checked.
 */
static bool needs_first_block_read(struct zstd_decoder *decoder)
{
    const struct cursor *cursor = &decoder->base.cursor;
    if (!decoder->dictionary || ZSTD_versionNumber() >= STRICT_LIBRARY)
        return false;
    if (!cursor->past_first_frame)
        ZSTD_decompressBegin(decoder->context);
    return cursor->past_first_frame;
}

static enum thaw_status start_library(struct zstd_decoder *decoder, uint8_t *header)
{
    struct item *item = decoder->base.cursor.item;
    const struct zstd_frame_header *frame = &decoder->frame;
    if (!item->feed && frame->content_size > room_left(item))
        return THAW_E_NO_ROOM;
    decoder->frame_size = decoder->block_output_at = 0;
    decoder->is_direct = ends_in_this_room(decoder);
    decoder->direct = (ZSTD_outBuffer){ item->output + item->size,
                                        frame->has_content_size ? frame->content_size : room_left(item), 0 };
    enum thaw_status status = prepare_context(decoder, item);
    if (status != THAW_OK)
        return status;
    offset_check_begin(&decoder->offsets, frame, settle_reach(frame, header), decoder->dictionary,
                       needs_first_block_read(decoder));
    return run_library(decoder, header, frame->size);
}

static enum thaw_status read_own_dictionary(struct zstd_decoder *decoder)
{
    struct cursor *cursor = &decoder->base.cursor;
    if (decoder->is_task) /* the client has rewritten its input */
        return THAW_E_CORRUPT;
    enum thaw_status status = cursor_need(cursor, decoder->frame.size + decoder->frame.content_size);
    if (status != THAW_OK)
        return status;
    return warc_read_dictionary(cursor, &decoder->frame, &decoder->own_dictionary, &decoder->base.effort);
}

static enum thaw_status begin_frame(struct zstd_decoder *decoder)
{
    struct cursor *cursor = &decoder->base.cursor;
    struct zstd_frame_header *frame = &decoder->frame;
    struct view view = cursor_view(cursor);
    if (view.size == 0)
        return THAW_E_TRUNCATED;
    decoder->base.stops = format_has_to_be_found(cursor);
    if (decoder->base.stops)
        return THAW_OK;
    uint8_t header[ZSTD_LONGEST_FRAME_HEADER];
    memcpy(header, view.bytes, min_u64(view.size, sizeof header));
    enum thaw_status status = zstd_read_frame_header(header, min_u64(view.size, sizeof header), frame);
    if (status == THAW_E_TRUNCATED) /* what there is may yet prove to be no magic number */
        return cursor_need(cursor, min_u64(frame->size, max_u64(cursor_left(cursor), view.size + 1)));
    if (status == THAW_E_UNKNOWN_FORMAT)
        return cursor_refuse_format(cursor);
    if (status == THAW_OK && frame->may_hold_dictionary)
        return read_own_dictionary(decoder);
    decoder->dictionary = warc_choose_dictionary(frame, cursor->item->dictionary, decoder->own_dictionary);
    if (status == THAW_OK && !frame->skippable)
        status = zstd_admit_frame(cursor->item, frame, decoder->dictionary);
    if (status == THAW_OK && !frame->skippable) {
        decoder->phase = BEFORE_BLOCK;
        status = start_library(decoder, header);
    }
    if (status != THAW_OK)
        return status;
    cursor_begin_frame(cursor);
    cursor_skip(cursor, frame->size + (frame->skippable ? frame->content_size : 0));
    return THAW_OK;
}

/* The library does not say whether it has more output. It has checked a stated size at the last block, though. */
static void leave_block_if_over(struct zstd_decoder *decoder)
{
    bool has_all = decoder->library_is_done || (decoder->block_is_last && decoder->frame.has_content_size &&
                                                decoder->frame_size == decoder->frame.content_size);
    bool may_have_more = !decoder->is_direct && room_left(decoder->base.cursor.item) == 0 && !has_all;
    if (decoder->raw_left == 0 && !may_have_more)
        decoder->phase = decoder->block_is_last ? AFTER_BLOCKS : BEFORE_BLOCK;
}

/* A raw block is only copied, so the library may read it where it lies, and as it comes. */
static enum thaw_status continue_block(struct zstd_decoder *decoder)
{
    struct cursor *cursor = &decoder->base.cursor;
    struct view view = cursor_view(cursor);
    uint64_t room = decoder->is_direct ? UINT64_MAX : room_left(cursor->item);
    uint64_t size = min_u64(min_u64(view.size, decoder->raw_left), room);
    if (room == 0)
        return THAW_E_NO_ROOM;
    if (decoder->raw_left > 0 && size == 0)
        return THAW_E_TRUNCATED;
    enum thaw_status status = run_library(decoder, view.bytes, size);
    if (status != THAW_OK)
        return status;
    cursor_pass(cursor, size);
    decoder->raw_left -= size;
    leave_block_if_over(decoder);
    return THAW_OK;
}

static enum thaw_status decode_payload(struct zstd_decoder *decoder, const struct zstd_block_header *block)
{
    struct view view = cursor_view(&decoder->base.cursor);
    view.bytes += ZSTD_BLOCK_HEADER_BYTES;
    const uint8_t *payload = decoder_private_input(&decoder->base, view, block->payload_size);
    if (!payload)
        return THAW_E_NO_MEMORY;
    enum thaw_status status = block->type == ZSTD_BLOCK_COMPRESSED
                                  ? offset_check_block(&decoder->offsets, block, payload, decoder->frame_size)
                                  : THAW_OK;
    return status == THAW_OK ? run_library(decoder, payload, block->payload_size) : status;
}

static enum thaw_status begin_block(struct zstd_decoder *decoder)
{
    struct cursor *cursor = &decoder->base.cursor;
    uint8_t header[ZSTD_BLOCK_HEADER_BYTES];
    enum thaw_status status = cursor_need(cursor, sizeof header);
    if (status != THAW_OK)
        return status;
    memcpy(header, cursor_view(cursor).bytes, sizeof header);
    struct zstd_block_header block;
    if (zstd_read_block_header(header, sizeof header, &decoder->frame, &block) == THAW_E_BLOCK)
        return THAW_E_BLOCK;
    decoder->raw_left = block.type == ZSTD_BLOCK_RAW ? block.payload_size : 0;
    uint64_t size = sizeof header + block.payload_size - decoder->raw_left;
    decoder->block_is_last = block.last;
    decoder->block_at = cursor->position;
    decoder->block_output_at = decoder->frame_size;
    if ((status = cursor_need(cursor, size)) != THAW_OK ||
        (status = run_library(decoder, header, sizeof header)) != THAW_OK ||
        (block.type != ZSTD_BLOCK_RAW && (status = decode_payload(decoder, &block)) != THAW_OK))
        return status;
    cursor_pass(cursor, size);
    decoder->phase = IN_BLOCK;
    leave_block_if_over(decoder);
    return THAW_OK;
}

static enum thaw_status end_frame(struct zstd_decoder *decoder)
{
    struct cursor *cursor = &decoder->base.cursor;
    if (decoder->frame.has_content_size && decoder->frame_size != decoder->frame.content_size)
        return THAW_E_CONTENT_SIZE;
    if (decoder->frame.has_checksum) {
        enum thaw_status status = cursor_need(cursor, ZSTD_CHECKSUM_BYTES);
        if (status != THAW_OK ||
            (status = run_library(decoder, cursor_view(cursor).bytes, ZSTD_CHECKSUM_BYTES)) != THAW_OK)
            return status;
        cursor_pass(cursor, ZSTD_CHECKSUM_BYTES);
    }
    cursor->item->frames++;
    decoder->phase = BEFORE_FRAME;
    return THAW_OK;
}

static enum thaw_status step(struct decoder *base)
{
    struct zstd_decoder *decoder = CONTAINER_OF(base, struct zstd_decoder, base);
    if (decoder->phase == BEFORE_FRAME)
        return begin_frame(decoder);
    enum thaw_status status = decoder->phase == BEFORE_BLOCK ? begin_block(decoder)
                              : decoder->phase == IN_BLOCK   ? continue_block(decoder)
                                                             : end_frame(decoder);
    base->fault_passed = decoder->phase == IN_BLOCK ? base->cursor.position - decoder->block_at : 0;
    /* Only rewritten input keeps a direct frame from ending in its feed. It cannot go on, as the room will be gone. */
    return status == THAW_E_TRUNCATED && decoder->is_direct && base->cursor.item->feed ? THAW_E_CORRUPT : status;
}

static void drop_own_dictionary(struct zstd_decoder *decoder)
{
    if (!decoder->is_task)
        warc_free_dictionary(decoder->own_dictionary);
    decoder->own_dictionary = NULL;
    decoder->is_task = false;
}

static void begin(struct decoder *base, enum thaw_format format)
{
    (void)format;
    struct zstd_decoder *decoder = CONTAINER_OF(base, struct zstd_decoder, base);
    decoder->phase = BEFORE_FRAME;
    drop_own_dictionary(decoder);
}

static void begin_task(struct decoder *task, const struct decoder *whole)
{
    struct zstd_decoder *decoder = CONTAINER_OF(task, struct zstd_decoder, base);
    decoder->own_dictionary = CONTAINER_OF(whole, struct zstd_decoder, base)->own_dictionary;
    decoder->is_task = true;
}

static bool is_between_frames(const struct decoder *base)
{
    return CONTAINER_OF(base, struct zstd_decoder, base)->phase == BEFORE_FRAME;
}

/* The library allocates the whole window at once, but its pages are touched only as bytes pass. */
static uint64_t memory(const struct decoder *base, bool touched_only)
{
    const struct zstd_decoder *decoder = CONTAINER_OF(base, struct zstd_decoder, base);
    uint64_t all = ZSTD_sizeof_DCtx(decoder->context);
    uint64_t dictionary = decoder->own_dictionary && !decoder->is_task ? decoder->own_dictionary->size : 0;
    return 2 * dictionary + /* the library has a copy */
           (touched_only ? min_u64(all, ZSTD_estimateDCtxSize() + decoder->touched) : all);
}

static void free_context(struct decoder *base)
{
    ZSTD_freeDCtx(CONTAINER_OF(base, struct zstd_decoder, base)->context);
    drop_own_dictionary(CONTAINER_OF(base, struct zstd_decoder, base));
}

static bool find_piece(const struct decoder *base, struct view input, struct piece *piece)
{
    return is_between_frames(base) && find_frame(input, piece);
}

const struct decoder_class zstd_decoder_class = {
    .size = sizeof(struct zstd_decoder),
    .begin = begin,
    .step = step,
    .is_between_frames = is_between_frames,
    .memory = memory,
    .free = free_context,
    .find_piece = find_piece,
    .begin_task = begin_task,
};
