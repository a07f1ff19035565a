/* Gives each section but the first a start. If no block seems to start in it, the block under way is taken to be the
 * one that was found last, or the part's first. A lane parses with its codes from some way before the section, and
 * has most likely fallen into step with the true symbols by the time it gets there. */
#include "cl/deflate/blocks.h"
#include "cl/deflate/kernels.h"
#include "cl/deflate/stretch.h"

enum {
    SHORT_RUN_UP = 4, /* in stretches; a code with a common length gets one for each lane */
    MOST_BLOCKS_PASSED = 8
};

struct guess_run {
    struct run_head head; /* an element is a section */
    uint parts, checkpoints, input, found;
    uint starts;
    uint part_count;
};

struct guess {
    uint last_found_plus_one;
    struct deflate_start start; /* of the block's symbols */
    struct deflate_checkpoint block;
    struct block_codes codes;
    ulong exits[DEFLATE_LANES];
    uint words[DEFLATE_LANES * DEFLATE_STRETCH_WORDS + WORDS_PAST_STRETCHES];
};

/* The first coded block from the reader's bit on, and where its symbols start; unless that is past the end. */
INLINE struct deflate_start first_coded_block(struct header_reader reader, uint end, local struct guess *guess)
{
    local struct deflate_checkpoint *block = &guess->block;
    struct deflate_start start = { reader.at, carried_id(block) };
    for (uint passed = 0; block->kind != DEFLATE_CODED_BLOCK && passed < MOST_BLOCKS_PASSED; passed++) {
        reader.at += block->kind == DEFLATE_STORED_BLOCK ? 8 * block->stored_left : 0;
        start.block = reader.at;
        if (reader.at >= end || read_block_header(&reader, block, &guess->codes) != THAW_OK)
            break;
        start.at = reader.at;
        start.block = id_of(block, start.block);
    }
    if (block->kind != DEFLATE_CODED_BLOCK || start.at >= end)
        start.block = NO_START;
    else if (block->is_fixed)
        set_fixed_lengths(block);
    return start;
}

INLINE struct stretch stretch_from(struct stretch whole, uint start)
{
    whole.end = min(whole.end, start + DEFLATE_STRETCH_BITS);
    return whole;
}

/* Parses the stretches before a section, and returns the bit at which it enters the section.
 * A lane that is out of step may meet an end of block or an invalid symbol. It goes on as if a block began there. */
INLINE uint run_up(local const struct guess *guess, struct stretch whole, uint at)
{
    for (uint lane = 0, start = at; start < whole.end; lane++, start += DEFLATE_STRETCH_BITS) {
        struct stretch stretch = stretch_from(whole, start);
        struct tally tally = { 0, 0, 0 };
        uint exit = look_up_exit(guess->exits[lane], at - start);
        at = exit > 0 ? stretch.end + exit - 1 : at;
        while (at < stretch.end) {
            struct stretch_end stop = walk_stretch(&stretch, at, &tally, false, (struct span_scratch){ 0, 0 });
            at = stop.at + (stop.stop == NO_STOP ? 0 : BLOCK_TYPE_BITS);
        }
    }
    return at;
}

KERNEL(deflate_guess, DEFLATE_LANES)
{
    LOCAL_POINTER(struct guess, guess);
    struct guess_run run = THIS_RUN(struct guess_run);
    global const struct deflate_part *part =
        IN_ARENA(const struct deflate_part, run.parts) + PART_OF_SECTION(run, GROUP_IN(run));
    global const struct deflate_found *found = IN_ARENA(const struct deflate_found, run.found) + part->first_section;
    struct part_input input = input_of(part, run.input);
    uint section = GROUP_IN(run) - part->first_section;
    uint first_bit = 8 * section * part->section_size, end = end_of_section(part, input, section);
    bool is_wanted = section > 0 && found[section].best == DEFLATE_NONE;
    load_checkpoint(arena, run.checkpoints, part->checkpoint, &guess->block);
    clear_code_sets(&guess->codes, true);
    if (LANE == 0)
        guess->last_found_plus_one = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    uint last_plus_one = 0;
    for (uint earlier = LANE; earlier < (is_wanted ? section : 0); earlier += DEFLATE_LANES)
        last_plus_one = max(last_plus_one, found[earlier].last + 1);
    atomic_max(&guess->last_found_plus_one, last_plus_one);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LANE == 0) {
        uint from = guess->last_found_plus_one > 0 ? guess->last_found_plus_one - 1 : input.first_bit;
        if (guess->last_found_plus_one > 0)
            guess->block.kind = DEFLATE_BETWEEN_BLOCKS;
        guess->start = first_coded_block(reader_at(arena, input, from), is_wanted ? end : 0, guess);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    bool has_block = guess->start.block != NO_START;
    bool has_codes = build_block_codes(&guess->codes, &guess->block, has_block) && has_block;
    uint mapped = has_codes ? guess->codes.common_length : 0;
    uint longest = mapped ? min(8 * part->section_size, (uint)DEFLATE_LANES * DEFLATE_STRETCH_BITS) : 0;
    uint from = max(guess->start.at, sub_sat(first_bit, max(longest, (uint)SHORT_RUN_UP * DEFLATE_STRETCH_BITS)));
    uint bits = has_codes ? sub_sat(first_bit, from) : 0, base = from / 32 * 32;
    load_input(arena, input, from, bits > 0 ? (bits + 31) / 32 + WORDS_PAST_STRETCHES : 0, guess->words);
    barrier(CLK_LOCAL_MEM_FENCE);

    struct stretch whole = { &guess->codes, guess->words, from - base + bits, input.limit - base };
    uint own_start = from - base + LANE * DEFLATE_STRETCH_BITS;
    struct stretch own = stretch_from(whole, own_start);
    guess->exits[LANE] = map_exits(&own, own_start, own_start < whole.end ? mapped : 0);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LANE == 0) {
        struct deflate_start start = { has_codes ? base + run_up(guess, whole, from - base) : end, guess->start.block };
        if (start.at >= end) {
            start.at = is_wanted || section == 0 ? first_bit : found[section].best;
            start.block = is_wanted || section == 0 ? NO_START : BEFORE_A_BLOCK;
        }
        IN_ARENA(struct deflate_start, run.starts)[GROUP_IN(run)] = start;
    }
}
