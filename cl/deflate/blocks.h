/* A part's input, and the headers in it: of blocks (RFC 1951, 3.2.3 to 3.2.7) and of gzip's members (RFC 1952, 2.3).
 * One lane reads a header. */
#ifndef THAW_CL_DEFLATE_BLOCKS_H
#define THAW_CL_DEFLATE_BLOCKS_H

#include "cl/common/crc.h"
#include "cl/common/unaligned.h"
#include "cl/deflate/codes.h"

enum block_type {
    STORED_TYPE,
    FIXED_TYPE,
    DYNAMIC_TYPE
};

enum {
    CODE_LENGTH_SYMBOLS = 19,
    LONGEST_LENGTH_CODE = 7,
    LENGTH_TABLE_SIZE = 1 << LONGEST_LENGTH_CODE,
    REPEAT_LAST = 16,
    REPEAT_ZERO = 17,
    BLOCK_TYPE_BITS = 3, /* with the bit that says whether it is final */
    STORED_HEADER_BYTES = 5,
    FIXED_END_BITS = 7, /* all zero */
    CHECKPOINT_WORDS = sizeof(struct deflate_checkpoint) / sizeof(uint),

    GZIP_MAGIC_AND_METHOD = 0x088B1F,
    GZIP_FLAGS_AT = 3,
    GZIP_FIXED_BYTES = 10,
    GZIP_TRAILER_BYTES = 8,
    HAS_HEADER_CRC = 1 << 1,
    HAS_EXTRA = 1 << 2,
    HAS_NAME = 1 << 3,
    HAS_COMMENT = 1 << 4,
    RESERVED_FLAGS = 0xE0
};

/* Two parsers at the same bit go on alike if their blocks have the same id. A dynamic block's id is the bit at
 * which its header starts, or CARRIED_BLOCK if that lies before the part. */
#define NO_START 0xFFFFFFFFu
#define BEFORE_A_BLOCK 0xFFFFFFFEu
#define CARRIED_BLOCK 0xFFFFFFFDu
#define FINAL_FIXED_BLOCK 0xFFFFFFFCu
#define FIXED_BLOCK 0xFFFFFFFBu

#define PART_OF_SECTION(run, section)                                                                                  \
    ROW_HOLDING(IN_ARENA(const struct deflate_part, (run).parts), (run).part_count, first_section, section)

/* Bits and bytes are counted from the word that holds the part's first byte. */
struct part_input {
    uint words; /* the arena offset of that word */
    uint first_bit, limit;
};

INLINE struct part_input input_of(global const struct deflate_part *part, uint all_input)
{
    uint in = all_input + part->in;
    struct part_input input = { in / 4 * 4, in % 4 * 8 + part->first_bit, (in % 4 + part->in_size) * 8 };
    return input;
}

INLINE uint end_of_section(global const struct deflate_part *part, struct part_input input, uint section)
{
    return section + 1 < part->section_count ? 8 * (section + 1) * part->section_size : input.limit;
}

/* By all the lanes: copies this many words from the one that holds the bit. Zeros follow the input's last bit. */
INLINE void load_input(global const uchar *arena, struct part_input input, uint at, uint count, local uint *words)
{
    global const uint *from = IN_ARENA(const uint, input.words) + at / 32;
    uint bits = input.limit - at / 32 * 32, whole = min(count, bits / 32);
    for (uint i = LANE; i < whole; i += get_local_size(0))
        words[i] = from[i];
#pragma unroll 1
    for (uint i = whole + LANE; i < count; i += get_local_size(0))
        words[i] = low_bits(from[whole], bits - 32 * i);
}

/* Rusticl 22.3 takes a struct that is cast to the type of its first member for that member, and drops any index. */
struct checkpoint_words {
    uint at[CHECKPOINT_WORDS];
};

/* By all the lanes, as is the next. */
INLINE void load_checkpoint(global const uchar *arena, uint table, uint index, local struct deflate_checkpoint *block)
{
    for (uint word = LANE; word < CHECKPOINT_WORDS; word += get_local_size(0))
        ((local struct checkpoint_words *)block)->at[word] =
            index == DEFLATE_NONE ? 0 : IN_ARENA(const uint, table)[index * CHECKPOINT_WORDS + word];
}

INLINE void save_checkpoint(global uchar *arena, uint table, uint index, local const struct deflate_checkpoint *block)
{
    for (uint word = LANE; word < CHECKPOINT_WORDS; word += get_local_size(0))
        (IN_ARENA(uint, table))[index * CHECKPOINT_WORDS + word] =
            ((local const struct checkpoint_words *)block)->at[word];
}

INLINE uint id_of(local const struct deflate_checkpoint *block, uint header_at)
{
    return block->kind == DEFLATE_CODED_BLOCK && block->is_fixed ? FIXED_BLOCK + block->is_final : header_at;
}

/* Of the block that a checkpoint holds. */
INLINE uint carried_id(local const struct deflate_checkpoint *block)
{
    return id_of(block, CARRIED_BLOCK);
}

/* It reads zeros past the end of the input, so callers compare `at` with `limit` before they believe it. */
struct header_reader {
    global const uint *words;
    uint at, limit;
};

INLINE struct header_reader reader_at(global const uchar *arena, struct part_input input, uint at)
{
    struct header_reader reader = { IN_ARENA(const uint, input.words), at, input.limit };
    return reader;
}

INLINE uint peek_header(const struct header_reader *reader)
{
    uint bits = funnel_right(reader->words[reader->at / 32 + 1], reader->words[reader->at / 32], reader->at);
    return low_bits(bits, reader->limit - reader->at);
}

INLINE uint take_header_bits(struct header_reader *reader, uint count)
{
    uint value = peek_header(reader) & ((1u << count) - 1);
    reader->at += count;
    return value;
}

INLINE uint read_stored_header(struct header_reader *reader, local struct deflate_checkpoint *block)
{
    reader->at = (reader->at + 7) / 8 * 8;
    uint size = take_header_bits(reader, 16), complement = take_header_bits(reader, 16);
    block->stored_left = size;
    return (size ^ complement) == 0xFFFF ? THAW_OK : THAW_E_BLOCK;
}

INLINE void set_fixed_lengths(local struct deflate_checkpoint *block)
{
    block->literal_symbols = DEFLATE_LITERAL_SYMBOLS;
    block->distance_symbols = DEFLATE_DISTANCE_SYMBOLS;
#pragma unroll 1
    for (uint symbol = 0; symbol < sizeof block->lengths; symbol++)
        block->lengths[symbol] = symbol < 144 ? 8 : symbol < 256 ? 9 : symbol < 280 ? 7 : symbol < 288 ? 8 : 5;
}

constant uchar code_length_order[CODE_LENGTH_SYMBOLS] = { 16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                                          11, 4,  12, 3, 13, 2, 14, 1, 15 };

/* How many lengths one of the three repeating symbols stands for. */
INLINE uint take_repeats(struct header_reader *reader, uint symbol)
{
    uint extra = symbol == REPEAT_LAST ? 2 : symbol == REPEAT_ZERO ? 3 : 7;
    return (symbol > REPEAT_ZERO ? 11 : 3) + take_header_bits(reader, extra);
}

/* By one lane. For any next bits, the table has the symbol times 8 plus the length of its code. False unless the code
 * is complete. Unrolled, these loops would take registers from every lane, and halve the groups that a GPU runs. */
INLINE bool build_length_table(local uint *table, local uint *next_code, local const uchar *lengths)
{
#pragma unroll 1
    for (uint length = 0; length <= LONGEST_LENGTH_CODE; length++)
        next_code[length] = 0;
#pragma unroll 1
    for (uint symbol = 0; symbol < CODE_LENGTH_SYMBOLS; symbol++)
        next_code[lengths[symbol]]++;
    uint first = 0;
#pragma unroll 1
    for (uint length = 1; length <= LONGEST_LENGTH_CODE; length++) {
        uint count = next_code[length];
        next_code[length] = 2 * first;
        first = 2 * first + count;
    }
    if (first != LENGTH_TABLE_SIZE)
        return false;
#pragma unroll 1
    for (uint symbol = 0; symbol < CODE_LENGTH_SYMBOLS; symbol++) {
        uint length = lengths[symbol];
        uint bits = length ? reverse_bits(next_code[length]++) >> (32 - length) : LENGTH_TABLE_SIZE;
#pragma unroll 1
        for (; bits < LENGTH_TABLE_SIZE; bits += 1u << length)
            table[bits] = 8 * symbol + length;
    }
    return true;
}

/* A repeat may run on from the one code's lengths into the other's. */
INLINE bool read_lengths(struct header_reader *reader, local const uint *table, local uchar *lengths, uint count)
{
    for (uint done = 0, last = 0, bits = 0, peeked_end = 0; done < count;) {
        if (reader->at + LONGEST_LENGTH_CODE > peeked_end) {
            bits = peek_header(reader);
            peeked_end = reader->at + 32;
        }
        uint entry = table[bits % LENGTH_TABLE_SIZE], symbol = entry / 8;
        reader->at += entry % 8;
        bits >>= entry % 8;
        if (symbol < REPEAT_LAST) {
            lengths[done++] = last = symbol;
            continue;
        }
        uint repeats = take_repeats(reader, symbol);
        peeked_end = 0;
        if (repeats > count - done || (symbol == REPEAT_LAST && done == 0))
            return false;
        for (last = symbol == REPEAT_LAST ? last : 0; repeats > 0; repeats--)
            lengths[done++] = last;
    }
    return true;
}

/* The code of the code lengths is built in the memory of the distances' code, which is not needed yet. */
INLINE uint read_dynamic_header(struct header_reader *reader, local struct deflate_checkpoint *block,
                                local struct block_codes *codes)
{
    uint literal_symbols = END_OF_BLOCK + 1 + take_header_bits(reader, 5);
    uint distance_symbols = 1 + take_header_bits(reader, 5), given = 4 + take_header_bits(reader, 4);
    if (literal_symbols > USED_LITERAL_SYMBOLS || distance_symbols > USED_DISTANCE_SYMBOLS)
        return THAW_E_HUFFMAN_CODE;
    block->literal_symbols = literal_symbols;
    block->distance_symbols = distance_symbols;
#pragma unroll 1
    for (uint i = 0; i < CODE_LENGTH_SYMBOLS; i++)
        block->lengths[code_length_order[i]] = take_header_bits(reader, i < given ? 3 : 0);
    bool right = build_length_table(codes->distance_table, codes->distances.limits, block->lengths) &&
                 read_lengths(reader, codes->distance_table, block->lengths, literal_symbols + distance_symbols);
    return right && block->lengths[END_OF_BLOCK] > 0 ? THAW_OK : THAW_E_HUFFMAN_CODE;
}

/* It leaves a fixed block's lengths to the caller, who may have them already. After a fault, the kind is
 * DEFLATE_BETWEEN_BLOCKS. */
INLINE uint read_block_header(struct header_reader *reader, local struct deflate_checkpoint *block,
                              local struct block_codes *codes)
{
    block->is_final = take_header_bits(reader, 1);
    uint type = take_header_bits(reader, 2), status = type == FIXED_TYPE ? THAW_OK : THAW_E_BLOCK;
    if (type == STORED_TYPE)
        status = read_stored_header(reader, block);
    if (type == DYNAMIC_TYPE)
        status = read_dynamic_header(reader, block, codes);
    status = reader->at > reader->limit ? THAW_E_TRUNCATED : status;
    block->is_fixed = type == FIXED_TYPE;
    block->kind = status != THAW_OK     ? DEFLATE_BETWEEN_BLOCKS
                  : type == STORED_TYPE ? DEFLATE_STORED_BLOCK
                                        : DEFLATE_CODED_BLOCK;
    return status;
}

/* Given a header's first four bytes. */
INLINE bool starts_gzip_member(uint word)
{
    return (word & ((uint)RESERVED_FLAGS << 24 | 0xFFFFFF)) == GZIP_MAGIC_AND_METHOD;
}

/* The byte after the gzip header at this byte. 0 unless the header is valid, all there, and takes reading at most
 * `most` bytes. */
INLINE uint pass_gzip_header(global const uchar *arena, struct part_input input, uint header, uint most)
{
    global const uchar *bytes = arena + input.words;
    uint end = input.limit / 8, at = header + GZIP_FIXED_BYTES;
    if (at + sizeof(ushort) > end || !starts_gzip_member(load_number(arena, input.words + header, 0, sizeof(uint))))
        return 0;
    uint flags = bytes[header + GZIP_FLAGS_AT];
    if (flags & HAS_EXTRA)
        at += sizeof(ushort) + bytes[at] + (bytes[at + 1] << 8);
    end = min(end, flags & HAS_HEADER_CRC ? header + most / 8 : at + most); /* a CRC loops over each bit */
    uint texts = popcount(flags & (HAS_NAME | HAS_COMMENT));
    while (texts > 0 && at < end)
        texts -= bytes[at++] == 0;
    uint body = at + (flags & HAS_HEADER_CRC ? sizeof(ushort) : 0);
    if (texts > 0 || body > end)
        return 0;
    bool is_right = body == at || (~crc_of_bytes(CRC_32, ~0u, bytes + header, at - header) & 0xFFFF) ==
                                      bytes[at] + (bytes[at + 1] << 8);
    return is_right ? body : 0;
}

/* About how many steps pass_gzip_header took. */
INLINE uint steps_of_gzip_header(global const uchar *arena, struct part_input input, uint header, uint body)
{
    return (body - header) * (arena[input.words + header + GZIP_FLAGS_AT] & HAS_HEADER_CRC ? 9 : 1);
}

#endif
