/* An element of Snappy's format is a tag, up to four bytes of length or offset, and any literals. The tag's low two
 * bits are its kind. A token is one element, or a literal and the copy after it, which halves their records. */
#ifndef THAW_CL_SNAPPY_TOKENS_H
#define THAW_CL_SNAPPY_TOKENS_H

#include "cl/tokens/token.h"

enum element_kind {
    LITERAL,
    NEAR_COPY, /* three more bits of its offset are in the tag */
    COPY,
    FAR_COPY
};

enum {
    LONGEST_IN_TAG = 60 /* of a literal; tags past it count the bytes that hold the length */
};

/* With its tag: a digit for each kind, twice, so that the tag's third bit may stay in the count of the shift. */
INLINE uint copy_size(uint tag)
{
    return 0x53205320u >> 4 * tag % 32 & 7;
}

INLINE uint bytes_after_tag(uint tag)
{
    return (tag & 3) == LITERAL ? sub_sat((tag >> 2) + 1, (uint)LONGEST_IN_TAG) : copy_size(tag) - 1;
}

/* For a count of 1 to 4. */
INLINE uint low_bytes(uint word, uint count)
{
    return word & ~0u >> (32 - 8 * count);
}

/* Less one, since it can be 2^32. */
INLINE uint literal_length(uint tag, uint following)
{
    return tag >> 2 < LONGEST_IN_TAG ? tag >> 2 : low_bytes(following, (tag >> 2) + 1 - LONGEST_IN_TAG);
}

INLINE uint copy_length(uint tag)
{
    return select(1 + (tag >> 2), 4 + (tag >> 2 & 7), (tag & 3) == NEAR_COPY);
}

/* `following` has no more bytes than the element, unless that is a near copy. */
INLINE uint copy_offset(uint tag, uint following)
{
    return select(following, tag >> 5 << 8 | (following & 0xFF), (tag & 3) == NEAR_COPY);
}

INLINE uint word_in_tile(local const uchar *tile, uint at)
{
    local const uint *word = (local const uint *)tile + at / 4;
    return funnel_right(word[1], word[0], at * 8);
}

/* A lane's tokens are of every kind, so only the rare ones get branches. */
INLINE struct token read_token(local const uchar *tile, uint at, uint chunk_end, uint length)
{
    uint tag = tile[at];
    bool is_literal = (tag & 3) == LITERAL;
    struct token token = { .literals_at = at + is_literal, .literal_count = is_literal ? 1 + (tag >> 2) : 0 };
    if (token.literal_count > LONGEST_IN_TAG) {
        token.literals_at += token.literal_count - LONGEST_IN_TAG;
        token.literal_count = 1 + min(literal_length(tag, word_in_tile(tile, at + 1)), length);
    }
    uint copy_at = token.literals_at + token.literal_count;
    local const uchar *copy = tile + min(copy_at, chunk_end);
    uint copy_tag = copy[0], kind = copy_tag & 3;

    /* A record with literals has no room for a far offset. */
    bool has_copy = (copy_at < chunk_end) & (kind != LITERAL) & !(is_literal & (kind == FAR_COPY));
    token.match = select(0u, copy_length(copy_tag), has_copy);
    token.offset = select(1u, copy_offset(copy_tag, copy[1] | copy[2] << 8), has_copy);
    token.next = copy_at + select(0u, copy_size(copy_tag), has_copy);
    if ((tag & 3) == FAR_COPY)
        token.offset = word_in_tile(tile, at + 1);
    return token;
}

INLINE uint guess_next(local const uchar *chunk, uint at, uint tag, uint following)
{
    uint long_literal = select((uint)TOKEN_FAR, 3 + (following & 0xFF), tag >> 2 == LONGEST_IN_TAG);
    uint literal = select(long_literal, 2 + (tag >> 2), tag >> 2 < LONGEST_IN_TAG);
    return at + select(copy_size(tag), literal, (tag & 3) == LITERAL);
}

/* The phase counts the element's bytes so far. */
INLINE uint take_bytes(struct token_state *state, global const uchar *arena, uint at, uint end)
{
    uint byte = arena[at];
    state->tag = state->phase == 0 ? byte : state->tag;
    state->field = state->phase == 0 ? 0 : state->field | byte << 8 * (state->phase - 1);
    if (state->phase++ < bytes_after_tag(state->tag))
        return at + 1;
    if ((state->tag & 3) == LITERAL) {
        state->literals = 1 + literal_length(state->tag, state->field);
    } else {
        state->match = copy_length(state->tag);
        state->offset = copy_offset(state->tag, state->field);
    }
    state->phase = state->literals | state->match ? 0 : TOKEN_BROKEN;
    return at + 1;
}

INLINE bool may_end_block(struct token_state state)
{
    return state.phase == 0;
}

#endif
