#include "lib/cli/arguments.h"

#include "lib/base/bytes.h"
#include "lib/base/parse_size.h"
#include "lib/cli/message.h"

#include <inttypes.h>
#include <string.h>
#include <thaw/constants.h>

static const char *const engines[ENGINE_COUNT] = {
    [THAW_ENGINE_AUTO] = "auto",
    [THAW_ENGINE_OPENCL] = "opencl",
    [THAW_ENGINE_CPU] = "cpu",
};

static bool find_name(const char *const *names, uint32_t count, const char *text, uint32_t *index)
{
    for (*index = 0; *index < count; ++*index)
        if (strcmp(names[*index], text) == 0)
            return true;
    return false;
}

const char *engine_name(uint32_t engine)
{
    return engine < ENGINE_COUNT ? engines[engine] : "unknown";
}

bool parse_engine(const char *text, uint32_t *engine)
{
    return find_name(engines, COUNT_OF(engines), text, engine) ||
           complain("unknown engine '%s': choose auto, opencl or cpu", text);
}

bool parse_format(const char *text, uint32_t *format)
{
    return format_named(text, format) || complain("unknown format '%s': --help lists them", text);
}

bool parse_amount(const char *option, const char *text, uint64_t least, uint64_t most, uint64_t *amount)
{
    if (parse_size(text, amount) && *amount >= least && *amount <= most)
        return true;
    return complain("--%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", option, least, most, text);
}
