/* A block that is too large for a batch, or has not all come, goes in pieces. Only the device learns how far a piece
 * got, so each needs the results of the one before. */
#include "daemon/formats/token_planner.h"

#include "cl/lz4/rules.h"
#include "daemon/codecs/tokens.h"
#include "daemon/formats/token_reader.h"
#include "lib/framing/lz4_headers.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define LARGEST_WHOLE_INPUT (12 * MIB) /* more than a legacy frame's blocks have */
#define LARGEST_OUTPUT (16 * MIB)      /* of a whole block or a piece */
#define SMALLEST_PIECE (4 * KIB)
#define NO_END UINT64_MAX

/* A part's own fields. */
enum {
    FIRST_CHECK,
    CHECK_COUNT
};

/* A block that goes in pieces. */
struct cut_block {
    bool is_open, is_done;
    bool awaits_result;
    uint32_t piece; /* the last one, among the codec's blocks */
    uint64_t left;  /* of the block's input when that was planned; NO_END if its end has not come */
    uint64_t consumed, produced;
    struct token_state state;
};

struct token_carry {
    struct carry carry;
    struct token_reader reader;
    struct cut_block cut;
    bool awaits_yield;          /* of the frame so far */
    uint64_t item_size;         /* an item's output, as of its last piece */
    struct token_result result; /* of that piece, from settling */
    XXH32_state_t hash;
};

struct token_planner {
    struct planner planner;
    struct token_codec codec;
};

/* What is left of a block, before it is held to what a batch takes. */
struct remainder {
    const uint8_t *bytes;
    uint64_t size, bound;
    bool ends; /* with these bytes */
    bool is_kept;
    enum thaw_status if_full;
};

static struct token_codec *codec_of(struct planner *planner)
{
    return &CONTAINER_OF(planner, struct token_planner, planner)->codec;
}

static struct token_carry *own(struct carry *carry)
{
    return CONTAINER_OF(carry, struct token_carry, carry);
}

static const struct token_frame *frame_of(const struct walk *walk)
{
    return &own(walk->carry)->reader.framing.frame;
}

static void hold_to(struct remainder *rest, uint64_t bound, enum thaw_status if_full)
{
    if (bound < rest->bound) {
        rest->bound = bound;
        rest->if_full = if_full;
    }
}

static void cut_to(struct remainder *rest, uint64_t size)
{
    rest->ends &= rest->size <= size;
    rest->size = min_u64(rest->size, size);
}

static void hold_to_frame(struct remainder *rest, const struct token_frame *frame, uint64_t produced)
{
    if (frame->has_content_size)
        hold_to(rest, frame->content_size - min_u64(produced, frame->content_size), THAW_E_CONTENT_SIZE);
}

static bool may_go_whole(struct remainder rest)
{
    return rest.ends && rest.size <= LARGEST_WHOLE_INPUT && rest.bound <= LARGEST_OUTPUT;
}

static struct remainder remainder_of(const struct walk *walk, const struct token_unit *unit)
{
    const struct token_carry *carry = own(walk->carry);
    const struct cut_block *cut = &carry->cut;
    struct view view = cursor_view(walk->cursor);
    struct remainder rest = { view.bytes, view.size, NO_END, !walk->item->more_input, view.is_kept, THAW_E_BLOCK };
    if (unit->kind == TOKEN_BLOCK) {
        uint64_t done = min_u64(cut->consumed, unit->payload_size); /* the client may have rewritten the header */
        rest.bytes += unit->payload_at + done;
        rest.size = unit->payload_size - done;
        rest.bound = unit->bound - min_u64(cut->produced, unit->bound);
        rest.ends = true;
        rest.if_full = unit->exact ? THAW_E_CONTENT_SIZE : THAW_E_BLOCK;
    } else if (rest.ends && !cut->is_open) {
        rest.bound = token_output_bound(walk->planner->format, rest.size);
    }
    hold_to_frame(&rest, frame_of(walk), cut->produced);
    if (!walk->item->feed)
        hold_to(&rest, walk->item->room - carry->item_size, THAW_E_NO_ROOM);
    return rest;
}

static struct token_block block_of(const struct token_unit *unit, struct remainder rest)
{
    return (struct token_block){
        .size = (uint32_t)rest.size,
        .bound = (uint32_t)rest.bound,
        .flags = (unit->stored ? TOKEN_STORED : 0) | (rest.ends ? 0 : TOKEN_GOES_ON),
        .if_full = (uint8_t)rest.if_full,
        .if_cut = unit->kind == TOKEN_RAW_BLOCK ? THAW_E_TRUNCATED : THAW_E_SEQUENCES,
        .state.literals = unit->stored ? unit->payload_size : 0,
    };
}

/* A Snappy block may copy from anywhere in itself. */
static uint32_t window_for(enum thaw_format format, uint64_t block_output)
{
    return token_format_is_lz4(format) ? LZ4_WINDOW : (uint32_t)max_u64(min_u64(block_output, MAX_WINDOW), LZ4_WINDOW);
}

/* Only a history takes memory, so only the window of a block in pieces is held to the item's limit. */
static uint32_t window_of(const struct walk *walk, const struct token_unit *unit)
{
    uint64_t size = unit->kind == TOKEN_BLOCK ? unit->bound : frame_of(walk)->content_size;
    return window_for(walk->planner->format,
                      own(walk->carry)->cut.is_open ? min_u64(size, walk->item->max_window) : size);
}

static bool open_part(struct walk *walk)
{
    if (!walk_open_part(walk))
        return false;
    walk->part->own[FIRST_CHECK] = codec_of(walk->planner)->checks.count;
    return true;
}

static bool give_to_codec(struct walk *walk, const struct token_unit *unit, struct token_block block,
                          struct remainder rest)
{
    struct lz_tables *lz = walk->planner->lz;
    struct memory *dictionary = token_dictionary_of(&own(walk->carry)->reader, walk->item);
    struct payload payload = { rest.bytes, 0, block.size };
    if ((!walk->part && !open_part(walk)) || !walk_reserve_block(walk) ||
        !lz_upload(lz, &payload, walk->item->input_memory, rest.is_kept) ||
        (!lz->frame_is_open && !lz_open_frame(lz, window_of(walk, unit), dictionary, 0)))
        return false;
    block.at = payload.at;
    if (!token_add_block(codec_of(walk->planner), block))
        return false;
    walk_note_block(walk);
    return true;
}

/* Passes what is left of the block. Unless blocks are linked, each is a frame of its own to the codec. */
static struct step end_block(struct walk *walk, const struct token_unit *unit, uint64_t raw_size)
{
    cursor_pass(walk->cursor, unit->kind == TOKEN_BLOCK ? unit->size : raw_size);
    if (unit->kind == TOKEN_RAW_BLOCK)
        own(walk->carry)->reader.framing.phase = TOKEN_AFTER_RAW_BLOCK;
    token_pass_block(&own(walk->carry)->reader.framing, unit);
    bool ended = frame_of(walk)->linked || lz_close_frame(walk->planner->lz, &walk->carry->history, false);
    return step_with(ended ? THAW_OK : THAW_E_NO_MEMORY);
}

static bool checks_blocks(const struct walk *walk)
{
    return frame_of(walk)->has_block_checksums && !(walk->item->flags & THAW_NO_CHECK);
}

/* LZ4's block checksum is of the block's bytes, and the others' of its output. */
static bool check_block(struct planner *planner, uint32_t checksum)
{
    struct token_codec *codec = codec_of(planner);
    if (planner->format == THAW_FORMAT_LZ4)
        return token_check_block(codec, checksum);
    return planner->format == THAW_FORMAT_LZ4_JAVA
               ? token_check_as_lz4_java(codec, codec->lz.frames.count - 1, checksum)
               : token_check_output(codec, codec->lz.frames.count - 1, checksum);
}

static struct step add_whole(struct walk *walk, const struct token_unit *unit, struct token_block block,
                             struct remainder rest)
{
    block.flags |= unit->exact ? TOKEN_EXACT : 0;
    if (!give_to_codec(walk, unit, block, rest) || (checks_blocks(walk) && !check_block(walk->planner, unit->checksum)))
        return step_with(THAW_E_NO_MEMORY);
    return end_block(walk, unit, rest.size);
}

/* A piece has no more input than its output is likely to use, and no more room than its input is. */
static struct remainder piece_of(const struct walk *walk, const struct token_unit *unit, struct remainder rest)
{
    if (walk->item->feed)
        hold_to(&rest, walk_room(walk), THAW_OK);
    hold_to(&rest, min_u64(max_u64(token_output_bound(walk->planner->format, rest.size), MIB), LARGEST_OUTPUT),
            THAW_OK);
    cut_to(&rest, min_u64(rest.bound + SMALLEST_PIECE, TOKEN_LONGEST_ROUND));
    while (!token_block_fits(codec_of(walk->planner), block_of(unit, rest))) {
        hold_to(&rest, rest.bound / 2, THAW_OK);
        cut_to(&rest, rest.bound + SMALLEST_PIECE);
    }
    return rest;
}

/* No batch holds all of a cut block, so the host hashes it: LZ4's before its first piece, and lz4-java's as each
 * piece is delivered. Snappy's checked blocks are never cut. */
static bool hashes_pieces(const struct walk *walk)
{
    return checks_blocks(walk) && walk->planner->format == THAW_FORMAT_LZ4_JAVA;
}

static uint32_t checksum_of(struct remainder block)
{
    XXH32_state_t state;
    XXH32_reset(&state, 0);
    XXH32_update(&state, block.bytes, block.size);
    return XXH32_digest(&state);
}

static struct step add_piece(struct walk *walk, const struct token_unit *unit, struct remainder rest)
{
    struct cut_block *cut = &own(walk->carry)->cut;
    struct token_block block = block_of(unit, piece_of(walk, unit, rest));
    if (hashes_pieces(walk) && walk->part) /* a part is hashed whole */
        return step_of(STEP_BATCH_FULL, 0);
    if (cut->is_open)
        block.state = cut->state;
    else if (hashes_pieces(walk))
        XXH32_reset(&own(walk->carry)->hash, LZ4_JAVA_SEED);
    else if (checks_blocks(walk) && checksum_of(rest) != unit->checksum)
        return step_with(THAW_E_CHECKSUM);
    cut->is_open = cut->awaits_result = true;
    cut->left = rest.ends ? rest.size : NO_END;
    if (!give_to_codec(walk, unit, block, rest))
        return step_with(THAW_E_NO_MEMORY);
    walk->part->host_verifies = hashes_pieces(walk);
    cut->piece = token_ask_for_result(codec_of(walk->planner));
    return step_of(STEP_NEEDS_RESULTS, 0);
}

/* Moves the item on by what its last piece did. */
static void take_result(struct walk *walk)
{
    struct token_carry *carry = own(walk->carry);
    struct cut_block *cut = &carry->cut;
    struct token_result result = carry->result;
    if (carry->reader.framing.phase == TOKEN_IN_RAW_BLOCK)
        cursor_pass(walk->cursor, result.consumed);
    cut->consumed += result.consumed;
    cut->produced += result.size;
    cut->state = result.state;
    cut->is_done = result.consumed == cut->left && !result.state.literals && !result.state.match;
    cut->awaits_result = false;
    walk->carry->promised = carry->item_size = walk->item->size;
}

/* Whether the block yields more from this much more input. */
static bool has_more_to_give(const struct cut_block *cut, uint64_t input)
{
    return cut->state.match > 0 || (cut->state.literals > 0 && input > 0);
}

static struct step end_cut_block(struct walk *walk, const struct token_unit *unit)
{
    struct token_carry *carry = own(walk->carry);
    if (unit->exact && carry->cut.produced != unit->bound)
        return step_with(THAW_E_CONTENT_SIZE);
    if (hashes_pieces(walk) && (XXH32_digest(&carry->hash) & LZ4_JAVA_CHECKSUM_MASK) != unit->checksum)
        return step_with(THAW_E_CHECKSUM);
    carry->cut = (struct cut_block){ 0 };
    return end_block(walk, unit, 0);
}

static struct step add_block(struct walk *walk, const struct token_unit *unit)
{
    struct cut_block *cut = &own(walk->carry)->cut;
    if (cut->is_done)
        return end_cut_block(walk, unit);
    struct remainder rest = remainder_of(walk, unit);
    __builtin_prefetch(rest.bytes + rest.size);
    if (unit->exact && !cut->is_open && rest.bound < unit->bound)
        return step_with(rest.if_full);
    bool lacks_room = walk_lacks_room(walk, rest.bound);
    if (lacks_room && unit->kind == TOKEN_BLOCK && !cut->is_open && rest.bound <= LARGEST_OUTPUT)
        return step_of(STEP_NEEDS_ROOM, rest.bound);
    if (lacks_room && walk_room(walk) == 0 && has_more_to_give(cut, rest.size))
        return step_of(STEP_NEEDS_ROOM, 1);
    if (rest.size == 0 && !rest.ends && !has_more_to_give(cut, 0))
        return step_of(STEP_NEEDS_INPUT, 1);

    if (cut->is_open || lacks_room || !may_go_whole(rest))
        return add_piece(walk, unit, rest);
    struct token_block block = block_of(unit, rest);
    if (token_block_fits(codec_of(walk->planner), block))
        return add_whole(walk, unit, block, rest);
    return walk->planner->lz->slice.block_count > 0 ? step_of(STEP_BATCH_FULL, 0) : add_piece(walk, unit, rest);
}

static void take_yield(struct walk *walk)
{
    struct token_carry *carry = own(walk->carry);
    carry->reader.framing.yield = walk->carry->frame_size;
    carry->reader.framing.yield_is_bound = carry->awaits_yield = false;
}

/* Flattened, since copying its structs from call to call would cost more than the work. */
__attribute__((flatten)) static struct step step(struct walk *walk)
{
    struct token_carry *carry = own(walk->carry);
    const struct token_frame *frame = frame_of(walk);
    struct token_unit unit;
    if (carry->cut.awaits_result)
        take_result(walk);
    if (carry->awaits_yield)
        take_yield(walk);
    carry->reader.format = walk->planner->format;
    enum thaw_status status = token_reader_next(&carry->reader, walk->cursor, &unit);
    if (status != THAW_OK)
        return step_with(status);
    switch (unit.kind) {
    case TOKEN_FRAME_START:
        return step_with(
            walk_begin_frame(walk, facts_of(frame->has_content_size, frame->content_size, frame->has_checksum)));
    case TOKEN_FRAME_END:
        return step_with((walk->part || open_part(walk)) && walk_end_frame(walk, unit.checksum) ? THAW_OK
                                                                                                : THAW_E_NO_MEMORY);
    case TOKEN_SKIPPABLE:
        walk->budget->used.blocks += 1 + unit.size / KIB; /* zeros have to be read */
        return step_with(THAW_OK);
    case TOKEN_POSSIBLE_SIZE:
        carry->awaits_yield = true;
        return step_of(STEP_NEEDS_RESULTS, 0);
    case TOKEN_INPUT_END:
        return step_of(STEP_DONE, 0);
    default:
        return add_block(walk, &unit);
    }
}

static bool close_part(struct walk *walk, struct part *part, bool goes_on)
{
    struct token_codec *codec = codec_of(walk->planner);
    bool closed = lz_close_frame(&codec->lz, &walk->carry->history, goes_on) &&
                  (!part->device_verifies || token_check_output(codec, part->first_frame, part->checksum));
    part->own[CHECK_COUNT] = codec->checks.count - part->own[FIRST_CHECK];
    return closed;
}

static bool is_one_raw_block(enum thaw_format format)
{
    return format == THAW_FORMAT_LZ4_BLOCK || format == THAW_FORMAT_LZ4_SIZED || format == THAW_FORMAT_SNAPPY;
}

__attribute__((flatten)) static bool add_short_item(struct planner *planner, struct slice *slice, struct part *part)
{
    const enum thaw_format format = planner->format;
    const struct item *item = slice->item;
    struct token_codec *codec = codec_of(planner);
    struct token_cursor framing = { 0 };
    struct token_unit start;
    if (!is_one_raw_block(format) || item->dictionary ||
        token_read_unit(format, &framing, (struct token_input){ item->input, item->input_size, true }, &start) !=
            THAW_OK ||
        framing.frame.content_size > item->room)
        return false;
    const uint64_t size = item->input_size - start.size;
    struct remainder rest = {
        item->input + start.size, size, token_output_bound(format, size), true, false, THAW_E_BLOCK
    };
    hold_to_frame(&rest, &framing.frame, 0);
    hold_to(&rest, item->room, THAW_E_NO_ROOM);
    struct token_block block = block_of(&(struct token_unit){ .kind = TOKEN_RAW_BLOCK }, rest);
    struct payload payload = { rest.bytes, 0, block.size };
    if (!may_go_whole(rest) || !token_block_fits(codec, block) ||
        !lz_upload(&codec->lz, &payload, item->input_memory, false))
        return false;

    block.at = payload.at;
    part->content_size = framing.frame.has_content_size ? framing.frame.content_size : UNKNOWN_SIZE;
    part->own[FIRST_CHECK] = codec->checks.count;
    lz_open_part(&codec->lz, part->content_size);
    bool added = lz_open_frame(&codec->lz, window_for(format, framing.frame.content_size), NULL, 0) &&
                 token_add_block(codec, block);
    slice->status = lz_close_frame(&codec->lz, &(struct lz_history){ 0 }, false) && added ? THAW_OK : THAW_E_NO_MEMORY;
    return true;
}

static void seal(struct planner *planner)
{
    if (planner->lz->frames.count > 0)
        token_add_runs(codec_of(planner), planner->plan, planner_add_input_and_output(planner));
}

static struct outcome settle(struct planner *planner, struct slice *slice, const struct part *part, uint32_t generation)
{
    const struct token_codec *codec = codec_of(planner);
    struct token_range range = { part->first_frame, part->frame_count, part->first_block, part->own[FIRST_CHECK],
                                 part->own[CHECK_COUNT] };
    struct outcome outcome = token_outcome(codec, range, generation);
    if (outcome.status == THAW_OK && slice->pauses && !part->ends && own(slice->carry)->cut.awaits_result &&
        !token_block_result(codec, own(slice->carry)->cut.piece, &own(slice->carry)->result))
        return (struct outcome){ THAW_E_DEVICE, .faulty_block = NO_BLOCK };
    return outcome;
}

static bool hash(struct carry *carry, const struct host_check *check, const uint8_t *bytes)
{
    XXH32_state_t *state = &own(carry)->hash;
    if (check->begins && own(carry)->reader.format != THAW_FORMAT_LZ4_JAVA)
        XXH32_reset(state, 0);
    for (uint64_t at = 0, size; at < check->size; at += size)
        XXH32_update(state, bytes + at, size = prefetch_for_hashing(bytes, check->size, at));
    return !check->ends || XXH32_digest(state) == check->expected;
}

static void clear(struct planner *planner)
{
    static const struct token_codec empty;
    codec_of(planner)->kind = token_format_is_lz4(planner->format) ? LZ4_TOKENS : SNAPPY_TOKENS;
    token_rewind(codec_of(planner), &empty);
}

static void free_codec(struct planner *planner)
{
    token_free(codec_of(planner));
}

const struct planner_class token_planner_class = {
    .planner_size = sizeof(struct token_planner),
    .lz_offset = offsetof(struct token_planner, codec.lz),
    .carry_size = sizeof(struct token_carry),
    .carry_zeroed_size = offsetof(struct token_carry, result),
    .clear = clear,
    .free = free_codec,
    .add_short_item = add_short_item,
    .step = step,
    .close_part = close_part,
    .seal = seal,
    .settle = settle,
    .hash = hash,
};
