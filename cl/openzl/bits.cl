/* Fields of bits. An element is one of the output's. */
#include "cl/openzl/node.h"

struct unpack_run {
    struct run_head head;
    uint fault, input;
    uint output;
    uint codec, bits, width;
};

KERNEL(openzl_unpack, WIDE_LANES)
{
    struct unpack_run run = THIS_RUN(struct unpack_run);
    FOR_EACH_ELEMENT (i, run)
        store_number(arena, run.output, i, run.width, load_bits(arena, run.input, (ulong)i * run.bits, run.bits));
}

struct pack_run {
    struct run_head head;
    uint fault, input;
    uint output;
    uint codec, bits, input_width, input_count;
    uint padding; /* in place, for the last byte */
};

KERNEL(openzl_pack, WIDE_LANES)
{
    struct pack_run run = THIS_RUN(struct pack_run);
    FOR_EACH_ELEMENT (i, run) {
        uint byte = i == run.head.elements - 1 ? run.padding : 0, index = (ulong)i * 8 / run.bits;
        for (int at = (long)((ulong)index * run.bits) - (long)i * 8; at < 8 && index < run.input_count;
             at += run.bits) {
            ulong value = load_number(arena, run.input, index++, run.input_width);
            if (value >> (run.bits - 1) > 1)
                FAIL(run);
            byte |= at < 0 ? value >> -at : value << at;
        }
        arena[run.output + i] = byte;
    }
}

struct partition_run {
    struct run_head head;
    uint fault, buckets, fields, positions, bases; /* a position for each field, and a base for each bucket */
    uint output;
    uint codec, width, position_width, bucket_count;
};

KERNEL(openzl_partition, WIDE_LANES)
{
    struct partition_run run = THIS_RUN(struct partition_run);
    FOR_EACH_ELEMENT (i, run) {
        uint bucket = arena[run.buckets + i];
        ulong first = load_number(arena, run.positions, i, run.position_width);
        ulong field =
            load_bits(arena, run.fields, first, load_number(arena, run.positions, i + 1, run.position_width) - first);
        if (bucket < run.bucket_count)
            store_number(arena, run.output, i, run.width, IN_ARENA(const ulong, run.bases)[bucket] + field);
        else
            FAIL(run);
    }
}

struct bit_split_run {
    struct run_head head;
    uint fault, bit_counts;
    struct buffer_table fields;
    uint output;
    uint codec, width;
};

KERNEL(openzl_bit_split, WIDE_LANES)
{
    struct bit_split_run run = THIS_RUN(struct bit_split_run);
    global const struct listed_buffer *fields = IN_ARENA(const struct listed_buffer, run.fields.at);
    FOR_EACH_ELEMENT (i, run) {
        ulong value = 0;
        for (uint n = 0, shift = 0; n < run.fields.count; shift += arena[run.bit_counts + n++]) {
            ulong field = load_number(arena, fields[n].at, i, fields[n].width);
            if (field >> (arena[run.bit_counts + n] - 1) > 1)
                FAIL(run);
            value |= field << shift;
        }
        store_number(arena, run.output, i, run.width, value);
    }
}
