#include "lib/client/decode/submit.h"

#include "lib/client/decode/dictionary.h"
#include "lib/client/decode/submission.h"
#include "lib/client/link/arguments.h"
#include "lib/client/link/call.h"
#include "lib/client/memory/pool.h"

#include <stdlib.h>
#include <string.h>

/* Past either, a further submission gets THAW_E_AGAIN. */
#define MOST_UNREAPED_ITEMS ((size_t)1 << 20)
#define MOST_COPIED_BYTES GIB

struct message {
    struct thaw_wire_header header;
    struct thaw_wire_decode decode;
    uint8_t items[]; /* and then their stages */
};

struct draft {
    thaw_client *client;
    const uint8_t *items;
    size_t stride, count, items_per_part;
    bool is_private;
    struct submission *submission;
    uint8_t *messages; /* one for each part, end to end; inline input follows a lone one */
    size_t messages_size;
    size_t wire_stride;  /* of its items, which have placements only if any has a stage */
    struct table stages; /* those in the last message, by the caller's pointers */

    size_t outside_bytes;
    bool has_outside_input;

    /* Neighbouring items mostly share these. */
    thaw_region *input_region, *output_region;
    const struct thaw_params *params;
    struct thaw_wire_params wire_params;
};

static struct message *message_at(const struct draft *draft, size_t offset)
{
    return (struct message *)(draft->messages + offset);
}

static struct thaw_wire_item *wire_item(struct message *message, size_t index)
{
    return (struct thaw_wire_item *)(message->items + index * message->decode.item_stride);
}

static thaw_region *own_region(const thaw_client *client, thaw_region **last, const void *data, size_t size)
{
    if (!*last || !region_holds(*last, data, size)) {
        thaw_region *region = thawlib_region_holding(client, data, size);
        if (!region || region->inherited)
            return NULL;
        *last = region;
    }
    return *last;
}

static struct thaw_wire_range use_region(thaw_region *region, const void *data, size_t size, thaw_region **used)
{
    region->users++;
    *used = region;
    return region_range(region, data, size);
}

static int place_output(struct draft *draft, const struct thaw_item *item, struct thaw_wire_item *wire,
                        struct entry *entry)
{
    thaw_region *region = own_region(draft->client, &draft->output_region, item->output, item->room);
    if (region && region->refusal != THAW_OK)
        return FAIL(region->refusal, "the restarted daemon refused the output's region: %s",
                    status_text(region->refusal));
    if (region)
        wire->output = use_region(region, item->output, item->room, &entry->output_region);
    else if (item->room == 0)
        wire->output = (struct thaw_wire_range){ 0 };
    else if (thawlib_region_holding(draft->client, item->output, item->room))
        return FAIL(THAW_E_RANGE, "the output lies in a region of the parent process");
    else
        return FAIL(THAW_E_RANGE, "the output does not lie inside one of this client's regions");
    return THAW_OK;
}

/* An input that has yet to be copied is left with region 0. */
static int place_input(struct draft *draft, const struct thaw_item *item, struct thaw_wire_item *wire,
                       struct entry *entry)
{
    thaw_region *region = own_region(draft->client, &draft->input_region, item->input, item->input_size);
    if (region && !is_device_region(region)) {
        wire->input = use_region(region, item->input, item->input_size, &entry->input_region);
        return THAW_OK;
    }
    int status = thawlib_check_readable(draft->client, item->input, item->input_size);
    if (status != THAW_OK)
        return status;
    if (!item->input && item->input_size > 0)
        return FAIL(THAW_E_INVALID, "the input is NULL");
    if (item->input_size > PTRDIFF_MAX - draft->outside_bytes)
        return FAIL(THAW_E_LIMIT, "the input is too large to copy");
    wire->input = (struct thaw_wire_range){ .size = item->input_size };
    draft->outside_bytes += item->input_size;
    draft->has_outside_input = true;
    return THAW_OK;
}

static int translate_stage(const struct thaw_stage *given, struct thaw_wire_stage *wire)
{
    _Static_assert(sizeof(struct thaw_filter) == sizeof(struct thaw_wire_filter) &&
                       sizeof(struct thaw_axis) == sizeof(struct thaw_wire_axis),
                   "filters and axes are sent as they are");
    struct thaw_stage stage;
    int status = thawlib_read_struct(&stage, sizeof stage, given, given->struct_size, "thaw_stage");
    if (status != THAW_OK)
        return status;
    if (stage.filter_count > THAW_MOST_FILTERS || stage.axis_count > THAW_MOST_AXES)
        return FAIL(THAW_E_LIMIT, "a stage may have %d filters and %d axes", THAW_MOST_FILTERS, THAW_MOST_AXES);
    if ((stage.filter_count > 0 && !stage.filters) || (stage.axis_count > 0 && !stage.axes))
        return FAIL(THAW_E_INVALID, "the stage's filters or axes are NULL");
    *wire = (struct thaw_wire_stage){ .chunk_size = stage.chunk_size,
                                      .element_size = stage.element_size,
                                      .filter_count = stage.filter_count,
                                      .filters_before_codec = stage.filters_before_codec,
                                      .axis_count = stage.axis_count };
    if (stage.filter_count > 0)
        memcpy(wire->filters, stage.filters, stage.filter_count * sizeof *stage.filters);
    if (stage.axis_count > 0)
        memcpy(wire->axes, stage.axes, stage.axis_count * sizeof *stage.axes);
    return THAW_OK;
}

/* A stage that the message does not have yet is added at its end. */
static int translate_placement(struct draft *draft, const struct thaw_item *item, struct message *message,
                               struct thaw_wire_placement *placement)
{
    *placement = (struct thaw_wire_placement){ 0 };
    if (!item->stage)
        return THAW_OK;
    struct thaw_wire_stage *first = (struct thaw_wire_stage *)wire_item(message, message->decode.item_count);
    struct thaw_wire_stage *stage = thawlib_table_get(&draft->stages, (uintptr_t)item->stage);
    if (!stage) {
        stage = first + draft->stages.count;
        int status = translate_stage(item->stage, stage);
        if (status != THAW_OK)
            return status;
        if (!thawlib_table_add(&draft->stages, (uintptr_t)item->stage, stage))
            return FAIL_NO_MEMORY();
        message->header.size += sizeof *stage;
    }
    *placement =
        (struct thaw_wire_placement){ (uint32_t)(stage - first) + 1, 0, item->chunk_offset, item->array_offset };
    return THAW_OK;
}

static int translate_item(struct draft *draft, size_t index, struct message *message, struct thaw_wire_item *wire,
                          struct entry *entry)
{
    struct thaw_item item;
    const uint8_t *given = draft->items + index * draft->stride;
    int status = THAW_OK;
    if (draft->stride == sizeof item)
        memcpy(&item, given, sizeof item);
    else
        status = thawlib_read_grown_struct(&item, sizeof item, offsetof(struct thaw_item, stage), given, draft->stride,
                                           "thaw_item");
    if (status == THAW_OK && draft->wire_stride > sizeof *wire)
        status = translate_placement(draft, &item, message, (struct thaw_wire_placement *)(wire + 1));
    if (status != THAW_OK)
        return status;
    if (item.reserved != 0)
        return FAIL(THAW_E_INVALID, "the reserved field is not zero");
    if (item.params != draft->params) {
        status = thawlib_read_params(draft->client, item.params, &draft->wire_params);
        if (status != THAW_OK)
            return status;
        draft->params = item.params;
    }
    wire->params = draft->wire_params;
    entry->tag = item.tag;
    entry->output = item.output;
    entry->dictionary = item.params ? (thaw_dictionary *)item.params->dictionary : NULL;
    if (entry->dictionary)
        entry->dictionary->users++;
    status = place_output(draft, &item, wire, entry);
    return status == THAW_OK ? place_input(draft, &item, wire, entry) : status;
}

static int translate(struct draft *draft)
{
    for (size_t p = 0, index = 0; p < draft->submission->part_count; p++) {
        struct part *part = &draft->submission->parts[p];
        struct message *message = message_at(draft, draft->messages_size);
        part->message = &message->header;
        message->header = (struct thaw_wire_header){
            .size = (uint32_t)(sizeof *message + part->count * draft->wire_stride),
            .type = THAW_WIRE_DECODE,
            .tag = part->request.tag,
        };
        message->decode = (struct thaw_wire_decode){ (uint32_t)part->count, (uint32_t)draft->wire_stride };
        int status = THAW_OK;
        for (size_t i = 0; i < part->count && status == THAW_OK; i++, index++)
            status = translate_item(draft, index, message, wire_item(message, i), &part->entries[i]);
        thawlib_table_clear(&draft->stages);
        if (status != THAW_OK)
            return draft->is_private ? status : FAIL(status, "item %zu: %s", index - 1, thaw_last_error());
        draft->messages_size += message->header.size;
    }
    return THAW_OK;
}

/* Copies the outside inputs end to end into memory that the daemon knows as start. Needs no lock. */
static void copy_inputs(const struct draft *draft, uint8_t *memory, struct thaw_wire_range start)
{
    size_t at = 0;
    for (size_t offset = 0, index = 0; offset < draft->messages_size;
         offset += message_at(draft, offset)->header.size) {
        struct message *message = message_at(draft, offset);
        for (size_t i = 0; i < message->decode.item_count; i++, index++) {
            struct thaw_wire_item *wire = wire_item(message, i);
            if (wire->input.region != 0)
                continue;
            const void *input;
            memcpy((void *)&input, draft->items + index * draft->stride + offsetof(struct thaw_item, input),
                   sizeof input);
            if (wire->input.size > 0)
                memcpy(memory + at, input, wire->input.size);
            wire->input.region = start.region;
            wire->input.offset = start.offset + at;
            at += wire->input.size;
        }
    }
}

static int copy_inline(struct draft *draft)
{
    uint8_t *grown = realloc(draft->messages, draft->messages_size + draft->outside_bytes);
    if (!grown)
        return FAIL_NO_MEMORY();
    draft->messages = grown;
    copy_inputs(draft, grown + draft->messages_size,
                (struct thaw_wire_range){ .region = THAW_WIRE_INLINE, .offset = draft->messages_size });
    draft->messages_size += draft->outside_bytes;
    struct thaw_wire_header *header = &message_at(draft, 0)->header;
    header->size = (uint32_t)draft->messages_size;
    draft->submission->parts[0].message = header;
    return THAW_OK;
}

static int copy_to_pool(struct draft *draft)
{
    thaw_client *client = draft->client;
    struct submission *submission = draft->submission;
    size_t in_flight = client->copied_bytes;
    if (!draft->is_private && in_flight > 0 && in_flight + draft->outside_bytes > MOST_COPIED_BYTES)
        return FAIL(THAW_E_AGAIN, "%zu bytes of copied input are in flight; reap first", in_flight);
    int status = thawlib_pool_alloc(client->pool, draft->outside_bytes, HEAP_GRANULE, BRIEF, &submission->copy);
    if (status != THAW_OK)
        return status;
    submission->copied_bytes = draft->outside_bytes;
    uint8_t *memory = submission->copy->data;
    struct thaw_wire_range start = block_range(submission->copy, 0);
    thawlib_unlock(client);
    copy_inputs(draft, memory, start);
    thawlib_lock(client);
    return THAW_OK;
}

static int place_outside_inputs(struct draft *draft)
{
    if (!draft->has_outside_input)
        return THAW_OK;
    bool fits = draft->submission->part_count == 1 && draft->outside_bytes <= thawlib_inline_limit(draft->client) &&
                draft->messages_size + draft->outside_bytes <= draft->client->limits.max_message_size;
    return fits ? copy_inline(draft) : copy_to_pool(draft);
}

/* How often an item's stage is not the last one seen. There are no more stages than that. */
static size_t count_changes_of_stage(const struct draft *draft)
{
    size_t changes = 0;
    const void *last = NULL, *stage;
    for (size_t i = 0; i < draft->count && draft->stride >= sizeof(struct thaw_item); i++) {
        memcpy((void *)&stage, draft->items + i * draft->stride + offsetof(struct thaw_item, stage), sizeof stage);
        changes += stage && stage != last;
        last = stage ? stage : last;
    }
    return changes;
}

static int compose(struct draft *draft)
{
    const struct thaw_wire_welcome *limits = &draft->client->limits;
    size_t changes = count_changes_of_stage(draft), stage_size = changes > 0 ? sizeof(struct thaw_wire_stage) : 0;
    if (changes > 0 && !(limits->features & THAW_WIRE_FEATURE_STAGE))
        return FAIL(THAW_E_UNSUPPORTED, "this daemon has no output stage");
    draft->wire_stride = sizeof(struct thaw_wire_item) + (changes > 0 ? sizeof(struct thaw_wire_placement) : 0);
    size_t fitting = (limits->max_message_size - sizeof(struct message)) / (draft->wire_stride + stage_size);
    if (fitting == 0)
        return FAIL(THAW_E_LIMIT, "the daemon's max-message-size has no room for an output stage");
    draft->items_per_part = min_u64(limits->max_items, fitting);
    draft->submission = thawlib_submission_create(draft->client, draft->count, draft->items_per_part);
    if (!draft->submission)
        return FAIL_NO_MEMORY();
    draft->submission->is_private = draft->is_private;
    draft->messages = malloc(draft->submission->part_count * (sizeof(struct message) + stage_size) +
                             draft->count * draft->wire_stride + changes * stage_size);
    int status = draft->messages ? translate(draft) : FAIL_NO_MEMORY();
    if (status == THAW_OK)
        status = place_outside_inputs(draft);
    if (status == THAW_OK)
        status = thawlib_submission_track(draft->client, draft->submission);
    if (status != THAW_OK)
        thawlib_submission_withdraw(draft->client, draft->submission);
    return status;
}

static int submit(struct draft *draft, uint64_t *number)
{
    thaw_client *client = draft->client;

    int status = thawlib_ensure_connected(client);
    if (status != THAW_OK)
        return status;
    size_t unreaped = client->unreaped_items;
    if (!draft->is_private && unreaped > 0 && unreaped + draft->count > MOST_UNREAPED_ITEMS)
        return FAIL(THAW_E_AGAIN, "%zu items are not reaped yet; reap first", unreaped);
    status = compose(draft);
    if (status != THAW_OK)
        return status;

    uint64_t own_number = draft->submission->number;
    struct transmission transmission = { .requests = &draft->submission->parts[0].request,
                                         .pieces = { { draft->messages, draft->messages_size } },
                                         .has_many_items = draft->submission->parts[0].count > 1 };
    status = thawlib_connect_and_send(client, &transmission);
    if (status != THAW_OK) {
        thawlib_submission_withdraw(client, draft->submission);
        return status;
    }
    thawlib_submission_keep_messages(client, own_number, draft->messages);
    draft->messages = NULL;
    if (number)
        *number = own_number;
    return THAW_OK;
}

int thawlib_submit(thaw_client *client, const struct thaw_item *items, size_t count, uint64_t *number)
{
    struct draft draft = {
        .client = client, .items = (const uint8_t *)items, .stride = sizeof *items, .count = count, .is_private = true
    };
    int status = submit(&draft, number);
    free(draft.messages);
    return status;
}

int thaw_submit(thaw_client *client, const struct thaw_item *items, size_t count, uint64_t *submission)
{
    if (submission)
        *submission = 0;
    if (!client || (!items && count > 0))
        return FAIL_NULL_ARGUMENT();
    if (count == 0)
        return THAW_OK;
    if (count > PTRDIFF_MAX / (sizeof(struct part) + sizeof(struct entry) + 2 * sizeof(struct thaw_wire_stage)))
        return FAIL(THAW_E_INVALID, "%zu items cannot fit in memory", count);
    struct draft draft = {
        .client = client, .items = (const uint8_t *)items, .stride = items->struct_size, .count = count
    };
    thawlib_lock(client);
    thawlib_pool_trim(client->pool);
    int status = submit(&draft, submission);
    thawlib_unlock(client);
    free(draft.messages);
    return status;
}
