/* Readers, whole files and thaw_decode_many. */
#include "tests/support/fixture.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    LARGEST_ORDINARY_MEMORY = 64 << 20
};

/* A source of functions over memory, which gives at most `step` bytes at a time. */
struct tape {
    struct sample bytes;
    size_t at, step;
    size_t fails_at; /* 0: never */
};

static int read_tape(void *context, void *buffer, size_t room, size_t *size)
{
    struct tape *tape = context;
    if (tape->fails_at > 0 && tape->at >= tape->fails_at)
        return THAW_E_PERMISSION;
    *size = min_u64(min_u64(room, tape->step), tape->bytes.size - tape->at);
    memcpy(buffer, tape->bytes.data + tape->at, *size);
    tape->at += *size;
    return THAW_OK;
}

static int seek_tape(void *context, uint64_t offset)
{
    ((struct tape *)context)->at = offset;
    return THAW_OK;
}

static struct thaw_source source_of_tape(struct tape *tape, bool can_seek)
{
    return (struct thaw_source){ sizeof(struct thaw_source), .name = "tape", .read = read_tape,
                                 .seek = can_seek ? seek_tape : NULL, .context = tape };
}

/* The caller closes its descriptor. */
static struct thaw_source source_of_file(struct sample bytes)
{
    int fd = memfd_create("input", 0);
    assert_int_equal(pwrite(fd, bytes.data, bytes.size, 0), bytes.size);
    return (struct thaw_source){ sizeof(struct thaw_source), .name = "a.zst", .fd = fd };
}

static int append_to_sample(void *sample, const void *data, size_t size)
{
    sample_append(sample, data, size);
    return THAW_OK;
}

static void assert_same(struct sample actual, const uint8_t *expected, size_t size)
{
    assert_int_equal(actual.size, size);
    assert_true(size == 0 || memcmp(actual.data, expected, size) == 0);
}

/* Checks that what comes out is the start of the plain bytes, and gives its size in the report. */
static int decode_checking(const struct fixture *fixture, const struct thaw_source *source, struct sample plain,
                           struct thaw_report *report)
{
    struct sample output = { 0 };
    struct thaw_sink sink = { sizeof sink, .write = append_to_sample, .context = &output };
    report->struct_size = sizeof *report;
    int status = thaw_decode_file(fixture->client, source, &fixture->params, &sink, report);
    assert_in_range(report->position, 0, plain.size);
    assert_same(output, plain.data, report->position);
    free(output.data);
    return status;
}

/* Ratios from 1 to thousands, so that feeds stop both for input and for room. */
static struct frame uneven_frames(void)
{
    static const enum sample_kind kinds[] = { SAMPLE_TEXT, SAMPLE_RUNS, SAMPLE_RANDOM, SAMPLE_COUNTER, SAMPLE_MIXED };
    struct frame all = { 0 };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct frame one =
            frame_make(kinds[i], MIB + 1000 * i, (struct sample_format){ .checksum = true, .no_content_size = i % 2 });
        sample_append(&all.plain, one.plain.data, one.plain.size);
        sample_append(&all.packed, one.packed.data, one.packed.size);
        frame_free(one);
    }
    return all;
}

static void a_descriptor_goes_to_a_function_memory_or_a_descriptor(void **state)
{
    const struct fixture *fixture = *state;
    struct frame frames = uneven_frames();
    struct thaw_source source = source_of_file(frames.packed);
    struct thaw_report report;
    assert_ok(decode_checking(fixture, &source, frames.plain, &report));
    assert_int_equal(report.position, frames.plain.size);
    assert_int_equal(report.consumed, frames.packed.size);
    assert_int_equal(report.frames, 5);
    assert_int_equal(report.engines, 1u << fixture->params.engine);
    assert_int_equal(lseek(source.fd, 0, SEEK_CUR), frames.packed.size);

    struct sample output = { calloc(1, frames.plain.size), frames.plain.size };
    struct thaw_sink sink = { sizeof sink, .memory = output.data, .room = output.size - 1 };
    lseek(source.fd, 0, SEEK_SET);
    assert_status(thaw_decode_file(fixture->client, &source, &fixture->params, &sink, NULL), THAW_E_NO_ROOM);
    assert_int_equal(output.data[output.size - 1], 0);
    sink.room++;
    lseek(source.fd, 0, SEEK_SET);
    assert_ok(thaw_decode_file(fixture->client, &source, &fixture->params, &sink, NULL));
    assert_same(output, frames.plain.data, frames.plain.size);

    sink = (struct thaw_sink){ sizeof sink, .fd = memfd_create("output", 0) };
    lseek(source.fd, 0, SEEK_SET);
    assert_ok(thaw_decode_file(fixture->client, &source, &fixture->params, &sink, NULL));
    memset(output.data, 0, output.size);
    assert_int_equal(pread(sink.fd, output.data, output.size, 0), output.size);
    assert_same(output, frames.plain.data, frames.plain.size);
    close(sink.fd);
    close(source.fd);
    free(output.data);
    frame_free(frames);
}

static void a_function_may_give_any_amount_or_fail(void **state)
{
    const struct fixture *fixture = *state;
    struct frame frame = frame_make(SAMPLE_MIXED, 300000, (struct sample_format){ .checksum = true });
    struct thaw_report report;
    for (size_t step = 997; step < 2 * frame.packed.size; step *= 7) {
        struct tape tape = { frame.packed, .step = step };
        struct thaw_source source = source_of_tape(&tape, step % 4 == 1);
        assert_ok(decode_checking(fixture, &source, frame.plain, &report));
        assert_int_equal(report.position, frame.plain.size);
    }
    struct tape tape = { frame.packed, .step = 1000, .fails_at = frame.packed.size - 1000 };
    struct thaw_source source = source_of_tape(&tape, true);
    assert_status(decode_checking(fixture, &source, frame.plain, &report), THAW_E_PERMISSION);
    assert_error_mentions("tape: cannot read");
    assert_true(report.position >= 128 * KIB);
    frame_free(frame);
}

static void a_fault_names_the_file_and_the_offset(void **state)
{
    const struct fixture *fixture = *state;
    struct frame frames = uneven_frames();
    char expected[100];
    (void)snprintf(expected, sizeof expected, "a.zst: trailing data after the last frame, at input offset %zu",
                   frames.packed.size);
    sample_append(&frames.packed, "plain text", 10);
    struct thaw_source source = source_of_file(frames.packed);
    struct thaw_report report;
    assert_status(decode_checking(fixture, &source, frames.plain, &report), THAW_E_TRAILING_DATA);
    assert_string_equal(thaw_last_error(), expected);
    assert_int_equal(report.position, frames.plain.size);

    sample_append(&frames.plain, "plain text", 10);
    source.flags = THAW_PASS_THROUGH;
    lseek(source.fd, 0, SEEK_SET);
    assert_ok(decode_checking(fixture, &source, frames.plain, &report));
    assert_int_equal(report.position, frames.plain.size);

    assert_int_equal(ftruncate(source.fd, 1000000), 0);
    lseek(source.fd, 0, SEEK_SET);
    assert_status(decode_checking(fixture, &source, frames.plain, &report), THAW_E_TRUNCATED);
    assert_string_equal(thaw_last_error(), "a.zst: truncated input, at input offset 1000000");
    close(source.fd);
    frame_free(frames);
}

static void assert_reads(thaw_reader *reader, struct sample plain, size_t offset, size_t size)
{
    for (size_t end = offset + size, got; offset < end; offset += got) {
        const void *data;
        assert_ok(thaw_reader_next(reader, end - offset, &data, &got));
        assert_in_range(got, 1, end - offset);
        assert_int_equal(memcmp(data, plain.data + offset, got), 0);
    }
}

static void a_reader_seeks_both_ways(void **state)
{
    const struct fixture *fixture = *state;
    struct frame frames = uneven_frames();
    struct thaw_source source = source_of_file(frames.packed);
    thaw_reader *reader;
    assert_ok(thaw_reader_open(fixture->client, &source, &fixture->params, &reader));
    uint64_t seed = 3;
    for (int i = 0; i < 12; i++) {
        size_t offset = sample_random(&seed) % (frames.plain.size - 200000);
        assert_ok(thaw_reader_seek(reader, offset));
        assert_reads(reader, frames.plain, offset, 1 + sample_random(&seed) % 200000);
    }
    struct thaw_report report = { .struct_size = sizeof report };
    assert_ok(thaw_reader_seek(reader, UINT64_MAX));
    assert_ok(thaw_reader_report(reader, &report));
    assert_int_equal(report.position, frames.plain.size);
    assert_ok(thaw_reader_seek(reader, 0));
    assert_reads(reader, frames.plain, 0, 300000);
    thaw_reader_close(reader);
    close(source.fd);
    frame_free(frames);
}

static void readers_that_start_early_share_one_budget(void **state)
{
    const struct fixture *fixture = *state;
    struct frame frame = frame_make(SAMPLE_TEXT, 12 * MIB, (struct sample_format){ .level = 1 });
    struct thaw_source sources[12];
    thaw_reader *readers[COUNT_OF(sources)];
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        sources[i] = source_of_file(frame.packed);
        sources[i].flags = THAW_READ_TO_END | THAW_START_EARLY;
        assert_ok(thaw_reader_open(fixture->client, &sources[i], NULL, &readers[i]));
    }
    while (status_number(fixture->client, "streams") == 0)
        usleep(1000);
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        if (i % 4 != 3) /* some are closed with their work in flight */
            assert_reads(readers[i], frame.plain, 0, frame.plain.size);
        assert_in_range(mapped_region_bytes(), 1, LARGEST_ORDINARY_MEMORY);
        thaw_reader_close(readers[i]);
        close(sources[i].fd);
    }
    frame_free(frame);
}

static void a_reader_outlives_its_daemon_and_its_dictionary(void **state)
{
    struct fixture *fixture = *state;
    struct sample bytes = sample_make(SAMPLE_TEXT, 100000, 5);
    struct frame frame = frame_make(SAMPLE_TEXT, 20 * MIB, (struct sample_format){ .dictionary = &bytes, .level = 1 });
    thaw_dictionary *dictionary;
    assert_ok(thaw_dictionary_load(fixture->client, bytes.data, bytes.size, &dictionary));
    struct tape tape = { frame.packed, .step = MIB };
    struct thaw_source source = source_of_tape(&tape, true);
    struct thaw_params params = { sizeof params, .dictionary = dictionary };
    thaw_reader *reader;
    assert_ok(thaw_reader_open(fixture->client, &source, &params, &reader));
    thaw_dictionary_unload(dictionary);
    for (size_t offset = 0; offset < frame.plain.size; offset += 5 * MIB) {
        assert_reads(reader, frame.plain, offset, 5 * MIB);
        kill_daemon(fixture);
        start_daemon(fixture, NULL);
    }
    thaw_reader_close(reader);
    free(bytes.data);
    frame_free(frame);
}

struct fatal_tape {
    struct tape tape;
    struct fixture *fixture;
    size_t kills_at;
};

static int read_fatal_tape(void *context, void *buffer, size_t room, size_t *size)
{
    struct fatal_tape *fatal = context;
    if (fatal->tape.at >= fatal->kills_at && fatal->fixture->daemon != 0)
        kill_daemon(fatal->fixture);
    return read_tape(&fatal->tape, buffer, room, size);
}

/* A new client has no memory yet, so the loss may first show when it shares some, with no feed in flight. */
static void a_loss_is_reported_alike_wherever_it_shows(void **state)
{
    struct fixture *fixture = *state;
    struct frame frame = frame_make(SAMPLE_TEXT, 8 * MIB, (struct sample_format){ .level = 1 });
    for (size_t round = 0; round < 8; round++) {
        thaw_client *client = connect_to(fixture->socket);
        assert_ok(thaw_set_recovery(client, round & 1));
        struct fatal_tape fatal = { { frame.packed, .step = 64 * KIB }, fixture, round / 4 * 64 * KIB };
        struct thaw_source source = source_of_tape(&fatal.tape, round & 2);
        source.read = read_fatal_tape;
        source.size = 64 * MIB; /* so that its rooms need regions of their own */
        assert_status(thaw_decode_file(client, &source, NULL, NULL, NULL), THAW_E_DISCONNECTED);
        assert_error_mentions(", at input offset ");
        thaw_disconnect(client);
        start_daemon(fixture, NULL);
    }
    frame_free(frame);
}

/* The client ends with one reader open, whose thread is waiting for the pipe. */
static void closing_waits_for_neither_a_pipe_nor_the_daemon(void **state)
{
    struct fixture *fixture = *state;
    struct frame frame = frame_make(SAMPLE_TEXT, 3 * MIB, (struct sample_format){ 0 });
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    thaw_client *client = connect_to(fixture->socket);
    struct thaw_source idle = { sizeof idle, THAW_READ_TO_END | THAW_START_EARLY, .fd = ends[0] };
    struct thaw_source file = source_of_file(frame.packed);
    thaw_reader *closed, *left_open, *busy;
    assert_ok(thaw_reader_open(client, &idle, NULL, &closed));
    assert_ok(thaw_reader_open(client, &idle, NULL, &left_open));
    assert_ok(thaw_reader_open(client, &file, NULL, &busy));
    assert_reads(busy, frame.plain, 0, MIB);
    pause_daemon(fixture);
    thaw_reader_close(closed);
    thaw_reader_close(busy);
    kill(fixture->daemon, SIGCONT);
    thaw_disconnect(client);
    close(ends[0]);
    close(ends[1]);
    close(file.fd);
    frame_free(frame);
}

static void a_child_cannot_use_its_parents_reader(void **state)
{
#ifdef __SANITIZE_THREAD__
    skip(); /* it lets no child start threads */
#endif

    const struct fixture *fixture = *state;
    struct frame frame = frame_make(SAMPLE_TEXT, 4 * MIB, (struct sample_format){ 0 });
    struct thaw_source source = source_of_file(frame.packed);
    thaw_reader *reader;
    assert_ok(thaw_reader_open(fixture->client, &source, NULL, &reader));
    assert_reads(reader, frame.plain, 0, MIB);
    pid_t child = fork_child();
    if (child == 0) {
        CHILD_CHECK(thaw_reader_next(reader, 1, &(const void *){ NULL }, &(size_t){ 0 }) == THAW_E_DISCONNECTED);
        thaw_reader_close(reader);
        CHILD_CHECK(thaw_decode_file(fixture->client, &source, NULL, NULL, NULL) == THAW_OK);
        _exit(0);
    }
    assert_child_succeeds(child);
    assert_reads(reader, frame.plain, MIB, 3 * MIB);
    thaw_reader_close(reader);
    close(source.fd);
    frame_free(frame);
}

/* A zstd frame that says it holds so many full blocks, each of which is two bytes of junk. */
static struct sample liar(uint32_t blocks)
{
    struct sample frame = { 0 };
    const uint64_t claim = blocks * 128 * KIB;
    sample_append(&frame, "\x28\xb5\x2f\xfd\xc0\x38", 6);
    sample_append(&frame, &claim, sizeof claim);
    for (uint32_t i = 1; i <= blocks; i++)
        sample_append(&frame, i < blocks ? "\x14\0\0\xff\xff" : "\x15\0\0\xff\xff", 5);
    return frame;
}

static void liars_fail_alone_and_take_little_memory(void **state)
{
    const struct fixture *fixture = *state;
    struct frame honest[] = { frame_make(SAMPLE_TEXT, 70001, (struct sample_format){ 0 }),
                              frame_make(SAMPLE_RUNS, 200000, (struct sample_format){ .no_content_size = true }),
                              frame_make(SAMPLE_TEXT, 0, (struct sample_format){ 0 }) };
    struct sample liars[] = { liar(100), liar(8000) };
    struct thaw_input inputs[100];
    struct thaw_result results[COUNT_OF(inputs)] = { { .struct_size = sizeof *results } };
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        struct sample packed = i % 5 < 3 ? honest[i % 5].packed : liars[i % 5 - 3];
        inputs[i] = (struct thaw_input){ sizeof *inputs, 0, packed.data, packed.size, SIZE_MAX, &fixture->params };
    }
    void *memory;
    const size_t before = mapped_region_bytes();
    assert_ok(thaw_decode_many(fixture->client, inputs, COUNT_OF(inputs), results, NULL, &memory));
    assert_true(mapped_region_bytes() <= before + LARGEST_ORDINARY_MEMORY);
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        assert_true(i % 5 < 3 ? result_matches(&results[i], &honest[i % 5]) : results[i].status >= THAW_E_CORRUPT);
    thaw_free(fixture->client, memory);
    for (size_t i = 0; i < COUNT_OF(honest); i++)
        frame_free(honest[i]);
    free(liars[0].data);
    free(liars[1].data);
}

static void true_claims_far_past_an_ordinary_ratio_are_decoded(void **state)
{
    const struct fixture *fixture = *state;
    struct frame large = { .plain = { calloc(1, 40 * MIB), 40 * MIB } }, small = { .plain = { large.plain.data, MIB } };
    large.packed = sample_compress(large.plain, (struct sample_format){ 0 });
    small.packed = sample_compress(small.plain, (struct sample_format){ 0 });
    struct thaw_input inputs[100];
    struct thaw_result results[COUNT_OF(inputs)] = { { .struct_size = sizeof *results } };
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        const struct frame *frame = i % 50 == 0 ? &large : &small;
        inputs[i] = (struct thaw_input){ sizeof *inputs, 0, frame->packed.data, frame->packed.size, SIZE_MAX, NULL };
    }
    void *memory;
    assert_ok(thaw_decode_many(fixture->client, inputs, COUNT_OF(inputs), results, NULL, &memory));
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        assert_true(result_matches(&results[i], i % 50 == 0 ? &large : &small));
    thaw_free(fixture->client, memory);
    free(small.packed.data);
    frame_free(large);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest on_each_engine[] = {
        cmocka_unit_test(a_descriptor_goes_to_a_function_memory_or_a_descriptor),
        cmocka_unit_test(a_function_may_give_any_amount_or_fail),
        cmocka_unit_test(a_fault_names_the_file_and_the_offset),
        cmocka_unit_test(a_reader_seeks_both_ways),
        cmocka_unit_test(liars_fail_alone_and_take_little_memory),
    };
    const struct CMUnitTest on_cpu[] = {
        CPU_TEST(readers_that_start_early_share_one_budget),
        CPU_TEST(a_reader_outlives_its_daemon_and_its_dictionary),
        CPU_TEST(a_loss_is_reported_alike_wherever_it_shows),
        CPU_TEST(closing_waits_for_neither_a_pipe_nor_the_daemon),
        CPU_TEST(a_child_cannot_use_its_parents_reader),
        CPU_TEST(true_claims_far_past_an_ordinary_ratio_are_decoded),
    };
    int failures = cmocka_run_group_tests(on_cpu, NULL, NULL);
    return run_on_engines(on_each_engine, COUNT_OF(on_each_engine), argc > 1 ? argv[1] : NULL) || failures != 0;
}
