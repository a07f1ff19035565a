#include "daemon/codecs/deflate.h"

#include <stdlib.h>
#include <zlib.h>

#define LEAST_PART_COST (4 * KIB) /* building its codes takes as long as this much output */
#define TABLE_BYTES_PER_PART 192
#define TABLE_BYTES_PER_SPAN (sizeof(struct lz_span) + sizeof(struct deflate_sum))

static const struct transform parse = { "parse", KERNEL_DEFLATE_PARSE, NULL };
static const struct transform sum_spans = { "sum", KERNEL_DEFLATE_SUM, NULL };

void deflate_rewind(struct deflate_codec *codec, const struct deflate_codec *mark)
{
    lz_rewind(&codec->lz, &mark->lz);
    codec->parts.count = mark->parts.count;
    codec->checkpoints.count = mark->checkpoints.count;
    codec->literal_bytes = mark->literal_bytes;
    codec->sequence_bytes = mark->sequence_bytes;
}

void deflate_free(struct deflate_codec *codec)
{
    lz_free(&codec->lz);
    free(codec->parts.at);
    free(codec->checkpoints.at);
    free(codec->results.at);
    free(codec->next_checkpoints.at);
    free(codec->sums.at);
}

bool deflate_add_part(struct deflate_codec *codec, struct deflate_part part, const struct deflate_checkpoint *from)
{
    struct lz_tables *lz = &codec->lz;
    if (!VECTOR_RESERVE(codec->parts, 1) || (from && !VECTOR_RESERVE(codec->checkpoints, 1)))
        return false;
    uint64_t bits = (uint64_t)part.in_size * 8, literal_bytes = min_u64(part.capacity, bits);
    uint64_t sequence_bytes =
        min_u64(part.capacity / DEFLATE_SHORTEST_MATCH, bits / DEFLATE_LEAST_MATCH_BITS) * LZ_SEQUENCE_BYTES;
    uint32_t spans = deflate_spans_for(part.capacity);
    part.slice = lz->slices.count;
    part.out = lz->slice.out + lz->slice.capacity;
    part.literals = codec->literal_bytes;
    part.sequences = codec->sequence_bytes;
    part.checkpoint = from ? codec->checkpoints.count : DEFLATE_NO_CHECKPOINT;
    VECTOR_NEXT(codec->parts) = part;
    if (from)
        VECTOR_NEXT(codec->checkpoints) = *from;
    codec->literal_bytes += literal_bytes;
    codec->sequence_bytes += sequence_bytes;

    /* A flood of empty blocks has no output and is not free, so a part counts for its input if that is more. */
    uint64_t cost = max_u64(part.in_size, LEAST_PART_COST);
    lz->budget->used.output += cost - min_u64(cost, part.capacity);
    lz_add_block(lz, part.capacity, spans,
                 literal_bytes + sequence_bytes + TABLE_BYTES_PER_PART + spans * TABLE_BYTES_PER_SPAN);
    return true;
}

/* Each list of operands matches its kernel's row. */
void deflate_add_runs(struct deflate_codec *codec, struct plan *plan, struct lz_buffers buffers)
{
    uint32_t part_count = codec->parts.count, span_count = codec->lz.span_count;
    buffer_index parts = PLAN_ADD_TABLE(plan, "deflate parts", codec->parts, false);
    buffer_index checkpoints = PLAN_ADD_TABLE(plan, "checkpoints", codec->checkpoints, false);
    buffers.literals = plan_add_scratch(plan, "literals", bound_of(THAW_OUTPUT_SERIAL, 1, codec->literal_bytes));
    buffers.sequences = plan_add_scratch(
        plan, "sequences", bound_of(THAW_OUTPUT_STRUCT, LZ_SEQUENCE_BYTES, codec->sequence_bytes / LZ_SEQUENCE_BYTES));
    lz_add_buffers(&codec->lz, plan, &buffers);
    buffer_index results = PLAN_ADD_REPORT(plan, "results", codec->results, part_count);
    buffer_index next = PLAN_ADD_REPORT(plan, "next checkpoints", codec->next_checkpoints, codec->checkpoints.count);
    buffer_index sums = PLAN_ADD_REPORT(plan, "sums", codec->sums, span_count);

    struct lz_buffers b = buffers;
    plan_add_run(plan, (struct run){ .transform = &parse, .elements = part_count },
                 BUFFERS(parts, b.slices, b.frames, checkpoints, b.input),
                 BUFFERS(b.literals, b.sequences, b.spans, b.progress, results, next, b.output));
    lz_add_runs(&codec->lz, plan, &b);
    plan_add_run(plan, (struct run){ &sum_spans, WHOLE_BATCH, span_count, 1, .parameters = { part_count } },
                 BUFFERS(parts, b.frames, b.spans, b.progress, b.output), BUFFERS(sums));
}

static void join_span(struct member_sum *sum, uint32_t kind, const struct deflate_sum *span)
{
    if (sum->size == 0)
        sum->checksum = span->checksum;
    else if (span->size > 0 && kind == DEFLATE_CRC32)
        sum->checksum = (uint32_t)crc32_combine(sum->checksum, span->checksum, span->size);
    else if (span->size > 0 && kind == DEFLATE_ADLER32)
        sum->checksum = (uint32_t)adler32_combine(sum->checksum, span->checksum, span->size);
    sum->size += span->size;
}

struct deflate_stop deflate_outcome(const struct deflate_codec *codec, uint32_t frame, uint32_t generation,
                                    struct member_sum *sum, struct deflate_checkpoint *next)
{
    const struct deflate_part *part = &codec->parts.at[frame];
    const struct deflate_result *result = &codec->results.at[frame];
    const struct deflate_sum *spans = codec->sums.at + codec->lz.frames.at[frame].first_span;
    struct member_sum joined = *sum;
    for (uint32_t i = 0; i < codec->lz.frames.at[frame].span_count; i++) {
        enum thaw_status status = (enum thaw_status)verdict_status(spans[i].verdict, generation);
        if (status != THAW_OK)
            return (struct deflate_stop){ .reason = status };
        join_span(&joined, part->checksum, &spans[i]);
    }
    if (joined.size - sum->size > part->capacity || result->end_bit > (uint64_t)part->in_size * 8)
        return (struct deflate_stop){ .reason = THAW_E_DEVICE };
    *sum = joined;
    if (part->checkpoint != DEFLATE_NO_CHECKPOINT)
        *next = codec->next_checkpoints.at[part->checkpoint];
    return (struct deflate_stop){ (enum thaw_status)verdict_status(result->verdict, generation), result->end_bit };
}
