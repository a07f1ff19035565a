#include "lib/cli/thawctl/query.h"

#include "lib/base/bytes.h"
#include "lib/cli/message.h"

#include <stdlib.h>

static json_t *parse_answer(thaw_client *client, char *text)
{
    json_error_t error;
    json_t *answer = json_loads(text, 0, &error);
    thaw_free(client, text);
    if (!answer)
        complain("the daemon's answer is not JSON: %s", error.text);
    return answer;
}

json_t *query_topic(thaw_client *client, enum thaw_topic topic)
{
    char *text;
    if (thaw_query(client, topic, NULL, 0, NULL, &text) == THAW_OK)
        return parse_answer(client, text);
    complain("%s", thaw_last_error());
    return NULL;
}

json_t *query_plan(thaw_client *client, const char *path, const struct contents *input,
                   const struct thaw_params *params)
{
    char *text;
    int status = thaw_query(client, THAW_TOPIC_EXPLAIN, input->data, input->size, params, &text);
    if (status == THAW_OK)
        return parse_answer(client, text);
    char cause[CAUSE_SIZE];
    describe_failure(cause, status);
    complain("%s: %s", path, cause);
    return NULL;
}

long long integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

void print_field(const char *before, const json_t *object, const char *key)
{
    fputs(before, stdout);
    print_escaped(stdout, text_at(object, key));
}

size_t length_at(const json_t *object, const char *key)
{
    return json_array_size(json_object_get(object, key));
}

const json_t *element_at(const json_t *object, const char *key, size_t index)
{
    return json_array_get(json_object_get(object, key), index);
}

void print_each(const json_t *object, const char *key, void (*print)(const json_t *element))
{
    for (size_t i = 0; i < length_at(object, key); i++)
        print(element_at(object, key, i));
}

json_t *json_file_name(const char *name)
{
    json_t *string = json_string(name);
    char *escaped;
    size_t size;
    FILE *stream = string ? NULL : open_memstream(&escaped, &size);
    if (stream) {
        print_escaped(stream, name);
        fclose(stream);
        string = json_string(escaped);
        free(escaped);
    }
    return string;
}

void print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    putchar('\n');
}

struct size_text size_text(long long bytes)
{
    static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB" };
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        value /= 1024;
    struct size_text result;
    snprintf(result.text, sizeof(result.text), "%.4g %s", value, units[unit]);
    return result;
}
