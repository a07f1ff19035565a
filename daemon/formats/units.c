#include "daemon/formats/units.h"

#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>

/* It grows with the bytes that have come, and not with what a header promises. */
static bool make_room(struct partial_unit *partial, uint32_t size, uint32_t needed)
{
    if (size <= partial->capacity)
        return true;
    uint32_t capacity = (uint32_t)min_u64(2 * (uint64_t)size, needed);
    uint8_t *bytes = realloc(partial->bytes, capacity);
    if (bytes)
        *partial = (struct partial_unit){ bytes, partial->size, capacity };
    return bytes;
}

enum thaw_status unit_gather(struct item *item, struct partial_unit *partial, uint32_t needed, bool *starved)
{
    if (!item->feed)
        return THAW_E_TRUNCATED;
    uint32_t added = (uint32_t)min_u64(needed - partial->size, item->input_size - item->consumed);
    if (!make_room(partial, partial->size + added, needed))
        return THAW_E_NO_MEMORY;
    if (added > 0)
        memcpy(partial->bytes + partial->size, item->input + item->consumed, added);
    partial->size += added;
    item->consumed += added;
    *starved = partial->size < needed;
    return *starved && !item->more_input ? THAW_E_TRUNCATED : THAW_OK;
}

enum thaw_status unit_skip(struct item *item, uint64_t *left, bool *starved)
{
    uint64_t skipped = min_u64(*left, item->input_size - item->consumed);
    item->consumed += skipped;
    *left -= skipped;
    *starved = *left > 0;
    return *starved && !item->more_input ? THAW_E_TRUNCATED : THAW_OK;
}
