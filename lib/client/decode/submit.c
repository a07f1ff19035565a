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
    struct thaw_wire_item items[];
};

struct draft {
    thaw_client *client;
    const uint8_t *items;
    size_t stride, count, items_per_part;
    bool is_private;
    struct submission *submission;
    uint8_t *messages; /* one for each part, end to end; inline input follows a lone one */
    size_t messages_size;

    size_t outside_bytes;
    bool has_outside_input;

    /* Neighbouring items mostly share these. */
    thaw_region *input_region, *output_region;
    const struct thaw_params *params;
    struct thaw_wire_params wire_params;
};

static struct message *message_of(const struct draft *draft, size_t part)
{
    size_t size = sizeof(struct message) + draft->items_per_part * sizeof(struct thaw_wire_item);
    return (struct message *)(draft->messages + part * size);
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

static int translate_item(struct draft *draft, size_t index, struct thaw_wire_item *wire, struct entry *entry)
{
    struct thaw_item item;
    const uint8_t *given = draft->items + index * draft->stride;
    int status = THAW_OK;
    if (draft->stride == sizeof item)
        memcpy(&item, given, sizeof item);
    else
        status = thawlib_read_struct(&item, sizeof item, given, draft->stride, "thaw_item");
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
        struct message *message = message_of(draft, p);
        part->message = &message->header;
        message->header = (struct thaw_wire_header){
            .size = (uint32_t)(sizeof *message + part->count * sizeof message->items[0]),
            .type = THAW_WIRE_DECODE,
            .tag = part->request.tag,
        };
        message->decode = (struct thaw_wire_decode){ (uint32_t)part->count, sizeof message->items[0] };
        for (size_t i = 0; i < part->count; i++, index++) {
            int status = translate_item(draft, index, &message->items[i], &part->entries[i]);
            if (status != THAW_OK)
                return draft->is_private ? status : FAIL(status, "item %zu: %s", index, thaw_last_error());
        }
    }
    return THAW_OK;
}

/* Copies the outside inputs end to end into memory that the daemon knows as start. Needs no lock. */
static void copy_inputs(const struct draft *draft, uint8_t *memory, struct thaw_wire_range start)
{
    size_t at = 0;
    for (size_t p = 0, index = 0; p < draft->submission->part_count; p++) {
        struct message *message = message_of(draft, p);
        for (size_t i = 0; i < message->decode.item_count; i++, index++) {
            struct thaw_wire_item *wire = &message->items[i];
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
    struct thaw_wire_header *header = &message_of(draft, 0)->header;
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

static int compose(struct draft *draft)
{
    const struct thaw_wire_welcome *limits = &draft->client->limits;
    size_t fitting = (limits->max_message_size - sizeof(struct message)) / sizeof(struct thaw_wire_item);
    draft->items_per_part = min_u64(limits->max_items, fitting);
    draft->submission = thawlib_submission_create(draft->client, draft->count, draft->items_per_part);
    if (!draft->submission)
        return FAIL_NO_MEMORY();
    draft->submission->is_private = draft->is_private;
    draft->messages_size =
        draft->submission->part_count * sizeof(struct message) + draft->count * sizeof(struct thaw_wire_item);
    draft->messages = malloc(draft->messages_size);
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
                                         .pieces = { { draft->messages, draft->messages_size } } };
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
    if (count > PTRDIFF_MAX / (sizeof(struct part) + sizeof(struct entry) + sizeof(struct thaw_wire_item)))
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
