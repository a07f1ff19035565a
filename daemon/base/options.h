/* thawd's command line and configuration file. */
#ifndef THAW_OPTIONS_H
#define THAW_OPTIONS_H

#include "daemon/base/settings.h"

enum options_outcome {
    OPTIONS_RUN,
    OPTIONS_ANSWERED, /* --help or --version */
    OPTIONS_BAD       /* and the cause is logged */
};

/* Call options_free whatever the outcome. */
enum options_outcome options_read(struct options *options, int argc, char **argv);
void options_free(struct options *options);

#endif
