/* Fuzzes the planner of the format that --format=NAME gives; with --list, it prints the names.
 *
 * An input is a byte of options, 3 bytes of room, and 2 bytes each for the size of a feed, of the dictionary and of
 * the frames. Then come the dictionary, the frames and the device's answers.
 *
 * The format `stored` stands for the output stage. The dictionary is then a stage and two placements, as on the wire,
 * and the size of a feed is the format. */
#include "daemon/base/stage.h"
#include "lib/base/bytes.h"
#include "lib/framing/formats.h"
#include "tests/fuzz/mock_device.h"

#include <sanitizer/asan_interface.h>
#include <string.h>

#define LARGEST_ROOM (16 * MIB)

enum {
    MOST_BATCHES = 64
};

enum option {
    AS_STREAM = 1 << 0,
    TWICE = 1 << 1, /* two items in the same batches */
    BY_MAGIC = 1 << 2,
    NO_CHECK = 1 << 3,
    SMALL_BATCHES = 1 << 4,
    CHASED = 1 << 5,
    SMALL_WINDOW = 1 << 6,
    RESIDENT_FULL = 1 << 7
};

static const struct format *format;
static uint8_t output[LARGEST_ROOM];

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static const char prefix[] = "--format=";
    for (char **argument = *argv + 1; argument < *argv + *argc; argument++) {
        const bool lists = strcmp(*argument, "--list") == 0;
        for (size_t i = 0; i < FORMAT_COUNT; i++) {
            if (lists)
                puts(format_name(formats[i]->id));
            if (strncmp(*argument, prefix, strlen(prefix)) == 0 &&
                !strcmp(*argument + strlen(prefix), format_name(formats[i]->id)))
                format = formats[i];
        }
        if (lists)
            exit(EXIT_SUCCESS);
    }
    REQUIRE(format);
    return 0;
}

/* An allocation of its own, so that reading past either end is seen. */
static struct memory copy_of(struct bytes bytes)
{
    struct memory memory = { .base = malloc(max_u64(bytes.size, 1)), .size = bytes.size };
    REQUIRE(memory.base);
    memcpy(memory.base, bytes.at, bytes.size);
    ASAN_POISON_MEMORY_REGION(memory.base, bytes.size == 0);
    return memory;
}

static void release(struct memory *memory)
{
    memory_release_attachments(memory);
    free(memory->base);
}

static struct item with_input(struct item item, struct memory *input)
{
    item.input_memory = input;
    item.input = input->base;
    item.input_size = input->size;
    return item;
}

static void release_item(struct item *item)
{
    if (item->state)
        state_release(item->state);
    free(item->outputs);
}

static void check_result(const struct item *item)
{
    if (item->status != THAW_OK)
        return;
    REQUIRE(item->size <= item->room && item->consumed <= item->input_size);
    for (uint32_t i = 0; i < item->output_count; i++)
        REQUIRE(item->outputs[i].offset <= item->size && item->outputs[i].size <= item->size - item->outputs[i].offset);
}

static void decode_items(struct mock_device *device, struct item model, struct bytes frames, unsigned count)
{
    struct memory input = copy_of(frames);
    struct item items[MOST_ITEMS];
    for (unsigned i = 0; i < count; i++)
        items[i] = with_input(model, &input);

    uint64_t size = 0;
    enum thaw_size_kind kind = THAW_SIZE_UNKNOWN;
    format->peek(format->id, input.base, input.size);
    measure_frames(format->id, input.base, input.size, &size, &kind);
    static const char *const names[] = { "a.deflate", "a.snappy", "a.lz4" };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        format_by_suffix(names[i], input.base, input.size);

    mock_device_run(device, items, count);
    for (unsigned i = 0; i < count; i++) {
        check_result(&items[i]);
        release_item(&items[i]);
    }
    release(&input);
}

static void decode_chunks(struct mock_device *device, struct item model, struct bytes frames, const struct memory *wire)
{
    struct {
        struct thaw_wire_stage stage;
        struct thaw_wire_placement placements[MOST_ITEMS];
    } given = { 0 };
    memcpy(&given, wire->base, min_u64(wire->size, sizeof given));
    struct stage stage;
    stage_read(&stage, &given.stage);
    struct memory input = copy_of(frames);
    struct item items[MOST_ITEMS];
    struct item_stage own[MOST_ITEMS];
    unsigned count = 0;
    model.dictionary = NULL;
    model.max_window = min_u64(model.max_window, LARGEST_ROOM); /* a pass allocates the chunk */
    for (unsigned i = 0; i < MOST_ITEMS; i++) {
        items[count] = with_input(model, &input);
        count += stage_attach(&items[count], &own[count], &stage, &given.placements[i]) == THAW_OK;
    }
    mock_device_run(device, items, count);
    for (unsigned i = 0; i < count; i++) {
        REQUIRE(!own[i].passes && (items[i].status != THAW_OK || items[i].size == stage.chunk_size));
        release_item(&items[i]);
    }
    release(&input);
}

static void decode_stream(struct mock_device *device, struct item model, struct bytes rest, size_t feed_size)
{
    struct feed feed = { 0 };
    model.feed = &feed;
    for (bool goes_on = true; goes_on;) {
        struct memory input = copy_of((struct bytes){ rest.at, min_u64(rest.size, feed_size) });
        struct item item = with_input(model, &input);
        item.more_input = input.size < rest.size;
        feed.earlier_byte = 0;
        format_begin_feed(&item);
        item.state = feed.state;
        const unsigned dispatches = device->dispatches;
        mock_device_run(device, &item, 1);
        check_result(&item);

        /* Otherwise the client would feed the same bytes for ever. */
        REQUIRE(item.status != THAW_OK || item.consumed > 0 || item.size > 0 || item.room_wanted > item.room ||
                item.frames > 0 || device->dispatches > dispatches || input.size == 0);
        goes_on = item.status == THAW_OK && (item.consumed < rest.size || item.room_wanted > 0) &&
                  item.room_wanted <= LARGEST_ROOM;
        if (goes_on) {
            take_bytes(&rest, item.consumed);
            model.room = max_u64(model.room, item.room_wanted);
            feed.state = item.state;
            item.state = NULL;
        }
        release_item(&item);
        release(&input);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes input = { data, size };
    const unsigned options = take_number(&input, 1);
    const uint32_t room = take_number(&input, 3), feed_size = take_number(&input, 2) + 1;
    const uint32_t dictionary_size = take_number(&input, 2), frames_size = take_number(&input, 2);
    struct memory dictionary = copy_of(take_bytes(&input, dictionary_size));
    const struct bytes frames = take_bytes(&input, frames_size);

    struct mock_device device = { .settings = { .batch_size = options & SMALL_BATCHES ? 128 * KIB : 0,
                                                .execution = options & CHASED ? EXECUTION_CHASE : EXECUTION_AUTO,
                                                .section_size = options & CHASED ? QUAD_BYTES : 0 },
                                  .answers = input,
                                  .resident_is_full = options & RESIDENT_FULL,
                                  .batches_left = MOST_BATCHES };
    struct request request = { 0 };
    struct memory output_memory = { .base = output, .size = sizeof output };
    struct item model = { .request = &request,
                          .output = output + sizeof output - (options & AS_STREAM ? LARGEST_ROOM : room),
                          .room = room,
                          .output_memory = &output_memory,
                          .dictionary = dictionary.size > 0 ? &dictionary : NULL,
                          .max_window = options & SMALL_WINDOW ? 64 * KIB : MAX_WINDOW,
                          .flags = options & NO_CHECK ? THAW_NO_CHECK : 0,
                          .format = options & BY_MAGIC ? THAW_FORMAT_AUTO : format->id,
                          .engine = THAW_ENGINE_OPENCL,
                          .element_size = (uint8_t)(dictionary_size % UINT8_MAX + 1) };
    if (format == &stored_format) {
        model.format = (uint8_t)((feed_size - 1) % FORMAT_NUMBERS);
        decode_chunks(&device, model, frames, &dictionary);
    } else if (options & AS_STREAM) {
        decode_stream(&device, model, frames, feed_size);
    } else {
        decode_items(&device, model, frames, options & TWICE ? MOST_ITEMS : 1);
    }
    release(&dictionary);
    return 0;
}
