#include "daemon/cpu/decoder.h"

#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* calloc would clear a whole window for a frame that uses little of it. Fresh pages cost nothing until touched. */
#define SMALLEST_MAPPED MIB

struct allocation {
    size_t size;
    _Alignas(max_align_t) uint8_t bytes[];
};

static void *map_fresh_pages(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void *wiped_alloc(size_t size)
{
    size += sizeof(struct allocation);
    struct allocation *allocation = size < SMALLEST_MAPPED ? calloc(1, size) : map_fresh_pages(size);
    if (!allocation)
        return NULL;
    allocation->size = size;
    return allocation->bytes;
}

void wiped_free(void *bytes)
{
    if (!bytes)
        return;
    struct allocation *allocation = CONTAINER_OF(bytes, struct allocation, bytes);
    if (allocation->size < SMALLEST_MAPPED)
        free(allocation);
    else
        munmap(allocation, allocation->size);
}

bool byte_buffer_reserve(struct byte_buffer *buffer, uint64_t size)
{
    if (buffer->bytes && size <= buffer->capacity)
        return true;
    size = max_u64(size, buffer->capacity + buffer->capacity / 4 + 1);
    wiped_free(buffer->bytes);
    buffer->bytes = wiped_alloc(size);
    buffer->capacity = buffer->bytes ? size : 0;
    return buffer->bytes;
}

const uint8_t *decoder_private_input(struct decoder *decoder, struct view view, uint64_t size)
{
    if (view.is_kept)
        return view.bytes;
    return byte_buffer_reserve(&decoder->input_copy, size) ? memcpy(decoder->input_copy.bytes, view.bytes, size) : NULL;
}
