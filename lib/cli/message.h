/* What the command-line tools say to people. Names and other outside text never reach a terminal unescaped. */
#ifndef THAW_CLI_MESSAGE_H
#define THAW_CLI_MESSAGE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum {
    CAUSE_SIZE = 512
};

/* Call it first. program starts every message, and must stay valid. */
void messages_start(const char *program);

/* Writes valid, printable UTF-8: any other byte becomes \xNN, and a backslash is doubled. */
void print_escaped(FILE *stream, const char *text);

/* One escaped line on standard error. It returns false, so that a failing function can end with it. */
bool complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* With the exit status 1, a complaint. With any other, a warning: it returns true, and the program exits with that
 * status unless it fails. */
bool complain_or_warn(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* From now on, they are not shown. */
void silence_warnings(void);
void silence_complaints(void);

/* Rewrites the terminal's last line, from any thread. The text is plain ASCII. "" wipes the line, as a complaint does.
 * Whoever else writes to standard error wipes it first, under flockfile(3). */
void show_status_line(const char *text);

/* Explains the '?' or ':' that getopt_long has just returned. Its option string must start with ':'. */
bool complain_of_option(int result, char *const *argv);

/* Why this thread's last libthaw call failed, and what the user can do about it. */
void describe_failure(char cause[CAUSE_SIZE], int status);

/* Flushes standard output, and gives the exit status of a program that has otherwise fared as told. */
int exit_status(bool succeeded);

#endif
