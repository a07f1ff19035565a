/* Bytes from before a frame's part: its history, and before that its dictionary. */
#ifndef THAW_CL_LZ_RESIDENT_H
#define THAW_CL_LZ_RESIDENT_H

#include "cl/lz/records.h"

INLINE uint resident_offset(global const uint *pages, uint first_page, uint index)
{
    return pages[first_page + (index >> LZ_PAGE_BITS)] << LZ_PAGE_BITS | (index & ((1u << LZ_PAGE_BITS) - 1));
}

/* `back` is 1 for the last byte before the part. */
INLINE uint offset_before_frame(global const uint *pages, global const struct lz_frame *frame, uint back)
{
    if (back > frame->history.size)
        return resident_offset(pages, frame->dictionary.first_page,
                               frame->dictionary.size - (back - frame->history.size));
    uint wrap = back > frame->history_head ? frame->history_capacity : 0;
    return resident_offset(pages, frame->history.first_page, frame->history_head + wrap - back);
}

#endif
