/* The peer: nvCOMP's batched zstd call, with its default options. Built only where configure finds it. */
#include "lib/common/bytes.h"
#include "tests/bench/rig.h"

#include <cuda_runtime_api.h>
#include <nvcomp/zstd.h>
#include <stdlib.h>

#define CUDA(call) require((call) == cudaSuccess, #call)

enum device_array {
    INPUT,
    OUTPUT,
    SCRATCH,
    INPUT_POINTERS,
    INPUT_SIZES,
    OUTPUT_POINTERS,
    ROOMS,
    SIZES,
    STATUSES,
    ARRAY_COUNT
};

struct nvcomp_rig {
    struct rig rig;
    const struct frames *frames;
    size_t count, scratch_size;
    void *arrays[ARRAY_COUNT];
};

static void prepare(struct rig *base)
{
    struct nvcomp_rig *rig = CONTAINER_OF(base, struct nvcomp_rig, rig);
    CUDA(cudaMemset(rig->arrays[OUTPUT], POISON, rig->frames->workload->spec.total));
    CUDA(cudaMemset(rig->arrays[STATUSES], POISON, rig->count * sizeof(nvcompStatus_t)));
    CUDA(cudaMemcpy(rig->arrays[INPUT], rig->frames->input, rig->frames->starts[rig->count], cudaMemcpyDefault));
    CUDA(cudaDeviceSynchronize());
}

static void decode(struct rig *base)
{
    struct nvcomp_rig *rig = CONTAINER_OF(base, struct nvcomp_rig, rig);
    void **arrays = rig->arrays;
    require(nvcompBatchedZstdDecompressAsync(arrays[INPUT_POINTERS], arrays[INPUT_SIZES], arrays[ROOMS], arrays[SIZES],
                                             rig->count, arrays[SCRATCH], rig->scratch_size, arrays[OUTPUT_POINTERS],
                                             nvcompBatchedZstdDecompressDefaultOpts, arrays[STATUSES],
                                             0) == nvcompSuccess,
            "nvCOMP's call");
    CUDA(cudaDeviceSynchronize());
}

static void fetch(struct rig *base)
{
    struct nvcomp_rig *rig = CONTAINER_OF(base, struct nvcomp_rig, rig);
    nvcompStatus_t *statuses = allocate(rig->count, sizeof *statuses);
    CUDA(cudaMemcpy(statuses, rig->arrays[STATUSES], rig->count * sizeof *statuses, cudaMemcpyDefault));
    for (size_t i = 0; i < rig->count; i++)
        require(statuses[i] == nvcompSuccess, "nvCOMP decodes every frame");
    free(statuses);
    CUDA(cudaMemcpy(rig->frames->output, rig->arrays[OUTPUT], rig->frames->workload->spec.total, cudaMemcpyDefault));
}

static void close_rig(struct rig *base, json_t *row)
{
    struct nvcomp_rig *rig = CONTAINER_OF(base, struct nvcomp_rig, rig);
    json_object_set_new(row, "version", json_sprintf("%d.%d", NVCOMP_VER_MAJOR, NVCOMP_VER_MINOR));
    json_object_set_new(row, "scratch_bytes", json_integer((json_int_t)rig->scratch_size));
    for (size_t i = 0; i < ARRAY_COUNT; i++)
        CUDA(cudaFree(rig->arrays[i]));
    free(rig);
}

static uint64_t entry(const struct nvcomp_rig *rig, enum device_array array, size_t index)
{
    const struct workload *workload = rig->frames->workload;
    if (array == INPUT_POINTERS)
        return (uintptr_t)rig->arrays[INPUT] + rig->frames->starts[index];
    if (array == OUTPUT_POINTERS)
        return (uintptr_t)rig->arrays[OUTPUT] + index * workload->spec.frame_size;
    struct frame frame = workload_frame(workload, index);
    return array == INPUT_SIZES ? frame.compressed_size : array == ROOMS ? frame.size : 0;
}

struct rig *nvcomp_rig_open(const struct frames *frames)
{
    const struct workload_spec *spec = &frames->workload->spec;
    struct nvcomp_rig *rig = allocate(1, sizeof *rig);
    *rig = (struct nvcomp_rig){ { prepare, decode, fetch, close_rig }, frames, .count = frames->workload->frame_count };
    require(nvcompBatchedZstdDecompressGetTempSize(rig->count, spec->frame_size, nvcompBatchedZstdDecompressDefaultOpts,
                                                   &rig->scratch_size, spec->total, 0) == nvcompSuccess,
            "nvCOMP's scratch size");
    CUDA(cudaMalloc(&rig->arrays[INPUT], frames->starts[rig->count]));
    CUDA(cudaMalloc(&rig->arrays[OUTPUT], spec->total));
    CUDA(cudaMalloc(&rig->arrays[SCRATCH], rig->scratch_size + 1));
    uint64_t *entries = allocate(rig->count, sizeof *entries);
    for (enum device_array array = INPUT_POINTERS; array < ARRAY_COUNT; array++) {
        for (size_t i = 0; i < rig->count; i++)
            entries[i] = entry(rig, array, i);
        CUDA(cudaMalloc(&rig->arrays[array], rig->count * sizeof *entries));
        CUDA(cudaMemcpy(rig->arrays[array], entries, rig->count * sizeof *entries, cudaMemcpyDefault));
    }
    free(entries);
    return &rig->rig;
}
