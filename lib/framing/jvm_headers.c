#include "lib/framing/jvm_headers.h"

#include "lib/base/bytes.h"
#include "lib/framing/gzip_headers.h"
#include "lib/framing/lz4_headers.h"
#include "lib/framing/snappy_headers.h"

enum {
    WORD_BYTES = 4,
    SNAPPY_JAVA_HEADER_BYTES = sizeof SNAPPY_JAVA_MAGIC + 2 * WORD_BYTES,
    LZ4_JAVA_SMALLEST_BLOCK_BITS = 10,

    /* Lengths are big-endian, so text or a magic number in their place is mostly far too large. */
    SNAPPY_LENGTH_LIMIT = 512 << 20,
    LZ4_LENGTH_LIMIT = 256 << 20,

    /* A block cannot start with a match, so its first token has literals. A length starts with less than this. */
    LEAST_FIRST_TOKEN = 0x10,

    HADOOP_USUAL_BUFFER = 256 << 10,
    HADOOP_LONG_FRAME = 2 << 20, /* past this, a frame's size is too loose a bound for each of its LZ4 blocks */
    LONGEST_SCANNED_BLOCK = 16 << 20,
    LONGEST_EMPTY_FILE = 64
};

/* Checks the start of a block with its length before it, and gives the unit its sizes. The rest need not be there. */
typedef enum thaw_status block_peeker(struct token_input input, struct token_unit *unit);

static struct token_input after(struct token_input input, uint64_t size)
{
    return (struct token_input){ input.bytes + size, input.size - size, input.ends };
}

/* The only magic numbers that could pass for a length. */
static bool is_magic_number(struct token_input input)
{
    return input.size >= WORD_BYTES &&
           (gzip_recognises(input.bytes, WORD_BYTES) || lz4_recognises(input.bytes, WORD_BYTES));
}

static bool is_no_length(struct token_input input)
{
    return (input.size > 0 && input.bytes[0] >= SNAPPY_LENGTH_LIMIT >> 24) || is_magic_number(input);
}

static enum thaw_status peek_snappy(struct token_input input, struct token_unit *unit)
{
    if (!token_unit_has(unit, WORD_BYTES + 1, input.size))
        return THAW_E_TRUNCATED;
    const uint32_t length = read_be32(input.bytes);
    uint32_t preamble;
    enum thaw_status status =
        snappy_read_varint(input.bytes + WORD_BYTES, min_u64(input.size - WORD_BYTES, length), &unit->bound, &preamble);
    if (length >= SNAPPY_LENGTH_LIMIT || preamble > length || (status != THAW_OK && status != THAW_E_TRUNCATED))
        return THAW_E_BLOCK;
    if (!token_unit_has(unit, WORD_BYTES + preamble, input.size))
        return THAW_E_TRUNCATED;
    *unit = (struct token_unit){ TOKEN_BLOCK,       WORD_BYTES + length, .payload_at = WORD_BYTES + preamble,
                                 length - preamble, unit->bound,         .exact = true };
    const bool is_possible = unit->bound <= token_output_bound(THAW_FORMAT_SNAPPY, unit->payload_size) &&
                             unit->payload_size <= (uint64_t)SNAPPY_MOST_BYTES_PER_BYTE * unit->bound;
    return is_possible ? THAW_OK : THAW_E_BLOCK;
}

static enum thaw_status peek_lz4(struct token_input input, struct token_unit *unit)
{
    if (!token_unit_has(unit, WORD_BYTES + 1, input.size))
        return THAW_E_TRUNCATED;
    const uint32_t length = read_be32(input.bytes);
    if (length == 0 || length >= LZ4_LENGTH_LIMIT || input.bytes[WORD_BYTES] < LEAST_FIRST_TOKEN)
        return THAW_E_BLOCK;
    *unit = (struct token_unit){ TOKEN_BLOCK, WORD_BYTES + length, .payload_at = WORD_BYTES, length,
                                 (uint32_t)min_u64(token_output_bound(THAW_FORMAT_LZ4, length), UINT32_MAX) };
    return THAW_OK;
}

static enum thaw_status whole_block(enum thaw_status peeked, struct token_input input, const struct token_unit *unit)
{
    return peeked == THAW_OK && unit->size > input.size ? THAW_E_TRUNCATED : peeked;
}

bool snappy_java_recognises(const uint8_t *bytes, uint64_t size)
{
    return may_begin_with(bytes, size, SNAPPY_JAVA_MAGIC, sizeof SNAPPY_JAVA_MAGIC);
}

/* Two versions follow the magic number. There has only ever been one, which some writers give in the wrong order. */
enum thaw_status snappy_java_read_header(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    if (!snappy_java_recognises(input.bytes, input.size))
        return THAW_E_UNKNOWN_FORMAT;
    if (!token_unit_has(unit, SNAPPY_JAVA_HEADER_BYTES, input.size))
        return THAW_E_TRUNCATED;
    return token_start_frame(cursor, unit, TOKEN_IN_FRAME, (struct token_frame){ 0 });
}

enum thaw_status snappy_java_read_block(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    if ((input.size == 0 && input.ends) || is_no_length(input))
        return token_end_frame(cursor, unit, 0);
    return whole_block(peek_snappy(input, unit), input, unit);
}

bool lz4_java_recognises(const uint8_t *bytes, uint64_t size)
{
    return may_begin_with(bytes, size, LZ4_JAVA_MAGIC, LZ4_JAVA_MAGIC_BYTES);
}

static uint32_t largest_lz4_java_block(uint64_t method)
{
    return 1u << (LZ4_JAVA_SMALLEST_BLOCK_BITS + method % 16);
}

/* A frame has no header but that of its first block. */
enum thaw_status lz4_java_read_header(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    if (!lz4_java_recognises(input.bytes, input.size))
        return THAW_E_UNKNOWN_FORMAT;
    if (!token_unit_has(unit, LZ4_JAVA_MAGIC_BYTES + 1, input.size))
        return THAW_E_TRUNCATED;
    unit->size = 0;
    const struct token_frame frame = { .largest_block = largest_lz4_java_block(input.bytes[LZ4_JAVA_MAGIC_BYTES]),
                                       .has_block_checksums = true };
    return token_start_frame(cursor, unit, TOKEN_IN_FRAME, frame);
}

enum thaw_status lz4_java_read_block(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    if (!token_unit_has(unit, LZ4_JAVA_HEADER_BYTES, input.size))
        return THAW_E_TRUNCATED;
    const uint8_t *fields = input.bytes + LZ4_JAVA_MAGIC_BYTES + 1;
    const uint64_t method = read_le(fields - 1, 1), length = read_le(fields, WORD_BYTES);
    const uint64_t size = read_le(fields + WORD_BYTES, WORD_BYTES);
    const uint32_t checksum = (uint32_t)read_le(input.bytes + LZ4_JAVA_HEADER_BYTES - WORD_BYTES, WORD_BYTES);
    const bool is_stored = (method & 0xF0) == LZ4_JAVA_STORED;
    if (!lz4_java_recognises(input.bytes, input.size) || (!is_stored && (method & 0xF0) != LZ4_JAVA_COMPRESSED))
        return THAW_E_BLOCK;
    if (size == 0)
        return length == 0 && checksum == 0 ? token_end_frame(cursor, unit, LZ4_JAVA_HEADER_BYTES) : THAW_E_BLOCK;
    const bool is_possible =
        is_stored ? length == size
                  : length <= LZ4_LONGEST_BLOCK(size) && size <= token_output_bound(THAW_FORMAT_LZ4, length);
    if (!is_possible || size > largest_lz4_java_block(method))
        return THAW_E_BLOCK;
    *unit = (struct token_unit){ .kind = TOKEN_BLOCK,
                                 .size = LZ4_JAVA_HEADER_BYTES + (uint32_t)length,
                                 .payload_at = LZ4_JAVA_HEADER_BYTES,
                                 .payload_size = (uint32_t)length,
                                 .bound = (uint32_t)size,
                                 .stored = is_stored,
                                 .exact = true,
                                 .checksum = checksum };
    return whole_block(THAW_OK, input, unit);
}

/* Hadoop gives a frame of no content no block. Arrow gives it an empty one, which begins like a frame of one byte. */
static enum thaw_status read_empty_hadoop_frame(struct token_input input, struct token_unit *unit)
{
    static const uint8_t with_block[] = { 0, 0, 0, 0, 0, 0, 0, 1, 0 };
    const uint32_t length_at = 2 * WORD_BYTES;
    bool has_block = may_begin_with(input.bytes, input.size, with_block, sizeof with_block);
    if (has_block && !token_unit_has(unit, length_at + WORD_BYTES, input.size) && !input.ends)
        return THAW_E_TRUNCATED;
    const uint32_t length = input.size >= length_at + WORD_BYTES ? read_be32(input.bytes + length_at) : 0;
    has_block &= input.size >= sizeof with_block && (length == 0 || length > LZ4_LONGEST_BLOCK(1));
    unit->size = has_block ? sizeof with_block : WORD_BYTES;
    return THAW_OK;
}

/* With no magic number, only the first block shows that a frame begins. `block` gets what there is to know of it. */
static enum thaw_status peek_hadoop_frame(block_peeker *peek, struct token_input input, struct token_unit *unit,
                                          struct token_frame *frame, struct token_unit *block)
{
    if ((input.size > 0 && input.bytes[0] > INT8_MAX) || is_magic_number(input))
        return THAW_E_UNKNOWN_FORMAT;
    if (!token_unit_has(unit, WORD_BYTES, input.size))
        return THAW_E_TRUNCATED;
    const uint32_t size = read_be32(input.bytes);
    *frame = (struct token_frame){ .content_size = size, .largest_block = size, .has_content_size = true };
    if (size == 0)
        return read_empty_hadoop_frame(input, unit);
    enum thaw_status status = peek(after(input, WORD_BYTES), block);
    unit->size += status == THAW_E_TRUNCATED ? block->size : 0;
    if (status == THAW_OK && (block->exact ? block->bound > size : block->payload_size > LZ4_LONGEST_BLOCK(size)))
        status = THAW_E_BLOCK;
    const bool is_refused = status == THAW_E_BLOCK || (status == THAW_E_TRUNCATED && input.ends);
    return is_refused && is_no_length(input) ? THAW_E_UNKNOWN_FORMAT : status;
}

/* Zeros are valid, as empty frames, but a long file of them is more likely to have lost its content. And a length that
 * starts with a tab or more is more likely to be text. */
static bool hadoop_may_begin(block_peeker *peek, struct token_input input)
{
    struct token_frame frame = { 0 };
    struct token_unit unit = { 0 }, block = { 0 };
    const bool may_be_empty = input.ends && input.size <= LONGEST_EMPTY_FILE;
    for (; input.size > 0 && frame.content_size == 0; input = after(input, unit.size))
        if (peek_hadoop_frame(peek, input, &unit, &frame, &block) != THAW_OK)
            return false;
    return frame.content_size > 0 ? block.size >> 24 < '\t' : may_be_empty;
}

bool hadoop_snappy_may_begin(const uint8_t *bytes, uint64_t size, bool ends)
{
    return hadoop_may_begin(peek_snappy, (struct token_input){ bytes, size, ends });
}

bool hadoop_lz4_may_begin(const uint8_t *bytes, uint64_t size, bool ends)
{
    return hadoop_may_begin(peek_lz4, (struct token_input){ bytes, size, ends });
}

static bool has_all_its_content(const struct token_cursor *cursor)
{
    return cursor->frame.has_content_size && !cursor->yield_is_bound && cursor->yield >= cursor->frame.content_size;
}

enum thaw_status hadoop_snappy_read_header(struct token_cursor *cursor, struct token_input input,
                                           struct token_unit *unit)
{
    struct token_frame frame;
    enum thaw_status status = peek_hadoop_frame(peek_snappy, input, unit, &frame, &(struct token_unit){ 0 });
    return status == THAW_OK ? token_start_frame(cursor, unit, TOKEN_IN_FRAME, frame) : status;
}

enum thaw_status hadoop_snappy_read_block(struct token_cursor *cursor, struct token_input input,
                                          struct token_unit *unit)
{
    if (has_all_its_content(cursor))
        return token_end_frame(cursor, unit, 0);
    enum thaw_status status = peek_snappy(input, unit);
    if (status == THAW_OK && unit->bound > cursor->frame.content_size - cursor->yield)
        return THAW_E_CONTENT_SIZE;
    return whole_block(status, input, unit);
}

/* An LZ4 block does not state its size. Even so, its first token tells it from the start of the next frame. */
static enum thaw_status find_lz4_block(struct token_input input, struct token_unit *unit)
{
    enum thaw_status status = is_magic_number(input) ? THAW_E_BLOCK : peek_lz4(input, unit);
    return status == THAW_E_TRUNCATED && input.ends ? THAW_E_BLOCK : status;
}

/* Hadoop cuts a long write into blocks as large as its buffer, so none is larger than the first. */
static enum thaw_status bound_lz4_blocks(struct token_input input, struct token_unit first, struct token_unit *unit,
                                         struct token_frame *frame)
{
    if (frame->content_size <= HADOOP_LONG_FRAME || first.payload_size > LONGEST_SCANNED_BLOCK)
        return THAW_OK;
    if (input.size < first.size) {
        unit->size += first.size;
        return THAW_E_TRUNCATED;
    }
    if (find_lz4_block(after(input, first.size), &(struct token_unit){ 0 }) == THAW_E_BLOCK)
        return THAW_OK;
    struct lz4_scan scan = { 0 };
    if (lz4_scan(&scan, input.bytes + first.payload_at, first.payload_size, frame->content_size) == THAW_E_TRUNCATED) {
        const uint64_t with_last_literals = scan.yield + (first.payload_size - scan.at);
        frame->largest_block = (uint32_t)min_u64(max_u64(with_last_literals, HADOOP_USUAL_BUFFER), frame->content_size);
    }
    return THAW_OK;
}

enum thaw_status hadoop_lz4_read_header(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    struct token_frame frame;
    struct token_unit first = { 0 };
    enum thaw_status status = peek_hadoop_frame(peek_lz4, input, unit, &frame, &first);
    if (status == THAW_OK)
        status = bound_lz4_blocks(after(input, WORD_BYTES), first, unit, &frame);
    return status == THAW_OK ? token_start_frame(cursor, unit, TOKEN_IN_FRAME, frame) : status;
}

enum thaw_status hadoop_lz4_read_block(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    const struct token_frame *frame = &cursor->frame;
    if (has_all_its_content(cursor))
        return token_end_frame(cursor, unit, 0);
    enum thaw_status status = cursor->yield_is_bound ? find_lz4_block(input, unit) : peek_lz4(input, unit);
    if (status == THAW_E_BLOCK && cursor->yield_is_bound)
        return token_end_frame(cursor, unit, 0);
    const uint64_t left = frame->content_size - (cursor->yield_is_bound ? 0 : cursor->yield);
    unit->bound = (uint32_t)min_u64(unit->bound, min_u64(frame->largest_block, left));
    return whole_block(status, input, unit);
}
