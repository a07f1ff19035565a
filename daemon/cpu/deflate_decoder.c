/* gzip, zlib and raw Deflate on the CPU. zlib decodes a body in steps; libdeflate, at twice the speed, one that is all
 * there. */
#include "daemon/cpu/decoder.h"
#include "daemon/formats/deflate_wrapper.h"
#include "lib/base/bytes.h"

#include <libdeflate.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define STEP (256 * KIB)         /* its output is still in the cache when it is summed */
#define SHORT_MEMBER (128 * KIB) /* of input; after one, the next is taken to be short too */
#define IDLE_INPUT_COST 32       /* a byte of empty blocks takes as long as this many of ordinary data */
#define LIBRARY_BYTES (64 * KIB)

struct deflate_decoder {
    struct decoder_state state;
    struct libdeflate_decompressor *at_once;
    z_stream in_steps;
    struct cursor cursor;
    struct wrapper wrapper;
    bool takes_steps;    /* zlib has begun this body */
    bool output_pending; /* zlib filled the last buffer that it was given */
    bool last_was_short;
};

/* One turn. The copy holds the item's input from copy_at to copy_end. */
struct turn {
    struct deflate_decoder *decoder;
    struct item *item;
    uint8_t *copy;
    uint64_t copy_at, copy_end;
    uint64_t budget;
    bool wants_room, wants_input;
};

static void release_decoder(struct decoder_state *state)
{
    struct deflate_decoder *decoder = CONTAINER_OF(state, struct deflate_decoder, state);
    libdeflate_free_decompressor(decoder->at_once);
    cursor_free(&decoder->cursor);
    inflateEnd(&decoder->in_steps);
    free(decoder);
}

static struct deflate_decoder *new_decoder(void)
{
    struct deflate_decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder)
        return NULL;
    decoder->state = (struct decoder_state){ .release = release_decoder, .held = LIBRARY_BYTES };
    decoder->at_once = libdeflate_alloc_decompressor();
    if (decoder->at_once && inflateInit2(&decoder->in_steps, -MAX_WBITS) == Z_OK)
        return decoder;
    release_decoder(&decoder->state);
    return NULL;
}

static struct deflate_decoder *take_decoder(struct decoder_state **spare, enum thaw_format format)
{
    struct deflate_decoder *decoder = *spare ? CONTAINER_OF(*spare, struct deflate_decoder, state) : new_decoder();
    *spare = NULL;
    if (decoder) {
        cursor_free(&decoder->cursor);
        decoder->wrapper = (struct wrapper){ .format = format };
        decoder->takes_steps = decoder->output_pending = decoder->last_was_short = false;
    }
    return decoder;
}

static void give_up_decoder(struct decoder_state **spare, struct item *item)
{
    if (*spare)
        release_decoder(item->state);
    else
        *spare = item->state;
    item->state = NULL;
}

static uint8_t *next_input(const struct turn *turn)
{
    return turn->copy + (turn->item->consumed - turn->copy_at);
}

static uint64_t copied_left(const struct turn *turn)
{
    return turn->copy_end - turn->item->consumed;
}

/* No more than the room can use, or a stream with little room would copy the same input over and over. */
static void copy_input(struct turn *turn)
{
    const struct item *item = turn->item;
    uint64_t room = item->room - item->size, useful = min_u64(room + room / 8 + 4 * KIB, CPU_INPUT_COPY);
    uint64_t size = min_u64(item->input_size - item->consumed, useful);
    if (turn->copy_end > item->consumed && copied_left(turn) > min_u64(SHORT_MEMBER, size / 2))
        return;
    memcpy(turn->copy, item->input + item->consumed, size);
    turn->copy_at = item->consumed;
    turn->copy_end = item->consumed + size;
}

static void add_output(struct turn *turn, size_t size)
{
    struct item *item = turn->item;
    struct wrapper *wrapper = &turn->decoder->wrapper;
    struct member_sum *sum = &wrapper->sum;
    const uint8_t *bytes = item->output + item->size;
    if (size > 0 && checksum_is_wanted(wrapper->format, item))
        sum->checksum = wrapper->format == THAW_FORMAT_GZIP
                            ? libdeflate_crc32(sum->size ? sum->checksum : 0, bytes, size)
                            : libdeflate_adler32(sum->size ? sum->checksum : 1, bytes, size);
    sum->size += size;
    item->size += size;
}

static void end_body(struct turn *turn, uint64_t body_size)
{
    struct deflate_decoder *decoder = turn->decoder;
    decoder->takes_steps = decoder->output_pending = false;
    decoder->last_was_short = body_size <= SHORT_MEMBER;
    decoder->wrapper.phase = IN_TRAILER;
}

/* libdeflate takes no dictionary, and lets some invalid symbols through, which only a checksum would catch. If it
 * fails, zlib starts again and says why. */
static bool decode_at_once(struct turn *turn)
{
    struct deflate_decoder *decoder = turn->decoder;
    struct item *item = turn->item;
    bool has_the_rest = turn->copy_end == item->input_size && !item->more_input;
    bool seems_whole = has_the_rest || decoder->last_was_short;
    size_t consumed, produced;
    if (!seems_whole || decoder->wrapper.format == THAW_FORMAT_DEFLATE || decoder->wrapper.uses_dictionary ||
        libdeflate_deflate_decompress_ex(decoder->at_once, next_input(turn), copied_left(turn),
                                         item->output + item->size, min_u64(item->room - item->size, turn->budget),
                                         &consumed, &produced) != LIBDEFLATE_SUCCESS)
        return false;
    cursor_pass(&decoder->cursor, consumed);
    add_output(turn, produced);
    end_body(turn, consumed);
    return true;
}

static enum thaw_status begin_steps(struct deflate_decoder *decoder, const struct memory *dictionary)
{
    decoder->takes_steps = true;
    inflateReset(&decoder->in_steps);
    if (!decoder->wrapper.uses_dictionary || dictionary->size == 0)
        return THAW_OK;
    uint32_t at = dictionary_window_at(dictionary);
    int result = inflateSetDictionary(&decoder->in_steps, dictionary->base + at, (uInt)(dictionary->size - at));
    return result == Z_OK ? THAW_OK : THAW_E_NO_MEMORY;
}

static enum thaw_status status_of(int result, const z_stream *stream)
{
    if (result == Z_DATA_ERROR)
        return stream->msg && strstr(stream->msg, "too far back") ? THAW_E_OFFSET : THAW_E_CORRUPT;
    return result == Z_MEM_ERROR ? THAW_E_NO_MEMORY : THAW_OK;
}

/* A body may end once its room is full. An item then goes on with one byte to catch an overflow, and a stream with
 * none. */
static enum thaw_status take_step(struct turn *turn)
{
    struct deflate_decoder *decoder = turn->decoder;
    struct item *item = turn->item;
    z_stream *stream = &decoder->in_steps;
    uint8_t overflow;
    uInt room = (uInt)min_u64(min_u64(item->room - item->size, turn->budget), STEP), given = room ? room : !item->feed;
    stream->next_in = next_input(turn);
    stream->avail_in = (uInt)min_u64(copied_left(turn), STEP);
    stream->next_out = room ? item->output + item->size : &overflow;
    stream->avail_out = given;
    int result = inflate(stream, Z_NO_FLUSH);
    stream->next_out = NULL;
    cursor_pass(&decoder->cursor, stream->next_in - next_input(turn));
    if (given - stream->avail_out > room)
        return THAW_E_NO_ROOM;

    add_output(turn, given - stream->avail_out);
    decoder->output_pending = stream->avail_out == 0;
    turn->wants_room = given == 0 && result == Z_BUF_ERROR;
    if (result == Z_STREAM_END)
        end_body(turn, stream->total_in);
    return status_of(result, stream);
}

static enum thaw_status read_wrapper(struct turn *turn)
{
    struct deflate_decoder *decoder = turn->decoder;
    bool ends_member = decoder->wrapper.phase == IN_TRAILER;
    enum thaw_status status = wrapper_read(&decoder->wrapper, &decoder->cursor);
    turn->item->frames += ends_member && status == THAW_OK;
    if (decoder->wrapper.phase == BETWEEN_MEMBERS)
        cursor_report_boundary(&decoder->cursor);
    turn->wants_input = status == THAW_E_TRUNCATED;
    return turn->wants_input ? THAW_OK : status;
}

static enum thaw_status decode_some(struct turn *turn)
{
    struct deflate_decoder *decoder = turn->decoder;
    if (decoder->wrapper.phase != IN_BODY)
        return read_wrapper(turn);
    copy_input(turn);
    if (decoder->takes_steps)
        return take_step(turn);
    return decode_at_once(turn) ? THAW_OK : begin_steps(decoder, turn->item->dictionary);
}

static bool has_work(const struct turn *turn)
{
    const struct item *item = turn->item;
    return item->status == THAW_OK && !turn->wants_room && !turn->wants_input &&
           (item->consumed < item->input_size || turn->decoder->output_pending ||
            turn->decoder->wrapper.phase != IN_BODY);
}

static uint64_t cost_of(uint64_t input, uint64_t output)
{
    return input + output + IDLE_INPUT_COST * (input - min_u64(input, output + output / 8));
}

static void take_turn(struct turn *turn)
{
    struct item *item = turn->item;
    uint64_t consumed = item->consumed, produced = item->size;
    while (has_work(turn) && cost_of(item->consumed - consumed, item->size - produced) < turn->budget)
        item->status = decode_some(turn);
}

static bool decode(struct cpu_workspace *workspace, struct item *item, uint64_t budget, size_t format)
{
    struct decoder_state **spare = &workspace->spares[format];
    struct deflate_decoder *decoder = item->state ? CONTAINER_OF(item->state, struct deflate_decoder, state)
                                                  : take_decoder(spare, formats[format]->id);
    if (!decoder) {
        item->status = THAW_E_NO_MEMORY;
        return true;
    }
    item->state = &decoder->state;
    cursor_attach(&decoder->cursor, item);
    struct turn turn = { decoder, item, workspace->input, item->consumed, item->consumed, .budget = budget };
    take_turn(&turn);
    if (has_work(&turn))
        return false;

    item->room_wanted = turn.wants_room;
    bool between_members = decoder->wrapper.phase == BETWEEN_MEMBERS && cursor_is_clear(&decoder->cursor);
    bool is_complete = between_members && decoder->cursor.past_first_frame;
    if (item->status == THAW_OK && !turn.wants_room && !item->more_input && !is_complete)
        item->status = THAW_E_TRUNCATED;
    if (item->status != THAW_OK || between_members)
        give_up_decoder(spare, item);
    return true;
}

bool cpu_decode_gzip(struct cpu_workspace *workspace, struct item *item, uint64_t budget)
{
    return decode(workspace, item, budget, FORMAT_INDEX_gzip);
}

bool cpu_decode_zlib(struct cpu_workspace *workspace, struct item *item, uint64_t budget)
{
    return decode(workspace, item, budget, FORMAT_INDEX_zlib);
}

bool cpu_decode_deflate(struct cpu_workspace *workspace, struct item *item, uint64_t budget)
{
    return decode(workspace, item, budget, FORMAT_INDEX_deflate);
}
