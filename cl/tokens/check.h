/* What the kernels that verify checksums share. */
#ifndef THAW_CL_TOKENS_CHECK_H
#define THAW_CL_TOKENS_CHECK_H

#include "cl/common/kernel.h"
#include "cl/tokens/tables.h"

struct check_run {
    struct run_head head; /* an element is a check */
    uint checks, input, progress, output;
    uint verdicts;
};

struct checked_bytes {
    uint at, size; /* in the arena */
};

/* Output that was not placed counts as empty; the host finds its frame's fault before it looks at the checksum. */
INLINE struct checked_bytes bytes_of_check(global const uchar *arena, struct check_run run, uint generation,
                                           struct token_check check)
{
    struct checked_bytes bytes = { run.input + check.first, check.end - check.first };
    if (!check.of_input) {
        global const struct lz_progress *progress = IN_ARENA(const struct lz_progress, run.progress);
        bool placed = verdict_status(progress[check.end - 1].verdict, generation) == THAW_OK;
        bytes.at = placed ? progress[check.first].out : run.output;
        bytes.size = placed ? progress[check.end - 1].out + progress[check.end - 1].size - bytes.at : 0;
    }
    return bytes;
}

INLINE void report_check(global uchar *arena, struct check_run run, uint generation, uint index, bool agrees)
{
    IN_ARENA(uint, run.verdicts)[index] = make_verdict(generation, agrees ? THAW_OK : THAW_E_CHECKSUM);
}

#endif
