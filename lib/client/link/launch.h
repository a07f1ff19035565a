#ifndef THAW_LIB_LAUNCH_H
#define THAW_LIB_LAUNCH_H

/* Starts a detached thawd on this socket, and connects to whichever daemon comes to listen there. */
int thawlib_launch(const char *path, int *socket);

#endif
