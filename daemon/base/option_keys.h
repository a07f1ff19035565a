/* The one table of settings behind the flags, --set and the configuration file. */
#ifndef THAW_OPTION_KEYS_H
#define THAW_OPTION_KEYS_H

#include "daemon/base/settings.h"

#include <stddef.h>

enum value_kind {
    VALUE_TEXT,
    VALUE_DEVICE, /* each one adds to the list */
    VALUE_SIZE,
    VALUE_NUMBER,
    VALUE_COUNT, /* a number that is stored as a size is */
    VALUE_MODE,
    VALUE_CHOICE,        /* stored as its position among the choices */
    VALUE_NUMBER_CHOICE, /* stored as the number that it spells */
    VALUE_SWITCH
};

struct option_key {
    const char *name;
    const char *value; /* for --help; of a choice, the choices with bars between them */
    const char *help;
    enum value_kind kind;
    size_t offset; /* in struct options */
    uint64_t least, most;
};

enum {
    OPTION_KEY_COUNT = 52
};

extern const struct option_key option_keys[OPTION_KEY_COUNT];

/* Whatever the letter case, and with _ for -. */
bool option_key_matches(const char *key, const char *typed);

/* On failure, logs the cause after `origin`, which says where the setting came from. */
bool option_set(struct options *options, const char *origin, const char *name, const char *value);

#endif
