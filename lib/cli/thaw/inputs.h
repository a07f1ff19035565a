/* The files to work on, from the command line, from lists and from directories. */
#ifndef THAW_CLI_THAW_INPUTS_H
#define THAW_CLI_THAW_INPUTS_H

#include "lib/cli/thaw/options.h"

/* They are all found before any is decoded, so that no output is met as an input. */
struct inputs {
    char **names;
    size_t count, capacity;
    bool several; /* more than one was asked for, whatever was found */
};

/* Complains of what it cannot read, and goes on. False if there was any. Free them in either case. */
bool inputs_gather(const struct options *options, struct inputs *inputs);
void inputs_free(struct inputs *inputs);

#endif
