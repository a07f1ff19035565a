/* Chooses how a device's transfers reach regions. The method that should suit its driver best is tried on a region of
 * the daemon's own. Staging takes its place if it gives wrong bytes, takes device memory or is clearly slower. */
#ifndef THAW_TRANSFER_TRIAL_H
#define THAW_TRANSFER_TRIAL_H

#include "daemon/device/run/executor.h"

/* No batch may be running. Returns NULL, or a static string that says what went wrong. */
const char *choose_transfer_method(struct executor *executor);

#endif
