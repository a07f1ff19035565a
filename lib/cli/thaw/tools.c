#include "lib/cli/thaw/tools.h"

#include "lib/base/bytes.h"

#include <string.h>
#include <thaw/constants.h>

/* clang-format off */
#define FLAG(name, meaning) { name, no_argument, NULL, meaning }
#define VALUE(name, meaning) { name, required_argument, NULL, meaning }
/* clang-format on */

#define EVERY_TOOLS_OPTIONS                                                                                            \
    FLAG("decompress", 'd'), FLAG("uncompress", 'd'), FLAG("test", 't'), FLAG("keep", 'k'), FLAG("stdout", 'c'),       \
        FLAG("to-stdout", 'c'), FLAG("force", 'f'), FLAG("verbose", 'v'), FLAG("quiet", 'q'), FLAG("help", 'h'),       \
        FLAG("version", 'V'), VALUE("engine", OPTION_ENGINE), VALUE("socket", OPTION_SOCKET),                          \
    {                                                                                                                  \
        0                                                                                                              \
    }

/* They are zstd's too. */
static const struct option thaw_options[] = {
    FLAG("compress", 'z'),
    FLAG("list", 'l'),
    FLAG("recursive", 'r'),
    VALUE("filelist", OPTION_FILELIST),
    FLAG("rm", OPTION_RM),
    VALUE("suffix", 'S'),
    VALUE("output", 'o'),
    VALUE("output-dir-flat", OPTION_FLAT),
    VALUE("output-dir-mirror", OPTION_MIRROR),
    FLAG("pass-through", OPTION_PASS_THROUGH),
    FLAG("no-pass-through", OPTION_NO_PASS_THROUGH),
    FLAG("sparse", OPTION_SPARSE),
    FLAG("no-sparse", OPTION_NO_SPARSE),
    FLAG("name", 'N'),
    FLAG("no-name", 'n'),
    FLAG("synchronous", OPTION_SYNCHRONOUS),
    VALUE("dictionary", 'D'),
    VALUE("patch-from", OPTION_PATCH_FROM),
    VALUE("memory", 'M'),
    VALUE("memlimit", 'M'),
    VALUE("memlimit-decompress", 'M'),
    { "long", optional_argument, NULL, OPTION_LONG },
    FLAG("check", 'C'),
    FLAG("no-check", OPTION_NO_CHECK),
    VALUE("format", OPTION_FORMAT),
    VALUE("element-size", OPTION_ELEMENT_SIZE),
    VALUE("size", OPTION_SIZE),
    VALUE("offset", OPTION_OFFSET),
    VALUE("length", OPTION_LENGTH),
    FLAG("silent", 'q'),
    FLAG("progress", OPTION_PROGRESS),
    FLAG("no-progress", OPTION_NO_PROGRESS),
    FLAG("asyncio", OPTION_IGNORED),
    FLAG("no-asyncio", OPTION_IGNORED),
    FLAG("best", OPTION_IGNORED),
    FLAG("compress-literals", OPTION_IGNORED),
    FLAG("no-compress-literals", OPTION_IGNORED),
    FLAG("content-size", OPTION_IGNORED),
    FLAG("no-content-size", OPTION_IGNORED),
    FLAG("exclude-compressed", OPTION_IGNORED),
    FLAG("max", OPTION_IGNORED),
    FLAG("mmap-dict", OPTION_IGNORED),
    FLAG("no-mmap-dict", OPTION_IGNORED),
    FLAG("no-dictID", OPTION_IGNORED),
    FLAG("row-match-finder", OPTION_IGNORED),
    FLAG("no-row-match-finder", OPTION_IGNORED),
    FLAG("rsyncable", OPTION_IGNORED),
    FLAG("single-thread", OPTION_IGNORED),
    FLAG("ultra", OPTION_IGNORED),
    { "adapt", optional_argument, NULL, OPTION_IGNORED },
    { "fast", optional_argument, NULL, OPTION_IGNORED },
    VALUE("auto-threads", OPTION_IGNORED),
    VALUE("block-size", OPTION_IGNORED),
    VALUE("size-hint", OPTION_IGNORED),
    VALUE("stream-size", OPTION_IGNORED),
    VALUE("target-compressed-block-size", OPTION_IGNORED),
    VALUE("threads", OPTION_IGNORED),
    VALUE("zstd", OPTION_IGNORED),
    EVERY_TOOLS_OPTIONS,
};

#define GZIP_AND_PIGZ_OPTIONS                                                                                          \
    FLAG("list", 'l'), FLAG("name", 'N'), FLAG("no-name", 'n'), FLAG("recursive", 'r'), FLAG("silent", 'q'),           \
        VALUE("suffix", 'S'), FLAG("synchronous", OPTION_SYNCHRONOUS), FLAG("license", 'V'),                           \
        FLAG("best", OPTION_IGNORED), FLAG("fast", OPTION_IGNORED), FLAG("rsyncable", OPTION_IGNORED)

static const struct option gzip_options[] = {
    GZIP_AND_PIGZ_OPTIONS,
    FLAG("ascii", OPTION_IGNORED),
    VALUE("bits", OPTION_IGNORED),
    FLAG("lzw", OPTION_IGNORED),
    FLAG("-presume-input-tty", OPTION_IGNORED),
    EVERY_TOOLS_OPTIONS,
};

static const struct option pigz_options[] = {
    GZIP_AND_PIGZ_OPTIONS,
    VALUE("alias", OPTION_IGNORED),
    VALUE("blocksize", OPTION_IGNORED),
    VALUE("comment", OPTION_IGNORED),
    FLAG("first", OPTION_IGNORED),
    FLAG("huffman", OPTION_IGNORED),
    FLAG("independent", OPTION_IGNORED),
    VALUE("iterations", OPTION_IGNORED),
    VALUE("maxsplits", OPTION_IGNORED),
    FLAG("no-time", OPTION_IGNORED),
    FLAG("oneblock", OPTION_IGNORED),
    VALUE("processes", OPTION_IGNORED),
    FLAG("rle", OPTION_IGNORED),
    FLAG("time", OPTION_IGNORED),
    FLAG("zip", OPTION_IGNORED),
    FLAG("zlib", OPTION_IGNORED),
    EVERY_TOOLS_OPTIONS,
};

static const struct option igzip_options[] = { FLAG("compress", 'z'), FLAG("rm", OPTION_RM),
                                               VALUE("suffix", 'S'),  FLAG("name", 'N'),
                                               FLAG("no-name", 'n'),  VALUE("threads", OPTION_IGNORED),
                                               EVERY_TOOLS_OPTIONS };

static const struct option bgzip_options[] = { VALUE("offset", OPTION_OFFSET),
                                               VALUE("size", OPTION_LENGTH),
                                               FLAG("reindex", 'z'),
                                               FLAG("rebgzip", 'z'),
                                               VALUE("output", 'o'),
                                               FLAG("binary", OPTION_IGNORED),
                                               VALUE("compress-level", OPTION_IGNORED),
                                               FLAG("index", OPTION_IGNORED),
                                               VALUE("index-name", OPTION_IGNORED),
                                               VALUE("threads", OPTION_IGNORED),
                                               EVERY_TOOLS_OPTIONS };

static const struct option lz4_options[] = { FLAG("compress", 'z'),
                                             FLAG("rm", OPTION_RM),
                                             FLAG("multiple", OPTION_MULTIPLE),
                                             FLAG("list", 'l'),
                                             FLAG("sparse", OPTION_SPARSE),
                                             FLAG("no-sparse", OPTION_NO_SPARSE),
                                             FLAG("no-crc", OPTION_NO_CHECK),
                                             FLAG("no-frame-crc", OPTION_NO_CHECK),
                                             FLAG("frame-crc", 'C'),
                                             FLAG("best", OPTION_IGNORED),
                                             FLAG("content-size", OPTION_IGNORED),
                                             FLAG("favor-decSpeed", OPTION_IGNORED),
                                             FLAG("no-content-size", OPTION_IGNORED),
                                             VALUE("threads", OPTION_IGNORED),
                                             { "fast", optional_argument, NULL, OPTION_IGNORED },
                                             EVERY_TOOLS_OPTIONS };

/* Each digit is an option, as is T, so that -19 and -T0 may stand anywhere in a cluster. */
#define LEVELS "0123456789"

static const struct tool thaw = { .short_options = ":dztlrkS:co:fNnD:M:CvqhHVTB::" LEVELS,
                                  .long_options = thaw_options,
                                  .ignored_letters = "TB" LEVELS,
                                  .own_meanings = { { 'H', 'h' } },
                                  .status_of_skipping = 1,
                                  .status_of_trailing_data = 1 };

static const struct tool gzip = { .short_options = ":dtlrkS:cfNnvqhHLVab:mMZ" LEVELS,
                                  .long_options = gzip_options,
                                  .ignored_letters = "abmMZ" LEVELS,
                                  .own_meanings = { { 'H', 'h' }, { 'L', 'V' } },
                                  .formats = { THAW_FORMAT_GZIP, THAW_FORMAT_ZIP },
                                  .suffixes = { ".gz", ".z", ".tgz", ".taz", "-gz", "-z", "_z" },
                                  .removes_source = true,
                                  .spares_symbolic_links = true,
                                  .spares_hard_links = true,
                                  .finds_suffix = true,
                                  .skips_other_suffixes = true,
                                  .lists_as_gzip = true,
                                  .always_shows_errors = true,
                                  .status_of_skipping = 2,
                                  .status_of_trailing_data = 2 };

static const struct tool pigz = { .short_options = ":dtlrkS:cfNnvqhLVYA:b:C:FHiI:J:KmMOp:RUz" LEVELS,
                                  .long_options = pigz_options,
                                  .ignored_letters = "AbCFHiIJKmMOpRUz" LEVELS,
                                  .own_meanings = { { 'L', 'V' }, { 'Y', OPTION_SYNCHRONOUS } },
                                  .formats = { THAW_FORMAT_GZIP, THAW_FORMAT_ZIP, THAW_FORMAT_ZLIB },
                                  .suffixes = { ".gz", ".z", ".tgz", ".zz", ".zip", "-gz", "-z", "-zz", "_z" },
                                  .pass_through = PASSES_WITH_C,
                                  .removes_source = true,
                                  .spares_symbolic_links = true,
                                  .finds_suffix = true,
                                  .skips_other_suffixes = true,
                                  .lists_as_gzip = true,
                                  .always_shows_errors = true,
                                  .status_of_skipping = 1 };

static const struct tool igzip = { .short_options = ":dztkS:co:fNnvqhVT:" LEVELS,
                                   .long_options = igzip_options,
                                   .ignored_letters = "T" LEVELS,
                                   .formats = { THAW_FORMAT_GZIP },
                                   .suffixes = { ".gz", ".z" },
                                   .pass_through = PASSES_NEVER,
                                   .status_of_skipping = 1 };

static const struct tool bgzip = {
    .short_options = ":dtkco:fhb:s:rgiI:l:@:",
    .long_options = bgzip_options,
    .ignored_letters = "iIl@",
    .own_meanings = { { 'b', OPTION_OFFSET }, { 's', OPTION_LENGTH }, { 'r', 'z' }, { 'g', 'z' } },
    .formats = { THAW_FORMAT_GZIP },
    .suffixes = { ".gz", ".bgz", ".bgzf" },
    .pass_through = PASSES_NEVER,
    .removes_source = true,
    .status_of_skipping = 1,
    .status_of_trailing_data = 1
};

static const struct tool lz4 = { .short_options = ":dztrkcfD:vqhHVmlTB::" LEVELS,
                                 .long_options = lz4_options,
                                 .ignored_letters = "lTB" LEVELS,
                                 .own_meanings = { { 'H', 'h' }, { 'm', OPTION_MULTIPLE } },
                                 .formats = { THAW_FORMAT_LZ4 },
                                 .suffixes = { ".lz4" },
                                 .pass_through = PASSES_WITH_C,
                                 .passes_only_whole_inputs = true,
                                 .allows_empty_input = true,
                                 .second_name_is_output = true,
                                 .status_of_skipping = 1,
                                 .status_of_trailing_data = 1 };

static const struct {
    const char *name;
    const struct tool *tool;
    enum preset preset;
} names[] = {
    { "thawcat", &thaw, PRESET_CAT },    { "zstd", &thaw, PRESET_NEEDS_D },   { "unzstd", &thaw, PRESET_D },
    { "zstdcat", &thaw, PRESET_CAT },    { "gzip", &gzip, PRESET_NEEDS_D },   { "gunzip", &gzip, PRESET_D },
    { "zcat", &gzip, PRESET_DC },        { "pigz", &pigz, PRESET_NEEDS_D },   { "unpigz", &pigz, PRESET_D },
    { "igzip", &igzip, PRESET_NEEDS_D }, { "bgzip", &bgzip, PRESET_NEEDS_D }, { "lz4", &lz4, PRESET_NEEDS_D },
    { "unlz4", &lz4, PRESET_D },         { "lz4cat", &lz4, PRESET_CAT },
};

const struct tool *tool_named(const char *name, enum preset *preset)
{
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        *preset = names[i].preset;
        if (strcmp(names[i].name, name) == 0)
            return names[i].tool;
    }
    *preset = PRESET_NONE;
    return &thaw;
}

int tool_meaning(const struct tool *tool, int option, bool is_long)
{
    for (size_t i = 0; !is_long && i < MOST_OWN_MEANINGS; i++)
        if (tool->own_meanings[i].letter == option)
            return tool->own_meanings[i].meaning;
    return !is_long && option < OPTION_RM && strchr(tool->ignored_letters, option) ? OPTION_IGNORED : option;
}
