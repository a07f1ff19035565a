#include "lib/cli/thaw/options.h"

#include "lib/cli/arguments.h"
#include "lib/cli/message.h"
#include "lib/cli/thaw/usage.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>

enum {
    OPTION_RM = 256,
    OPTION_FILELIST,
    OPTION_FLAT,
    OPTION_MIRROR,
    OPTION_PASS_THROUGH,
    OPTION_NO_PASS_THROUGH,
    OPTION_SPARSE,
    OPTION_NO_SPARSE,
    OPTION_SYNCHRONOUS,
    OPTION_PATCH_FROM,
    OPTION_LONG,
    OPTION_NO_CHECK,
    OPTION_FORMAT,
    OPTION_ELEMENT_SIZE,
    OPTION_SIZE,
    OPTION_ENGINE,
    OPTION_SOCKET,
    OPTION_PROGRESS,
    OPTION_NO_PROGRESS,
    OPTION_IGNORED
};

enum {
    SMALLEST_WINDOW_LOG = 10,
    USUAL_WINDOW_LOG = 27,
    LARGEST_WINDOW_LOG = 31
};

/* Each digit is an option, as is T, so that -19 and -T0 may stand anywhere in a cluster. */
static const char short_options[] = ":dztlrkS:co:fNnD:M:CvqhHVTB::0123456789";

static const struct option long_options[] = {
    { "decompress", no_argument, NULL, 'd' },
    { "uncompress", no_argument, NULL, 'd' },
    { "compress", no_argument, NULL, 'z' },
    { "test", no_argument, NULL, 't' },
    { "list", no_argument, NULL, 'l' },
    { "recursive", no_argument, NULL, 'r' },
    { "filelist", required_argument, NULL, OPTION_FILELIST },
    { "keep", no_argument, NULL, 'k' },
    { "rm", no_argument, NULL, OPTION_RM },
    { "suffix", required_argument, NULL, 'S' },
    { "stdout", no_argument, NULL, 'c' },
    { "to-stdout", no_argument, NULL, 'c' },
    { "output", required_argument, NULL, 'o' },
    { "output-dir-flat", required_argument, NULL, OPTION_FLAT },
    { "output-dir-mirror", required_argument, NULL, OPTION_MIRROR },
    { "force", no_argument, NULL, 'f' },
    { "pass-through", no_argument, NULL, OPTION_PASS_THROUGH },
    { "no-pass-through", no_argument, NULL, OPTION_NO_PASS_THROUGH },
    { "sparse", no_argument, NULL, OPTION_SPARSE },
    { "no-sparse", no_argument, NULL, OPTION_NO_SPARSE },
    { "name", no_argument, NULL, 'N' },
    { "no-name", no_argument, NULL, 'n' },
    { "synchronous", no_argument, NULL, OPTION_SYNCHRONOUS },
    { "dictionary", required_argument, NULL, 'D' },
    { "patch-from", required_argument, NULL, OPTION_PATCH_FROM },
    { "memory", required_argument, NULL, 'M' },
    { "memlimit", required_argument, NULL, 'M' },
    { "memlimit-decompress", required_argument, NULL, 'M' },
    { "long", optional_argument, NULL, OPTION_LONG },
    { "check", no_argument, NULL, 'C' },
    { "no-check", no_argument, NULL, OPTION_NO_CHECK },
    { "format", required_argument, NULL, OPTION_FORMAT },
    { "element-size", required_argument, NULL, OPTION_ELEMENT_SIZE },
    { "size", required_argument, NULL, OPTION_SIZE },
    { "engine", required_argument, NULL, OPTION_ENGINE },
    { "socket", required_argument, NULL, OPTION_SOCKET },
    { "verbose", no_argument, NULL, 'v' },
    { "quiet", no_argument, NULL, 'q' },
    { "silent", no_argument, NULL, 'q' },
    { "progress", no_argument, NULL, OPTION_PROGRESS },
    { "no-progress", no_argument, NULL, OPTION_NO_PROGRESS },
    { "help", no_argument, NULL, 'h' },
    { "version", no_argument, NULL, 'V' },
    { "asyncio", no_argument, NULL, OPTION_IGNORED },
    { "no-asyncio", no_argument, NULL, OPTION_IGNORED },
    { "best", no_argument, NULL, OPTION_IGNORED },
    { "compress-literals", no_argument, NULL, OPTION_IGNORED },
    { "no-compress-literals", no_argument, NULL, OPTION_IGNORED },
    { "content-size", no_argument, NULL, OPTION_IGNORED },
    { "no-content-size", no_argument, NULL, OPTION_IGNORED },
    { "exclude-compressed", no_argument, NULL, OPTION_IGNORED },
    { "max", no_argument, NULL, OPTION_IGNORED },
    { "mmap-dict", no_argument, NULL, OPTION_IGNORED },
    { "no-mmap-dict", no_argument, NULL, OPTION_IGNORED },
    { "no-dictID", no_argument, NULL, OPTION_IGNORED },
    { "row-match-finder", no_argument, NULL, OPTION_IGNORED },
    { "no-row-match-finder", no_argument, NULL, OPTION_IGNORED },
    { "rsyncable", no_argument, NULL, OPTION_IGNORED },
    { "single-thread", no_argument, NULL, OPTION_IGNORED },
    { "ultra", no_argument, NULL, OPTION_IGNORED },
    { "adapt", optional_argument, NULL, OPTION_IGNORED },
    { "fast", optional_argument, NULL, OPTION_IGNORED },
    { "auto-threads", required_argument, NULL, OPTION_IGNORED },
    { "block-size", required_argument, NULL, OPTION_IGNORED },
    { "size-hint", required_argument, NULL, OPTION_IGNORED },
    { "stream-size", required_argument, NULL, OPTION_IGNORED },
    { "target-compressed-block-size", required_argument, NULL, OPTION_IGNORED },
    { "threads", required_argument, NULL, OPTION_IGNORED },
    { "zstd", required_argument, NULL, OPTION_IGNORED },
    { 0 },
};

/* What counts only once all the options are known. */
struct parser {
    char **argv;
    struct options *options;
    uint64_t window_log;
    int quiet_count;
    bool compress;
};

/* zstd allows -o=FILE. */
static const char *value_of(const struct parser *parser)
{
    const char *word = parser->argv[optind - 1];
    bool in_cluster = optarg != word && word[1] != '-';
    return in_cluster && optarg[0] == '=' ? optarg + 1 : optarg;
}

static bool set_name(const char *option, const char **name)
{
    *name = optarg;
    return *optarg || complain("--%s cannot be empty", option);
}

static bool apply_decoding_option(int option, struct parser *parser)
{
    struct options *options = parser->options;
    switch (option) {
    case 'D':
        options->dictionary = value_of(parser);
        return true;
    case OPTION_PATCH_FROM:
        options->reference = optarg;
        return true;
    case 'M':
        return parse_amount("memory", value_of(parser), 0, INT64_MAX, &options->params.max_window);
    case OPTION_LONG:
        parser->window_log = USUAL_WINDOW_LOG;
        return !optarg || parse_amount("long", optarg, SMALLEST_WINDOW_LOG, LARGEST_WINDOW_LOG, &parser->window_log);
    case 'C':
        options->params.flags &= ~(uint32_t)THAW_NO_CHECK;
        return true;
    case OPTION_NO_CHECK:
        options->params.flags |= THAW_NO_CHECK;
        return true;
    case OPTION_FORMAT:
        return parse_format(optarg, &options->params.format);
    case OPTION_ELEMENT_SIZE: {
        uint64_t size = 0;
        bool is_valid = parse_amount("element-size", optarg, 1, UINT8_MAX, &size);
        options->params.element_size = (uint32_t)size;
        return is_valid;
    }
    case OPTION_SIZE:
        options->has_size = true;
        return parse_amount("size", optarg, 0, INT64_MAX, &options->size);
    case OPTION_ENGINE:
        return parse_engine(optarg, &options->params.engine);
    case OPTION_SOCKET:
        options->socket = optarg;
        return true;
    case '?':
    case ':':
        return complain_of_option(option, parser->argv);
    default:
        return true;
    }
}

static bool apply_file_option(int option, struct parser *parser)
{
    struct options *options = parser->options;
    switch (option) {
    case 'r':
        options->recursive = true;
        return true;
    case OPTION_FILELIST:
        options->file_lists[options->file_list_count++] = optarg;
        return true;
    case 'k':
    case OPTION_RM:
        options->remove_source = option == OPTION_RM;
        return true;
    case 'S':
        return set_name("suffix", &options->suffix);
    case 'c':
    case 'o':
        options->output = option == 'c' ? "-" : value_of(parser);
        return true;
    case OPTION_FLAT:
        return set_name("output-dir-flat", &options->flat_directory);
    case OPTION_MIRROR:
        return set_name("output-dir-mirror", &options->mirror_directory);
    case 'f':
        options->force = true;
        return true;
    case OPTION_PASS_THROUGH:
    case OPTION_NO_PASS_THROUGH:
        options->pass_through = option == OPTION_PASS_THROUGH ? CHOICE_YES : CHOICE_NO;
        return true;
    case OPTION_SPARSE:
    case OPTION_NO_SPARSE:
        options->sparse = option == OPTION_SPARSE ? CHOICE_YES : CHOICE_NO;
        return true;
    case 'N':
    case 'n':
        options->stored_name = option == 'N';
        return true;
    case OPTION_SYNCHRONOUS:
        options->synchronous = true;
        return true;
    default:
        return apply_decoding_option(option, parser);
    }
}

static bool apply_option(int option, struct parser *parser)
{
    struct options *options = parser->options;
    switch (option) {
    case 'd':
    case 'z':
        options->decompress = option == 'd';
        parser->compress = option == 'z';
        return true;
    case 't':
        options->test = true;
        return true;
    case 'l':
        options->list = true;
        return true;
    case 'v':
    case 'q':
        options->verbose = option == 'v';
        options->quiet = option == 'q';
        parser->quiet_count = option == 'q' ? parser->quiet_count + 1 : 0;
        return true;
    case OPTION_PROGRESS:
    case OPTION_NO_PROGRESS:
        options->progress = option == OPTION_PROGRESS ? CHOICE_YES : CHOICE_NO;
        return true;
    case 'h':
    case 'H':
        fputs(usage, stdout);
        exit(exit_status(true));
    case 'V':
        printf("%s%s\n", options->quiet ? "" : "thaw ", thaw_version());
        exit(exit_status(true));
    default:
        return apply_file_option(option, parser);
    }
}

static bool conclude(const struct parser *parser)
{
    struct options *options = parser->options;
    if (parser->compress)
        return complain("cannot compress: thaw only decompresses");
    if (options->dictionary && options->reference)
        return complain("-D and --patch-from exclude each other");
    if (options->params.max_window == 0 && parser->window_log != 0)
        options->params.max_window = (uint64_t)1 << parser->window_log;
    if (parser->quiet_count > 1)
        silence_complaints();
    return true;
}

bool parse_options(int argc, char **argv, struct options *options)
{
    *options = (struct options){ .params.struct_size = sizeof(options->params),
                                 .file_lists = (const char **)calloc(argc + 1, sizeof(char *)) };
    if (!options->file_lists)
        return complain("%s", strerror(ENOMEM));
    if (strcmp(program_invocation_short_name, "thawcat") == 0) {
        options->output = "-";
        options->decompress = options->force = options->quiet = true;
        options->pass_through = CHOICE_YES;
    }
    struct parser parser = { .argv = argv, .options = options };
    for (int option; (option = getopt_long(argc, argv, short_options, long_options, NULL)) != -1;)
        if (!apply_option(option, &parser))
            return false;
    options->files = argv + optind;
    options->file_count = argc - optind;
    return conclude(&parser);
}
