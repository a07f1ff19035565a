/* DEVICES and EXPLAIN can wait many seconds for a device. They run one at a time, which leaves the rest of the pool
 * to regions, and one that is cancelled is answered at once, even though its thread cannot be stopped. */
#include "daemon/server/queries.h"

#include "daemon/server/admission.h"
#include "daemon/server/reply.h"
#include "daemon/service.h"
#include "lib/common/bytes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define NANOSECONDS 1e9

enum query_stage {
    QUERY_WAITING,
    QUERY_RUNNING,
    QUERY_OVER
};

/* Freed once it is both over and answered. */
struct query {
    struct work work;
    struct server *server;
    struct chore chore;
    TAILQ_ENTRY(query) in_waiting;
    uint32_t topic;
    enum query_stage stage;
    enum thaw_status cut_short; /* if not THAW_OK, it has been posted with this for an answer */
    bool answered;
    char *json;
};

/* Takes the reference. */
static char *to_text(json_t *json)
{
    char *text = json ? json_dumps(json, JSON_COMPACT | JSON_REAL_PRECISION(12)) : NULL;
    json_decref(json);
    return text;
}

static void reply_json(struct connection *connection, uint64_t tag, const char *json)
{
    if (json)
        reply_text(connection, tag, THAW_OK, json);
    else
        reply_status(connection, tag, THAW_E_NO_MEMORY);
}

static json_t *server_status(const struct server *server)
{
    struct timespec cpu = { 0 };
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    /* clang-format off */
    return json_pack("{ss si sf sf sI sI sI sI sI sI}",
                     "version", PACKAGE_VERSION,
                     "pid", (int)getpid(),
                     "uptime_seconds", (double)(uv_hrtime() - server->started_at) / NANOSECONDS,
                     "cpu_seconds", (double)cpu.tv_sec + (double)cpu.tv_nsec / NANOSECONDS,
                     "clients", (json_int_t)server->counts.clients,
                     "regions", (json_int_t)server->counts.regions,
                     "region_bytes", (json_int_t)server->counts.region_bytes,
                     "dictionaries", (json_int_t)server->counts.dictionaries,
                     "streams", (json_int_t)server->counts.streams,
                     "requests_in_flight", (json_int_t)server->counts.requests);
    /* clang-format on */
}

static void answer_status(const struct call *call)
{
    const struct server *server = call->connection->server;
    json_t *status = server_status(server);
    const bool whole = json_object_update_new(status, service_status(server->service)) == 0;
    char *text = to_text(status);
    reply_json(call->connection, call->tag, whole ? text : NULL);
    free(text);
}

static void free_if_done(struct query *query)
{
    if (query->stage == QUERY_OVER && query->answered) {
        free(query->json);
        work_free(&query->work);
    }
}

static void answer(struct operation *operation)
{
    struct query *query = (struct query *)operation;
    const enum thaw_status status = query->cut_short != THAW_OK ? query->cut_short : query->work.request.jobs->status;
    if (status == THAW_OK)
        reply_json(operation->connection, operation->tag, query->json);
    else
        reply_status(operation->connection, operation->tag, status);
    work_end(&query->work);
    query->answered = true;
    free_if_done(query);
}

static void run(struct chore *chore)
{
    struct query *query = CONTAINER_OF(chore, struct query, chore);
    struct service *service = query->server->service;
    query->json = to_text(query->topic == THAW_TOPIC_DEVICES ? service_devices(service)
                                                             : service_explain(service, query->work.request.jobs));
}

static void after_run(struct chore *chore);

static void run_next(struct server *server)
{
    struct query *query = TAILQ_FIRST(&server->waiting_queries);
    if (server->running_query || !query)
        return;
    TAILQ_REMOVE(&server->waiting_queries, query, in_waiting);
    query->stage = QUERY_RUNNING;
    server->running_query = query;
    chore_start(server, &query->chore, run, after_run);
}

static void after_run(struct chore *chore)
{
    struct query *query = CONTAINER_OF(chore, struct query, chore);
    query->server->running_query = NULL;
    run_next(query->server);
    query->stage = QUERY_OVER;
    if (query->cut_short == THAW_OK)
        answer(&query->work.operation);
    else
        free_if_done(query);
}

static void cut_short(struct query *query, enum thaw_status status)
{
    if (query->cut_short != THAW_OK)
        return;
    query->cut_short = status;
    if (query->stage == QUERY_WAITING) {
        TAILQ_REMOVE(&query->server->waiting_queries, query, in_waiting);
        query->stage = QUERY_OVER;
    }
    operation_post(&query->work.operation);
}

static void cancel(struct operation *operation)
{
    cut_short((struct query *)operation, THAW_E_CANCELLED);
}

void queries_abandon(struct server *server)
{
    while (!TAILQ_EMPTY(&server->waiting_queries))
        cut_short(TAILQ_FIRST(&server->waiting_queries), THAW_E_SHUTDOWN);
    if (server->running_query)
        cut_short(server->running_query, THAW_E_SHUTDOWN);
}

static void begin_query(const struct call *call)
{
    struct server *server = call->connection->server;
    const struct thaw_wire_query *wanted = &call->body.query;
    struct admission admission;
    struct query *query = work_begin(&admission, call, sizeof *query, 1, call->body_end);
    if (!query)
        return;
    query->work.operation.cancel = cancel;
    query->work.operation.complete = answer;
    query->server = server;
    query->topic = wanted->topic;
    query->cut_short = THAW_OK;
    query->answered = false;
    query->json = NULL;

    struct job *job = query->work.request.jobs;
    admit(&admission, &(struct thaw_wire_item){ .input = wanted->input, .params = wanted->params }, job);
    if (job->status != THAW_OK) {
        query->stage = QUERY_OVER;
        answer(&query->work.operation);
        return;
    }
    query->stage = QUERY_WAITING;
    TAILQ_INSERT_TAIL(&server->waiting_queries, query, in_waiting);
    run_next(server);
}

void handle_query(const struct call *call)
{
    const struct thaw_wire_query *wanted = &call->body.query;
    const struct thaw_wire_query bare = { .topic = wanted->topic };
    if (!check_reserved(call, wanted->reserved))
        return;
    if (wanted->topic < THAW_TOPIC_STATUS || wanted->topic > THAW_TOPIC_EXPLAIN)
        refuse(call->connection, call->tag, THAW_E_UNSUPPORTED, "unknown topic %" PRIu32, wanted->topic);
    else if (wanted->topic != THAW_TOPIC_EXPLAIN && memcmp(wanted, &bare, sizeof bare) != 0)
        refuse(call->connection, call->tag, THAW_E_UNSUPPORTED, "this topic takes no input or parameters");
    else if (wanted->topic == THAW_TOPIC_STATUS)
        answer_status(call);
    else
        begin_query(call);
}
