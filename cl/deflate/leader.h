/* What the first lane of a parsing group does alone: it reads headers, prepares each round, takes the lanes'
 * findings, cuts the output into spans, and sees whether it has arrived at a later section's start. */
#ifndef THAW_CL_DEFLATE_LEADER_H
#define THAW_CL_DEFLATE_LEADER_H

#include "cl/deflate/blocks.h"
#include "cl/deflate/kernels.h"
#include "cl/deflate/stretch.h"

enum {
    MOST_PASSES = 8,
    COPY_BYTES = 16,            /* of a stored block, by a lane at a time */
    LARGEST_COPY = 65535,       /* a checkpoint may bring a longer stored block */
    LONGEST_GZIP_HEADER = 4096, /* that a lane reads, not counting an extra field that no CRC covers */

    /* A first section's quota of steps, and what each kind of work is charged. */
    FREE_STEPS = 4096,
    MOST_STEPS = LONGEST_LOOP / 2,
    HEADER_STEPS = 8, /* Rusticl on a CPU also counts a turn of each loop that an empty block skips */
    MEMBER_STEPS = 32,
    CODES_STEPS = 1024,
    ROUND_STEPS = 64 + DEFLATE_LANES / 2,
    COPY_STEPS = 8
};

/* What the lanes do next: parse `width` stretches, or copy stored bytes. */
struct round {
    uint new_codes;
    uint width, end; /* no symbol is taken that starts at that bit or later */
    uint copy_from, copy_to, copy_size;

    /* For each pass: twice the number of leading lanes that began where the one before ended, plus one if another
     * pass could add to them. */
    uint agreed[MOST_PASSES];
    uint most_symbols; /* that a lane has taken in one pass */
    uint accepted;     /* lanes */
};

/* count_stretch leaves the lane's own tally here. fill_span replaces that with where the lane writes: its span's tally
 * before it, with the arena offset of its first record in place of a count of sequences. */
struct lane_output {
    struct tally tally;
    uint span_literals; /* the arena offset */
};

struct parser {
    struct deflate_part part;
    struct part_input input;
    uint at;   /* in the input */
    uint stop; /* NO_STOP, or the verdict */
    int steps_left;
    uint useful_width; /* follows how many lanes were accepted lately, since a CPU pays for the others too */
    uint block_at, block_id;
    uint codes_are_fixed;

    /* The arena offsets of the part's tables and scratch. */
    uint starts, spans, pool, scratch;

    /* The next section at whose start it may arrive, or DEFLATE_NONE. */
    uint goal_section;
    struct deflate_start goal;
    uint has_arrived;

    struct deflate_span span; /* so far */
    uint row;                 /* of that span among the part's, or DEFLATE_NONE until it has content */
    uint literals_end, sequences_end;
    uint member_end;

    struct round round;
    struct deflate_checkpoint block;
    struct block_codes codes;
    struct lane_output outputs[DEFLATE_LANES];
    struct stretch_end ends[DEFLATE_LANES];
    ulong exits[DEFLATE_LANES];
    uint words[DEFLATE_LANES * DEFLATE_STRETCH_WORDS + WORDS_PAST_STRETCHES]; /* the round's input */
};

/* ---- Spans and their scratch. */

INLINE void close_span(global uchar *arena, local struct parser *parser)
{
    struct deflate_span span = parser->span;
    if (parser->row == DEFLATE_NONE)
        return;
    IN_ARENA(struct deflate_span, parser->spans)[parser->row] = span;
    parser->row = DEFLATE_NONE;
    span.index++;
    span.position += span.size;
    span.literals += span.literal_count;
    span.sequences += span.sequence_count * LZ_SEQUENCE_BYTES;
    span.size = span.literal_count = span.sequence_count = span.member_end = 0;
    parser->span = span;
}

/* False if the part has no span left. */
INLINE bool open_span(global uchar *arena, local struct parser *parser)
{
    if (parser->row != DEFLATE_NONE)
        return true;
    uint row = parser->span.index;
    if (parser->part.section_count > 0 && (parser->span.section > 0 || row >= parser->part.own_spans))
        row = parser->part.own_spans + atomic_inc(&IN_ARENA(struct deflate_pool, parser->pool)->spans_taken);
    if (row < parser->part.span_count)
        parser->row = row;
    return row < parser->part.span_count;
}

/* The arena offset of that many bytes from the pool, or 0 if it has run out. */
INLINE uint take_scratch(global uchar *arena, local const struct parser *parser, uint size)
{
    uint own = parser->part.own_sequences + parser->part.own_literals, all = parser->part.scratch_size - own;
    if (parser->part.section_count == 0 || size > all)
        return 0;
    uint taken = atomic_add(&IN_ARENA(struct deflate_pool, parser->pool)->bytes_taken, size);
    return taken <= all - size ? parser->scratch + own + taken : 0;
}

/* What the open span can still take. */
INLINE struct tally room_in_span(local const struct parser *parser)
{
    local const struct deflate_span *span = &parser->span;
    struct tally room = { min(parser->part.capacity - span->position, (uint)DEFLATE_LARGEST_SPAN) - span->size,
                          parser->literals_end - span->literals - span->literal_count,
                          (parser->sequences_end - span->sequences) / LZ_SEQUENCE_BYTES - span->sequence_count };
    return room;
}

INLINE bool fits(struct tally wanted, struct tally room)
{
    return wanted.size <= room.size && wanted.literals <= room.literals && wanted.sequences <= room.sequences;
}

/* Leaves a span open that can take this much more. Returns why it cannot, or NO_STOP. */
INLINE uint make_room(global uchar *arena, local struct parser *parser, struct tally wanted)
{
    struct tally room = room_in_span(parser);
    if (wanted.size > parser->part.capacity - parser->span.position - parser->span.size)
        return THAW_E_NO_ROOM;
    if (!fits(wanted, room))
        close_span(arena, parser);
    if (wanted.literals > room.literals) {
        uint size = max(parser->part.own_literals, (wanted.literals + QUAD_BYTES - 1) / QUAD_BYTES * QUAD_BYTES);
        parser->span.literals = take_scratch(arena, parser, size);
        parser->literals_end = parser->span.literals + size;
    }
    if (wanted.sequences > room.sequences) {
        parser->span.sequences = take_scratch(arena, parser, parser->part.own_sequences);
        parser->sequences_end = parser->span.sequences + parser->part.own_sequences;
    }
    bool has_scratch = (wanted.literals <= room.literals || parser->span.literals) &&
                       (wanted.sequences <= room.sequences || parser->span.sequences);
    return has_scratch && open_span(arena, parser) ? NO_STOP : THAW_E_AGAIN;
}

/* ---- Blocks and members. */

INLINE void end_block(local struct parser *parser)
{
    parser->block.kind = DEFLATE_BETWEEN_BLOCKS;
    if (parser->block.is_final)
        parser->stop = THAW_OK;
}

INLINE void enter_coded_block(local struct parser *parser)
{
    bool is_fixed = parser->block.is_fixed;
    if (is_fixed && !parser->codes_are_fixed)
        set_fixed_lengths(&parser->block);
    parser->round.new_codes |= !is_fixed || !parser->codes_are_fixed;
    parser->codes_are_fixed = is_fixed;
}

/* Flushing encoders write many empty blocks, and those take no round. */
INLINE void begin_block(global const uchar *arena, local struct parser *parser)
{
    local struct deflate_checkpoint *block = &parser->block;
    struct header_reader reader = reader_at(arena, parser->input, parser->at);
    uint status = read_block_header(&reader, block, &parser->codes);
    parser->steps_left -= HEADER_STEPS;
    if (status != THAW_OK) {
        parser->stop = status;
        return;
    }
    parser->block_at = parser->at;
    parser->block_id = id_of(block, parser->at);
    bool is_empty = block->kind == DEFLATE_STORED_BLOCK
                        ? block->stored_left == 0
                        : block->is_fixed && peek_header(&reader) % (1u << FIXED_END_BITS) == 0 &&
                              reader.at + FIXED_END_BITS <= reader.limit;
    parser->at = reader.at + (is_empty && block->kind == DEFLATE_CODED_BLOCK ? FIXED_END_BITS : 0);
    if (is_empty)
        end_block(parser);
    else if (block->kind == DEFLATE_CODED_BLOCK)
        enter_coded_block(parser);
}

/* Goes on from the end of a gzip member's body to the start of the next. Whatever else follows is left to the host. */
INLINE void pass_between_members(global uchar *arena, local struct parser *parser)
{
    uint header = (parser->at + 7) / 8 + GZIP_TRAILER_BYTES;
    uint body = pass_gzip_header(arena, parser->input, header, LONGEST_GZIP_HEADER);
    if (body == 0 || !open_span(arena, parser))
        return;
    parser->member_end = parser->span.member_end = header - parser->input.first_bit / 8;
    close_span(arena, parser);
    parser->span.member_start = parser->span.position;
    parser->steps_left -= MEMBER_STEPS + steps_of_gzip_header(arena, parser->input, header, body);
    parser->at = 8 * body;
    parser->stop = NO_STOP;
}

/* ---- Arriving. */

INLINE void pass_missed_goals(global const uchar *arena, local struct parser *parser)
{
    while (parser->goal_section != DEFLATE_NONE && parser->goal.at < parser->at) {
        uint next = max(parser->goal_section + 1, parser->at / (8 * parser->part.section_size));
        parser->goal_section = next < parser->part.section_count ? next : DEFLATE_NONE;
        if (next < parser->part.section_count)
            parser->goal = IN_ARENA(const struct deflate_start, parser->starts)[next];
    }
}

/* From the same bit and in the same state, the goal's section parses just what this one would. */
INLINE bool is_at_goal(global const uchar *arena, local struct parser *parser)
{
    pass_missed_goals(arena, parser);
    if (parser->goal_section == DEFLATE_NONE || parser->block.kind == DEFLATE_STORED_BLOCK)
        return false;
    if (parser->block.kind == DEFLATE_CODED_BLOCK)
        return parser->goal.at == parser->at && parser->goal.block == parser->block_id;
    if (parser->goal.block != BEFORE_A_BLOCK)
        return false;
    struct header_reader here = reader_at(arena, parser->input, parser->at),
                         there = reader_at(arena, parser->input, parser->goal.at);
    bool is_same_stored_block = there.at == (here.at + BLOCK_TYPE_BITS + 7) / 8 * 8 - BLOCK_TYPE_BITS &&
                                (peek_header(&here) | peek_header(&there)) % (1 << BLOCK_TYPE_BITS) == 0;
    return there.at == here.at || is_same_stored_block;
}

/* ---- Rounds. */

INLINE void prepare_copy(global uchar *arena, local struct parser *parser)
{
    uint available = (parser->input.limit - parser->at) / 8;
    uint room = parser->part.capacity - parser->span.position - parser->span.size;
    uint size = min(min(parser->block.stored_left, available), min(room, (uint)LARGEST_COPY));
    struct tally in_span = room_in_span(parser);
    if (min(in_span.size, in_span.literals) > 0)
        size = min(size, min(in_span.size, in_span.literals));
    struct tally wanted = { size, size, 0 };
    parser->stop = size > 0 ? make_room(arena, parser, wanted) : available == 0 ? THAW_E_TRUNCATED : THAW_E_NO_ROOM;
    if (parser->stop != NO_STOP)
        return;
    parser->round.copy_from = parser->input.words + parser->at / 8;
    parser->round.copy_to = parser->span.literals + parser->span.literal_count;
    parser->round.copy_size = size;
    parser->at += 8 * size;
    parser->span.size += size;
    parser->span.literal_count += size;
    parser->steps_left -= size / (COPY_BYTES * DEFLATE_LANES) * COPY_STEPS;
    parser->block.stored_left -= size;
    if (parser->block.stored_left == 0)
        end_block(parser);
}

/* A round that could pass a goal in the same block ends there. */
INLINE void prepare_parsing(local struct parser *parser)
{
    bool may_arrive = parser->goal_section != DEFLATE_NONE && parser->goal.block == parser->block_id;
    uint end = may_arrive ? min(parser->goal.at, parser->input.limit + 1) : parser->input.limit + 1;
    parser->round.end = end;
    parser->round.width = min(parser->useful_width, (end - 1 - parser->at) / DEFLATE_STRETCH_BITS + 1);
    parser->steps_left -= parser->round.new_codes ? CODES_STEPS : 0;
}

/* Leaves a round with nothing to do only once parsing has stopped. */
INLINE void prepare_round(global uchar *arena, local struct parser *parser)
{
    local struct round *round = &parser->round;
    round->width = round->copy_size = round->most_symbols = round->accepted = 0;
    for (;;) {
        if (parser->stop == THAW_OK && parser->part.is_gzip)
            pass_between_members(arena, parser);
        if (parser->stop == NO_STOP) {
            parser->has_arrived = is_at_goal(arena, parser);
            parser->stop = parser->has_arrived || parser->steps_left <= 0 ? THAW_E_AGAIN : NO_STOP;
        }
        if (parser->stop != NO_STOP || parser->block.kind != DEFLATE_BETWEEN_BLOCKS)
            break;
        begin_block(arena, parser);
    }
    if (parser->stop != NO_STOP)
        return;

    if (parser->block.kind == DEFLATE_STORED_BLOCK)
        prepare_copy(arena, parser);
    else
        prepare_parsing(parser);
    for (uint pass = 0; pass < MOST_PASSES; pass++)
        round->agreed[pass] = 2 * round->width;
    parser->steps_left -= ROUND_STEPS;
}

/* Adds the lanes from `first` on to the open span, as far as they fit it. Returns the first that is left. */
INLINE uint fill_span(local struct parser *parser, uint first, uint end)
{
    struct deflate_span span = parser->span;
    struct tally room = room_in_span(parser), sum = { 0, 0, 0 };
    uint lane = first;
    for (; lane < end; lane++) {
        struct tally own = parser->outputs[lane].tally;
        struct tally with = { sum.size + own.size, sum.literals + own.literals, sum.sequences + own.sequences };
        if (!fits(with, room))
            break;
        struct lane_output output = { { span.size + sum.size, span.literal_count + sum.literals,
                                        span.sequences + (span.sequence_count + sum.sequences) * LZ_SEQUENCE_BYTES },
                                      span.literals };
        parser->outputs[lane] = output;
        sum = with;
    }
    parser->span.size += sum.size;
    parser->span.literal_count += sum.literals;
    parser->span.sequence_count += sum.sequences;
    return lane;
}

/* Takes the lanes that agree, as far as there is room for their output. */
INLINE void accept_lanes(global uchar *arena, local struct parser *parser, uint passes)
{
    local struct round *round = &parser->round;
    uint agreed = round->agreed[passes - 1] / 2, count = 0, stop = NO_STOP;
    while (count < agreed && stop == NO_STOP) {
        stop = make_room(arena, parser, parser->outputs[count].tally);
        count = stop == NO_STOP ? fill_span(parser, count, agreed) : count;
    }
    round->new_codes = false;
    round->accepted = count;
    parser->stop = stop;
    if (count == 0)
        return;

    uint mapped = parser->codes.common_length;
    parser->steps_left -= (passes + mapped + 1) * round->most_symbols + (mapped ? passes * round->width / 2 : 0);
    if (count < round->width || count == parser->useful_width)
        parser->useful_width =
            min(max(2 * count, parser->useful_width - parser->useful_width / 4), (uint)DEFLATE_LANES);
    struct stretch_end end = parser->ends[count - 1];
    parser->at = parser->at / 32 * 32 + end.at;
    if (end.stop == THAW_OK)
        end_block(parser);
    else if (stop == NO_STOP)
        parser->stop = end.stop;
}

#endif
