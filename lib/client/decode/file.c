#include "lib/client/decode/file.h"

#include "lib/base/descriptors.h"
#include "lib/client/decode/room.h"
#include "lib/client/link/arguments.h"
#include "lib/client/memory/buffer.h"

#include <inttypes.h>

/* The daemon may want room for a whole block where less would do. */
#define ROOM_FOR_A_BLOCK (8 * MIB)

enum {
    GROWTH_SHARE = 4, /* memory that proves too small grows by at least this part of itself */
    MOST_GROWTH = 8
};

static int open_whole(thaw_client *client, const struct thaw_source *source, const struct thaw_params *params,
                      const struct target *target, thaw_reader **reader)
{
    struct thaw_source known;
    int status = thawlib_read_struct(&known, sizeof known, source, source->struct_size, "thaw_source");
    known.struct_size = sizeof known;
    known.flags |= THAW_READ_TO_END;
    return status == THAW_OK ? thawlib_reader_open(client, &known, params, target, reader) : status;
}

static int fail_past(uint64_t limit)
{
    return FAIL(THAW_E_NO_ROOM, "the output exceeds %" PRIu64 " bytes", limit);
}

static int write_out(thaw_client *client, const struct thaw_sink *sink, const void *data, size_t size)
{
    thawlib_unlock(client);
    int status;
    if (sink->write) {
        status = sink->write(sink->context, data, size);
        status = status == THAW_OK ? status : FAIL(status, "cannot write: %s", status_text(status));
    } else {
        errno = write_all(sink->fd, data, size);
        status = errno == 0 ? THAW_OK : FAIL_SYSTEM("cannot write");
    }
    thawlib_lock(client);
    return status;
}

static int deliver(thaw_client *client, const struct thaw_sink *sink, uint64_t offset, const void *data, size_t size)
{
    if (sink->write || !sink->memory)
        return write_out(client, sink, data, size);
    thawlib_copy(client, (uint8_t *)sink->memory + offset, data, min_u64(size, sink->room - offset));
    return size <= sink->room - offset ? THAW_OK : fail_past(sink->room);
}

/* With sink NULL, the output is dropped or is in place already. */
static int read_to_end(thaw_client *client, thaw_reader *reader, const struct thaw_sink *sink)
{
    const void *data;
    size_t size = 1;
    int status = THAW_OK;
    for (uint64_t offset = 0; status == THAW_OK && size > 0; offset += size) {
        status = thawlib_reader_next(reader, SIZE_MAX, &data, &size);
        if (sink && size > 0)
            status = deliver(client, sink, offset, data, size);
    }
    return status;
}

/* The host's memory is filled by copying, since then several feeds can be in flight. */
static int find_target(thaw_client *client, const struct thaw_sink *sink, struct target *target)
{
    thaw_region *region = !sink->write && sink->memory ? thawlib_region_holding(client, sink->memory, 1) : NULL;
    if (region && region->inherited)
        return FAIL(THAW_E_RANGE, "the output lies in a region of the parent process");
    if (!region || !is_device_region(region))
        return THAW_OK;
    if (!region_holds(region, sink->memory, sink->room))
        return FAIL(THAW_E_RANGE, "the output does not lie inside one of this client's regions");
    *target = (struct target){ region, sink->memory, sink->room };
    return THAW_OK;
}

static int decode_file(thaw_client *client, const struct thaw_source *source, const struct thaw_params *params,
                       const struct thaw_sink *sink, struct thaw_report *report)
{
    struct target target = { 0 };
    thaw_reader *reader;
    int status = sink ? find_target(client, sink, &target) : THAW_OK;
    if (status == THAW_OK)
        status = open_whole(client, source, params, target.region ? &target : NULL, &reader);
    if (status != THAW_OK)
        return status;
    status = read_to_end(client, reader, target.region ? NULL : sink);
    *report = thawlib_reader_report(reader);
    thawlib_reader_close(reader);
    return status;
}

int thaw_decode_file(thaw_client *client, const struct thaw_source *source, const struct thaw_params *params,
                     const struct thaw_sink *sink, struct thaw_report *report)
{
    if (!client || !source)
        return FAIL_NULL_ARGUMENT();
    struct thaw_sink known_sink;
    struct thaw_report known_report = { 0 };
    int status = report ? thawlib_check_struct_size(report->struct_size, sizeof *report, "thaw_report") : THAW_OK;
    if (status == THAW_OK && sink)
        status = thawlib_read_struct(&known_sink, sizeof known_sink, sink, sink->struct_size, "thaw_sink");
    if (status != THAW_OK)
        return status;
    thawlib_lock(client);
    status = decode_file(client, source, params, sink ? &known_sink : NULL, &known_report);
    thawlib_unlock(client);
    if (report) {
        known_report.struct_size = report->struct_size;
        thawlib_write_struct(report, report->struct_size, &known_report, sizeof known_report);
    }
    return status;
}

/* Pages that are never touched cost nothing, and growing moves none that are. */
static int enlarge_mapping(struct whole *whole, uint64_t least)
{
    const size_t size = round_up(2 * least, least > HUGE_PAGE / 2 ? HUGE_PAGE : (uint64_t)sysconf(_SC_PAGESIZE));
    void *mapping = whole->mapping
                        ? mremap(whole->mapping, whole->mapped_size, size, MREMAP_MAYMOVE)
                        : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return FAIL_SYSTEM("cannot allocate %zu bytes", size);
    madvise(mapping, size, MADV_HUGEPAGE);
    whole->mapping = mapping;
    whole->mapped_size = size;
    return THAW_OK;
}

int thawlib_gather_on_host(thaw_client *client, thaw_reader *reader, uint64_t limit, struct whole *whole)
{
    for (;;) {
        const void *data;
        size_t size;
        int status = thawlib_reader_next(reader, SIZE_MAX, &data, &size);
        if (status == THAW_OK && size > 0)
            status = size <= limit - whole->size ? thawlib_check_memory(whole->size + size) : fail_past(limit);
        if (status == THAW_OK && whole->size + size > whole->mapped_size)
            status = enlarge_mapping(whole, whole->size + size);
        if (status != THAW_OK || size == 0)
            return status;
        thawlib_copy(client, whole->mapping + whole->size, data, size);
        whole->size += size;
    }
}

static int copy_on_device(struct pool *pool, const struct block *to, const struct block *from, uint64_t size)
{
    const uintptr_t target = thawlib_block_address(to, to->data), origin = thawlib_block_address(from, from->data);
    thawlib_unlock(pool->client);
    int status = pool->device->copy(pool->device, target, origin, size);
    thawlib_lock(pool->client);
    return status;
}

/* The ratio so far is believed for a few times the output so far, and at first for an ordinary one. */
static int enlarge_block(struct pool *pool, thaw_reader *reader, uint64_t limit, struct whole *whole)
{
    const uint64_t filled = thawlib_reader_report(reader).position,
                   most = min_u64(limit, PTRDIFF_MAX) + ROOM_FOR_A_BLOCK;
    uint64_t least, likely;
    thawlib_reader_room_needed(reader, &least, &likely);
    if (least > most)
        return fail_past(limit);
    if (whole->block)
        likely = min_u64(likely + likely / GROWTH_SHARE, MOST_GROWTH * least);
    likely = min_u64(max_u64(likely, least + least / GROWTH_SHARE) + ROOM_FOR_A_BLOCK, most);
    struct block *larger;
    int status = thawlib_pool_alloc(pool, likely, WIDEST_ALIGNMENT, LASTING, &larger);
    if (status == THAW_E_NO_MEMORY)
        status = thawlib_pool_alloc(pool, least + least / GROWTH_SHARE + MIB, WIDEST_ALIGNMENT, LASTING, &larger);
    if (status != THAW_OK)
        return status;
    thawlib_heap_widen(larger);
    if (filled > 0)
        status = copy_on_device(pool, larger, whole->block, filled);
    thawlib_pool_free(whole->block);
    whole->block = larger;
    thawlib_reader_aim(reader, &(struct target){ block_region(larger), larger->data, min_u64(larger->size, most) });
    return status;
}

static int gather_on_device(struct pool *pool, thaw_reader *reader, uint64_t limit, struct whole *whole)
{
    int status = THAW_E_NO_ROOM;
    while (status == THAW_E_NO_ROOM) {
        status = enlarge_block(pool, reader, limit, whole);
        if (status != THAW_OK)
            return status;
        status = read_to_end(pool->client, reader, NULL);
    }
    return status == THAW_OK && thawlib_reader_report(reader).position > limit ? fail_past(limit) : status;
}

static void shrink_mapping(struct whole *whole, size_t size)
{
    const size_t kept = round_up(size, (uint64_t)sysconf(_SC_PAGESIZE));
    if (kept < whole->mapped_size)
        munmap(whole->mapping + kept, whole->mapped_size - kept);
    whole->mapped_size = kept;
    whole->mapping = kept > 0 ? whole->mapping : NULL;
}

int thawlib_decode_whole(struct pool *pool, const struct thaw_source *source, const struct thaw_params *params,
                         uint64_t limit, struct whole *whole)
{
    thaw_client *client = pool->client;
    thaw_reader *reader;
    *whole = (struct whole){ 0 };
    int status = open_whole(client, source, params, NULL, &reader);
    if (status != THAW_OK)
        return status;
    status = pool->device ? gather_on_device(pool, reader, limit, whole)
                          : thawlib_gather_on_host(client, reader, limit, whole);
    whole->report = thawlib_reader_report(reader);
    thawlib_reader_close(reader);
    if (!pool->device) {
        shrink_mapping(whole, status == THAW_OK ? whole->report.position : 0);
        return status;
    }
    if (status == THAW_OK) {
        thawlib_heap_shrink(whole->block, whole->report.position);
        status = thawlib_buffer_hand_out(client, whole->block);
    } else {
        thawlib_pool_free(whole->block);
    }
    whole->block = status == THAW_OK ? whole->block : NULL;
    thawlib_pool_trim(pool);
    return status;
}
