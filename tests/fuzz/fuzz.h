/* What the fuzz targets share. */
#ifndef THAW_FUZZ_H
#define THAW_FUZZ_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                                                             \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), abort()))

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct bytes {
    const uint8_t *at;
    size_t size;
};

/* Cuts off the first bytes, or as many as there are. */
static inline struct bytes take_bytes(struct bytes *input, size_t size)
{
    const struct bytes taken = { input->at, size < input->size ? size : input->size };
    *input = (struct bytes){ input->at + taken.size, input->size - taken.size };
    return taken;
}

/* Little-endian, and zero once the input has run out. */
static inline uint32_t take_number(struct bytes *input, size_t width)
{
    const struct bytes digits = take_bytes(input, width);
    uint32_t number = 0;
    for (size_t i = 0; i < digits.size; i++)
        number |= (uint32_t)digits.at[i] << 8 * i;
    return number;
}

#endif
