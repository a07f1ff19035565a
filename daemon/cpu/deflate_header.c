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
    REPEAT_ZERO = 17,
    REPEAT_ZERO_OFTEN = 18,
    SYMBOLS_IN_A_WORD = 4 /* each has at most 14 bits, and a load from any bit gives 57 */
};

struct bit_reader {
    const uint8_t *bytes;
    uint32_t at;
};

/* By the next LONGEST_LENGTH_CODE bits, the first one lowest. */
struct length_code {
    struct length_entry {
        uint8_t symbol, bits; /* of its code and its extra bits */
    } entries[1 << LONGEST_LENGTH_CODE];
    uint8_t lengths[LENGTH_SYMBOLS];
};

static const uint8_t order[LENGTH_SYMBOLS] = { 16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15 };

static const uint8_t extra_bits[LENGTH_SYMBOLS] = { [REPEAT_LAST] = 2, [REPEAT_ZERO] = 3, [REPEAT_ZERO_OFTEN] = 7 };
static const uint8_t further_repeats[LENGTH_SYMBOLS] = {
    [REPEAT_LAST] = 2, [REPEAT_ZERO] = 2, [REPEAT_ZERO_OFTEN] = 10
};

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
#pragma GCC unroll 4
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
    uint32_t reversed = 0, symbols_of_length[LONGEST_LENGTH_CODE + 1] = { 0 };
    for (uint32_t symbol = 0; symbol < LENGTH_SYMBOLS; symbol++)
        symbols_of_length[code->lengths[symbol]] |= 1u << symbol;
    for (uint32_t length = 1; length <= LONGEST_LENGTH_CODE; length++) {
        for (uint32_t left = symbols_of_length[length]; left != 0; left &= left - 1) {
            const uint8_t symbol = (uint8_t)__builtin_ctz(left);
            for (uint32_t bits = reversed; bits < COUNT_OF(code->entries); bits += 1u << length)
                code->entries[bits] = (struct length_entry){ symbol, (uint8_t)(length + extra_bits[symbol]) };
            uint32_t carry = 1u << (length - 1);
            for (; reversed & carry; carry >>= 1)
                reversed ^= carry;
            reversed |= carry;
        }
    }
    return true;
}

/* No processor can predict the symbols, so all take one path: it writes a length eight times, and moves on by as many
 * as the symbol gives. Only zeros repeat more often than that. */
static bool read_lengths(struct bit_reader *reader, const struct length_code *code, uint8_t *lengths, uint32_t count)
{
    uint8_t padded[MOST_LITERAL_SYMBOLS + MOST_DISTANCE_SYMBOLS + sizeof(uint64_t)] = { 0 };
    uint32_t done = 0, at = reader->at, held = 0;
    uint64_t word = 0;
    for (uint32_t length = 0; done < count; held--) {
        if (held == 0) {
            word = read_le_word(reader->bytes + at / 8, sizeof word) >> at % 8;
            held = SYMBOLS_IN_A_WORD;
        }
        const struct length_entry entry = code->entries[word % COUNT_OF(code->entries)];
        const uint32_t symbol = entry.symbol, extra = (uint32_t)low_bits(word, entry.bits) >> code->lengths[symbol];
        word >>= entry.bits;
        at += entry.bits;
        if (done == 0 && symbol == REPEAT_LAST)
            break;
        length = (symbol & -(uint32_t)(symbol < REPEAT_LAST)) | (length & -(uint32_t)(symbol == REPEAT_LAST));
        memset(padded + done, (int)length, sizeof(uint64_t));
        done += 1 + further_repeats[symbol] + extra;
    }
    reader->at = at;
    memcpy(lengths, padded, count);
    return done == count;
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

bool deflate_header_is_dynamic(const uint8_t *bytes, unsigned first_bit)
{
    return (read_le(bytes, 2) >> (first_bit + 1) & 3) == DYNAMIC_BLOCK;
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
