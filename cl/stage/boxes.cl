/* Strided copies. Neighbouring lanes take units that are neighbours in the target, so stores always coalesce. */
#include "cl/stage/run.h"

/* `from` has any alignment. */
INLINE void copy_unit(global uchar *arena, uint from, global uchar *to, uint unit)
{
    if (unit == QUAD_BYTES)
        *(global uint4 *)to = load_quad(arena, from);
    else
        store_number(to, 0, 0, unit, load_number(arena, from, 0, unit));
}

struct assemble_run {
    struct run_head head; /* an element is a unit */
    uint axes, chunk;
    uint assemblies;
    struct receipt receipt;
    uint from, to, first_axis, rank, unit, units_per_row;
};

/* Copies a chunk's box to its place in an assembly. */
KERNEL(stage_assemble, WIDE_LANES)
{
    struct assemble_run run = THIS_RUN(struct assemble_run);
    global const struct assembled_axis *axes = IN_ARENA(const struct assembled_axis, run.axes) + run.first_axis;
    uint first = GROUP_IN(run) * BOX_TILE, end = first + min(run.head.elements - first, (uint)BOX_TILE);
    for (uint index = first + LANE; index < end; index += WIDE_LANES) {
        uint rest = index / run.units_per_row, from = index % run.units_per_row * run.unit, to = from;
        for (uint i = 0; i < run.rank; i++) {
            uint steps = rest % axes[i].count;
            rest /= axes[i].count;
            from += steps * axes[i].from;
            to += steps * axes[i].to;
        }
        copy_unit(arena, run.chunk + run.from + from, arena + (run.assemblies + run.to + to), run.unit);
    }
    WRITE_RECEIPT(run, BOX_TILE);
}

/* Delivery into a client's device memory. Only the boxes' bytes are written. */
kernel __attribute__((reqd_work_group_size(WIDE_LANES, 1, 1))) void
stage_scatter(global uchar *arena, global uchar *target, struct scattered_boxes boxes)
{
    uint tiles = (boxes.units_per_box - 1) / BOX_TILE + 1, box = GROUP / tiles;
    uint first = GROUP % tiles * BOX_TILE, end = first + min(boxes.units_per_box - first, (uint)BOX_TILE);
    for (uint index = first + LANE; index < end; index += WIDE_LANES) {
        uint rest = index / boxes.units_per_row;
        ulong to = boxes.to[box] + index % boxes.units_per_row * boxes.unit;
        for (uint i = 0; i < boxes.rank; i++) {
            to += rest % boxes.counts[i] * boxes.strides[i];
            rest /= boxes.counts[i];
        }
        copy_unit(arena, boxes.from[box] + index * boxes.unit, target + to, boxes.unit);
    }
}
