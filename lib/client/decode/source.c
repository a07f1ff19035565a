#include "lib/client/decode/source.h"

#include "lib/base/descriptors.h"
#include "lib/client/link/transport.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

/* A thread's turn at a file. */
#define READ_STEP (2 * MIB)

#define SMALLEST_PIECE (16 * KIB)

struct piece {
    struct link link;
    struct task task;
    struct source *source;
    struct block *block; /* NULL until its first read */
    uint64_t start;
    size_t capacity, size;
    bool is_running, is_last;
    struct fault fault;
};

/* One turn at filling a piece, which is made without the lock. */
struct reading {
    const struct source *source;
    uint8_t *data;
    uint64_t start;
    size_t capacity, gathered_size;
    int64_t gathering_time;
    _Atomic size_t size;
    atomic_int error;
    bool is_last;
};

static struct piece *piece_at(const struct source *source, uint64_t offset)
{
    EACH_IN_LIST (struct piece, piece, &source->pieces, link)
        if (offset - piece->start < piece->capacity)
            return piece;
    return NULL;
}

static int examine_descriptor(struct source *source)
{
    const int fd = source->given.fd;
    struct stat status;
    if (fstat(fd, &status) != 0)
        return errno == EBADF ? FAIL(THAW_E_INVALID, "descriptor %d is not open", fd) : FAIL_SYSTEM("cannot read");
    if (S_ISREG(status.st_mode) || S_ISBLK(status.st_mode))
        source->origin = lseek(fd, 0, SEEK_CUR);
    if (source->origin >= 0) {
        source->size = status.st_size > source->origin ? status.st_size - source->origin : 0;
        return THAW_OK;
    }
    if (S_ISFIFO(status.st_mode))
        widen_pipe(fd);
    source->stop_fd = eventfd(0, EFD_CLOEXEC);
    return source->stop_fd >= 0 ? THAW_OK : FAIL_SYSTEM("cannot make a descriptor to poll");
}

int thawlib_source_open(struct source *source, thaw_client *client, const struct thaw_source *given)
{
    *source = (struct source){ .client = client, .given = *given, .origin = -1, .size = given->size, .stop_fd = -1 };
    list_init(&source->pieces);
    if (given->read)
        return THAW_OK;
    source->given.seek = NULL;
    return examine_descriptor(source);
}

static void free_piece(struct piece *piece)
{
    struct source *source = piece->source;
    *source->held_bytes -= piece->capacity;
    list_remove(&piece->link);
    thawlib_pool_free(piece->block);
    free(piece);
}

static void withdraw_pieces(struct source *source)
{
    EACH_IN_LIST (struct piece, piece, &source->pieces, link)
        thawlib_withdraw(source->client, &piece->task);
}

void thawlib_source_stop(struct source *source)
{
    source->is_stopped = true;
    withdraw_pieces(source);
    if (source->stop_fd >= 0)
        eventfd_write(source->stop_fd, 1);
}

void thawlib_source_free(struct source *source)
{
    EACH_IN_LIST (struct piece, piece, &source->pieces, link)
        free_piece(piece);
    if (source->stop_fd >= 0)
        close(source->stop_fd);
    source->stop_fd = -1;
}

/* A step that ends early lowers the size of the whole. */
static void read_step(void *context, size_t step)
{
    struct reading *reading = context;
    const size_t end = min_u64((step + 1) * READ_STEP, reading->capacity);
    size_t at = step * READ_STEP;
    for (ssize_t got = 1; at < end && got > 0; at += got > 0 ? (size_t)got : 0) {
        got = TEMP_FAILURE_RETRY(pread(reading->source->given.fd, reading->data + at, end - at,
                                       reading->source->origin + (off_t)(reading->start + at)));
        if (got < 0)
            reading->error = errno;
    }
    for (size_t size = reading->size;
         at < end && at < size && !atomic_compare_exchange_weak(&reading->size, &size, at);)
        continue;
}

static int read_file(struct reading *reading)
{
    reading->size = reading->capacity;
    thawlib_in_parallel(reading->source->client, divide_up(reading->capacity, READ_STEP), read_step, reading);
    reading->is_last = reading->size < reading->capacity;
    errno = reading->error;
    return errno == 0 ? THAW_OK : FAIL_SYSTEM("cannot read");
}

/* False if the deadline passes, the source is stopped, or the caller is interrupted. */
static bool await_pipe(const struct source *source, int64_t deadline)
{
    struct pollfd fds[] = { { source->given.fd, POLLIN, 0 }, { source->stop_fd, POLLIN, 0 } };
    do {
        const int64_t waking = deadline < thawlib_next_question() ? deadline : thawlib_next_question();
        const struct timespec left = to_timespec(waking > clock_now() ? waking - clock_now() : 0);
        if (ppoll(fds, COUNT_OF(fds), waking == NO_DEADLINE ? NULL : &left, NULL) > 0)
            return !fds[1].revents;
    } while (!thawlib_ask_for_interruption() && clock_now() < deadline);
    return false;
}

static int read_pipe(struct reading *reading)
{
    int64_t deadline = NO_DEADLINE;
    while (reading->size < min_u64(reading->gathered_size, reading->capacity) &&
           await_pipe(reading->source, deadline)) {
        ssize_t got = read(reading->source->given.fd, reading->data + reading->size, reading->capacity - reading->size);
        if (got < 0 && errno != EINTR && errno != EAGAIN)
            return FAIL_SYSTEM("cannot read");
        reading->is_last = got == 0;
        if (got > 0 && reading->size == 0)
            deadline = clock_now() + reading->gathering_time;
        reading->size += got > 0 ? (size_t)got : 0;
        if (reading->is_last || (reading->gathering_time > 0 && clock_now() >= deadline))
            break;
    }
    return THAW_OK;
}

/* One that cannot seek may stall, so what it gives is decoded before it is asked again. */
static int call_to_read(struct reading *reading)
{
    const struct thaw_source *given = &reading->source->given;
    do {
        size_t room = reading->capacity - reading->size, got = 0;
        int status = given->read(given->context, reading->data + reading->size, room, &got);
        if (status != THAW_OK)
            return FAIL(status, "cannot read: %s", status_text(status));
        if (got > room)
            return FAIL(THAW_E_INVALID, "the source's read function gave more than it had room for");
        reading->size += got;
        reading->is_last = got == 0;
    } while (given->seek && !reading->is_last && reading->size < reading->capacity);
    return THAW_OK;
}

static int fill(struct source *source, struct piece *piece)
{
    struct reading reading = { .source = source,
                               .data = piece->block->data + piece->size,
                               .start = piece->start + piece->size,
                               .capacity = piece->capacity - piece->size,
                               .gathered_size = source->gathered_size,
                               .gathering_time = source->gathering_time };
    int status;
    source->running_reads++;
    if (source->origin >= 0) {
        status = read_file(&reading);
    } else {
        thawlib_unlock(source->client);
        status = source->given.read ? call_to_read(&reading) : read_pipe(&reading);
        thawlib_lock(source->client);
    }
    source->running_reads--;
    piece->size += reading.size;
    piece->is_last = reading.is_last && status == THAW_OK;
    return status;
}

static void keep_ends(struct source *source, const uint8_t *fresh, size_t size)
{
    if (source->filled < sizeof source->head)
        memcpy(source->head + source->filled, fresh, min_u64(size, sizeof source->head - source->filled));
    const size_t added = min_u64(size, sizeof source->tail), kept = sizeof source->tail - added;
    memmove(source->tail, source->tail + added, kept);
    memcpy(source->tail + kept, fresh + size - added, added);
    source->tail_size = min_u64(source->tail_size + added, sizeof source->tail);
}

bool thawlib_source_lacks_end_marker(const struct source *source)
{
    return source->has_ended && source->tail_size == sizeof source->tail &&
           bgzf_lacks_end_marker(source->head, source->tail);
}

static void advance(struct source *source)
{
    for (const struct piece *piece;
         !source->has_ended && source->fault.status == THAW_OK && (piece = piece_at(source, source->filled));) {
        const size_t known = source->filled - piece->start;
        if (piece->size > known)
            keep_ends(source, piece->block->data + known, piece->size - known);
        source->filled = piece->start + piece->size;
        source->has_ended = piece->is_last;
        if (piece->fault.status != THAW_OK) {
            source->fault = piece->fault;
            source->lacks_memory = !piece->block;
        }
        if (piece->size < piece->capacity)
            break;
    }
}

static void read_piece(thaw_client *client, struct task *task)
{
    struct piece *piece = CONTAINER_OF(task, struct piece, task);
    struct source *source = piece->source;
    piece->is_running = true;
    source->running_tasks++;
    int status =
        piece->block ? THAW_OK : thawlib_pool_alloc(client->pool, piece->capacity, HEAP_GRANULE, BRIEF, &piece->block);
    if (status == THAW_OK && !source->is_stopped)
        status = fill(source, piece);
    thawlib_keep_fault(&piece->fault, status);
    piece->is_running = false;
    source->running_tasks--;
    advance(source);
    thawlib_wake_waiters(client);
    source->changed(source);
}

bool thawlib_source_extend(struct source *source, size_t size)
{
    /* A byte to spare shows the end of a file within its last piece. One that proves longer is read as a pipe is. */
    const bool is_expected = source->size > 0 && source->assigned <= source->size;
    if (source->has_ended || source->fault.status != THAW_OK ||
        (source->filled < source->assigned && !(is_expected && source->origin >= 0)))
        return false;
    struct piece *piece = malloc(sizeof *piece);
    if (!piece) {
        thawlib_keep_fault(&source->fault, FAIL_NO_MEMORY());
        return false;
    }
    if (is_expected)
        size = min_u64(size, round_up(source->size - source->assigned + 1, SMALLEST_PIECE));
    *piece = (struct piece){ .task.run = read_piece, .source = source, .start = source->assigned, .capacity = size };
    list_init(&piece->task.link);
    list_append(&source->pieces, &piece->link);
    source->assigned += size;
    *source->held_bytes += size;
    return true;
}

static bool wants_reading(const struct source *source, const struct piece *piece)
{
    return !source->has_ended && !source->is_stopped && source->fault.status == THAW_OK && !piece->is_running &&
           !piece->is_last && piece->size < piece->capacity && piece->fault.status == THAW_OK;
}

void thawlib_source_post(struct source *source, bool leaves_first)
{
    const struct piece *left = leaves_first ? piece_at(source, source->filled) : NULL;
    EACH_IN_LIST (struct piece, piece, &source->pieces, link)
        if (!source->given.read && piece != left && wants_reading(source, piece) && list_is_empty(&piece->task.link))
            thawlib_post(source->client, &piece->task);
}

bool thawlib_source_read_here(struct source *source)
{
    struct piece *piece = piece_at(source, source->filled);
    if (!piece || !wants_reading(source, piece))
        return false;
    thawlib_withdraw(source->client, &piece->task);
    read_piece(source->client, &piece->task);
    return true;
}

struct extent thawlib_source_view(const struct source *source, uint64_t offset)
{
    const struct piece *piece = offset < source->filled ? piece_at(source, offset) : NULL;
    if (!piece)
        return (struct extent){ 0 };
    return (struct extent){ piece->block, piece->block->data + (offset - piece->start),
                            piece->start + piece->size - offset };
}

size_t thawlib_source_peek(struct source *source, uint64_t offset, uint8_t *bytes, size_t size)
{
    const struct thaw_source *given = &source->given;
    struct reading reading = { .source = source, .start = offset, .capacity = size };
    reading.data = bytes;
    if (offset > INT64_MAX / 2)
        return 0;
    if (source->origin >= 0) {
        reading.size = size;
        read_step(&reading, 0);
    } else if (given->seek(given->context, offset) == THAW_OK) {
        call_to_read(&reading);
    }
    return reading.size;
}

void thawlib_source_begin_peeking(struct source *source)
{
    thawlib_unlock(source->client);
}

void thawlib_source_end_peeking(struct source *source)
{
    const struct thaw_source *given = &source->given;
    int status = given->seek ? given->seek(given->context, source->filled) : THAW_OK;
    thawlib_lock(source->client);
    if (status != THAW_OK)
        thawlib_keep_fault(&source->fault, FAIL(status, "cannot seek: %s", status_text(status)));
}

void thawlib_source_release(struct source *source, uint64_t offset)
{
    EACH_IN_LIST (struct piece, piece, &source->pieces, link) {
        if (piece->start + piece->capacity > min_u64(offset, source->filled))
            return;
        free_piece(piece);
    }
}

static bool holds(const struct source *source, uint64_t offset)
{
    return offset == source->filled || (offset < source->filled && piece_at(source, offset));
}

bool thawlib_source_can_return(const struct source *source, uint64_t offset)
{
    return source_can_seek(source) || holds(source, offset);
}

static bool tasks_have_ended(const thaw_client *client, const void *source)
{
    (void)client;
    return ((const struct source *)source)->running_tasks == 0;
}

/* Drops the pieces from this offset on. */
static void cut_back(struct source *source, uint64_t offset)
{
    source->is_stopped = true;
    withdraw_pieces(source);
    thawlib_wait_for_threads(source->client, tasks_have_ended, source, NO_DEADLINE);
    source->is_stopped = false;
    EACH_IN_LIST (struct piece, piece, &source->pieces, link)
        if (piece->start >= offset)
            free_piece(piece);
    source->has_ended = source->lacks_memory = false;
    source->fault.status = THAW_OK;
}

int thawlib_source_move(struct source *source, uint64_t offset)
{
    if (holds(source, offset))
        return THAW_OK;
    cut_back(source, 0);
    source->filled = source->assigned = offset;
    source->tail_size = 0;
    if (!source->given.seek)
        return THAW_OK;
    thawlib_unlock(source->client);
    int status = source->given.seek(source->given.context, offset);
    thawlib_lock(source->client);
    if (status != THAW_OK)
        thawlib_keep_fault(&source->fault, FAIL(status, "cannot seek: %s", status_text(status)));
    return status;
}

void thawlib_source_retry(struct source *source)
{
    cut_back(source, source->filled);
    source->assigned = source->filled;
}
