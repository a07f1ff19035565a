/* gzip, zlib and raw Deflate for tests: from the libraries, bit by bit, and back through zlib. */
#ifndef THAW_TEST_DEFLATE_STREAMS_H
#define THAW_TEST_DEFLATE_STREAMS_H

#include "tests/support/samples.h"

#include <thaw/constants.h>

/* zlib's numbers, unless it is by libdeflate. Zeros are defaults, but for the level: 0 stores. */
struct deflate_coding {
    enum thaw_format format;
    int level, strategy, memory_level, window_log;
    int flush;
    size_t flush_every;
    const struct sample *dictionary;
    bool by_libdeflate;
};

struct sample deflate_compress(struct sample plain, struct deflate_coding coding);

/* Members of this much content, then the empty one that ends a file. */
struct sample bgzf_compress(struct sample plain, size_t member_content);

enum {
    BGZF_SIZE_AT = 16
};

/* Appends a gzip member with these flags, and a field of this size for each that asks for one. */
void gzip_wrap(struct sample *out, struct sample body, struct sample plain, unsigned flags, size_t field_size);

/* What zlib makes of the input, with gzip's rules for what may follow a member. False if it refuses it, or if the
 * output needs more than plain->size bytes, which becomes the output's size. */
bool deflate_reference(enum thaw_format format, struct sample input, const struct sample *dictionary,
                       struct sample *plain);

/* A raw stream under construction, and what it decodes to. Zero it to start. */
struct built_stream {
    struct sample bytes, plain; /* a match that reaches before the start gives zeros */
    size_t bits;
    uint8_t lengths[288 + 32]; /* of the literals' codes, then of the distances' */
    uint16_t codes[288 + 32];
};

enum {
    BUILT_END_OF_BLOCK = 256,
    BUILT_DISTANCES = 288
};

void stream_put_bits(struct built_stream *stream, uint32_t value, unsigned count);
void stream_add_stored(struct built_stream *stream, bool is_final, struct sample content);
void stream_begin_fixed(struct built_stream *stream, bool is_final);

/* Writes this many of each code's lengths, as they stand in the stream and valid or not. */
void stream_begin_dynamic(struct built_stream *stream, bool is_final, unsigned literals, unsigned distances);

/* The symbol's code alone. Distances count from BUILT_DISTANCES. */
void stream_put_symbol(struct built_stream *stream, unsigned symbol);
void stream_add_literal(struct built_stream *stream, uint8_t byte);
void stream_add_match(struct built_stream *stream, uint32_t length, uint32_t distance);

/* Valid blocks of every type, with codes of every shape up to 15 bits, each with at most this many symbols. */
struct built_stream stream_at_random(unsigned blocks, unsigned most_symbols, uint64_t seed);

/* One block of this many random literals, all but one of whose codes have eight bits. A parse that starts at a wrong
 * bit takes thousands of symbols to fall into step. Encoders write such blocks for data that was compressed before. */
struct built_stream stream_of_even_codes(size_t literals);

void built_stream_free(struct built_stream *stream);

#endif
