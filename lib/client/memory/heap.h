/* Cuts a region into blocks, in constant time. Its records lie outside the region, which other processes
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
    struct heap *heap;                       /* NULL: it is private memory, from malloc(3) */
    struct block *before, *after;            /* its neighbours in memory */
    struct block *previous_free, *next_free; /* in its size class */
    bool used;
    bool is_brief; /* of a used one, as its pool was told */

    /* For one that the caller holds. */
    struct block *next_owned; /* freed with it */
    uint64_t forks;           /* how many there had been when the caller got it */
};

struct heap {
    struct block *first;
    size_t used_blocks;
    struct block *classes[HEAP_CLASSES];
    uint64_t occupied[HEAP_CLASSES / 64];
};

/* The heap is all zero, and data is aligned to the granule. False without memory. */
bool thawlib_heap_init(struct heap *heap, uint8_t *data, size_t size);

/* Frees the records of all its blocks, used or not. */
void thawlib_heap_destroy(struct heap *heap);

/* A free block that can hold the request, or NULL. size is not 0; alignment is a power of two, at least a granule. */
struct block *thawlib_heap_find(const struct heap *heap, size_t size, size_t alignment);

/* Cuts the request from the block that thawlib_heap_find gave for it. NULL without memory. */
struct block *thawlib_heap_take(struct block *block, size_t size, size_t alignment);

/* Gives a used block the free memory that follows it. */
void thawlib_heap_widen(struct block *block);

/* Frees what a used block holds past size. */
void thawlib_heap_shrink(struct block *block, size_t size);

void thawlib_heap_free(struct block *block);

#endif
