/* Lets a language's runtime end the calls of one thread, as for Ctrl-C. */
#ifndef THAW_LIB_INTERRUPTION_H
#define THAW_LIB_INTERRUPTION_H

#include "lib/base/clock.h"
#include "lib/client/link/error.h"

#include <stdbool.h>

#define QUESTION_INTERVAL (50 * MILLISECOND)

/* While a call waits, it asks at that interval, without the client's lock. After a yes it cancels its work. */
struct interruption {
    bool (*is_wanted)(struct interruption *interruption);
    int64_t grace;                    /* how long the daemon then has to answer, before the client leaves it */
    int64_t next_question, wanted_at; /* 0 at first */
};

/* For the calling thread; NULL for none. Returns the one before. */
struct interruption *thawlib_set_interruption(struct interruption *interruption);

/* When the next question is due: NO_DEADLINE for a thread that cannot be interrupted. */
int64_t thawlib_next_question(void);

/* Asks if that is due, and returns thawlib_is_interrupted. Called without the lock. */
bool thawlib_ask_for_interruption(void);

/* Whether the answer has been yes; and whether the grace has run out since. */
bool thawlib_is_interrupted(void);
bool thawlib_is_out_of_grace(void);

#define FAIL_INTERRUPTED() FAIL(THAW_E_CANCELLED, "the call was interrupted")

#endif
