#include "tests/support/frames.h"

#include "tests/support/check.h"

#include <xxhash.h>
#include <zstd.h>

enum block_type {
    RAW,
    RLE,
    COMPRESSED
};

struct built_frame frame_begin(struct frame_header header)
{
    struct built_frame frame = { .plain.data = zeroed(0, 1), .repeats = { 1, 4, 8 }, .checksum = header.checksum };
    append_number(&frame.bytes, ZSTD_MAGICNUMBER, 4);
    append_number(&frame.bytes,
                  (header.has_content_size ? 3 << 6 : 0) | header.checksum << 2 | (header.dictionary_id ? 3 : 0), 1);
    append_number(&frame.bytes, ((header.window_log ? header.window_log : 24) - 10) << 3, 1);
    append_number(&frame.bytes, header.dictionary_id, header.dictionary_id ? 4 : 0);
    append_number(&frame.bytes, header.content_size, header.has_content_size ? 8 : 0);
    return frame;
}

static void add(struct built_frame *frame, enum block_type type, uint32_t stated_size, const void *bytes)
{
    frame->last_block = frame->bytes.size;
    append_number(&frame->bytes, type << 1 | stated_size << 3, 3);
    sample_append(&frame->bytes, bytes, type == RLE ? 1 : stated_size);
}

/* Returns where the new bytes, all zero, begin. */
static size_t grow_plain(struct built_frame *frame, size_t size)
{
    uint8_t *zeros = zeroed(size, 1);
    sample_append(&frame->plain, zeros, size);
    free(zeros);
    return frame->plain.size - size;
}

void frame_add_raw(struct built_frame *frame, const void *bytes, uint32_t size)
{
    add(frame, RAW, size, bytes);
    sample_append(&frame->plain, bytes, size);
}

void frame_add_random(struct built_frame *frame, uint32_t size, uint64_t seed)
{
    struct sample bytes = sample_make(SAMPLE_RANDOM, size, seed);
    frame_add_raw(frame, bytes.data, size);
    free(bytes.data);
}

void frame_add_rle(struct built_frame *frame, uint8_t byte, uint32_t size)
{
    add(frame, RLE, size, &byte);
    size_t at = grow_plain(frame, size);
    memset(frame->plain.data + at, byte, size);
}

void frame_add_payload(struct built_frame *frame, const void *bytes, uint32_t size)
{
    add(frame, COMPRESSED, size, bytes);
}

uint32_t resolve_offset(uint32_t repeats[3], struct sequence sequence)
{
    uint32_t which = sequence.offset - (sequence.literals > 0);
    uint32_t distance = sequence.offset > 3 ? sequence.offset - 3 : which == 3 ? repeats[0] - 1 : repeats[which];
    for (uint32_t i = (uint32_t)min_u64(which, 2); i > 0; i--)
        repeats[i] = repeats[i - 1];
    repeats[0] = distance;
    return distance;
}

static void execute(struct built_frame *frame, const struct block *block)
{
    size_t size = block->literals.size, literal = 0;
    for (uint32_t n = 0; n < block->sequence_count; n++)
        size += block->sequences[n].match;
    size_t at = grow_plain(frame, size);
    uint8_t *plain = frame->plain.data;
    for (uint32_t n = 0; n < block->sequence_count; n++) {
        struct sequence sequence = block->sequences[n];
        uint32_t distance = resolve_offset(frame->repeats, sequence);
        for (uint32_t i = 0; i < sequence.literals && literal < block->literals.size; i++)
            plain[at++] = block->literals.data[literal++];
        for (uint32_t i = 0; i < sequence.match; i++, at++)
            plain[at] = distance <= at ? plain[at - distance] : 0;
    }
    while (literal < block->literals.size)
        plain[at++] = block->literals.data[literal++];
}

void frame_add_block(struct built_frame *frame, const struct block *block)
{
    struct sample payload = { 0 };
    encode_literals(&payload, block->literals, block->coding);
    encode_sequences(&payload, block->sequences, block->sequence_count);
    frame_add_payload(frame, payload.data, (uint32_t)payload.size);
    free(payload.data);
    execute(frame, block);
}

void frame_add_match(struct built_frame *frame, uint32_t distance, uint32_t length)
{
    frame_add_block(frame, &(struct block){ .sequences = &(struct sequence){ 0, length, NEW_OFFSET(distance) },
                                            .sequence_count = 1 });
}

void frame_end(struct built_frame *frame)
{
    frame->bytes.data[frame->last_block] |= 1;
    append_number(&frame->bytes, XXH64(frame->plain.data, frame->plain.size, 0), frame->checksum ? 4 : 0);
}

void frame_end_valid(struct built_frame *frame)
{
    frame_end(frame);
    uint8_t *decoded = zeroed(frame->plain.size, 1);
    size_t size = ZSTD_decompress(decoded, frame->plain.size, frame->bytes.data, frame->bytes.size);
    assert_string_equal(ZSTD_getErrorName(size), ZSTD_getErrorName(0));
    assert_int_equal(size, frame->plain.size);
    assert_same_bytes(decoded, frame->plain.data, size, 0);
    free(decoded);
}

void built_frame_free(struct built_frame *frame)
{
    free(frame->bytes.data);
    free(frame->plain.data);
}

/* Below 1 << bits, with small numbers as likely as large ones. */
static uint32_t any_size(uint64_t *random, unsigned bits)
{
    uint32_t limit = 1u << sample_random(random) % (bits + 1);
    return sample_random(random) % limit;
}

static struct sequence sequence_at_random(const uint32_t *repeats, size_t position, unsigned length_bits,
                                          uint64_t *random)
{
    struct sequence sequence = { .literals = any_size(random, length_bits) + (position == 0) };
    sequence.match = 3 + any_size(random, length_bits);
    sequence.offset = 1 + sample_random(random) % 6;
    position += sequence.literals;
    uint32_t distance = resolve_offset((uint32_t[]){ repeats[0], repeats[1], repeats[2] }, sequence);
    if (sequence.offset > 3 || distance == 0 || distance > position)
        sequence.offset = NEW_OFFSET(1 + any_size(random, 22) % position);
    return sequence;
}

struct block block_at_random(const struct built_frame *frame, uint32_t sequence_count, uint64_t *random)
{
    struct block block = { .sequences = zeroed(sequence_count, sizeof(struct sequence)),
                           .sequence_count = sequence_count };
    uint32_t repeats[3], literal_count = any_size(random, 8), size = 0;
    uint32_t spare = LARGEST_BLOCK / 4 * 3 - 4 * sequence_count;
    memcpy(repeats, frame->repeats, sizeof repeats);
    for (uint32_t n = 0; n < sequence_count; n++) {
        unsigned length_bits = sample_random(random) % 64 ? 5 : 15;
        while (length_bits > 0 && 2u << length_bits > spare)
            length_bits--;
        struct sequence sequence = sequence_at_random(repeats, frame->plain.size + size, length_bits, random);
        resolve_offset(repeats, sequence);
        block.sequences[n] = sequence;
        literal_count += sequence.literals;
        size += sequence.literals + sequence.match;
        spare -= (uint32_t)min_u64(spare, sequence.literals + sequence.match - 3);
    }
    block.literals = sample_make(SAMPLE_TEXT, literal_count, sample_random(random));
    if (literal_count > 0 && sample_random(random) % 2)
        block.coding = (struct literals_coding){ literal_count < 100 ? 1 : 4, literal_count % 2, *random };
    return block;
}

void block_free(struct block *block)
{
    free(block->literals.data);
    free(block->sequences);
}

struct built_frame frame_at_random(struct frame_header header, uint32_t block_count, uint32_t most_sequences,
                                   uint64_t seed)
{
    struct built_frame frame = frame_begin(header);
    for (uint32_t n = 0; n < block_count; n++) {
        uint32_t kind = sample_random(&seed) % 8;
        if (kind == RAW) {
            frame_add_random(&frame, any_size(&seed, 13), n);
        } else if (kind == RLE) {
            frame_add_rle(&frame, (uint8_t)n, any_size(&seed, 13));
        } else {
            struct block block = block_at_random(&frame, sample_random(&seed) % (most_sequences + 1), &seed);
            frame_add_block(&frame, &block);
            block_free(&block);
        }
    }
    frame_end_valid(&frame);
    return frame;
}
