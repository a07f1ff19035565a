/* Decoding one buffer in one call. */
#include "lib/client/decode/arguments.h"
#include "lib/client/decode/outputs.h"
#include "lib/client/decode/results.h"
#include "lib/client/link/call.h"
#include "lib/client/memory/buffer.h"
#include "lib/client/memory/input.h"
#include "lib/client/memory/pool.h"

#include <inttypes.h>
#include <stdlib.h>

#define SMALLEST_GUESS (64 * KIB)

enum {
    GUESSED_RATIO = 6,
    GROWTH_FACTOR = 4
};

struct decode_body {
    struct thaw_wire_decode decode;
    struct thaw_wire_item item;
};

struct decoding {
    thaw_client *client;
    size_t limit;
    struct thaw_outputs *outputs; /* the caller's, or NULL */
    struct decode_body body;
    struct input input;
    struct estimate estimate;
    struct verdict verdict;
    void *data;
};

static bool read_verdict(const struct reply *reply, void *verdict)
{
    struct results_reader reader;
    return thawlib_results_open(&reader, reply, 1) && thawlib_results_next(&reader, verdict);
}

/* Succeeds if the daemon gave a verdict, good or bad. *output is then the caller's to free. */
static int try_with_room(struct decoding *decoding, size_t room, struct block **output)
{
    thaw_client *client = decoding->client;
    int status = thawlib_pool_alloc(client, room, HEAP_GRANULE, output);
    if (status != THAW_OK)
        return status;
    decoding->body.item.input = decoding->input.range;
    decoding->body.item.output = block_range(*output, room);
    struct call call = { CALL(THAW_WIRE_DECODE, decoding->body), .inline_bytes = decoding->input.inline_bytes,
                         .reply_type = THAW_WIRE_RESULTS, .read = read_verdict, .result = &decoding->verdict };
    status = thawlib_call(client, &call);
    if (status == THAW_OK && decoding->verdict.result.status == THAW_OK && decoding->verdict.result.size > room)
        status = FAIL(THAW_E_PROTOCOL, "the daemon reported more output than it had room for");
    if (status != THAW_OK)
        thawlib_pool_free(client, *output);
    return status;
}

static uint64_t times(uint64_t size, unsigned factor)
{
    return size > UINT64_MAX / factor ? UINT64_MAX : size * factor;
}

static uint64_t first_room(const struct estimate *estimate, size_t input_size)
{
    if (estimate->kind == THAW_SIZE_EXACT || (estimate->kind == THAW_SIZE_UNKNOWN && estimate->size > input_size))
        return estimate->size;
    uint64_t guess = max_u64(times(input_size, GUESSED_RATIO), SMALLEST_GUESS);
    return estimate->kind == THAW_SIZE_BOUND ? min_u64(guess, estimate->size) : guess;
}

/* No more than room if growing is of no use. */
static uint64_t next_room(const struct thaw_wire_result *result, uint64_t room, size_t limit)
{
    if (result->size_kind == THAW_SIZE_EXACT)
        return result->size <= limit ? result->size : 0;
    uint64_t grown = min_u64(max_u64(times(room, GROWTH_FACTOR), SMALLEST_GUESS), limit);
    return result->size_kind == THAW_SIZE_BOUND ? min_u64(grown, result->size) : grown;
}

static int fail_with(const struct thaw_wire_result *result, size_t limit)
{
    if (result->status != THAW_E_NO_ROOM)
        return thawlib_fail_decoding(result->status, result->detail);
    if (result->size_kind == THAW_SIZE_EXACT)
        return FAIL(THAW_E_NO_ROOM, "the output of %" PRIu64 " bytes exceeds the limit of %zu", result->size, limit);
    return FAIL(THAW_E_NO_ROOM, "the output exceeds the limit of %zu bytes", limit);
}

static int hand_out(struct decoding *decoding, struct block *output)
{
    thaw_client *client = decoding->client;
    thawlib_heap_shrink(output, decoding->verdict.result.size);
    decoding->data = output->data;
    int status = thawlib_buffer_hand_out(client, output);
    if (status != THAW_OK)
        return status;
    thawlib_verdict_give(client, &decoding->verdict, decoding->outputs);
    if (decoding->verdict.result.status != THAW_OK)
        thawlib_pool_free(client, thawlib_table_take(&client->buffers, (uintptr_t)decoding->data));
    return decoding->verdict.result.status;
}

static int decode_growing(struct decoding *decoding)
{
    const struct estimate *estimate = &decoding->estimate;
    struct thaw_wire_result *result = &decoding->verdict.result;
    /* A format that we do not know may be one that the daemon does; damaged headers earn no more memory. */
    bool damaged = estimate->status != THAW_OK && estimate->status != THAW_E_UNKNOWN_FORMAT;
    uint64_t room = min_u64(first_room(estimate, decoding->input.range.size), decoding->limit);
    for (;;) {
        struct block *output;
        int status = try_with_room(decoding, room, &output);
        if (status != THAW_OK)
            return status;
        if (result->status == THAW_OK)
            return hand_out(decoding, output);
        thawlib_pool_free(decoding->client, output);
        thawlib_pool_trim(decoding->client);
        if (result->status == THAW_E_NO_ROOM && damaged)
            *result = (struct thaw_wire_result){ .status = (uint16_t)estimate->status, .engine = result->engine };
        uint64_t next = result->status == THAW_E_NO_ROOM ? next_room(result, room, decoding->limit) : 0;
        if (next <= room)
            return fail_with(result, decoding->limit);
        room = next;
    }
}

static int decode(struct decoding *decoding, const void *bytes, size_t size, const struct thaw_params *params)
{
    thaw_client *client = decoding->client;
    if (!client || (!bytes && size > 0))
        return FAIL(THAW_E_INVALID, "thaw_decode: a required argument is NULL");
    struct decode_body *body = &decoding->body;
    body->decode = (struct thaw_wire_decode){ .item_count = 1, .item_stride = sizeof body->item };
    int status = thawlib_read_params(client, params, &body->item.params);
    if (status != THAW_OK)
        return status;
    thawlib_lock(client);
    status = thawlib_check_readable(client, bytes, size);
    thawlib_unlock(client);
    if (status != THAW_OK)
        return status;
    decoding->estimate = thawlib_estimate(bytes, size, body->item.params.format);
    if (decoding->estimate.kind == THAW_SIZE_EXACT && decoding->estimate.size > decoding->limit) {
        decoding->verdict.result = (struct thaw_wire_result){ .status = THAW_E_NO_ROOM,
                                                              .size_kind = THAW_SIZE_EXACT,
                                                              .size = decoding->estimate.size };
        return fail_with(&decoding->verdict.result, decoding->limit);
    }

    thawlib_lock(client);
    status = thawlib_input_place(client, bytes, size, sizeof *body, &decoding->input);
    if (status == THAW_OK)
        status = decode_growing(decoding);
    thawlib_pool_free(client, decoding->input.copy);
    thawlib_pool_trim(client);
    thawlib_unlock(client);
    free(decoding->verdict.outputs);
    return status;
}

int thaw_decode_typed(thaw_client *client, const void *input, size_t input_size, const struct thaw_params *params,
                      size_t limit, struct thaw_result *result, struct thaw_outputs *outputs)
{
    if (outputs)
        *outputs = (struct thaw_outputs){ 0 };
    if (!result)
        return FAIL(THAW_E_INVALID, "thaw_decode: a required argument is NULL");
    int status = thawlib_check_struct_size(result->struct_size, sizeof *result, "thaw_result");
    if (status != THAW_OK)
        return status;
    struct decoding decoding = { .client = client, .limit = limit, .outputs = outputs };
    status = decode(&decoding, input, input_size, params);
    if (decoding.verdict.result.status != status)
        decoding.verdict = verdict_of_failure(status);
    thawlib_result_write(result, result->struct_size, &decoding.verdict, 0, status == THAW_OK ? decoding.data : NULL);
    return status;
}

int thaw_decode(thaw_client *client, const void *input, size_t input_size, const struct thaw_params *params,
                size_t limit, struct thaw_result *result)
{
    return thaw_decode_typed(client, input, input_size, params, limit, result, NULL);
}
