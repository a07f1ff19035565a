#include "lib/client/arrays/holders.h"

#include "lib/base/bytes.h"
#include "lib/client/link/crew.h"
#include "lib/client/link/transport.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FILES_STAMPED_TOGETHER = 64
};

struct stamping {
    thaw_client *client;
    struct holder *files;
    size_t count;
    struct fault fault;
};

static struct stamp stamp_of(const struct stat *status)
{
    return (struct stamp){ S_ISDIR(status->st_mode) ? ABSENT : (uint64_t)status->st_size, status->st_ino,
                           (uint64_t)status->st_mtim.tv_sec * SECOND + (uint64_t)status->st_mtim.tv_nsec };
}

static bool means_absent(int error)
{
    return error == ENOENT || error == ENOTDIR;
}

static int stamp_file(struct holder *file)
{
    struct stat status;
    const bool exists = TEMP_FAILURE_RETRY(stat(file->path, &status)) == 0;
    file->stamp = exists ? stamp_of(&status) : (struct stamp){ .size = ABSENT };
    return exists || means_absent(errno) ? THAW_OK : FAIL_SYSTEM("cannot read %s", file->path);
}

static void stamp_some(void *context, size_t step)
{
    struct stamping *stamping = context;
    const size_t first = step * FILES_STAMPED_TOGETHER;
    int status = THAW_OK;
    for (size_t i = first; i < min_u64(first + FILES_STAMPED_TOGETHER, stamping->count) && status == THAW_OK; i++)
        status = stamp_file(&stamping->files[i]);
    thawlib_lock(stamping->client);
    thawlib_keep_fault(&stamping->fault, status);
    thawlib_unlock(stamping->client);
}

int thawlib_stamp_files(thaw_client *client, struct holder *files, size_t count)
{
    struct stamping stamping = { .client = client, .files = files, .count = count };
    thawlib_in_parallel(client, divide_up(count, FILES_STAMPED_TOGETHER), stamp_some, &stamping);
    return stamping.fault.status == THAW_OK ? THAW_OK : FAIL_AGAIN(&stamping.fault);
}

static const char *name_of(const struct holder *holder)
{
    return holder->path ? holder->path : "the array's file";
}

static int fail_changed(const struct holder *holder)
{
    return FAIL(THAW_E_AGAIN, "%s changed while it was read", name_of(holder));
}

static void leave_holder(struct fetcher *fetcher)
{
    if (fetcher->holder && fetcher->holder->path && fetcher->fd >= 0)
        close(fetcher->fd);
    fetcher->holder = NULL;
}

static int enter_holder(struct fetcher *fetcher, const struct holder *holder)
{
    leave_holder(fetcher);
    *fetcher = (struct fetcher){ .holder = holder, .fd = holder->fd };
    if (!holder->path)
        return THAW_OK;
    struct stat status;
    fetcher->fd = (int)TEMP_FAILURE_RETRY(open(holder->path, O_RDONLY | O_CLOEXEC | O_NOCTTY));
    if (fetcher->fd < 0 || fstat(fetcher->fd, &status) != 0)
        return means_absent(errno) ? fail_changed(holder) : FAIL_SYSTEM("cannot read %s", holder->path);
    const struct stamp stamp = stamp_of(&status);
    return memcmp(&stamp, &holder->stamp, sizeof stamp) == 0 ? THAW_OK : fail_changed(holder);
}

static int read_pending(struct fetcher *fetcher)
{
    while (fetcher->size > 0) {
        ssize_t size = (ssize_t)fetcher->size;
        if (fetcher->holder->memory)
            memcpy(fetcher->to, fetcher->holder->memory + fetcher->offset, fetcher->size);
        else
            size = TEMP_FAILURE_RETRY(pread(fetcher->fd, fetcher->to, fetcher->size, (off_t)fetcher->offset));
        if (size <= 0)
            return size == 0 ? fail_changed(fetcher->holder) : FAIL_SYSTEM("cannot read %s", name_of(fetcher->holder));
        fetcher->to += size;
        fetcher->offset += (uint64_t)size;
        fetcher->size -= (uint64_t)size;
    }
    return THAW_OK;
}

int thawlib_fetch(struct fetcher *fetcher, const struct holder *holder, uint64_t offset, uint64_t size, uint8_t *to)
{
    if (holder == fetcher->holder && offset == fetcher->offset + fetcher->size && to == fetcher->to + fetcher->size) {
        fetcher->size += size;
        return THAW_OK;
    }
    if (size == 0) /* so a named pipe, which could block, is never opened */
        return THAW_OK;
    int status = read_pending(fetcher);
    if (status == THAW_OK && holder != fetcher->holder)
        status = enter_holder(fetcher, holder);
    if (status != THAW_OK) {
        leave_holder(fetcher);
        return status;
    }
    fetcher->offset = offset;
    fetcher->size = size;
    fetcher->to = to;
    return THAW_OK;
}

int thawlib_fetch_finish(struct fetcher *fetcher)
{
    const int status = read_pending(fetcher);
    leave_holder(fetcher);
    return status;
}
