#include "lib/arguments.h"
#include "lib/buffer.h"
#include "lib/call.h"
#include "lib/input.h"
#include "lib/pool.h"

static bool read_json(const struct reply *reply, void *block)
{
    *(struct block **)block = thawlib_buffer_of_text(reply->body, reply->size);
    return true;
}

static int ask(thaw_client *client, struct thaw_wire_query *body, const struct input *input, char **json)
{
    struct block *text = NULL;
    body->input = input->range;
    struct call call = { CALL(THAW_WIRE_QUERY, *body), .inline_bytes = input->inline_bytes, .read = read_json,
                         .result = (void *)&text };
    int status = thawlib_call(client, &call);
    if (status == THAW_OK)
        status = text ? thawlib_buffer_hand_out(client, text) : FAIL_NO_MEMORY();
    if (status == THAW_OK)
        *json = (char *)text->data;
    return status;
}

int thaw_query(thaw_client *client, uint32_t topic, const void *input, size_t input_size,
               const struct thaw_params *params, char **json)
{
    if (!client || !json || (!input && input_size > 0))
        return FAIL_NULL_ARGUMENT();
    *json = NULL;
    struct thaw_wire_query body = { .topic = topic };
    int status = thawlib_read_params(client, params, &body.params);
    if (status != THAW_OK)
        return status;

    struct input placed = { 0 };
    thawlib_lock(client);
    if (topic == THAW_TOPIC_EXPLAIN || input_size > 0)
        status = thawlib_input_place(client, input, input_size, sizeof body, &placed);
    if (status == THAW_OK)
        status = ask(client, &body, &placed, json);
    thawlib_pool_free(client, placed.copy);
    thawlib_pool_trim(client);
    thawlib_unlock(client);
    return status;
}
