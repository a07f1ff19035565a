/* Replies, written into a connection's output. They are sent when the connection next settles. */
#ifndef THAW_REPLY_H
#define THAW_REPLY_H

#include "daemon/server/connection.h"

/* Writes the header. Returns the body to fill, which is not aligned, or NULL if the client is past reach. */
uint8_t *reply_begin(struct connection *connection, enum thaw_wire_type type, uint64_t tag, size_t body_size);

void reply_with(struct connection *connection, enum thaw_wire_type type, uint64_t tag, const void *body, size_t size);

/* ACKs: with the given text, with the usual words for a failure, and with words made to fit. */
void reply_text(struct connection *connection, uint64_t tag, enum thaw_status status, const char *text);
void reply_status(struct connection *connection, uint64_t tag, enum thaw_status status);
void refuse(struct connection *connection, uint64_t tag, enum thaw_status status, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

#endif
