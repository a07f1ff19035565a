/* What cl/tokens/parse.h asks of a format. It has two readers: one takes a whole token from a tile in local memory,
 * and the other takes a byte at a time, and can stop anywhere. */
#ifndef THAW_CL_TOKENS_TOKEN_H
#define THAW_CL_TOKENS_TOKEN_H

#include "cl/common/kernel.h"
#include "cl/tokens/tables.h"

/* A lane's share of a tile. An odd number of words puts the lanes in different banks. */
#ifndef TOKEN_CHUNK
#define TOKEN_CHUNK 36
#endif

enum {
    TOKEN_FAR = 255, /* from a chunk's start; exits are bytes, and any that would be larger is this */
    TOKEN_PADDING = 256
};

struct token {
    uint next; /* where the next one starts; unless that is inside the tile, the rest means nothing */
    uint literals_at, literal_count;
    uint match, offset;
};

/* The tile has `length` bytes, and then padding. `at` lies before both that and chunk_end. */
INLINE struct token read_token(local const uchar *tile, uint at, uint chunk_end, uint length);

/* Where the next token would start if one started at byte `at` of the chunk, with this tag and then these four bytes.
 * TOKEN_FAR if it takes read_token to tell. */
INLINE uint guess_next(local const uchar *chunk, uint at, uint tag, uint following);

/* Takes at least one of the bytes from `at` to `end` of the arena, and returns the new `at`. It is called with no
 * literals or match left to give out. Sets state->phase to TOKEN_BROKEN for a length that no block can have. */
INLINE uint take_bytes(struct token_state *state, global const uchar *arena, uint at, uint end);

INLINE bool may_end_block(struct token_state state);

#define TOKEN_BROKEN 0xFFFF

#endif
