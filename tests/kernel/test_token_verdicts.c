/* A frame of LZ4 or Snappy succeeds only if every stage has done its part. */
#include "tests/support/check.h"
#include "tests/support/device_rig.h"
#include "tests/support/token_streams.h"

/* The arena still holds the results of the run before, which succeeded. */
static void a_batch_fails_without_any_one_of_its_dispatches(void **state)
{
    struct rig *rig = *state;
    const struct token_coding codings[] = { { THAW_FORMAT_LZ4, .flags = LZ4_WITH_BLOCK_CHECKSUMS },
                                            { .format = THAW_FORMAT_SNAPPY_FRAMED } };
    struct sample plain = sample_make(SAMPLE_TEXT, 70000, 1);
    for (size_t i = 0; i < COUNT_OF(codings); i++) {
        struct sample frame = token_compress(plain, codings[i]);
        rig_begin(rig, EXECUTION_WALK);
        const struct slice planned = *rig_add(rig, frame, plain.size);
        rig_seal(rig);
        uint32_t count = rig->batch->binding.dispatches.count;
        assert_int_equal(count, 4);
        for (uint32_t run = 0; run < 2 * count; run++) {
            struct slice slice = planned;
            uint32_t skipped = run % 2 ? run / 2 : count;
            rig_upload(rig);
            for (uint32_t dispatch = 0; dispatch < count; dispatch++)
                if (dispatch != skipped)
                    rig_dispatch(rig, dispatch, dispatch + 1);
            rig_settle(rig, &slice);
            assert_int_equal(slice.status, skipped < count ? THAW_E_DEVICE : THAW_OK);
        }
        free(frame.data);
    }
    free(plain.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_batch_fails_without_any_one_of_its_dispatches) };
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
