#include "lib/cli/connect.h"

#include "lib/base/bytes.h"
#include "lib/cli/contents.h"
#include "lib/cli/message.h"
#include "lib/framing/zstd_headers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LARGEST_DICTIONARY (2 * GIB)

/* Were standard output closed, the socket would take its number and receive the decoded bytes.
 * Each stand-in is opened the wrong way round, so that using it still fails. */
bool occupy_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0)
            return complain("descriptor %d is closed", fd);
    return true;
}

thaw_client *connect_to_daemon(const char *socket, uint32_t flags)
{
    struct thaw_connect_options options = { .struct_size = sizeof(options), .flags = flags, .socket = socket };
    thaw_client *client;
    if (!occupy_standard_descriptors())
        return NULL;
    if (thaw_connect(&options, &client) == THAW_OK)
        return client;
    complain("%s", thaw_last_error());
    return NULL;
}

static bool read_dictionary(const char *path, struct contents *contents)
{
    int error = read_path(path, LARGEST_DICTIONARY, EXCESS_REFUSED, contents);
    return !error || complain("dictionary %s: %s", path, strerror(error));
}

/* Frees the contents. */
static bool load(thaw_client *client, const char *path, struct contents contents, struct thaw_params *params)
{
    thaw_dictionary *dictionary;
    int status = thaw_dictionary_load(client, contents.data, contents.size, &dictionary);
    free(contents.data);
    if (status != THAW_OK)
        return complain("dictionary %s: %s", path, thaw_last_error());
    params->dictionary = dictionary;
    return true;
}

bool load_dictionary_file(thaw_client *client, const char *path, struct thaw_params *params)
{
    struct contents contents;
    return !path || (read_dictionary(path, &contents) && load(client, path, contents, params));
}

bool load_reference_file(thaw_client *client, const char *path, struct thaw_params *params)
{
    struct contents contents;
    if (!read_dictionary(path, &contents))
        return false;
    if (params->max_window != 0)
        params->max_window = max_u64(params->max_window, contents.size);
    /* Matches count back from the end, so a byte in front only hides the magic number. */
    if (zstd_is_trained_dictionary(contents.data, contents.size)) {
        uint8_t *grown = realloc(contents.data, contents.size + 1);
        if (!grown) {
            free(contents.data);
            return complain("dictionary %s: %s", path, strerror(ENOMEM));
        }
        memmove(grown + 1, grown, contents.size);
        contents = (struct contents){ grown, contents.size + 1 };
    }
    return load(client, path, contents, params);
}
