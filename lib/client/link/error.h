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

/* Words a decoder's verdict, with what its detail adds. Returns status. */
int thawlib_fail_decoding(int status, uint64_t detail);

#endif
