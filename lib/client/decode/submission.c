/* A submission from its sending to its last result. */
#include "lib/client/decode/submission.h"

#include "lib/client/decode/dictionary.h"
#include "lib/client/link/call.h"
#include "lib/client/link/transport.h"
#include "lib/client/memory/pool.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct cancel_message {
    struct thaw_wire_header header;
    struct thaw_wire_cancel cancel;
};

struct cancellation {
    struct request request;
    size_t *unanswered;
};

static void release_request(struct submission *submission)
{
    thawlib_pool_free(submission->copy);
    free(submission->messages);
    submission->copy = NULL;
    submission->messages = NULL;
}

static void end_uses(const struct part *part)
{
    for (const struct entry *entry = part->entries; entry < part->entries + part->count; entry++) {
        if (entry->input_region)
            entry->input_region->users--;
        if (entry->output_region)
            entry->output_region->users--;
        if (entry->dictionary)
            thawlib_dictionary_end_use(entry->dictionary);
    }
}

static void make_ready(thaw_client *client, struct part *part)
{
    end_uses(part);
    part->held = false;
    part->answered = true;
    list_remove(&part->link);
    if (!part->submission->is_private)
        list_append(&client->reapable, &part->link);
    if (--part->submission->unanswered_parts == 0) {
        client->copied_bytes -= part->submission->copied_bytes;
        release_request(part->submission);
    }
}

static void drop_outputs(struct part *part)
{
    for (size_t i = 0; part->answered && i < part->count; i++)
        free(part->entries[i].verdict.outputs);
}

void thawlib_part_fail(thaw_client *client, struct part *part, int status)
{
    drop_outputs(part);
    for (size_t i = 0; i < part->count; i++)
        part->entries[i].verdict = verdict_of_failure(status);
    if (!part->answered)
        make_ready(client, part);
}

static void hold(thaw_client *client, struct part *part)
{
    part->held = true;
    list_append(&client->recovery.held, &part->link);
}

static void take_loss(thaw_client *client, struct part *part, enum ending ending)
{
    int status =
        part->submission->cancelled ? THAW_E_CANCELLED : thawlib_recovery_judge(client, &part->request, ending);
    if (status == THAW_OK)
        hold(client, part);
    else
        thawlib_part_fail(client, part, status);
}

static bool take_results(thaw_client *client, struct request *request, const struct reply *reply)
{
    struct part *part = CONTAINER_OF(request, struct part, request);
    struct results_reader reader;
    if (reply->ending != NOT_ENDED) {
        take_loss(client, part, reply->ending);
        return true;
    }
    if (!thawlib_results_open(&reader, reply, part->count)) {
        thawlib_part_fail(client, part, reply->status != THAW_OK ? reply->status : THAW_E_PROTOCOL);
        return reply->status != THAW_OK;
    }
    bool sound = true;
    for (size_t i = 0; i < part->count; i++)
        sound &= thawlib_results_next(&reader, &part->entries[i].verdict);
    make_ready(client, part);
    return sound;
}

struct submission *thawlib_submission_create(thaw_client *client, size_t count, size_t items_per_part)
{
    size_t part_count = divide_up(count, items_per_part);
    struct submission *submission =
        calloc(1, sizeof *submission + part_count * sizeof(struct part) + count * sizeof(struct entry));
    if (!submission)
        return NULL;
    *submission = (struct submission){
        .number = client->next_tag, .part_count = part_count, .unanswered_parts = part_count, .unreaped_items = count
    };
    struct entry *entries = (struct entry *)(submission->parts + part_count);
    for (size_t i = 0; i < part_count; i++) {
        struct request *next = i + 1 < part_count ? &submission->parts[i + 1].request : NULL;
        submission->parts[i] =
            (struct part){ .request = { .tag = client->next_tag++, .next = next, .answer = take_results },
                           .submission = submission,
                           .entries = entries + i * items_per_part,
                           .count = min_u64(items_per_part, count - i * items_per_part) };
        list_init(&submission->parts[i].link);
    }
    return submission;
}

int thawlib_submission_track(thaw_client *client, struct submission *submission)
{

    if (!thawlib_table_reserve(&client->submissions, 1))
        return FAIL_NO_MEMORY();
    thawlib_table_put(&client->submissions, submission->number, submission);
    client->unreaped_items += submission->unreaped_items;
    client->copied_bytes += submission->copied_bytes;
    return THAW_OK;
}

void thawlib_submission_withdraw(thaw_client *client, struct submission *submission)
{

    if (thawlib_table_take(&client->submissions, submission->number)) {
        client->unreaped_items -= submission->unreaped_items;
        client->copied_bytes -= submission->copied_bytes;
    }
    for (size_t i = 0; i < submission->part_count; i++)
        end_uses(&submission->parts[i]);
    release_request(submission);
    free(submission);
    thawlib_wake_waiters(client);
}

void thawlib_submission_keep_messages(thaw_client *client, uint64_t number, uint8_t *messages)
{
    struct submission *submission = thawlib_table_get(&client->submissions, number);
    if (submission && submission->unanswered_parts > 0)
        submission->messages = messages;
    else
        free(messages);
}

void thawlib_part_pass(thaw_client *client, struct part *part, size_t count)
{
    part->entries += count;
    part->count -= count;
    if (part->count == 0)
        list_remove(&part->link);
    client->unreaped_items -= count;
    part->submission->unreaped_items -= count;
    if (part->submission->unreaped_items == 0)
        free(thawlib_table_take(&client->submissions, part->submission->number));
}

static struct part *first_held(const thaw_client *client)
{
    return CONTAINER_OF(client->recovery.held.next, struct part, link);
}

/* It sends a copy, since another loss may end the part while that is still being written. */
static int resend(thaw_client *client, struct part *part)
{
    struct thaw_wire_header *message = malloc(part->message->size);
    if (!message)
        return FAIL_NO_MEMORY();
    memcpy(message, part->message, part->message->size);
    message->flags = thawlib_recovery_flags(client, &part->request, message->type);
    part->request.next = NULL;
    part->held = false;
    list_remove(&part->link);
    struct transmission transmission = { .requests = &part->request,
                                         .pieces = { { message, message->size } },
                                         .epoch = client->connection.epoch };
    int status = thawlib_send(client, &transmission);
    if (status != THAW_OK)
        hold(client, part);
    free(message);
    return status;
}

int thawlib_submissions_resend(thaw_client *client)
{
    int status = THAW_OK;
    while (status == THAW_OK && !list_is_empty(&client->recovery.held))
        status = client->connection.epoch != 0 ? resend(client, first_held(client)) : thawlib_fail_disconnected(client);
    return status;
}

void thawlib_submissions_give_up(thaw_client *client)
{
    while (!list_is_empty(&client->recovery.held))
        thawlib_part_fail(client, first_held(client), THAW_E_DISCONNECTED);
}

void thawlib_submissions_disown(thaw_client *client)
{
    size_t cursor = 0;
    for (struct submission *submission; (submission = thawlib_table_next(&client->submissions, &cursor));)
        for (size_t i = 0; i < submission->part_count; i++)
            thawlib_part_fail(client, &submission->parts[i], THAW_E_DISCONNECTED);
}

void thawlib_submissions_destroy(thaw_client *client)
{
    size_t cursor = 0;
    for (struct submission *submission; (submission = thawlib_table_next(&client->submissions, &cursor));) {
        for (size_t i = 0; i < submission->part_count; i++)
            drop_outputs(&submission->parts[i]);
        free(submission->messages);
        free(submission);
    }
    thawlib_table_clear(&client->submissions);
}

bool thawlib_is_answered_or_gone(const thaw_client *client, const void *number)
{
    const struct submission *submission = thawlib_table_get(&client->submissions, *(const uint64_t *)number);
    return !submission || submission->unanswered_parts == 0;
}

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

int thawlib_cancel(thaw_client *client, uint64_t number)
{
    if (number == 0)
        return THAW_OK; /* that of a submission without items */
    if (number >= client->next_tag)
        return FAIL(THAW_E_INVALID, "there has been no submission %" PRIu64, number);
    if (number < client->first_own_tag)
        return FAIL(THAW_E_DISCONNECTED, "the submission belongs to the parent process");
    thawlib_await_connector(client);
    struct submission *submission = thawlib_table_get(&client->submissions, number);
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
    int status = thawlib_cancel(client, submission);
    thawlib_unlock(client);
    return status;
}
