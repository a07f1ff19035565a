/* Linear probing in a table that is at most half full. */
#include "daemon/server/id_table.h"

#include <stdlib.h>

enum {
    FIRST_CAPACITY = 16
};

struct id_slot {
    uint64_t id;
    void *value;
};

/* The top bits of a product with the golden ratio spread counters and pointers alike. */
static uint32_t home_of(const struct id_table *table, uint64_t id)
{
    return (uint32_t)((((id * 0x9e3779b97f4a7c15U) >> 32) * table->capacity) >> 32);
}

/* The slot that holds the id, or else the empty one where it belongs. */
static uint32_t probe(const struct id_table *table, uint64_t id)
{
    uint32_t index = home_of(table, id);
    while (table->slots[index].id != 0 && table->slots[index].id != id)
        index = (index + 1) & (table->capacity - 1);
    return index;
}

void *id_table_find(const struct id_table *table, uint64_t id)
{
    return table->count > 0 ? table->slots[probe(table, id)].value : NULL;
}

static bool grow(struct id_table *table)
{
    struct id_table grown = { .capacity = table->capacity ? 2 * table->capacity : FIRST_CAPACITY,
                              .count = table->count };
    grown.slots = calloc(grown.capacity, sizeof *grown.slots);
    if (!grown.slots)
        return false;
    for (uint32_t i = 0; i < table->capacity; i++) {
        if (table->slots[i].id != 0)
            grown.slots[probe(&grown, table->slots[i].id)] = table->slots[i];
    }
    free(table->slots);
    *table = grown;
    return true;
}

bool id_table_add(struct id_table *table, uint64_t id, void *value)
{
    if (table->count >= table->capacity / 2 && !grow(table))
        return false;
    table->slots[probe(table, id)] = (struct id_slot){ id, value };
    table->count++;
    return true;
}

void *id_table_remove(struct id_table *table, uint64_t id)
{
    void *value = id_table_find(table, id);
    if (!value)
        return NULL;

    /* Entries whose probes pass the hole move back into it, so that no tombstones are needed. */
    const uint32_t mask = table->capacity - 1;
    uint32_t hole = probe(table, id);
    for (uint32_t next = (hole + 1) & mask; table->slots[next].id != 0; next = (next + 1) & mask) {
        if (((next - home_of(table, table->slots[next].id)) & mask) >= ((next - hole) & mask)) {
            table->slots[hole] = table->slots[next];
            hole = next;
        }
    }
    table->slots[hole] = (struct id_slot){ 0 };
    table->count--;
    return value;
}

void *id_table_next(const struct id_table *table, uint32_t *cursor)
{
    while (*cursor < table->capacity) {
        void *value = table->slots[(*cursor)++].value;
        if (value)
            return value;
    }
    return NULL;
}

void id_table_clear(struct id_table *table)
{
    free(table->slots);
    *table = (struct id_table){ 0 };
}
