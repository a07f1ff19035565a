#include "daemon/device/device.h"

#include "daemon/base/log.h"
#include "daemon/device/program.h"
#include "daemon/formats/batch.h"
#include "daemon/plan/shape.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>

#define DEFAULT_MEMORY (4 * GIB)
#define GPU_BATCHES 8 /* so that the link stays busy while the others are planned and decoded */
#define CPU_BATCHES 2

/* The second keeps the link busy while the host notices that the first is done. */
#define UPLOADS_AT_ONCE 2
#define DOWNLOADS_AT_ONCE 2

/* Parts of the budget. Resident memory can always have all but one quarter, whatever batch asks for it; and arenas
 * leave it a sixteenth from the start, so that its first steps disturb none of them. */
#define QUARTERS 4
#define SIXTEENTHS 16

#define TIDYING_INTERVAL_NS (SECOND / 2)

struct device *device_new(const struct device_info *info, const struct tuning *tuning,
                          const struct service_settings *settings, struct metrics *metrics)
{
    struct device *device = malloc(sizeof *device);
    if (!device)
        return NULL;
    *device = (struct device){
        .info = *info,
        .settings = settings,
        .metrics = metrics,
        .literal_store = settings->literal_store == LITERAL_STORE_AUTO ? LITERAL_STORE_PACKED : settings->literal_store,
        .batches_in_flight = settings->batches_in_flight,
        .memory_budget = settings->device_memory ? min_u64(settings->device_memory, info->memory)
                                                 : min_u64(DEFAULT_MEMORY, info->memory / 4),
        .building = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .driver = PTHREAD_MUTEX_INITIALIZER,
    };
    if (device->batches_in_flight == 0)
        device->batches_in_flight = device_is_cpu(device) ? CPU_BATCHES : GPU_BATCHES;
    tuning_build_options(tuning, device->options, sizeof device->options);
    tuning_launch_shapes(tuning, device->shapes);
    gate_init(&device->uploads, UPLOADS_AT_ONCE);
    gate_init(&device->downloads, DOWNLOADS_AT_ONCE);
    turns_init(&device->turns);
    wrappers_init(&device->wrappers);

    uint64_t most_resident = device->memory_budget / QUARTERS * (QUARTERS - 1);
    resident_init(&device->resident, device, min_u64(min_u64(most_resident, info->largest_buffer), LARGEST_BUFFER));
    ledger_init(&device->ledger, max_u64(device->memory_budget, most_resident + SMALLEST_ARENA), &device->turns,
                metrics);
    return device;
}

const char *device_connect(struct device *device)
{
    device->has_failed = false;
    if (!device->info.little_endian)
        return "it is big-endian";
    device->context = clCreateContext(NULL, 1, &device->info.id, NULL, NULL, NULL);
    if (!device->context)
        return "the driver gives no context";
    device->side_queue = clCreateCommandQueue(device->context, device->info.id, 0, NULL);
    if (!device->side_queue)
        return "it gives no command queue";
    device->finished_event = clCreateUserEvent(device->context, NULL);
    if (!device->finished_event || clSetUserEventStatus(device->finished_event, CL_COMPLETE) != CL_SUCCESS)
        return "it gives no event";
    return device_program(device, PROGRAM_CORE) ? NULL : BUILD_FAILURE;
}

void device_disconnect(struct device *device)
{
    turns_take_floor(&device->turns, NULL, 0, false);
    resident_forget(&device->resident);
    turns_leave_floor(&device->turns);
    ledger_trim(&device->ledger, NO_DEADLINE);
    wrappers_forget(&device->wrappers);
    for (enum program_id id = 0; id < PROGRAM_COUNT; id++)
        device_drop_program(device, id);
    if (device->finished_event)
        clReleaseEvent(device->finished_event);
    if (device->side_queue)
        clReleaseCommandQueue(device->side_queue);
    if (device->context)
        clReleaseContext(device->context);
    device->finished_event = NULL;
    device->side_queue = NULL;
    device->context = NULL;
}

struct device *device_open(const struct device_info *info, const struct tuning *tuning,
                           const struct service_settings *settings, struct metrics *metrics, const char **error)
{
    struct device *device = device_new(info, tuning, settings, metrics);
    *error = device ? device_connect(device) : "out of memory";
    if (!*error)
        return device;
    device_close(device);
    return NULL;
}

void device_close(struct device *device)
{
    if (!device)
        return;
    device_disconnect(device);
    resident_destroy(&device->resident);
    free(device);
}

bool device_enter(struct device *device)
{
    pthread_mutex_lock(&device->lock);
    bool takes_work = device->ready_formats && !device->has_failed;
    device->entered += takes_work;
    pthread_mutex_unlock(&device->lock);
    return takes_work;
}

void device_leave(struct device *device)
{
    pthread_mutex_lock(&device->lock);
    if (--device->entered == 0 && device->has_failed)
        pthread_cond_broadcast(&device->changed);
    pthread_mutex_unlock(&device->lock);
}

void device_fail(struct device *device)
{
    pthread_mutex_lock(&device->lock);
    device->has_failed = true;
    device->ready_formats = 0;
    pthread_cond_broadcast(&device->changed);
    pthread_mutex_unlock(&device->lock);
}

enum thaw_status device_check(struct device *device, cl_int error)
{
    if (error == CL_SUCCESS)
        return THAW_OK;
    log_line(LOG_LEVEL_ERROR, "%s: OpenCL error %d", device->info.name, error);
    if (error == CL_MEM_OBJECT_ALLOCATION_FAILURE)
        return THAW_E_DEVICE_MEMORY;
    device_fail(device);
    return THAW_E_DEVICE;
}

/* clFinish may also fail for want of memory, with the commands still under way. */
cl_int device_drain(cl_command_queue queue)
{
    cl_int error = clFinish(queue);
    if (error != CL_SUCCESS)
        clFinish(queue);
    return error;
}

cl_program device_program(struct device *device, enum program_id id)
{
    if (device->programs[id])
        return device->programs[id];
    pthread_mutex_lock(&device->building);
    if (!device->programs[id])
        device->programs[id] =
            program_build(device->context, &device->info, id, device->options, device->settings->cache_directory);
    pthread_mutex_unlock(&device->building);
    return device->programs[id];
}

void device_drop_program(struct device *device, enum program_id id)
{
    cl_program program = atomic_exchange(&device->programs[id], NULL);
    if (program)
        clReleaseProgram(program);
}

void device_tidy(struct device *device, int64_t time)
{
    if (time - device->tidied_at < TIDYING_INTERVAL_NS && device->tidied_at != 0)
        return;
    device->tidied_at = time;
    ledger_trim(&device->ledger, time);
    if (resident_size(&device->resident) > 0 && turns_take_free_floor(&device->turns)) {
        resident_trim(&device->resident, time);
        turns_leave_floor(&device->turns);
    }
}

static uint64_t within_one_buffer(const struct device *device, uint64_t size)
{
    return max_u64(min_u64(min_u64(size, device->info.largest_buffer), LARGEST_BUFFER), SMALLEST_ARENA);
}

uint64_t device_largest_arena(const struct device *device)
{
    return within_one_buffer(device, device->memory_budget);
}

uint64_t device_arena_limit(const struct device *device)
{
    uint64_t budget = device->memory_budget,
             left = budget - max_u64(resident_size(&device->resident), budget / SIXTEENTHS);
    return within_one_buffer(device, min_u64(left / device->batches_in_flight, budget / QUARTERS));
}
