/* The host's side of parsing blocks of LZ4 or Snappy (cl/tokens/parse.h). It needs none of their bytes. */
#ifndef THAW_TOKEN_PARSING_H
#define THAW_TOKEN_PARSING_H

#include "cl/tokens/tables.h"
#include "daemon/formats/planner.h"
#include "daemon/plan/plan.h"
#include "lib/framing/token_frames.h"

uint32_t token_round_size(const struct budget *budget);

/* Gives a block that has its size, bound, round size and flags the scratch that no input can exceed. Returns its
 * rounds. */
uint32_t token_set_quotas(enum thaw_format format, struct token_block *block);

struct token_parsing {
    enum thaw_format format;
    uint32_t block_count, rounds;
    buffer_index blocks, input;
    buffer_index results, spans, records; /* which it writes */
};

void token_add_parsing(struct plan *plan, owner_index owner, const struct token_parsing *parsing);

#endif
