/* From the verdict of LZ4's parser to the chunk's fault word. */
#include "cl/openzl/node.h"
#include "cl/tokens/tables.h"

struct end_parsing_run {
    struct run_head head; /* one item */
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
