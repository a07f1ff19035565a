#include "daemon/codecs/tokens.h"

#include "lib/base/bytes.h"

#define SHORT_ROUND (64 * KIB) /* a thousand turns for each of the smallest tiles */

uint32_t token_round_size(const struct budget *budget)
{
    return budget->short_loops ? SHORT_ROUND : TOKEN_LONGEST_ROUND;
}

/* The times that a count fills the unit and still goes on. */
static uint32_t times_past(uint32_t count, uint32_t unit)
{
    return count > 0 ? (count - 1) / unit : 0;
}

/* A round ends at its limit of input or of output. So does a span, and also with its round. */
uint32_t token_set_quotas(enum thaw_format format, struct token_block *block)
{
    uint32_t rounds = 1 + times_past(block->size, block->round_size) + times_past(block->bound, block->round_size);
    block->span_quota =
        times_past(block->bound, 1u << LZ_SPAN_BITS) + times_past(block->size, TOKEN_SPAN_INPUT) + rounds;

    /* A token between tiles may take two records, and so may one that a span's end cuts. */
    uint32_t shortest_token = block->flags & TOKEN_STORED ? LZ_MOST_SCATTERED : token_format_is_lz4(format) ? 3 : 2;
    uint32_t records = block->size / shortest_token + block->size / TOKEN_SMALLEST_TILE + 4 * (block->span_quota + 1);
    block->record_quota = (uint32_t)min_u64(records, block->bound);
    return rounds;
}

void token_add_parsing(struct plan *plan, owner_index owner, const struct token_parsing *parsing)
{
    static const struct transform lz4 = { "parse", KERNEL_LZ4_PARSE, NULL },
                                  snappy = { "parse", KERNEL_SNAPPY_PARSE, NULL };
    for (uint32_t round = 0; round < parsing->rounds; round++)
        plan_add_run(plan,
                     (struct run){ .transform = token_format_is_lz4(parsing->format) ? &lz4 : &snappy,
                                   .owner = owner,
                                   .elements = parsing->block_count,
                                   .parameter_count = 1,
                                   .parameters = { round } },
                     BUFFERS(parsing->blocks, parsing->input, parsing->results),
                     BUFFERS(parsing->results, parsing->spans, parsing->records));
}
