/* If a size depends on decoded data, the device decodes that data, the host reads the size back, and the chunk is
 * planned again. The slice that asks for it decodes no more than the answers need, for that chunk and those after it.
 */
#include "daemon/formats/openzl/planner.h"

#include "daemon/formats/openzl/answers.h"
#include "daemon/formats/openzl/bundle.h"
#include "daemon/formats/openzl/checksums.h"
#include "daemon/formats/openzl/chunk.h"
#include "daemon/formats/openzl/outputs.h"
#include "daemon/plan/layout.h"

#include <stdlib.h>
#include <string.h>

#define MOST_ITEM_OUTPUTS 65536
#define NODES_SCANNED_PER_BLOCK 16 /* stepping over a node is that much less work than planning it */
#define LEAST_STEP 256             /* in gathering a header whose size nothing states */
#define WORTH_LAYING_OUT MIB       /* of a chunk's scratch, to see how much of it is reused */

/* An item keeps its answers while it waits for its turn, so they are held to less than scratch is. */
#define ANSWERS_PER_BYTE_OF_ROOM 2
#define LEAST_ANSWERS_ALLOWED (4 * MIB)

static const struct transform end_zstd = { "zstd", KERNEL_OPENZL_END_ZSTD, NULL };
static const struct transform verdicts = { "verdicts", KERNEL_OPENZL_VERDICTS, NULL };

/* What settling needs to know of a chunk. */
struct planned_chunk {
    owner_index owner;
    uint32_t end_piece;
    uint32_t first_question, end_question;
    uint64_t produced; /* what counts as delivered after it */
    struct short_content short_content;
};

struct openzl_carry {
    struct carry carry;
    struct openzl_frame_header frame;
    struct frame_outputs outputs;
    uint32_t output_capacity;
    uint32_t pauses;        /* for the chunk at the cursor */
    struct answers answers; /* which only a slice that pauses changes, as it settles */
};

struct openzl_planner {
    struct planner planner;
    struct shared shared;
    bool has_buffers;
    VECTOR(struct planned_chunk) chunks;
    VECTOR(uint32_t) faults;

    /* The device's reports. */
    VECTOR(struct openzl_verdict) verdicts;
    VECTOR(uint8_t) answers;

    /* For the chunk or frame header in hand. */
    struct graph graph;
    struct openzl_output declared[OPENZL_MOST_OUTPUTS];
};

static struct openzl_planner *whole(struct planner *planner)
{
    return CONTAINER_OF(planner, struct openzl_planner, planner);
}

static struct openzl_carry *own(struct carry *carry)
{
    return CONTAINER_OF(carry, struct openzl_carry, carry);
}

/* ---- Planning. */

static struct step fail(struct walk *walk, enum thaw_status status, uint64_t detail)
{
    walk->slice->detail = status == THAW_OK ? 0 : detail;
    return step_with(status);
}

/* If nothing says how much is needed, the view doubles, so that copying and reading again stay in proportion to it. */
static struct step needs_input(struct walk *walk, uint64_t needed)
{
    uint64_t shown = cursor_view(walk->cursor).size, left = cursor_left(walk->cursor), most = walk->item->max_window;
    if (needed <= shown)
        needed = max_u64(shown + 1, min_u64(min_u64(2 * shown + LEAST_STEP, left), most));
    if (needed > most && (walk->item->more_input || needed <= left))
        return fail(walk, THAW_E_WINDOW, needed);
    return step_of(STEP_NEEDS_INPUT, needed);
}

static void describe_outputs(const struct walk *walk)
{
    const struct frame_outputs *outputs = &own(walk->carry)->outputs;
    if (!walk->item->feed)
        outputs_describe(outputs, walk->item->outputs + walk->item->output_count - outputs->list.count);
}

static void place_outputs(struct walk *walk)
{
    struct frame_outputs *outputs = &own(walk->carry)->outputs;
    outputs->at = walk->carry->promised;
    outputs->placed = true;
    walk->carry->promised += outputs->left;
}

static enum thaw_status list_outputs(struct walk *walk)
{
    struct openzl_carry *carry = own(walk->carry);
    struct item *item = walk->item;
    uint32_t count = item->output_count + carry->frame.output_count;
    if (count > MOST_ITEM_OUTPUTS || !request_may_list_outputs(item->request, carry->frame.output_count))
        return THAW_E_OUTPUTS;
    if (count > carry->output_capacity &&
        !vector_grow(&item->outputs, &carry->output_capacity, count, sizeof *item->outputs))
        return THAW_E_NO_MEMORY;
    item->output_count = count;
    place_outputs(walk);
    describe_outputs(walk);
    return THAW_OK;
}

/* Passes the header unless it is refused. */
static enum thaw_status pass_frame_header(struct walk *walk, struct openzl_frame_header *frame, uint64_t *detail)
{
    struct view view = cursor_view(walk->cursor);
    enum thaw_status status = openzl_read_frame_header(view.bytes, view.size, frame, whole(walk->planner)->declared);
    *detail = status == THAW_E_VERSION ? frame->version : 0;
    if (status != THAW_OK)
        return status == THAW_E_UNKNOWN_FORMAT ? cursor_refuse_format(walk->cursor) : status;
    if (!header_check_holds(walk->item, frame, view.bytes))
        return THAW_E_CHECKSUM;
    if ((status = bundle_admit(walk->item, frame, detail)) != THAW_OK)
        return status;
    cursor_pass(walk->cursor, frame->size);
    walk->budget->used.blocks += frame->output_count;
    return THAW_OK;
}

static struct step begin_frame(struct walk *walk)
{
    struct openzl_carry *carry = own(walk->carry);
    uint64_t detail;
    enum thaw_status status = pass_frame_header(walk, &carry->frame, &detail);
    if (status != THAW_OK)
        return status == THAW_E_TRUNCATED ? needs_input(walk, 0) : fail(walk, status, detail);
    if (!outputs_begin(&carry->outputs, &carry->frame, whole(walk->planner)->declared))
        return step_with(THAW_E_NO_MEMORY);
    status = walk_begin_frame(walk, (struct frame_facts){ .content_size = carry->outputs.left });
    return step_with(status == THAW_OK && !walk->item->feed ? list_outputs(walk) : status);
}

static bool is_end_mark(struct view view, uint64_t at)
{
    return at < view.size && read_le(view.bytes + at, 1) == 0;
}

/* A stream decodes a frame whose outputs interleave within one feed, so it needs all its chunks, and all its room. */
static struct step scan_frame(struct walk *walk)
{
    struct openzl_carry *carry = own(walk->carry);
    struct frame_outputs *outputs = &carry->outputs;
    struct view view = cursor_view(walk->cursor);
    struct openzl_chunk_header chunk;
    outputs->scanned = outputs->scanned <= view.size ? outputs->scanned : 0; /* a later feed may show less */
    if (is_end_mark(view, outputs->scanned)) {
        if (outputs->left > walk_room(walk))
            return step_of(STEP_NEEDS_ROOM, outputs->left);
        place_outputs(walk);
        return step_with(THAW_OK);
    }
    enum thaw_status status =
        openzl_read_chunk_header(view.bytes + outputs->scanned, view.size - outputs->scanned, &carry->frame, &chunk);
    if (status != THAW_OK)
        return status == THAW_E_TRUNCATED ? needs_input(walk, outputs->scanned + chunk.size) : step_with(status);
    outputs->scanned += chunk.size;
    walk->budget->used.blocks += 1 + chunk.node_count / NODES_SCANNED_PER_BLOCK;
    return step_with(THAW_OK);
}

/* A chunk cannot be cut. One that is larger than any batch should be may go past the limit; others wait their turn. */
static struct step admit_memory(const struct budget *budget, uint64_t memory, uint64_t reused)
{
    uint64_t limit = budget->limit.memory, used = budget->used.memory, likely = memory - reused;
    bool batch_is_new = used <= limit / 8;
    if (memory > budget->largest_memory)
        return step_with(THAW_E_DEVICE_MEMORY);
    bool fits = batch_is_new || likely > limit ? budget_surely_holds(budget, memory) : used + likely <= limit;
    return step_of(fits ? STEP_GOES_ON : STEP_BATCH_FULL, 0);
}

/* Much of a graph's scratch is dead before the rest is born. Counting all of it would leave half an arena empty. */
static uint64_t reused_scratch(const struct chunk *chunk, const struct chunk_mark *mark)
{
    if (chunk->scratch < WORTH_LAYING_OUT)
        return 0;
    return min_u64(min_u64(layout_reuse_since(chunk->plan, &mark->plan), chunk->scratch),
                   budget_reuse_left(chunk->budget));
}

/* The chunk at the cursor. Its status is that of its header. */
static struct chunk read_chunk(struct walk *walk, const struct openzl_frame_header *frame, uint64_t output_bound)
{
    struct view view = cursor_view(walk->cursor);
    struct chunk chunk = { .shared = &whole(walk->planner)->shared,
                           .graph = &whole(walk->planner)->graph,
                           .plan = walk->planner->plan,
                           .budget = walk->budget,
                           .item = walk->item,
                           .answers = &own(walk->carry)->answers,
                           .frame = frame,
                           .bytes = view.bytes,
                           .is_kept = view.is_kept,
                           .position = walk->cursor->position,
                           .output_bound = output_bound };
    chunk.status = openzl_read_chunk_header(view.bytes, view.size, frame, &chunk.header);
    return chunk;
}

/* Plans the outputs of a chunk that needs no more answers. *size gets their size. */
static struct step plan_outputs(struct walk *walk, struct chunk *chunk, uint64_t *size)
{
    struct frame_outputs *outputs = &own(walk->carry)->outputs;
    if (!outputs->placed)
        outputs->at = walk->carry->promised - outputs->list.at->size;
    *size = outputs_plan(outputs, chunk, walk->planner);
    return step_of(!outputs->placed && *size > walk_room(walk) ? STEP_NEEDS_ROOM : STEP_GOES_ON, *size);
}

/* Plans the chunk, and takes it back unless the answer is to go on. One that lies ahead stays only if it asks. */
static struct step add_chunk(struct walk *walk, struct chunk *chunk, bool lies_ahead, uint64_t *size)
{
    struct openzl_planner *planner = whole(walk->planner);
    struct step step = admit_memory(walk->budget, chunk->header.size, 0);
    if (step.answer != STEP_GOES_ON)
        return step;
    if (!VECTOR_RESERVE(planner->chunks, 1) || !walk_reserve_block(walk) || (!walk->part && !walk_open_part(walk)))
        return step_with(THAW_E_NO_MEMORY);
    struct chunk_mark mark = { *chunk->plan, planner->shared };
    uint32_t first_piece = walk->planner->pieces.count;
    plan_chunk(chunk);
    if (chunk->status == THAW_OK && chunk->waits && !lies_ahead && own(walk->carry)->pauses >= OPENZL_MOST_PAUSES)
        chunk->status = THAW_E_TOO_DEEP;
    bool is_wanted = chunk->status == THAW_OK && (chunk->waits || !lies_ahead);
    if (is_wanted && !chunk->waits)
        step = plan_outputs(walk, chunk, size);
    if (is_wanted)
        plan_compressed_checksum(chunk);
    uint64_t memory = chunk->scratch + memory_since(chunk, &mark), reused = 0;
    if (chunk->status != THAW_OK) {
        step = step_with(chunk->status);
    } else if (is_wanted && step.answer == STEP_GOES_ON) {
        reused = reused_scratch(chunk, &mark);
        step = admit_memory(walk->budget, memory, reused);
    }
    walk->budget->used.blocks += chunk->header.node_count + 1;
    if (!is_wanted || step.answer != STEP_GOES_ON) {
        chunk_rewind(chunk, &mark);
        walk->planner->pieces.count = first_piece;
        return step;
    }
    walk->budget->used.memory += memory - reused;
    walk->budget->reused += reused;
    walk->budget->used.output += *size;
    VECTOR_NEXT(planner->chunks) = (struct planned_chunk){ .owner = chunk->owner,
                                                           .end_piece = walk->planner->pieces.count,
                                                           .first_question = mark.shared.questions.count,
                                                           .end_question = planner->shared.questions.count,
                                                           .produced = own(walk->carry)->outputs.placed ? 0 : *size,
                                                           .short_content = chunk->short_content };
    walk_note_block(walk);
    return step;
}

/* Lets the chunks after one that asks put their questions too. A fault among them is found again in its turn. */
static void look_ahead(struct walk *walk, uint64_t asking_size)
{
    struct cursor *cursor = walk->cursor;
    struct cursor_mark mark = cursor_mark(cursor);
    struct openzl_frame_header frame = own(walk->carry)->frame;
    for (cursor_pass(cursor, asking_size); !budget_is_spent(walk->budget, false);) {
        if (is_end_mark(cursor_view(cursor), 0)) {
            cursor_pass(cursor, 1);
            if (pass_frame_header(walk, &frame, &(uint64_t){ 0 }) != THAW_OK)
                break;
            continue;
        }
        struct chunk chunk = read_chunk(walk, &frame, frame.decoded_size);
        if (chunk.status != THAW_OK || add_chunk(walk, &chunk, true, &(uint64_t){ 0 }).answer != STEP_GOES_ON)
            break;
        cursor_pass(cursor, chunk.header.size);
    }
    cursor_rewind(cursor, mark);
}

static struct step end_frame(struct walk *walk)
{
    if (own(walk->carry)->outputs.left > 0)
        return step_with(THAW_E_CONTENT_SIZE);
    cursor_pass(walk->cursor, 1);
    return step_with(walk_end_frame(walk, 0) ? THAW_OK : THAW_E_NO_MEMORY);
}

static struct step next_chunk(struct walk *walk)
{
    struct openzl_carry *carry = own(walk->carry);
    struct chunk chunk = read_chunk(walk, &carry->frame, carry->outputs.left);
    if (chunk.status == THAW_E_TRUNCATED && !carry->outputs.placed) /* a frame that is placed was all there */
        return needs_input(walk, chunk.header.size);
    if (chunk.status != THAW_OK)
        return step_with(chunk.status);
    uint64_t size = 0;
    struct step step = add_chunk(walk, &chunk, false, &size);
    if (step.answer == STEP_FAULT)
        return fail(walk, compressed_checksum_fails(&chunk) ? THAW_E_CHECKSUM : step.fault, chunk.detail);
    if (step.answer != STEP_GOES_ON)
        return step;
    if (chunk.waits) {
        carry->pauses++;
        look_ahead(walk, chunk.header.size);
        return step_of(STEP_NEEDS_RESULTS, 0);
    }
    carry->pauses = 0;
    walk->carry->promised += carry->outputs.placed ? 0 : size;
    outputs_advance(&carry->outputs, &chunk);
    describe_outputs(walk);
    cursor_pass(walk->cursor, chunk.header.size);

    /* Even if this chunk has filled the batch, the end mark should not take a batch of its own. */
    return is_end_mark(cursor_view(walk->cursor), 0) ? end_frame(walk) : step;
}

static buffer_index add_empty(struct plan *plan, const char *name, enum buffer_kind kind)
{
    return plan_add_buffer(plan, (struct buffer){ .name = name, .kind = kind, .shape = shape_of_bytes(0) });
}

static void add_shared_buffers(struct shared *shared, struct plan *plan)
{
    shared->buffers.input = uploads_add_buffer(&shared->zstd.lz.input, plan);
    shared->buffers.tables = add_empty(plan, "tables", BUFFER_STORED);
    shared->buffers.faults = add_empty(plan, "faults", BUFFER_STORED);
    shared->buffers.secret = plan_add_buffer(plan, (struct buffer){ .name = "secret",
                                                                    .kind = BUFFER_STORED,
                                                                    .shape = shape_of_bytes(sizeof XXH3_kSecret),
                                                                    .table = XXH3_kSecret });
    shared->buffers.answers = add_empty(plan, "answers", BUFFER_DESTINATION);
    shared->buffers.zstd_output = add_empty(plan, "embedded output", BUFFER_SCRATCH);
}

static struct step step(struct walk *walk)
{
    struct openzl_planner *planner = whole(walk->planner);
    struct openzl_carry *carry = own(walk->carry);
    walk->needs_carry = true; /* since it holds memory */
    walk->carry->own_bytes = carry->answers.bytes;
    if (!planner->has_buffers)
        add_shared_buffers(&planner->shared, walk->planner->plan);
    planner->has_buffers = true;
    if (walk->planner->plan->incomplete)
        return step_with(THAW_E_NO_MEMORY);
    if (!walk->carry->in_frame)
        return begin_frame(walk);
    if (!carry->outputs.placed && !carry->outputs.in_order)
        return scan_frame(walk);
    if (is_end_mark(cursor_view(walk->cursor), 0))
        return end_frame(walk);
    return budget_is_spent(walk->budget, false) ? step_of(STEP_BATCH_FULL, 0) : next_chunk(walk);
}

static struct buffer *resize(struct plan *plan, buffer_index index, uint64_t bytes)
{
    plan_buffer(plan, index)->shape = shape_of_bytes(bytes);
    return plan_buffer(plan, index);
}

static void add_zstd_runs(struct shared *shared, struct plan *plan)
{
    run_index first = { plan->runs.count };
    buffer_index output = shared->buffers.zstd_output;
    buffer_index results =
        zstd_add_runs(&shared->zstd, plan, (struct lz_buffers){ .input = shared->buffers.input, .output = output });
    buffer_index frames = PLAN_ADD_TABLE(plan, "embedded frames", shared->zstd_frames, false);
    plan_add_run(plan, (struct run){ .transform = &end_zstd, .elements = shared->zstd_frames.count },
                 BUFFERS(shared->buffers.faults, frames, results, output), BUFFERS(output));
    plan_hoist_runs(plan, first);
}

static void seal(struct planner *base)
{
    struct openzl_planner *planner = whole(base);
    struct shared *shared = &planner->shared;
    struct plan *plan = base->plan;
    uint32_t chunks = shared->chunk_count;
    if (chunks == 0)
        return;
    plan->incomplete |=
        !VECTOR_RESERVE(planner->faults, chunks) || !VECTOR_RESERVE(planner->answers, shared->answer_bytes + 1);
    if (plan->incomplete)
        return;
    buffer_index faults = shared->buffers.faults;
    resize(plan, faults, chunks * sizeof(uint32_t))->table = memset(planner->faults.at, 0, chunks * sizeof(uint32_t));
    resize(plan, shared->buffers.tables, shared->tables.count)->table = shared->tables.at;
    resize(plan, shared->buffers.answers, shared->answer_bytes)->report = planner->answers.at;
    resize(plan, shared->buffers.input, lz_input_size(base->lz));
    resize(plan, shared->buffers.zstd_output, lz_output_size(base->lz));
    if (shared->zstd_frames.count > 0)
        add_zstd_runs(shared, plan);
    buffer_index reported = PLAN_ADD_REPORT(plan, "verdicts", planner->verdicts, chunks);
    plan_add_run(plan, (struct run){ .transform = &verdicts, .elements = chunks }, BUFFERS(faults),
                 BUFFERS(faults, reported));
}

/* ---- Settling. */

static enum thaw_status status_of_chunk(const struct openzl_planner *planner, uint32_t index, uint32_t generation,
                                        uint64_t *detail)
{
    const struct planned_chunk *chunk = &planner->chunks.at[index];
    const struct short_content *content = &chunk->short_content;
    enum thaw_status status = plan_status_of(planner->planner.plan, chunk->owner);
    if (status != THAW_OK)
        return status;
    struct openzl_verdict verdict = planner->verdicts.at[index];
    status = (enum thaw_status)verdict_status(verdict.verdict, generation);
    *detail = status == THAW_OK || status == THAW_E_DEVICE ? 0 : verdict.codec;
    if (status == THAW_OK && content->is_checked &&
        openzl_checksum(planner->answers.at + content->at, content->size) != content->checksum)
        return THAW_E_CHECKSUM;
    return status;
}

static enum thaw_status keep_answers(const struct openzl_planner *planner, uint32_t index, const struct slice *slice)
{
    const struct item *item = slice->item;
    struct answers *answers = &own(slice->carry)->answers;
    uint64_t allowed = LEAST_ANSWERS_ALLOWED +
                       ANSWERS_PER_BYTE_OF_ROOM * min_u64(item->feed ? item->max_window : item->room, MAX_WINDOW);
    for (uint32_t i = planner->chunks.at[index].first_question; i < planner->chunks.at[index].end_question; i++) {
        const struct question *question = &planner->shared.questions.at[i];
        if (answers->bytes + question->size > allowed)
            return THAW_E_SCRATCH;
        if (!answers_add(answers, question, planner->answers.at))
            return THAW_E_NO_MEMORY;
    }
    return THAW_OK;
}

/* The first chunk that asks is the one whose turn it is. The others were only looked ahead to, and can ask again. */
static enum thaw_status settle_questions(const struct openzl_planner *planner, uint32_t first, uint32_t end,
                                         const struct slice *slice, uint32_t generation)
{
    struct answers *answers = &own(slice->carry)->answers;
    answers_forget(answers, slice->carry->cursor.position);
    enum thaw_status status = keep_answers(planner, first, slice);
    for (uint32_t i = first + 1; status == THAW_OK && i < end; i++)
        if (status_of_chunk(planner, i, generation, &(uint64_t){ 0 }) != THAW_OK ||
            keep_answers(planner, i, slice) != THAW_OK)
            break;
    answers_sort(answers);
    return status;
}

static struct outcome settle(struct planner *base, struct slice *slice, const struct part *part, uint32_t generation)
{
    const struct openzl_planner *planner = whole(base);
    struct outcome outcome = { .status = THAW_OK };
    for (uint32_t i = part->first_block, end = i + part->block_count; i < end; i++) {
        const struct planned_chunk *chunk = &planner->chunks.at[i];
        bool asks = chunk->end_question > chunk->first_question;
        uint64_t detail = 0;
        outcome.faulty_block = i;
        outcome.status = status_of_chunk(planner, i, generation, &detail);
        if (outcome.status == THAW_OK && asks)
            outcome.status = settle_questions(planner, i, end, slice, generation);
        if (outcome.status != THAW_OK)
            slice->detail = detail;
        if (outcome.status != THAW_OK || asks)
            return outcome;
        slice->piece_count = chunk->end_piece - slice->first_piece;
        outcome.size += chunk->produced;
    }
    if (part->ends) /* a frame that is placed counts all at once */
        outcome.size = part->content_size - (part->begins ? 0 : slice->carry->frame_size);
    return outcome;
}

static void prefetch_checksums(const uint8_t *input, uint64_t size)
{
    __builtin_prefetch(input + size - 1);
}

static void clear(struct planner *base)
{
    static const struct shared empty;
    shared_rewind(&whole(base)->shared, &empty);
    whole(base)->chunks.count = 0;
    whole(base)->has_buffers = false;
}

static void free_planner(struct planner *base)
{
    struct openzl_planner *planner = whole(base);
    zstd_free(&planner->shared.zstd);
    graph_free(&planner->graph);
    free(planner->shared.zstd_frames.at);
    free(planner->shared.tables.at);
    free(planner->shared.questions.at);
    free(planner->shared.operands.at);
    free(planner->chunks.at);
    free(planner->faults.at);
    free(planner->verdicts.at);
    free(planner->answers.at);
}

static void release(struct carry *carry)
{
    answers_forget(&own(carry)->answers, UINT64_MAX);
    free(own(carry)->answers.list.at);
    free(own(carry)->outputs.list.at);
}

const struct planner_class openzl_planner_class = {
    .planner_size = sizeof(struct openzl_planner),
    .lz_offset = offsetof(struct openzl_planner, shared.zstd.lz),
    .carry_size = sizeof(struct openzl_carry),
    .carry_zeroed_size = sizeof(struct openzl_carry),
    .delivers_pieces = true,
    .clear = clear,
    .free = free_planner,
    .release = release,
    .prefetch = prefetch_checksums,
    .step = step,
    .seal = seal,
    .settle = settle,
};
