#include "daemon/route/explain.h"

#include "daemon/device/driver/tuning.h"
#include "daemon/formats/batch.h"
#include "lib/base/bytes.h"
#include "lib/framing/formats.h"

#include <stdlib.h>

#define LISTED_BATCHES 4
#define ARENA_LIMIT GIB
#define UNLIMITED_ROOM (UINT64_MAX / 2)

static const char *const types[] = { "serial", "struct", "numeric", "string" };

static json_t *describe_buffer(const struct plan *plan, buffer_index index)
{
    static const char *const kinds[] = { "stored", "alias", "scratch", "destination" };
    const struct buffer *buffer = plan_buffer(plan, index);
    json_t *description =
        json_pack("{sIsssssssIsIsbsIsI}", "index", (json_int_t)index.n, "name", buffer->name, "kind",
                  kinds[buffer->kind], "type", types[buffer->shape.type], "width", (json_int_t)buffer->shape.width,
                  "count", (json_int_t)buffer->shape.count, "bounded", buffer->shape.bounded, "bytes",
                  (json_int_t)shape_bytes(buffer->shape), "offset", (json_int_t)buffer->offset.bytes);
    if (buffer->kind == BUFFER_ALIAS)
        json_object_set_new(description, "parent", json_integer(buffer->parent.n));
    return description;
}

static void list_operands(const struct plan *plan, const struct run *run, json_t *inputs, json_t *outputs)
{
    for (uint32_t i = 0; i < run->input_count + run->output_count; i++)
        json_array_append_new(i < run->input_count ? inputs : outputs, json_integer(plan_operand(plan, run, i).n));
}

static bool is_listed(const struct run *run)
{
    return run->wave != NEVER || run->transform->kernel == KERNEL_NONE;
}

static json_t *describe_run(const struct plan *plan, const struct run *run)
{
    json_t *inputs = json_array(), *outputs = json_array();
    bool launches = run->wave != NEVER;
    list_operands(plan, run, inputs, outputs);
    return json_pack("{ssss?sososo}", "name", run->name ? run->name : run->transform->name, "kernel",
                     launches ? kernel_name(run->transform->kernel) : NULL, "wave",
                     launches ? json_integer(run->wave) : json_null(), "inputs", inputs, "outputs", outputs);
}

/* Those that have a place in the arena, and the empty ones that only an aliasing run names. NULL without memory. */
static json_t *describe_buffers(const struct plan *plan)
{
    bool *named = calloc(plan->buffers.count + 1, sizeof *named);
    if (!named)
        return NULL;
    json_t *buffers = json_array();
    for (const struct run *run = plan->runs.at; run < plan->runs.at + plan->runs.count; run++)
        for (uint32_t i = 0; is_listed(run) && i < run->input_count + run->output_count; i++)
            named[plan_buffer(plan, plan_operand(plan, run, i))->root.n] = true;
    for (buffer_index index = { 0 }; index.n < plan->buffers.count; index.n++)
        if (named[plan_buffer(plan, index)->root.n])
            json_array_append_new(buffers, describe_buffer(plan, index));
    free(named);
    return buffers;
}

static json_t *describe_outputs(const struct item *item)
{
    json_t *outputs = json_array();
    for (const struct typed_output *output = item->outputs; output && output < item->outputs + item->output_count;
         output++)
        json_array_append_new(outputs,
                              json_pack("{sssIsIsI}", "type", types[output->type], "width", (json_int_t)output->width,
                                        "count", (json_int_t)output->count, "size", (json_int_t)output->size));
    return outputs;
}

static json_t *describe_dispatch(const struct batch *batch, const struct dispatch *dispatch)
{
    json_t *inputs = json_array(), *outputs = json_array();
    for (uint32_t row = 0; row < dispatch->row_count; row++) {
        const struct run *run = &batch->plan.runs.at[batch->binding.order.at[dispatch->first_run + row].index];
        list_operands(&batch->plan, run, inputs, outputs);
    }
    return json_pack("{sssIsIsIsoso}", "kernel", kernel_name(dispatch->kernel), "runs", (json_int_t)dispatch->row_count,
                     "items", (json_int_t)dispatch->elements, "groups", (json_int_t)dispatch->groups, "inputs", inputs,
                     "outputs", outputs);
}

static json_t *describe_batch(const struct batch *batch)
{
    const struct binding *binding = &batch->binding;
    json_t *runs = json_array(), *waves = json_array();
    for (uint32_t i = 0; i < batch->plan.runs.count; i++)
        if (is_listed(&batch->plan.runs.at[i]))
            json_array_append_new(runs, describe_run(&batch->plan, &batch->plan.runs.at[i]));
    for (uint32_t wave = 0, next = 0; wave < batch->plan.wave_count; wave++) {
        json_t *dispatches = json_array();
        for (; next < binding->dispatches.count && binding->dispatches.at[next].wave == wave; next++)
            json_array_append_new(dispatches, describe_dispatch(batch, &binding->dispatches.at[next]));
        json_array_append_new(waves, json_pack("{so}", "dispatches", dispatches));
    }
    return json_pack("{sIsIsososo}", "arena_bytes", (json_int_t)binding->arena_size, "dispatches",
                     (json_int_t)binding->dispatches.count, "streams", describe_buffers(&batch->plan), "runs", runs,
                     "waves", waves);
}

json_t *explain_item(const struct service_settings *settings, struct item *item)
{
    struct tuning tuning;
    struct launch_shape shapes[KERNEL_COUNT];
    tuning_choose(PORTABLE_LIMITS, &(struct service_settings){ 0 }, &tuning);
    tuning_launch_shapes(&tuning, shapes);
    struct request request = { 0 };
    struct item copy = *item;
    copy.request = &request;
    copy.room = UNLIMITED_ROOM;
    struct batch *batch = batch_new();
    if (!batch)
        return NULL;

    json_t *batches = json_array();
    json_int_t count = 0;
    bool pauses = false;
    for (bool last = false; !last && !pauses && item->status == THAW_OK; count++) {
        if (item->request && atomic_load(&item->request->cancelled))
            atomic_store(&request.cancelled, true);
        batch_begin(batch, settings, ARENA_LIMIT);
        batch_allow_up_to(batch, LARGEST_BUFFER);
        const struct slice *slice = batch_add(batch, &copy);
        last = slice->last;
        copy.detail = slice->detail ? slice->detail : copy.detail;
        pauses = slice->pauses && !last;
        item->status = slice->status == THAW_OK ? batch_seal(batch, shapes) : slice->status;
        if (item->status == THAW_OK && count < LISTED_BATCHES)
            json_array_append_new(batches, describe_batch(batch));
    }
    item->detail = copy.detail;
    if (copy.state)
        state_release(copy.state);
    batch_free(batch);
    json_t *outputs = describe_outputs(&copy);
    free(copy.outputs);
    return json_pack("{sssIsbsoso}", "format", format_name(formats[format_index_of(item)]->id), "batch_count", count,
                     "pauses", pauses, "outputs", outputs, "batches", batches);
}
