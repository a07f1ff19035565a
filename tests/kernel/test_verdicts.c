/* A frame succeeds only if every stage has done its part, and its checksum is right. */
#include "cl/lz/records.h"
#include "tests/support/check.h"
#include "tests/support/device_rig.h"

enum {
    ALIGNMENTS = 8,
    EVERY_LENGTH_UP_TO = 100
};

static struct built_frame raw_frame(uint32_t size, bool checksum, uint64_t seed)
{
    struct built_frame frame = frame_begin((struct frame_header){ .checksum = checksum });
    frame_add_random(&frame, size, seed);
    frame_end_valid(&frame);
    return frame;
}

/* A frame without a checksum goes before each, and moves it to the alignment. */
static void check_checksums(struct rig *rig, const uint32_t *sizes, uint32_t size_count, bool wrong)
{
    uint32_t count = 2 * ALIGNMENTS * size_count, position = 0;
    struct built_frame *frames = zeroed(count, sizeof *frames);
    rig_begin(rig, EXECUTION_WALK);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t size = i % 2 ? sizes[i / 2 / ALIGNMENTS] : (i / 2 - position) % ALIGNMENTS;
        frames[i] = raw_frame(size, i % 2, i);
        if (wrong && i % 2)
            frames[i].bytes.data[frames[i].bytes.size - 1 - i / 2 % 4] ^= 1 << i / 8 % 8;
        assert_null(rig_add(rig, frames[i].bytes, size)->carry); /* so the host does not hash it */
        position += size;
    }
    rig_seal(rig);
    rig_run_through(rig, KERNEL_NONE);
    for (uint32_t i = 0; i < count; i++) {
        struct slice *slice = &rig->batch->slices.at[i];
        rig_settle(rig, slice);
        if (i % 2)
            assert_int_equal(slice->out % ALIGNMENTS, i / 2 % ALIGNMENTS);
        if (slice->status != (wrong && i % 2 ? THAW_E_CHECKSUM : THAW_OK))
            fail_msg("seed %u: status %d for %zu bytes at %u", i, slice->status, frames[i].plain.size, slice->out);
        built_frame_free(&frames[i]);
    }
    free(frames);
}

static void checksums_at_every_length_and_alignment(void **state)
{
    uint32_t sizes[EVERY_LENGTH_UP_TO + 6] = { 511, 512, 513, 1055, 70001 };
    for (uint32_t length = 0; length <= EVERY_LENGTH_UP_TO; length++)
        sizes[5 + length] = length;
    check_checksums(*state, sizes, COUNT_OF(sizes), false);
    check_checksums(*state, sizes, COUNT_OF(sizes), true);
}

/* Bit n of `skipped` leaves dispatch n out. The arena holds whatever the last run left. */
static enum thaw_status run_without(struct rig *rig, uint32_t skipped)
{
    struct slice slice = *rig->batch->slices.at;
    rig_upload(rig);
    for (uint32_t i = 0; i < rig->batch->binding.dispatches.count; i++)
        if (!(skipped >> i & 1))
            rig_dispatch(rig, i, i + 1);
    rig_settle(rig, &slice);
    return slice.status;
}

static uint32_t dispatches_of(const struct rig *rig, enum kernel_id kernel)
{
    uint32_t bits = 0;
    for (uint32_t i = 0; i < rig->batch->binding.dispatches.count; i++)
        bits |= (uint32_t)(rig->batch->binding.dispatches.at[i].kernel == kernel) << i;
    return bits;
}

static void assert_needed(struct rig *rig, enum kernel_id kernel)
{
    uint32_t skipped = dispatches_of(rig, kernel);
    assert_int_not_equal(skipped, 0);
    assert_int_equal(run_without(rig, 0), THAW_OK);
    enum thaw_status over_success = run_without(rig, skipped);
    rig_spoil_arena(rig);
    enum thaw_status over_filler = run_without(rig, skipped);
    if (over_success != THAW_E_DEVICE || over_filler != THAW_E_DEVICE)
        fail_msg("without %s: status %d after a success, and %d on a spoilt arena", kernel_name(kernel), over_success,
                 over_filler);
}

/* One round of the chase may well finish a frame, so leaving out the other need not fail. It must not lie. */
static void assert_no_false_success(struct rig *rig, uint32_t dispatch, struct sample plain)
{
    rig_spoil_arena(rig);
    enum thaw_status status = run_without(rig, 1u << dispatch);
    uint8_t *output = rig_read(rig, rig_buffer(rig, "output"));
    if (status == THAW_OK)
        assert_same_bytes(output, plain.data, plain.size, dispatch);
    else
        assert_int_equal(status, THAW_E_DEVICE);
    free(output);
}

/* There is no checksum to give the loss away. */
static void a_batch_fails_without_any_one_of_its_kernels(void **state)
{
    struct rig *rig = *state;
    struct sample plain = sample_make(SAMPLE_TEXT, 150000, 1);
    struct sample frame = sample_compress(plain, (struct sample_format){ 0 });
    for (enum execution_path path = EXECUTION_WALK; path <= EXECUTION_CHASE; path++) {
        rig_begin(rig, path);
        rig_add(rig, frame, plain.size);
        rig_seal(rig);
        const struct binding *binding = &rig->batch->binding;
        assert_in_range(binding->dispatches.count, 5, 31);
        for (uint32_t i = 0; i < binding->dispatches.count; i++) {
            assert_needed(rig, binding->dispatches.at[i].kernel);
            assert_no_false_success(rig, i, plain);
        }
    }
    free(plain.data);
    free(frame.data);
}

/* Or the next slice would copy from pages that still hold some other frame's bytes. */
static void a_slice_fails_if_its_history_was_not_kept(void **state)
{
    struct rig *rig = *state;
    struct sample plain = sample_make(SAMPLE_TEXT, 300000, 1);
    struct sample frame = sample_compress(plain, (struct sample_format){ 0 });
    for (enum execution_path path = EXECUTION_WALK; path <= EXECUTION_CHASE; path++) {
        rig_begin(rig, path);
        rig->batch->budget.limit.output = 64 * KIB;
        assert_false(rig_add(rig, frame, plain.size)->last);
        rig_seal(rig);
        assert_needed(rig, KERNEL_LZ_KEEP_HISTORY);
    }
    free(plain.data);
    free(frame.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(checksums_at_every_length_and_alignment),
        cmocka_unit_test(a_batch_fails_without_any_one_of_its_kernels),
        cmocka_unit_test(a_slice_fails_if_its_history_was_not_kept),
    };
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
