#include "lib/cli/message.h"

#include "lib/framing/openzl_headers.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <locale.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <thaw/thaw.h>
#include <wchar.h>
#include <wctype.h>

static const char *program_name;
static int status_of_warnings;
static bool hides_warnings, silent;
static int status_width;

void messages_start(const char *program)
{
    program_name = program;
    setlocale(LC_CTYPE, "C.UTF-8");
    /* Whole lines, so that programs that share a log do not mix theirs. */
    setvbuf(stderr, NULL, _IOLBF, 0);
}

/* These count as printable, yet they reorder the text around them. */
static bool is_direction_control(wchar_t character)
{
    return (character >= 0x202a && character <= 0x202e) || (character >= 0x2066 && character <= 0x2069);
}

void print_escaped(FILE *stream, const char *text)
{
    for (size_t left = strlen(text), length; left; text += length, left -= length) {
        mbstate_t state = { 0 };
        wchar_t character;
        length = mbrtowc(&character, text, left, &state);
        if (length > left || !iswprint(character) || is_direction_control(character)) {
            fprintf(stream, "\\x%02x", (unsigned char)*text);
            length = 1;
        } else if (character == L'\\') {
            fputs("\\\\", stream);
        } else {
            fwrite(text, 1, length, stream);
        }
    }
}

void silence_complaints(void)
{
    silent = true;
}

void show_status_line(const char *text)
{
    flockfile(stderr);
    if (status_width > 0 || *text) {
        fprintf(stderr, "\r%-*s%s", status_width, text, *text ? "" : "\r");
        fflush(stderr);
    }
    status_width = (int)strlen(text);
    funlockfile(stderr);
}

__attribute__((format(printf, 1, 0))) static void say(const char *format, va_list arguments)
{
    char *text;
    if (vasprintf(&text, format, arguments) < 0)
        text = NULL;
    flockfile(stderr);
    show_status_line("");
    fprintf(stderr, "%s: ", program_name);
    print_escaped(stderr, text ? text : strerror(ENOMEM));
    fputc('\n', stderr);
    funlockfile(stderr);
    free(text);
}

bool complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!silent)
        say(format, arguments);
    va_end(arguments);
    return false;
}

bool complain_or_warn(int status, const char *format, ...)
{
    const bool is_warning = status != EXIT_FAILURE;
    va_list arguments;
    va_start(arguments, format);
    if (is_warning ? !hides_warnings : !silent)
        say(format, arguments);
    va_end(arguments);
    if (is_warning && status != EXIT_SUCCESS)
        status_of_warnings = status;
    return is_warning;
}

void silence_warnings(void)
{
    hides_warnings = true;
}

bool complain_of_option(int result, char *const *argv)
{
    if (result == ':')
        return complain("%s needs a value; see %s --help", argv[optind - 1], program_name);
    if (optopt && optopt <= UCHAR_MAX)
        return complain("bad option -%c; see %s --help", optopt, program_name);
    return complain("bad option %s; see %s --help", argv[optind - 1], program_name);
}

static const char *hint_for(int status)
{
    switch (status) {
    case THAW_E_DICTIONARY_NEEDED:
        return "; name it with -D";
    case THAW_E_NO_DEVICE:
        return "; `thawctl devices` says why";
    case THAW_E_NO_CPU_ENGINE:
        return "; use --engine auto or opencl";
    case THAW_E_DEVICE_MEMORY:
        return "; raise the daemon's device-memory";
    default:
        return "";
    }
}

void describe_failure(char cause[CAUSE_SIZE], int status)
{
    const char *text = thaw_last_error();
    if (status == THAW_E_SCRATCH)
        snprintf(cause, CAUSE_SIZE, "%s; the limit is %d times a chunk's output", text, OPENZL_SCRATCH_MULTIPLE);
    else if (status == THAW_E_TOO_DEEP)
        snprintf(cause, CAUSE_SIZE, "%s; the limit is %d codecs in a row, and %d waits for a size", text,
                 OPENZL_DEEPEST_GRAPH, OPENZL_MOST_PAUSES);
    else
        snprintf(cause, CAUSE_SIZE, "%s%s", text, hint_for(status));
}

int exit_status(bool succeeded)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        succeeded = errno != EPIPE && complain("cannot write standard output: %s", strerror(errno));
    return succeeded ? status_of_warnings : EXIT_FAILURE;
}
