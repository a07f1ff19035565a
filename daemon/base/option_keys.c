#include "daemon/base/option_keys.h"

#include "lib/base/bytes.h"
#include "lib/base/parse_size.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SERVER(field) offsetof(struct options, server.field)
#define LIMIT(field) offsetof(struct options, server.limits.field)
#define SERVICE(field) offsetof(struct options, service.field)
#define QUOTA_KEYS(name, quota, value, kind, help)                                                                     \
    { "max-user-" name, value, help "of one user", kind, LIMIT(user[quota]), 1, LARGEST_QUOTA },                       \
    {                                                                                                                  \
        "max-total-" name, value, help "of all users", kind, LIMIT(total[quota]), 1, LARGEST_QUOTA                     \
    }
#define COUNT_KEYS(name, quota) QUOTA_KEYS(name, quota, "N", VALUE_COUNT, "")
#define SIZE_KEYS(name, quota, help) QUOTA_KEYS(name, quota, "SIZE", VALUE_SIZE, help)
#define LARGEST_QUOTA (65536 * GIB)

_Static_assert(sizeof(enum log_level) == sizeof(unsigned), "choices are stored as unsigned");

const struct option_key option_keys[] = {
    { "socket", "PATH", "where to listen", VALUE_TEXT, SERVER(socket), 1, 0 },
    { "socket-mode", "OCTAL", "the socket's permissions", VALUE_MODE, SERVER(socket_mode), 0, 0777 },
    { "socket-group", "GROUP", "the socket's group", VALUE_TEXT, SERVER(socket_group), 1, 0 },
    { "log-level", "error|warning|info|debug", "what to log", VALUE_CHOICE, offsetof(struct options, log_level), 0, 0 },
    { "idle-exit", "SECONDS", "exit after this long without a client; 0: never", VALUE_NUMBER,
      SERVER(idle_exit_seconds), 0, 1000000 },
    { "drain-time", "SECONDS", "for work, and streams that cannot resume, to end after SIGTERM", VALUE_NUMBER,
      SERVER(drain_seconds), 0, 1000000 },
    { "stall-time", "SECONDS", "wait this long for the memory of a stream that stands still", VALUE_NUMBER,
      SERVER(stall_seconds), 0, 1000000 },

    { "device", "SPEC", "gpu, cpu, none, a number or part of a name; may repeat", VALUE_DEVICE, SERVICE(devices), 1,
      0 },
    { "device-memory", "SIZE", "the most to take on each device", VALUE_SIZE, SERVICE(device_memory), MIB, 1024 * GIB },
    { "cpu-threads", "N", "threads of the CPU engine", VALUE_NUMBER, SERVICE(cpu_threads), 1, 1024 },
    { "cache-directory", "PATH", "for built kernels; empty: no cache", VALUE_TEXT, SERVICE(cache_directory), 0, 0 },

    { "batch-size", "SIZE", "output of one batch", VALUE_SIZE, SERVICE(batch_size), 128 * KIB, GIB },
    { "batches-in-flight", "N", "on each device", VALUE_NUMBER, SERVICE(batches_in_flight), 1, 16 },
    { "batch-delay", "MS", "wait for more work before a batch", VALUE_NUMBER, SERVICE(batch_delay_ms), 0, 60000 },
    { "execution", "auto|walk|chase", "how matches are executed", VALUE_CHOICE, SERVICE(execution), 0, 0 },
    { "walk-limit", "SIZE", "the largest frame that auto walks", VALUE_SIZE, SERVICE(walk_limit), 1, GIB },
    { "literal-store", "auto|packed|cached", "how literals are stored", VALUE_CHOICE, SERVICE(literal_store), 0, 0 },
    { "group-size", "32|64|128|256", "work-items in a group", VALUE_NUMBER_CHOICE, SERVICE(group_size), 0, 0 },
    { "local-memory", "SIZE", "the most that a group uses", VALUE_SIZE, SERVICE(local_memory), 32 * KIB, GIB },
    { "plain-kernels", "no|yes|false|true|off|on|0|1", "leave out vendor extensions", VALUE_SWITCH,
      SERVICE(plain_kernels), 0, 0 },

    { "max-message-size", "SIZE", "of one message", VALUE_SIZE, LIMIT(message_size), 4 * KIB, 2 * GIB },
    { "max-items", "N", "in one request", VALUE_NUMBER, LIMIT(items), 1, 1 << 24 },
    { "max-request-bytes", "SIZE", "input and room of one request", VALUE_SIZE, LIMIT(request_bytes), 1,
      LARGEST_QUOTA },
    { "max-window", "SIZE", "of a frame", VALUE_SIZE, LIMIT(window), KIB, MAX_WINDOW },
    { "max-regions", "N", "of a connection", VALUE_NUMBER, LIMIT(regions), 1, 1 << 16 },
    { "max-region-bytes", "SIZE", "of a connection", VALUE_SIZE, LIMIT(region_bytes), 1, 65536 * GIB },
    { "max-dictionaries", "N", "of a connection", VALUE_NUMBER, LIMIT(dictionaries), 1, 1 << 16 },
    { "max-dictionary-bytes", "SIZE", "of a connection", VALUE_SIZE, LIMIT(dictionary_bytes), 1, 65536 * GIB },
    { "max-streams", "N", "of a connection", VALUE_NUMBER, LIMIT(streams), 1, 1 << 16 },
    { "max-requests", "N", "in flight on a connection", VALUE_NUMBER, LIMIT(requests), 1, 1 << 16 },
    { "max-items-in-flight", "N", "on a connection", VALUE_NUMBER, LIMIT(items_in_flight), 1, 1 << 30 },
    { "max-buffered-bytes", "SIZE", "inline input and unread replies of a connection", VALUE_SIZE,
      LIMIT(buffered_bytes), 1, 1024 * GIB },

    COUNT_KEYS("connections", QUOTA_CONNECTIONS),
    COUNT_KEYS("regions", QUOTA_REGIONS),
    SIZE_KEYS("region-bytes", QUOTA_REGION_BYTES, ""),
    COUNT_KEYS("dictionaries", QUOTA_DICTIONARIES),
    SIZE_KEYS("dictionary-bytes", QUOTA_DICTIONARY_BYTES, ""),
    COUNT_KEYS("streams", QUOTA_STREAMS),
    SIZE_KEYS("window-bytes", QUOTA_WINDOW_BYTES, "held by the streams "),
    COUNT_KEYS("items-in-flight", QUOTA_ITEMS_IN_FLIGHT),
    SIZE_KEYS("bytes-in-flight", QUOTA_BYTES_IN_FLIGHT, "input and room "),
    SIZE_KEYS("buffered-bytes", QUOTA_BUFFERED_BYTES, "messages and unread replies "),
};

static bool parse_number(const char *text, int base, uint64_t *number)
{
    *number = strtoull(text, NULL, base); /* saturates, past every key's range */
    return *text && !text[strspn(text, base == 8 ? "01234567" : "0123456789")];
}

static bool parse_choice(const char *choices, const char *text, uint64_t *position)
{
    for (*position = 0;; ++*position) {
        const size_t length = strcspn(choices, "|");
        if (length == strlen(text) && strncasecmp(choices, text, length) == 0)
            return true;
        if (!choices[length])
            return false;
        choices += length + 1;
    }
}

static bool parse_value(const struct option_key *key, const char *text, uint64_t *number)
{
    switch (key->kind) {
    case VALUE_TEXT:
    case VALUE_DEVICE:
        return strlen(text) >= key->least;
    case VALUE_SIZE:
        return parse_size(text, number) && *number >= key->least && *number <= key->most;
    case VALUE_NUMBER:
    case VALUE_COUNT:
    case VALUE_MODE:
        return parse_number(text, key->kind == VALUE_MODE ? 8 : 10, number) && *number >= key->least &&
               *number <= key->most;
    case VALUE_NUMBER_CHOICE:
        return parse_choice(key->value, text, number) && parse_number(text, 10, number);
    default:
        return parse_choice(key->value, text, number);
    }
}

struct size_text {
    char text[32];
};

static struct size_text spell_size(uint64_t size)
{
    static const char *const units[] = { "", "K", "M", "G", "T" };
    size_t unit = 0;
    for (; size % KIB == 0 && unit + 1 < COUNT_OF(units); unit++)
        size /= KIB;
    struct size_text spelled;
    snprintf(spelled.text, sizeof spelled.text, "%" PRIu64 "%s", size, units[unit]);
    return spelled;
}

static void complain(const struct option_key *key, const char *origin, const char *text)
{
    char wanted[96];
    if (key->kind == VALUE_SIZE)
        snprintf(wanted, sizeof wanted, "a size from %s to %s", spell_size(key->least).text,
                 spell_size(key->most).text);
    else if (key->kind == VALUE_NUMBER || key->kind == VALUE_COUNT)
        snprintf(wanted, sizeof wanted, "a whole number from %" PRIu64 " to %" PRIu64, key->least, key->most);
    else if (key->kind == VALUE_MODE)
        snprintf(wanted, sizeof wanted, "an octal mode up to 0777");
    else if (key->kind == VALUE_TEXT || key->kind == VALUE_DEVICE)
        snprintf(wanted, sizeof wanted, "a value");
    else
        snprintf(wanted, sizeof wanted, "one of %s", key->value);
    log_line(LOG_LEVEL_ERROR, "%s: %s takes %s, not \"%s\"", origin, key->name, wanted, text);
}

static bool store_text(const char **field, const char *text)
{
    free((void *)*field);
    *field = strdup(text);
    if (!*field)
        log_line(LOG_LEVEL_ERROR, "out of memory");
    return *field != NULL;
}

static bool add_device(struct service_settings *service, const char *origin, const char *text)
{
    if (service->device_count == MAX_DEVICES) {
        log_line(LOG_LEVEL_ERROR, "%s: device is given more than %d times", origin, MAX_DEVICES);
        return false;
    }
    static const char *const kinds[] = { "gpu", "cpu", "none" };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        text = strcasecmp(text, kinds[i]) == 0 ? kinds[i] : text;
    return store_text(&service->devices[service->device_count++], text);
}

bool option_key_matches(const char *key, const char *typed)
{
    for (; *key; key++, typed++) {
        if (*key != (*typed == '_' ? '-' : tolower((unsigned char)*typed)))
            return false;
    }
    return !*typed;
}

static const struct option_key *find_key(const char *name)
{
    for (size_t i = 0; i < OPTION_KEY_COUNT; i++) {
        if (option_key_matches(option_keys[i].name, name))
            return &option_keys[i];
    }
    return NULL;
}

bool option_set(struct options *options, const char *origin, const char *name, const char *value)
{
    const struct option_key *key = find_key(name);
    if (!key) {
        log_line(LOG_LEVEL_ERROR, "%s: unknown key \"%s\"; thawd --help lists the keys", origin, name);
        return false;
    }
    uint64_t number = 0;
    if (!parse_value(key, value, &number)) {
        complain(key, origin, value);
        return false;
    }

    void *field = (char *)options + key->offset;
    if (key->kind == VALUE_TEXT)
        return store_text(field, value);
    if (key->kind == VALUE_DEVICE)
        return add_device(&options->service, origin, value);
    if (key->kind == VALUE_SIZE || key->kind == VALUE_COUNT)
        *(uint64_t *)field = number;
    else if (key->kind == VALUE_SWITCH)
        *(bool *)field = number % 2 == 1;
    else
        *(unsigned *)field = (unsigned)number;
    return true;
}
