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

#define HOLES_TEXT "holes were punched in its memfd"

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
    mapping_destroy(CONTAINER_OF(job, struct resource, disposal)->mapping);
}

static void release_import(struct job *job)
{
    struct memory *memory = CONTAINER_OF(job, struct resource, disposal)->memory;
    memory_release_attachments(memory);
    if (memory->base)
        munmap(memory->base, memory->size);
}

static void after_disposal(struct job *job)
{
    struct resource *region = CONTAINER_OF(job, struct resource, disposal);
    struct connection *owner = region->owner;
    quota_remove(owner, QUOTA_REGION_BYTES, region->size);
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
    struct job_queue *queue = &region->owner->user->jobs[JOB_MEMORY];
    if (region->is_listed)
        LIST_REMOVE(region, in_server);
    if (region->mapping && !mapping_unref(region->mapping))
        after_disposal(&region->disposal);
    else
        job_start(queue, &region->disposal, region->mapping ? unmap : release_import, after_disposal);
}

static const char *describe_error(int error)
{
    if (error == ENOMEM && process_memory_limit() != UINT64_MAX)
        return "the daemon has used up its address space (ulimit -v)";
    return error == EFAULT ? HOLES_TEXT : strerrordesc_np(error);
}

static void map(struct job *job)
{
    struct registration *registration = CONTAINER_OF(job, struct registration, job);
    const int error = mapping_fill(registration->region->mapping, registration->fd, &registration->cancelled);
    close(registration->fd);
    if (error == ECANCELED) {
        registration->status = THAW_E_CANCELLED;
    } else if (error != 0) {
        registration->status = error == ENOMEM ? THAW_E_NO_MEMORY : error == EMFILE ? THAW_E_LIMIT : THAW_E_BAD_REGION;
        registration->why = describe_error(error);
    }
}

static void import(struct job *job)
{
    struct registration *registration = CONTAINER_OF(job, struct registration, job);
    struct resource *region = registration->region;
    registration->status = atomic_load(&registration->cancelled)
                               ? THAW_E_CANCELLED
                               : service_import(region->owner->server->service, region->memory, registration->fd,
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
               region->mapping ? "map" : "import", registration->why);
    else
        reply_status(connection, registration->operation.tag, status);
    region->is_listed = status == THAW_OK && region->mapping;
    if (region->is_listed)
        LIST_INSERT_HEAD(&connection->server->mapped_regions, region, in_server);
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
    if (is_sparse(file))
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

static void refuse_mapping(const struct call *call, enum thaw_status status)
{
    call->connection->server->counts.limit_refusals += status == THAW_E_LIMIT;
    if (status == THAW_E_LIMIT)
        reply_text(call->connection, call->tag, status,
                   "this memfd is mapped in too many sizes: unregister older ones");
    else
        reply_status(call->connection, call->tag, status);
}

/* Takes the descriptor unless it fails. */
static bool begin_registration(const struct call *call, const struct thaw_wire_device_region *wanted, int fd,
                               const struct stat *file)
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

    const enum thaw_status status =
        is_on_device(&wanted->region) ? THAW_OK : mapping_get(connection->user, file, size, &region->mapping);
    if (status != THAW_OK) {
        refuse_mapping(call, status);
        operation_end(&registration->operation);
        free(registration);
        resource_free(region);
        return false;
    }

    if (region->mapping)
        region->memory = &region->mapping->memory;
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
    struct job_queue *queues = connection->user->jobs;
    if (!region->mapping)
        job_start(&queues[JOB_SLOW], &registration->job, import, conclude);
    else
        job_start_sized(&queues[JOB_MEMORY], &registration->job,
                        region->mapping->references > 1 ? UINT64_MAX : region->memory->size, /* it may have to wait */
                        map, conclude);
    return true;
}

void handle_register(const struct call *call)
{
    const int fd = transport_take_fd(&call->connection->transport);
    struct stat file = { 0 };
    struct thaw_wire_device_region wanted = { 0 };
    const bool begun =
        read_request(call, &wanted) && check_region(call, fd, &file) && begin_registration(call, &wanted, fd, &file);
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

void regions_inspect(struct hole_guard *guard)
{
    struct server *server = CONTAINER_OF(guard, struct server, hole_guard);
    for (struct resource *region = LIST_FIRST(&server->mapped_regions); region; region = LIST_NEXT(region, in_server)) {
        if (region->references > 1 || region->unregistering || region->owner->is_creating)
            resource_check(region);
        if (resource_has_holes(region))
            connection_fail(region->owner, THAW_E_BAD_REGION, "a region has become unusable: " HOLES_TEXT);
    }
}
