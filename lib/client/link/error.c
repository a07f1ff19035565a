#include "lib/client/link/error.h"

#include "lib/base/bytes.h"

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

void thawlib_keep_fault(struct fault *fault, int status)
{
    if (fault->status == THAW_OK && status != THAW_OK) {
        fault->status = status;
        memcpy(fault->text, last_error, sizeof last_error);
    }
}

/* What stands before and after a status's detail. */
static const struct {
    int status;
    const char *before, *after;
} details[] = {
    { THAW_E_WINDOW, "it is ", " bytes" },  { THAW_E_DICTIONARY_NEEDED, "id ", "" },
    { THAW_E_DICTIONARY_WRONG, "id ", "" }, { THAW_E_VERSION, "it is ", "; OpenZL 21 to 27 are decoded" },
    { THAW_E_CUSTOM_CODEC, "codec ", "" },  { THAW_E_UNKNOWN_CODEC, "codec ", "" },
    { THAW_E_SHAPE, "codec ", "" },         { THAW_E_CODEC_HEADER, "codec ", "" },
    { THAW_E_CODEC_DATA, "codec ", "" },    { THAW_E_LONG_BITSTREAM, "codec ", "" },
    { THAW_E_SCRATCH, "codec ", "" },       { THAW_E_TOO_DEEP, "codec ", "" },
    { THAW_E_METHOD, "method ", "" },
};

const char *thaw_strerror_detail(int status, uint64_t detail, char *text, size_t size)
{
    if (!text || size == 0)
        return status_text(status);
    (void)snprintf(text, size, "%s", status_text(status));
    for (size_t i = 0; detail != 0 && i < COUNT_OF(details); i++)
        if (details[i].status == status)
            (void)snprintf(text, size, "%s (%s%" PRIu64 "%s)", status_text(status), details[i].before, detail,
                           details[i].after);
    return text;
}

int thawlib_fail_decoding(int status, uint64_t detail)
{
    thaw_strerror_detail(status, detail, last_error, sizeof last_error);
    return status;
}
