/* Reaching the daemon. Both calls complain when they fail. */
#ifndef THAW_CLI_CONNECT_H
#define THAW_CLI_CONNECT_H

#include <stdbool.h>
#include <thaw/thaw.h>

/* socket may be NULL; flags are enum thaw_connect_flag. The caller disconnects. NULL on failure. */
thaw_client *connect_to_daemon(const char *socket, uint32_t flags);

/* With a NULL path it does nothing. The dictionary goes with its client. */
bool load_dictionary_file(thaw_client *client, const char *path, struct thaw_params *params);

#endif
