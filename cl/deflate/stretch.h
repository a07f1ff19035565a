/* One lane's way through its stretch of a block's symbols. */
#ifndef THAW_CL_DEFLATE_STRETCH_H
#define THAW_CL_DEFLATE_STRETCH_H

#include "cl/deflate/codes.h"
#include "cl/lz/sequence.h"

#define NO_STOP 0xFFFFFFFFu

enum {
    WORDS_PAST_STRETCHES = 3 /* loaded too: for the first bit, and for the last symbol and the distance after it */
};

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

/* A literal, or a length with its distance. */
struct symbol {
    uint bits, entry;
    uint distance_bits, last_entry; /* the distance's entry, or else the first again */
    uint end;
};

INLINE struct symbol read_symbol(const struct stretch *stretch, uint at)
{
    struct symbol symbol = { .bits = peek_stretch(stretch, at) };
    symbol.last_entry = symbol.entry = look_up_literal(stretch->codes, symbol.bits);
    symbol.end = at + entry_bits(symbol.entry);
    if (symbol.entry & ENTRY_MATCH) {
        symbol.distance_bits = peek_stretch(stretch, symbol.end);
        symbol.last_entry = look_up_distance(stretch->codes, symbol.distance_bits);
        symbol.end += entry_bits(symbol.last_entry);
    }
    return symbol;
}

/* Counts the symbol. With `writes`, which is a constant, it also stores it, at the counts that the tally had. */
INLINE void take_symbol(struct symbol symbol, struct tally *tally, bool writes, struct span_scratch scratch)
{
    bool is_match = symbol.entry & ENTRY_MATCH;
    uint value = entry_value(symbol.entry, symbol.bits);
    tally->size += is_match ? value : 1;
    struct lz_sequence sequence = { tally->size, tally->literals,
                                    entry_value(symbol.last_entry, symbol.distance_bits) };
    if (writes && is_match)
        scratch.records[tally->sequences] = lz_pack(sequence);
    if (writes && !is_match)
        scratch.literals[tally->literals] = value;
    tally->sequences += is_match;
    tally->literals += !is_match;
}

/* Bits past the limit change nothing, since a code that ends within it is the same code whatever follows. */
INLINE struct stretch_end walk_stretch(const struct stretch *stretch, uint at, struct tally *tally, bool writes,
                                       struct span_scratch scratch)
{
    struct symbol symbol = { 0 };
    while (at < stretch->end) {
        symbol = read_symbol(stretch, at);
        if (symbol.end > stretch->limit || symbol.last_entry & ENTRY_STOP)
            break;
        take_symbol(symbol, tally, writes, scratch);
        at = symbol.end;
    }

    if (at >= stretch->end)
        return (struct stretch_end){ at, NO_STOP };
    uint stop = symbol.end > stretch->limit ? THAW_E_TRUNCATED : entry_base(symbol.last_entry);
    return (struct stretch_end){ stop == THAW_OK ? symbol.end : at, stop };
}

/* Where most codes have a common length, a parse that starts at a wrong bit stays out of step for many stretches. But
 * the true parse then nearly always enters a stretch within that many bits, so a lane can try each such entry.
 *
 * The map has a byte for each entry: 1 plus the bits by which it passed the stretch's end, or 0 if it stopped. */
INLINE ulong map_exits(const struct stretch *stretch, uint start, uint entries)
{
    ulong map = 0;
#pragma unroll 1
    for (uint entry = 0; entry < entries; entry++) {
        struct tally tally = { 0, 0, 0 };
        struct stretch_end end = walk_stretch(stretch, start + entry, &tally, false, (struct span_scratch){ 0, 0 });
        map |= (ulong)(end.stop == NO_STOP ? end.at - stretch->end + 1 : 0) << 8 * entry;
    }
    return map;
}

INLINE uint look_up_exit(ulong map, uint entry)
{
    return entry < sizeof map ? map >> 8 * entry & 0xFF : 0;
}

#endif
