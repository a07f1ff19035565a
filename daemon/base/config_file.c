#include "daemon/base/config_file.h"

#include "daemon/base/option_keys.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <limits.h>
#include <string.h>

struct reading {
    struct options *options;
    const char *path;
    FILE *file;
    int line;
    bool failed;
};

static bool is_comment(const char *line, size_t length)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    size_t start = sizeof byte_order_mark - 1;
    if (length < start || memcmp(line, byte_order_mark, start) != 0)
        start = 0;
    return start < length && (line[start] == '#' || line[start] == ';');
}

static bool skip(FILE *file, int wanted)
{
    const int byte = getc(file);
    if (byte != wanted)
        ungetc(byte, file);
    return byte == wanted;
}

/* Gives any end of a line as LF, and a no-break space, as text copied from a web page has, as a plain one. */
static int next_byte(FILE *file)
{
    const int byte = getc(file);
    if (byte == '\r') {
        skip(file, '\n');
        return '\n';
    }
    return byte == 0xC2 && skip(file, 0xA0) ? ' ' : byte;
}

/* inih tells its handler no line number, splits a long line silently, and takes an indented one to continue the
 * last value. Reading the lines for it avoids all three. */
static char *read_line(char *line, int capacity, void *context)
{
    struct reading *reading = context;
    int length = 0;
    int byte = next_byte(reading->file);
    if (byte == EOF)
        return NULL;

    reading->line++;
    while (byte == ' ' || byte == '\t')
        byte = next_byte(reading->file);
    for (; byte != EOF && byte != '\n'; byte = next_byte(reading->file)) {
        if (byte == 0 || length == capacity - 1) {
            log_line(LOG_LEVEL_ERROR, "%s:%d: not a line of text of at most %d bytes", reading->path, reading->line,
                     capacity - 1);
            reading->failed = true;
            return NULL;
        }
        if (!is_comment(line, (size_t)length)) /* which may be of any length */
            line[length++] = (char)byte;
    }
    line[length] = '\0';
    return line;
}

/* A # begins a comment only as a word of its own, since a path may hold one. */
static size_t length_before_comment(const char *text)
{
    size_t length = 0;
    while (text[length] && !(text[length] == '#' && (length == 0 || isblank((unsigned char)text[length - 1])) &&
                             (!text[length + 1] || isblank((unsigned char)text[length + 1]))))
        length++;
    while (length > 0 && isblank((unsigned char)text[length - 1]))
        length--;
    return length;
}

/* Takes off quotes and a comment. False if a quote is not closed, or is followed by more. */
static bool unwrap(const char *typed, char *value, size_t capacity)
{
    size_t length = length_before_comment(typed);
    if (*typed == '"' || *typed == '\'') {
        const char *closing = strchr(typed + 1, *typed);
        const char *rest = closing ? closing + 1 + strspn(closing + 1, " \t") : NULL;
        if (!rest || (*rest && *rest != '#'))
            return false;
        length = (size_t)(closing - ++typed);
    }
    snprintf(value, capacity, "%.*s", (int)length, typed);
    return true;
}

static int take_setting(void *context, const char *section, const char *name, const char *typed)
{
    struct reading *reading = context;
    char origin[PATH_MAX + 16], value[PATH_MAX];
    snprintf(origin, sizeof origin, "%s:%d", reading->path, reading->line);

    bool is_set = false;
    if (*section)
        log_line(LOG_LEVEL_ERROR, "%s: %s is under [%s], but there are no sections", origin, name, section);
    else if (!unwrap(typed, value, sizeof value))
        log_line(LOG_LEVEL_ERROR, "%s: the value of %s begins with a quote, but does not end with it", origin, name);
    else
        is_set = option_set(reading->options, origin, name, value);
    reading->failed |= !is_set;
    return 1; /* so that inih's own result concerns syntax alone */
}

bool config_file_read(struct options *options, const char *path, bool may_be_missing)
{
    struct reading reading = { .options = options, .path = path, .file = fopen(path, "re") };
    if (!reading.file) {
        if (may_be_missing && errno == ENOENT)
            return true;
        log_line(LOG_LEVEL_ERROR, "cannot read %s: %s", path, strerror(errno));
        return false;
    }

    const int bad_line = ini_parse_stream(read_line, &reading, take_setting, &reading);
    const bool unreadable = ferror(reading.file) != 0;
    if (unreadable)
        log_line(LOG_LEVEL_ERROR, "cannot read %s: %s", path, strerror(errno));
    else if (bad_line != 0)
        log_line(LOG_LEVEL_ERROR, "%s:%d: expected KEY = VALUE", path, bad_line);
    fclose(reading.file);
    return !unreadable && bad_line == 0 && !reading.failed;
}
