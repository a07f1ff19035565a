#include "daemon/formats/openzl/held.h"

#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>

#define LEAST_STEP 256

void held_begin_feed(struct held *held)
{
    free(held->retired);
    held->retired = NULL;
    held->feed_start += held->feed_consumed;
    held->feed_consumed = 0;
}

void held_free(struct held *held)
{
    free(held->bytes);
    free(held->retired);
}

struct source held_source(const struct held *held, const struct item *item, uint64_t position)
{
    if (!held_is_empty(held, position))
        return (struct source){ held->bytes + (position - held->start), held->start + held->size - position, NULL };
    uint64_t at = position - held->feed_start;
    return (struct source){ item->input + at, item->input_size - at, item->input_memory };
}

/* Steps double, so that what is copied past the unit's end, and what is read again, stay in proportion to it. */
enum thaw_status held_gather(struct held *held, const struct item *item, uint64_t position, bool *starved)
{
    bool begins = held_is_empty(held, position);
    uint64_t at = (begins ? position : held->start + held->size) - held->feed_start, left = item->input_size - at;
    *starved = left == 0;
    if (!item->feed || (!item->more_input && (begins || left == 0)))
        return THAW_E_TRUNCATED;
    if (left == 0)
        return THAW_OK;
    if (begins) {
        free(held->retired);
        *held =
            (struct held){ .start = position, .growing = true, .retired = held->bytes, .feed_start = held->feed_start };
    }
    if (held->size >= item->max_window)
        return THAW_E_WINDOW;
    uint64_t step =
        min_u64(begins ? left : min_u64(left, max_u64(held->size, LEAST_STEP)), item->max_window - held->size);
    if (held->size + step > held->capacity) {
        uint64_t capacity = max_u64(held->size + step, min_u64(2 * held->capacity, item->max_window));
        uint8_t *bytes = realloc(held->bytes, capacity);
        if (!bytes)
            return THAW_E_NO_MEMORY;
        held->bytes = bytes;
        held->capacity = capacity;
    }
    memcpy(held->bytes + held->size, item->input + at, step);
    held->size += step;
    return THAW_OK;
}

void held_complete(struct held *held, uint64_t size)
{
    if (held->growing)
        held->size = max_u64(size, held->feed_start - min_u64(held->start, held->feed_start));
    held->growing = false;
}

void held_report(struct held *held, struct item *item, uint64_t position)
{
    item->consumed = held->feed_consumed = max_u64(position, held->start + held->size) - held->feed_start;
}
