/* A stream's feeds start in order, each from where the one before left off, and are answered in order. An engine may
 * hand that position over before it has finished a feed, and then several are decoded at once. */
#include "daemon/server/handlers/streams.h"

#include "daemon/cpu/deflate_header.h"
#include "daemon/route/service.h"
#include "daemon/server/handlers/dictionaries.h"
#include "daemon/server/handlers/work.h"
#include "lib/base/bytes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BESIDE_HISTORY                                                                                                 \
    (512 * KIB)                   /* what an engine holds for a frame apart from its history: tables, a block or two   \
                                   */
#define UNSTATED_CLAIM (64 * MIB) /* the most that is reserved for a frame whose header does not say */

#define CHECKPOINT_SPACING MIB /* or more, in a room that would else have too many */

enum {
    KNOWN_FLAGS = THAW_WIRE_FEED_END | THAW_WIRE_FEED_QUEUED | THAW_WIRE_FEED_LONG | THAW_WIRE_FEED_RESUMABLE |
                  THAW_WIRE_FEED_CHECKPOINTS,
    MOST_CHECKPOINTS = 64 /* of one feed */
};

/* The reply to a feed that wants checkpoints. It lies behind the feed's work, and engines fill in its end. */
struct long_reply {
    struct thaw_wire_queued_progress progress;
    struct thaw_wire_checkpoint_list list;
    struct thaw_wire_checkpoint checkpoints[];
};

struct feed_work {
    struct work work;
    struct feed feed;
    struct checkpoints checkpoints; /* with no capacity unless they are wanted */
    struct admission admission;     /* a queued feed learns its input only when it starts */
    struct client_stream *stream;
    struct thaw_wire_range room;
    struct callback early_return; /* brings it to the loop before it has finished: at its hand-over, or if cancelled */
    bool has_started, has_finished;
    bool awaits_early_return, has_returned_position;
    bool leaves_frame_open, leaves_no_input;
    bool passed_window_limit;
    TAILQ_ENTRY(feed_work) in_stream;
};

struct client_stream {
    struct connection *owner;
    struct thaw_wire_params params; /* with no dictionary id: the client may unload it and use the id again */
    struct resource *dictionary;
    struct resource *history; /* NULL unless it starts at a checkpoint */
    struct stream_start start;

    TAILQ_HEAD(feed_list, feed_work) feeds; /* that are not answered yet */
    struct feed position;                   /* what the next feed starts from */
    bool position_is_out;                   /* a feed has taken the position, and has not handed it on yet */
    bool starts_no_more;

    bool was_fed, is_queued, is_long, input_has_ended;
    uint32_t range_count; /* of queued input that is not consumed */
    struct thaw_wire_range *ranges;

    uint64_t consumed, produced, frames; /* by the feeds that were answered */
    struct thaw_wire_queued_progress last_reply;
    struct work_window window;
    bool grows_gradually; /* no faster than bytes pass */
    bool closed;
    bool holds_up_shutdown;
    bool releasing;
    struct job release;
};

static bool has_failed(const struct client_stream *stream)
{
    return stream->last_reply.progress.status != THAW_OK;
}

static bool has_finished(const struct client_stream *stream)
{
    return stream->last_reply.progress.flags & THAW_WIRE_FINISHED;
}

static void hold_up_shutdown(struct client_stream *stream, bool holds_up)
{
    stream->owner->server->counts.unfinished_streams += holds_up - stream->holds_up_shutdown;
    stream->holds_up_shutdown = holds_up;
}

static void release_state(struct job *job)
{
    state_release(CONTAINER_OF(job, struct client_stream, release)->position.state);
}

/* The state has gone first, as it may refer to the dictionary. */
static void free_if_closed(struct client_stream *stream)
{
    if (!stream->closed || stream->releasing || !TAILQ_EMPTY(&stream->feeds))
        return;
    resource_unref(stream->dictionary);
    resource_unref(stream->history);
    connection_unref(stream->owner);
    free(stream->ranges);
    free(stream);
}

static void after_release(struct job *job)
{
    struct client_stream *stream = CONTAINER_OF(job, struct client_stream, release);
    stream->releasing = false;
    stream->position.state = NULL;
    window_release(&stream->window.window);
    free_if_closed(stream);
}

/* For a stream that will decode no more, and has no feed in flight. */
static void release_stream(struct client_stream *stream)
{
    hold_up_shutdown(stream, false);
    server_trim_soon(stream->owner->server);
    if (stream->closed)
        quota_remove(stream->owner, QUOTA_STREAMS, 1);
    if (!stream->releasing && stream->position.state) {
        stream->releasing = stream->window.window.is_busy = true; /* its memory is worth waiting for */
        job_start(&stream->owner->user->jobs[JOB_MEMORY], &stream->release, release_state, after_release);
    } else if (!stream->releasing) {
        window_release(&stream->window.window);
    }
    free_if_closed(stream);
}

/* Whether what follows an OPEN_STREAM is a checkpoint and its history. The engines rely on all that is checked here. */
static bool check_start(const struct call *call, struct thaw_wire_checkpoint *start)
{
    const uint64_t size = call->message->header.size - call->body_end;
    const uint8_t format = call->body.stream.params.format;
    if (size >= sizeof *start)
        memcpy(start, call->message->bytes + call->body_end, sizeof *start);
    if (size != sizeof *start + min_u64(start->member_size, THAW_WIRE_HISTORY_BYTES)) {
        refuse(call->connection, call->tag, THAW_E_PROTOCOL,
               "only a checkpoint and its history may follow OPEN_STREAM");
        return false;
    }
    const bool is_sound = (start->format == THAW_FORMAT_GZIP || start->format == THAW_FORMAT_ZLIB ||
                           start->format == THAW_FORMAT_DEFLATE) &&
                          (format == THAW_FORMAT_AUTO || format == start->format) &&
                          deflate_block_is_sound(&start->block, start->bit);
    if (!is_sound)
        refuse(call->connection, call->tag, THAW_E_INVALID, "no stream of this format has such a checkpoint");
    return is_sound && check_reserved(call, start->reserved);
}

static bool take_start(const struct call *call, struct client_stream *stream, const struct thaw_wire_checkpoint *start)
{
    const uint64_t at = call->body_end + sizeof *start;
    stream->history = history_create(call->connection, call->message->bytes + at, call->message->header.size - at);
    if (!stream->history)
        return false;
    stream->start = (struct stream_start){ *start, stream->history->memory };
    stream->position.format = start->format;
    return true;
}

static void create_stream(const struct call *call, struct resource *dictionary,
                          const struct thaw_wire_checkpoint *start)
{
    struct connection *connection = call->connection;
    struct client_stream *stream = calloc(1, sizeof *stream);
    if (!stream || (start && !take_start(call, stream, start)) ||
        !thawlib_table_add(&connection->streams, call->body.stream.id, stream)) {
        resource_unref(stream ? stream->history : NULL);
        free(stream);
        reply_status(connection, call->tag, THAW_E_NO_MEMORY);
        return;
    }
    TAILQ_INIT(&stream->feeds);
    stream->params = call->body.stream.params;
    stream->params.dictionary = 0;
    stream->dictionary = dictionary;
    if (dictionary)
        dictionary->references++;
    stream->owner = stream->window.window.owner = connection;
    connection->references++;
    hold_up_shutdown(stream, true);
    quota_add(connection, QUOTA_STREAMS, 1);
    reply_status(connection, call->tag, THAW_OK);
}

void handle_open_stream(const struct call *call)
{
    struct connection *connection = call->connection;
    const struct thaw_wire_stream *wanted = &call->body.stream;
    const bool has_start = call->message->header.size > call->body_end;
    struct thaw_wire_checkpoint start = { 0 };
    if ((has_start && !check_start(call, &start)) || !check_reserved(call, wanted->reserved) ||
        !check_new_id(call, &connection->streams, wanted->id, "stream") ||
        !check_limit(call, connection->streams.count, 1, connection->limits->streams, "max-streams") ||
        !check_quota(call, QUOTA_STREAMS, 1))
        return;
    if (!params_supported(&wanted->params, service_formats(), false)) {
        refuse(connection, call->tag, THAW_E_UNSUPPORTED, "the format, the engine or a flag is not supported");
        return;
    }
    struct resource *dictionary = NULL;
    if (wanted->params.dictionary != 0) {
        dictionary = find_by_id(call, &connection->dictionaries, wanted->params.dictionary, "dictionary");
        if (!dictionary)
            return;
    }
    create_stream(call, dictionary, has_start ? &start : NULL);
}

static uint8_t progress_flags(const struct feed_work *feed, const struct item *item)
{
    const struct client_stream *stream = feed->stream;
    if (item->status != THAW_OK)
        return 0;
    uint8_t flags = stream->is_queued ? service_gpu_flags(stream->owner->server->service, item) : 0;
    if (!feed->leaves_frame_open && item->room_wanted == 0)
        flags |= THAW_WIRE_BETWEEN_FRAMES | (feed->leaves_no_input ? THAW_WIRE_FINISHED : 0);
    return flags;
}

static void take_outcome(struct client_stream *stream, const struct feed_work *feed)
{
    struct item *item = feed->work.request.items;
    struct thaw_wire_queued_progress *reply = &stream->last_reply;
    if (item->status == THAW_OK && feed->passed_window_limit) {
        stream->owner->server->counts.limit_refusals++;
        item->status = THAW_E_WINDOW_BYTES;
        item->room_wanted = 0;
    }
    reply->progress = (struct thaw_wire_progress){ .status = item->status,
                                                   .engine = item->engine_used,
                                                   .flags = progress_flags(feed, item),
                                                   .consumed = item->consumed,
                                                   .produced = item->size,
                                                   .frames = item->frames,
                                                   .room_wanted = item->room_wanted,
                                                   .detail = item->detail };
    struct boundary boundary = reply->progress.flags & THAW_WIRE_BETWEEN_FRAMES
                                   ? (struct boundary){ (int64_t)item->consumed, item->size, true }
                                   : feed->feed.last_boundary;
    if (boundary.is_known) {
        reply->boundary_input = stream->consumed + boundary.input;
        reply->boundary_output = stream->produced + boundary.output;
    }
    reply->good_input = stream->consumed + (item->status == THAW_OK ? item->consumed : (uint64_t)feed->feed.good_input);
    stream->consumed += item->consumed;
    stream->produced += item->size;
    stream->frames += item->frames;
}

static struct long_reply *long_reply_of(struct feed_work *feed)
{
    return (struct long_reply *)(feed + 1);
}

/* Lists those that lie in the bytes produced, by the stream's offsets. The feed's outcome has just been taken. */
static void reply_with_checkpoints(const struct client_stream *stream, struct feed_work *feed)
{
    const struct thaw_wire_progress *progress = &stream->last_reply.progress;
    struct long_reply *reply = long_reply_of(feed);
    uint32_t count = 0;
    for (; count < feed->checkpoints.count && reply->checkpoints[count].output <= progress->produced; count++) {
        reply->checkpoints[count].input += stream->consumed - progress->consumed;
        reply->checkpoints[count].output += stream->produced - progress->produced;
        reply->checkpoints[count].frames += stream->frames - progress->frames;
    }
    if (count > 0 && !deflate_block_is_sound(&reply->checkpoints[count - 1].block, reply->checkpoints[count - 1].bit))
        count--; /* a device may stop between reading a block's header and finding its codes wrong */
    reply->progress = stream->last_reply;
    reply->list = (struct thaw_wire_checkpoint_list){ count, sizeof *reply->checkpoints };
    reply_with(stream->owner, THAW_WIRE_PROGRESS, feed->work.operation.tag, reply,
               sizeof *reply + count * sizeof *reply->checkpoints);
}

/* Feeds after a failure repeat its status, and report no bytes. */
static void answer(struct client_stream *stream, struct feed_work *feed)
{
    struct thaw_wire_progress *progress = &stream->last_reply.progress;
    if (has_failed(stream))
        progress->consumed = progress->produced = progress->frames = progress->room_wanted = 0;
    else
        take_outcome(stream, feed);
    stream->starts_no_more |= has_failed(stream);
    if (feed->checkpoints.capacity > 0)
        reply_with_checkpoints(stream, feed);
    else
        reply_with(stream->owner, THAW_WIRE_PROGRESS, feed->work.operation.tag, &stream->last_reply,
                   stream->is_queued ? sizeof stream->last_reply : sizeof *progress);
    TAILQ_REMOVE(&stream->feeds, feed, in_stream);
    work_end(&feed->work);
    work_free(&feed->work);
}

static void pass_queued_input(struct client_stream *stream, uint64_t size)
{
    if (stream->range_count == 0)
        return;
    stream->ranges->offset += size;
    stream->ranges->size -= size;
    if (stream->ranges->size == 0)
        memmove(stream->ranges, stream->ranges + 1, --stream->range_count * sizeof *stream->ranges);
}

/* Some formats state no size in advance. One of those that is large and still growing may go on to the limit. */
static bool settle_window(struct client_stream *stream, const struct item *item, bool made_progress)
{
    struct window *window = &stream->window.window;
    const struct feed *left = item->feed;
    const uint64_t held = left->state ? left->state->held : 0;
    uint64_t claim = left->state ? window->claim : 0;
    if (left->state && left->window > 0) {
        claim = max_u64(claim, left->window + BESIDE_HISTORY); /* libzstd goes on using an earlier, larger window */
        stream->grows_gradually = true;
    } else if (held > max_u64(claim, UNSTATED_CLAIM) && held > window->held + BESIDE_HISTORY) {
        claim = item->max_window;
    }
    if (!left->state || left->window > 0)
        window->waits_no_more = false;
    return window_settle(window, held, claim, made_progress);
}

static void take_position(struct feed_work *feed)
{
    struct client_stream *stream = feed->stream;
    const struct item *item = feed->work.request.items;
    const struct feed *left = &feed->feed;
    stream->position = (struct feed){ left->state,
                                      left->queue,
                                      left->past_first_frame,
                                      left->format,
                                      left->holds_first_byte,
                                      .gpu_history = left->gpu_history };
    stream->position_is_out = false;
    pass_queued_input(stream, item->consumed);
    feed->has_returned_position = true;
    feed->leaves_frame_open = left->state;
    feed->leaves_no_input = !item->more_input && item->consumed == item->input_size;
    feed->passed_window_limit = !settle_window(stream, item, item->consumed > 0 || item->room_wanted > 0);
    stream->starts_no_more |= feed->passed_window_limit;
}

static void advance(struct client_stream *stream);

static void on_finished(struct operation *operation)
{
    struct feed_work *feed = (struct feed_work *)operation;
    feed->has_finished = true;
    if (!feed->feed.is_handed_over)
        take_position(feed);
    feed->awaits_early_return = !feed->has_returned_position;
    feed->stream->starts_no_more |= !feed->feed.is_handed_over && feed->work.request.items->status != THAW_OK;
    advance(feed->stream);
}

static void on_early_return(struct callback *callback)
{
    struct feed_work *feed = CONTAINER_OF(callback, struct feed_work, early_return);
    feed->awaits_early_return = false;
    if (feed->has_started)
        take_position(feed);
    advance(feed->stream);
}

static void return_early(struct feed_work *feed)
{
    mailbox_post(&feed->work.operation.connection->server->mailbox, &feed->early_return);
}

/* On an engine's thread. */
static void hand_over(struct feed *feed)
{
    return_early(CONTAINER_OF(feed, struct feed_work, feed));
}

static void cancel_waiting(struct operation *operation)
{
    struct feed_work *feed = (struct feed_work *)operation;
    operation->cancel = NULL;
    feed->stream->starts_no_more = feed->awaits_early_return = true;
    return_early(feed);
}

static void end_unstarted(struct feed_work *feed)
{
    feed->work.operation.cancel = NULL;
    feed->has_finished = feed->stream->starts_no_more = true;
}

static void submit(struct client_stream *stream, struct feed_work *feed)
{
    const struct item *item = feed->work.request.items;
    const uint64_t passing = item->input_size + item->room + BESIDE_HISTORY;
    uint64_t claim = stream->window.window.claim;
    if (!feed->feed.state) {
        claim = min_u64(service_first_window(item, &stream->grows_gradually), item->max_window);
        stream->grows_gradually |= claim == 0;
        claim = claim > 0 ? claim + BESIDE_HISTORY : min_u64(passing, UNSTATED_CLAIM);
    }
    work_submit_within(&feed->work, &stream->window, stream->grows_gradually ? passing : claim, claim, on_finished);
}

static void start(struct client_stream *stream, struct feed_work *feed)
{
    struct item *item = feed->work.request.items;
    if (stream->is_queued) {
        struct thaw_wire_range input = stream->range_count > 0 ? *stream->ranges : (struct thaw_wire_range){ 0 };
        admit(&feed->admission, &(struct thaw_wire_item){ input, feed->room, stream->params }, item);
    }
    if (item->status != THAW_OK) {
        end_unstarted(feed);
        return;
    }
    feed->feed = stream->position;
    feed->feed.is_long = stream->is_long;
    feed->feed.hand_over = stream->is_queued ? hand_over : NULL;
    feed->feed.start = stream->history ? &stream->start : NULL;
    feed->feed.checkpoints = feed->checkpoints.capacity > 0 ? &feed->checkpoints : NULL;
    item->feed = &feed->feed;
    item->dictionary = stream->dictionary ? stream->dictionary->memory : NULL;
    item->more_input = !stream->input_has_ended || stream->range_count > 1;
    stream->position.state = NULL;
    stream->position_is_out = feed->has_started = true;
    submit(stream, feed);
}

/* Starts what can start and answers what can be answered. It may free the stream. */
static void advance(struct client_stream *stream)
{
    for (struct feed_work *feed = TAILQ_FIRST(&stream->feeds), *next; feed; feed = next) {
        next = TAILQ_NEXT(feed, in_stream);
        const bool waits = !feed->has_started && !feed->has_finished;
        if (waits && stream->starts_no_more)
            end_unstarted(feed);
        else if (waits && !stream->position_is_out)
            start(stream, feed);
        if (feed == TAILQ_FIRST(&stream->feeds) && feed->has_finished && !feed->awaits_early_return)
            answer(stream, feed);
    }
    if (TAILQ_EMPTY(&stream->feeds) && (stream->closed || has_failed(stream) || has_finished(stream)))
        release_stream(stream);
}

static enum thaw_status queue_input(struct client_stream *stream, struct thaw_wire_range input)
{
    struct thaw_wire_range *last = stream->range_count > 0 ? &stream->ranges[stream->range_count - 1] : NULL;
    if (input.size == 0)
        return THAW_OK;
    if (last && last->region == input.region && last->offset + last->size == input.offset) {
        last->size += input.size;
        return THAW_OK;
    }
    if (stream->range_count == THAW_WIRE_MAX_QUEUED_RANGES)
        return THAW_E_LIMIT;
    if (!stream->ranges && !(stream->ranges = malloc(THAW_WIRE_MAX_QUEUED_RANGES * sizeof *stream->ranges)))
        return THAW_E_NO_MEMORY;
    stream->ranges[stream->range_count++] = input;
    return THAW_OK;
}

/* Queued input may outlast its message, so it has to lie in a region. */
static enum thaw_status take_input(const struct call *call, struct client_stream *stream, struct feed_work *feed)
{
    const struct thaw_wire_feed *wanted = &call->body.feed;
    struct item *item = feed->work.request.items;
    if (!(wanted->flags & THAW_WIRE_FEED_QUEUED)) {
        admit(&feed->admission, &(struct thaw_wire_item){ wanted->input, wanted->output, stream->params }, item);
        return item->status;
    }
    *item = (struct item){ .request = &feed->work.request, .status = THAW_E_CANCELLED }; /* unless it starts */
    if (wanted->input.size > 0 && wanted->input.region == THAW_WIRE_INLINE)
        return THAW_E_INVALID;
    enum thaw_status status = locate_bytes(call, &wanted->input, &(const uint8_t *){ NULL });
    return status == THAW_OK ? queue_input(stream, wanted->input) : status;
}

static void begin_feed(const struct call *call, struct client_stream *stream)
{
    const uint32_t flags = call->body.feed.flags;
    struct admission admission;
    struct checkpoints checkpoints = { .spacing = max_u64(call->body.feed.output.size / MOST_CHECKPOINTS,
                                                          CHECKPOINT_SPACING) };
    size_t size = sizeof(struct feed_work);
    if (flags & THAW_WIRE_FEED_CHECKPOINTS) {
        checkpoints.capacity =
            (uint32_t)min_u64(call->body.feed.output.size / checkpoints.spacing + 1, MOST_CHECKPOINTS);
        size += sizeof(struct long_reply) + checkpoints.capacity * sizeof *checkpoints.at;
    }
    struct feed_work *feed = work_begin(&admission, call, size, 1, call->body_end);
    if (!feed)
        return;
    checkpoints.at = checkpoints.capacity > 0 ? long_reply_of(feed)->checkpoints : NULL;
    *feed = (struct feed_work){ .work = feed->work,
                                .checkpoints = checkpoints,
                                .admission = admission,
                                .stream = stream,
                                .room = call->body.feed.output,
                                .early_return.call = on_early_return };
    const enum thaw_status status = take_input(call, stream, feed);
    if (status != THAW_OK) {
        reply_status(call->connection, call->tag, status);
        work_end(&feed->work);
        work_free(&feed->work);
        return;
    }
    stream->was_fed = true;
    stream->is_queued = flags & THAW_WIRE_FEED_QUEUED;
    stream->is_long = flags & THAW_WIRE_FEED_LONG;
    stream->input_has_ended = flags & THAW_WIRE_FEED_END;
    if (flags & THAW_WIRE_FEED_RESUMABLE)
        hold_up_shutdown(stream, false);
    feed->work.operation.cancel = cancel_waiting;
    TAILQ_INSERT_TAIL(&stream->feeds, feed, in_stream);
    advance(stream);
}

void handle_feed(const struct call *call)
{
    struct connection *connection = call->connection;
    const struct thaw_wire_feed *wanted = &call->body.feed;
    if (!check_reserved(call, wanted->flags & ~(uint32_t)KNOWN_FLAGS))
        return;
    struct client_stream *stream = find_by_id(call, &connection->streams, wanted->id, "stream");
    if (!stream)
        return;

    const bool is_queued = wanted->flags & THAW_WIRE_FEED_QUEUED;
    const bool takes_no_input = is_queued ? stream->input_has_ended : has_finished(stream);
    if (stream->was_fed && is_queued != stream->is_queued)
        refuse(connection, call->tag, THAW_E_INVALID, "either all feeds of a stream are queued, or none");
    else if (!is_queued && wanted->flags & THAW_WIRE_FEED_CHECKPOINTS)
        refuse(connection, call->tag, THAW_E_INVALID, "only a queued feed has checkpoints");
    else if (!is_queued && !TAILQ_EMPTY(&stream->feeds))
        refuse(connection, call->tag, THAW_E_AGAIN, "stream %" PRIu32 " has a feed in flight", wanted->id);
    else if (takes_no_input && (wanted->input.size > 0 || !(wanted->flags & THAW_WIRE_FEED_END)))
        refuse(connection, call->tag, THAW_E_INVALID, "the input of stream %" PRIu32 " has ended", wanted->id);
    else
        begin_feed(call, stream);
}

/* Nobody wants what is queued any more. A feed that is not queued goes on to its end. */
static void close_stream(struct client_stream *stream)
{
    stream->closed = true;
    for (struct feed_work *feed = TAILQ_FIRST(&stream->feeds); feed; feed = TAILQ_NEXT(feed, in_stream)) {
        if (stream->is_queued && feed->work.operation.cancel)
            feed->work.operation.cancel(&feed->work.operation);
    }
    if (TAILQ_EMPTY(&stream->feeds))
        release_stream(stream);
}

void handle_close_stream(const struct call *call)
{
    struct connection *connection = call->connection;
    if (!check_reserved(call, call->body.id.reserved))
        return;
    struct client_stream *stream = find_by_id(call, &connection->streams, call->body.id.id, "stream");
    struct feed_work *last = stream ? TAILQ_LAST(&stream->feeds, feed_list) : NULL;
    if (!stream || !acknowledge_after(connection, call->tag, last ? &last->work.operation : NULL))
        return;
    thawlib_table_take(&connection->streams, call->body.id.id);
    close_stream(stream);
}

void streams_drop_all(struct connection *connection)
{
    size_t cursor = 0;
    for (struct client_stream *each; (each = thawlib_table_next(&connection->streams, &cursor));)
        close_stream(each);
    thawlib_table_clear(&connection->streams);
}
