/* Growing arrays. Zero one to start. Batches reuse theirs, so the steady state allocates nothing. */
#ifndef THAW_VECTOR_H
#define THAW_VECTOR_H

#include "lib/base/bytes.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VECTOR(type)                                                                                                   \
    struct {                                                                                                           \
        type *at; /* NOLINT(bugprone-macro-parentheses): a type */                                                     \
        uint32_t count, capacity;                                                                                      \
    }

/* Makes room for this many more elements. False without memory. */
#define VECTOR_RESERVE(vector, more)                                                                                   \
    ((vector).capacity - (vector).count >= (more) ||                                                                   \
     vector_grow(&(vector).at, &(vector).capacity, (uint64_t)(vector).count + (more), sizeof *(vector).at))

#define VECTOR_IS_FULL(vector) ((vector).count == (vector).capacity)

/* A batch fills more tables at once than a processor follows by itself, and they have left the cache since the last. */
#define VECTOR_PREFETCH_AHEAD(vector)                                                                                  \
    prefetch_record((const char *)((vector).at + (vector).count) + 8 * CACHE_LINE, sizeof *(vector).at)

/* The next element, for which room was reserved. The second form does not count it yet. */
#define VECTOR_NEXT(vector) ((vector).at[VECTOR_PREFETCH_AHEAD(vector), (vector).count++])
#define VECTOR_DRAFT(vector) ((vector).at[VECTOR_PREFETCH_AHEAD(vector), (vector).count])
#define VECTOR_LAST(vector) ((vector).at[(vector).count - 1])

bool vector_grow(void *address_of_array, uint32_t *capacity, uint64_t needed, size_t element_size);

#endif
