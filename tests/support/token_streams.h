/* LZ4 and Snappy for tests: blocks built token by token, frames built block by block, and the reference libraries. */
#ifndef THAW_TEST_TOKEN_STREAMS_H
#define THAW_TEST_TOKEN_STREAMS_H

#include "tests/support/samples.h"

#include <thaw/constants.h>

/* Zero it to start. The caller frees both. A match that reaches outside the plain bytes gives zeros. */
struct built_tokens {
    struct sample bytes, plain;
    uint64_t random; /* for literals */
};

/* With a match of 0, a block's last token. */
void lz4_put_token(struct built_tokens *block, uint32_t literals, uint32_t offset, uint32_t match);

/* The length or offset takes at least this many bytes after the tag. */
void snappy_put_literal(struct built_tokens *block, uint32_t length, unsigned length_bytes);
void snappy_put_copy(struct built_tokens *block, uint32_t offset, uint32_t length, unsigned offset_bytes);

/* Puts the preamble before the elements. */
void snappy_end_block(struct built_tokens *block, uint64_t declared_size);

enum token_style {
    TOKENS_SHORTEST,     /* as many as the input can hold */
    TOKENS_ANY,          /* every form, with lengths of up to a few hundred */
    TOKENS_LONG,         /* lengths past a tile, and past a span */
    TOKENS_LONG_MATCHES, /* little but bytes of length */
    TOKEN_STYLES
};

/* A valid raw block of at least this decoded size, such as no encoder writes. */
struct built_tokens tokens_at_random(enum thaw_format format, enum token_style style, size_t size, uint64_t seed);

enum lz4_frame_flag {
    LZ4_WITH_DICTIONARY_ID = 1 << 0,
    LZ4_WITH_CHECKSUM = 1 << 2,
    LZ4_WITH_SIZE = 1 << 3,
    LZ4_WITH_BLOCK_CHECKSUMS = 1 << 4,
    LZ4_INDEPENDENT = 1 << 5,
    LZ4_LEGACY = 1 << 8
};

/* All zero is LZ4's linked blocks of 64 KiB with nothing optional, or Snappy's full chunks. */
struct token_coding {
    enum thaw_format format;
    unsigned flags;      /* enum lz4_frame_flag */
    unsigned block_code; /* 0 to 3, for 64 KiB to 4 MiB */
    size_t flush_every;
    bool high_compression;
    const struct sample *dictionary;
};

void put_number(struct sample *bytes, uint64_t value, unsigned size);
void put_skippable_frame(struct sample *bytes, uint32_t size);
void lz4_put_header(struct sample *frame, struct token_coding coding, uint64_t content_size);
void lz4_put_block(struct sample *frame, struct token_coding coding, struct sample payload, bool stored);
void lz4_put_end(struct sample *frame, struct token_coding coding, struct sample plain);
void snappy_put_identifier(struct sample *frame);
void snappy_put_chunk(struct sample *frame, unsigned type, struct sample payload, struct sample plain);

/* Blocks come from the reference library. */
struct sample token_compress(struct sample plain, struct token_coding coding);

/* Whether the reference library accepts the input. plain->size is the room, and then the size. The dictionary may be
 * NULL. Where the libraries know no framing, it is read here in the plainest way. */
bool token_reference(enum thaw_format format, struct sample input, const struct sample *dictionary,
                     struct sample *plain);

#endif
