#include "daemon/explain.h"

#include "daemon/device/tuning.h"
#include "daemon/formats/batch.h"
#include "lib/common/bytes.h"

#define LISTED_BATCHES 4
#define ARENA_LIMIT GIB
#define UNLIMITED_ROOM (UINT64_MAX / 2)

static json_t *describe_stream(const struct plan *plan, stream_index index)
{
    static const char *const kinds[] = { "stored", "alias", "scratch", "destination" };
    static const char *const types[] = { "serial", "struct", "numeric", "string" };
    const struct stream *stream = plan_stream(plan, index);
    return json_pack("{sIsssssssIsIsbsIsI}", "index", (json_int_t)index.n, "name", stream->name, "kind",
                     kinds[stream->kind], "type", types[stream->shape.type], "width", (json_int_t)stream->shape.width,
                     "count", (json_int_t)stream->shape.count, "bounded", stream->shape.bounded, "bytes",
                     (json_int_t)shape_bytes(stream->shape), "offset", (json_int_t)stream->offset.bytes);
}

static json_t *describe_dispatch(const struct batch *batch, const struct dispatch *dispatch)
{
    json_t *inputs = json_array(), *outputs = json_array();
    for (uint32_t row = 0; row < dispatch->row_count; row++) {
        const struct run *run = &batch->plan.runs.at[batch->binding.order.at[dispatch->first_run + row].n];
        for (uint32_t i = 0; i < run->input_count + run->output_count; i++)
            json_array_append_new(i < run->input_count ? inputs : outputs,
                                  json_integer(plan_operand(&batch->plan, run, i).n));
    }
    return json_pack("{sssIsIsIsoso}", "kernel", kernel_name(dispatch->kernel), "runs", (json_int_t)dispatch->row_count,
                     "items", (json_int_t)dispatch->items, "groups", (json_int_t)dispatch->groups, "inputs", inputs,
                     "outputs", outputs);
}

static json_t *describe_batch(const struct batch *batch)
{
    const struct binding *binding = &batch->binding;
    json_t *streams = json_array(), *waves = json_array();
    for (stream_index index = { 0 }; index.n < batch->plan.streams.count; index.n++)
        if (plan_root(&batch->plan, index)->first_wave != NEVER)
            json_array_append_new(streams, describe_stream(&batch->plan, index));
    for (uint32_t wave = 0, next = 0; wave < batch->plan.wave_count; wave++) {
        json_t *dispatches = json_array();
        for (; next < binding->dispatches.count && binding->dispatches.at[next].wave == wave; next++)
            json_array_append_new(dispatches, describe_dispatch(batch, &binding->dispatches.at[next]));
        json_array_append_new(waves, json_pack("{so}", "dispatches", dispatches));
    }
    return json_pack("{sIsIsoso}", "arena_bytes", (json_int_t)binding->arena_size, "dispatches",
                     (json_int_t)binding->dispatches.count, "streams", streams, "waves", waves);
}

json_t *explain_job(const struct service_settings *settings, struct job *job)
{
    struct tuning tuning;
    struct launch_shape shapes[KERNEL_COUNT];
    tuning_choose(PORTABLE_LIMITS, &(struct service_settings){ 0 }, &tuning);
    tuning_launch_shapes(&tuning, shapes);
    struct request request = { 0 };
    struct job copy = *job;
    copy.request = &request;
    copy.room = UNLIMITED_ROOM;
    struct batch *batch = batch_new();
    if (!batch)
        return NULL;

    json_t *batches = json_array();
    json_int_t count = 0;
    for (bool last = false; !last && job->status == THAW_OK; count++) {
        batch_begin(batch, settings, ARENA_LIMIT);
        const struct slice *slice = batch_add(batch, &copy);
        last = slice->last || slice->pauses;
        job->status = slice->status == THAW_OK ? batch_seal(batch, shapes) : slice->status;
        if (job->status == THAW_OK && count < LISTED_BATCHES)
            json_array_append_new(batches, describe_batch(batch));
    }
    job->detail = copy.detail;
    if (copy.state)
        copy.state->release(copy.state);
    batch_free(batch);
    return json_pack("{sssIso}", "format", formats[format_index_of(job)]->name, "batch_count", count, "batches",
                     batches);
}
