#include "daemon/device/run/transfer.h"

#include "cl/common/binding.h"
#include "daemon/device/run/scatter.h"
#include "lib/base/bytes.h"

#include <string.h>

/* Transfers start one at a time, some 4 µs each. Below this size, copying through staging moves more. */
#define SMALLEST_DIRECT (48 * KIB)

/* Below this size, direct transfers leave the link idle for a third of the time or more. Staging fills it, but takes
 * several cores and makes the batch end later, so it pays only if others need the link. */
#define SMALLEST_DIRECT_ON_A_BUSY_LINK (256 * KIB)

#define LARGEST_STAGED_GAP (64 * KIB)
#define SMALLEST_STAGING MIB

/* Pinned memory takes far longer to allocate than to fill, so a larger download reuses this much. */
#define DOWNLOAD_STAGING (16 * MIB)

/* Ranges that are joined must fit at once, so this is about the most of that staging that can go unused. */
#define LARGEST_JOINED_IN_STAGING (DOWNLOAD_STAGING / 8)

/* An H200 moves rectangles with rows this short at 36 GB/s, and with longer ones at the link's speed. */
#define SHORTEST_RECTANGLE_ROW 256
#define LARGEST_PITCH INT32_MAX

static bool is_imported(const struct range *range)
{
    return range->memory && range->memory->import;
}

static bool goes_direct(struct executor *executor, struct memory *memory, uint64_t size)
{
    return size >= (executor->spares_link ? SMALLEST_DIRECT_ON_A_BUSY_LINK : SMALLEST_DIRECT) &&
           region_is_reachable(&executor->device->region_buffers, memory);
}

static bool is_staged(const struct executor *executor, const struct copy *copy)
{
    return (uintptr_t)copy->host - (uintptr_t)executor->staging.bytes < executor->staging.size;
}

static cl_int enqueue_copy(struct executor *executor, const struct copy *copy)
{
    if (copy->rows > 0)
        return clEnqueueReadBufferRect(executor->queue, executor->arena, CL_FALSE, (size_t[3]){ copy->at },
                                       (size_t[3]){ 0 }, (size_t[3]){ copy->size, copy->rows, 1 }, copy->pitch, 0,
                                       copy->host_pitch, 0, copy->host, 0, NULL,
                                       executor_event_for(executor, "download"));
    if (copy->is_upload)
        return clEnqueueWriteBuffer(executor->queue, executor->arena, CL_FALSE, copy->at, copy->size, copy->host, 0,
                                    NULL, executor_event_for(executor, "upload"));
    return clEnqueueReadBuffer(executor->queue, executor->arena, CL_FALSE, copy->at, copy->size, copy->host, 0, NULL,
                               executor_event_for(executor, "download"));
}

/* Copies are collected first and enqueued together, so that packing them does not hold the call lock. */
static void enqueue_copies(struct executor *executor)
{
    pthread_mutex_lock(&executor->device->context.call_lock);
    for (uint32_t i = 0; i < executor->copies.count && executor->status == THAW_OK; i++)
        executor_check(executor, enqueue_copy(executor, &executor->copies.at[i]));
    pthread_mutex_unlock(&executor->device->context.call_lock);
    executor->copies.count = 0;
}

void transfer_begin_downloads(struct executor *executor, struct transfer_queue *queue)
{
    executor->download_queue = queue;
    if (queue)
        transfer_queue_enter(queue);
}

enum thaw_status transfer_end_downloads(struct executor *executor)
{
    executor_await(executor, executor_mark(executor));
    if (executor->download_queue)
        transfer_queue_leave(executor->download_queue);
    executor->download_queue = NULL;
    return executor_conclude(executor);
}

static bool staging_has_room(const struct executor *executor, uint64_t size)
{
    return size <= executor->staging.size - executor->staged;
}

/* Makes room for this many more bytes in staging. If there is too little, this waits for the queue and allocates more:
 * twice the need, unless that passes `most` or the driver lacks the memory. */
static void reserve_staging(struct executor *executor, uint64_t size, uint64_t most)
{
    struct staging *staging = &executor->staging;
    if (executor->status != THAW_OK || staging_has_room(executor, size))
        return;
    const uint64_t ample = min_u64(max_u64(2 * (executor->staged + size), SMALLEST_STAGING), max_u64(most, size));
    enqueue_copies(executor);
    if (executor->staged > 0)
        executor_wait(executor);
    if (executor->status == THAW_OK)
        executor->status = staging_allocate(staging, &executor->device->context, executor->queue, ample, size);
}

/* Room in staging that lasts until the next wait. NULL after an error. A download that has filled its staging leaves
 * the link to other batches while it empties it. */
static uint8_t *claim_staging(struct executor *executor, uint64_t size)
{
    struct transfer_queue *queue = staging_has_room(executor, size) ? NULL : executor->download_queue;
    if (queue) {
        enqueue_copies(executor);
        transfer_end_downloads(executor);
    }
    reserve_staging(executor, size, executor->arena_size);
    if (queue)
        transfer_begin_downloads(executor, queue);
    if (executor->status != THAW_OK)
        return NULL;
    executor->staged += size;
    return executor->staging.bytes + executor->staged - size;
}

static uint32_t extent_of(const struct range *ranges, uint32_t count)
{
    return ranges[count - 1].offset + ranges[count - 1].size - ranges->offset;
}

/* Two regions may be neighbours in the address space, but one transfer cannot span their pins. */
static bool continues_in_staging(const struct executor *executor, const struct copy *first, const struct copy *next)
{
    return first->host + first->size == next->host && first->at + first->size == next->at &&
           is_staged(executor, first) && is_staged(executor, next);
}

static void add_copy(struct executor *executor, struct copy copy)
{
    if (executor->status != THAW_OK)
        return;
    if (executor->copies.count > 0 && continues_in_staging(executor, &VECTOR_LAST(executor->copies), &copy))
        VECTOR_LAST(executor->copies).size += copy.size;
    else if (VECTOR_RESERVE(executor->copies, 1))
        VECTOR_NEXT(executor->copies) = copy;
    else
        executor->status = THAW_E_NO_MEMORY;
}

/* NVIDIA's copy engines do this themselves. Other drivers may copy each row, or pin all that lies between them. */
static bool moves_rectangles(const struct device *device)
{
    return device->info.driver_id == DRIVER_NVIDIA || device->info.driver_id == DRIVER_POCL;
}

static bool is_next_row(const struct range *range, uint64_t pitch, uint64_t host_pitch)
{
    const struct range *before = range - 1;
    return range->memory == before->memory && range->size == before->size && range->offset == before->offset + pitch &&
           (uintptr_t)range->host == (uintptr_t)before->host + host_pitch;
}

/* Outputs of one size in evenly spaced slots take one transfer, and any two that ascend are evenly spaced. It has no
 * rows if the first of the ranges starts no such thing. */
static struct copy rectangle_from(struct executor *executor, arena_offset base, const struct range *ranges,
                                  uint32_t count)
{
    const struct copy none = { 0 };
    if (count < 2 || ranges->size < SHORTEST_RECTANGLE_ROW || is_imported(ranges) ||
        !moves_rectangles(executor->device))
        return none;
    const uint64_t pitch = (uint64_t)ranges[1].offset - ranges->offset;
    const uint64_t host_pitch = (uintptr_t)ranges[1].host - (uintptr_t)ranges->host;
    if (min_u64(pitch, host_pitch) < ranges->size || max_u64(pitch, host_pitch) > LARGEST_PITCH)
        return none;
    uint32_t rows = 1;
    /* A driver may hold the last row's whole pitch against the arena's size. */
    const uint64_t most = min_u64(count, (executor->arena_size - base.bytes - ranges->offset) / pitch);
    while (rows < most && is_next_row(ranges + rows, pitch, host_pitch))
        rows++;
    if (rows < 2 || !goes_direct(executor, ranges->memory, (uint64_t)rows * ranges->size))
        return none;
    return (struct copy){ ranges->host,    base.bytes + ranges->offset, ranges->size, false, rows,
                          (uint32_t)pitch, (uint32_t)host_pitch };
}

/* One transfer: so many ranges, from the first. */
struct move {
    uint32_t count;
    bool is_staged;
    struct copy copy; /* if it is staged, its host is still to be set */
};

/* It has no ranges if the first one cannot go direct. */
static struct move direct_move(struct executor *executor, arena_offset base, const struct range *ranges, uint32_t count,
                               bool is_upload)
{
    const struct copy rectangle = is_upload ? (struct copy){ 0 } : rectangle_from(executor, base, ranges, count);
    if (rectangle.rows > 0)
        return (struct move){ .count = rectangle.rows, .copy = rectangle };
    return (struct move){ .count = goes_direct(executor, ranges->memory, ranges->size),
                          .copy = { ranges->host, base.bytes + ranges->offset, ranges->size, .is_upload = is_upload } };
}

/* Whether the first range goes through staging with the one before it. A short one is not worth the search for a
 * rectangle. */
static bool joins_in_staging(struct executor *executor, arena_offset base, const struct range *ranges, uint32_t count,
                             bool is_upload)
{
    const struct range *before = ranges - 1;
    if (is_imported(ranges) || (uint64_t)ranges->offset - before->offset - before->size > LARGEST_STAGED_GAP)
        return false;
    return ranges->size < SMALLEST_DIRECT || direct_move(executor, base, ranges, count, is_upload).count == 0;
}

/* Finding it pins the regions that it needs. */
static struct move first_move(struct executor *executor, arena_offset base, const struct range *ranges, uint32_t count,
                              bool is_upload)
{
    struct move move = direct_move(executor, base, ranges, count, is_upload);
    if (move.count > 0)
        return move;
    move.is_staged = true;
    move.count = 1;
    while (move.count < count && extent_of(ranges, move.count + 1) <= LARGEST_JOINED_IN_STAGING &&
           joins_in_staging(executor, base, ranges + move.count, count - move.count, is_upload))
        move.count++;
    move.copy.size = extent_of(ranges, move.count);
    return move;
}

/* Returns where the move's bytes lie in staging, or NULL after an error. */
static uint8_t *stage_ranges(struct executor *executor, const struct range *ranges, struct move move)
{
    uint8_t *bytes = claim_staging(executor, move.copy.size);
    if (!move.copy.is_upload && !VECTOR_RESERVE(executor->unpacking.ranges, move.count))
        executor->status = THAW_E_NO_MEMORY;
    for (uint32_t i = 0; i < move.count && executor->status == THAW_OK; i++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): first_move counted these ranges */
        uint8_t *place = bytes + (ranges[i].offset - ranges->offset);
        if (move.copy.is_upload)
            memcpy(place, ranges[i].host, ranges[i].size);
        else
            VECTOR_NEXT(executor->unpacking.ranges) =
                (struct range){ ranges[i].memory, ranges[i].host, (uint32_t)(place - executor->staging.bytes),
                                ranges[i].size };
    }
    return bytes;
}

/* Moves the first of the ranges, and those that can go with it. Returns how many that was. */
static uint32_t move_some(struct executor *executor, arena_offset base, const struct range *ranges, uint32_t count,
                          bool is_upload)
{
    struct move move = first_move(executor, base, ranges, count, is_upload);
    if (move.copy.size == 0)
        return move.count;
    if (move.is_staged)
        move.copy.host = stage_ranges(executor, ranges, move);
    add_copy(executor, move.copy);
    return move.count;
}

static void move_ranges(struct executor *executor, arena_offset base, const struct range *ranges, uint32_t count,
                        bool is_upload)
{
    for (uint32_t moved = 0; moved < count && executor->status == THAW_OK;)
        moved += is_imported(ranges + moved) ? scatter_to_import(executor, base, ranges + moved, count - moved)
                                             : move_some(executor, base, ranges + moved, count - moved, is_upload);
}

static bool is_in_an_import(const struct assembly *assembly)
{
    return assembly->memory && assembly->memory->import;
}

/* How many of the box's axes one rectangular transfer can take. */
static uint32_t rank_of_rectangle(const struct box *box)
{
    return box->rank > 1 && box->axes[1].to % box->axes[0].to == 0 ? 2 : 1;
}

static bool goes_in_rectangles(struct executor *executor, const struct assembly *assembly)
{
    struct device *device = executor->device;
    const struct box *box = &assembly->box;
    if (box->rank == 0 || is_in_an_import(assembly) || !moves_rectangles(device))
        return false;
    const struct axis *outermost = &box->axes[rank_of_rectangle(box) - 1];
    return box->row >= SHORTEST_RECTANGLE_ROW && outermost->to <= LARGEST_PITCH &&
           (uint64_t)outermost->from * outermost->count >= SMALLEST_DIRECT &&
           region_is_reachable(&device->region_buffers, assembly->memory);
}

bool transfer_takes_rows(struct executor *executor, const struct assembly *assembly)
{
    return assembly->box.rank == 0 || (assembly->box.row >= SMALLEST_DIRECT && !is_in_an_import(assembly) &&
                                       !goes_in_rectangles(executor, assembly));
}

struct rectangles {
    struct executor *executor;
    const struct assembly *assembly;
    arena_offset base;
};

static void download_rectangle(void *context, int64_t from, uint64_t to)
{
    const struct rectangles *all = context;
    struct executor *executor = all->executor;
    const struct box *box = &all->assembly->box;
    struct axis planes = rank_of_rectangle(box) > 1 ? box->axes[1] : (struct axis){ .count = 1 };
    const size_t in_arena[3] = { all->base.bytes + all->assembly->offset + (uint64_t)from }, in_array[3] = { 0 };
    const size_t sizes[3] = { box->row, box->axes[0].count, planes.count };
    if (executor->status == THAW_OK)
        executor_check(executor,
                       clEnqueueReadBufferRect(executor->queue, executor->arena, CL_FALSE, in_arena, in_array, sizes, 0,
                                               0, box->axes[0].to, planes.to, all->assembly->to + to, 0, NULL,
                                               executor_event_for(executor, "download")));
}

static void download_rectangles(struct executor *executor, arena_offset base, const struct assembly *assembly)
{
    uint32_t inner = rank_of_rectangle(&assembly->box);
    struct box outer = { .rank = assembly->box.rank - inner };
    memcpy(outer.axes, assembly->box.axes + inner, outer.rank * sizeof *outer.axes);
    pthread_mutex_lock(&executor->device->context.call_lock);
    box_visit_rows(&outer, download_rectangle, &(struct rectangles){ executor, assembly, base });
    pthread_mutex_unlock(&executor->device->context.call_lock);
}

/* Its padding goes along, so that neighbours become one transfer. */
static uint32_t staged_size(const struct assembly *assembly)
{
    return (uint32_t)round_up(assembly->size, QUAD_BYTES);
}

static void stage_assembly(struct executor *executor, arena_offset base, const struct assembly *assembly)
{
    uint8_t *bytes = claim_staging(executor, staged_size(assembly));
    if (bytes && VECTOR_RESERVE(executor->unpacking.assemblies, 1))
        VECTOR_NEXT(executor->unpacking.assemblies) =
            (struct staged_assembly){ assembly, (uint64_t)(bytes - executor->staging.bytes) };
    else if (bytes)
        executor->status = THAW_E_NO_MEMORY;
    add_copy(executor,
             (struct copy){ bytes, base.bytes + assembly->offset, staged_size(assembly), .is_upload = false });
}

void transfer_download_assemblies(struct executor *executor, arena_offset base, const struct assembly *assemblies,
                                  uint32_t count)
{
    for (uint32_t i = 0; i < count && executor->status == THAW_OK;) {
        if (is_in_an_import(assemblies + i))
            i += scatter_assemblies_to_import(executor, base, assemblies + i, count - i);
        else if (goes_in_rectangles(executor, assemblies + i))
            download_rectangles(executor, base, assemblies + i++);
        else
            stage_assembly(executor, base, assemblies + i++);
    }
    enqueue_copies(executor);
}

/* A table's padding is uploaded too, so that neighbouring tables become one transfer. */
static uint32_t padded_size(uint64_t size)
{
    return (uint32_t)round_up(max_u64(size, 1), BUFFER_ALIGNMENT);
}

static void upload_table(struct executor *executor, arena_offset offset, const void *table, uint64_t size)
{
    uint32_t padded = padded_size(size);
    uint8_t *bytes = claim_staging(executor, padded);
    if (bytes && size > 0)
        memcpy(bytes, table, size);
    add_copy(executor, (struct copy){ bytes, offset.bytes, padded, .is_upload = true });
}

void transfer_upload(struct executor *executor, const struct batch *batch, bool late)
{
    const struct plan *plan = &batch->plan;
    for (uint32_t i = 0; i < plan->buffers.count; i++) {
        const struct buffer *buffer = &plan->buffers.at[i];
        if (buffer->kind != BUFFER_STORED || buffer->late != late || buffer->first_wave == NEVER)
            continue;
        if (buffer->sources)
            move_ranges(executor, buffer->offset, buffer->sources->list.at, buffer->sources->list.count, true);
        else
            upload_table(executor, buffer->offset, buffer->table, shape_bytes(buffer->shape));
    }
    if (!late)
        upload_table(executor, batch->binding.rows_offset, batch->binding.rows.at,
                     batch->binding.rows.count * sizeof(uint32_t));
    enqueue_copies(executor);
}

void transfer_upload_ranges(struct executor *executor, arena_offset base, const struct range *ranges, uint32_t count)
{
    move_ranges(executor, base, ranges, count, true);
    enqueue_copies(executor);
}

void transfer_download(struct executor *executor, arena_offset base, const struct range *ranges, uint32_t count)
{
    move_ranges(executor, base, ranges, count, false);
    enqueue_copies(executor);
}

static void read_reports(struct executor *executor, const struct batch *batch, bool only_early)
{
    for (uint32_t i = 0; i < batch->plan.buffers.count; i++) {
        const struct buffer *buffer = &batch->plan.buffers.at[i];
        if (buffer->report && buffer->first_wave != NEVER && (buffer->early || !only_early))
            transfer_download(executor, buffer->offset,
                              &(struct range){ .host = buffer->report, .size = (uint32_t)shape_bytes(buffer->shape) },
                              1);
    }
}

void transfer_read_early_reports(struct executor *executor, const struct batch *batch)
{
    read_reports(executor, batch, true);
}

void transfer_read_reports(struct executor *executor, const struct batch *batch)
{
    read_reports(executor, batch, false);
}

/* Returns how much staging the ranges will take. Finding that out pins the regions that need it. */
static uint64_t pin_ranges(struct executor *executor, const struct ranges *all, bool is_upload)
{
    const struct range *ranges = all->list.at;
    uint64_t size = 0;
    for (uint32_t i = 0; i < all->list.count;) {
        struct move move = { .count = 1 };
        if (!is_imported(ranges + i))
            move = first_move(executor, (arena_offset){ 0 }, ranges + i, all->list.count - i, is_upload);
        size += move.is_staged ? move.copy.size : 0;
        i += move.count;
    }
    return size;
}

void transfer_prepare_uploads(struct executor *executor, const struct batch *batch)
{
    uint64_t size = padded_size(batch->binding.rows.count * sizeof(uint32_t));
    for (uint32_t i = 0; i < batch->plan.buffers.count; i++) {
        const struct buffer *buffer = &batch->plan.buffers.at[i];
        if (buffer->first_wave == NEVER)
            continue;
        if (buffer->kind == BUFFER_STORED)
            size +=
                buffer->sources ? pin_ranges(executor, buffer->sources, true) : padded_size(shape_bytes(buffer->shape));
        if (buffer->report)
            size += shape_bytes(buffer->shape);
    }
    reserve_staging(executor, size, max_u64(batch->binding.arena_size, SMALLEST_ARENA));
}

void transfer_prepare_downloads(struct executor *executor, const struct ranges *lists, size_t count,
                                const struct assembly *assemblies, uint32_t assembly_count)
{
    uint64_t size = 0;
    for (uint32_t i = 0; i < assembly_count; i++)
        if (!is_in_an_import(&assemblies[i]) && !goes_in_rectangles(executor, &assemblies[i]))
            size += staged_size(&assemblies[i]);
    for (size_t i = 0; i < count; i++)
        size += pin_ranges(executor, &lists[i], false);
    reserve_staging(executor, min_u64(size, DOWNLOAD_STAGING), DOWNLOAD_STAGING);
}
