/* What is kept of a thaw_submit until its last result is reaped. */
#ifndef THAW_LIB_SUBMISSION_H
#define THAW_LIB_SUBMISSION_H

#include "lib/replies.h"

struct entry {
    uint64_t tag;
    void *output;
    struct thaw_wire_result result;
};

/* As many items as fit in one request. */
struct part {
    struct request request;
    struct submission *submission;
    struct link ready;
    struct entry *entries; /* those not reaped yet */
    size_t count;
    bool answered;
};

/* One allocation, with the entries behind the parts. */
struct submission {
    uint64_t number;    /* its first part's tag */
    struct block *copy; /* of the inputs that lay outside regions, until all parts are answered */
    size_t copied_bytes;
    size_t part_count, unanswered_parts, unreaped_items;
    struct part parts[];
};

/* NULL without memory. Until it is tracked, free(3) releases it. */
struct submission *thawlib_submission_create(thaw_client *client, size_t count, size_t items_per_part);

/* From here on, answers and reaping may free it. */
int thawlib_submission_track(thaw_client *client, struct submission *submission);

/* For one that is tracked, but could not be sent. */
void thawlib_submission_withdraw(thaw_client *client, struct submission *submission);

/* In a child process: every result that is still to be reaped becomes THAW_E_DISCONNECTED. */
void thawlib_submissions_disown(thaw_client *client);

void thawlib_submissions_destroy(thaw_client *client);

#endif
