#include "lib/client/decode/room.h"

#include "lib/client/decode/outputs.h"
#include "lib/client/link/error.h"

/* A guess for a few bytes is generous when it is alone, and small among thousands. */
#define SMALLEST_GUESS (4 * KIB)
#define SMALLEST_LONE_GUESS (64 * KIB)
#define SMALLEST_GUESSES_TOGETHER (4 * MIB)

/* A bound is loose by up to a block, which matters little to input of this size. */
#define SMALLEST_CLOSELY_BOUNDED_INPUT (256 * KIB)

#define ROOM_ALWAYS_GRANTED (32 * MIB)

enum {
    GUESSED_RATIO = 6,
    ORDINARY_RATIO = 32,
    GROWTH_FACTOR = 4
};

static uint64_t times(uint64_t size, unsigned factor)
{
    return min_u64(size, PTRDIFF_MAX / factor) * factor;
}

uint64_t thawlib_ordinary_output(uint64_t input_size)
{
    return times(input_size, ORDINARY_RATIO) + SMALLEST_GUESS;
}

static uint64_t aligned_within(uint64_t room, uint64_t most)
{
    return min_u64(round_up(min_u64(room, PTRDIFF_MAX), WIDEST_ALIGNMENT), most);
}

void thawlib_need_guess(struct need *need, const struct thaw_input *input, size_t count)
{
    uint64_t least = max_u64(min_u64(SMALLEST_GUESSES_TOGETHER / count, SMALLEST_LONE_GUESS), SMALLEST_GUESS);
    need->room = aligned_within(max_u64(times(input->size, GUESSED_RATIO), least), need->room);
    need->is_doubtful = false;
}

/* A size that is not promised, or 0. gzip's is that of the last member, and wraps at 4 GiB. */
static uint64_t hint_of(const struct estimate *estimate, const struct thaw_input *input, uint64_t most)
{
    if (input->flags & THAW_LIMIT_IS_SIZE)
        return most;
    if (estimate->kind == THAW_SIZE_BOUND)
        return input->size >= SMALLEST_CLOSELY_BOUNDED_INPUT && most <= thawlib_ordinary_output(input->size) ? most : 0;
    return estimate->size + estimate->size / 8 + KIB >= input->size ? min_u64(estimate->size, most) : 0;
}

bool thawlib_need_measure(struct need *need, const struct thaw_input *input, uint32_t format, size_t count)
{
    const struct estimate estimate = thawlib_estimate(input->data, input->size, format);
    const uint64_t most = estimate.kind == THAW_SIZE_UNKNOWN ? input->limit : min_u64(estimate.size, input->limit);
    *need = (struct need){ .header_status = (uint16_t)estimate.status, .is_exact = estimate.kind == THAW_SIZE_EXACT };
    need->claim = need->is_exact ? estimate.size : hint_of(&estimate, input, most);
    need->room = need->is_exact || need->claim > 0 ? need->claim : most;
    need->is_doubtful = need->room > thawlib_ordinary_output(input->size);
    if (!need->is_exact && need->claim == 0)
        thawlib_need_guess(need, input, count);
    return need->claim <= input->limit;
}

/* The daemon may know formats and versions that this library does not. */
static bool has_damaged_headers(const struct need *need)
{
    const int status = need->header_status;
    return status != THAW_OK && status != THAW_E_UNKNOWN_FORMAT && status != THAW_E_VERSION;
}

bool thawlib_need_grow(struct need *need, const struct thaw_input *input, struct thaw_wire_result *result)
{
    const uint64_t tried = need->room, borne_out = times(tried, PROOF_SHARE);
    if (has_damaged_headers(need)) {
        *result = (struct thaw_wire_result){ .status = need->header_status, .engine = result->engine };
        return false;
    }
    need->is_exact = result->size_kind == THAW_SIZE_EXACT;
    if (need->is_exact)
        need->room = need->claim = result->size;
    else if (need->claim > tried && need->claim <= borne_out)
        need->room = need->claim;
    else
        need->room = aligned_within(max_u64(times(tried, GROWTH_FACTOR), SMALLEST_GUESS), input->limit);
    if (result->size_kind == THAW_SIZE_BOUND)
        need->room = min_u64(need->room, result->size);
    need->is_doubtful = need->room > max_u64(borne_out, thawlib_ordinary_output(input->size));
    return need->room > tried && need->room <= input->limit;
}

int thawlib_check_room_wanted(uint64_t room_wanted, uint64_t max_window)
{
    return room_wanted > max_u64(max_window, ROOM_ALWAYS_GRANTED) ? thawlib_fail_decoding(THAW_E_WINDOW, room_wanted)
                                                                  : THAW_OK;
}
