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
    bool takes_work = context->ready_formats && !context->has_failed;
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
    context->ready_formats = 0;
    pthread_cond_broadcast(&context->changed);
    pthread_mutex_unlock(&context->lock);
}

enum thaw_status context_check(struct context *context, cl_int error)
{
    if (error == CL_SUCCESS)
        return THAW_OK;
    log_line(LOG_LEVEL_ERROR, "%s: OpenCL error %d", context->info->name, error);
    if (error == CL_MEM_OBJECT_ALLOCATION_FAILURE)
        return THAW_E_DEVICE_MEMORY;
    context_fail(context);
    return THAW_E_DEVICE;
}

/* clFinish may also fail for want of memory, with the commands still under way. */
cl_int drain_queue(cl_command_queue queue)
{
    cl_int error = clFinish(queue);
    if (error != CL_SUCCESS)
        clFinish(queue);
    return error;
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
