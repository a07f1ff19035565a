#include "lib/client/decode/pipeline.h"

#include "lib/client/decode/room.h"
#include "lib/client/link/call.h"
#include "lib/framing/formats.h"

#include <stdlib.h>
#include <string.h>

enum {
    FEWEST_FEEDS = 2 /* that a caller gets, whatever memory the client's other readers hold */
};

struct feed {
    struct request request;
    struct link link;
    struct task making;
    struct pipeline *pipeline;
    struct block *block; /* NULL until it is made, and for a target */
    uint8_t *room;       /* NULL until it is made */
    uint64_t room_size;
    uint64_t share; /* the input that it is expected to take */
    bool is_left_to_caller, is_being_made, is_answered;
    struct decoded output;
};

static bool is_shortage(int status)
{
    return status == THAW_E_NO_MEMORY || status == THAW_E_LIMIT || status == THAW_E_SYSTEM;
}

/* The first cause counts, except that a failure makes it pointless to move, and after the end nothing else matters. */
static void halt(struct pipeline *pipeline, enum halt_cause cause)
{
    if (pipeline->halt == NOT_HALTED || pipeline->halt == HALT_GPU_READY || cause == HALT_FINISHED)
        pipeline->halt = cause;
}

/* Keeps this thread's text. */
static void fail(struct pipeline *pipeline, int status)
{
    halt(pipeline, HALT_FAILED);
    thawlib_keep_fault(&pipeline->fault, status);
}

static void free_feed(struct feed *feed)
{
    struct pipeline *pipeline = feed->pipeline;
    *pipeline->source.held_bytes -= pipeline->target.region ? 0 : feed->room_size;
    pipeline->feed_count--;
    list_remove(&feed->link);
    thawlib_pool_free(feed->block);
    free(feed);
}

static void drop_unsent(struct pipeline *pipeline)
{
    EACH_IN_LIST (struct feed, feed, &pipeline->unsent, link) {
        thawlib_withdraw(pipeline->client, &feed->making);
        if (!feed->is_being_made)
            free_feed(feed);
    }
}

void thawlib_pipeline_free(struct pipeline *pipeline)
{
    EACH_IN_LIST (struct feed, feed, &pipeline->unsent, link)
        free_feed(feed);
    EACH_IN_LIST (struct feed, feed, &pipeline->sent, link)
        free_feed(feed);
    thawlib_source_free(&pipeline->source);
    thawlib_checkpoints_free(&pipeline->checkpoints);
}

static void end_if_unused(struct pipeline *pipeline)
{
    const unsigned tasks = pipeline->running_tasks + pipeline->source.running_tasks;
    if (pipeline->is_closed && pipeline->unanswered == 0 && !pipeline->is_pumping && tasks == 0) {
        thawlib_queued_stream_close(&pipeline->stream, pipeline->client);
        pipeline->ended(pipeline);
    }
}

/* These run on any caller's thread, whose last error they must leave alone. */
static void take_refusal(struct pipeline *pipeline, int status, const uint8_t *text, size_t size)
{
    halt(pipeline, HALT_FAILED);
    if (pipeline->fault.status != THAW_OK)
        return;
    pipeline->fault.status = status;
    thaw_strerror_detail(status, pipeline->stream.detail, pipeline->fault.text, ERROR_TEXT_SIZE);
    if (size > 0)
        *(char *)mempcpy(pipeline->fault.text, text, min_u64(size, ERROR_TEXT_SIZE - 1)) = '\0';
}

static bool take_opening(thaw_client *client, struct request *request, const struct reply *reply)
{
    (void)client;
    struct pipeline *pipeline = CONTAINER_OF(request, struct pipeline, opening);
    if (reply->status != THAW_OK)
        take_refusal(pipeline, reply->status, reply->body, reply->size);
    pipeline->unanswered--;
    end_if_unused(pipeline);
    return reply->type == THAW_WIRE_ACK;
}

static bool should_move(const struct pipeline *pipeline)
{
    const struct place *boundary = &pipeline->stream.boundary;
    return source_can_seek(&pipeline->source) && pipeline->moved_at != boundary->input + 1 &&
           thawlib_pacing_should_move(&pipeline->pacing, pipeline->stream.reached.output - boundary->output);
}

static void take_progress(struct feed *feed, const struct thaw_wire_queued_progress *answer, const struct reply *reply)
{
    struct pipeline *pipeline = feed->pipeline;
    const struct thaw_wire_progress *progress = &answer->progress;
    const struct place *reached = &pipeline->stream.reached;
    feed->output = (struct decoded){ feed->room, reached->output, progress->produced };
    thawlib_queued_stream_advance(&pipeline->stream, answer);
    thawlib_queued_stream_take_checkpoints(&pipeline->stream, reply, feed->output, &pipeline->checkpoints);
    pipeline->last_engine = progress->engine;
    if ((progress->produced > 0 || progress->frames > 0) && progress->engine <= THAW_ENGINE_CPU)
        pipeline->engines |= 1u << progress->engine;
    pipeline->client->has_gpu |= (progress->flags & (THAW_WIRE_ON_GPU | THAW_WIRE_GPU_READY)) != 0;
    thawlib_pacing_learn(&pipeline->pacing, feed->room_size, progress);

    if (progress->status != THAW_OK) {
        /* Unless we have asked for it, only a daemon that is stopping cancels a feed. */
        take_refusal(pipeline, progress->status == THAW_E_CANCELLED ? THAW_E_SHUTDOWN : progress->status, NULL, 0);
        return;
    }
    /* The start of another format may have been consumed before it is refused, and a pipe cannot give it again. */
    const uint64_t held = source_can_seek(&pipeline->source) ? 0 : LONG_HEAD_SIZE;
    thawlib_source_release(&pipeline->source, reached->input - min_u64(reached->input, held));
    if (progress->flags & THAW_WIRE_FINISHED) {
        halt(pipeline, HALT_FINISHED);
        drop_unsent(pipeline);
        pipeline->make_way(pipeline->client);
    } else if (progress->flags & THAW_WIRE_GPU_READY && should_move(pipeline)) {
        halt(pipeline, HALT_GPU_READY);
    }
}

static bool take_answer(thaw_client *client, struct request *request, const struct reply *reply)
{
    (void)client;
    struct feed *feed = CONTAINER_OF(request, struct feed, request);
    struct pipeline *pipeline = feed->pipeline;
    struct thaw_wire_queued_progress answer;
    bool is_progress = reply->type == THAW_WIRE_PROGRESS && reply->size >= sizeof answer;
    if (is_progress)
        memcpy(&answer, reply->body, sizeof answer);

    if (reply->status != THAW_OK)
        take_refusal(pipeline, reply->status, reply->body, reply->size);
    else if (!is_progress ||
             !thawlib_queued_stream_believes(&pipeline->stream, &answer, feed->room_size, pipeline->unanswered > 1))
        take_refusal(pipeline, THAW_E_PROTOCOL, NULL, 0);
    else if (pipeline->fault.status != THAW_E_PROTOCOL)
        take_progress(feed, &answer, reply);
    feed->is_answered = true;
    pipeline->unanswered--;
    if (!pipeline->pacing.has_caller)
        thawlib_pipeline_prod(pipeline);
    end_if_unused(pipeline);
    return is_progress || reply->status != THAW_OK;
}

/* Where the input will stand when the feeds in flight have taken their shares. */
static uint64_t covered_input(const struct pipeline *pipeline)
{
    uint64_t covered = pipeline->stream.reached.input;
    EACH_IN_LIST (struct feed, feed, &pipeline->sent, link)
        if (!feed->is_answered)
            covered += min_u64(feed->share, thawlib_source_view(&pipeline->source, covered).size);
    return min_u64(covered, pipeline->stream.sent_input);
}

/* Whether the stream has more to give, even with no more input. */
static bool is_stuck(const struct pipeline *pipeline)
{
    return pipeline->unanswered == 0 && (pipeline->stream.room_wanted != 0 || pipeline->source.has_ended);
}

static int open_stream(struct pipeline *pipeline)
{
    pipeline->opening = (struct request){ .answer = take_opening };
    pipeline->unanswered++;
    int status = thawlib_queued_stream_open(&pipeline->stream, pipeline->client, pipeline->params, &pipeline->opening);
    pipeline->unanswered -= status != THAW_OK;
    return status;
}

/* The daemon gets all that there is of the piece, so that it fills the room if it can. */
static int send_feed(struct pipeline *pipeline, struct feed *feed, uint64_t covered)
{
    thaw_client *client = pipeline->client;
    const struct source *source = &pipeline->source;
    const uint64_t available = thawlib_source_view(source, covered).size;
    feed->share = min_u64(thawlib_pacing_input_for(&pipeline->pacing, feed->room_size), available);
    const thaw_region *region = feed->block ? block_region(feed->block) : pipeline->target.region;
    struct thaw_wire_feed body = { .output = region_range(region, feed->room, feed->room_size) };
    if (covered + available > pipeline->stream.sent_input) {
        const struct extent fresh = thawlib_source_view(source, pipeline->stream.sent_input);
        body.input =
            region_range(block_region(fresh.block), fresh.data, covered + available - pipeline->stream.sent_input);
    }
    body.flags =
        (source->has_ended && pipeline->stream.sent_input + body.input.size == source->filled ? THAW_WIRE_FEED_END
                                                                                              : 0) |
        (thawlib_pacing_is_long(&pipeline->pacing) ? THAW_WIRE_FEED_LONG : 0) |
        (source_can_seek(source) ? THAW_WIRE_FEED_RESUMABLE : 0) |
        (source_expects_seeks(source) && thawlib_can_use_checkpoints(client) ? THAW_WIRE_FEED_CHECKPOINTS : 0);
    feed->request = (struct request){ .answer = take_answer };
    list_remove(&feed->link);
    list_append(&pipeline->sent, &feed->link);
    pipeline->unanswered++;
    int status = thawlib_queued_stream_feed(&pipeline->stream, client, body, &feed->request);
    if (status != THAW_OK) {
        pipeline->unanswered--;
        feed->is_answered = true;
    }
    return status;
}

static struct feed *ready_feed(struct pipeline *pipeline)
{
    EACH_IN_LIST (struct feed, feed, &pipeline->unsent, link) {
        if (feed->room && feed->room_size >= pipeline->stream.room_wanted)
            return feed;
        if (feed->room)
            free_feed(feed);
    }
    return NULL;
}

static void send_feeds(struct pipeline *pipeline)
{
    for (struct feed *feed; pipeline->halt == NOT_HALTED && (feed = ready_feed(pipeline));) {
        const uint64_t covered = covered_input(pipeline);
        const bool lacks_end = pipeline->source.has_ended && !pipeline->stream.end_was_sent;
        if (covered == pipeline->source.filled && !lacks_end && !is_stuck(pipeline))
            return;
        int status = pipeline->stream.id == 0 ? open_stream(pipeline) : send_feed(pipeline, feed, covered);
        if (status != THAW_OK)
            fail(pipeline, status);
    }
}

static void pump(struct pipeline *pipeline, bool caller_is_idle);

static void make_room(thaw_client *client, struct task *task)
{
    struct feed *feed = CONTAINER_OF(task, struct feed, making);
    struct pipeline *pipeline = feed->pipeline;
    feed->is_left_to_caller = false;
    feed->is_being_made = true;
    pipeline->running_tasks++;
    int status = thawlib_pool_alloc(client->pool, feed->room_size, HEAP_GRANULE, BRIEF, &feed->block);
    pipeline->running_tasks--;
    feed->is_being_made = false;
    if (status == THAW_OK) {
        feed->room = feed->block->data;
    } else {
        const bool is_outdated = feed->room_size > max_u64(pipeline->pacing.room_size, pipeline->stream.room_wanted);
        if (!is_shortage(status) || !(is_outdated || thawlib_pacing_economise(&pipeline->pacing)))
            fail(pipeline, status);
        free_feed(feed);
    }
    pump(pipeline, false);
    end_if_unused(pipeline);
}

static bool aim_at_target(struct pipeline *pipeline, struct feed *feed)
{
    const struct target *target = &pipeline->target;
    feed->room = target->data + pipeline->stream.reached.output;
    feed->room_size = target->room - pipeline->stream.reached.output;
    if (feed->room_size < pipeline->stream.room_wanted)
        halt(pipeline, HALT_FULL);
    return false;
}

/* A caller makes a room only while no feed is in flight, which may never be again once there is a second room. */
static void relieve_caller(struct pipeline *pipeline)
{
    EACH_IN_LIST (struct feed, feed, &pipeline->unsent, link) {
        if (feed->is_left_to_caller)
            thawlib_post(pipeline->client, &feed->making);
        feed->is_left_to_caller = false;
    }
}

/* False if no further one is wanted. */
static bool add_feed(struct pipeline *pipeline, uint64_t size, bool is_for_caller)
{
    struct feed *feed = malloc(sizeof *feed);
    if (!feed) {
        fail(pipeline, FAIL_NO_MEMORY());
        return false;
    }
    *feed = (struct feed){ .making.run = make_room, .pipeline = pipeline, .room_size = size };
    relieve_caller(pipeline);
    list_append(&pipeline->unsent, &feed->link);
    pipeline->feed_count++;
    if (pipeline->target.region)
        return aim_at_target(pipeline, feed);
    *pipeline->source.held_bytes += size;
    feed->block = thawlib_pool_reuse(pipeline->client->pool, size);
    if (feed->block)
        feed->room = feed->block->data;
    else if (is_for_caller)
        feed->is_left_to_caller = true;
    else
        thawlib_post(pipeline->client, &feed->making);
    return true;
}

static void order_rooms(struct pipeline *pipeline, bool caller_is_idle)
{
    const struct source *source = &pipeline->source;
    const uint64_t max_window =
        pipeline->params.max_window ? pipeline->params.max_window : pipeline->client->limits.max_window;
    int status = thawlib_check_room_wanted(pipeline->stream.room_wanted, max_window);
    if (status != THAW_OK) {
        fail(pipeline, status);
        return;
    }
    const uint64_t size = max_u64(pipeline->pacing.room_size, pipeline->stream.room_wanted);
    const uint64_t known_input = source->has_ended ? source->filled
                                 : source->size    ? min_u64(source->assigned, source->size)
                                                   : source->assigned;
    uint64_t covered = covered_input(pipeline);
    EACH_IN_LIST (struct feed, feed, &pipeline->unsent, link)
        covered += thawlib_pacing_input_for(&pipeline->pacing, feed->room_size);
    for (bool more = true; more && pipeline->feed_count < thawlib_pacing_feeds(&pipeline->pacing);) {
        const bool is_only = list_is_empty(&pipeline->unsent) && pipeline->unanswered == 0;
        const bool is_owed = pipeline->pacing.has_caller &&
                             pipeline->feed_count < (size > pipeline->pacing.room_size ? 1 : FEWEST_FEEDS);
        more = (covered < known_input || is_only) && (is_owed || thawlib_pacing_can_afford(&pipeline->pacing, size)) &&
               add_feed(pipeline, size, caller_is_idle && is_only);
        covered += more ? thawlib_pacing_input_for(&pipeline->pacing, size) : 0;
    }
    if (!pipeline->has_ordered_all && covered >= source->size && source->assigned > source->size) {
        pipeline->has_ordered_all = true;
        pipeline->make_way(pipeline->client);
    }
}

/* What a caller gets whatever the budget says, so input must leave it free. */
static uint64_t owed_room_bytes(const struct pipeline *pipeline)
{
    if (!pipeline->pacing.has_caller || pipeline->target.region || pipeline->feed_count >= FEWEST_FEEDS)
        return 0;
    return (FEWEST_FEEDS - pipeline->feed_count) * pipeline->pacing.room_size;
}

static void order_input(struct pipeline *pipeline, bool caller_is_idle)
{
    struct source *source = &pipeline->source;
    const struct pacing *pacing = &pipeline->pacing;
    const uint64_t covered = covered_input(pipeline);
    const uint64_t horizon = max_u64(covered + thawlib_pacing_input_ahead(pacing), pipeline->stream.reached.input + 1);
    for (bool more = true; more && source->assigned < horizon;) {
        const uint64_t size = thawlib_pacing_piece_size(pacing);
        const bool is_owed = pacing->has_caller && source->assigned <= covered && pipeline->unanswered < FEWEST_FEEDS;
        more = (is_owed || thawlib_pacing_can_afford(pacing, size + owed_room_bytes(pipeline))) &&
               thawlib_source_extend(source, size);
    }
    thawlib_pacing_set_gathering(pacing, source);
    thawlib_source_post(source, caller_is_idle && covered == source->filled);
}

/* An idle caller does the most pressing work itself, which spares short input any thread. May wait. */
static void pump(struct pipeline *pipeline, bool caller_is_idle)
{
    pipeline->pump_again = true;
    if (pipeline->is_pumping)
        return;
    pipeline->is_pumping = true;
    while (pipeline->pump_again && pipeline->halt == NOT_HALTED && !pipeline->client->is_closing) {
        pipeline->pump_again = false;
        thawlib_pacing_resize(&pipeline->pacing, pipeline->stream.room_wanted, pipeline->feed_count > 0);
        order_input(pipeline, caller_is_idle && pipeline->unanswered == 0);
        order_rooms(pipeline, caller_is_idle);
        if (!pipeline->client->connecting)
            send_feeds(pipeline);
    }
    pipeline->is_pumping = false;
    thawlib_wake_waiters(pipeline->client);
}

static void run_pump(thaw_client *client, struct task *task)
{
    (void)client;
    struct pipeline *pipeline = CONTAINER_OF(task, struct pipeline, pump);
    pump(pipeline, false);
    end_if_unused(pipeline);
}

static void take_input(struct source *source)
{
    run_pump(source->client, &CONTAINER_OF(source, struct pipeline, source)->pump);
}

void thawlib_pipeline_prod(struct pipeline *pipeline)
{
    if (pipeline->halt == NOT_HALTED && list_is_empty(&pipeline->pump.link))
        thawlib_post(pipeline->client, &pipeline->pump);
}

int thawlib_pipeline_open(struct pipeline *pipeline, thaw_client *client, const struct thaw_source *source,
                          struct thaw_wire_params params)
{
    *pipeline = (struct pipeline){ .client = client, .halt = HALT_ASKED, .pump.run = run_pump, .params = params };

    list_init(&pipeline->unsent);
    list_init(&pipeline->sent);
    list_init(&pipeline->pump.link);
    int status = thawlib_source_open(&pipeline->source, client, source);
    pipeline->source.held_bytes = source->flags & THAW_READ_TO_END ? &client->read_ahead : &pipeline->own_bytes;
    pipeline->source.changed = take_input;
    thawlib_pacing_init(&pipeline->pacing, &pipeline->source, &pipeline->stream.reached,
                        params.engine != THAW_ENGINE_CPU);
    return status;
}

void thawlib_pipeline_start(struct pipeline *pipeline, struct place place)
{
    thawlib_queued_stream_close(&pipeline->stream, pipeline->client);
    thawlib_queued_stream_begin(&pipeline->stream, place);
    pipeline->halt = NOT_HALTED;
    pipeline->fault.status = THAW_OK;
}

void thawlib_pipeline_abandon(struct pipeline *pipeline)
{
    pipeline->halt = HALT_ASKED;
    thawlib_withdraw(pipeline->client, &pipeline->pump);
    drop_unsent(pipeline);
    if (!pipeline->is_pumping)
        thawlib_queued_stream_close(&pipeline->stream, pipeline->client);
}

static struct feed *first_sent(const struct pipeline *pipeline)
{
    return list_is_empty(&pipeline->sent) ? NULL : CONTAINER_OF(pipeline->sent.next, struct feed, link);
}

static bool has_news(const thaw_client *client, const void *context)
{
    (void)client;
    const struct pipeline *pipeline = context;
    const struct feed *first = first_sent(pipeline);
    return (first ? first->is_answered : pipeline->unanswered == 0) || thawlib_is_interrupted();
}

struct watch {
    const struct pipeline *pipeline;
    uint64_t filled;
    unsigned tasks;
    bool was_pumping, was_connecting;
};

static struct watch watch_of(const struct pipeline *pipeline)
{
    return (struct watch){ pipeline, pipeline->source.filled, pipeline->running_tasks + pipeline->source.running_tasks,
                           pipeline->is_pumping, pipeline->client->connecting };
}

static bool has_changed(const thaw_client *client, const void *context)
{
    const struct watch *before = context, now = watch_of(before->pipeline);
    return now.filled != before->filled || now.tasks != before->tasks || now.was_pumping != before->was_pumping ||
           client->connecting != before->was_connecting || (now.pipeline->unanswered > 0 && !now.was_pumping) ||
           thawlib_is_interrupted();
}

static void await_threads(struct pipeline *pipeline)
{
    const struct watch watch = watch_of(pipeline);
    if (watch.tasks > 0 || watch.was_pumping || watch.was_connecting)
        thawlib_wait_for_threads(pipeline->client, has_changed, &watch, NO_DEADLINE);
}

static bool make_room_here(struct pipeline *pipeline)
{
    EACH_IN_LIST (struct feed, feed, &pipeline->unsent, link) {
        if (!feed->room && !feed->is_being_made) {
            thawlib_withdraw(pipeline->client, &feed->making);
            make_room(pipeline->client, &feed->making);
            return true;
        }
    }
    return false;
}

static void take_source_fault(struct pipeline *pipeline)
{
    struct source *source = &pipeline->source;
    if (source->lacks_memory && is_shortage(source->fault.status) && thawlib_pacing_economise(&pipeline->pacing))
        thawlib_source_retry(source);
    else
        fail(pipeline, FAIL_AGAIN(&source->fault));
}

/* With no feed in flight. */
static void work_towards_feed(struct pipeline *pipeline)
{
    struct source *source = &pipeline->source;
    const bool lacks_input = pipeline->stream.reached.input == source->filled && !is_stuck(pipeline);
    if (lacks_input && source->fault.status != THAW_OK)
        take_source_fault(pipeline);
    else if (!(lacks_input && thawlib_source_read_here(source)) && !make_room_here(pipeline))
        await_threads(pipeline);
}

static void await_answer(struct pipeline *pipeline)
{
    /* The caller's functions read ahead only if they will not stall. */
    if (pipeline->halt != NOT_HALTED || !pipeline->source.given.seek || !thawlib_source_read_here(&pipeline->source))
        thawlib_wait_for_daemon(pipeline->client, has_news, pipeline, NO_DEADLINE);
}

int thawlib_pipeline_next(struct pipeline *pipeline, struct decoded *output)
{
    thaw_client *client = pipeline->client;
    pipeline->pacing.has_caller = true;
    if (pipeline->first_is_lent) {
        free_feed(first_sent(pipeline));
        pipeline->first_is_lent = false;
        pipeline->make_way(client);
    }
    /* Answers that have come already are no reason to read further ahead. */
    thawlib_wait_for_daemon(client, has_news, pipeline, 0);
    for (;;) {
        struct feed *first = first_sent(pipeline);
        if (!first || !first->is_answered)
            thawlib_pacing_note_wait(&pipeline->pacing);
        pump(pipeline, !first);
        first = first_sent(pipeline);
        if (first && first->is_answered) {
            pipeline->first_is_lent = true;
            *output = first->output;
            return THAW_OK;
        }
        if (thawlib_is_interrupted())
            return FAIL_INTERRUPTED();
        if (pipeline->unanswered > 0 && !pipeline->is_pumping)
            await_answer(pipeline);
        else if (pipeline->is_pumping)
            await_threads(pipeline);
        else if (pipeline->halt == NOT_HALTED)
            work_towards_feed(pipeline);
        else
            break;
    }
    drop_unsent(pipeline);
    return THAW_E_AGAIN;
}

int thawlib_pipeline_await_input(struct pipeline *pipeline, uint64_t offset)
{
    struct source *source = &pipeline->source;
    while (source->filled < offset && !source->has_ended) {
        if (source->fault.status != THAW_OK)
            return FAIL_AGAIN(&source->fault);
        if (thawlib_is_interrupted())
            return FAIL_INTERRUPTED();
        source->gathering_time = 0;
        if (source->assigned == source->filled)
            thawlib_source_extend(source, thawlib_pacing_piece_size(&pipeline->pacing));
        if (!thawlib_source_read_here(source))
            await_threads(pipeline);
    }
    return THAW_OK;
}

static bool reads_have_ended(const thaw_client *client, const void *pipeline)
{
    (void)client;
    return ((const struct pipeline *)pipeline)->source.running_reads == 0;
}

void thawlib_pipeline_close(struct pipeline *pipeline)
{
    thawlib_pipeline_abandon(pipeline);
    thawlib_source_stop(&pipeline->source);
    thawlib_wait_for_threads(pipeline->client, reads_have_ended, pipeline, NO_DEADLINE);
    pipeline->is_closed = true;
    end_if_unused(pipeline);
}
