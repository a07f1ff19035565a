#include "lib/client/decode/outputs.h"

#include "lib/client/link/error.h"
#include "lib/framing/formats.h"
#include "lib/framing/openzl_headers.h"

#include <stdlib.h>

struct listing {
    struct thaw_output *list;
    size_t capacity, count;
    uint64_t size;
};

struct estimate thawlib_estimate(const void *input, size_t size, uint32_t format)
{
    struct estimate estimate = { .kind = THAW_SIZE_UNKNOWN };
    if (format < FORMAT_NUMBERS)
        estimate.status = (int)measure_frames(format, size > 0 ? input : "", size, &estimate.size, &estimate.kind);
    return estimate.status == THAW_OK ? estimate : (struct estimate){ estimate.status, 0, THAW_SIZE_UNKNOWN };
}

struct thaw_output thawlib_output_describe(const struct thaw_wire_output *output)
{
    struct thaw_output described = { .type = output->type,
                                     .width = output->width,
                                     .count = output->count,
                                     .offset = output->offset,
                                     .size = output->size };
    if (output->type == THAW_OUTPUT_STRING) {
        described.width = 0;
        described.lengths_offset = output->offset + output->size - output->count * STRING_LENGTH_BYTES;
    }
    return described;
}

static void append(struct listing *listing, const struct openzl_output *declared)
{
    struct thaw_wire_output output = { .type = declared->type, .offset = listing->size, .size = declared->size };
    if (declared->type == THAW_OUTPUT_SERIAL) {
        output.width = 1;
        output.count = declared->size;
    } else if (declared->type == THAW_OUTPUT_STRING) {
        output.count = declared->strings;
        output.size += declared->strings * STRING_LENGTH_BYTES;
    }
    if (listing->count < listing->capacity)
        listing->list[listing->count] = thawlib_output_describe(&output);
    listing->count++;
    listing->size += output.size;
}

static int list_frames(const uint8_t *bytes, uint64_t size, struct openzl_output *declared, struct listing *listing)
{
    uint64_t at = 0;
    do {
        struct openzl_frame_header header = { 0 };
        uint64_t frame_size;
        enum thaw_status status = openzl_read_frame(bytes + at, size - at, &header, declared, &frame_size);
        if (status == THAW_E_UNKNOWN_FORMAT && at > 0)
            status = THAW_E_TRAILING_DATA;
        if (status == THAW_OK && header.decoded_size > UINT64_MAX - listing->size)
            status = THAW_E_SIZE_OVERFLOW;
        if (status != THAW_OK)
            return thawlib_fail_decoding((int)status, status == THAW_E_VERSION ? header.version : 0);
        for (uint32_t i = 0; i < header.output_count; i++)
            append(listing, &declared[i]);
        at += frame_size;
    } while (at < size);
    return THAW_OK;
}

static int list_openzl(const void *input, size_t size, struct listing *listing)
{
    struct openzl_output *declared = malloc(OPENZL_MOST_OUTPUTS * sizeof *declared);
    int status = declared ? list_frames(size > 0 ? input : "", size, declared, listing) : FAIL_NO_MEMORY();
    free(declared);
    return status;
}

static int check_format(uint32_t format)
{
    return format >= FORMAT_NUMBERS ? FAIL(THAW_E_UNSUPPORTED, "unknown format %u", format) : THAW_OK;
}

int thaw_decoded_outputs(const void *input, size_t input_size, uint32_t format, struct thaw_output *list,
                         size_t capacity, size_t *count)
{
    if (!count || (!input && input_size > 0) || (!list && capacity > 0))
        return FAIL_NULL_ARGUMENT();
    struct listing listing = { .list = list, .capacity = capacity };
    bool typed = format == THAW_FORMAT_OPENZL ||
                 (format == THAW_FORMAT_AUTO && input_size > 0 && openzl_recognises(input, input_size));
    int status = typed ? list_openzl(input, input_size, &listing) : check_format(format);
    *count = status == THAW_OK ? listing.count : 0;
    return status;
}

int thaw_decoded_size(const void *input, size_t input_size, uint32_t format, uint64_t *size, uint32_t *kind)
{
    if (!size || !kind || (!input && input_size > 0))
        return FAIL_NULL_ARGUMENT();
    struct estimate estimate = thawlib_estimate(input, input_size, format);
    *size = estimate.size;
    *kind = estimate.kind;
    /* That walk finds which version it is. */
    if (estimate.status == THAW_E_VERSION && list_openzl(input, input_size, &(struct listing){ 0 }) == THAW_E_VERSION)
        return THAW_E_VERSION;
    return estimate.status == THAW_OK ? check_format(format) : thawlib_fail_decoding(estimate.status, 0);
}
