#include "daemon/formats/zstd.h"

#include "daemon/formats/slice.h"
#include "daemon/formats/warc.h"

#define XXH_INLINE_ALL
#include <xxhash.h>
#include <zstd.h>

struct zstd_carry {
    struct carry carry;
    struct memory *own_dictionary; /* that the input carries, or NULL */
    bool has_paused;               /* so that no batch uses that any more */
    struct zstd_frame_header header;
    struct zstd_carried carried;
    XXH64_state_t hash;
};

struct zstd_planner {
    struct planner planner;
    struct zstd_codec codec;
};

static struct zstd_codec *codec_of(struct planner *planner)
{
    return &CONTAINER_OF(planner, struct zstd_planner, planner)->codec;
}

static struct zstd_carry *own(struct carry *carry)
{
    return CONTAINER_OF(carry, struct zstd_carry, carry);
}

enum thaw_status zstd_admit_frame(struct item *item, const struct zstd_frame_header *frame, struct memory *dictionary)
{
    if (item->feed)
        item->feed->window = frame->has_content_size ? min_u64(frame->window, frame->content_size) : frame->window;
    if (frame->window <= item->max_window)
        return zstd_check_dictionary(frame, dictionary, &item->detail);
    item->detail = frame->window;
    return THAW_E_WINDOW;
}

static struct memory *dictionary_of(const struct walk *walk)
{
    const struct zstd_carry *carry = own(walk->carry);
    struct memory *given = walk->item->dictionary;
    return carry->own_dictionary ? warc_choose_dictionary(&carry->header, given, carry->own_dictionary) : given;
}

static struct step read_own_dictionary(struct walk *walk, struct view view)
{
    struct zstd_carry *carry = own(walk->carry);
    const uint64_t size = carry->header.size + carry->header.content_size;
    if (view.size < size)
        return step_of(STEP_NEEDS_INPUT, size);
    carry->has_paused = carry->own_dictionary && !carry->has_paused;
    if (carry->has_paused)
        return step_of(STEP_NEEDS_RESULTS, 0);
    enum thaw_status status =
        warc_read_dictionary(walk->cursor, &carry->header, &carry->own_dictionary, &walk->budget->used.output);
    walk->needs_carry = true;
    walk->carry->own_bytes = carry->own_dictionary ? 2 * carry->own_dictionary->size : 0; /* on host and device */
    walk->budget->used.blocks++;
    return step_with(status);
}

static struct step read_frame_header(struct walk *walk, struct view view)
{
    struct zstd_frame_header *header = &own(walk->carry)->header;
    if (walk->item->feed && format_has_to_be_found(walk->cursor))
        return step_of(STEP_DONE, 0);
    enum thaw_status status = zstd_read_frame_header(view.bytes, view.size, header);
    if (status == THAW_E_TRUNCATED)
        return step_of(STEP_NEEDS_INPUT, header->size);
    if (status == THAW_OK && header->may_hold_dictionary)
        return read_own_dictionary(walk, view);
    if (status == THAW_OK && header->skippable) {
        cursor_begin_frame(walk->cursor);
        cursor_skip(walk->cursor, header->size + header->content_size);
        walk->budget->used.blocks++;
        return step_with(THAW_OK);
    }
    if (status != THAW_OK || (status = zstd_admit_frame(walk->item, header, dictionary_of(walk))) != THAW_OK)
        return step_with(status == THAW_E_UNKNOWN_FORMAT ? cursor_refuse_format(walk->cursor) : status);
    cursor_pass(walk->cursor, header->size);
    return step_with(
        walk_begin_frame(walk, facts_of(header->has_content_size, header->content_size, header->has_checksum)));
}

static bool open_part(struct walk *walk)
{
    struct zstd_carry *carry = own(walk->carry);
    return walk_open_part(walk) && zstd_open_frame(codec_of(walk->planner), &carry->header, dictionary_of(walk),
                                                   walk->carry->history.is_open ? &carry->carried : NULL);
}

static struct step read_block(struct walk *walk, struct view view)
{
    struct zstd_codec *codec = codec_of(walk->planner);
    const struct zstd_frame_header *frame = &own(walk->carry)->header;
    struct zstd_block_header header;
    enum thaw_status status = zstd_read_block_header(view.bytes, view.size, frame, &header);
    if (status != THAW_OK)
        return status == THAW_E_TRUNCATED ? step_of(STEP_NEEDS_INPUT, header.size) : step_with(status);
    __builtin_prefetch(view.bytes + header.size);
    if (walk_lacks_room(walk, header.output_bound))
        return step_of(STEP_NEEDS_ROOM, header.output_bound);

    struct payload payload = { view.bytes + ZSTD_BLOCK_HEADER_BYTES, 0, header.payload_size };
    if ((!walk->part && !open_part(walk)) || !walk_reserve_block(walk) ||
        !lz_upload(&codec->lz, &payload, walk->item->input_memory, view.is_kept))
        return step_with(THAW_E_NO_MEMORY);
    if ((status = zstd_add_block(codec, &header, payload)) != THAW_OK)
        return step_with(status);
    walk_note_block(walk);
    cursor_pass(walk->cursor, header.size);
    if (!header.last)
        return step_with(THAW_OK);
    uint32_t checksum = frame->has_checksum ? zstd_checksum_before(view.bytes + header.size) : 0;
    return step_with(walk_end_frame(walk, checksum) ? THAW_OK : THAW_E_NO_MEMORY);
}

/* Most frames have one block, so it comes in the same step as the header. */
static struct step step(struct walk *walk)
{
    struct step step = walk->carry->in_frame ? step_with(THAW_OK) : read_frame_header(walk, cursor_view(walk->cursor));
    return step.answer == STEP_GOES_ON && walk->carry->in_frame ? read_block(walk, cursor_view(walk->cursor)) : step;
}

static bool close_part(struct walk *walk, struct part *part, bool goes_on)
{
    return zstd_close_frame(codec_of(walk->planner), part->device_verifies ? &part->checksum : NULL,
                            &walk->carry->history, goes_on ? &own(walk->carry)->carried : NULL);
}

__attribute__((flatten)) static bool add_short_item(struct planner *planner, struct slice *slice, struct part *part)
{
    struct zstd_codec *codec = codec_of(planner);
    struct item *item = slice->item;
    struct zstd_frame_header frame;
    struct zstd_block_header block;
    if (zstd_read_frame_header(item->input, item->input_size, &frame) != THAW_OK || frame.skippable ||
        frame.content_size > item->room)
        return false;
    const struct view rest = { item->input + frame.size, item->input_size - frame.size, false };
    if (zstd_read_block_header(rest.bytes, rest.size, &frame, &block) != THAW_OK || !block.last ||
        block.size != rest.size || zstd_admit_frame(item, &frame, item->dictionary) != THAW_OK)
        return false;

    part->content_size = frame.has_content_size ? frame.content_size : UNKNOWN_SIZE;
    part->device_verifies = frame.has_checksum && !(item->flags & THAW_NO_CHECK);
    part->checksum = part->device_verifies ? zstd_checksum_before(rest.bytes + rest.size) : 0;
    lz_open_part(&codec->lz, part->content_size);
    slice->status = zstd_add_short_frame(codec, &frame, item->dictionary, &block, rest.bytes + ZSTD_BLOCK_HEADER_BYTES,
                                         item->input_memory, part->device_verifies ? &part->checksum : NULL);
    return true;
}

static void seal(struct planner *planner)
{
    if (planner->lz->frames.count > 0)
        zstd_add_runs(codec_of(planner), planner->plan, planner_add_input_and_output(planner));
}

static void resume(struct planner *planner, const struct slice *slice, const struct part *part)
{
    if (part->frame_count > 0)
        zstd_resume_frame(codec_of(planner), part->first_frame, &own(slice->carry)->carried);
}

static struct outcome settle(struct planner *planner, struct slice *slice, const struct part *part, uint32_t generation)
{
    if (part->frame_count == 0) /* its first block was refused */
        return (struct outcome){ .status = THAW_OK };
    return zstd_outcome(codec_of(planner), part->first_frame, generation,
                        part->ends ? NULL : &own(slice->carry)->carried);
}

static bool hash(struct carry *carry, const struct host_check *check, const uint8_t *bytes)
{
    XXH64_state_t *state = &own(carry)->hash;
    if (check->begins)
        XXH64_reset(state, 0);
    for (uint64_t at = 0, size; at < check->size; at += size)
        XXH64_update(state, bytes + at, size = prefetch_for_hashing(bytes, check->size, at));
    return !check->ends || (uint32_t)XXH64_digest(state) == check->expected;
}

static void clear(struct planner *planner)
{
    static const struct zstd_codec empty;
    zstd_rewind(codec_of(planner), &empty);
}

static void free_codec(struct planner *planner)
{
    zstd_free(codec_of(planner));
}

static void release(struct carry *carry)
{
    warc_free_dictionary(own(carry)->own_dictionary);
}

static const struct planner_class planner_class = {
    .planner_size = sizeof(struct zstd_planner),
    .lz_offset = offsetof(struct zstd_planner, codec.lz),
    .carry_size = sizeof(struct zstd_carry),
    .carry_zeroed_size = offsetof(struct zstd_carry, header),
    .clear = clear,
    .free = free_codec,
    .release = release,
    .prefetch = zstd_prefetch_frame,
    .add_short_item = add_short_item,
    .step = step,
    .close_part = close_part,
    .seal = seal,
    .resume = resume,
    .settle = settle,
    .hash = hash,
};

static struct first_frame peek(enum thaw_format format, const uint8_t *bytes, uint64_t size)
{
    (void)format;
    struct zstd_frame_header frame;
    if (zstd_read_frame_header(bytes, size, &frame) != THAW_OK || frame.skippable)
        return (struct first_frame){ 0 };
    return (struct first_frame){
        .content_size = frame.content_size,
        .history = frame.has_content_size ? min_u64(frame.window, frame.content_size) : frame.window,
    };
}

static size_t encode(const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (!context)
        return 0;
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    size_t frame_size = ZSTD_compress2(context, frame, room, plain, size);
    ZSTD_freeCCtx(context);
    return ZSTD_isError(frame_size) ? 0 : frame_size;
}

const struct format zstd_format = { THAW_FORMAT_ZSTD, &planner_class, peek, .encode = encode };
