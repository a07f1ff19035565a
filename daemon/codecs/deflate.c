#include "daemon/codecs/deflate.h"

#include "cl/common/crc_product.h"
#include "lib/framing/gzip_headers.h"

#include <pthread.h>
#include <stdlib.h>
#include <zlib.h>

#define LEAST_PART_COST (4 * KIB) /* building its codes takes as long as this much output */
#define TABLE_BYTES_PER_PART 256
#define TABLE_BYTES_PER_SPAN (sizeof(struct lz_span) + sizeof(struct deflate_span) + sizeof(struct deflate_sum))
#define TABLE_BYTES_PER_SECTION (sizeof(struct deflate_checkpoint) + 64)

/* Each section builds its codes twice, so they are as large as still leaves enough of them to fill a GPU. */
#define SECTIONS_TO_FILL_A_DEVICE 1024
#define MOST_SECTIONS 4096 /* so that the bits of a part can be counted in 31 */
#define FEWEST_SECTIONS 4
#define SECTION_SIZE_RANGE 8 /* they shrink by at most this much for that reason */
#define SMALLEST_SECTION 256
#define STEPS_PER_SECTION (DEFLATE_SECTION_STEPS / 4) /* leaves time to pass a few starts that were guessed wrong */

#define SEQUENCE_BYTES_PER_BYTE 4 /* of input, in ordinary data */
#define LEAST_SEQUENCE_PIECE (2 * DEFLATE_STRETCH_MATCHES * LZ_SEQUENCE_BYTES)
#define LEAST_LITERAL_PIECE (2 * DEFLATE_STRETCH_BITS)

#define SPARE_SECTIONS 4
#define SPANS_PER_SECTION 3
#define FIRST_SECTIONS_SPANS 4
#define MOST_SPANS (LZ_MOST_SPANS / 2)
#define USUAL_MEMBER (8 * KIB) /* of input: each takes a span, so a stream's first part has one for this much */

/* An open part's input is meant to nearly fill its capacity. What lies past a stop is uploaded and parsed in
 * vain, so input grows only with what was really used, and time stays linear. */
#define SPARE_SHARE 32
#define FIRST_RATIO 4
#define GROWTH 8
#define LEAST_INPUT (4 * KIB)
#define FEWEST_SECTIONS_TRIED 32

#define LOW_SIZE_BITS 9

static const struct transform find = { "find", KERNEL_DEFLATE_FIND, NULL };
static const struct transform guess = { "guess", KERNEL_DEFLATE_GUESS, NULL };
static const struct transform parse = { "parse", KERNEL_DEFLATE_PARSE, NULL };
static const struct transform chain = { "chain", KERNEL_DEFLATE_CHAIN, NULL };
static const struct transform place = { "place", KERNEL_DEFLATE_PLACE, NULL };
static const struct transform sum_spans = { "sum", KERNEL_DEFLATE_SUM, NULL };

void deflate_rewind(struct deflate_codec *codec, const struct deflate_codec *mark)
{
    lz_rewind(&codec->lz, &mark->lz);
    codec->parts.count = mark->parts.count;
    codec->checkpoints.count = mark->checkpoints.count;
    codec->scratch_bytes = mark->scratch_bytes;
    codec->section_count = mark->section_count;
    codec->reports_sections = mark->reports_sections;
}

void deflate_free(struct deflate_codec *codec)
{
    lz_free(&codec->lz);
    free(codec->parts.at);
    free(codec->checkpoints.at);
    free(codec->results.at);
    free(codec->next_checkpoints.at);
    free(codec->sums.at);
    free(codec->section_results.at);
    free(codec->section_checkpoints.at);
    free(codec->section_places.at);
}

static uint64_t most_sequence_bytes(const struct deflate_part *part)
{
    return min_u64(part->capacity / DEFLATE_SHORTEST_MATCH, (uint64_t)part->in_size * 8 / DEFLATE_LEAST_MATCH_BITS) *
           LZ_SEQUENCE_BYTES;
}

static uint32_t full_spans(uint32_t capacity)
{
    return capacity <= DEFLATE_LARGEST_SPAN ? 1 : (capacity - DEFLATE_LARGEST_SPAN) / DEFLATE_FULL_SPAN + 2;
}

void deflate_size_uncut_part(struct deflate_part *part)
{
    part->own_sequences = (uint32_t)most_sequence_bytes(part);
    part->own_literals = (uint32_t)round_up(min_u64(part->capacity, (uint64_t)part->in_size * 8), LZ_SEQUENCE_BYTES);
    part->scratch_size = part->own_sequences + part->own_literals;
    part->span_count = part->own_spans = full_spans(part->capacity);
}

/* Gives a part that has its input and capacity its sections, scratch and spans. Both are at most what a batch holds. */
static void shape_part(struct deflate_part *part, uint32_t section_size, uint32_t member_spans)
{
    part->section_size = section_size;
    if (part->in_size <= (FEWEST_SECTIONS - 1) * section_size) {
        deflate_size_uncut_part(part);
        part->span_count = part->own_spans += member_spans;
        return;
    }

    /* Literals take less scratch than the shortest matches would. A section leaves half of its last pieces unused. */
    part->section_count = (uint32_t)divide_up(part->in_size, section_size);
    part->least_steps = DEFLATE_SECTION_STEPS;
    part->own_sequences = (uint32_t)max_u64((uint64_t)SEQUENCE_BYTES_PER_BYTE * section_size, LEAST_SEQUENCE_PIECE);
    part->own_literals = (uint32_t)max_u64(section_size, LEAST_LITERAL_PIECE);
    uint64_t unused =
        max_u64((part->own_sequences + part->own_literals) / 2, LEAST_SEQUENCE_PIECE + LEAST_LITERAL_PIECE);
    part->scratch_size = (uint32_t)(most_sequence_bytes(part) + (part->section_count + SPARE_SECTIONS) * unused);
    part->own_spans = FIRST_SECTIONS_SPANS;
    part->span_count =
        FIRST_SECTIONS_SPANS +
        (uint32_t)max_u64(full_spans(part->capacity) + SPANS_PER_SECTION * part->section_count, member_spans);
}

static uint64_t scratch_of(const struct deflate_part *part)
{
    return part->scratch_size + TABLE_BYTES_PER_PART + part->span_count * TABLE_BYTES_PER_SPAN +
           part->section_count * TABLE_BYTES_PER_SECTION;
}

static bool fits_memory(const struct budget *budget, const struct deflate_part *part)
{
    return part->in_size + scratch_of(part) + lz_memory_for(budget, part->capacity, part->span_count) <=
           budget_memory_left(budget);
}

/* For a part's input, and for its output. */
static uint64_t largest_part(const struct budget *budget)
{
    uint64_t most = budget->limit.output + budget->limit.output / 8;
    return most - min_u64(most, budget->used.output);
}

/* The batch has memory for one small part past its budget. */
bool deflate_size_whole_part(const struct budget *budget, uint64_t input, uint64_t capacity, struct deflate_part *part)
{
    bool is_small = max_u64(input, capacity) <= DEFLATE_LARGEST_SPAN;
    if (!is_small &&
        (max_u64(input, capacity) > largest_part(budget) || input > (uint64_t)MOST_SECTIONS * budget->section_size))
        return false;
    *part = (struct deflate_part){ .in_size = (uint32_t)input, .capacity = (uint32_t)capacity };
    shape_part(part, budget->section_size, 0);
    return (is_small && part->section_count == 0) || fits_memory(budget, part);
}

static uint64_t scaled(uint64_t value, uint64_t times, uint64_t over)
{
    return value * times / max_u64(over, 1);
}

static uint32_t section_size_for(const struct budget *budget, const struct deflate_pace *pace, uint64_t input)
{
    uint64_t size =
        min_u64(max_u64(input / SECTIONS_TO_FILL_A_DEVICE + QUAD_BYTES, budget->section_size / SECTION_SIZE_RANGE),
                budget->section_size);
    if (pace->steps > 0)
        size = min_u64(size, scaled(STEPS_PER_SECTION, pace->input, pace->steps));
    return (uint32_t)max_u64(size / QUAD_BYTES * QUAD_BYTES, min_u64(SMALLEST_SECTION, budget->section_size));
}

/* With no more input or output than `most`, but for the room that a full span needs. */
static struct deflate_part open_part_within(const struct budget *budget, const struct deflate_pace *pace, uint64_t most,
                                            uint64_t input, uint64_t room, bool all_must_fit)
{
    uint64_t capacity = min_u64(max_u64(most, DEFLATE_LARGEST_SPAN), room);
    uint64_t likely = scaled(capacity - capacity / SPARE_SHARE, pace->input, pace->output);
    bool takes_the_rest = input <= likely + likely / 4 || (all_must_fit && capacity == room);
    uint64_t size = min_u64(takes_the_rest ? input : likely, min_u64(most, pace->most_input ? pace->most_input : most));
    uint32_t section_size = section_size_for(budget, pace, size);
    size = min_u64(min_u64(size, (uint64_t)MOST_SECTIONS * section_size),
                   scaled(MOST_SPANS / 2, pace->input, pace->spans));
    size = min_u64(max_u64(size, LEAST_INPUT), input);

    uint64_t ample = max_u64(scaled(4 * size, pace->output, pace->input), DEFLATE_LARGEST_SPAN);
    struct deflate_part part = { .in_size = (uint32_t)size,
                                 .capacity =
                                     (uint32_t)min_u64(capacity, min_u64(ample, size * DEFLATE_GREATEST_RATIO)) };
    shape_part(&part, section_size, (uint32_t)min_u64(scaled(2 * size, pace->spans, pace->input) + 2, MOST_SPANS));
    return part;
}

struct deflate_part deflate_size_open_part(const struct budget *budget, const struct deflate_pace *pace, uint64_t input,
                                           uint64_t room, bool all_must_fit)
{
    struct deflate_pace first = { 2 * USUAL_MEMBER, 2 * USUAL_MEMBER * FIRST_RATIO, 1, 0, pace->most_input };
    for (uint64_t most = largest_part(budget);; most -= most / 16) {
        struct deflate_part part =
            open_part_within(budget, pace->input ? pace : &first, most, input, room, all_must_fit);
        if (most <= LEAST_INPUT || fits_memory(budget, &part))
            return part;
    }
}

bool deflate_add_part(struct deflate_codec *codec, const struct deflate_part *part,
                      const struct deflate_checkpoint *from)
{
    struct lz_tables *lz = &codec->lz;
    if (!VECTOR_RESERVE(codec->parts, 1) || (from && !VECTOR_RESERVE(codec->checkpoints, 1)))
        return false;
    struct deflate_part *added = &VECTOR_NEXT(codec->parts);
    *added = *part;
    added->slice = lz->slices.count;
    added->out = lz->slice.out + lz->slice.capacity;
    added->first_span = lz->span_count;
    added->scratch = codec->scratch_bytes;
    added->first_section = codec->section_count;
    added->checkpoint = from ? codec->checkpoints.count : DEFLATE_NONE;
    if (from)
        VECTOR_NEXT(codec->checkpoints) = *from;
    codec->scratch_bytes += part->scratch_size;
    codec->section_count += part->section_count;

    /* A flood of empty blocks has no output and is not free, so a part counts for its input if that is more. */
    uint64_t cost = max_u64(part->in_size, LEAST_PART_COST);
    lz->budget->used.output += cost - min_u64(cost, part->capacity);
    lz_add_block(lz, part->capacity, part->span_count, scratch_of(part));
    return true;
}

#define ADD_ROWS(plan, name, type, count) plan_add_scratch(plan, name, shape_of_table(sizeof(type), count))

/* Each list of operands matches its kernel's row. */
void deflate_add_runs(struct deflate_codec *codec, struct plan *plan, struct lz_buffers b)
{
    uint32_t part_count = codec->parts.count, section_count = codec->section_count, span_count = codec->lz.span_count;
    uint32_t open_count = codec->checkpoints.count, cut_count = section_count > 0 ? part_count : 0;
    buffer_index parts = PLAN_ADD_TABLE(plan, "deflate parts", codec->parts, false);
    buffer_index checkpoints = PLAN_ADD_TABLE(plan, "checkpoints", codec->checkpoints, false);
    buffer_index found = ADD_ROWS(plan, "found blocks", struct deflate_found, section_count);
    buffer_index starts = ADD_ROWS(plan, "starts", struct deflate_start, section_count);
    buffer_index pools = ADD_ROWS(plan, "pools", struct deflate_pool, cut_count);
    buffer_index parsed = ADD_ROWS(plan, "parsed spans", struct deflate_span, span_count);
    buffer_index ends = ADD_ROWS(plan, "section results", struct deflate_result, section_count);
    buffer_index end_checkpoints =
        ADD_ROWS(plan, "section checkpoints", struct deflate_checkpoint, open_count > 0 ? section_count : 0);
    buffer_index places = ADD_ROWS(plan, "section places", struct deflate_place, section_count);
    b.literals = b.sequences =
        plan_add_scratch(plan, "literals and sequences", bound_of(THAW_OUTPUT_SERIAL, 1, codec->scratch_bytes));
    lz_add_buffers(&codec->lz, plan, &b);
    buffer_index results = PLAN_ADD_REPORT(plan, "results", codec->results, part_count);
    buffer_index next = PLAN_ADD_REPORT(plan, "next checkpoints", codec->next_checkpoints, open_count);
    buffer_index sums = PLAN_ADD_REPORT(plan, "sums", codec->sums, span_count);
    if (codec->reports_sections) {
        PLAN_REPORT(plan, ends, codec->section_results);
        PLAN_REPORT(plan, end_checkpoints, codec->section_checkpoints);
        PLAN_REPORT(plan, places, codec->section_places);
    }
    if (!plan->incomplete)
        plan_buffer(plan, results)->early = plan_buffer(plan, next)->early = open_count > 0;

    plan_add_run(plan, (struct run){ &find, WHOLE_BATCH, section_count, 1, .parameters = { part_count } },
                 BUFFERS(parts, b.input), BUFFERS(found, pools));
    plan_add_run(plan, (struct run){ &guess, WHOLE_BATCH, section_count, 1, .parameters = { part_count } },
                 BUFFERS(parts, checkpoints, b.input, found), BUFFERS(starts));
    plan_add_run(plan, (struct run){ &parse, WHOLE_BATCH, part_count + section_count, 1, .parameters = { part_count } },
                 BUFFERS(parts, checkpoints, b.input, starts, pools),
                 BUFFERS(b.literals, parsed, pools, results, next, ends, end_checkpoints));
    plan_add_run(plan, (struct run){ .transform = &chain, .elements = cut_count },
                 BUFFERS(parts, ends, end_checkpoints, results, next, pools), BUFFERS(results, next, pools, places));
    plan_add_run(plan, (struct run){ &place, WHOLE_BATCH, span_count, 1, .parameters = { part_count } },
                 BUFFERS(parts, b.slices, b.frames, results, pools, places, parsed, b.input),
                 BUFFERS(b.spans, b.progress, sums, b.output));
    lz_add_runs(&codec->lz, plan, &b);
    plan_add_run(plan, (struct run){ &sum_spans, WHOLE_BATCH, span_count, 1, .parameters = { part_count } },
                 BUFFERS(parts, b.spans, b.progress, b.output, sums), BUFFERS(sums));
}

enum thaw_status deflate_result_of(const struct deflate_codec *codec, uint32_t frame, uint32_t generation,
                                   struct deflate_result *result)
{
    const struct deflate_part *part = &codec->parts.at[frame];
    *result = codec->results.at[frame];
    enum thaw_status stop = (enum thaw_status)verdict_status(result->verdict, generation);
    bool is_possible = result->end_bit <= (uint64_t)part->in_size * 8 && result->size <= part->capacity &&
                       result->spans <= part->span_count && result->member_end <= result->end_bit / 8 &&
                       (result->member_end == 0 || result->member_start <= result->size);
    if (stop != THAW_E_DEVICE && is_possible)
        return stop;
    *result = (struct deflate_result){ 0 };
    return THAW_E_DEVICE;
}

void deflate_go_on(const struct deflate_codec *codec, uint32_t frame, const struct deflate_result *result,
                   struct deflate_checkpoint *checkpoint, struct deflate_pace *pace)
{
    const struct deflate_part *part = &codec->parts.at[frame];
    uint32_t used = result->end_bit / 8;
    uint32_t most = (uint32_t)max_u64((uint64_t)used * GROWTH, FEWEST_SECTIONS_TRIED * part->section_size);
    *checkpoint = codec->next_checkpoints.at[part->checkpoint];
    if (used < part->in_size / 2)
        pace->most_input = most;
    else if (pace->most_input > 0)
        pace->most_input = (uint32_t)max_u64(pace->most_input, most);

    /* A short feed says too little, unless the part could not even finish it. */
    if (used >= LEAST_INPUT || used < part->in_size / 2)
        *pace = (struct deflate_pace){ max_u64(used, 1), result->size, result->spans, result->steps, pace->most_input };
}

/* Chaining has replaced the first section's result and checkpoint with those of the whole part. */
struct deflate_pause deflate_pause_after(const struct deflate_codec *codec, uint32_t frame, uint32_t spans,
                                         uint32_t generation, uint32_t *section)
{
    const struct deflate_part *part = &codec->parts.at[frame];
    struct deflate_result whole;
    enum thaw_status stop = deflate_result_of(codec, frame, generation, &whole);
    if (spans == whole.spans && (stop == THAW_E_TRUNCATED || stop == THAW_E_NO_ROOM || stop == THAW_E_AGAIN))
        return (struct deflate_pause){ &codec->next_checkpoints.at[part->checkpoint], whole.end_bit };
    for (*section = (uint32_t)max_u64(*section, 1); *section < part->section_count; ++*section) {
        const uint32_t row = part->first_section + *section, first_span = codec->section_places.at[row].first_span;
        const struct deflate_result *own = &codec->section_results.at[row];
        if (first_span == DEFLATE_NONE || first_span + own->spans < spans)
            continue;
        if (first_span + own->spans > spans || own->next == DEFLATE_NONE || own->end_bit > whole.end_bit)
            break;
        return (struct deflate_pause){ &codec->section_checkpoints.at[row], own->end_bit };
    }
    return (struct deflate_pause){ 0 };
}

/* What carries a CRC over a span is the product of an entry of each. Finding it anew would take ten times as long. */
static uint32_t over_low_bits[1 << LOW_SIZE_BITS], over_high_bits[(DEFLATE_LARGEST_SPAN >> LOW_SIZE_BITS) + 1];

/* Returns the next power. */
static uint32_t fill_with_powers(uint32_t *table, size_t count, uint32_t base)
{
    uint32_t power = CRC_ONE;
    for (size_t i = 0; i < count; i++, power = crc_multiply(CRC_32, power, base))
        table[i] = power;
    return power;
}

static void fill_crc_tables(void)
{
    const uint32_t over_a_step = fill_with_powers(over_low_bits, COUNT_OF(over_low_bits), CRC_OVER_A_BYTE);
    fill_with_powers(over_high_bits, COUNT_OF(over_high_bits), over_a_step);
}

static uint32_t join_crcs(uint32_t first, const struct deflate_sum *span)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_crc_tables);
    const uint32_t over_the_span = crc_multiply(CRC_32, over_low_bits[span->size % COUNT_OF(over_low_bits)],
                                                over_high_bits[span->size >> LOW_SIZE_BITS]);
    return crc_multiply(CRC_32, first, over_the_span) ^ span->checksum;
}

enum thaw_status deflate_join_span(const struct deflate_codec *codec, uint32_t frame, uint32_t span,
                                   uint32_t generation, struct member_sum *sum)
{
    const struct deflate_part *part = &codec->parts.at[frame];
    const struct deflate_sum *own = deflate_span(codec, frame, span);
    enum thaw_status status = (enum thaw_status)verdict_status(own->verdict, generation);
    if ((status != THAW_OK && status != THAW_E_OFFSET) || own->size > DEFLATE_LARGEST_SPAN ||
        own->member_end > part->in_size)
        return THAW_E_DEVICE;
    if (sum->size == 0)
        sum->checksum = own->checksum;
    else if (own->size > 0 && part->checksum == DEFLATE_CRC32)
        sum->checksum = join_crcs(sum->checksum, own);
    else if (own->size > 0 && part->checksum == DEFLATE_ADLER32)
        sum->checksum = (uint32_t)adler32_combine(sum->checksum, own->checksum, own->size);
    sum->size += own->size;
    return status;
}
