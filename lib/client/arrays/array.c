/* Chunks go in groups, in the order of the result's memory. A few threads each take a group at a time through three
 * steps, in one block of shared memory: the crew reads it, the daemon decodes it, and the crew copies it to its place.
 * So the steps of different groups overlap. In a device region, the daemon does the placing. */
#include "lib/client/arrays/array.h"

#include "lib/client/decode/submission.h"
#include "lib/client/decode/submit.h"
#include "lib/client/link/call.h"
#include "lib/client/link/crew.h"
#include "lib/client/memory/pool.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Large chunks may take this much in all, so that each core has one. */
#define MOST_MEMORY GIB
#define FETCHED_TOGETHER (512 * KIB)

enum {
    MOST_SLOTS = 8,
    MOST_IN_A_GROUP = 4096,
    MOST_FETCHED_TOGETHER = 64,
    INPUT_MARGIN = 8, /* a slot's room for input exceeds the average group's by 1/8 */
    STAGES_COMPARED = 32,
    SHRINKING = 4 /* of a group for which there is no memory */
};

/* A group is the decoded bytes over `divisor`, within bounds. A GPU takes milliseconds over a group of any size, so its
 * groups are larger. The CPU's largest is enough to make an on-demand daemon start its GPU. */
struct scale {
    uint64_t divisor, smallest, largest;
    unsigned slots;
};

static const struct scale cpu_scale = { 16, 2 * MIB, 16 * MIB, 4 };
static const struct scale gpu_scale = { 8, 8 * MIB, 32 * MIB, 5 };
static const struct scale device_region_scale = { 8, 16 * MIB, 64 * MIB, 6 };

struct stage_and_axes {
    struct thaw_stage stage;
    struct thaw_axis axes[THAW_MOST_AXES];
};

/* One thread's memory, and the group that is in it. */
struct slot {
    struct task task;
    struct reading *reading;
    struct block *block; /* the input, then the chunks, then two areas that the passes take turns to fill */

    uint64_t first_ordinal;
    size_t count;
    struct chunk_bytes *chunks; /* as far as they are decoded */
    struct thaw_item *items;
    struct stage_and_axes *stages;
    size_t stage_count;
    uint64_t submission;
};

/* The client's lock guards what changes. */
struct reading {
    thaw_client *client;
    const struct array_read *read;
    uint64_t input_bytes, largest_input, present_count;
    size_t most_passes;
    struct block *fill_row; /* if a chunk is missing */

    size_t group_count, fetched_together; /* in chunks */
    uint64_t input_room, chunk_room, room_between_passes;
    unsigned slot_count, started_slots, busy_slots;
    struct slot slots[MOST_SLOTS];

    uint64_t next_ordinal;
    struct fault fault;
    uint64_t blamed;
};

static const struct pass fill_pass = { .params = { .struct_size = sizeof fill_pass.params,
                                                   .format = THAW_FORMAT_STORED } };
static const struct chain fill_chain = { (struct pass *)&fill_pass, 1 };

/* Keeps the first fault, and the number of its chunk or ABSENT. Success changes nothing. */
static void blame(struct reading *reading, uint64_t number, int status)
{
    if (reading->fault.status == THAW_OK && status != THAW_OK)
        reading->blamed = number;
    thawlib_keep_fault(&reading->fault, status);
}

static uint64_t number_of(const struct slot *slot, size_t index)
{
    return thawlib_chunk_number(&slot->reading->read->grid, slot->first_ordinal + index);
}

static const struct stored_chunk *stored_of(const struct slot *slot, size_t index)
{
    return &slot->reading->read->chunks[number_of(slot, index)];
}

static const struct chain *chain_of(const struct slot *slot, size_t index)
{
    return slot->chunks[index].is_missing ? &fill_chain : &slot->reading->read->chains[stored_of(slot, index)->chain];
}

static void survey(struct reading *reading)
{
    const struct array_read *read = reading->read;
    for (uint64_t number = 0; number < read->grid.chunk_count; number++) {
        const struct stored_chunk *chunk = &read->chunks[number];
        if (chunk->holder == ABSENT)
            continue;
        const uint64_t end = read->holders[chunk->holder].stamp.size;
        if (chunk->offset > end || chunk->size > end - chunk->offset) {
            blame(reading, number,
                  FAIL(THAW_E_TRUNCATED, "its %" PRIu64 " bytes reach past the end of the file", chunk->size));
            return;
        }
        reading->present_count++;
        reading->input_bytes = min_u64(reading->input_bytes + chunk->size, PTRDIFF_MAX);
        reading->largest_input = max_u64(reading->largest_input, chunk->size);
        reading->most_passes = max_u64(reading->most_passes, read->chains[chunk->chain].count);
    }
}

static int make_fill_row(struct reading *reading)
{
    const uint64_t size = thawlib_fill_row_size(&reading->read->grid);
    int status = thawlib_pool_alloc(reading->client->pool, size, HEAP_GRANULE, BRIEF, &reading->fill_row);
    if (status != THAW_OK)
        return status;
    fill_with_copies(reading->fill_row->data, size, reading->read->fill, reading->read->grid.element_size);
    return THAW_OK;
}

static const struct scale *scale_of(const struct reading *reading)
{
    const uint32_t engine = reading->read->engine;
    if (reading->read->is_on_device)
        return &device_region_scale;
    return engine == THAW_ENGINE_OPENCL || (engine == THAW_ENGINE_AUTO && reading->client->has_gpu) ? &gpu_scale
                                                                                                    : &cpu_scale;
}

static uint64_t slot_size(const struct reading *reading)
{
    return reading->input_room + reading->group_count * (reading->chunk_room + 2 * reading->room_between_passes);
}

static void size_groups(struct reading *reading, uint64_t count)
{
    const uint64_t usual_input = divide_up(reading->input_bytes, max_u64(reading->present_count, 1));
    const uint64_t input = min_u64(count * (usual_input + usual_input / INPUT_MARGIN), reading->input_bytes);
    reading->group_count = count;
    reading->input_room = round_up(max_u64(input, reading->largest_input), HEAP_GRANULE);
    reading->fetched_together = min_u64(divide_up(FETCHED_TOGETHER, usual_input + 1), MOST_FETCHED_TOGETHER);
}

static void choose_sizes(struct reading *reading)
{
    const struct array_read *read = reading->read;
    const struct scale *scale = scale_of(reading);
    reading->chunk_room = read->is_on_device || reading->present_count == 0 ? 0 : read->grid.chunk_size;
    if (reading->most_passes > 1)
        reading->room_between_passes = max_u64(read->room_between_passes, reading->largest_input);
    const uint64_t each = read->grid.chunk_size + 2 * reading->room_between_passes;
    const uint64_t all = each * read->grid.chunk_count;
    const uint64_t group_size = min_u64(max_u64(all / scale->divisor, scale->smallest), scale->largest);
    const uint64_t for_the_cores =
        min_u64(divide_up(thawlib_crew_width(reading->client), scale->slots), MOST_MEMORY / 2 / scale->slots / each);
    const uint64_t count = max_u64(max_u64(group_size / each, for_the_cores), 1);
    size_groups(reading, min_u64(count, min_u64(read->grid.chunk_count, MOST_IN_A_GROUP)));
    reading->slot_count = min_u64(scale->slots, max_u64(MOST_MEMORY / (slot_size(reading) + 1), 1));
}

static int slot_open(struct slot *slot)
{
    const struct reading *reading = slot->reading;
    slot->chunks = malloc(reading->group_count * sizeof *slot->chunks);
    slot->items = malloc(reading->group_count * sizeof *slot->items);
    slot->stages = malloc(reading->group_count * sizeof *slot->stages);
    if (!slot->chunks || !slot->items || !slot->stages)
        return FAIL_NO_MEMORY();
    return thawlib_pool_alloc(reading->client->pool, slot_size(reading), HEAP_GRANULE, BRIEF, &slot->block);
}

static void slot_close(struct slot *slot)
{
    thawlib_pool_free(slot->block);
    free(slot->chunks);
    free(slot->items);
    free(slot->stages);
    *slot = (struct slot){ .reading = slot->reading };
}

static bool has_more(const struct reading *reading)
{
    return reading->fault.status == THAW_OK && reading->next_ordinal < reading->read->grid.chunk_count;
}

/* Inputs lie end to end, so that the daemon moves them in one transfer. */
static void take_group(struct slot *slot)
{
    struct reading *reading = slot->reading;
    const struct grid *grid = &reading->read->grid;
    uint64_t filled = 0;
    slot->first_ordinal = reading->next_ordinal;
    for (slot->count = 0; slot->count < reading->group_count && has_more(reading); reading->next_ordinal++) {
        const struct stored_chunk *stored = stored_of(slot, slot->count);
        if (stored->holder == ABSENT) {
            slot->chunks[slot->count++] =
                (struct chunk_bytes){ reading->fill_row->data, thawlib_fill_row_size(grid), true };
        } else if (stored->size <= reading->input_room - filled) {
            slot->chunks[slot->count++] = (struct chunk_bytes){ slot->block->data + filled, stored->size, false };
            filled += stored->size;
        } else {
            break;
        }
    }
}

static void fetch_some(void *context, size_t step)
{
    const struct slot *slot = context;
    struct reading *reading = slot->reading;
    struct fetcher fetcher = { 0 };
    int status = THAW_OK;
    const size_t first = step * reading->fetched_together;
    for (size_t i = first; i < min_u64(first + reading->fetched_together, slot->count) && status == THAW_OK; i++) {
        const struct stored_chunk *stored = stored_of(slot, i);
        if (stored->holder != ABSENT)
            status = thawlib_fetch(&fetcher, &reading->read->holders[stored->holder], stored->offset, stored->size,
                                   (uint8_t *)slot->chunks[i].data);
    }
    status = status == THAW_OK ? thawlib_fetch_finish(&fetcher) : status;
    if (status != THAW_OK) {
        thawlib_lock(reading->client);
        blame(reading, ABSENT, status);
        thawlib_unlock(reading->client);
    }
}

/* Items that point to one stage share it on the wire. If a piece is given, the daemon places it. */
static const struct thaw_stage *find_stage(struct slot *slot, const struct pass *pass, uint64_t size,
                                           const struct piece *piece)
{
    const struct grid *grid = &slot->reading->read->grid;
    const size_t axes_size = piece ? grid->rank * sizeof *piece->axes : 0;
    const uint64_t element_size = piece ? grid->element_size : 0;
    for (size_t age = 1; age <= min_u64(slot->stage_count, STAGES_COMPARED); age++) {
        const struct stage_and_axes *old = &slot->stages[slot->stage_count - age];
        if (old->stage.filters == pass->filters && old->stage.chunk_size == size &&
            (!piece || memcmp(old->axes, piece->axes, axes_size) == 0))
            return &old->stage;
    }
    struct stage_and_axes *new = &slot->stages[slot->stage_count++];
    new->stage = (struct thaw_stage){ .struct_size = sizeof new->stage,
                                      .filter_count = pass->filter_count,
                                      .filters_before_codec = pass->filters_before_codec,
                                      .axis_count = piece ? grid->rank : 0,
                                      .filters = pass->filters,
                                      .axes = new->axes,
                                      .chunk_size = size,
                                      .element_size = element_size };
    if (piece)
        memcpy(new->axes, piece->axes, axes_size);
    return &new->stage;
}

static void aim_at_device(struct slot *slot, const struct pass *pass, struct thaw_item *item)
{
    const struct array_read *read = slot->reading->read;
    const struct chunk_bytes *chunk = &slot->chunks[item->tag];
    struct piece piece;
    int64_t lowest;
    uint64_t room;
    thawlib_find_piece(&read->grid, slot->first_ordinal + item->tag, chunk->is_missing, &piece);
    thawlib_grid_extent(&read->grid, &lowest, &room);
    item->output = read->result + lowest;
    item->room = room;
    item->stage = find_stage(slot, pass, chunk->is_missing ? chunk->size : read->grid.chunk_size, &piece);
    item->chunk_offset = piece.chunk_offset;
    item->array_offset = (uint64_t)(piece.result_offset - lowest);
}

/* At least 1, so that the daemon blames an input that is too short, and not the stage. */
static uint64_t size_after_filters(const struct pass *pass, uint64_t size)
{
    for (const struct thaw_filter *filter = pass->filters; filter < pass->filters + pass->filter_count; filter++)
        if (filter->kind == THAW_FILTER_FLETCHER32 || filter->kind == THAW_FILTER_CRC32C)
            size -= min_u64(size, sizeof(uint32_t));
    return max_u64(size, 1);
}

/* False if the chunk has no such pass, or needs no daemon for it. */
static bool make_item(struct slot *slot, size_t index, size_t round, struct thaw_item *item)
{
    const struct reading *reading = slot->reading;
    const struct chain *chain = chain_of(slot, index);
    if (round >= chain->count)
        return false;
    const struct pass *pass = &chain->passes[round];
    const struct chunk_bytes *chunk = &slot->chunks[index];
    const bool is_last = round + 1 == chain->count;
    *item = (struct thaw_item){ .struct_size = sizeof *item,
                                .tag = index,
                                .input = chunk->data,
                                .input_size = chunk->size,
                                .params = &pass->params };
    if (is_last && reading->read->is_on_device) {
        aim_at_device(slot, pass, item);
        return true;
    }
    uint64_t area = reading->input_room;
    if (!is_last)
        area += reading->group_count * (reading->chunk_room + round % 2 * reading->room_between_passes);
    item->room = is_last ? reading->chunk_room : reading->room_between_passes;
    item->output = slot->block->data + area + index * item->room;
    if (pass->filter_count > 0)
        item->stage = find_stage(slot, pass, is_last ? item->room : size_after_filters(pass, chunk->size), NULL);
    return pass->filter_count > 0 || pass->params.format != THAW_FORMAT_STORED;
}

static bool concerns_the_chunk(int status)
{
    return status >= THAW_E_CORRUPT || status == THAW_E_UNSUPPORTED || status == THAW_E_DEVICE_MEMORY;
}

static void take_verdict(struct slot *slot, const struct thaw_item *item, struct verdict *verdict)
{
    struct reading *reading = slot->reading;
    const struct thaw_wire_result *result = &verdict->result;
    struct chunk_bytes *chunk = &slot->chunks[item->tag];
    thawlib_verdict_give(reading->client, verdict, NULL);
    reading->client->has_gpu |= result->engine == THAW_ENGINE_OPENCL && item->params->engine == THAW_ENGINE_AUTO;
    chunk->data = item->output;
    chunk->size = item->stage ? item->stage->chunk_size : min_u64(result->size, item->room);
    if (result->status == THAW_E_NO_ROOM)
        blame(reading, number_of(slot, item->tag),
              FAIL(THAW_E_NO_ROOM, "its output exceeds %" PRIu64 " bytes",
                   item->stage ? item->stage->chunk_size : item->room));
    else if (result->status == THAW_E_DISCONNECTED)
        blame(reading, ABSENT, thawlib_fail_disconnected(reading->client));
    else if (result->status != THAW_OK)
        blame(reading, concerns_the_chunk(result->status) ? number_of(slot, item->tag) : ABSENT,
              thawlib_fail_decoding(result->status, result->detail));
}

static void take_verdicts(struct slot *slot)
{
    thaw_client *client = slot->reading->client;
    struct submission *submission = thawlib_table_get(&client->submissions, slot->submission);
    const struct thaw_item *item = slot->items;
    for (size_t i = 0, count = submission->part_count; i < count; i++) {
        struct part *part = &submission->parts[i];
        for (size_t j = 0; j < part->count; j++)
            take_verdict(slot, item++, &part->entries[j].verdict);
        thawlib_part_pass(client, part, part->count);
    }
    slot->submission = 0;
}

/* Only the caller's thread can be interrupted, so it stops the other threads' work too. */
static void heed_interruption(struct reading *reading)
{
    if (!thawlib_is_interrupted())
        return;
    blame(reading, ABSENT, FAIL_INTERRUPTED());
    for (unsigned i = 0; i < reading->slot_count; i++)
        thawlib_cancel(reading->client, reading->slots[i].submission);
}

/* Afterwards the daemon no longer touches the items' memory. */
static void decode_items(struct slot *slot, size_t count)
{
    struct reading *reading = slot->reading;
    thaw_client *client = reading->client;
    blame(reading, ABSENT, thawlib_submit(client, slot->items, count, &slot->submission));
    if (slot->submission == 0)
        return;
    if (reading->fault.status != THAW_OK) /* an interruption may have come before the submission had its number */
        thawlib_cancel(client, slot->submission);
    thawlib_wait_for_results(client, thawlib_is_answered_or_gone, &slot->submission, NO_DEADLINE);
    heed_interruption(reading);
    thawlib_wait_for_daemon(client, thawlib_is_answered_or_gone, &slot->submission, NO_DEADLINE);
    take_verdicts(slot);
}

static void decode_group(struct slot *slot)
{
    const struct reading *reading = slot->reading;
    for (size_t round = 0; round < reading->most_passes && reading->fault.status == THAW_OK; round++) {
        size_t count = 0;
        slot->stage_count = 0;
        for (size_t i = 0; i < slot->count; i++)
            count += make_item(slot, i, round, &slot->items[count]);
        if (count > 0)
            decode_items(slot, count);
    }
}

static void place_group(struct slot *slot)
{
    struct reading *reading = slot->reading;
    const struct array_read *read = reading->read;
    for (size_t i = 0; i < slot->count && reading->fault.status == THAW_OK; i++) {
        const struct chunk_bytes *chunk = &slot->chunks[i];
        if (!chunk->is_missing && chunk->size != read->grid.chunk_size)
            blame(reading, number_of(slot, i),
                  FAIL(THAW_E_CONTENT_SIZE, "it holds %" PRIu64 " bytes, not %" PRIu64, chunk->size,
                       read->grid.chunk_size));
    }
    if (reading->fault.status == THAW_OK)
        thawlib_place_on_host(reading->client, &read->grid, slot->first_ordinal, slot->chunks, slot->count,
                              read->result);
}

static void run_slot(thaw_client *client, struct task *task);

static void start_next_slot(struct reading *reading)
{
    if (reading->started_slots == reading->slot_count || !has_more(reading))
        return;
    struct slot *slot = &reading->slots[reading->started_slots++];
    *slot = (struct slot){ .task.run = run_slot, .reading = reading };
    reading->busy_slots++;
    thawlib_post(reading->client, &slot->task);
}

/* Each slot starts the next once it has its input, so that the daemon gets the first group early. */
static void work_in(struct slot *slot)
{
    struct reading *reading = slot->reading;
    while (has_more(reading)) {
        take_group(slot);
        thawlib_in_parallel(reading->client, divide_up(slot->count, reading->fetched_together), fetch_some, slot);
        start_next_slot(reading);
        decode_group(slot);
        if (!reading->read->is_on_device)
            place_group(slot);
        thawlib_unlock(reading->client);
        thawlib_ask_for_interruption();
        thawlib_lock(reading->client);
        heed_interruption(reading);
    }
}

/* If there is no memory for it, the other slots do its work. */
static void run_slot(thaw_client *client, struct task *task)
{
    struct slot *slot = CONTAINER_OF(task, struct slot, task);
    if (has_more(slot->reading) && slot_open(slot) == THAW_OK)
        work_in(slot);
    slot_close(slot);
    if (--slot->reading->busy_slots == 0)
        thawlib_wake_waiters(client);
}

static bool others_have_ended(const thaw_client *client, const void *reading)
{
    (void)client;
    return ((const struct reading *)reading)->busy_slots == 0;
}

static bool others_have_ended_or_must(const thaw_client *client, const void *reading)
{
    return others_have_ended(client, reading) || thawlib_is_interrupted();
}

static void await_other_slots(struct reading *reading)
{
    for (unsigned i = 1; i < reading->started_slots; i++)
        reading->busy_slots -= thawlib_withdraw(reading->client, &reading->slots[i].task);
    thawlib_wait_for_threads(reading->client, others_have_ended_or_must, reading, NO_DEADLINE);
    heed_interruption(reading);
    thawlib_wait_for_threads(reading->client, others_have_ended, reading, NO_DEADLINE);
}

static int open_first_slot(struct reading *reading)
{
    struct slot *slot = &reading->slots[reading->started_slots++];
    slot->reading = reading;
    for (;;) {
        const int status = slot_open(slot);
        if ((status != THAW_E_LIMIT && status != THAW_E_NO_MEMORY) || reading->group_count == 1)
            return status;
        slot_close(slot);
        size_groups(reading, divide_up(reading->group_count, SHRINKING));
    }
}

int thawlib_read_array(thaw_client *client, const struct array_read *read, uint64_t *blamed)
{
    struct reading reading = { .client = client, .read = read, .most_passes = 1, .blamed = ABSENT };
    survey(&reading);
    if (has_more(&reading) && reading.present_count < read->grid.chunk_count)
        blame(&reading, ABSENT, make_fill_row(&reading));
    if (has_more(&reading)) {
        choose_sizes(&reading);
        blame(&reading, ABSENT, open_first_slot(&reading));
        work_in(reading.slots);
        await_other_slots(&reading);
        slot_close(reading.slots);
    }
    thawlib_pool_free(reading.fill_row);
    thawlib_pool_trim(client->pool);
    *blamed = reading.blamed;
    return reading.fault.status == THAW_OK ? THAW_OK : FAIL_AGAIN(&reading.fault);
}
