#include "daemon/plan/uploads.h"

#include <stdlib.h>
#include <string.h>

void uploads_clear(struct uploads *uploads)
{
    while (uploads->copies.count > 0)
        free(uploads->copies.at[--uploads->copies.count]);
    ranges_clear(&uploads->ranges);
}

void uploads_free(struct uploads *uploads)
{
    uploads_clear(uploads);
    free(uploads->ranges.list.at);
    free(uploads->copies.at);
}

bool upload(struct uploads *uploads, struct budget *budget, struct memory *memory, struct payload *payload)
{
    struct ranges *ranges = &uploads->ranges;
    if (!VECTOR_RESERVE(ranges->list, 1))
        return false;
    uint32_t before = ranges->end;
    payload->at = ranges_append(ranges, memory, payload->host, payload->size);
    budget->used.memory += ranges->end - before;
    return true;
}

bool upload_a_copy(struct uploads *uploads, struct budget *budget, struct payload *payload)
{
    uint8_t *copy = VECTOR_RESERVE(uploads->copies, 1) ? malloc(payload->size + 1) : NULL;
    if (!copy)
        return false;
    VECTOR_NEXT(uploads->copies) = memcpy(copy, payload->host, payload->size);
    payload->host = copy;
    return upload(uploads, budget, NULL, payload);
}

buffer_index uploads_add_buffer(const struct uploads *uploads, struct plan *plan)
{
    return plan_add_buffer(plan, (struct buffer){ .name = "input",
                                                  .kind = BUFFER_STORED,
                                                  .shape = shape_of_bytes(uploads->ranges.end),
                                                  .sources = &uploads->ranges });
}
