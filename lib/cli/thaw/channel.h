/* Shared-memory buffers that go round between a thread that fills them and one that empties them.
 *
 * Large pieces decode faster, but fresh shared memory costs about 0.7 ms per MiB. So a channel starts with one small
 * buffer, and a thread of its own makes larger ones as the work earns them, and a second one only if the filling
 * thread would otherwise wait. They serve one file after another. */
#ifndef THAW_CLI_THAW_CHANNEL_H
#define THAW_CLI_THAW_CHANNEL_H

#include <stdbool.h>
#include <thaw/thaw.h>

struct channel;

struct piece {
    uint8_t *data;
    size_t capacity;
    size_t start, size; /* the bytes from start up to size count. The filling thread sets these, and last. */
    bool last;
};

/* Gives an enum thaw_status. Destroy it before its client; NULL is ignored. */
int channel_create(thaw_client *client, size_t first_capacity, size_t largest_capacity, struct channel **channel);
void channel_destroy(struct channel *channel);

/* Of its largest buffer so far. */
size_t channel_capacity(struct channel *channel);

/* Says that about this many bytes will have passed by the end of the file. */
void channel_expect(struct channel *channel, uint64_t bytes);

/* The filling side. NULL once the channel is stopped. */
struct piece *channel_take_empty(struct channel *channel);
void channel_send(struct channel *channel, struct piece *piece);

/* The emptying side, in the order sent. NULL once the channel is stopped. */
struct piece *channel_receive(struct channel *channel);
void channel_give_back(struct channel *channel, struct piece *piece);

/* Wakes both sides and turns them away. */
void channel_stop(struct channel *channel);

/* Takes back every piece for the next file. Neither side may be running. */
void channel_reset(struct channel *channel);

#endif
