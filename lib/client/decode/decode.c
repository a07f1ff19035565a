#include "lib/client/decode/decode.h"

#include "lib/client/decode/dictionary.h"
#include "lib/client/decode/reader.h"
#include "lib/client/decode/room.h"
#include "lib/client/decode/submission.h"
#include "lib/client/decode/submit.h"
#include "lib/client/link/arguments.h"
#include "lib/client/link/call.h"
#include "lib/client/link/crew.h"
#include "lib/client/memory/buffer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* What doubtful claims may take before any is borne out. Those that prove true add their size to it. */
#define FIRST_ALLOWANCE (32 * MIB)

/* A group is copied and submitted by one thread, so that the daemon starts while the others are still copied. */
#define GROUP_INPUT (2 * MIB)

enum {
    GROUP_ITEMS = 4096,
    ITEMS_MEASURED_TOGETHER = 1024,
    ALIGNMENT_CLASSES = 9 /* from WIDEST_ALIGNMENT down to 1 */
};

struct item {
    struct need need;
    const void *input; /* where the daemon can be sent it; NULL until it is copied */
};

struct indices {
    size_t *at, count;
};

struct group {
    size_t first, count; /* of the round's */
    uint64_t output_offset, copy_offset;
    uint64_t submission; /* 0: it was not sent */
};

struct decoding {
    thaw_client *client;
    struct pool *pool;
    const struct thaw_input *inputs;
    size_t count;
    struct thaw_result *results;
    struct thaw_outputs *outputs; /* may be NULL */
    struct item *items;

    struct block *copy; /* of the inputs that lie outside regions, unless a message can hold them */
    uint64_t copied;
    struct block *memory; /* the rounds' blocks that hold results */
    struct fault fault;

    struct indices pending, round;
    struct indices doubtful; /* a ring of those with exact claims, which wait their turn for the allowance */
    size_t doubtful_admitted;
    int64_t allowance;

    struct block *room; /* the present round's */
    struct group *groups;
    size_t group_count;
};

static void set_result(struct decoding *decoding, size_t index, struct thaw_wire_result result, void *output)
{
    thawlib_result_write(&decoding->results[index], sizeof *decoding->results, &(struct verdict){ .result = result },
                         index, result.status == THAW_OK ? output : NULL);
}

static int check_inputs(struct decoding *decoding, uint64_t *outside_bytes)
{
    const struct thaw_params *checked = NULL;
    for (size_t i = 0; i < decoding->count; i++) {
        const struct thaw_input *input = &decoding->inputs[i];
        int status = input->data || input->size == 0 ? thawlib_check_flags(input->flags, THAW_LIMIT_IS_SIZE, "input")
                                                     : FAIL(THAW_E_INVALID, "the input is NULL");
        if (status == THAW_OK && input->params != checked)
            status = thawlib_read_params(decoding->client, checked = input->params, &(struct thaw_wire_params){ 0 });
        if (status == THAW_OK)
            status = thawlib_check_readable(decoding->client, input->data, input->size);
        if (status != THAW_OK)
            return status;
        const thaw_region *region = thawlib_region_holding(decoding->client, input->data, input->size);
        decoding->items[i].input = region && !region->inherited ? input->data : NULL;
        if (!decoding->items[i].input)
            *outside_bytes = min_u64(*outside_bytes + min_u64(input->size, PTRDIFF_MAX), PTRDIFF_MAX);
    }
    return THAW_OK;
}

static void measure_some(void *context, size_t step)
{
    struct decoding *decoding = context;
    const size_t first = step * ITEMS_MEASURED_TOGETHER;
    for (size_t i = first; i < min_u64(first + ITEMS_MEASURED_TOGETHER, decoding->count); i++) {
        const struct thaw_input *input = &decoding->inputs[i];
        struct need *need = &decoding->items[i].need;
        bool fits = thawlib_need_measure(need, input, input->params ? input->params->format : 0, decoding->count);
        set_result(decoding, i,
                   (struct thaw_wire_result){ .status = fits ? THAW_E_AGAIN : THAW_E_NO_ROOM,
                                              .size_kind = THAW_SIZE_EXACT,
                                              .size = need->claim },
                   NULL);
    }
}

static bool allow(struct decoding *decoding, const struct need *need)
{
    bool fits = decoding->allowance > 0 && need->room <= (uint64_t)decoding->allowance;
    decoding->allowance -= fits ? (int64_t)need->room : 0;
    return fits;
}

static void enlist(struct decoding *decoding, size_t index)
{
    struct need *need = &decoding->items[index].need;
    if (need->is_doubtful && !need->is_exact && !allow(decoding, need))
        thawlib_need_guess(need, &decoding->inputs[index], decoding->count);
    struct indices *list = need->is_doubtful && need->is_exact ? &decoding->doubtful : &decoding->pending;
    list->at[list->count++ % decoding->count] = index;
}

static int read_memory(void *context, void *buffer, size_t room, size_t *size)
{
    struct thaw_input *rest = context;
    *size = min_u64(room, rest->size);
    memcpy(buffer, rest->data, *size);
    rest->data = (const uint8_t *)rest->data + *size;
    rest->size -= *size;
    return THAW_OK;
}

/* Decodes a share of the claim as a stream, in little memory. False if that shows the input to be bad. */
static bool bears_out(struct decoding *decoding, size_t index)
{
    struct thaw_input rest = decoding->inputs[index];
    struct need *need = &decoding->items[index].need;
    struct thaw_source source = { .struct_size = sizeof source, .read = read_memory, .context = &rest };
    struct thaw_wire_result verdict = { .size_kind = THAW_SIZE_UNKNOWN };
    thaw_reader *reader;
    if (thawlib_reader_open(decoding->client, &source, rest.params, NULL, &reader) == THAW_OK) {
        verdict.status = (uint16_t)thawlib_reader_seek(reader, need->claim / PROOF_SHARE);
        thawlib_reader_blame(reader, &verdict);
        thawlib_reader_close(reader);
    }
    need->is_doubtful = false;
    /* A stream has limits that an item has not. */
    if (verdict.status < THAW_E_CORRUPT || verdict.status == THAW_E_WINDOW)
        return true;
    set_result(decoding, index, verdict, NULL);
    return false;
}

static void admit_doubtful(struct decoding *decoding)
{
    for (; decoding->doubtful_admitted < decoding->doubtful.count; decoding->doubtful_admitted++) {
        const size_t index = decoding->doubtful.at[decoding->doubtful_admitted % max_u64(decoding->count, 1)];
        const bool is_allowed = allow(decoding, &decoding->items[index].need);
        if (!is_allowed && decoding->pending.count > 0)
            return;
        if (is_allowed || bears_out(decoding, index))
            decoding->pending.at[decoding->pending.count++] = index;
    }
}

static unsigned alignment_class(const struct decoding *decoding, size_t index)
{
    return ALIGNMENT_CLASSES - 1 - __builtin_ctzll(decoding->items[index].need.room | WIDEST_ALIGNMENT);
}

/* The daemon moves outputs that touch in one transfer, so there is no padding. Instead the roundest sizes come first,
 * which aligns each output for any element that divides it. */
static void order_round(struct decoding *decoding)
{
    size_t starts[ALIGNMENT_CLASSES + 1] = { 0 };
    const struct indices *pending = &decoding->pending;
    for (size_t i = 0; i < pending->count; i++)
        starts[alignment_class(decoding, pending->at[i]) + 1]++;
    for (unsigned i = 1; i < ALIGNMENT_CLASSES; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < pending->count; i++)
        decoding->round.at[starts[alignment_class(decoding, pending->at[i])]++] = pending->at[i];
    decoding->round.count = pending->count;
    decoding->pending.count = 0;
}

/* Returns the room that the round needs. */
static uint64_t form_groups(struct decoding *decoding)
{
    uint64_t room = 0;
    struct group *group = NULL;
    decoding->group_count = 0;
    for (size_t i = 0; i < decoding->round.count; i++, group->count++) {
        if (!group || group->count == GROUP_ITEMS || decoding->copied - group->copy_offset >= GROUP_INPUT) {
            group = &decoding->groups[decoding->group_count++];
            *group = (struct group){ .first = i, .output_offset = room, .copy_offset = decoding->copied };
        }
        const size_t index = decoding->round.at[i];
        room = min_u64(room + min_u64(decoding->items[index].need.room, PTRDIFF_MAX), PTRDIFF_MAX);
        decoding->copied += decoding->items[index].input ? 0 : decoding->inputs[index].size;
    }
    return room;
}

static const void *copy_input(struct decoding *decoding, const struct thaw_input *input, uint64_t *offset)
{
    if (!decoding->copy)
        return input->data;
    uint8_t *place = decoding->copy->data + *offset;
    *offset += input->size;
    if (input->size > GROUP_INPUT) {
        thawlib_lock(decoding->client);
        thawlib_copy(decoding->client, place, input->data, input->size);
        thawlib_unlock(decoding->client);
    } else if (input->size > 0) {
        memcpy(place, input->data, input->size);
    }
    return place;
}

static void submit_group(void *context, size_t number)
{
    struct decoding *decoding = context;
    struct group *group = &decoding->groups[number];
    struct thaw_item *submitted = malloc(group->count * sizeof *submitted);
    uint8_t *output = decoding->room->data + group->output_offset;
    for (size_t i = 0; submitted && i < group->count; i++) {
        const size_t index = decoding->round.at[group->first + i];
        const struct thaw_input *input = &decoding->inputs[index];
        struct item *item = &decoding->items[index];
        item->input = item->input ? item->input : copy_input(decoding, input, &group->copy_offset);
        submitted[i] = (struct thaw_item){ sizeof *submitted,         .tag = index,     .input = item->input,
                                           .input_size = input->size, .output = output, .room = item->need.room,
                                           .params = input->params };
        output += item->need.room;
    }
    thawlib_lock(decoding->client);
    if (decoding->fault.status == THAW_OK)
        thawlib_keep_fault(&decoding->fault,
                           submitted ? thawlib_submit(decoding->client, submitted, group->count, &group->submission)
                                     : FAIL_NO_MEMORY());
    thawlib_unlock(decoding->client);
    free(submitted);
}

/* Afterwards the daemon no longer touches the round's memory. */
static void await_groups(struct decoding *decoding)
{
    thaw_client *client = decoding->client;
    for (const struct group *group = decoding->groups; group < decoding->groups + decoding->group_count; group++) {
        if (decoding->fault.status == THAW_OK &&
            !thawlib_wait_for_results(client, thawlib_is_answered_or_gone, &group->submission, NO_DEADLINE))
            thawlib_keep_fault(&decoding->fault, FAIL_INTERRUPTED());
    }
    for (size_t i = decoding->group_count; i-- > 0 && decoding->fault.status != THAW_OK;) {
        thawlib_cancel(client, decoding->groups[i].submission);
        thawlib_wait_for_daemon(client, thawlib_is_answered_or_gone, &decoding->groups[i].submission, NO_DEADLINE);
    }
}

struct tally {
    size_t decoded;
    uint64_t lent, proven; /* room that doubtful claims got, and what those that were true filled */
};

static void take_verdict(struct decoding *decoding, struct entry *entry, struct tally *tally)
{
    const size_t index = entry->tag;
    struct need *need = &decoding->items[index].need;
    struct thaw_wire_result *result = &entry->verdict.result;
    if (result->status == THAW_OK && result->size > need->room)
        *result = verdict_of_failure(THAW_E_PROTOCOL).result;
    thawlib_verdict_give(decoding->client, &entry->verdict,
                         decoding->outputs && result->status == THAW_OK ? &decoding->outputs[index] : NULL);
    tally->decoded += result->status == THAW_OK;
    tally->lent += need->is_doubtful ? need->room : 0;
    tally->proven += result->status == THAW_OK ? result->size : 0;
    if (result->status == THAW_E_NO_ROOM && thawlib_need_grow(need, &decoding->inputs[index], result))
        enlist(decoding, index);
    set_result(decoding, index, *result, entry->output);
}

static void take_verdicts(struct decoding *decoding, uint64_t number, struct tally *tally)
{
    struct submission *submission = thawlib_table_get(&decoding->client->submissions, number);
    for (size_t i = 0, count = submission ? submission->part_count : 0; i < count; i++) {
        struct part *part = &submission->parts[i];
        for (size_t j = 0; j < part->count; j++)
            take_verdict(decoding, &part->entries[j], tally);
        thawlib_part_pass(decoding->client, part, part->count);
    }
}

static int run_round(struct decoding *decoding)
{
    order_round(decoding);
    int status = thawlib_pool_alloc(decoding->pool, form_groups(decoding), WIDEST_ALIGNMENT, LASTING, &decoding->room);
    if (status != THAW_OK)
        return status;
    thawlib_in_parallel(decoding->client, decoding->group_count, submit_group, decoding);
    await_groups(decoding);

    struct tally tally = { 0 };
    for (size_t i = 0; i < decoding->group_count; i++)
        take_verdicts(decoding, decoding->groups[i].submission, &tally);
    if (tally.decoded == 0) {
        decoding->allowance += (int64_t)tally.lent;
        thawlib_pool_free(decoding->room);
    } else {
        decoding->allowance += 2 * (int64_t)tally.proven;
        if (decoding->round.count == 1)
            thawlib_heap_shrink(decoding->room, tally.proven);
        decoding->room->next_owned = decoding->memory;
        decoding->memory = decoding->room;
    }
    return decoding->fault.status == THAW_OK ? THAW_OK : FAIL_AGAIN(&decoding->fault);
}

static int run_rounds(struct decoding *decoding)
{
    thaw_client *client = decoding->client;
    uint64_t outside_bytes = 0;
    int status = check_inputs(decoding, &outside_bytes);
    if (status == THAW_OK && outside_bytes > thawlib_inline_limit(client))
        status = thawlib_pool_alloc(client->pool, outside_bytes, HEAP_GRANULE, BRIEF, &decoding->copy);
    if (status != THAW_OK)
        return status;
    decoding->groups = calloc(decoding->count / GROUP_ITEMS + outside_bytes / GROUP_INPUT + 1, sizeof(struct group));
    if (!decoding->groups)
        return FAIL_NO_MEMORY();
    thawlib_in_parallel(client, divide_up(decoding->count, ITEMS_MEASURED_TOGETHER), measure_some, decoding);
    for (size_t i = 0; i < decoding->count; i++)
        if (decoding->results[i].status == THAW_E_AGAIN)
            enlist(decoding, i);
    while (status == THAW_OK && (admit_doubtful(decoding), decoding->pending.count > 0))
        status = thawlib_is_interrupted() ? FAIL_INTERRUPTED() : run_round(decoding);
    return status;
}

int thawlib_decode_many(struct pool *pool, const struct thaw_input *inputs, size_t count, struct thaw_result *results,
                        struct thaw_outputs *outputs, struct block **memory)
{
    struct decoding decoding = { .client = pool->client,
                                 .pool = pool,
                                 .inputs = inputs,
                                 .count = count,
                                 .results = results,
                                 .outputs = outputs,
                                 .allowance = FIRST_ALLOWANCE };
    *memory = NULL;
    if (count == 0)
        return THAW_OK;
    if (outputs)
        memset(outputs, 0, count * sizeof *outputs);
    decoding.items = calloc(count, sizeof *decoding.items);
    decoding.pending.at = calloc(count, sizeof(size_t));
    decoding.round.at = calloc(count, sizeof(size_t));
    decoding.doubtful.at = calloc(count, sizeof(size_t));
    bool has_lists = decoding.items && decoding.pending.at && decoding.round.at && decoding.doubtful.at;
    int status = has_lists ? run_rounds(&decoding) : FAIL_NO_MEMORY();
    if (status != THAW_OK)
        thawlib_blocks_free(decoding.memory);
    else if (decoding.memory)
        status = thawlib_buffer_hand_out(decoding.client, decoding.memory);
    *memory = status == THAW_OK ? decoding.memory : NULL;
    for (size_t i = 0; status != THAW_OK && outputs && i < count; i++) {
        free(thawlib_table_take(&decoding.client->buffers, (uintptr_t)outputs[i].list));
        outputs[i] = (struct thaw_outputs){ 0 };
    }
    thawlib_pool_free(decoding.copy);
    thawlib_pool_trim(decoding.client->pool);
    thawlib_pool_trim(pool);
    free(decoding.items);
    free(decoding.pending.at);
    free(decoding.round.at);
    free(decoding.doubtful.at);
    free(decoding.groups);
    return status;
}

static int decode_on_host(thaw_client *client, const struct thaw_input *inputs, size_t count,
                          struct thaw_result *results, struct thaw_outputs *outputs, void **memory)
{
    struct block *block;
    thawlib_lock(client);
    int status = thawlib_decode_many(client->pool, inputs, count, results, outputs, &block);
    *memory = block ? block->data : NULL;
    thawlib_unlock(client);
    return status;
}

/* For a caller whose structs are longer than this release's. */
static int decode_converted(thaw_client *client, const struct thaw_input *inputs, size_t count,
                            struct thaw_result *results, struct thaw_outputs *outputs, void **memory)
{
    const uint32_t input_stride = inputs->struct_size, result_stride = results->struct_size;
    struct thaw_input *known_inputs = calloc(count, sizeof *inputs);
    struct thaw_result *known_results = calloc(count, sizeof *results);
    int status = known_inputs && known_results ? THAW_OK : FAIL_NO_MEMORY();
    for (size_t i = 0; i < count && status == THAW_OK; i++)
        status = thawlib_read_struct(&known_inputs[i], sizeof *inputs, (const uint8_t *)inputs + i * input_stride,
                                     input_stride, "thaw_input");
    if (status == THAW_OK)
        status = decode_on_host(client, known_inputs, count, known_results, outputs, memory);
    for (size_t i = 0; i < count && status == THAW_OK; i++) {
        known_results[i].struct_size = result_stride;
        thawlib_write_struct((uint8_t *)results + i * result_stride, result_stride, &known_results[i], sizeof *results);
    }
    free(known_inputs);
    free(known_results);
    return status;
}

int thaw_decode_many(thaw_client *client, const struct thaw_input *inputs, size_t count, struct thaw_result *results,
                     struct thaw_outputs *outputs, void **memory)
{
    if (!client || !memory || (count > 0 && (!inputs || !results)))
        return FAIL_NULL_ARGUMENT();
    *memory = NULL;
    if (count == 0 || (inputs->struct_size == sizeof *inputs && results->struct_size == sizeof *results))
        return decode_on_host(client, inputs, count, results, outputs, memory);
    int status = thawlib_check_struct_size(results->struct_size, sizeof *results, "thaw_result");
    return status == THAW_OK ? decode_converted(client, inputs, count, results, outputs, memory) : status;
}

static int fail_with(thaw_client *client, const struct thaw_result *result, size_t limit)
{
    if (result->status == THAW_E_DISCONNECTED) {
        thawlib_lock(client);
        int status = thawlib_fail_disconnected(client);
        thawlib_unlock(client);
        return status;
    }
    if (result->status != THAW_E_NO_ROOM)
        return thawlib_fail_decoding((int)result->status, result->detail);
    if (result->size_kind == THAW_SIZE_EXACT)
        return FAIL(THAW_E_NO_ROOM, "the output of %" PRIu64 " bytes exceeds the limit of %zu", result->size, limit);
    return FAIL(THAW_E_NO_ROOM, "the output exceeds the limit of %zu bytes", limit);
}

int thaw_decode_typed(thaw_client *client, const void *input, size_t input_size, const struct thaw_params *params,
                      size_t limit, struct thaw_result *result, struct thaw_outputs *outputs)
{
    if (outputs)
        *outputs = (struct thaw_outputs){ 0 };
    if (!result)
        return FAIL(THAW_E_INVALID, "thaw_decode: a required argument is NULL");
    int status = thawlib_check_struct_size(result->struct_size, sizeof *result, "thaw_result");
    if (status != THAW_OK)
        return status;
    const struct thaw_input lone = { sizeof lone, 0, input, input_size, limit, params };
    struct thaw_result known;
    status = client && (input || input_size == 0) ? decode_on_host(client, &lone, 1, &known, outputs, &(void *){ NULL })
                                                  : FAIL(THAW_E_INVALID, "thaw_decode: a required argument is NULL");
    if (status != THAW_OK)
        known = (struct thaw_result){ .status = (uint32_t)status, .size_kind = THAW_SIZE_UNKNOWN };
    else if (known.status != THAW_OK)
        status = fail_with(client, &known, limit);
    known.struct_size = result->struct_size;
    thawlib_write_struct(result, result->struct_size, &known, sizeof known);
    return status;
}

int thaw_decode(thaw_client *client, const void *input, size_t input_size, const struct thaw_params *params,
                size_t limit, struct thaw_result *result)
{
    return thaw_decode_typed(client, input, input_size, params, limit, result, NULL);
}
