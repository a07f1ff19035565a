/* Linear probing in a table that is at most half full. */
#include "lib/base/table.h"

#include <stdlib.h>

struct table_slot {
    uint64_t key;
    void *value;
};

static size_t home_of(const struct table *table, uint64_t key)
{
    /* Keys are counters and aligned addresses. The top bits of this product depend on all of theirs. */
    return (size_t)(key * 0x9E3779B97F4A7C15u >> (64 - __builtin_ctzll(table->capacity)));
}

/* The slot that holds the key, or the empty one where it belongs. */
static size_t place_of(const struct table *table, uint64_t key)
{
    size_t place = home_of(table, key);
    while (table->slots[place].key != 0 && table->slots[place].key != key)
        place = (place + 1) & (table->capacity - 1);
    return place;
}

bool thawlib_table_reserve(struct table *table, size_t more)
{
    size_t needed = 2 * (table->count + more);
    if (needed <= table->capacity)
        return true;
    struct table grown = { .capacity = 16 };
    while (grown.capacity < needed)
        grown.capacity *= 2;
    grown.slots = calloc(grown.capacity, sizeof *grown.slots);
    if (!grown.slots)
        return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i].key != 0)
            thawlib_table_put(&grown, table->slots[i].key, table->slots[i].value);
    free(table->slots);
    *table = grown;
    return true;
}

void thawlib_table_put(struct table *table, uint64_t key, void *value)
{
    table->slots[place_of(table, key)] = (struct table_slot){ key, value };
    table->count++;
}

bool thawlib_table_add(struct table *table, uint64_t key, void *value)
{
    if (!thawlib_table_reserve(table, 1))
        return false;
    thawlib_table_put(table, key, value);
    return true;
}

void *thawlib_table_get(const struct table *table, uint64_t key)
{
    return table->count > 0 ? table->slots[place_of(table, key)].value : NULL;
}

void *thawlib_table_take(struct table *table, uint64_t key)
{
    if (table->count == 0)
        return NULL;
    size_t hole = place_of(table, key), mask = table->capacity - 1;
    void *value = table->slots[hole].value;
    if (!value)
        return NULL;
    /* Entries that probed past the hole move into it, so that no search stops short of them. */
    for (size_t at = (hole + 1) & mask; table->slots[at].key != 0; at = (at + 1) & mask) {
        if (((at - home_of(table, table->slots[at].key)) & mask) >= ((at - hole) & mask)) {
            table->slots[hole] = table->slots[at];
            hole = at;
        }
    }
    table->slots[hole] = (struct table_slot){ 0 };
    table->count--;
    return value;
}

void *thawlib_table_next(const struct table *table, size_t *cursor)
{
    while (*cursor < table->capacity) {
        void *value = table->slots[(*cursor)++].value;
        if (value)
            return value;
    }
    return NULL;
}

void thawlib_table_clear(struct table *table)
{
    free(table->slots);
    *table = (struct table){ 0 };
}
