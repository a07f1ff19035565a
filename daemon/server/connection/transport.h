/* A client's socket: whole messages and their descriptors in, bytes out. It never blocks. */
#ifndef THAW_TRANSPORT_H
#define THAW_TRANSPORT_H

#include <stdbool.h>
#include <stdint.h>
#include <thaw/protocol.h>
#include <uv.h>

/* Its bytes last until the next transport_next or transport_read. */
struct message {
    struct thaw_wire_header header;
    const uint8_t *bytes; /* from the header on; not aligned */
};

enum framing {
    FRAMING_INCOMPLETE,
    FRAMING_MESSAGE,
    FRAMING_TOO_SHORT,
    FRAMING_TOO_LONG,
    FRAMING_LARGE /* it goes on only after transport_allocate */
};

/* In place of a descriptor. */
enum {
    FD_NONE = -1,
    FD_SEVERAL = -2,
    FD_LOST = -3,  /* the kernel had no room for it in this process */
    FD_SOCKET = -4 /* it may be the client's own end, which would then outlive the client */
};

/* A descriptor, and the positions in the byte stream of the read that brought it. */
struct passed_fd {
    int fd;
    uint64_t from, to;
};

struct transport;

/* Takes a descriptor whose closing might block. */
typedef void fd_discarder(struct transport *transport, int fd);

struct transport {
    uv_poll_t poll;
    uv_poll_cb on_event;
    fd_discarder *discard;
    int fd, events;
    bool readable;
    bool hung_up; /* the client will send no more */
    bool broken;  /* nor receive any more: output is dropped */

    uint8_t *input; /* holds the messages that fit in it; NULL while none is arriving */
    uint32_t input_start, input_end;
    uint8_t *large; /* one that does not, while it arrives and while it is current */
    uint32_t large_size, large_filled;
    bool large_is_current;

    uint64_t received, current_position, next_position;
    struct passed_fd passed[2]; /* for the message that was incomplete at the last read, and from that read */

    uint8_t *output;
    size_t output_start, output_end, output_capacity;
};

/* Takes the descriptor unless it fails. on_event must call transport_notice. */
bool transport_open(struct transport *transport, uv_loop_t *loop, int fd, uv_poll_cb on_event, fd_discarder *discard);

/* The transport must stay in place until on_closed. */
void transport_close(struct transport *transport, uv_close_cb on_closed);

void transport_watch(struct transport *transport, bool input);
void transport_notice(struct transport *transport, int status, int events);

/* After FRAMING_INCOMPLETE: reads once, if input has been noticed. False if none has. */
bool transport_read(struct transport *transport);

/* After FRAMING_LARGE, with the size in its header. False without memory. */
bool transport_allocate(struct transport *transport, uint32_t size);

/* Makes the next message current. The header is filled in for the framing errors too. */
enum framing transport_next(struct transport *transport, uint64_t max_size, struct message *message);

/* The descriptor sent with the current message, now the caller's; or one of FD_*. */
int transport_take_fd(struct transport *transport);

/* Whether the current message has an allocation of its own. If so, the caller may take that, to free. */
bool transport_can_give_message(const struct transport *transport);
void *transport_take_message(struct transport *transport);

/* Room at the end of the output, not aligned, that the caller must fill. NULL once the transport is broken. */
uint8_t *transport_append(struct transport *transport, size_t size);
void transport_flush(struct transport *transport);

static inline size_t transport_unsent(const struct transport *transport)
{
    return transport->output_end - transport->output_start;
}

/* What it holds beyond its buffers of fixed size. */
static inline size_t transport_buffered(const struct transport *transport)
{
    return transport_unsent(transport) + (transport->large ? transport->large_size : 0);
}

#endif
