#include "lib/client/decode/dictionary.h"

#include "lib/client/link/arguments.h"
#include "lib/client/link/call.h"
#include "lib/client/link/crew.h"
#include "lib/client/memory/pool.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int send_dictionary(const thaw_dictionary *dictionary)
{
    thaw_client *client = dictionary->client;
    struct thaw_wire_dictionary body = { .id = dictionary->id };
    struct placed_input input;
    int status = thawlib_place_input(client, dictionary->bytes, dictionary->size, sizeof body, &input);
    if (status != THAW_OK)
        return status;
    body.bytes = input.range;
    struct call call = { CALL(THAW_WIRE_LOAD_DICTIONARY, body), .inline_bytes = input.inline_bytes };
    status = thawlib_call_to_create(client, &call);
    thawlib_pool_free(input.copy);
    return status;
}

int thawlib_dictionaries_restore(thaw_client *client)
{
    int status = THAW_OK;
    EACH_IN_LIST (thaw_dictionary, dictionary, &client->dictionaries, link)
        status = status == THAW_OK ? send_dictionary(dictionary) : status;
    return status;
}

static void free_if_done(thaw_dictionary *dictionary)
{
    if (dictionary->unloaded && dictionary->users == 0) {
        thawlib_notify(dictionary->client, THAW_WIRE_UNLOAD_DICTIONARY, dictionary->id);
        list_remove(&dictionary->link);
        free(dictionary);
    }
}

void thawlib_dictionaries_drop_unloaded(thaw_client *client)
{
    EACH_IN_LIST (thaw_dictionary, dictionary, &client->dictionaries, link)
        free_if_done(dictionary);
}

void thawlib_dictionary_end_use(thaw_dictionary *dictionary)
{
    dictionary->users--;
    if (!dictionary->client->connecting)
        free_if_done(dictionary);
}

void thawlib_dictionaries_destroy(thaw_client *client)
{
    EACH_IN_LIST (thaw_dictionary, dictionary, &client->dictionaries, link)
        free(dictionary);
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
    thawlib_copy(client, made->bytes, bytes, size);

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
    thawlib_pool_trim(client->pool);
    thawlib_unlock(client);
    return status;
}

void thaw_dictionary_unload(thaw_dictionary *dictionary)
{
    if (!dictionary)
        return;
    thaw_client *client = dictionary->client;
    thawlib_lock(client);
    dictionary->unloaded = true;
    dictionary->users++;
    thawlib_dictionary_end_use(dictionary);
    thawlib_unlock(client);
}

int thawlib_read_params(const thaw_client *client, const struct thaw_params *params, struct thaw_wire_params *wire)
{
    struct thaw_params known = { 0 };
    int status = params ? thawlib_read_grown_struct(&known, sizeof known, offsetof(struct thaw_params, element_size),
                                                    params, params->struct_size, "thaw_params")
                        : THAW_OK;
    if (status == THAW_OK)
        status = thawlib_check_flags(known.flags, THAW_NO_CHECK | THAW_TIMED, "decode");
    if (status != THAW_OK)
        return status;
    if (known.engine > THAW_ENGINE_CPU)
        return FAIL(THAW_E_INVALID, "unknown engine %u", known.engine);
    /* Which formats exist is the daemon's to say: it may be newer than the library. */
    if (known.format > UINT8_MAX)
        return FAIL(THAW_E_UNSUPPORTED, "unknown format %u", known.format);
    if (known.reserved != 0)
        return FAIL(THAW_E_INVALID, "the reserved field is not zero");
    if (known.format == THAW_FORMAT_HDF5_BITSHUFFLE && (known.element_size == 0 || known.element_size > UINT8_MAX))
        return FAIL(THAW_E_INVALID, "hdf5-bitshuffle needs an element size of 1 to 255 bytes");
    if (known.format == THAW_FORMAT_HDF5_BITSHUFFLE)
        known.flags |= known.element_size << THAW_WIRE_ELEMENT_SIZE_SHIFT;
    if (known.dictionary && known.dictionary->client != client)
        return FAIL(THAW_E_INVALID, "the dictionary belongs to another client");
    *wire = (struct thaw_wire_params){ .format = (uint8_t)known.format,
                                       .engine = (uint8_t)known.engine,
                                       .flags = (uint16_t)known.flags,
                                       .dictionary = known.dictionary ? known.dictionary->id : 0,
                                       .max_window = known.max_window };
    return THAW_OK;
}
