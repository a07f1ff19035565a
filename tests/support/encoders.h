/* Plain FSE and Huffman encoders (RFC 8878, 4), for frames that libzstd would never write. */
#ifndef THAW_TEST_ENCODERS_H
#define THAW_TEST_ENCODERS_H

#include "tests/support/samples.h"

/* The offset is coded as in the format: 1 to 3 are repeats, and NEW_OFFSET gives the rest. */
struct sequence {
    uint32_t literals, match, offset;
};

#define NEW_OFFSET(distance) ((uint32_t)(distance) + 3)

struct literals_coding {
    unsigned streams;   /* 1 or 4; 0 leaves the literals raw */
    bool coded_weights; /* else direct, and the literals must be below 129 */
    uint64_t seed;      /* of the code's lengths */
};

void append_number(struct sample *out, uint64_t value, unsigned size);

/* Each appends a whole section. A table of one symbol takes no bits. */
void encode_literals(struct sample *out, struct sample literals, struct literals_coding coding);
void encode_sequences(struct sample *out, const struct sequence *sequences, uint32_t count);

#endif
