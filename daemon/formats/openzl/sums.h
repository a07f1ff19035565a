/* Running sums over a buffer (cl/openzl/scan.cl), on which most codecs build. */
#ifndef THAW_OPENZL_SUMS_H
#define THAW_OPENZL_SUMS_H

#include "daemon/formats/openzl/node.h"

/* A scan of the elements' values, or of those that match, with 32-bit sums whose total must be exactly this. */
static inline struct openzl_scan sizes_totalling(uint64_t total)
{
    return (
        struct openzl_scan){ .measure = MEASURE_SIZE, .sum_width = sizeof(uint32_t), .least = total, .most = total };
}

static inline struct openzl_scan matches_totalling(uint64_t total, uint64_t mask, uint64_t pattern)
{
    struct openzl_scan scan = sizes_totalling(total);
    scan.measure = MEASURE_MATCH;
    scan.mask = mask;
    scan.operand = pattern;
    return scan;
}

static inline struct openzl_scan or_less(struct openzl_scan scan)
{
    scan.least = 0;
    return scan;
}

/* The sum before each element, and then the total. The scan takes its width from the input. */
struct value running_sums(const struct node *node, const struct value *input, struct openzl_scan scan);

/* Only checks the total. Nothing waits for this but the chunk's verdict. */
void check_total(const struct node *node, const struct value *input, struct openzl_scan scan);

/* The total, which only the device can tell, and which the caller has to have checked. False if the node waits. */
bool learn_total(struct node *node, const struct value *input, struct openzl_scan scan, uint64_t *total);

/* A view of a buffer of 32-bit numbers. */
static inline struct value words_in(buffer_index buffer, uint32_t count)
{
    return (struct value){ .type = THAW_OUTPUT_NUMERIC,
                           .width = sizeof(uint32_t),
                           .count = count,
                           .size = count * (uint32_t)sizeof(uint32_t),
                           .bytes = buffer };
}

#endif
