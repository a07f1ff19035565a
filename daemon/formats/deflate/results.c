/* A Deflate slice after planning: what it takes over from the slice before, what came of it, and where the item goes
 * on.
 */
#include "daemon/formats/deflate/planner.h"

#include "cl/common/binding.h"
#include "daemon/formats/format.h"

#include <string.h>
#include <zlib.h>

/* Guesses between two pauses. They grow with those that were right, which bounds the work that wrong ones waste. */
#define FEWEST_GUESSES 8
#define GUESSES_PER_RIGHT_ONE 4

struct settling {
    const struct deflate_planner *planner;
    struct slice *slice;
    struct deflate_carry *carry; /* or NULL */
    uint32_t generation;
};

/* What the device made of one part. */
struct outcome {
    enum thaw_status stop; /* as in struct deflate_result */
    uint32_t end_bit, size;
    struct member_sum sum;
};

static bool is_open(const struct deflate_part *part)
{
    return part->checkpoint != DEFLATE_NO_CHECKPOINT;
}

/* Only a slice's last part can be open, and only a slice of one part can have a dictionary. */
enum thaw_status deflate_resume(struct planner *base, struct slice *slice, struct residency *residency)
{
    struct deflate_planner *planner = CONTAINER_OF(base, struct deflate_planner, planner);
    if (slice->part_count == 0)
        return THAW_OK;
    uint32_t last = slice->first_part + slice->part_count - 1;
    struct deflate_part *part = &planner->parts.at[last];
    struct lz_frame *frame = &planner->lz.frames.at[last];
    struct memory *dictionary = slice->item->dictionary;
    if ((!dictionary ||
         lz_resume_dictionary(&planner->lz, frame, dictionary, dictionary_window_at(dictionary), residency)) &&
        (!is_open(part) || lz_resume_history(&planner->lz, frame, deflate_carry_of(slice)->cursor.wrapper.sum.size,
                                             part->capacity, slice->carry, residency)))
        return THAW_OK;
    part->capacity = 0; /* a part without room leaves the resident memory alone */
    slice->part_count--;
    return THAW_E_DEVICE_MEMORY;
}

static void join_span(struct member_sum *sum, uint32_t kind, const struct deflate_sum *span)
{
    if (sum->size == 0)
        sum->checksum = span->checksum;
    else if (span->size > 0 && kind == DEFLATE_CRC32)
        sum->checksum = (uint32_t)crc32_combine(sum->checksum, span->checksum, span->size);
    else if (span->size > 0 && kind == DEFLATE_ADLER32)
        sum->checksum = (uint32_t)adler32_combine(sum->checksum, span->checksum, span->size);
    sum->size += span->size;
}

/* A part that execution does not vouch for has no output. */
static struct outcome read_outcome(const struct settling *settling, uint32_t index, struct member_sum before)
{
    const struct deflate_planner *planner = settling->planner;
    const struct deflate_part *part = &planner->parts.at[index];
    const struct deflate_result *result = &planner->results.at[index];
    const struct lz_frame *frame = &planner->lz.frames.at[index];
    struct member_sum sum = before;
    for (uint32_t i = 0; i < frame->span_count; i++) {
        const struct deflate_sum *span = &planner->sums.at[frame->first_span + i];
        enum thaw_status status = (enum thaw_status)verdict_status(span->verdict, settling->generation);
        if (status != THAW_OK)
            return (struct outcome){ .stop = status, .sum = before };
        join_span(&sum, part->checksum, span);
    }
    if (sum.size - before.size > part->capacity || result->end_bit > (uint64_t)part->in_size * 8)
        return (struct outcome){ .stop = THAW_E_DEVICE, .sum = before };
    return (struct outcome){ (enum thaw_status)verdict_status(result->verdict, settling->generation), result->end_bit,
                             (uint32_t)(sum.size - before.size), sum };
}

/* Whether the item ends with this stop, whatever was guessed. */
static bool is_fault(enum thaw_status stop, const struct member_part *member, const struct item *item)
{
    if (stop == THAW_E_NO_ROOM)
        return member->has_all_the_room && !item->feed;
    return stop != THAW_OK && stop != THAW_E_TRUNCATED && stop != THAW_E_AGAIN;
}

static void fail(struct slice *slice, enum thaw_status status)
{
    slice->status = status;
    slice->last |= slice->pauses;
}

/* An item that seemed to need no carry gets one here. */
static void note_wrong_guess(struct settling *settling, const struct member_part *member)
{
    struct slice *slice = settling->slice;
    if (!settling->carry && (settling->carry = deflate_carry_new(slice->item))) {
        settling->carry->carry.state.format = slice->format;
        settling->carry->carry.delivered = slice->produced;
    }
    if (!settling->carry) {
        fail(slice, THAW_E_NO_MEMORY);
        return;
    }
    settling->carry->retry_at = member->input_at;
    settling->carry->retry_uses_dictionary = member->uses_dictionary;
    atomic_store(&settling->carry->misled, true);
}

/* False if the parts after it count for nothing. */
static bool settle_whole_part(struct settling *settling, uint32_t index)
{
    struct slice *slice = settling->slice;
    const struct member_part *member = &settling->planner->members.at[index];
    struct outcome outcome = read_outcome(settling, index, (struct member_sum){ 0 });
    if (is_fault(outcome.stop, member, slice->item)) {
        slice->produced += outcome.size;
        fail(slice, outcome.stop);
        return false;
    }
    if (outcome.stop != THAW_OK || divide_up(outcome.end_bit, 8) != settling->planner->parts.at[index].in_size) {
        note_wrong_guess(settling, member);
        return false;
    }
    slice->produced += outcome.size;
    enum thaw_status status = check_trailer(formats[slice->format]->id, slice->item, member->trailer, outcome.sum);
    if (status != THAW_OK) {
        fail(slice, status);
        return false;
    }
    slice->frames++;
    if (settling->carry)
        settling->carry->right_guesses++;
    return true;
}

/* Kept bytes go first. */
static void consume(struct open_member *open, struct item *item, uint32_t size)
{
    uint32_t of_kept = (uint32_t)min_u64(size, open->kept_size);
    open->kept_size -= of_kept;
    memmove(open->kept, open->kept + of_kept, open->kept_size);
    item->consumed += size - of_kept;
}

/* What is left of the item's input is too short to parse. */
static void keep_rest_of_feed(struct slice *slice, struct open_member *open)
{
    struct item *item = slice->item;
    uint64_t size = item->input_size - item->consumed;
    slice->last = true;
    if (!item->more_input || size > sizeof open->kept - open->kept_size) {
        slice->status = item->more_input ? THAW_E_DEVICE : THAW_E_TRUNCATED;
        return;
    }
    memcpy(open->kept + open->kept_size, item->input + item->consumed, size);
    open->kept_size += (uint32_t)size;
    item->consumed += size;
}

static void end_open_member(struct slice *slice, struct deflate_carry *carry, uint32_t end_bit)
{
    consume(&carry->open, slice->item, (uint32_t)divide_up(end_bit, 8));
    if (carry->open.kept_size > 0) /* the client has rewritten what was too short to parse */
        fail(slice, THAW_E_CORRUPT);
    carry->open = (struct open_member){ 0 };
    carry->cursor.is_open = false;
    carry->cursor.searches = true;
    carry->cursor.wrapper.phase = IN_TRAILER;
}

static void settle_open_part(struct settling *settling, uint32_t index)
{
    struct slice *slice = settling->slice;
    struct item *item = slice->item;
    struct deflate_carry *carry = deflate_carry_of(slice);
    struct open_member *open = &carry->open;
    const struct deflate_part *part = &settling->planner->parts.at[index];
    const struct member_part *member = &settling->planner->members.at[index];
    struct outcome outcome = read_outcome(settling, index, carry->cursor.wrapper.sum);
    bool had_all_the_input = member->input_at + part->in_size - open->kept_size == item->input_size;
    slice->produced += outcome.size;
    carry->cursor.wrapper.sum = outcome.sum;
    if (is_fault(outcome.stop, member, item)) {
        fail(slice, outcome.stop);
        return;
    }
    if (outcome.stop == THAW_OK) {
        end_open_member(slice, carry, outcome.end_bit);
        return;
    }

    open->checkpoint = settling->planner->next_checkpoints.at[part->checkpoint];
    open->first_bit = outcome.end_bit % 8;
    open->last_input = outcome.end_bit / 8;
    open->last_output = outcome.size;
    consume(open, item, outcome.end_bit / 8);
    if (outcome.stop == THAW_E_TRUNCATED && had_all_the_input) {
        keep_rest_of_feed(slice, open);
    } else if (outcome.stop == THAW_E_NO_ROOM && member->has_all_the_room) {
        item->room_wanted = DEFLATE_STRETCH_OUTPUT;
        slice->last = true;
    }
}

static void settle_parts(struct settling *settling)
{
    const struct slice *slice = settling->slice;
    for (uint32_t index = slice->first_part; index < slice->first_part + slice->part_count; index++) {
        if (is_open(&settling->planner->parts.at[index]))
            settle_open_part(settling, index);
        else if (!settle_whole_part(settling, index))
            return;
    }
}

/* What planning found after the wrong guess, its faults too, was not there to find. */
static void go_back(struct slice *slice, struct deflate_carry *carry)
{
    cursor_free(&carry->cursor.input);
    carry->cursor = (struct deflate_cursor){ .input.past_first_frame = true,
                                             .wrapper = { .format = formats[slice->format]->id,
                                                          .phase = IN_BODY,
                                                          .uses_dictionary = carry->retry_uses_dictionary },
                                             .is_open = true,
                                             .was_misled = true };
    carry->right_guesses = 0;
    slice->item->consumed = carry->retry_at;
    slice->status = THAW_OK;
    slice->last = false;
    atomic_store(&carry->misled, false);
}

void deflate_settle(struct planner *base, struct slice *slice, uint32_t generation, struct host_checks *checks)
{
    (void)checks;
    struct settling settling = { CONTAINER_OF(base, struct deflate_planner, planner), slice, deflate_carry_of(slice),
                                 generation };
    if (settling.carry && atomic_load(&slice->carry->failed)) {
        fail(slice, slice->status == THAW_OK ? THAW_E_CANCELLED : slice->status); /* the earlier fault stands */
        return;
    }
    if (!settling.carry || !atomic_load(&settling.carry->misled))
        settle_parts(&settling);

    struct deflate_carry *carry = settling.carry;
    if (!carry || (slice->carry && !slice->pauses))
        return;
    if (atomic_load(&carry->misled))
        go_back(slice, carry);
    carry->cursor.promised = (slice->carry ? carry->carry.delivered : 0) + slice->produced;
    carry->cursor.guesses_left = FEWEST_GUESSES + GUESSES_PER_RIGHT_ONE * carry->right_guesses;
    carry->right_guesses = 0;
}
