/* Walks an item's frames, as far as one slice goes. */
#include "daemon/formats/tokens/planner.h"

#include "lib/base/bytes.h"
#include "lib/framing/lz4_headers.h"

#include <stdlib.h>

/* XXH32 is serial: four lanes take a few milliseconds for this much, which a batch can wait for. */
#define LARGEST_HASHED_ON_DEVICE (4 * MIB)

static void release_carry(struct decoder_state *state)
{
    struct token_carry *carry = CONTAINER_OF(state, struct token_carry, carry.state);
    if (carry->carry.history)
        carry->carry.history->release(carry->carry.history);
    cursor_free(&carry->position.cursor);
    free(carry);
}

static bool make_carry(struct token_walk *walk)
{
    struct token_carry *carry = calloc(1, sizeof *carry);
    if (!carry)
        return false;
    carry->carry.state.release = release_carry;
    carry->position = *walk->position;
    walk->position = &carry->position;
    walk->slice->carry = &carry->carry;
    walk->item->state = &carry->carry.state;
    return true;
}

bool token_open_part(struct token_walk *walk)
{
    struct token_planner *planner = walk->planner;
    struct token_position *position = walk->position;
    const struct token_frame *frame = &position->reader.framing.frame;
    if (walk->part_is_open)
        return true;
    if (!VECTOR_RESERVE(planner->parts, 1))
        return false;
    VECTOR_NEXT(planner->parts) = (struct token_part){
        .frame = { frame->content_size, frame->has_content_size, .begins = !position->frame_has_parts },
        .first_chain = planner->lz.frames.count,
        .first_check = planner->checks.count,
        .slice = planner->slices.count,
        .resumes_chain = position->chain_has_parts,
    };
    walk->slice->part_count++;
    walk->part_is_open = position->frame_has_parts = true;
    return true;
}

/* Only a history takes memory, so only that is held to the item's limit. */
static uint32_t window_of(const struct token_walk *walk, bool is_cut)
{
    const struct token_reader *reader = &walk->position->reader;
    if (reader->format != THAW_FORMAT_SNAPPY)
        return LZ4_WINDOW;
    uint64_t most = is_cut ? walk->item->max_window : MAX_WINDOW;
    return (uint32_t)max_u64(min_u64(reader->framing.frame.content_size, most), LZ4_WINDOW);
}

bool token_open_chain(struct token_walk *walk, bool is_cut)
{
    struct token_planner *planner = walk->planner;
    if (walk->chain_is_open)
        return true;
    struct memory *dictionary = token_dictionary_of(&walk->position->reader, walk->item);
    struct lz_frame chain = { .first_span = planner->spans, .window = window_of(walk, is_cut) };
    if (!lz_reserve(&planner->lz) ||
        (dictionary && !lz_adopt_dictionary(&planner->lz, walk->budget, &chain, dictionary, 0)))
        return false;
    VECTOR_NEXT(planner->lz.frames) = chain;
    VECTOR_LAST(planner->parts).chain_count++;
    walk->chain_is_open = true;
    return true;
}

bool token_close_chain(struct token_walk *walk, bool goes_on)
{
    struct token_planner *planner = walk->planner;
    struct token_position *position = walk->position;
    bool reserved = true;
    if (walk->chain_is_open) {
        lz_close_frame(&planner->lz, VECTOR_LAST(planner->blocks).chain_bound, goes_on);
        if (goes_on || position->chain_has_parts)
            reserved =
                lz_reserve_history(&planner->lz, walk->budget, &VECTOR_LAST(planner->lz.frames), position->chain_bound);
        position->chain_has_parts = true;
    }
    if (!goes_on) {
        position->chain_has_parts = false;
        position->chain_bound = 0;
    }
    walk->chain_is_open = false;
    return reserved;
}

/* Without an end mark, the frame goes on in a later slice, or has been refused and keeps no history. */
static bool close_part(struct token_walk *walk, const struct token_unit *end_mark, bool goes_on)
{
    struct token_planner *planner = walk->planner;
    struct token_part *part = &VECTOR_LAST(planner->parts);
    walk->part_is_open = false;
    if (!token_close_chain(walk, goes_on) || !VECTOR_RESERVE(planner->checks, 1))
        return false;
    bool is_whole = part->frame.begins && end_mark;
    bool checked = walk->position->reader.framing.frame.has_checksum && !(walk->item->flags & THAW_NO_CHECK);
    bool device_verifies = checked && is_whole && part->chain_count > 0 && part->bound <= LARGEST_HASHED_ON_DEVICE;
    part->checksum = end_mark ? end_mark->checksum : 0;
    if (device_verifies)
        VECTOR_NEXT(planner->checks) =
            (struct token_check){ false, part->first_chain, planner->lz.frames.count, part->checksum };
    part->check_count = planner->checks.count - part->first_check;
    part->end_block = planner->blocks.count;
    part->frame.ends = end_mark;
    part->frame.host_verifies = checked && !device_verifies;
    walk->needs_carry |= part->frame.host_verifies || !is_whole;
    return true;
}

static enum thaw_status start_frame(struct token_walk *walk)
{
    struct token_position *position = walk->position;
    uint64_t content_size = walk->item->feed ? 0 : position->reader.framing.frame.content_size;
    position->frame_has_parts = false;
    if (!walk->item->feed && content_size > walk->item->room - position->promised)
        return THAW_E_NO_ROOM;
    position->promised += content_size;
    return THAW_OK;
}

static enum thaw_status walk_unit(struct token_walk *walk)
{
    struct token_unit header;
    enum thaw_status status = token_reader_next(&walk->position->reader, &walk->position->cursor, &header);
    if (status != THAW_OK)
        return status;
    if (header.kind == TOKEN_BLOCK || header.kind == TOKEN_RAW_BLOCK)
        return token_add_block(walk, &header, cursor_view(&walk->position->cursor));
    if (header.kind == TOKEN_FRAME_START)
        return start_frame(walk);
    walk->stopped = header.kind == TOKEN_INPUT_END;
    walk->budget->used.blocks +=
        header.kind == TOKEN_SKIPPABLE || (header.kind == TOKEN_FRAME_END && !walk->part_is_open);
    if (header.kind == TOKEN_FRAME_END && !(token_open_part(walk) && close_part(walk, &header, false)))
        return THAW_E_NO_MEMORY;
    return THAW_OK;
}

/* A frame that is under way may go past the budget, but not past the count of spans that chasing can finish. */
static bool may_go_on(const struct token_walk *walk)
{
    const struct budget *budget = walk->budget;
    const struct token_position *position = walk->position;
    enum token_phase phase = position->reader.framing.phase;
    bool has_no_more_blocks = walk->item->consumed == walk->item->input_size && position->cursor.kept_size == 0 &&
                              phase != TOKEN_IN_RAW_BLOCK;
    return has_no_more_blocks ||
           !budget_is_spent(budget, phase != TOKEN_BETWEEN_FRAMES && budget->used.blocks < budget->limit.blocks);
}

static enum thaw_status walk_slice(struct token_walk *walk)
{
    enum thaw_status status = THAW_OK;
    while (status == THAW_OK && !walk->stopped && !walk->is_full && !walk->slice->pauses && may_go_on(walk))
        status = walk_unit(walk);
    if (walk->part_is_open && !close_part(walk, NULL, status == THAW_OK))
        return THAW_E_NO_MEMORY;
    bool goes_on = status == THAW_OK && !walk->stopped;
    return walk->slice->carry || !(walk->needs_carry || goes_on) || make_carry(walk) ? status : THAW_E_NO_MEMORY;
}

static void take_up(struct token_walk *walk, struct token_carry *carry)
{
    walk->position = &carry->position;
    cursor_attach(&carry->position.cursor, walk->item);
    if (!walk->item->started)
        carry->position.promised = carry->position.landed = 0;
    if (carry->position.cut.is_open && carry->has_answer) {
        token_take_answer(walk, &carry->answer);
        carry->has_answer = false;
    }
}

/* What the server charges a stream for. */
static uint64_t held_by(const struct token_walk *walk)
{
    const struct token_position *position = walk->position;
    return position->cursor.kept_capacity + min_u64(position->chain_bound, window_of(walk, true));
}

void token_add_slice(struct planner *base, struct budget *budget, struct slice *slice)
{
    struct token_planner *planner = CONTAINER_OF(base, struct token_planner, planner);
    struct item *item = slice->item;
    planner->format = formats[slice->format]->id;
    struct token_position first = { .reader = { planner->format } };
    struct token_walk walk = { planner, budget, slice, item, &first, .first_block = planner->blocks.count };
    slice->first_part = planner->parts.count;
    slice->out = planner->output_bytes;
    if (slice->carry)
        take_up(&walk, CONTAINER_OF(slice->carry, struct token_carry, carry));
    else
        cursor_attach(&first.cursor, item);

    bool ready = VECTOR_RESERVE(planner->slices, 1) && (slice->carry || !item->feed || make_carry(&walk));
    slice->status = ready ? walk_slice(&walk) : THAW_E_NO_MEMORY;
    slice->last = walk.stopped || slice->status != THAW_OK;
    slice->pauses &= !slice->last;
    slice->hands_over = slice->last && slice->status == THAW_OK;
    if (slice->carry) {
        slice->between_frames =
            token_reader_is_between_frames(&walk.position->reader) && cursor_is_clear(&walk.position->cursor);
        slice->carry->state.held = held_by(&walk);
    }
    if (slice->status == THAW_E_NO_MEMORY)
        walk.capacity = 0; /* its tables may lack pages, and without room its chains are not executed */
    if (planner->blocks.count > walk.first_block)
        VECTOR_NEXT(planner->slices) = (struct token_slice){ walk.first_block, planner->blocks.count - walk.first_block,
                                                             slice->out, walk.capacity };
    planner->output_bytes += walk.capacity;
}
