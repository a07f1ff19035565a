#include "lib/error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <thaw/thaw.h>

static _Thread_local char last_error[ERROR_TEXT_SIZE];

const char *thaw_version(void)
{
    return PACKAGE_VERSION;
}

const char *thaw_strerror(int status)
{
    return status_text(status);
}

const char *thaw_last_error(void)
{
    return last_error;
}

void thawlib_set_error(const char *format, ...)
{
    char text[ERROR_TEXT_SIZE]; /* an argument may be the previous text */
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(last_error, text, strlen(text) + 1);
}

void thawlib_set_system_error(int error, const char *format, ...)
{
    char action[ERROR_TEXT_SIZE], cause[128];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(action, sizeof action, format, arguments);
    va_end(arguments);
    thawlib_set_error("%s: %s", action, strerror_r(error, cause, sizeof cause));
    errno = error;
}

int thawlib_fail_decoding(int status, uint64_t detail)
{
    const char *text = status_text(status);
    if (detail != 0 && status == THAW_E_WINDOW)
        return FAIL(status, "%s (it is %" PRIu64 " bytes)", text, detail);
    if (detail != 0 && (status == THAW_E_DICTIONARY_NEEDED || status == THAW_E_DICTIONARY_WRONG))
        return FAIL(status, "%s (id %" PRIu64 ")", text, detail);
    return FAIL(status, "%s", text);
}
