/* Reaching the daemon. All calls complain when they fail. */
#ifndef THAW_CLI_CONNECT_H
#define THAW_CLI_CONNECT_H

#include <stdbool.h>
#include <thaw/thaw.h>

/* Keeps sockets and files off the numbers of standard streams that are closed. Connecting does it too. */
bool occupy_standard_descriptors(void);

/* socket may be NULL; flags are enum thaw_connect_flag. The caller disconnects. NULL on failure. */
thaw_client *connect_to_daemon(const char *socket, uint32_t flags);

/* With a NULL path it does nothing. The dictionary goes with its client. */
bool load_dictionary_file(thaw_client *client, const char *path, struct thaw_params *params);

/* Likewise, but as plain content whatever the file begins with. Raises a max_window that is set to its size. */
bool load_reference_file(thaw_client *client, const char *path, struct thaw_params *params);

#endif
