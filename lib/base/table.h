/* A hash table from non-zero numbers to pointers. All zero is empty. */
#ifndef THAW_TABLE_H
#define THAW_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct table {
    struct table_slot *slots;
    size_t capacity, count;
};

/* After this succeeds, that many thawlib_table_put calls have room. */
bool thawlib_table_reserve(struct table *table, size_t more);
void thawlib_table_put(struct table *table, uint64_t key, void *value);

/* Both in one, for a key that is not in the table. False without memory. */
bool thawlib_table_add(struct table *table, uint64_t key, void *value);

/* NULL if the key is absent, as 0 always is. */
void *thawlib_table_get(const struct table *table, uint64_t key);
void *thawlib_table_take(struct table *table, uint64_t key);

/* Gives each value in turn and then NULL, from a cursor that starts at 0. The table must not change meanwhile. */
void *thawlib_table_next(const struct table *table, size_t *cursor);

void thawlib_table_clear(struct table *table);

#endif
