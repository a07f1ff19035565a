#include "lib/cli/thawctl/worker.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>
#include <string.h>
#include <thaw/thaw.h>

enum {
    GAP_SIZE = 256,
    GAP_BYTE = 0xa5,
    REAP_CAPACITY = 1024
};

struct request {
    int64_t submitted;
    size_t unfinished; /* items */
};

struct worker {
    const struct task *task;
    size_t first_frame, frame_count, request_count;
    struct thaw_item *items; /* one for each frame, with its index as the tag */
    struct request *requests;

    thaw_client *client;
    struct thaw_params params;
    struct thaw_result results[REAP_CAPACITY];

    uint8_t *private_input, *private_output;
    void *decoder;
};

static bool fail(struct report *report, const char *cause)
{
    snprintf(report->cause, CAUSE_SIZE, "%s", cause);
    return false;
}

static bool fail_frame(const struct worker *worker, size_t index, struct report *report, const char *cause)
{
    snprintf(report->cause, CAUSE_SIZE, "frame %zu: %s", worker->first_frame + index, cause);
    return false;
}

/* Gaps differ, since evenly spaced outputs would move in one transfer. */
static size_t gap_after(const struct worker *worker, size_t frame)
{
    return worker->task->scattered ? GAP_SIZE * (1 + frame % 2) : 0;
}

static void lay_out(struct worker *worker, uint8_t *input, uint8_t *output)
{
    for (size_t i = 0; i < worker->frame_count; i++) {
        struct frame frame = workload_frame(worker->task->workload, worker->first_frame + i);
        worker->items[i] = (struct thaw_item){
            .struct_size = sizeof(struct thaw_item),
            .tag = i,
            .input = memcpy(input, frame.compressed, frame.compressed_size),
            .input_size = frame.compressed_size,
            .output = output,
            .room = frame.size,
            .params = &worker->params,
        };
        workload_poison(worker->task->workload, worker->first_frame + i, output);
        memset(output + frame.size, GAP_BYTE, gap_after(worker, i));
        input += frame.compressed_size;
        output += frame.size + gap_after(worker, i);
    }
}

static bool prepare_library(struct worker *worker, size_t input_size, size_t output_size, struct report *report)
{
    const struct workload *workload = worker->task->workload;
    worker->private_input = malloc(input_size);
    worker->private_output = malloc(output_size);
    if (!worker->private_input || !worker->private_output ||
        !coder_open(&workload->spec.format->decoder, &workload->spec, &worker->decoder))
        return fail(report, "out of memory");
    lay_out(worker, worker->private_input, worker->private_output);
    return true;
}

static bool prepare_client(struct worker *worker, size_t input_size, size_t output_size, struct report *report)
{
    const struct workload *workload = worker->task->workload;
    struct thaw_connect_options options = { .struct_size = sizeof(options), .socket = worker->task->socket };
    thaw_region *input, *output;
    thaw_dictionary *dictionary = NULL;
    if (thaw_connect(&options, &worker->client) != THAW_OK ||
        thaw_region_create(worker->client, input_size, &input) != THAW_OK ||
        thaw_region_create(worker->client, output_size, &output) != THAW_OK ||
        (workload->spec.dictionary && thaw_dictionary_load(worker->client, workload->spec.dictionary,
                                                           workload->spec.trained_size, &dictionary) != THAW_OK))
        return fail(report, thaw_last_error());

    worker->params = (struct thaw_params){ .struct_size = sizeof(worker->params),
                                           .format = workload->spec.format->id,
                                           .dictionary = dictionary };
    for (size_t i = 0; i < REAP_CAPACITY; i++)
        worker->results[i].struct_size = sizeof(struct thaw_result);
    lay_out(worker, thaw_region_data(input), thaw_region_data(output));
    return true;
}

static bool prepare(struct worker *worker, struct report *report)
{
    size_t input_size = 0, output_size = 0;
    for (size_t i = 0; i < worker->frame_count; i++) {
        struct frame frame = workload_frame(worker->task->workload, worker->first_frame + i);
        input_size += frame.compressed_size;
        output_size += frame.size + gap_after(worker, i);
    }
    if (!input_size)
        return fail(report, "a process has no frames");
    worker->items = calloc(worker->frame_count, sizeof(*worker->items));
    worker->requests = calloc(worker->request_count, sizeof(*worker->requests));
    if (!worker->items || !worker->requests)
        return fail(report, "out of memory");
    return (worker->task->use_library ? prepare_library : prepare_client)(worker, input_size, output_size, report);
}

struct worker *worker_create(const struct task *task, size_t first_frame, size_t frame_count, struct report *report)
{
    struct worker *worker = calloc(1, sizeof(*worker));
    if (!worker) {
        fail(report, "out of memory");
        return NULL;
    }
    worker->task = task;
    worker->first_frame = first_frame;
    worker->frame_count = frame_count;
    worker->request_count = divide_up(frame_count, task->request_frames);
    if (prepare(worker, report))
        return worker;
    worker_destroy(worker);
    return NULL;
}

void worker_destroy(struct worker *worker)
{
    if (worker->client)
        thaw_disconnect(worker->client);
    coder_close(&worker->task->workload->spec.format->decoder, worker->decoder);
    free(worker->private_input);
    free(worker->private_output);
    free(worker->items);
    free(worker->requests);
    free(worker);
}

static size_t frames_in_request(const struct worker *worker, size_t request)
{
    return min_u64(worker->task->request_frames, worker->frame_count - request * worker->task->request_frames);
}

static bool decode_with_library(struct worker *worker, size_t request, struct report *report)
{
    const struct workload *workload = worker->task->workload;
    size_t first = request * worker->task->request_frames;
    for (size_t i = first; i < first + frames_in_request(worker, request); i++) {
        const struct thaw_item *item = &worker->items[i];
        struct coding coding = { &workload->spec, item->input, item->output, item->input_size, item->room };
        size_t size = workload->spec.format->decoder.code(worker->decoder, &coding);
        if (size != item->room)
            return fail_frame(worker, i, report, size == CODING_FAILED ? "the library refuses it" : "wrong size");
    }
    return true;
}

static void run_library(struct worker *worker, int64_t *latencies, struct report *report)
{
    for (size_t i = 0; i < worker->request_count * worker->task->passes; i++) {
        int64_t start = clock_now();
        if (!decode_with_library(worker, i % worker->request_count, report))
            return;
        latencies[i] = clock_now() - start;
    }
}

/* How far a run through the daemon has come. Requests count on through the passes. */
struct flight {
    size_t submitted, finished, frames;
};

static bool submit_what_fits(struct worker *worker, struct flight *flight, struct report *report)
{
    const struct task *task = worker->task;
    while (flight->submitted < worker->request_count * task->passes) {
        size_t index = flight->submitted % worker->request_count, count = frames_in_request(worker, index);
        struct request *request = &worker->requests[index];
        bool over = (flight->frames + count) * task->workload->spec.frame_size > task->in_flight;
        if (request->unfinished || (flight->frames && over))
            break;
        request->submitted = clock_now();
        int status = thaw_submit(worker->client, worker->items + index * task->request_frames, count, NULL);
        if (status == THAW_E_AGAIN && flight->frames)
            break;
        if (status != THAW_OK)
            return fail(report, thaw_last_error());
        request->unfinished = count;
        flight->frames += count;
        flight->submitted++;
    }
    return true;
}

static bool reap(struct worker *worker, struct flight *flight, int64_t *latencies, struct report *report)
{
    size_t count;
    if (thaw_reap(worker->client, worker->results, REAP_CAPACITY, -1, &count) != THAW_OK)
        return fail(report, thaw_last_error());
    flight->frames -= count;
    for (const struct thaw_result *result = worker->results; result < worker->results + count; result++) {
        if (result->status != THAW_OK)
            return fail_frame(worker, result->tag, report, thaw_strerror(result->status));
        if (result->size != worker->items[result->tag].room)
            return fail_frame(worker, result->tag, report, "wrong size");
        if (result->engine < ENGINE_COUNT)
            report->frames[result->engine]++;
        struct request *request = &worker->requests[result->tag / worker->task->request_frames];
        if (--request->unfinished == 0)
            latencies[flight->finished++] = clock_now() - request->submitted;
    }
    return true;
}

static void run_client(struct worker *worker, int64_t *latencies, struct report *report)
{
    struct flight flight = { 0 };
    while (flight.finished < worker->request_count * worker->task->passes)
        if (!submit_what_fits(worker, &flight, report) || !reap(worker, &flight, latencies, report))
            return;
}

void worker_run(struct worker *worker, uint32_t engine, uint32_t flags, int64_t *latencies, struct report *report)
{
    worker->params.engine = engine;
    worker->params.flags = flags;
    report->start = clock_now();
    (worker->task->use_library ? run_library : run_client)(worker, latencies, report);
    report->end = clock_now();
}

static bool gap_is_intact(const uint8_t *gap, size_t size)
{
    return size == 0 || (gap[0] == GAP_BYTE && memcmp(gap, gap + 1, size - 1) == 0);
}

void worker_check(struct worker *worker, struct report *report)
{
    for (size_t i = 0; i < worker->frame_count; i++) {
        uint8_t *output = worker->items[i].output;
        if (!workload_verify(worker->task->workload, worker->first_frame + i, output)) {
            fail_frame(worker, i, report, "the decoded bytes are wrong");
            return;
        }
        if (!gap_is_intact(output + worker->items[i].room, gap_after(worker, i))) {
            fail_frame(worker, i, report, "bytes past its output were written");
            return;
        }
        workload_poison(worker->task->workload, worker->first_frame + i, output);
    }
}
