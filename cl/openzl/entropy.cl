/* Huffman and FSE. Encoders cut long inputs into many small nodes, so a group takes one node, and a lane one of its
 * bitstreams. Local memory for tables is what limits how many run at once, however they are grouped. */
#include "cl/entropy/fse_wide.h"
#include "cl/entropy/huffman_wide.h"
#include "cl/openzl/node.h"

enum {
    LONGEST_BYTE_CODE = 12,
    BITSTREAMS = 4,
    JUMP_TABLE_BYTES = 6,
    SEGMENT_HEADER_BYTES = 8
};

struct entropy_run {
    struct run_head head; /* one element */
    uint fault, table, input;
    uint output;
    uint codec, symbols, size, count;
    uint ways; /* bitstreams, or FSE's states */
};

/* One bitstream, and the symbols that it gives. Its size is 0 if the framing is corrupt. */
struct bitstream {
    uint at, size, first, end;
};

INLINE struct bitstream huffman_bitstream(global const uchar *arena, struct entropy_run run, uint which)
{
    uint start = 0, end = run.ways > 1 ? JUMP_TABLE_BYTES : 0, each = (run.count + run.ways - 1) / run.ways;
    for (uint i = 0; i <= which; i++) {
        start = end;
        bool is_listed = i < run.ways - 1 && run.size >= JUMP_TABLE_BYTES;
        end = is_listed ? start + (uint)load_number(arena, run.input, i, sizeof(ushort)) : run.size;
    }
    bool valid = start < end && end <= run.size && which * each <= run.count;
    struct bitstream bitstream = { run.input + (valid ? start : 0), valid ? end - start : 0, which * each,
                                   min((which + 1) * each, run.count) };
    return bitstream;
}

INLINE void take_bytes(struct huffman_reader *reader, global uchar *out, uint first, uint end)
{
    bits_fill(&reader->bits, HUFFMAN_FILL_BITS);
    for (uint i = first; i < end; i++)
        out[i] = huffman_take_one(reader);
}

/* Reads the weights of up to 256 symbols. Every lane calls it. After a fault they may be unwritten, and count as 0. */
INLINE void read_byte_code(global const uchar *weights, uint symbols, bool has_failed, local struct huffman_code *code)
{
    for (uint symbol = LANE; symbol < symbols; symbol += NARROW_LANES)
        code->weight[symbol] = has_failed ? 0 : min((uint)weights[symbol], HUFFMAN_WEIGHTS - 1u);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (LANE == 0) {
        huffman_begin(code);
        for (uint symbol = 0; symbol < symbols; symbol++)
            huffman_set_weight(code, symbol, code->weight[symbol]);
    }
}

KERNEL(openzl_huffman, NARROW_LANES)
{
    local uint4 table[(1 << LONGEST_BYTE_CODE) / 8];
    local uint rings[RING_SIZE(HUFFMAN_RING_WORDS, BITSTREAMS)];
    local struct huffman_code code;
    struct entropy_run run = THIS_RUN(struct entropy_run);
    read_byte_code(arena + run.table, run.symbols, HAS_FAILED(run), &code);
    if (LANE == 0)
        huffman_arrange(&code, run.symbols, LONGEST_BYTE_CODE);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (code.log)
        huffman_fill(table, &code, LANE, NARROW_LANES);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (LANE >= run.ways || HAS_FAILED(run))
        return;

    struct bitstream bitstream = huffman_bitstream(arena, run, LANE);
    struct huffman_reader reader = { .table = (local const ushort *)table, .index_shift = 32 - code.log };
    if (!code.log ||
        !bits_open(&reader.bits, arena, bitstream.at, bitstream.size, rings + LANE, HUFFMAN_RING_WORDS, BITSTREAMS)) {
        FAIL(run);
        return;
    }
    uint next = min((bitstream.first + QUAD_BYTES - 1) / QUAD_BYTES * QUAD_BYTES, bitstream.end);
    take_bytes(&reader, arena + run.output, bitstream.first, next);
    for (; next + QUAD_BYTES <= bitstream.end; next += QUAD_BYTES)
        *IN_ARENA(uint4, run.output + next) = huffman_take_sixteen(&reader);
    bool reached_end = bitstream.end - next < QUAD_BYTES;
    take_bytes(&reader, arena + run.output, next, reached_end ? bitstream.end : next);
    if (!reached_end || reader.bits.at != reader.bits.first)
        FAIL(run);
}

struct huffman_struct_run {
    struct run_head head; /* one element */
    uint fault, weights, input, positions_in;
    uint output, sorted, positions; /* where a leg leaves off in each bitstream */
    uint codec, symbols, size, count, ways;
    uint skipped, leg; /* symbols of each bitstream that earlier legs took, and that this one takes */
};

INLINE struct bitstream huffman_struct_bitstream(global const uchar *arena, struct huffman_struct_run run, uint which)
{
    struct bitstream bitstream = { run.input, 0, 0, 0 }, corrupt = bitstream;
    uint used = 0;
    for (uint i = 0; i <= which; i++) {
        if (run.size - used < SEGMENT_HEADER_BYTES)
            return corrupt;
        uint count = load_number(arena, run.input + used, 0, sizeof(uint));
        bitstream.size = load_number(arena, run.input + used, 1, sizeof(uint));
        used += SEGMENT_HEADER_BYTES;
        if (bitstream.size > run.size - used || count > run.count - bitstream.end)
            return corrupt;
        bitstream.at = run.input + used;
        bitstream.first = bitstream.end;
        bitstream.end += count;
        used += bitstream.size;
    }
    return which < run.ways - 1 || (used == run.size && bitstream.end == run.count) ? bitstream : corrupt;
}

KERNEL(openzl_huffman_struct, NARROW_LANES)
{
    local uint rings[RING_SIZE(HUFFMAN_RING_WORDS, BITSTREAMS)];
    local struct wide_code code;
    struct huffman_struct_run run = THIS_RUN(struct huffman_struct_run);
    global ushort *sorted = IN_ARENA(ushort, run.sorted);
    wide_code_build(&code, arena + run.weights, HAS_FAILED(run) ? 0 : run.symbols, sorted);
    if (LANE >= run.ways || HAS_FAILED(run))
        return;

    struct bitstream bitstream = huffman_struct_bitstream(arena, run, LANE);
    struct backward_bits bits;
    if (!code.log ||
        !bits_open(&bits, arena, bitstream.at, bitstream.size, rings + LANE, HUFFMAN_RING_WORDS, BITSTREAMS)) {
        FAIL(run);
        return;
    }
    if (run.skipped > 0)
        bits_seek(&bits, WORDS(run.positions)[LANE]);
    uint next = bitstream.first + run.skipped, end = min(next + run.leg, bitstream.end);
    for (; next < end && bits.at >= bits.first; next++)
        IN_ARENA(ushort, run.output)[next] = sorted[wide_code_take(&code, &bits)];
    WORDS(run.positions)[LANE] = bits.at;
    if (next < end || bits.at < bits.first)
        FAIL(run);
}

/* States come in pairs. With four, the pairs take turns. */
INLINE uint take_fse_word(local const struct fse_wide_table *table, struct backward_bits *bits, uint4 *states,
                          uint ways)
{
    uint2 first = states->lo, second = states->hi;
    ulong window = bits_window(bits);
    uint word = fse_wide_take_two(table, bits, &window, &first);
    if (ways == 2)
        second = first;
    word |= fse_wide_take_two(table, bits, &window, &second) << 16;
    first = ways == 2 ? second : first;
    *states = (uint4)(first.x, first.y, second.x, second.y);
    return word;
}

/* Gives how many symbols it decoded. Each of those moves its state on. */
INLINE uint take_fse_quads(local const struct fse_wide_table *table, struct backward_bits *bits, uint4 *states,
                           uint ways, global uint4 *out, uint count)
{
    uint next = 0;
    for (; next + QUAD_BYTES + ways <= count; next += QUAD_BYTES) {
        uint4 quad;
        bits_fill(bits, HUFFMAN_FILL_BITS);
        quad.x = take_fse_word(table, bits, states, ways);
        quad.y = take_fse_word(table, bits, states, ways);
        quad.z = take_fse_word(table, bits, states, ways);
        quad.w = take_fse_word(table, bits, states, ways);
        out[next / QUAD_BYTES] = quad;
    }
    return next;
}

KERNEL(openzl_fse, NARROW_LANES)
{
    local struct fse_wide_table table;
    local short counts[OPENZL_BYTE_SYMBOLS];
    local uint ring[RING_SIZE(HUFFMAN_RING_WORDS, 1)];
    struct entropy_run run = THIS_RUN(struct entropy_run);
    for (uint symbol = LANE, end = HAS_FAILED(run) ? 0 : run.symbols; symbol < end; symbol += NARROW_LANES)
        counts[symbol] = load_number(arena, run.table, symbol, sizeof(short));
    barrier(CLK_LOCAL_MEM_FENCE);
    if (LANE > 0 || HAS_FAILED(run))
        return;

    struct backward_bits bits;
    if (!fse_wide_build(&table, counts, run.symbols) ||
        !bits_open(&bits, arena, run.input, run.size, ring, HUFFMAN_RING_WORDS, 1)) {
        FAIL(run);
        return;
    }
    uint4 states = 0;
    bits_fill(&bits, HUFFMAN_FILL_BITS);
    states.x = bits_take(&bits, table.log);
    states.y = bits_take(&bits, table.log);
    states.z = bits_take(&bits, run.ways == 4 ? table.log : 0);
    states.w = bits_take(&bits, run.ways == 4 ? table.log : 0);
    global uint4 *quads = IN_ARENA(uint4, run.output);
    uint next = run.ways == 4 ? take_fse_quads(&table, &bits, &states, 4, quads, run.count)
                              : take_fse_quads(&table, &bits, &states, 2, quads, run.count);
    for (; next < run.count; next++) {
        uint state = states.x;
        arena[run.output + next] = table.symbols[state];
        bits_fill(&bits, 64);
        ulong window = bits_window(&bits);
        state = next + run.ways < run.count ? fse_wide_next_state(&table, &bits, &window, state) : state;
        states = run.ways == 4 ? (uint4)(states.y, states.z, states.w, state) : (uint4)(states.y, state, 0, 0);
    }
    if (next < run.count || bits.at != bits.first)
        FAIL(run);
}

struct fse_counts_run {
    struct run_head head; /* one element */
    uint fault, input;
    uint output;
    uint codec, size, symbols;
};

KERNEL(openzl_fse_counts, NARROW_LANES)
{
    local short counts[OPENZL_BYTE_SYMBOLS];
    struct fse_counts_run run = THIS_RUN(struct fse_counts_run);
    if (LANE > 0 || HAS_FAILED(run))
        return;
    struct fse_distribution found =
        fse_read_counts(arena + run.input, run.size, run.symbols, OPENZL_LONGEST_COUNTS_LOG, counts);
    if (found.size != run.size || found.symbols != run.symbols)
        FAIL(run);
    for (uint symbol = 0; symbol < found.symbols; symbol++)
        IN_ARENA(short, run.output)[symbol] = counts[symbol];
}
