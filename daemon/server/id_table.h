/* A hash table from the ids and tags that a client chooses to what they name. Zeroed, it is empty. */
#ifndef THAW_ID_TABLE_H
#define THAW_ID_TABLE_H

#include <stdbool.h>
#include <stdint.h>

struct id_table {
    struct id_slot *slots;
    uint32_t capacity, count;
};

/* NULL if it is not there, as 0 never is. */
void *id_table_find(const struct id_table *table, uint64_t id);
void *id_table_remove(struct id_table *table, uint64_t id);

/* The id is neither 0 nor in the table. False without memory. */
bool id_table_add(struct id_table *table, uint64_t id, void *value);

/* The values in turn, then NULL. The cursor starts at 0, and the table must not change meanwhile. */
void *id_table_next(const struct id_table *table, uint32_t *cursor);

/* Empties the table. The values stay the caller's. */
void id_table_clear(struct id_table *table);

#endif
