#include "tests/support/token_streams.h"

#include "tests/support/check.h"

#include <lz4.h>
#define LZ4F_STATIC_LINKING_ONLY /* for frames with a dictionary */
#include <lz4frame.h>
#include <lz4hc.h>
#include <malloc.h>
#include <snappy-c.h>
#include <xxhash.h>

#define LZ4_MAGIC 0x184D2204
#define LEGACY_MAGIC 0x184C2102
#define LEGACY_BLOCK (8 * MIB)
#define IDENTIFIER "\xFF\x06\x00\x00sNaPpY"
#define LARGEST_CHUNK (64 * KIB)

/* Blocks grow by a few bytes at a time, and a sanitiser's realloc copies every time. */
static void append(struct sample *sample, const void *bytes, size_t size)
{
    if (malloc_usable_size(sample->data) <= sample->size + size)
        sample->data = realloc(sample->data, 2 * (sample->size + size) + 1);
    if (!sample->data)
        abort();
    if (size > 0)
        memcpy(sample->data + sample->size, bytes, size);
    sample->size += size;
}

void put_number(struct sample *bytes, uint64_t value, unsigned size)
{
    uint8_t field[8];
    for (unsigned i = 0; i < size; i++)
        field[i] = (uint8_t)(value >> (8 * i));
    append(bytes, field, size);
}

/* Half of the runs are 0xFF, which looks like the longest token in either format. */
static void put_literals(struct built_tokens *block, uint32_t count)
{
    uint8_t *literals = zeroed(count, 1);
    bool is_filler = sample_random(&block->random) % 2;
    for (uint32_t i = 0; i < count; i++)
        literals[i] = is_filler && i % 1000 ? 0xFF : (uint8_t)sample_random(&block->random);
    append(&block->bytes, literals, count);
    append(&block->plain, literals, count);
    free(literals);
}

static void put_match(struct sample *plain, uint32_t offset, uint32_t length)
{
    uint8_t *zeros = zeroed(length, 1);
    append(plain, zeros, length);
    free(zeros);
    for (size_t at = plain->size - length; at < plain->size; at++)
        plain->data[at] = offset <= at ? plain->data[at - offset] : 0;
}

static void put_long_length(struct sample *bytes, uint32_t length)
{
    for (int64_t left = (int64_t)length - 15; left >= 0; left -= 255)
        put_number(bytes, min_u64((uint64_t)left, 255), 1);
}

void lz4_put_token(struct built_tokens *block, uint32_t literals, uint32_t offset, uint32_t match)
{
    put_number(&block->bytes, min_u64(literals, 15) << 4 | (match ? min_u64(match - 4, 15) : 0), 1);
    put_long_length(&block->bytes, literals);
    put_literals(block, literals);
    if (match == 0)
        return;
    put_number(&block->bytes, offset, 2);
    put_long_length(&block->bytes, match - 4);
    put_match(&block->plain, offset, match);
}

void snappy_put_literal(struct built_tokens *block, uint32_t length, unsigned length_bytes)
{
    while (length_bytes < 4 && length > (length_bytes ? 1u << (8 * length_bytes) : 60))
        length_bytes++;
    put_number(&block->bytes, (length_bytes ? 59 + length_bytes : length - 1) << 2, 1);
    put_number(&block->bytes, length - 1, length_bytes);
    put_literals(block, length);
}

void snappy_put_copy(struct built_tokens *block, uint32_t offset, uint32_t length, unsigned offset_bytes)
{
    if (offset_bytes <= 1 && offset < 2048 && length >= 4 && length < 12)
        put_number(&block->bytes, 1 | (length - 4) << 2 | offset >> 8 << 5 | (offset & 0xFF) << 8, 2);
    else if (offset_bytes <= 2 && offset < 65536)
        put_number(&block->bytes, 2 | (length - 1) << 2 | offset << 8, 3);
    else
        put_number(&block->bytes, 3 | (length - 1) << 2 | (uint64_t)offset << 8, 5);
    put_match(&block->plain, offset, length);
}

void snappy_end_block(struct built_tokens *block, uint64_t declared_size)
{
    struct sample whole = { 0 };
    for (; declared_size >= 0x80; declared_size >>= 7)
        put_number(&whole, declared_size | 0x80, 1);
    put_number(&whole, declared_size, 1);
    append(&whole, block->bytes.data, block->bytes.size);
    free(block->bytes.data);
    block->bytes = whole;
}

/* Each count of bits is as likely as any other. */
static uint32_t of_any_size(uint64_t *random, unsigned most_bits)
{
    uint32_t limit = 1u << sample_random(random) % (most_bits + 1);
    return sample_random(random) % limit;
}

static void put_random_token(struct built_tokens *block, bool is_lz4, enum token_style style, uint64_t *random)
{
    static const unsigned literal_bits[TOKEN_STYLES] = { 0, 9, 18, 1 }, match_bits[TOKEN_STYLES] = { 0, 9, 18, 11 };
    uint32_t literals = of_any_size(random, literal_bits[style]) + (block->plain.size == 0);
    uint32_t match = of_any_size(random, match_bits[style]) + (style == TOKENS_LONG_MATCHES ? 300 : 0);
    uint32_t reach = (uint32_t)min_u64(block->plain.size + literals, is_lz4 ? 65535 : UINT32_MAX);
    uint32_t offset = reach - of_any_size(random, 22) % reach;
    offset =
        style == TOKENS_SHORTEST || sample_random(random) % 2 ? 1 + of_any_size(random, 11) % reach % 2047 : offset;
    if (is_lz4) {
        lz4_put_token(block, literals, offset, 4 + match);
        return;
    }
    unsigned form = style == TOKENS_SHORTEST ? 0 : sample_random(random) % 5;
    if (literals > 0 || (style == TOKENS_SHORTEST && block->plain.size / 3000 % 2))
        snappy_put_literal(block, literals ? literals : 1, form);
    else if (style == TOKENS_SHORTEST)
        match = 4;
    for (uint32_t length; match > 0; match -= length) {
        length = (uint32_t)min_u64(match, 64);
        snappy_put_copy(block, offset, length, form);
    }
}

struct built_tokens tokens_at_random(enum thaw_format format, enum token_style style, size_t size, uint64_t seed)
{
    struct built_tokens block = { .random = ~seed };
    while (block.plain.size < size)
        put_random_token(&block, format == THAW_FORMAT_LZ4_BLOCK, style, &seed);
    if (format == THAW_FORMAT_LZ4_BLOCK)
        lz4_put_token(&block, 8 + sample_random(&seed) % 20, 0, 0);
    else
        snappy_end_block(&block, block.plain.size);
    return block;
}

void put_skippable_frame(struct sample *bytes, uint32_t size)
{
    put_number(bytes, 0x184D2A50 + size % 16, 4);
    put_number(bytes, size, 4);
    for (uint32_t i = 0; i < size; i++)
        put_number(bytes, LZ4_MAGIC >> (i % 4 * 8), 1);
}

void lz4_put_header(struct sample *frame, struct token_coding coding, uint64_t content_size)
{
    put_number(frame, coding.flags & LZ4_LEGACY ? LEGACY_MAGIC : LZ4_MAGIC, 4);
    if (coding.flags & LZ4_LEGACY)
        return;
    size_t start = frame->size;
    put_number(frame, 0x40 | coding.flags | (4 + coding.block_code) << 12, 2);
    put_number(frame, content_size, coding.flags & LZ4_WITH_SIZE ? 8 : 0);
    put_number(frame, 77, coding.flags & LZ4_WITH_DICTIONARY_ID ? 4 : 0);
    put_number(frame, XXH32(frame->data + start, frame->size - start, 0) >> 8, 1);
}

void lz4_put_block(struct sample *frame, struct token_coding coding, struct sample payload, bool stored)
{
    put_number(frame, payload.size | (uint64_t)stored << 31, 4);
    append(frame, payload.data, payload.size);
    put_number(frame, XXH32(payload.data, payload.size, 0), coding.flags & LZ4_WITH_BLOCK_CHECKSUMS ? 4 : 0);
}

void lz4_put_end(struct sample *frame, struct token_coding coding, struct sample plain)
{
    put_number(frame, 0, coding.flags & LZ4_LEGACY ? 0 : 4);
    put_number(frame, XXH32(plain.data, plain.size, 0), coding.flags & LZ4_WITH_CHECKSUM ? 4 : 0);
}

static uint32_t masked_crc32c(struct sample plain)
{
    uint32_t crc = ~0u;
    for (size_t bit = 0; bit < 8 * plain.size; bit++) {
        crc ^= bit % 8 ? 0 : plain.data[bit / 8];
        crc = crc >> 1 ^ (crc & 1) * 0x82F63B78;
    }
    return (~crc >> 15 | ~crc << 17) + 0xA282EAD8;
}

void snappy_put_identifier(struct sample *frame)
{
    append(frame, IDENTIFIER, sizeof IDENTIFIER - 1);
}

void snappy_put_chunk(struct sample *frame, unsigned type, struct sample payload, struct sample plain)
{
    unsigned checksum_bytes = type <= 1 ? 4 : 0;
    put_number(frame, type | (payload.size + checksum_bytes) << 8, 4);
    put_number(frame, masked_crc32c(plain), checksum_bytes);
    append(frame, payload.data, payload.size);
}

static struct sample compress_block(struct sample plain, struct sample before, struct token_coding coding)
{
    const char *from = plain.size ? (const char *)plain.data : "";
    size_t room = snappy_max_compressed_length(plain.size);
    struct sample block = { zeroed(room, 1), room };
    if (coding.format == THAW_FORMAT_SNAPPY || coding.format == THAW_FORMAT_SNAPPY_FRAMED) {
        assert_int_equal(snappy_compress(from, plain.size, (char *)block.data, &room), SNAPPY_OK);
        block.size = room;
    } else if (coding.high_compression) {
        LZ4_streamHC_t *stream = LZ4_createStreamHC();
        LZ4_loadDictHC(stream, before.size ? (const char *)before.data : "", (int)before.size);
        block.size = (size_t)LZ4_compress_HC_continue(stream, from, (char *)block.data, (int)plain.size, (int)room);
        LZ4_freeStreamHC(stream);
    } else {
        LZ4_stream_t *stream = LZ4_createStream();
        LZ4_loadDict(stream, (const char *)before.data, (int)before.size);
        block.size =
            (size_t)LZ4_compress_fast_continue(stream, from, (char *)block.data, (int)plain.size, (int)room, 1);
        LZ4_freeStream(stream);
    }
    assert_int_not_equal(block.size, 0);
    return block;
}

struct sample token_compress(struct sample plain, struct token_coding coding)
{
    struct sample frame = { 0 }, text = { 0 }, dictionary = coding.dictionary ? *coding.dictionary : frame;
    if (coding.format == THAW_FORMAT_LZ4_BLOCK || coding.format == THAW_FORMAT_SNAPPY)
        return compress_block(plain, dictionary, coding);
    bool is_lz4 = coding.format == THAW_FORMAT_LZ4, is_legacy = coding.flags & LZ4_LEGACY;
    size_t step = is_legacy            ? LEGACY_BLOCK
                  : coding.flush_every ? coding.flush_every
                                       : LARGEST_CHUNK << 2 * coding.block_code;
    append(&text, dictionary.data, dictionary.size);
    append(&text, plain.data, plain.size);
    if (is_lz4)
        lz4_put_header(&frame, coding, plain.size);
    else
        snappy_put_identifier(&frame);
    for (size_t at = dictionary.size; at < text.size; at += step) {
        struct sample piece = { text.data + at, min_u64(step, text.size - at) };
        struct sample before =
            coding.flags & LZ4_INDEPENDENT || is_legacy ? dictionary : (struct sample){ text.data, at };
        struct sample block = compress_block(piece, before, coding);
        bool stored = block.size >= piece.size && !is_legacy;
        if (is_lz4)
            lz4_put_block(&frame, coding, stored ? piece : block, stored);
        else
            snappy_put_chunk(&frame, stored, stored ? piece : block, piece);
        free(block.data);
    }
    if (is_lz4)
        lz4_put_end(&frame, coding, plain);
    free(text.data);
    return frame;
}

static void advance(struct sample *bytes, size_t size)
{
    *bytes = (struct sample){ bytes->data + size, bytes->size - size };
}

static bool read_lz4_block(struct sample block, struct sample dictionary, struct sample *room, size_t most)
{
    int size = LZ4_decompress_safe_usingDict((const char *)block.data, (char *)room->data, (int)block.size,
                                             (int)min_u64(room->size, most), (const char *)dictionary.data,
                                             (int)dictionary.size);
    advance(room, size > 0 ? (size_t)size : 0);
    return size >= 0;
}

static bool read_legacy_frame(struct sample *input, struct sample dictionary, struct sample *room)
{
    advance(input, 4);
    for (size_t size; input->size >= 4 && (size = read_le(input->data, 4)) <= LZ4_COMPRESSBOUND(LEGACY_BLOCK);) {
        if (size > input->size - 4 ||
            !read_lz4_block((struct sample){ input->data + 4, size }, dictionary, room, LEGACY_BLOCK))
            return false;
        advance(input, 4 + size);
    }
    return true;
}

static bool read_lz4_frame(struct sample *input, struct sample dictionary, struct sample *room)
{
    if (input->size >= 4 && read_le(input->data, 4) == LEGACY_MAGIC)
        return read_legacy_frame(input, dictionary, room);
    LZ4F_dctx *context;
    assert_int_equal(LZ4F_createDecompressionContext(&context, LZ4F_VERSION), 0);
    size_t consumed = input->size, produced = room->size;
    size_t result = LZ4F_decompress_usingDict(context, room->data, &produced, input->data, &consumed, dictionary.data,
                                              dictionary.size, NULL);
    LZ4F_freeDecompressionContext(context);
    advance(input, consumed);
    advance(room, produced);
    return result == 0;
}

static bool read_snappy_block(struct sample block, struct sample *room)
{
    size_t size = room->size;
    bool valid = snappy_uncompress((const char *)block.data, block.size, (char *)room->data, &size) == SNAPPY_OK;
    advance(room, valid ? size : 0);
    return valid;
}

static bool read_chunk(struct sample *input, bool is_first, struct sample *room)
{
    if (input->size < 4 || read_le(input->data + 1, 3) > input->size - 4)
        return false;
    struct sample body = { input->data + 4, read_le(input->data + 1, 3) }, content = *room;
    unsigned type = *input->data;
    advance(input, 4 + body.size);
    if (is_first || type == 0xFF)
        return body.size == 6 && memcmp(body.data - 4, IDENTIFIER, 10) == 0;
    if (type > 1 || body.size < 4)
        return type >= 0x80;
    advance(&body, 4);
    if (type == 1 && body.size <= room->size) {
        memcpy(room->data, body.data, body.size);
        advance(room, body.size);
    } else if (type == 1 || !read_snappy_block(body, room)) {
        return false;
    }
    content.size -= room->size;
    return content.size <= LARGEST_CHUNK && masked_crc32c(content) == read_le(body.data - 4, 4);
}

bool token_reference(enum thaw_format format, struct sample input, const struct sample *dictionary,
                     struct sample *plain)
{
    struct sample room = *plain, before = dictionary ? *dictionary : (struct sample){ 0 };
    bool valid = true;
    if (format == THAW_FORMAT_LZ4_BLOCK)
        valid = read_lz4_block(input, before, &room, INT32_MAX);
    else if (format == THAW_FORMAT_SNAPPY)
        valid = read_snappy_block(input, &room);
    for (bool first = true; format == THAW_FORMAT_LZ4 && valid && (first || input.size > 0); first = false)
        valid = read_lz4_frame(&input, before, &room);
    for (bool first = true; format == THAW_FORMAT_SNAPPY_FRAMED && valid && input.size > 0; first = false)
        valid = read_chunk(&input, first, &room);
    plain->size -= room.size;
    return valid;
}
