/* A token of LZ4's block format: a tag with two lengths of four bits, the literals, and an offset of two bytes.
 * A length of 15 goes on in further bytes, up to the first that is not 255. The last token ends with its literals. */
#ifndef THAW_CL_LZ4_TOKENS_H
#define THAW_CL_LZ4_TOKENS_H

#include "cl/tokens/token.h"

enum {
    LONG_LENGTH = 15,
    LENGTH_GOES_ON = 255,
    SHORTEST_MATCH = 4,
    LAST_LITERALS = 5,      /* at least, in a block that has a match */
    MOST_LENGTH_BYTES = 40, /* in a tile */
    LINE_BYTES = 4 * sizeof(uint4),
    LONGEST_LENGTH = 0x7FFFFFFF
};

enum lz4_phase {
    BEFORE_TAG,
    IN_LITERAL_LENGTH,
    BEFORE_OFFSET,
    IN_OFFSET,
    IN_MATCH_LENGTH
};

/* Lanes also read where no token starts, so a long run of 255 has to cost them little: it counts as leaving the tile.
 */
INLINE uint read_length(local const uchar *tile, uint *at, uint length, uint value)
{
    if (value < LONG_LENGTH)
        return value;
    uint more = LENGTH_GOES_ON;
    for (uint end = min(*at + MOST_LENGTH_BYTES, length); more == LENGTH_GOES_ON && *at < end; value += more)
        more = tile[(*at)++];
    *at = more == LENGTH_GOES_ON ? length : *at;
    return value;
}

INLINE struct token read_token(local const uchar *tile, uint at, uint chunk_end, uint length)
{
    struct token token;
    uint tag = tile[at++];
    token.literal_count = read_length(tile, &at, length, tag >> 4);
    token.literals_at = at;
    at = min(at + token.literal_count, length);
    token.offset = tile[at] | tile[at + 1] << 8;
    token.next = at + 2;
    token.match = SHORTEST_MATCH + read_length(tile, &token.next, length, tag & 15);
    return token;
}

INLINE uint guess_next(local const uchar *chunk, uint at, uint tag, uint following)
{
    uint literals = tag >> 4;
    uint next = min(at + 3 + literals + (literals == LONG_LENGTH ? 1 + (following & 0xFF) : 0), (uint)TOKEN_FAR);
    if ((tag & 15) == LONG_LENGTH)
        next = chunk[next] == LENGTH_GOES_ON ? TOKEN_FAR : next + 1;
    return next;
}

INLINE bool is_all_ones(global const uint4 *line)
{
    uint4 all_of = line[0] & line[1] & line[2] & line[3];
    return (all_of.x & all_of.y & all_of.z & all_of.w) == ~0u;
}

/* A length can take megabytes, so it is passed a line at a time where that is possible. */
INLINE uint take_length(struct token_state *state, global const uchar *arena, uint at, uint end)
{
    bool is_line = at % LINE_BYTES == 0 && end - at >= LINE_BYTES && is_all_ones(IN_ARENA(const uint4, at));
    uint count = is_line ? LINE_BYTES : 1, byte = arena[at];
    state->field += count * byte;
    if (state->field > LONGEST_LENGTH) {
        state->phase = TOKEN_BROKEN;
    } else if (byte != LENGTH_GOES_ON && state->phase == IN_LITERAL_LENGTH) {
        state->literals = state->field;
        state->phase = BEFORE_OFFSET;
    } else if (byte != LENGTH_GOES_ON) {
        state->match = state->field;
        state->phase = BEFORE_TAG;
    }
    return at + count;
}

INLINE uint take_bytes(struct token_state *state, global const uchar *arena, uint at, uint end)
{
    uint byte = arena[at];
    if (state->phase == BEFORE_TAG) {
        state->tag = byte;
        state->field = byte >> 4;
        state->literals = state->field == LONG_LENGTH ? 0 : state->field;
        state->phase = state->field == LONG_LENGTH ? IN_LITERAL_LENGTH : BEFORE_OFFSET;
    } else if (state->phase == BEFORE_OFFSET) {
        state->offset = byte;
        state->phase = IN_OFFSET;
    } else if (state->phase == IN_OFFSET) {
        bool is_long = (state->tag & 15) == LONG_LENGTH;
        state->offset |= byte << 8;
        state->matched = true;
        state->field = SHORTEST_MATCH + (state->tag & 15);
        state->match = is_long ? 0 : state->field;
        state->phase = is_long ? IN_MATCH_LENGTH : BEFORE_TAG;
    } else {
        return take_length(state, arena, at, end);
    }
    return at + 1;
}

INLINE bool may_end_block(struct token_state state)
{
    return state.phase == BEFORE_OFFSET && (state.field >= LAST_LITERALS || !state.matched);
}

#endif
