/* The kernels that a transform can name. */
#ifndef THAW_KERNELS_H
#define THAW_KERNELS_H

#include <stdint.h>

#define KERNEL_LIST(X)                                                                                                 \
    X(COPY_STREAM, copy_stream)                                                                                        \
    X(ZSTD_SEQUENCES, zstd_sequences)                                                                                  \
    X(ZSTD_LITERALS, zstd_literals)                                                                                    \
    X(ZSTD_PLACE, zstd_place)                                                                                          \
    X(LZ_WALK, lz_walk)                                                                                                \
    X(LZ_EXPAND, lz_expand)                                                                                            \
    X(LZ_CHASE, lz_chase)                                                                                              \
    X(LZ_KEEP_HISTORY, lz_keep_history)                                                                                \
    X(ZSTD_VERIFY, zstd_verify)

#define KERNEL_ENUMERATOR(id, name) KERNEL_##id,
enum kernel_id {
    KERNEL_LIST(KERNEL_ENUMERATOR) KERNEL_COUNT,
    KERNEL_NONE = KERNEL_COUNT
};

static inline const char *kernel_name(enum kernel_id kernel)
{
#define KERNEL_NAME(id, name) #name,
    static const char *const names[] = { KERNEL_LIST(KERNEL_NAME) };
    return names[kernel];
}

/* How one device runs one kernel. */
struct launch_shape {
    uint32_t lanes, items_per_group;
};

#endif
