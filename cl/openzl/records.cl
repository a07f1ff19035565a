/* Buffers of records of any width. An element is a unit of the output: 1, 2, 4 or 8 bytes, which divide a record. */
#include "cl/common/copy.h"
#include "cl/openzl/node.h"

struct copy_run {
    struct run_head head; /* an element is a byte */
    uint fault, from;
    uint to;
    uint codec;
};

/* Puts a buffer in its place among others. */
KERNEL(openzl_copy, WIDE_LANES)
{
    struct copy_run run = THIS_RUN(struct copy_run);
    if (!HAS_FAILED(run))
        copy_tile(arena, run.from, run.to, run.head.elements, GROUP_IN(run));
}

struct constant_run {
    struct run_head head;
    uint fault, record;
    uint output;
    uint codec, unit, units_per_record;
};

KERNEL(openzl_constant, WIDE_LANES)
{
    struct constant_run run = THIS_RUN(struct constant_run);
    FOR_EACH_ELEMENT (i, run)
        store_number(arena, run.output, i, run.unit,
                     load_number(arena, run.record, i % run.units_per_record, run.unit));
}

struct tokenize_run {
    struct run_head head;
    uint fault, alphabet, indices;
    uint output;
    uint codec, unit, units_per_record, alphabet_count, index_width;
};

KERNEL(openzl_tokenize, WIDE_LANES)
{
    struct tokenize_run run = THIS_RUN(struct tokenize_run);
    FOR_EACH_ELEMENT (i, run) {
        ulong index = load_number(arena, run.indices, i / run.units_per_record, run.index_width);
        uint unit = (uint)index * run.units_per_record + i % run.units_per_record;
        if (index < run.alphabet_count)
            store_number(arena, run.output, i, run.unit, load_number(arena, run.alphabet, unit, run.unit));
        else
            FAIL(run);
    }
}

struct transpose_run {
    struct run_head head;
    uint fault;
    struct buffer_table planes;
    uint output;
    uint codec, unit, units_per_record;
    uint plane_size; /* 0 if each plane is listed; else they all lie in the first listed buffer */
};

KERNEL(openzl_transpose, WIDE_LANES)
{
    struct transpose_run run = THIS_RUN(struct transpose_run);
    global const struct listed_buffer *planes = IN_ARENA(const struct listed_buffer, run.planes.at);
    FOR_EACH_ELEMENT (i, run) {
        uint record = i / run.units_per_record, first = i % run.units_per_record * run.unit;
        ulong value = 0;
        for (uint plane = first + run.unit; plane-- > first;)
            value = value << 8 | arena[planes[run.plane_size ? 0 : plane].at + plane * run.plane_size + record];
        store_number(arena, run.output, i, run.unit, value);
    }
}

struct zip_fields_run {
    struct run_head head;
    uint fault;
    struct buffer_table fields; /* a unit divides each */
    uint output;
    uint codec, unit, units_per_record, record_count;
};

KERNEL(openzl_zip_fields, WIDE_LANES)
{
    struct zip_fields_run run = THIS_RUN(struct zip_fields_run);
    global const struct listed_buffer *fields = IN_ARENA(const struct listed_buffer, run.fields.at);
    FOR_EACH_ELEMENT (i, run) {
        uint record = i / run.units_per_record, byte = i % run.units_per_record * run.unit;
        struct listed_buffer field =
            fields[ROW_HOLDING(fields, run.fields.count, bytes_before, byte * run.record_count)];
        uint at = field.at + record * field.width + byte - field.bytes_before / run.record_count;
        store_number(arena, run.output, i, run.unit, load_number(arena, at, 0, run.unit));
    }
}
