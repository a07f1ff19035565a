/* DEVICES and EXPLAIN can wait many seconds for a device. One that is cancelled is answered at once, even though its
 * thread cannot be stopped. */
#include "daemon/server/handlers/queries.h"

#include "daemon/route/service.h"
#include "daemon/server/handlers/work.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Freed once its job has ended and it is answered. */
struct query {
    struct work work;
    struct server *server;
    LIST_ENTRY(query) in_server;
    uint32_t topic;
    enum thaw_status cut_short; /* if not THAW_OK, it has been posted with this for an answer */
    bool job_has_ended, answered;
    char *json;
};

/* Takes the reference. json_dumps is not used because it goes on, and drops a key, if an allocation fails. */
static char *to_text(json_t *json)
{
    const size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(12);
    const size_t size = json ? json_dumpb(json, NULL, 0, flags) : 0;
    char *text = size > 0 ? calloc(size + 1, 1) : NULL;
    if (text && json_dumpb(json, text, size, flags) != size) {
        free(text);
        text = NULL;
    }
    json_decref(json);
    return text;
}

static void reply_answer(struct connection *connection, uint64_t tag, const char *text)
{
    if (text)
        reply_text(connection, tag, THAW_OK, text);
    else
        reply_status(connection, tag, THAW_E_NO_MEMORY);
}

static json_t *describe_server(const struct server *server)
{
    /* clang-format off */
    return json_pack("{ss si sf sf sI sI sI}",
                     "version", PACKAGE_VERSION,
                     "pid", (int)getpid(),
                     "uptime_seconds", (double)(uv_hrtime() - server->started_at) / SECOND,
                     "cpu_seconds", (double)clock_cpu_time() / SECOND,
                     "users", (json_int_t)server->counts.users,
                     "requests_in_flight", (json_int_t)server->counts.requests,
                     "limit_refusals", (json_int_t)server->counts.limit_refusals);
    /* clang-format on */
}

static void answer_at_once(const struct call *call)
{
    const struct server *server = call->connection->server;
    json_t *status = describe_server(server);
    char *text = NULL;
    if (json_object_update_new(status, quota_describe(server)) == 0 &&
        json_object_update_new(status, service_status(server->service)) == 0)
        text = call->body.query.topic == THAW_TOPIC_METRICS ? service_metrics(server->service, status)
                                                            : to_text(json_incref(status));
    json_decref(status);
    reply_answer(call->connection, call->tag, text);
    free(text);
}

static void free_if_done(struct query *query)
{
    if (query->job_has_ended && query->answered) {
        free(query->json);
        work_free(&query->work);
    }
}

static void answer(struct operation *operation)
{
    struct query *query = (struct query *)operation;
    const enum thaw_status status = query->cut_short != THAW_OK ? query->cut_short : query->work.request.items->status;
    if (status == THAW_OK)
        reply_answer(operation->connection, operation->tag, query->json);
    else
        reply_status(operation->connection, operation->tag, status);
    work_end(&query->work);
    query->answered = true;
    free_if_done(query);
}

static void run(struct job *job)
{
    struct query *query = CONTAINER_OF(job, struct query, work.job);
    struct service *service = query->server->service;
    query->json = to_text(query->topic == THAW_TOPIC_DEVICES ? service_devices(service)
                                                             : service_explain(service, query->work.request.items));
}

static void note_job_ended(struct query *query)
{
    LIST_REMOVE(query, in_server);
    query->job_has_ended = true;
}

static void after_run(struct job *job)
{
    struct query *query = CONTAINER_OF(job, struct query, work.job);
    note_job_ended(query);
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
    atomic_store(&query->work.request.cancelled, true);
    if (job_withdraw(&query->work.job))
        note_job_ended(query);
    operation_post(&query->work.operation);
}

static void cancel(struct operation *operation)
{
    cut_short((struct query *)operation, THAW_E_CANCELLED);
}

void queries_abandon(struct server *server)
{
    for (struct query *query = LIST_FIRST(&server->queries), *next = NULL; query; query = next) {
        next = LIST_NEXT(query, in_server);
        cut_short(query, THAW_E_SHUTDOWN);
    }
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
    query->job_has_ended = query->answered = false;
    query->json = NULL;

    struct item *item = query->work.request.items;
    admit(&admission, &(struct thaw_wire_item){ .input = wanted->input, .params = wanted->params }, item);
    if (item->status != THAW_OK) {
        query->job_has_ended = true;
        answer(&query->work.operation);
        return;
    }
    LIST_INSERT_HEAD(&server->queries, query, in_server);
    job_start(&call->connection->user->jobs[JOB_SLOW], &query->work.job, run, after_run);
}

void handle_query(const struct call *call)
{
    const struct thaw_wire_query *wanted = &call->body.query;
    const struct thaw_wire_query bare = { .topic = wanted->topic };
    if (!check_reserved(call, wanted->reserved))
        return;
    if (wanted->topic < THAW_TOPIC_STATUS || wanted->topic > THAW_TOPIC_METRICS)
        refuse(call->connection, call->tag, THAW_E_UNSUPPORTED, "unknown topic %" PRIu32, wanted->topic);
    else if (wanted->topic != THAW_TOPIC_EXPLAIN && memcmp(wanted, &bare, sizeof bare) != 0)
        refuse(call->connection, call->tag, THAW_E_UNSUPPORTED, "this topic takes no input or parameters");
    else if (wanted->topic == THAW_TOPIC_STATUS || wanted->topic == THAW_TOPIC_METRICS)
        answer_at_once(call);
    else
        begin_query(call);
}
