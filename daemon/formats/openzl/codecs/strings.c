/* Codecs that make strings. A string value's lengths are not known to match its contents until a kernel has summed
 * them, so whatever indexes the contents takes its places from string_starts. */
#include "daemon/formats/openzl/answers.h"
#include "daemon/formats/openzl/codecs/segments.h"
#include "daemon/formats/openzl/execution.h"
#include "daemon/formats/openzl/sums.h"

#define MOST_STRING_SOURCES 2048
#define MOST_INTERLEAVED 512

static struct value as_strings(struct value contents, const struct value *lengths)
{
    contents.type = THAW_OUTPUT_STRING;
    contents.count = lengths->count;
    contents.lengths = lengths->bytes;
    contents.movable = false;
    return contents;
}

static struct value lengths_of(const struct value *strings)
{
    return words_in(strings->lengths, strings->count);
}

static struct value string_starts(const struct node *node, const struct value *strings)
{
    struct value lengths = lengths_of(strings);
    return running_sums(node, &lengths, sizes_totalling(strings->size));
}

static struct value new_words(const struct node *node, uint64_t count)
{
    return new_value(node, THAW_OUTPUT_NUMERIC, sizeof(uint32_t), count);
}

void plan_separate_strings(struct node *node)
{
    const struct value *contents = &node->in[0], *given = &node->in[1];
    check_total(node, given, sizes_totalling(contents->size));
    struct value lengths =
        given->width == OPENZL_LENGTH_BYTES ? *given : rescale(node, given, OPENZL_LENGTH_BYTES, UINT32_MAX, 1, 0);
    node->out[0] = as_strings(*contents, &lengths);
}

/* Some of a source's strings, before their bytes are gathered. */
struct picked {
    struct value lengths, places;
};

/* By the indices, or with NULL by the stride. */
static struct picked pick(const struct node *node, const struct value *source, const struct value *indices,
                          uint32_t stride)
{
    struct value starts = string_starts(node, source);
    struct picked picked;
    picked.lengths = new_words(node, indices ? indices->count : source->count);
    picked.places = new_words(node, picked.lengths.count);
    launch(node, KERNEL_OPENZL_PICK_STRINGS, picked.lengths.count,
           BUFFERS(starts.bytes, indices ? indices->bytes : starts.bytes),
           BUFFERS(picked.lengths.bytes, picked.places.bytes),
           PARAMETERS(source->count, indices ? indices->width : 0, stride));
    return picked;
}

static struct value gather_strings(const struct node *node, const struct value *source, const struct picked *picked,
                                   uint64_t size)
{
    return as_strings(gather_segments(node, source->bytes, &picked->places, &picked->lengths, size), &picked->lengths);
}

void plan_tokenize_string(struct node *node)
{
    const struct value *alphabet = &node->in[0], *indices = &node->in[1];
    uint64_t size;
    require_shape(node, alphabet->count <= indices->count);
    struct picked picked = pick(node, alphabet, indices, 0);
    if (learn_total(node, &picked.lengths, sizes_totalling(0), &size))
        node->out[0] = gather_strings(node, alphabet, &picked, size);
}

static struct value join_strings(const struct node *node, const struct value *sources, uint32_t count)
{
    uint64_t strings = 0;
    for (uint32_t i = 0; i < count; i++)
        strings += sources[i].count;
    struct value lengths = new_words(node, strings);
    for (uint32_t i = 0, at = 0; i < count; i++) {
        uint32_t size = lengths_of(&sources[i]).size;
        copy_into(node, sources[i].lengths, size, lengths.bytes, at);
        at += size;
    }
    return as_strings(join_bytes(node, sources, count), &lengths);
}

void plan_dispatch_string(struct node *node)
{
    const struct value *tags = &node->in[0], *sources = &node->in[1];
    uint32_t count = node->input_count - 1;
    if (!require_shape(node, count <= MOST_STRING_SOURCES))
        return;
    struct value joined = join_strings(node, sources, count);
    struct value indices = place_segments(node, tags, NULL, sources, count);
    struct picked picked = pick(node, &joined, &indices, 0);
    node->out[0] = gather_strings(node, &joined, &picked, joined.size);
}

/* Cuts the strings into the node's outputs, whose counts are set and add up. Only the device knows where. */
static void cut_strings(struct node *node, const struct value *whole)
{
    uint32_t answer_size = node->output_count * sizeof(uint32_t), first = 0, start = 0;
    const uint8_t *ends = answer_to(node, ASK_SIZES, answer_size);
    struct value starts = ends ? *whole : string_starts(node, whole);
    uint32_t answer_at = ends ? 0 : ask(node, ASK_SIZES, answer_size);
    for (uint32_t i = 0; i < node->output_count; i++) {
        uint32_t count = node->out[i].count, at = i * sizeof(uint32_t);
        if (!ends) {
            first += count;
            tell(node, part_of(node, starts.bytes, first * sizeof(uint32_t), sizeof(uint32_t)), sizeof(uint32_t),
                 answer_at + at);
            continue;
        }
        uint32_t end = (uint32_t)read_le(ends + at, sizeof end);
        if (!require(node, start <= end && end <= whole->size, THAW_E_CODEC_DATA))
            return;
        struct value lengths =
            words_in(part_of(node, whole->lengths, first * OPENZL_LENGTH_BYTES, count * OPENZL_LENGTH_BYTES), count);
        check_total(node, &lengths, sizes_totalling(end - start));
        node->out[i] = as_strings(alias_of(node, whole, THAW_OUTPUT_STRING, 1, start, end - start), &lengths);
        first += count;
        start = end;
    }
}

void plan_concat_string(struct node *node)
{
    const struct value *counts = &node->in[0], *whole = &node->in[1];
    uint64_t total = 0;
    for (size_t i = 0; i < node->output_count && require_shape(node, counts->count == node->output_count); i++)
        total += node->out[i].count = (uint32_t)read_le(counts->host + i * counts->width, sizeof(uint32_t));
    if (require_shape(node, total == whole->count))
        cut_strings(node, whole);
}

void plan_interleave_string(struct node *node)
{
    const struct value *source = node->in;
    uint32_t outputs = node->output_count;
    if (!require_header(node, reader_fixed(&node->header, sizeof outputs) == outputs && outputs <= MOST_INTERLEAVED) ||
        outputs == 0 || !require_shape(node, source->count % outputs == 0))
        return;
    struct picked picked = pick(node, source, NULL, outputs);
    struct value sorted = gather_strings(node, source, &picked, source->size);
    for (uint32_t i = 0; i < outputs; i++)
        node->out[i].count = source->count / outputs;
    cut_strings(node, &sorted);
}

void plan_parse_int(struct node *node)
{
    const struct value *numbers = node->in;
    struct value lengths = new_words(node, numbers->count);
    uint64_t size;
    launch(node, KERNEL_OPENZL_COUNT_DIGITS, numbers->count, BUFFERS(numbers->bytes), BUFFERS(lengths.bytes),
           NO_PARAMETERS);
    if (!learn_total(node, &lengths, sizes_totalling(0), &size))
        return;
    struct value digits = new_value(node, THAW_OUTPUT_STRING, 1, size);
    struct value starts = running_sums(node, &lengths, sizes_totalling(size));
    launch(node, KERNEL_OPENZL_WRITE_DIGITS, numbers->count, BUFFERS(numbers->bytes, starts.bytes),
           BUFFERS(digits.bytes), NO_PARAMETERS);
    node->out[0] = as_strings(digits, &lengths);
}

void plan_prefix(struct node *node)
{
    const struct value *suffixes = &node->in[0], *prefix_lengths = &node->in[1];
    uint64_t shared;
    if (!require_shape(node, suffixes->count == prefix_lengths->count) ||
        !learn_total(node, prefix_lengths, sizes_totalling(0), &shared))
        return;
    struct sequence_arrays arrays = { .literals = *suffixes, .literal_lengths = lengths_of(suffixes) };
    arrays.offsets = new_words(node, suffixes->count);
    arrays.match_lengths = new_words(node, suffixes->count);
    launch(node, KERNEL_OPENZL_PREFIX, suffixes->count, BUFFERS(suffixes->lengths, prefix_lengths->bytes),
           BUFFERS(arrays.offsets.bytes, arrays.match_lengths.bytes), NO_PARAMETERS);
    struct value contents = new_value(node, THAW_OUTPUT_STRING, 1, suffixes->size + shared);
    execute_arrays(node, &arrays, &contents);
    node->out[0] = as_strings(contents, &arrays.offsets);
}
