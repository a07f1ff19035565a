/* Expanding and chasing whole elements, which takes a cell for each of them and not for each byte. */
#include "cl/lz/chase.h"

KERNEL(openzl_expand_elements, LZ_LANES)
{
    LOCAL_POINTER(struct tile_memory, memory);
    expand_span(arena, resident, THIS_RUN(struct expand_run), generation, memory, true);
}

KERNEL(openzl_chase_elements, WIDE_LANES)
{
    local uint unfinished;
    chase_tile(arena, THIS_RUN(struct chase_run), generation, &unfinished, true);
}
