#include "lib/client/decode/dictionary.h"
#include "lib/client/link/arguments.h"
#include "lib/client/link/call.h"
#include "lib/client/memory/buffer.h"
#include "lib/client/memory/pool.h"

#include <string.h>

static bool read_text(const struct reply *reply, void *block)
{
    struct block *text = thawlib_buffer_private(reply->size + 1);
    if (text) {
        memcpy(text->data, reply->body, reply->size);
        text->data[reply->size] = '\0';
    }
    *(struct block **)block = text;
    return true;
}

static int ask(thaw_client *client, struct thaw_wire_query *body, const struct placed_input *input, char **text)
{
    struct block *block = NULL;
    body->input = input->range;
    struct call call = { CALL(THAW_WIRE_QUERY, *body), .inline_bytes = input->inline_bytes, .read = read_text,
                         .result = (void *)&block };
    int status = thawlib_call(client, &call);
    if (status == THAW_OK)
        status = block ? thawlib_buffer_hand_out(client, block) : FAIL_NO_MEMORY();
    if (status == THAW_OK)
        *text = (char *)block->data;
    return status;
}

int thaw_query(thaw_client *client, uint32_t topic, const void *input, size_t input_size,
               const struct thaw_params *params, char **text)
{
    if (!client || !text || (!input && input_size > 0))
        return FAIL_NULL_ARGUMENT();
    *text = NULL;
    struct thaw_wire_query body = { .topic = topic };
    int status = thawlib_read_params(client, params, &body.params);
    if (status != THAW_OK)
        return status;

    struct placed_input placed = { 0 };
    thawlib_lock(client);
    if (topic == THAW_TOPIC_EXPLAIN || input_size > 0)
        status = thawlib_place_input(client, input, input_size, sizeof body, &placed);
    if (status == THAW_OK)
        status = ask(client, &body, &placed, text);
    thawlib_pool_free(placed.copy);
    thawlib_pool_trim(client->pool);
    thawlib_unlock(client);
    return status;
}
