/* Hands the results of submissions to the caller. */
#include "lib/base/bytes.h"
#include "lib/client/decode/submission.h"
#include "lib/client/link/arguments.h"
#include "lib/client/link/call.h"

#include <inttypes.h>

/* The caller's arrays. */
struct harvest {
    uint8_t *results;
    struct thaw_outputs *outputs; /* may be NULL */
    uint32_t stride;
    size_t capacity, count;
};

static void reap_part(thaw_client *client, struct part *part, struct harvest *harvest)
{
    size_t count = min_u64(part->count, harvest->capacity - harvest->count);
    for (struct entry *entry = part->entries; entry < part->entries + count; entry++, harvest->count++) {
        thawlib_verdict_give(client, &entry->verdict, harvest->outputs ? &harvest->outputs[harvest->count] : NULL);
        thawlib_result_write(harvest->results + harvest->count * harvest->stride, harvest->stride, &entry->verdict,
                             entry->tag, entry->output);
    }
    thawlib_part_pass(client, part, count);
}

static bool has_results(const thaw_client *client, const void *unused)
{
    (void)unused;
    return !list_is_empty(&client->reapable);
}

int thaw_reap_typed(thaw_client *client, struct thaw_result *results, struct thaw_outputs *outputs, size_t capacity,
                    int timeout_ms, size_t *count)
{
    if (!client || !results || !count)
        return FAIL(THAW_E_INVALID, "thaw_reap: a required argument is NULL");
    *count = 0;
    if (capacity == 0)
        return FAIL(THAW_E_INVALID, "thaw_reap needs room for at least one result");
    struct harvest harvest = { (uint8_t *)results, outputs, results->struct_size, capacity, 0 };
    int status = thawlib_check_struct_size(harvest.stride, sizeof *results, "thaw_result");
    if (status != THAW_OK)
        return status;

    thawlib_lock(client);
    thawlib_wait_for_results(client, has_results, NULL, deadline_after(timeout_ms));
    while (harvest.count < capacity && has_results(client, NULL))
        reap_part(client, CONTAINER_OF(client->reapable.next, struct part, link), &harvest);
    thawlib_unlock(client);
    *count = harvest.count;
    return harvest.count > 0 ? THAW_OK : FAIL(THAW_E_TIMEOUT, "no result came within %d ms", timeout_ms);
}

int thaw_reap(thaw_client *client, struct thaw_result *results, size_t capacity, int timeout_ms, size_t *count)
{
    return thaw_reap_typed(client, results, NULL, capacity, timeout_ms, count);
}

static int check_collectable(const struct submission *submission, uint64_t number, size_t count)
{
    if (!submission || submission->is_private)
        return FAIL(THAW_E_INVALID, "submission %" PRIu64 " has no results left", number);
    if (submission->unreaped_items != count)
        return FAIL(THAW_E_INVALID, "submission %" PRIu64 " has %zu results left, not %zu", number,
                    submission->unreaped_items, count);
    return THAW_OK;
}

static int collect(thaw_client *client, uint64_t number, struct harvest *harvest, int timeout_ms)
{
    const struct table *all = &client->submissions;
    int status = check_collectable(thawlib_table_get(all, number), number, harvest->capacity);
    if (status != THAW_OK)
        return status;
    if (!thawlib_wait_for_results(client, thawlib_is_answered_or_gone, &number, deadline_after(timeout_ms)))
        return FAIL(THAW_E_TIMEOUT, "submission %" PRIu64 " did not end within %d ms", number, timeout_ms);
    /* Another thread may have reaped meanwhile. */
    struct submission *submission = thawlib_table_get(all, number);
    status = check_collectable(submission, number, harvest->capacity);
    for (size_t i = 0; status == THAW_OK && harvest->count < harvest->capacity; i++)
        reap_part(client, &submission->parts[i], harvest);
    return status;
}

int thaw_collect(thaw_client *client, uint64_t submission, struct thaw_result *results, struct thaw_outputs *outputs,
                 size_t count, int timeout_ms)
{
    if (!client || (!results && count > 0))
        return FAIL_NULL_ARGUMENT();
    if (count == 0)
        return submission == 0 ? THAW_OK : FAIL(THAW_E_INVALID, "thaw_collect needs room for every result");
    struct harvest harvest = { (uint8_t *)results, outputs, results->struct_size, count, 0 };
    int status = thawlib_check_struct_size(harvest.stride, sizeof *results, "thaw_result");
    if (status != THAW_OK)
        return status;
    thawlib_lock(client);
    status = collect(client, submission, &harvest, timeout_ms);
    thawlib_unlock(client);
    return status;
}
