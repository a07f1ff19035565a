#include "lib/cli/thaw/options.h"

#include "lib/cli/arguments.h"
#include "lib/cli/message.h"
#include "lib/cli/thaw/usage.h"

#include <errno.h>
#include <stdlib.h>

enum {
    SMALLEST_WINDOW_LOG = 10,
    USUAL_WINDOW_LOG = 27,
    LARGEST_WINDOW_LOG = 31
};

/* What counts only once all the options are known. */
struct parser {
    char **argv;
    struct options *options;
    uint64_t window_log;
    int quiet_count;
    bool compress, takes_several;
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
    case OPTION_OFFSET:
        options->has_range = true;
        return parse_amount("offset", optarg, 0, INT64_MAX, &options->offset);
    case OPTION_LENGTH:
        options->has_range = true;
        return parse_amount("length", optarg, 0, INT64_MAX, &options->length);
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
    case OPTION_MULTIPLE:
        parser->takes_several = true;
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
        if (strncmp(program_invocation_short_name, "thaw", strlen("thaw")) != 0)
            printf("This is thaw, which takes %s's options for decoding. Its own are these.\n\n",
                   program_invocation_short_name);
        fputs(usage, stdout);
        exit(exit_status(true));
    case 'V':
        printf("%s%s\n", options->quiet ? "" : "thaw ", thaw_version());
        exit(exit_status(true));
    default:
        return apply_file_option(option, parser);
    }
}

static void apply_preset(enum preset preset, struct parser *parser)
{
    struct options *options = parser->options;
    options->remove_source = options->tool->removes_source;
    options->decompress = preset >= PRESET_D;
    if (preset >= PRESET_DC)
        options->output = "-";
    if (preset == PRESET_CAT) {
        options->force = options->quiet = parser->takes_several = true;
        options->pass_through = CHOICE_YES;
    }
}

static bool take_names(const struct parser *parser, int argc)
{
    struct options *options = parser->options;
    options->files = parser->argv + optind;
    options->file_count = argc - optind;
    if (!options->tool->second_name_is_output || parser->takes_several || options->recursive || options->list ||
        options->file_count < 2)
        return true;
    options->output = options->files[--options->file_count];
    return options->file_count == 1 || complain("-m takes several files; without it, the second name is the output");
}

static bool conclude(const struct parser *parser, enum preset preset)
{
    struct options *options = parser->options;
    const bool asks_to_decode = options->decompress || options->test || options->list || options->has_range;
    if (parser->compress || (preset == PRESET_NEEDS_D && !asks_to_decode))
        return complain("cannot compress: %s only decompresses",
                        preset == PRESET_NONE ? "thaw" : "this is thaw, which");
    if (options->has_range && (options->has_size || options->list))
        return complain("--offset and --length go with neither --size nor --list");
    if (options->has_range) { /* a part must not pass for the whole */
        options->output = options->output ? options->output : "-";
        options->remove_source = false;
    }
    if (options->dictionary && options->reference)
        return complain("-D and --patch-from exclude each other");
    if (options->params.max_window == 0 && parser->window_log != 0)
        options->params.max_window = (uint64_t)1 << parser->window_log;
    if (parser->quiet_count > 0)
        silence_warnings();
    if (parser->quiet_count > 1 && !options->tool->always_shows_errors)
        silence_complaints();
    return true;
}

bool parse_options(int argc, char **argv, struct options *options)
{
    *options = (struct options){ .params.struct_size = sizeof(options->params),
                                 .length = UINT64_MAX,
                                 .file_lists = (const char **)calloc(argc + 1, sizeof(char *)) };
    if (!options->file_lists)
        return complain("%s", strerror(ENOMEM));
    struct parser parser = { .argv = argv, .options = options };
    enum preset preset;
    const struct tool *tool = options->tool = tool_named(program_invocation_short_name, &preset);
    apply_preset(preset, &parser);
    for (int option, index = -1;
         (option = getopt_long(argc, argv, tool->short_options, tool->long_options, &index)) != -1; index = -1)
        if (!apply_option(tool_meaning(tool, option, index >= 0), &parser))
            return false;
    return take_names(&parser, argc) && conclude(&parser, preset);
}
