/* Orders a plan's buffers or runs. They come in tens of thousands and their keys are small, so it counts where qsort
 * would compare: that saves a third of the time of planning a large graph. */
#ifndef THAW_PLAN_SORT_H
#define THAW_PLAN_SORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct keyed {
    uint32_t major, minor, index;
};

/* By major key, then by minor; equals keep their order. It takes memory for each value up to the largest key, and
 * gives false without that. */
bool sort_keyed(struct keyed *all, size_t count);

#endif
