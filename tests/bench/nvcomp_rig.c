/* The peer: nvCOMP's batched calls, with their default options. One long gzip member gets the algorithm that is
 * meant for it. Built only where configure finds nvCOMP. */
#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "lib/framing/formats.h"
#include "tests/bench/rig.h"

#include <cuda_runtime_api.h>
#include <nvcomp/deflate.h>
#include <nvcomp/gzip.h>
#include <nvcomp/lz4.h>
#include <nvcomp/snappy.h>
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
    const struct calls *calls;
    size_t count, largest_frame, scratch_size;
    void *arrays[ARRAY_COUNT];
};

struct calls {
    enum thaw_format format;
    nvcompStatus_t (*size_scratch)(struct nvcomp_rig *rig), (*decode)(struct nvcomp_rig *rig);
};

#define FORMAT_PAIRS(X) X(ZSTD, Zstd) X(LZ4_BLOCK, LZ4) X(SNAPPY, Snappy) X(DEFLATE, Deflate) X(GZIP, Gzip)

#define DEFINE_CALLS(name, theirs, options)                                                                            \
    static nvcompStatus_t size_scratch_##name(struct nvcomp_rig *rig)                                                  \
    {                                                                                                                  \
        return nvcompBatched##theirs##DecompressGetTempSize(rig->count, rig->largest_frame, options,                   \
                                                            &rig->scratch_size, rig->frames->workload->spec.total, 0); \
    }                                                                                                                  \
    static nvcompStatus_t decode_##name(struct nvcomp_rig *rig)                                                        \
    {                                                                                                                  \
        void **arrays = rig->arrays;                                                                                   \
        return nvcompBatched##theirs##DecompressAsync(arrays[INPUT_POINTERS], arrays[INPUT_SIZES], arrays[ROOMS],      \
                                                      arrays[SIZES], rig->count, arrays[SCRATCH], rig->scratch_size,   \
                                                      arrays[OUTPUT_POINTERS], options, arrays[STATUSES], 0);          \
    }

#define DEFINE_DEFAULT_CALLS(ours, theirs) DEFINE_CALLS(theirs, theirs, nvcompBatched##theirs##DecompressDefaultOpts)
FORMAT_PAIRS(DEFINE_DEFAULT_CALLS)

static nvcompBatchedGzipDecompressOpts_t lookahead_options(void)
{
    nvcompBatchedGzipDecompressOpts_t options = nvcompBatchedGzipDecompressDefaultOpts;
    options.algorithm = NVCOMP_GZIP_DECOMPRESS_ALGORITHM_LOOKAHEAD;
    options.backend = NVCOMP_DECOMPRESS_BACKEND_CUDA;
    return options;
}

DEFINE_CALLS(long_member, Gzip, lookahead_options())
static const struct calls long_member_calls = { THAW_FORMAT_GZIP, size_scratch_long_member, decode_long_member };

#define CALLS_ENTRY(ours, theirs) { THAW_FORMAT_##ours, size_scratch_##theirs, decode_##theirs },
static const struct calls all_calls[] = { FORMAT_PAIRS(CALLS_ENTRY) };

static void prepare(struct nvcomp_rig *rig)
{
    CUDA(cudaMemset(rig->arrays[OUTPUT], POISON, rig->frames->workload->spec.total));
    CUDA(cudaMemset(rig->arrays[STATUSES], POISON, rig->count * sizeof(nvcompStatus_t)));
    CUDA(cudaMemcpy(rig->arrays[INPUT], rig->frames->input, rig->frames->starts[rig->count], cudaMemcpyDefault));
    CUDA(cudaDeviceSynchronize());
}

static void fetch(struct nvcomp_rig *rig)
{
    nvcompStatus_t *statuses = allocate(rig->count, sizeof *statuses);
    CUDA(cudaMemcpy(statuses, rig->arrays[STATUSES], rig->count * sizeof *statuses, cudaMemcpyDefault));
    for (size_t i = 0; i < rig->count; i++)
        require(statuses[i] == nvcompSuccess, "nvCOMP decodes every frame");
    free(statuses);
    CUDA(cudaMemcpy(rig->frames->output, rig->arrays[OUTPUT], rig->frames->workload->spec.total, cudaMemcpyDefault));
}

static uint64_t run(struct rig *base)
{
    struct nvcomp_rig *rig = CONTAINER_OF(base, struct nvcomp_rig, rig);
    prepare(rig);
    uint64_t start = clock_now();
    require(rig->calls->decode(rig) == nvcompSuccess, "nvCOMP's call");
    CUDA(cudaDeviceSynchronize());
    uint64_t elapsed = clock_now() - start;
    fetch(rig);
    return elapsed;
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
    struct frame frame = workload_frame(rig->frames->workload, index);
    if (array == INPUT_POINTERS)
        return (uintptr_t)rig->arrays[INPUT] + rig->frames->starts[index];
    if (array == OUTPUT_POINTERS)
        return (uintptr_t)rig->arrays[OUTPUT] + frame.start;
    return array == INPUT_SIZES ? frame.compressed_size : array == ROOMS ? frame.size : 0;
}

static const struct calls *calls_for(const struct frames *frames)
{
    const struct workload *workload = frames->workload;
    if (workload->frame_count == 1 && format_by_magic(frames->input, workload->compressed_size) == THAW_FORMAT_GZIP)
        return &long_member_calls;
    for (size_t i = 0; i < COUNT_OF(all_calls); i++)
        if (all_calls[i].format == workload->spec.format->id)
            return &all_calls[i];
    return NULL;
}

struct rig *nvcomp_rig_open(const struct frames *frames)
{
    const struct workload_spec *spec = &frames->workload->spec;
    const struct calls *calls = calls_for(frames);
    if (!calls)
        return NULL;
    struct nvcomp_rig *rig = allocate(1, sizeof *rig);
    *rig = (struct nvcomp_rig){ { run, close_rig }, frames, calls, .count = frames->workload->frame_count };
    for (size_t i = 0; i < rig->count; i++)
        rig->largest_frame = max_u64(rig->largest_frame, workload_frame(frames->workload, i).size);
    require(calls->size_scratch(rig) == nvcompSuccess, "nvCOMP's scratch size");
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
