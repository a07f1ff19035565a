/* Option values that both tools take. The parsers complain when they fail. */
#ifndef THAW_CLI_ARGUMENTS_H
#define THAW_CLI_ARGUMENTS_H

#include "lib/framing/formats.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    ENGINE_COUNT = 3
};

/* engine is an enum thaw_engine. */
const char *engine_name(uint32_t engine);

bool parse_engine(const char *text, uint32_t *engine);
bool parse_format(const char *text, uint32_t *format);

/* A number with an optional unit, as in 64K or 1GiB. option is its long name. */
bool parse_amount(const char *option, const char *text, uint64_t least, uint64_t most, uint64_t *amount);

#endif
