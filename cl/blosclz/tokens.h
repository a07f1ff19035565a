/* A token of BloscLZ is literals or a match. Its tag has a length in the top three bits. If that is 0, the low five
 * count the literals. Otherwise those five and one more byte are the offset. If that is the largest, two more bytes
 * are added to it. A length of 7 goes on in further bytes, which come before the offset's.
 *
 * A block begins with literals, whatever its first tag's top bits are, and ends with literals too. */
#ifndef THAW_CL_BLOSCLZ_TOKENS_H
#define THAW_CL_BLOSCLZ_TOKENS_H

#include "cl/tokens/long_lengths.h"
#include "cl/tokens/token.h"

enum {
    LENGTH_SHIFT = 5,
    LOW_BITS = (1 << LENGTH_SHIFT) - 1,
    LONG_LENGTH = 7,
    LENGTH_BIAS = 2,
    FAR_OFFSET = 8192
};

enum blosclz_phase {
    BEFORE_TAG,
    IN_LENGTH,
    BEFORE_OFFSET,
    BEFORE_FAR_OFFSET,
    IN_FAR_OFFSET
};

INLINE uint near_offset(uint tag, uint byte)
{
    return 1 + ((tag & LOW_BITS) << 8 | byte);
}

INLINE struct token read_token(local const uchar *tile, uint at, uint chunk_end, uint length)
{
    uint tag = tile[at++];
    struct token token = { .next = at + tag + 1, .literals_at = at, .literal_count = tag + 1, .offset = 1 };
    if (tag <= LOW_BITS)
        return token;
    token.literal_count = 0;
    token.match = LENGTH_BIAS + read_length(tile, &at, length, tag >> LENGTH_SHIFT, LONG_LENGTH);
    token.offset = near_offset(tag, tile[at]);
    token.next = at + 1;
    if (token.offset == FAR_OFFSET) {
        token.offset += tile[at + 1] << 8 | tile[at + 2];
        token.next += 2;
    }
    return token;
}

INLINE uint guess_next(local const uchar *chunk, uint at, uint tag, uint following)
{
    if (tag <= LOW_BITS)
        return at + tag + 2;
    uint is_long = tag >> LENGTH_SHIFT == LONG_LENGTH;
    uint next = at + 2 + is_long + (near_offset(tag, following >> 8 * is_long & 0xFF) == FAR_OFFSET ? 2 : 0);
    return is_long && (following & 0xFF) == LENGTH_GOES_ON ? TOKEN_FAR : next;
}

/* In this format, state->matched says that the block's first tag has been read. */
INLINE void take_tag(struct token_state *state, uint byte)
{
    state->tag = state->matched ? byte : byte & LOW_BITS;
    state->matched = true;
    uint length = state->tag >> LENGTH_SHIFT;
    state->field = LENGTH_BIAS + length;
    state->literals = length == 0 ? state->tag + 1 : 0;
    state->phase = length == 0 ? BEFORE_TAG : length == LONG_LENGTH ? IN_LENGTH : BEFORE_OFFSET;
}

INLINE uint take_bytes(struct token_state *state, global const uchar *arena, uint at, uint end)
{
    uint byte = arena[at], count = 1, phase = state->phase;
    if (phase == BEFORE_TAG) {
        take_tag(state, byte);
    } else if (phase == IN_LENGTH) {
        count = length_bytes_at_once(arena, at, end);
        state->field += count * byte;
        state->phase = state->field > LONGEST_LENGTH ? TOKEN_BROKEN
                       : byte == LENGTH_GOES_ON      ? IN_LENGTH
                                                     : BEFORE_OFFSET;
    } else {
        state->offset = phase == BEFORE_OFFSET ? near_offset(state->tag, byte)
                                               : state->offset + (phase == BEFORE_FAR_OFFSET ? byte << 8 : byte);
        bool ends = phase == IN_FAR_OFFSET || (phase == BEFORE_OFFSET && state->offset != FAR_OFFSET);
        state->match = ends ? state->field : 0;
        state->phase = ends ? BEFORE_TAG : phase + 1;
    }
    return at + count;
}

INLINE bool may_end_block(struct token_state state)
{
    return state.phase == BEFORE_TAG && state.tag <= LOW_BITS;
}

#endif
