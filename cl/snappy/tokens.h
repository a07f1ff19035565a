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

INLINE uint bytes_after_tag(uint tag)
{
    uint kind = tag & 3;
    return kind == LITERAL ? sub_sat((tag >> 2) + 1, (uint)LONGEST_IN_TAG) : kind + (kind == FAR_COPY);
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
    return (tag & 3) == NEAR_COPY ? 4 + (tag >> 2 & 7) : 1 + (tag >> 2);
}

INLINE uint copy_offset(uint tag, uint following)
{
    return (tag & 3) == NEAR_COPY ? tag >> 5 << 8 | (following & 0xFF)
           : (tag & 3) == COPY    ? following & 0xFFFF
                                  : following;
}

INLINE uint word_in_tile(local const uchar *tile, uint at)
{
    local const uint *word = (local const uint *)tile + at / 4;
    return funnel_right(word[1], word[0], at * 8);
}

INLINE struct token read_token(local const uchar *tile, uint at, uint chunk_end, uint length)
{
    struct token token = { .next = at, .offset = 1 };
    uint tag = tile[at];
    if ((tag & 3) == LITERAL) {
        token.literals_at = at + 1;
        token.literal_count = 1 + (tag >> 2);
        if (token.literal_count > LONGEST_IN_TAG) {
            token.literals_at += token.literal_count - LONGEST_IN_TAG;
            token.literal_count = 1 + min(literal_length(tag, word_in_tile(tile, at + 1)), length);
        }
        token.next = token.literals_at + token.literal_count;
        tag = token.next < chunk_end ? tile[token.next] : LITERAL;
        tag = (tag & 3) == FAR_COPY ? LITERAL : tag; /* a record with literals has no room for its offset */
    }
    if ((tag & 3) != LITERAL) {
        token.match = copy_length(tag);
        token.offset = copy_offset(tag, word_in_tile(tile, token.next + 1));
        token.next += 1 + (tag & 3) + ((tag & 3) == FAR_COPY);
    }
    return token;
}

INLINE uint guess_next(local const uchar *chunk, uint at, uint tag, uint following)
{
    uint literals = (tag & 3) == LITERAL ? 1 + min(literal_length(tag, following), (uint)TOKEN_FAR) : 0;
    return at + 1 + bytes_after_tag(tag) + literals;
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
