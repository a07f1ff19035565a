#include "daemon/device/landing.h"

#include "daemon/device/imports.h"
#include "daemon/formats/format.h"
#include "lib/base/bytes.h"

#include <limits.h>
#include <stdlib.h>

#define READ_BACK_PIECE (4 * MIB)

struct landing_crew {
    struct queue *queue;
    pthread_mutex_t lock; /* also over every carry's count of landed slices */
    pthread_cond_t changed;
    struct landing *waiting; /* oldest first */
    struct landing *under_way;
    bool stopping;
    unsigned thread_count;
    pthread_t threads[];
};

void land_slice(const struct slice *slice)
{
    struct item *item = slice->item;
    if (item->status == THAW_OK) {
        item->status = slice->status;
        item->size += slice->produced;
        item->frames += slice->frames;
    }
    if (slice->last && item->status == THAW_E_NO_ROOM)
        format_report_room_needed(item);
}

static bool passes(const struct landing *landing, const struct host_check *check, const uint8_t *bytes)
{
    return formats[landing->slice.format]->planner->check(landing->slice.carry, check, bytes);
}

/* Output in a client's device memory is read back, a piece at a time. Like a region, it may have been rewritten. */
static enum thaw_status check_imported(const struct landing *landing, const struct host_check *check)
{
    const struct memory *memory = landing->slice.item->output_memory;
    uint64_t start = (uint64_t)(landing->bytes - memory->base) + check->offset;
    uint8_t *bytes = malloc(min_u64(check->size, READ_BACK_PIECE) + 1);
    enum thaw_status status = bytes ? THAW_OK : THAW_E_NO_MEMORY;
    for (uint32_t done = 0, pieces = 0; status == THAW_OK && (done < check->size || pieces == 0); pieces++) {
        struct host_check piece = *check;
        piece.size = (uint32_t)min_u64(check->size - done, READ_BACK_PIECE);
        piece.begins = check->begins && done == 0;
        piece.ends = check->ends && done + piece.size == check->size;
        if (piece.size > 0)
            status = import_read(memory->import, start + done, piece.size, bytes);
        if (status == THAW_OK && !passes(landing, &piece, bytes))
            status = THAW_E_CHECKSUM;
        done += piece.size;
    }
    free(bytes);
    return status;
}

void landing_verify(struct landing *landing)
{
    struct slice *slice = &landing->slice;
    const struct memory *memory = slice->item->output_memory;
    for (uint32_t i = 0; i < landing->checks.list.count && slice->item->status == THAW_OK; i++) {
        const struct host_check *check = &landing->checks.list.at[i];
        enum thaw_status status = THAW_OK;
        if (memory && memory->import)
            status = check_imported(landing, check);
        else if (!passes(landing, check, landing->bytes + check->offset))
            status = THAW_E_CHECKSUM;
        if (status != THAW_OK) {
            slice->status = status;
            slice->produced = check->offset;
            slice->frames = check->frames_before;
            return;
        }
    }
}

void land_now(struct landing *landing)
{
    landing_verify(landing);
    free(landing->checks.list.at);
    land_slice(&landing->slice);
    if (landing->slice.item->status != THAW_OK)
        atomic_store(&landing->slice.carry->failed, true);
}

static bool is_next(const struct landing *landing)
{
    return landing->slice.ticket == landing->slice.carry->landed;
}

/* Called without the lock. True if the item has paused, and is to be queued again. */
static bool land(struct landing_crew *crew, struct landing *landing)
{
    const struct slice *slice = &landing->slice;
    struct item *item = slice->item;
    land_now(landing);

    pthread_mutex_lock(&crew->lock);
    slice->carry->landed++;
    pthread_cond_broadcast(&crew->changed);
    pthread_mutex_unlock(&crew->lock);
    if (!slice->last)
        return slice->pauses;
    if (slice->between_frames) {
        state_release(item->state);
        item->state = NULL;
    }
    queue_finish(crew->queue, (struct share){ item, 1 });
    return false;
}

static unsigned threads_of(const struct landing_crew *crew, uint32_t user)
{
    unsigned threads = 0;
    for (const struct landing *landing = crew->under_way; landing; landing = landing->next)
        threads += landing->user == user;
    return threads;
}

/* The oldest of those whose user has fewest threads at work. */
static struct landing *take_next(struct landing_crew *crew)
{
    struct landing **best = NULL;
    unsigned fewest = UINT_MAX;
    for (struct landing **link = &crew->waiting; *link && fewest > 0; link = &(*link)->next) {
        unsigned threads = is_next(*link) ? threads_of(crew, (*link)->user) : UINT_MAX;
        best = threads < fewest ? link : best;
        fewest = threads < fewest ? threads : fewest;
    }
    struct landing *landing = best ? *best : NULL;
    if (landing) {
        *best = landing->next;
        landing->next = crew->under_way;
        crew->under_way = landing;
    }
    return landing;
}

static void end_landing(struct landing_crew *crew, struct landing *landing)
{
    struct landing **link = &crew->under_way;
    while (*link != landing)
        link = &(*link)->next;
    *link = landing->next;
    free(landing);
}

static void *work(void *argument)
{
    struct landing_crew *crew = argument;
    pthread_mutex_lock(&crew->lock);
    while (!crew->stopping) {
        struct landing *landing = take_next(crew);
        if (!landing) {
            pthread_cond_wait(&crew->changed, &crew->lock);
            continue;
        }
        pthread_mutex_unlock(&crew->lock);
        if (land(crew, landing))
            queue_put_back(crew->queue, (struct share){ landing->slice.item, 1 });
        pthread_mutex_lock(&crew->lock);
        end_landing(crew, landing);
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

bool landing_crew_add(struct landing_crew *crew, struct landing landing)
{
    pthread_mutex_lock(&crew->lock);
    struct landing *kept = is_next(&landing) && landing.checks.list.count == 0 ? NULL : malloc(sizeof *kept);
    if (kept) {
        struct landing **link = &crew->waiting;
        while (*link)
            link = &(*link)->next;
        *kept = landing;
        kept->user = landing.slice.item->request->user;
        kept->next = NULL;
        *link = kept;
        pthread_cond_broadcast(&crew->changed);
    }
    /* With nothing to hash, or no memory to hand it over, it lands on this thread. */
    while (!kept && !is_next(&landing))
        pthread_cond_wait(&crew->changed, &crew->lock);
    pthread_mutex_unlock(&crew->lock);
    return !kept && land(crew, &landing);
}

struct landing_crew *landing_crew_start(struct queue *queue, unsigned threads)
{
    struct landing_crew *crew = calloc(1, sizeof *crew + threads * sizeof *crew->threads);
    if (!crew)
        return NULL;
    crew->queue = queue;
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->changed, NULL);
    for (; crew->thread_count < threads; crew->thread_count++) {
        if (pthread_create(&crew->threads[crew->thread_count], NULL, work, crew) != 0) {
            landing_crew_stop(crew);
            return NULL;
        }
    }
    return crew;
}

void landing_crew_stop(struct landing_crew *crew)
{
    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    crew->stopping = true;
    pthread_cond_broadcast(&crew->changed);
    pthread_mutex_unlock(&crew->lock);
    for (unsigned i = 0; i < crew->thread_count; i++)
        pthread_join(crew->threads[i], NULL);
    pthread_cond_destroy(&crew->changed);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
}
