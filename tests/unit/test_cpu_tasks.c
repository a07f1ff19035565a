/* The CPU engine leaves the independent pieces of an input to tasks, which any thread may decode in any order. */
#include "daemon/cpu/workspace.h"
#include "lib/base/bytes.h"
#include "tests/support/check.h"
#include "tests/support/deflate_streams.h"
#include "tests/support/token_streams.h"

#define PLAIN_SIZE (4 * MIB)
#define PIECE (64 * KIB)

static struct {
    struct sample plain, input;
    uint8_t output[PLAIN_SIZE];
    enum thaw_format format;
    struct request request;
    struct feed feed;
    struct item item;
    struct workspace workspaces[2];
    uint64_t task_count, task_output;
} world;

static int set_up(void **state)
{
    (void)state;
    memset(&world, 0, sizeof world);
    world.plain = sample_make(SAMPLE_TEXT, PLAIN_SIZE, 1);
    world.request.client = 1;
    world.workspaces[0] = world.workspaces[1] = (struct workspace){ .budget = MIB, .may_split = true };
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    if (world.item.state)
        state_release(world.item.state);
    for (size_t i = 0; i < COUNT_OF(world.workspaces); i++)
        workspace_free_spares(&world.workspaces[i], 0);
    free(world.plain.data);
    free(world.input.data);
    return 0;
}

static void run_backwards(struct share tasks)
{
    for (uint32_t i = tasks.count; i-- > 0;) {
        tasks.items[i].whole = &world.item;
        while (!workspace_decode(&world.workspaces[i % 2], &tasks.items[i]).is_done)
            continue;
        world.task_output += tasks.items[i].size;
    }
    world.task_count += tasks.count;
}

static void decode(struct feed *feed, uint64_t room)
{
    memset(world.output, 0, sizeof world.output);
    world.task_count = world.task_output = 0;
    world.item = (struct item){ .request = &world.request,
                                .input = world.input.data,
                                .input_size = world.input.size,
                                .output = world.output,
                                .room = room,
                                .feed = feed,
                                .format = world.format,
                                .max_window = MAX_WINDOW };
    for (struct turn_result result = { 0 }; !result.is_done; run_backwards(result.tasks))
        result = workspace_decode(world.workspaces, &world.item);
    assert_int_equal(world.item.status, THAW_OK);
    assert_same_bytes(world.output, world.plain.data, world.item.size, 0);
}

/* A feed ends where its next piece would not fit. */
static void expect_tasks(void)
{
    decode(NULL, PLAIN_SIZE);
    assert_int_equal(world.item.size, PLAIN_SIZE);
    assert_int_equal(world.task_output, PLAIN_SIZE);
    assert_int_equal(world.task_count, PLAIN_SIZE / (2 * PIECE));

    decode(&world.feed, MIB + PIECE / 2);
    assert_int_equal(world.item.size, MIB);
    assert_int_equal(world.item.room_wanted, 1);
    assert_int_equal(world.task_output, MIB);
    assert_int_equal(world.task_count, MIB / (2 * PIECE));
}

static void expect_no_tasks(void)
{
    decode(NULL, PLAIN_SIZE);
    assert_int_equal(world.item.size, PLAIN_SIZE);
    assert_int_equal(world.task_count, 0);
}

static void zstd_frames_are_tasks(void **state)
{
    (void)state;
    for (size_t at = 0; at < PLAIN_SIZE; at += PIECE) {
        struct sample frame = sample_compress((struct sample){ world.plain.data + at, PIECE },
                                              (struct sample_format){ .checksum = true });
        sample_append(&world.input, frame.data, frame.size);
        free(frame.data);
    }
    expect_tasks();
}

static void bgzf_members_are_tasks(void **state)
{
    (void)state;
    world.input = bgzf_compress(world.plain, PIECE);
    decode(NULL, PLAIN_SIZE);
    assert_int_equal(world.task_output, PLAIN_SIZE);
    assert_int_equal(world.item.frames, PLAIN_SIZE / PIECE + 1);
    assert_in_range(world.task_count, PLAIN_SIZE / (2 * PIECE), PLAIN_SIZE / PIECE);
}

static void independent_lz4_blocks_are_tasks(void **state)
{
    (void)state;
    world.input = token_compress(
        world.plain,
        (struct token_coding){ THAW_FORMAT_LZ4, .flags = LZ4_INDEPENDENT | LZ4_WITH_CHECKSUM | LZ4_WITH_SIZE });
    expect_tasks();
}

static void snappy_chunks_are_tasks(void **state)
{
    (void)state;
    world.input = token_compress(world.plain, (struct token_coding){ .format = THAW_FORMAT_SNAPPY_FRAMED });
    expect_tasks();
}

static void put_big_endian(uint64_t value)
{
    put_number(&world.input, __builtin_bswap32((uint32_t)value), sizeof(uint32_t));
}

/* Each block has its length before it, and perhaps its content's size before that. */
static void put_blocks(enum thaw_format codec, bool with_sizes)
{
    for (size_t at = 0; at < PLAIN_SIZE; at += PIECE) {
        struct sample block =
            token_compress((struct sample){ world.plain.data + at, PIECE }, (struct token_coding){ .format = codec });
        if (with_sizes)
            put_big_endian(PIECE);
        put_big_endian(block.size);
        sample_append(&world.input, block.data, block.size);
        free(block.data);
    }
}

static void snappy_java_blocks_are_tasks(void **state)
{
    (void)state;
    sample_append(&world.input, "\x82SNAPPY\0\0\0\0\1\0\0\0\1", 16);
    put_blocks(THAW_FORMAT_SNAPPY, false);
    expect_tasks();
}

static void hadoop_frames_are_tasks(void **state)
{
    (void)state;
    world.format = THAW_FORMAT_HADOOP_LZ4;
    put_blocks(THAW_FORMAT_LZ4_BLOCK, true);
    expect_tasks();
}

static void the_blocks_of_a_long_hadoop_frame_are_tasks(void **state)
{
    (void)state;
    world.format = THAW_FORMAT_HADOOP_LZ4;
    put_big_endian(PLAIN_SIZE);
    put_blocks(THAW_FORMAT_LZ4_BLOCK, false);
    decode(NULL, PLAIN_SIZE);
    assert_int_equal(world.item.size, PLAIN_SIZE);
    assert_in_range(world.task_output, PLAIN_SIZE / 4 * 3, PLAIN_SIZE);
}

static void linked_lz4_blocks_are_not(void **state)
{
    (void)state;
    world.input = token_compress(world.plain, (struct token_coding){ .format = THAW_FORMAT_LZ4 });
    expect_no_tasks();
}

static void one_zstd_frame_is_not(void **state)
{
    (void)state;
    world.input = sample_compress(world.plain, (struct sample_format){ 0 });
    expect_no_tasks();
}

/* Every twentieth member is wrong about its size, so no round of tasks gets far. */
static void false_sizes_cost_at_most_one_more_decoding(void **state)
{
    (void)state;
    world.input = bgzf_compress(world.plain, PIECE / 4);
    for (size_t at = 0, number = 0; at < world.input.size; number++) {
        uint8_t *field = world.input.data + at + BGZF_SIZE_AT;
        at += read_le(field, 2) + 1;
        *field ^= number % 20 == 19;
    }
    decode(NULL, PLAIN_SIZE);
    assert_int_equal(world.item.size, PLAIN_SIZE);
    assert_in_range(world.task_output, 1, PLAIN_SIZE);
}

static void a_decoder_serves_only_its_client(void **state)
{
    (void)state;
    const struct workspace *workspace = world.workspaces;
    world.input = sample_compress((struct sample){ world.plain.data, KIB }, (struct sample_format){ 0 });
    for (unsigned turn = 0; turn < 6; turn++) {
        world.request.client = 1 + turn % 3;
        decode(NULL, KIB);
        assert_int_equal(workspace->spare_count, min_u64(turn + 1, 3));
    }
    workspace_free_spares(world.workspaces, 2);
    assert_int_equal(workspace->spare_count, 2);
    for (; world.request.client < 1000; world.request.client++)
        decode(NULL, KIB);
    assert_int_equal(workspace->spare_count, MOST_SPARES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(zstd_frames_are_tasks, set_up, tear_down),
        cmocka_unit_test_setup_teardown(bgzf_members_are_tasks, set_up, tear_down),
        cmocka_unit_test_setup_teardown(independent_lz4_blocks_are_tasks, set_up, tear_down),
        cmocka_unit_test_setup_teardown(snappy_chunks_are_tasks, set_up, tear_down),
        cmocka_unit_test_setup_teardown(snappy_java_blocks_are_tasks, set_up, tear_down),
        cmocka_unit_test_setup_teardown(hadoop_frames_are_tasks, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_blocks_of_a_long_hadoop_frame_are_tasks, set_up, tear_down),
        cmocka_unit_test_setup_teardown(linked_lz4_blocks_are_not, set_up, tear_down),
        cmocka_unit_test_setup_teardown(one_zstd_frame_is_not, set_up, tear_down),
        cmocka_unit_test_setup_teardown(false_sizes_cost_at_most_one_more_decoding, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_decoder_serves_only_its_client, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
