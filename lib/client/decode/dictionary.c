#include "lib/client/decode/dictionary.h"

#include "lib/client/link/call.h"
#include "lib/client/memory/input.h"
#include "lib/client/memory/pool.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int send_dictionary(const thaw_dictionary *dictionary)
{
    thaw_client *client = dictionary->client;
    struct thaw_wire_dictionary body = { .id = dictionary->id };
    struct input input;
    int status = thawlib_input_place(client, dictionary->bytes, dictionary->size, sizeof body, &input);
    if (status != THAW_OK)
        return status;
    body.bytes = input.range;
    struct call call = { CALL(THAW_WIRE_LOAD_DICTIONARY, body), .inline_bytes = input.inline_bytes };
    status = thawlib_call_to_create(client, &call);
    thawlib_pool_free(client, input.copy);
    return status;
}

int thawlib_dictionaries_restore(thaw_client *client)
{
    struct link *all = &client->dictionaries;
    int status = THAW_OK;
    for (struct link *link = all->next; link != all && status == THAW_OK; link = link->next)
        status = send_dictionary(CONTAINER_OF(link, thaw_dictionary, link));
    return status;
}

static void send_unload(thaw_client *client, uint32_t id)
{
    struct thaw_wire_id body = { .id = id };
    thawlib_call_quietly(client,
                         &(struct call){ CALL(THAW_WIRE_UNLOAD_DICTIONARY, body), .epoch = client->connection.epoch });
}

static void free_if_done(thaw_dictionary *dictionary)
{
    if (dictionary->unloaded && dictionary->users == 0) {
        list_remove(&dictionary->link);
        free(dictionary);
    }
}

void thawlib_dictionaries_drop_unloaded(thaw_client *client)
{
    struct link *all = &client->dictionaries;
    for (struct link *link = all->next; link != all; link = link->next)
        if (CONTAINER_OF(link, thaw_dictionary, link)->unloaded)
            send_unload(client, CONTAINER_OF(link, thaw_dictionary, link)->id);
    for (struct link *link = all->next, *next; link != all; link = next) {
        next = link->next;
        free_if_done(CONTAINER_OF(link, thaw_dictionary, link));
    }
}

/* The connector walks the list without the lock, and frees what is done at its end. */
void thawlib_dictionary_end_use(thaw_dictionary *dictionary)
{
    dictionary->users--;
    if (!dictionary->client->connecting)
        free_if_done(dictionary);
}

void thawlib_dictionaries_destroy(thaw_client *client)
{
    struct link *all = &client->dictionaries;
    for (struct link *link = all->next, *next; link != all; link = next) {
        next = link->next;
        free(CONTAINER_OF(link, thaw_dictionary, link));
    }
}

static int load(thaw_client *client, const void *bytes, size_t size, thaw_dictionary **dictionary)
{
    int status = thawlib_check_readable(client, bytes, size);
    if (status == THAW_OK)
        status = thawlib_ensure_connected(client);
    if (status != THAW_OK)
        return status;
    uint64_t limit = min_u64(client->limits.max_dictionary_size, PTRDIFF_MAX);
    if (size > limit)
        return FAIL(THAW_E_LIMIT, "a dictionary of %zu bytes exceeds the daemon's limit of %" PRIu64, size, limit);
    thaw_dictionary *made = malloc(sizeof *made + size);
    if (!made)
        return FAIL_NO_MEMORY();
    *made = (thaw_dictionary){ .client = client, .id = next_id(&client->last_dictionary_id), .size = size };
    thawlib_unlock(client);
    if (size > 0)
        memcpy(made->bytes, bytes, size);
    thawlib_lock(client);

    status = send_dictionary(made);
    if (status != THAW_OK) {
        free(made);
        return status;
    }
    list_append(&client->dictionaries, &made->link);
    *dictionary = made;
    return THAW_OK;
}

int thaw_dictionary_load(thaw_client *client, const void *bytes, size_t size, thaw_dictionary **dictionary)
{
    if (!client || !dictionary || (!bytes && size > 0))
        return FAIL_NULL_ARGUMENT();
    *dictionary = NULL;
    thawlib_lock(client);
    int status = load(client, bytes, size, dictionary);
    thawlib_pool_trim(client);
    thawlib_unlock(client);
    return status;
}

void thaw_dictionary_unload(thaw_dictionary *dictionary)
{
    if (!dictionary)
        return;
    thaw_client *client = dictionary->client;
    uint32_t id = dictionary->id;
    thawlib_lock(client);
    thawlib_await_connector(client);
    dictionary->unloaded = true;
    free_if_done(dictionary);
    send_unload(client, id);
    thawlib_unlock(client);
}
