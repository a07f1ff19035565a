#include "daemon/server/handlers/dictionaries.h"

#include "daemon/server/handlers/work.h"
#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>

/* The source needs no reference: meanwhile its connection can neither unregister a region nor move its message. */
struct loading {
    struct operation operation;
    struct job job;
    struct resource *dictionary;
    const uint8_t *source;
    uint32_t id;
};

static void release(struct job *job)
{
    struct memory *memory = CONTAINER_OF(job, struct resource, disposal)->memory;
    memory_release_attachments(memory);
    free(memory->base);
}

static void after_release(struct job *job)
{
    resource_free(CONTAINER_OF(job, struct resource, disposal));
}

static void dispose_of_bytes(struct resource *dictionary)
{
    job_start(&dictionary->owner->user->jobs[JOB_MEMORY], &dictionary->disposal, release, after_release);
}

static void dispose(struct resource *dictionary)
{
    struct connection *owner = dictionary->owner;
    quota_remove(owner, QUOTA_DICTIONARY_BYTES, dictionary->size);
    quota_remove(owner, QUOTA_DICTIONARIES, 1);
    dispose_of_bytes(dictionary);
}

struct resource *history_create(struct connection *owner, const uint8_t *bytes, size_t size)
{
    uint8_t *copy = malloc(max_u64(size, 1));
    struct resource *history = copy ? resource_create(owner, size, dispose_of_bytes) : NULL;
    if (history)
        history->memory->base = memcpy(copy, bytes, size);
    else
        free(copy);
    return history;
}

static void copy(struct job *job)
{
    const struct loading *loading = CONTAINER_OF(job, struct loading, job);
    struct memory *memory = loading->dictionary->memory;
    memory->base = malloc(max_u64(memory->size, 1));
    if (memory->base)
        memcpy(memory->base, loading->source, memory->size);
}

static void after_copy(struct job *job)
{
    struct loading *loading = CONTAINER_OF(job, struct loading, job);
    struct connection *connection = loading->operation.connection;
    struct resource *dictionary = loading->dictionary;
    const bool loaded =
        dictionary->memory->base && thawlib_table_add(&connection->dictionaries, loading->id, dictionary);
    if (!loaded)
        resource_unref(dictionary);
    reply_status(connection, loading->operation.tag, loaded ? THAW_OK : THAW_E_NO_MEMORY);
    connection->is_creating = false;
    operation_end(&loading->operation);
    free(loading);
}

static void begin_loading(const struct call *call, const uint8_t *source)
{
    struct connection *connection = call->connection;
    const uint64_t size = call->body.dictionary.bytes.size;
    struct resource *dictionary = resource_create(connection, size, dispose);
    if (!dictionary) {
        reply_status(connection, call->tag, THAW_E_NO_MEMORY);
        return;
    }
    struct loading *loading = operation_begin(connection, call->tag, sizeof *loading);
    if (!loading) {
        resource_free(dictionary);
        return;
    }

    quota_add(connection, QUOTA_DICTIONARY_BYTES, size);
    quota_add(connection, QUOTA_DICTIONARIES, 1);
    loading->dictionary = dictionary;
    loading->source = source;
    loading->id = call->body.dictionary.id;
    connection->is_creating = true;
    job_start_sized(&connection->user->jobs[JOB_MEMORY], &loading->job, size, copy, after_copy);
}

void handle_load(const struct call *call)
{
    struct connection *connection = call->connection;
    const struct server_limits *limits = connection->limits;
    const struct thaw_wire_dictionary *wanted = &call->body.dictionary;
    const uint64_t size = wanted->bytes.size;
    if (!check_reserved(call, wanted->reserved) ||
        !check_new_id(call, &connection->dictionaries, wanted->id, "dictionary"))
        return;

    const uint8_t *source = NULL;
    const enum thaw_status status = locate_bytes(call, &wanted->bytes, &source);
    if (status != THAW_OK)
        reply_status(connection, call->tag, status);
    else if (check_limit(call, connection->dictionaries.count, 1, limits->dictionaries, "max-dictionaries") &&
             check_limit(call, 0, size, MAX_DICTIONARY_SIZE, "the largest dictionary") &&
             check_limit(call, connection->used[QUOTA_DICTIONARY_BYTES], size, limits->dictionary_bytes,
                         "max-dictionary-bytes") &&
             check_quota(call, QUOTA_DICTIONARIES, 1) && check_quota(call, QUOTA_DICTIONARY_BYTES, size))
        begin_loading(call, source);
}

void handle_unload(const struct call *call)
{
    struct connection *connection = call->connection;
    const struct thaw_wire_id *wanted = &call->body.id;
    if (!check_reserved(call, wanted->reserved) ||
        !find_by_id(call, &connection->dictionaries, wanted->id, "dictionary"))
        return;
    resource_unref(thawlib_table_take(&connection->dictionaries, wanted->id));
    reply_status(connection, call->tag, THAW_OK);
}
