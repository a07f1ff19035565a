/* Cuts spans of memory into blocks, in constant time. Its records lie outside the spans, which other processes
 * can write. */
#ifndef THAW_LIB_HEAP_H
#define THAW_LIB_HEAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    HEAP_GRANULE = 64,
    HEAP_CLASSES = 512
};

struct block {
    uint8_t *data;
    size_t size;
    struct span *span;
    struct block *before, *after;            /* its neighbours in the span */
    struct block *previous_free, *next_free; /* in its size class */
    bool used;
};

/* The free blocks of any number of spans. All zero is empty. */
struct heap {
    struct block *classes[HEAP_CLASSES];
    uint64_t occupied[HEAP_CLASSES / 64];
};

struct span {
    struct heap *heap; /* NULL: its free blocks are offered to nobody */
    struct block *first;
    size_t used_blocks;
};

/* data is aligned to the granule. False without memory. */
bool thawlib_heap_add_span(struct heap *heap, struct span *span, uint8_t *data, size_t size);

/* Frees the records of all its blocks, used or not. */
void thawlib_heap_remove_span(struct span *span);

/* A free block that can hold the request, or NULL. size is not 0; alignment is a power of two, at least a granule. */
struct block *thawlib_heap_find(const struct heap *heap, size_t size, size_t alignment);

/* Cuts the request from the block that thawlib_heap_find gave for it. NULL without memory. */
struct block *thawlib_heap_take(struct block *block, size_t size, size_t alignment);

/* Frees what a used block holds past size. */
void thawlib_heap_shrink(struct block *block, size_t size);

void thawlib_heap_free(struct block *block);

#endif
