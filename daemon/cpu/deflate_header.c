#include "daemon/cpu/deflate_header.h"

#include "lib/base/bytes.h"

#include <endian.h>
#include <stdbool.h>
#include <string.h>

enum {
    STORED_BLOCK = 0,
    FIXED_BLOCK = 1,
    DYNAMIC_BLOCK = 2, /* each is one less than its enum thaw_wire_block_kind */

    END_OF_BLOCK = 256,
    MOST_LITERAL_SYMBOLS = 286,
    MOST_DISTANCE_SYMBOLS = 30,
    LONGEST_CODE = 15,
    WHOLE = 1 << LONGEST_CODE,

    /* The code in which the other two's lengths are written. */
    LENGTH_SYMBOLS = 19,
    LONGEST_LENGTH_CODE = 7,
    REPEAT_LAST = 16,
    REPEAT_ZERO = 17
};

struct bit_reader {
    const uint8_t *bytes;
    uint32_t at;
};

/* By the next LONGEST_LENGTH_CODE bits, the first one lowest. */
struct length_code {
    uint8_t symbols[1 << LONGEST_LENGTH_CODE];
    uint8_t lengths[LENGTH_SYMBOLS];
};

static const uint8_t order[LENGTH_SYMBOLS] = { 16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15 };

static uint32_t peek_bits(const struct bit_reader *reader, uint32_t count)
{
    uint32_t word;
    memcpy(&word, reader->bytes + reader->at / 8, sizeof word);
    return le32toh(word) >> reader->at % 8 & ((1u << count) - 1);
}

static uint32_t take_bits(struct bit_reader *reader, uint32_t count)
{
    uint32_t value = peek_bits(reader, count);
    reader->at += count;
    return value;
}

/* The share of all strings of bits that a code uses, out of WHOLE. */
static uint32_t coverage(const uint8_t *lengths, uint32_t count)
{
    static const uint16_t shares[LONGEST_CODE + 1] = { 0,   16384, 8192, 4096, 2048, 1024, 512, 256,
                                                       128, 64,    32,   16,   8,    4,    2,   1 };
    uint32_t sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += shares[lengths[i]];
    return sum;
}

/* A code must use every string of bits. zlib excepts one that has no symbols, or a single one of one bit. */
static enum deflate_header check_code(const uint8_t *lengths, uint32_t count)
{
    uint32_t covered = coverage(lengths, count);
    if (covered == WHOLE)
        return HEADER_WITH_COMPLETE_CODES;
    return covered == 0 || (covered == WHOLE / 2 && memchr(lengths, 1, count)) ? HEADER_WITH_UNUSED_CODES
                                                                               : HEADER_CORRUPT;
}

/* Codes count upward by length and then by symbol, and are written with their highest bit first. */
static bool read_length_code(struct bit_reader *reader, uint32_t given, struct length_code *code)
{
    for (uint32_t i = 0; i < LENGTH_SYMBOLS; i++)
        code->lengths[order[i]] = (uint8_t)take_bits(reader, i < given ? 3 : 0);
    if (coverage(code->lengths, LENGTH_SYMBOLS) != WHOLE)
        return false;
    uint32_t reversed = 0;
    for (uint32_t length = 1; length <= LONGEST_LENGTH_CODE; length++) {
        for (uint32_t symbol = 0; symbol < LENGTH_SYMBOLS; symbol++) {
            if (code->lengths[symbol] != length)
                continue;
            for (uint32_t bits = reversed; bits < sizeof code->symbols; bits += 1u << length)
                code->symbols[bits] = (uint8_t)symbol;
            uint32_t carry = 1u << (length - 1);
            for (; reversed & carry; carry >>= 1)
                reversed ^= carry;
            reversed |= carry;
        }
    }
    return true;
}

static bool read_lengths(struct bit_reader *reader, const struct length_code *code, uint8_t *lengths, uint32_t count)
{
    for (uint32_t done = 0; done < count;) {
        uint32_t symbol = code->symbols[peek_bits(reader, LONGEST_LENGTH_CODE)];
        reader->at += code->lengths[symbol];
        if (symbol < REPEAT_LAST) {
            lengths[done++] = (uint8_t)symbol;
            continue;
        }
        uint32_t repeats = symbol == REPEAT_LAST   ? 3 + take_bits(reader, 2)
                           : symbol == REPEAT_ZERO ? 3 + take_bits(reader, 3)
                                                   : 11 + take_bits(reader, 7);
        if (repeats > count - done || (symbol == REPEAT_LAST && done == 0))
            return false;
        memset(lengths + done, symbol == REPEAT_LAST ? lengths[done - 1] : 0, repeats);
        done += repeats;
    }
    return true;
}

static enum deflate_header read_dynamic_header(struct bit_reader *reader, struct thaw_wire_block *block)
{
    uint32_t literals = END_OF_BLOCK + 1 + take_bits(reader, 5), distances = 1 + take_bits(reader, 5);
    uint32_t given = 4 + take_bits(reader, 4);
    struct length_code code = { 0 };
    uint8_t *lengths = block->code_lengths;
    block->literal_codes = (uint16_t)literals;
    block->distance_codes = (uint16_t)distances;
    if (literals > MOST_LITERAL_SYMBOLS || distances > MOST_DISTANCE_SYMBOLS ||
        !read_length_code(reader, given, &code) || !read_lengths(reader, &code, lengths, literals + distances) ||
        lengths[END_OF_BLOCK] == 0)
        return HEADER_CORRUPT;
    enum deflate_header first = check_code(lengths, literals), second = check_code(lengths + literals, distances);
    return first == HEADER_WITH_COMPLETE_CODES || second == HEADER_CORRUPT ? second : first;
}

/* Its size, and the complement of that, start at the next whole byte. */
static bool read_stored_header(struct bit_reader *reader, struct thaw_wire_block *block)
{
    reader->at = (uint32_t)round_up(reader->at, 8);
    block->stored_left = (uint16_t)take_bits(reader, 16);
    return (block->stored_left ^ take_bits(reader, 16)) == UINT16_MAX;
}

enum deflate_header deflate_read_header(const uint8_t *bytes, uint64_t size, unsigned first_bit,
                                        struct thaw_wire_block *block)
{
    struct bit_reader reader = { bytes, first_bit };
    uint32_t is_last = take_bits(&reader, 1), type = take_bits(&reader, 2);
    *block = (struct thaw_wire_block){ .kind = (uint8_t)(type + 1), .is_last = (uint8_t)is_last };
    enum deflate_header verdict = HEADER_CORRUPT;
    if (type == DYNAMIC_BLOCK)
        verdict = read_dynamic_header(&reader, block);
    else if (type == FIXED_BLOCK)
        verdict = HEADER_OF_FIXED_BLOCK;
    else if (type == STORED_BLOCK && read_stored_header(&reader, block))
        verdict = HEADER_OF_STORED_BLOCK;
    return reader.at > 8 * size ? HEADER_CUT_SHORT : verdict;
}

static void put_bits(uint8_t *bytes, uint32_t *at, uint32_t value, uint32_t count)
{
    for (; count > 0; count--, value >>= 1, ++*at)
        bytes[*at / 8] |= (uint8_t)((value & 1) << *at % 8);
}

/* The lengths are written without repeats, so each has a code of four bits, which is its own value. */
void deflate_write_header(const struct thaw_wire_block *block, uint8_t *bytes)
{
    uint32_t at = 0;
    put_bits(bytes, &at, block->is_last, 1);
    put_bits(bytes, &at, block->kind - 1u, 2);
    if (block->kind == THAW_WIRE_STORED_BLOCK) {
        at = 8;
        put_bits(bytes, &at, block->stored_left, 16);
        put_bits(bytes, &at, ~(uint32_t)block->stored_left, 16);
    }
    if (block->kind != THAW_WIRE_DYNAMIC_BLOCK)
        return;
    put_bits(bytes, &at, block->literal_codes - (END_OF_BLOCK + 1u), 5);
    put_bits(bytes, &at, block->distance_codes - 1u, 5);
    put_bits(bytes, &at, LENGTH_SYMBOLS - 4, 4);
    for (uint32_t i = 0; i < LENGTH_SYMBOLS; i++)
        put_bits(bytes, &at, order[i] < REPEAT_LAST ? 4 : 0, 3);
    for (uint32_t i = 0; i < min_u64(block->literal_codes + block->distance_codes, sizeof block->code_lengths); i++)
        for (uint32_t bit = 4; bit-- > 0;)
            put_bits(bytes, &at, block->code_lengths[i] >> bit, 1);
}

/* A value that no header can hold does not come back from one. */
bool deflate_block_is_sound(const struct thaw_wire_block *block, unsigned bit)
{
    uint8_t header[2 * DEFLATE_HEADER_OVERREAD] = { 0 };
    struct thaw_wire_block again = { 0 };
    if (bit >= 8 || (block->kind == THAW_WIRE_STORED_BLOCK && (bit > 0 || block->stored_left == 0)))
        return false;
    deflate_write_header(block, header);
    return (block->kind == THAW_WIRE_BETWEEN_BLOCKS ||
            deflate_read_header(header, DEFLATE_HEADER_OVERREAD, 0, &again) > HEADER_CORRUPT) &&
           memcmp(block, &again, sizeof again) == 0;
}
