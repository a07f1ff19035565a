/* Walks an item's members, as far as one slice goes. */
#include "daemon/formats/deflate/planner.h"

#include "daemon/formats/format.h"

#include <stdlib.h>
#include <string.h>

#define LARGEST_PART (16 * MIB)
#define LEAST_PART_COST (4 * KIB) /* building its codes takes as long as this much output */
#define TABLE_BYTES_PER_PART 192
#define TABLE_BYTES_PER_SPAN (sizeof(struct lz_span) + sizeof(struct deflate_sum))
#define MEMORY_PER_BYTE 10 /* at most: input, output, literals, sequences and cells */
#define PAGE_BYTES ((uint64_t)1 << LZ_PAGE_BITS)

/* Histories are not in the arena, but counting each a few times keeps many batches' worth of them within reach. */
#define MEMORY_PER_HISTORY (4 * PAGE_BYTES)

/* Where no trailer gives the size. */
#define GENEROUS_RATIO 16
#define GENEROUS_ROOM MIB

/* An open part gets a few times what the one before it used, so that little is uploaded or set aside in vain. */
#define GROWTH 4
#define LEAST_OPEN_INPUT (64 * KIB)
#define OPEN_RATIO 6

struct walk {
    struct deflate_planner *planner;
    struct budget *budget;
    struct slice *slice;
    struct item *item;
    struct deflate_carry *carry; /* or NULL */
    struct deflate_cursor cursor;
    uint64_t stated_end; /* of this member in the item's input, by its header; or 0 */
    bool pauses, stopped;
};

static void release_carry(struct decoder_state *state)
{
    struct deflate_carry *carry = CONTAINER_OF(state, struct deflate_carry, carry.state);
    if (carry->carry.history)
        carry->carry.history->release(carry->carry.history);
    cursor_free(&carry->cursor.input);
    free(carry);
}

struct deflate_carry *deflate_carry_new(struct item *item)
{
    struct deflate_carry *carry = calloc(1, sizeof *carry);
    if (!carry)
        return NULL;
    carry->carry.state = (struct decoder_state){ .release = release_carry, .held = sizeof *carry };
    item->state = &carry->carry.state;
    return carry;
}

static bool have_carry(struct walk *walk)
{
    if (!walk->carry && (walk->carry = deflate_carry_new(walk->item)))
        walk->slice->carry = &walk->carry->carry;
    return walk->carry;
}

static uint64_t input_left(const struct walk *walk)
{
    return walk->item->input_size - walk->item->consumed;
}

static uint64_t room_left(const struct walk *walk)
{
    return walk->item->room - walk->cursor.promised;
}

/* For the next part's input, and for its output. The batch has room for one full span past its budget. */
static uint64_t largest_part(const struct walk *walk)
{
    const struct budget *budget = walk->budget;
    uint64_t limit = budget->limit.memory + budget->limit.memory / 8;
    uint64_t affordable = (limit - min_u64(limit, budget->used.memory)) / MEMORY_PER_BYTE;
    return max_u64(min_u64(min_u64(affordable, budget->limit.output), LARGEST_PART), DEFLATE_LARGEST_SPAN);
}

static uint32_t checksum_kind(const struct walk *walk)
{
    enum thaw_format format = walk->cursor.wrapper.format;
    if (!checksum_is_wanted(format, walk->item))
        return DEFLATE_NO_CHECKSUM;
    return format == THAW_FORMAT_GZIP ? DEFLATE_CRC32 : DEFLATE_ADLER32;
}

/* A flood of empty blocks has no output and is not free, so a part counts for its input if that is more. */
static void account_for_part(struct walk *walk, const struct deflate_part *part, struct lz_frame *frame)
{
    struct deflate_planner *planner = walk->planner;
    struct load *used = &walk->budget->used;
    uint64_t bits = (uint64_t)part->in_size * 8, literal_bytes = min_u64(part->capacity, bits);
    uint64_t sequence_bytes =
        min_u64(part->capacity / DEFLATE_SHORTEST_MATCH, bits / DEFLATE_LEAST_MATCH_BITS) * LZ_SEQUENCE_BYTES;
    planner->literal_bytes += literal_bytes;
    planner->sequence_bytes += sequence_bytes;
    planner->output_bytes += part->capacity;
    planner->span_count += frame->span_count;
    walk->cursor.promised += part->capacity;
    walk->slice->part_count++;
    used->output += max_u64(max_u64(part->capacity, part->in_size), LEAST_PART_COST);
    used->memory += part->capacity + literal_bytes + sequence_bytes + TABLE_BYTES_PER_PART +
                    frame->span_count * TABLE_BYTES_PER_SPAN;
    used->blocks += frame->span_count;
    lz_choose_path(frame, walk->budget, 0, part->capacity);
    lz_close_frame(&planner->lz, part->capacity, part->checkpoint != DEFLATE_NO_CHECKPOINT);
}

/* The part comes with its input, its capacity and where it resumes. Nothing is added without memory. */
static bool add_part(struct walk *walk, struct deflate_part part, struct member_part member)
{
    struct deflate_planner *planner = walk->planner;
    const struct memory *dictionary = walk->item->dictionary;
    struct lz_frame frame = { .first_span = planner->span_count,
                              .span_count = deflate_spans_for(part.capacity),
                              .window = DEFLATE_WINDOW };
    member.input_at = walk->item->consumed;
    member.uses_dictionary = walk->cursor.wrapper.uses_dictionary;
    member.has_all_the_room = part.capacity == room_left(walk);
    if (!lz_reserve(&planner->lz) || !VECTOR_RESERVE(planner->parts, 1) || !VECTOR_RESERVE(planner->members, 1) ||
        (member.uses_dictionary &&
         !lz_adopt_dictionary(&planner->lz, walk->budget, &frame, dictionary, dictionary_window_at(dictionary))) ||
        (walk->cursor.is_open && !lz_reserve_history(&planner->lz, walk->budget, &frame, DEFLATE_WINDOW)))
        return false;
    part.out = planner->output_bytes;
    part.literals = planner->literal_bytes;
    part.sequences = planner->sequence_bytes;
    part.checksum = (uint16_t)checksum_kind(walk);
    VECTOR_NEXT(planner->parts) = part;
    VECTOR_NEXT(planner->members) = member;
    VECTOR_NEXT(planner->lz.frames) = frame;
    account_for_part(walk, &part, &VECTOR_LAST(planner->lz.frames));
    return true;
}

static bool upload_input(struct walk *walk, uint64_t size, struct payload *payload)
{
    *payload = (struct payload){ walk->item->input + walk->item->consumed, 0, (uint32_t)size };
    return upload(&walk->planner->uploads, walk->budget, walk->item->input_memory, payload);
}

static enum thaw_status add_open_part(struct walk *walk)
{
    struct deflate_planner *planner = walk->planner;
    if (!have_carry(walk) || !VECTOR_RESERVE(planner->checkpoints, 1))
        return THAW_E_NO_MEMORY;
    const struct open_member *open = &walk->carry->open;
    uint64_t largest = largest_part(walk), reach = max_u64((uint64_t)open->last_input * GROWTH, LEAST_OPEN_INPUT);
    uint64_t size = min_u64(min_u64(input_left(walk), reach), min_u64(largest, LARGEST_WHOLE_INPUT));
    struct payload kept = { open->kept, 0, open->kept_size }, fresh;
    if ((kept.size > 0 && !upload_a_copy(&planner->uploads, walk->budget, &kept)) || !upload_input(walk, size, &fresh))
        return THAW_E_NO_MEMORY;

    size += kept.size; /* uploads follow one another without a gap */
    uint64_t wanted = max_u64(max_u64((uint64_t)open->last_output * GROWTH, size * OPEN_RATIO), DEFLATE_LARGEST_SPAN);
    uint64_t capacity = min_u64(min_u64(wanted, size * DEFLATE_GREATEST_RATIO), min_u64(largest, room_left(walk)));
    struct deflate_part part = { .in = fresh.at - kept.size,
                                 .in_size = (uint32_t)size,
                                 .capacity = (uint32_t)capacity,
                                 .checkpoint = planner->checkpoints.count,
                                 .first_bit = (uint16_t)open->first_bit };
    walk->cursor.is_open = walk->pauses = true;
    if (!add_part(walk, part, (struct member_part){ 0 }))
        return THAW_E_NO_MEMORY;
    VECTOR_NEXT(planner->checkpoints) = open->checkpoint;
    walk->budget->used.memory += MEMORY_PER_HISTORY;
    walk->carry->carry.state.held = sizeof *walk->carry + PAGE_BYTES;
    return THAW_OK;
}

/* The size of the body and the trailer, or 0 for no guess. */
static uint64_t guess_rest_of_member(struct walk *walk)
{
    struct deflate_cursor *cursor = &walk->cursor;
    const struct item *item = walk->item;
    if (walk->stated_end > item->consumed + GZIP_TRAILER_BYTES && walk->stated_end <= item->input_size) {
        cursor->guesses_left -= cursor->was_misled;
        return walk->stated_end - item->consumed;
    }
    if (cursor->searches && cursor->wrapper.format == THAW_FORMAT_GZIP) {
        uint64_t size = gzip_guess_rest_of_member(item->input + item->consumed, input_left(walk));
        cursor->guesses_left--;
        if (size > 0)
            return size;
    }
    bool may_be_all = !item->more_input && input_left(walk) > trailer_size(cursor->wrapper.format);
    return may_be_all && input_left(walk) <= LARGEST_WHOLE_INPUT ? input_left(walk) : 0;
}

static uint64_t guess_output(enum thaw_format format, uint64_t body_size, const uint8_t *trailer)
{
    uint64_t guess = format == THAW_FORMAT_GZIP
                         ? read_le(trailer + GZIP_TRAILER_BYTES - GZIP_SIZE_BYTES, GZIP_SIZE_BYTES)
                         : max_u64(body_size * GENEROUS_RATIO, GENEROUS_ROOM);
    return min_u64(guess, body_size * DEFLATE_GREATEST_RATIO);
}

static enum thaw_status walk_body(struct walk *walk)
{
    struct item *item = walk->item;
    enum thaw_format format = walk->cursor.wrapper.format;
    uint64_t rest = walk->cursor.is_open ? 0 : guess_rest_of_member(walk);
    if (rest == 0)
        return add_open_part(walk);

    struct member_part member = { 0 };
    uint64_t size = rest - trailer_size(format);
    memcpy(member.trailer, item->input + item->consumed + size, trailer_size(format));
    uint64_t output = guess_output(format, size, member.trailer), capacity = min_u64(output, room_left(walk));
    bool cannot_fit = format == THAW_FORMAT_GZIP && output > capacity && (item->feed || rest < input_left(walk));
    if (cannot_fit || max_u64(size, capacity) > largest_part(walk))
        return add_open_part(walk);

    struct payload body;
    if (!upload_input(walk, size, &body))
        return THAW_E_NO_MEMORY;
    struct deflate_part part = {
        .in = body.at, .in_size = body.size, .capacity = (uint32_t)capacity, .checkpoint = DEFLATE_NO_CHECKPOINT
    };
    if (!add_part(walk, part, member))
        return THAW_E_NO_MEMORY;
    item->consumed += rest;
    walk->cursor.wrapper = (struct wrapper){ .format = format };
    return THAW_OK;
}

static enum thaw_status walk_wrapper(struct walk *walk)
{
    struct item *item = walk->item;
    struct wrapper *wrapper = &walk->cursor.wrapper;
    const uint8_t *bytes = item->input + item->consumed;
    uint64_t before = item->consumed, size = input_left(walk);
    bool at_header = wrapper->format == THAW_FORMAT_GZIP && wrapper->phase == BETWEEN_MEMBERS &&
                     cursor_is_clear(&walk->cursor.input);
    uint64_t stated = at_header ? gzip_stated_member_size(bytes, size) : 0;
    walk->stated_end = stated ? before + stated : 0;
    __builtin_prefetch(bytes + min_u64(stated, size));

    bool ends_member = wrapper->phase == IN_TRAILER;
    enum thaw_status status = wrapper_read(wrapper, &walk->cursor.input);
    walk->slice->frames += ends_member && status == THAW_OK;
    if (item->consumed - before >= KIB)
        walk->budget->used.output += item->consumed - before;
    return status;
}

static enum thaw_status walk_slice(struct walk *walk)
{
    enum thaw_status status = THAW_OK;
    while (status == THAW_OK && !walk->pauses) {
        walk->stopped = walk->cursor.wrapper.phase == BETWEEN_MEMBERS && cursor_is_at_end(&walk->cursor.input);
        if (walk->stopped)
            break;
        if (walk->cursor.wrapper.phase == IN_BODY)
            status = input_left(walk) > 0 ? walk_body(walk) : THAW_E_TRUNCATED;
        else if (walk->cursor.searches && walk->cursor.guesses_left == 0)
            walk->pauses = true;
        else if (budget_is_spent(walk->budget, false))
            break;
        else
            status = walk_wrapper(walk);
    }
    walk->stopped |= status == THAW_E_TRUNCATED;
    return status == THAW_E_TRUNCATED && walk->item->more_input ? THAW_OK : status;
}

/* A slice that seems to end the item pauses too, since a guess before it may turn out wrong. */
static void end_slice(struct walk *walk, enum thaw_status status)
{
    struct slice *slice = walk->slice;
    bool ends = walk->stopped || status != THAW_OK;
    if ((!ends || walk->item->feed) && !have_carry(walk))
        status = THAW_E_NO_MEMORY;
    slice->status = status;
    slice->last = ends || status != THAW_OK;
    if (!walk->carry) {
        cursor_free(&walk->cursor.input);
        return;
    }
    slice->pauses = slice->last || walk->pauses;
    slice->between_frames = walk->cursor.wrapper.phase == BETWEEN_MEMBERS && cursor_is_clear(&walk->cursor.input);
    walk->carry->cursor = walk->cursor;
}

void deflate_add_slice(struct planner *base, struct budget *budget, struct slice *slice)
{
    struct deflate_planner *planner = CONTAINER_OF(base, struct deflate_planner, planner);
    struct item *item = slice->item;
    struct walk walk = {
        .planner = planner, .budget = budget, .slice = slice, .item = item, .carry = deflate_carry_of(slice)
    };
    slice->first_part = planner->parts.count;
    slice->out = planner->output_bytes;
    if (walk.carry) {
        walk.cursor = walk.carry->cursor;
        walk.cursor.promised = item->started ? walk.cursor.promised : 0;
        walk.pauses = atomic_load(&walk.carry->misled);
    } else {
        walk.cursor.wrapper.format = formats[slice->format]->id;
    }
    cursor_attach(&walk.cursor.input, item);
    end_slice(&walk, walk_slice(&walk));
}
