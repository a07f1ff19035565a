/* A display's watchdog resets a GPU whose kernel runs too long. Kernels bound what one group does, and no group waits
 * for another, so a dispatch of very many groups is launched in parts. */
#ifndef THAW_DEVICE_PARTS_H
#define THAW_DEVICE_PARTS_H

#include "daemon/device/discovery.h"

/* For a dispatch of this many groups. The last part may have fewer. */
uint32_t groups_in_a_part(const struct device_info *info, enum kernel_id kernel, uint32_t groups);

#endif
