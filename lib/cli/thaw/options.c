#include "lib/cli/thaw/options.h"

#include "lib/cli/arguments.h"
#include "lib/cli/message.h"

#include <getopt.h>
#include <stdlib.h>

static const char usage[] =
    "Usage: thaw [OPTION]... [FILE]...\n"
    "Decompress each FILE through the thaw daemon. With no FILE, or with -, read standard input.\n"
    "\n"
    "  -d, --decompress       accepted for zstd's sake: thaw always decompresses\n"
    "  -c, --stdout           write to standard output\n"
    "  -o, --output FILE      write to FILE\n"
    "  -t, --test             decode and verify, but write nothing\n"
    "  -f, --force            replace existing outputs; read from a terminal\n"
    "  -k, --keep             keep each source (the default)\n"
    "      --rm               remove each source once its output file is complete\n"
    "  -r, --recursive        decompress the files under each directory\n"
    "  -D, --dictionary FILE  decode with this dictionary\n"
    "      --no-check         do not verify checksums\n"
    "      --format NAME      zstd, openzl, lz4, lz4-block, snappy, snappy-framed, gzip, zlib or deflate,\n"
    "                         if the daemon has it; by default the input's magic number decides\n"
    "      --size BYTES       decode each input in one piece, into this much room\n"
    "      --engine NAME      auto (the default), opencl or cpu\n"
    "      --socket PATH      use the daemon at PATH, and start none\n"
    "  -v, --verbose          report each file's sizes and engine\n"
    "  -q, --quiet            report only errors (the default)\n"
    "  -h, --help             show this help\n"
    "      --version          show the version\n";

enum {
    OPTION_RM = 256,
    OPTION_NO_CHECK,
    OPTION_FORMAT,
    OPTION_SIZE,
    OPTION_ENGINE,
    OPTION_SOCKET,
    OPTION_VERSION
};

static const struct option long_options[] = {
    { "decompress", no_argument, NULL, 'd' },
    { "stdout", no_argument, NULL, 'c' },
    { "output", required_argument, NULL, 'o' },
    { "test", no_argument, NULL, 't' },
    { "force", no_argument, NULL, 'f' },
    { "keep", no_argument, NULL, 'k' },
    { "rm", no_argument, NULL, OPTION_RM },
    { "recursive", no_argument, NULL, 'r' },
    { "dictionary", required_argument, NULL, 'D' },
    { "no-check", no_argument, NULL, OPTION_NO_CHECK },
    { "format", required_argument, NULL, OPTION_FORMAT },
    { "size", required_argument, NULL, OPTION_SIZE },
    { "engine", required_argument, NULL, OPTION_ENGINE },
    { "socket", required_argument, NULL, OPTION_SOCKET },
    { "verbose", no_argument, NULL, 'v' },
    { "quiet", no_argument, NULL, 'q' },
    { "help", no_argument, NULL, 'h' },
    { "version", no_argument, NULL, OPTION_VERSION },
    { 0 },
};

static bool apply_option(int option, char **argv, struct options *options)
{
    switch (option) {
    case 'd':
        return true;
    case 'c':
    case 'o':
        options->output = option == 'c' ? "-" : optarg;
        return true;
    case 't':
        options->test = true;
        return true;
    case 'f':
        options->force = true;
        return true;
    case 'k':
    case OPTION_RM:
        options->remove_source = option == OPTION_RM;
        return true;
    case 'r':
        options->recursive = true;
        return true;
    case 'D':
        options->dictionary = optarg;
        return true;
    case OPTION_NO_CHECK:
        options->params.flags |= THAW_NO_CHECK;
        return true;
    case OPTION_FORMAT:
        return parse_format(optarg, &options->params.format);
    case OPTION_SIZE:
        options->has_size = true;
        return parse_amount("size", optarg, 0, INT64_MAX, &options->size);
    case OPTION_ENGINE:
        return parse_engine(optarg, &options->params.engine);
    case OPTION_SOCKET:
        options->socket = optarg;
        return true;
    case 'v':
    case 'q':
        options->verbose = option == 'v';
        return true;
    case 'h':
        fputs(usage, stdout);
        exit(exit_status(true));
    case OPTION_VERSION:
        printf("thaw %s\n", thaw_version());
        exit(exit_status(true));
    default:
        return complain_of_option(option, argv);
    }
}

bool parse_options(int argc, char **argv, struct options *options)
{
    static char *standard_input[] = { "-" };

    *options = (struct options){ .params.struct_size = sizeof(options->params) };
    for (int option; (option = getopt_long(argc, argv, ":dco:tfkrD:vqh", long_options, NULL)) != -1;)
        if (!apply_option(option, argv, options))
            return false;
    options->files = optind < argc ? argv + optind : standard_input;
    options->file_count = optind < argc ? argc - optind : 1;
    return true;
}
