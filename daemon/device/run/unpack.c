#include "daemon/device/run/unpack.h"

#include "daemon/base/process.h"
#include "lib/base/long_copy.h"
#include "lib/base/threads.h"

/* One core copies a fifth of what the link brings. A part takes it several times as long as starting a thread. */
#define MOST_THREADS 4
#define SMALLEST_PART (4 * MIB)

/* What one thread copies: the ranges' bytes between two offsets, and the assemblies that start there. */
struct part {
    const struct unpacking *unpacking;
    const uint8_t *staging;
    uint64_t first, end;
    pthread_t thread;
    bool has_thread;
};

static void *unpack_part(void *argument)
{
    const struct part *part = argument;
    const struct unpacking *unpacking = part->unpacking;
    for (uint32_t i = 0; i < unpacking->ranges.count; i++) {
        const struct range *range = &unpacking->ranges.at[i];
        const uint64_t first = max_u64(range->offset, part->first);
        const uint64_t end = min_u64((uint64_t)range->offset + range->size, part->end);
        const uint64_t total = range->memory ? part->end - part->first : 0; /* reports are read at once */
        if (first < end)
            long_copy(range->host + (first - range->offset), part->staging + first, end - first, total);
    }
    for (uint32_t i = 0; i < unpacking->assemblies.count; i++) {
        const struct staged_assembly staged = unpacking->assemblies.at[i];
        if (staged.offset >= part->first && staged.offset < part->end)
            box_copy(&staged.assembly->box, part->staging + staged.offset, staged.assembly->to);
    }
    return NULL;
}

static uint64_t size_of(const struct unpacking *unpacking)
{
    uint64_t size = 0;
    for (uint32_t i = 0; i < unpacking->ranges.count; i++)
        size += unpacking->ranges.at[i].size;
    for (uint32_t i = 0; i < unpacking->assemblies.count; i++)
        size += unpacking->assemblies.at[i].assembly->size;
    return size;
}

void unpack(const struct unpacking *unpacking, const uint8_t *staging, uint64_t size)
{
    struct part parts[MOST_THREADS];
    const uint64_t wanted = min_u64(size_of(unpacking) / SMALLEST_PART, MOST_THREADS);
    const uint64_t count = wanted > 1 ? min_u64(wanted, process_cpu_threads()) : 1;
    for (uint64_t i = 0; i < count; i++) {
        struct part *part = &parts[i];
        *part = (struct part){ unpacking, staging, size * i / count, size * (i + 1) / count, .has_thread = false };
        part->has_thread = i + 1 < count && start_quiet_thread(&part->thread, unpack_part, part) == 0;
    }
    for (struct part *part = parts + count; part-- > parts;) {
        if (part->has_thread)
            pthread_join(part->thread, NULL);
        else
            unpack_part(part);
    }
}
