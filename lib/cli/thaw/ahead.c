#include "lib/cli/thaw/ahead.h"

#include "lib/base/bytes.h"
#include "lib/base/threads.h"
#include "lib/framing/gzip_headers.h"

#include <stdlib.h>
#include <unistd.h>

/* Two batches and the readers have to fit in the command's memory together. With its last file and its padding, a
 * batch has under 2 MiB of input and 8 MiB of output, which are sizes of regions. */
#define LARGEST_SMALL_INPUT (256 * KIB)
#define FULL_INPUT (1536 * KIB)
#define FULL_OUTPUT (5632 * KIB)
#define LARGEST_SMALL_OUTPUT (2 * MIB)
#define SPARE_ROOM (4 * KIB)

enum {
    BATCH_FILES = 1024,
    READERS = 16,
    GUESSED_RATIO = 16 /* of a small file that does not state its size */
};

/* The small files among the inputs from `first` up to `end`. */
struct batch {
    const struct ahead *ahead;
    size_t first, end, count, taken;
    bool has_thread;
    pthread_t thread;
    void *memory;
    size_t indices[BATCH_FILES];
    struct input files[BATCH_FILES];
    struct thaw_input inputs[BATCH_FILES];
    struct thaw_result results[BATCH_FILES];
    uint8_t bytes[FULL_INPUT + LARGEST_SMALL_INPUT + 1];
};

struct ahead {
    const struct decoder *decoder;
    const struct inputs *inputs;
    struct thaw_params params; /* of the batches */
    struct batch batches[2], *present, *next;
    struct input large[READERS]; /* by index modulo READERS; those in use have a name */
    size_t examined;             /* the inputs before this have had their chance of a reader */
};

/* Merely opening a named pipe would disturb its writer. */
static bool is_file(const char *path, bool small)
{
    struct stat status;
    return !is_standard_stream(path) && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           ((uint64_t)status.st_size <= LARGEST_SMALL_INPUT) == small;
}

/* The spare byte shows a file that is longer than it says. */
static bool read_small_file(const char *path, struct input *file, uint8_t *bytes)
{
    if (!is_file(path, true) || !open_input_early(path, file))
        return false;
    const off_t size = file->status.st_size;
    bool is_whole = (uint64_t)size <= LARGEST_SMALL_INPUT && read(file->fd, bytes, size + 1) == size;
    close_input(file);
    return is_whole;
}

static uint64_t limit_for(const uint8_t *bytes, size_t size, uint32_t format)
{
    uint64_t stated;
    uint32_t kind;
    if (thaw_decoded_size(bytes, size, format, &stated, &kind) != THAW_OK)
        return UINT64_MAX;
    if (kind == THAW_SIZE_EXACT || (kind == THAW_SIZE_UNKNOWN && stated >= size))
        return stated;
    return min_u64(size * GUESSED_RATIO + SPARE_ROOM, LARGEST_SMALL_OUTPUT);
}

static bool needs_warning(const uint8_t *bytes, size_t size)
{
    return size >= BGZF_END_MARKER_BYTES && bgzf_lacks_end_marker(bytes, bytes + size - BGZF_END_MARKER_BYTES);
}

static void *decode_batch(void *argument)
{
    struct batch *batch = argument;
    const struct decoder *decoder = batch->ahead->decoder;
    const struct inputs *inputs = batch->ahead->inputs;
    const size_t last = min_u64(batch->first + BATCH_FILES, inputs->count);
    size_t input_size = 0, output_size = 0;
    for (; batch->end < last && input_size < FULL_INPUT && output_size < FULL_OUTPUT; batch->end++) {
        struct input *file = &batch->files[batch->count];
        uint8_t *bytes = batch->bytes + input_size;
        if (!read_small_file(inputs->names[batch->end], file, bytes))
            continue;
        const size_t size = file->status.st_size, limit = limit_for(bytes, size, batch->ahead->params.format);
        if (limit > LARGEST_SMALL_OUTPUT || needs_warning(bytes, size))
            continue;
        batch->indices[batch->count] = batch->end;
        batch->inputs[batch->count++] =
            (struct thaw_input){ sizeof *batch->inputs, THAW_LIMIT_IS_SIZE, bytes, size, limit, &batch->ahead->params };
        input_size += size;
        output_size += limit;
    }
    batch->results->struct_size = sizeof *batch->results;
    if (thaw_decode_many(decoder->client, batch->inputs, batch->count, batch->results, NULL, &batch->memory) != THAW_OK)
        batch->count = 0;
    return NULL;
}

static void clear_batch(struct batch *batch, size_t first)
{
    thaw_free(batch->ahead->decoder->client, batch->memory);
    batch->memory = NULL;
    batch->first = batch->end = first;
    batch->count = batch->taken = 0;
}

static void swap_batches(struct ahead *ahead)
{
    struct batch *due = ahead->next, *spent = ahead->present;
    if (due->has_thread)
        pthread_join(due->thread, NULL);
    else
        decode_batch(due);
    due->has_thread = false;
    clear_batch(spent, due->end);
    spent->has_thread = due->end < ahead->inputs->count && start_quiet_thread(&spent->thread, decode_batch, spent) == 0;
    ahead->present = due;
    ahead->next = spent;
}

static bool take_small(struct ahead *ahead, size_t index, struct input *input)
{
    if (index == ahead->present->end)
        swap_batches(ahead);
    struct batch *batch = ahead->present;
    if (batch->taken == batch->count || batch->indices[batch->taken] != index)
        return false;
    *input = batch->files[batch->taken];
    input->decoded = &batch->results[batch->taken++];
    return input->decoded->status == THAW_OK;
}

/* Called only at a file that no batch has decoded, so that a long series of small files is not examined twice. */
static void start_readers(struct ahead *ahead, size_t index)
{
    const size_t last = min_u64(index + READERS, ahead->inputs->count);
    for (ahead->examined = max_u64(ahead->examined, index); ahead->examined < last; ahead->examined++) {
        const char *path = ahead->inputs->names[ahead->examined];
        struct input *file = &ahead->large[ahead->examined % READERS];
        if (is_file(path, false) && open_input_early(path, file))
            decoder_start_early(ahead->decoder, file);
        else
            file->name = NULL;
    }
}

bool ahead_take(struct ahead *ahead, size_t index, struct input *input)
{
    struct input *large = &ahead->large[index % READERS];
    if (take_small(ahead, index, input)) {
        if (large->name) /* it has shrunk since */
            close_input(large);
        large->name = NULL;
        return true;
    }
    start_readers(ahead, index);
    *input = *large;
    large->name = NULL;
    return input->name != NULL;
}

struct ahead *ahead_create(const struct decoder *decoder, const struct inputs *inputs)
{
    struct ahead *ahead = calloc(1, sizeof *ahead);
    if (ahead) {
        ahead->decoder = decoder;
        ahead->inputs = inputs;
        ahead->params = decoder->params;
        ahead->params.format = format_for(decoder->options, &(struct input){ 0 }, false);
        ahead->present = &ahead->batches[0];
        ahead->next = &ahead->batches[1];
        ahead->present->ahead = ahead->next->ahead = ahead;
    }
    return ahead;
}

/* Every input has been taken by now, so no thread runs and no reader is open. */
void ahead_destroy(struct ahead *ahead)
{
    if (ahead)
        clear_batch(ahead->present, 0);
    free(ahead);
}
