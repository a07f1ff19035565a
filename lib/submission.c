/* A submission from its answers on: reaping and cancelling. */
#include "lib/submission.h"

#include "lib/arguments.h"
#include "lib/pool.h"
#include "lib/transport.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void release_copy(thaw_client *client, struct submission *submission)
{
    thawlib_pool_free(client, submission->copy);
    client->submissions.copied_bytes -= submission->copied_bytes;
    submission->copy = NULL;
    submission->copied_bytes = 0;
}

static void make_ready(thaw_client *client, struct part *part)
{
    part->answered = true;
    list_append(&client->submissions.ready, &part->ready);
    if (--part->submission->unanswered_parts == 0)
        release_copy(client, part->submission);
}

static void fail_entries(struct part *part, int status)
{
    for (size_t i = 0; i < part->count; i++)
        part->entries[i].result =
            (struct thaw_wire_result){ .status = (uint16_t)status, .size_kind = THAW_SIZE_UNKNOWN };
}

static bool take_results(thaw_client *client, struct request *request, const struct reply *reply)
{
    struct part *part = CONTAINER_OF(request, struct part, request);
    size_t stride = 0;
    const uint8_t *results = thawlib_reply_results(reply, part->count, &stride);
    if (results) {
        for (size_t i = 0; i < part->count; i++)
            memcpy(&part->entries[i].result, results + i * stride, sizeof(struct thaw_wire_result));
    } else {
        fail_entries(part, reply->status != THAW_OK ? reply->status : THAW_E_PROTOCOL);
    }
    make_ready(client, part);
    return results || reply->status != THAW_OK;
}

struct submission *thawlib_submission_create(thaw_client *client, size_t count, size_t items_per_part)
{
    size_t part_count = divide_up(count, items_per_part);
    struct submission *submission =
        malloc(sizeof *submission + part_count * sizeof(struct part) + count * sizeof(struct entry));
    if (!submission)
        return NULL;
    *submission = (struct submission){
        .number = client->next_tag, .part_count = part_count, .unanswered_parts = part_count, .unreaped_items = count
    };
    struct entry *entries = (struct entry *)(submission->parts + part_count);
    for (size_t i = 0; i < part_count; i++) {
        struct request *next = i + 1 < part_count ? &submission->parts[i + 1].request : NULL;
        submission->parts[i] = (struct part){ .request = { client->next_tag++, next, take_results },
                                              .submission = submission,
                                              .entries = entries + i * items_per_part,
                                              .count = min_u64(items_per_part, count - i * items_per_part) };
    }
    return submission;
}

int thawlib_submission_track(thaw_client *client, struct submission *submission)
{
    struct submissions *all = &client->submissions;
    if (!thawlib_table_reserve(&all->by_number, 1))
        return FAIL_NO_MEMORY();
    thawlib_table_put(&all->by_number, submission->number, submission);
    all->unreaped_items += submission->unreaped_items;
    all->copied_bytes += submission->copied_bytes;
    return THAW_OK;
}

void thawlib_submission_withdraw(thaw_client *client, struct submission *submission)
{
    release_copy(client, submission);
    client->submissions.unreaped_items -= submission->unreaped_items;
    free(thawlib_table_take(&client->submissions.by_number, submission->number));
}

void thawlib_submissions_disown(thaw_client *client)
{
    size_t cursor = 0;
    for (struct submission *submission; (submission = thawlib_table_next(&client->submissions.by_number, &cursor));) {
        for (size_t i = 0; i < submission->part_count; i++) {
            fail_entries(&submission->parts[i], THAW_E_DISCONNECTED);
            if (!submission->parts[i].answered)
                make_ready(client, &submission->parts[i]);
        }
    }
}

void thawlib_submissions_destroy(thaw_client *client)
{
    size_t cursor = 0;
    for (struct submission *submission; (submission = thawlib_table_next(&client->submissions.by_number, &cursor));)
        free(submission);
    thawlib_table_clear(&client->submissions.by_number);
}

static void write_result(uint8_t *place, uint32_t stride, const struct entry *entry)
{
    struct thaw_result result = { .struct_size = stride,
                                  .status = entry->result.status,
                                  .engine = entry->result.engine,
                                  .size_kind = entry->result.size_kind,
                                  .size = entry->result.size,
                                  .detail = entry->result.detail,
                                  .tag = entry->tag,
                                  .output = entry->output };
    if (stride == sizeof result)
        memcpy(place, &result, sizeof result);
    else
        thawlib_write_struct(place, stride, &result, sizeof result);
}

static size_t reap_part(thaw_client *client, struct part *part, uint8_t *results, uint32_t stride, size_t capacity)
{
    size_t count = min_u64(part->count, capacity);
    for (size_t i = 0; i < count; i++)
        write_result(results + i * stride, stride, &part->entries[i]);
    part->entries += count;
    part->count -= count;
    if (part->count == 0)
        list_remove(&part->ready);
    client->submissions.unreaped_items -= count;
    part->submission->unreaped_items -= count;
    if (part->submission->unreaped_items == 0)
        free(thawlib_table_take(&client->submissions.by_number, part->submission->number));
    return count;
}

static bool has_results(const thaw_client *client, const void *unused)
{
    (void)unused;
    return !list_is_empty(&client->submissions.ready);
}

int thaw_reap(thaw_client *client, struct thaw_result *results, size_t capacity, int timeout_ms, size_t *count)
{
    if (!client || !results || !count)
        return FAIL_NULL_ARGUMENT();
    *count = 0;
    if (capacity == 0)
        return FAIL(THAW_E_INVALID, "thaw_reap needs room for at least one result");
    uint32_t stride = results->struct_size;
    int status = thawlib_check_struct_size(stride, sizeof *results, "thaw_result");
    if (status != THAW_OK)
        return status;

    size_t reaped = 0;
    thawlib_lock(client);
    thawlib_wait_for_daemon(client, has_results, NULL, deadline_after(timeout_ms));
    while (reaped < capacity && has_results(client, NULL)) {
        struct part *part = CONTAINER_OF(client->submissions.ready.next, struct part, ready);
        reaped += reap_part(client, part, (uint8_t *)results + reaped * stride, stride, capacity - reaped);
    }
    thawlib_unlock(client);
    *count = reaped;
    return reaped > 0 ? THAW_OK : FAIL(THAW_E_TIMEOUT, "no result came within %d ms", timeout_ms);
}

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
        cancellations[unanswered] = (struct cancellation){ { tag, transmission.requests, count_answer }, &unanswered };
        transmission.requests = &cancellations[unanswered++].request;
    }
    transmission.pieces[0] = (struct iovec){ messages, unanswered * sizeof *messages };
    int status = thawlib_send(client, &transmission);
    if (status == THAW_OK)
        thawlib_wait_for_daemon(client, is_zero, &unanswered, NO_DEADLINE);
    return status == THAW_E_DISCONNECTED ? THAW_OK : status; /* the loss has answered them all */
}

static int cancel(thaw_client *client, uint64_t number)
{
    if (number == 0)
        return THAW_OK; /* that of a submission without items */
    if (number >= client->next_tag)
        return FAIL(THAW_E_INVALID, "there has been no submission %" PRIu64, number);
    if (number < client->first_own_tag)
        return FAIL(THAW_E_DISCONNECTED, "the submission belongs to the parent process");
    const struct submission *submission = thawlib_table_get(&client->submissions.by_number, number);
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
