#include "tests/support/deflate_streams.h"

#include "lib/framing/gzip_headers.h"
#include "tests/support/check.h"
#include "tests/support/encoders.h"

#include <libdeflate.h>
#include <malloc.h>
#include <zlib.h>

enum {
    GZIP_WINDOW_BITS = 16, /* added to the window's */
    USUAL_MEMORY_LEVEL = 8,
    LONGEST_CODE = 15,
    LITERAL_SYMBOLS = 286,
    DISTANCE_SYMBOLS = 30
};

static int window_bits(enum thaw_format format, int log)
{
    return format == THAW_FORMAT_DEFLATE ? -log : format == THAW_FORMAT_GZIP ? log + GZIP_WINDOW_BITS : log;
}

static struct sample compress_by_libdeflate(struct sample plain, struct deflate_coding coding)
{
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(coding.level);
    size_t room = libdeflate_gzip_compress_bound(compressor, plain.size);
    struct sample out = { zeroed(room, 1), 0 };
    out.size = (coding.format == THAW_FORMAT_GZIP ? libdeflate_gzip_compress
                : coding.format == THAW_FORMAT_ZLIB
                    ? libdeflate_zlib_compress
                    : libdeflate_deflate_compress)(compressor, plain.data, plain.size, out.data, room);
    assert_int_not_equal(out.size, 0);
    libdeflate_free_compressor(compressor);
    return out;
}

struct sample deflate_compress(struct sample plain, struct deflate_coding coding)
{
    if (coding.by_libdeflate)
        return compress_by_libdeflate(plain, coding);
    size_t step = coding.flush_every ? coding.flush_every : plain.size + 1;
    size_t room = 2 * plain.size + 16 * (plain.size / step) + KIB;
    struct sample out = { zeroed(room, 1), 0 };
    z_stream stream = { .next_in = plain.data, .next_out = out.data, .avail_out = (uInt)room };
    assert_int_equal(deflateInit2(&stream, coding.level, Z_DEFLATED,
                                  window_bits(coding.format, coding.window_log ? coding.window_log : MAX_WBITS),
                                  coding.memory_level ? coding.memory_level : USUAL_MEMORY_LEVEL, coding.strategy),
                     Z_OK);
    if (coding.dictionary)
        assert_int_equal(deflateSetDictionary(&stream, coding.dictionary->data, (uInt)coding.dictionary->size), Z_OK);
    size_t left = plain.size;
    for (; left > step; left -= step) {
        stream.avail_in = (uInt)step;
        assert_int_equal(deflate(&stream, coding.flush), Z_OK);
    }
    stream.avail_in = (uInt)left;
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    out.size = stream.total_out;
    deflateEnd(&stream);
    return out;
}

static void append_body_and_trailer(struct sample *out, struct sample body, struct sample plain)
{
    sample_append(out, body.data, body.size);
    append_number(out, crc32_z(0, plain.data, plain.size), 4);
    append_number(out, plain.size, 4);
}

static void append_bgzf_member(struct sample *out, struct sample plain)
{
    static const uint8_t header[BGZF_SIZE_AT] = { 0x1F, 0x8B, 8, 4, 0, 0, 0, 0, 0, 0xFF, 6, 0, 'B', 'C', 2, 0 };
    struct sample body = deflate_compress(plain, (struct deflate_coding){ THAW_FORMAT_DEFLATE, .level = 2 });
    sample_append(out, header, sizeof header);
    append_number(out, sizeof header + 2 + body.size + GZIP_TRAILER_BYTES - 1, 2);
    append_body_and_trailer(out, body, plain);
    free(body.data);
}

struct sample bgzf_compress(struct sample plain, size_t member_content)
{
    struct sample out = { 0 };
    for (size_t at = 0; at < plain.size; at += member_content)
        append_bgzf_member(&out, (struct sample){ plain.data + at, min_u64(member_content, plain.size - at) });
    append_bgzf_member(&out, (struct sample){ plain.data, 0 });
    return out;
}

static void append_field(struct sample *out, size_t size, bool terminated)
{
    uint8_t *field = memset(zeroed(size, 1), 'f', size);
    sample_append(out, field, size + terminated);
    free(field);
}

void gzip_wrap(struct sample *out, struct sample body, struct sample plain, unsigned flags, size_t field_size)
{
    const uint8_t header[] = { 0x1F, 0x8B, 8, (uint8_t)flags, 1, 2, 3, 4, 0, 3 };
    size_t start = out->size;
    sample_append(out, header, sizeof header);
    if (flags & GZIP_HAS_EXTRA) {
        append_number(out, min_u64(field_size, UINT16_MAX), 2);
        append_field(out, min_u64(field_size, UINT16_MAX), false);
    }
    if (flags & GZIP_HAS_NAME)
        append_field(out, field_size, true);
    if (flags & GZIP_HAS_COMMENT)
        append_field(out, field_size, true);
    if (flags & GZIP_HAS_HEADER_CRC)
        append_number(out, crc32_z(0, out->data + start, out->size - start), 2);
    append_body_and_trailer(out, body, plain);
}

/* Passes the zeros that may follow a gzip member. */
static bool has_another_member(enum thaw_format format, z_stream *stream)
{
    for (; format == THAW_FORMAT_GZIP && stream->avail_in > 0 && *stream->next_in == 0; stream->avail_in--)
        stream->next_in++;
    return format != THAW_FORMAT_DEFLATE && stream->avail_in > 0;
}

bool deflate_reference(enum thaw_format format, struct sample input, const struct sample *dictionary,
                       struct sample *plain)
{
    z_stream stream = {
        .next_in = input.data, .avail_in = (uInt)input.size, .next_out = plain->data, .avail_out = (uInt)plain->size
    };
    assert_int_equal(inflateInit2(&stream, window_bits(format, MAX_WBITS)), Z_OK);
    int result = Z_OK;
    do {
        inflateReset(&stream);
        result = format == THAW_FORMAT_DEFLATE && dictionary ? Z_NEED_DICT : inflate(&stream, Z_FINISH);
        if (result == Z_NEED_DICT && dictionary &&
            inflateSetDictionary(&stream, dictionary->data, (uInt)dictionary->size) == Z_OK)
            result = inflate(&stream, Z_FINISH);
    } while (result == Z_STREAM_END && has_another_member(format, &stream));
    plain->size -= stream.avail_out;
    inflateEnd(&stream);
    return result == Z_STREAM_END && stream.avail_in == 0;
}

/* Grows by doubling: under a sanitizer, every realloc copies. */
static void append(struct sample *sample, const void *bytes, size_t size)
{
    if (!sample->data || malloc_usable_size(sample->data) <= sample->size + size) {
        uint8_t *grown = realloc(sample->data, 2 * (sample->size + size) + 1);
        if (!grown)
            abort();
        sample->data = grown;
    }
    memcpy(sample->data + sample->size, bytes, size);
    sample->size += size;
}

void stream_put_bits(struct built_stream *stream, uint32_t value, unsigned count)
{
    for (unsigned i = 0; i < count; i++, stream->bits++) {
        if (stream->bits % 8 == 0)
            append(&stream->bytes, "", 1);
        stream->bytes.data[stream->bits / 8] |= (value >> i & 1) << stream->bits % 8;
    }
}

static void put_code(struct built_stream *stream, uint32_t code, unsigned length)
{
    while (length-- > 0)
        stream_put_bits(stream, code >> length, 1);
}

void stream_add_stored(struct built_stream *stream, bool is_final, struct sample content)
{
    stream_put_bits(stream, is_final, 3);
    stream->bits = 8 * stream->bytes.size;
    stream_put_bits(stream, (uint32_t)(content.size | ~content.size << 16), 32);
    append(&stream->bytes, content.data, content.size);
    append(&stream->plain, content.data, content.size);
    stream->bits = 8 * stream->bytes.size;
}

static void assign_codes(const uint8_t *lengths, uint16_t *codes, unsigned symbols)
{
    for (unsigned length = 1, next = 0; length <= LONGEST_CODE; length++, next *= 2)
        for (unsigned symbol = 0; symbol < symbols; symbol++)
            if (lengths[symbol] == length)
                codes[symbol] = (uint16_t)next++;
}

static void begin_coded(struct built_stream *stream, bool is_final, unsigned type)
{
    stream_put_bits(stream, is_final | type << 1, 3);
    assign_codes(stream->lengths, stream->codes, BUILT_DISTANCES);
    assign_codes(stream->lengths + BUILT_DISTANCES, stream->codes + BUILT_DISTANCES, 32);
}

void stream_begin_fixed(struct built_stream *stream, bool is_final)
{
    memset(stream->lengths, 8, BUILT_DISTANCES);
    memset(stream->lengths + 144, 9, 256 - 144);
    memset(stream->lengths + 256, 7, 280 - 256);
    memset(stream->lengths + BUILT_DISTANCES, 5, 32);
    begin_coded(stream, is_final, 1);
}

/* Each length gets a code of four bits, which is the length itself, and nothing repeats. */
void stream_begin_dynamic(struct built_stream *stream, bool is_final, unsigned literals, unsigned distances)
{
    begin_coded(stream, is_final, 2);
    stream_put_bits(stream, (literals - 257) | (distances - 1) << 5 | (19 - 4) << 10, 14);
    for (unsigned i = 0; i < 19; i++)
        stream_put_bits(stream, i < 3 ? 0 : 4, 3);
    for (unsigned i = 0; i < literals + distances; i++)
        put_code(stream, stream->lengths[i < literals ? i : i - literals + BUILT_DISTANCES], 4);
}

void stream_put_symbol(struct built_stream *stream, unsigned symbol)
{
    assert_int_not_equal(stream->lengths[symbol], 0);
    put_code(stream, stream->codes[symbol], stream->lengths[symbol]);
}

void stream_add_literal(struct built_stream *stream, uint8_t byte)
{
    stream_put_symbol(stream, byte);
    append(&stream->plain, &byte, 1);
}

/* RFC 1951, 3.2.5. Each ends with the first value past the last symbol's. */
static const uint16_t length_bases[] = { 3,  4,  5,  6,  7,  8,  9,  10, 11,  13,  15,  17,  19,  23,  27,
                                         31, 35, 43, 51, 59, 67, 83, 99, 115, 131, 163, 195, 227, 258, 259 };
static const uint16_t distance_bases[] = { 1,    2,    3,    4,    5,    7,     9,     13,    17,   25,   33,
                                           49,   65,   97,   129,  193,  257,   385,   513,   769,  1025, 1537,
                                           2049, 3073, 4097, 6145, 8193, 12289, 16385, 24577, 32769 };

static void put_value(struct built_stream *stream, const uint16_t *bases, unsigned first_symbol, uint32_t value)
{
    unsigned index = 0, extra_bits = 0;
    while (bases[index + 1] <= value)
        index++;
    while (1 << extra_bits < bases[index + 1] - bases[index])
        extra_bits++;
    stream_put_symbol(stream, first_symbol + index);
    stream_put_bits(stream, value - bases[index], extra_bits);
}

void stream_add_match(struct built_stream *stream, uint32_t length, uint32_t distance)
{
    uint8_t bytes[258] = { 0 };
    struct sample *plain = &stream->plain;
    put_value(stream, length_bases, BUILT_END_OF_BLOCK + 1, length);
    put_value(stream, distance_bases, BUILT_DISTANCES, distance);
    for (uint32_t i = 0; i < length; i++)
        bytes[i] = i >= distance            ? bytes[i - distance]
                   : distance > plain->size ? 0
                                            : plain->data[plain->size + i - distance];
    append(plain, bytes, length);
}

/* Splits one code into two longer ones, over and over: the latest, for a deep code, or any. */
static void random_code(uint8_t *lengths, unsigned symbols, unsigned first, uint64_t *random)
{
    unsigned used = 2 + sample_random(random) % (symbols - 1), depth = sample_random(random) % 4;
    memset(lengths, 0, symbols);
    for (unsigned count = 1, latest = first, chosen[LITERAL_SYMBOLS] = { first }; count < used;) {
        unsigned parent = sample_random(random) % 4 < depth ? latest : chosen[sample_random(random) % count];
        unsigned child = sample_random(random) % symbols;
        if (lengths[parent] < LONGEST_CODE && lengths[child] == 0 && child != first) {
            lengths[child] = ++lengths[parent];
            latest = chosen[count++] = child;
        }
    }
}

static unsigned random_symbol(const uint8_t *lengths, unsigned symbols, uint64_t *random)
{
    unsigned symbol = sample_random(random) % symbols;
    while (lengths[symbol] == 0)
        symbol = (symbol + 1) % symbols;
    return symbol;
}

static uint32_t random_value(const uint16_t *bases, unsigned index, uint64_t *random)
{
    return bases[index] + sample_random(random) % (bases[index + 1] - bases[index]);
}

static void add_random_symbols(struct built_stream *stream, unsigned count, uint64_t *random)
{
    while (count-- > 0) {
        unsigned symbol = random_symbol(stream->lengths, LITERAL_SYMBOLS, random);
        uint32_t distance = random_value(
            distance_bases, random_symbol(stream->lengths + BUILT_DISTANCES, DISTANCE_SYMBOLS, random), random);
        if (symbol < BUILT_END_OF_BLOCK)
            stream_add_literal(stream, (uint8_t)symbol);
        else if (symbol > BUILT_END_OF_BLOCK && distance <= stream->plain.size)
            stream_add_match(stream, random_value(length_bases, symbol - BUILT_END_OF_BLOCK - 1, random), distance);
    }
    stream_put_symbol(stream, BUILT_END_OF_BLOCK);
}

struct built_stream stream_at_random(unsigned blocks, unsigned most_symbols, uint64_t seed)
{
    struct built_stream stream = { .plain.data = zeroed(0, 1) };
    while (blocks-- > 0) {
        unsigned type = sample_random(&seed) % 5,
                 size = sample_random(&seed) % 4 ? sample_random(&seed) % most_symbols : 0;
        if (type == 0) {
            struct sample content = sample_make(SAMPLE_RANDOM, size, seed);
            stream_add_stored(&stream, blocks == 0, content);
            free(content.data);
            continue;
        }
        memset(stream.lengths, 0, sizeof stream.lengths);
        random_code(stream.lengths, LITERAL_SYMBOLS, BUILT_END_OF_BLOCK, &seed);
        random_code(stream.lengths + BUILT_DISTANCES, DISTANCE_SYMBOLS, 0, &seed);
        if (type == 1)
            stream_begin_fixed(&stream, blocks == 0);
        else
            stream_begin_dynamic(&stream, blocks == 0, LITERAL_SYMBOLS, DISTANCE_SYMBOLS);
        add_random_symbols(&stream, size, &seed);
    }
    return stream;
}

struct built_stream stream_of_even_codes(size_t literals)
{
    struct built_stream stream = { 0 };
    memset(stream.lengths, 8, BUILT_END_OF_BLOCK);
    stream.lengths[0] = stream.lengths[BUILT_END_OF_BLOCK] = 9;
    stream_begin_dynamic(&stream, true, 257, 1);
    for (uint64_t random = 1; stream.plain.size < literals;)
        stream_add_literal(&stream, (uint8_t)sample_random(&random));
    stream_put_symbol(&stream, BUILT_END_OF_BLOCK);
    return stream;
}

void built_stream_free(struct built_stream *stream)
{
    free(stream->bytes.data);
    free(stream->plain.data);
}
