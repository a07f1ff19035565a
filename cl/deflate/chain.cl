/* Keeps the sections that the true parse passes through, and lays their spans end to end. */
#include "cl/deflate/blocks.h"

struct chain_run {
    struct run_head head; /* an element is a part */
    uint parts, section_results, section_checkpoints, results_in, checkpoints_in, pools_in;
    uint results, checkpoints, pools, places;
};

struct chain {
    uint last_section;
    struct deflate_result whole;             /* of the sections so far */
    struct deflate_result results[LZ_LANES]; /* of the next LZ_LANES sections, as are the places */
    struct deflate_place places[LZ_LANES];
};

/* By one lane. A section that does not fit is left for a later part, which starts there. */
INLINE void follow_arrivals(local struct chain *chain, global const struct deflate_part *part, uint first,
                            uint generation)
{
    struct deflate_result whole = chain->whole;
    uint last = chain->last_section;
    while (whole.next - first < LZ_LANES) {
        struct deflate_result own = chain->results[whole.next - first];
        bool has_run = verdict_status(own.verdict, generation) != THAW_E_DEVICE && own.next > whole.next;
        if (!has_run || own.size > part->capacity - whole.size) {
            whole.verdict = make_verdict(generation, has_run ? THAW_E_NO_ROOM : THAW_E_DEVICE);
            whole.next = DEFLATE_NONE;
            continue;
        }
        struct deflate_place place = { whole.spans, whole.size, whole.member_start };
        chain->places[whole.next - first] = place;
        last = whole.next;
        own.member_start = own.member_end ? whole.size + own.member_start : whole.member_start;
        own.member_end = max(own.member_end, whole.member_end);
        own.size += whole.size;
        own.spans += whole.spans;
        own.steps += whole.steps;
        whole = own;
    }
    chain->whole = whole;
    chain->last_section = last;
}

KERNEL(deflate_chain, LZ_LANES)
{
    local struct chain chain;
    struct chain_run run = THIS_RUN(struct chain_run);
    global const struct deflate_part *part = IN_ARENA(const struct deflate_part, run.parts) + GROUP_IN(run);
    global struct deflate_result *result = IN_ARENA(struct deflate_result, run.results) + GROUP_IN(run);
    uint count = part->section_count, member_start = -(uint)part->member_bytes;
    if (LANE == 0) {
        struct deflate_result first = *result;
        first.member_start = first.member_end ? first.member_start : member_start;
        first.next = verdict_status(first.verdict, generation) == THAW_E_DEVICE ? DEFLATE_NONE : first.next;
        chain.whole = first;
        chain.last_section = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint first = 0; first < count; first += LZ_LANES) {
        uint section = first + LANE;
        struct deflate_place place = { section == 0 ? 0 : DEFLATE_NONE, 0, member_start };
        if (section < count)
            chain.results[LANE] =
                IN_ARENA(const struct deflate_result, run.section_results)[part->first_section + section];
        chain.places[LANE] = place;
        barrier(CLK_LOCAL_MEM_FENCE);

        if (LANE == 0)
            follow_arrivals(&chain, part, first, generation);
        barrier(CLK_LOCAL_MEM_FENCE);

        if (section < count)
            IN_ARENA(struct deflate_place, run.places)[part->first_section + section] = chain.places[LANE];
    }

    uint words = chain.last_section > 0 && part->checkpoint != DEFLATE_NONE ? CHECKPOINT_WORDS : 0;
    for (uint word = LANE; word < words; word += LZ_LANES)
        (IN_ARENA(uint, run.checkpoints))[part->checkpoint * words + word] =
            IN_ARENA(const uint, run.section_checkpoints)[(part->first_section + chain.last_section) * words + word];
    if (LANE == 0 && count > 0) {
        global struct deflate_pool *pool = IN_ARENA(struct deflate_pool, run.pools) + GROUP_IN(run);
        *result = chain.whole;
        pool->verdict =
            make_verdict(generation, pool->verdict == make_verdict(generation, THAW_E_AGAIN) ? THAW_OK : THAW_E_DEVICE);
    }
}

struct place_run {
    struct run_head head; /* an element is a span */
    uint parts, slices, frames, results, pools, places, parsed, input;
    uint spans, progress, sums, output;
    uint part_count;
};

/* In gzip, a match may not reach the member before. */
INLINE void place_span(global uchar *arena, struct place_run run, global const struct deflate_part *part,
                       struct deflate_span parsed, struct deflate_place place, uint index)
{
    uint position = place.position + parsed.position;
    uint member_start = parsed.member_start == DEFLATE_NONE ? place.member_start : place.position + parsed.member_start;
    struct lz_span span = { position,
                            parsed.size,
                            parsed.literals,
                            parsed.literal_count,
                            parsed.sequences,
                            parsed.sequence_count,
                            part->is_gzip ? LZ_LIMITED_REACH : 0,
                            { position - member_start, 0, 0 } };
    IN_ARENA(struct lz_span, run.spans)[part->first_span + index] = span;
    global struct deflate_sum *sum = IN_ARENA(struct deflate_sum, run.sums) + part->first_span + index;
    uint end = run.input + part->in + parsed.member_end;
    sum->member_end = parsed.member_end;
    sum->stated_checksum = parsed.member_end ? load_number(arena, end - GZIP_TRAILER_BYTES, 0, sizeof(uint)) : 0;
    sum->stated_size = parsed.member_end ? load_number(arena, end - GZIP_TRAILER_BYTES, 1, sizeof(uint)) : 0;
}

/* Lane n moves parsed span n to its place in the order of the output. If the part has no more than n spans there, it
 * also makes span n an empty one. */
KERNEL(deflate_place, WIDE_LANES)
{
    struct place_run run = THIS_RUN(struct place_run);
    uint row = GROUP_IN(run) * WIDE_LANES + LANE;
    if (row >= run.head.elements)
        return;
    uint index = ROW_HOLDING(IN_ARENA(const struct deflate_part, run.parts), run.part_count, first_span, row);
    global const struct deflate_part *part = IN_ARENA(const struct deflate_part, run.parts) + index;
    global const struct deflate_result *result = IN_ARENA(const struct deflate_result, run.results) + index;
    global const struct deflate_pool *pool = IN_ARENA(const struct deflate_pool, run.pools) + index;
    bool is_cut = part->section_count > 0;
    bool is_sound = verdict_status(result->verdict, generation) != THAW_E_DEVICE &&
                    (!is_cut || verdict_status(pool->verdict, generation) == THAW_OK) &&
                    result->size <= IN_ARENA(const struct lz_slice, run.slices)[part->slice].capacity;
    uint number = row - part->first_span, used = is_sound ? result->spans : 0;

    struct deflate_place place = { 0, 0, -(uint)part->member_bytes };
    struct deflate_span empty = { .position = is_sound ? result->size : 0,
                                  .literals = run.input,
                                  .sequences = run.input };
    if (number >= used)
        place_span(arena, run, part, empty, place, number);
    if (is_sound && number < part->own_spans + (is_cut ? pool->spans_taken : 0)) {
        struct deflate_span parsed = IN_ARENA(const struct deflate_span, run.parsed)[row];
        if (is_cut && parsed.section != DEFLATE_NONE)
            place = IN_ARENA(const struct deflate_place, run.places)[part->first_section + parsed.section];
        if (parsed.section != DEFLATE_NONE && place.first_span != DEFLATE_NONE)
            place_span(arena, run, part, parsed, place, place.first_span + parsed.index);
    }
    if (number == 0) {
        struct lz_progress progress = { .verdict = make_verdict(generation, is_sound ? THAW_OK : THAW_E_DEVICE),
                                        .out = run.output + part->out,
                                        .size = empty.position,
                                        .spans_left = part->span_count,
                                        .tiles_left = lz_tiles_of(IN_ARENA(const struct lz_frame, run.frames) + index,
                                                                  empty.position) };
        IN_ARENA(struct lz_progress, run.progress)[index] = progress;
    }
}
