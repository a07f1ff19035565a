/* What the service knows of each format. */
#ifndef THAW_FORMAT_H
#define THAW_FORMAT_H

#include "daemon/job.h"

#include <stddef.h>

/* What the first header promises. It steers routing only: the client may rewrite it. */
struct first_frame {
    uint64_t content_size; /* 0 if it does not say */
    uint64_t history;      /* that decoding it may need */
};

struct format {
    enum thaw_format id;
    const char *name;

    /* Whether the bytes begin with its magic number, or with as much of it as they hold. */
    bool (*recognises)(const uint8_t *bytes, uint64_t size);
    struct first_frame (*peek)(const uint8_t *bytes, uint64_t size);

    /* The decoded size of whole frames, from their headers. */
    enum thaw_status (*measure)(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind);

    const struct planner_class *planner;
};

enum {
    FORMAT_COUNT = 1
};

extern const struct format *const formats[FORMAT_COUNT];

/* The index of the job's format. Input that none recognises goes to the first, which says what is wrong with it. */
size_t format_index_of(const struct job *job);

/* Gives an item that ran out of room the size that it needs, or the fault that hides that size. */
void format_report_room_needed(struct job *job);

#endif
