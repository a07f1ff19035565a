/* Decoding one buffer in one call, and sizing its output. */
#include "lib/arguments.h"
#include "lib/buffer.h"
#include "lib/call.h"
#include "lib/common/zstd_headers.h"
#include "lib/input.h"
#include "lib/pool.h"

#include <inttypes.h>
#include <string.h>

#define SMALLEST_GUESS (64 * KIB)

enum {
    GUESSED_RATIO = 6,
    GROWTH_FACTOR = 4
};

/* What the headers say. */
struct estimate {
    int status;
    uint64_t size;
    enum thaw_size_kind kind;
};

struct decode_body {
    struct thaw_wire_decode decode;
    struct thaw_wire_item item;
};

static struct estimate measure(const void *input, size_t size, uint32_t format)
{
    struct estimate estimate = { .kind = THAW_SIZE_UNKNOWN };
    if (format != THAW_FORMAT_AUTO && format != THAW_FORMAT_ZSTD)
        return estimate;
    estimate.status = (int)zstd_measure(size > 0 ? input : "", size, &estimate.size, &estimate.kind);
    return estimate.status == THAW_OK ? estimate : (struct estimate){ estimate.status, 0, THAW_SIZE_UNKNOWN };
}

int thaw_decoded_size(const void *input, size_t input_size, uint32_t format, uint64_t *size, uint32_t *kind)
{
    if (!size || !kind || (!input && input_size > 0))
        return FAIL_NULL_ARGUMENT();
    struct estimate estimate = measure(input, input_size, format);
    *size = estimate.size;
    *kind = estimate.kind;
    if (format > THAW_FORMAT_DEFLATE)
        return FAIL(THAW_E_UNSUPPORTED, "unknown format %u", format);
    return estimate.status == THAW_OK ? THAW_OK : thawlib_fail_decoding(estimate.status, 0);
}

static bool read_result(const struct reply *reply, void *result)
{
    size_t stride;
    const uint8_t *first = thawlib_reply_results(reply, 1, &stride);
    if (first)
        memcpy(result, first, sizeof(struct thaw_wire_result));
    return first != NULL;
}

/* Succeeds if the daemon gave a result, good or bad. *output is then the caller's to free. */
static int try_with_room(thaw_client *client, struct decode_body *body, const struct input *input, size_t room,
                         struct block **output, struct thaw_wire_result *result)
{
    int status = thawlib_pool_alloc(client, room, HEAP_GRANULE, output);
    if (status != THAW_OK)
        return status;
    body->item.input = input->range;
    body->item.output = block_range(*output, room);
    struct call call = { CALL(THAW_WIRE_DECODE, *body), .inline_bytes = input->inline_bytes,
                         .reply_type = THAW_WIRE_RESULTS, .read = read_result, .result = result };
    status = thawlib_call(client, &call);
    if (status == THAW_OK && result->status == THAW_OK && result->size > room)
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
    if (estimate->kind == THAW_SIZE_EXACT)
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

static int decode_growing(thaw_client *client, struct decode_body *body, const struct input *input,
                          const struct estimate *estimate, size_t limit, struct thaw_wire_result *result, void **data)
{
    /* A format that we do not know may be one that the daemon does; damaged headers earn no more memory. */
    bool damaged = estimate->status != THAW_OK && estimate->status != THAW_E_UNKNOWN_FORMAT;
    uint64_t room = min_u64(first_room(estimate, input->range.size), limit);
    for (;;) {
        struct block *output;
        int status = try_with_room(client, body, input, room, &output, result);
        if (status != THAW_OK)
            return status;
        if (result->status == THAW_OK) {
            thawlib_heap_shrink(output, result->size);
            *data = output->data;
            return thawlib_buffer_hand_out(client, output);
        }
        thawlib_pool_free(client, output);
        thawlib_pool_trim(client);
        if (result->status == THAW_E_NO_ROOM && damaged)
            *result = (struct thaw_wire_result){ .status = (uint16_t)estimate->status, .engine = result->engine };
        uint64_t next = result->status == THAW_E_NO_ROOM ? next_room(result, room, limit) : 0;
        if (next <= room)
            return fail_with(result, limit);
        room = next;
    }
}

static int decode(thaw_client *client, const void *bytes, size_t size, const struct thaw_params *params, size_t limit,
                  struct thaw_wire_result *result, void **data)
{
    if (!client || (!bytes && size > 0))
        return FAIL(THAW_E_INVALID, "thaw_decode: a required argument is NULL");
    struct decode_body body = { .decode = { .item_count = 1, .item_stride = sizeof body.item } };
    int status = thawlib_read_params(client, params, &body.item.params);
    if (status != THAW_OK)
        return status;
    struct estimate estimate = measure(bytes, size, body.item.params.format);
    if (estimate.kind == THAW_SIZE_EXACT && estimate.size > limit) {
        *result =
            (struct thaw_wire_result){ .status = THAW_E_NO_ROOM, .size_kind = THAW_SIZE_EXACT, .size = estimate.size };
        return fail_with(result, limit);
    }

    struct input input;
    thawlib_lock(client);
    status = thawlib_input_place(client, bytes, size, sizeof body, &input);
    if (status == THAW_OK)
        status = decode_growing(client, &body, &input, &estimate, limit, result, data);
    thawlib_pool_free(client, input.copy);
    thawlib_pool_trim(client);
    thawlib_unlock(client);
    return status;
}

int thaw_decode(thaw_client *client, const void *input, size_t input_size, const struct thaw_params *params,
                size_t limit, struct thaw_result *result)
{
    if (!result)
        return FAIL_NULL_ARGUMENT();
    int status = thawlib_check_struct_size(result->struct_size, sizeof *result, "thaw_result");
    if (status != THAW_OK)
        return status;
    struct thaw_wire_result wire = { 0 };
    void *data = NULL;
    status = decode(client, input, input_size, params, limit, &wire, &data);
    if (wire.status != status)
        wire = (struct thaw_wire_result){ .size_kind = THAW_SIZE_UNKNOWN };
    struct thaw_result known = { .struct_size = result->struct_size,
                                 .status = (uint32_t)status,
                                 .engine = wire.engine,
                                 .size_kind = wire.size_kind,
                                 .size = wire.size,
                                 .detail = wire.detail,
                                 .output = status == THAW_OK ? data : NULL };
    thawlib_write_struct(result, known.struct_size, &known, sizeof known);
    return status;
}
