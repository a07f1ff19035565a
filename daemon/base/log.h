/* One line per event on standard error, from any thread. Control characters in the text are escaped.
 * Where that is the journal, a line begins with its priority in place of our name. */
#ifndef THAW_LOG_H
#define THAW_LOG_H

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO,
    LOG_LEVEL_DEBUG
};

/* Before any thread starts. The default is LOG_LEVEL_INFO. */
void log_set_level(enum log_level level);

void log_line(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
