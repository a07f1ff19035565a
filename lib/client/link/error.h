/* The text behind thaw_last_error. */
#ifndef THAW_LIB_ERROR_H
#define THAW_LIB_ERROR_H

#include "lib/base/status_text.h"

#include <errno.h>
#include <stdint.h>
#include <thaw/constants.h>

enum {
    ERROR_TEXT_SIZE = 512
};

void thawlib_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
void thawlib_set_system_error(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Each of these sets the calling thread's text and yields the status to return. */
#define FAIL(status, ...) (thawlib_set_error(__VA_ARGS__), (status))
#define FAIL_NO_MEMORY() FAIL(THAW_E_NO_MEMORY, "%s", status_text(THAW_E_NO_MEMORY))
#define FAIL_NULL_ARGUMENT() FAIL(THAW_E_INVALID, "%s: a required argument is NULL", __func__)
#define FAIL_SYSTEM(...)                                                                                               \
    (thawlib_set_system_error(errno, __VA_ARGS__),                                                                     \
     errno == ENOMEM || errno == ENOSPC ? THAW_E_NO_MEMORY : THAW_E_SYSTEM)

/* A failure that is kept for later, or for another thread. */
struct fault {
    int status;
    char text[ERROR_TEXT_SIZE];
};

/* Keeps this thread's text with the status, unless that is THAW_OK or an earlier fault is kept. */
void thawlib_keep_fault(struct fault *fault, int status);

#define FAIL_AGAIN(fault) FAIL((fault)->status, "%s", (fault)->text)

/* Words a decoder's verdict, with what its detail adds. Returns status. */
int thawlib_fail_decoding(int status, uint64_t detail);

#endif
