#ifndef THAW_BENCH_LINK_H
#define THAW_BENCH_LINK_H

#include "daemon/device/run/device.h"

/* The best rate of a large read from the device into pinned memory: the limit for output in shared memory. */
double link_gb_per_second(const struct device *device);

/* The best rate of a large copy within the device's memory, counting the bytes read and the bytes written. */
double copy_gb_per_second(const struct device *device);

#endif
