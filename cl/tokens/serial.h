/* The part of parsing that one lane does alone: the token between two tiles, however long it is, and the ends of
 * spans, rounds and the block. */
#ifndef THAW_CL_TOKENS_SERIAL_H
#define THAW_CL_TOKENS_SERIAL_H

#include "cl/lz/sequence.h"
#include "cl/tokens/token.h"

#define UNFINISHED THAW_E_DEVICE /* what it comes to if no later round takes the block up */

struct parser {
    struct token_state state;
    uint at, input_end;    /* in the arena; the ends are the round's */
    uint size, output_end; /* of the block's output */
    uint records, spans;
    uint span_position, span_input, span_first_record; /* where the open span began */
    uint status;
    uint wants_tile;
};

/* A block, with arena offsets. */
struct site {
    global uchar *arena;
    global const struct token_block *block;
    uint input, records, spans;
};

INLINE void close_span(struct parser *parser, struct site site)
{
    global uchar *arena = site.arena;
    struct lz_span span = { .position = parser->span_position,
                            .size = parser->size - parser->span_position,
                            .literals = parser->span_input,
                            .sequences = site.records + parser->span_first_record * LZ_SEQUENCE_BYTES,
                            .sequence_count = parser->records - parser->span_first_record,
                            .flags = LZ_SCATTERED_LITERALS };
    if (span.size > 0 && parser->spans == site.block->span_quota)
        parser->status = THAW_E_LIMIT;
    else if (span.size > 0)
        IN_ARENA(struct lz_span, site.spans)[parser->spans++] = span;
    parser->span_position = parser->size;
    parser->span_input = parser->at;
    parser->span_first_record = parser->records;
}

INLINE void close_span_if_full(struct parser *parser, struct site site)
{
    if (parser->size - parser->span_position > LZ_SPAN_MASK || parser->at - parser->span_input > TOKEN_SPAN_INPUT)
        close_span(parser, site);
}

INLINE uint room_in_span(const struct parser *parser)
{
    return min(parser->output_end - parser->size, parser->span_position + (1u << LZ_SPAN_BITS) - parser->size);
}

/* One record, for as much of the literals, or else of the match, as fits. */
INLINE void give_out(struct parser *parser, struct site site)
{
    global uchar *arena = site.arena;
    struct token_state *state = &parser->state;
    uint room = room_in_span(parser), source = parser->at - parser->span_input;
    uint literals = min(min(state->literals, parser->input_end - parser->at), min(room, (uint)LZ_MOST_SCATTERED));
    uint match = literals ? 0 : min(state->match, room);
    state->literals -= literals;
    state->match -= match;
    parser->at += literals;
    parser->size += literals + match;
    IN_ARENA(uint2, site.records)
    [parser->records++] =
        lz_pack_scattered(parser->size - parser->span_position, source, literals, literals ? 1 : state->offset);
}

INLINE uint status_at_stop(const struct parser *parser, struct site site)
{
    global const struct token_block *block = site.block;
    bool is_at_end = parser->at == site.input + block->size;
    bool could_go_on = parser->state.literals ? !is_at_end : parser->state.match > 0;
    if (could_go_on && parser->size == block->bound)
        return block->if_full;
    if (could_go_on || !is_at_end)
        return UNFINISHED;
    if (block->flags & TOKEN_GOES_ON)
        return THAW_OK;
    if (parser->state.literals || !(block->flags & TOKEN_STORED || may_end_block(parser->state)))
        return block->if_cut;
    return block->flags & TOKEN_EXACT && parser->size != block->bound ? THAW_E_CONTENT_SIZE : THAW_OK;
}

/* Goes on to the end of the next token, or until the round is over. */
INLINE void parse_serially(struct parser *parser, struct site site)
{
    struct token_state *state = &parser->state;
    bool stops = false, took_bytes = false;
    parser->wants_tile = false;
    while (!stops && !parser->wants_tile && parser->status == UNFINISHED) {
        close_span_if_full(parser, site);
        bool has_more = state->literals | state->match;
        bool lacks_input = parser->at == parser->input_end && (state->literals || !state->match);
        if (state->phase == TOKEN_BROKEN) {
            parser->status = THAW_E_SEQUENCES;
        } else if (lacks_input || (has_more && parser->size == parser->output_end)) {
            stops = true;
        } else if (has_more && parser->records == site.block->record_quota) {
            parser->status = THAW_E_LIMIT;
        } else if (has_more) {
            give_out(parser, site);
        } else if (took_bytes && state->phase == 0) {
            parser->wants_tile = true;
        } else {
            parser->at = take_bytes(state, site.arena, parser->at, parser->input_end);
            took_bytes = true;
        }
    }
    if (stops)
        close_span(parser, site);
    if (stops && parser->status == UNFINISHED)
        parser->status = status_at_stop(parser, site);
}

INLINE struct parser begin_round(struct site site, struct token_result so_far)
{
    uint at = site.input + so_far.consumed;
    struct parser parser = {
        .state = so_far.state,
        .at = at,
        .input_end = at + min(site.block->size - so_far.consumed, site.block->round_size),
        .size = so_far.size,
        .output_end = so_far.size + min(site.block->bound - so_far.size, site.block->round_size),
        .records = so_far.records,
        .spans = so_far.spans,
        .span_position = so_far.size,
        .span_input = at,
        .span_first_record = so_far.records,
        .status = UNFINISHED,
    };
    return parser;
}

/* Spans that the block has not used are empty. */
INLINE struct token_result end_round(const struct parser *parser, struct site site, uint generation)
{
    global uchar *arena = site.arena;
    struct lz_span empty = { 0 };
    for (uint i = parser->spans; parser->status == THAW_OK && i < site.block->span_quota; i++)
        IN_ARENA(struct lz_span, site.spans)[i] = empty;
    struct token_result result = { make_verdict(generation, parser->status),
                                   parser->at - site.input,
                                   parser->size,
                                   parser->records,
                                   parser->spans,
                                   parser->state };
    return result;
}

#endif
