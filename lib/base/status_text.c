#include "lib/base/status_text.h"

#include <thaw/constants.h>

#define STATUS_CASE(name, number, text)                                                                                \
    case number:                                                                                                       \
        return text;

const char *thawlib_status_text(int status)
{
    switch (status) {
        THAW_STATUS_LIST(STATUS_CASE)
    default:
        return status >= 100 && status <= 199 ? "the input cannot be decoded" : "unknown status";
    }
}
