/* Numbers as a bucket and a field of bits within it. The two quantize codecs are presets of partition. */
#include "daemon/formats/openzl/codecs.h"
#include "daemon/formats/openzl/sums.h"

enum {
    WIDTH_LOG = 3,
    IS_PRESET = 1 << 2,
    STARTS_AT_ZERO = 1 << 3,
    POWERS_OF_TWO = 1 << 5,
    PRESET_SHIFT = 3,
    FIELD_BITS_SHIFT = 6,
    LEAST_FIELD_BITS = 3
};

enum preset {
    OFFSETS,
    LENGTHS,
    VARBYTE16,
    PRESET_COUNT
};

struct buckets {
    uint32_t count;
    uint64_t next_base;
    bool full, invalid; /* the last ends at 2^64; one was empty, or too many, or past that */
    uint64_t bases[OPENZL_BYTE_SYMBOLS];
    uint8_t bits[OPENZL_BYTE_SYMBOLS];
};

static void add_bucket(struct buckets *buckets, uint64_t size)
{
    buckets->invalid |= size == 0 || buckets->full || buckets->count == OPENZL_BYTE_SYMBOLS ||
                        size - 1 > UINT64_MAX - buckets->next_base;
    if (buckets->invalid)
        return;
    buckets->bases[buckets->count] = buckets->next_base;
    buckets->bits[buckets->count++] = (uint8_t)bits_for(size);
    buckets->next_base += size;
    buckets->full = buckets->next_base == 0;
}

static void add_preset(struct buckets *buckets, enum preset preset)
{
    static const struct {
        uint32_t start, even_count, even_size, first_log, last_log;
    } presets[PRESET_COUNT] = {
        [OFFSETS] = { 1, 0, 0, 0, 31 }, [LENGTHS] = { 0, 16, 1, 4, 31 }, [VARBYTE16] = { 0, 1, 2, 1, 15 }
    };
    buckets->next_base = presets[preset].start;
    for (uint32_t i = 0; i < presets[preset].even_count; i++)
        add_bucket(buckets, presets[preset].even_size);
    for (uint32_t log = presets[preset].first_log; log <= presets[preset].last_log; log++)
        add_bucket(buckets, (uint64_t)1 << log);
}

/* The fields fill the rest of the header, up to a closing 1 bit. */
static void add_powers_of_two(struct buckets *buckets, struct openzl_reader *header, uint32_t field_bits)
{
    uint64_t size = reader_left(header);
    const uint8_t *fields = header->bytes + reader_skip(header, size);
    uint32_t last = size > 0 ? (uint32_t)read_le(fields + size - 1, 1) : 0;
    uint64_t bits = last ? 8 * (size - 1) + highest_bit(last) : 0;
    buckets->invalid = bits % field_bits != 0;
    for (uint64_t i = 0; i < bits / field_bits && !buckets->invalid; i++)
        add_bucket(buckets, (uint64_t)1 << packed_field(fields, i, field_bits));
}

static void plan_buckets(struct node *node, const struct buckets *buckets, uint32_t width)
{
    const struct value *indices = &node->in[0], *fields = &node->in[1];
    struct openzl_scan scan = { .measure = MEASURE_LOOKUP,
                                .operand = add_to_tables(node, buckets->bits, sizeof buckets->bits),
                                .most = 8 * (uint64_t)fields->size };
    scan.sum_width = scan.most > UINT32_MAX ? sizeof(uint64_t) : sizeof(uint32_t);
    struct value positions = running_sums(node, indices, scan);
    buffer_index bases = new_table(node, buckets->bases, buckets->count * sizeof *buckets->bases);
    struct value output = node->out[0] = new_value(node, THAW_OUTPUT_NUMERIC, width, indices->count);
    launch(node, KERNEL_OPENZL_PARTITION, output.count, BUFFERS(indices->bytes, fields->bytes, positions.bytes, bases),
           BUFFERS(output.bytes), PARAMETERS(width, positions.width, buckets->count));
}

void plan_partition(struct node *node)
{
    struct buckets buckets = { 0 };
    struct openzl_reader *header = &node->header;
    uint32_t flags = (uint32_t)reader_fixed(header, 1);
    if (!(flags & (IS_PRESET | STARTS_AT_ZERO)))
        buckets.next_base = reader_varint(header);
    if (flags & IS_PRESET && flags >> PRESET_SHIFT < PRESET_COUNT)
        add_preset(&buckets, (enum preset)(flags >> PRESET_SHIFT));
    else if (!(flags & IS_PRESET) && flags & POWERS_OF_TWO)
        add_powers_of_two(&buckets, header, LEAST_FIELD_BITS + (flags >> FIELD_BITS_SHIFT));
    while (!(flags & IS_PRESET) && reader_left(header) > 0 && !buckets.invalid)
        add_bucket(&buckets, reader_varint(header));
    if (require_header(node, !buckets.invalid && buckets.count > (buckets.bases[0] == 0)))
        plan_buckets(node, &buckets, 1u << (flags & WIDTH_LOG));
}

static void plan_preset(struct node *node, enum preset preset)
{
    struct buckets buckets = { 0 };
    add_preset(&buckets, preset);
    plan_buckets(node, &buckets, sizeof(uint32_t));
}

void plan_quantize_offsets(struct node *node)
{
    plan_preset(node, OFFSETS);
}

void plan_quantize_lengths(struct node *node)
{
    plan_preset(node, LENGTHS);
}
