/* BloscLZ's kernels, which are built when a batch first needs one of them. */
#include "cl/blosclz/tokens.h"
#include "cl/tokens/parse.h"
#include "cl/tokens/place.h"

KERNEL(blosclz_parse, TOKEN_LANES)
{
    LOCAL_POINTER(struct parse_memory, memory);
    parse_block(arena, THIS_RUN(struct parse_run), generation, memory);
}

KERNEL(blosclz_place, NARROW_LANES)
{
    local struct extent extents[NARROW_LANES];
    place_slice(arena, THIS_RUN(struct place_run), generation, extents);
}
