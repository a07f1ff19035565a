#include "daemon/cpu/zstd_offsets.h"

#include "cl/zstd/codes.h"
#include "daemon/codecs/zstd_dictionary.h"
#include "daemon/formats/zstd.h"
#include "lib/base/bytes.h"

#include <endian.h>
#include <string.h>

enum {
    REPEAT_CODES = 3 /* offset values up to this name a repeat, and larger ones are an offset plus this */
};

/* Sequences are read from the end of their section towards its start (RFC 8878, 3.1.1.3.2.1.2). */
struct backward_reader {
    const uint8_t *bytes;
    uint32_t size;
    int64_t left; /* in bits; negative once it has read too far */
};

/* At most 31 bits. */
static inline uint32_t take_bits(struct backward_reader *reader, uint32_t count)
{
    reader->left -= count;
    if (reader->left < 0)
        return 0;
    uint64_t at = (uint64_t)reader->left / 8, word;
    if (reader->size - at >= sizeof word) {
        memcpy(&word, reader->bytes + at, sizeof word);
        word = le64toh(word);
    } else {
        word = read_le(reader->bytes + at, (unsigned)(reader->size - at));
    }
    return low_bits(word >> (uint64_t)reader->left % 8, count);
}

/* Short frames that share a dictionary share its tables too. */
static void describe(struct sequence_table *table, const uint8_t *bytes, uint64_t size, uint32_t modes)
{
    struct zstd_description description = { 0, (uint16_t)min_u64(size, sizeof table->bytes), (uint16_t)modes };
    table->is_built = table->is_built && table->description.size == description.size &&
                      table->description.modes == modes && memcmp(table->bytes, bytes, description.size) == 0;
    table->description = description;
    memcpy(table->bytes, bytes, description.size);
    table->is_described = true;
}

void offset_check_begin(struct offset_check *check, const struct zstd_frame_header *frame, uint64_t reach,
                        struct memory *dictionary, bool reads_first_block)
{
    check->reads_next_block = reads_first_block;
    check->is_needed = !frame->has_content_size || frame->content_size > reach;
    if (!check->is_needed && !check->reads_next_block)
        return;
    const struct zstd_dictionary *parts = dictionary ? zstd_dictionary_of(dictionary) : NULL;
    check->reach = reach;
    check->largest_block = frame->largest_block;
    check->dictionary_size = parts ? dictionary->size - parts->content_at : 0;
    memcpy(check->repeats, parts ? parts->repeats : (const uint32_t[])ZSTD_INITIAL_REPEATS, sizeof check->repeats);
    for (uint32_t code = 0; code < ZSTD_CODES; code++) {
        check->tables[code].is_described = false;
        if (!parts || !parts->trained)
            continue;
        uint32_t at = (const uint32_t[]){ parts->literal_lengths_at, parts->offsets_at, parts->match_lengths_at }[code];
        describe(&check->tables[code], dictionary->base + at, dictionary->size - at,
                 ZSTD_DESCRIBED << zstd_mode_shift(code));
    }
}

/* A table is built only when it is needed, and short blocks share the predefined ones. */
static void note_tables(struct offset_check *check, const struct zstd_sequences *sequences)
{
    for (uint32_t code = 0; code < ZSTD_CODES; code++) {
        struct sequence_table *table = &check->tables[code];
        uint32_t mode = zstd_table_mode(sequences->modes, code);
        bool stays_predefined = mode == ZSTD_PREDEFINED && table->is_described &&
                                zstd_table_mode(table->description.modes, code) == ZSTD_PREDEFINED;
        if (mode != ZSTD_REPEATED && !stays_predefined)
            describe(table, sequences->bytes, sequences->size, sequences->modes);
    }
}

static struct fse_state state_of(uint32_t entry, uint32_t code, uint32_t log)
{
    uint32_t symbol = fse_symbol(entry), x = entry >> FSE_SYMBOL_BITS, step_bits = log - highest_bit(x);
    uint16_t next = (uint16_t)((x << step_bits) - (1u << log));
    if (code == ZSTD_OFFSETS)
        return (struct fse_state){ 1u << symbol, next, (uint8_t)symbol, (uint8_t)step_bits };
    uint32_t length_code = code == ZSTD_MATCH_LENGTHS ? match_length_code(symbol) : literal_length_code(symbol);
    return (struct fse_state){ length_code >> BASELINE_SHIFT, next, (uint8_t)length_code, (uint8_t)step_bits };
}

static bool build(struct offset_check *check, uint32_t code)
{
    struct sequence_table *table = &check->tables[code];
    if (table->is_built || !table->is_described)
        return table->is_described;
    int16_t counts[ZSTD_MOST_SYMBOLS] = { 0 };
    uint16_t entries[MOST_FSE_STATES] = { 0 };
    table->log = build_sequence_table(table->bytes, table->description, code, entries, counts, &(uint32_t){ 0 });
    if (table->log == CORRUPT_TABLE)
        return false;
    table->most_extra_bits = 0;
    for (uint32_t i = 0; i < 1u << table->log; i++) {
        table->states[i] = state_of(entries[i], code, table->log);
        table->most_extra_bits = (uint32_t)max_u64(table->most_extra_bits, table->states[i].extra_bits);
    }
    return table->is_built = true;
}

/* The bitstream follows the descriptions, and its last byte's highest set bit marks its end. */
static bool open_bitstream(const struct zstd_sequences *sequences, struct backward_reader *reader)
{
    uint32_t at = 0;
    for (uint32_t code = 0; code < ZSTD_CODES && at < sequences->size; code++) {
        int16_t counts[ZSTD_MOST_SYMBOLS];
        uint32_t mode = zstd_table_mode(sequences->modes, code);
        at += mode != ZSTD_DESCRIBED ? mode == ZSTD_ONE_SYMBOL
                                     : fse_read_counts(sequences->bytes + at, sequences->size - at,
                                                       zstd_symbol_limit(code), zstd_log_limit(code), counts)
                                           .size;
    }
    if (at >= sequences->size || sequences->bytes[sequences->size - 1] == 0)
        return false;
    *reader = (struct backward_reader){ sequences->bytes + at, sequences->size - at, 0 };
    reader->left = 8 * (int64_t)(reader->size - 1) + highest_bit(reader->bytes[reader->size - 1]);
    return true;
}

/* RFC 8878, 3.1.1.5. */
static uint32_t resolve_offset(uint32_t repeats[3], uint32_t value, uint32_t literal_length)
{
    uint32_t choice = value > REPEAT_CODES ? REPEAT_CODES : value - 1 + (literal_length == 0);
    uint32_t offset = value > REPEAT_CODES    ? value - REPEAT_CODES
                      : choice < REPEAT_CODES ? repeats[choice]
                                              : repeats[0] - (repeats[0] > 0);
    if (choice > 1)
        repeats[2] = repeats[1];
    if (choice > 0)
        repeats[1] = repeats[0];
    return repeats[0] = offset;
}

/* Without `follows_offsets`, it only checks that they end on their last bit. */
static enum thaw_status read_sequences(struct offset_check *check, const struct zstd_sequences *sequences,
                                       uint64_t position, bool follows_offsets)
{
    const struct sequence_table *literals = &check->tables[ZSTD_LITERAL_LENGTHS];
    const struct sequence_table *offsets = &check->tables[ZSTD_OFFSETS], *matches = &check->tables[ZSTD_MATCH_LENGTHS];
    struct backward_reader reader;
    if (!build(check, ZSTD_LITERAL_LENGTHS) || !build(check, ZSTD_MATCH_LENGTHS) || !open_bitstream(sequences, &reader))
        return THAW_E_CORRUPT;
    const struct fse_state *literal = &literals->states[take_bits(&reader, literals->log)];
    const struct fse_state *offset = &offsets->states[take_bits(&reader, offsets->log)];
    const struct fse_state *match = &matches->states[take_bits(&reader, matches->log)];

    for (uint32_t left = sequences->count; reader.left >= 0;) {
        if (follows_offsets) {
            uint32_t value = offset->baseline + take_bits(&reader, offset->extra_bits);
            uint32_t match_length = match->baseline + take_bits(&reader, match->extra_bits);
            uint32_t literal_length = literal->baseline + take_bits(&reader, literal->extra_bits);
            position += literal_length;
            if (resolve_offset(check->repeats, value, literal_length) > check->reach && position > check->reach)
                return THAW_E_OFFSET;
            position += match_length;
        } else {
            reader.left -= offset->extra_bits + match->extra_bits + literal->extra_bits;
        }
        if (--left == 0)
            return reader.left == 0 ? THAW_OK : THAW_E_CORRUPT;
        uint32_t steps = take_bits(&reader, literal->step_bits + match->step_bits + offset->step_bits);
        uint32_t match_steps = steps >> offset->step_bits;
        literal = &literals->states[literal->next + (match_steps >> match->step_bits)];
        match = &matches->states[match->next + low_bits(match_steps, match->step_bits)];
        offset = &offsets->states[offset->next + low_bits(steps, offset->step_bits)];
    }
    return THAW_E_CORRUPT;
}

/* An offset into the dictionary may pass the reach at first, and must not be repeated later. */
static bool may_reach_too_far(const struct offset_check *check)
{
    uint64_t largest_value = ((uint64_t)2 << check->tables[ZSTD_OFFSETS].most_extra_bits) - 1;
    return largest_value > check->reach + REPEAT_CODES ||
           max_u64(check->repeats[0], max_u64(check->repeats[1], check->repeats[2])) > check->reach;
}

enum thaw_status offset_check_block(struct offset_check *check, const struct zstd_block_header *block,
                                    const uint8_t *payload, uint64_t position)
{
    struct zstd_sequences sequences;
    if (!zstd_find_sequences(payload, block->payload_size, &sequences))
        return THAW_E_CORRUPT;
    uint64_t end = position + check->largest_block;
    bool must_read = check->reads_next_block;
    bool ends_within_reach = !check->is_needed || (block->last && end <= check->reach);
    check->reads_next_block = false;
    if (sequences.count == 0 || (ends_within_reach && !must_read))
        return THAW_OK;
    note_tables(check, &sequences);
    bool library_would_notice = ends_within_reach || end + check->dictionary_size <= check->reach;
    if (library_would_notice && !must_read)
        return THAW_OK;
    if (!build(check, ZSTD_OFFSETS))
        return THAW_E_CORRUPT;
    bool follows_offsets = !library_would_notice && may_reach_too_far(check);
    return must_read || follows_offsets ? read_sequences(check, &sequences, position, follows_offsets) : THAW_OK;
}
