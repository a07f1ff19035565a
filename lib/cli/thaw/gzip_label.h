/* The name and the time that a gzip file's first header holds, for -N and for gzip's -l. */
#ifndef THAW_CLI_THAW_GZIP_LABEL_H
#define THAW_CLI_THAW_GZIP_LABEL_H

#include "lib/cli/thaw/input.h"

#include <limits.h>

struct gzip_label {
    uint64_t time;
    uint64_t end; /* of the header, leaving out any comment and CRC */
    char name[PATH_MAX];
};

/* What the header does not hold is empty, and so is all of it unless the input is a regular gzip file. */
void read_gzip_label(const struct input *input, struct gzip_label *label);

#endif
