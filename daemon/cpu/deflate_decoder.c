/* gzip, zlib, zip and raw Deflate through ISA-L, with zlib's verdict on damage.
 *
 * ISA-L takes block headers that zlib refuses, so each is checked here first. To make ISA-L stop before the next one,
 * every block is shown to it as the last. It decodes into its own window, a step at a time. If a step fails, zlib takes
 * that step again, which gives the exact bytes before the fault.
 *
 * Most short members are one block. libdeflate takes those, as it builds its tables in half the time. */
#include "daemon/cpu/decoder.h"
#include "daemon/cpu/deflate_header.h"
#include "daemon/formats/deflate_wrapper.h"
#include "lib/base/bytes.h"

#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <libdeflate.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

enum {
    HISTORY = ISAL_DEF_HIST_SIZE,
    LARGEST_STEP = 128 << 10,
    BLOCK_TYPE_BITS = 3, /* with the mark of the last block */
    STORED_SIZES_BITS = 32,

    /* ISA-L builds its fastest tables only if it sees more than 4 KiB of the last block. They take longer to build
     * than a short block takes to decode. Only a run of short blocks foretells another, since pigz and other writers
     * that flush put a few between long ones. */
    LONG_BLOCK_START = 4352,
    SHORT_BLOCK_START = 2048,
    TELLING_RUN = 6,
    PLAIN_BLOCK_START = 32, /* holds the header of a fixed or stored block */
    BLOCK_EFFORT = 4096
};

struct deflate_decoder {
    struct decoder base;
    struct wrapper wrapper;
    enum thaw_status fault; /* that follows the undelivered bytes */
    unsigned bit;           /* where the body goes on, in the byte at the cursor */

    bool library_has_begun; /* this body */
    bool has_fixed_tables;
    bool in_block;
    uint64_t short_blocks;        /* in a row */
    struct thaw_wire_block block; /* as its header describes it */
    uint64_t block_at;            /* the cursor's position at the block's start */
    unsigned block_bit;
    uint32_t block_start_size;
    uint8_t block_start[LONG_BLOCK_START + DEFLATE_HEADER_OVERREAD]; /* where the client cannot rewrite the header */

    struct libdeflate_decompressor *at_once;
    struct inflate_state *library; /* its tmp_out_buffer is the window, and holds tmp_out_valid bytes */
};

static bool start_library(struct deflate_decoder *decoder)
{
    const struct memory *dictionary = decoder->wrapper.dictionary;
    if (!decoder->library && !(decoder->library = wiped_alloc(sizeof *decoder->library)))
        return false;
    isal_inflate_init(decoder->library);
    decoder->has_fixed_tables = false;
    if (dictionary && dictionary->size > 0) {
        uint32_t at = dictionary_window_at(dictionary);
        isal_inflate_set_dict(decoder->library, dictionary->base + at, (uint32_t)(dictionary->size - at));
    }
    return true;
}

static enum thaw_status read_wrapper(struct deflate_decoder *decoder)
{
    struct item *item = decoder->base.cursor.item;
    bool ends_member = decoder->wrapper.phase == IN_TRAILER;
    enum thaw_status status = wrapper_read(&decoder->wrapper, &decoder->base.cursor);
    item->frames += ends_member && decoder->wrapper.phase == BETWEEN_MEMBERS;
    decoder->bit = 0;
    decoder->library_has_begun = decoder->in_block = false;
    decoder->short_blocks = 0;
    return status;
}

static void add_to_sum(struct deflate_decoder *decoder, const uint8_t *bytes, uint64_t size)
{
    struct member_sum *sum = &decoder->wrapper.sum;
    if (size > 0 && checksum_is_wanted(decoder->wrapper.format, decoder->base.cursor.item))
        sum->checksum = decoder->wrapper.format != THAW_FORMAT_ZLIB
                            ? crc32_gzip_refl(sum->size ? sum->checksum : 0, bytes, size)
                            : isal_adler32(sum->size ? sum->checksum : 1, bytes, size);
    sum->size += size;
}

static void add_output(struct deflate_decoder *decoder, const uint8_t *bytes, uint64_t size)
{
    add_to_sum(decoder, bytes, size);
    decoder->base.undelivered = (struct view){ .bytes = bytes, .size = size };
}

static void *zlib_alloc(void *opaque, uInt count, uInt size)
{
    (void)opaque;
    return wiped_alloc((size_t)count * size);
}

static void zlib_free(void *opaque, void *bytes)
{
    (void)opaque;
    wiped_free(bytes);
}

static int inflate_from_bit(z_stream *stream, struct view input, unsigned bit, int flush)
{
    if (input.size == 0)
        return Z_BUF_ERROR;
    inflatePrime(stream, -1, 0); /* drops the bits that it has */
    inflatePrime(stream, (int)(8 - bit), input.bytes[0] >> bit);
    stream->next_in = input.bytes + 1;
    stream->avail_in = (uInt)input.size - 1;
    return inflate(stream, flush);
}

/* Takes the step that began with `valid` bytes in the window again, and notes how it ends. */
static enum thaw_status find_fault(struct deflate_decoder *decoder, struct view input, uint32_t valid)
{
    uint8_t *window = decoder->library->tmp_out_buffer;
    z_stream stream = { .zalloc = zlib_alloc,
                        .zfree = zlib_free,
                        .next_out = window + valid,
                        .avail_out = sizeof decoder->library->tmp_out_buffer - valid };
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK)
        return THAW_E_NO_MEMORY;
    int result = inflateSetDictionary(&stream, window, valid);
    if (result == Z_OK && decoder->in_block)
        inflate_from_bit(&stream, (struct view){ .bytes = decoder->block_start, .size = decoder->block_start_size },
                         decoder->block_bit, Z_TREES);
    if (result == Z_OK)
        result = inflate_from_bit(&stream, input, decoder->bit, Z_BLOCK);
    add_output(decoder, window + valid, (uint64_t)(stream.next_out - window) - valid);
    if (result == Z_DATA_ERROR)
        decoder->fault = strstr(stream.msg, "too far back") ? THAW_E_OFFSET : THAW_E_CORRUPT;
    else if (result == Z_MEM_ERROR)
        decoder->fault = THAW_E_NO_MEMORY;
    else /* ISA-L sees some faults a few bits sooner */
        decoder->fault = decoder->base.cursor.item->more_input ? THAW_E_CORRUPT : THAW_E_TRUNCATED;
    inflateEnd(&stream);
    return THAW_OK;
}

static enum thaw_status wait_for_input(struct deflate_decoder *decoder, struct view input)
{
    struct cursor *cursor = &decoder->base.cursor;
    return cursor->item->more_input ? cursor_need(cursor, cursor_left(cursor) + 1)
                                    : find_fault(decoder, input, (uint32_t)decoder->library->tmp_out_valid);
}

/* Returns ISA-L's result, and sets *end to the bit of the input where it stopped.
 *
 * Given no room, ISA-L decodes into its window until that is full. It would finish the stream once all of that has been
 * taken, and since 2.32 forget the last bits then, so none of it is ever marked as taken. */
static int run_library(struct deflate_decoder *decoder, struct view input, uint64_t *end)
{
    struct inflate_state *library = decoder->library;
    uint8_t no_room;
    library->next_out = &no_room;
    library->avail_out = 0;
    library->tmp_out_processed = -1;
    library->read_in = (input.bytes[0] >> decoder->bit) | !decoder->in_block; /* a header's first bit marks the last */
    library->read_in_length = (int32_t)(8 - decoder->bit);
    library->next_in = (uint8_t *)input.bytes + 1;
    library->avail_in = (uint32_t)input.size - 1;
    if (!decoder->in_block)
        library->block_state = ISAL_BLOCK_NEW_HDR;
    int result = isal_inflate(library);
    library->next_out = NULL;
    *end = 8 * (uint64_t)(library->next_in - input.bytes) - (uint64_t)library->read_in_length;
    return result;
}

/* `end` counts from the start of the byte at the cursor. */
static void pass_bits(struct deflate_decoder *decoder, uint64_t end)
{
    cursor_pass(&decoder->base.cursor, end / 8);
    decoder->bit = end % 8;
}

static void end_block(struct deflate_decoder *decoder)
{
    struct cursor *cursor = &decoder->base.cursor;
    decoder->short_blocks = cursor->position - decoder->block_at < SHORT_BLOCK_START ? decoder->short_blocks + 1 : 0;
    if (decoder->block.is_last) {
        cursor_pass(cursor, decoder->bit > 0);
        decoder->wrapper.phase = IN_TRAILER;
    }
}

static enum thaw_status decode_some(struct deflate_decoder *decoder, struct view input)
{
    struct inflate_state *library = decoder->library;
    if (library->tmp_out_valid >= 2 * HISTORY) {
        memcpy(library->tmp_out_buffer, library->tmp_out_buffer + library->tmp_out_valid - HISTORY, HISTORY);
        library->tmp_out_valid = HISTORY;
    }
    uint32_t valid = (uint32_t)library->tmp_out_valid;
    uint64_t end;
    if (run_library(decoder, input, &end) != ISAL_DECOMP_OK)
        return find_fault(decoder, input, valid);
    if (end == decoder->bit)
        return wait_for_input(decoder, input);
    add_output(decoder, library->tmp_out_buffer + valid, (uint32_t)library->tmp_out_valid - valid);
    pass_bits(decoder, end);
    decoder->in_block = library->block_state != ISAL_BLOCK_INPUT_DONE;
    if (!decoder->in_block)
        end_block(decoder);
    return THAW_OK;
}

static void *libdeflate_alloc(size_t size)
{
    return calloc(1, size);
}

static void make_libdeflate_wipe(void)
{
    libdeflate_set_memory_allocator(libdeflate_alloc, free);
}

static struct libdeflate_decompressor *wiped_libdeflate_new(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_libdeflate_wipe);
    return libdeflate_alloc_decompressor();
}

/* For a body of one block with complete codes. Elsewhere, libdeflate lets damage through. */
static bool decode_at_once(struct deflate_decoder *decoder, struct view input)
{
    struct item *item = decoder->base.cursor.item;
    if (!decoder->at_once && !(decoder->at_once = wiped_libdeflate_new()))
        return false;
    size_t consumed, produced;
    if (libdeflate_deflate_decompress_ex(decoder->at_once, input.bytes, input.size, item->output + item->size,
                                         min_u64(room_left(item), LARGEST_STEP), &consumed,
                                         &produced) != LIBDEFLATE_SUCCESS)
        return false;
    add_to_sum(decoder, item->output + item->size, produced);
    item->size += produced;
    cursor_pass(&decoder->base.cursor, consumed);
    decoder->wrapper.phase = IN_TRAILER;
    return true;
}

/* ISA-L would copy 20 KiB of tables again, and a log that is flushed often has a fixed block for every line. */
static enum thaw_status pass_fixed_header(struct deflate_decoder *decoder, struct view input)
{
    const uint64_t end = decoder->bit + BLOCK_TYPE_BITS;
    pass_bits(decoder, end);
    decoder->library->block_state = ISAL_BLOCK_CODED;
    decoder->in_block = true;
    const struct view rest = { .bytes = input.bytes + end / 8, .size = input.size - end / 8 };
    return rest.size > 0 ? decode_some(decoder, rest) : THAW_OK;
}

/* Every flush writes one. */
static enum thaw_status pass_empty_stored_block(struct deflate_decoder *decoder)
{
    pass_bits(decoder, round_up(decoder->bit + BLOCK_TYPE_BITS, 8) + STORED_SIZES_BITS);
    end_block(decoder);
    return THAW_OK;
}

/* Returns as much of the block as ISA-L is to see with its header. */
static struct view copy_block_start(struct deflate_decoder *decoder, struct view input)
{
    uint8_t *start = decoder->block_start;
    uint64_t size = min_u64(input.size, PLAIN_BLOCK_START);
    memcpy(start, input.bytes, size);
    if (input.size > size && deflate_header_is_dynamic(start, decoder->bit)) {
        size = min_u64(input.size, decoder->short_blocks >= TELLING_RUN ? SHORT_BLOCK_START : LONG_BLOCK_START);
        memcpy(start + PLAIN_BLOCK_START, input.bytes + PLAIN_BLOCK_START, size - PLAIN_BLOCK_START);
    }
    decoder->block_start_size = (uint32_t)size;
    decoder->block_bit = decoder->bit;
    return (struct view){ .bytes = start, .size = size };
}

static enum thaw_status begin_block(struct deflate_decoder *decoder, struct view input)
{
    const struct view start = copy_block_start(decoder, input);
    decoder->base.effort += BLOCK_EFFORT;
    enum deflate_header header = deflate_read_header(start.bytes, start.size, decoder->bit, &decoder->block);
    if (!decoder->library_has_begun) {
        if (header == HEADER_WITH_COMPLETE_CODES && decoder->block.is_last && !decoder->wrapper.dictionary &&
            decode_at_once(decoder, input))
            return THAW_OK;
        if (!(decoder->library_has_begun = start_library(decoder)))
            return THAW_E_NO_MEMORY;
    }
    if (header == HEADER_CUT_SHORT)
        return wait_for_input(decoder, start);
    if (header == HEADER_CORRUPT)
        return find_fault(decoder, start, (uint32_t)decoder->library->tmp_out_valid);
    if (header == HEADER_OF_FIXED_BLOCK && decoder->has_fixed_tables)
        return pass_fixed_header(decoder, input);
    if (header == HEADER_OF_STORED_BLOCK && decoder->block.stored_left == 0)
        return pass_empty_stored_block(decoder);
    if (header != HEADER_OF_STORED_BLOCK)
        decoder->has_fixed_tables = header == HEADER_OF_FIXED_BLOCK;
    return decode_some(decoder, start);
}

static enum thaw_status copy_stored(struct deflate_decoder *decoder)
{
    struct cursor *cursor = &decoder->base.cursor;
    struct item *item = cursor->item;
    const struct view input = cursor_view(cursor);
    const uint64_t size =
        min_u64(min_u64(input.size, LARGEST_STEP), min_u64(decoder->wrapper.stored_left, room_left(item)));
    if (size == 0)
        return input.size == 0 ? THAW_E_TRUNCATED : THAW_E_NO_ROOM;
    add_to_sum(decoder, memcpy(item->output + item->size, input.bytes, size), size);
    item->size += size;
    cursor_pass(cursor, size);
    decoder->wrapper.stored_left -= size;
    if (decoder->wrapper.stored_left == 0)
        decoder->wrapper.phase = IN_TRAILER;
    return THAW_OK;
}

/* Between two steps, all that has been decoded is in the room, and ISA-L holds no part of a symbol. */
static void note_checkpoint(struct deflate_decoder *decoder)
{
    struct item *item = decoder->base.cursor.item;
    struct thaw_wire_checkpoint *added =
        add_checkpoint(item, decoder->wrapper.format, item->size, decoder->wrapper.sum);
    if (!added)
        return;
    added->input = (uint64_t)cursor_offset(&decoder->base.cursor);
    added->bit = (uint8_t)decoder->bit;
    added->frames = item->frames;
    if (decoder->in_block)
        added->block = decoder->block;
    if (added->block.kind == THAW_WIRE_STORED_BLOCK)
        added->block.stored_left = (uint16_t)decoder->library->type0_block_len;
}

/* ISA-L builds a block's tables only from a header, and goes straight on. What it makes of the zeros that follow this
 * one is dropped. */
static void reenter_block(struct deflate_decoder *decoder)
{
    struct inflate_state *library = decoder->library;
    const int32_t valid = library->tmp_out_valid;
    memset(decoder->block_start, 0, sizeof decoder->block_start);
    deflate_write_header(&decoder->block, decoder->block_start);
    decoder->block_start_size = LONG_BLOCK_START;
    decoder->block_bit = decoder->bit = 0;
    run_library(decoder, (struct view){ .bytes = decoder->block_start, .size = LONG_BLOCK_START }, &(uint64_t){ 0 });
    library->tmp_out_valid = valid;
    library->block_state = decoder->block.kind == THAW_WIRE_STORED_BLOCK ? ISAL_BLOCK_TYPE0 : ISAL_BLOCK_CODED;
    library->type0_block_len = decoder->block.stored_left;
    decoder->in_block = true;
}

static void start_at(struct deflate_decoder *decoder, const struct thaw_wire_checkpoint *start)
{
    decoder->block = start->block;
    decoder->block_at = decoder->short_blocks = 0;
    decoder->in_block = false;
    if (!(decoder->library_has_begun = start_library(decoder)))
        decoder->fault = THAW_E_NO_MEMORY;
    else if (start->block.kind != THAW_WIRE_BETWEEN_BLOCKS)
        reenter_block(decoder);
    decoder->bit = start->bit;
}

/* The libraries may read a block in the client's memory: whatever bits they find only select from their tables. */
static enum thaw_status step(struct decoder *base)
{
    struct deflate_decoder *decoder = CONTAINER_OF(base, struct deflate_decoder, base);
    struct cursor *cursor = &base->cursor;
    base->fault_passed = 0;
    if (decoder->wrapper.phase != IN_BODY)
        return read_wrapper(decoder);
    if (decoder->wrapper.stored_left > 0)
        return copy_stored(decoder);
    if (!decoder->in_block)
        decoder->block_at = cursor->position;
    base->fault_passed = cursor->position - decoder->block_at;
    if (decoder->fault != THAW_OK)
        return decoder->fault;
    if (checkpoint_is_due(checkpoints_of(cursor->item), cursor->item->size))
        note_checkpoint(decoder);
    if (cursor_left(cursor) == 0)
        return THAW_E_TRUNCATED;
    enum thaw_status status = cursor_need(cursor, min_u64(cursor_left(cursor), LONG_BLOCK_START));
    if (status != THAW_OK)
        return status;
    struct view input = cursor_view(cursor);
    input.size = min_u64(input.size, LARGEST_STEP);
    return decoder->in_block ? decode_some(decoder, input) : begin_block(decoder, input);
}

static void begin(struct decoder *base, enum thaw_format format)
{
    struct deflate_decoder *decoder = CONTAINER_OF(base, struct deflate_decoder, base);
    decoder->wrapper = (struct wrapper){ .format = format };
    decoder->fault = THAW_OK;
    const struct thaw_wire_checkpoint *start = wrapper_resume(&decoder->wrapper, &base->cursor);
    if (start)
        start_at(decoder, start);
}

static bool is_between_frames(const struct decoder *base)
{
    return CONTAINER_OF(base, struct deflate_decoder, base)->wrapper.phase == BETWEEN_MEMBERS;
}

static uint64_t memory(const struct decoder *base, bool touched_only)
{
    (void)touched_only;
    return CONTAINER_OF(base, struct deflate_decoder, base)->library ? sizeof(struct inflate_state) : 0;
}

static void free_libraries(struct decoder *base)
{
    struct deflate_decoder *decoder = CONTAINER_OF(base, struct deflate_decoder, base);
    libdeflate_free_decompressor(decoder->at_once);
    wiped_free(decoder->library);
}

/* Only BGZF says where a member ends. */
static bool find_piece(const struct decoder *base, struct view input, struct piece *piece)
{
    if (CONTAINER_OF(base, struct deflate_decoder, base)->wrapper.format != THAW_FORMAT_GZIP ||
        !is_between_frames(base))
        return false;
    piece->input_size = gzip_stated_member_size(input.bytes, input.size);
    if (piece->input_size == 0 || piece->input_size > input.size)
        return false;
    piece->output_bound = read_le(input.bytes + piece->input_size - GZIP_SIZE_BYTES, GZIP_SIZE_BYTES);
    piece->is_exact = true;
    return true;
}

const struct decoder_class deflate_decoder_class = {
    .size = sizeof(struct deflate_decoder),
    .begin = begin,
    .step = step,
    .is_between_frames = is_between_frames,
    .memory = memory,
    .free = free_libraries,
    .find_piece = find_piece,
};
