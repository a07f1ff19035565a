#include "lib/client/link/crew.h"

#include "lib/base/bytes.h"
#include "lib/base/threads.h"
#include "lib/client/link/transport.h"

#include <sched.h>
#include <stdatomic.h>
#include <string.h>

/* Long enough to span the pauses within one job. */
#define LINGERING (20 * MILLISECOND)

/* A thread's turn at a copy: one huge page, so that no two threads wait for the same one to be cleared. */
#define COPY_STEP (2 * MIB)
#define LARGEST_LOCKED_COPY (4 * KIB)

struct loop {
    void (*work)(void *context, size_t index);
    void *context;
    size_t count;
    atomic_size_t next;
    unsigned helpers; /* that are posted or running */
};

struct helper {
    struct task task;
    struct loop *loop;
};

struct copy {
    uint8_t *to;
    const uint8_t *from;
    size_t size, lead; /* the first step is shorter by the lead, so that the others are aligned */
};

void thawlib_crew_init(thaw_client *client)
{
    cpu_set_t allowed;
    unsigned cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CREW_SIZE;
    client->crew = (struct crew){ .width = min_u64(cpus, CREW_SIZE) };
    list_init(&client->crew.tasks);
    pthread_cond_init(&client->crew.has_task, NULL);
}

unsigned thawlib_crew_width(const thaw_client *client)
{
    return client->crew.width;
}

static struct task *await_task(thaw_client *client)
{
    struct crew *crew = &client->crew;
    struct timespec end = to_timespec(clock_now() + LINGERING);
    for (int error = 0; list_is_empty(&crew->tasks) && !client->is_closing && error == 0;)
        error = pthread_cond_clockwait(&crew->has_task, &client->lock, CLOCK_MONOTONIC, &end);
    struct task *task = CONTAINER_OF(crew->tasks.next, struct task, link);
    return !list_is_empty(&crew->tasks) && !client->is_closing && thawlib_withdraw(client, task) ? task : NULL;
}

static void hire(thaw_client *client);

static void *run_tasks(void *argument)
{
    struct worker *worker = argument;
    thaw_client *client = worker->client;
    thawlib_lock(client);
    client->crew.is_hiring = false;
    for (struct task *task; (task = await_task(client)); client->crew.idle_workers++) {
        client->crew.idle_workers--;
        hire(client);
        task->run(client, task);
    }
    client->crew.idle_workers--;
    worker->has_ended = true;
    thawlib_unlock(client);
    return NULL;
}

/* Each new thread starts the next, so that whoever posted the tasks can get on with its own share. */
static void hire(thaw_client *client)
{
    struct crew *crew = &client->crew;
    if (crew->is_hiring || crew->posted_tasks <= crew->idle_workers || client->is_closing)
        return;
    struct worker *worker = crew->workers;
    while (worker->client && !worker->has_ended)
        if (++worker == crew->workers + CREW_SIZE)
            return;
    if (worker->client)
        pthread_join(worker->thread, NULL);
    *worker = (struct worker){ .client = client };
    crew->is_hiring = start_quiet_thread(&worker->thread, run_tasks, worker) == 0;
    crew->idle_workers += crew->is_hiring;
    if (!crew->is_hiring)
        worker->client = NULL;
}

void thawlib_crew_dismiss(thaw_client *client)
{
    pthread_cond_broadcast(&client->crew.has_task);
    thawlib_unlock(client);
    for (const struct worker *worker = client->crew.workers; worker < client->crew.workers + CREW_SIZE; worker++)
        if (worker->client)
            pthread_join(worker->thread, NULL);
    thawlib_lock(client);
}

void thawlib_post(thaw_client *client, struct task *task)
{
    list_append(&client->crew.tasks, &task->link);
    client->crew.posted_tasks++;
    pthread_cond_signal(&client->crew.has_task);
    hire(client);
}

bool thawlib_withdraw(thaw_client *client, struct task *task)
{
    if (!task->link.next || list_is_empty(&task->link))
        return false;
    list_remove(&task->link);
    client->crew.posted_tasks--;
    return true;
}

static void take_turns(thaw_client *client, struct loop *loop)
{
    thawlib_unlock(client);
    for (size_t index; (index = loop->next++) < loop->count;)
        loop->work(loop->context, index);
    thawlib_lock(client);
}

static void help(thaw_client *client, struct task *task)
{
    struct loop *loop = CONTAINER_OF(task, struct helper, task)->loop;
    take_turns(client, loop);
    if (--loop->helpers == 0)
        thawlib_wake_waiters(client);
}

static bool helpers_have_left(const thaw_client *client, const void *loop)
{
    (void)client;
    return ((const struct loop *)loop)->helpers == 0;
}

void thawlib_in_parallel(thaw_client *client, size_t count, void (*work)(void *context, size_t index), void *context)
{
    const unsigned helper_count = count > 0 ? min_u64(count, client->crew.width) - 1 : 0;
    struct loop loop = { .work = work, .context = context, .count = count, .helpers = helper_count };
    struct helper helpers[CREW_SIZE];
    for (unsigned i = 0; i < helper_count; i++) {
        helpers[i] = (struct helper){ .task.run = help, .loop = &loop };
        thawlib_post(client, &helpers[i].task);
    }
    take_turns(client, &loop);
    for (unsigned i = 0; i < helper_count; i++)
        loop.helpers -= thawlib_withdraw(client, &helpers[i].task);
    thawlib_wait_for_threads(client, helpers_have_left, &loop, NO_DEADLINE);
}

static void copy_step(void *context, size_t index)
{
    const struct copy *copy = context;
    size_t start = max_u64(index * COPY_STEP, copy->lead) - copy->lead;
    size_t end = min_u64((index + 1) * COPY_STEP - copy->lead, copy->size);
    memcpy(copy->to + start, copy->from + start, end - start);
}

void thawlib_copy(thaw_client *client, void *to, const void *from, size_t size)
{
    struct copy copy = { to, from, size, size > COPY_STEP ? (uintptr_t)to % COPY_STEP : 0 };
    if (size > LARGEST_LOCKED_COPY)
        thawlib_in_parallel(client, divide_up(copy.lead + size, COPY_STEP), copy_step, &copy);
    else if (size > 0)
        memcpy(to, from, size);
}
