#ifndef THAW_BENCH_LINK_H
#define THAW_BENCH_LINK_H

#include "daemon/device/run/device.h"

/* Transfers shaped like those of some work, with nothing decoded. All zero is one large read. */
struct traffic {
    size_t download; /* the size of each */
    size_t gap;      /* not 0: on the host after each, and then they go in pairs, as scattered outputs do */
    size_t upload;   /* not 0: a third as many bytes go the other way meanwhile, in pieces of this size */
};

/* The best rate of reads from the device into pinned memory: the limit for output in shared memory. */
double link_gb_per_second(const struct device *device, struct traffic traffic);

/* The best rate of a large copy within the device's memory, counting the bytes read and the bytes written. */
double copy_gb_per_second(const struct device *device);

#endif
