#include "lib/client/decode/results.h"

#include "lib/client/decode/outputs.h"
#include "lib/client/link/arguments.h"
#include "lib/client/memory/buffer.h"

#include <stdlib.h>
#include <string.h>

bool thawlib_results_open(struct results_reader *reader, const struct reply *reply, size_t count)
{
    struct thaw_wire_results results;
    if (reply->type != THAW_WIRE_RESULTS || reply->size < sizeof results)
        return false;
    memcpy(&results, reply->body, sizeof results);
    uint64_t outputs_start = results.body_size + (uint64_t)count * results.result_stride;
    if (results.result_count != count || results.body_size < sizeof results ||
        results.result_stride < sizeof(struct thaw_wire_result) ||
        (results.output_count > 0 && results.output_stride < sizeof(struct thaw_wire_output)) ||
        outputs_start + (uint64_t)results.output_count * results.output_stride > reply->size)
        return false;
    *reader = (struct results_reader){ .result = reply->body + results.body_size,
                                       .output = reply->body + outputs_start,
                                       .result_stride = results.result_stride,
                                       .output_stride = results.output_stride,
                                       .outputs_left = results.output_count };
    return true;
}

/* Callers index their memory with these numbers. */
static bool lies_within(const struct thaw_wire_output *output, uint64_t size)
{
    uint64_t element = output->type == THAW_OUTPUT_STRING ? STRING_LENGTH_BYTES : output->width;
    return output->offset <= size && output->size <= size - output->offset &&
           (element == 0 || output->count <= output->size / element);
}

static int read_outputs(const uint8_t *wire, size_t stride, struct verdict *verdict)
{
    verdict->outputs = thawlib_buffer_private(verdict->result.output_count * sizeof(struct thaw_output));
    if (!verdict->outputs)
        return THAW_E_NO_MEMORY;
    struct thaw_output *list = (void *)verdict->outputs->data;
    for (size_t i = 0; i < verdict->result.output_count; i++) {
        struct thaw_wire_output output;
        memcpy(&output, wire + i * stride, sizeof output);
        if (!lies_within(&output, verdict->result.size))
            return THAW_E_PROTOCOL;
        list[i] = thawlib_output_describe(&output);
    }
    return THAW_OK;
}

bool thawlib_results_next(struct results_reader *reader, struct verdict *verdict)
{
    *verdict = (struct verdict){ 0 };
    memcpy(&verdict->result, reader->result, sizeof verdict->result);
    reader->result += reader->result_stride;
    size_t count = verdict->result.output_count;
    if (count == 0)
        return true;

    int status = THAW_E_PROTOCOL;
    if (count <= reader->outputs_left) {
        bool decoded = verdict->result.status == THAW_OK;
        status = decoded ? read_outputs(reader->output, reader->output_stride, verdict) : THAW_OK;
        reader->output += count * reader->output_stride;
        reader->outputs_left -= count;
    }
    if (status != THAW_OK) {
        free(verdict->outputs);
        *verdict = verdict_of_failure(status);
    }
    return status != THAW_E_PROTOCOL;
}

void thawlib_verdict_give(thaw_client *client, struct verdict *verdict, struct thaw_outputs *outputs)
{
    struct block *list = verdict->outputs;
    verdict->outputs = NULL;
    if (!outputs) {
        free(list);
        return;
    }
    *outputs = (struct thaw_outputs){ 0 };
    if (!list)
        return;
    if (thawlib_buffer_hand_out(client, list) == THAW_OK)
        *outputs = (struct thaw_outputs){ (void *)list->data, verdict->result.output_count };
    else
        *verdict = verdict_of_failure(THAW_E_NO_MEMORY);
}

void thawlib_result_write(void *place, uint32_t struct_size, const struct verdict *verdict, uint64_t tag, void *output)
{
    struct thaw_result result = { .struct_size = struct_size,
                                  .status = verdict->result.status,
                                  .engine = verdict->result.engine,
                                  .size_kind = verdict->result.size_kind,
                                  .size = verdict->result.size,
                                  .detail = verdict->result.detail,
                                  .tag = tag,
                                  .output = output };
    if (struct_size == sizeof result)
        memcpy(place, &result, sizeof result);
    else
        thawlib_write_struct(place, struct_size, &result, sizeof result);
}
