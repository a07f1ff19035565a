/* Expanding and chasing bytes. */
#include "cl/lz/chase.h"

KERNEL(lz_expand, LZ_LANES)
{
    LOCAL_POINTER(struct tile_memory, memory);
    expand_span(arena, resident, THIS_RUN(struct expand_run), generation, memory, false);
}

KERNEL(lz_chase, WIDE_LANES)
{
    local uint unfinished;
    chase_tile(arena, THIS_RUN(struct chase_run), generation, &unfinished, false);
}
