#include "tests/fuzz/mock_device.h"

#include "daemon/device/driver/tuning.h"
#include "daemon/formats/passes.h"
#include "lib/base/bytes.h"

#include <sanitizer/asan_interface.h>
#include <string.h>

#define GENERATION 0
#define LARGEST_ARENA (4 * SMALLEST_ARENA)

struct mock_residency {
    struct residency residency;
    bool full;
};

/* Kept from input to input, as a worker keeps its own. */
static struct batch *batch;
static struct launch_shape shapes[KERNEL_COUNT];

static const uint32_t pages[2 * MAX_WINDOW / (256 * KIB)];

static const uint32_t *history_pages(struct residency *residency, struct lz_history *history, uint32_t count)
{
    (void)history;
    REQUIRE(count <= sizeof pages / sizeof *pages);
    return CONTAINER_OF(residency, struct mock_residency, residency)->full ? NULL : pages;
}

static const uint32_t *dictionary_pages(struct residency *residency, struct memory *dictionary, uint32_t content_at)
{
    REQUIRE(content_at <= dictionary->size);
    return history_pages(residency, NULL, 0);
}

static bool is_readable(const void *bytes, uint64_t size)
{
    return size == 0 || (bytes && !__asan_region_is_poisoned((void *)bytes, size));
}

static void check_upload(const struct buffer *buffer)
{
    if (!buffer->sources) {
        REQUIRE(is_readable(buffer->table, shape_bytes(buffer->shape)));
        return;
    }
    for (uint32_t i = 0; i < buffer->sources->list.count; i++) {
        const struct range *range = &buffer->sources->list.at[i];
        REQUIRE((uint64_t)range->offset + range->size <= shape_bytes(buffer->shape));
        REQUIRE(is_readable(range->host, range->size));
    }
}

static void check_buffers(void)
{
    const struct plan *plan = &batch->plan;
    REQUIRE(batch->binding.arena_size <= LARGEST_ARENA);
    for (buffer_index index = { 0 }; index.n < plan->buffers.count; index.n++) {
        const struct buffer *buffer = plan_buffer(plan, index), *root = plan_root(plan, index);
        if (root->first_wave == NEVER || plan_status_of(plan, buffer->owner) != THAW_OK)
            continue;
        REQUIRE(buffer->offset_in_root + shape_bytes(buffer->shape) <= shape_bytes(root->shape));
        REQUIRE(buffer->offset.bytes + shape_bytes(buffer->shape) <= plan->size);
        if (buffer->kind == BUFFER_STORED)
            check_upload(buffer);
    }
}

static void write_reports(struct bytes *answers)
{
    for (uint32_t i = 0; i < batch->plan.buffers.count; i++) {
        const struct buffer *buffer = &batch->plan.buffers.at[i];
        const uint64_t size = shape_bytes(buffer->shape);
        if (!buffer->report || buffer->first_wave == NEVER || size == 0)
            continue;
        const struct bytes answer = take_bytes(answers, size);
        memset(buffer->report, 0, size);
        memcpy(buffer->report, answer.at, answer.size);
    }
}

static void check_delivery(const struct slice *slice, uint64_t delivered)
{
    const struct planner *planner = batch->planners[slice->format];
    const uint64_t room = slice->item->room;
    REQUIRE(delivered + slice->produced <= room);
    if (!planner->class->delivers_pieces) {
        const struct buffer *output = plan_buffer(&batch->plan, planner->output);
        REQUIRE((uint64_t)slice->out + slice->produced <= shape_bytes(output->shape));
    }
    for (uint32_t i = 0; i < slice->piece_count; i++) {
        const struct piece *piece = &planner->pieces.at[slice->first_piece + i];
        const uint64_t size = shape_bytes(plan_buffer(&batch->plan, piece->buffer)->shape);
        REQUIRE(piece->at <= room && size <= room - piece->at);
        REQUIRE(size == 0 || plan_root(&batch->plan, piece->buffer)->first_wave != NEVER);
    }
}

/* No byte was decoded, so the checksums' outcomes are ignored, and the frame goes on. */
static void hash_output(const struct slice *slice, const struct host_checks *checks, uint64_t delivered)
{
    for (uint32_t i = 0; i < checks->list.count; i++) {
        const struct host_check *check = &checks->list.at[i];
        REQUIRE(delivered + check->offset + check->size <= slice->item->room);
        slice->carry->class->hash(slice->carry, check, slice->item->output + delivered + check->offset);
    }
}

static void settle(struct slice *slice)
{
    struct carry *carry = slice->carry;
    struct host_checks checks = { 0 };
    const uint64_t delivered = carry ? carry->delivered : 0;
    slice_settle(batch->planners[slice->format], slice, GENERATION, carry ? &checks : NULL);
    if (slice->produced > 0 || slice->piece_count > 0)
        check_delivery(slice, delivered);
    if (slice->stage)
        stage_settle(&batch->stages, slice, GENERATION);
    hash_output(slice, &checks, delivered);
    free(checks.list.at);
}

static void check_assembly(const struct assembly *assembly)
{
    const struct box *box = &assembly->box;
    uint64_t extent = box->row;
    for (uint32_t i = 0; i < box->rank; i++)
        extent += box->axes[i].to * (box->axes[i].count - 1);
    REQUIRE(box_axes_nest(box) && box_bytes(box) == assembly->size);
    REQUIRE(assembly->offset + box_bytes(box) <= shape_bytes(plan_buffer(&batch->plan, batch->stages.output)->shape));
    const struct memory *array = assembly->memory;
    REQUIRE(array ? assembly->to >= array->base && extent <= (uint64_t)(array->base + array->size - assembly->to)
                  : is_readable(assembly->to, extent));
}

static void complete(struct slice *slice)
{
    struct carry *carry = slice->carry;
    const uint64_t delivered = carry ? carry->delivered : 0;
    slice_add_to_item(slice);
    if (!carry)
        return;
    carry->delivered = slice->last ? 0 : delivered + slice->produced;
    carry->failed = slice->item->status != THAW_OK;
    carry->settled++;
    carry->completed++;
    if (slice->last && slice->between_frames) {
        carry->state.release(&carry->state);
        slice->item->state = NULL;
    }
}

static void run_batch(struct mock_device *device)
{
    struct mock_residency mock = { { dictionary_pages, history_pages }, device->resident_is_full };
    struct slice *slices = batch->slices.at, *end = slices + batch->slices.count;

    /* A batch that fails takes its other clients' work with it, so no input may cause that. */
    REQUIRE(batch_seal(batch, shapes) == THAW_OK);
    for (struct slice *slice = slices; slice < end; slice++) {
        const enum thaw_status resumed = slice_resume(batch->planners[slice->format], slice, &mock.residency);
        if (resumed != THAW_OK)
            slice->status = resumed;
    }
    check_buffers();
    device->dispatches += batch->binding.dispatches.count;
    if (batch->binding.dispatches.count > 0)
        write_reports(&device->answers);
    for (struct slice *slice = slices; slice < end; slice++)
        settle(slice);
    stage_drop_failed(&batch->stages, slices);
    for (uint32_t i = 0; i < batch->stages.assemblies.count; i++)
        check_assembly(&batch->stages.assemblies.at[i]);
    for (struct slice *slice = slices; slice < end; slice++)
        complete(slice);
}

static void set_up(void)
{
    struct tuning tuning;
    REQUIRE(tuning_choose(PORTABLE_LIMITS, &(struct service_settings){ 0 }, &tuning));
    tuning_launch_shapes(&tuning, shapes);
    batch = batch_new();
    REQUIRE(batch);
}

void mock_device_run(struct mock_device *device, struct item *items, unsigned count)
{
    if (!batch)
        set_up();
    bool finished[MOST_ITEMS] = { false };
    for (unsigned left = count; left > 0;) {
        const bool cancelled = device->batches_left == 0;
        device->batches_left -= !cancelled;
        items->request->cancelled = cancelled;
        batch_begin(batch, &device->settings, SMALLEST_ARENA);
        batch_allow_up_to(batch, LARGEST_ARENA);
        for (unsigned i = 0; i < count; i++)
            if (!finished[i])
                batch_add(batch, &items[i]);
        REQUIRE(batch->slices.count > 0);
        run_batch(device);
        for (uint32_t i = 0; i < batch->slices.count; i++) {
            struct item *item = batch->slices.at[i].item;
            if (batch->slices.at[i].last && pass_end(item))
                continue;
            bool starts_again =
                batch->slices.at[i].last &&
                (item->guessed_wrong || (item->stage && item->stage->is_placed_alone && item->status == THAW_E_AGAIN));
            REQUIRE(!batch->slices.at[i].last || !item->guessed_wrong || !item->has_guessed_wrong);
            if (starts_again)
                item_rewind(item);
            finished[item - items] = batch->slices.at[i].last && !starts_again;
            left -= finished[item - items];
        }
    }
}
