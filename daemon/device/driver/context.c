#include "daemon/device/driver/context.h"

#include "daemon/base/log.h"
#include "daemon/device/driver/program.h"

void context_init(struct context *context, const struct device_info *info, const struct tuning *tuning,
                  const char *cache_directory)
{
    *context = (struct context){ .info = info,
                                 .cache_directory = cache_directory,
                                 .building = PTHREAD_MUTEX_INITIALIZER,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .changed = PTHREAD_COND_INITIALIZER,
                                 .call_lock = PTHREAD_MUTEX_INITIALIZER };
    tuning_build_options(tuning, context->build_options, sizeof context->build_options);
}

const char *context_connect(struct context *context)
{
    context->has_failed = false;
    if (!context->info->little_endian)
        return "it is big-endian";
    context->handle = clCreateContext(NULL, 1, &context->info->id, NULL, NULL, NULL);
    if (!context->handle)
        return "the driver gives no context";
    context->side_queue = clCreateCommandQueue(context->handle, context->info->id, 0, NULL);
    if (!context->side_queue)
        return "it gives no command queue";
    context->finished_event = clCreateUserEvent(context->handle, NULL);
    if (!context->finished_event || clSetUserEventStatus(context->finished_event, CL_COMPLETE) != CL_SUCCESS)
        return "it gives no event";
    return context_program(context, PROGRAM_CORE) ? NULL : BUILD_FAILURE;
}

void context_disconnect(struct context *context)
{
    for (enum program_id id = 0; id < PROGRAM_COUNT; id++)
        context_drop_program(context, id);
    if (context->finished_event)
        clReleaseEvent(context->finished_event);
    if (context->side_queue)
        clReleaseCommandQueue(context->side_queue);
    if (context->handle)
        clReleaseContext(context->handle);
    context->finished_event = NULL;
    context->side_queue = NULL;
    context->handle = NULL;
}

bool context_enter(struct context *context)
{
    pthread_mutex_lock(&context->lock);
    bool takes_work = context->ready_kinds && !context->has_failed;
    context->entered += takes_work;
    pthread_mutex_unlock(&context->lock);
    return takes_work;
}

void context_leave(struct context *context)
{
    pthread_mutex_lock(&context->lock);
    if (--context->entered == 0 && context->has_failed)
        pthread_cond_broadcast(&context->changed);
    pthread_mutex_unlock(&context->lock);
}

void context_fail(struct context *context)
{
    pthread_mutex_lock(&context->lock);
    context->has_failed = true;
    context->ready_kinds = 0;
    pthread_cond_broadcast(&context->changed);
    pthread_mutex_unlock(&context->lock);
}

/* When device memory runs out, clCreateBuffer says CL_OUT_OF_HOST_MEMORY on Intel's driver and CL_OUT_OF_RESOURCES on
 * Rusticl. Intel's also says the latter when it cannot bind a command's buffers. It and Rusticl use the same code for
 * a GPU that was reset, but then a wait gives it too, and every error is followed by a wait. */
static enum thaw_status meaning_of(const struct context *context, enum call_kind kind, cl_int error)
{
    switch (error) {
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
        return THAW_E_DEVICE_MEMORY;
    case CL_OUT_OF_HOST_MEMORY:
        return kind == CALL_ALLOCATES ? THAW_E_DEVICE_MEMORY : THAW_E_NO_MEMORY;
    case CL_OUT_OF_RESOURCES:
        if (kind == CALL_ALLOCATES || (kind == CALL_ENQUEUES && context->info->driver_id == DRIVER_INTEL))
            return THAW_E_DEVICE_MEMORY;
        return THAW_E_DEVICE;
    default:
        return THAW_E_DEVICE;
    }
}

enum thaw_status context_check(struct context *context, enum call_kind kind, cl_int error)
{
    if (error == CL_SUCCESS)
        return THAW_OK;
    enum thaw_status status = meaning_of(context, kind, error);
    log_line(LOG_LEVEL_ERROR, "%s: OpenCL error %d%s", context->info->name, error,
             status == THAW_E_DEVICE ? "" : " (out of memory)");
    if (status == THAW_E_DEVICE)
        context_fail(context);
    return status;
}

cl_mem context_create_buffer(struct context *context, cl_command_queue queue, uint64_t size, enum thaw_status *status)
{
    static const cl_uint zero;
    cl_int error = CL_SUCCESS;
    cl_mem buffer = clCreateBuffer(context->handle, CL_MEM_READ_WRITE, size, NULL, &error);
    *status = context_check(context, CALL_ALLOCATES, error);
    if (*status == THAW_OK)
        *status = context_check(context, CALL_ENQUEUES,
                                clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, sizeof zero, &zero, 0, NULL, NULL));
    if (*status == THAW_OK)
        return buffer;
    if (buffer)
        clReleaseMemObject(buffer);
    return NULL;
}

/* Once a command has failed on one of Rusticl's queues, all later ones do. Only a new context replaces this queue. */
bool context_finish_side_queue(struct context *context, cl_int error)
{
    enum thaw_status waited = context_check(context, CALL_WAITS, drain_queue(context->side_queue));
    if (waited == THAW_E_NO_MEMORY)
        context_fail(context);
    return context_check(context, CALL_ENQUEUES, error) == THAW_OK && waited == THAW_OK;
}

/* clFinish may also fail for want of memory, with the commands still under way. */
cl_int drain_queue(cl_command_queue queue)
{
    cl_int error = clFinish(queue);
    if (error != CL_SUCCESS)
        clFinish(queue);
    return error;
}

/* A driver may keep a buffer for as long as it is mapped, so this is worth a second try. */
void unmap_buffer(cl_command_queue queue, cl_mem buffer, void *bytes)
{
    if (clEnqueueUnmapMemObject(queue, buffer, bytes, 0, NULL, NULL) != CL_SUCCESS)
        clEnqueueUnmapMemObject(queue, buffer, bytes, 0, NULL, NULL);
    drain_queue(queue);
}

cl_program context_program(struct context *context, enum program_id id)
{
    if (context->programs[id])
        return context->programs[id];
    pthread_mutex_lock(&context->building);
    if (!context->programs[id])
        context->programs[id] =
            program_build(context->handle, context->info, id, context->build_options, context->cache_directory);
    pthread_mutex_unlock(&context->building);
    return context->programs[id];
}

void context_drop_program(struct context *context, enum program_id id)
{
    cl_program program = atomic_exchange(&context->programs[id], NULL);
    if (program)
        clReleaseProgram(program);
}
