#include "lib/base/bytes.h"
#include "lib/client/decode/submission.h"
#include "lib/client/link/transport.h"

#include <inttypes.h>
#include <stdlib.h>

struct cancel_message {
    struct thaw_wire_header header;
    struct thaw_wire_cancel cancel;
};

struct cancellation {
    struct request request;
    size_t *unanswered;
};

static bool count_answer(thaw_client *client, struct request *request, const struct reply *reply)
{
    (void)client;
    --*CONTAINER_OF(request, struct cancellation, request)->unanswered;
    return reply->type == THAW_WIRE_ACK;
}

static bool is_zero(const thaw_client *client, const void *count)
{
    (void)client;
    return *(const size_t *)count == 0;
}

/* The daemon acknowledges a cancel after it has answered the request. */
static int cancel_parts(thaw_client *client, const struct submission *submission, struct cancellation *cancellations,
                        struct cancel_message *messages)
{
    struct transmission transmission = { .epoch = client->connection.epoch };
    size_t unanswered = 0;
    for (size_t i = 0; i < submission->part_count; i++) {
        if (submission->parts[i].answered)
            continue;
        uint64_t tag = client->next_tag++;
        messages[unanswered] =
            (struct cancel_message){ { .size = sizeof *messages, .type = THAW_WIRE_CANCEL, .tag = tag },
                                     { submission->parts[i].request.tag } };
        cancellations[unanswered] =
            (struct cancellation){ { .tag = tag, .next = transmission.requests, .answer = count_answer }, &unanswered };
        transmission.requests = &cancellations[unanswered++].request;
    }
    transmission.pieces[0] = (struct iovec){ messages, unanswered * sizeof *messages };
    int status = thawlib_send(client, &transmission);
    if (status == THAW_OK)
        thawlib_wait_for_daemon(client, is_zero, &unanswered, NO_DEADLINE);
    return status == THAW_E_DISCONNECTED ? THAW_OK : status; /* the loss has answered them all */
}

/* Nor is anything of it sent again if the daemon is lost from now on. */
static void cancel_held(thaw_client *client, struct submission *submission)
{
    submission->cancelled = true;
    for (size_t i = 0; i < submission->part_count; i++)
        if (submission->parts[i].held)
            thawlib_part_fail(client, &submission->parts[i], THAW_E_CANCELLED);
    thawlib_wake_waiters(client);
}

static int cancel(thaw_client *client, uint64_t number)
{
    if (number == 0)
        return THAW_OK; /* that of a submission without items */
    if (number >= client->next_tag)
        return FAIL(THAW_E_INVALID, "there has been no submission %" PRIu64, number);
    if (number < client->first_own_tag)
        return FAIL(THAW_E_DISCONNECTED, "the submission belongs to the parent process");
    thawlib_await_connector(client);
    struct submission *submission = thawlib_table_get(&client->submissions.by_number, number);
    if (submission)
        cancel_held(client, submission);
    if (!submission || submission->unanswered_parts == 0)
        return THAW_OK;
    struct cancellation *cancellations = calloc(submission->unanswered_parts, sizeof *cancellations);
    struct cancel_message *messages = calloc(submission->unanswered_parts, sizeof *messages);
    int status =
        cancellations && messages ? cancel_parts(client, submission, cancellations, messages) : FAIL_NO_MEMORY();
    free(cancellations);
    free(messages);
    return status;
}

int thaw_cancel(thaw_client *client, uint64_t submission)
{
    if (!client)
        return FAIL_NULL_ARGUMENT();
    thawlib_lock(client);
    int status = cancel(client, submission);
    thawlib_unlock(client);
    return status;
}
