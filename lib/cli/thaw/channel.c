#include "lib/cli/thaw/channel.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "lib/cli/thaw/thread.h"

#include <stdlib.h>

enum {
    GROWTH = 4,
    USES_TO_PAY_OFF = 8 /* how often a larger buffer must be filled to be worth its making */
};

#define PATIENCE MILLISECOND

struct buffer {
    struct piece piece;
    thaw_region *region; /* NULL: not made */
    bool busy;
    struct buffer *next_sent;
};

struct channel {
    thaw_client *client;
    size_t largest_capacity;
    pthread_t maker;
    pthread_mutex_t lock;
    pthread_cond_t changed;

    /* The three change roles. The newest is never smaller than the spare; the retired one is the maker's. */
    struct buffer buffers[3], *newest, *spare, *retired;
    struct buffer *sent;
    uint64_t expected;
    bool spare_wanted, stopped, closing;
};

static void announce_and_unlock(struct channel *channel)
{
    pthread_cond_broadcast(&channel->changed);
    pthread_mutex_unlock(&channel->lock);
}

static int make_buffer(thaw_client *client, size_t capacity, struct buffer *buffer)
{
    thaw_region *region;
    int status = thaw_region_create(client, capacity, &region);
    if (status == THAW_OK) {
        buffer->region = region;
        buffer->piece = (struct piece){ .data = thaw_region_data(region), .capacity = capacity };
    }
    return status;
}

static void release_buffer(struct buffer *buffer)
{
    if (buffer->region)
        thaw_region_destroy(buffer->region);
    buffer->region = NULL;
}

/* Of the next buffer to make, or 0. */
static size_t wanted_capacity(const struct channel *channel)
{
    size_t capacity = channel->newest->piece.capacity;
    size_t larger = min_u64(capacity * GROWTH, channel->largest_capacity);
    if (larger > capacity && larger * USES_TO_PAY_OFF <= channel->expected)
        return larger;
    return channel->spare_wanted && channel->spare->piece.capacity < capacity ? capacity : 0;
}

static size_t await_order(struct channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    while (!channel->closing && !wanted_capacity(channel))
        pthread_cond_wait(&channel->changed, &channel->lock);
    size_t capacity = channel->closing ? 0 : wanted_capacity(channel);
    pthread_mutex_unlock(&channel->lock);
    return capacity;
}

/* Puts the buffer just made in use, and waits for the one that it displaces. */
static void rotate(struct channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    struct buffer *made = channel->retired;
    channel->retired = channel->spare;
    channel->spare = channel->newest;
    channel->newest = made;
    channel->spare_wanted = false;
    pthread_cond_broadcast(&channel->changed);
    while (channel->retired->busy)
        pthread_cond_wait(&channel->changed, &channel->lock);
    pthread_mutex_unlock(&channel->lock);
}

/* If memory is refused, the work goes on in the buffers that there are. */
static void *make_buffers(void *argument)
{
    struct channel *channel = argument;
    for (size_t capacity; (capacity = await_order(channel));) {
        if (make_buffer(channel->client, capacity, channel->retired) != THAW_OK)
            break;
        rotate(channel);
        release_buffer(channel->retired);
    }
    return NULL;
}

int channel_create(thaw_client *client, size_t first_capacity, size_t largest_capacity, struct channel **channel)
{
    struct channel *made = malloc(sizeof(*made));
    if (!made)
        return THAW_E_NO_MEMORY;
    *made = (struct channel){
        .client = client,
        .largest_capacity = largest_capacity,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .newest = &made->buffers[0],
        .spare = &made->buffers[1],
        .retired = &made->buffers[2],
    };
    int status = make_buffer(client, first_capacity, made->newest);
    if (status == THAW_OK && start_thread(&made->maker, make_buffers, made) != 0)
        status = THAW_E_NO_MEMORY;
    if (status == THAW_OK) {
        *channel = made;
    } else {
        release_buffer(made->newest);
        free(made);
    }
    return status;
}

void channel_destroy(struct channel *channel)
{
    if (!channel)
        return;
    pthread_mutex_lock(&channel->lock);
    channel->closing = true;
    announce_and_unlock(channel);
    pthread_join(channel->maker, NULL);
    for (size_t i = 0; i < COUNT_OF(channel->buffers); i++)
        release_buffer(&channel->buffers[i]);
    free(channel);
}

size_t channel_capacity(struct channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    size_t capacity = channel->newest->piece.capacity;
    pthread_mutex_unlock(&channel->lock);
    return capacity;
}

void channel_expect(struct channel *channel, uint64_t bytes)
{
    pthread_mutex_lock(&channel->lock);
    channel->expected = bytes;
    announce_and_unlock(channel);
}

static struct buffer *free_buffer(const struct channel *channel)
{
    if (!channel->newest->busy)
        return channel->newest;
    return channel->spare->region && !channel->spare->busy ? channel->spare : NULL;
}

/* An emptying side that gives the newest buffer straight back needs no second one of that size. */
static void order_spare_if_needed(struct channel *channel)
{
    struct timespec deadline = to_timespec(clock_now() + PATIENCE);
    while (channel->newest->busy && channel->spare->piece.capacity < channel->newest->piece.capacity &&
           !channel->spare_wanted && !channel->stopped) {
        if (pthread_cond_clockwait(&channel->changed, &channel->lock, CLOCK_MONOTONIC, &deadline) != 0) {
            channel->spare_wanted = true;
            pthread_cond_broadcast(&channel->changed);
        }
    }
}

struct piece *channel_take_empty(struct channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    order_spare_if_needed(channel);
    while (!channel->stopped && !free_buffer(channel))
        pthread_cond_wait(&channel->changed, &channel->lock);
    struct buffer *buffer = channel->stopped ? NULL : free_buffer(channel);
    if (buffer) {
        buffer->busy = true;
        buffer->piece.start = buffer->piece.size = 0;
        buffer->piece.last = false;
    }
    pthread_mutex_unlock(&channel->lock);
    return buffer ? &buffer->piece : NULL;
}

void channel_send(struct channel *channel, struct piece *piece)
{
    pthread_mutex_lock(&channel->lock);
    struct buffer **end = &channel->sent;
    while (*end)
        end = &(*end)->next_sent;
    *end = CONTAINER_OF(piece, struct buffer, piece);
    (*end)->next_sent = NULL;
    announce_and_unlock(channel);
}

struct piece *channel_receive(struct channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    while (!channel->stopped && !channel->sent)
        pthread_cond_wait(&channel->changed, &channel->lock);
    struct buffer *buffer = channel->stopped ? NULL : channel->sent;
    if (buffer)
        channel->sent = buffer->next_sent;
    pthread_mutex_unlock(&channel->lock);
    return buffer ? &buffer->piece : NULL;
}

void channel_give_back(struct channel *channel, struct piece *piece)
{
    pthread_mutex_lock(&channel->lock);
    CONTAINER_OF(piece, struct buffer, piece)->busy = false;
    announce_and_unlock(channel);
}

void channel_stop(struct channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    channel->stopped = true;
    announce_and_unlock(channel);
}

void channel_reset(struct channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    for (size_t i = 0; i < COUNT_OF(channel->buffers); i++)
        channel->buffers[i].busy = false;
    channel->sent = NULL;
    channel->expected = 0;
    channel->spare_wanted = channel->stopped = false;
    announce_and_unlock(channel);
}
