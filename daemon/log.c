#include "daemon/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static enum log_level threshold = LOG_LEVEL_INFO;

void log_set_level(enum log_level level)
{
    threshold = level;
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ); /* one write for a line, so that processes do not interleave */
}

static void put_escaped(const char *text)
{
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        if (*byte < ' ' || *byte == 0x7f)
            fprintf(stderr, "\\x%02x", *byte);
        else
            putc(*byte, stderr);
    }
}

void log_line(enum log_level level, const char *format, ...)
{
    static const char *const labels[] = { "error: ", "warning: ", "", "debug: " };

    if (level > threshold)
        return;
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        text = NULL;
    va_end(arguments);

    flockfile(stderr);
    fprintf(stderr, "thawd: %s", labels[level]);
    put_escaped(text ? text : format);
    putc('\n', stderr);
    funlockfile(stderr);
    free(text);
}
