/* What the codecs that rearrange segments share with those that rearrange strings. */
#ifndef THAW_OPENZL_SEGMENTS_H
#define THAW_OPENZL_SEGMENTS_H

#include "daemon/formats/openzl/codecs.h"

/* The sources' bytes, copied back to back. */
struct value join_bytes(const struct node *node, const struct value *sources, uint32_t count);

/* For each tag, where its segment starts among the sources' elements, were the sources joined. Each segment has the
 * size given, or is one element if sizes is NULL. Every source must be used up. */
struct value place_segments(const struct node *node, const struct value *tags, const struct value *sizes,
                            const struct value *sources, uint32_t count);

/* Segments of these sizes, from these places in the source, back to back. They must come to `size`. */
struct value gather_segments(const struct node *node, buffer_index source, const struct value *places,
                             const struct value *sizes, uint64_t size);

#endif
