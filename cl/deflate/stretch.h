/* One lane's way through its stretch of a block's symbols. */
#ifndef THAW_CL_DEFLATE_STRETCH_H
#define THAW_CL_DEFLATE_STRETCH_H

#include "cl/deflate/codes.h"
#include "cl/lz/sequence.h"

#define NO_STOP 0xFFFFFFFFu

struct tally {
    uint size, literals, sequences;
};

/* Where a lane ended: after the last symbol that starts in its stretch, unless it stopped first. */
struct stretch_end {
    uint at;
    uint stop; /* NO_STOP, THAW_OK after the end of the block, or why it could not take the symbol at `at` */
};

struct stretch {
    local const struct block_codes *codes;
    local const uint *words;
    uint end, limit; /* in bits: of the stretch, and of the input */
};

/* The literals and records of the span that is being filled. */
struct span_scratch {
    global uchar *literals;
    global uint2 *records;
};

INLINE uint peek_stretch(const struct stretch *stretch, uint at)
{
    local const uint *word = stretch->words + at / 32;
    return funnel_right(word[1], word[0], at);
}

/* Adds to the tally. With `writes`, a constant, the tally is the span's, and says where things go.
 * What lies past the limit can decide nothing: a code that ends within it is that code whatever follows. */
INLINE struct stretch_end walk_stretch(const struct stretch *stretch, uint at, struct tally *tally, bool writes,
                                       struct span_scratch scratch)
{
    while (at < stretch->end) {
        uint bits = peek_stretch(stretch, at), entry = look_up_literal(stretch->codes, bits);
        uint next = at + entry_bits(entry), last_entry = entry, distance_bits = 0;
        if (entry & ENTRY_MATCH) {
            distance_bits = peek_stretch(stretch, next);
            last_entry = look_up_distance(stretch->codes, distance_bits);
            next += entry_bits(last_entry);
        }
        if (next > stretch->limit || last_entry & ENTRY_STOP) {
            uint stop = next > stretch->limit ? THAW_E_TRUNCATED : entry_base(last_entry);
            return (struct stretch_end){ stop == THAW_OK ? next : at, stop };
        }
        at = next;

        if (entry & ENTRY_MATCH) {
            tally->size += entry_value(entry, bits);
            struct lz_sequence sequence = { tally->size, tally->literals, entry_value(last_entry, distance_bits) };
            if (writes)
                scratch.records[tally->sequences] = lz_pack(sequence);
            tally->sequences++;
        } else {
            if (writes)
                scratch.literals[tally->literals] = entry_base(entry);
            tally->literals++;
            tally->size++;
        }
    }
    return (struct stretch_end){ at, NO_STOP };
}

#endif
