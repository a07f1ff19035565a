#include "lib/client/memory/heap.h"

#include "lib/base/bytes.h"

#include <stdlib.h>

enum {
    CLASS_BITS = 3, /* eight classes to each doubling of size */
    TRIES_PER_CLASS = 16
};

static unsigned class_of(size_t size)
{
    uint64_t granules = size / HEAP_GRANULE;
    if (granules < 1u << CLASS_BITS)
        return (unsigned)granules;
    unsigned shift = 63 - (unsigned)__builtin_clzll(granules) - CLASS_BITS;
    return (shift << CLASS_BITS) + (unsigned)(granules >> shift);
}

static void offer(struct block *block)
{
    struct heap *heap = block->heap;
    unsigned class = class_of(block->size);
    block->previous_free = NULL;
    block->next_free = heap->classes[class];
    if (block->next_free)
        block->next_free->previous_free = block;
    heap->classes[class] = block;
    heap->occupied[class / 64] |= (uint64_t)1 << class % 64;
}

static void withdraw(struct block *block)
{
    struct heap *heap = block->heap;
    unsigned class = class_of(block->size);
    if (block->next_free)
        block->next_free->previous_free = block->previous_free;
    if (block->previous_free)
        block->previous_free->next_free = block->next_free;
    else
        heap->classes[class] = block->next_free;
    if (!heap->classes[class])
        heap->occupied[class / 64] &= ~((uint64_t)1 << class % 64);
}

bool thawlib_heap_init(struct heap *heap, uint8_t *data, size_t size)
{
    heap->first = calloc(1, sizeof *heap->first);
    if (!heap->first)
        return false;
    heap->first->data = data;
    heap->first->size = size;
    heap->first->heap = heap;
    offer(heap->first);
    return true;
}

void thawlib_heap_destroy(struct heap *heap)
{
    for (struct block *block = heap->first, *after; block; block = after) {
        after = block->after;
        free(block);
    }
}

/* The first class from this one on that has a block, or HEAP_CLASSES. */
static unsigned next_occupied(const struct heap *heap, unsigned class)
{
    for (; class < HEAP_CLASSES; class = (class / 64 + 1) * 64) {
        uint64_t bits = heap->occupied[class / 64] >> class % 64;
        if (bits != 0)
            return class + (unsigned)__builtin_ctzll(bits);
    }
    return HEAP_CLASSES;
}

static size_t padding_for(const struct block *block, size_t alignment)
{
    return -(uintptr_t)block->data & (alignment - 1);
}

struct block *thawlib_heap_find(const struct heap *heap, size_t size, size_t alignment)
{
    /* Only in the request's own class, or with a wide alignment, can a block be too small. */
    for (unsigned class = next_occupied(heap, class_of(size)); class < HEAP_CLASSES;
         class = next_occupied(heap, class + 1)) {
        struct block *block = heap->classes[class];
        for (unsigned tries = 0; block && tries < TRIES_PER_CLASS; tries++, block = block->next_free)
            if (block->size >= size && block->size - size >= padding_for(block, alignment))
                return block;
    }
    return NULL;
}

/* Makes what lies past size a block of its own, neither used nor offered. NULL without memory. */
static struct block *split(struct block *block, size_t size)
{
    struct block *rest = malloc(sizeof *rest);
    if (!rest)
        return NULL;
    *rest = (struct block){ .data = block->data + size,
                            .size = block->size - size,
                            .heap = block->heap,
                            .before = block,
                            .after = block->after };
    if (rest->after)
        rest->after->before = rest;
    block->after = rest;
    block->size = size;
    return rest;
}

static void absorb_next(struct block *block)
{
    struct block *after = block->after;
    block->size += after->size;
    block->after = after->after;
    if (block->after)
        block->after->before = block;
    free(after);
}

void thawlib_heap_widen(struct block *block)
{
    if (block->after && !block->after->used) {
        withdraw(block->after);
        absorb_next(block);
    }
}

static void merge_and_offer(struct block *block)
{
    thawlib_heap_widen(block);

    if (block->before && !block->before->used) {
        block = block->before;
        withdraw(block);
        absorb_next(block);
    }
    offer(block);
}

struct block *thawlib_heap_take(struct block *block, size_t size, size_t alignment)
{
    size_t padding = padding_for(block, alignment);
    withdraw(block);
    if (padding > 0) {
        struct block *aligned = split(block, padding);
        offer(block);
        if (!aligned)
            return NULL;
        block = aligned;
    }
    block->used = true;
    block->heap->used_blocks++;
    thawlib_heap_shrink(block, size);
    return block;
}

void thawlib_heap_shrink(struct block *block, size_t size)
{
    size_t kept = round_up(max_u64(size, 1), HEAP_GRANULE);
    struct block *rest = kept < block->size ? split(block, kept) : NULL;
    if (rest)
        merge_and_offer(rest);
}

void thawlib_heap_free(struct block *block)
{
    block->used = false;
    block->heap->used_blocks--;
    merge_and_offer(block);
}
