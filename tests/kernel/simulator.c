#include "tests/kernel/simulator.h"

#include "cl/openzl/tables.h"
#include "daemon/device/run/scatter.h"
#include "daemon/device/run/transfer.h"
#include "lib/base/clock.h"
#include "tests/support/check.h"
#include "tests/support/device_rig.h"

#include <dlfcn.h>
#include <stdio.h>

#define REAL(call) ((__typeof__(&(call)))dlsym(RTLD_NEXT, #call))

/* Looking for races takes time for every byte of every buffer at every launch, so all are small. */
#define SOURCE_BYTES (16 * KIB)
#define RESIDENT_PAGES 3
#define STAGING_BYTES (16 * MIB)

#define NAME_ROOM 64

/* It carries over which bytes are initialised, and is not reported for those that are not. */
static const char *copy_source = "kernel void copy(global uchar *to, global const uchar *from, ulong at, ulong size)"
                                 "{ __builtin_memcpy(to + at, from, size); }";

static struct {
    struct pipeline *pipeline;
    cl_kernel copy;
    cl_mem defined, undefined; /* what it copies from */
    uint32_t dispatched, wave; /* of the batch */
    bool plants_faults;
    char launched[2 * KERNEL_COUNT][NAME_ROOM];
} simulator;

static cl_command_queue side_queue(void)
{
    return simulator.pipeline->executor->device->context.side_queue;
}

/* Oclgrind does not count what is written through a mapping that can also be read. */
static cl_mem new_undefined_buffer(size_t size)
{
    cl_mem buffer =
        REAL(clCreateBuffer)(simulator.pipeline->executor->device->context.handle, CL_MEM_READ_WRITE, size, NULL, NULL);
    void *bytes =
        clEnqueueMapBuffer(side_queue(), buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, size, 0, NULL, NULL, NULL);
    assert_non_null(bytes);
    memset(bytes, RIG_FILLER, size);
    assert_int_equal(clEnqueueUnmapMemObject(side_queue(), buffer, bytes, 0, NULL, NULL), CL_SUCCESS);
    assert_int_equal(clFinish(side_queue()), CL_SUCCESS);
    return buffer;
}

/* Without bytes, the range becomes uninitialised. A kernel does it, since Oclgrind forgets what it knew of a buffer
 * whenever the host writes to a part of it. */
static void overwrite(cl_command_queue queue, cl_mem buffer, cl_ulong at, cl_ulong end, const uint8_t *bytes)
{
    const size_t one = 1;
    for (cl_ulong done = 0; at + done < end; done += SOURCE_BYTES) {
        cl_ulong to = at + done, size = min_u64(end - to, SOURCE_BYTES);
        if (bytes)
            REAL(clEnqueueWriteBuffer)(queue, simulator.defined, CL_TRUE, 0, size, bytes + done, 0, NULL, NULL);
        clSetKernelArg(simulator.copy, 0, sizeof(cl_mem), &buffer);
        clSetKernelArg(simulator.copy, 1, sizeof(cl_mem), bytes ? &simulator.defined : &simulator.undefined);
        clSetKernelArg(simulator.copy, 2, sizeof to, &to);
        clSetKernelArg(simulator.copy, 3, sizeof size, &size);
        assert_int_equal(REAL(clEnqueueNDRangeKernel)(queue, simulator.copy, 1, NULL, &one, &one, 0, NULL, NULL),
                         CL_SUCCESS);
        assert_int_equal(clFinish(queue), CL_SUCCESS);
    }
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host_ptr, cl_int *errcode_ret)
{
    (void)context;
    assert_true(flags == CL_MEM_READ_WRITE && !host_ptr);
    if (errcode_ret)
        *errcode_ret = CL_SUCCESS;
    return new_undefined_buffer(size >= SMALLEST_ARENA ? simulator.pipeline->batch->binding.arena_size : size);
}

/* Oclgrind would take a new buffer for an old one with the same number, so one byte keeps that number taken. */
cl_int clReleaseMemObject(cl_mem memobj)
{
    cl_context context = NULL;
    clGetMemObjectInfo(memobj, CL_MEM_CONTEXT, sizeof(cl_context), &context, NULL);
    cl_int error = REAL(clReleaseMemObject)(memobj);
    REAL(clCreateBuffer)(context, CL_MEM_READ_WRITE, 1, NULL, NULL);
    return error;
}

static void upload_overlap(cl_command_queue queue, struct copy copy, uint64_t at, uint64_t size)
{
    uint64_t first = max_u64(at, copy.at), end = min_u64(at + size, (uint64_t)copy.at + copy.size);
    if (first < end)
        overwrite(queue, simulator.pipeline->executor->arena, first, end, copy.host + (first - copy.at));
}

static void plant_faults(cl_command_queue queue, const struct buffer *faults)
{
    const uint32_t fault = openzl_fault(THAW_E_CODEC_DATA, 0);
    for (uint64_t at = faults->offset.bytes; at < faults->offset.bytes + shape_bytes(faults->shape); at += sizeof fault)
        overwrite(queue, simulator.pipeline->executor->arena, at, at + sizeof fault, (const uint8_t *)&fault);
}

/* The padding between buffers is left out: it is whatever the staging memory last held. */
cl_int clEnqueueWriteBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_write, size_t offset,
                            size_t size, const void *ptr, cl_uint num_events_in_wait_list,
                            const cl_event *event_wait_list, cl_event *event)
{
    assert_false(blocking_write || num_events_in_wait_list || event_wait_list || event);
    if (buffer != simulator.pipeline->executor->arena) {
        overwrite(command_queue, buffer, offset, offset + size, ptr);
        return CL_SUCCESS;
    }
    const struct batch *batch = simulator.pipeline->batch;
    struct copy copy = { (uint8_t *)ptr, (uint32_t)offset, (uint32_t)size, .is_upload = true };
    for (uint32_t i = 0; i < batch->plan.buffers.count; i++) {
        const struct buffer *stored = &batch->plan.buffers.at[i];
        if (stored->kind != BUFFER_STORED || stored->first_wave == NEVER)
            continue;
        if (simulator.plants_faults && !batch->slices.at->pauses && strcmp(stored->name, "faults") == 0)
            plant_faults(command_queue, stored);
        else
            upload_overlap(command_queue, copy, stored->offset.bytes, shape_bytes(stored->shape));
    }
    upload_overlap(command_queue, copy, batch->binding.rows_offset.bytes, batch->binding.rows.count * sizeof(uint32_t));
    return CL_SUCCESS;
}

/* A kernel also takes what is delivered to a buffer, as for a device region, so each such byte must be initialised. */
static void scatter_deliveries(const struct ranges *deliveries, size_t offset, size_t size)
{
    struct executor *executor = simulator.pipeline->executor;
    struct memory region = { .base = executor->staging.bytes }; /* only its addresses are used */
    struct range *ranges = zeroed(deliveries->list.count + 1, sizeof *ranges);
    uint32_t count = 0, end = 0;
    for (uint32_t i = 0; i < deliveries->list.count; i++) {
        struct range range = deliveries->list.at[i];
        if (range.offset < offset || range.offset >= offset + size)
            continue;
        ranges[count++] = (struct range){ &region, region.base + end, range.offset, range.size };
        end += range.size;
    }
    if (end > 0) {
        cl_mem target = new_undefined_buffer(end);
        scatter_ranges(executor, target, (arena_offset){ 0 }, ranges, count);
        assert_int_equal(clFinish(executor->queue), CL_SUCCESS);
        clReleaseMemObject(target);
    }
    free(ranges);
}

/* Likewise for the assemblies that start in this range. */
static void scatter_boxes(const struct batch *batch, size_t offset, size_t size)
{
    struct executor *executor = simulator.pipeline->executor;
    for (uint32_t i = 0; i < batch->stages.assemblies.count && executor->unpacking.assemblies.count > 0; i++) {
        struct assembly assembly = batch->stages.assemblies.at[i];
        arena_offset base = plan_buffer(&batch->plan, batch->stages.output)->offset;
        if (base.bytes + assembly.offset - offset >= size)
            continue;
        const struct axis *outermost = &assembly.box.axes[assembly.box.rank - 1];
        cl_mem target = new_undefined_buffer(outermost->count * outermost->to);
        assembly.memory = &(struct memory){ .base = assembly.to };
        scatter_assemblies(executor, target, base, &assembly, 1);
        assert_int_equal(clFinish(executor->queue), CL_SUCCESS);
        clReleaseMemObject(target);
    }
}

cl_int clEnqueueReadBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_read, size_t offset,
                           size_t size, void *ptr, cl_uint num_events_in_wait_list, const cl_event *event_wait_list,
                           cl_event *event)
{
    for (size_t i = 0; i < FORMAT_COUNT && buffer == simulator.pipeline->executor->arena; i++)
        scatter_deliveries(&simulator.pipeline->deliveries[i], offset, size);
    if (buffer == simulator.pipeline->executor->arena)
        scatter_boxes(simulator.pipeline->batch, offset, size);
    return REAL(clEnqueueReadBuffer)(command_queue, buffer, blocking_read, offset, size, ptr, num_events_in_wait_list,
                                     event_wait_list, event);
}

static void forget_dead_buffers(cl_command_queue queue, uint32_t wave)
{
    const struct plan *plan = &simulator.pipeline->batch->plan;
    for (const struct buffer *buffer = plan->buffers.at; buffer < plan->buffers.at + plan->buffers.count; buffer++)
        if (buffer->kind != BUFFER_DESTINATION && buffer->first_wave != NEVER && buffer->last_wave >= simulator.wave &&
            buffer->last_wave < wave)
            overwrite(queue, simulator.pipeline->executor->arena, buffer->offset.bytes,
                      buffer->offset.bytes + shape_bytes(buffer->shape), NULL);
    simulator.wave = wave;
}

/* The kernel's place in the list of those launched, or the empty one at its end. */
static char *place_of(const char *name)
{
    size_t i = 0;
    while (simulator.launched[i][0] && strcmp(simulator.launched[i], name) != 0)
        i++;
    return simulator.launched[i];
}

cl_int clEnqueueNDRangeKernel(cl_command_queue command_queue, cl_kernel kernel, cl_uint work_dim,
                              const size_t *global_work_offset, const size_t *global_work_size,
                              const size_t *local_work_size, cl_uint num_events_in_wait_list,
                              const cl_event *event_wait_list, cl_event *event)
{
    char name[NAME_ROOM];
    assert_int_equal(clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL), CL_SUCCESS);
    snprintf(place_of(name), NAME_ROOM, "%s", name);
    const struct binding *binding = &simulator.pipeline->batch->binding;
    if (simulator.dispatched < binding->dispatches.count && !global_work_offset)
        forget_dead_buffers(command_queue, binding->dispatches.at[simulator.dispatched++].wave);
    return REAL(clEnqueueNDRangeKernel)(command_queue, kernel, work_dim, global_work_offset, global_work_size,
                                        local_work_size, num_events_in_wait_list, event_wait_list, event);
}

void simulator_attach(struct pipeline *pipeline)
{
    struct device *device = pipeline->executor->device;
    simulator.pipeline = pipeline;
    device->resident.page_limit = RESIDENT_PAGES;
    pipeline->executor->staging.bytes = zeroed(STAGING_BYTES, 1);
    pipeline->executor->staging.size = STAGING_BYTES;
    simulator.defined = new_undefined_buffer(SOURCE_BYTES);
    simulator.undefined = new_undefined_buffer(SOURCE_BYTES);
    cl_program program = clCreateProgramWithSource(device->context.handle, 1, &copy_source, NULL, NULL);
    assert_int_equal(clBuildProgram(program, 0, NULL, NULL, NULL, NULL), CL_SUCCESS);
    simulator.copy = clCreateKernel(program, "copy", NULL);
    clReleaseProgram(program);
}

void simulator_detach(void)
{
    struct staging *staging = &simulator.pipeline->executor->staging;
    free(staging->bytes);
    staging->bytes = NULL;
    clReleaseKernel(simulator.copy);
    clReleaseMemObject(simulator.defined);
    clReleaseMemObject(simulator.undefined);
}

void simulator_plant_faults(bool plants)
{
    simulator.plants_faults = plants;
}

void simulator_run_batch(void)
{
    simulator.dispatched = simulator.wave = 0;
    pipeline_run(simulator.pipeline);
    budget_trim(&simulator.pipeline->executor->device->budget, NO_DEADLINE);
}

unsigned simulator_idle_kernels(void)
{
    unsigned idle = 0, all = 0;
    for (enum program_id id = 0; id < PROGRAM_COUNT; id++) {
        char names[sizeof simulator.launched], *rest = NULL;
        cl_program program = context_program(&simulator.pipeline->executor->device->context, id);
        assert_int_equal(clGetProgramInfo(program, CL_PROGRAM_KERNEL_NAMES, sizeof names, names, NULL), CL_SUCCESS);
        for (const char *name = strtok_r(names, ";", &rest); name; name = strtok_r(NULL, ";", &rest), all++) {
            if (*place_of(name))
                continue;
            print_error("%s never ran\n", name);
            idle++;
        }
    }
    print_message("%u of %u kernels ran\n", all - idle, all);
    memset(simulator.launched, 0, sizeof simulator.launched);
    return idle;
}
