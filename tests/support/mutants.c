#include "tests/support/mutants.h"

#include "tests/support/check.h"
#include "tests/support/deflate_streams.h"
#include "tests/support/frames.h"
#include "tests/support/token_streams.h"

#include <zstd.h>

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

static bool zstd_reference(enum thaw_format format, struct sample input, const struct sample *dictionary,
                           struct sample *plain)
{
    (void)format;
    ZSTD_DCtx *context = ZSTD_createDCtx();
    plain->size = ZSTD_decompress_usingDict(context, plain->data, plain->size, input.data, input.size,
                                            dictionary ? dictionary->data : NULL, dictionary ? dictionary->size : 0);
    ZSTD_freeDCtx(context);
    return !ZSTD_isError(plain->size);
}

static struct sample token_original(const struct subject *subject, unsigned index, const struct sample *dictionary)
{
    struct sample plain = content_of(index);
    unsigned flags = (index % 2 ? 0 : LZ4_INDEPENDENT) | (index % 7 ? 0 : LZ4_WITH_CHECKSUM) |
                     (index % 11 ? 0 : LZ4_WITH_BLOCK_CHECKSUMS) | (index % 4 ? 0 : LZ4_WITH_SIZE);
    struct sample frame = token_compress(plain, (struct token_coding){ .format = subject->format,
                                                                       .flags = flags,
                                                                       .flush_every = index % 3 ? 0 : 700,
                                                                       .high_compression = index % 4 == 1,
                                                                       .dictionary = dictionary });
    free(plain.data);
    return frame;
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

const struct subject subjects[] = {
    { "zstd", THAW_FORMAT_ZSTD, true, zstd_original, zstd_reference, { THAW_E_LITERALS, THAW_E_BLOCK, THAW_E_WINDOW } },
    { "lz4", THAW_FORMAT_LZ4, true, token_original, token_reference, { THAW_E_OFFSET, THAW_E_SEQUENCES } },
    { "lz4-block", THAW_FORMAT_LZ4_BLOCK, true, token_original, token_reference, { THAW_E_OFFSET, THAW_E_TRUNCATED } },
    { "snappy", THAW_FORMAT_SNAPPY, false, token_original, token_reference, { 0 } },
    { "snappy-framed", THAW_FORMAT_SNAPPY_FRAMED, false, token_original, token_reference, { 0 } },
    { "gzip", THAW_FORMAT_GZIP, false, deflate_original, deflate_reference, { 0 } },
    { "zlib", THAW_FORMAT_ZLIB, true, deflate_original, deflate_reference, { 0 } },
    { "deflate", THAW_FORMAT_DEFLATE, true, deflate_original, deflate_reference, { 0 } },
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
