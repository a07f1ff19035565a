/* thaw(1): decompresses files and pipes through the daemon. */
#include "lib/cli/connect.h"
#include "lib/cli/thaw/files.h"
#include "lib/cli/thaw/list.h"

#include <errno.h>
#include <stdlib.h>

static bool run(const struct options *options)
{
    struct decoder decoder = { .options = options };
    struct inputs inputs;
    output_handle_signals();
    bool all_found = inputs_gather(options, &inputs);
    bool succeeded = options->list ? list_files(&decoder, &inputs) && all_found
                                   : decoder_connect(&decoder) && decode_files(&decoder, &inputs, all_found);
    thaw_disconnect(decoder.client);
    inputs_free(&inputs);
    return succeeded;
}

int main(int argc, char **argv)
{
    enum preset preset;
    tool_named(program_invocation_short_name, &preset);
    messages_start(preset == PRESET_NONE || strcmp(program_invocation_short_name, "thawcat") == 0
                       ? "thaw"
                       : program_invocation_short_name);
    struct options options;
    bool succeeded = parse_options(argc, argv, &options) && occupy_standard_descriptors() && run(&options);
    free((void *)options.file_lists);
    return exit_status(succeeded);
}
