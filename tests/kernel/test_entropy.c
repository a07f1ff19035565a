/* The literals and sequences kernels, against what the frames were built from. */
#include "cl/common/binding.h"
#include "cl/lz/records.h"
#include "cl/zstd/tables.h"
#include "tests/support/check.h"
#include "tests/support/device_rig.h"

enum {
    EVERY_COUNT_UP_TO = 210,
    FEWEST_FOR_FOUR_STREAMS = 6
};

/* Each frame is one block of literals, and its seed is its index. */
static void check_literals(struct rig *rig, struct built_frame *frames, uint32_t count)
{
    rig_begin(rig, EXECUTION_WALK);
    for (uint32_t i = 0; i < count; i++)
        rig_add(rig, frames[i].bytes, frames[i].plain.size);
    rig_seal(rig);
    const struct zstd_literals_section *sections = rig_buffer(rig, "literals sections")->table;
    for (enum literal_store store = LITERAL_STORE_PACKED; store <= LITERAL_STORE_CACHED; store++) {
        assert_true(executor_set_literal_store(rig->executor, store));
        rig_run_through(rig, KERNEL_ZSTD_LITERALS);
        uint8_t *literals = rig_read(rig, rig_buffer(rig, "literals"));
        uint32_t *verdicts = rig_read(rig, rig_buffer(rig, "literals verdicts"));
        for (uint32_t i = 0; i < count; i++) {
            assert_same_bytes(literals + sections[i].out, frames[i].plain.data, frames[i].plain.size, i);
            assert_int_equal(verdict_status(verdicts[i], rig->executor->generation), THAW_OK);
        }
        free(literals);
        free(verdicts);
    }
    for (uint32_t i = 0; i < count; i++)
        built_frame_free(&frames[i]);
}

static struct built_frame frame_of_literals(uint32_t count, struct literals_coding coding)
{
    struct block block = { .literals = sample_make(SAMPLE_RANDOM, count, coding.seed), .coding = coding };
    uint32_t alphabet = 2 + sample_random(&coding.seed) % 127, first = coding.coded_weights ? count % 128 : 0;
    for (uint32_t i = 0; i < count; i++)
        block.literals.data[i] = (uint8_t)(first + block.literals.data[i] % alphabet);
    struct built_frame frame = frame_begin((struct frame_header){ 0 });
    frame_add_block(&frame, &block);
    frame_end_valid(&frame);
    block_free(&block);
    return frame;
}

static void literals_of_every_small_count(void **state)
{
    for (unsigned variant = 0; variant < 4; variant++) {
        struct built_frame frames[EVERY_COUNT_UP_TO];
        unsigned streams = variant % 2 ? 4 : 1;
        uint32_t made = 0;
        for (uint32_t count = streams == 4 ? FEWEST_FOR_FOUR_STREAMS : 1; count <= EVERY_COUNT_UP_TO; count++, made++)
            frames[made] = frame_of_literals(count, (struct literals_coding){ streams, variant / 2, made });
        check_literals(*state, frames, made);
    }
}

static void literals_of_unequal_sizes_in_one_group(void **state)
{
    static const uint32_t counts[] = { 80000, 6, 511, 512, 513, 1023, 1024, 7, 16383, 16384, 65537 };
    struct built_frame frames[COUNT_OF(counts)];
    for (uint32_t i = 0; i < COUNT_OF(counts); i++)
        frames[i] = frame_of_literals(counts[i], (struct literals_coding){ 4, i % 2, i });
    check_literals(*state, frames, COUNT_OF(counts));
}

/* As cl/lz/sequence.h describes them: an offset may be one that the block inherits, less something. */
static uint32_t absolute(uint32_t offset, const uint32_t *inherited)
{
    return offset >= 0xFFFC0000u ? inherited[offset >> 16 & 3] - (~offset & 0xFFFF) : offset;
}

static void check_records(const struct block *block, const uint32_t *inherited, const uint64_t *records, bool wide,
                          const struct zstd_sequences_result *result, uint64_t seed)
{
    uint32_t repeats[3] = { inherited[0], inherited[1], inherited[2] }, end = 0, literals_end = 0;
    const uint32_t *whole_offsets = (const uint32_t *)(records + block->sequence_count);
    for (uint32_t n = 0; n < block->sequence_count; n++) {
        struct sequence sequence = block->sequences[n];
        literals_end += sequence.literals;
        end += sequence.literals + sequence.match;
        uint32_t distance = resolve_offset(repeats, sequence), mask = (1u << LZ_SPAN_BITS) - 1;
        uint32_t got_end = (records[n] & mask) + 1, got_literals = records[n] >> LZ_SPAN_BITS & mask;
        uint32_t got = absolute(wide ? whole_offsets[n] : (uint32_t)((int64_t)records[n] >> 34), inherited);
        if (got_end != end || got_literals != literals_end || got != distance)
            fail_msg("seed %llu: sequence %u is (%u, %u, %u), not (%u, %u, %u)", (unsigned long long)seed, n, got_end,
                     got_literals, got, end, literals_end, distance);
    }
    assert_int_equal(result->matched, end - literals_end);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(absolute(result->repeats[i], inherited), repeats[i]);
}

static void check_sequences(struct rig *rig, struct sample input, struct block *blocks, uint32_t count, bool wide)
{
    rig_begin(rig, EXECUTION_WALK);
    rig_add(rig, input, 32 * MIB);
    rig_seal(rig);
    rig_run_through(rig, KERNEL_ZSTD_SEQUENCES);
    const struct zstd_sequences_section *sections = rig_buffer(rig, "sequences sections")->table;
    uint64_t *records = rig_read(rig, rig_buffer(rig, "sequences"));
    struct zstd_sequences_result *results = rig_read(rig, rig_buffer(rig, "sequences results"));
    uint32_t repeats[3] = ZSTD_INITIAL_REPEATS;
    for (uint32_t i = 0; i < count; i++) {
        assert_int_equal(sections[i].wide, wide);
        assert_int_equal(verdict_status(results[i].verdict, rig->executor->generation), THAW_OK);
        check_records(&blocks[i], repeats, records + sections[i].out / sizeof *records, wide, &results[i], i);
        for (uint32_t n = 0; n < blocks[i].sequence_count; n++)
            resolve_offset(repeats, blocks[i].sequences[n]);
        block_free(&blocks[i]);
    }
    free(records);
    free(results);
}

static void sequences_of_every_small_count_and_some_large(void **state)
{
    static const uint32_t large[] = { 127, 128, 129, 1000, 12000 };
    enum {
        SMALL = 70,
        BLOCKS = SMALL + COUNT_OF(large)
    };
    for (unsigned wide = 0; wide < 2; wide++) {
        struct block blocks[BLOCKS];
        struct built_frame frame = frame_begin((struct frame_header){ .window_log = wide ? 30 : 24 });
        for (uint32_t i = 0; i < BLOCKS; i++) {
            blocks[i] = block_at_random(&frame, i < SMALL ? i + 1 : large[i - SMALL], &(uint64_t){ i });
            frame_add_block(&frame, &blocks[i]);
        }
        frame_end_valid(&frame);
        check_sequences(*state, frame.bytes, blocks, BLOCKS, wide);
        built_frame_free(&frame);
    }
}

static struct block block_of(uint32_t count, struct sequence first, struct sequence rest)
{
    struct block block = { .sequences = zeroed(count, sizeof first), .sequence_count = count };
    for (uint32_t n = 0; n < count; n++)
        block.sequences[n] = n ? rest : first;
    block.literals = sample_make(SAMPLE_RANDOM, first.literals + (count - 1) * rest.literals, count);
    return block;
}

/* This kernel does not check offsets, so the frame need not hold the bytes that they reach. */
static void sequences_at_the_limits_of_each_field(void **state)
{
    for (unsigned wide = 0; wide < 2; wide++) {
        uint32_t far = NEW_OFFSET(wide ? 2 * GIB : 256 * MIB);
        struct sequence one_less = { 0, 3, 3 }, near = { 1, 4, NEW_OFFSET(9) };
        struct block blocks[] = {
            block_of(9, (struct sequence){ 65536, 32771, far }, near),
            block_of(LARGEST_BLOCK / 3, one_less, one_less),
            block_of(9, (struct sequence){ 32768, 65539, far }, near),
            block_of(1, (struct sequence){ 0, LARGEST_BLOCK, 1 }, near),
            block_of(1, (struct sequence){ LARGEST_BLOCK - 32, 32, 2 }, near),
        };
        struct built_frame frame = frame_begin((struct frame_header){ .window_log = wide ? 31 : 28 });
        blocks[0].sequences[8].offset = far;
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            frame_add_block(&frame, &blocks[i]);
        frame_end(&frame);
        check_sequences(*state, frame.bytes, blocks, COUNT_OF(blocks), wide);
        built_frame_free(&frame);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(literals_of_every_small_count),
        cmocka_unit_test(literals_of_unequal_sizes_in_one_group),
        cmocka_unit_test(sequences_of_every_small_count_and_some_large),
        cmocka_unit_test(sequences_at_the_limits_of_each_field),
    };
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
