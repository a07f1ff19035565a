#include "daemon/plan/assembly.h"

#include "cl/common/shared.h"
#include "lib/base/bytes.h"

#include <string.h>

static void copy_box(struct box *to, const struct box *from)
{
    memcpy(to, from, offsetof(struct box, axes) + from->rank * sizeof *from->axes);
}

static void pack(struct box *box)
{
    uint64_t packed = box->row;
    for (uint32_t i = 0; i < box->rank; i++) {
        box->axes[i].from = (int32_t)packed;
        packed *= box->axes[i].count;
    }
    box_simplify(box);
}

void assembly_begin(struct assembly *assembly, struct memory *memory, uint8_t *to, const struct box *box)
{
    assembly->memory = memory;
    assembly->to = to;
    assembly->size = (uint32_t)box_bytes(box);
    assembly->member_count = 1;
    copy_box(&assembly->box, box);
    pack(&assembly->box);
}

/* Takes the box's next axis if it has this stride. A box without such an axis is one step long there. */
static uint32_t count_along(const struct box *box, uint32_t *next, uint64_t stride)
{
    return *next < box->rank && box->axes[*next].to == stride ? box->axes[(*next)++].count : 1;
}

/* The two must be alike but for the row or one axis, along which the second starts where the first ends. */
static bool join(const struct box *first, const struct box *second, uint64_t distance, struct box *joined)
{
    bool touches = distance == first->row;
    if (!touches && first->row != second->row)
        return false;
    joined->row = first->row + (touches ? second->row : 0);
    joined->rank = 0;
    for (uint32_t i = 0, j = 0; i < first->rank || j < second->rank;) {
        uint64_t stride = min_u64(i < first->rank ? first->axes[i].to : UINT64_MAX,
                                  j < second->rank ? second->axes[j].to : UINT64_MAX);
        uint32_t count = count_along(first, &i, stride), other = count_along(second, &j, stride);
        bool touches_here = !touches && distance == count * stride;
        if (!touches_here && count != other)
            return false;
        touches |= touches_here;
        joined->axes[joined->rank++] = (struct axis){ .count = count + (touches_here ? other : 0), .to = stride };
    }
    return touches && box_axes_nest(joined);
}

bool assembly_absorb(struct assembly *assembly, const struct assembly *next)
{
    struct box joined;
    if (next->size > INT32_MAX - assembly->size ||
        !join(&assembly->box, &next->box, (uint64_t)(next->to - assembly->to), &joined))
        return false;
    pack(&joined);
    copy_box(&assembly->box, &joined);
    assembly->size += next->size;
    assembly->member_count += next->member_count;
    return true;
}

uint32_t assembly_offset_of(const struct assembly *assembly, const uint8_t *byte)
{
    uint64_t distance = (uint64_t)(byte - assembly->to), offset = 0;
    for (uint32_t i = assembly->box.rank; i-- > 0;) {
        offset += distance / assembly->box.axes[i].to * (uint64_t)assembly->box.axes[i].from;
        distance %= assembly->box.axes[i].to;
    }
    return (uint32_t)(offset + distance);
}

uint32_t box_unit(const struct box *box, uint64_t first)
{
    uint64_t places = QUAD_BYTES | box->row | first;
    for (uint32_t i = 0; i < box->rank; i++)
        places |= box->axes[i].to;
    return (uint32_t)(places & -places);
}
