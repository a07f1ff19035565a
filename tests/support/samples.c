#include "tests/support/samples.h"

#include "lib/base/bytes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zdict.h>
#include <zstd.h>

static void *allocated(void *memory)
{
    if (!memory)
        abort();
    return memory;
}

static size_t checked(size_t result)
{
    if (ZSTD_isError(result)) {
        fprintf(stderr, "libzstd: %s\n", ZSTD_getErrorName(result));
        abort();
    }
    return result;
}

uint32_t sample_random(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((*state ^ *state >> 29) >> 24);
}

/* Words come from one vocabulary whatever the seed, so that a dictionary helps with any text. */
static void fill_text(uint8_t *bytes, size_t size, uint64_t *state)
{
    for (size_t at = 0; at < size;) {
        uint32_t rarity = sample_random(state) % 13;
        uint64_t word = sample_random(state) % (2u << rarity);
        for (uint32_t letters = 2 + sample_random(&word) % 8; letters > 0 && at < size; letters--)
            bytes[at++] = (uint8_t)('a' + min_u64(sample_random(&word) % 26, sample_random(&word) % 26));
        if (at < size)
            bytes[at++] = sample_random(state) % 12 ? ' ' : '\n';
    }
}

static void fill_runs(uint8_t *bytes, size_t size, uint64_t *state)
{
    for (size_t at = 0; at < size;) {
        size_t period = sample_random(state) % 2 ? 1 : 1 + sample_random(state) % 40;
        size_t length = 1 + sample_random(state) % (sample_random(state) % 16 ? 400 : 300000);
        for (size_t i = 0; i < length && at < size; i++, at++)
            bytes[at] = i < period ? (uint8_t)sample_random(state) : bytes[at - period];
    }
}

static void fill(enum sample_kind kind, uint8_t *bytes, size_t size, uint64_t *state)
{
    if (kind == SAMPLE_TEXT) {
        fill_text(bytes, size, state);
    } else if (kind == SAMPLE_RUNS) {
        fill_runs(bytes, size, state);
    } else {
        uint32_t first = sample_random(state);
        for (size_t i = 0; i < size; i++) {
            uint32_t random = sample_random(state);
            if (kind == SAMPLE_SKEWED)
                bytes[i] = (uint8_t)(__builtin_ctz(random | 0x8000) * 16 + (random >> 28));
            else
                bytes[i] = (uint8_t)(kind == SAMPLE_RANDOM ? random : (first + i / 4) >> (i % 4 * 8));
        }
    }
}

struct sample sample_make(enum sample_kind kind, size_t size, uint64_t seed)
{
    struct sample sample = { allocated(calloc(size + 1, 1)), size };
    for (size_t at = 0, length = size; at < size; at += length) {
        enum sample_kind stretch = kind;
        if (kind == SAMPLE_MIXED) {
            stretch = (enum sample_kind)(sample_random(&seed) % SAMPLE_MIXED);
            length = min_u64(size - at, 1 + sample_random(&seed) % 40000);
        }
        fill(stretch, sample.data + at, length, &seed);
    }
    return sample;
}

void sample_append(struct sample *sample, const void *bytes, size_t size)
{
    sample->data = allocated(realloc(sample->data, sample->size + size + 1));
    memcpy(sample->data + sample->size, bytes, size);
    sample->size += size;
}

struct sample sample_compress(struct sample plain, struct sample_format format)
{
    ZSTD_CCtx *context = allocated(ZSTD_createCCtx());
    checked(ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, format.level));
    checked(ZSTD_CCtx_setParameter(context, ZSTD_c_windowLog, format.window_log));
    checked(ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, format.checksum));
    checked(ZSTD_CCtx_setParameter(context, ZSTD_c_contentSizeFlag, !format.no_content_size));
    checked(ZSTD_CCtx_setPledgedSrcSize(context, plain.size));
    if (format.dictionary)
        checked(ZSTD_CCtx_loadDictionary(context, format.dictionary->data, format.dictionary->size));

    size_t step = format.flush_every ? format.flush_every : plain.size + 1;
    ZSTD_outBuffer out = { .size = ZSTD_compressBound(plain.size) + 8 * (plain.size / min_u64(step, KIB) + 8) };
    out.dst = allocated(malloc(out.size));
    ZSTD_inBuffer in = { .src = plain.data };
    do {
        in.size = min_u64(plain.size, in.size + step);
        ZSTD_EndDirective directive = in.size == plain.size ? ZSTD_e_end : ZSTD_e_flush;
        while (checked(ZSTD_compressStream2(context, &out, &in, directive)) > 0)
            continue;
    } while (in.size < plain.size);
    ZSTD_freeCCtx(context);
    return (struct sample){ out.dst, out.pos };
}

struct sample sample_dictionary(size_t size, uint64_t seed)
{
    enum {
        RECORDS = 500,
        RECORD_SIZE = 400
    };
    size_t sizes[RECORDS];
    for (size_t i = 0; i < RECORDS; i++)
        sizes[i] = RECORD_SIZE;
    struct sample records = sample_make(SAMPLE_TEXT, (size_t)RECORDS * RECORD_SIZE, seed);
    struct sample dictionary = { allocated(malloc(size)), 0 };
    dictionary.size = checked(ZDICT_trainFromBuffer(dictionary.data, size, records.data, sizes, RECORDS));
    free(records.data);
    return dictionary;
}
