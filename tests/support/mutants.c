#include "tests/support/mutants.h"

#include "daemon/cpu/decoder.h"
#include "tests/support/check.h"
#include "tests/support/deflate_streams.h"
#include "tests/support/frames.h"

#include <lz4.h>
#include <lz4frame.h>
#include <lz4hc.h>
#include <snappy-c.h>
#include <zstd.h>

#define FRAME_ROOM (2 * (size_t)MUTANT_ROOM)

static struct sample content_of(unsigned index)
{
    return sample_make(index % 2 ? SAMPLE_TEXT : (enum sample_kind)(index / 2 % SAMPLE_KINDS), 100 + 2 * index * index,
                       index);
}

/* Few have a checksum or a content size, which would catch most damage before the bytes could be compared. */
static struct sample zstd_original(const struct subject *subject, unsigned index, const struct sample *dictionary)
{
    (void)subject;
    if (index % 5 == 1) {
        struct built_frame frame =
            frame_at_random((struct frame_header){ .window_log = index % 2 ? 30 : 20 }, 3, 8, index);
        free(frame.plain.data);
        return frame.bytes;
    }
    struct sample plain = content_of(index);
    struct sample frame = sample_compress(plain, (struct sample_format){ .level = 1 + (int)index % 19,
                                                                         .checksum = index % 7 == 0,
                                                                         .no_content_size = index % 4,
                                                                         .flush_every = index % 3 ? 0 : 700,
                                                                         .dictionary = dictionary });
    free(plain.data);
    return frame;
}

static bool zstd_reference(const struct subject *subject, struct sample input, const struct sample *dictionary,
                           struct sample *plain)
{
    (void)subject;
    ZSTD_DCtx *context = ZSTD_createDCtx();
    plain->size = ZSTD_decompress_usingDict(context, plain->data, plain->size, input.data, input.size,
                                            dictionary ? dictionary->data : NULL, dictionary ? dictionary->size : 0);
    ZSTD_freeDCtx(context);
    return !ZSTD_isError(plain->size);
}

static struct sample lz4_frame_original(const struct subject *subject, unsigned index, const struct sample *dictionary)
{
    (void)subject, (void)dictionary;
    struct sample plain = content_of(index), frame = { zeroed(FRAME_ROOM, 1), 0 };
    LZ4F_preferences_t preferences = { .frameInfo = { .blockMode = index % 2 ? LZ4F_blockLinked : LZ4F_blockIndependent,
                                                      .contentChecksumFlag = index % 7 == 0,
                                                      .blockChecksumFlag = index % 11 == 0,
                                                      .contentSize = index % 4 ? 0 : plain.size },
                                       .compressionLevel = (int)index % 12,
                                       .autoFlush = 1 };
    LZ4F_cctx *context = NULL;
    LZ4F_createCompressionContext(&context, LZ4F_VERSION);
    frame.size = LZ4F_compressBegin(context, frame.data, FRAME_ROOM, &preferences);
    for (size_t at = 0, step = index % 3 ? plain.size : 700; at < plain.size; at += step)
        frame.size += LZ4F_compressUpdate(context, frame.data + frame.size, FRAME_ROOM - frame.size, plain.data + at,
                                          min_u64(step, plain.size - at), NULL);
    frame.size += LZ4F_compressEnd(context, frame.data + frame.size, FRAME_ROOM - frame.size, NULL);
    LZ4F_freeCompressionContext(context);
    free(plain.data);
    return frame;
}

static bool lz4_frame_reference(const struct subject *subject, struct sample input, const struct sample *dictionary,
                                struct sample *plain)
{
    (void)subject, (void)dictionary;
    LZ4F_dctx *context = NULL;
    size_t read = 0, written = 0, wanted = 0;
    LZ4F_createDecompressionContext(&context, LZ4F_VERSION);
    while (wanted == 0 && read < input.size) {
        size_t more_read = input.size - read, more_written = plain->size - written;
        wanted = LZ4F_decompress(context, plain->data + written, &more_written, input.data + read, &more_read, NULL);
        read += more_read;
        written += more_written;
    }
    LZ4F_freeDecompressionContext(context);
    plain->size = written;
    return wanted == 0;
}

static struct sample lz4_block_original(const struct subject *subject, unsigned index, const struct sample *dictionary)
{
    (void)subject;
    struct sample plain = content_of(index), block = { zeroed(FRAME_ROOM, 1), 0 };
    LZ4_streamHC_t *stream = LZ4_createStreamHC();
    LZ4_resetStreamHC_fast(stream, 1 + (int)index % 12);
    if (dictionary)
        LZ4_loadDictHC(stream, (const char *)dictionary->data, (int)dictionary->size);
    block.size = (size_t)LZ4_compress_HC_continue(stream, (const char *)plain.data, (char *)block.data, (int)plain.size,
                                                  FRAME_ROOM);
    LZ4_freeStreamHC(stream);
    free(plain.data);
    return block;
}

static bool lz4_block_reference(const struct subject *subject, struct sample input, const struct sample *dictionary,
                                struct sample *plain)
{
    (void)subject;
    int size = LZ4_decompress_safe_usingDict((const char *)input.data, (char *)plain->data, (int)input.size,
                                             (int)plain->size, dictionary ? (const char *)dictionary->data : NULL,
                                             dictionary ? (int)dictionary->size : 0);
    plain->size = (size_t)size;
    return size >= 0;
}

/* libsnappy has one way of compressing, and knows nothing of framing. */
static struct sample snappy_original(const struct subject *subject, unsigned index, const struct sample *dictionary)
{
    (void)dictionary;
    struct sample plain = content_of(index), frame = { zeroed(FRAME_ROOM, 1), 0 };
    const struct format *format = subject->format == THAW_FORMAT_SNAPPY ? &snappy_format : &snappy_framed_format;
    frame.size = format->encode(plain.data, plain.size, frame.data, FRAME_ROOM);
    free(plain.data);
    return frame;
}

static bool snappy_reference(const struct subject *subject, struct sample input, const struct sample *dictionary,
                             struct sample *plain)
{
    (void)subject, (void)dictionary;
    return snappy_uncompress((const char *)input.data, input.size, (char *)plain->data, &plain->size) == SNAPPY_OK;
}

static struct sample deflate_original(const struct subject *subject, unsigned index, const struct sample *dictionary)
{
    if (subject->format == THAW_FORMAT_DEFLATE && index % 5 == 1) {
        struct built_stream stream = stream_at_random(3, 25, index);
        free(stream.plain.data);
        return stream.bytes;
    }
    struct sample plain = content_of(index);
    struct sample frame = subject->format == THAW_FORMAT_GZIP && index % 4 == 1
                              ? bgzf_compress(plain, 1500)
                              : deflate_compress(plain, (struct deflate_coding){ .format = subject->format,
                                                                                 .level = (int)index % 10,
                                                                                 .strategy = (int)index / 3 % 5,
                                                                                 .memory_level = 1 + (int)index % 9,
                                                                                 .dictionary = dictionary });
    free(plain.data);
    return frame;
}

static bool zlib_reference(const struct subject *subject, struct sample input, const struct sample *dictionary,
                           struct sample *plain)
{
    return deflate_reference(subject->format, input, dictionary, plain);
}

/* The CPU engine's own walk over the chunks, around libsnappy. */
static bool snappy_framed_reference(const struct subject *subject, struct sample input, const struct sample *dictionary,
                                    struct sample *plain)
{
    (void)dictionary;
    struct cpu_workspace workspace = { .input = zeroed(CPU_INPUT_COPY, 1) };
    struct job job = { .input = input.data,
                       .input_size = input.size,
                       .output = plain->data,
                       .room = plain->size,
                       .max_window = MAX_WINDOW,
                       .format = (uint8_t)subject->format };
    assert_true(cpu_decode_snappy_framed(&workspace, &job, UINT32_MAX));
    if (job.state)
        job.state->release(job.state);
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        if (workspace.spares[i])
            workspace.spares[i]->release(workspace.spares[i]);
    free(workspace.input);
    plain->size = job.size;
    return job.status == THAW_OK;
}

const struct subject subjects[] = {
    { "zstd", THAW_FORMAT_ZSTD, true, zstd_original, zstd_reference, { THAW_E_LITERALS, THAW_E_BLOCK, THAW_E_WINDOW } },
    { "lz4", THAW_FORMAT_LZ4, false, lz4_frame_original, lz4_frame_reference, { THAW_E_OFFSET } },
    { "lz4-block", THAW_FORMAT_LZ4_BLOCK, true, lz4_block_original, lz4_block_reference, { THAW_E_OFFSET } },
    { "snappy", THAW_FORMAT_SNAPPY, false, snappy_original, snappy_reference, { 0 } },
    { "snappy-framed", THAW_FORMAT_SNAPPY_FRAMED, false, snappy_original, snappy_framed_reference, { 0 } },
    { "gzip", THAW_FORMAT_GZIP, false, deflate_original, zlib_reference, { 0 } },
    { "zlib", THAW_FORMAT_ZLIB, true, deflate_original, zlib_reference, { 0 } },
    { "deflate", THAW_FORMAT_DEFLATE, true, deflate_original, zlib_reference, { 0 } },
    { 0 },
};

static void damage(struct sample *frame, uint64_t *random)
{
    size_t reach = sample_random(random) % 3 ? frame->size : min_u64(frame->size, 64);
    size_t at = sample_random(random) % reach, from = sample_random(random) % frame->size;
    uint32_t kind = sample_random(random) % 16, value = sample_random(random);
    if (kind < 8)
        frame->data[at] ^= 1 << kind;
    else if (kind < 12)
        frame->data[at] = (uint8_t)value;
    else if (kind < 14)
        frame->data[at] = kind % 2 ? 0xFF : 0;
    else if (kind < 15)
        memmove(frame->data + at, frame->data + from, min_u64(value % 32, frame->size - max_u64(at, from)));
    else
        frame->size = at + 1;
}

void mutate(struct sample *frame, uint64_t seed)
{
    for (uint32_t times = 1 + sample_random(&seed) % 5 / 2; times > 0; times--)
        damage(frame, &seed);
}
