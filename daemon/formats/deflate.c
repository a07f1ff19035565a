/* gzip, zlib and raw Deflate.
 *
 * Only decoding finds where a member ends. For an item the planner guesses it, and sends many members at once, each as
 * one whole part. An item with a wrong guess is decoded again from its start, with fewer guesses. Without a guess, a
 * member goes as open parts, each of which needs the results of the one before. */
#include "daemon/codecs/deflate.h"
#include "daemon/formats/deflate_wrapper.h"
#include "daemon/formats/format.h"
#include "daemon/formats/slice.h"

#include <libdeflate.h>
#include <string.h>

#define LARGEST_WHOLE_INPUT (3 * MIB / 2) /* about what a GPU parses in one dispatch */
#define LARGEST_PART (16 * MIB)
#define MEMORY_PER_BYTE 10 /* at most: input, output, literals, sequences and cells */

/* Histories are not in the arena, but counting each a few times keeps many batches' worth of them within reach. */
#define MEMORY_PER_HISTORY ((uint64_t)4 << LZ_PAGE_BITS)

/* Where no trailer gives the size. */
#define GENEROUS_RATIO 16
#define GENEROUS_ROOM MIB

/* An open part gets a few times what the one before it used, so that little is uploaded or set aside in vain. */
#define GROWTH 4
#define LEAST_OPEN_INPUT (64 * KIB)
#define OPEN_RATIO 6

#define SAMPLE_LEVEL 6

/* One work-group parses a member, at about the pace of one core. */
#define SERIAL_NS_PER_INPUT_BYTE 8

/* A part's own fields. */
enum {
    STATED_SIZE,
    HAS_ALL_THE_ROOM
};

/* Where an open member stands. Zero at its start. */
struct open_member {
    bool is_open, awaits_result, had_all_the_input, had_all_the_room;
    uint32_t first_bit;
    uint32_t last_input, last_output; /* of the part before, which the next one's sizes go by */
};

struct deflate_carry {
    struct carry carry;
    struct wrapper wrapper;
    uint64_t stated_end; /* of this member in the item's input, by its header; or 0 */
    struct open_member open;

    /* From settling an open part. */
    struct member_sum sum;
    struct deflate_stop stop;
    struct deflate_checkpoint checkpoint;
};

struct deflate_planner {
    struct planner planner;
    struct deflate_codec codec;
};

static struct deflate_codec *codec_of(struct planner *planner)
{
    return &CONTAINER_OF(planner, struct deflate_planner, planner)->codec;
}

static struct deflate_carry *own(struct carry *carry)
{
    return CONTAINER_OF(carry, struct deflate_carry, carry);
}

/* For the next part's input, and for its output. The batch has room for one full span past its budget. */
static uint64_t largest_part(const struct budget *budget)
{
    uint64_t affordable = budget_memory_left(budget) / MEMORY_PER_BYTE;
    return max_u64(min_u64(min_u64(affordable, budget->limit.output), LARGEST_PART), DEFLATE_LARGEST_SPAN);
}

static uint16_t checksum_kind(const struct walk *walk)
{
    if (!checksum_is_wanted(walk->planner->format, walk->item))
        return DEFLATE_NO_CHECKSUM;
    return walk->planner->format == THAW_FORMAT_ZLIB ? DEFLATE_ADLER32 : DEFLATE_CRC32;
}

/* Gives the codec this many bytes from the cursor on, kept ones first. Uploads follow one another without a gap. */
static bool add_part(struct walk *walk, uint64_t size, uint64_t capacity, const struct deflate_checkpoint *from)
{
    struct deflate_carry *carry = own(walk->carry);
    struct lz_tables *lz = walk->planner->lz;
    struct item *item = walk->item;
    struct memory *dictionary = carry->wrapper.uses_dictionary ? item->dictionary : NULL;
    struct payload kept = { cursor_view(walk->cursor).bytes, 0, (uint32_t)walk->cursor->kept_size };
    struct payload fresh = { item->input + item->consumed, 0, (uint32_t)size - kept.size };
    if (!walk_open_part(walk) || !walk_reserve_block(walk) || (kept.size > 0 && !lz_upload(lz, &kept, NULL, true)) ||
        !lz_upload(lz, &fresh, item->input_memory, false) ||
        !lz_open_frame(lz, DEFLATE_WINDOW, dictionary, dictionary ? dictionary_window_at(dictionary) : 0))
        return false;
    struct deflate_part part = { .in = fresh.at - kept.size,
                                 .in_size = (uint32_t)size,
                                 .capacity = (uint32_t)capacity,
                                 .first_bit = (uint16_t)carry->open.first_bit,
                                 .checksum = checksum_kind(walk) };
    if (!deflate_add_part(codec_of(walk->planner), part, from))
        return false;
    walk_note_block(walk);
    return true;
}

static struct step add_open_part(struct walk *walk)
{
    static const struct deflate_checkpoint start;
    struct deflate_carry *carry = own(walk->carry);
    struct open_member *open = &carry->open;
    uint64_t largest = largest_part(walk->budget), left = cursor_left(walk->cursor);
    uint64_t reach = max_u64((uint64_t)open->last_input * GROWTH, LEAST_OPEN_INPUT);
    uint64_t size = min_u64(min_u64(left, reach), min_u64(largest, LARGEST_WHOLE_INPUT));
    uint64_t wanted = max_u64(max_u64((uint64_t)open->last_output * GROWTH, size * OPEN_RATIO), DEFLATE_LARGEST_SPAN);
    uint64_t capacity = min_u64(min_u64(wanted, size * DEFLATE_GREATEST_RATIO), min_u64(largest, walk_room(walk)));
    if (left == walk->cursor->kept_size && (left == 0 || open->had_all_the_input))
        return step_of(STEP_NEEDS_INPUT, left + 1);
    open->had_all_the_input = size == left;
    open->had_all_the_room = capacity == walk_room(walk);
    if (!add_part(walk, size, capacity, open->is_open ? &carry->checkpoint : &start))
        return step_with(THAW_E_NO_MEMORY);
    open->is_open = open->awaits_result = true;
    walk->budget->used.memory += MEMORY_PER_HISTORY;
    return step_of(STEP_NEEDS_RESULTS, 0);
}

static struct step take_result(struct walk *walk)
{
    struct deflate_carry *carry = own(walk->carry);
    struct open_member *open = &carry->open;
    struct deflate_stop stop = carry->stop;
    open->awaits_result = false;
    walk->carry->promised = walk->item->size;
    if (stop.reason == THAW_OK) {
        cursor_pass(walk->cursor, divide_up(stop.end_bit, 8));
        *open = (struct open_member){ 0 };
        carry->wrapper.phase = IN_TRAILER;
        return step_with(THAW_OK);
    }
    cursor_pass(walk->cursor, stop.end_bit / 8);
    open->first_bit = stop.end_bit % 8;
    open->last_input = stop.end_bit / 8;
    open->had_all_the_input &= stop.reason == THAW_E_TRUNCATED;
    if (open->had_all_the_input)
        return step_of(STEP_NEEDS_INPUT, cursor_left(walk->cursor) + 1);
    bool needs_room = stop.reason == THAW_E_NO_ROOM && open->had_all_the_room;
    return needs_room ? step_of(STEP_NEEDS_ROOM, DEFLATE_STRETCH_OUTPUT) : step_with(THAW_OK);
}

/* The size of a gzip body with its trailer, going by the next thing that looks like a member; or 0. */
static uint64_t search_next_member(const uint8_t *body, uint64_t size)
{
    static const uint8_t magic[] = { GZIP_FIRST_BYTE, GZIP_SECOND_BYTE, DEFLATE_METHOD };
    size = min_u64(size, LARGEST_WHOLE_INPUT);
    for (uint64_t at = 1 + GZIP_TRAILER_BYTES; at < size; at++) {
        const uint8_t *found = memmem(body + at, size - at, magic, sizeof magic);
        if (!found)
            break;
        at = found - body;
        if (gzip_starts_member(found, size - at) &&
            read_le(found - GZIP_SIZE_BYTES, GZIP_SIZE_BYTES) <= at * DEFLATE_GREATEST_RATIO)
            return at;
    }
    return 0;
}

/* The size of the body and the trailer, or 0 for no guess. */
static uint64_t guess_rest_of_member(const struct walk *walk)
{
    const struct item *item = walk->item;
    uint64_t stated_end = own(walk->carry)->stated_end, left = cursor_left(walk->cursor), found;
    if (item->feed || item->wrong_guesses > 1 || own(walk->carry)->open.is_open)
        return 0;
    if (item->wrong_guesses == 0 && stated_end > item->consumed + GZIP_TRAILER_BYTES && stated_end <= item->input_size)
        return stated_end - item->consumed;
    if ((item->wrong_guesses == 1 || walk->carry->promised > 0) && walk->planner->format == THAW_FORMAT_GZIP &&
        (found = search_next_member(item->input + item->consumed, left)))
        return found;
    return left > trailer_size(walk->planner->format) && left <= LARGEST_WHOLE_INPUT ? left : 0;
}

/* The part keeps the trailer, since only settling knows the output's sum. */
static struct step end_member(struct walk *walk, struct trailer trailer)
{
    own(walk->carry)->wrapper = (struct wrapper){ 0 };
    if (!walk->part && !walk_open_part(walk))
        return step_with(THAW_E_NO_MEMORY);
    walk->part->own[STATED_SIZE] = trailer.size;
    return step_with(walk_end_frame(walk, trailer.checksum) ? THAW_OK : THAW_E_NO_MEMORY);
}

static struct step read_body(struct walk *walk)
{
    enum thaw_format format = walk->planner->format;
    uint64_t rest = guess_rest_of_member(walk), size = rest - trailer_size(format);
    if (rest == 0)
        return add_open_part(walk);
    struct trailer trailer = trailer_at(format, cursor_view(walk->cursor).bytes + size);
    uint64_t output = format == THAW_FORMAT_GZIP ? trailer.size : max_u64(size * GENEROUS_RATIO, GENEROUS_ROOM);
    output = min_u64(output, size * DEFLATE_GREATEST_RATIO);
    uint64_t capacity = min_u64(output, walk_room(walk));
    bool cannot_fit = format == THAW_FORMAT_GZIP && output > capacity && rest < cursor_left(walk->cursor);
    if (cannot_fit || max_u64(size, capacity) > largest_part(walk->budget))
        return add_open_part(walk);
    bool has_all_the_room = capacity == walk_room(walk);
    if (!add_part(walk, size, capacity, NULL))
        return step_with(THAW_E_NO_MEMORY);
    walk->part->own[HAS_ALL_THE_ROOM] = has_all_the_room;
    cursor_pass(walk->cursor, rest);
    return end_member(walk, trailer);
}

/* A zip's body goes as open parts, since its trailer has no fixed length. A stored run is like a last stored block. */
static struct step begin_zip_body(struct walk *walk)
{
    struct deflate_carry *carry = own(walk->carry);
    carry->open.is_open = true;
    carry->checkpoint = (struct deflate_checkpoint){ .stored_left = carry->wrapper.stored_left };
    if (carry->wrapper.stored_left > 0) {
        carry->checkpoint.kind = DEFLATE_STORED_BLOCK;
        carry->checkpoint.is_final = true;
    }
    return read_body(walk);
}

static struct step read_trailer(struct walk *walk)
{
    struct wrapper *wrapper = &own(walk->carry)->wrapper;
    struct trailer trailer;
    uint32_t length;
    enum thaw_status status = wrapper_find_trailer(wrapper, walk->cursor, &trailer, &length);
    if (status != THAW_OK)
        return status == THAW_E_TRUNCATED ? step_of(STEP_NEEDS_INPUT, cursor_left(walk->cursor) + 1)
                                          : step_with(status);
    if (wrapper->phase == IN_BODY)
        return begin_zip_body(walk);
    cursor_pass(walk->cursor, length);
    return end_member(walk, trailer);
}

static struct step read_header(struct walk *walk)
{
    struct deflate_carry *carry = own(walk->carry);
    struct cursor *cursor = walk->cursor;
    uint64_t before = cursor->position;
    if (!walk->carry->in_frame && !walk->item->feed && walk->planner->format == THAW_FORMAT_GZIP) {
        struct view view = cursor_view(cursor);
        uint64_t stated = gzip_stated_member_size(view.bytes, view.size);
        carry->stated_end = stated ? walk->item->consumed + stated : 0;
        __builtin_prefetch(view.bytes + min_u64(stated, view.size));
    }
    carry->wrapper.format = walk->planner->format;
    enum thaw_status status = wrapper_read(&carry->wrapper, cursor);
    walk->carry->in_frame = carry->wrapper.phase != BETWEEN_MEMBERS;
    walk->carry->frame.content_size = UNKNOWN_SIZE;
    if (cursor->position - before >= KIB)
        walk->budget->used.output += cursor->position - before;
    if (status == THAW_OK && carry->wrapper.phase == IN_BODY)
        return walk->planner->format == THAW_FORMAT_ZIP ? begin_zip_body(walk) : read_body(walk);
    return status == THAW_E_TRUNCATED ? step_of(STEP_NEEDS_INPUT, cursor_left(cursor) + 1) : step_with(status);
}

static struct step step(struct walk *walk)
{
    struct deflate_carry *carry = own(walk->carry);
    if (carry->open.awaits_result)
        return take_result(walk);
    if (carry->wrapper.phase == IN_BODY)
        return read_body(walk);
    return carry->wrapper.phase == IN_TRAILER ? read_trailer(walk) : read_header(walk);
}

static bool close_part(struct walk *walk, struct part *part, bool goes_on)
{
    (void)part;
    return lz_close_frame(walk->planner->lz, &walk->carry->history, goes_on);
}

static void seal(struct planner *planner)
{
    if (planner->lz->frames.count > 0)
        deflate_add_runs(codec_of(planner), planner->plan, planner_add_input_and_output(planner));
}

static bool is_fault(enum thaw_status reason)
{
    return reason != THAW_OK && reason != THAW_E_TRUNCATED && reason != THAW_E_AGAIN && reason != THAW_E_NO_ROOM;
}

static struct outcome settle(struct planner *planner, struct slice *slice, const struct part *part, uint32_t generation)
{
    const struct deflate_codec *codec = codec_of(planner);
    struct deflate_carry *carry = slice->carry ? own(slice->carry) : NULL;
    struct member_sum sum = part->begins ? (struct member_sum){ 0 } : carry->sum;
    uint64_t before = sum.size;
    struct deflate_stop stop = { .reason = THAW_OK };
    if (part->frame_count > 0)
        stop = deflate_outcome(codec, part->first_frame, generation, &sum, part->ends ? NULL : &carry->checkpoint);
    struct outcome outcome = { .size = sum.size - before, .last_frame_size = (uint32_t)(sum.size - before) };
    if (is_fault(stop.reason) || (stop.reason == THAW_E_NO_ROOM && part->own[HAS_ALL_THE_ROOM])) {
        outcome.status = stop.reason;
        outcome.faulty_block = part->first_block;
        outcome.good_input = stop.end_bit / 8;
    } else if (!part->ends) {
        carry->sum = sum;
        carry->stop = stop;
        carry->open.last_output = outcome.last_frame_size;
    } else if (part->frame_count > 0 &&
               (stop.reason != THAW_OK || divide_up(stop.end_bit, 8) != codec->parts.at[part->first_frame].in_size)) {
        outcome.status = THAW_E_AGAIN;
        slice->guessed_wrong = true;
    } else {
        outcome.status = check_trailer(planner->format, slice->item,
                                       (struct trailer){ part->checksum, part->own[STATED_SIZE] }, sum);
        outcome.faulty_block = NO_BLOCK;
    }
    return outcome;
}

static void prefetch_trailer(const uint8_t *input, uint64_t size)
{
    __builtin_prefetch(input + size - 1);
}

static void clear(struct planner *planner)
{
    static const struct deflate_codec empty;
    deflate_rewind(codec_of(planner), &empty);
}

static void free_codec(struct planner *planner)
{
    deflate_free(codec_of(planner));
}

static const struct planner_class planner_class = {
    .planner_size = sizeof(struct deflate_planner),
    .lz_offset = offsetof(struct deflate_planner, codec.lz),
    .carry_size = sizeof(struct deflate_carry),
    .carry_zeroed_size = offsetof(struct deflate_carry, sum),
    .clear = clear,
    .free = free_codec,
    .prefetch = prefetch_trailer,
    .step = step,
    .close_part = close_part,
    .seal = seal,
    .settle = settle,
};

static struct first_frame peek(enum thaw_format format, const uint8_t *bytes, uint64_t size)
{
    uint64_t stated = format == THAW_FORMAT_GZIP ? gzip_stated_member_size(bytes, size) : 0;
    return (struct first_frame){ .history = DEFLATE_WINDOW,
                                 .serial_ns = (stated ? stated : size) * SERIAL_NS_PER_INPUT_BYTE };
}

typedef size_t compress_function(struct libdeflate_compressor *compressor, const void *plain, size_t size, void *frame,
                                 size_t room);

static size_t encode_with(compress_function *function, const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(SAMPLE_LEVEL);
    size_t encoded = compressor ? function(compressor, plain, size, frame, room) : 0;
    libdeflate_free_compressor(compressor);
    return encoded;
}

static size_t encode_gzip(const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    return encode_with(libdeflate_gzip_compress, plain, size, frame, room);
}

static size_t encode_zlib(const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    return encode_with(libdeflate_zlib_compress, plain, size, frame, room);
}

static size_t encode_deflate(const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    return encode_with(libdeflate_deflate_compress, plain, size, frame, room);
}

/* A device would only copy a stored body there and back, one part after another. */
static struct first_frame peek_zip(enum thaw_format format, const uint8_t *bytes, uint64_t size)
{
    struct zip_member member = { .method = DEFLATE_METHOD };
    struct first_frame frame = peek(format, bytes, size);
    zip_read_header(bytes, size, &member, &(uint32_t){ 0 });
    frame.serial_ns += member.method == ZIP_STORED ? 2 * size : 0;
    return frame;
}

const struct format zip_format = { THAW_FORMAT_ZIP, &planner_class, .peek = peek_zip };
const struct format gzip_format = { THAW_FORMAT_GZIP, &planner_class, peek, .encode = encode_gzip };
const struct format zlib_format = { THAW_FORMAT_ZLIB, &planner_class, peek, .encode = encode_zlib };
const struct format deflate_format = { THAW_FORMAT_DEFLATE, &planner_class, peek, .encode = encode_deflate };
