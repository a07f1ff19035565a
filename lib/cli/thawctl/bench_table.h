/* The benchmark's JSON as a table for people, printed row by row as the figures come. */
#ifndef THAW_CLI_THAWCTL_BENCH_TABLE_H
#define THAW_CLI_THAWCTL_BENCH_TABLE_H

#include <jansson.h>

void print_bench_heading(const json_t *document);
void print_bench_row(const json_t *row);

#endif
