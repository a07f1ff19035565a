/* A device's first work: known answers on every path, before it gets a client's. */
#ifndef THAW_TRIAL_H
#define THAW_TRIAL_H

#include "daemon/device/device.h"

/* Where the settings leave it open, also times both ways of storing literals and keeps the faster.
 * Returns NULL, or a static string that says what went wrong. */
const char *device_try_out(struct device *device);

#endif
