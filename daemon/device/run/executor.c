#include "daemon/device/run/executor.h"

#include "cl/common/binding.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>
#include <sys/prctl.h>

#define SHORTEST_NAP_NS 20000 /* the kernel's timer slack adds 50 µs */
#define LONGEST_NAP_NS (2 * MILLISECOND)
#define LONGEST_POLLING_NS (SECOND / 2)

/* An urgent batch has no slack in its naps, and takes none while a short download may be about to end. */
#define URGENT_SLACK_NS 1000ul
#define USUAL_SLACK 0ul
#define URGENT_SPIN_NS 30000

static bool create_kernel(struct executor *executor, enum kernel_id id, const char *name)
{
    if (executor->kernels[id])
        clReleaseKernel(executor->kernels[id]);
    cl_program program = context_program(&executor->device->context, kernel_program(id));
    cl_int error = CL_INVALID_PROGRAM;
    executor->kernels[id] = program ? clCreateKernel(program, name, &error) : NULL;
    return executor_check(executor, error);
}

bool executor_set_literal_store(struct executor *executor, enum literal_store store)
{
    return create_kernel(executor, KERNEL_ZSTD_LITERALS,
                         store == LITERAL_STORE_CACHED ? "zstd_literals_cached" : "zstd_literals_packed");
}

static bool has_kernel(struct executor *executor, enum kernel_id id)
{
    if (executor->kernels[id])
        return true;
    return id == KERNEL_ZSTD_LITERALS ? executor_set_literal_store(executor, executor->device->literal_store)
                                      : create_kernel(executor, id, kernel_name(id));
}

struct executor *executor_new(struct device *device)
{
    struct executor *executor = calloc(1, sizeof *executor);
    if (executor)
        executor->device = device;
    return executor;
}

static void release_arena(struct executor *executor)
{
    if (executor->arena)
        clReleaseMemObject(executor->arena);
    if (executor->has_borrowed)
        budget_give(&executor->device->budget, executor->arena_size);
    executor->arena = NULL;
    executor->arena_size = 0;
    executor->has_borrowed = false;
}

void executor_disconnect(struct executor *executor)
{
    release_arena(executor);
    staging_release(&executor->staging, executor->queue);
    for (enum kernel_id id = 0; id < KERNEL_COUNT; id++) {
        if (executor->kernels[id])
            clReleaseKernel(executor->kernels[id]);
        executor->kernels[id] = NULL;
    }
    if (executor->plain_queue)
        clReleaseCommandQueue(executor->plain_queue);
    if (executor->profiling_queue)
        clReleaseCommandQueue(executor->profiling_queue);
    executor->queue = executor->plain_queue = executor->profiling_queue = NULL;
}

void executor_free(struct executor *executor)
{
    if (!executor)
        return;
    executor_disconnect(executor);
    free(executor->copies.at);
    free(executor->unpacking.ranges.at);
    free(executor->unpacking.assemblies.at);
    free(executor->timed_commands.at);
    free(executor);
}

bool executor_check(struct executor *executor, cl_int error)
{
    if (executor->status == THAW_OK)
        executor->status = context_check(&executor->device->context, CALL_ENQUEUES, error);
    return executor->status == THAW_OK;
}

/* What a wait says also overrules a lack of memory, which may only have been the first sign of a lost device. */
static bool check_wait(struct executor *executor, cl_int error)
{
    if (executor->status != THAW_E_DEVICE && error != CL_SUCCESS)
        executor->status = context_check(&executor->device->context, CALL_WAITS, error);
    return executor->status == THAW_OK;
}

bool executor_drain(struct executor *executor)
{
    return check_wait(executor, drain_queue(executor->queue));
}

cl_event *executor_event_for(struct executor *executor, const char *stage)
{
    if (executor->queue == executor->plain_queue || !VECTOR_RESERVE(executor->timed_commands, 1))
        return NULL;
    VECTOR_NEXT(executor->timed_commands) = (struct timed_command){ .stage = stage };
    return &VECTOR_LAST(executor->timed_commands).event;
}

void executor_time_commands(struct executor *executor)
{
    const struct device *device = executor->device;
    if (!executor->profiling_queue)
        executor->profiling_queue =
            clCreateCommandQueue(device->context.handle, device->info.id, CL_QUEUE_PROFILING_ENABLE, NULL);
    if (executor->profiling_queue)
        executor->queue = executor->profiling_queue;
}

void executor_prepare(struct executor *executor, const struct batch *batch)
{
    struct device *device = executor->device;
    cl_int error = CL_SUCCESS;
    executor->generation = atomic_fetch_add(&device->generation, 1) % (GENERATION_LIMIT - 1) + 1;
    if (executor->status == THAW_E_NO_MEMORY) /* Rusticl would fail every later command of the same queue */
        executor_disconnect(executor);
    executor->status = THAW_OK;
    executor->spares_link = false;
    executor->is_lone = batch_took_lone_arena(batch);
    if (!executor->plain_queue)
        executor->plain_queue = clCreateCommandQueue(device->context.handle, device->info.id, 0, &error);
    executor->queue = executor->plain_queue;
    if (executor_check(executor, error) && batch->timed)
        executor_time_commands(executor);
}

/* Freeing device memory stalls every queue, so arenas come in few sizes and can be reused. Sizes go up in powers of
 * four, and in finer steps past the usual limit. */
static uint64_t arena_size_for(const struct device *device, uint64_t needed, uint64_t limit)
{
    uint64_t size = SMALLEST_ARENA;
    while (size < needed)
        size *= 4;
    if (needed <= limit)
        return min_u64(size, limit);
    return max_u64(min_u64(round_up(needed, size / 16), device_largest_arena(device)), needed);
}

static enum thaw_status create_arena(struct executor *executor, uint64_t size)
{
    enum thaw_status status;
    executor->arena = context_create_buffer(&executor->device->context, executor->queue, size, &status);
    executor->arena_size = size;
    return status;
}

/* Other programs use the device too, so it may have less memory free than the budget allows. The batch then waits for
 * the memory lock, lets the other batches finish, and asks again for no more than it needs. */
static bool create_borrowed_arena(struct executor *executor, uint64_t size, uint64_t needed, bool may_wait)
{
    struct device *device = executor->device;
    enum thaw_status status = create_arena(executor, size);
    if (status != THAW_OK && status != THAW_E_DEVICE && may_wait) {
        budget_give(&device->budget, size - needed);
        budget_await_others(&device->budget, resident_size(&device->resident) + needed);
        status = create_arena(executor, needed);
    }
    if (status == THAW_OK)
        return true;
    release_arena(executor);
    if (may_wait || status == THAW_E_DEVICE)
        executor->status = status;
    return false;
}

/* Resident memory makes way for an arena that does not fit beside it. */
static bool await_memory(struct executor *executor, uint64_t size)
{
    struct device *device = executor->device;
    if (size + resident_size(&device->resident) > device->budget.limit &&
        (size > device->budget.limit || !resident_evacuate(&device->resident))) {
        executor->status = device->context.has_failed ? THAW_E_DEVICE : THAW_E_DEVICE_MEMORY;
        return false;
    }
    budget_await(&device->budget, size);
    return true;
}

bool executor_borrow_arena(struct executor *executor, uint64_t needed, bool may_wait)
{
    struct device *device = executor->device;
    uint64_t limit = executor->is_lone ? device_lone_arena_limit(device) : device_arena_limit(device);
    uint64_t size = arena_size_for(device, needed, limit);
    release_arena(executor);
    if (executor->status != THAW_OK)
        return false;
    struct arena idle = budget_reuse_arena(&device->budget, needed, max_u64(size, limit));
    executor->arena = idle.buffer;
    executor->arena_size = idle.size;
    executor->has_borrowed =
        idle.buffer || (may_wait ? await_memory(executor, size) : budget_take(&device->budget, size));
    return idle.buffer || (executor->has_borrowed && create_borrowed_arena(executor, size, needed, may_wait));
}

/* Drivers allocate at first use, so an arena that has seen an error may have no memory behind it. */
void executor_return_arena(struct executor *executor)
{
    if (executor->has_borrowed && executor->status == THAW_OK) {
        budget_keep_arena(&executor->device->budget,
                          (struct arena){ .buffer = executor->arena, .size = executor->arena_size });
        executor->arena = NULL;
        executor->has_borrowed = false;
    }
    release_arena(executor);
}

void executor_begin(struct executor *executor, const struct batch *batch)
{
    uint64_t needed = batch->binding.arena_size;
    executor_prepare(executor, batch);
    if (executor->arena_size >= needed || executor->status != THAW_OK)
        return;
    release_arena(executor);
    executor->status =
        create_arena(executor, arena_size_for(executor->device, needed, device_arena_limit(executor->device)));
    if (executor->status != THAW_OK)
        release_arena(executor);
}

static void enqueue(struct executor *executor, const struct launch *launch)
{
    cl_kernel kernel = executor->kernels[launch->kernel];
    const cl_mem buffers[] = { executor->arena, launch->buffer };
    cl_uint argument = 0;
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        executor_check(executor, clSetKernelArg(kernel, argument++, sizeof(cl_mem), &buffers[i]));
    for (uint32_t i = 0; i < launch->value_count; i++)
        executor_check(executor, clSetKernelArg(kernel, argument++, launch->values[i].size, launch->values[i].at));
    size_t lanes = executor->device->shapes[launch->kernel].lanes, all_lanes = lanes * launch->groups;
    size_t offset = launch->first_group;
    if (executor->status == THAW_OK)
        executor_check(executor,
                       clEnqueueNDRangeKernel(executor->queue, kernel, 1, offset ? &offset : NULL, &all_lanes, &lanes,
                                              0, NULL, executor_event_for(executor, kernel_name(launch->kernel))));
}

/* PoCL 3.1 miscounts the users of a kernel's code, and aborts, if the kernel starts with a wider grid while it still
 * runs elsewhere in the process. One dispatch keeps all its cores busy anyway. Other kernels may go on meanwhile. */
static void run_apart(struct executor *executor, const struct launch *launch)
{
#define UNLOCKED(...) PTHREAD_MUTEX_INITIALIZER,
    static pthread_mutex_t running[KERNEL_COUNT] = { KERNEL_LIST(UNLOCKED) };
    pthread_mutex_unlock(&executor->device->context.call_lock);
    pthread_mutex_lock(&running[launch->kernel]);
    enqueue(executor, launch);
    executor_drain(executor);
    pthread_mutex_unlock(&running[launch->kernel]);
    pthread_mutex_lock(&executor->device->context.call_lock);
}

/* A watchdog may time all that one flush submits, as amdgpu's does, so parts are flushed one by one. A batch's whole
 * kernels may add up to too much as well, except on NVIDIA's driver, where a batch is submitted with one call. */
static bool submits_alone(const struct device_info *info, const struct launch *launch)
{
    return launch->is_part || info->driver_id != DRIVER_NVIDIA;
}

static void flush(struct executor *executor)
{
    if (executor->status == THAW_OK)
        executor_check(executor, clFlush(executor->queue));
}

void executor_launch(struct executor *executor, const struct launch *launch)
{
    if (executor->status != THAW_OK || !has_kernel(executor, launch->kernel))
        return;
    if (executor->device->info.driver_id == DRIVER_POCL)
        run_apart(executor, launch);
    else
        enqueue(executor, launch);
    if (submits_alone(&executor->device->info, launch))
        flush(executor);
}

/* As many as one of an H100's cores gets through in well under 100 ms, on the slowest input. */
static uint64_t groups_per_core(enum kernel_id kernel)
{
    switch (kernel) {
    case KERNEL_OPENZL_HUFFMAN:
    case KERNEL_OPENZL_HUFFMAN_STRUCT:
    case KERNEL_OPENZL_FSE:
        return 48;
    case KERNEL_OPENZL_COUNT_MEMBERS:
    case KERNEL_OPENZL_MERGE_SORTED:
    case KERNEL_OPENZL_GATHER:
        return 128;
    default:
        return 1024;
    }
}

/* A watchdog resets a GPU whose kernel runs too long. Each group's work is bounded, and no group waits for another, so
 * a dispatch of very many groups is launched in parts. A CPU has no watchdog, and PoCL would compile the kernel again
 * for the later parts. */
static uint32_t groups_in_a_part(const struct device_info *info, enum kernel_id kernel, uint32_t groups)
{
    if (info->type & CL_DEVICE_TYPE_CPU || groups == 0)
        return groups;
    uint64_t parts = divide_up(groups, groups_per_core(kernel) * info->cores);
    return (uint32_t)divide_up(groups, parts);
}

void executor_launch_in_parts(struct executor *executor, struct launch launch, uint32_t groups)
{
    uint32_t each = groups_in_a_part(&executor->device->info, launch.kernel, groups);
    launch.is_part = each < groups;
    for (; launch.first_group < groups; launch.first_group += launch.groups) {
        launch.groups = (uint32_t)min_u64(each, groups - launch.first_group);
        executor_launch(executor, &launch);
    }
}

static void launch_dispatch(struct executor *executor, const struct dispatch *dispatch, cl_mem resident)
{
    struct launch launch = { .kernel = dispatch->kernel,
                             .buffer = resident,
                             .value_count = 3,
                             .values = { { &dispatch->rows.bytes, sizeof(cl_uint) },
                                         { &dispatch->row_count, sizeof(cl_uint) },
                                         { &executor->generation, sizeof(cl_uint) } } };
    executor_launch_in_parts(executor, launch, dispatch->groups);
}

/* It follows the event, and its own queue's commands because the queue is in order. On NVIDIA's driver, a marker that
 * names no event waits for the commands of every queue, so callers without one name an event that is long over. */
static cl_event enqueue_mark(struct executor *executor, cl_event after)
{
    cl_event mark = NULL;
    if (executor->status == THAW_OK)
        executor_check(executor, clEnqueueMarkerWithWaitList(executor->queue, 1, &after, &mark));
    return mark;
}

static void release_mark(cl_event mark)
{
    if (mark)
        clReleaseEvent(mark);
}

/* A wave's dispatches need nothing of each other. If two leave most of an idle device unused, as a few blocks'
 * sequences and literals do, the batch takes less time with both at once. OpenCL leaves it to the driver what happens
 * when two queues write to one buffer; these two let each have its own bytes. */
static bool run_side_by_side(const struct executor *executor, const struct dispatch *pair)
{
    const struct device_info *info = &executor->device->info;
    return executor->found_idle && executor->queue == executor->plain_queue && pair[0].wave == pair[1].wave &&
           pair[0].groups + pair[1].groups <= info->cores &&
           (info->driver_id == DRIVER_NVIDIA || info->driver_id == DRIVER_POCL);
}

static void launch_side_by_side(struct executor *executor, const struct dispatch *pair, cl_mem resident)
{
    const struct context *context = &executor->device->context;
    cl_event ready = enqueue_mark(executor, context->finished_event);
    launch_dispatch(executor, &pair[0], resident);
    flush(executor);

    executor->queue = context->side_queue;
    release_mark(enqueue_mark(executor, ready));
    launch_dispatch(executor, &pair[1], resident);
    cl_event done = enqueue_mark(executor, context->finished_event);
    flush(executor);

    executor->queue = executor->plain_queue;
    release_mark(enqueue_mark(executor, done));
    release_mark(ready);
    release_mark(done);
}

void executor_dispatch(struct executor *executor, const struct batch *batch, uint32_t first, uint32_t end,
                       cl_mem resident)
{
    for (uint32_t i = first; i < end && executor->status == THAW_OK; i++) /* a driver may load code for this */
        has_kernel(executor, batch->binding.dispatches.at[i].kernel);
    pthread_mutex_lock(&executor->device->context.call_lock);
    for (uint32_t i = first, count; i < end; i += count) {
        const struct dispatch *dispatch = &batch->binding.dispatches.at[i];
        count = i + 1 < end && run_side_by_side(executor, dispatch) ? 2 : 1;
        (count == 2 ? launch_side_by_side : launch_dispatch)(executor, dispatch, resident ? resident : executor->arena);
    }
    if (first < end)
        flush(executor);
    pthread_mutex_unlock(&executor->device->context.call_lock);
}

static void record_times(struct executor *executor)
{
    for (uint32_t i = 0; i < executor->timed_commands.count; i++) {
        const struct timed_command *command = &executor->timed_commands.at[i];
        cl_ulong start = 0, end = 0;
        if (!command->event)
            continue;
        if (clGetEventProfilingInfo(command->event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL) ==
                CL_SUCCESS &&
            clGetEventProfilingInfo(command->event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL) == CL_SUCCESS)
            metrics_time_stage(executor->device->metrics, command->stage, end - start);
        clReleaseEvent(command->event);
    }
    executor->timed_commands.count = 0;
}

cl_event executor_mark(struct executor *executor)
{
    pthread_mutex_lock(&executor->device->context.call_lock);
    cl_event mark = enqueue_mark(executor, executor->device->context.finished_event);
    flush(executor);
    pthread_mutex_unlock(&executor->device->context.call_lock);
    return mark;
}

/* CL_COMPLETE, a state before that, or an error. */
static cl_int state_of(struct executor *executor, cl_event mark)
{
    cl_int state = CL_COMPLETE;
    pthread_mutex_lock(&executor->device->context.call_lock);
    cl_int error = clGetEventInfo(mark, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
    pthread_mutex_unlock(&executor->device->context.call_lock);
    return error != CL_SUCCESS ? error : state;
}

/* On NVIDIA's driver, a wait spins a core and callbacks come many milliseconds late. So this sleeps and polls. */
static cl_int poll_for_a_while(struct executor *executor, cl_event mark)
{
    const int64_t start = clock_now();
    prctl(PR_SET_TIMERSLACK, executor->is_urgent ? URGENT_SLACK_NS : USUAL_SLACK);
    for (;;) {
        const cl_int state = state_of(executor, mark);
        const int64_t waited = clock_now() - start;
        if (state <= CL_COMPLETE || waited > LONGEST_POLLING_NS)
            return state;
        if (executor->is_urgent && waited < URGENT_SPIN_NS)
            continue;
        const struct timespec nap = to_timespec(min_u64(max_u64(waited / 64, SHORTEST_NAP_NS), LONGEST_NAP_NS));
        nanosleep(&nap, NULL);
    }
}

/* Polling is followed by a wait, for two reasons. On Intel's driver only a wait reports a hang. And by the
 * specification only a wait makes the commands' writes visible, though on NVIDIA's driver a poll does. */
void executor_await(struct executor *executor, cl_event mark)
{
    if (!mark)
        return;
    cl_int state = poll_for_a_while(executor, mark);
    if (state > CL_COMPLETE || (state == CL_COMPLETE && executor->device->info.driver_id != DRIVER_NVIDIA))
        state = clWaitForEvents(1, &mark);
    if (state == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST) {
        const cl_int cause = state_of(executor, mark);
        state = cause < CL_COMPLETE ? cause : state;
    }
    check_wait(executor, state);
    pthread_mutex_lock(&executor->device->context.call_lock);
    clReleaseEvent(mark);
    pthread_mutex_unlock(&executor->device->context.call_lock);
}

enum thaw_status executor_conclude(struct executor *executor)
{
    if (executor->status != THAW_OK && executor->queue)
        executor_drain(executor);
    record_times(executor);
    if (executor->status == THAW_OK)
        unpack(&executor->unpacking, executor->staging.bytes, executor->staged);
    executor->unpacking.ranges.count = executor->unpacking.assemblies.count = 0;
    executor->staged = 0;
    return executor->status;
}

enum thaw_status executor_wait(struct executor *executor)
{
    executor_await(executor, executor_mark(executor));
    return executor_conclude(executor);
}
