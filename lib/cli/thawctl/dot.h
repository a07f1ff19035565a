/* A plan as a graph in Graphviz's language. */
#ifndef THAW_CLI_THAWCTL_DOT_H
#define THAW_CLI_THAWCTL_DOT_H

#include <jansson.h>
#include <stdbool.h>

/* One digraph. It complains when it fails. */
bool print_plan_as_dot(const char *path, const json_t *plan);

#endif
