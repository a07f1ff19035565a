/* What input decodes to, by its headers alone. */
#ifndef THAW_LIB_OUTPUTS_H
#define THAW_LIB_OUTPUTS_H

#include <thaw/protocol.h>
#include <thaw/thaw.h>

enum {
    STRING_LENGTH_BYTES = 4
};

struct estimate {
    int status;
    uint64_t size;
    enum thaw_size_kind kind;
};

/* A format that this release does not know has an unknown size. */
struct estimate thawlib_estimate(const void *input, size_t size, uint32_t format);

struct thaw_output thawlib_output_describe(const struct thaw_wire_output *output);

#endif
