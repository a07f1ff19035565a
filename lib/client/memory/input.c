#include "lib/client/memory/input.h"

#include "lib/client/memory/pool.h"

#include <string.h>

/* Well within a socket's buffer, so that it takes one write. */
#define INLINE_LIMIT (64 * KIB)

size_t thawlib_inline_limit(const thaw_client *client)
{
    return min_u64(INLINE_LIMIT, client->limits.max_message_size / 2);
}

int thawlib_input_place(thaw_client *client, const void *bytes, size_t size, size_t body_size, struct input *input)
{
    *input = (struct input){ 0 };
    int status = thawlib_check_readable(client, bytes, size);
    if (status != THAW_OK)
        return status;
    const thaw_region *region = thawlib_region_holding(client, bytes, size);
    if (region && !region->inherited) {
        input->range = region_range(region, bytes, size);
        return THAW_OK;
    }
    if (size <= thawlib_inline_limit(client)) {
        input->range = (struct thaw_wire_range){ .region = THAW_WIRE_INLINE,
                                                 .offset = sizeof(struct thaw_wire_header) + body_size,
                                                 .size = size };
        input->inline_bytes = (struct iovec){ (void *)bytes, size };
        return THAW_OK;
    }
    status = thawlib_pool_alloc(client, size, HEAP_GRANULE, &input->copy);
    if (status != THAW_OK)
        return status;
    input->range = block_range(input->copy, size);
    uint8_t *copy = input->copy->data;
    thawlib_unlock(client);
    memcpy(copy, bytes, size);
    thawlib_lock(client);
    return THAW_OK;
}
