#include "daemon/cpu/decoder.h"
#include "daemon/formats/zstd.h"
#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>
#define ZSTD_STATIC_LINKING_ONLY /* for the name of the parameter that ignores checksums */
#include <zstd.h>
#include <zstd_errors.h>

#define LARGEST_SPARE (16 * MIB)

struct zstd_decoder {
    struct decoder_state state;
    ZSTD_DCtx *context;
    bool past_first_frame, in_frame, skippable;
    bool output_pending; /* the library filled the last buffer that it was given */
    uint32_t header_size;
    uint8_t header[ZSTD_LONGEST_FRAME_HEADER]; /* the part of one that came before this input */
};

struct prepared_dictionary {
    struct attachment attachment;
    ZSTD_DDict *tables; /* NULL if the library refuses the dictionary */
};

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
    *dictionary = (struct prepared_dictionary){ .attachment.release = release_dictionary,
                                                .tables = ZSTD_createDDict(memory->base, memory->size) };
    return &dictionary->attachment;
}

static void release_decoder(struct decoder_state *state)
{
    struct zstd_decoder *decoder = CONTAINER_OF(state, struct zstd_decoder, state);
    ZSTD_freeDCtx(decoder->context);
    free(decoder);
}

static struct zstd_decoder *take_decoder(struct cpu_workspace *workspace, const struct item *item)
{
    struct zstd_decoder *decoder = workspace->spares[FORMAT_INDEX_zstd]
                                       ? CONTAINER_OF(workspace->spares[FORMAT_INDEX_zstd], struct zstd_decoder, state)
                                       : calloc(1, sizeof *decoder);
    workspace->spares[FORMAT_INDEX_zstd] = NULL;
    if (!decoder)
        return NULL;
    *decoder = (struct zstd_decoder){ .state.release = release_decoder,
                                      .context = decoder->context ? decoder->context : ZSTD_createDCtx(),
                                      .past_first_frame = item->feed && item->feed->past_first_frame };
    decoder->state.held = ZSTD_sizeof_DCtx(decoder->context);
    if (decoder->context)
        return decoder;
    free(decoder);
    return NULL;
}

static void give_up_decoder(struct cpu_workspace *workspace, struct item *item, struct zstd_decoder *decoder)
{
    item->state = NULL;
    ZSTD_DCtx_reset(decoder->context, ZSTD_reset_session_and_parameters); /* lets go of the dictionary */
    if (workspace->spares[FORMAT_INDEX_zstd] || ZSTD_sizeof_DCtx(decoder->context) > LARGEST_SPARE)
        release_decoder(&decoder->state);
    else
        workspace->spares[FORMAT_INDEX_zstd] = &decoder->state;
}

static enum thaw_status status_of(size_t result)
{
    switch (ZSTD_getErrorCode(result)) {
    case ZSTD_error_no_error:
        return THAW_OK;
    case ZSTD_error_checksum_wrong:
        return THAW_E_CHECKSUM;
    case ZSTD_error_memory_allocation:
        return THAW_E_NO_MEMORY;
    case ZSTD_error_dstSize_tooSmall: /* it only ever writes where the frame's own header promised room */
        return THAW_E_CONTENT_SIZE;
    default:
        return THAW_E_CORRUPT;
    }
}

static enum thaw_status configure(struct zstd_decoder *decoder, const struct item *item)
{
    static const char key;
    ZSTD_DCtx_setParameter(decoder->context, ZSTD_d_windowLogMax, ZSTD_WINDOWLOG_MAX);
    ZSTD_DCtx_setParameter(decoder->context, ZSTD_d_forceIgnoreChecksum, (item->flags & THAW_NO_CHECK) != 0);
    if (!item->dictionary)
        return THAW_OK;
    struct attachment *prepared = memory_attachment(item->dictionary, &key, prepare_dictionary, NULL);
    if (!prepared)
        return THAW_E_NO_MEMORY;
    const ZSTD_DDict *tables = CONTAINER_OF(prepared, struct prepared_dictionary, attachment)->tables;
    return tables ? status_of(ZSTD_DCtx_refDDict(decoder->context, tables)) : THAW_E_DICTIONARY_CORRUPT;
}

/* Checks the header before the library sees it. One that the input cuts short is consumed and kept. */
static enum thaw_status begin_frame(struct zstd_decoder *decoder, struct item *item, ZSTD_inBuffer *in)
{
    size_t kept = decoder->header_size, added = min_u64(sizeof decoder->header - kept, in->size - in->pos);
    memcpy(decoder->header + kept, (const uint8_t *)in->src + in->pos, added);
    struct zstd_frame_header frame;
    enum thaw_status status = zstd_read_frame_header(decoder->header, kept + added, &frame);
    if (status == THAW_E_TRUNCATED) {
        decoder->header_size += (uint32_t)added;
        in->pos += added;
        return THAW_OK;
    }
    if (status == THAW_E_UNKNOWN_FORMAT && decoder->past_first_frame)
        return THAW_E_TRAILING_DATA;
    if (status == THAW_OK && !frame.skippable)
        status = zstd_admit_frame(item, &frame);
    if (status == THAW_OK && !frame.skippable && !item->feed && frame.content_size > item->room - item->size)
        status = THAW_E_NO_ROOM;
    if (status == THAW_OK && !frame.skippable)
        status = configure(decoder, item);
    if (status == THAW_OK && kept > 0)
        status = status_of(ZSTD_decompressStream(decoder->context, &(ZSTD_outBuffer){ 0 },
                                                 &(ZSTD_inBuffer){ .src = decoder->header, .size = kept }));
    decoder->in_frame = true;
    decoder->skippable = frame.skippable;
    decoder->header_size = 0;
    return status;
}

/* An item whose room is full may still have a checksum to come, so it goes on with one byte to catch an overflow. */
static enum thaw_status continue_frame(struct zstd_decoder *decoder, struct item *item, ZSTD_inBuffer *in,
                                       uint64_t budget)
{
    uint8_t overflow;
    ZSTD_outBuffer out = { .dst = item->output + item->size, .size = min_u64(item->room - item->size, budget) };
    if (out.size == 0)
        out = (ZSTD_outBuffer){ .dst = &overflow, .size = 1 };
    size_t result = ZSTD_decompressStream(decoder->context, &out, in);
    if (out.dst == &overflow && out.pos > 0)
        return THAW_E_NO_ROOM;
    item->size += out.pos;
    decoder->output_pending = result != 0 && out.pos == out.size;
    if (result == 0) {
        item->frames += !decoder->skippable;
        decoder->in_frame = false;
        decoder->past_first_frame = true;
    }
    return status_of(result);
}

static bool has_work(const struct zstd_decoder *decoder, const struct item *item)
{
    return item->status == THAW_OK && (item->consumed < item->input_size || decoder->output_pending);
}

static bool stream_is_full(const struct item *item)
{
    return item->feed && item->size == item->room;
}

static void decode_turn(struct cpu_workspace *workspace, struct zstd_decoder *decoder, struct item *item,
                        uint64_t budget)
{
    ZSTD_inBuffer in = { .src = workspace->input };
    uint64_t end = item->consumed + item->size + budget;
    while (has_work(decoder, item) && !stream_is_full(item) && item->consumed + item->size < end) {
        if (in.pos == in.size) {
            /* No more than the room can use, or a stream with little room would copy the same input over and over. */
            uint64_t useful = item->room - item->size + 4 * KIB;
            in.size = min_u64(min_u64(item->input_size - item->consumed, useful), CPU_INPUT_COPY);
            in.pos = 0;
            memcpy(workspace->input, item->input + item->consumed, in.size);
        }
        size_t before = in.pos;
        item->status = decoder->in_frame ? continue_frame(decoder, item, &in, budget) : begin_frame(decoder, item, &in);
        item->consumed += in.pos - before;
    }
}

bool cpu_decode_zstd(struct cpu_workspace *workspace, struct item *item, uint64_t budget)
{
    struct zstd_decoder *decoder =
        item->state ? CONTAINER_OF(item->state, struct zstd_decoder, state) : take_decoder(workspace, item);
    if (!decoder) {
        item->status = THAW_E_NO_MEMORY;
        return true;
    }
    item->state = &decoder->state;
    const uint64_t moved = item->consumed + item->size;
    decode_turn(workspace, decoder, item, budget);
    /* The library allocates the whole window at once, but its pages are touched only as bytes pass. */
    decoder->state.held =
        min_u64(ZSTD_sizeof_DCtx(decoder->context), decoder->state.held + item->consumed + item->size - moved);

    bool between_frames = !decoder->in_frame && decoder->header_size == 0;
    if (has_work(decoder, item)) {
        if (!stream_is_full(item))
            return false;
        item->room_wanted = 1;
    } else if (item->status == THAW_OK && !item->more_input && !(between_frames && decoder->past_first_frame)) {
        item->status = THAW_E_TRUNCATED;
    }
    if (item->feed)
        item->feed->past_first_frame = decoder->past_first_frame;
    if (item->status != THAW_OK || between_frames)
        give_up_decoder(workspace, item, decoder);
    return true;
}
