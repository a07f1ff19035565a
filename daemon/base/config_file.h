/* The configuration file: lines of KEY = VALUE. */
#ifndef THAW_CONFIG_FILE_H
#define THAW_CONFIG_FILE_H

#include "daemon/base/settings.h"

/* Logs every fault with its line, and returns false if there was one. */
bool config_file_read(struct options *options, const char *path, bool may_be_missing);

#endif
