#include "lib/base/bytes.h"
#include "lib/cli/thawctl/workload.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <zdict.h>

#define SAMPLE_BYTES_PER_DICTIONARY_BYTE 100 /* as zdict.h advises */
#define LONGEST_SAMPLE (128 * KIB)
#define FRAMING_ROOM 64 /* for what comes before a frame's pieces, and again for what comes after */

static const char no_memory[] = "out of memory", refused[] = "the library cannot compress such a frame";

/* Each slot has a stretch of the workload's compressed bytes, and each of its pieces a stretch of that. */
struct compression {
    struct workload *workload;
    size_t piece_size, piece_room, pieces_per_slot, slot_room;
    size_t *piece_sizes;
    atomic_size_t next_piece;
    _Atomic(const char *) error;
};

/* Far enough that a frame which starts anywhere in the source lies in one piece. */
static const char *repeat_source(struct workload *workload, const void *source)
{
    size_t size = min_u64(workload->spec.total, workload->source_size + workload->spec.frame_size);
    workload->plain = malloc(size);
    if (!workload->plain)
        return no_memory;
    fill_with_copies(workload->plain, size, source, workload->source_size);
    return NULL;
}

/* The samples are frames, or parts of long ones, from all over the source. */
static const char *train_dictionary(struct workload *workload)
{
    size_t capacity = workload->spec.dictionary_size;
    size_t sample_size = min_u64(min_u64(workload->spec.frame_size, LONGEST_SAMPLE), workload->source_size);
    size_t available = workload->source_size / sample_size;
    size_t count = min_u64(available, divide_up(capacity * SAMPLE_BYTES_PER_DICTIONARY_BYTE, sample_size));
    uint8_t *samples = malloc(count * sample_size);
    size_t *sizes = malloc(count * sizeof(*sizes));
    workload->spec.dictionary = malloc(capacity);

    const char *error = no_memory;
    if (samples && sizes && workload->spec.dictionary) {
        for (size_t i = 0; i < count; i++) {
            memcpy(samples + i * sample_size, workload->plain + i * available / count * sample_size, sample_size);
            sizes[i] = sample_size;
        }
        workload->spec.trained_size = ZDICT_trainFromBuffer(workload->spec.dictionary, capacity, samples, sizes, count);
        error = ZDICT_isError(workload->spec.trained_size) ? "too few frames to train such a dictionary on" : NULL;
    }
    free(samples);
    free(sizes);
    return error;
}

static uint8_t *place_of_piece(const struct compression *compression, size_t piece)
{
    return compression->workload->compressed + piece / compression->pieces_per_slot * compression->slot_room +
           FRAMING_ROOM + piece % compression->pieces_per_slot * compression->piece_room;
}

static size_t compress_piece(const struct compression *compression, void *encoder, size_t piece)
{
    const struct workload *workload = compression->workload;
    const struct frame *frame = &workload->slots[piece / compression->pieces_per_slot];
    size_t start = piece % compression->pieces_per_slot * compression->piece_size;
    if (start >= frame->size)
        return 0;
    struct coding coding = { &workload->spec, frame->plain + start, place_of_piece(compression, piece),
                             min_u64(compression->piece_size, frame->size - start), compression->piece_room };
    return workload->spec.format->encoder.code(encoder, &coding);
}

static void *compress_pieces(void *argument)
{
    struct compression *compression = argument;
    const struct workload *workload = compression->workload;
    size_t count = workload->slot_count * compression->pieces_per_slot;
    void *encoder;
    if (!coder_open(&workload->spec.format->encoder, &workload->spec, &encoder))
        compression->error = no_memory;
    for (size_t piece; !compression->error && (piece = compression->next_piece++) < count;) {
        compression->piece_sizes[piece] = compress_piece(compression, encoder, piece);
        if (compression->piece_sizes[piece] == CODING_FAILED)
            compression->error = refused;
    }
    coder_close(&workload->spec.format->encoder, encoder);
    return NULL;
}

static void compress_on_all_cores(struct compression *compression, size_t piece_count)
{
    pthread_t others[CPU_SETSIZE];
    size_t wanted = min_u64(core_count(), piece_count) - 1, started = 0;
    while (started < wanted && pthread_create(&others[started], NULL, compress_pieces, compression) == 0)
        started++;
    compress_pieces(compression);
    while (started)
        pthread_join(others[--started], NULL);
}

static bool join_pieces(const struct compression *compression, size_t slot)
{
    struct workload *workload = compression->workload;
    const struct workload_format *format = workload->spec.format;
    struct frame *frame = &workload->slots[slot];
    struct coding whole = { &workload->spec, frame->plain, workload->compressed + slot * compression->slot_room,
                            frame->size, FRAMING_ROOM };
    size_t header_size = format->begin ? format->begin(&whole) : 0;
    if (header_size == CODING_FAILED)
        return false;
    size_t first = slot * compression->pieces_per_slot;
    uint8_t *first_piece = place_of_piece(compression, first);
    frame->compressed = memmove(first_piece - header_size, whole.output, header_size);
    whole.output = first_piece + compression->piece_sizes[first];
    for (size_t piece = first + 1; piece < first + compression->pieces_per_slot; piece++) {
        memmove(whole.output, place_of_piece(compression, piece), compression->piece_sizes[piece]);
        whole.output += compression->piece_sizes[piece];
    }
    frame->compressed_size = whole.output - frame->compressed + (format->end ? format->end(&whole) : 0);
    return true;
}

static const char *compress_slots(struct workload *workload)
{
    const struct workload_spec *spec = &workload->spec;
    size_t piece_size = spec->format->piece_size ? spec->format->piece_size : spec->frame_size;
    struct compression compression = { workload, .piece_size = min_u64(piece_size, spec->frame_size) };
    compression.piece_room = compression.piece_size + compression.piece_size / 5 + 128; /* Snappy asks for the most */
    compression.pieces_per_slot = divide_up(spec->frame_size, piece_size);
    compression.slot_room = FRAMING_ROOM + compression.pieces_per_slot * compression.piece_room + FRAMING_ROOM;
    compression.piece_sizes = calloc(workload->slot_count * compression.pieces_per_slot, sizeof(size_t));
    workload->compressed = malloc(workload->slot_count * compression.slot_room);
    if (!compression.piece_sizes || !workload->compressed) {
        free(compression.piece_sizes);
        return no_memory;
    }
    compress_on_all_cores(&compression, workload->slot_count * compression.pieces_per_slot);
    for (size_t slot = 0; !compression.error && slot < workload->slot_count; slot++)
        if (!join_pieces(&compression, slot))
            compression.error = refused;
    free(compression.piece_sizes);

    for (size_t i = 0; i < workload->frame_count; i++)
        workload->compressed_size += workload_frame(workload, i).compressed_size;
    return compression.error;
}

static const char *cut_slots(struct workload *workload)
{
    const struct workload_spec *spec = &workload->spec;
    workload->slots = calloc(workload->slot_count, sizeof(*workload->slots));
    if (!workload->slots)
        return no_memory;
    for (size_t slot = 0; slot < workload->slot_count; slot++) {
        uint64_t start = (slot == workload->slot_count - 1 ? workload->frame_count - 1 : slot) * spec->frame_size;
        workload->slots[slot] = (struct frame){ .plain = workload->plain + start % workload->source_size,
                                                .size = min_u64(spec->frame_size, spec->total - start),
                                                .start = start };
    }
    return NULL;
}

static uint64_t greatest_common_divisor(uint64_t a, uint64_t b)
{
    return b ? greatest_common_divisor(b, a % b) : a;
}

const char *workload_make(struct workload *workload, const struct workload_spec *spec, const void *source,
                          size_t source_size)
{
    *workload = (struct workload){ .spec = *spec, .source_size = min_u64(source_size, spec->total) };
    if (!workload->source_size || !spec->frame_size)
        return "there is nothing to compress";
    workload->spec.frame_size = min_u64(spec->frame_size, spec->total);
    workload->frame_count = divide_up(spec->total, workload->spec.frame_size);
    workload->period =
        workload->source_size / greatest_common_divisor(workload->source_size, workload->spec.frame_size);
    workload->slot_count = min_u64(workload->period + 1, workload->frame_count);
    workload->period_size = min_u64(workload->period, workload->frame_count) * workload->spec.frame_size;
    workload->spec.checksum |= spec->format->checksums == CHECKSUMS_ALWAYS;

    const char *error = repeat_source(workload, source);
    if (!error && spec->dictionary_size)
        error = train_dictionary(workload);
    if (!error)
        error = cut_slots(workload);
    return error ? error : compress_slots(workload);
}
