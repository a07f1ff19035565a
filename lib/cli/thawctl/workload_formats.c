#include "lib/cli/thawctl/workload_formats.h"

#include "lib/base/bytes.h"
#include "lib/framing/formats.h"

#include <libdeflate.h>
#include <lz4.h>
#include <lz4frame.h>
#include <lz4hc.h>
#include <sched.h>
#include <snappy-c.h>
#include <string.h>
#include <xxhash.h>
#include <zstd.h>

#define LZ4_PIECE_SIZE (4 * MIB)
#define LZ4_STORED_BLOCK 0x80000000u
#define BGZF_PIECE_SIZE 0xFF00 /* as bgzip cuts, so that a member which does not shrink still fits 64 KiB */
#define ZSTD_LEAST_LEVEL (-ZSTD_BLOCKSIZE_MAX)
#define ZSTD_MOST_LEVEL 22

static size_t put_le(uint8_t *bytes, uint32_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(value >> (8 * i));
    return size;
}

static void zstd_close_encoder(void *state)
{
    ZSTD_freeCCtx(state);
}

static void *zstd_open_encoder(const struct workload_spec *spec)
{
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (!context)
        return NULL;
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, spec->level);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, spec->checksum);
    if (spec->total <= spec->frame_size) /* a libzstd without threads refuses this, and is merely slower */
        ZSTD_CCtx_setParameter(context, ZSTD_c_nbWorkers, (int)core_count());
    if (!ZSTD_isError(ZSTD_CCtx_loadDictionary(context, spec->dictionary, spec->trained_size)))
        return context;
    zstd_close_encoder(context);
    return NULL;
}

static size_t zstd_encode(void *state, const struct coding *coding)
{
    size_t size = ZSTD_compress2(state, coding->output, coding->room, coding->input, coding->input_size);
    return ZSTD_isError(size) ? CODING_FAILED : size;
}

static void zstd_close_decoder(void *state)
{
    ZSTD_freeDCtx(state);
}

/* The context prepares the dictionary once, for all its frames. */
static void *zstd_open_decoder(const struct workload_spec *spec)
{
    ZSTD_DCtx *context = ZSTD_createDCtx();
    if (!context || !ZSTD_isError(ZSTD_DCtx_loadDictionary(context, spec->dictionary, spec->trained_size)))
        return context;
    zstd_close_decoder(context);
    return NULL;
}

static size_t zstd_decode(void *state, const struct coding *coding)
{
    size_t size = ZSTD_decompressDCtx(state, coding->output, coding->room, coding->input, coding->input_size);
    return ZSTD_isError(size) ? CODING_FAILED : size;
}

static size_t lz4_block_encode(void *state, const struct coding *coding)
{
    (void)state;
    if (coding->input_size > LZ4_MAX_INPUT_SIZE)
        return CODING_FAILED;
    const char *input = (const char *)coding->input;
    char *output = (char *)coding->output;
    int level = coding->spec->level, size = (int)coding->input_size, room = LZ4_compressBound(size);
    size = level < LZ4HC_CLEVEL_MIN ? LZ4_compress_default(input, output, size, room)
                                    : LZ4_compress_HC(input, output, size, room, level);
    return size > 0 ? (size_t)size : CODING_FAILED;
}

static size_t lz4_block_decode(void *state, const struct coding *coding)
{
    (void)state;
    int size = LZ4_decompress_safe((const char *)coding->input, (char *)coding->output,
                                   (int)min_u64(coding->input_size, INT32_MAX), (int)min_u64(coding->room, INT32_MAX));
    return size >= 0 ? (size_t)size : CODING_FAILED;
}

/* The header is that of the lz4 command by default: independent blocks of 4 MiB, and no content size. */
static size_t lz4_begin(const struct coding *coding)
{
    LZ4F_preferences_t preferences = { .frameInfo = { .blockSizeID = LZ4F_max4MB,
                                                      .blockMode = LZ4F_blockIndependent,
                                                      .contentChecksumFlag = coding->spec->checksum } };
    LZ4F_cctx *context;
    if (LZ4F_isError(LZ4F_createCompressionContext(&context, LZ4F_VERSION)))
        return CODING_FAILED;
    size_t size = LZ4F_compressBegin(context, coding->output, coding->room, &preferences);
    LZ4F_freeCompressionContext(context);
    return LZ4F_isError(size) ? CODING_FAILED : size;
}

static size_t lz4_encode_piece(void *state, const struct coding *coding)
{
    struct coding block = *coding;
    block.output += 4;
    size_t size = lz4_block_encode(state, &block);
    if (size < coding->input_size)
        return put_le(coding->output, (uint32_t)size, 4) + size;
    memcpy(block.output, coding->input, coding->input_size);
    return put_le(coding->output, (uint32_t)coding->input_size | LZ4_STORED_BLOCK, 4) + coding->input_size;
}

static size_t lz4_end(const struct coding *coding)
{
    size_t size = put_le(coding->output, 0, 4);
    if (coding->spec->checksum)
        size += put_le(coding->output + size, XXH32(coding->input, coding->input_size, 0), 4);
    return size;
}

static void *lz4_open_decoder(const struct workload_spec *spec)
{
    (void)spec;
    LZ4F_dctx *context;
    return LZ4F_isError(LZ4F_createDecompressionContext(&context, LZ4F_VERSION)) ? NULL : context;
}

static void lz4_close_decoder(void *state)
{
    LZ4F_freeDecompressionContext(state);
}

static size_t lz4_decode(void *state, const struct coding *coding)
{
    const LZ4F_decompressOptions_t options = { .stableDst = 1 };
    size_t written = 0;
    for (size_t read = 0; read < coding->input_size;) {
        size_t taken = coding->input_size - read, given = coding->room - written;
        if (LZ4F_decompress(state, coding->output + written, &given, coding->input + read, &taken, &options) != 0)
            return CODING_FAILED;
        read += taken;
        written += given;
    }
    return written;
}

static size_t snappy_encode(void *state, const struct coding *coding)
{
    (void)state;
    size_t size = coding->room;
    bool succeeded =
        coding->input_size <= UINT32_MAX &&
        snappy_compress((const char *)coding->input, coding->input_size, (char *)coding->output, &size) == SNAPPY_OK;
    return succeeded ? size : CODING_FAILED;
}

static size_t snappy_decode(void *state, const struct coding *coding)
{
    (void)state;
    size_t size = coding->room;
    snappy_status status =
        snappy_uncompress((const char *)coding->input, coding->input_size, (char *)coding->output, &size);
    return status == SNAPPY_OK ? size : CODING_FAILED;
}

static const char *deflate_version(void)
{
    return LIBDEFLATE_VERSION_STRING;
}

static void *deflate_open_encoder(const struct workload_spec *spec)
{
    return libdeflate_alloc_compressor(spec->level);
}

static void deflate_close_encoder(void *state)
{
    libdeflate_free_compressor(state);
}

static size_t deflate_encode(void *state, const struct coding *coding)
{
    enum thaw_format id = coding->spec->format->id;
    size_t size = (id == THAW_FORMAT_GZIP   ? libdeflate_gzip_compress
                   : id == THAW_FORMAT_ZLIB ? libdeflate_zlib_compress
                                            : libdeflate_deflate_compress)(state, coding->input, coding->input_size,
                                                                           coding->output, coding->room);
    return size ? size : CODING_FAILED;
}

/* The empty member that ends a BGZF file. All members begin alike, up to their size less one. */
static const uint8_t bgzf_last_member[28] = { 0x1F, 0x8B, 8, 4, 0, 0, 0, 0, 0, 0xFF, 6, 0, 'B', 'C', 2, 0, 27, 0, 3 };

enum {
    BGZF_SIZE_AT = 16,
    BGZF_HEADER_SIZE = 18,
    GZIP_HEADER_SIZE = 10
};

static size_t bgzf_encode_piece(void *state, const struct coding *coding)
{
    const size_t extra = BGZF_HEADER_SIZE - GZIP_HEADER_SIZE;
    size_t size = libdeflate_gzip_compress(state, coding->input, coding->input_size, coding->output + extra,
                                           min_u64(coding->room, 64 * KIB) - extra);
    memcpy(coding->output, bgzf_last_member, BGZF_SIZE_AT);
    put_le(coding->output + BGZF_SIZE_AT, (uint32_t)(extra + size - 1), 2);
    return size ? extra + size : CODING_FAILED;
}

static size_t bgzf_end(const struct coding *coding)
{
    memcpy(coding->output, bgzf_last_member, sizeof bgzf_last_member);
    return sizeof bgzf_last_member;
}

static void *deflate_open_decoder(const struct workload_spec *spec)
{
    (void)spec;
    return libdeflate_alloc_decompressor();
}

static void deflate_close_decoder(void *state)
{
    libdeflate_free_decompressor(state);
}

static size_t deflate_decode(void *state, const struct coding *coding)
{
    enum thaw_format id = coding->spec->format->id;
    size_t written = 0;
    for (size_t read = 0, taken, given; read < coding->input_size; read += taken, written += given)
        if ((id == THAW_FORMAT_GZIP   ? libdeflate_gzip_decompress_ex
             : id == THAW_FORMAT_ZLIB ? libdeflate_zlib_decompress_ex
                                      : libdeflate_deflate_decompress_ex)(
                state, coding->input + read, coding->input_size - read, coding->output + written,
                coding->room - written, &taken, &given) != LIBDEFLATE_SUCCESS)
            return CODING_FAILED;
    return written;
}

static const struct library libzstd = { "libzstd", ZSTD_versionString, ZSTD_LEAST_LEVEL, 3, ZSTD_MOST_LEVEL },
                            liblz4 = { "liblz4", LZ4_versionString, 1, 1, LZ4HC_CLEVEL_MAX },
                            libsnappy = { "libsnappy", NULL, 1, 1, 1 },
                            libdeflate = { "libdeflate", deflate_version, 1, 6, 12 };

#define DEFLATE_CODERS(encode)                                                                                         \
    .encoder = { deflate_open_encoder, deflate_close_encoder, encode },                                                \
    .decoder = { deflate_open_decoder, deflate_close_decoder, deflate_decode }

static const struct workload_format known_formats[] = {
    { "zstd", &libzstd, THAW_FORMAT_ZSTD, CHECKSUMS_OPTIONAL,
      .encoder = { zstd_open_encoder, zstd_close_encoder, zstd_encode },
      .decoder = { zstd_open_decoder, zstd_close_decoder, zstd_decode } },
    { "lz4", &liblz4, THAW_FORMAT_LZ4, CHECKSUMS_OPTIONAL, .encoder.code = lz4_encode_piece,
      .decoder = { lz4_open_decoder, lz4_close_decoder, lz4_decode }, .piece_size = LZ4_PIECE_SIZE,
      .piece_format = "lz4-block", .begin = lz4_begin, .end = lz4_end },
    { "lz4-block", &liblz4, THAW_FORMAT_LZ4_BLOCK, .encoder.code = lz4_block_encode, .decoder.code = lz4_block_decode },
    { "snappy", &libsnappy, THAW_FORMAT_SNAPPY, .encoder.code = snappy_encode, .decoder.code = snappy_decode },
    { "deflate", &libdeflate, THAW_FORMAT_DEFLATE, DEFLATE_CODERS(deflate_encode) },
    { "zlib", &libdeflate, THAW_FORMAT_ZLIB, CHECKSUMS_ALWAYS, DEFLATE_CODERS(deflate_encode) },
    { "gzip", &libdeflate, THAW_FORMAT_GZIP, CHECKSUMS_ALWAYS, DEFLATE_CODERS(deflate_encode) },
    { "bgzf", &libdeflate, THAW_FORMAT_GZIP, CHECKSUMS_ALWAYS, DEFLATE_CODERS(bgzf_encode_piece),
      .piece_size = BGZF_PIECE_SIZE, .piece_format = "deflate", .end = bgzf_end },
};

const struct workload_format *workload_format_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(known_formats); i++)
        if (strcmp(known_formats[i].name, name) == 0)
            return &known_formats[i];
    static struct workload_format without_library[FORMAT_NUMBERS];
    uint32_t id;
    if (!format_named(name, &id))
        return NULL;
    without_library[id] = (struct workload_format){ format_name(id), .id = id };
    return &without_library[id];
}

bool coder_open(const struct coder *coder, const struct workload_spec *spec, void **state)
{
    *state = coder->open ? coder->open(spec) : NULL;
    return *state || !coder->open;
}

void coder_close(const struct coder *coder, void *state)
{
    if (state)
        coder->close(state);
}

unsigned core_count(void)
{
    cpu_set_t set;
    return sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) : CPU_SETSIZE;
}
