/* libuv's own pipes are not used because they ignore MSG_CTRUNC. */
#include "daemon/server/connection/transport.h"

#include "lib/base/bytes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "wire structs are copied as they are");

enum {
    INPUT_CAPACITY = 128 << 10,
    LONG_MESSAGE = INPUT_CAPACITY / 4,
    FIRST_OUTPUT_CAPACITY = 4 << 10,
    KEPT_OUTPUT_CAPACITY = 256 << 10,
    MOST_FDS = 253 /* in one message, by the kernel's SCM_MAX_FD; it would close the rest on this thread */
};

bool transport_open(struct transport *transport, uv_loop_t *loop, int fd, uv_poll_cb on_event, fd_discarder *discard)
{
    *transport = (struct transport){ .on_event = on_event, .discard = discard, .fd = fd };
    transport->passed[0].fd = transport->passed[1].fd = FD_NONE;
    return uv_poll_init(loop, &transport->poll, fd) == 0;
}

static void discard_fd(struct transport *transport, struct passed_fd *passed)
{
    if (passed->fd >= 0)
        transport->discard(transport, passed->fd);
    passed->fd = FD_NONE;
}

/* Unread input may hold descriptors, which are closed with the socket. */
static void close_socket(struct transport *transport)
{
    int unread = 0;
    if (shutdown(transport->fd, SHUT_RDWR) == 0 && ioctl(transport->fd, FIONREAD, &unread) == 0 && unread == 0)
        close(transport->fd);
    else
        transport->discard(transport, transport->fd);
}

void transport_close(struct transport *transport, uv_close_cb on_closed)
{
    uv_close((uv_handle_t *)&transport->poll, on_closed);
    discard_fd(transport, &transport->passed[0]);
    discard_fd(transport, &transport->passed[1]);
    close_socket(transport);
    free(transport->input);
    free(transport->large);
    free(transport->output);
}

static void give_up(struct transport *transport)
{
    transport->hung_up = transport->broken = true;
    transport->output_start = transport->output_end = 0;
}

void transport_watch(struct transport *transport, bool input)
{
    int events = transport_unsent(transport) > 0 ? UV_WRITABLE : 0;
    if (!transport->hung_up)
        events |= input ? UV_READABLE : UV_DISCONNECT;
    if (events != transport->events)
        uv_poll_start(&transport->poll, events, transport->on_event);
    transport->events = events;
}

static bool is_socket(int fd)
{
    int type = 0;
    return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof type }) == 0;
}

/* A truncated control message still brings some descriptors, so all but a lone one are discarded. */
static int lone_fd(struct transport *transport, struct msghdr *header)
{
    const bool truncated = (header->msg_flags & MSG_CTRUNC) != 0;
    const struct cmsghdr *control = CMSG_FIRSTHDR(header);
    if (!control || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
        return truncated ? FD_LOST : FD_NONE;

    const size_t count = (control->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    for (size_t i = 0; i < count; i++) {
        int fd = FD_NONE;
        memcpy(&fd, CMSG_DATA(control) + i * sizeof fd, sizeof fd);
        if (count == 1 && !truncated && !is_socket(fd))
            return fd;
        transport->discard(transport, fd);
    }
    if (count == 1 && !truncated)
        return FD_SOCKET;
    return count > 0 ? FD_SEVERAL : FD_LOST;
}

static uint32_t read_some(struct transport *transport, struct iovec room)
{
    union {
        struct cmsghdr aligned;
        char bytes[CMSG_SPACE(MOST_FDS * sizeof(int))];
    } control;
    struct msghdr header = {
        .msg_iov = &room, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control
    };
    const ssize_t size = recvmsg(transport->fd, &header, MSG_CMSG_CLOEXEC);
    if (size == 0)
        transport->hung_up = true;
    else if (size < 0 && errno != EAGAIN && errno != EINTR)
        give_up(transport);
    if (size <= 0)
        return 0;

    const uint64_t from = transport->received;
    transport->received += (uint64_t)size;
    transport->passed[1] = (struct passed_fd){ lone_fd(transport, &header), from, transport->received };
    return (uint32_t)size;
}

/* What is read of an incomplete message has to be moved to the buffer's start. So after a long message, whose
 * successor is likely to be long too, only a header is read. The kept bytes lie at the start. */
static uint32_t end_of_read(const struct transport *transport, uint32_t kept)
{
    struct thaw_wire_header header;
    if (kept < sizeof header)
        return INPUT_CAPACITY;
    memcpy(&header, transport->input, sizeof header);
    const bool is_long = header.size >= LONG_MESSAGE && header.size > kept;
    return is_long ? (uint32_t)min_u64((uint64_t)header.size + sizeof header, INPUT_CAPACITY) : INPUT_CAPACITY;
}

static void read_input(struct transport *transport)
{
    if (transport->large) {
        const uint32_t filled = transport->large_filled;
        transport->large_filled +=
            read_some(transport, (struct iovec){ transport->large + filled, transport->large_size - filled });
        return;
    }
    if (!transport->input && !(transport->input = malloc(INPUT_CAPACITY))) {
        give_up(transport);
        return;
    }
    const uint32_t kept = transport->input_end - transport->input_start;
    if (transport->input_start > 0)
        memmove(transport->input, transport->input + transport->input_start, kept);
    transport->input_start = 0;
    transport->input_end =
        kept + read_some(transport, (struct iovec){ transport->input + kept, end_of_read(transport, kept) - kept });
}

/* Or else each idle connection would keep 128 KiB of resident memory. */
static void release_empty_input(struct transport *transport)
{
    if (transport->input_start < transport->input_end)
        return;
    free(transport->input);
    transport->input = NULL;
    transport->input_start = transport->input_end = 0;
}

bool transport_read(struct transport *transport)
{
    if (!transport->readable) {
        release_empty_input(transport);
        return false;
    }
    transport->readable = false;
    read_input(transport);
    return true;
}

void transport_notice(struct transport *transport, int status, int events)
{
    if (status < 0)
        give_up(transport);
    else if (events & UV_DISCONNECT)
        transport->hung_up = true;
    else if (events & transport->events & UV_READABLE)
        transport->readable = true;
}

/* The kernel joins earlier bytes to those that carry a descriptor, so all that is known of a descriptor is that its
 * message began within its read. */
static bool came_with(const struct passed_fd *passed, uint64_t position)
{
    return passed->fd != FD_NONE && passed->from <= position && position < passed->to;
}

/* Only the incomplete message can still claim a descriptor. This leaves passed[1] free for the next read. */
static enum framing await_more(struct transport *transport)
{
    if (came_with(&transport->passed[1], transport->next_position)) {
        discard_fd(transport, &transport->passed[0]);
        transport->passed[0] = transport->passed[1];
        transport->passed[1].fd = FD_NONE;
    }
    discard_fd(transport, &transport->passed[1]);
    if (!came_with(&transport->passed[0], transport->next_position))
        discard_fd(transport, &transport->passed[0]);
    return FRAMING_INCOMPLETE;
}

static enum framing make_current(struct transport *transport, const uint8_t *bytes, struct message *message)
{
    memcpy(&message->header, bytes, sizeof message->header);
    message->bytes = bytes;
    transport->current_position = transport->next_position;
    transport->next_position += message->header.size;
    return FRAMING_MESSAGE;
}

bool transport_allocate(struct transport *transport, uint32_t size)
{
    transport->large = malloc(size);
    if (!transport->large)
        return false;
    transport->large_size = size;
    transport->large_filled = transport->input_end - transport->input_start;
    memcpy(transport->large, transport->input + transport->input_start, transport->large_filled);
    transport->input_start = transport->input_end = 0;
    return true;
}

enum framing transport_next(struct transport *transport, uint64_t max_size, struct message *message)
{
    if (transport->large_is_current)
        free(transport_take_message(transport));
    if (transport->large) {
        transport->large_is_current = transport->large_filled == transport->large_size;
        return transport->large_is_current ? make_current(transport, transport->large, message) : await_more(transport);
    }

    const uint32_t available = transport->input_end - transport->input_start;
    if (available < sizeof message->header)
        return await_more(transport);
    const uint8_t *bytes = transport->input + transport->input_start;
    memcpy(&message->header, bytes, sizeof message->header);
    const uint32_t size = message->header.size;
    if (size < sizeof message->header)
        return FRAMING_TOO_SHORT;
    if (size > max_size)
        return FRAMING_TOO_LONG;
    if (size > available)
        return size > INPUT_CAPACITY ? FRAMING_LARGE : await_more(transport);
    transport->input_start += size;
    return make_current(transport, bytes, message);
}

int transport_take_fd(struct transport *transport)
{
    for (size_t i = 0; i < COUNT_OF(transport->passed); i++) {
        if (came_with(&transport->passed[i], transport->current_position)) {
            const int fd = transport->passed[i].fd;
            transport->passed[i].fd = FD_NONE;
            return fd;
        }
    }
    return FD_NONE;
}

bool transport_can_give_message(const struct transport *transport)
{
    return transport->large_is_current;
}

void *transport_take_message(struct transport *transport)
{
    void *bytes = transport->large;
    transport->large = NULL;
    transport->large_is_current = false;
    return bytes;
}

/* Twice what is needed, so that each byte is moved a bounded number of times. */
static bool make_room(struct transport *transport, size_t size)
{
    const size_t unsent = transport_unsent(transport);
    const size_t capacity = max_u64(2 * unsent + size, FIRST_OUTPUT_CAPACITY);
    uint8_t *output = malloc(capacity);
    if (!output)
        return false;
    if (unsent > 0)
        memcpy(output, transport->output + transport->output_start, unsent);
    free(transport->output);
    transport->output = output;
    transport->output_start = 0;
    transport->output_end = unsent;
    transport->output_capacity = capacity;
    return true;
}

uint8_t *transport_append(struct transport *transport, size_t size)
{
    if (transport->broken)
        return NULL;
    if (size > transport->output_capacity - transport->output_end && !make_room(transport, size)) {
        give_up(transport); /* a client that missed a reply would wait for ever */
        return NULL;
    }
    transport->output_end += size;
    return transport->output + transport->output_end - size;
}

void transport_flush(struct transport *transport)
{
    if (transport_unsent(transport) == 0)
        return;
    const ssize_t sent =
        send(transport->fd, transport->output + transport->output_start, transport_unsent(transport), MSG_NOSIGNAL);
    if (sent >= 0)
        transport->output_start += (size_t)sent;
    else if (errno != EAGAIN && errno != EINTR)
        give_up(transport);
    if (transport_unsent(transport) > 0)
        return;

    transport->output_start = transport->output_end = 0;
    if (transport->output_capacity > KEPT_OUTPUT_CAPACITY) {
        free(transport->output);
        transport->output = NULL;
        transport->output_capacity = 0;
    }
}
