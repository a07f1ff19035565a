/* Checks that a program decodes a known sample on every path, before it gets a client's work. */
#ifndef THAW_TRIAL_H
#define THAW_TRIAL_H

#include "daemon/device/run/device.h"

/* Builds the program if need be, and decodes a sample in each of its formats. Other batches may be running, except for
 * the core program: there, where the settings leave it open, it also times both ways of storing literals and keeps the
 * faster. On a GPU it chooses the transfer method too. Returns NULL, or a static string that says what went wrong. */
const char *device_try_program(struct device *device, enum program_id program);

static inline const char *device_try_out(struct device *device)
{
    return device_try_program(device, PROGRAM_CORE);
}

#endif
