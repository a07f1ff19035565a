/* simulated [FILE]...: work small enough for a simulator to watch. Each format's smallest frames, whole and damaged, go
 * down both paths, and one is cut into feeds. With files, it takes those instead, whole and damaged.
 * THAW_TEST_MUTATIONS is the number of damaged copies of each, and THAW_TEST_FORMAT one format.
 *
 * It drives one pipeline, since Oclgrind can follow uninitialised bytes only on the thread that made the context. */
#include "daemon/device/pipeline.h"
#include "lib/common/clock.h"
#include "tests/support/check.h"
#include "tests/support/device_rig.h"
#include "tests/support/mutants.h"

#include <stdio.h>

#define FILE_ROOM (64 * KIB)
#define FEED_ROOM (256 * KIB)
#define READ_AHEAD 256

static const unsigned originals[] = { 1, 4, 5, 6, 10, 13, 21 };
static char **paths;
static const struct plan *not_uploaded_yet;

struct simulation {
    struct rig *rig; /* for its device and its jobs */
    struct pipeline pipeline;
    enum execution_path path;
    uint32_t copies; /* of each input: the intact one, then the damaged ones */
    bool is_done[RIG_JOBS];
};

/* The bytes, or zeros, go in through a kernel. */
static cl_int upload(cl_command_queue queue, cl_mem buffer, size_t offset, size_t size, const void *bytes)
{
    static const char *source = "kernel void upload(global uchar *to, global const uchar *from, uint at)"
                                "{ to[at + get_global_id(0)] = from ? from[get_global_id(0)] : 0; }";
    static cl_kernel kernel;
    const cl_uint at = (cl_uint)offset;
    cl_context context = NULL;
    clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
    if (!kernel) {
        cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
        clBuildProgram(program, 0, NULL, NULL, NULL, NULL);
        kernel = clCreateKernel(program, "upload", NULL);
    }
    cl_mem from = bytes ? clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size, (void *)bytes, NULL) : NULL;
    clSetKernelArg(kernel, 0, sizeof(cl_mem), &buffer);
    clSetKernelArg(kernel, 1, sizeof(cl_mem), &from);
    clSetKernelArg(kernel, 2, sizeof at, &at);
    return clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, NULL, 0, NULL, NULL);
}

/* Bit readers load past the end of their input on purpose. What lies there is as a rule another client's input, so
 * after the last input it counts as initialised too. */
static void define_what_follows_input(cl_command_queue queue, cl_mem arena, const struct plan *plan)
{
    for (const struct stream *stream = plan->streams.at; stream < plan->streams.at + plan->streams.count; stream++)
        if (stream->kind == STREAM_STORED && stream->sources && stream->first_wave != NEVER)
            upload(queue, arena, stream->offset.bytes + shape_bytes(stream->shape), READ_AHEAD, NULL);
}

/* Oclgrind forgets which of a buffer's bytes are initialised whenever the host writes to a part of it, and takes a new
 * buffer for an old one with the same number. So these two hide the loader's: a kernel uploads, and no buffer goes. */
cl_int clEnqueueWriteBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_write, size_t offset,
                            size_t size, const void *ptr, cl_uint num_events_in_wait_list,
                            const cl_event *event_wait_list, cl_event *event)
{
    assert_false(blocking_write || num_events_in_wait_list || event_wait_list || event);
    if (not_uploaded_yet)
        define_what_follows_input(command_queue, buffer, not_uploaded_yet);
    not_uploaded_yet = NULL;
    return upload(command_queue, buffer, offset, size, ptr);
}

cl_int clReleaseMemObject(cl_mem memobj)
{
    (void)memobj;
    return CL_SUCCESS;
}

/* Each batch gets a new arena, in which nothing has been written. */
static bool run_batch(struct simulation *simulation)
{
    struct pipeline *pipeline = &simulation->pipeline;
    struct rig *rig = simulation->rig;
    batch_begin(pipeline->batch, &(struct service_settings){ .execution = simulation->path }, 64 * MIB);
    for (uint32_t i = 0; i < rig->job_count && (simulation->is_done[i] || pipeline_add(pipeline, &rig->jobs[i]));)
        i++;
    if (pipeline->batch->slices.count == 0)
        return false;
    not_uploaded_yet = &pipeline->batch->plan;
    pipeline_run(pipeline);
    ledger_trim(&rig->device->ledger, NO_DEADLINE);
    for (uint32_t i = 0, landed = 0; i < pipeline->batch->slices.count; i++) {
        const struct slice *slice = &pipeline->batch->slices.at[i];
        if (slice->carry)
            land_now(&pipeline->landings.at[landed++]);
        else
            land_slice(slice);
        simulation->is_done[slice->job - rig->jobs] = slice->last;
    }
    return true;
}

static struct job *add_job(struct simulation *simulation, struct sample input, struct job like)
{
    struct rig *rig = simulation->rig;
    assert_in_range(rig->job_count, 0, RIG_JOBS - 1);
    simulation->is_done[rig->job_count] = false;
    like.request = &rig->request;
    like.input = input.data;
    like.input_size = input.size;
    like.output = zeroed(like.room, 1);
    like.max_window = MAX_WINDOW;
    rig->jobs[rig->job_count] = like;
    return &rig->jobs[rig->job_count++];
}

static void add_with_mutants(struct simulation *simulation, struct sample frame, struct job like)
{
    for (uint32_t i = 0; i < simulation->copies; i++) {
        struct sample copy = { 0 };
        sample_append(&copy, frame.data, frame.size);
        if (i > 0)
            mutate(&copy, number_from("THAW_TEST_SEED", 0) + simulation->rig->job_count);
        add_job(simulation, copy, like)->flags = i > 0 ? THAW_NO_CHECK : 0;
    }
}

static void run_jobs(struct simulation *simulation, const char *what)
{
    while (run_batch(simulation))
        continue;
    for (uint32_t i = 0; i < simulation->rig->job_count; i++) {
        enum thaw_status status = simulation->rig->jobs[i].status;
        if (status != THAW_OK && (i % simulation->copies == 0 || (status != THAW_E_NO_ROOM && status < THAW_E_CORRUPT)))
            fail_msg("%s: input %u got status %d", what, i, status);
    }
    print_message("%s: %u inputs\n", what, simulation->rig->job_count);
}

static void drop_jobs(struct rig *rig)
{
    while (rig->job_count > 0) {
        struct job *job = &rig->jobs[--rig->job_count];
        if (job->state)
            job->state->release(job->state);
        free((void *)job->input);
        free(job->output);
        free(job->outputs);
    }
}

static void run_subject(struct simulation *simulation, const struct subject *subject)
{
    static uint8_t bytes[MUTANT_ROOM];
    struct sample words = sample_dictionary(KIB, 1);
    struct memory dictionary = { .base = words.data, .size = words.size };
    struct rig *rig = simulation->rig;
    for (size_t i = 0; i < COUNT_OF(originals); i++) {
        bool has_dictionary = subject->takes_dictionaries && originals[i] % 5 == 0;
        struct sample frame = subject->original(subject, originals[i], has_dictionary ? &words : NULL);
        add_with_mutants(simulation, frame,
                         (struct job){ .room = MUTANT_ROOM,
                                       .format = (uint8_t)subject->format,
                                       .dictionary = has_dictionary ? &dictionary : NULL });
        free(frame.data);
    }
    run_jobs(simulation, subject->name);
    for (const struct job *job = rig->jobs; job < rig->jobs + rig->job_count; job += simulation->copies) {
        struct sample input = { (uint8_t *)job->input, job->input_size }, plain = { bytes, sizeof bytes };
        assert_true(subject->reference(subject->format, input, job->dictionary ? &words : NULL, &plain));
        assert_int_equal(job->size, plain.size);
        assert_same_bytes(job->output, plain.data, plain.size, 0);
    }
    drop_jobs(rig);
    memory_release_attachments(&dictionary);
    free(words.data);
}

/* So that a history is kept and read. */
static void run_feeds(struct simulation *simulation)
{
    struct sample plain = sample_make(SAMPLE_TEXT, 1500, 1), decoded = { 0 };
    struct sample frame = sample_compress(plain, (struct sample_format){ .flush_every = 500 });
    struct feed_context feeds = { 0 };
    for (size_t read = 0; read < frame.size;) {
        struct sample piece = { 0 };
        sample_append(&piece, frame.data + read, min_u64(frame.size - read, 300));
        struct job *job = add_job(simulation, piece,
                                  (struct job){ .room = FEED_ROOM,
                                                .feeds = &feeds,
                                                .state = feeds.state,
                                                .more_input = read + piece.size < frame.size });
        run_jobs(simulation, "a feed");
        sample_append(&decoded, job->output, job->size);
        read += job->consumed;
        feeds.state = job->state;
        job->state = job->more_input ? NULL : job->state;
        drop_jobs(simulation->rig);
    }
    assert_int_equal(decoded.size, plain.size);
    assert_same_bytes(decoded.data, plain.data, plain.size, 0);
    free(decoded.data);
    free(frame.data);
    free(plain.data);
}

static void run_files(struct simulation *simulation)
{
    static uint8_t bytes[FILE_ROOM];
    for (char **path = paths; *path; path++) {
        FILE *file = fopen(*path, "rbe");
        assert_non_null(file);
        add_with_mutants(simulation, (struct sample){ bytes, fread(bytes, 1, sizeof bytes, file) },
                         (struct job){ .room = FILE_ROOM });
        fclose(file);
    }
    run_jobs(simulation, "files");
    drop_jobs(simulation->rig);
}

static void simulate(struct rig *rig, enum execution_path path, enum literal_store store)
{
    const char *only = getenv("THAW_TEST_FORMAT");
    struct simulation simulation = { .rig = rig,
                                     .path = path,
                                     .copies = 1 + (uint32_t)number_from("THAW_TEST_MUTATIONS", 3) };
    rig->device->literal_store = store;
    assert_true(pipeline_init(&simulation.pipeline, rig->device));
    for (const struct subject *subject = subjects; subject->name && !*paths; subject++)
        if (!only || strcmp(only, subject->name) == 0)
            run_subject(&simulation, subject);
    if (*paths)
        run_files(&simulation);
    else if (!only || strcmp(only, "zstd") == 0)
        run_feeds(&simulation);
    pipeline_destroy(&simulation.pipeline);
}

static void walked(void **state)
{
    simulate(*state, EXECUTION_WALK, LITERAL_STORE_PACKED);
}

static void chased(void **state)
{
    if (*paths) /* the other inputs have taken those kernels through their paces */
        skip();
    simulate(*state, EXECUTION_CHASE, LITERAL_STORE_CACHED);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(walked), cmocka_unit_test(chased) };
    (void)argc;
    paths = argv + 1;
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
