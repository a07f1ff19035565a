/* Counts of values by size, as Prometheus wants them. Any thread may add to one. */
#ifndef THAW_HISTOGRAM_H
#define THAW_HISTOGRAM_H

#include <stdatomic.h>
#include <stdint.h>

enum {
    MAX_BOUNDS = 19
};

struct histogram {
    const uint64_t *bounds;                  /* rising, and ended by 0 */
    _Atomic uint64_t counts[MAX_BOUNDS + 1]; /* above the bound before, and up to this one; the last has no end */
    _Atomic double sum;
};

static inline void histogram_add(struct histogram *histogram, uint64_t value, uint64_t times)
{
    unsigned i = 0;
    while (histogram->bounds[i] != 0 && value > histogram->bounds[i])
        i++;
    histogram->counts[i] += times;
    double sum = histogram->sum;
    while (!atomic_compare_exchange_weak(&histogram->sum, &sum, sum + (double)value * (double)times))
        continue;
}

#endif
