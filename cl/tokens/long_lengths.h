/* In LZ4 and BloscLZ, the largest length that a tag holds goes on in further bytes, up to the first that is not 255. */
#ifndef THAW_CL_TOKENS_LONG_LENGTHS_H
#define THAW_CL_TOKENS_LONG_LENGTHS_H

#include "cl/common/kernel.h"

enum {
    LENGTH_GOES_ON = 255,
    MOST_LENGTH_BYTES = 40, /* in a tile */
    LINE_BYTES = 4 * sizeof(uint4),
    LONGEST_LENGTH = 0x7FFFFFFF
};

/* Lanes also read where no token starts, so a long run of 255 has to cost them little: it counts as leaving the tile.
 */
INLINE uint read_length(local const uchar *tile, uint *at, uint length, uint value, uint largest_in_tag)
{
    if (value < largest_in_tag)
        return value;
    uint more = LENGTH_GOES_ON;
    for (uint end = min(*at + MOST_LENGTH_BYTES, length); more == LENGTH_GOES_ON && *at < end; value += more)
        more = tile[(*at)++];
    *at = more == LENGTH_GOES_ON ? length : *at;
    return value;
}

INLINE bool is_all_ones(global const uint4 *line)
{
    uint4 all_of = line[0] & line[1] & line[2] & line[3];
    return (all_of.x & all_of.y & all_of.z & all_of.w) == ~0u;
}

/* A length can take megabytes, so it is passed a line at a time where that is possible. */
INLINE uint length_bytes_at_once(global const uchar *arena, uint at, uint end)
{
    return at % LINE_BYTES == 0 && end - at >= LINE_BYTES && is_all_ones(IN_ARENA(const uint4, at)) ? LINE_BYTES : 1;
}

#endif
