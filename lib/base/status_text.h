#ifndef THAW_STATUS_TEXT_H
#define THAW_STATUS_TEXT_H

/* A static string for any number, known or not. */
const char *thawlib_status_text(int status);

/* The symbol has the prefix because programs link it with the static library. */
static inline const char *status_text(int status)
{
    return thawlib_status_text(status);
}

#endif
