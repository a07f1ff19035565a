#include "lib/cli/thaw/batch.h"

#include "lib/base/bytes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define LARGEST_INPUT (4 * MIB)
#define LARGEST_ROOM (16 * MIB)
#define FULL_INPUT (12 * MIB)
#define FULL_ROOM (32 * MIB)
#define GUESSED_RATIO 16
#define GUESSED_EXTRA (4 * KIB)

enum {
    MOST_FILES = 2048,
    ROOM_ALIGNMENT = 64
};

struct batch {
    thaw_client *client;
    const struct thaw_params *params;
    size_t count, input_size, room;
    uint64_t submission; /* 0: none is in flight */
    void *shared;        /* the rooms, end to end */
    size_t shared_size;
    struct input inputs[MOST_FILES];
    struct thaw_item items[MOST_FILES];
    struct thaw_result results[MOST_FILES];
    uint8_t bytes[FULL_INPUT + LARGEST_INPUT + 1];
};

struct batch *batch_create(thaw_client *client, const struct thaw_params *params)
{
    struct batch *batch = calloc(1, sizeof *batch);
    if (batch) {
        batch->client = client;
        batch->params = params;
    }
    return batch;
}

void batch_destroy(struct batch *batch)
{
    if (batch)
        thaw_free(batch->client, batch->shared);
    free(batch);
}

/* Past LARGEST_ROOM if the file has no place in a batch. */
static uint64_t room_for(const struct batch *batch, const uint8_t *bytes, size_t size)
{
    uint64_t room;
    uint32_t kind;
    if (thaw_decoded_size(bytes, size, batch->params->format, &room, &kind) != THAW_OK)
        return UINT64_MAX;
    if (kind == THAW_SIZE_EXACT || (kind == THAW_SIZE_UNKNOWN && room >= size))
        return room;
    uint64_t guess = min_u64(size * GUESSED_RATIO + GUESSED_EXTRA, LARGEST_ROOM);
    return kind == THAW_SIZE_BOUND ? min_u64(room, guess) : guess;
}

static bool is_small(const struct stat *file)
{
    return S_ISREG(file->st_mode) && file->st_size > 0 && (uint64_t)file->st_size <= LARGEST_INPUT;
}

/* Merely opening a named pipe would disturb its writer. The spare byte shows a file that is longer than it says. */
static bool read_small_file(const char *path, struct stat *status, uint8_t *bytes)
{
    if (stat(path, status) != 0 || !is_small(status))
        return false;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool whole = fstat(fd, status) == 0 && is_small(status) && read(fd, bytes, status->st_size + 1) == status->st_size;
    close(fd);
    return whole;
}

bool batch_add(struct batch *batch, const char *path)
{
    struct input *input = &batch->inputs[batch->count];
    uint8_t *bytes = batch->bytes + batch->input_size;
    *input = (struct input){ .name = path, .fd = -1 };
    if (!read_small_file(path, &input->status, bytes))
        return false;
    size_t size = input->status.st_size;
    input->head = head_of(bytes, size);
    uint64_t room = room_for(batch, bytes, size);
    if (room > LARGEST_ROOM)
        return false;
    batch->items[batch->count++] = (struct thaw_item){ .struct_size = sizeof(struct thaw_item),
                                                       .input = bytes,
                                                       .input_size = size,
                                                       .room = room,
                                                       .params = batch->params };
    batch->input_size += size;
    batch->room += round_up(room, ROOM_ALIGNMENT);
    return true;
}

bool batch_is_full(const struct batch *batch)
{
    return batch->count == MOST_FILES || batch->input_size >= FULL_INPUT || batch->room >= FULL_ROOM;
}

/* With some to spare, since the next batch is likely to be much the same and fresh shared memory is slow. */
static bool find_room(struct batch *batch)
{
    if (batch->shared && batch->room <= batch->shared_size)
        return true;
    thaw_free(batch->client, batch->shared);
    batch->shared_size = batch->room + batch->room / 8;
    return thaw_alloc(batch->client, NULL, batch->shared_size, ROOM_ALIGNMENT, &batch->shared) == THAW_OK;
}

void batch_submit(struct batch *batch)
{
    if (batch->count == 0 || !find_room(batch))
        return;
    uint8_t *output = batch->shared;
    for (size_t i = 0; i < batch->count; i++) {
        batch->items[i].output = output;
        output += round_up(batch->items[i].room, ROOM_ALIGNMENT);
    }
    thaw_submit(batch->client, batch->items, batch->count, &batch->submission);
}

size_t batch_wait(struct batch *batch)
{
    batch->results[0].struct_size = sizeof(struct thaw_result);
    int status = thaw_collect(batch->client, batch->submission, batch->results, NULL, batch->count, -1);
    for (size_t i = 0; status != THAW_OK && i < batch->count; i++)
        batch->results[i].status = status;
    batch->submission = 0;
    return batch->count;
}

struct input *batch_input(struct batch *batch, size_t index)
{
    return &batch->inputs[index];
}

const struct thaw_result *batch_result(const struct batch *batch, size_t index)
{
    return &batch->results[index];
}

void batch_clear(struct batch *batch)
{
    batch->count = batch->input_size = batch->room = 0;
}
