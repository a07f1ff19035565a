/* The daemon's JSON: asking for it, reading it and printing it. */
#ifndef THAW_CLI_THAWCTL_QUERY_H
#define THAW_CLI_THAWCTL_QUERY_H

#include "lib/cli/contents.h"

#include <jansson.h>
#include <thaw/thaw.h>

/* Both give a new reference, or complain and give NULL. */
json_t *query_topic(thaw_client *client, enum thaw_topic topic);
json_t *query_plan(thaw_client *client, const char *path, const struct contents *input,
                   const struct thaw_params *params);

/* A missing field reads as 0 or "", so that a daemon of another version can still be shown. */
long long integer_at(const json_t *object, const char *key);
double number_at(const json_t *object, const char *key);
const char *text_at(const json_t *object, const char *key);
size_t length_at(const json_t *object, const char *key);
const json_t *element_at(const json_t *object, const char *key, size_t index);

/* A text field, escaped; and each element of an array. */
void print_field(const char *before, const json_t *object, const char *key);
void print_each(const json_t *object, const char *key, void (*print)(const json_t *element));

/* A new string; escaped only if the name is not UTF-8, which JSON cannot hold. */
json_t *json_file_name(const char *name);

void print_json(const json_t *value);

/* Lives to the end of the statement: printf("%s", size_text(n).text). */
struct size_text {
    char text[24];
};
struct size_text size_text(long long bytes);

#endif
