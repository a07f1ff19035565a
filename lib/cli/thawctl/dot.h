/* A plan as a graph in Graphviz's language. */
#ifndef THAW_CLI_THAWCTL_DOT_H
#define THAW_CLI_THAWCTL_DOT_H

#include <jansson.h>

/* One digraph, with a cluster for each batch and in that a cluster for each wave. */
void print_plan_as_dot(const char *path, const json_t *plan);

#endif
