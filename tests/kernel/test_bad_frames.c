/* Frames with one named fault each, between good ones in the same batch. */
#include "tests/support/check.h"
#include "tests/support/service_rig.h"

#define ROOM (300 * KIB)
#define BYTES(text) (text), sizeof(text) - 1
#define MAGIC "\x28\xB5\x2F\xFD"
#define HEADER MAGIC "\x00\x38" /* a window of 128 KiB, and nothing else */

struct bad_bytes {
    const char *name;
    enum thaw_status status;
    const char *bytes;
    size_t size;
};

static const struct bad_bytes whole_inputs[] = {
    { "another magic number", THAW_E_UNKNOWN_FORMAT, BYTES("plain text") },
    { "nothing", THAW_E_TRUNCATED, BYTES("") },
    { "half a magic number", THAW_E_TRUNCATED, BYTES("\x28\xB5") },
    { "no last block", THAW_E_TRUNCATED, BYTES(HEADER "\x08\x00\x00x") },
    { "a short block", THAW_E_TRUNCATED, BYTES(HEADER "\x11\x00\x00x") },
    { "a short checksum", THAW_E_TRUNCATED, BYTES(MAGIC "\x04\x38\x09\x00\x00xyz") },
    { "a short skippable frame", THAW_E_TRUNCATED, BYTES("\x50\x2A\x4D\x18\xFF\xFF\xFF\xFFx") },
    { "bytes after the frame", THAW_E_TRAILING_DATA, BYTES(HEADER "\x09\x00\x00xmore") },
    { "a wrong checksum", THAW_E_CHECKSUM, BYTES(MAGIC "\x04\x38\x09\x00\x00xsum!") },
    { "less than was declared", THAW_E_CONTENT_SIZE, BYTES(MAGIC "\x20\x02\x09\x00\x00x") },
    { "more than was declared", THAW_E_CONTENT_SIZE, BYTES(MAGIC "\x20\x01\x08\x00\x00x\x09\x00\x00y") },
    { "a huge declared size", THAW_E_CONTENT_SIZE, BYTES(MAGIC "\x80\x38\xFF\xFF\xFF\xFF\x09\x00\x00x") },
    { "the reserved bit", THAW_E_FRAME_HEADER, BYTES(MAGIC "\x08\x38\x09\x00\x00x") },
    { "the reserved block type", THAW_E_BLOCK, BYTES(HEADER "\x0F\x00\x00x") },
    { "a block over 128 KiB", THAW_E_BLOCK, BYTES(HEADER "\x0B\x00\x10x") },
    { "a block over the window", THAW_E_BLOCK, BYTES(MAGIC "\x00\x00\x0B\x20\x00x") },
    { "a window over 2 GiB", THAW_E_WINDOW, BYTES(MAGIC "\x00\xA9\x09\x00\x00x") },
    { "a dictionary's id", THAW_E_DICTIONARY_NEEDED, BYTES(MAGIC "\x01\x38\x07\x09\x00\x00x") },
};

/* Each is the payload of a frame's one compressed block. The first of each section is valid, and the rest vary it. */
static const struct bad_bytes payloads[] = {
    { "two coded literals", THAW_OK, BYTES("\x22\xC0\x00\x80\x10\x05\x00") },
    { "raw literals past the block", THAW_E_LITERALS, BYTES("\x48xy") },
    { "literals over 128 KiB", THAW_E_LITERALS, BYTES("\x1D\x00\x20x\x00") },
    { "no code to repeat", THAW_E_LITERALS, BYTES("\x23\x40\x00\x05\x00") },
    { "weights that leave a gap", THAW_E_LITERALS, BYTES("\x22\xC0\x00\x81\x31\x05\x00") },
    { "no weights", THAW_E_LITERALS, BYTES("\x22\xC0\x00\x80\x00\x05\x00") },
    { "weights past the section", THAW_E_LITERALS, BYTES("\x22\xC0\x00\xFF\x10\x05\x00") },
    { "literals with no closing bit", THAW_E_LITERALS, BYTES("\x22\xC0\x00\x80\x10\x00\x00") },
    { "literals with a bit left over", THAW_E_LITERALS, BYTES("\x22\xC0\x00\x80\x10\x0D\x00") },
    { "literals with a bit too few", THAW_E_LITERALS, BYTES("\x22\xC0\x00\x80\x10\x03\x00") },
    { "eight literals in four streams", THAW_OK,
      BYTES("\x86\x00\x03\x80\x10\x01\x00\x01\x00\x01\x00\x05\x05\x05\x05\x00") },
    { "a jump past the section", THAW_E_LITERALS,
      BYTES("\x86\x00\x03\x80\x10\x01\x00\xFF\xFF\x01\x00\x05\x05\x05\x05\x00") },

    { "one sequence", THAW_OK, BYTES("\x08x\x01\x54\x01\x02\x00\x04") },
    { "no sequences section", THAW_E_SEQUENCES, BYTES("\x08x") },
    { "bytes after no sequences", THAW_E_SEQUENCES, BYTES("\x08x\x00x") },
    { "the modes' reserved bits", THAW_E_SEQUENCES, BYTES("\x08x\x01\x55\x01\x02\x00\x04") },
    { "no table to repeat", THAW_E_SEQUENCES, BYTES("\x08x\x01\xD4\x02\x00\x04") },
    { "a symbol past the alphabet", THAW_E_SEQUENCES, BYTES("\x08x\x01\x54\x01\x02\x35\x04") },
    { "a table of too many states", THAW_E_SEQUENCES, BYTES("\x08x\x01\x94\x05\xFF\xFF\x02\x00\x04") },
    { "sequences with no closing bit", THAW_E_SEQUENCES, BYTES("\x08x\x01\x54\x01\x02\x00\x00") },
    { "sequences with a bit left over", THAW_E_SEQUENCES, BYTES("\x08x\x01\x54\x01\x02\x00\x08") },
    { "sequences with a bit too few", THAW_E_SEQUENCES, BYTES("\x08x\x01\x54\x01\x02\x00\x02") },
    { "more literals than there are", THAW_E_SEQUENCES, BYTES("\x08x\x01\x54\x02\x02\x00\x04") },
    { "a match over 128 KiB", THAW_E_SEQUENCES, BYTES("\x08x\x01\x54\x01\x02\x34\xFF\xFF\x04") },
    { "more sequences than fit", THAW_E_SEQUENCES, BYTES("\x08x\xFF\xFF\xFF\x54\x00\x00\x00\x01") },
    { "an offset before the frame", THAW_E_OFFSET, BYTES("\x08x\x01\x54\x01\x02\x00\x05") },
    { "the largest offset", THAW_E_OFFSET, BYTES("\x08x\x01\x54\x01\x1F\x00\xFF\xFF\xFF\xFF") },
    { "a repeat offset of zero", THAW_E_OFFSET, BYTES("\x08x\x01\x54\x00\x01\x00\x03") },
};

static struct service_settings settings;

/* The good frames go at the even places. */
static void check_between_good_frames(struct service *service, const struct bad_bytes *cases, size_t count, bool wrap)
{
    struct built_frame good = frame_at_random((struct frame_header){ 0 }, 3, 50, 1);
    struct order order = { 0 };
    order_add(&order, good.bytes, good.plain.size);
    for (size_t i = 0; i < count; i++) {
        struct built_frame bad = frame_begin((struct frame_header){ 0 });
        frame_add_payload(&bad, cases[i].bytes, (uint32_t)cases[i].size);
        frame_end(&bad);
        order_add(&order, wrap ? bad.bytes : (struct sample){ (uint8_t *)cases[i].bytes, cases[i].size }, ROOM);
        order_add(&order, good.bytes, good.plain.size);
        built_frame_free(&bad);
    }
    order_run(&order, service);
    for (size_t i = 0; i < count; i++) {
        const struct item *item = &order.items.at[2 * i + 1];
        if (item->status != cases[i].status || (item->size == 0) != (item->status != THAW_OK))
            fail_msg("%s: status %d, not %d, with %u bytes", cases[i].name, item->status, cases[i].status,
                     (unsigned)item->size);
    }
    for (size_t i = 0; i <= count; i++)
        assert_decoded(&order.items.at[2 * i], good.plain, i);
    order_free(&order);
    built_frame_free(&good);
}

static void faults_in_frames_and_blocks(void **state)
{
    check_between_good_frames(*state, whole_inputs, COUNT_OF(whole_inputs), false);
}

static void faults_in_literals_and_sequences(void **state)
{
    check_between_good_frames(*state, payloads, COUNT_OF(payloads), true);
}

static enum thaw_status status_with_dictionary(struct service *service, struct sample bytes, uint32_t id,
                                               uint32_t distance)
{
    struct memory dictionary = { .base = bytes.data, .size = bytes.size };
    struct built_frame frame = frame_begin((struct frame_header){ .dictionary_id = id });
    frame_add_match(&frame, distance, 3);
    frame_end(&frame);
    struct order order = { 0 };
    struct item *item = order_add(&order, frame.bytes, 3);
    item->dictionary = &dictionary;
    order_run(&order, service);
    enum thaw_status status = item->status;
    if (status == THAW_OK)
        assert_decoded(item, (struct sample){ bytes.data + bytes.size - distance, 3 }, distance);
    assert_int_equal(item->detail, status == THAW_E_DICTIONARY_WRONG ? id : 0);
    order_free(&order);
    memory_release_attachments(&dictionary);
    built_frame_free(&frame);
    return status;
}

static void faults_with_dictionaries(void **state)
{
    struct sample trained = sample_dictionary(4 * KIB, 1), raw = sample_make(SAMPLE_RANDOM, 1000, 1);
    uint32_t id = (uint32_t)read_le(trained.data + 4, 4);
    assert_int_equal(status_with_dictionary(*state, trained, id, 100), THAW_OK);
    assert_int_equal(status_with_dictionary(*state, trained, id + 1, 100), THAW_E_DICTIONARY_WRONG);
    assert_int_equal(status_with_dictionary(*state, trained, id, (uint32_t)trained.size), THAW_E_OFFSET);
    assert_int_equal(status_with_dictionary(*state, (struct sample){ trained.data, 40 }, id, 3),
                     THAW_E_DICTIONARY_CORRUPT);
    assert_int_equal(status_with_dictionary(*state, raw, 0, 1000), THAW_OK);
    assert_int_equal(status_with_dictionary(*state, raw, 0, 1001), THAW_E_OFFSET);
    free(trained.data);
    free(raw.data);
}

static struct built_frame long_frame(uint32_t too_far)
{
    struct built_frame frame = frame_begin((struct frame_header){ .checksum = true });
    for (uint32_t i = 0; i < 40; i++) {
        frame_add_rle(&frame, (uint8_t)i, LARGEST_BLOCK);
        if (i == 20)
            frame_add_match(&frame, (uint32_t)frame.plain.size + too_far, 100);
    }
    frame_end(&frame);
    return frame;
}

/* These frames take several slices, and the host computes their checksums. */
static void faults_in_later_slices(void **state)
{
    struct built_frame good = long_frame(0), bad_offset = long_frame(1);
    struct order order = { 0 };
    order_add(&order, bad_offset.bytes, good.plain.size);
    order_add(&order, good.bytes, good.plain.size);
    order_add(&order, (struct sample){ good.bytes.data, good.bytes.size - 5 }, good.plain.size);
    good.bytes.data[good.bytes.size - 1] ^= 1;
    order_add(&order, good.bytes, good.plain.size);
    order_add(&order, good.bytes, good.plain.size)->flags = THAW_NO_CHECK;
    order_run(&order, *state);
    assert_int_equal(order.items.at[0].status, THAW_E_OFFSET);
    assert_decoded(&order.items.at[1], good.plain, 1);
    assert_int_equal(order.items.at[2].status, THAW_E_TRUNCATED);
    assert_int_equal(order.items.at[3].status, THAW_E_CHECKSUM);
    assert_decoded(&order.items.at[4], good.plain, 4);
    order_free(&order);
    built_frame_free(&good);
    built_frame_free(&bad_offset);
}

static int start(void **state)
{
    *state = service_for_test(&settings);
    return 0;
}

static int stop(void **state)
{
    return service_stop(*state) ? 0 : -1;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(faults_in_frames_and_blocks),
        cmocka_unit_test(faults_in_literals_and_sequences),
        cmocka_unit_test(faults_with_dictionaries),
        cmocka_unit_test(faults_in_later_slices),
    };
    int failures = 0;
    for (enum execution_path path = EXECUTION_WALK; path <= EXECUTION_CHASE; path++) {
        settings = (struct service_settings){ .execution = path, .batch_size = 2 * MIB };
        failures += cmocka_run_group_tests(tests, start, stop);
    }
    return failures > 0;
}
