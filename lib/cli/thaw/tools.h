/* The tools that thaw stands in for when it is called by their names: their options, defaults and exit statuses. */
#ifndef THAW_CLI_THAW_TOOLS_H
#define THAW_CLI_THAW_TOOLS_H

#include <getopt.h>
#include <stdbool.h>
#include <stdint.h>

/* What an option means, where no letter of thaw's own says it. */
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
    OPTION_OFFSET,
    OPTION_LENGTH,
    OPTION_ENGINE,
    OPTION_SOCKET,
    OPTION_PROGRESS,
    OPTION_NO_PROGRESS,
    OPTION_MULTIPLE,
    OPTION_IGNORED
};

enum {
    MOST_TOOL_FORMATS = 3,
    MOST_TOOL_SUFFIXES = 10,
    MOST_OWN_MEANINGS = 4
};

/* When -f also makes a tool pass through input that is not compressed. */
enum pass_through {
    PASSES_TO_STANDARD_OUTPUT,
    PASSES_WITH_C,
    PASSES_NEVER
};

struct tool {
    const char *short_options; /* for getopt_long */
    const struct option *long_options;
    const char *ignored_letters;
    struct {
        char letter;
        int meaning;
    } own_meanings[MOST_OWN_MEANINGS]; /* any other letter means what it does to thaw */

    /* Both end at a zero, and none at all means any. Input that is in none of the formats is taken for the first. */
    uint32_t formats[MOST_TOOL_FORMATS + 1];
    const char *suffixes[MOST_TOOL_SUFFIXES + 1];

    enum pass_through pass_through;
    bool passes_only_whole_inputs; /* and not what follows its own format */
    bool allows_empty_input;
    bool removes_source;
    bool spares_symbolic_links, spares_hard_links; /* without -f, unless the output is standard output */
    bool finds_suffix;                             /* a name that does not exist is tried with its first suffix */
    bool skips_other_suffixes;                     /* under -r */
    bool second_name_is_output;
    bool lists_as_gzip;
    bool always_shows_errors;                        /* even with -qq */
    int status_of_skipping, status_of_trailing_data; /* 0 and 2 are warnings */
};

/* What is typed before the user's own options. */
enum preset {
    PRESET_NONE,
    PRESET_NEEDS_D, /* without -d, -t or -l, the name asks for compression */
    PRESET_D,
    PRESET_DC,
    PRESET_CAT /* -dcfq, with pass-through */
};

/* Any name that is no other tool's gives thaw's own. */
const struct tool *tool_named(const char *name, enum preset *preset);

/* The option of thaw's that stands for what getopt_long has returned. */
int tool_meaning(const struct tool *tool, int option, bool is_long);

#endif
