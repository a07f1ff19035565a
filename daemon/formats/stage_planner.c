#include "daemon/formats/stage_planner.h"

#include "daemon/formats/format.h"
#include "daemon/formats/passes.h"

#include <stdlib.h>
#include <string.h>

#define BYTES_PER_STAGE (3 * KIB)      /* its rows, axes and padding, and the gaps that its uploads may take along */
#define LIKELY_CODEC_MEMORY_PER_BYTE 9 /* input, output, records and cells */

static const struct transform blank = { "blank", KERNEL_STAGE_BLANK, NULL };
static const struct transform assemble = { "assemble", KERNEL_STAGE_ASSEMBLE, NULL };

/* Where the filters after the codec get their bytes. */
enum source {
    FROM_NOWHERE, /* they do not run */
    FROM_INPUT,
    FROM_CODEC,
    FROM_HOST /* the codec's output of an earlier pass: see passes.h */
};

/* An item's share of the stage in this batch. */
struct planned_stage {
    const struct item *item;
    uint32_t slice_index;
    bool filters_input; /* whether the filters before the codec run */
    enum source source;
    uint32_t input_at, source_at; /* in the uploads; with FROM_CODEC, source_at is in the planner's output */
    const struct planner *planner;
    uint32_t first_frame, frame_count;

    /* What is placed. The box is NULL if nothing is. */
    const struct box *box;
    uint8_t *to;
    uint32_t from;

    /* From sealing. */
    buffer_index chunk;
    uint32_t first_check, first_inner_check, end_check; /* the inner checks follow the codec */
};

void stage_planner_clear(struct stage_planner *stages)
{
    ranges_clear(&stages->input.ranges);
    stages->planned.count = stages->checks.count = stages->members.count = 0;
    stages->chunks.count = stages->axes.count = stages->assemblies.count = 0;
}

void stage_planner_free(struct stage_planner *stages)
{
    uploads_free(&stages->input);
    free(stages->planned.at);
    free(stages->checks.at);
    free((void *)stages->members.at);
    free(stages->chunks.at);
    free(stages->axes.at);
    free(stages->assemblies.at);
    filter_runs_free(&stages->runs);
}

/* ---- Planning. */

static enum pass next_pass(const struct item *item)
{
    bool must_filter_first =
        !item->stage->passes && item->format != THAW_FORMAT_STORED && stage_rewrites_input(item->stage->shared);
    return must_filter_first ? PASS_BEFORE_CODEC : pass_of(item);
}

static struct planned_stage describe_pass(const struct item *item, enum pass pass)
{
    const struct item_stage *own = item->stage;
    const struct stage *stage = own->shared;
    bool has_input_checks =
        stage->filters_before_codec > 0 && !stage_rewrites_input(stage) && !(item->flags & THAW_NO_CHECK);
    if (pass == PASS_BEFORE_CODEC)
        return (struct planned_stage){ item, .filters_input = true };
    enum source source = item->format == THAW_FORMAT_STORED ? FROM_INPUT
                         : pass == PASS_AFTER_CODEC         ? FROM_HOST
                                                            : FROM_CODEC;
    return (struct planned_stage){ item,
                                   .filters_input = has_input_checks || source == FROM_INPUT,
                                   .source = source,
                                   .box = stage->box_bytes > 0 ? &stage->box : NULL,
                                   .to = own->to,
                                   .from = own->from };
}

static uint64_t memory_of_filters(const struct stage *stage, uint32_t first, uint32_t end, uint64_t size)
{
    uint64_t memory = 0;
    for (const struct filter *filter = stage->filters + first; filter < stage->filters + end; filter++) {
        memory += filter_memory(filter, size);
        size = filter_output_size(filter, size);
    }
    return memory;
}

static uint64_t memory_of(const struct planned_stage *planned)
{
    const struct stage *stage = planned->item->stage->shared;
    uint64_t input_size = planned->item->stage->input_size, memory = BYTES_PER_STAGE;
    if (planned->filters_input)
        memory += input_size + memory_of_filters(stage, 0, stage->filters_before_codec, input_size);
    if (planned->source == FROM_NOWHERE)
        return memory + input_size;
    return memory + (planned->source == FROM_HOST ? stage->coded_size : 0) + stage->box_bytes +
           memory_of_filters(stage, stage->filters_before_codec, stage->filter_count, stage->coded_size);
}

bool stage_is_likely_to_fit(const struct budget *budget, const struct item *item)
{
    enum pass pass = next_pass(item);
    if (pass == PASS_CODEC_ALONE)
        return true;
    struct planned_stage planned = describe_pass(item, pass);
    uint64_t codec_memory = planned.source == FROM_CODEC ? item->room * LIKELY_CODEC_MEMORY_PER_BYTE : 0;
    return budget->used.memory + memory_of(&planned) + codec_memory <= budget->limit.memory &&
           budget->used.output + item->room <= budget->limit.output;
}

static bool upload_bytes(struct stage_planner *stages, struct memory *memory, const uint8_t *bytes, uint64_t size,
                         uint32_t *at)
{
    struct payload payload = { bytes, 0, (uint32_t)size };
    bool is_uploaded = upload(&stages->input, memory, &payload);
    *at = payload.at;
    return is_uploaded;
}

static enum thaw_status upload_and_add(struct stage_planner *stages, struct planned_stage planned, struct slice *slice)
{
    const struct item *item = planned.item;
    if (!VECTOR_RESERVE(stages->planned, 1) ||
        (planned.filters_input &&
         !upload_bytes(stages, item->input_memory, item->input, item->stage->input_size, &planned.input_at)) ||
        (planned.source == FROM_HOST &&
         !upload_bytes(stages, NULL, item->stage->passes->decoded, item->room, &planned.source_at)))
        return THAW_E_NO_MEMORY;
    VECTOR_NEXT(stages->planned) = planned;
    slice->stage = stages->planned.count;
    return THAW_OK;
}

static void charge(struct budget *budget, const struct planned_stage *planned)
{
    const struct stage *stage = planned->item->stage->shared;
    uint64_t charged_by_codec = planned->source == FROM_CODEC ? stage->coded_size : 0;
    budget->used.memory += memory_of(planned);
    budget->used.output += max_u64(stage->largest_size, stage->box_bytes) - charged_by_codec;
    budget->used.blocks += 1 + stage->filter_count;
}

/* Filters cannot be cut into slices, so they may have the largest arena. */
static enum thaw_status plan_without_codec(struct stage_planner *stages, struct planned_stage planned,
                                           struct budget *budget, struct slice *slice)
{
    struct item *item = slice->item;
    if (!budget_surely_holds(budget, memory_of(&planned)))
        return THAW_E_DEVICE_MEMORY;
    if (planned.source == FROM_NOWHERE) {
        if (!pass_begin(item, PASS_BEFORE_CODEC))
            return THAW_E_NO_MEMORY;
        planned.box = item->input_size > 0 ? &item->stage->passes->whole_input : NULL;
        planned.to = item->stage->passes->filtered;
    }
    if (planned.source == FROM_INPUT)
        item->consumed = item->input_size;
    charge(budget, &planned);
    return upload_and_add(stages, planned, slice);
}

/* For an item's first slice, after it was planned. */
static void fail_slice(struct slice *slice, enum thaw_status status)
{
    slice->status = status;
    slice->last = true;
    slice->pauses = false;
    slice->part_count = 0;
}

/* Only planning shows whether the codec will be done in this batch. If not, its output can still be turned to the host,
 * and the filters wait for a later pass. */
static void plan_with_codec(struct stage_planner *stages, struct planner *planner, struct planned_stage planned,
                            struct budget *budget, struct slice *slice)
{
    bool has_room = budget->used.memory + memory_of(&planned) <= budget->limit.memory;
    if (has_room)
        charge(budget, &planned);
    planned.planner = planner;
    planned.first_frame = planner->lz->frames.count;
    slice_plan(planner, budget, slice);
    planned.frame_count = planner->lz->frames.count - planned.first_frame;
    planned.source_at = slice->out;
    if (slice->status != THAW_OK || slice->capacity < slice->item->room) {
        planned.source = FROM_NOWHERE;
        planned.box = NULL;
    }
    bool is_planned = has_room && !slice->carry ? upload_and_add(stages, planned, slice) == THAW_OK
                                                : pass_begin(slice->item, PASS_CODEC_ALONE);
    if (!is_planned)
        fail_slice(slice, THAW_E_NO_MEMORY);
}

void stage_plan(struct stage_planner *stages, struct planner *planner, struct budget *budget, struct slice *slice,
                uint32_t slice_index)
{
    enum pass pass = next_pass(slice->item);
    struct planned_stage planned = describe_pass(slice->item, pass);
    planned.slice_index = slice_index;
    if (pass == PASS_CODEC_ALONE) {
        slice_plan(planner, budget, slice);
    } else if (planned.source == FROM_CODEC) {
        plan_with_codec(stages, planner, planned, budget, slice);
    } else {
        slice->status = plan_without_codec(stages, planned, budget, slice);
        slice->last = true;
    }
}

/* ---- Sealing. Each list of operands matches its kernel's row. */

/* Unlike PLAN_ADD_TABLE, for rows that are filled in afterwards. */
static buffer_index add_table(struct plan *plan, const char *name, const void *rows, uint32_t width, uint32_t count)
{
    return plan_add_buffer(
        plan,
        (struct buffer){ .name = name, .kind = BUFFER_STORED, .shape = shape_of_table(width, count), .table = rows });
}

static buffer_index add_filters(struct stage_planner *stages, const struct item *item, uint32_t first, uint32_t end,
                                buffer_index bytes, uint64_t size)
{
    struct plan *plan = stages->runs.plan;
    for (uint32_t i = first; i < end; i++) {
        const struct filter *filter = &item->stage->shared->filters[i];
        uint64_t next_size = filter_output_size(filter, size);
        if (!filter_is_check(filter->kind)) {
            buffer_index next = plan_add_scratch(plan, "filtered", shape_of_bytes(next_size));
            filter_runs_add_filter(&stages->runs, filter, bytes, (uint32_t)size, next);
            bytes = next;
        } else if (!(item->flags & THAW_NO_CHECK)) {
            VECTOR_NEXT(stages->checks) = filter_runs_add_check(&stages->runs, filter->kind, bytes, (uint32_t)size);
        }
        size = next_size;
    }
    return bytes;
}

/* Blosc and HDF5's framings have no frames in their planner's own tables. They write all their output, whatever fails.
 */
static bool needs_blanking(const struct planned_stage *planned)
{
    return planned->source == FROM_CODEC && planned->frame_count > 0;
}

/* One run for each format, since an update in place waits for every run before it. */
static void add_blanking(struct stage_planner *stages, struct plan *plan, uint32_t count)
{
    buffer_index table = add_table(plan, "coded chunks", stages->chunks.at, sizeof *stages->chunks.at, count);
    const struct planned_stage *end = stages->planned.at + stages->planned.count;
    uint64_t done = 0; /* a bit for each format */
    for (const struct planned_stage *first = stages->planned.at; first < end; first++) {
        const struct planner *planner = first->planner;
        if (!needs_blanking(first) || done >> planner->format & 1)
            continue;
        done |= (uint64_t)1 << planner->format;
        uint32_t first_chunk = stages->chunks.count;
        for (const struct planned_stage *each = first; each < end; each++)
            if (each->planner == planner && needs_blanking(each))
                VECTOR_NEXT(stages->chunks) = (struct coded_chunk){ each->source_at, (uint32_t)each->item->room,
                                                                    each->first_frame, each->frame_count };
        filter_runs_add(&stages->runs, &blank, stages->chunks.count - first_chunk,
                        BUFFERS(table, planner->lz->progress, planner->output), BUFFERS(planner->output),
                        RUN_PARAMETERS(first_chunk));
    }
}

static void add_stage(struct stage_planner *stages, struct planned_stage *planned, buffer_index input)
{
    const struct item *item = planned->item;
    const struct stage *stage = item->stage->shared;
    struct plan *plan = stages->runs.plan;
    uint64_t input_size = item->stage->input_size;
    planned->first_check = stages->checks.count;
    if (planned->filters_input)
        planned->chunk = add_filters(stages, item, 0, stage->filters_before_codec,
                                     plan_add_alias(plan, "input", input, planned->input_at, input_size), input_size);
    planned->first_inner_check = stages->checks.count;
    if (planned->source == FROM_CODEC || planned->source == FROM_HOST)
        planned->chunk = plan_add_alias(plan, "decoded", planned->planner ? planned->planner->output : input,
                                        planned->source_at, item->room);
    if (planned->source != FROM_NOWHERE)
        planned->chunk =
            add_filters(stages, item, stage->filters_before_codec, stage->filter_count, planned->chunk, item->room);
    planned->end_check = stages->checks.count;
    if (planned->box)
        VECTOR_NEXT(stages->members) = planned; /* NOLINT(bugprone-sizeof-expression): its elements are pointers */
}

static int compare(uintptr_t a, uintptr_t b)
{
    return (a > b) - (a < b);
}

static int by_request_and_place(const void *left, const void *right)
{
    const struct planned_stage *a = *(struct planned_stage *const *)left, *b = *(struct planned_stage *const *)right;
    int order = compare((uintptr_t)a->item->request, (uintptr_t)b->item->request);
    return order ? order : compare((uintptr_t)a->to, (uintptr_t)b->to);
}

/* A failure makes the rest of its assembly run again, so an assembly holds the items of only one request. */
static bool may_join(const struct stage_planner *stages, const struct assembly *first, const struct assembly *second)
{
    const struct item *a = stages->members.at[first->first_member]->item;
    const struct item *b = stages->members.at[second->first_member]->item;
    return a->request == b->request && first->memory && first->memory == second->memory && !a->stage->is_placed_alone &&
           !b->stage->is_placed_alone;
}

/* In the array's order, boxes grow into rows of boxes, and those into planes. Returns the bytes of all assemblies. */
static uint32_t join_boxes(struct stage_planner *stages)
{
    qsort((void *)stages->members.at, stages->members.count, sizeof(void *), by_request_and_place);
    for (uint32_t i = 0; i < stages->members.count; i++) {
        const struct planned_stage *member = stages->members.at[i];
        if (!VECTOR_RESERVE(stages->assemblies, 1)) {
            stages->runs.plan->incomplete = true;
            break;
        }
        struct assembly *last = &VECTOR_NEXT(stages->assemblies);
        assembly_begin(last, member->item->output_memory, member->to, member->box);
        last->first_member = i;
        for (; last > stages->assemblies.at && may_join(stages, last - 1, last) && assembly_absorb(last - 1, last);
             last--)
            stages->assemblies.count--;
    }
    uint32_t size = 0;
    for (uint32_t i = 0; i < stages->assemblies.count; i++) {
        stages->assemblies.at[i].offset = size;
        size += (uint32_t)round_up(stages->assemblies.at[i].size, QUAD_BYTES);
    }
    return size;
}

static void add_member(struct stage_planner *stages, const struct assembly *assembly,
                       const struct planned_stage *member, buffer_index axes)
{
    const struct box *box = member->box;
    uint32_t first_axis = stages->axes.count, offset = assembly_offset_of(assembly, member->to);
    struct box packed;
    packed.row = box->row;
    packed.rank = box->rank;
    for (uint32_t i = 0; i < box->rank; i++) {
        uint32_t stride = packed.axes[i].to = assembly_offset_of(assembly, member->to + box->axes[i].to) - offset;
        VECTOR_NEXT(stages->axes) = (struct assembled_axis){ box->axes[i].count, (uint32_t)box->axes[i].from, stride };
    }
    uint32_t unit = box_unit(&packed, offset);
    filter_runs_add(
        &stages->runs, &assemble, (uint32_t)box_bytes(box) / unit, BUFFERS(axes, member->chunk),
        BUFFERS(stages->output),
        RUN_PARAMETERS(member->from, assembly->offset + offset, first_axis, box->rank, unit, box->row / unit));
}

static void add_assemblies(struct stage_planner *stages, struct plan *plan, uint32_t axis_count)
{
    stages->output = plan_deliver(plan, plan_add_scratch(plan, "assemblies", shape_of_bytes(join_boxes(stages))));
    buffer_index axes = add_table(plan, "axes", stages->axes.at, sizeof *stages->axes.at, axis_count);
    for (const struct assembly *each = stages->assemblies.at; each < stages->assemblies.at + stages->assemblies.count;
         each++)
        for (uint32_t i = 0; i < each->member_count; i++)
            add_member(stages, each, stages->members.at[each->first_member + i], axes);
}

void stage_seal(struct stage_planner *stages, struct plan *plan)
{
    uint32_t count = stages->planned.count, filter_count = 0, axis_count = 0, chunk_count = 0;
    if (count == 0)
        return;
    for (const struct planned_stage *planned = stages->planned.at; planned < stages->planned.at + count; planned++) {
        filter_count += planned->item->stage->shared->filter_count;
        axis_count += planned->box ? planned->box->rank : 0;
        chunk_count += needs_blanking(planned);
    }
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): the members are pointers */
    if (!VECTOR_RESERVE(stages->members, count) || !VECTOR_RESERVE(stages->checks, filter_count) ||
        !VECTOR_RESERVE(stages->axes, axis_count) || !VECTOR_RESERVE(stages->chunks, chunk_count)) {
        plan->incomplete = true;
        return;
    }
    filter_runs_begin(&stages->runs, plan);
    add_blanking(stages, plan, chunk_count);
    buffer_index input = uploads_add_buffer(&stages->input, plan);
    for (uint32_t i = 0; i < count; i++)
        add_stage(stages, &stages->planned.at[i], input);
    if (stages->members.count > 0)
        add_assemblies(stages, plan, axis_count);
    filter_runs_end(&stages->runs);
}

/* ---- Settling. */

static bool checks_pass(const struct stage_planner *stages, uint32_t first, uint32_t end)
{
    while (first < end && filter_runs_check_passes(&stages->runs, stages->checks.at[first]))
        first++;
    return first == end;
}

/* Faults count in the order of decoding: the input's checks, the codec, and then the output's checks. */
static enum thaw_status status_of(struct stage_planner *stages, const struct planned_stage *planned,
                                  const struct slice *slice, uint32_t generation)
{
    bool is_fault_of_service =
        slice->status != THAW_OK && slice->status != THAW_E_NO_ROOM && slice->status < THAW_E_CORRUPT;
    if (is_fault_of_service)
        return slice->status;
    if (filter_runs_status(&stages->runs, generation) != THAW_OK)
        return THAW_E_DEVICE;
    if (!checks_pass(stages, planned->first_check, planned->first_inner_check))
        return THAW_E_CHECKSUM;
    if (slice->status != THAW_OK)
        return slice->status;
    if (planned->planner && slice->produced != slice->item->room)
        return THAW_E_CONTENT_SIZE;
    return checks_pass(stages, planned->first_inner_check, planned->end_check) ? THAW_OK : THAW_E_CHECKSUM;
}

void stage_settle(struct stage_planner *stages, struct slice *slice, uint32_t generation)
{
    enum thaw_status status = status_of(stages, &stages->planned.at[slice->stage - 1], slice, generation);
    if (status == THAW_OK)
        slice->produced = slice->item->stage->shared->chunk_size;
    else
        slice_discard(slice, status, NULL);
}

void stage_drop_failed(struct stage_planner *stages, struct slice *slices)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < stages->assemblies.count; i++) {
        const struct assembly *assembly = &stages->assemblies.at[i];
        struct planned_stage **members = stages->members.at + assembly->first_member;
        bool is_whole = true;
        for (uint32_t j = 0; j < assembly->member_count; j++)
            is_whole &= slices[members[j]->slice_index].status == THAW_OK;
        for (uint32_t j = 0; j < assembly->member_count && !is_whole; j++) {
            struct slice *slice = &slices[members[j]->slice_index];
            slice->item->stage->is_placed_alone = true;
            if (slice->status == THAW_OK)
                slice_discard(slice, THAW_E_AGAIN, NULL);
        }
        if (is_whole && kept++ < i)
            stages->assemblies.at[kept - 1] = *assembly;
    }
    stages->assemblies.count = kept;
}

static struct first_frame peek(enum thaw_format format, const uint8_t *bytes, uint64_t size)
{
    (void)format;
    (void)bytes;
    return (struct first_frame){ .content_size = size };
}

const struct format stored_format = { THAW_FORMAT_STORED, NULL, peek, .encode = NULL };
