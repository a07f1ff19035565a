/* Turns Deflate's blocks into spans of literals and sequences: one work-group for each section, in rounds.
 *
 * A lane that starts at a wrong bit soon falls into step with the true symbols, and so most likely ends at the right
 * one. In a round, each lane takes a stretch of the input from its first bit, then again from where the lane before it
 * ended, until they agree. The first lane's start is the section's, so each pass adds at least one lane to those that
 * follow from it. Those then write what they found. */
#include "cl/deflate/leader.h"

struct parse_run {
    struct run_head head; /* an element is each part's first section, and then each section of the parts that are cut */
    uint parts, checkpoints_in, input, starts, pools_in;
    uint scratch, spans, pools, results, checkpoints, section_results, section_checkpoints;
    uint part_count;
};

/* A first section starts as the checkpoint says, which has been loaded. A guessed start is believed only as far as it
 * lies in the input. */
INLINE void enter_section(global const uchar *arena, local struct parser *parser, struct deflate_start start)
{
    local struct deflate_checkpoint *block = &parser->block;
    bool is_in_input = start.at <= parser->input.limit && start.at >= parser->input.first_bit;
    parser->at = parser->block_at = is_in_input ? start.at : parser->input.first_bit;
    parser->block_id = start.block;
    parser->stop = is_in_input && start.block != NO_START ? NO_STOP : THAW_E_AGAIN;
    if (start.block == BEFORE_A_BLOCK) {
        block->kind = DEFLATE_BETWEEN_BLOCKS;
    } else if (start.block == FIXED_BLOCK || start.block == FINAL_FIXED_BLOCK) {
        block->kind = DEFLATE_CODED_BLOCK;
        block->is_fixed = true;
        block->is_final = start.block == FINAL_FIXED_BLOCK;
    } else if (start.block < parser->at) {
        struct header_reader reader = reader_at(arena, parser->input, start.block);
        if (read_block_header(&reader, block, &parser->codes) != THAW_OK)
            parser->stop = THAW_E_AGAIN;
    }
    if (block->kind == DEFLATE_CODED_BLOCK)
        enter_coded_block(parser);
}

/* A first section gets a step for each byte of its part, so that a batch's time is bounded by its input. */
INLINE uint steps_allowed(local const struct parser *parser, bool is_first)
{
    return max(is_first ? min(FREE_STEPS + parser->part.in_size, (uint)MOST_STEPS) : 0, parser->part.least_steps);
}

INLINE void begin_section(global const uchar *arena, struct parse_run run, uint index, uint section, bool is_first,
                          local struct parser *parser)
{
    struct deflate_part part = IN_ARENA(const struct deflate_part, run.parts)[index];
    uint scratch = run.scratch + part.scratch;
    struct deflate_span span = {
        .section = section, .literals = scratch + part.own_sequences, .sequences = scratch, .member_start = DEFLATE_NONE
    };
    parser->part = part;
    parser->input = input_of(IN_ARENA(const struct deflate_part, run.parts) + index, run.input);
    parser->steps_left = steps_allowed(parser, is_first);
    parser->useful_width = DEFLATE_LANES;
    parser->starts = run.starts + part.first_section * sizeof(struct deflate_start);
    parser->spans = run.spans + part.first_span * sizeof span;
    parser->pool = run.pools + index * sizeof(struct deflate_pool);
    parser->scratch = scratch;
    parser->span = span;
    parser->row = DEFLATE_NONE;
    parser->literals_end = span.literals + (is_first ? part.own_literals : 0);
    parser->sequences_end = span.sequences + (is_first ? part.own_sequences : 0);
    parser->codes_are_fixed = parser->round.new_codes = parser->has_arrived = parser->member_end = 0;

    global const struct deflate_start *starts = IN_ARENA(const struct deflate_start, parser->starts);
    struct deflate_start start = { parser->input.first_bit, carried_id(&parser->block) };
    parser->goal_section = section + 1 < part.section_count ? section + 1 : DEFLATE_NONE;
    if (section + 1 < part.section_count)
        parser->goal = starts[section + 1];
    if (!is_first)
        start = starts[section];
    enter_section(arena, parser, start);
}

INLINE struct deflate_result end_section(global uchar *arena, uint generation, bool is_first,
                                         local struct parser *parser)
{
    close_span(arena, parser);
    struct deflate_span unused = { .section = DEFLATE_NONE };
    for (uint row = parser->span.index; is_first && row < parser->part.own_spans; row++)
        IN_ARENA(struct deflate_span, parser->spans)[row] = unused;
    uint steps = steps_allowed(parser, is_first);
    struct deflate_result result = { .verdict = make_verdict(generation,
                                                             parser->stop == NO_STOP ? THAW_E_DEVICE : parser->stop),
                                     .end_bit = parser->at - parser->input.first_bit / 8 * 8,
                                     .size = parser->span.position,
                                     .spans = parser->span.index,
                                     .steps = sub_sat(steps - parser->steps_left, (uint)CODES_STEPS + ROUND_STEPS),
                                     .member_end = parser->member_end,
                                     .member_start = parser->span.member_start,
                                     .next = parser->has_arrived ? parser->goal_section : DEFLATE_NONE };
    return result;
}

INLINE void copy_stored_bytes(global uchar *arena, local const struct round *round)
{
    uint whole = round->copy_size / COPY_BYTES;
    for (uint i = LANE; i < whole; i += DEFLATE_LANES)
        vstore16(vload16(i, arena + round->copy_from), i, arena + round->copy_to);
    uint loose = whole * COPY_BYTES + LANE;
    if (loose < round->copy_size)
        arena[round->copy_to + loose] = arena[round->copy_from + loose];
}

INLINE void count_stretch(const struct stretch *stretch, uint start, local struct parser *parser)
{
    struct tally tally = { 0, 0, 0 };
    parser->ends[LANE] = walk_stretch(stretch, start, &tally, false, (struct span_scratch){ 0, 0 });
    parser->outputs[LANE].tally = tally;
    atomic_max(&parser->round.most_symbols, tally.literals + tally.sequences);
}

/* Where the lanes before this one lead, by their maps or else by where they last ended. */
INLINE uint follow_exits(local const struct parser *parser, uint at)
{
    for (uint lane = 0, start = at; lane < LANE; lane++, start += DEFLATE_STRETCH_BITS) {
        uint exit = look_up_exit(parser->exits[lane], at - start), end = start + DEFLATE_STRETCH_BITS;
        at = exit > 0 ? end + exit - 1 : max(parser->ends[lane].at, end);
    }
    return at;
}

/* Returns where this lane has to start, going by those before it. If the lane before did not end at `start`, it lowers
 * the round's count of lanes that agree. */
INLINE uint compare_starts(uint start, uint pass, uint width, local struct parser *parser)
{
    if (LANE == 0 || LANE >= width)
        return start;
    struct stretch_end before = parser->ends[LANE - 1];
    if (before.stop != NO_STOP || before.at != start)
        atomic_min(&parser->round.agreed[pass], 2 * LANE + (before.stop == NO_STOP));
    if (parser->codes.common_length > 0)
        return follow_exits(parser, parser->at % 32);
    return before.stop == NO_STOP ? before.at : start;
}

INLINE void write_stretch(global uchar *arena, const struct stretch *stretch, uint start, local struct parser *parser)
{
    struct lane_output output = parser->outputs[LANE];
    struct span_scratch scratch = { arena + output.span_literals, IN_ARENA(uint2, output.tally.sequences) };
    struct tally tally = { output.tally.size, output.tally.literals, 0 };
    if (walk_stretch(stretch, start, &tally, true, scratch).at != parser->ends[LANE].at)
        parser->stop = THAW_E_DEVICE;
}

/* Every lane of the group calls this. */
INLINE void run_round(global uchar *arena, local struct parser *parser)
{
    local struct round *round = &parser->round;
    uint base = parser->at / 32 * 32, start = parser->at - base + LANE * DEFLATE_STRETCH_BITS, passes = 0;
    struct stretch stretch = { &parser->codes, parser->words, min(start + DEFLATE_STRETCH_BITS, round->end - base),
                               parser->input.limit - base };
    load_input(arena, parser->input, parser->at, round->width * DEFLATE_STRETCH_WORDS + WORDS_PAST_STRETCHES,
               parser->words);
    copy_stored_bytes(arena, round);
    bool has_codes = build_block_codes(&parser->codes, &parser->block, round->new_codes);
    uint width = has_codes ? round->width : 0;

    bool is_new = LANE < width;
    uint wanted = start;
    parser->exits[LANE] = map_exits(&stretch, start, is_new ? parser->codes.common_length : 0);
    do {
        start = wanted;
        if (is_new)
            count_stretch(&stretch, start, parser);
        barrier(CLK_LOCAL_MEM_FENCE);
        wanted = compare_starts(start, passes, width, parser);
        is_new = wanted != start;
        barrier(CLK_LOCAL_MEM_FENCE);
    } while (round->agreed[passes++] % 2 && passes < MOST_PASSES);

    if (LANE == 0) {
        if (width > 0)
            accept_lanes(arena, parser, passes);
        parser->stop = has_codes ? parser->stop : THAW_E_HUFFMAN_CODE;
        parser->at = has_codes ? parser->at : parser->block_at;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LANE < round->accepted)
        write_stretch(arena, &stretch, start, parser);
    barrier(CLK_LOCAL_MEM_FENCE);
}

KERNEL(deflate_parse, DEFLATE_LANES)
{
    LOCAL_POINTER(struct parser, parser);
    struct parse_run run = THIS_RUN(struct parse_run);
    bool is_first = GROUP_IN(run) < run.part_count;
    uint number = GROUP_IN(run) - run.part_count, index = is_first ? GROUP_IN(run) : PART_OF_SECTION(run, number);
    global const struct deflate_part *part = IN_ARENA(const struct deflate_part, run.parts) + index;
    load_checkpoint(arena, run.checkpoints_in, part->checkpoint, &parser->block);
    clear_code_sets(&parser->codes, true);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LANE == 0)
        begin_section(arena, run, index, is_first ? 0 : number - part->first_section, is_first, parser);
    barrier(CLK_LOCAL_MEM_FENCE);

    /* A barrier comes right before the first lane's turn. NVIDIA's assembler would join it to another such turn before
     * the loop, and then let the other lanes pass the barrier without it. */
    for (;;) {
        if (LANE == 0)
            prepare_round(arena, parser);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (parser->round.width == 0 && parser->round.copy_size == 0)
            break;
        run_round(arena, parser);
    }

    if (part->checkpoint != DEFLATE_NONE)
        save_checkpoint(arena, is_first ? run.checkpoints : run.section_checkpoints,
                        is_first ? part->checkpoint : number, &parser->block);
    if (LANE == 0)
        (IN_ARENA(struct deflate_result, is_first ? run.results : run.section_results))[is_first ? index : number] =
            end_section(arena, generation, is_first, parser);
}
