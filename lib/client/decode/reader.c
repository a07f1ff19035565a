#include "lib/client/decode/reader.h"

#include "lib/client/decode/dictionary.h"
#include "lib/client/decode/index.h"
#include "lib/client/decode/restart.h"
#include "lib/client/link/arguments.h"
#include "lib/client/link/call.h"

#include <stdlib.h>
#include <string.h>

/* Less than this is decoded sooner than a new stream starts. */
#define SHORTEST_JUMP (128 * KIB)

enum {
    KNOWN_FLAGS = THAW_READ_TO_END | THAW_PASS_THROUGH | THAW_ALLOW_EMPTY | THAW_START_EARLY,
    LONGEST_NAME = 240 /* in an error's text, which must still have room for the cause */
};

struct thaw_reader {
    struct pipeline pipeline;
    struct restarter restarter;
    struct link link; /* those that read to the end come first */
    struct index index;

    uint64_t position;   /* of the caller's next byte. Output before it is dropped. */
    struct decoded lent; /* the latest output */
    struct fault fault;
    bool is_inherited;
    char name[]; /* and behind it the path */
};

static bool reads_to_end(const thaw_reader *reader)
{
    return reader->pipeline.source.given.flags & THAW_READ_TO_END;
}

static bool is_ahead_of_caller(const thaw_reader *reader)
{
    return reader->pipeline.source.given.flags & THAW_START_EARLY && !reader->pipeline.pacing.has_caller;
}

/* In turn, so that memory goes to the output that is due first. */
static void prod_those_ahead(thaw_client *client)
{
    EACH_IN_LIST (thaw_reader, reader, &client->readers, link) {
        if (!reads_to_end(reader))
            return;
        if (is_ahead_of_caller(reader))
            thawlib_pipeline_prod(&reader->pipeline);
        if (!reader->pipeline.has_ordered_all && reader->pipeline.halt == NOT_HALTED)
            return;
    }
}

static void free_reader(struct pipeline *pipeline)
{
    thaw_reader *reader = CONTAINER_OF(pipeline, thaw_reader, pipeline);
    thaw_client *client = pipeline->client;
    thawlib_pipeline_free(pipeline);
    if (reader->restarter.dictionary)
        thawlib_dictionary_end_use(reader->restarter.dictionary);
    list_remove(&reader->link);
    thawlib_index_free(&reader->index);
    free(reader);
    prod_those_ahead(client);
}

static int fail_with_name(const char *name, int status, const char *text)
{
    const size_t length = strlen(name);
    return FAIL(status, "%s%s%s", name + (length - min_u64(length, LONGEST_NAME)), *name ? ": " : "", text);
}

static void enlist(thaw_client *client, thaw_reader *reader)
{
    struct link *before = reads_to_end(reader) ? &client->readers : client->readers.previous;
    while (before->next != &client->readers && reads_to_end(CONTAINER_OF(before->next, thaw_reader, link)))
        before = before->next;
    list_insert_after(before, &reader->link);
}

int thawlib_reader_open(thaw_client *client, const struct thaw_source *source, const struct thaw_params *params,
                        const struct target *target, thaw_reader **reader)
{
    struct thaw_source known;
    struct thaw_wire_params wire;
    int status = thawlib_read_struct(&known, sizeof known, source, source->struct_size, "thaw_source");
    if (status == THAW_OK)
        status = known.reserved == 0 ? thawlib_check_flags(known.flags, KNOWN_FLAGS, "source")
                                     : FAIL(THAW_E_INVALID, "the reserved field is not zero");
    if (status == THAW_OK)
        status = thawlib_read_params(client, params, &wire);
    if (status == THAW_OK)
        status = thawlib_ensure_connected(client);
    if (status != THAW_OK)
        return status;
    const char *name = known.name ? known.name : "", *path = known.path ? known.path : "";
    thaw_reader *made = calloc(1, sizeof *made + strlen(name) + 1 + strlen(path) + 1);
    if (!made)
        return FAIL_NO_MEMORY();
    made->restarter = (struct restarter){ .pipeline = &made->pipeline,
                                          .path = memcpy(stpcpy(made->name, name) + 1, path, strlen(path) + 1),
                                          .dictionary = params ? (thaw_dictionary *)params->dictionary : NULL,
                                          .given_format = wire.format };
    status = thawlib_pipeline_open(&made->pipeline, client, &known, wire);
    if (status != THAW_OK) {
        free(made);
        return fail_with_name(name, status, thaw_last_error());
    }
    made->pipeline.ended = free_reader;
    made->pipeline.make_way = prod_those_ahead;
    if (made->restarter.dictionary)
        made->restarter.dictionary->users++;
    enlist(client, made);
    thawlib_pipeline_start(&made->pipeline, (struct place){ 0 });
    if (target)
        thawlib_reader_aim(made, target);
    *reader = made;
    return THAW_OK;
}

void thawlib_reader_aim(thaw_reader *reader, const struct target *target)
{
    reader->pipeline.target = *target;
    reader->pipeline.pacing.is_in_place = true;
    reader->pipeline.halt = NOT_HALTED;
    reader->fault.status = THAW_OK;
}

void thawlib_reader_room_needed(const thaw_reader *reader, uint64_t *least, uint64_t *likely)
{
    *least = reader->pipeline.stream.reached.output + reader->pipeline.stream.room_wanted;
    *likely = max_u64(*least, thawlib_pacing_expected_output(&reader->pipeline.pacing));
}

static int pass_through(thaw_reader *reader)
{
    struct pipeline *pipeline = &reader->pipeline;
    struct place *reached = &pipeline->stream.reached;
    thawlib_source_release(&pipeline->source, reached->input);
    int status = thawlib_pipeline_await_input(pipeline, reached->input + 1);
    const struct extent extent = thawlib_source_view(&pipeline->source, reached->input);
    reader->lent = (struct decoded){ extent.data, reached->output, extent.size };
    reached->input += extent.size;
    reached->output += extent.size;
    reader->restarter.has_ended = status == THAW_OK && extent.size == 0;
    return status;
}

static int advance(thaw_reader *reader)
{
    reader->lent = (struct decoded){ .start = reader->lent.start + reader->lent.size };
    if (reader->restarter.is_passing)
        return pass_through(reader);
    struct decoded output;
    int status = thawlib_pipeline_next(&reader->pipeline, &output);
    if (status == THAW_OK && output.size > 0)
        reader->lent = output;
    if (source_expects_seeks(&reader->pipeline.source) && !reader->pipeline.stream.boundary.checkpoint)
        thawlib_index_note(&reader->index, reader->pipeline.stream.boundary);

    return status == THAW_E_AGAIN ? thawlib_restart_after_halt(&reader->restarter, reader->position) : status;
}

/* Until the output has come up to this offset, or has ended. */
static int decode_up_to(thaw_reader *reader, uint64_t offset)
{
    while (reader->lent.start + reader->lent.size < offset && !reader->restarter.has_ended &&
           reader->fault.status == THAW_OK) {
        int status = advance(reader);
        if (status == THAW_OK && thawlib_is_interrupted())
            status = FAIL_INTERRUPTED();
        if (status != THAW_OK && thawlib_is_interrupted())
            return status;
        thawlib_keep_fault(&reader->fault, status);
    }
    if (reader->lent.start + reader->lent.size < offset && reader->fault.status != THAW_OK)
        return fail_with_name(reader->name, reader->fault.status, reader->fault.text);
    return THAW_OK;
}

int thawlib_reader_next(thaw_reader *reader, size_t most, const void **data, size_t *size)
{
    int status = decode_up_to(reader, reader->position + 1);
    const struct decoded *lent = &reader->lent;
    const bool has_some = status == THAW_OK && lent->start + lent->size > reader->position;
    *size = has_some ? min_u64(lent->start + lent->size - reader->position, most) : 0;
    *data = has_some ? lent->data + (reader->position - lent->start) : NULL;
    reader->position += *size;
    return status;
}

/* Afterwards the daemon has finished with the reader's memory. */
static int drain(thaw_reader *reader)
{
    int status = THAW_OK;
    thawlib_pipeline_abandon(&reader->pipeline);
    while (status == THAW_OK)
        status = thawlib_pipeline_next(&reader->pipeline, &(struct decoded){ 0 });
    return status == THAW_E_AGAIN ? THAW_OK : status;
}

static int jump(thaw_reader *reader, struct place place, uint64_t offset)
{
    struct pipeline *pipeline = &reader->pipeline;
    reader->lent = (struct decoded){ .start = place.output };
    reader->restarter.is_passing = reader->restarter.has_ended = false;
    reader->fault.status = THAW_OK;
    pipeline->checkpoints.in_use = place.checkpoint;
    int status = drain(reader);
    thawlib_pacing_restart(&pipeline->pacing, place.output, offset);
    pipeline->moved_at = reader->restarter.lacked_dictionary_at = 0;
    thawlib_keep_fault(&reader->fault, status == THAW_OK ? thawlib_restart(&reader->restarter, place) : status);
    return reader->fault.status;
}

/* Starts again wherever that leaves the least to decode. */
static int approach(thaw_reader *reader, uint64_t offset)
{
    struct pipeline *pipeline = &reader->pipeline;
    const bool is_behind = offset < reader->lent.start;
    if (!source_can_seek(&pipeline->source))
        return is_behind ? fail_with_name(reader->name, THAW_E_INVALID, "cannot go back, since the source cannot seek")
                         : THAW_OK;
    if (!is_behind && (offset <= pipeline->stream.reached.output + SHORTEST_JUMP || reader->restarter.has_ended ||
                       reader->restarter.is_passing))
        return THAW_OK;
    const struct place frame = thawlib_index_find(&reader->index, &pipeline->source, reader->restarter.path, offset);
    const struct place checkpoint = thawlib_checkpoints_find(&pipeline->checkpoints, offset);
    const struct place place = checkpoint.output > frame.output ? checkpoint : frame;
    return is_behind || place.output > pipeline->stream.reached.output ? jump(reader, place, offset) : THAW_OK;
}

int thawlib_reader_seek(thaw_reader *reader, uint64_t offset)
{
    int status = reader->is_inherited ? THAW_OK : approach(reader, offset);
    if (status != THAW_OK)
        return status;
    status = decode_up_to(reader, offset);
    reader->position = min_u64(offset, reader->lent.start + reader->lent.size);
    return status;
}

struct thaw_report thawlib_reader_report(const thaw_reader *reader)
{
    const struct pipeline *pipeline = &reader->pipeline;
    const bool lacks_end_marker = reader->restarter.has_ended && thawlib_source_lacks_end_marker(&pipeline->source);
    const bool is_followed = reader->fault.status == THAW_E_TRAILING_DATA && reader->restarter.at_fault.never_plain;
    return (struct thaw_report){ .engines = pipeline->engines,
                                 .consumed = pipeline->stream.reached.input,
                                 .position = reader->position,
                                 .frames = pipeline->stream.reached.frames,
                                 .format = reader->restarter.at_fault.likely_format,
                                 .flags = (lacks_end_marker ? THAW_LACKS_END_MARKER : 0) |
                                          (is_followed ? THAW_COMPRESSED_DATA_FOLLOWS : 0) };
}

void thawlib_reader_blame(const thaw_reader *reader, struct thaw_wire_result *verdict)
{
    verdict->engine = reader->pipeline.last_engine;
    verdict->detail = reader->pipeline.stream.detail;
}

static bool daemon_has_let_go(const thaw_client *client, const void *pipeline)
{
    (void)client;
    return ((const struct pipeline *)pipeline)->unanswered == 0;
}

void thawlib_reader_close(thaw_reader *reader)
{
    struct pipeline *pipeline = &reader->pipeline;
    thaw_client *client = pipeline->client;
    const struct source *source = &pipeline->source;
    if (reader->is_inherited) {
        free_reader(pipeline);
        return;
    }
    if (reader->restarter.has_ended && source->origin >= 0)
        lseek(source->given.fd, source->origin + (off_t)source->filled, SEEK_SET);
    if (pipeline->target.region) {
        thawlib_pipeline_abandon(pipeline);
        thawlib_wait_for_daemon(client, daemon_has_let_go, pipeline, NO_DEADLINE);
    }
    thawlib_pipeline_close(pipeline);
    thawlib_pool_trim(client->pool);
}

void thawlib_readers_stop(thaw_client *client)
{
    EACH_IN_LIST (thaw_reader, reader, &client->readers, link)
        thawlib_source_stop(&reader->pipeline.source);
}

void thawlib_readers_destroy(thaw_client *client)
{
    EACH_IN_LIST (thaw_reader, reader, &client->readers, link) {
        thawlib_pipeline_free(&reader->pipeline);
        thawlib_index_free(&reader->index);
        free(reader);
    }
}

void thawlib_readers_close_fds(thaw_client *client)
{
    EACH_IN_LIST (thaw_reader, reader, &client->readers, link) {
        if (reader->pipeline.source.stop_fd >= 0)
            close(reader->pipeline.source.stop_fd);
        reader->pipeline.source.stop_fd = -1;
    }
}

/* The parent may be writing to what the reader has lent, and shares the source's offset. */
void thawlib_readers_disown(thaw_client *client)
{
    EACH_IN_LIST (thaw_reader, reader, &client->readers, link) {
        thawlib_pipeline_free(&reader->pipeline);
        reader->pipeline.halt = HALT_ASKED;
        reader->is_inherited = true;
        reader->index = (struct index){ 0 }; /* another thread may have been changing it */
        reader->restarter.has_ended = false;
        reader->lent = (struct decoded){ 0 };
        reader->fault = (struct fault){ THAW_E_DISCONNECTED, "it was opened before a fork; open it again" };
    }
}

int thaw_reader_open(thaw_client *client, const struct thaw_source *source, const struct thaw_params *params,
                     thaw_reader **reader)
{
    if (!client || !source || !reader)
        return FAIL_NULL_ARGUMENT();
    *reader = NULL;
    thawlib_lock(client);
    int status = thawlib_reader_open(client, source, params, NULL, reader);
    if (status == THAW_OK && is_ahead_of_caller(*reader))
        prod_those_ahead(client);
    thawlib_unlock(client);
    return status;
}

void thaw_reader_close(thaw_reader *reader)
{
    if (!reader)
        return;
    thaw_client *client = reader->pipeline.client;
    thawlib_lock(client);
    thawlib_reader_close(reader);
    thawlib_unlock(client);
}

int thaw_reader_next(thaw_reader *reader, size_t most, const void **data, size_t *size)
{
    if (!reader || !data || !size)
        return FAIL_NULL_ARGUMENT();
    if (most == 0)
        return FAIL(THAW_E_INVALID, "thaw_reader_next must be allowed at least one byte");
    thawlib_lock(reader->pipeline.client);
    int status = thawlib_reader_next(reader, most, data, size);
    thawlib_unlock(reader->pipeline.client);
    return status;
}

int thaw_reader_seek(thaw_reader *reader, uint64_t offset)
{
    if (!reader)
        return FAIL_NULL_ARGUMENT();
    thawlib_lock(reader->pipeline.client);
    int status = thawlib_reader_seek(reader, offset);
    thawlib_unlock(reader->pipeline.client);
    return status;
}

int thaw_reader_report(thaw_reader *reader, struct thaw_report *report)
{
    if (!reader || !report)
        return FAIL_NULL_ARGUMENT();
    int status = thawlib_check_struct_size(report->struct_size, sizeof *report, "thaw_report");
    if (status != THAW_OK)
        return status;
    thawlib_lock(reader->pipeline.client);
    struct thaw_report known = thawlib_reader_report(reader);
    thawlib_unlock(reader->pipeline.client);
    known.struct_size = report->struct_size;
    thawlib_write_struct(report, known.struct_size, &known, sizeof known);
    return THAW_OK;
}
