#include "lib/python/native/item.h"

#include "lib/base/bytes.h"
#include "lib/python/native/memory.h"

#include <inttypes.h>
#include <stdio.h>

/* Small, since a batch may need thousands. */
#define SMALLEST_GUESS (4 * KIB)

enum {
    GUESSED_RATIO = 6,
    PLAUSIBLE_RATIO = 32,
    GROWTH_FACTOR = 4,
    MESSAGE_SIZE = 256
};

/* size and kind are what is known of the output. No room is ever past the limit. */
static uint64_t room_for(const struct item *item, uint64_t guess, uint64_t size, uint32_t kind)
{
    if (kind == THAW_SIZE_EXACT)
        return min_u64(size, item->limit);
    guess = item->size_given ? item->limit : max_u64(guess, SMALLEST_GUESS);
    if (kind == THAW_SIZE_BOUND)
        guess = min_u64(guess, size);
    return min_u64(round_up(guess, BLOCK_ALIGNMENT), item->limit);
}

void item_measure(struct item *item)
{
    uint64_t size = 0;
    uint32_t kind = THAW_SIZE_UNKNOWN;
    item->header_status = thaw_decoded_size(item->input, item->input_size, item->format, &size, &kind);
    item->result = (struct thaw_result){ .status = THAW_E_NO_ROOM, .size_kind = kind, .size = size };
    item->pending = kind != THAW_SIZE_EXACT || size <= item->limit;
    item->hint = kind == THAW_SIZE_UNKNOWN && !item->size_given ? size : 0;
    /* A file that is cut short ends in a wild hint, so a large one counts only once the guess has proved too small. */
    bool plausible = item->hint > 0 && item->hint <= (uint64_t)item->input_size * PLAUSIBLE_RATIO;
    item->room = room_for(item, (uint64_t)item->input_size * GUESSED_RATIO, size, plausible ? THAW_SIZE_EXACT : kind);
}

/* The daemon may know formats and versions that this library does not. */
static bool has_damaged_headers(const struct item *item)
{
    int status = item->header_status;
    return status != THAW_OK && status != THAW_E_UNKNOWN_FORMAT && status != THAW_E_VERSION;
}

void item_take_result(struct item *item, const struct thaw_result *result)
{
    item->result = *result;
    item->pending = false;
    if (result->status == THAW_OK && result->size > item->room)
        item->result.status = THAW_E_PROTOCOL;
    if (result->status != THAW_E_NO_ROOM || (result->size_kind == THAW_SIZE_EXACT && result->size > item->limit))
        return;
    if (has_damaged_headers(item)) {
        item->result = (struct thaw_result){ .status = (uint32_t)item->header_status };
        return;
    }
    uint64_t guess = item->hint > item->room ? item->hint : item->room * GROWTH_FACTOR;
    uint64_t room = room_for(item, guess, result->size, result->size_kind);
    item->pending = room > item->room;
    item->room = room;
}

PyObject *item_error(const struct item *item)
{
    const struct thaw_result *result = &item->result;
    const char *limit = item->size_given ? "the size given" : "max_size";
    char message[MESSAGE_SIZE];
    if (result->status != THAW_E_NO_ROOM)
        thaw_strerror_detail((int)result->status, result->detail, message, sizeof message);
    else if (result->size_kind == THAW_SIZE_EXACT)
        (void)snprintf(message, sizeof message, "the output of %" PRIu64 " bytes exceeds %s (%" PRIu64 ")",
                       result->size, limit, item->limit);
    else
        (void)snprintf(message, sizeof message, "the output exceeds %s (%" PRIu64 " bytes)", limit, item->limit);
    return error_create((int)result->status, message);
}
