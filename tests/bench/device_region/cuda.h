/* Exportable GPU memory from CUDA's driver, which is loaded at run time. Each call says what failed, and gives false.
 */
#ifndef THAW_BENCH_CUDA_H
#define THAW_BENCH_CUDA_H

#include <stdbool.h>
#include <thaw/thaw.h>

struct gpu_memory {
    struct thaw_device_memory exported;
    unsigned long long address;
    char device_name[256];
};

/* At least this much, on the first GPU. It lasts as long as the process. */
bool gpu_allocate(uint64_t size, struct gpu_memory *memory);

bool gpu_fill(const struct gpu_memory *memory, uint8_t byte);
bool gpu_read(const struct gpu_memory *memory, uint8_t *bytes, size_t size);

#endif
