#include "daemon/plan/sort.h"

#include "lib/base/bytes.h"

#include <stdlib.h>

/* Turns each key's count into the place of its first record. */
static void counts_to_places(uint32_t *counts, size_t keys)
{
    for (uint32_t *count = counts, before = 0; count < counts + keys; count++) {
        const uint32_t own = *count;
        *count = before;
        before += own;
    }
}

bool sort_keyed(struct keyed *all, size_t count)
{
    size_t keys = 1;
    for (size_t i = 0; i < count; i++)
        keys = max_u64(keys, max_u64(all[i].major, all[i].minor) + 1);
    uint32_t *major_places = calloc(2 * keys, sizeof *major_places);
    struct keyed *by_minor = calloc(count + 1, sizeof *by_minor);
    const bool has_memory = major_places && by_minor;
    if (has_memory) {
        uint32_t *minor_places = major_places + keys;
        for (size_t i = 0; i < count; i++) {
            major_places[all[i].major]++;
            minor_places[all[i].minor]++;
        }
        counts_to_places(major_places, keys);
        counts_to_places(minor_places, keys);
        for (size_t i = 0; i < count; i++)
            by_minor[minor_places[all[i].minor]++] = all[i];
        for (size_t i = 0; i < count; i++)
            all[major_places[by_minor[i].major]++] = by_minor[i];
    }
    free(major_places);
    free(by_minor);
    return has_memory;
}
