#include "lib/cli/thawctl/workload.h"

#include "lib/common/bytes.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <zdict.h>
#include <zstd.h>

#define SAMPLE_BYTES_PER_DICTIONARY_BYTE 100 /* as zdict.h advises */
#define LONGEST_SAMPLE (128 * KIB)

static const char no_memory[] = "out of memory";

struct compression {
    struct workload *workload;
    atomic_size_t next_slot;
    _Atomic(const char *) error;
};

unsigned core_count(void)
{
    cpu_set_t set;
    return sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) : CPU_SETSIZE;
}

/* Only frames that differ are compressed, each into a slot: those of the first period, and the last one. */
static size_t slot_of_frame(const struct workload *workload, size_t index)
{
    return index == workload->frame_count - 1 ? workload->slot_count - 1 : index % workload->period;
}

static size_t frame_of_slot(const struct workload *workload, size_t slot)
{
    return slot == workload->slot_count - 1 ? workload->frame_count - 1 : slot;
}

static const uint8_t *plain_frame(const struct workload *workload, size_t index, size_t *size)
{
    uint64_t start = index * workload->spec.frame_size;
    *size = min_u64(workload->spec.frame_size, workload->spec.total - start);
    return workload->plain + start % workload->source_size;
}

struct frame workload_frame(const struct workload *workload, size_t index)
{
    size_t slot = slot_of_frame(workload, index);
    struct frame frame = {
        .compressed = workload->slots + slot * workload->slot_size,
        .compressed_size = workload->slot_sizes[slot],
    };
    frame.plain = plain_frame(workload, index, &frame.size);
    return frame;
}

void workload_poison(const struct workload *workload, size_t index, uint8_t *output)
{
    size_t size, done = 0;
    const uint8_t *plain = plain_frame(workload, index, &size);
    for (uint64_t word; done + sizeof(word) <= size; done += sizeof(word)) {
        memcpy(&word, plain + done, sizeof(word));
        word = ~word;
        memcpy(output + done, &word, sizeof(word));
    }
    for (; done < size; done++)
        output[done] = ~plain[done];
}

bool workload_verify(const struct workload *workload, size_t index, const uint8_t *output)
{
    size_t size;
    const uint8_t *plain = plain_frame(workload, index, &size);
    return memcmp(plain, output, size) == 0;
}

/* Far enough that a frame which starts anywhere in the source lies in one piece. */
static const char *repeat_source(struct workload *workload, const void *source)
{
    size_t size = min_u64(workload->spec.total, workload->source_size + workload->spec.frame_size);
    workload->plain = malloc(size);
    if (!workload->plain)
        return no_memory;
    memcpy(workload->plain, source, workload->source_size);
    for (size_t done = workload->source_size; done < size; done *= 2)
        memcpy(workload->plain + done, workload->plain, min_u64(done, size - done));
    return NULL;
}

/* The samples are frames, or parts of long ones, from all over the source. */
static const char *train_dictionary(struct workload *workload)
{
    size_t capacity = workload->spec.dictionary_size;
    size_t sample_size = min_u64(min_u64(workload->spec.frame_size, LONGEST_SAMPLE), workload->source_size);
    size_t available = workload->source_size / sample_size;
    size_t count = min_u64(available, divide_up(capacity * SAMPLE_BYTES_PER_DICTIONARY_BYTE, sample_size));
    uint8_t *samples = malloc(count * sample_size);
    size_t *sizes = malloc(count * sizeof(*sizes));
    workload->dictionary = malloc(capacity);

    const char *error = no_memory;
    if (samples && sizes && workload->dictionary) {
        for (size_t i = 0; i < count; i++) {
            memcpy(samples + i * sample_size, workload->plain + i * available / count * sample_size, sample_size);
            sizes[i] = sample_size;
        }
        workload->dictionary_size = ZDICT_trainFromBuffer(workload->dictionary, capacity, samples, sizes, count);
        error = ZDICT_isError(workload->dictionary_size) ? "too few frames to train such a dictionary on" : NULL;
    }
    free(samples);
    free(sizes);
    return error;
}

static size_t configure(ZSTD_CCtx *context, const struct workload *workload)
{
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, workload->spec.level);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, workload->spec.checksum);
    if (workload->frame_count == 1) /* a libzstd without threads refuses this, and is merely slower */
        ZSTD_CCtx_setParameter(context, ZSTD_c_nbWorkers, (int)core_count());
    return ZSTD_CCtx_loadDictionary(context, workload->dictionary, workload->dictionary_size);
}

static void *compress_slots(void *argument)
{
    struct compression *compression = argument;
    struct workload *workload = compression->workload;
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (!context) {
        compression->error = no_memory;
        return NULL;
    }
    size_t result = configure(context, workload);
    for (size_t slot; !ZSTD_isError(result) && (slot = compression->next_slot++) < workload->slot_count;) {
        size_t size;
        const uint8_t *plain = plain_frame(workload, frame_of_slot(workload, slot), &size);
        result =
            ZSTD_compress2(context, workload->slots + slot * workload->slot_size, workload->slot_size, plain, size);
        workload->slot_sizes[slot] = result;
    }
    if (ZSTD_isError(result))
        compression->error = ZSTD_getErrorName(result);
    ZSTD_freeCCtx(context);
    return NULL;
}

static const char *compress_frames(struct workload *workload)
{
    workload->slots = malloc(workload->slot_count * workload->slot_size);
    workload->slot_sizes = calloc(workload->slot_count, sizeof(*workload->slot_sizes));
    if (!workload->slots || !workload->slot_sizes)
        return no_memory;

    struct compression compression = { .workload = workload };
    pthread_t others[CPU_SETSIZE];
    size_t wanted = min_u64(core_count(), workload->slot_count) - 1, started = 0;
    while (started < wanted && pthread_create(&others[started], NULL, compress_slots, &compression) == 0)
        started++;
    compress_slots(&compression);
    while (started)
        pthread_join(others[--started], NULL);

    for (size_t i = 0; i < workload->frame_count; i++)
        workload->compressed_size += workload->slot_sizes[slot_of_frame(workload, i)];
    return compression.error;
}

static uint64_t greatest_common_divisor(uint64_t a, uint64_t b)
{
    return b ? greatest_common_divisor(b, a % b) : a;
}

const char *workload_make(struct workload *workload, const struct workload_spec *spec, const void *source,
                          size_t source_size)
{
    *workload = (struct workload){ .spec = *spec, .source_size = min_u64(source_size, spec->total) };
    if (!workload->source_size || !spec->frame_size)
        return "there is nothing to compress";
    workload->spec.frame_size = min_u64(spec->frame_size, spec->total);
    workload->frame_count = divide_up(spec->total, workload->spec.frame_size);
    workload->period =
        workload->source_size / greatest_common_divisor(workload->source_size, workload->spec.frame_size);
    workload->slot_count = min_u64(workload->period + 1, workload->frame_count);
    workload->slot_size = ZSTD_compressBound(workload->spec.frame_size);

    const char *error = repeat_source(workload, source);
    if (!error && spec->dictionary_size)
        error = train_dictionary(workload);
    return error ? error : compress_frames(workload);
}

void workload_release(struct workload *workload)
{
    free(workload->dictionary);
    free(workload->plain);
    free(workload->slots);
    free(workload->slot_sizes);
}
