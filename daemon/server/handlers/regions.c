#include "daemon/server/handlers/regions.h"

#include "daemon/base/process.h"
#include "daemon/route/service.h"
#include "daemon/server/connection/resource.h"
#include "lib/base/bytes.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#define HUGE_PAGE (2 * MIB)

/* The kernel holds the process's mapping lock while it fills or clears page tables, and a thread that allocates waits
 * for that lock. Steps keep each wait to about a millisecond, even in small pages. */
#define FILLING_STEP (2 * MIB)
#define CLEARING_STEP (32 * MIB)

enum {
    STAT_BLOCK_BYTES = 512
};

struct registration {
    struct operation operation;
    struct job job;
    struct resource *region;
    struct thaw_wire_device_region wanted;
    int fd;
    atomic_bool cancelled;
    enum thaw_status status;
    const char *why; /* or NULL; static */
};

static void unmap(struct job *job)
{
    struct memory *memory = &CONTAINER_OF(job, struct resource, disposal)->memory;
    memory_release_attachments(memory);
    for (uint64_t done = 0; memory->base && done < memory->size; done += CLEARING_STEP)
        munmap(memory->base + done, min_u64(CLEARING_STEP, memory->size - done));
}

static void after_unmap(struct job *job)
{
    struct resource *region = CONTAINER_OF(job, struct resource, disposal);
    struct connection *owner = region->owner;
    quota_remove(owner, QUOTA_REGION_BYTES, region->memory.size);
    quota_remove(owner, QUOTA_REGIONS, 1);
    if (region->unregistering) {
        reply_status(owner, region->unregistering->tag, THAW_OK);
        operation_end(region->unregistering);
        free(region->unregistering);
    }
    resource_free(region);
}

static void dispose(struct resource *region)
{
    job_start(&region->owner->user->jobs[JOB_MEMORY], &region->disposal, unmap, after_unmap);
}

/* A huge page is mapped whole only at an address that is aligned as its offset is. NULL, with errno, on failure. */
static uint8_t *map_aligned(int fd, uint64_t size)
{
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), length = round_up(size, page);
    const uint64_t slack = size >= HUGE_PAGE ? HUGE_PAGE - page : 0;
    uint8_t *space = mmap(NULL, length + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (space == MAP_FAILED)
        return NULL;
    const uint64_t before = slack > 0 ? -(uintptr_t)space % HUGE_PAGE : 0;
    uint8_t *base = space + before;
    if (mmap(base, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
        munmap(space, length + slack);
        return NULL;
    }
    if (before > 0)
        munmap(space, before);
    if (before < slack)
        munmap(base + length, slack - before);
    return base;
}

/* Every page is faulted in here, so that neither the loop nor an engine waits for one. Reading maps a memfd's pages for
 * writing too, and many at a time. Returns 0 or an errno. */
static int map_pages(struct registration *registration)
{
    struct memory *memory = &registration->region->memory;
    memory->base = map_aligned(registration->fd, memory->size);
    if (!memory->base)
        return errno;
    madvise(memory->base, memory->size, MADV_DONTDUMP);
    for (uint64_t done = 0; done < memory->size; done += FILLING_STEP) {
        if (atomic_load(&registration->cancelled))
            return ECANCELED;
        madvise(memory->base + done, min_u64(FILLING_STEP, memory->size - done), MADV_POPULATE_READ);
    }
    return 0;
}

static void map(struct job *job)
{
    struct registration *registration = CONTAINER_OF(job, struct registration, job);
    const int error = map_pages(registration);
    close(registration->fd);
    if (error == ECANCELED) {
        registration->status = THAW_E_CANCELLED;
    } else if (error != 0) {
        registration->status = error == ENOMEM ? THAW_E_NO_MEMORY : THAW_E_BAD_REGION;
        registration->why = error == ENOMEM && process_memory_limit() != UINT64_MAX
                                ? "the daemon has used up its address space (ulimit -v)"
                                : strerrordesc_np(error);
    }
}

static void import(struct job *job)
{
    struct registration *registration = CONTAINER_OF(job, struct registration, job);
    struct resource *region = registration->region;
    registration->status = atomic_load(&registration->cancelled)
                               ? THAW_E_CANCELLED
                               : service_import(region->owner->server->service, &region->memory, registration->fd,
                                                &registration->wanted, &registration->why);
    close(registration->fd);
}

static void conclude(struct job *job)
{
    struct registration *registration = CONTAINER_OF(job, struct registration, job);
    struct connection *connection = registration->operation.connection;
    struct resource *region = registration->region;
    enum thaw_status status = registration->status;
    if (status == THAW_OK && !thawlib_table_add(&connection->regions, registration->wanted.region.id, region))
        status = THAW_E_NO_MEMORY;

    if (registration->status != THAW_OK && registration->why)
        refuse(connection, registration->operation.tag, status, "cannot %s the region: %s",
               region->on_device ? "import" : "map", registration->why);
    else
        reply_status(connection, registration->operation.tag, status);
    if (status != THAW_OK)
        resource_unref(region);
    connection->is_creating = false;
    operation_end(&registration->operation);
    free(registration);
}

static void cancel_registration(struct operation *operation)
{
    atomic_store(&((struct registration *)operation)->cancelled, true);
}

/* These two give NULL if there is none. */
static const char *delivery_fault(int fd)
{
    if (fd == FD_SOCKET)
        return "the descriptor is a socket";
    if (fd == FD_SEVERAL)
        return "more than one descriptor came with the message";
    return fd < 0 ? "no descriptor came with the message" : NULL;
}

/* The seals come first: asking for them never waits on a file system, and they make the size that is read next final.
 * A file that could shrink would turn a write into SIGBUS. */
static const char *memfd_fault(int fd, uint64_t size, struct stat *file)
{
    const int seals = fcntl(fd, F_GET_SEALS);
    struct statfs file_system;
    if (seals < 0 || fstatfs(fd, &file_system) != 0 || file_system.f_type != TMPFS_MAGIC || fstat(fd, file) != 0)
        return "the descriptor is not a tmpfs memfd";
    if (!(seals & F_SEAL_SHRINK))
        return "the memfd is not sealed against shrinking";
    if ((seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) || (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDWR)
        return "the memfd is not writable";
    if ((uint64_t)file->st_size < size)
        return "the memfd is smaller than the size claimed";
    if (file->st_blocks * STAT_BLOCK_BYTES < file->st_size)
        return "the memfd is sparse: preallocate it with fallocate"; /* or its pages are charged to the daemon */
    return NULL;
}

static bool is_on_device(const struct thaw_wire_region *region)
{
    return region->kind != THAW_WIRE_REGION_MEMFD;
}

static bool read_request(const struct call *call, struct thaw_wire_device_region *wanted)
{
    const struct thaw_wire_header *header = &call->message->header;
    const struct thaw_wire_region *region = &call->body.region;
    const size_t size = is_on_device(region) ? sizeof *wanted : sizeof *region;
    if (region->kind > THAW_WIRE_REGION_DMA_BUF) {
        refuse(call->connection, call->tag, THAW_E_UNSUPPORTED, "unknown kind of region %" PRIu32, region->kind);
    } else if (header->size != sizeof *header + size) {
        refuse(call->connection, call->tag, THAW_E_PROTOCOL, "REGISTER_REGION takes %zu bytes, not %" PRIu32,
               sizeof *header + size, header->size);
    } else {
        memcpy(wanted, call->message->bytes + sizeof *header, size);
        return true;
    }
    return false;
}

static bool check_region(const struct call *call, int fd, struct stat *file)
{
    struct connection *connection = call->connection;
    const struct thaw_wire_region *wanted = &call->body.region;
    const struct server_limits *limits = connection->limits;
    if (!check_new_id(call, &connection->regions, wanted->id, "region") ||
        !check_limit(call, connection->regions.count, 1, limits->regions, "max-regions") ||
        !check_limit(call, connection->used[QUOTA_REGION_BYTES], wanted->size, limits->region_bytes,
                     "max-region-bytes") ||
        !check_quota(call, QUOTA_REGIONS, 1) || !check_quota(call, QUOTA_REGION_BYTES, wanted->size))
        return false;

    const char *fault = delivery_fault(fd);
    if (!fault && !is_on_device(wanted))
        fault = memfd_fault(fd, wanted->size, file);
    if (wanted->size == 0)
        refuse(connection, call->tag, THAW_E_INVALID, "a region cannot be empty");
    else if (fd == FD_LOST)
        refuse(connection, call->tag, THAW_E_LIMIT, "the daemon is out of file descriptors");
    else if (fault)
        reply_text(connection, call->tag, THAW_E_BAD_REGION, fault);
    else
        return true;
    return false;
}

/* Takes the descriptor unless it fails. */
static bool begin_registration(const struct call *call, const struct thaw_wire_device_region *wanted, int fd,
                               uint64_t inode)
{
    struct connection *connection = call->connection;
    const uint64_t size = wanted->region.size;
    struct resource *region = resource_create(connection, size, dispose);
    if (!region) {
        reply_status(connection, call->tag, THAW_E_NO_MEMORY);
        return false;
    }
    struct registration *registration = operation_begin(connection, call->tag, sizeof *registration);
    if (!registration) {
        resource_free(region);
        return false;
    }

    region->on_device = is_on_device(&wanted->region);
    region->memory.pinnable = !region->on_device;
    region->inode = inode;
    quota_add(connection, QUOTA_REGION_BYTES, size);
    quota_add(connection, QUOTA_REGIONS, 1);

    registration->operation.cancel = cancel_registration;
    registration->region = region;
    registration->wanted = *wanted;
    registration->status = THAW_OK;
    registration->why = NULL;
    registration->fd = fd;
    atomic_init(&registration->cancelled, false);
    connection->is_creating = true;
    if (region->on_device)
        job_start(&connection->user->jobs[JOB_SLOW], &registration->job, import, conclude);
    else
        job_start_sized(&connection->user->jobs[JOB_MEMORY], &registration->job, size, map, conclude);
    return true;
}

void handle_register(const struct call *call)
{
    const int fd = transport_take_fd(&call->connection->transport);
    struct stat file = { 0 };
    struct thaw_wire_device_region wanted = { 0 };
    const bool begun = read_request(call, &wanted) && check_region(call, fd, &file) &&
                       begin_registration(call, &wanted, fd, file.st_ino);
    if (!begun && fd >= 0)
        user_discard(call->connection->user, fd);
}

void handle_unregister(const struct call *call)
{
    struct connection *connection = call->connection;
    if (!check_reserved(call, call->body.id.reserved))
        return;
    struct resource *region = find_by_id(call, &connection->regions, call->body.id.id, "region");
    if (!region)
        return;
    region->unregistering = operation_begin(connection, call->tag, sizeof(struct operation));
    if (region->unregistering)
        resource_unref(thawlib_table_take(&connection->regions, call->body.id.id));
}
