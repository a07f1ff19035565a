#include "daemon/base/log.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

static enum log_level threshold = LOG_LEVEL_INFO;

void log_set_level(enum log_level level)
{
    threshold = level;
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ); /* one write for a line, so that processes do not interleave */
}

/* The variable is inherited by programs whose standard error goes elsewhere, so it counts only if it names ours. */
static bool goes_to_journal(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat file;
    if (!journal || fstat(fileno(stderr), &file) != 0)
        return false;
    char ours[2 * sizeof "18446744073709551615"];
    snprintf(ours, sizeof ours, "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
    return strcmp(journal, ours) == 0;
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
    static const char *const labels[] = { "thawd: error: ", "thawd: warning: ", "thawd: ", "thawd: debug: " };
    static const char *const priorities[] = { SD_ERR, SD_WARNING, SD_INFO, SD_DEBUG };

    if (level > threshold)
        return;
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        text = NULL;
    va_end(arguments);

    flockfile(stderr);
    fputs(goes_to_journal() ? priorities[level] : labels[level], stderr);
    put_escaped(text ? text : format);
    putc('\n', stderr);
    funlockfile(stderr);
    free(text);
}
