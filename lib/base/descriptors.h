#ifndef THAW_DESCRIPTORS_H
#define THAW_DESCRIPTORS_H

#include "lib/base/bytes.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <unistd.h>

/* A pipe's usual 64 KiB cost a pair of context switches each time they fill. It is only a wish. */
static inline void widen_pipe(int fd)
{
    if (fcntl(fd, F_GETPIPE_SZ) < (int)MIB)
        fcntl(fd, F_SETPIPE_SZ, (int)MIB);
}

/* Gives 0 or an errno. */
static inline int write_all(int fd, const uint8_t *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes + done, size - done));
        if (written < 0 && errno == EAGAIN) /* whoever shares the pipe has made it non-blocking */
            poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
        else if (written < 0)
            return errno;
        else
            done += written;
    }
    return 0;
}

#endif
