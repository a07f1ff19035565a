#include "lib/framing/token_frames.h"

#include "lib/base/bytes.h"
#include "lib/framing/jvm_headers.h"
#include "lib/framing/lz4_headers.h"
#include "lib/framing/mozlz4_headers.h"
#include "lib/framing/snappy_headers.h"

static enum thaw_status start_raw_block(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    (void)input;
    return token_start_frame(cursor, unit, TOKEN_IN_RAW_BLOCK, (struct token_frame){ 0 });
}

/* numcodecs and python-lz4 put a raw block's decoded size before it. */
static enum thaw_status read_lz4_size(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    if (!token_unit_has(unit, sizeof(uint32_t), input.size))
        return THAW_E_TRUNCATED;
    struct token_frame frame = { .content_size = read_le(input.bytes, sizeof(uint32_t)), .has_content_size = true };
    return frame.content_size <= INT32_MAX ? token_start_frame(cursor, unit, TOKEN_IN_RAW_BLOCK, frame)
                                           : THAW_E_FRAME_HEADER;
}

static const struct {
    token_unit_reader *read_start, *read_on;
    bool may_be_empty; /* its writers make no bytes of no content */
} readers[] = {
    [THAW_FORMAT_LZ4] = { lz4_read_frame_header, lz4_read_block_header, false },
    [THAW_FORMAT_LZ4_BLOCK] = { start_raw_block, NULL, false },
    [THAW_FORMAT_LZ4_SIZED] = { read_lz4_size, NULL, false },
    [THAW_FORMAT_SNAPPY] = { snappy_read_preamble, NULL, false },
    [THAW_FORMAT_SNAPPY_FRAMED] = { snappy_read_identifier, snappy_read_chunk_header, true },
    [THAW_FORMAT_SNAPPY_JAVA] = { snappy_java_read_header, snappy_java_read_block, false },
    [THAW_FORMAT_HADOOP_SNAPPY] = { hadoop_snappy_read_header, hadoop_snappy_read_block, true },
    [THAW_FORMAT_HADOOP_LZ4] = { hadoop_lz4_read_header, hadoop_lz4_read_block, true },
    [THAW_FORMAT_LZ4_JAVA] = { lz4_java_read_header, lz4_java_read_block, false },
    [THAW_FORMAT_MOZLZ4] = { mozlz4_read_header, mozlz4_read_block, false },
};

enum thaw_status token_read_unit(enum thaw_format format, struct token_cursor *cursor, struct token_input input,
                                 struct token_unit *unit)
{
    *unit = (struct token_unit){ .kind = TOKEN_INPUT_END };
    if (cursor->phase == TOKEN_BETWEEN_FRAMES) {
        if (input.size == 0 && (cursor->past_first_frame || readers[format].may_be_empty))
            return THAW_OK;
        enum thaw_status status = readers[format].read_start(cursor, input, unit);
        return status == THAW_E_UNKNOWN_FORMAT && cursor->past_first_frame ? THAW_E_TRAILING_DATA : status;
    }
    if (cursor->phase == TOKEN_IN_RAW_BLOCK) {
        unit->kind = TOKEN_RAW_BLOCK;
        return THAW_OK;
    }
    return cursor->phase == TOKEN_AFTER_RAW_BLOCK ? token_end_frame(cursor, unit, 0)
                                                  : readers[format].read_on(cursor, input, unit);
}

/* A declared size that the blocks cannot reach is refused, so that a forged header makes nobody allocate more than
 * the input could decode to. */
enum thaw_status token_measure(enum thaw_format format, const uint8_t *bytes, uint64_t size, uint64_t *decoded,
                               enum thaw_size_kind *kind)
{
    struct token_cursor cursor = { 0 };
    struct token_unit unit;
    uint64_t at = 0, bound = 0;
    *decoded = 0;
    *kind = THAW_SIZE_EXACT;
    do {
        enum thaw_status status =
            token_read_unit(format, &cursor, (struct token_input){ bytes + at, size - at, true }, &unit);
        if (status != THAW_OK || unit.skipped > size - at - unit.size)
            return status != THAW_OK ? status : THAW_E_TRUNCATED;
        at += (uint64_t)unit.size + unit.skipped;
        if (unit.kind == TOKEN_BLOCK) {
            token_pass_block(&cursor, &unit);
            bound += unit.bound;
        }
        if (unit.kind == TOKEN_POSSIBLE_SIZE) { /* believed, if the blocks can yield it */
            cursor.yield = min_u64(unit.bound, bound);
            cursor.yield_is_bound = false;
        }
        if (unit.kind == TOKEN_RAW_BLOCK) {
            if (size == 0)
                return THAW_E_TRUNCATED;
            bound = token_output_bound(format, size - at);
            at = size;
            cursor.phase = TOKEN_AFTER_RAW_BLOCK;
        }
        if ((unit.kind == TOKEN_BLOCK || unit.kind == TOKEN_RAW_BLOCK) && !unit.exact && !cursor.frame.has_content_size)
            *kind = THAW_SIZE_BOUND;
        if (unit.kind == TOKEN_FRAME_END) {
            if (cursor.frame.content_size > bound)
                return THAW_E_CONTENT_SIZE;
            *decoded += cursor.frame.has_content_size ? cursor.frame.content_size : bound;
            bound = 0;
        }
    } while (unit.kind != TOKEN_INPUT_END);
    return THAW_OK;
}
