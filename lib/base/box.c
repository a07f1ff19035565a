#include "lib/base/box.h"

#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>

/* A transpose reads this many lines of the cache at a time. Strides are often powers of two, so that all of those
 * lines compete for one set. */
#define STRIP 8

/* The processor foresees the next line within a row, but not the next row. That matters for rows up to this size. */
#define LONGEST_PREFETCHED_ROW KIB
#define ROWS_AHEAD 8
#define SOURCE_AHEAD (4 * KIB) /* nor the next page of the source, which a device has written and no cache holds */

uint64_t box_bytes(const struct box *box)
{
    uint64_t bytes = box->row;
    for (uint32_t i = 0; i < box->rank; i++)
        bytes *= box->axes[i].count;
    return bytes;
}

bool box_axes_nest(const struct box *box)
{
    uint64_t extent = box->row;
    for (const struct axis *axis = box->axes; axis < box->axes + box->rank; axis++) {
        if (axis->to < extent)
            return false;
        extent += axis->to * (axis->count - 1);
    }
    return true;
}

void box_simplify(struct box *box)
{
    uint32_t rank = 0;
    for (uint32_t i = 0; i < box->rank; i++) {
        struct axis axis = box->axes[i], *inner = rank > 0 ? &box->axes[rank - 1] : NULL;
        if (!inner && axis.to == box->row && axis.from == (int64_t)box->row)
            box->row *= axis.count;
        else if (inner && axis.to == inner->to * inner->count && axis.from == (int64_t)inner->from * inner->count)
            inner->count *= axis.count;
        else
            box->axes[rank++] = axis;
    }
    box->rank = rank;
}

static void visit_along(const struct axis *axes, uint32_t rank, int64_t from, uint64_t to, row_visitor *visit,
                        void *context)
{
    uint32_t indexes[THAW_MOST_AXES] = { 0 };
    for (;;) {
        visit(context, from, to);
        uint32_t i = 0;
        for (; i < rank && ++indexes[i] == axes[i].count; i++) {
            indexes[i] = 0;
            from -= (int64_t)axes[i].from * (axes[i].count - 1);
            to -= axes[i].to * (axes[i].count - 1);
        }
        if (i == rank)
            return;
        from += axes[i].from;
        to += axes[i].to;
    }
}

void box_visit_rows(const struct box *box, row_visitor *visit, void *context)
{
    visit_along(box->axes, box->rank, 0, 0, visit, context);
}

/* The two axes that the innermost loops take. */
struct plane {
    const uint8_t *from;
    uint8_t *to;
    uint32_t row, strip;
    struct axis inner, outer;
};

static inline __attribute__((always_inline)) void copy_plane_of(struct plane plane, size_t row)
{
    for (uint32_t first = 0; first < plane.inner.count; first += plane.strip) {
        uint32_t count = (uint32_t)min_u64(plane.strip, plane.inner.count - first);
        for (uint32_t j = 0; j < plane.outer.count; j++) {
            const uint8_t *from = plane.from + (int64_t)plane.outer.from * j + (int64_t)plane.inner.from * first;
            uint8_t *to = plane.to + plane.outer.to * j + plane.inner.to * first;
            for (uint32_t i = 0; i < count; i++)
                memcpy(to + plane.inner.to * i, from + (int64_t)plane.inner.from * i, row);
        }
    }
}

static void copy_plane_with_foresight(struct plane plane)
{
    for (uint32_t j = 0; j < plane.outer.count; j++) {
        for (uint32_t i = 0; i < plane.inner.count; i++) {
            const uint8_t *from = plane.from + (int64_t)plane.outer.from * j + (int64_t)plane.inner.from * i;
            uint8_t *to = plane.to + plane.outer.to * j + plane.inner.to * i;
            const uint8_t *later = plane.inner.count - i > ROWS_AHEAD ? to + ROWS_AHEAD * plane.inner.to : to;
            for (uint32_t at = 0; at < plane.row; at += CACHE_LINE) {
                __builtin_prefetch(from + at + SOURCE_AHEAD, 0, 2);
                __builtin_prefetch(later + at, 1);
            }
            memcpy(to, from, plane.row);
        }
    }
}

/* Rows of the usual elements' sizes become one load and one store. */
static void copy_plane(void *context, int64_t from, uint64_t to)
{
    struct plane plane = *(const struct plane *)context;
    plane.from += from;
    plane.to += to;
    switch (plane.row) {
    case 1:
        copy_plane_of(plane, 1);
        break;
    case 2:
        copy_plane_of(plane, 2);
        break;
    case 4:
        copy_plane_of(plane, 4);
        break;
    case 8:
        copy_plane_of(plane, 8);
        break;
    default:
        if (plane.row >= CACHE_LINE && plane.row <= LONGEST_PREFETCHED_ROW && plane.strip == plane.inner.count)
            copy_plane_with_foresight(plane);
        else
            copy_plane_of(plane, plane.row);
    }
}

void box_copy(const struct box *box, const uint8_t *from, uint8_t *to)
{
    struct plane plane = { from, to, box->row, .inner.count = 1, .outer.count = 1 };
    struct axis rest[THAW_MOST_AXES];
    uint32_t rest_count = 0, closest = 1;
    for (uint32_t i = 2; i < box->rank; i++)
        closest = abs(box->axes[i].from) < abs(box->axes[closest].from) ? i : closest;
    for (uint32_t i = 0; i < box->rank; i++)
        *(i == 0 ? &plane.inner : i == closest ? &plane.outer : &rest[rest_count++]) = box->axes[i];
    bool transposes = plane.outer.from != 0 && abs(plane.outer.from) < abs(plane.inner.from);
    plane.strip = transposes ? STRIP : plane.inner.count;
    visit_along(rest, rest_count, 0, 0, copy_plane, &plane);
}
