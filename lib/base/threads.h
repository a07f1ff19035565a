/* Threads that a program does not notice. */
#ifndef THAW_THREADS_H
#define THAW_THREADS_H

#include "lib/base/bytes.h"

#include <pthread.h>
#include <signal.h>

/* It takes no signals, and its stack is small enough for a tight `ulimit -v`. Gives 0 or an errno. */
static inline int start_quiet_thread(pthread_t *thread, void *(*function)(void *), void *argument)
{
    pthread_attr_t attributes;
    sigset_t all, before;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, MIB);
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int error = pthread_create(thread, &attributes, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

#endif
