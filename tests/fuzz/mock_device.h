/* Takes items through planning, settling and completing as a device does, but runs no kernel: the reports are the
 * fuzzer's. It aborts where a plan would make a real device touch memory that is not the item's. */
#ifndef THAW_FUZZ_MOCK_DEVICE_H
#define THAW_FUZZ_MOCK_DEVICE_H

#include "daemon/formats/batch.h"
#include "tests/fuzz/fuzz.h"

enum {
    MOST_ITEMS = 2
};

struct mock_device {
    struct service_settings settings;
    struct bytes answers; /* the reports' bytes, in order; after them come zeros, which are verdicts of success */
    bool resident_is_full;
    unsigned batches_left; /* before it cancels the items, so that no input is slow */
    unsigned dispatches;   /* so far */
};

/* Returns when all the items have finished. Their states are the caller's to release. */
void mock_device_run(struct mock_device *device, struct item *items, unsigned count);

#endif
