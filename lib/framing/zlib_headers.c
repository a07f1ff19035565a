#include "lib/framing/zlib_headers.h"

#include "lib/base/bytes.h"
#include "lib/framing/gzip_headers.h"

enum {
    HEADER_DIVISOR = 31,
    LARGEST_WINDOW_CODE = 7,
    WINDOW = 32 << 10,
    CONVINCING_BITS = 512 /* a file that is valid this far, and then ends, is more likely to be cut short than plain */
};

/* The rest is from RFC 1951. */
enum block_type {
    STORED,
    FIXED,
    DYNAMIC
};

enum {
    END_OF_BLOCK = 256,
    LENGTH_SYMBOLS = 29,
    DISTANCE_SYMBOLS = 30,
    LONGEST_MATCH = 258,
    LONGEST_LENGTHS_CODE = 7
};

struct bits {
    const uint8_t *bytes;
    uint64_t at, count; /* past the end, they are zeros */
};

static unsigned take_bit(struct bits *bits)
{
    const uint64_t at = bits->at++;
    return at < bits->count ? bits->bytes[at / 8] >> at % 8 & 1 : 0;
}

static unsigned take_number(struct bits *bits, unsigned width)
{
    unsigned number = 0;
    for (unsigned i = 0; i < width; i++)
        number |= take_bit(bits) << i;
    return number;
}

/* Huffman codes come with their highest bit first. */
static unsigned extend_code(struct bits *bits, unsigned code, unsigned width)
{
    while (width-- > 0)
        code = code << 1 | take_bit(bits);
    return code;
}

/* 3.2.6 */
static unsigned take_fixed_symbol(struct bits *bits)
{
    unsigned code = extend_code(bits, 0, 7);
    if (code < 0x18)
        return END_OF_BLOCK + code;
    code = extend_code(bits, code, 1);
    if (code < 0xC8)
        return code < 0xC0 ? code - 0x30 : 280 + code - 0xC0;
    return 144 + extend_code(bits, code, 1) - 0x190;
}

/* 3.2.5. False at a symbol or a distance that cannot be. `reach` is how far back there is output. */
static bool pass_fixed_block(struct bits *bits, uint64_t *reach)
{
    for (unsigned symbol; (symbol = take_fixed_symbol(bits)) != END_OF_BLOCK && bits->at <= bits->count;) {
        if (symbol < END_OF_BLOCK) {
            ++*reach;
            continue;
        }
        const unsigned code = symbol - END_OF_BLOCK - 1, width = code < 8 || code >= 28 ? 0 : code / 4 - 1;
        const unsigned length = 3 + (code < 8 ? code : (4 + code % 4) << width) + take_number(bits, width);
        const unsigned far = extend_code(bits, 0, 5), far_width = far < 4 ? 0 : far / 2 - 1;
        const unsigned distance = 1 + (far < 4 ? far : (2 + far % 2) << far_width) + take_number(bits, far_width);
        if (bits->at <= bits->count && (code >= LENGTH_SYMBOLS || far >= DISTANCE_SYMBOLS || distance > *reach))
            return false;
        *reach += code == LENGTH_SYMBOLS - 1 ? LONGEST_MATCH : length;
    }
    return true;
}

/* 3.2.7: the counts are in range, and the code for the code lengths is complete. */
static bool has_dynamic_header(struct bits *bits)
{
    const unsigned lengths = take_number(bits, 5), distances = 1 + take_number(bits, 5);
    unsigned used = 0;
    for (unsigned count = 4 + take_number(bits, 4); count > 0; count--) {
        const unsigned length = take_number(bits, 3);
        used += length > 0 ? 1u << (LONGEST_LENGTHS_CODE - length) : 0;
    }
    return lengths <= LENGTH_SYMBOLS && distances <= DISTANCE_SYMBOLS && used == 1u << LONGEST_LENGTHS_CODE;
}

static bool has_stored_header(struct bits *bits)
{
    bits->at = round_up(bits->at, 8);
    const unsigned size = take_number(bits, 16);
    return (size ^ take_number(bits, 16)) == UINT16_MAX;
}

/* A fixed block has no header to speak of, so its symbols are tried. Nothing may follow a bare stream. */
static bool may_be_stream(struct bits bits, bool ends, uint64_t reach, bool is_bare)
{
    for (bool is_last = false; !is_last;) {
        is_last = take_bit(&bits);
        const unsigned type = take_number(&bits, 2);
        const bool is_valid = type == FIXED     ? pass_fixed_block(&bits, &reach)
                              : type == DYNAMIC ? has_dynamic_header(&bits)
                                                : type == STORED && has_stored_header(&bits);
        if (bits.at > bits.count)
            return !ends || bits.count >= CONVINCING_BITS;
        if (!is_valid || type != FIXED)
            return is_valid;
    }
    return !is_bare || bits.count - bits.at < 8;
}

bool deflate_may_begin(const uint8_t *bytes, uint64_t size, bool ends)
{
    return may_be_stream((struct bits){ bytes, 0, 8 * size }, ends, 0, true);
}

bool zlib_recognises(const uint8_t *bytes, uint64_t size)
{
    return size > 0 && bytes[0] % 16 == DEFLATE_METHOD && bytes[0] / 16 <= LARGEST_WINDOW_CODE &&
           (size == 1 || (bytes[0] << 8 | bytes[1]) % HEADER_DIVISOR == 0);
}

bool zlib_may_begin(const uint8_t *bytes, uint64_t size, bool ends)
{
    if (size < ZLIB_HEADER_BYTES || !zlib_recognises(bytes, size))
        return false;
    const bool has_dictionary = bytes[1] & ZLIB_HAS_DICTIONARY;
    const uint64_t header = ZLIB_HEADER_BYTES + (has_dictionary ? ZLIB_ID_BYTES : 0);
    return may_be_stream((struct bits){ bytes, 8 * header, 8 * size }, ends, has_dictionary ? WINDOW : 0, false);
}
