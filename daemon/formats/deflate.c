/* gzip, zlib and raw Deflate.
 *
 * Only decoding finds where a member ends. A stream or a long item therefore goes as *open* parts: each takes as much
 * input as a batch can, and the next starts where the device's parse stopped. That is known before the part is
 * executed, so one part is parsed while the one before is executed and delivered.
 *
 * An item that fits a batch is taken to be one member, and BGZF's headers say where theirs end. Those go as *whole*
 * parts, which keep no history and need no answer. If that was wrong, the item is decoded again, as open parts. */
#include "daemon/codecs/deflate.h"
#include "daemon/formats/deflate_wrapper.h"
#include "daemon/formats/format.h"
#include "daemon/formats/slice.h"

#include <libdeflate.h>
#include <string.h>

/* Histories are not in the arena, but counting each a few times keeps many batches' worth of them within reach. */
#define MEMORY_PER_HISTORY ((uint64_t)4 << LZ_PAGE_BITS)

/* For a whole part whose size no trailer gives. */
#define GENEROUS_RATIO 16
#define GENEROUS_ROOM MIB

#define WORTH_A_BATCH MIB /* of output: a feed that has less fills its room to the end */
#define SAMPLE_LEVEL 6

/* A part's own fields. */
enum {
    STATED_SIZE,
    HAS_ALL_THE_ROOM
};

/* Where the member of an open part stands. Zero at its start. */
struct open_member {
    bool is_open;
    bool is_cut_short; /* the bytes at the cursor are too few to parse */
    uint8_t first_bit;
    uint16_t size; /* so far, up to the window */
};

struct deflate_carry {
    struct carry carry;

    /* Planning. */
    struct wrapper wrapper;
    uint64_t stated_end; /* of this member in the item's input, by its header; or 0 */
    struct open_member open;
    struct deflate_pace pace;
    struct deflate_checkpoint checkpoint;

    /* Settling. */
    struct member_sum sum;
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

static uint8_t checksum_kind(enum thaw_format format, const struct item *item)
{
    if (!checksum_is_wanted(format, item))
        return DEFLATE_NO_CHECKSUM;
    return format == THAW_FORMAT_ZLIB ? DEFLATE_ADLER32 : DEFLATE_CRC32;
}

/* Gives the codec a part that has its sizes, from the cursor on. Uploads follow one another without a gap, so kept
 * bytes and the feed's make one range. */
static bool add_part(struct walk *walk, struct deflate_part *part, const struct deflate_checkpoint *from)
{
    struct lz_tables *lz = walk->planner->lz;
    struct item *item = walk->item;
    struct memory *dictionary = own(walk->carry)->wrapper.dictionary;
    struct payload kept = { cursor_view(walk->cursor).bytes, 0,
                            (uint32_t)min_u64(walk->cursor->kept_size, part->in_size) };
    struct payload fresh = { item->input + item->consumed, 0, part->in_size - kept.size };
    if (!walk_open_part(walk) || !walk_reserve_block(walk) || (kept.size > 0 && !lz_upload(lz, &kept, NULL, true)) ||
        !lz_upload(lz, &fresh, item->input_memory, false) ||
        !lz_open_frame(lz, DEFLATE_WINDOW, dictionary, dictionary ? dictionary_window_at(dictionary) : 0))
        return false;
    walk->part->own[HAS_ALL_THE_ROOM] = part->capacity == walk_room(walk);
    part->in = fresh.at - kept.size;
    part->checksum = checksum_kind(walk->planner->format, item);
    if (!deflate_add_part(codec_of(walk->planner), part, from))
        return false;
    walk_note_block(walk);
    return true;
}

static bool is_mostly_spent(const struct budget *budget)
{
    return budget->used.output > budget->limit.output / 4 * 3 || budget->used.memory > budget->limit.memory / 4 * 3;
}

static struct step add_open_part(struct walk *walk)
{
    static const struct deflate_checkpoint start;
    struct deflate_carry *carry = own(walk->carry);
    struct open_member *open = &carry->open;
    uint64_t input = cursor_left(walk->cursor), room = walk_room(walk);
    if (input == 0 || (open->is_cut_short && input == walk->cursor->kept_size))
        return step_of(STEP_NEEDS_INPUT, input + 1);
    struct deflate_part part = deflate_size_open_part(walk->budget, &carry->pace, input, room, !walk->item->feed);
    if (part.in_size < input && part.capacity < room && is_mostly_spent(walk->budget))
        return step_of(STEP_BATCH_FULL, 0);
    part.member_bytes = open->size;
    part.first_bit = open->first_bit;
    part.is_gzip = walk->planner->format == THAW_FORMAT_GZIP && !carry->wrapper.dictionary; /* no other may reach it */
    codec_of(walk->planner)->reports_sections |= checkpoints_of(walk->item) != NULL;
    if (!add_part(walk, &part, open->is_open ? &carry->checkpoint : &start))
        return step_with(THAW_E_NO_MEMORY);
    open->is_open = true;
    walk->budget->used.memory += MEMORY_PER_HISTORY;
    return step_of(STEP_NEEDS_RESULTS, 0);
}

/* A feed whose room is half full is done. The next has a whole room for its batch, and is likely to be waiting. */
static bool has_enough_output(const struct walk *walk)
{
    const struct deflate_pace *pace = &own(walk->carry)->pace;
    uint64_t produced = walk->carry->promised, room = walk_room(walk), input = cursor_left(walk->cursor);
    bool is_about_to_end = !walk->item->more_input && input <= room * pace->input / max_u64(pace->output, 1);
    return walk->item->feed && produced >= max_u64(room, WORTH_A_BATCH) && input > 0 && !is_about_to_end;
}

/* Moves on by what the device parsed of the slice's last part, which is an open one. */
static struct step take_results(struct walk *walk, const struct part *part, uint32_t generation)
{
    const struct deflate_codec *codec = codec_of(walk->planner);
    const struct deflate_part *planned = &codec->parts.at[part->first_frame];
    struct deflate_carry *carry = own(walk->carry);
    struct open_member *open = &carry->open;
    struct deflate_result result;
    enum thaw_status stop = deflate_result_of(codec, part->first_frame, generation, &result);
    bool had_all_the_input = planned->in_size == cursor_left(walk->cursor);
    deflate_go_on(codec, part->first_frame, &result, &carry->checkpoint, &carry->pace);
    walk->carry->promised -= planned->capacity - result.size;
    if (result.member_end > 0)
        walk->carry->frame_start = walk->cursor->position + result.member_end;
    cursor_pass(walk->cursor, stop == THAW_OK ? divide_up(result.end_bit, 8) : result.end_bit / 8);
    uint32_t member_size = result.member_end > 0 ? result.size - result.member_start : open->size + result.size;
    *open = (struct open_member){ true, stop == THAW_E_TRUNCATED && had_all_the_input, result.end_bit % 8,
                                  (uint16_t)min_u64(member_size, DEFLATE_WINDOW) };
    if (stop == THAW_OK) {
        *open = (struct open_member){ 0 };
        carry->wrapper.phase = IN_TRAILER;
        return step_with(THAW_OK);
    }
    if (stop != THAW_E_TRUNCATED && stop != THAW_E_NO_ROOM && stop != THAW_E_AGAIN)
        return step_with(stop);
    if (open->is_cut_short)
        return step_of(STEP_NEEDS_INPUT, cursor_left(walk->cursor) + 1);
    bool is_full = stop == THAW_E_NO_ROOM && part->own[HAS_ALL_THE_ROOM] &&
                   (!walk->item->feed || walk_room(walk) < DEFLATE_STRETCH_OUTPUT);
    return is_full || has_enough_output(walk) ? step_of(STEP_NEEDS_ROOM, DEFLATE_STRETCH_OUTPUT) : step_with(THAW_OK);
}

/* The size of the body and the trailer if the member may go as a whole part; else 0. */
static uint64_t guess_rest_of_member(const struct walk *walk)
{
    const struct item *item = walk->item;
    const struct deflate_carry *carry = own(walk->carry);
    uint64_t left = item->input_size - item->consumed;
    if (item->feed || item->has_guessed_wrong || carry->open.is_open)
        return 0;
    if (carry->stated_end > item->consumed + GZIP_TRAILER_BYTES && carry->stated_end <= item->input_size)
        return carry->stated_end - item->consumed;
    return walk->carry->frame_start == 0 && left > trailer_size(walk->planner->format) ? left : 0;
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

/* Of a whole part with a body of this size. */
static uint64_t guess_output(enum thaw_format format, uint64_t size, struct trailer trailer)
{
    uint64_t output = format == THAW_FORMAT_GZIP ? trailer.size : max_u64(size * GENEROUS_RATIO, GENEROUS_ROOM);
    return min_u64(output, size * DEFLATE_GREATEST_RATIO);
}

static struct step read_body(struct walk *walk)
{
    enum thaw_format format = walk->planner->format;
    uint64_t rest = guess_rest_of_member(walk), size = rest - trailer_size(format);
    budget_widen(walk->budget);
    if (rest == 0)
        return add_open_part(walk);
    struct trailer trailer = trailer_at(format, cursor_view(walk->cursor).bytes + size);
    uint64_t output = guess_output(format, size, trailer);
    uint64_t capacity = min_u64(output, walk_room(walk));
    struct deflate_part part;
    if (format == THAW_FORMAT_GZIP && output > capacity && rest < cursor_left(walk->cursor))
        return add_open_part(walk);
    if (!deflate_size_whole_part(walk->budget, size, capacity, &part)) {
        struct budget empty = *walk->budget;
        empty.used = (struct load){ 0 };
        return deflate_size_whole_part(&empty, size, capacity, &part) && walk->budget->used.memory > 0
                   ? step_of(STEP_BATCH_FULL, 0)
                   : add_open_part(walk);
    }
    if (!add_part(walk, &part, NULL))
        return step_with(THAW_E_NO_MEMORY);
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

/* The member goes on as if earlier slices had decoded its start, with their history as its dictionary. */
static void start_at(struct deflate_carry *carry, const struct thaw_wire_checkpoint *start)
{
    const struct thaw_wire_block *block = &start->block;
    carry->carry.in_frame = carry->carry.frame_has_parts = true;
    carry->carry.frame.content_size = UNKNOWN_SIZE;
    carry->open = (struct open_member){ .is_open = true, .first_bit = start->bit };
    carry->sum = carry->wrapper.sum;
    carry->checkpoint = (struct deflate_checkpoint){ .kind = (uint32_t)min_u64(block->kind, DEFLATE_CODED_BLOCK),
                                                     .is_final = block->is_last,
                                                     .is_fixed = block->kind == THAW_WIRE_FIXED_BLOCK,
                                                     .stored_left = block->stored_left,
                                                     .literal_symbols = block->literal_codes,
                                                     .distance_symbols = block->distance_codes };
    memcpy(carry->checkpoint.lengths, block->code_lengths, sizeof block->code_lengths);
}

static struct step step(struct walk *walk)
{
    struct deflate_carry *carry = own(walk->carry);
    const struct thaw_wire_checkpoint *start = wrapper_resume(&carry->wrapper, walk->cursor);
    if (start)
        start_at(carry, start);
    if (carry->wrapper.phase == IN_BODY)
        return read_body(walk);
    return carry->wrapper.phase == IN_TRAILER ? read_trailer(walk) : read_header(walk);
}

static bool close_part(struct walk *walk, struct part *part, bool goes_on)
{
    (void)part;
    return lz_close_frame(walk->planner->lz, &walk->carry->history, goes_on);
}

/* A member with the plainest header, which goes as a whole part. */
static bool add_short_item(struct planner *planner, struct slice *slice, struct part *part)
{
    const enum thaw_format format = planner->format;
    const struct item *item = slice->item;
    struct lz_tables *lz = planner->lz;
    uint32_t header_size;
    if (item->dictionary || item->has_guessed_wrong || !wrapper_is_plain(format, item, &header_size))
        return false;
    const uint64_t size = item->input_size - header_size - trailer_size(format);
    const struct trailer trailer = trailer_at(format, item->input + header_size + size);
    struct payload body = { item->input + header_size, 0, (uint32_t)size };
    struct deflate_part whole;
    budget_widen(lz->budget);
    if (!deflate_size_whole_part(lz->budget, size, min_u64(guess_output(format, size, trailer), item->room), &whole) ||
        !lz_upload(lz, &body, item->input_memory, false))
        return false;

    part->checksum = trailer.checksum;
    part->own[STATED_SIZE] = trailer.size;
    part->own[HAS_ALL_THE_ROOM] = whole.capacity == item->room;
    whole.in = body.at;
    whole.checksum = checksum_kind(format, item);
    lz_open_part(lz, UNKNOWN_SIZE);
    bool added = lz_open_frame(lz, DEFLATE_WINDOW, NULL, 0) && deflate_add_part(codec_of(planner), &whole, NULL);
    slice->status = lz_close_frame(lz, &(struct lz_history){ 0 }, false) && added ? THAW_OK : THAW_E_NO_MEMORY;
    return true;
}

static void seal(struct planner *planner)
{
    if (planner->lz->frames.count > 0)
        deflate_add_runs(codec_of(planner), planner->plan, planner_add_input_and_output(planner));
}

/* The device leaves an earlier block's values in the fields that this one does not use. */
static struct thaw_wire_block describe_block(const struct deflate_checkpoint *from)
{
    if (from->kind == DEFLATE_BETWEEN_BLOCKS)
        return (struct thaw_wire_block){ 0 };
    struct thaw_wire_block block = { .kind = THAW_WIRE_FIXED_BLOCK, .is_last = from->is_final != 0 };
    if (from->kind == DEFLATE_STORED_BLOCK) {
        block.kind = THAW_WIRE_STORED_BLOCK;
        block.stored_left = (uint16_t)from->stored_left;
    } else if (!from->is_fixed) {
        block.kind = THAW_WIRE_DYNAMIC_BLOCK;
        block.literal_codes = (uint16_t)from->literal_symbols;
        block.distance_codes = (uint16_t)from->distance_symbols;
        memcpy(block.code_lengths, from->lengths,
               min_u64(block.literal_codes + block.distance_codes, sizeof block.code_lengths));
    }
    return block;
}

static void note_checkpoint(const struct planner *planner, struct item *item, const struct part *part,
                            struct deflate_pause pause, uint64_t output, struct member_sum sum)
{
    struct thaw_wire_checkpoint *added = pause.block ? add_checkpoint(item, planner->format, output, sum) : NULL;
    if (!added)
        return;
    added->input = (uint64_t)planner->block_starts.at[part->first_block] + pause.bit / 8;
    added->bit = pause.bit % 8;
    added->frames = checkpoints_of(item)->frames;
    added->block = describe_block(pause.block);
}

static void count_member(struct item *item)
{
    if (checkpoints_of(item))
        checkpoints_of(item)->frames++;
}

/* Adds up the part's spans, and checks the members that end among them. */
static struct outcome settle_spans(struct planner *planner, struct slice *slice, const struct part *part,
                                   const struct deflate_result *result, uint32_t generation, struct member_sum *sum)
{
    const struct deflate_codec *codec = codec_of(planner);
    struct outcome outcome = { .faulty_block = part->first_block };
    const uint64_t in_room = slice->carry ? slice->carry->delivered + slice->produced : 0;
    for (uint32_t i = 0, section = 0; outcome.status == THAW_OK; i++) {
        if (i > 0 && checkpoint_is_due(checkpoints_of(slice->item), in_room + outcome.size))
            note_checkpoint(planner, slice->item, part,
                            deflate_pause_after(codec, part->first_frame, i, generation, &section),
                            in_room + outcome.size, *sum);
        if (i == result->spans)
            break;
        const struct deflate_sum *span = deflate_span(codec, part->first_frame, i);
        uint64_t before = sum->size;
        outcome.status = deflate_join_span(codec, part->first_frame, i, generation, sum);
        outcome.size += sum->size - before;
        if (outcome.status != THAW_OK || span->member_end == 0)
            continue;
        outcome.status = check_trailer(planner->format, slice->item,
                                       (struct trailer){ span->stated_checksum, span->stated_size }, *sum);
        if (outcome.status != THAW_OK) {
            outcome.faulty_block = outcome.good_input > 0 ? part->first_block : NO_BLOCK;
            continue;
        }
        *sum = (struct member_sum){ 0 };
        outcome.good_input = span->member_end;
        slice->frames++;
        count_member(slice->item);
        slice->boundary = (struct boundary){ planner->block_starts.at[part->first_block] + span->member_end,
                                             slice->produced + outcome.size, true };
    }
    outcome.last_frame_size = (uint32_t)outcome.size;
    bool is_possible = outcome.status == THAW_OK ? outcome.size == result->size : outcome.size <= result->size;
    return is_possible ? outcome : (struct outcome){ THAW_E_DEVICE, .faulty_block = NO_BLOCK };
}

/* A fault counts whatever was guessed, and so does an overflow of all the room. */
static enum thaw_status status_of_whole_part(const struct deflate_part *planned, struct slice *slice,
                                             const struct part *part, enum thaw_status stop,
                                             const struct deflate_result *result)
{
    slice->guessed_wrong = stop == THAW_OK ? divide_up(result->end_bit, 8) != planned->in_size
                                           : stop == THAW_E_TRUNCATED || stop == THAW_E_AGAIN ||
                                                 (stop == THAW_E_NO_ROOM && !part->own[HAS_ALL_THE_ROOM]);
    return slice->guessed_wrong ? THAW_E_AGAIN : stop;
}

/* Why an open part stopped is the concern of take_results. */
static struct outcome settle(struct planner *planner, struct slice *slice, const struct part *part, uint32_t generation)
{
    const struct deflate_codec *codec = codec_of(planner);
    struct member_sum sum = part->begins ? (struct member_sum){ 0 } : own(slice->carry)->sum;
    struct outcome outcome = { .status = THAW_OK };
    if (part->frame_count > 0) {
        struct deflate_result result;
        enum thaw_status stop = deflate_result_of(codec, part->first_frame, generation, &result);
        outcome = settle_spans(planner, slice, part, &result, generation, &sum);
        if (outcome.status == THAW_OK && part->ends)
            outcome.status = status_of_whole_part(&codec->parts.at[part->first_frame], slice, part, stop, &result);
    }
    if (!part->ends) {
        own(slice->carry)->sum = sum;
    } else if (outcome.status == THAW_OK) {
        outcome.status = check_trailer(planner->format, slice->item,
                                       (struct trailer){ part->checksum, part->own[STATED_SIZE] }, sum);
        outcome.faulty_block = NO_BLOCK;
        count_member(slice->item);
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
    .carry_zeroed_size = offsetof(struct deflate_carry, checkpoint),
    .clear = clear,
    .free = free_codec,
    .prefetch = prefetch_trailer,
    .add_short_item = add_short_item,
    .step = step,
    .close_part = close_part,
    .seal = seal,
    .take_results = take_results,
    .settle = settle,
};

static struct first_frame peek(enum thaw_format format, const uint8_t *bytes, uint64_t size)
{
    (void)format;
    (void)bytes;
    (void)size;
    return (struct first_frame){ .history = DEFLATE_WINDOW };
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
