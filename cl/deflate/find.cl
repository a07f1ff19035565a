/* Tries every bit of a section for the start of a block. A quick test leaves about one bit in two thousand as a
 * suspect. Each lane then gives one suspect a thorough test, and those that pass are candidates. Missing a block, or
 * finding a false one, only costs time.
 *
 * It looks for dynamic and stored blocks that are not final, and for the first block of a gzip member. */
#include "cl/deflate/blocks.h"

enum {
    MOST_SUSPECTS = 512,
    LONGEST_SUSPECTED_HEADER = 300, /* of gzip */
    USUAL_EXTRA_FLAGS = 6,          /* gzip's XFL: best and fastest */
    KNOWN_SYSTEMS = 20,             /* gzip's OS field is below this, or 255 */
    LENGTH_FIELD_BITS = 3,
    FIELDS_PER_LOOK = 3,
    LOOK_BITS = LENGTH_FIELD_BITS * FIELDS_PER_LOOK,
    COMPLETE_LENGTH_CODE = 1 << LONGEST_LENGTH_CODE,
    COMPLETE_CODE = 1 << LONGEST_CODE,
    DYNAMIC_FIELDS_AT = 17 /* after the type and three counts */
};

#define NOT_STORED 0x80000000u         /* set in `best`, so that any stored block comes before it */
#define EVERY_FIELD 0x49249249249249ul /* the lowest bit of each of the 19 length fields */

struct find_run {
    struct run_head head; /* an element is a section */
    uint parts, input;
    uint found, pools;
    uint part_count;
};

struct suspects {
    uint count, at[MOST_SUSPECTS];
};

struct search {
    uchar shares[1 << LOOK_BITS]; /* by three length fields: their codes' share of a complete code */
    struct suspects bits, bytes;  /* of dynamic blocks, and of stored blocks and members */
    uint best, last_plus_one;
};

INLINE void add_suspect(local struct suspects *suspects, uint at)
{
    uint slot = atomic_inc(&suspects->count);
    if (slot < MOST_SUSPECTS)
        suspects->at[slot] = at;
}

/* A stored block is the better start: blocks that seem to lie before it are often the content of another. */
INLINE void add_candidate(local struct search *search, uint at, bool is_stored)
{
    atomic_min(&search->best, is_stored ? at : at | NOT_STORED);
    atomic_max(&search->last_plus_one, at + 1);
}

INLINE uint share_of_length(uint length)
{
    return (COMPLETE_LENGTH_CODE >> length % 8) % COMPLETE_LENGTH_CODE;
}

INLINE uint shares_of_nine(local const struct search *search, uint fields)
{
    uint mask = (1 << LOOK_BITS) - 1;
    return search->shares[fields & mask] + search->shares[fields >> LOOK_BITS & mask] +
           search->shares[fields >> 2 * LOOK_BITS & mask];
}

/* The bits of the first word at which a dynamic block's type and counts are valid (RFC 1951, 3.2.7). A count of
 * literals or of distances is too large if its upper four bits are set. */
INLINE uint plausible_bits(uint first, uint second)
{
    ulong bits = join_words(second, first), pairs = bits & bits >> 1, fours = pairs & pairs >> 2;
    return ~(bits | bits >> 1 | fours >> 4 | fours >> 9) & bits >> 2;
}

/* The quick test is that the code of the code lengths is complete. */
INLINE void suspect_dynamic_blocks(local struct search *search, uint4 words, uint at)
{
    for (uint left = plausible_bits(words.x, words.y); left != 0;) {
        uint bit = find_top_bit(left);
        left -= 1u << bit;
        uint head = funnel_right(words.y, words.x, bit), middle = funnel_right(words.z, words.y, bit),
             tail = funnel_right(words.w, words.z, bit);
        int given = LENGTH_FIELD_BITS * (4 + (head >> 13 & 15));
        uint first = low_bits(funnel_right(middle, head, DYNAMIC_FIELDS_AT), given);
        uint rest = low_bits(funnel_right(tail, middle, DYNAMIC_FIELDS_AT + 3 * LOOK_BITS - 32), given - 3 * LOOK_BITS);
        if (shares_of_nine(search, first) + shares_of_nine(search, rest) + search->shares[rest >> 3 * LOOK_BITS] ==
            COMPLETE_LENGTH_CODE)
            add_suspect(&search->bits, at + bit);
    }
}

INLINE bool is_size_and_complement(uint word)
{
    return (word >> 16) == (~word & 0xFFFF);
}

/* A size and its complement follow a byte whose last three bits could be the type of a stored block. */
INLINE bool starts_stored_block(uint first_bytes, uint next_bytes)
{
    return is_size_and_complement(next_bytes) && (first_bytes & 0xE0) == 0;
}

INLINE void suspect_bytes(local struct search *search, uint4 words, uint byte)
{
#pragma unroll
    for (uint i = 0; i < 4; i++) {
        uint here = funnel_right(words.y, words.x, 8 * i);
        uint after = i < 3 ? funnel_right(words.y, words.x, 8 * i + 8) : words.y;
        if (starts_gzip_member(here) || starts_stored_block(here, after))
            add_suspect(&search->bytes, byte + i);
    }
}

/* The code of the code lengths, small enough for a lane's registers. */
struct length_code {
    ulong lengths; /* a field for each symbol */
    ulong counts;  /* a byte for each length */
};

INLINE uint take_length_symbol(struct header_reader *reader, struct length_code code)
{
    uint bits = peek_header(reader), length = 1, rank = bits & 1;
    for (uint count = code.counts >> 8 & 0xFF; rank >= count && length < LONGEST_LENGTH_CODE;
         count = code.counts >> 8 * length & 0xFF)
        rank = 2 * (rank - count) + (bits >> length++ & 1);
    reader->at += length;
    ulong differences = code.lengths ^ EVERY_FIELD * length;
    ulong alike = ~(differences | differences >> 1 | differences >> 2) & EVERY_FIELD;
    for (; rank > 0; rank--)
        alike &= alike - 1;
    return popcount(~alike & (alike - 1)) / LENGTH_FIELD_BITS;
}

/* The thorough test: the lengths make a complete code that can end the block, and a distance code that is not
 * oversubscribed. A false header mostly fails within a few lengths. */
INLINE bool is_dynamic_header(struct header_reader reader)
{
    uint head = take_header_bits(&reader, DYNAMIC_FIELDS_AT), literals = END_OF_BLOCK + 1 + (head >> 3 & 31);
    uint symbols = literals + 1 + (head >> 8 & 31);
    struct length_code code = { 0, 0 };
    for (uint i = 0; i < 4 + (head >> 13); i++) {
        ulong length = take_header_bits(&reader, LENGTH_FIELD_BITS);
        code.lengths |= length << LENGTH_FIELD_BITS * code_length_order[i];
        code.counts += 1ul << 8 * length;
    }
    uint done = 0, last = 0, literal_shares = 0, distance_shares = 0;
    bool can_end = false;
    while (done < symbols && literal_shares <= COMPLETE_CODE && distance_shares <= COMPLETE_CODE) {
        uint symbol = take_length_symbol(&reader, code);
        uint times = symbol < REPEAT_LAST ? 1 : take_repeats(&reader, symbol);
        last = symbol < REPEAT_LAST ? symbol : symbol == REPEAT_LAST ? last : 0;
        uint share = (COMPLETE_CODE >> last) % COMPLETE_CODE, of_literals = min(times, sub_sat(literals, done));
        literal_shares += share * of_literals;
        distance_shares += share * (times - of_literals);
        can_end |= last > 0 && END_OF_BLOCK - done < times;
        done += times;
    }
    return done == symbols && can_end && literal_shares == COMPLETE_CODE && distance_shares <= COMPLETE_CODE &&
           distance_shares % (COMPLETE_CODE / 2) == 0 && reader.at <= reader.limit;
}

/* Four bytes of a gzip header turn up by chance once in 128 MiB, so the extra flags and the system have to be ones
 * that encoders write. */
INLINE uint pass_usual_header(global const uchar *arena, struct part_input input, uint header)
{
    global const uchar *last = arena + input.words + header + GZIP_FIXED_BYTES - 2;
    bool is_usual = (last[0] & ~USUAL_EXTRA_FLAGS) == 0 && (uchar)(last[1] + 1) <= KNOWN_SYSTEMS;
    return is_usual ? pass_gzip_header(arena, input, header, LONGEST_SUSPECTED_HEADER) : 0;
}

struct candidate {
    uint at;     /* in bits; 0 if there is none */
    uint header; /* unless it is 0, a dynamic block's header has to start at this bit */
    bool is_stored;
};

/* A stored block is taken to start three bits before its size, since the bits that follow its type mean nothing. One
 * size in half a million would pass by chance, so it has to be 0, as after a flush, or be followed by another block. */
INLINE struct candidate candidate_at_byte(global const uchar *arena, struct part_input input, uint byte, bool is_gzip)
{
    uint size = load_number(arena, input.words + byte + 1, 0, sizeof(uint));
    if (!starts_stored_block(arena[input.words + byte], size))
        return (struct candidate){ is_gzip ? 8 * pass_usual_header(arena, input, byte) : 0, 0, false };
    struct candidate candidate = { 8 * (byte + 1) - BLOCK_TYPE_BITS, 0, true };
    uint next = byte + STORED_HEADER_BYTES + (size & 0xFFFF);
    if ((size & 0xFFFF) == 0)
        return candidate;
    uint type = next + STORED_HEADER_BYTES <= input.limit / 8 ? arena[input.words + next] >> 1 & 3 : FIXED_TYPE;
    if (type == DYNAMIC_TYPE)
        candidate.header = 8 * next;
    else if (type != STORED_TYPE ||
             !is_size_and_complement(load_number(arena, input.words + next + 1, 0, sizeof(uint))))
        candidate.at = 0;
    return candidate;
}

KERNEL(deflate_find, WIDE_LANES)
{
    LOCAL_POINTER(struct search, search);
    struct find_run run = THIS_RUN(struct find_run);
    uint index = PART_OF_SECTION(run, GROUP_IN(run));
    global const struct deflate_part *part = IN_ARENA(const struct deflate_part, run.parts) + index;
    struct part_input input = input_of(part, run.input);
    uint section = GROUP_IN(run) - part->first_section, end = end_of_section(part, input, section);
    for (uint i = LANE; i < 1 << LOOK_BITS; i += WIDE_LANES)
        search->shares[i] =
            share_of_length(i) + share_of_length(i >> LENGTH_FIELD_BITS) + share_of_length(i >> 2 * LENGTH_FIELD_BITS);
    if (LANE == 0) {
        search->bits.count = search->bytes.count = search->last_plus_one = 0;
        search->best = DEFLATE_NONE;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    /* The first word and the last few hold bytes that are not the part's. */
    global const uint *words = IN_ARENA(const uint, input.words);
    uint end_word = min(end / 32, sub_sat(input.limit / 32, 3u));
    for (uint word = max(section * part->section_size / 4, 1u) + LANE; word < end_word; word += WIDE_LANES) {
        uint4 four = (uint4)(words[word], words[word + 1], words[word + 2], words[word + 3]);
        suspect_dynamic_blocks(search, four, 32 * word);
        suspect_bytes(search, four, 4 * word);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    uint bits = min(search->bits.count, (uint)MOST_SUSPECTS),
         all = bits + min(search->bytes.count, (uint)MOST_SUSPECTS);
    for (uint i = LANE; i < all; i += WIDE_LANES) {
        struct candidate candidate = i < bits
                                         ? (struct candidate){ search->bits.at[i], search->bits.at[i], false }
                                         : candidate_at_byte(arena, input, search->bytes.at[i - bits], part->is_gzip);
        if (candidate.at > 0 && candidate.at < end &&
            (!candidate.header || is_dynamic_header(reader_at(arena, input, candidate.header))))
            add_candidate(search, candidate.at, candidate.is_stored);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LANE == 0) {
        struct deflate_found found = { search->best == DEFLATE_NONE ? DEFLATE_NONE : search->best & ~NOT_STORED,
                                       search->last_plus_one - 1 };
        struct deflate_pool pool = { make_verdict(generation, THAW_E_AGAIN), 0, 0 };
        IN_ARENA(struct deflate_found, run.found)[GROUP_IN(run)] = found;
        if (section == 0)
            IN_ARENA(struct deflate_pool, run.pools)[index] = pool;
    }
}
