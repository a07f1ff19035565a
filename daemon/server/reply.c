#include "daemon/server/reply.h"

#include "lib/base/status_text.h"

#include <stdarg.h>
#include <string.h>

uint8_t *reply_begin(struct connection *connection, enum thaw_wire_type type, uint64_t tag, size_t body_size)
{
    const struct thaw_wire_header header = { .size = (uint32_t)(sizeof header + body_size), .type = type, .tag = tag };
    uint8_t *bytes = transport_append(&connection->transport, header.size);
    if (!bytes)
        return NULL;
    memcpy(bytes, &header, sizeof header);
    return bytes + sizeof header;
}

void reply_with(struct connection *connection, enum thaw_wire_type type, uint64_t tag, const void *body, size_t size)
{
    uint8_t *bytes = reply_begin(connection, type, tag, size);
    if (bytes)
        memcpy(bytes, body, size);
}

static void reply_ack(struct connection *connection, uint64_t tag, enum thaw_status status, const void *text,
                      size_t size)
{
    const struct thaw_wire_ack ack = { .status = status };
    uint8_t *bytes = reply_begin(connection, THAW_WIRE_ACK, tag, sizeof ack + size);
    if (!bytes)
        return;
    memcpy(bytes, &ack, sizeof ack);
    memcpy(bytes + sizeof ack, text, size);
}

void reply_text(struct connection *connection, uint64_t tag, enum thaw_status status, const char *text)
{
    reply_ack(connection, tag, status, text, strlen(text));
}

void reply_status(struct connection *connection, uint64_t tag, enum thaw_status status)
{
    reply_text(connection, tag, status, status == THAW_OK ? "" : status_text(status));
}

void refuse(struct connection *connection, uint64_t tag, enum thaw_status status, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    reply_text(connection, tag, status, text);
}
