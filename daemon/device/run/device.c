#include "daemon/device/run/device.h"

#include "daemon/formats/batch.h"
#include "daemon/plan/plan.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>

#define DEFAULT_MEMORY (4 * GIB)
#define GPU_BATCHES 8 /* so that the link stays busy while the others are planned and decoded */
#define CPU_BATCHES 2
#define LONE_BATCHES 4

/* A second transfer keeps the link busy until the host notices that the first is done. */
#define UPLOADS_AT_ONCE 2
#define DOWNLOADS_AT_ONCE 2

/* Resident memory may take three quarters of the budget. Arenas always leave it a sixteenth, so that a first small
 * history or dictionary does not make a batch give its arena up. */
#define QUARTERS 4
#define SIXTEENTHS 16

#define TIDYING_INTERVAL_NS (SECOND / 2)

static void transfer_queue_init(struct transfer_queue *queue, unsigned at_once)
{
    *queue = (struct transfer_queue){ PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .at_once = at_once };
}

void transfer_queue_enter(struct transfer_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    for (uint64_t ticket = queue->arrived++; ticket >= queue->left + queue->at_once;)
        pthread_cond_wait(&queue->advanced, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
}

void transfer_queue_leave(struct transfer_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->left++;
    pthread_cond_broadcast(&queue->advanced);
    pthread_mutex_unlock(&queue->lock);
}

bool transfer_queue_is_empty(struct transfer_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    const bool is_empty = queue->left == queue->arrived;
    pthread_mutex_unlock(&queue->lock);
    return is_empty;
}

void transfer_queue_join(struct transfer_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->arrived++;
    pthread_mutex_unlock(&queue->lock);
}

void transfer_queue_await(struct transfer_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    for (const uint64_t arrived = queue->arrived; queue->left < arrived;)
        pthread_cond_wait(&queue->advanced, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
}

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
        .memory_limit = settings->device_memory ? min_u64(settings->device_memory, info->memory)
                                                : min_u64(DEFAULT_MEMORY, info->memory / 4),
    };
    if (device->batches_in_flight == 0)
        device->batches_in_flight = device_is_cpu(device) ? CPU_BATCHES : GPU_BATCHES;
    context_init(&device->context, &device->info, tuning, settings->cache_directory);
    tuning_launch_shapes(tuning, device->shapes);
    transfer_queue_init(&device->uploads, UPLOADS_AT_ONCE);
    transfer_queue_init(&device->downloads, DOWNLOADS_AT_ONCE);
    transfer_queue_init(&device->due_reports, 0);
    import_readers_init(&device->import_readers, &device->context);
    region_buffers_init(&device->region_buffers, &device->context);

    uint64_t most_resident = device->memory_limit / QUARTERS * (QUARTERS - 1);
    resident_init(&device->resident, &device->context, &device->budget,
                  min_u64(min_u64(most_resident, info->largest_buffer), LARGEST_BUFFER));
    budget_init(&device->budget, max_u64(device->memory_limit, most_resident + SMALLEST_ARENA), metrics);
    return device;
}

void device_disconnect(struct device *device)
{
    memory_lock_acquire(&device->budget.memory_lock, NULL, 0, false);
    resident_forget(&device->resident);
    memory_lock_release(&device->budget.memory_lock);
    budget_trim(&device->budget, NO_DEADLINE);
    import_readers_trim(&device->import_readers, NO_DEADLINE);
    region_buffers_forget(&device->region_buffers);
    context_disconnect(&device->context);
}

struct device *device_open(const struct device_info *info, const struct tuning *tuning,
                           const struct service_settings *settings, struct metrics *metrics, const char **error)
{
    struct device *device = device_new(info, tuning, settings, metrics);
    *error = device ? context_connect(&device->context) : "out of memory";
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

void device_tidy(struct device *device, int64_t time)
{
    if (time - device->tidied_at < TIDYING_INTERVAL_NS && device->tidied_at != 0)
        return;
    device->tidied_at = time;
    budget_trim(&device->budget, time);
    import_readers_trim(&device->import_readers, time);
    if (resident_size(&device->resident) > 0 && memory_lock_try(&device->budget.memory_lock)) {
        resident_trim(&device->resident, time);
        memory_lock_release(&device->budget.memory_lock);
    }
}

bool device_holds_memory(const struct device *device)
{
    return device->budget.taken > 0 || device->import_readers.open_count > 0;
}

static uint64_t within_one_buffer(const struct device *device, uint64_t size)
{
    return max_u64(min_u64(min_u64(size, device->info.largest_buffer), LARGEST_BUFFER), SMALLEST_ARENA);
}

uint64_t device_largest_arena(const struct device *device)
{
    return within_one_buffer(device, device->memory_limit);
}

static uint64_t arena_limit_for(const struct device *device, uint64_t batches)
{
    uint64_t budget = device->memory_limit,
             left = budget - max_u64(resident_size(&device->resident), budget / SIXTEENTHS);
    return within_one_buffer(device, min_u64(left / batches, budget / QUARTERS));
}

uint64_t device_arena_limit(const struct device *device)
{
    return arena_limit_for(device, device->batches_in_flight);
}

uint64_t device_lone_arena_limit(const struct device *device)
{
    return arena_limit_for(device, min_u64(device->batches_in_flight, LONE_BATCHES));
}
