/* A box is a set of bytes that is copied with strides: rows, repeated along any number of axes. */
#ifndef THAW_BOX_H
#define THAW_BOX_H

#include <stdbool.h>
#include <stdint.h>
#include <thaw/constants.h>

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define box_bytes(box) thawlib_box_bytes(box)
#define box_axes_nest thawlib_box_axes_nest
#define box_simplify thawlib_box_simplify
#define box_visit_rows thawlib_box_visit_rows
#define box_copy thawlib_box_copy

struct axis {
    uint32_t count; /* at least 2 */
    int32_t from;   /* the strides, in bytes */
    uint64_t to;
};

/* Axes go from the innermost out, and each one's `to` steps over all that lies inside it. So no byte is written twice,
 * and the first row goes to the lowest address. */
struct box {
    uint32_t row; /* bytes that lie together on both sides */
    uint32_t rank;
    struct axis axes[THAW_MOST_AXES];
};

uint64_t box_bytes(const struct box *box);

/* Whether each axis does step over all that lies inside it. */
bool box_axes_nest(const struct box *box);

/* Joins the axes that only continue the row, or the axis inside them, on both sides. */
void box_simplify(struct box *box);

/* Calls `visit` with the offsets of each row, in the order of their `to`. */
typedef void row_visitor(void *context, int64_t from, uint64_t to);
void box_visit_rows(const struct box *box, row_visitor *visit, void *context);

/* Both pointers are those of the first row. */
void box_copy(const struct box *box, const uint8_t *from, uint8_t *to);

#endif
