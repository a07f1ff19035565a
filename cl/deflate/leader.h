/* What the first lane of a parsing group does alone: it reads block headers, gives the orders for each round, takes
 * the lanes' findings, and cuts the output into spans. */
#ifndef THAW_CL_DEFLATE_LEADER_H
#define THAW_CL_DEFLATE_LEADER_H

#include "cl/deflate/block_header.h"
#include "cl/deflate/kernels.h"
#include "cl/deflate/stretch.h"

enum {
    MOST_PASSES = 8,
    COPY_BYTES = 16, /* of a stored block, by a lane at a time */

    /* Time is counted in steps, each about one symbol's worth of one lane. A part gets one more for each byte, so that
     * a batch's time is bounded by its input, and ordinary data needs a tenth of that. */
    FREE_STEPS = 4096,
    MOST_STEPS = LONGEST_LOOP / 2,
    HEADER_STEPS = 4,
    CODES_STEPS = 1024,
    ROUND_STEPS = 64 + DEFLATE_LANES / 2,
    COPY_STEPS = 8
};

/* What the lanes do next: parse `width` stretches, or copy stored bytes. */
struct round {
    uint new_codes;
    uint width;
    uint copy_from, copy_to, copy_size;

    /* For each pass: twice the number of leading lanes that began where the one before ended, plus one if another
     * pass could add to them. */
    uint agreed[MOST_PASSES];
    uint most_symbols; /* that a lane has taken in one pass */
    uint accepted;     /* lanes */
};

struct parser {
    uint words;     /* the arena offset of the input's first word */
    uint at, limit; /* in bits from there */
    uint stop;      /* NO_STOP, or the part's verdict */
    int steps_left;
    uint useful_width; /* more lanes than lately were of use would be wasted, which a CPU pays for */
    uint codes_are_fixed;
    uint room;           /* from the span's start */
    uint spans;          /* the arena offset of its row */
    struct lz_span span; /* so far */
    struct round round;
    struct deflate_checkpoint block;
    struct block_codes codes;
    struct tally tallies[DEFLATE_LANES]; /* each lane's own; once it is accepted, the span's before it */
    struct stretch_end ends[DEFLATE_LANES];
};

INLINE void end_block(local struct parser *parser)
{
    parser->block.kind = DEFLATE_BETWEEN_BLOCKS;
    if (parser->block.is_final)
        parser->stop = THAW_OK;
}

/* Flushing encoders write many empty blocks, and those take no round. */
INLINE void begin_block(global const uchar *arena, local struct parser *parser)
{
    local struct deflate_checkpoint *block = &parser->block;
    struct header_reader reader = { IN_ARENA(const uint, parser->words), parser->at, parser->limit };
    block->is_final = take_header_bits(&reader, 1);
    uint type = take_header_bits(&reader, 2), status = THAW_OK;
    bool is_empty = false;
    if (type == STORED_TYPE) {
        status = read_stored_header(&reader, block);
        is_empty = block->stored_left == 0;
    } else if (type == FIXED_TYPE) {
        is_empty = peek_header(&reader) % (1u << FIXED_END_BITS) == 0 && reader.at + FIXED_END_BITS <= parser->limit;
        reader.at += is_empty ? FIXED_END_BITS : 0;
    } else {
        status = type == DYNAMIC_TYPE ? read_dynamic_header(&reader, block, &parser->codes) : THAW_E_BLOCK;
    }
    parser->steps_left -= HEADER_STEPS;
    if (reader.at > parser->limit || status != THAW_OK) {
        parser->stop = reader.at > parser->limit ? THAW_E_TRUNCATED : status;
        return;
    }

    parser->at = reader.at;
    block->kind = type == STORED_TYPE ? DEFLATE_STORED_BLOCK : DEFLATE_CODED_BLOCK;
    if (is_empty) {
        end_block(parser);
    } else if (type == DYNAMIC_TYPE || (type == FIXED_TYPE && !parser->codes_are_fixed)) {
        if (type == FIXED_TYPE)
            set_fixed_lengths(block);
        parser->codes_are_fixed = type == FIXED_TYPE;
        parser->round.new_codes = true;
    }
}

INLINE void close_span(global uchar *arena, local struct parser *parser)
{
    struct lz_span span = parser->span;
    struct lz_span next = { .position = span.position + span.size,
                            .literals = span.literals + span.literal_count,
                            .sequences = span.sequences + span.sequence_count * LZ_SEQUENCE_BYTES };
    *IN_ARENA(struct lz_span, parser->spans) = span;
    parser->spans += sizeof span;
    parser->room -= span.size;
    parser->span = next;
}

INLINE uint room_of_span(local const struct parser *parser)
{
    return min(parser->room, (uint)DEFLATE_LARGEST_SPAN);
}

INLINE void order_copy(local struct parser *parser)
{
    uint available = (parser->limit - parser->at) / 8;
    uint size = min(min(parser->block.stored_left, available), room_of_span(parser) - parser->span.size);
    parser->round.copy_from = parser->words + parser->at / 8;
    parser->round.copy_to = parser->span.literals + parser->span.literal_count;
    parser->round.copy_size = size;
    parser->at += 8 * size;
    parser->span.size += size;
    parser->span.literal_count += size;
    parser->steps_left -= size / (COPY_BYTES * DEFLATE_LANES) * COPY_STEPS;
    parser->block.stored_left -= size;
    if (parser->block.stored_left == 0)
        end_block(parser);
    else if (size == 0)
        parser->stop = available == 0 ? THAW_E_TRUNCATED : THAW_E_NO_ROOM;
}

INLINE void order_parsing(local struct parser *parser)
{
    if (parser->round.new_codes) {
        parser->steps_left -= CODES_STEPS;
        if (!build_block_codes(&parser->codes, &parser->block)) {
            parser->stop = THAW_E_HUFFMAN_CODE;
            return;
        }
    }
    parser->round.width = min(parser->useful_width, (parser->limit - parser->at) / DEFLATE_STRETCH_BITS + 1);
}

/* Leaves a round with nothing to do only once parsing has stopped. */
INLINE void order_round(global uchar *arena, local struct parser *parser)
{
    local struct round *round = &parser->round;
    round->width = round->copy_size = round->most_symbols = round->accepted = 0;
    while (parser->stop == NO_STOP && parser->steps_left > 0 && parser->block.kind == DEFLATE_BETWEEN_BLOCKS)
        begin_block(arena, parser);
    if (parser->stop == NO_STOP && parser->steps_left <= 0)
        parser->stop = THAW_E_AGAIN;
    if (parser->stop != NO_STOP)
        return;

    if (parser->span.size > DEFLATE_FULL_SPAN && parser->room > DEFLATE_LARGEST_SPAN)
        close_span(arena, parser);
    if (parser->block.kind == DEFLATE_STORED_BLOCK)
        order_copy(parser);
    else
        order_parsing(parser);
    for (uint pass = 0; pass < MOST_PASSES; pass++)
        round->agreed[pass] = 2 * round->width;
    parser->steps_left -= ROUND_STEPS;
}

/* Takes as many of the lanes that agree as fit the span. */
INLINE void accept_lanes(local struct parser *parser, uint passes)
{
    local struct round *round = &parser->round;
    struct tally sum = { parser->span.size, parser->span.literal_count, parser->span.sequence_count };
    uint agreed = round->agreed[passes - 1] / 2, room = room_of_span(parser), count = 0;
    for (; count < agreed; count++) {
        struct tally own = parser->tallies[count];
        if (sum.size + own.size > room)
            break;
        parser->tallies[count] = sum;
        sum = (struct tally){ sum.size + own.size, sum.literals + own.literals, sum.sequences + own.sequences };
    }
    round->new_codes = false;
    round->accepted = count;
    if (count == 0) {
        parser->stop = THAW_E_NO_ROOM;
        return;
    }

    parser->span.size = sum.size;
    parser->span.literal_count = sum.literals;
    parser->span.sequence_count = sum.sequences;
    parser->steps_left -= (passes + 1) * round->most_symbols;
    parser->useful_width = min(max(2 * count, parser->useful_width - parser->useful_width / 4), (uint)DEFLATE_LANES);
    struct stretch_end end = parser->ends[count - 1];
    parser->at = parser->at / 32 * 32 + end.at;
    if (end.stop == THAW_OK)
        end_block(parser);
    else
        parser->stop = end.stop;
}

#endif
