#include "daemon/device/resident.h"

#include "daemon/device/device.h"
#include "daemon/formats/lz_runs.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>

#define FIRST_PAGES 64
#define WELL_USED 4 /* a buffer is, while a quarter of it is in use */

/* A holding is released on any thread, without the floor. One that is listed is then freed by the next to have it. */
enum custody {
    UNLISTED,
    LISTED,
    RELEASED
};

/* One dictionary or history. */
struct holding {
    struct attachment attachment;
    struct resident *resident;
    struct link link;
    _Atomic enum custody custody;
    bool is_history, is_lost;
    uint32_t size; /* in pages, wherever they are */
    VECTOR(uint32_t) pages;
    uint8_t *saved;      /* a history's bytes, while it has no pages */
    uint32_t content_at; /* formats differ in how much of a dictionary they use, and each gets a holding */
    struct holding *sibling;
    uint64_t round;
    int64_t used_at;
};

#define HOLDING_AT(place) CONTAINER_OF(place, struct holding, link)

static void free_holding(struct holding *holding)
{
    free(holding->saved);
    free(holding->pages.at);
    free(holding);
}

static void release_holding(struct attachment *attachment)
{
    for (struct holding *holding = CONTAINER_OF(attachment, struct holding, attachment), *next; holding;
         holding = next) {
        struct resident *resident = holding->resident;
        next = holding->sibling;
        if (atomic_exchange(&holding->custody, RELEASED) == UNLISTED)
            free_holding(holding);
        else
            resident->any_released = true;
    }
}

static struct attachment *new_holding(const struct memory *dictionary, void *resident)
{
    struct holding *holding = malloc(sizeof *holding);
    if (!holding)
        return NULL;
    *holding =
        (struct holding){ .attachment.release = release_holding, .resident = resident, .is_history = !dictionary };
    list_init(&holding->link);
    return &holding->attachment;
}

/* Takes its pages. It may be freed before this returns. */
static void unlist(struct holding *holding)
{
    while (holding->pages.count > 0)
        VECTOR_NEXT(holding->resident->pages.free) = holding->pages.at[--holding->pages.count];
    list_remove(&holding->link);
    if (atomic_exchange(&holding->custody, UNLISTED) == RELEASED)
        free_holding(holding);
}

static void reap(struct resident *resident)
{
    if (!atomic_exchange(&resident->any_released, false))
        return;
    for (struct link *link = resident->holdings.next, *next; link != &resident->holdings; link = next) {
        next = link->next;
        if (HOLDING_AT(link)->custody == RELEASED)
            unlist(HOLDING_AT(link));
    }
}

static bool evict(struct holding *holding)
{
    struct pages *pages = &holding->resident->pages;
    uint64_t size = holding->pages.count * PAGE_BYTES;
    pages_await_batches(pages);
    if (holding->is_history && holding->custody != RELEASED) {
        uint8_t *saved = malloc(size);
        if (!saved || !pages_read(pages, holding->pages.at, saved, size)) {
            free(saved);
            return false;
        }
        holding->saved = saved;
    }
    unlist(holding);
    return true;
}

static bool make_room(struct resident *resident, uint32_t wanted)
{
    struct pages *pages = &resident->pages;
    uint64_t ceiling = min_u64(resident->page_limit, (pages->device->ledger.limit - resident->arena_size) / PAGE_BYTES);
    if (wanted > pages->free.count && pages->count < ceiling) {
        uint64_t doubled = max_u64(2 * (uint64_t)pages->count + wanted - pages->free.count, FIRST_PAGES);
        pages_grow(pages, (uint32_t)min_u64(doubled, ceiling), resident->arena_size);
        resident->needed_at = resident->now;
    }
    while (wanted > pages->free.count && !list_is_empty(&resident->holdings) && !pages->device->has_failed) {
        struct holding *oldest = HOLDING_AT(resident->holdings.next);
        if (oldest->round == resident->round || !evict(oldest))
            return false;
    }
    return wanted <= pages->free.count;
}

static void touch(struct holding *holding)
{
    struct resident *resident = holding->resident;
    resident->touched_pages += holding->round == resident->round ? 0 : holding->pages.count;
    holding->round = resident->round;
    holding->used_at = resident->now;
    holding->custody = LISTED;
    list_remove(&holding->link);
    list_append(&resident->holdings, &holding->link);
}

/* Gives it at least this many pages. If it had none, the bytes go into them. */
static const uint32_t *bring_in(struct holding *holding, uint32_t count, const uint8_t *bytes, uint64_t size)
{
    struct resident *resident = holding->resident;
    struct pages *pages = &resident->pages;
    uint32_t had = holding->pages.count, more = count > had ? count - had : 0;
    if (pages->device->has_failed || count > resident->page_limit)
        return NULL;
    touch(holding);
    bool granted = VECTOR_RESERVE(holding->pages, more) && make_room(resident, more);
    while (granted && holding->pages.count < count)
        VECTOR_NEXT(holding->pages) = pages->free.at[--pages->free.count];
    granted = granted && (had > 0 || size == 0 || pages_write(pages, holding->pages.at, bytes, size));
    if (had == 0 && (!granted || count == 0))
        unlist(holding);
    resident->touched_pages += granted ? more : 0;
    if (resident->touched_pages * WELL_USED >= pages->count || pages->count <= FIRST_PAGES)
        resident->needed_at = resident->now;
    return granted ? holding->pages.at : NULL; /* NOLINT(clang-analyzer-unix.Malloc): its owner has not released it */
}

static struct holding *holding_of(struct resident *resident, struct memory *dictionary, uint32_t content_at)
{
    struct attachment *attachment = memory_attachment(dictionary, resident, new_holding, resident);
    struct holding *holding = attachment ? CONTAINER_OF(attachment, struct holding, attachment) : NULL;
    for (; holding && holding->content_at != content_at; holding = holding->sibling) {
        attachment = holding->sibling ? NULL : new_holding(dictionary, resident);
        if (attachment) {
            holding->sibling = CONTAINER_OF(attachment, struct holding, attachment);
            holding->sibling->content_at = content_at;
        }
    }
    return holding;
}

static const uint32_t *dictionary_pages(struct residency *residency, struct memory *dictionary, uint32_t content_at)
{
    struct resident *resident = CONTAINER_OF(residency, struct resident, residency);
    struct holding *holding = holding_of(resident, dictionary, content_at);
    uint64_t size = dictionary->size - content_at;
    resident->met_lost_history = false;
    return holding ? bring_in(holding, lz_pages_for(size), dictionary->base + content_at, size) : NULL;
}

static const uint32_t *history_pages(struct residency *residency, struct carry *carry, uint32_t count)
{
    struct resident *resident = CONTAINER_OF(residency, struct resident, residency);
    struct attachment *attachment = carry->history ? carry->history : new_holding(NULL, resident);
    struct holding *holding = attachment ? CONTAINER_OF(attachment, struct holding, attachment) : NULL;
    resident->met_lost_history = holding && holding->is_lost;
    if (!holding || holding->is_lost)
        return NULL;
    const uint32_t *numbers = bring_in(holding, (uint32_t)max_u64(count, holding->size), holding->saved,
                                       holding->saved ? holding->size * PAGE_BYTES : 0);
    if (numbers) {
        free(holding->saved);
        holding->saved = NULL;
    }
    pthread_mutex_lock(&resident->sizes_lock);
    carry->history = attachment;
    holding->size = numbers ? holding->pages.count : holding->size;
    pthread_mutex_unlock(&resident->sizes_lock);
    return numbers;
}

void resident_init(struct resident *resident, struct device *device, uint64_t limit)
{
    *resident = (struct resident){ .residency = { dictionary_pages, history_pages },
                                   .pages = { .device = device, .in_use = PTHREAD_RWLOCK_INITIALIZER },
                                   .page_limit = (uint32_t)(limit / PAGE_BYTES),
                                   .sizes_lock = PTHREAD_MUTEX_INITIALIZER };
    list_init(&resident->holdings);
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
    reap(resident);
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
    while (!list_is_empty(&resident->holdings))
        if (resident->pages.device->has_failed || !evict(HOLDING_AT(resident->holdings.next)))
            return false;
    pages_drop(&resident->pages);
    return true;
}

void resident_trim(struct resident *resident, int64_t time)
{
    uint64_t recent_pages = 0;
    reap(resident);
    for (struct link *link = resident->holdings.next; link != &resident->holdings; link = link->next)
        recent_pages += HOLDING_AT(link)->used_at >= time ? HOLDING_AT(link)->pages.count : 0;
    if (resident->needed_at < time && recent_pages * WELL_USED < resident->pages.count)
        resident_evacuate(resident);
}

void resident_forget(struct resident *resident)
{
    for (struct link *link = resident->holdings.next, *next; link != &resident->holdings; link = next) {
        next = link->next;
        HOLDING_AT(link)->is_lost = HOLDING_AT(link)->is_history;
        unlist(HOLDING_AT(link));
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
    uint64_t pages = carry->history ? CONTAINER_OF(carry->history, struct holding, attachment)->size : 0;
    pthread_mutex_unlock(&resident->sizes_lock);
    return pages * PAGE_BYTES;
}
