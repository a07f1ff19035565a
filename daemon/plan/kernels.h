/* The kernels that a transform can name, and the programs that hold them.
 *
 * A program NAME is cl/NAME/program.cl. Its cl/NAME/kernels.h lists each kernel as X(ID, name, lanes, elements per
 * group), where the last two may use the upper-case shapes that daemon/device/driver/tuning.c gives to the compiler. */
#ifndef THAW_KERNELS_H
#define THAW_KERNELS_H

#include "cl/blosclz/kernels.h"
#include "cl/core/kernels.h"
#include "cl/deflate/kernels.h"
#include "cl/lz4/kernels.h"
#include "cl/openzl/kernels.h"
#include "cl/snappy/kernels.h"
#include "cl/stage/kernels.h"

#include <stdint.h>

#define PROGRAM_LIST(X)                                                                                                \
    X(CORE, core)                                                                                                      \
    X(OPENZL, openzl) X(BLOSCLZ, blosclz) X(STAGE, stage) X(LZ4, lz4) X(SNAPPY, snappy) X(DEFLATE, deflate)

#define PROGRAM_ENUMERATOR(id, name) PROGRAM_##id,
enum program_id {
    PROGRAM_LIST(PROGRAM_ENUMERATOR) PROGRAM_COUNT
};

#define KERNEL_LIST(X)                                                                                                 \
    CORE_KERNELS(X)                                                                                                    \
    OPENZL_KERNELS(X) BLOSCLZ_KERNELS(X) STAGE_KERNELS(X) LZ4_KERNELS(X) SNAPPY_KERNELS(X) DEFLATE_KERNELS(X)

#define KERNEL_ENUMERATOR(id, ...) KERNEL_##id,
enum kernel_id {
    KERNEL_LIST(KERNEL_ENUMERATOR) KERNEL_COUNT,
    KERNEL_NONE = KERNEL_COUNT
};

const char *kernel_name(enum kernel_id kernel);
enum program_id kernel_program(enum kernel_id kernel);
const char *program_name(enum program_id program);

/* How one device runs one kernel. */
struct launch_shape {
    uint32_t lanes, elements_per_group;
};

#endif
