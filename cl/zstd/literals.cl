/* Huffman-coded literals (RFC 8878, 3.1.1.3.1): one lane per stream, LITERAL_BLOCKS blocks per group.
 * A block's literals are stored in 16-byte quads. Those that two streams share meet in local memory first. */
#include "cl/zstd/weights.h"

enum {
    STREAMS_PER_BLOCK = 4,
    STREAM_LANES = LITERAL_BLOCKS * STREAMS_PER_BLOCK,
    LANES_PER_CODE = LITERAL_LANES / LITERAL_BLOCKS,
    JUMP_TABLE_BYTES = 6,
    CACHE_WORDS = 32 /* per stream: one 128-byte line */
};

struct literals_run {
    struct run_head head; /* an element is a literals section */
    uint sections, input;
    uint literals, verdicts;
};

struct literals_memory {
    uint4 tables[LITERAL_BLOCKS][(1 << ZSTD_LONGEST_HUFFMAN_CODE) / 8];
    uint4 seams[STREAM_LANES]; /* the quad in which each stream ends */
    uint rings[RING_SIZE(HUFFMAN_RING_WORDS, STREAM_LANES)];
    struct huffman_code codes[LITERAL_BLOCKS];
    uint description_sizes[LITERAL_BLOCKS], streams_right[LITERAL_BLOCKS];
};

/* A lane's stream. It is idle unless `open`. */
struct literal_stream {
    struct huffman_reader reader;
    bool open;
    uint next, end;   /* among the block's literals */
    uint count, each; /* of the block, and of each of its streams but the last */
    uint out;
};

INLINE global const struct zstd_literals_section *section_of(global const uchar *arena, struct literals_run run,
                                                             uint block)
{
    uint index = GROUP_IN(run) * LITERAL_BLOCKS + block;
    bool exists = block < LITERAL_BLOCKS && index < run.head.elements;
    return exists ? IN_ARENA(const struct zstd_literals_section, run.sections) + index : 0;
}

INLINE void build_tables(global const uchar *arena, struct literals_run run, local struct literals_memory *memory)
{
    global const struct zstd_literals_section *section = section_of(arena, run, LANE);
    if (section) {
        uint size = read_huffman_code(arena, run.input + section->code.at, section->code.size, &memory->codes[LANE],
                                      (local ushort *)memory->tables[LANE], memory->rings + LANE, STREAM_LANES);
        memory->description_sizes[LANE] = section->code.at == section->at ? size : 0;
        memory->streams_right[LANE] = 0;
    }
    if (LANE < STREAM_LANES)
        memory->seams[LANE] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint block = LANE / LANES_PER_CODE;
    if (section_of(arena, run, block) && memory->codes[block].log)
        huffman_fill(memory->tables[block], &memory->codes[block], LANE % LANES_PER_CODE, LANES_PER_CODE);
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* Narrows the section to one of its four streams, by the jump table. The size is 0 if that is corrupt. */
INLINE void jump_to_stream(global const uchar *arena, uint stream, uint *at, uint *size)
{
    uint start = JUMP_TABLE_BYTES, end = JUMP_TABLE_BYTES;
    for (uint i = 0; i <= stream; i++) {
        start = end;
        bool is_listed = i < STREAMS_PER_BLOCK - 1 && *size >= JUMP_TABLE_BYTES;
        end = is_listed ? start + arena[*at + 2 * i] + (arena[*at + 2 * i + 1] << 8) : *size;
    }
    *size = start < end && end <= *size ? end - start : 0;
    *at += *size ? start : 0;
}

INLINE void open_stream(global const uchar *arena, struct literals_run run, local struct literals_memory *memory,
                        struct literal_stream *stream)
{
    uint block = LANE / STREAMS_PER_BLOCK, index = LANE % STREAMS_PER_BLOCK;
    global const struct zstd_literals_section *section = section_of(arena, run, block);
    stream->open = false;
    stream->next = stream->end = stream->out = 0;
    if (!section || index >= section->streams || !memory->codes[block].log)
        return;
    uint skipped = memory->description_sizes[block];
    uint at = run.input + section->at + skipped, size = section->size - skipped;
    if (section->streams > 1)
        jump_to_stream(arena, index, &at, &size);
    if (!bits_open(&stream->reader.bits, arena, at, size, memory->rings + LANE, HUFFMAN_RING_WORDS, STREAM_LANES))
        return;
    stream->open = true;
    stream->reader.table = (local const ushort *)memory->tables[block];
    stream->reader.index_shift = 32 - memory->codes[block].log;
    stream->count = section->count;
    stream->each = section->streams > 1 ? (section->count + 3) / 4 : section->count;
    stream->next = index * stream->each;
    stream->end = min(stream->next + stream->each, section->count);
    stream->out = run.literals + section->out;
}

/* The lane that owns the seam of this quad: the block's first whose stream has its last byte there. */
INLINE uint seam_owner(const struct literal_stream *stream, uint quad)
{
    uint index = 0;
    while (index < STREAMS_PER_BLOCK - 1 && (min((index + 1) * stream->each, stream->count) - 1) / QUAD_BYTES != quad)
        index++;
    return LANE / STREAMS_PER_BLOCK * STREAMS_PER_BLOCK + index;
}

/* Decodes up to `end`, which lies in the same quad. */
INLINE void decode_into_seam(struct literal_stream *stream, uint end, local struct literals_memory *memory)
{
    if (stream->next >= end)
        return;
    local uchar *seam = (local uchar *)&memory->seams[seam_owner(stream, stream->next / QUAD_BYTES)];
    bits_fill(&stream->reader.bits, HUFFMAN_FILL_BITS);
    for (; stream->next < end; stream->next++)
        seam[stream->next % QUAD_BYTES] = huffman_take_one(&stream->reader);
}

INLINE void begin_literals(global const uchar *arena, struct literals_run run, local struct literals_memory *memory,
                           struct literal_stream *stream)
{
    build_tables(arena, run, memory);
    open_stream(arena, run, memory, stream);
    decode_into_seam(stream, min((stream->next + QUAD_BYTES - 1) / QUAD_BYTES * QUAD_BYTES, stream->end), memory);
}

INLINE void end_literals(global uchar *arena, struct literals_run run, uint generation,
                         local struct literals_memory *memory, struct literal_stream *stream)
{
    decode_into_seam(stream, stream->end, memory);
    if (stream->open && stream->reader.bits.at == stream->reader.bits.first)
        atomic_inc(&memory->streams_right[LANE / STREAMS_PER_BLOCK]);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (stream->open && stream->end % QUAD_BYTES && seam_owner(stream, stream->end / QUAD_BYTES) == LANE)
        IN_ARENA(uint4, stream->out)[stream->end / QUAD_BYTES] = memory->seams[LANE];
    global const struct zstd_literals_section *section = section_of(arena, run, LANE);
    if (section)
        IN_ARENA(uint, run.verdicts)
    [GROUP_IN(run) * LITERAL_BLOCKS + LANE] =
        make_verdict(generation, memory->streams_right[LANE] == section->streams ? THAW_OK : THAW_E_LITERALS);
}

/* Each lane stores its own quads. */
KERNEL(zstd_literals_packed, LITERAL_LANES)
{
    LOCAL_POINTER(struct literals_memory, memory);
    struct literals_run run = THIS_RUN(struct literals_run);
    struct literal_stream stream;
    begin_literals(arena, run, memory, &stream);
    for (; stream.next + QUAD_BYTES <= stream.end; stream.next += QUAD_BYTES)
        *IN_ARENA(uint4, stream.out + stream.next) = huffman_take_sixteen(&stream.reader);
    end_literals(arena, run, generation, memory, &stream);
}

/* Each lane fills a cache, and the group writes the caches out one after another, a lane to a word. */
KERNEL(zstd_literals_cached, LITERAL_LANES)
{
    LOCAL_POINTER(struct literals_memory, memory);
    local uint caches[STREAM_LANES][CACHE_WORDS + 1], outs[STREAM_LANES], word_counts[STREAM_LANES], most_words;
    struct literals_run run = THIS_RUN(struct literals_run);
    struct literal_stream stream;
    if (LANE == 0)
        most_words = 0;
    begin_literals(arena, run, memory, &stream);
    if (LANE < STREAM_LANES) {
        outs[LANE] = stream.out + stream.next;
        word_counts[LANE] = (stream.end - stream.next) / QUAD_BYTES * 4;
        atomic_max(&most_words, word_counts[LANE]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint done = 0, most = most_words; done < most; done += CACHE_WORDS) {
        for (uint word = 0; word < CACHE_WORDS && stream.next + QUAD_BYTES <= stream.end;
             word += 4, stream.next += QUAD_BYTES)
            vstore4(huffman_take_sixteen(&stream.reader), 0, &caches[LANE][word]);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint i = LANE; i < STREAM_LANES * CACHE_WORDS; i += LITERAL_LANES) {
            uint owner = i / CACHE_WORDS, word = i % CACHE_WORDS;
            if (done + word < word_counts[owner])
                IN_ARENA(uint, outs[owner])[done + word] = caches[owner][word];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    end_literals(arena, run, generation, memory, &stream);
}
