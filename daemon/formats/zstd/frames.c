/* Walks an item's frames and blocks, as far as one slice goes. */
#include "daemon/formats/zstd/planner.h"

#include "daemon/codecs/zstd_dictionary.h"
#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>

/* XXH64 is serial: four lanes take about 2 ms for this much, which a batch can wait for. */
#define LARGEST_HASHED_ON_DEVICE (4 * MIB)

/* libzstd follows an offset past a small window as long as it still has the bytes, and frames that rely on it exist.
 * A history takes a whole page anyway. */
#define LEAST_REACH ((uint64_t)1 << LZ_PAGE_BITS)
#define TABLE_BYTES_PER_BLOCK 384 /* its rows in every table, and its frame's and slice's */

struct walk {
    struct zstd_planner *planner;
    struct budget *budget;
    struct slice *slice;
    struct item *item;
    struct zstd_carry *carry; /* or NULL */
    struct zstd_cursor cursor;
    struct table_in_force tables[TABLE_COUNT];
    bool part_is_open;
    bool needs_carry, stopped;
    uint32_t capacity;
    bool embedded; /* then the item's input is uploaded already, at input_at */
    uint32_t input_at;
};

static void release_carry(struct decoder_state *state)
{
    struct zstd_carry *carry = CONTAINER_OF(state, struct zstd_carry, carry.state);
    if (carry->carry.history)
        carry->carry.history->release(carry->carry.history);
    free(carry->partial.bytes);
    free(carry);
}

static bool make_carry(struct walk *walk)
{
    walk->carry = calloc(1, sizeof *walk->carry);
    if (!walk->carry)
        return false;
    walk->carry->carry.state.release = release_carry;
    walk->slice->carry = &walk->carry->carry;
    walk->item->state = &walk->carry->carry.state;
    return true;
}

static struct partial_unit *partial_of(const struct walk *walk)
{
    return walk->carry ? &walk->carry->partial : NULL;
}

static enum thaw_status gather_unit(struct walk *walk, uint32_t needed)
{
    return unit_gather(walk->item, partial_of(walk), needed, &walk->stopped);
}

static bool upload_dictionary_tables(struct walk *walk, const struct zstd_dictionary *dictionary)
{
    const uint32_t starts[TABLE_COUNT] = { [ZSTD_LITERAL_LENGTHS] = dictionary->literal_lengths_at,
                                           [ZSTD_OFFSETS] = dictionary->offsets_at,
                                           [ZSTD_MATCH_LENGTHS] = dictionary->match_lengths_at,
                                           [HUFFMAN_TABLE] = dictionary->huffman_at };
    struct payload header = { walk->item->dictionary->base, 0, dictionary->content_at };
    if (!upload(&walk->planner->input, walk->budget, NULL, &header))
        return false;
    for (uint32_t i = 0; i < TABLE_COUNT; i++)
        walk->planner->dictionary_tables[i] = (struct table_in_force){
            dictionary->trained ? header.host + starts[i] : NULL,
            { header.at + starts[i], (uint16_t)min_u64(header.size - starts[i], ZSTD_DESCRIPTION_BYTES),
              (uint16_t)(i < ZSTD_CODES ? ZSTD_DESCRIBED << zstd_mode_shift(i) : 0) },
        };
    return true;
}

static bool adopt_dictionary(struct walk *walk, struct lz_frame *lz_frame, struct zstd_frame *frame)
{
    struct zstd_planner *planner = walk->planner;
    struct memory *memory = walk->item->dictionary;
    const struct zstd_dictionary *dictionary = zstd_dictionary_of(memory);
    if (!lz_adopt_dictionary(&planner->lz, walk->budget, lz_frame, memory, dictionary->content_at) ||
        (planner->dictionary != memory && !upload_dictionary_tables(walk, dictionary)))
        return false;
    planner->dictionary = memory;
    memcpy(frame->repeats, dictionary->repeats, sizeof frame->repeats);
    memcpy(walk->tables, planner->dictionary_tables, sizeof walk->tables);
    return true;
}

static bool adopt_carried_tables(struct walk *walk)
{
    for (size_t i = 0; i < TABLE_COUNT; i++) {
        struct table_in_force *table = &walk->tables[i];
        *table = walk->carry->tables[i];
        struct payload bytes = { table->host, 0, table->description.size };
        if (table->host && !upload_a_copy(&walk->planner->input, walk->budget, &bytes))
            return false;
        table->host = bytes.host;
        table->description.at = bytes.at;
    }
    return true;
}

static void carry_tables(struct walk *walk)
{
    for (size_t i = 0; i < TABLE_COUNT; i++) {
        struct table_in_force *table = &walk->carry->tables[i];
        *table = walk->tables[i];
        if (table->host)
            table->host = memcpy(walk->carry->descriptions[i], table->host, table->description.size);
    }
}

static bool open_part(struct walk *walk)
{
    struct zstd_planner *planner = walk->planner;
    const struct zstd_frame_header *header = &walk->cursor.frame;
    struct lz_frame lz_frame = { .first_span = planner->blocks.count,
                                 .window = (uint32_t)max_u64(header->window, LEAST_REACH) };
    struct zstd_frame frame = { .repeats = ZSTD_INITIAL_REPEATS };
    memset(walk->tables, 0, sizeof walk->tables);
    if (!lz_reserve(&planner->lz) || !VECTOR_RESERVE(planner->frames, 1) || !VECTOR_RESERVE(planner->parts, 1) ||
        (walk->item->dictionary && !adopt_dictionary(walk, &lz_frame, &frame)) ||
        (walk->cursor.frame_has_blocks && !adopt_carried_tables(walk)))
        return false;
    VECTOR_NEXT(planner->lz.frames) = lz_frame;
    VECTOR_NEXT(planner->frames) = frame;
    VECTOR_NEXT(planner->parts) = (struct frame_part){ .content_size = header->content_size,
                                                       .has_content_size = header->has_content_size,
                                                       .begins = !walk->cursor.frame_has_blocks };
    walk->part_is_open = true;
    return true;
}

/* A frame that neither ends nor goes on has been refused, and keeps no history. */
static bool close_part(struct walk *walk, bool ends, bool goes_on)
{
    struct zstd_planner *planner = walk->planner;
    struct lz_frame *lz_frame = &VECTOR_LAST(planner->lz.frames);
    struct zstd_frame *frame = &VECTOR_LAST(planner->frames);
    struct frame_part *part = &VECTOR_LAST(planner->parts);
    walk->part_is_open = false;
    if (lz_frame->span_count == 0) { /* its first block was refused */
        planner->parts.count = planner->frames.count = --planner->lz.frames.count;
        return true;
    }
    part->ends = ends;
    bool is_whole = part->begins && ends,
         checked = walk->cursor.frame.has_checksum && !(walk->item->flags & THAW_NO_CHECK);
    frame->verify = checked && is_whole && (frame->bound <= LARGEST_HASHED_ON_DEVICE || walk->embedded);
    part->host_verifies = checked && !frame->verify;
    walk->needs_carry |= part->host_verifies || !is_whole;
    walk->slice->part_count++;
    lz_close_frame(&planner->lz, frame->bound, goes_on);
    return is_whole || lz_reserve_history(&planner->lz, walk->budget, lz_frame, walk->cursor.frame_bound);
}

static enum thaw_status walk_frame_header(struct walk *walk)
{
    struct zstd_cursor *cursor = &walk->cursor;
    struct unit unit = unit_next(walk->item, partial_of(walk));
    if (unit.size == 0 && cursor->past_first_frame) {
        walk->stopped = true;
        return THAW_OK;
    }
    enum thaw_status status = zstd_read_frame_header(unit.bytes, unit.size, &cursor->frame);
    if (status == THAW_E_TRUNCATED)
        return gather_unit(walk, cursor->frame.size);
    if (status != THAW_OK)
        return status == THAW_E_UNKNOWN_FORMAT && cursor->past_first_frame ? THAW_E_TRAILING_DATA : status;
    unit_pass(walk->item, partial_of(walk), unit, cursor->frame.size);
    cursor->past_first_frame = true;
    if (cursor->frame.skippable) {
        walk->budget->used.blocks++;
        cursor->phase = IN_SKIPPABLE_FRAME;
        cursor->left_to_skip = cursor->frame.content_size;
        return THAW_OK;
    }
    cursor->phase = IN_FRAME;
    cursor->frame_bound = 0;
    cursor->frame_has_blocks = false;
    status = zstd_admit_frame(walk->item, &cursor->frame);
    if (status != THAW_OK || walk->item->feed)
        return status;
    if (cursor->frame.content_size > walk->item->room - cursor->promised)
        return THAW_E_NO_ROOM;
    cursor->promised += cursor->frame.content_size;
    return THAW_OK;
}

static enum thaw_status walk_skippable_frame(struct walk *walk)
{
    enum thaw_status status = unit_skip(walk->item, &walk->cursor.left_to_skip, &walk->stopped);
    if (!walk->stopped)
        walk->cursor.phase = BETWEEN_FRAMES;
    return status;
}

/* How much a block of this bound adds to its part's. */
static uint32_t growth_by(const struct walk *walk, uint32_t bound)
{
    const struct zstd_frame_header *frame = &walk->cursor.frame;
    uint32_t so_far = walk->part_is_open ? VECTOR_LAST(walk->planner->frames).bound : 0;
    return frame->has_content_size ? (uint32_t)min_u64(bound, frame->content_size - so_far) : bound;
}

static void account_for_block(struct walk *walk, uint32_t bound, uint64_t scratch)
{
    struct zstd_frame *frame = &VECTOR_LAST(walk->planner->frames);
    struct lz_frame *lz_frame = &VECTOR_LAST(walk->planner->lz.frames);
    uint32_t growth = growth_by(walk, bound), old_bound = frame->bound;
    uint32_t output = (uint32_t)min_u64(growth, walk->item->room - walk->capacity);
    frame->bound = (uint32_t)min_u64((uint64_t)old_bound + growth, walk->item->room);
    lz_frame->span_count++;
    walk->capacity += output;
    walk->cursor.frame_bound += growth;
    walk->cursor.frame_has_blocks = true;
    walk->cursor.promised += walk->item->feed ? growth : 0;
    walk->budget->used.output += output;
    walk->budget->used.memory += output + scratch + TABLE_BYTES_PER_BLOCK;
    walk->budget->used.blocks++;
    lz_choose_path(lz_frame, walk->budget, old_bound, frame->bound);
}

static enum thaw_status add_block(struct walk *walk, struct unit unit, const struct zstd_block_header *header)
{
    struct zstd_planner *planner = walk->planner;
    struct payload payload = { unit.bytes + ZSTD_BLOCK_HEADER_BYTES,
                               walk->input_at + (uint32_t)walk->item->consumed + ZSTD_BLOCK_HEADER_BYTES,
                               header->payload_size };
    if ((!walk->part_is_open && !open_part(walk)) || !VECTOR_RESERVE(planner->blocks, 1) ||
        !VECTOR_RESERVE(planner->literals_sections, 1) || !VECTOR_RESERVE(planner->sequences_sections, 1) ||
        !(walk->embedded || (unit.is_kept ? upload_a_copy(&planner->input, walk->budget, &payload)
                                          : upload(&planner->input, walk->budget, walk->item->input_memory, &payload))))
        return THAW_E_NO_MEMORY;
    uint32_t bound = header->output_bound, scratch = planner->literal_bytes + planner->sequence_bytes;
    enum thaw_status status =
        zstd_add_block(planner, header, payload, walk->cursor.frame.largest_block, walk->tables, &bound);
    if (status == THAW_OK)
        account_for_block(walk, bound, planner->literal_bytes + planner->sequence_bytes - scratch);
    return status;
}

static enum thaw_status walk_block(struct walk *walk)
{
    struct unit unit = unit_next(walk->item, partial_of(walk));
    struct zstd_block_header header;
    enum thaw_status status = zstd_read_block_header(unit.bytes, unit.size, &walk->cursor.frame, &header);
    if (status != THAW_OK)
        return status == THAW_E_TRUNCATED ? gather_unit(walk, header.size) : status;
    __builtin_prefetch(unit.bytes + header.size);

    /* An item that overflows has failed, so the device may be the one to find out. A stream has to stop short. */
    if (walk->item->feed && growth_by(walk, header.output_bound) > walk->item->room - walk->cursor.promised) {
        walk->item->room_wanted = header.output_bound;
        walk->stopped = true;
        return THAW_OK;
    }
    status = add_block(walk, unit, &header);
    if (status != THAW_OK)
        return status;
    unit_pass(walk->item, partial_of(walk), unit, header.size);
    if (!header.last)
        return THAW_OK;
    if (walk->cursor.frame.has_checksum)
        VECTOR_LAST(walk->planner->frames).checksum =
            (uint32_t)read_le(unit.bytes + header.size - ZSTD_CHECKSUM_BYTES, ZSTD_CHECKSUM_BYTES);
    walk->cursor.phase = BETWEEN_FRAMES;
    return close_part(walk, true, false) ? THAW_OK : THAW_E_NO_MEMORY;
}

static enum thaw_status walk_slice(struct walk *walk)
{
    enum thaw_status status = THAW_OK;
    while (status == THAW_OK && !walk->stopped) {
        enum zstd_phase phase = walk->cursor.phase;
        if (budget_is_spent(walk->budget, phase == IN_FRAME) && walk->item->consumed < walk->item->input_size)
            break;
        status = phase == IN_FRAME         ? walk_block(walk)
                 : phase == BETWEEN_FRAMES ? walk_frame_header(walk)
                                           : walk_skippable_frame(walk);
    }
    return status;
}

static enum thaw_status end_slice(struct walk *walk, enum thaw_status status)
{
    bool was_in_frame = walk->part_is_open;
    if (was_in_frame && !close_part(walk, false, status == THAW_OK))
        return THAW_E_NO_MEMORY;
    if (!walk->carry && (walk->needs_carry || (status == THAW_OK && !walk->stopped)) && !make_carry(walk))
        return THAW_E_NO_MEMORY;
    if (walk->carry) {
        walk->carry->cursor = walk->cursor;
        walk->carry->carry.state.held =
            min_u64(walk->cursor.frame.window, walk->cursor.frame_bound) + ZSTD_LARGEST_BLOCK;
        walk->slice->between_frames = walk->cursor.phase == BETWEEN_FRAMES && walk->carry->partial.size == 0;
        if (was_in_frame)
            carry_tables(walk);
    }
    if (walk->item->feed)
        walk->item->feed->past_first_frame = walk->cursor.past_first_frame;
    return status;
}

void zstd_add_slice(struct planner *base, struct budget *budget, struct slice *slice)
{
    struct zstd_planner *planner = CONTAINER_OF(base, struct zstd_planner, planner);
    struct item *item = slice->item;
    struct walk walk = { .planner = planner, .budget = budget, .slice = slice, .item = item };
    uint32_t first_block = planner->blocks.count;
    slice->first_part = planner->parts.count;
    slice->out = planner->output_bytes;
    if (slice->carry) {
        walk.carry = CONTAINER_OF(slice->carry, struct zstd_carry, carry);
        walk.cursor = walk.carry->cursor;
        walk.cursor.promised = item->started ? walk.cursor.promised : 0;
    } else if (item->feed) {
        walk.cursor.past_first_frame = item->feed->past_first_frame;
    }

    bool ready = VECTOR_RESERVE(planner->slices, 1) && (walk.carry || !item->feed || make_carry(&walk));
    slice->status = ready ? end_slice(&walk, walk_slice(&walk)) : THAW_E_NO_MEMORY;
    slice->last = walk.stopped || slice->status != THAW_OK;
    slice->hands_over = slice->last && slice->status == THAW_OK;
    if (slice->status == THAW_E_NO_MEMORY)
        walk.capacity = 0; /* its tables may lack pages, and without room its frames are not executed */
    if (planner->blocks.count > first_block)
        VECTOR_NEXT(planner->slices) =
            (struct zstd_slice){ first_block, planner->blocks.count - first_block, slice->out, walk.capacity };
    planner->output_bytes += walk.capacity;
}

enum thaw_status zstd_add_blocks(struct zstd_planner *planner, struct budget *budget, struct item *item,
                                 const struct zstd_frame_header *frame, uint32_t blocks_at)
{
    struct slice slice = { .item = item };
    struct walk walk = { .planner = planner,
                         .budget = budget,
                         .slice = &slice,
                         .item = item,
                         .cursor = { .phase = IN_FRAME, .frame = *frame },
                         .embedded = true,
                         .input_at = blocks_at };
    uint32_t first_block = planner->blocks.count;
    enum thaw_status status = VECTOR_RESERVE(planner->slices, 1) ? zstd_admit_frame(item, frame) : THAW_E_NO_MEMORY;
    while (status == THAW_OK && walk.cursor.phase == IN_FRAME)
        status = planner->blocks.count - first_block < LZ_MOST_SPANS ? walk_block(&walk) : THAW_E_LONG_BITSTREAM;
    if (status != THAW_OK)
        return status;
    VECTOR_NEXT(planner->slices) =
        (struct zstd_slice){ first_block, planner->blocks.count - first_block, planner->output_bytes, walk.capacity };
    planner->output_bytes += walk.capacity;
    if (item->consumed < item->input_size)
        return THAW_E_TRAILING_DATA;
    return walk.capacity == frame->content_size ? THAW_OK : THAW_E_CONTENT_SIZE;
}
