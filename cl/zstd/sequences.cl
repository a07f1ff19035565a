/* Sequences (RFC 8878, 3.1.1.3.2): one lane per block, SEQUENCE_BLOCKS blocks per group. */
#include "cl/entropy/fse.h"
#include "cl/lz/sequence.h"
#include "cl/zstd/codes.h"

enum {
    STATES_PER_BLOCK = 512 + 256 + 512,
    COUNTS_PER_BLOCK = 2 * ZSTD_LITERAL_LENGTH_SYMBOLS + ZSTD_MOST_SYMBOLS,
    SEQUENCE_RING_WORDS = 32,
    MOST_STATE_BITS = 9 + 8 + 9,
    MOST_EXTRA_BITS = 31 + 16 + 16,
    ONE_SEQUENCE_FILL = 3 * 32,
    BURST_FILL = (SEQUENCE_BURST - 1) * (MOST_EXTRA_BITS + MOST_STATE_BITS) + ONE_SEQUENCE_FILL
};

struct sequences_run {
    struct run_head head; /* an element is a sequences section */
    uint sections, input;
    uint sequences, results;
};

struct sequences_memory {
    uint literal_codes[ZSTD_LITERAL_LENGTH_SYMBOLS], match_codes[ZSTD_MOST_SYMBOLS];
    union {
        short counts[SEQUENCE_BLOCKS][COUNTS_PER_BLOCK];
        uint rings[RING_SIZE(SEQUENCE_RING_WORDS, SEQUENCE_BLOCKS)];
    };
    ushort tables[SEQUENCE_BLOCKS][STATES_PER_BLOCK];
    uchar logs[SEQUENCE_BLOCKS][ZSTD_CODES], described_bytes[SEQUENCE_BLOCKS][ZSTD_CODES];
};

struct fse_decoder {
    local const ushort *table; /* less its size, which states include */
    uint log, state;
};

struct sequence_decoder {
    struct backward_bits bits;
    struct fse_decoder literals, offsets, matches;
    struct lz_sequence last;
    uint second_offset, third_offset;
    uint offset_limit; /* larger offsets become this one, which is out of reach too and fits the record */
    int values_end;    /* where the last sequence's bits end: no states follow a block's last */
};

INLINE uint first_state_of(uint code)
{
    return lz_pick(code, 0, 512, 512 + 256);
}

INLINE void open_fse(struct fse_decoder *fse, struct backward_bits *bits, local const struct sequences_memory *memory,
                     uint code)
{
    fse->log = memory->logs[LANE][code];
    fse->table = memory->tables[LANE] + first_state_of(code) - (1u << fse->log);
    fse->state = fse_first_state(bits, fse->log);
}

/* RFC 8878, 3.1.1.5. A zero that results is refused at execution, with every other bad offset. */
INLINE void update_offsets(struct sequence_decoder *decoder, uint value, uint literal_length)
{
    uint first = decoder->last.offset, second = decoder->second_offset, third = decoder->third_offset;
    uint choice = value + (literal_length == 0);
    uint repeated = select(select(first, second, choice == 2), select(third, first - 1, choice == 4), choice > 2);
    bool is_new = value > 3;
    decoder->last.offset = is_new ? min(value - 3, decoder->offset_limit) : repeated;
    decoder->second_offset = is_new || choice > 1 ? first : second;
    decoder->third_offset = is_new || choice > 2 ? second : third;
}

/* The next states depend only on how many extra bits there are, so they go first: they are the critical path. */
INLINE uint2 decode_sequence(struct sequence_decoder *decoder, local const struct sequences_memory *memory)
{
    ulong window = bits_window(&decoder->bits);
    uint after_window = bits_word(&decoder->bits, decoder->bits.at, 2); /* seldom needed, but a branch costs more */
    uint literal_entry = decoder->literals.table[decoder->literals.state];
    uint match_entry = decoder->matches.table[decoder->matches.state];
    uint offset_entry = decoder->offsets.table[decoder->offsets.state];
    uint literal_code = memory->literal_codes[fse_symbol(literal_entry)];
    uint match_code = memory->match_codes[fse_symbol(match_entry)];
    uint offset_bits = fse_symbol(offset_entry), extra_bits = (literal_code + match_code + offset_bits) & 63;

    uint literal_step = fse_bit_count(literal_entry, decoder->literals.log);
    uint match_step = fse_bit_count(match_entry, decoder->matches.log);
    uint offset_step = fse_bit_count(offset_entry, decoder->offsets.log);
    decoder->values_end = decoder->bits.at - extra_bits;
    uint steps = select(funnel_left(window >> 32, window, extra_bits), funnel_left(window, after_window, extra_bits),
                        extra_bits & 32);
    decoder->literals.state = fse_next_state(literal_entry, steps, literal_step);
    decoder->matches.state = fse_next_state(match_entry, funnel_left(steps, 0, literal_step), match_step);
    decoder->offsets.state =
        fse_next_state(offset_entry, funnel_left(steps, 0, literal_step + match_step), offset_step);
    decoder->bits.at = decoder->values_end - (literal_step + match_step + offset_step);

    uint lengths = funnel_left(window >> 32, window, offset_bits);
    uint match_length = (match_code >> BASELINE_SHIFT) + top_bits(lengths, match_code);
    uint literal_length =
        (literal_code >> BASELINE_SHIFT) + top_bits(funnel_left(lengths, 0, match_code), literal_code);
    update_offsets(decoder, funnel_left(1, window >> 32, offset_bits), literal_length);
    decoder->last.literals_end += literal_length;
    decoder->last.end += literal_length + match_length;
    return lz_pack(decoder->last);
}

/* Stops early once the block is too long, so that its sums cannot overflow. */
INLINE void decode_sequences(struct sequence_decoder *decoder, const struct zstd_sequences_section *section,
                             global uint2 *records, local const struct sequences_memory *memory)
{
    uint n = 0, burst_limit = section->wide ? 0 : section->count / SEQUENCE_BURST * SEQUENCE_BURST;
    for (; n < burst_limit && decoder->last.end <= section->largest_block; n += SEQUENCE_BURST) {
        bits_fill(&decoder->bits, BURST_FILL);
#pragma unroll
        for (uint pair = 0; pair < SEQUENCE_BURST / 2; pair++) {
            uint2 even = decode_sequence(decoder, memory), odd = decode_sequence(decoder, memory);
            ((global uint4 *)(records + n))[pair] = (uint4)(even.x, even.y, odd.x, odd.y);
        }
    }
    for (; n < section->count && decoder->last.end <= section->largest_block; n++) {
        bits_fill(&decoder->bits, ONE_SEQUENCE_FILL);
        records[n] = decode_sequence(decoder, memory);
        if (section->wide)
            ((global uint *)(records + section->count))[n] = decoder->last.offset;
    }
}

INLINE bool decode_section(global uchar *arena, struct sequences_run run, const struct zstd_sequences_section *section,
                           local struct sequences_memory *memory, global struct zstd_sequences_result *result)
{
    uint described = 0;
    for (uint code = 0; code < ZSTD_CODES; code++) {
        if (memory->logs[LANE][code] == CORRUPT_TABLE)
            return false;
        if (zstd_table_mode(section->modes, code) != ZSTD_REPEATED)
            described = memory->described_bytes[LANE][code];
    }
    struct sequence_decoder decoder = { .last = { 0, 0, lz_relative_offset(0) },
                                        .second_offset = lz_relative_offset(1),
                                        .third_offset = lz_relative_offset(2),
                                        .offset_limit = section->wide ? LZ_RELATIVE - 1 : LZ_NARROW_LIMIT };
    if (!bits_open(&decoder.bits, arena, run.input + section->at + described, section->size - described,
                   memory->rings + LANE, SEQUENCE_RING_WORDS, SEQUENCE_BLOCKS))
        return false;
    bits_fill(&decoder.bits, 64);
    open_fse(&decoder.literals, &decoder.bits, memory, ZSTD_LITERAL_LENGTHS);
    open_fse(&decoder.offsets, &decoder.bits, memory, ZSTD_OFFSETS);
    open_fse(&decoder.matches, &decoder.bits, memory, ZSTD_MATCH_LENGTHS);
    decode_sequences(&decoder, section, IN_ARENA(uint2, run.sequences + section->out), memory);

    uint matched = decoder.last.end - decoder.last.literals_end;
    result->matched = matched;
    result->repeats[0] = decoder.last.offset;
    result->repeats[1] = decoder.second_offset;
    result->repeats[2] = decoder.third_offset;
    return decoder.values_end == decoder.bits.first && decoder.last.literals_end <= section->literal_count &&
           matched + section->literal_count <= section->largest_block;
}

KERNEL(zstd_sequences, SEQUENCE_LANES)
{
    LOCAL_POINTER(struct sequences_memory, memory);
    struct sequences_run run = THIS_RUN(struct sequences_run);
    uint first = GROUP_IN(run) * SEQUENCE_BLOCKS, blocks = min(run.head.elements - first, (uint)SEQUENCE_BLOCKS);
    global const struct zstd_sequences_section *sections =
        IN_ARENA(const struct zstd_sequences_section, run.sections) + first;

    for (uint symbol = LANE; symbol < ZSTD_MOST_SYMBOLS; symbol += SEQUENCE_LANES) {
        memory->match_codes[symbol] = match_length_code(symbol);
        if (symbol < ZSTD_LITERAL_LENGTH_SYMBOLS)
            memory->literal_codes[symbol] = literal_length_code(symbol);
    }
    for (uint table = LANE; table < blocks * ZSTD_CODES; table += SEQUENCE_LANES) {
        uint block = table / ZSTD_CODES, code = table % ZSTD_CODES, used;
        memory->logs[block][code] = build_sequence_table(
            arena + run.input, sections[block].tables[code], code, memory->tables[block] + first_state_of(code),
            memory->counts[block] + code * ZSTD_LITERAL_LENGTH_SYMBOLS, &used);
        memory->described_bytes[block][code] = used;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LANE < blocks) {
        struct zstd_sequences_section section = sections[LANE];
        global struct zstd_sequences_result *result =
            IN_ARENA(struct zstd_sequences_result, run.results) + first + LANE;
        bool right = decode_section(arena, run, &section, memory, result);
        result->verdict = make_verdict(generation, right ? THAW_OK : THAW_E_SEQUENCES);
    }
}
