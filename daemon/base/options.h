/* thawd's command line and configuration file. */
#ifndef THAW_OPTIONS_H
#define THAW_OPTIONS_H

#include "daemon/base/log.h"
#include "daemon/base/server_settings.h"
#include "daemon/base/settings.h"

/* Owns its strings. */
struct options {
    struct server_settings server;
    struct service_settings service;
    enum log_level log_level;
};

enum options_outcome {
    OPTIONS_RUN,
    OPTIONS_ANSWERED, /* --help or --version */
    OPTIONS_BAD       /* and the cause is logged */
};

/* Call options_free whatever the outcome. */
enum options_outcome options_read(struct options *options, int argc, char **argv);
void options_free(struct options *options);

#endif
