/* The best OpenCL device, and one batch that a test takes through it a dispatch at a time. */
#ifndef THAW_TEST_DEVICE_RIG_H
#define THAW_TEST_DEVICE_RIG_H

#include "daemon/device/run/executor.h"
#include "tests/support/frames.h"

enum {
    RIG_ITEMS = 2048,
    RIG_FILLER = 0xDB
};

struct rig {
    struct service_settings settings;
    struct metrics metrics;
    struct device *device;
    struct executor *executor;
    struct batch *batch;
    struct request request;
    struct item items[RIG_ITEMS];
    uint32_t item_count;
};

uint64_t number_from(const char *variable, uint64_t otherwise);

/* Sets the cache that thawd uses, so that all tests share built programs; and the shapes that THAW_TEST_GROUP_SIZE and
 * THAW_TEST_LOCAL_MEMORY ask for, unless the test has chosen its own. */
void adapt_settings(struct service_settings *settings);

/* For a cmocka group, whose state is the rig. */
int rig_open(void **state);
int rig_close(void **state);

void rig_begin(struct rig *rig, enum execution_path path);

/* Plans the input's first slice. The input outlasts the batch. */
struct slice *rig_add(struct rig *rig, struct sample input, uint64_t room);

/* Seals the batch, fills in its late tables, and then calls rig_upload. */
void rig_seal(struct rig *rig);

/* Starts a new generation. The rest of the arena stays as it is. */
void rig_upload(struct rig *rig);

/* Fills the arena with other bytes and uploads again, so that no earlier result can stand in for a new one. */
void rig_spoil_arena(struct rig *rig);

uint32_t rig_find_dispatch(const struct rig *rig, enum kernel_id kernel);
void rig_dispatch(struct rig *rig, uint32_t first, uint32_t end);

/* From a spoilt arena, up to and with the kernel's first dispatch; or with KERNEL_NONE, all of them. */
void rig_run_through(struct rig *rig, enum kernel_id kernel);

/* Reads the reports, and gives the slice its outcome. */
void rig_settle(struct rig *rig, struct slice *slice);

const struct buffer *rig_buffer(const struct rig *rig, const char *name);

/* The buffer's bytes, which the caller frees. */
void *rig_read(struct rig *rig, const struct buffer *buffer);

#endif
