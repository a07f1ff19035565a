#include "lib/base/parse_size.h"

#include <string.h>
#include <strings.h>

static bool parse_unit(const char *text, unsigned *shift)
{
    static const char prefixes[] = "KkMmGgTt";

    *shift = 0;
    if (!*text || strcasecmp(text, "B") == 0)
        return true;
    const char *prefix = strchr(prefixes, *text);
    if (!prefix)
        return false;
    *shift = 10 * (unsigned)((prefix - prefixes) / 2 + 1);
    return !text[1] || strcasecmp(text + 1, "B") == 0 || strcasecmp(text + 1, "iB") == 0;
}

bool parse_size(const char *text, uint64_t *size)
{
    const size_t digits = strspn(text, "0123456789");
    unsigned shift = 0;
    if (digits == 0 || !parse_unit(text + digits + strspn(text + digits, " \t"), &shift))
        return false;

    uint64_t value = 0;
    for (size_t i = 0; i < digits; i++) {
        const unsigned digit = (unsigned)(text[i] - '0');
        if (value > (UINT64_MAX - digit) / 10)
            return false;
        value = value * 10 + digit;
    }
    if (value > UINT64_MAX >> shift)
        return false;
    *size = value << shift;
    return true;
}
