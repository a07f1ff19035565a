/* Walks an item's frames and chunks, as far as one slice goes. */
#include "daemon/formats/openzl/bundle.h"
#include "daemon/formats/openzl/checksums.h"
#include "daemon/formats/openzl/chunk.h"

#include <stdlib.h>

#define MOST_ITEM_OUTPUTS 65536
#define NODES_SCANNED_PER_BLOCK 16 /* stepping over a node is that much less work than planning it */

struct walk {
    struct openzl_planner *planner;
    struct budget *budget;
    struct slice *slice;
    struct item *item;
    struct openzl_carry *carry;
    struct openzl_cursor cursor; /* the carry's, until the slice pauses; from then on it looks ahead */
    bool stopped;                /* the item has no more to decode */
    bool full;                   /* the batch has no room for the next chunk */
    uint64_t detail;
};

static void release_carry(struct decoder_state *state)
{
    struct openzl_carry *carry = CONTAINER_OF(state, struct openzl_carry, carry.state);
    answers_forget(&carry->answers, UINT64_MAX);
    held_free(&carry->held);
    free(carry->answers.list.at);
    free(carry->outputs.list.at);
    free(carry);
}

static struct source next_source(const struct walk *walk)
{
    return held_source(&walk->carry->held, walk->item, walk->cursor.position);
}

/* The next unit needs this many bytes, or 0 if nothing says how many, and has fewer. */
static enum thaw_status gather(struct walk *walk, uint64_t needed)
{
    if (walk->slice->pauses)
        return THAW_E_TRUNCATED;
    walk->detail = max_u64(needed, walk->item->max_window + 1);
    if (walk->item->more_input && needed > walk->item->max_window)
        return THAW_E_WINDOW;
    return held_gather(&walk->carry->held, walk->item, walk->cursor.position, &walk->stopped);
}

static struct openzl_part *add_part(struct walk *walk, struct openzl_part part)
{
    struct openzl_planner *planner = walk->planner;
    part.end_piece = planner->planner.pieces.count;
    part.end_question = planner->questions.count;
    VECTOR_NEXT(planner->parts) = part;
    walk->slice->part_count++;
    return &VECTOR_LAST(planner->parts);
}

static void describe_outputs(const struct walk *walk)
{
    const struct frame_outputs *outputs = &walk->carry->outputs;
    if (!walk->item->feed)
        outputs_describe(outputs, walk->item->outputs + walk->item->output_count - outputs->list.count);
}

static enum thaw_status begin_item_frame(struct walk *walk)
{
    struct openzl_carry *carry = walk->carry;
    struct item *item = walk->item;
    uint32_t count = item->output_count + walk->cursor.frame.output_count;
    if (carry->outputs.left > item->room - carry->promised)
        return THAW_E_NO_ROOM;
    if (count > MOST_ITEM_OUTPUTS || !request_may_list_outputs(item->request, walk->cursor.frame.output_count))
        return THAW_E_OUTPUTS;
    if (count > carry->output_capacity &&
        !vector_grow(&item->outputs, &carry->output_capacity, count, sizeof *item->outputs))
        return THAW_E_NO_MEMORY;
    item->output_count = count;
    carry->outputs.at = carry->promised;
    carry->outputs.placed = true;
    carry->promised += carry->outputs.left;
    describe_outputs(walk);
    return THAW_OK;
}

static enum thaw_status walk_frame_header(struct walk *walk)
{
    struct openzl_cursor *cursor = &walk->cursor;
    struct source source = next_source(walk);
    if (source.size == 0 && cursor->past_first_frame) {
        walk->stopped = true;
        return THAW_OK;
    }
    enum thaw_status status =
        openzl_read_frame_header(source.bytes, source.size, &cursor->frame, walk->planner->declared);
    if (status == THAW_E_TRUNCATED)
        return gather(walk, 0);
    walk->detail = status == THAW_E_VERSION ? cursor->frame.version : 0;
    if (status != THAW_OK)
        return status == THAW_E_UNKNOWN_FORMAT && cursor->past_first_frame ? THAW_E_TRAILING_DATA : status;
    if (!header_check_holds(walk->item, &cursor->frame, source.bytes))
        return THAW_E_CHECKSUM;
    status = bundle_admit(walk->item, &cursor->frame, &walk->detail);
    held_complete(&walk->carry->held, cursor->frame.size);
    cursor->position += cursor->frame.size;
    cursor->in_frame = cursor->past_first_frame = true;
    walk->budget->used.blocks += cursor->frame.output_count;
    if (status != THAW_OK || walk->slice->pauses)
        return status;
    walk->detail = 0;
    if (!outputs_begin(&walk->carry->outputs, &cursor->frame, walk->planner->declared))
        return THAW_E_NO_MEMORY;
    return walk->item->feed ? THAW_OK : begin_item_frame(walk);
}

static bool stops_for_room(struct walk *walk, uint64_t size)
{
    walk->stopped = size > walk->item->room - walk->carry->promised;
    walk->item->room_wanted = walk->stopped ? size : 0;
    return walk->stopped;
}

/* A stream decodes a frame whose outputs interleave within one feed, so it needs all its chunks, and all its room. */
static enum thaw_status place_whole_frame(struct walk *walk)
{
    struct frame_outputs *outputs = &walk->carry->outputs;
    struct source source = next_source(walk);
    outputs->scanned = outputs->scanned <= source.size ? outputs->scanned : 0;
    while (outputs->scanned == source.size || read_le(source.bytes + outputs->scanned, 1) != 0) {
        struct openzl_chunk_header chunk;
        enum thaw_status status = openzl_read_chunk_header(source.bytes + outputs->scanned,
                                                           source.size - outputs->scanned, &walk->cursor.frame, &chunk);
        if (status != THAW_OK)
            return status == THAW_E_TRUNCATED ? gather(walk, outputs->scanned + chunk.size) : status;
        outputs->scanned += chunk.size;
        walk->budget->used.blocks += 1 + chunk.node_count / NODES_SCANNED_PER_BLOCK;
        if (budget_is_spent(walk->budget, false) && source.size - outputs->scanned > 1)
            return THAW_OK;
    }
    held_complete(&walk->carry->held, outputs->scanned + 1);
    if (stops_for_room(walk, outputs->left))
        return THAW_OK;
    outputs->at = walk->carry->promised;
    outputs->placed = true;
    walk->carry->promised += outputs->left;
    return THAW_OK;
}

static enum thaw_status end_frame(struct walk *walk)
{
    const struct frame_outputs *outputs = &walk->carry->outputs;
    struct planner *base = &walk->planner->planner;
    walk->cursor.position++;
    walk->cursor.in_frame = false;
    if (walk->slice->pauses)
        return THAW_OK;
    if (outputs->left > 0)
        return THAW_E_CONTENT_SIZE;
    if (!VECTOR_RESERVE(base->pieces, 1))
        return THAW_E_NO_MEMORY;
    VECTOR_NEXT(base->pieces) =
        (struct piece){ walk->planner->buffers.nothing, 0 }; /* a slice with output has pieces */
    add_part(walk, (struct openzl_part){ .chunk = NO_CHUNK,
                                         .first_question = walk->planner->questions.count,
                                         .ends_frame = true,
                                         .produced = outputs->placed ? walk->cursor.frame.decoded_size : 0 });
    return THAW_OK;
}

/* A chunk cannot be cut. One that is larger than any batch should be may go past the limit; others wait their turn. */
static enum thaw_status admit_memory(struct walk *walk, uint64_t memory)
{
    struct budget *budget = walk->budget;
    uint64_t limit = budget->limit.memory, used = budget->used.memory;
    bool batch_is_new = used <= limit / 8;
    if (memory > budget->largest_memory)
        return THAW_E_DEVICE_MEMORY;
    walk->full = used + memory > (batch_is_new || memory > limit ? budget->largest_memory : limit);
    return THAW_OK;
}

/* Plans the chunk, and says whether it stays in the plan. */
static bool try_chunk(struct walk *walk, struct chunk *chunk, struct openzl_part *part, uint64_t *size)
{
    struct frame_outputs *outputs = &walk->carry->outputs;
    plan_chunk(chunk);
    if (chunk->status != THAW_OK || (walk->slice->pauses && !chunk->waits))
        return false;
    if (chunk->waits && !walk->slice->pauses && walk->carry->pauses >= OPENZL_MOST_PAUSES)
        chunk->status = THAW_E_TOO_DEEP;
    if (!outputs->placed && !chunk->waits)
        outputs->at = walk->carry->promised - outputs->list.at->size;
    if (!chunk->waits)
        *size = outputs_plan(outputs, chunk, part);
    plan_compressed_checksum(chunk);
    return chunk->status == THAW_OK && (chunk->waits || outputs->placed || !stops_for_room(walk, *size));
}

static void keep_chunk(struct walk *walk, const struct chunk *chunk, struct openzl_part part, uint64_t size)
{
    struct openzl_carry *carry = walk->carry;
    part.chunk = chunk->index;
    part.owner = chunk->owner;
    part.produced = carry->outputs.placed ? 0 : size;
    add_part(walk, part);
    walk->budget->used.output += size;
    if (chunk->waits) {
        carry->pauses += !walk->slice->pauses;
        walk->slice->pauses = true;
        return;
    }
    carry->pauses = 0;
    carry->promised += part.produced;
    outputs_advance(&carry->outputs, chunk);
    describe_outputs(walk);
}

static enum thaw_status add_chunk(struct walk *walk, struct chunk *chunk)
{
    struct openzl_planner *planner = walk->planner;
    struct planner_mark mark = planner_mark(planner);
    struct openzl_part part = { .first_question = planner->questions.count };
    uint64_t size = 0;
    bool stays = try_chunk(walk, chunk, &part, &size);
    uint64_t memory = stays ? chunk->scratch + memory_since(planner, &mark) : 0;
    if (chunk->status == THAW_OK)
        chunk->status = admit_memory(walk, memory);
    walk->budget->used.blocks += chunk->header.node_count + 1;
    if (stays && chunk->status == THAW_OK && !walk->full) {
        walk->budget->used.memory += memory;
        keep_chunk(walk, chunk, part, size);
    } else {
        planner_rewind(planner, &mark);
    }
    if (!walk->full && !walk->stopped)
        walk->cursor.position += chunk->header.size;
    walk->detail = chunk->detail;
    return chunk->status != THAW_OK && compressed_checksum_fails(chunk) ? THAW_E_CHECKSUM : chunk->status;
}

static enum thaw_status walk_chunk(struct walk *walk)
{
    const struct frame_outputs *outputs = &walk->carry->outputs;
    bool looks_ahead = walk->slice->pauses;
    if (!looks_ahead && !outputs->placed && !outputs->in_order)
        return place_whole_frame(walk);
    struct source source = next_source(walk);
    if (source.size > 0 && read_le(source.bytes, 1) == 0)
        return end_frame(walk);
    struct chunk chunk = { .planner = walk->planner,
                           .plan = walk->planner->planner.plan,
                           .budget = walk->budget,
                           .item = walk->item,
                           .answers = &walk->carry->answers,
                           .frame = &walk->cursor.frame,
                           .bytes = source.bytes,
                           .memory = source.memory,
                           .position = walk->cursor.position,
                           .output_bound = looks_ahead ? walk->cursor.frame.decoded_size : outputs->left };
    enum thaw_status status = openzl_read_chunk_header(source.bytes, source.size, chunk.frame, &chunk.header);
    if (status != THAW_OK)
        return status == THAW_E_TRUNCATED && !outputs->placed ? gather(walk, chunk.header.size) : status;
    held_complete(&walk->carry->held, chunk.header.size);
    status = admit_memory(walk, chunk.header.size);
    return status == THAW_OK && !walk->full ? add_chunk(walk, &chunk) : status;
}

/* A fault that lies ahead of a pause is found again when its turn comes. */
static enum thaw_status walk_slice(struct walk *walk)
{
    enum thaw_status status = THAW_OK;
    while (status == THAW_OK && !walk->stopped && !walk->full) {
        bool only_the_end_is_left = next_source(walk).size <= 1;
        if (budget_is_spent(walk->budget, false) && !only_the_end_is_left)
            break;
        walk->detail = 0;
        if (!VECTOR_RESERVE(walk->planner->parts, 2))
            status = THAW_E_NO_MEMORY;
        else
            status = walk->cursor.in_frame ? walk_chunk(walk) : walk_frame_header(walk);
        if (!walk->slice->pauses)
            walk->carry->cursor = walk->cursor;
    }
    return walk->slice->pauses ? THAW_OK : status;
}

static struct openzl_carry *carry_for(struct slice *slice)
{
    struct item *item = slice->item;
    if (slice->carry)
        return CONTAINER_OF(slice->carry, struct openzl_carry, carry);
    struct openzl_carry *carry = calloc(1, sizeof *carry);
    if (!carry)
        return NULL;
    carry->carry.state.release = release_carry;
    carry->cursor.past_first_frame = item->feed && item->feed->past_first_frame;
    slice->carry = &carry->carry;
    item->state = &carry->carry.state;
    item->output_count = 0;
    return carry;
}

static void end_slice(struct walk *walk)
{
    struct openzl_carry *carry = walk->carry;
    struct slice *slice = walk->slice;
    slice->last = !slice->pauses && (walk->stopped || slice->status != THAW_OK);
    slice->between_frames =
        slice->last && !carry->cursor.in_frame && held_is_empty(&carry->held, carry->cursor.position);
    held_report(&carry->held, walk->item, carry->cursor.position);
    carry->carry.state.held = carry->held.capacity + carry->answers.bytes;
    if (walk->item->feed)
        walk->item->feed->past_first_frame = carry->cursor.past_first_frame;
    if (walk->full)
        walk->budget->used.blocks = max_u64(walk->budget->used.blocks, walk->budget->limit.blocks);
    if (slice->status == THAW_OK || slice->status == THAW_E_NO_MEMORY)
        return;
    /* An earlier slice may be settling, and its fault comes first. */
    add_part(walk, (struct openzl_part){
                       .chunk = NO_CHUNK, .first_question = walk->planner->questions.count, .detail = walk->detail });
    if (!walk->item->started)
        walk->item->detail = walk->detail;
}

void openzl_add_slice(struct planner *base, struct budget *budget, struct slice *slice)
{
    struct openzl_planner *planner = CONTAINER_OF(base, struct openzl_planner, planner);
    struct walk walk = {
        .planner = planner, .budget = budget, .slice = slice, .item = slice->item, .carry = carry_for(slice)
    };
    slice->first_part = planner->parts.count;
    slice->first_piece = base->pieces.count;
    if (!walk.carry || !openzl_open_buffers(planner)) {
        slice->status = THAW_E_NO_MEMORY;
        slice->last = true;
        return;
    }
    if (!walk.item->started) {
        held_begin_feed(&walk.carry->held);
        walk.carry->promised = 0;
    }
    walk.cursor = walk.carry->cursor;
    slice->status = walk_slice(&walk);
    end_slice(&walk);
}
