/* The runs of the kernels in cl/stage, for the output stage and for the formats that filter their own blocks. */
#ifndef THAW_CODECS_FILTER_RUNS_H
#define THAW_CODECS_FILTER_RUNS_H

#include "cl/stage/tables.h"
#include "daemon/base/stage.h"
#include "daemon/plan/plan.h"

/* Zero one to start. */
struct filter_runs {
    struct plan *plan;
    buffer_index verdict_buffer, checksum_buffer;
    uint32_t run_count, checksum_count;
    uint32_t signed_count; /* of the runs, as far as their verdicts have been read */

    /* The device's reports. */
    VECTOR(uint32_t) verdicts;
    VECTOR(struct tile_checksum) checksums;
};

struct planned_check {
    enum thaw_filter_kind kind;
    uint32_t size, first_checksum;
};

struct parameters {
    const uint32_t *at;
    uint32_t count;
};

#define RUN_PARAMETERS(...)                                                                                            \
    ((struct parameters){ (uint32_t[]){ __VA_ARGS__ }, sizeof((uint32_t[]){ __VA_ARGS__ }) / sizeof(uint32_t) })

/* A batch's runs are added between these two. */
void filter_runs_begin(struct filter_runs *runs, struct plan *plan);
void filter_runs_end(struct filter_runs *runs);
void filter_runs_free(struct filter_runs *runs);

/* Adds the receipt to the row, between its outputs and its parameters. There are at most two outputs. */
void filter_runs_add(struct filter_runs *runs, const struct transform *transform, uint32_t elements,
                     struct buffer_list inputs, struct buffer_list outputs, struct parameters parameters);

/* For a filter that is no check. The size is its input's. Delta's output must be aligned. */
void filter_runs_add_filter(struct filter_runs *runs, const struct filter *filter, buffer_index from, uint32_t size,
                            buffer_index to);

/* The size counts the stored checksum. */
struct planned_check filter_runs_add_check(struct filter_runs *runs, enum thaw_filter_kind kind, buffer_index from,
                                           uint32_t size);

/* What a filter takes of the arena, with its output. */
uint64_t filter_memory(const struct filter *filter, uint64_t size);

/* THAW_E_DEVICE unless every run has happened. */
enum thaw_status filter_runs_status(struct filter_runs *runs, uint32_t generation);
bool filter_runs_check_passes(const struct filter_runs *runs, struct planned_check check);

#endif
