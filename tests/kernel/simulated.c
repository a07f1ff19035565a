/* simulated FOLDER: work small enough for Oclgrind to watch. Each format's smallest frames are decoded whole and in
 * feeds; OpenZL's are those that small_openzl_frames.py has put in the folder. Intact inputs have to launch every
 * kernel, and so have damaged ones.
 *
 * THAW_TEST_MUTATIONS is the number of damaged copies of each, THAW_TEST_SEED picks others, and THAW_TEST_FORMAT keeps
 * to one format. */
#include "daemon/cpu/filters.h"
#include "tests/kernel/simulator.h"
#include "tests/support/check.h"
#include "tests/support/deflate_streams.h"
#include "tests/support/device_rig.h"
#include "tests/support/mutants.h"

#include <blosc.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>

#define FILE_ROOM (16 * KIB)
#define SPARE_ROOM 300 /* for a damaged frame to grow into */
#define FEED_ROOM (256 * KIB)
#define FEED_BYTES 300
#define SECTION_SIZE 128
#define EVEN_LITERALS 700
#define FED_ORIGINAL 27

static const unsigned originals[] = { 1, 4, 5, 6, 21, 33 };
static const char *folder;

struct simulation {
    struct rig *rig; /* for its device and its items */
    struct pipeline pipeline;
    enum execution_path path;
    bool is_alone;    /* each item gets a batch, so that nothing initialised follows its input */
    uint32_t mutants; /* of each input; with none, the input itself is decoded */
    uint64_t seed;
    bool is_done[RIG_ITEMS];
    bool has_copied;
};

/* No frame leads to the engine's own copy, since OpenZL's planner joins stored outputs itself. */
static void add_stored_output(struct plan *plan)
{
    static const uint8_t bytes[100];
    struct buffer whole = { .name = "stored", .kind = BUFFER_STORED, .shape = shape_of_bytes(sizeof bytes) };
    whole.table = bytes;
    plan_deliver(plan, plan_add_buffer(plan, (struct buffer){ .name = "unaligned",
                                                              .kind = BUFFER_ALIAS,
                                                              .shape = shape_of_bytes(sizeof bytes - 3),
                                                              .parent = plan_add_buffer(plan, whole),
                                                              .offset_in_parent = 3 }));
}

static bool run_batch(struct simulation *simulation)
{
    struct pipeline *pipeline = &simulation->pipeline;
    struct rig *rig = simulation->rig;
    struct service_settings settings = { .execution = simulation->path, .section_size = SECTION_SIZE };
    batch_begin(pipeline->batch, &settings, 64 * MIB);
    for (uint32_t i = 0; i < rig->item_count; i++)
        if (!simulation->is_done[i] && (!pipeline_add(pipeline, &rig->items[i]) || simulation->is_alone))
            break;
    if (pipeline->batch->slices.count == 0)
        return false;
    if (!simulation->has_copied)
        add_stored_output(&pipeline->batch->plan);
    simulation->has_copied = true;
    simulator_run_batch();
    for (uint32_t i = 0, landed = 0; i < pipeline->batch->slices.count; i++) {
        const struct slice *slice = &pipeline->batch->slices.at[i];
        if (slice->carry)
            slice_complete(&pipeline->delivered.at[landed++]);
        else
            slice_add_to_item(slice);
        simulation->is_done[slice->item - rig->items] = slice->last && !slice->item->guessed_wrong;
        if (slice->last && slice->item->guessed_wrong)
            item_rewind(slice->item);
    }
    return true;
}

static struct item *add_item(struct simulation *simulation, struct sample input, struct item like)
{
    struct rig *rig = simulation->rig;
    assert_in_range(rig->item_count, 0, RIG_ITEMS - 1);
    simulation->is_done[rig->item_count] = false;
    like.request = &rig->request;
    like.input = input.data;
    like.input_size = input.size;
    like.output = zeroed(like.room, 1);
    like.max_window = MAX_WINDOW;
    rig->items[rig->item_count] = like;
    return &rig->items[rig->item_count++];
}

static struct sample copy_of(const uint8_t *bytes, size_t size)
{
    struct sample copy = { 0 };
    sample_append(&copy, bytes, size);
    return copy;
}

/* Every other mutant skips its checksums, so that it can be delivered. */
static void add_frame(struct simulation *simulation, struct sample frame, struct item like)
{
    if (simulation->mutants == 0)
        add_item(simulation, copy_of(frame.data, frame.size), like);
    for (uint32_t i = 0; i < simulation->mutants; i++) {
        struct sample copy = copy_of(frame.data, frame.size);
        mutate(&copy, simulation->seed++);
        add_item(simulation, copy, like)->flags = i % 2 ? THAW_NO_CHECK : 0;
    }
}

/* Gives the number that were refused. */
static uint32_t run_items(struct simulation *simulation, const char *what)
{
    uint32_t refused = 0;
    while (run_batch(simulation))
        continue;
    for (uint32_t i = 0; i < simulation->rig->item_count; i++) {
        enum thaw_status status = simulation->rig->items[i].status;
        bool blames_input = status == THAW_E_NO_ROOM || status >= THAW_E_CORRUPT;
        if (status != THAW_OK && !(simulation->mutants > 0 && blames_input))
            fail_msg("%s: input %u got status %d", what, i, status);
        refused += status != THAW_OK;
    }
    return refused;
}

static void run_and_report(struct simulation *simulation, const char *what)
{
    uint32_t refused = run_items(simulation, what);
    print_message("%s: %u inputs, %u refused\n", what, simulation->rig->item_count, refused);
}

static void drop_items(struct rig *rig)
{
    while (rig->item_count > 0) {
        struct item *item = &rig->items[--rig->item_count];
        if (item->state)
            state_release(item->state);
        free((void *)item->input);
        free(item->output);
        free(item->outputs);
    }
}

/* The result lasts until the next call. */
static struct sample reference_of(const struct subject *subject, struct sample frame, const struct sample *dictionary)
{
    static uint8_t bytes[MUTANT_ROOM];
    struct sample plain = { bytes, sizeof bytes };
    assert_true(subject->reference(subject->format, frame, dictionary, &plain));
    return plain;
}

static void run_frames(struct simulation *simulation, const struct subject *subject)
{
    struct sample words = sample_dictionary(KIB, 1);
    struct memory dictionary = { .base = words.data, .size = words.size };
    struct rig *rig = simulation->rig;
    for (size_t i = 0; i < COUNT_OF(originals); i++) {
        const struct sample *used = subject->takes_dictionaries && originals[i] % 5 == 0 ? &words : NULL;
        struct sample frame = subject->original(subject, originals[i], used);
        add_frame(simulation, frame,
                  (struct item){ .room = reference_of(subject, frame, used).size + SPARE_ROOM,
                                 .format = (uint8_t)subject->format,
                                 .dictionary = used ? &dictionary : NULL });
        free(frame.data);
    }
    run_and_report(simulation, subject->name);
    for (const struct item *item = rig->items; item < rig->items + rig->item_count && simulation->mutants == 0;
         item++) {
        struct sample input = { (uint8_t *)item->input, item->input_size };
        struct sample plain = reference_of(subject, input, item->dictionary ? &words : NULL);
        assert_int_equal(item->size, plain.size);
        assert_same_bytes(item->output, plain.data, plain.size, 0);
    }
    drop_items(rig);
    memory_release_attachments(&dictionary);
    free(words.data);
}

/* So that a history is kept and read. Gives what was decoded. */
static struct sample decode_feeds(struct simulation *simulation, const struct subject *subject, struct sample frame)
{
    struct sample decoded = { 0 };
    struct feed feed = { 0 };
    bool goes_on = true;
    for (size_t read = 0; goes_on;) {
        struct sample piece = copy_of(frame.data + read, min_u64(frame.size - read, FEED_BYTES));
        struct item *item = add_item(simulation, piece,
                                     (struct item){ .room = FEED_ROOM,
                                                    .format = (uint8_t)subject->format,
                                                    .feed = &feed,
                                                    .state = feed.state,
                                                    .more_input = read + piece.size < frame.size });
        goes_on = run_items(simulation, subject->name) == 0 && item->more_input;
        sample_append(&decoded, item->output, item->size);
        read += item->consumed;
        feed.state = item->state;
        item->state = goes_on ? NULL : item->state;
        drop_items(simulation->rig);
    }
    return decoded;
}

static void run_feeds(struct simulation *simulation, const struct subject *subject)
{
    struct sample frame = subject->original(subject, FED_ORIGINAL, NULL), plain = reference_of(subject, frame, NULL);
    if (simulation->mutants > 0)
        frame.data[frame.size - 1 - sample_random(&simulation->seed) % (frame.size / 4)] ^= 0x55;
    struct sample decoded = decode_feeds(simulation, subject, frame);
    if (simulation->mutants == 0) {
        assert_int_equal(decoded.size, plain.size);
        assert_same_bytes(decoded.data, plain.data, plain.size, 0);
    }
    free(decoded.data);
    free(frame.data);
}

static void run_files(struct simulation *simulation, const char *ending, uint32_t flags)
{
    static uint8_t bytes[FILE_ROOM];
    char pattern[PATH_MAX];
    glob_t paths;
    snprintf(pattern, sizeof pattern, "%s/*.%s", folder, ending);
    assert_int_equal(glob(pattern, 0, NULL, &paths), 0);
    for (uint32_t i = 0; i < paths.gl_pathc; i++) {
        FILE *file = fopen(paths.gl_pathv[i], "rbe");
        assert_non_null(file);
        add_item(simulation, copy_of(bytes, fread(bytes, 1, sizeof bytes, file)),
                 (struct item){ .room = FILE_ROOM, .flags = flags });
        fclose(file);
    }
    globfree(&paths);
    run_and_report(simulation, "openzl");
    drop_items(simulation->rig);
}

static void choose_way(struct simulation *simulation, enum execution_path path, bool is_alone)
{
    enum literal_store store = path == EXECUTION_WALK ? LITERAL_STORE_PACKED : LITERAL_STORE_CACHED;
    simulation->is_alone = is_alone;
    simulation->path = path;
    assert_true(executor_set_literal_store(simulation->pipeline.executor, store));
}

/* Checksums vouch for what the intact frames decode to. Damage seldom comes before a given kernel, so those frames also
 * go through with a fault from the start. */
static void run_openzl(struct simulation *simulation)
{
    choose_way(simulation, EXECUTION_WALK, false);
    if (simulation->mutants == 0) {
        run_files(simulation, "intact", 0);
        choose_way(simulation, EXECUTION_CHASE, true);
        run_files(simulation, "chased", 0);
        return;
    }
    run_files(simulation, "damaged", THAW_NO_CHECK);
    choose_way(simulation, EXECUTION_CHASE, true);
    simulator_plant_faults(true);
    run_files(simulation, "intact", 0);
    simulator_plant_faults(false);
}

static void run_even_codes(struct simulation *simulation)
{
    struct built_stream stream = stream_of_even_codes(EVEN_LITERALS);
    add_frame(simulation, stream.bytes,
              (struct item){ .room = EVEN_LITERALS + SPARE_ROOM, .format = THAW_FORMAT_DEFLATE });
    run_and_report(simulation, "deflate with even codes");
    drop_items(simulation->rig);
    built_stream_free(&stream);
}

/* One format for each kind of record is chased too. */
static void run_subject(struct simulation *simulation, const struct subject *subject)
{
    if (subject->format == THAW_FORMAT_ZSTD || subject->format == THAW_FORMAT_LZ4) {
        choose_way(simulation, EXECUTION_CHASE, false);
        run_frames(simulation, subject);
    }
    choose_way(simulation, EXECUTION_WALK, true);
    run_frames(simulation, subject);
    run_feeds(simulation, subject);
    if (subject->format == THAW_FORMAT_DEFLATE)
        run_even_codes(simulation);
}

static struct sample blosc_original(const struct subject *subject, unsigned index, const struct sample *dictionary)
{
    static const char *const codecs[] = { "lz4", "blosclz", "zstd", "blosclz" };
    (void)subject;
    (void)dictionary;
    struct sample plain = sample_make(SAMPLE_TEXT, 900 + 70 * index, index), chunk = { zeroed(MUTANT_ROOM, 1), 0 };
    blosc_set_splitmode(BLOSC_NEVER_SPLIT);
    chunk.size = (size_t)blosc_compress_ctx(9, (int)index % 3, index == 21 ? 1 : 2, plain.size, plain.data, chunk.data,
                                            MUTANT_ROOM, codecs[index % COUNT_OF(codecs)], 2048, 1);
    free(plain.data);
    return chunk;
}

static bool blosc_reference(enum thaw_format format, struct sample input, const struct sample *dictionary,
                            struct sample *plain)
{
    (void)format;
    (void)dictionary;
    int size = blosc_decompress_ctx(input.data, plain->data, plain->size, 1);
    plain->size = (size_t)size;
    return size >= 0;
}

static void append_checksum(struct sample *bytes, enum thaw_filter_kind kind)
{
    uint32_t checksum = filter_checksum(kind, bytes->data, bytes->size);
    sample_append(bytes, (const uint8_t *)&checksum, sizeof checksum);
}

/* Every filter, and rows of each unit's size, after a codec that is damaged in all but the first item. */
static void run_stages(struct simulation *simulation)
{
    enum {
        CHUNK = 2203,
        ROOM = 2 * KIB
    };
    static const int64_t rows[] = { 16, 1, 2, 4, 8 };
    struct thaw_wire_stage wire = { .chunk_size = CHUNK,
                                    .filter_count = 6,
                                    .filters_before_codec = 1,
                                    .axis_count = 2,
                                    .filters = { { .kind = THAW_FILTER_CRC32C },
                                                 { .kind = THAW_FILTER_FLETCHER32 },
                                                 { THAW_FILTER_UNSHUFFLE, .width = 3, .block_size = 1000 },
                                                 { THAW_FILTER_BIT_UNSHUFFLE, .width = 2 },
                                                 { THAW_FILTER_BYTE_SWAP, .width = 4 },
                                                 { THAW_FILTER_DELTA, .width = 1 } } };
    struct stage stages[COUNT_OF(rows)];
    struct item_stage own[COUNT_OF(rows)];
    uint8_t *arrays[COUNT_OF(rows)];
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct sample plain = sample_make(SAMPLE_TEXT, CHUNK, i);
        append_checksum(&plain, THAW_FILTER_FLETCHER32);
        struct sample frame = sample_compress(plain, (struct sample_format){ 0 });
        if (simulation->mutants > 0 && i > 0)
            frame.data[frame.size - 1 - sample_random(&simulation->seed) % (frame.size / 2)] ^= 0x55;
        append_checksum(&frame, THAW_FILTER_CRC32C);
        wire.element_size = (uint64_t)rows[i];
        wire.axes[0] = (struct thaw_wire_axis){ 9, -101, 2 * rows[i] };
        wire.axes[1] = (struct thaw_wire_axis){ 3, -17, 320 };
        stage_read(&stages[i], &wire);
        struct item *item = add_item(simulation, frame, (struct item){ .room = ROOM, .format = THAW_FORMAT_ZSTD });
        arrays[i] = item->output;
        assert_int_equal(stage_attach(item, &own[i], &stages[i],
                                      &(struct thaw_wire_placement){ .chunk_offset = CHUNK - (uint64_t)rows[i] }),
                         THAW_OK);
        free(plain.data);
    }
    choose_way(simulation, EXECUTION_WALK, false);
    run_and_report(simulation, "stage");
    drop_items(simulation->rig);
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        free(arrays[i]);
}

static bool is_wanted(const char *format)
{
    const char *only = getenv("THAW_TEST_FORMAT");
    return !only || strcmp(only, format) == 0;
}

static void simulate(struct rig *rig, uint32_t mutants)
{
    struct simulation simulation = { .rig = rig, .mutants = mutants, .seed = number_from("THAW_TEST_SEED", 0) << 32 };
    assert_true(pipeline_init(&simulation.pipeline, rig->device));
    simulator_attach(&simulation.pipeline);
    if (is_wanted("openzl"))
        run_openzl(&simulation);
    for (const struct subject *subject = subjects; subject->name; subject++)
        if (is_wanted(subject->name))
            run_subject(&simulation, subject);
    if (is_wanted("blosc"))
        run_subject(&simulation, &(struct subject){ "blosc", THAW_FORMAT_BLOSC, .original = blosc_original,
                                                    .reference = blosc_reference });
    if (is_wanted("stage"))
        run_stages(&simulation);
    unsigned idle = getenv("THAW_TEST_FORMAT") ? 0 : simulator_idle_kernels();
    simulator_detach();
    pipeline_destroy(&simulation.pipeline);
    assert_int_equal(idle, 0);
}

static void intact(void **state)
{
    simulate(*state, 0);
}

static void damaged(void **state)
{
    simulate(*state, (uint32_t)number_from("THAW_TEST_MUTATIONS", 2));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(intact), cmocka_unit_test(damaged) };
    folder = argc > 1 ? argv[1] : ".";
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
