#ifndef THAW_LIB_LAUNCH_H
#define THAW_LIB_LAUNCH_H

#include <stdbool.h>

/* Starts a detached thawd on this socket, and connects to whichever daemon comes to listen there. That daemon serves
 * other processes too, so it sheds the caller's soft limits, niceness and set of CPUs. If it cannot, if it cannot
 * listen, or if path is NULL, this starts a private daemon for the one connection instead. */
int thawlib_launch(const char *path, int *socket, bool *is_private);

/* For a private daemon that has hung up before its welcome. */
int thawlib_fail_launch(void);

#endif
