/* Fits one block into the batch: whole if it can, and else a piece of it. Its tokens are the kernels' to read. */
#include "daemon/formats/tokens/planner.h"

#include "lib/base/bytes.h"

#define LARGEST_WHOLE_INPUT (12 * MIB) /* more than a legacy frame's blocks have */
#define LARGEST_OUTPUT (16 * MIB)      /* of a whole block or a piece */
#define ALWAYS_FITS (3 * MIB / 2)      /* of memory: a batch leaves more than this for its last block */
#define TABLE_BYTES_PER_BLOCK 320      /* its rows in every table but the spans, and its chain's and slice's */
#define SMALLEST_PIECE (4 * KIB)
#define NO_END UINT64_MAX

/* What is left of a block, before it is held to what a batch takes. */
struct remainder {
    const uint8_t *bytes;
    uint64_t size, bound;
    bool ends; /* with these bytes */
    enum thaw_status if_full;
};

static uint64_t scratch_of(const struct token_block *block)
{
    return (uint64_t)block->record_quota * LZ_SEQUENCE_BYTES + block->span_quota * sizeof(struct lz_span) +
           TABLE_BYTES_PER_BLOCK;
}

static bool fits_in_batch(const struct token_walk *walk, struct token_block block)
{
    const struct budget *budget = walk->budget;
    token_set_quotas(walk->planner->format, &block);
    uint64_t memory = block.size + scratch_of(&block) + (uint64_t)block.bound * (1 + LZ_CELL_BYTES) +
                      (uint64_t)LZ_CHASE_TILE * (1 + LZ_CELL_BYTES);
    return memory <= ALWAYS_FITS || budget->used.memory + memory <= budget_most_memory(budget);
}

static void hold_to(struct remainder *rest, uint64_t bound, enum thaw_status if_full)
{
    if (bound < rest->bound) {
        rest->bound = bound;
        rest->if_full = if_full;
    }
}

static struct remainder remainder_of(const struct token_walk *walk, const struct token_unit *header, struct view unit)
{
    const struct token_position *position = walk->position;
    const struct token_frame *frame = &position->reader.framing.frame;
    const struct cut_block *cut = &position->cut;
    struct remainder rest = { unit.bytes, unit.size, NO_END, !walk->item->more_input, THAW_E_BLOCK };
    if (header->kind == TOKEN_BLOCK) {
        uint64_t done = min_u64(cut->consumed, header->payload_size); /* the client may have rewritten the header */
        rest = (struct remainder){ unit.bytes + header->payload_at + done, header->payload_size - done,
                                   header->bound - min_u64(cut->produced, header->bound), true,
                                   header->exact ? THAW_E_CONTENT_SIZE : THAW_E_BLOCK };
    } else if (rest.ends && !cut->is_open) {
        rest.bound = token_output_bound(walk->planner->format, rest.size);
    }
    if (frame->has_content_size)
        hold_to(&rest, frame->content_size - min_u64(cut->produced, frame->content_size), THAW_E_CONTENT_SIZE);
    if (!walk->item->feed)
        hold_to(&rest, walk->item->room - position->landed, THAW_E_NO_ROOM);
    return rest;
}

/* How much a block of this bound adds to its part's. */
static uint64_t growth_by(const struct token_walk *walk, uint64_t bound)
{
    const struct token_frame *frame = &walk->position->reader.framing.frame;
    uint32_t so_far = walk->part_is_open ? VECTOR_LAST(walk->planner->parts).bound : 0;
    return frame->has_content_size ? min_u64(bound, frame->content_size - so_far) : bound;
}

static void account_for_block(struct token_walk *walk, struct token_block *block)
{
    struct token_planner *planner = walk->planner;
    struct lz_frame *chain = &VECTOR_LAST(planner->lz.frames);
    struct token_part *part = &VECTOR_LAST(planner->parts);
    uint32_t growth = (uint32_t)growth_by(walk, block->bound),
             old_bound = chain->span_count ? block[-1].chain_bound : 0;
    uint32_t output = (uint32_t)min_u64(growth, walk->item->room - walk->capacity);
    part->bound += growth;
    walk->capacity += output;
    block->chain_bound = (uint32_t)min_u64((uint64_t)old_bound + block->bound, min_u64(part->bound, walk->capacity));
    walk->position->chain_bound += block->chain_bound - old_bound;
    walk->position->promised += walk->item->feed ? growth : 0;
    chain->span_count += block->span_quota;
    planner->spans += block->span_quota;
    planner->records += block->record_quota;
    walk->budget->used.output += output;
    walk->budget->used.memory += output + scratch_of(block);
    walk->budget->used.blocks += block->span_quota;
    lz_choose_path(chain, walk->budget, old_bound, block->chain_bound);
}

/* The block has its size, bound, flags, statuses and state. */
static bool add_to_tables(struct token_walk *walk, struct token_block block, const uint8_t *bytes, bool is_kept)
{
    struct token_planner *planner = walk->planner;
    struct payload payload = { bytes, 0, block.size };
    if (!VECTOR_RESERVE(planner->blocks, 1) || !VECTOR_RESERVE(planner->checks, 1) ||
        !(is_kept ? upload_a_copy(&planner->input, walk->budget, &payload)
                  : upload(&planner->input, walk->budget, walk->item->input_memory, &payload)) ||
        !token_open_part(walk) || !token_open_chain(walk, walk->position->cut.is_open))
        return false;
    planner->rounds = (uint32_t)max_u64(planner->rounds, token_set_quotas(planner->format, &block));
    block.at = payload.at;
    block.first_record = planner->records;
    block.first_span = planner->spans;
    block.chain = planner->lz.frames.count - 1;
    VECTOR_NEXT(planner->blocks) = block;
    account_for_block(walk, &VECTOR_LAST(planner->blocks));
    return true;
}

static struct token_block block_of(const struct token_walk *walk, const struct token_unit *header,
                                   struct remainder rest)
{
    return (struct token_block){
        .size = (uint32_t)rest.size,
        .bound = (uint32_t)rest.bound,
        .round_size = token_round_size(walk->budget),
        .flags = (header->stored ? TOKEN_STORED : 0) | (rest.ends ? 0 : TOKEN_GOES_ON),
        .if_full = (uint8_t)rest.if_full,
        .if_cut = header->kind == TOKEN_RAW_BLOCK ? THAW_E_TRUNCATED : THAW_E_SEQUENCES,
        .state.literals = header->stored ? header->payload_size : 0,
    };
}

static bool checks_blocks(const struct token_walk *walk)
{
    return walk->position->reader.framing.frame.has_block_checksums && !(walk->item->flags & THAW_NO_CHECK);
}

static enum thaw_status add_whole(struct token_walk *walk, const struct token_unit *header, struct view unit,
                                  struct remainder rest)
{
    struct token_planner *planner = walk->planner;
    struct token_reader *reader = &walk->position->reader;
    struct token_block block = block_of(walk, header, rest);
    block.flags |= header->exact ? TOKEN_EXACT : 0;
    if (!add_to_tables(walk, block, rest.bytes, unit.is_kept))
        return THAW_E_NO_MEMORY;
    block = VECTOR_LAST(planner->blocks);
    if (checks_blocks(walk))
        VECTOR_NEXT(planner->checks) =
            token_format_is_lz4(planner->format)
                ? (struct token_check){ true, block.at, block.at + block.size, header->checksum }
                : (struct token_check){ false, block.chain, block.chain + 1, header->checksum };
    cursor_pass(&walk->position->cursor, header->kind == TOKEN_BLOCK ? header->size : block.size);
    if (header->kind == TOKEN_RAW_BLOCK)
        reader->framing.phase = TOKEN_AFTER_RAW_BLOCK;
    return reader->framing.frame.linked || token_close_chain(walk, false) ? THAW_OK : THAW_E_NO_MEMORY;
}

static void cut_to(struct remainder *rest, uint64_t size)
{
    rest->ends &= rest->size <= size;
    rest->size = min_u64(rest->size, size);
}

/* A piece has no more input than its output is likely to use, and no more room than its input is. */
static struct remainder piece_of(const struct token_walk *walk, const struct token_unit *header, struct remainder rest)
{
    if (walk->item->feed)
        hold_to(&rest, walk->item->room - walk->position->promised, THAW_OK);
    hold_to(&rest, min_u64(max_u64(token_output_bound(walk->planner->format, rest.size), MIB), LARGEST_OUTPUT),
            THAW_OK);
    cut_to(&rest, min_u64(rest.bound + SMALLEST_PIECE, TOKEN_LONGEST_ROUND));
    while (!fits_in_batch(walk, block_of(walk, header, rest))) {
        hold_to(&rest, rest.bound / 2, THAW_OK);
        cut_to(&rest, rest.bound + SMALLEST_PIECE);
    }
    return rest;
}

/* No batch holds all of a cut block, so the host hashes it. Only LZ4 has such blocks with checksums. */
static uint32_t checksum_of(struct remainder block)
{
    XXH32_state_t hash;
    XXH32_reset(&hash, 0);
    XXH32_update(&hash, block.bytes, block.size);
    return XXH32_digest(&hash);
}

static enum thaw_status add_piece(struct token_walk *walk, const struct token_unit *header, struct view unit,
                                  struct remainder rest)
{
    struct cut_block *cut = &walk->position->cut;
    struct token_block block = block_of(walk, header, piece_of(walk, header, rest));
    if (cut->is_open)
        block.state = cut->state;
    else if (checks_blocks(walk) && checksum_of(rest) != header->checksum)
        return THAW_E_CHECKSUM;
    cut->is_open = true;
    cut->left = rest.ends ? rest.size : NO_END;
    walk->slice->pauses = walk->planner->has_pieces = true;
    return add_to_tables(walk, block, rest.bytes, unit.is_kept) ? THAW_OK : THAW_E_NO_MEMORY;
}

static bool has_more_to_give(const struct cut_block *cut, uint64_t input)
{
    return cut->state.match > 0 || (cut->state.literals > 0 && input > 0);
}

/* An item that overflows has failed, so the device may be the one to find out. A stream has to stop short. */
static bool stream_has_to_wait(struct token_walk *walk, const struct token_unit *header, struct remainder rest)
{
    const struct cut_block *cut = &walk->position->cut;
    uint64_t room = walk->item->room - walk->position->promised;
    if (header->kind == TOKEN_BLOCK && !cut->is_open && growth_by(walk, rest.bound) > room)
        walk->item->room_wanted = rest.bound;
    else if (has_more_to_give(cut, rest.size) && room == 0 && rest.bound > 0)
        walk->item->room_wanted = 1;
    return walk->item->room_wanted > 0 || (rest.size == 0 && !rest.ends && !has_more_to_give(cut, 0));
}

static bool can_be_whole(const struct token_walk *walk, struct remainder rest)
{
    const struct token_position *position = walk->position;
    return !position->cut.is_open && rest.ends && rest.size <= LARGEST_WHOLE_INPUT && rest.bound <= LARGEST_OUTPUT &&
           (!walk->item->feed || growth_by(walk, rest.bound) <= walk->item->room - position->promised);
}

static void finish_cut_block(struct token_walk *walk, const struct token_unit *header)
{
    struct token_reader *reader = &walk->position->reader;
    walk->position->cut = (struct cut_block){ 0 };
    cursor_pass(&walk->position->cursor, header->size);
    if (header->kind == TOKEN_RAW_BLOCK)
        reader->framing.phase = TOKEN_AFTER_RAW_BLOCK;
    token_close_chain(walk, reader->framing.frame.linked);
}

enum thaw_status token_add_block(struct token_walk *walk, const struct token_unit *header, struct view unit)
{
    const struct cut_block *cut = &walk->position->cut;
    if (cut->is_open && cut->is_done) {
        finish_cut_block(walk, header);
        return THAW_OK;
    }
    __builtin_prefetch(unit.bytes + header->size);
    struct remainder rest = remainder_of(walk, header, unit);
    if (header->exact && !cut->is_open && rest.bound < header->bound)
        return rest.if_full;
    walk->stopped = walk->item->feed && stream_has_to_wait(walk, header, rest);
    if (walk->stopped)
        return THAW_OK;
    if (!can_be_whole(walk, rest))
        return add_piece(walk, header, unit, rest);
    if (fits_in_batch(walk, block_of(walk, header, rest)))
        return add_whole(walk, header, unit, rest);
    walk->is_full = walk->planner->blocks.count > walk->first_block;
    return walk->is_full ? THAW_OK : add_piece(walk, header, unit, rest);
}

void token_take_answer(struct token_walk *walk, const struct token_result *answer)
{
    struct token_position *position = walk->position;
    struct cut_block *cut = &position->cut;
    if (position->reader.framing.phase == TOKEN_IN_RAW_BLOCK)
        cursor_pass(&position->cursor, answer->consumed);
    cut->consumed += answer->consumed;
    cut->produced += answer->size;
    cut->state = answer->state;
    cut->is_done = answer->consumed == cut->left && !answer->state.literals && !answer->state.match;
    position->landed = walk->item->size;
    if (walk->item->feed)
        position->promised = walk->item->size;
}
