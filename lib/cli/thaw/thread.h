#ifndef THAW_CLI_THAW_THREAD_H
#define THAW_CLI_THAW_THREAD_H

#include <pthread.h>
#include <signal.h>

/* Starts a thread that takes no signals: they are for the main thread, which owns the temporary file.
 * Gives 0 or an errno. */
static inline int start_thread(pthread_t *thread, void *(*function)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int error = pthread_create(thread, NULL, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

#endif
