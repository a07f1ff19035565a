#include "daemon/cpu/workspace.h"

#include "daemon/cpu/split.h"
#include "daemon/formats/format.h"
#include "lib/base/bytes.h"
#include "lib/base/long_copy.h"

#include <string.h>

#define SPARE_MEMORY (16 * MIB) /* of one thread */
#define LIBRARY_STACK (4 * KIB) /* only the building of ISA-L's tables goes deeper, and that writes no output */
#define EVICTIONS_PER_OLDEST 8
#define LARGEST_DELIVERY MIB

/* libsnappy 1.2 copies 64 unset bytes from its stack to the output, and overwrites them only if the block goes on. */
__attribute__((noinline, no_sanitize_address)) void workspace_wipe_stack(void)
{
    uint8_t stack[LIBRARY_STACK];
    explicit_bzero(stack, sizeof stack);
}

static const struct decoder_class *class_for(enum thaw_format format)
{
    switch (format) {
    case THAW_FORMAT_ZSTD:
        return &zstd_decoder_class;
    case THAW_FORMAT_LZ4:
    case THAW_FORMAT_LZ4_BLOCK:
    case THAW_FORMAT_LZ4_SIZED:
    case THAW_FORMAT_SNAPPY:
    case THAW_FORMAT_SNAPPY_FRAMED:
    case THAW_FORMAT_SNAPPY_JAVA:
    case THAW_FORMAT_HADOOP_SNAPPY:
    case THAW_FORMAT_HADOOP_LZ4:
    case THAW_FORMAT_LZ4_JAVA:
    case THAW_FORMAT_MOZLZ4:
        return &token_decoder_class;
    case THAW_FORMAT_GZIP:
    case THAW_FORMAT_ZLIB:
    case THAW_FORMAT_DEFLATE:
    case THAW_FORMAT_ZIP:
        return &deflate_decoder_class;
    case THAW_FORMAT_BLOSC:
    case THAW_FORMAT_HDF5_LZ4:
    case THAW_FORMAT_HDF5_BITSHUFFLE:
        return &chunk_decoder_class;
    default:
        return NULL;
    }
}

static struct decoder *decoder_of(const struct item *item)
{
    return CONTAINER_OF(item->state, struct decoder, state);
}

static uint64_t memory_of(const struct decoder *decoder, bool touched_only)
{
    return decoder->class->size + decoder->input_copy.capacity + decoder->cursor.kept_capacity +
           decoder->class->memory(decoder, touched_only);
}

static void forget_item(struct decoder *decoder)
{
    split_free(decoder);
    cursor_free(&decoder->cursor);
    if (decoder->inner && decoder->inner->state)
        state_release(decoder->inner->state);
    decoder->inner = NULL;
}

static void free_decoder(struct decoder_state *state)
{
    struct decoder *decoder = CONTAINER_OF(state, struct decoder, state);
    forget_item(decoder);
    decoder->class->free(decoder);
    wiped_free(decoder->input_copy.bytes);
    wiped_free(decoder);
}

static struct decoder *remove_spare(struct workspace *workspace, unsigned index)
{
    struct spare spare = workspace->spares[index];
    workspace->spare_memory -= spare.memory;
    memmove(&workspace->spares[index], &workspace->spares[index + 1],
            (--workspace->spare_count - index) * sizeof spare);
    return spare.decoder;
}

void workspace_free_spares(struct workspace *workspace, uint64_t client)
{
    for (unsigned i = workspace->spare_count; i-- > 0;)
        if (client == 0 || workspace->spares[i].client == client)
            free_decoder(&remove_spare(workspace, i)->state);
}

/* Where more clients take turns than there are places, the oldest spare is the next to be wanted. So it is mostly the
 * newest that goes, whose memory is also still in the cache for the next new decoder. */
static void keep_as_spare(struct workspace *workspace, struct decoder *decoder)
{
    forget_item(decoder);
    uint64_t memory = memory_of(decoder, false);
    if (memory > SPARE_MEMORY) {
        free_decoder(&decoder->state);
        return;
    }
    while (workspace->spare_count == MOST_SPARES || workspace->spare_memory + memory > SPARE_MEMORY) {
        unsigned index = ++workspace->evictions % EVICTIONS_PER_OLDEST == 0 ? 0 : workspace->spare_count - 1;
        free_decoder(&remove_spare(workspace, index)->state);
    }
    workspace->spares[workspace->spare_count++] = (struct spare){ decoder, decoder->client, memory };
    workspace->spare_memory += memory;
}

static struct decoder *spare_or_new(struct workspace *workspace, const struct decoder_class *class, uint64_t client)
{
    for (unsigned i = workspace->spare_count; i-- > 0;)
        if (workspace->spares[i].client == client && workspace->spares[i].decoder->class == class)
            return remove_spare(workspace, i);
    return wiped_alloc(class->size);
}

static enum thaw_status begin_item(struct workspace *workspace, struct item *item, size_t format)
{
    const struct decoder_class *class = item->stage ? &stage_decoder_class : class_for(formats[format]->id);
    if (!class)
        return THAW_E_NO_CPU_ENGINE;
    struct decoder *decoder = spare_or_new(workspace, class, item->request->client);
    if (!decoder)
        return THAW_E_NO_MEMORY;
    *decoder = (struct decoder){ .state = { .release = free_decoder, .format = format },
                                 .class = class,
                                 .client = item->request->client,
                                 .input_copy = decoder->input_copy,
                                 .cursor = { .item = item, .past_first_frame = item->whole != NULL } };
    class->begin(decoder, formats[format]->id);
    if (item->whole && class->begin_task)
        class->begin_task(decoder, decoder_of(item->whole));
    item->state = &decoder->state;
    return THAW_OK;
}

static enum thaw_status deliver(struct decoder *decoder, struct item *item)
{
    uint64_t size = min_u64(min_u64(decoder->undelivered.size, room_left(item)), LARGEST_DELIVERY);
    if (size == 0)
        return THAW_E_NO_ROOM;
    const uint64_t total = item->output_memory ? item->room : 0; /* the daemon reads its own buffers at once */
    long_copy(item->output + item->size, decoder->undelivered.bytes, size, total);
    item->size += size;
    decoder->undelivered.bytes += size;
    decoder->undelivered.size -= size;
    return THAW_OK;
}

static bool is_between_frames(const struct decoder *decoder)
{
    return decoder->undelivered.size == 0 && decoder->class->is_between_frames(decoder);
}

static uint64_t work_so_far(const struct decoder *decoder, const struct item *item)
{
    return item->consumed + item->size + decoder->effort;
}

/* Leaves the last step's status in the item. */
static struct turn_result take_steps(struct workspace *workspace, struct decoder *decoder, struct item *item)
{
    struct cursor *cursor = &decoder->cursor;
    const uint64_t end = work_so_far(decoder, item) + workspace->budget;
    for (decoder->stops = false;; decoder->effort += HEADER_EFFORT) {
        bool is_sound = item->status == THAW_OK || item->status == THAW_E_TRAILING_DATA ||
                        (item->status == THAW_E_NO_ROOM && item->feed);
        if (is_sound && is_between_frames(decoder)) {
            cursor_report_boundary(cursor);
            decoder->stops |= cursor_is_at_end(cursor);
        }
        if (item->status != THAW_OK || decoder->stops)
            return (struct turn_result){ .is_done = true };
        if (work_so_far(decoder, item) >= end)
            return (struct turn_result){ 0 };
        if (decoder->split || decoder->undelivered.size > 0) {
            item->status = decoder->split ? split_join_next(decoder) : deliver(decoder, item);
            continue;
        }
        if (decoder->inner && !workspace_decode(workspace, decoder->inner).is_done)
            return (struct turn_result){ 0 };
        struct share tasks = workspace->may_split ? split_begin(decoder) : (struct share){ 0 };
        if (tasks.count > 0)
            return (struct turn_result){ .tasks = tasks };
        item->status = decoder->class->step(decoder);
    }
}

/* A feed that lacks input or room has succeeded, and leaves the rest to the next. */
static void settle_status(const struct decoder *decoder, struct item *item)
{
    if (item->whole && item->status == THAW_OK && cursor_left(&decoder->cursor) > 0)
        item->status = THAW_E_TRUNCATED;
    if (!item->feed)
        return;
    item->room_wanted = item->status == THAW_E_NO_ROOM;
    if (item->status == THAW_E_NO_ROOM || (item->status == THAW_E_TRUNCATED && item->more_input))
        item->status = THAW_OK;
    if (item->status != THAW_OK) {
        cursor_report_fault(&decoder->cursor);
        item->feed->good_input -= (int64_t)decoder->fault_passed;
    }
}

static struct turn_result take_turn(struct workspace *workspace, struct decoder *decoder, struct item *item)
{
    cursor_attach(&decoder->cursor, item);
    if (atomic_load(&item->request->cancelled))
        item->status = THAW_E_CANCELLED;
    struct turn_result result = { .is_done = true };
    if (item->status == THAW_OK)
        result = take_steps(workspace, decoder, item);
    if (result.is_done)
        settle_status(decoder, item);
    bool next_feed_needs_it = item->feed && item->status == THAW_OK &&
                              !(is_between_frames(decoder) && cursor_is_dispensable(&decoder->cursor));
    if (!result.is_done || next_feed_needs_it) {
        decoder->state.held = memory_of(decoder, true);
    } else {
        item->state = NULL;
        keep_as_spare(workspace, decoder);
    }
    return result;
}

struct turn_result workspace_decode(struct workspace *workspace, struct item *item)
{
    size_t format = format_index_of(item);
    item->started = true;
    item->engine_used = THAW_ENGINE_CPU;
    item->format_used = formats[format]->id;
    if (!item->state && (item->status = begin_item(workspace, item, format)) != THAW_OK)
        return (struct turn_result){ .is_done = true };
    struct turn_result result = take_turn(workspace, decoder_of(item), item);
    if (item->status == THAW_E_NO_ROOM && !item->whole)
        format_report_room_needed(item);
    return result;
}
