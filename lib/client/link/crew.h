/* A client's threads, for large copies and reads. They take no signals, start when there is work, and end soon after
 * it. Nothing depends on them: whoever needs a task that no thread has begun runs it. */
#ifndef THAW_LIB_CREW_H
#define THAW_LIB_CREW_H

#include "lib/client/link/state.h"

struct task {
    struct link link; /* empty unless it is posted and has not begun */
    /* Called with the lock held. It may wait. */
    void (*run)(thaw_client *client, struct task *task);
};

/* Also for a child process, which has none of the threads. */
void thawlib_crew_init(thaw_client *client);

/* Waits for the tasks that have begun. May wait. */
void thawlib_crew_dismiss(thaw_client *client);

/* How many threads can usefully work at once, the caller's among them. */
unsigned thawlib_crew_width(const thaw_client *client);

void thawlib_post(thaw_client *client, struct task *task);

/* False if the task is not posted, or has begun. */
bool thawlib_withdraw(thaw_client *client, struct task *task);

/* Calls work for each index below count, without the lock, on this thread and others. May wait. */
void thawlib_in_parallel(thaw_client *client, size_t count, void (*work)(void *context, size_t index), void *context);

/* memcpy(3), on several threads if it is large. May wait. */
void thawlib_copy(thaw_client *client, void *to, const void *from, size_t size);

#endif
