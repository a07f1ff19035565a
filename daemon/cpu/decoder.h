/* A format's reference library, as the CPU engine drives it. */
#ifndef THAW_CPU_DECODER_H
#define THAW_CPU_DECODER_H

#include "daemon/job.h"

/* What one thread reuses from job to job. Zero it at first. */
struct cpu_workspace {
    uint8_t *input;              /* the library reads a copy, which the client cannot rewrite under it */
    struct decoder_state *spare; /* left by the last frame */
};

enum {
    CPU_INPUT_COPY = 1 << 20
};

/* Decodes until the job is done, or until about `budget` bytes have gone in or out. True if it is done. */
bool cpu_decode_zstd(struct cpu_workspace *workspace, struct job *job, uint64_t budget);

#endif
