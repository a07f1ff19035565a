/* A format's reference library, as the CPU engine drives it. */
#ifndef THAW_CPU_DECODER_H
#define THAW_CPU_DECODER_H

#include "daemon/formats/format.h"

/* What one thread reuses from item to item. Zero it at first. */
struct cpu_workspace {
    uint8_t *input;                             /* the library reads a copy, which the client cannot rewrite under it */
    struct decoder_state *spares[FORMAT_COUNT]; /* left by each format's last frame */
};

enum {
    CPU_INPUT_COPY = 1 << 20
};

/* Decodes until the item is done, or until about `budget` bytes have gone in or out. True if it is done. */
typedef bool cpu_decoder(struct cpu_workspace *workspace, struct item *item, uint64_t budget);

#define DECLARE_CPU_DECODER(name) cpu_decoder cpu_decode_##name;
FORMAT_LIST(DECLARE_CPU_DECODER)

#endif
