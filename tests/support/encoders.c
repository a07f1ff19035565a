#include "tests/support/encoders.h"

#include "tests/support/check.h"

enum {
    MOST_SYMBOLS = 53,
    MOST_STATES = 512,
    LONGEST_CODE = 11,
    NO_STATE = MOST_STATES
};

struct bit_writer {
    struct sample *out;
    uint64_t bits;
    unsigned held;
};

struct fse_table {
    unsigned log;
    int counts[MOST_SYMBOLS];
    struct {
        unsigned symbol, bits, base;
    } states[MOST_STATES];
};

struct huffman_code {
    uint8_t weights[256];
    unsigned codes[256], log, last;
};

void append_number(struct sample *out, uint64_t value, unsigned size)
{
    for (unsigned i = 0; i < size; i++)
        sample_append(out, &(uint8_t){ (uint8_t)(value >> (8 * i)) }, 1);
}

static unsigned top_bit(uint32_t value)
{
    return 31 - (unsigned)__builtin_clz(value);
}

static void put_bits(struct bit_writer *writer, uint64_t value, unsigned count)
{
    writer->bits |= value << writer->held;
    for (writer->held += count; writer->held >= 8; writer->held -= 8, writer->bits >>= 8)
        append_number(writer->out, writer->bits, 1);
}

static void pad_to_byte(struct bit_writer *writer)
{
    put_bits(writer, 0, (8 - writer->held) % 8);
}

static void close_stream(struct bit_writer *writer)
{
    put_bits(writer, 1, 1);
    pad_to_byte(writer);
}

/* A symbol that would get no state is given the count -1. */
static void normalise(struct fse_table *table, const uint32_t *histogram)
{
    uint64_t total = 0;
    unsigned spare = 1u << table->log, left = spare, commonest = 0;
    for (unsigned symbol = 0; symbol < MOST_SYMBOLS; symbol++) {
        total += histogram[symbol];
        spare -= histogram[symbol] > 0;
        commonest = histogram[symbol] > histogram[commonest] ? symbol : commonest;
    }
    for (unsigned symbol = 0; symbol < MOST_SYMBOLS; symbol++) {
        int share = (int)((uint64_t)histogram[symbol] * spare / max_u64(total, 1));
        table->counts[symbol] = share ? share + 1 : -(histogram[symbol] > 0);
        left -= (unsigned)abs(table->counts[symbol]);
    }
    table->counts[commonest] = abs(table->counts[commonest]) + (int)left;
}

static void spread(struct fse_table *table)
{
    unsigned size = 1u << table->log, common = size, position = 0, seen[MOST_SYMBOLS] = { 0 };
    for (unsigned symbol = 0; symbol < MOST_SYMBOLS; symbol++)
        if (table->counts[symbol] < 0)
            table->states[--common].symbol = symbol;
    for (unsigned symbol = 0; symbol < MOST_SYMBOLS; symbol++) {
        for (int i = 0; i < table->counts[symbol]; i++) {
            table->states[position].symbol = symbol;
            do
                position = (position + size / 2 + size / 8 + 3) & (size - 1);
            while (position >= common);
        }
    }
    for (unsigned state = 0; state < size; state++) {
        unsigned symbol = table->states[state].symbol, rank = (unsigned)abs(table->counts[symbol]) + seen[symbol]++;
        table->states[state].bits = table->log - top_bit(rank);
        table->states[state].base = (rank << table->states[state].bits) - size;
    }
}

static void describe(struct sample *out, const struct fse_table *table)
{
    struct bit_writer writer = { .out = out };
    put_bits(&writer, table->log - 5, 4);
    for (unsigned symbol = 0, left = 1u << table->log; left > 0;) {
        int count = table->counts[symbol++];
        unsigned value = (unsigned)(count + 1), width = top_bit(left + 1), short_values = (2u << width) - 2 - left;
        put_bits(&writer, value >> width ? value + short_values : value, width + (value >= short_values));
        left -= (unsigned)abs(count);
        for (unsigned zeros = 3; count == 0 && zeros == 3;) {
            for (zeros = 0; zeros < 3 && table->counts[symbol] == 0; zeros++)
                symbol++;
            put_bits(&writer, zeros, 2);
        }
    }
    pad_to_byte(&writer);
}

static void make_table(struct sample *out, struct fse_table *table, const uint32_t *histogram, unsigned log)
{
    *table = (struct fse_table){ .log = log };
    normalise(table, histogram);
    spread(table);
    describe(out, table);
}

/* Finds the symbol's state that leads to `next`, and writes the bits that take it there. */
static unsigned step_back(struct bit_writer *writer, const struct fse_table *table, unsigned symbol, unsigned next)
{
    unsigned state = 0;
    while (table->states[state].symbol != symbol ||
           (next != NO_STATE && (next - table->states[state].base) >> table->states[state].bits))
        state++;
    if (next != NO_STATE)
        put_bits(writer, next - table->states[state].base, table->states[state].bits);
    return state;
}

/* Splits leaves at random until every symbol has one. */
static void make_code(struct huffman_code *code, struct sample literals, uint64_t seed)
{
    bool used[256] = { true, true, true };
    unsigned lengths[256] = { 0 }, leaves = 0;
    for (size_t i = 0; i < literals.size; i++)
        used[literals.data[i]] = true;
    *code = (struct huffman_code){ 0 };
    for (unsigned symbol = 0; symbol < 256; symbol++) {
        if (used[symbol] && leaves++ > 0) {
            unsigned leaf = sample_random(&seed) % (leaves - 1);
            while (lengths[leaf] == LONGEST_CODE)
                leaf = (leaf + 1) % (leaves - 1);
            lengths[leaves - 1] = ++lengths[leaf];
            code->log = (unsigned)max_u64(code->log, lengths[leaf]);
        }
        code->last = used[symbol] ? symbol : code->last;
    }
    for (unsigned symbol = 0, leaf = 0; symbol < 256; symbol++)
        code->weights[symbol] = used[symbol] ? (uint8_t)(code->log + 1 - lengths[leaf++]) : 0;
    for (unsigned weight = 1, entry = 0; weight <= code->log; weight++) {
        for (unsigned symbol = 0; symbol < 256; symbol++) {
            if (code->weights[symbol] == weight) {
                code->codes[symbol] = entry >> (weight - 1);
                entry += 1u << (weight - 1);
            }
        }
    }
}

static void write_coded_weights(struct sample *out, const struct huffman_code *code)
{
    uint32_t histogram[MOST_SYMBOLS] = { 1, 1 }; /* two symbols at least, so that the last state asks for bits */
    for (unsigned symbol = 0; symbol < code->last; symbol++)
        histogram[code->weights[symbol]]++;
    size_t header = out->size;
    append_number(out, 0, 1);
    struct fse_table table;
    make_table(out, &table, histogram, 6);
    struct bit_writer writer = { .out = out };
    unsigned states[2] = { NO_STATE, NO_STATE };
    for (unsigned symbol = code->last; symbol-- > 0;)
        states[symbol % 2] = step_back(&writer, &table, code->weights[symbol], states[symbol % 2]);
    put_bits(&writer, states[1], table.log);
    put_bits(&writer, states[0], table.log);
    close_stream(&writer);
    assert_in_range(out->size - header - 1, 1, 127);
    out->data[header] = (uint8_t)(out->size - header - 1);
}

static void write_direct_weights(struct sample *out, const struct huffman_code *code)
{
    assert_in_range(code->last, 1, 128);
    append_number(out, 127 + code->last, 1);
    for (unsigned symbol = 0; symbol < code->last; symbol += 2)
        append_number(out, code->weights[symbol] << 4 | (symbol + 1 < code->last ? code->weights[symbol + 1] : 0), 1);
}

static void write_streams(struct sample *out, const struct huffman_code *code, struct sample literals, unsigned streams)
{
    size_t jump_table = out->size, each = divide_up(literals.size, streams);
    append_number(out, 0, 2 * (streams - 1));
    for (size_t stream = 0; stream < streams; stream++) {
        struct bit_writer writer = { .out = out };
        size_t start = out->size;
        for (size_t i = min_u64((stream + 1) * each, literals.size); i-- > stream * each;)
            put_bits(&writer, code->codes[literals.data[i]], code->log + 1 - code->weights[literals.data[i]]);
        close_stream(&writer);
        for (size_t i = 0; i < 2 && stream + 1 < streams; i++)
            out->data[jump_table + 2 * stream + i] = (uint8_t)((out->size - start) >> (8 * i));
    }
}

void encode_literals(struct sample *out, struct sample literals, struct literals_coding coding)
{
    if (coding.streams == 0) {
        append_number(out, 3 << 2 | literals.size << 4, 3);
        if (literals.size > 0)
            sample_append(out, literals.data, literals.size);
        return;
    }
    struct huffman_code code;
    struct sample body = { 0 };
    make_code(&code, literals, coding.seed);
    (coding.coded_weights ? write_coded_weights : write_direct_weights)(&body, &code);
    write_streams(&body, &code, literals, coding.streams);
    unsigned width = 10;
    while (max_u64(literals.size, body.size) >> width)
        width += 4;
    assert_true(coding.streams == 4 || width == 10);
    unsigned size_format = coding.streams == 1 ? 0 : (width - 6) / 4;
    append_number(out, 2 | size_format << 2 | literals.size << 4 | (uint64_t)body.size << (4 + width), (width + 2) / 4);
    sample_append(out, body.data, body.size);
    free(body.data);
}

enum {
    LITERAL_LENGTH,
    OFFSET,
    MATCH_LENGTH,
    FIELDS
};

struct coded_value {
    unsigned symbol, extra, extra_bits;
};

static struct coded_value code_length(uint32_t value, unsigned plain_symbols, const uint8_t *extra_bits)
{
    if (value < plain_symbols)
        return (struct coded_value){ value, 0, 0 };
    struct coded_value coded = { plain_symbols, value - plain_symbols, *extra_bits };
    for (; coded.extra >> coded.extra_bits; coded.symbol++, coded.extra_bits = *++extra_bits)
        coded.extra -= 1u << coded.extra_bits;
    return coded;
}

static struct coded_value code_field(struct sequence sequence, unsigned field)
{
    static const uint8_t literal_bits[] = { 1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16 };
    static const uint8_t match_bits[] = { 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16 };
    if (field == LITERAL_LENGTH)
        return code_length(sequence.literals, 16, literal_bits);
    if (field == MATCH_LENGTH)
        return code_length(sequence.match - 3, 32, match_bits);
    unsigned bits = top_bit(sequence.offset);
    return (struct coded_value){ bits, sequence.offset - (1u << bits), bits };
}

/* Returns the table's mode. */
static unsigned write_table(struct sample *out, struct fse_table *table, const struct sequence *sequences,
                            uint32_t count, unsigned field)
{
    uint32_t histogram[MOST_SYMBOLS] = { 0 };
    for (uint32_t i = 0; i < count; i++)
        histogram[code_field(sequences[i], field).symbol]++;
    unsigned first = code_field(sequences[0], field).symbol;
    if (histogram[first] == count) {
        *table = (struct fse_table){ .states[0].symbol = first };
        append_number(out, first, 1);
        return 1;
    }
    make_table(out, table, histogram, (unsigned)min_u64(5 + count / 16, field == OFFSET ? 8 : 9));
    return 2;
}

void encode_sequences(struct sample *out, const struct sequence *sequences, uint32_t count)
{
    if (count < 128)
        append_number(out, count, 1);
    else if (count < 0x7F00)
        append_number(out, (128 + (count >> 8)) | (count & 255) << 8, 2);
    else
        append_number(out, 255 | (count - 0x7F00) << 8, 3);
    if (count == 0)
        return;
    size_t modes = out->size;
    append_number(out, 0, 1);
    struct fse_table tables[FIELDS];
    for (unsigned field = 0; field < FIELDS; field++) {
        unsigned mode = write_table(out, &tables[field], sequences, count, field);
        out->data[modes] |= mode << (6 - 2 * field);
    }

    /* Everything is written in the reverse of the order in which it is read. */
    static const unsigned state_order[] = { OFFSET, MATCH_LENGTH, LITERAL_LENGTH };
    static const unsigned extra_order[] = { LITERAL_LENGTH, MATCH_LENGTH, OFFSET };
    struct bit_writer writer = { .out = out };
    unsigned states[FIELDS] = { NO_STATE, NO_STATE, NO_STATE };
    for (uint32_t n = count; n-- > 0;) {
        for (unsigned i = 0; i < FIELDS; i++) {
            unsigned field = state_order[i];
            states[field] = step_back(&writer, &tables[field], code_field(sequences[n], field).symbol, states[field]);
        }
        for (unsigned i = 0; i < FIELDS; i++) {
            struct coded_value coded = code_field(sequences[n], extra_order[i]);
            put_bits(&writer, coded.extra, coded.extra_bits);
        }
    }
    for (unsigned field = FIELDS; field-- > 0;)
        put_bits(&writer, states[field], tables[field].log);
    close_stream(&writer);
}
