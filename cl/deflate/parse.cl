/* Turns Deflate's blocks into spans of literals and sequences: one work-group for each member, in rounds.
 *
 * Nothing says where a symbol starts but the end of the one before. Yet a lane that starts at a wrong bit soon falls
 * into step with the true symbols, and so most likely ends at the right one. In a round, each lane takes a stretch of
 * the input from its first bit, then again from where the lane before it ended, until they agree. The first lane's
 * start is true, so each pass adds at least one lane to those that are right. Those then write what they found. */
#include "cl/deflate/leader.h"

enum {
    WORDS_PAST_STRETCHES = 3, /* for a round's first bit, and for its last symbol and the distance after it */
    CHECKPOINT_WORDS = sizeof(struct deflate_checkpoint) / sizeof(uint)
};

/* Rusticl 22.3 takes a struct that is cast to the type of its first member for that member, and drops any index. */
struct checkpoint_words {
    uint at[CHECKPOINT_WORDS];
};

struct parse_run {
    struct run_head head; /* an element is a part */
    uint parts, slices, frames, checkpoints_in, input;
    uint literals, sequences, spans, progress, results, checkpoints, output;
};

/* By all the lanes. */
INLINE void load_checkpoint(global const uchar *arena, struct parse_run run, uint index, local struct parser *parser)
{
    global const uint *saved = IN_ARENA(const uint, run.checkpoints_in + index * sizeof parser->block);
    local struct checkpoint_words *block = (local struct checkpoint_words *)&parser->block;
    for (uint word = LANE; word < CHECKPOINT_WORDS; word += DEFLATE_LANES)
        block->at[word] = index == DEFLATE_NO_CHECKPOINT ? 0 : saved[word];
}

INLINE void save_checkpoint(global uchar *arena, struct parse_run run, uint index, local const struct parser *parser)
{
    local const struct checkpoint_words *block = (local const struct checkpoint_words *)&parser->block;
    uint words = index == DEFLATE_NO_CHECKPOINT ? 0 : CHECKPOINT_WORDS;
    for (uint word = LANE; word < words; word += DEFLATE_LANES)
        IN_ARENA(uint, run.checkpoints)[index * words + word] = block->at[word];
}

INLINE void begin_part(global const uchar *arena, struct parse_run run, global const struct deflate_part *part,
                       global const struct lz_frame *frame, local struct parser *parser)
{
    uint in = run.input + part->in;
    struct lz_span span = { .literals = run.literals + part->literals, .sequences = run.sequences + part->sequences };
    parser->words = in / 4 * 4;
    parser->at = in % 4 * 8 + part->first_bit;
    parser->limit = (in % 4 + part->in_size) * 8;
    parser->stop = NO_STOP;
    parser->steps_left = max(min(FREE_STEPS + part->in_size, (uint)MOST_STEPS), part->least_steps);
    parser->useful_width = DEFLATE_LANES;
    parser->codes_are_fixed = false;
    parser->room = min(part->capacity, IN_ARENA(const struct lz_slice, run.slices)[part->slice].capacity);
    parser->spans = run.spans + frame->first_span * sizeof span;
    parser->span = span;
    parser->round.new_codes =
        part->checkpoint != DEFLATE_NO_CHECKPOINT &&
        IN_ARENA(const struct deflate_checkpoint, run.checkpoints_in)[part->checkpoint].kind == DEFLATE_CODED_BLOCK;
}

/* The spans that were not needed are empty. */
INLINE void end_part(global uchar *arena, struct parse_run run, uint generation, global const struct deflate_part *part,
                     global const struct lz_frame *frame, local struct parser *parser)
{
    while (parser->spans < run.spans + (frame->first_span + frame->span_count) * sizeof parser->span)
        close_span(arena, parser);
    uint size = parser->span.position;
    bool reached_its_end = parser->stop != NO_STOP && parser->stop != THAW_E_DEVICE;
    struct lz_progress progress = { .verdict = make_verdict(generation, reached_its_end ? THAW_OK : THAW_E_DEVICE),
                                    .out = run.output + part->out,
                                    .size = size,
                                    .spans_left = frame->span_count,
                                    .tiles_left = lz_tiles_of(frame, size) };
    struct deflate_result result = { make_verdict(generation, reached_its_end ? parser->stop : THAW_E_DEVICE),
                                     parser->at - (run.input + part->in) % 4 * 8 };
    IN_ARENA(struct lz_progress, run.progress)[GROUP_IN(run)] = progress;
    IN_ARENA(struct deflate_result, run.results)[GROUP_IN(run)] = result;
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

/* Zeros follow the last bit. */
INLINE void stage_input(global const uchar *arena, local const struct parser *parser, local uint *words)
{
    global const uint *input = IN_ARENA(const uint, parser->words) + parser->at / 32;
    uint count = parser->round.width * DEFLATE_STRETCH_WORDS + WORDS_PAST_STRETCHES;
    uint bits = parser->limit - parser->at / 32 * 32, whole = min(count, bits / 32);
    for (uint i = LANE; i < whole; i += DEFLATE_LANES)
        words[i] = input[i];
#pragma unroll 1
    for (uint i = whole + LANE; i < count; i += DEFLATE_LANES)
        words[i] = low_bits(input[whole], bits - 32 * i);
}

INLINE void survey_stretch(const struct stretch *stretch, uint start, local struct parser *parser)
{
    struct tally tally = { 0, 0, 0 };
    parser->ends[LANE] = walk_stretch(stretch, start, &tally, false, (struct span_scratch){ 0, 0 });
    parser->tallies[LANE] = tally;
    atomic_max(&parser->round.most_symbols, tally.literals + tally.sequences);
}

/* Where this lane has to start, going by the one before it. Tells the group if that is not where it did start. */
INLINE uint compare_starts(uint start, uint pass, local struct parser *parser)
{
    if (LANE == 0 || LANE >= parser->round.width)
        return start;
    struct stretch_end before = parser->ends[LANE - 1];
    if (before.stop != NO_STOP || before.at != start)
        atomic_min(&parser->round.agreed[pass], 2 * LANE + (before.stop == NO_STOP));
    return before.stop == NO_STOP ? before.at : start;
}

INLINE void write_stretch(global uchar *arena, const struct stretch *stretch, uint start, local struct parser *parser)
{
    struct span_scratch scratch = { arena + parser->span.literals, IN_ARENA(uint2, parser->span.sequences) };
    struct tally tally = parser->tallies[LANE];
    if (walk_stretch(stretch, start, &tally, true, scratch).at != parser->ends[LANE].at)
        parser->stop = THAW_E_DEVICE;
}

/* Every lane of the group calls this. */
INLINE void run_round(global uchar *arena, local struct parser *parser, local uint *words)
{
    local struct round *round = &parser->round;
    uint start = parser->at % 32 + LANE * DEFLATE_STRETCH_BITS, passes = 0;
    struct stretch stretch = { &parser->codes, words, start + DEFLATE_STRETCH_BITS,
                               parser->limit - parser->at / 32 * 32 };
    bool is_new = LANE < round->width;
    stage_input(arena, parser, words);
    fill_block_tables(&parser->codes, round->new_codes);
    copy_stored_bytes(arena, round);
    barrier(CLK_LOCAL_MEM_FENCE);

    uint wanted = start;
    do {
        start = wanted;
        if (is_new)
            survey_stretch(&stretch, start, parser);
        barrier(CLK_LOCAL_MEM_FENCE);
        wanted = compare_starts(start, passes, parser);
        is_new = wanted != start;
        barrier(CLK_LOCAL_MEM_FENCE);
    } while (round->agreed[passes++] % 2 && passes < MOST_PASSES);

    if (LANE == 0 && round->width > 0)
        accept_lanes(parser, passes);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LANE < round->accepted)
        write_stretch(arena, &stretch, start, parser);
    barrier(CLK_LOCAL_MEM_FENCE);
}

KERNEL(deflate_parse, DEFLATE_LANES)
{
    local struct parser parser;
    local uint words[DEFLATE_LANES * DEFLATE_STRETCH_WORDS + WORDS_PAST_STRETCHES];
    struct parse_run run = THIS_RUN(struct parse_run);
    global const struct deflate_part *part = IN_ARENA(const struct deflate_part, run.parts) + GROUP_IN(run);
    global const struct lz_frame *frame = IN_ARENA(const struct lz_frame, run.frames) + GROUP_IN(run);
    load_checkpoint(arena, run, part->checkpoint, &parser);
    if (LANE == 0)
        begin_part(arena, run, part, frame, &parser);
    barrier(CLK_LOCAL_MEM_FENCE);

    /* A barrier comes right before the first lane's turn. NVIDIA's assembler would join it to another such turn before
     * the loop, and then let the other lanes pass the barrier without it. */
    for (;;) {
        if (LANE == 0)
            order_round(arena, &parser);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (parser.round.width == 0 && parser.round.copy_size == 0)
            break;
        run_round(arena, &parser, words);
    }

    save_checkpoint(arena, run, part->checkpoint, &parser);
    if (LANE == 0)
        end_part(arena, run, generation, part, frame, &parser);
}
