#include "daemon/device/run/transfer_trial.h"

#include "daemon/base/log.h"
#include "daemon/device/run/transfer.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REGION_SIZE MIB
#define HALF (REGION_SIZE / 2)
#define MOVED (HALF - 3) /* an odd size, with bytes after it that must stay as they are */

/* Noise only ever adds time, so each method is judged by its fastest round. A method is given up only if all of many
 * rounds took more than twice as long as staging's fastest. */
#define FEWEST_ROUNDS 3
#define MOST_ROUNDS 32
#define MOST_SLOWDOWN 2

#define MOST_ERRORS 2 /* in a row, before a method that makes the context fail is left alone */

struct transfer_trial {
    struct executor *executor;
    struct memory region; /* its first half is uploaded, and downloaded into the second */
    uint64_t round;
    int64_t fastest_ns, fastest_staged_ns;
};

/* It has to be a memfd, as a client's region is. Some drivers pin only anonymous memory. */
static bool map_region(struct memory *region)
{
    const int fd = memfd_create("thaw-trial", MFD_CLOEXEC);
    if (fd < 0)
        return false;
    void *base = ftruncate(fd, REGION_SIZE) == 0
                     ? mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0)
                     : MAP_FAILED;
    close(fd);
    *region = (struct memory){ .base = base, .size = REGION_SIZE, .pinnable = true };
    return base != MAP_FAILED;
}

/* Every word differs from its neighbours and from the last round's, so that stale or misplaced bytes show. */
static void fill_region(struct transfer_trial *trial)
{
    uint64_t *words = (uint64_t *)trial->region.base;
    const uint64_t first = ++trial->round * HALF;
    for (size_t i = 0; i < HALF / sizeof *words; i++)
        words[i] = (first + i) * 0x9E3779B97F4A7C15u;
    memset(trial->region.base + HALF, 0, HALF);
}

static bool has_arrived(const struct memory *region)
{
    static const uint8_t untouched[HALF - MOVED];
    return memcmp(region->base, region->base + HALF, MOVED) == 0 &&
           memcmp(region->base + HALF + MOVED, untouched, sizeof untouched) == 0;
}

static bool round_trip(struct transfer_trial *trial, enum transfer_method method, int64_t *fastest_ns)
{
    struct executor *executor = trial->executor;
    struct memory *region = &trial->region;
    executor->device->region_buffers.method = method;
    fill_region(trial);
    const int64_t start = clock_now();
    transfer_upload_ranges(executor, (arena_offset){ 0 }, &(struct range){ region, region->base, 0, MOVED }, 1);
    transfer_download(executor, (arena_offset){ 0 }, &(struct range){ region, region->base + HALF, 0, MOVED }, 1);
    executor_drain(executor); /* polling would add more than the transfers take */
    const bool is_done = executor_conclude(executor) == THAW_OK;
    *fastest_ns = (int64_t)min_u64(*fastest_ns, clock_now() - start);
    return is_done && has_arrived(region);
}

/* What the device writes to a pin's buffer shows in the region at once, unless the driver keeps a copy. */
static bool pin_is_the_region(struct transfer_trial *trial)
{
    struct executor *executor = trial->executor;
    fill_region(trial);
    cl_mem pin = pin_create(&executor->device->context, &trial->region);
    if (!pin)
        return false;
    executor_check(executor, clEnqueueCopyBuffer(executor->queue, pin, pin, 0, HALF, MOVED, 0, NULL, NULL));
    const bool is_done = executor_drain(executor);
    clReleaseMemObject(pin);
    return is_done && has_arrived(&trial->region);
}

/* Why the method is not to be used, or NULL. */
static const char *fault_of(struct transfer_trial *trial, enum transfer_method method)
{
    struct device *device = trial->executor->device;
    if (device->failed_transfer_tests >= MOST_ERRORS)
        return "the driver fails on them";
    device->failed_transfer_tests++; /* until the test has ended without an error */
    if (method == TRANSFER_MAPPED && !pin_is_the_region(trial))
        return "the driver would copy each region";
    device->region_buffers.method = method;
    if (!region_is_reachable(&device->region_buffers, &trial->region))
        return "the driver does not pin a region";
    for (unsigned round = 1; round <= MOST_ROUNDS; round++) {
        if (!round_trip(trial, method, &trial->fastest_ns))
            return "they give wrong bytes";
        round_trip(trial, TRANSFER_STAGED, &trial->fastest_staged_ns);
        if (round >= FEWEST_ROUNDS && trial->fastest_ns / MOST_SLOWDOWN <= trial->fastest_staged_ns)
            return NULL;
    }
    return "they are slow";
}

const char *choose_transfer_method(struct executor *executor)
{
    struct device *device = executor->device;
    const enum transfer_method best = device->info.best_transfer;
    const char *name = transfer_method_name(best);
    const int64_t start = clock_now();
    struct transfer_trial trial = { .executor = executor, .fastest_ns = INT64_MAX, .fastest_staged_ns = INT64_MAX };
    executor_begin(executor, &(struct batch){ .binding.arena_size = HALF });
    if (executor->status != THAW_OK || !map_region(&trial.region))
        return "there is no memory for a test of its transfers";
    const bool staging_works = round_trip(&trial, TRANSFER_STAGED, &trial.fastest_staged_ns);
    const char *fault = staging_works ? fault_of(&trial, best) : NULL;
    memory_release_attachments(&trial.region);
    munmap(trial.region.base, REGION_SIZE);
    device->region_buffers.method = fault ? TRANSFER_STAGED : best;
    if (!staging_works || executor->status != THAW_OK)
        return "it cannot transfer bytes";
    device->failed_transfer_tests = 0;
    if (fault)
        log_line(LOG_LEVEL_WARNING, "%s: staging all transfers in place of %s ones: %s", device->info.name, name,
                 fault);
    else
        log_line(LOG_LEVEL_DEBUG, "%s: transfers take %.3f ms %s and %.3f ms staged; their test took %.1f ms",
                 device->info.name, (double)trial.fastest_ns / MILLISECOND, name,
                 (double)trial.fastest_staged_ns / MILLISECOND, (double)(clock_now() - start) / MILLISECOND);
    return NULL;
}
