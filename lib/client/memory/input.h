/* Puts a call's input where the daemon can read it: in place, in the message, or in a copy in shared memory. */
#ifndef THAW_LIB_INPUT_H
#define THAW_LIB_INPUT_H

#include "lib/client/decode/client.h"

#include <sys/uio.h>

struct input {
    struct thaw_wire_range range;
    struct iovec inline_bytes;
    struct block *copy; /* or NULL; the caller gives it to thawlib_pool_free */
};

/* How many bytes of input a message may carry. */
size_t thawlib_inline_limit(const thaw_client *client);

/* Inline bytes follow a message body of body_size. May wait. */
int thawlib_input_place(thaw_client *client, const void *bytes, size_t size, size_t body_size, struct input *input);

#endif
