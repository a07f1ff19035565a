#include "daemon/base/folding.h"

#define ITEMS_AHEAD 16 /* their memory was last in another thread's cache, or in none */

static void unfold(struct item *model, const struct item *end)
{
    const struct folded_item *folded = folded_into(model);
    const struct item *const last = model + model->folded_count;
    model->folded_count = 0;
    uint64_t their_cost = 0;
    for (struct item *item = model + 1; item <= last; item++, folded++) {
        if (end - item > ITEMS_AHEAD)
            item_prefetch(item + ITEMS_AHEAD);
        memcpy(item, model, sizeof *item);
        item->input = folded->input;
        item->output = folded->output;
        item->input_size = folded->input_size;
        item->room = folded->room;
        item->cost = folded->cost;
        their_cost += folded->cost;
    }
    model->cost -= their_cost;
}

void items_unfold(struct item *items, uint32_t count)
{
    for (uint32_t i = 0, span = 0; i < count; i += span) {
        span = item_span(&items[i]);
        if (span > 1)
            unfold(&items[i], items + count);
    }
}
