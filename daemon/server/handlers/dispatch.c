#include "daemon/server/handlers/dispatch.h"

#include "daemon/route/service.h"
#include "daemon/server/handlers/decode.h"
#include "daemon/server/handlers/dictionaries.h"
#include "daemon/server/handlers/queries.h"
#include "daemon/server/handlers/regions.h"
#include "daemon/server/handlers/streams.h"
#include "lib/base/bytes.h"

#include <inttypes.h>
#include <string.h>

enum {
    FEATURES = THAW_WIRE_FEATURE_ALONE | THAW_WIRE_FEATURE_DEVICE_REGIONS | THAW_WIRE_FEATURE_QUEUED_FEEDS |
               THAW_WIRE_FEATURE_STAGE | THAW_WIRE_FEATURE_CHECKPOINTS
};

static void welcome(struct connection *connection, uint64_t tag, uint64_t features)
{
    const struct server_limits *limits = connection->limits;
    const struct thaw_wire_welcome body = {
        .magic = THAW_WIRE_MAGIC,
        .version = THAW_WIRE_VERSION,
        .features = features & (FEATURES | (service_has_gpu(connection->server->service) ? THAW_WIRE_FEATURE_GPU : 0)),
        .formats = service_formats(),
        .max_window = limits->window,
        .max_dictionary_size = min_u64(MAX_DICTIONARY_SIZE, limits->dictionary_bytes),
        .max_region_bytes = limits->region_bytes,
        .max_message_size = (uint32_t)limits->message_size,
        .max_items = limits->items,
        .max_requests = limits->requests,
        .max_regions = limits->regions,
        .max_dictionaries = limits->dictionaries,
        .max_streams = limits->streams,
    };
    reply_with(connection, THAW_WIRE_WELCOME, tag, &body, sizeof body);
    connection->state = CONNECTION_OPEN;
}

/* A newer client's hello may be longer, and may ask for features that it is then not granted. */
static void greet(struct connection *connection, const struct message *message)
{
    const struct thaw_wire_header *header = &message->header;
    struct thaw_wire_hello hello = { 0 };
    if (header->size >= sizeof *header + sizeof hello)
        memcpy(&hello, message->bytes + sizeof *header, sizeof hello);

    if (header->type != THAW_WIRE_HELLO || header->flags != 0 || hello.magic != THAW_WIRE_MAGIC)
        connection_fail(connection, THAW_E_PROTOCOL, "the first message is not a hello");
    else if (hello.version == 0)
        connection_fail(connection, THAW_E_UNSUPPORTED, "there is no version 0; this daemon speaks version %u",
                        THAW_WIRE_VERSION);
    else
        welcome(connection, header->tag, hello.features);
}

/* A tag that is not in flight is no error: its reply may be on its way. */
static void handle_cancel(const struct call *call)
{
    struct operation *target = thawlib_table_get(&call->connection->operations, call->body.cancel.tag);
    if (acknowledge_after(call->connection, call->tag, target) && target && target->cancel)
        target->cancel(target);
}

static void handle_goodbye(const struct call *call)
{
    connection_end(call->connection, call->tag, THAW_OK, "");
    operations_cancel_all(call->connection);
}

struct handler {
    void (*handle)(const struct call *call);
    const char *name;
    uint32_t body_size;
    bool more_may_follow;
    uint16_t flags; /* that its header may have */
};

static const struct handler handlers[] = {
    [THAW_WIRE_REGISTER_REGION] = { handle_register, "REGISTER_REGION", sizeof(struct thaw_wire_region), true, 0 },
    [THAW_WIRE_UNREGISTER_REGION] = { handle_unregister, "UNREGISTER_REGION", sizeof(struct thaw_wire_id), false, 0 },
    [THAW_WIRE_LOAD_DICTIONARY] = { handle_load, "LOAD_DICTIONARY", sizeof(struct thaw_wire_dictionary), true, 0 },
    [THAW_WIRE_UNLOAD_DICTIONARY] = { handle_unload, "UNLOAD_DICTIONARY", sizeof(struct thaw_wire_id), false, 0 },
    [THAW_WIRE_DECODE] = { handle_decode, "DECODE", sizeof(struct thaw_wire_decode), true, THAW_WIRE_ALONE },
    [THAW_WIRE_CANCEL] = { handle_cancel, "CANCEL", sizeof(struct thaw_wire_cancel), false, 0 },
    [THAW_WIRE_OPEN_STREAM] = { handle_open_stream, "OPEN_STREAM", sizeof(struct thaw_wire_stream), true, 0 },
    [THAW_WIRE_FEED_STREAM] = { handle_feed, "FEED_STREAM", sizeof(struct thaw_wire_feed), true, 0 },
    [THAW_WIRE_CLOSE_STREAM] = { handle_close_stream, "CLOSE_STREAM", sizeof(struct thaw_wire_id), false, 0 },
    [THAW_WIRE_QUERY] = { handle_query, "QUERY", sizeof(struct thaw_wire_query), true, 0 },
    [THAW_WIRE_GOODBYE] = { handle_goodbye, "GOODBYE", 0, false, 0 },
};

static void call_handler(struct connection *connection, const struct message *message, const struct handler *handler)
{
    const struct thaw_wire_header *header = &message->header;
    struct call call = { .connection = connection,
                         .tag = header->tag,
                         .message = message,
                         .body_end = sizeof *header + handler->body_size };
    if (header->size < call.body_end || (header->size > call.body_end && !handler->more_may_follow)) {
        refuse(connection, call.tag, THAW_E_PROTOCOL, "%s takes %s%" PRIu32 " bytes, not %" PRIu32, handler->name,
               handler->more_may_follow ? "at least " : "", call.body_end, header->size);
        return;
    }
    memcpy(&call.body, message->bytes + sizeof *header, handler->body_size);
    if (check_reserved(&call, header->flags & ~handler->flags))
        handler->handle(&call);
}

void dispatch(struct connection *connection, const struct message *message)
{
    const uint64_t tag = message->header.tag;
    const unsigned type = message->header.type;
    if (tag == 0)
        connection_fail(connection, THAW_E_PROTOCOL, "a request's tag cannot be 0");
    else if (connection->state == CONNECTION_NEW)
        greet(connection, message);
    else if (thawlib_table_get(&connection->operations, tag))
        refuse(connection, tag, THAW_E_ID_IN_USE, "tag %" PRIu64 " is in flight", tag);
    else if (type == THAW_WIRE_HELLO)
        refuse(connection, tag, THAW_E_PROTOCOL, "a second hello");
    else if (type >= COUNT_OF(handlers) || !handlers[type].handle)
        refuse(connection, tag, THAW_E_UNSUPPORTED, "unknown message type %u", type);
    else
        call_handler(connection, message, &handlers[type]);
}
