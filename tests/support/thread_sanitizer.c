/* Linked into each program that runs under ThreadSanitizer. */
#include <poll.h>
#include <stddef.h>

/* The sanitizer makes a thread's record of signals at its first blocking call, and GCC 12's loses a signal that comes
 * meanwhile. A daemon that is stopped as it starts would then never exit. So that call comes before any handler. */
__attribute__((constructor)) static void make_record_of_signals(void)
{
    poll(NULL, 0, 0);
}
