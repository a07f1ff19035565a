#include "daemon/plan/uploads.h"

#include <stdlib.h>
#include <string.h>

void uploads_rewind(struct uploads *uploads, const struct uploads *mark)
{
    struct ranges *ranges = &uploads->ranges;
    while (uploads->copies.count > mark->copies.count)
        free(uploads->copies.at[--uploads->copies.count]);
    ranges->list.count = mark->ranges.list.count;
    ranges->end = mark->ranges.end;
    if (ranges->list.count > 0) /* later bytes may have joined it */
        VECTOR_LAST(ranges->list).size = ranges->end - VECTOR_LAST(ranges->list).offset;
}

void uploads_free(struct uploads *uploads)
{
    uploads_rewind(uploads, &(struct uploads){ 0 });
    free(uploads->ranges.list.at);
    free(uploads->copies.at);
}

bool upload_a_copy(struct uploads *uploads, struct payload *payload)
{
    uint8_t *copy = VECTOR_RESERVE(uploads->copies, 1) ? malloc(payload->size + 1) : NULL;
    if (!copy)
        return false;
    VECTOR_NEXT(uploads->copies) = memcpy(copy, payload->host, payload->size);
    payload->host = copy;
    return upload(uploads, NULL, payload);
}

buffer_index uploads_add_buffer(const struct uploads *uploads, struct plan *plan)
{
    return plan_add_buffer(plan, (struct buffer){ .name = "input",
                                                  .kind = BUFFER_STORED,
                                                  .shape = shape_of_bytes(uploads->ranges.end),
                                                  .sources = &uploads->ranges });
}
