/* A unit is a header or a block: bytes that a front end needs all at once. A stream's feed may cut one short. */
#ifndef THAW_FORMAT_UNITS_H
#define THAW_FORMAT_UNITS_H

#include "daemon/base/item.h"

/* What has come of such a unit. Zero it to start; its owner frees the bytes. */
struct partial_unit {
    uint8_t *bytes;
    uint32_t size, capacity;
};

/* The bytes at which the next unit starts: a partial one that was kept, or the item's. */
struct unit {
    const uint8_t *bytes;
    uint64_t size;
    bool is_kept;
};

/* An item may have NULL for `partial`, here and below. */
static inline struct unit unit_next(const struct item *item, const struct partial_unit *partial)
{
    if (partial && partial->size > 0)
        return (struct unit){ partial->bytes, partial->size, true };
    return (struct unit){ item->input + item->consumed, item->input_size - item->consumed, false };
}

/* A kept unit is passed whole or not at all. */
static inline void unit_pass(struct item *item, struct partial_unit *partial, struct unit unit, uint32_t size)
{
    if (unit.is_kept)
        partial->size -= size;
    else
        item->consumed += size;
}

/* The next unit needs this many bytes, and has fewer. A stream keeps what there is, and is starved if that is still
 * too little. */
enum thaw_status unit_gather(struct item *item, struct partial_unit *partial, uint32_t needed, bool *starved);

/* Consumes bytes that nobody reads, counting them down. */
enum thaw_status unit_skip(struct item *item, uint64_t *left, bool *starved);

#endif
