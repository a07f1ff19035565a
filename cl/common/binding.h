/* How the host describes runs to kernels, and how kernels report back. */
#ifndef THAW_CL_BINDING_H
#define THAW_CL_BINDING_H

#include "cl/common/shared.h"

/* A dispatch has one row for each of its runs: this, then the arena offsets of the run's inputs and outputs, then
 * its parameters. A table's entries hold offsets from the start of a buffer unless they say otherwise. */
struct run_head {
    uint32_t first_group;
    uint32_t elements;
};

/* Ends a row's inputs where their number varies from run to run. */
struct buffer_table {
    uint32_t at, count; /* of its listed_buffers */
};

struct listed_buffer {
    uint32_t at, width;
    uint32_t bytes_before; /* of the buffers listed before it */
};

/* Rows are aligned to 32 bits only. */
struct wide_parameter {
    uint32_t low, high;
};

INLINE uint64_t wide_value(struct wide_parameter parameter)
{
    return (uint64_t)parameter.high << 32 | parameter.low;
}

enum {
    BUFFER_ALIGNMENT = 32,
    ARENA_MARGIN = 8192, /* at its end: kernels load whole sectors and tiles, which may reach past a buffer */
    COPY_TILE = 16384,
    VERDICT_STATUS_BITS = 8,
    GENERATION_LIMIT = 1 << (32 - VERDICT_STATUS_BITS)
};

/* An outcome carries its batch's generation, so that a word which no kernel wrote cannot pass for success. */
INLINE uint32_t make_verdict(uint32_t generation, uint32_t status)
{
    return generation << VERDICT_STATUS_BITS | status;
}

INLINE uint32_t verdict_status(uint32_t verdict, uint32_t generation)
{
    return verdict >> VERDICT_STATUS_BITS == generation ? verdict & ((1u << VERDICT_STATUS_BITS) - 1) : THAW_E_DEVICE;
}

#endif
