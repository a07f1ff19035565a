/* thaw(1): decompresses files and pipes through the daemon. */
#include "lib/cli/connect.h"
#include "lib/cli/thaw/files.h"

#include <stdlib.h>

int main(int argc, char **argv)
{
    messages_start("thaw");
    struct options options;
    if (!parse_options(argc, argv, &options))
        return EXIT_FAILURE;
    thaw_client *client = connect_to_daemon(options.socket, THAW_START_DAEMON);
    if (!client)
        return EXIT_FAILURE;
    output_handle_signals();

    struct decoder decoder = { .client = client, .params = &options.params };
    bool succeeded =
        load_dictionary_file(client, options.dictionary, &options.params) && decode_files(&options, &decoder);
    decoder_release(&decoder);
    thaw_disconnect(client);
    return exit_status(succeeded);
}
