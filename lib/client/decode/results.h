/* From a RESULTS reply to what the caller gets. */
#ifndef THAW_LIB_RESULTS_H
#define THAW_LIB_RESULTS_H

#include "lib/client/link/transport.h"
#include "lib/client/memory/heap.h"

struct verdict {
    struct thaw_wire_result result;
    struct block *outputs; /* of struct thaw_output, or NULL; thawlib_verdict_give or free(3) releases it */
};

struct results_reader {
    const uint8_t *result, *output;
    size_t result_stride, output_stride, outputs_left;
};

/* False unless the reply holds exactly count results. */
bool thawlib_results_open(struct results_reader *reader, const struct reply *reply, size_t count);

/* False if its outputs are malformed, and the verdict is then THAW_E_PROTOCOL. */
bool thawlib_results_next(struct results_reader *reader, struct verdict *verdict);

static inline struct verdict verdict_of_failure(int status)
{
    return (struct verdict){ .result = { .status = (uint16_t)status, .size_kind = THAW_SIZE_UNKNOWN } };
}

/* Makes the list of outputs the caller's, or with outputs NULL frees it. Without memory, the verdict says so. */
void thawlib_verdict_give(thaw_client *client, struct verdict *verdict, struct thaw_outputs *outputs);

/* Fills a struct thaw_result of the caller's size. */
void thawlib_result_write(void *place, uint32_t struct_size, const struct verdict *verdict, uint64_t tag, void *output);

#endif
