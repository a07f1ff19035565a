/* A token of LZ4's block format: a tag with two lengths of four bits, the literals, and an offset of two bytes.
 * A length of 15 goes on in further bytes, up to the first that is not 255. The last token ends with its literals. */
#ifndef THAW_CL_LZ4_TOKENS_H
#define THAW_CL_LZ4_TOKENS_H

#include "cl/tokens/long_lengths.h"
#include "cl/tokens/token.h"

enum {
    LONG_LENGTH = 15,
    SHORTEST_MATCH = 4,
    LAST_LITERALS = 5 /* at least, in a block that has a match */
};

enum lz4_phase {
    BEFORE_TAG,
    IN_LITERAL_LENGTH,
    BEFORE_OFFSET,
    IN_OFFSET,
    IN_MATCH_LENGTH
};

INLINE struct token read_token(local const uchar *tile, uint at, uint chunk_end, uint length)
{
    struct token token;
    uint tag = tile[at++];
    token.literal_count = read_length(tile, &at, length, tag >> 4, LONG_LENGTH);
    token.literals_at = at;
    at = min(at + token.literal_count, length);
    token.offset = tile[at] | tile[at + 1] << 8;
    token.next = at + 2;
    token.match = SHORTEST_MATCH + read_length(tile, &token.next, length, tag & 15, LONG_LENGTH);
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

INLINE uint take_length(struct token_state *state, global const uchar *arena, uint at, uint end)
{
    uint count = length_bytes_at_once(arena, at, end), byte = arena[at];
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
