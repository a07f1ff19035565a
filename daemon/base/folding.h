/* One event loop admits all items, so its time for each bounds the whole service. It writes no record for a small item
 * that differs from the one before only in its ranges, but folds it into that one. A device's workers unfold them. */
#ifndef THAW_FOLDING_H
#define THAW_FOLDING_H

#include "daemon/base/item.h"

#define LARGEST_FOLDED_RANGE (128 * KIB) /* the router reads the headers of items that are much larger */
#define ENOUGH_FOLDED_BYTES MIB          /* of input and room in one item, since a queue hands them out together */

/* All that tells an item from the one that it is folded into. */
struct folded_item {
    const uint8_t *input;
    uint8_t *output;
    uint32_t input_size, room;
    uint32_t cost; /* set by the router */
};

/* The first of those that are folded into the item. */
static inline struct folded_item *folded_into(const struct item *item)
{
    return &item->request->folded[item - item->request->items + 1];
}

/* How far it is to the next item that has a record. */
static inline uint32_t item_span(const struct item *item)
{
    return 1 + item->folded_count;
}

/* Gives each of the items a record. The first has one already. */
void items_unfold(struct item *items, uint32_t count);

#endif
