/* What is kept of a thaw_submit until its last result is reaped. */
#ifndef THAW_LIB_SUBMISSION_H
#define THAW_LIB_SUBMISSION_H

#include "lib/client/decode/results.h"

struct entry {
    uint64_t tag;
    void *output;
    /* In use until its part is answered. Each may be NULL. */
    thaw_region *input_region, *output_region;
    thaw_dictionary *dictionary;
    struct verdict verdict; /* once its part is answered */
};

/* As many items as fit in one request. */
struct part {
    struct request request;
    struct submission *submission;
    const struct thaw_wire_header *message; /* among its submission's */
    struct link link;                       /* in the list of those that are ready, or held */
    struct entry *entries;                  /* those not reaped yet */
    size_t count;
    bool held, answered;
};

/* One allocation, with the entries behind the parts. */
struct submission {
    uint64_t number; /* its first part's tag */
    /* Until all parts are answered: a copy of the inputs that lay outside regions, and what was sent. */
    struct block *copy;
    uint8_t *messages; /* NULL until thaw_submit has finished with them */
    bool cancelled;
    bool is_private; /* the library collects it, and thaw_reap never sees it */
    size_t copied_bytes;
    size_t part_count, unanswered_parts, unreaped_items;
    struct part parts[];
};

/* Its entries are zero. NULL without memory. */
struct submission *thawlib_submission_create(thaw_client *client, size_t count, size_t items_per_part);

/* From here on, answers and reaping may free it. */
int thawlib_submission_track(thaw_client *client, struct submission *submission);

/* For one that is not tracked, or of which nothing was sent. */
void thawlib_submission_withdraw(thaw_client *client, struct submission *submission);

/* Takes the messages, which come from malloc(3). */
void thawlib_submission_keep_messages(thaw_client *client, uint64_t number, uint8_t *messages);

/* Answers a part that no daemon has. */
void thawlib_part_fail(thaw_client *client, struct part *part, int status);

/* Takes the first count results that are left in an answered part. That may free its submission. */
void thawlib_part_pass(thaw_client *client, struct part *part, size_t count);

/* Stops what it can, and returns when every part is answered. May wait. */
int thawlib_cancel(thaw_client *client, uint64_t number);

/* A condition on a pointer to a submission's number. */
bool thawlib_is_answered_or_gone(const thaw_client *client, const void *number);

/* What a lost daemon left goes to a new connection (may wait), or fails. */
int thawlib_submissions_resend(thaw_client *client);
void thawlib_submissions_give_up(thaw_client *client);

/* In a child process: every result that is still to be reaped becomes THAW_E_DISCONNECTED. */
void thawlib_submissions_disown(thaw_client *client);

void thawlib_submissions_destroy(thaw_client *client);

#endif
