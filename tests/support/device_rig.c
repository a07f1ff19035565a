#include "tests/support/device_rig.h"

#include "daemon/base/log.h"
#include "daemon/device/fleet/discovery.h"
#include "daemon/device/run/transfer.h"
#include "tests/support/check.h"

#include <limits.h>
#include <stdio.h>

uint64_t number_from(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 0) : otherwise;
}

static const char *shared_program_cache(void)
{
    static char path[PATH_MAX];
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (!cache && !home)
        return NULL;
    snprintf(path, sizeof path, "%s/%s", cache ? cache : home, cache ? "thaw" : ".cache/thaw");
    return path;
}

void adapt_settings(struct service_settings *settings)
{
    settings->cache_directory = shared_program_cache();
    if (!settings->group_size)
        settings->group_size = (unsigned)number_from("THAW_TEST_GROUP_SIZE", 0);
    if (!settings->local_memory)
        settings->local_memory = number_from("THAW_TEST_LOCAL_MEMORY", 0);
}

int rig_open(void **state)
{
    static struct device_info found[MAX_FOUND];
    struct rig *rig = *state = zeroed(1, sizeof *rig);
    struct tuning tuning;
    const char *error = NULL;
    log_set_level(LOG_LEVEL_WARNING);
    adapt_settings(&rig->settings);
    metrics_init(&rig->metrics);
    assert_int_not_equal(discover_devices(found), 0);
    print_message("device: %s\n", found->name);
    assert_true(tuning_choose(found->limits, &rig->settings, &tuning));
    rig->device = device_open(found, &tuning, &rig->settings, &rig->metrics, &error);
    if (!rig->device)
        fail_msg("%s", error);
    rig->executor = executor_new(rig->device);
    rig->batch = batch_new();
    return rig->executor && rig->batch ? 0 : -1;
}

static void release_items(struct rig *rig)
{
    while (rig->item_count > 0) {
        struct decoder_state *state = rig->items[--rig->item_count].state;
        if (state)
            state_release(state);
    }
}

int rig_close(void **state)
{
    struct rig *rig = *state;
    release_items(rig);
    batch_free(rig->batch);
    executor_free(rig->executor);
    if (rig->device)
        device_close(rig->device);
    assert_int_equal(rig->metrics.device_memory, 0);
    metrics_destroy(&rig->metrics);
    free(rig);
    return 0;
}

void rig_begin(struct rig *rig, enum execution_path path)
{
    release_items(rig);
    batch_begin(rig->batch, &(struct service_settings){ .execution = path }, 256 * MIB);
}

struct slice *rig_add(struct rig *rig, struct sample input, uint64_t room)
{
    assert_in_range(rig->item_count, 0, RIG_ITEMS - 1);
    struct item *item = &rig->items[rig->item_count++];
    *item = (struct item){
        .request = &rig->request, .input = input.data, .input_size = input.size, .room = room, .max_window = MAX_WINDOW
    };
    struct slice *slice = batch_add(rig->batch, item);
    assert_non_null(slice);
    assert_int_equal(slice->status, THAW_OK);
    return slice;
}

void rig_seal(struct rig *rig)
{
    struct batch *batch = rig->batch;
    assert_int_equal(batch_seal(batch, rig->device->shapes), THAW_OK);
    for (struct slice *slice = batch->slices.at; slice < batch->slices.at + batch->slices.count; slice++)
        assert_int_equal(slice_resume(batch->planners[slice->format], slice, &rig->device->resident.residency),
                         THAW_OK);
    rig_upload(rig);
}

void rig_upload(struct rig *rig)
{
    executor_begin(rig->executor, rig->batch);
    transfer_upload(rig->executor, rig->batch, false);
    transfer_upload(rig->executor, rig->batch, true);
    assert_int_equal(executor_wait(rig->executor), THAW_OK);
}

void rig_spoil_arena(struct rig *rig)
{
    const uint8_t filler = RIG_FILLER;
    assert_int_equal(clEnqueueFillBuffer(rig->executor->queue, rig->executor->arena, &filler, 1, 0,
                                         rig->batch->binding.arena_size, 0, NULL, NULL),
                     CL_SUCCESS);
    rig_upload(rig);
}

uint32_t rig_find_dispatch(const struct rig *rig, enum kernel_id kernel)
{
    const struct binding *binding = &rig->batch->binding;
    uint32_t index = 0;
    while (index < binding->dispatches.count && binding->dispatches.at[index].kernel != kernel)
        index++;
    assert_int_not_equal(index, binding->dispatches.count);
    return index;
}

void rig_dispatch(struct rig *rig, uint32_t first, uint32_t end)
{
    executor_dispatch(rig->executor, rig->batch, first, end, resident_hold(&rig->device->resident));
    enum thaw_status status = executor_wait(rig->executor);
    resident_let_go(&rig->device->resident);
    assert_int_equal(status, THAW_OK);
}

void rig_run_through(struct rig *rig, enum kernel_id kernel)
{
    rig_spoil_arena(rig);
    rig_dispatch(rig, 0,
                 kernel == KERNEL_NONE ? rig->batch->binding.dispatches.count : rig_find_dispatch(rig, kernel) + 1);
}

void rig_settle(struct rig *rig, struct slice *slice)
{
    struct host_checks checks = { 0 };
    transfer_read_reports(rig->executor, rig->batch);
    assert_int_equal(executor_wait(rig->executor), THAW_OK);
    slice_settle(rig->batch->planners[slice->format], slice, rig->executor->generation, &checks);
    free(checks.list.at);
}

const struct buffer *rig_buffer(const struct rig *rig, const char *name)
{
    const struct plan *plan = &rig->batch->plan;
    for (uint32_t i = 0; i < plan->buffers.count; i++)
        if (strcmp(plan->buffers.at[i].name, name) == 0)
            return &plan->buffers.at[i];
    fail_msg("the plan has no buffer named %s", name);
    abort();
}

void *rig_read(struct rig *rig, const struct buffer *buffer)
{
    struct range range = { .size = (uint32_t)shape_bytes(buffer->shape) };
    range.host = zeroed(range.size, 1);
    transfer_download(rig->executor, buffer->offset, &range, 1);
    assert_int_equal(executor_wait(rig->executor), THAW_OK);
    return range.host;
}
