#include "daemon/server/handlers/work.h"

#include "daemon/base/folding.h"
#include "daemon/route/service.h"
#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>

#define MOST_COUNTED (256 * GIB) /* of one item, so that no sum overflows */

enum {
    KNOWN_FLAGS = THAW_NO_CHECK | THAW_TIMED,
    RESOURCES_PER_ITEM = 3
};

bool params_supported(const struct thaw_wire_params *params, uint64_t formats, bool has_stage)
{
    const bool format_known =
        params->format == THAW_FORMAT_AUTO || (params->format < 64 && ((formats >> params->format) & 1));
    if (params->format == THAW_FORMAT_STORED && !has_stage)
        return false;
    const unsigned element_size = params->flags >> THAW_WIRE_ELEMENT_SIZE_SHIFT;
    return format_known && params->engine <= THAW_ENGINE_CPU && !((uint8_t)params->flags & ~KNOWN_FLAGS) &&
           (element_size > 0) == (params->format == THAW_FORMAT_HDF5_BITSHUFFLE);
}

static bool fits(uint64_t offset, uint64_t size, uint64_t limit)
{
    return offset <= limit && size <= limit - offset;
}

/* Finds the range's offset within the inline input. An empty range lies anywhere. */
static bool fits_inline(const struct thaw_wire_range *range, uint32_t start, uint64_t size, uint64_t *offset)
{
    *offset = range->size > 0 ? range->offset - start : 0;
    return range->size == 0 || (range->offset >= start && fits(*offset, range->size, size));
}

enum thaw_status locate_bytes(const struct call *call, const struct thaw_wire_range *range, const uint8_t **bytes)
{
    if (range->reserved != 0)
        return THAW_E_UNSUPPORTED;
    if (range->region == THAW_WIRE_INLINE) {
        uint64_t offset = 0;
        if (!fits_inline(range, call->body_end, call->message->header.size - call->body_end, &offset))
            return THAW_E_RANGE;
        *bytes = call->message->bytes + call->body_end + offset;
        return THAW_OK;
    }
    const struct resource *region = thawlib_table_get(&call->connection->regions, range->region);
    if (!region)
        return THAW_E_UNKNOWN_ID;
    if (!region->mapping)
        return THAW_E_INVALID;
    resource_check(region);
    if (resource_has_holes(region))
        return THAW_E_BAD_REGION;
    if (!fits(range->offset, range->size, region->size))
        return THAW_E_RANGE;
    *bytes = region->memory->base + range->offset;
    return THAW_OK;
}

/* NULL for an unknown id. The work takes one reference, however many of its items name the resource. */
static struct resource *use_resource(struct admission *admission, struct recent_id *recent, const struct table *table,
                                     uint32_t id)
{
    if (id == recent->id)
        return recent->resource;
    struct resource *resource = thawlib_table_get(table, id);
    *recent = (struct recent_id){ id, resource };
    if (resource && resource->last_admission != admission->number) {
        resource->last_admission = admission->number;
        resource->references++;
        resource_check(resource);
        admission->work->resources[admission->work->resource_count++] = resource;
    }
    return resource;
}

static enum thaw_status place(struct admission *admission, struct recent_id *recent,
                              const struct thaw_wire_range *range, struct memory **memory, uint8_t **bytes)
{
    uint64_t offset = range->offset;
    if (range->region == THAW_WIRE_INLINE) {
        *memory = &admission->work->inline_input;
        if (!fits_inline(range, admission->inline_start, (*memory)->size, &offset))
            return THAW_E_RANGE;
    } else {
        struct resource *region = use_resource(admission, recent, &admission->connection->regions, range->region);
        if (!region)
            return THAW_E_UNKNOWN_ID;
        if (resource_has_holes(region))
            return THAW_E_BAD_REGION;
        *memory = region->memory;
        if (!fits(offset, range->size, region->size))
            return THAW_E_RANGE;
    }
    *bytes = (*memory)->base + offset;
    return THAW_OK;
}

/* Of the regions that an item's two ranges have just been placed in. */
static bool are_one_file(const struct admission *admission)
{
    const struct mapping *read = admission->input.resource->mapping, *written = admission->output.resource->mapping;
    return written && read->inode == written->inode;
}

static bool intersect(struct thaw_wire_range one, struct thaw_wire_range other)
{
    return one.size > 0 && other.size > 0 && one.offset < other.offset + other.size &&
           other.offset < one.offset + one.size;
}

static bool is_in_regions(const struct thaw_wire_item *wire)
{
    return wire->input.region != THAW_WIRE_INLINE && wire->output.region != THAW_WIRE_INLINE;
}

static enum thaw_status resolve(struct admission *admission, const struct thaw_wire_item *wire, bool has_stage,
                                struct item *item)
{
    if (wire->input.reserved != 0 || wire->output.reserved != 0 ||
        !params_supported(&wire->params, admission->formats, has_stage))
        return THAW_E_UNSUPPORTED;
    if (wire->output.region == THAW_WIRE_INLINE && wire->output.size > 0)
        return THAW_E_INVALID;

    uint8_t *input = NULL;
    enum thaw_status status = place(admission, &admission->input, &wire->input, &item->input_memory, &input);
    if (status == THAW_OK)
        status = place(admission, &admission->output, &wire->output, &item->output_memory, &item->output);
    if (status != THAW_OK)
        return status;
    if (wire->input.region != THAW_WIRE_INLINE && !admission->input.resource->mapping)
        return THAW_E_INVALID;
    if (is_in_regions(wire) && are_one_file(admission) && intersect(wire->input, wire->output))
        return THAW_E_OVERLAP;

    if (wire->params.dictionary != 0) {
        struct resource *dictionary = use_resource(admission, &admission->dictionary,
                                                   &admission->connection->dictionaries, wire->params.dictionary);
        if (!dictionary)
            return THAW_E_UNKNOWN_ID;
        item->dictionary = dictionary->memory;
    }
    item->input = input;
    item->input_size = wire->input.size;
    item->room = wire->output.size;
    item->flags = wire->params.flags & KNOWN_FLAGS;
    item->element_size = wire->params.flags >> THAW_WIRE_ELEMENT_SIZE_SHIFT;
    item->format = wire->params.format;
    item->engine = wire->params.engine;
    return THAW_OK;
}

static void begin_item(struct admission *admission, const struct thaw_wire_item *wire, bool has_stage,
                       struct item *item)
{
    const uint64_t limit = admission->connection->limits->window;
    zero_record(item, sizeof *item);
    item->request = &admission->work->request;
    item->max_window = wire->params.max_window ? min_u64(wire->params.max_window, limit) : limit;
    item->status = (uint16_t)resolve(admission, wire, has_stage, item);
}

static uint64_t counted(uint64_t bytes)
{
    return min_u64(bytes, MOST_COUNTED);
}

static void count_bytes(struct admission *admission, uint64_t bytes)
{
    admission->work->bytes += bytes;
    quota_add(admission->connection, QUOTA_BYTES_IN_FLIGHT, bytes);
}

__attribute__((flatten)) void admit(struct admission *admission, const struct thaw_wire_item *wire, struct item *item)
{
    begin_item(admission, wire, false, item);
    count_bytes(admission, counted(item->input_size + item->room));
}

static bool is_small(struct thaw_wire_range range)
{
    return range.size <= LARGEST_FOLDED_RANGE;
}

/* Whether two items on the wire have the same params and regions. */
static bool are_alike(const uint8_t *one, const uint8_t *other)
{
    const size_t input = offsetof(struct thaw_wire_item, input), output = offsetof(struct thaw_wire_item, output),
                 params = offsetof(struct thaw_wire_item, params),
                 before_offset = offsetof(struct thaw_wire_range, offset);
    return memcmp(one + input, other + input, before_offset) == 0 &&
           memcmp(one + output, other + output, before_offset) == 0 &&
           memcmp(one + params, other + params, sizeof(struct thaw_wire_params)) == 0;
}

static struct thaw_wire_range range_at(const uint8_t *bytes)
{
    struct thaw_wire_range range;
    memcpy(&range, bytes, sizeof range);
    return range;
}

/* Folds as many of the items after the model into it as can be. It has just been admitted from these bytes, so only
 * their ranges are left to check. */
static void fold(struct admission *admission, struct item *model, const uint8_t *model_bytes, uint32_t items_after)
{
    struct folded_item *const first = folded_into(model), *const end = first + min_u64(items_after, UINT8_MAX);
    uint8_t *const inputs = model->input_memory->base, *const outputs = model->output_memory->base;
    const uint64_t inputs_size = admission->input.resource->size, outputs_size = admission->output.resource->size;
    const bool may_overlap = are_one_file(admission);
    struct folded_item *next = first;
    uint64_t their_bytes = 0;
    for (const uint8_t *bytes = model_bytes; next < end && their_bytes < ENOUGH_FOLDED_BYTES; next++) {
        bytes += sizeof(struct thaw_wire_item);
        const struct thaw_wire_range input = range_at(bytes + offsetof(struct thaw_wire_item, input)),
                                     output = range_at(bytes + offsetof(struct thaw_wire_item, output));
        if (!are_alike(bytes, model_bytes) || !is_small(input) || !is_small(output) ||
            !fits(input.offset, input.size, inputs_size) || !fits(output.offset, output.size, outputs_size) ||
            (may_overlap && intersect(input, output)))
            break;
        *next = (struct folded_item){ .input = inputs + input.offset,
                                      .output = outputs + output.offset,
                                      .input_size = (uint32_t)input.size,
                                      .room = (uint32_t)output.size };
        their_bytes += input.size + output.size;
    }
    model->folded_count = (uint8_t)(next - first);
    count_bytes(admission, their_bytes);
}

void admit_all(struct admission *admission, const uint8_t *bytes)
{
    const struct request *request = &admission->work->request;
    for (uint32_t i = 0; i < request->item_count; i += item_span(&request->items[i])) {
        struct item *item = &request->items[i];
        struct thaw_wire_item wire;
        memcpy(&wire, bytes + i * sizeof wire, sizeof wire);
        admit(admission, &wire, item);
        if (item->status == THAW_OK && is_in_regions(&wire) && is_small(wire.input) && is_small(wire.output))
            fold(admission, item, bytes + i * sizeof wire, request->item_count - i - 1);
    }
}

/* Many items share one array, so it is their chunks that count. */
void admit_with_stage(struct admission *admission, const struct thaw_wire_item *wire, struct item *item,
                      struct item_stage *own, const struct stage *stage, const struct thaw_wire_placement *placement)
{
    begin_item(admission, wire, true, item);
    if (item->status == THAW_OK)
        item->status = (uint16_t)(stage ? stage_attach(item, own, stage, placement) : THAW_E_RANGE);
    if (stage && item->stage)
        count_bytes(admission, counted(item->input_size + max_u64(stage->largest_size, stage->box_bytes)));
}

static void on_finished(struct request *request)
{
    operation_post(&CONTAINER_OF(request, struct work, request)->operation);
}

void *work_begin(struct admission *admission, const struct call *call, size_t size, uint32_t item_count,
                 uint32_t inline_start)
{
    struct connection *connection = call->connection;
    const size_t inline_size = call->message->header.size - inline_start;
    const bool takes_message = inline_size > inline_start && transport_can_give_message(&connection->transport);
    const size_t most_resources =
        min_u64((uint64_t)item_count * RESOURCES_PER_ITEM,
                (uint64_t)connection->regions.count + connection->dictionaries.count + RESOURCES_PER_ITEM);
    const size_t folded_at = size + item_count * sizeof(struct item);
    const size_t resources_at = folded_at + item_count * sizeof(struct folded_item);
    const size_t inline_at = resources_at + most_resources * sizeof(struct resource *);
    uint8_t *bytes = operation_begin(connection, call->tag, inline_at + (takes_message ? 0 : inline_size));
    if (!bytes)
        return NULL;

    struct work *work = (void *)bytes;
    work->request = (struct request){ .items = (void *)(bytes + size),
                                      .folded = (void *)(bytes + folded_at),
                                      .item_count = item_count,
                                      .client = connection->number,
                                      .flows = connection->flows,
                                      .accounts = connection->user->accounts,
                                      .user = connection->user->id,
                                      .measures_later = true,
                                      .users_outputs = &connection->user->outputs,
                                      .finished = on_finished };
    work->resources = (void *)(bytes + resources_at);
    work->resource_count = 0;
    work->bytes = 0;
    work->is_plain = false;
    work->message = takes_message ? transport_take_message(&connection->transport) : NULL;
    work->inline_input = (struct memory){ .size = inline_size };
    work->inline_input.base = takes_message
                                  ? (uint8_t *)work->message + inline_start
                                  : memcpy(bytes + inline_at, call->message->bytes + inline_start, inline_size);

    quota_add(connection, QUOTA_ITEMS_IN_FLIGHT, item_count);
    connection->inline_bytes += inline_size;
    *admission = (struct admission){ .work = work,
                                     .connection = connection,
                                     .number = ++connection->server->last_admission,
                                     .formats = service_formats(),
                                     .inline_start = inline_start };
    return work;
}

static void cancel(struct operation *operation)
{
    struct request *request = &((struct work *)operation)->request;
    service_cancel(operation->connection->server->service, request);
    atomic_store(&request->cancelled, true);
}

static bool needs_measuring(const struct item *item)
{
    return item->status == THAW_E_NO_ROOM && item->input_size > LARGEST_MEASURED_AT_ONCE;
}

static void measure(struct job *job)
{
    struct request *request = &CONTAINER_OF(job, struct work, job)->request;
    request->measures_later = false;
    for (uint32_t i = 0; i < request->item_count && !atomic_load(&request->cancelled); i++) {
        if (needs_measuring(&request->items[i]))
            service_measure(&request->items[i]);
    }
}

/* The connection is about to end for the holes, but this reply may come first, and must vouch for no bytes. */
static void conclude(struct work *work)
{
    bool met_holes = false;
    for (uint32_t i = 0; i < work->resource_count; i++)
        met_holes |= resource_has_holes(work->resources[i]);
    work->is_plain &= !met_holes;
    for (uint32_t i = 0; met_holes && i < work->request.item_count; i++) {
        struct item *item = &work->request.items[i];
        item->status = THAW_E_BAD_REGION;
        item->size = item->frames = item->room_wanted = 0;
        if (item->feed)
            item->feed->last_boundary.is_known = false;
    }
    work->complete(&work->operation);
}

static void after_measuring(struct job *job)
{
    conclude(CONTAINER_OF(job, struct work, job));
}

static void after_engines(struct operation *operation)
{
    struct work *work = (struct work *)operation;
    for (uint32_t i = 0; !work->is_plain && i < work->request.item_count; i++) {
        if (needs_measuring(&work->request.items[i]) && !atomic_load(&work->request.cancelled)) {
            job_start(&operation->connection->user->jobs[JOB_MEASURING], &work->job, measure, after_measuring);
            return;
        }
    }
    conclude(work);
}

void work_submit(struct work *work, void (*complete)(struct operation *operation))
{
    work->operation.cancel = cancel;
    work->operation.complete = after_engines;
    work->complete = complete;
    service_submit(work->operation.connection->server->service, &work->request);
}

void work_cancel_items(struct work *work)
{
    items_unfold(work->request.items, work->request.item_count);
    for (struct item *item = work->request.items; item < work->request.items + work->request.item_count; item++)
        item->status = item->status == THAW_OK ? THAW_E_CANCELLED : item->status;
}

static void on_window_free(struct window *window)
{
    struct work *work = CONTAINER_OF(window, struct work_window, window)->waiting;
    work_submit(work, work->complete);
}

/* It still goes through the service, which lets go of a feed's state. */
static void cancel_waiting_for_window(struct operation *operation)
{
    struct work *work = (struct work *)operation;
    window_stop_waiting(&work->window->window);
    work_cancel_items(work);
    work_submit(work, work->complete);
}

void work_submit_within(struct work *work, struct work_window *window, uint64_t growth, uint64_t claim,
                        void (*complete)(struct operation *operation))
{
    if (window_reserve(&window->window, growth, claim)) {
        work_submit(work, complete);
        return;
    }
    window->window.resume = on_window_free;
    window->waiting = work;
    work->window = window;
    work->complete = complete;
    work->operation.cancel = cancel_waiting_for_window;
}

void work_end(struct work *work)
{
    struct connection *connection = work->operation.connection;
    quota_remove(connection, QUOTA_ITEMS_IN_FLIGHT, work->request.item_count);
    quota_remove(connection, QUOTA_BYTES_IN_FLIGHT, work->bytes);
    connection->user->outputs -= work->request.outputs;
    connection->inline_bytes -= work->inline_input.size;
    operation_end(&work->operation);
}

void work_free(struct work *work)
{
    for (uint32_t i = 0; i < work->resource_count; i++)
        resource_unref(work->resources[i]);
    for (uint32_t i = 0; !work->is_plain && i < work->request.item_count; i += item_span(&work->request.items[i]))
        free(work->request.items[i].outputs);
    memory_release_attachments(&work->inline_input); /* never a pin, so this is quick */
    free(work->message);
    free(work);
}
