/* Between the chunk's fault word and LZ4's parser. */
#include "cl/openzl/node.h"
#include "cl/tokens/tables.h"

struct start_parsing_run {
    struct run_head head; /* one element */
    uint fault, planned, input;
    uint block;
    uint codec;
};

/* After a fault the input may be unwritten, so the parser gets none of it. */
KERNEL(openzl_start_parsing, NARROW_LANES)
{
    struct start_parsing_run run = THIS_RUN(struct start_parsing_run);
    if (LANE > 0)
        return;
    struct token_block block = *IN_ARENA(const struct token_block, run.planned);
    block.size = HAS_FAILED(run) ? 0 : block.size;
    *IN_ARENA(struct token_block, run.block) = block;
}

struct end_parsing_run {
    struct run_head head; /* one element */
    uint fault, result, spans_in;
    uint spans; /* so that execution waits */
    uint codec;
};

KERNEL(openzl_end_parsing, NARROW_LANES)
{
    struct end_parsing_run run = THIS_RUN(struct end_parsing_run);
    uint status = verdict_status(IN_ARENA(const struct token_result, run.result)->verdict, generation);
    if (LANE == 0 && status != THAW_OK)
        FAIL_WITH(run, status == THAW_E_DEVICE ? THAW_E_DEVICE : THAW_E_CODEC_DATA);
}
