#include "lib/framing/formats.h"

#include "lib/base/bytes.h"
#include "lib/framing/chunk_headers.h"
#include "lib/framing/gzip_headers.h"
#include "lib/framing/jvm_headers.h"
#include "lib/framing/lz4_headers.h"
#include "lib/framing/mozlz4_headers.h"
#include "lib/framing/openzl_headers.h"
#include "lib/framing/snappy_headers.h"
#include "lib/framing/token_frames.h"
#include "lib/framing/zip_headers.h"
#include "lib/framing/zlib_headers.h"
#include "lib/framing/zstd_headers.h"

#include <string.h>
#include <strings.h>

enum {
    MOST_SUFFIXES = 5
};

#define TOKEN_MEASURE(name, format)                                                                                    \
    static enum thaw_status name(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind)    \
    {                                                                                                                  \
        return token_measure(format, bytes, size, decoded, kind);                                                      \
    }

TOKEN_MEASURE(lz4_measure, THAW_FORMAT_LZ4)
TOKEN_MEASURE(lz4_block_measure, THAW_FORMAT_LZ4_BLOCK)
TOKEN_MEASURE(lz4_sized_measure, THAW_FORMAT_LZ4_SIZED)
TOKEN_MEASURE(snappy_measure, THAW_FORMAT_SNAPPY)
TOKEN_MEASURE(snappy_framed_measure, THAW_FORMAT_SNAPPY_FRAMED)
TOKEN_MEASURE(snappy_java_measure, THAW_FORMAT_SNAPPY_JAVA)
TOKEN_MEASURE(hadoop_snappy_measure, THAW_FORMAT_HADOOP_SNAPPY)
TOKEN_MEASURE(hadoop_lz4_measure, THAW_FORMAT_HADOOP_LZ4)
TOKEN_MEASURE(lz4_java_measure, THAW_FORMAT_LZ4_JAVA)
TOKEN_MEASURE(mozlz4_measure, THAW_FORMAT_MOZLZ4)

static const struct framing {
    const char *name;
    /* Whether the bytes begin with its magic number, or with as much of it as they hold. NULL if it has none. */
    bool (*recognises)(const uint8_t *bytes, uint64_t size);
    size_t shortest_magic; /* fewer bytes than this are too likely to be something else */
    /* NULL if its headers say nothing of the size. */
    enum thaw_status (*measure)(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind);
    struct suffix suffixes[MOST_SUFFIXES];
    /* For a format that is found by its suffix: whether a file can begin, and perhaps end, with these bytes. */
    bool (*may_begin)(const uint8_t *bytes, uint64_t size, bool ends);
} framings[FORMAT_NUMBERS] = {
    /* clang-format off */
    [THAW_FORMAT_AUTO] = { .name = "auto" },
    [THAW_FORMAT_ZSTD] = { "zstd", zstd_recognises, 4, zstd_measure,
                           .suffixes = { { ".zst", "" }, { ".zstd", "" }, { ".tzst", ".tar" } } },
    [THAW_FORMAT_OPENZL] = { "openzl", openzl_recognises, 4, openzl_measure, .suffixes = { { ".zl", "" } } },
    [THAW_FORMAT_LZ4] = { "lz4", lz4_recognises, 4, lz4_measure,
                          .suffixes = { { ".lz4", "" }, { ".tlz4", ".tar" } } },
    [THAW_FORMAT_LZ4_BLOCK] = { "lz4-block", .measure = lz4_block_measure },
    [THAW_FORMAT_SNAPPY] = { "snappy", .measure = snappy_measure },
    [THAW_FORMAT_SNAPPY_FRAMED] = { "snappy-framed", snappy_recognises, 4, snappy_framed_measure,
                                    .suffixes = { { ".sz", "" }, { ".snappy", "" } } },
    [THAW_FORMAT_GZIP] = { "gzip", gzip_recognises, GZIP_MAGIC_BYTES, gzip_measure,
                           .suffixes = { { ".gz", "" }, { ".bgz", "" }, { ".z", "" },
                                         { ".tgz", ".tar" }, { ".taz", ".tar" } } },
    [THAW_FORMAT_ZLIB] = { "zlib", .suffixes = { { ".zz", "" }, { ".zlib", "" }, { ".deflate", "" } },
                           zlib_may_begin }, /* Hadoop's .deflate is zlib */
    [THAW_FORMAT_DEFLATE] = { "deflate", .suffixes = { { ".deflate", "" } }, deflate_may_begin },
    [THAW_FORMAT_BLOSC] = { "blosc", .measure = blosc_measure },
    [THAW_FORMAT_LZ4_SIZED] = { "lz4-sized", .measure = lz4_sized_measure },
    [THAW_FORMAT_HDF5_LZ4] = { "hdf5-lz4", .measure = hdf5_lz4_measure },
    [THAW_FORMAT_HDF5_BITSHUFFLE] = { "hdf5-bitshuffle", .measure = hdf5_bitshuffle_measure },

    [THAW_FORMAT_SNAPPY_JAVA] = { "snappy-java", snappy_java_recognises, 4, snappy_java_measure,
                                  .suffixes = { { ".snappy", "" } } },
    [THAW_FORMAT_HADOOP_SNAPPY] = { "hadoop-snappy", .measure = hadoop_snappy_measure,
                                    .suffixes = { { ".snappy", "" } }, hadoop_snappy_may_begin },
    [THAW_FORMAT_HADOOP_LZ4] = { "hadoop-lz4", .measure = hadoop_lz4_measure, .suffixes = { { ".lz4", "" } },
                                 hadoop_lz4_may_begin },
    [THAW_FORMAT_LZ4_JAVA] = { "lz4-java", lz4_java_recognises, 8, lz4_java_measure,
                               .suffixes = { { ".lz4", "" } } },
    [THAW_FORMAT_MOZLZ4] = { "mozlz4", mozlz4_recognises, 8, mozlz4_measure,
                             .suffixes = { { ".mozlz4", "" }, { ".jsonlz4", ".json" }, { ".baklz4", ".bak" } } },
    [THAW_FORMAT_ZIP] = { "zip", zip_recognises, 4, zip_measure, .suffixes = { { ".zip", "" } } },

    [THAW_FORMAT_STORED] = { .name = "stored" },
    /* clang-format on */
};

#define MAGIC(bytes) (bytes), sizeof(bytes) - 1
#define NOT_DECODED(name) .remark = "; it is " name " data, which thaw does not decode", .never_plain = true
#define ZLIB .remark = "", .likely_format = THAW_FORMAT_ZLIB

/* What else people may bring. */
static const struct {
    const char *magic;
    size_t size;
    struct identity identity;
} others[] = {
    { MAGIC("\xfd\x37zXZ\x00"), { NOT_DECODED("xz") } },
    { MAGIC("\x5d\x00\x00"), { NOT_DECODED("lzma") } },
    { MAGIC("PK\x05\x06"), { NOT_DECODED("empty zip") } },
    { MAGIC("PK\x07\x08"), { NOT_DECODED("split zip") } },
    { MAGIC("7z\xbc\xaf\x27\x1c"), { NOT_DECODED("7z") } },
    { MAGIC("Rar!\x1a\x07"), { NOT_DECODED("rar") } },
    { MAGIC("LZIP\x01"), { NOT_DECODED("lzip") } },
    { MAGIC("\x89LZO\x00"), { NOT_DECODED("lzop") } },
    { MAGIC("\x1f\x9d"), { NOT_DECODED("compress (.Z)") } },
    { MAGIC("\x1f\xa0"), { NOT_DECODED("SCO compress") } },
    { MAGIC("\x1f\x1e"), { NOT_DECODED("pack (.z)") } },
    { MAGIC("\x1f\x9e"), { NOT_DECODED("gzip 0.5") } },
    { MAGIC("\x25\xb5\x2f\xfd"), { NOT_DECODED("zstd 0.5") } },
    { MAGIC("\x26\xb5\x2f\xfd"), { NOT_DECODED("zstd 0.6") } },
    { MAGIC("\x27\xb5\x2f\xfd"), { NOT_DECODED("zstd 0.7") } },
    { MAGIC("\x78\x01"), { ZLIB } },
    { MAGIC("\x78\x5e"), { ZLIB } },
    { MAGIC("\x78\x9c"), { ZLIB } },
    { MAGIC("\x78\xda"), { ZLIB } },
};

const char *format_name(uint32_t format)
{
    return format < FORMAT_NUMBERS ? framings[format].name : "unknown";
}

bool format_named(const char *name, uint32_t *format)
{
    for (*format = 0; *format < FORMAT_NUMBERS; ++*format)
        if (strcmp(framings[*format].name, name) == 0)
            return *format != THAW_FORMAT_STORED; /* it needs an output stage */
    return false;
}

enum thaw_format format_by_magic(const uint8_t *bytes, uint64_t size)
{
    for (enum thaw_format format = 0; (int)format < FORMAT_NUMBERS; format++)
        if (framings[format].recognises && framings[format].recognises(bytes, size))
            return format;
    return THAW_FORMAT_AUTO;
}

/* A digit for the size of its blocks, then the start of a block's magic number or of the end's. Text may begin "BZh".
 */
static bool is_bzip2(const uint8_t *bytes, size_t size)
{
    return size >= HEAD_SIZE && memcmp(bytes, "BZh", 3) == 0 && bytes[3] >= '1' && bytes[3] <= '9' &&
           (memcmp(bytes + 4, "1A", 2) == 0 || memcmp(bytes + 4, "\x17r", 2) == 0);
}

struct identity identify_head(const uint8_t *bytes, size_t size)
{
    if (is_bzip2(bytes, size))
        return (struct identity){ NOT_DECODED("bzip2") };
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (size >= others[i].size && memcmp(bytes, others[i].magic, others[i].size) == 0)
            return others[i].identity;
    enum thaw_format format = format_by_magic(bytes, min_u64(size, HEAD_SIZE));
    return (struct identity){ size >= framings[format].shortest_magic ? format : THAW_FORMAT_AUTO, .remark = "" };
}

static const struct suffix *suffix_of(const struct framing *framing, const char *name)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < MOST_SUFFIXES && framing->suffixes[i].compressed; i++) {
        const char *suffix = framing->suffixes[i].compressed;
        if (length > strlen(suffix) && strcasecmp(name + length - strlen(suffix), suffix) == 0)
            return &framing->suffixes[i];
    }
    return NULL;
}

const struct suffix *find_suffix(const char *name)
{
    const struct suffix *suffix = NULL;
    for (size_t format = 0; format < FORMAT_NUMBERS && !suffix; format++)
        suffix = suffix_of(&framings[format], name);
    return suffix;
}

enum thaw_format format_by_suffix(const char *name, const uint8_t *bytes, uint64_t size)
{
    if (identify_head(bytes, size).format != THAW_FORMAT_AUTO)
        return THAW_FORMAT_AUTO;
    for (enum thaw_format format = 0; (int)format < FORMAT_NUMBERS; format++) {
        const struct framing *framing = &framings[format];
        if (framing->may_begin && suffix_of(framing, name) &&
            framing->may_begin(bytes, min_u64(size, LONG_HEAD_SIZE), size < LONG_HEAD_SIZE))
            return format;
    }
    return THAW_FORMAT_AUTO;
}

/* Only zstd and LZ4 have skippable frames. Input in no format goes to zstd, which says what is wrong with it. */
static enum thaw_format detect(const uint8_t *bytes, uint64_t size)
{
    uint64_t at = pass_skippable_frames(bytes, size);
    return format_to_read_as(format_by_magic(bytes + at, size - at), at > 0);
}

enum thaw_status measure_frames(enum thaw_format format, const uint8_t *bytes, uint64_t size, uint64_t *decoded,
                                enum thaw_size_kind *kind)
{
    const struct framing *framing = &framings[format == THAW_FORMAT_AUTO ? detect(bytes, size) : format];
    *decoded = 0;
    *kind = THAW_SIZE_UNKNOWN;
    return framing->measure ? framing->measure(bytes, size, decoded, kind) : THAW_OK;
}
