/* Why a GPU that the machine has is not among its OpenCL devices. */
#ifndef THAW_DIAGNOSIS_H
#define THAW_DIAGNOSIS_H

#include "daemon/device/fleet/discovery.h"

/* Appends {cause, fix} objects. `root` goes before /dev, /sys and /etc; it is "" for the machine's own.
 * `vendors` is the ICD loader's folder, or NULL for its default. */
void diagnose_devices(const char *root, const char *vendors, const struct device_info *found, unsigned count,
                      json_t *problems);

void add_problem(json_t *problems, json_t *cause, json_t *fix);

#endif
