#include "daemon/device/memory/resident.h"

#include "daemon/codecs/lz.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>

#define FIRST_PAGES 64
#define WELL_USED 4 /* the buffer is kept while at least one page in this many is in use */

/* An entry's owner may release it on any thread, without the memory lock. If the entry is in the list, the next holder
 * of the lock frees it. */
enum entry_state {
    UNLISTED,
    LISTED,
    RELEASED
};

/* One dictionary or history. */
struct entry {
    struct attachment attachment;
    struct resident *resident;
    struct link link;
    _Atomic enum entry_state state;
    bool is_history, is_lost;
    uint32_t size; /* in pages, wherever they are */
    VECTOR(uint32_t) pages;
    uint8_t *saved;      /* a history's bytes, while it has no pages */
    uint32_t content_at; /* formats differ in how much of a dictionary they use, and each gets an entry */
    struct entry *sibling;
    uint64_t round;
    int64_t used_at;
};

#define ENTRY_AT(place) CONTAINER_OF(place, struct entry, link)

/* Waits until no batch in flight uses the buffer. */
static void pages_await_batches(struct pages *pages)
{
    pthread_rwlock_wrlock(&pages->in_use);
    pthread_rwlock_unlock(&pages->in_use);
}

static cl_mem try_buffer(struct context *context, uint64_t size)
{
    enum thaw_status status;
    cl_mem buffer = context_create_buffer(context, context->side_queue, size, &status);
    if (context_finish_side_queue(context, CL_SUCCESS))
        return buffer;
    if (buffer)
        clReleaseMemObject(buffer);
    return NULL;
}

/* `own` is what the budget counts for resident memory, this buffer included, and for the caller's arena. */
static cl_mem new_buffer(struct pages *pages, uint64_t size, uint64_t own)
{
    cl_mem buffer = try_buffer(pages->context, size);
    if (buffer || pages->context->has_failed)
        return buffer;
    budget_await_others(pages->budget, own);
    return try_buffer(pages->context, size);
}

static bool grow_on_device(struct pages *pages, uint64_t old_size, uint64_t size, uint64_t arena_size)
{
    struct context *context = pages->context;
    budget_await(pages->budget, size);
    cl_mem other = new_buffer(pages, size, old_size + size + arena_size);
    pages_await_batches(pages);
    bool grown = other && (old_size == 0 || context_finish_side_queue(
                                                context, clEnqueueCopyBuffer(context->side_queue, pages->buffer, other,
                                                                             0, 0, old_size, 0, NULL, NULL)));
    cl_mem dropped = grown ? pages->buffer : other;
    pages->buffer = grown ? other : pages->buffer;
    if (dropped)
        clReleaseMemObject(dropped);
    budget_give(pages->budget, grown ? old_size : size);
    return grown;
}

static bool replace_from(struct pages *pages, const uint8_t *copy, uint64_t old_size, uint64_t size,
                         uint64_t arena_size)
{
    struct context *context = pages->context;
    clReleaseMemObject(pages->buffer);
    cl_mem larger = new_buffer(pages, size, size + arena_size);
    pages->buffer = larger ? larger : try_buffer(context, old_size);
    if (pages->buffer &&
        context_finish_side_queue(context, clEnqueueWriteBuffer(context->side_queue, pages->buffer, CL_FALSE, 0,
                                                                old_size, copy, 0, NULL, NULL)))
        return larger;
    context_fail(context);
    return false;
}

/* For when the old buffer and the new one do not fit in the budget together. */
static bool grow_through_host(struct pages *pages, uint64_t old_size, uint64_t size, uint64_t arena_size)
{
    struct context *context = pages->context;
    uint8_t *copy = malloc(old_size);
    if (!copy)
        return false;
    budget_await(pages->budget, size - old_size);
    pages_await_batches(pages);
    bool grown = context_finish_side_queue(context, clEnqueueReadBuffer(context->side_queue, pages->buffer, CL_FALSE, 0,
                                                                        old_size, copy, 0, NULL, NULL)) &&
                 replace_from(pages, copy, old_size, size, arena_size);
    if (!grown)
        budget_give(pages->budget, size - old_size);
    free(copy);
    return grown;
}

/* The new count must fit in the budget beside an arena of this size. Pages keep their bytes. */
static bool pages_grow(struct pages *pages, uint32_t count, uint64_t arena_size)
{
    uint32_t old_count = pages->count;
    uint64_t old_size = old_count * PAGE_BYTES, size = count * PAGE_BYTES;
    bool both_fit = old_size + size + arena_size <= pages->budget->limit;
    if (!VECTOR_RESERVE(pages->free, count) || !(both_fit ? grow_on_device(pages, old_size, size, arena_size)
                                                          : grow_through_host(pages, old_size, size, arena_size)))
        return false;
    pages->count = count;
    while (count > old_count)
        VECTOR_NEXT(pages->free) = --count;
    return true;
}

static void pages_drop(struct pages *pages)
{
    pages_await_batches(pages);
    if (pages->buffer)
        clReleaseMemObject(pages->buffer);
    budget_give(pages->budget, pages->count * PAGE_BYTES);
    pages->buffer = NULL;
    pages->count = pages->free.count = 0;
}

static bool pages_write(struct pages *pages, const uint32_t *numbers, const uint8_t *bytes, uint64_t size)
{
    cl_int error = CL_SUCCESS;
    for (uint64_t at = 0; at < size && error == CL_SUCCESS; at += PAGE_BYTES)
        error = clEnqueueWriteBuffer(pages->context->side_queue, pages->buffer, CL_FALSE, *numbers++ * PAGE_BYTES,
                                     min_u64(PAGE_BYTES, size - at), bytes + at, 0, NULL, NULL);
    return context_finish_side_queue(pages->context, error);
}

static bool pages_read(struct pages *pages, const uint32_t *numbers, uint8_t *bytes, uint64_t size)
{
    cl_int error = CL_SUCCESS;
    for (uint64_t at = 0; at < size && error == CL_SUCCESS; at += PAGE_BYTES)
        error = clEnqueueReadBuffer(pages->context->side_queue, pages->buffer, CL_FALSE, *numbers++ * PAGE_BYTES,
                                    min_u64(PAGE_BYTES, size - at), bytes + at, 0, NULL, NULL);
    return context_finish_side_queue(pages->context, error);
}

static void free_entry(struct entry *entry)
{
    free(entry->saved);
    free(entry->pages.at);
    free(entry);
}

static void release_entry(struct attachment *attachment)
{
    for (struct entry *entry = CONTAINER_OF(attachment, struct entry, attachment), *next; entry; entry = next) {
        struct resident *resident = entry->resident;
        next = entry->sibling;
        if (atomic_exchange(&entry->state, RELEASED) == UNLISTED)
            free_entry(entry);
        else
            resident->any_released = true;
    }
}

static struct attachment *new_entry(const struct memory *dictionary, void *resident)
{
    struct entry *entry = malloc(sizeof *entry);
    if (!entry)
        return NULL;
    *entry = (struct entry){ .attachment.release = release_entry, .resident = resident, .is_history = !dictionary };
    list_init(&entry->link);
    return &entry->attachment;
}

/* Frees its pages, and the entry too if its owner has released it. */
static void unlist(struct entry *entry)
{
    while (entry->pages.count > 0)
        VECTOR_NEXT(entry->resident->pages.free) = entry->pages.at[--entry->pages.count];
    list_remove(&entry->link);
    if (atomic_exchange(&entry->state, UNLISTED) == RELEASED)
        free_entry(entry);
}

static void free_released(struct resident *resident)
{
    if (!atomic_exchange(&resident->any_released, false))
        return;
    for (struct link *link = resident->entries.next, *next; link != &resident->entries; link = next) {
        next = link->next;
        if (ENTRY_AT(link)->state == RELEASED)
            unlist(ENTRY_AT(link));
    }
}

static bool evict(struct entry *entry)
{
    struct pages *pages = &entry->resident->pages;
    uint64_t size = entry->pages.count * PAGE_BYTES;
    pages_await_batches(pages);
    if (entry->is_history && entry->state != RELEASED) {
        uint8_t *saved = malloc(size);
        if (!saved || !pages_read(pages, entry->pages.at, saved, size)) {
            free(saved);
            return false;
        }
        entry->saved = saved;
    }
    unlist(entry);
    return true;
}

static bool make_room(struct resident *resident, uint32_t wanted)
{
    struct pages *pages = &resident->pages;
    uint64_t ceiling = min_u64(resident->page_limit, (pages->budget->limit - resident->arena_size) / PAGE_BYTES);
    if (wanted > pages->free.count && pages->count < ceiling) {
        uint64_t doubled = max_u64(2 * (uint64_t)pages->count + wanted - pages->free.count, FIRST_PAGES);
        pages_grow(pages, (uint32_t)min_u64(doubled, ceiling), resident->arena_size);
        resident->needed_at = resident->now;
    }
    while (wanted > pages->free.count && !list_is_empty(&resident->entries) && !pages->context->has_failed) {
        struct entry *oldest = ENTRY_AT(resident->entries.next);
        if (oldest->round == resident->round || !evict(oldest))
            return false;
    }
    return wanted <= pages->free.count;
}

static void touch(struct entry *entry)
{
    struct resident *resident = entry->resident;
    resident->touched_pages += entry->round == resident->round ? 0 : entry->pages.count;
    entry->round = resident->round;
    entry->used_at = resident->now;
    entry->state = LISTED;
    list_remove(&entry->link);
    list_append(&resident->entries, &entry->link);
}

/* Gives the entry at least this many pages. If it had none, the bytes are written into them. */
static const uint32_t *bring_in(struct entry *entry, uint32_t count, const uint8_t *bytes, uint64_t size)
{
    struct resident *resident = entry->resident;
    struct pages *pages = &resident->pages;
    uint32_t had = entry->pages.count, more = count > had ? count - had : 0;
    if (pages->context->has_failed || count > resident->page_limit)
        return NULL;
    touch(entry);
    bool granted = VECTOR_RESERVE(entry->pages, more) && make_room(resident, more);
    while (granted && entry->pages.count < count)
        VECTOR_NEXT(entry->pages) = pages->free.at[--pages->free.count];
    granted = granted && (had > 0 || size == 0 || pages_write(pages, entry->pages.at, bytes, size));
    if (had == 0 && (!granted || count == 0))
        unlist(entry);
    resident->touched_pages += granted ? more : 0;
    if (resident->touched_pages * WELL_USED >= pages->count || pages->count <= FIRST_PAGES)
        resident->needed_at = resident->now;
    return granted ? entry->pages.at : NULL; /* NOLINT(clang-analyzer-unix.Malloc): its owner has not released it */
}

static struct entry *entry_of(struct resident *resident, struct memory *dictionary, uint32_t content_at)
{
    struct attachment *attachment = memory_attachment(dictionary, resident, new_entry, resident);
    struct entry *entry = attachment ? CONTAINER_OF(attachment, struct entry, attachment) : NULL;
    for (; entry && entry->content_at != content_at; entry = entry->sibling) {
        attachment = entry->sibling ? NULL : new_entry(dictionary, resident);
        if (attachment) {
            entry->sibling = CONTAINER_OF(attachment, struct entry, attachment);
            entry->sibling->content_at = content_at;
        }
    }
    return entry;
}

static const uint32_t *dictionary_pages(struct residency *residency, struct memory *dictionary, uint32_t content_at)
{
    struct resident *resident = CONTAINER_OF(residency, struct resident, residency);
    struct entry *entry = entry_of(resident, dictionary, content_at);
    uint64_t size = dictionary->size - content_at;
    resident->met_lost_history = false;
    return entry ? bring_in(entry, lz_pages_for(size), dictionary->base + content_at, size) : NULL;
}

static const uint32_t *history_pages(struct residency *residency, struct lz_history *history, uint32_t count)
{
    struct resident *resident = CONTAINER_OF(residency, struct resident, residency);
    struct attachment *attachment = history->pages ? history->pages : new_entry(NULL, resident);
    struct entry *entry = attachment ? CONTAINER_OF(attachment, struct entry, attachment) : NULL;
    resident->met_lost_history = entry && entry->is_lost;
    if (!entry || entry->is_lost)
        return NULL;
    const uint32_t *numbers = bring_in(entry, (uint32_t)max_u64(count, entry->size), entry->saved,
                                       entry->saved ? entry->size * PAGE_BYTES : 0);
    if (numbers) {
        free(entry->saved);
        entry->saved = NULL;
    }
    pthread_mutex_lock(&resident->sizes_lock);
    history->pages = attachment;
    entry->size = numbers ? entry->pages.count : entry->size;
    pthread_mutex_unlock(&resident->sizes_lock);
    return numbers;
}

void resident_init(struct resident *resident, struct context *context, struct memory_budget *budget, uint64_t limit)
{
    *resident =
        (struct resident){ .residency = { dictionary_pages, history_pages },
                           .pages = { .context = context, .budget = budget, .in_use = PTHREAD_RWLOCK_INITIALIZER },
                           .page_limit = (uint32_t)(limit / PAGE_BYTES),
                           .sizes_lock = PTHREAD_MUTEX_INITIALIZER };
    list_init(&resident->entries);
}

void resident_destroy(struct resident *resident)
{
    free(resident->pages.free.at);
}

void resident_begin(struct resident *resident, uint64_t arena_size)
{
    resident->round++;
    resident->arena_size = arena_size;
    resident->now = clock_now();
    resident->touched_pages = 0;
    free_released(resident);
}

cl_mem resident_hold(struct resident *resident)
{
    pthread_rwlock_rdlock(&resident->pages.in_use);
    return resident->pages.buffer;
}

void resident_let_go(struct resident *resident)
{
    pthread_rwlock_unlock(&resident->pages.in_use);
}

bool resident_evacuate(struct resident *resident)
{
    while (!list_is_empty(&resident->entries))
        if (resident->pages.context->has_failed || !evict(ENTRY_AT(resident->entries.next)))
            return false;
    pages_drop(&resident->pages);
    return true;
}

void resident_trim(struct resident *resident, int64_t time)
{
    uint64_t recent_pages = 0;
    free_released(resident);
    for (struct link *link = resident->entries.next; link != &resident->entries; link = link->next)
        recent_pages += ENTRY_AT(link)->used_at >= time ? ENTRY_AT(link)->pages.count : 0;
    if (resident->needed_at < time && recent_pages * WELL_USED < resident->pages.count)
        resident_evacuate(resident);
}

void resident_forget(struct resident *resident)
{
    for (struct link *link = resident->entries.next, *next; link != &resident->entries; link = next) {
        next = link->next;
        ENTRY_AT(link)->is_lost = ENTRY_AT(link)->is_history;
        unlist(ENTRY_AT(link));
    }
    pages_drop(&resident->pages);
}

uint64_t resident_size(const struct resident *resident)
{
    return resident->pages.count * PAGE_BYTES;
}

uint64_t resident_limit(const struct resident *resident)
{
    return resident->page_limit * PAGE_BYTES;
}

uint64_t resident_history_size(struct resident *resident, const struct carry *carry)
{
    pthread_mutex_lock(&resident->sizes_lock);
    uint64_t pages = carry->history.pages ? CONTAINER_OF(carry->history.pages, struct entry, attachment)->size : 0;
    pthread_mutex_unlock(&resident->sizes_lock);
    return pages * PAGE_BYTES;
}
