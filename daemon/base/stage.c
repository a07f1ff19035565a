#include "daemon/base/stage.h"

#include "lib/base/bytes.h"

#define LARGEST_STRIDE ((int64_t)1 << 56) /* more than any region, and all the axes' reaches still add up */

/* A core moves bytes several times as fast as it decodes them, but not in short rows. */
#define FILTERED_PER_COST 4
#define COST_PER_ROW 2

bool check_passes(enum thaw_filter_kind kind, uint32_t computed, uint32_t stored)
{
    /* Before 1.6.3, HDF5 wrote each of Fletcher's sums with its bytes swapped. It still accepts that. */
    uint32_t swapped = (computed & 0x00FF00FF) << 8 | (computed >> 8 & 0x00FF00FF);
    return stored == computed || (kind == THAW_FILTER_FLETCHER32 && stored == swapped);
}

static bool is_integer_width(uint32_t width)
{
    return width == 1 || width == 2 || width == 4 || width == 8;
}

static enum thaw_status read_filter(struct filter *filter, const struct thaw_wire_filter *wire, bool is_before_codec)
{
    if (wire->kind < THAW_FILTER_UNSHUFFLE || wire->kind > THAW_FILTER_CRC32C || wire->flags & ~THAW_FILTER_SIGNED ||
        wire->reserved != 0)
        return THAW_E_UNSUPPORTED;
    *filter = (struct filter){ .kind = (enum thaw_filter_kind)wire->kind,
                               .width = wire->width,
                               .stored_width = wire->stored_width ? wire->stored_width : wire->width,
                               .block_size = wire->block_size ? wire->block_size : UINT32_MAX,
                               .is_signed = wire->flags & THAW_FILTER_SIGNED };
    bool shuffles = filter->kind == THAW_FILTER_UNSHUFFLE || filter->kind == THAW_FILTER_BIT_UNSHUFFLE;
    bool is_valid = shuffles || wire->block_size == 0;
    if (filter->kind == THAW_FILTER_DELTA)
        is_valid &= is_integer_width(filter->width) && is_integer_width(filter->stored_width) && !is_before_codec;
    else
        is_valid &= (wire->width == 0) == filter_is_check(filter->kind) && wire->stored_width == 0 && wire->flags == 0;
    return is_valid ? THAW_OK : THAW_E_INVALID;
}

/* Works back from the chunk to the codec. */
static enum thaw_status find_sizes(struct stage *stage, uint64_t size)
{
    stage->chunk_size = stage->largest_size = (uint32_t)size;
    for (uint32_t i = stage->filter_count; i-- > stage->filters_before_codec && size <= LARGEST_CHUNK;) {
        const struct filter *filter = &stage->filters[i];
        if (filter->kind == THAW_FILTER_DELTA && size % filter->width != 0)
            return THAW_E_INVALID;
        if (filter->kind == THAW_FILTER_DELTA)
            size = size / filter->width * filter->stored_width;
        size += filter_is_check(filter->kind) ? CHECK_BYTES : 0;
        stage->largest_size = (uint32_t)max_u64(stage->largest_size, size);
    }
    stage->coded_size = (uint32_t)size;
    return size <= LARGEST_CHUNK ? THAW_OK : THAW_E_LIMIT;
}

static bool reach_is_within(int64_t stride, uint64_t count, int64_t most)
{
    return stride >= -most && stride <= most && (uint64_t)llabs(stride) <= (uint64_t)most / (count - 1);
}

/* An axis that runs backwards in the array is turned round, and goes in among the others by its stride there. */
static enum thaw_status add_axis(struct stage *stage, struct thaw_wire_axis wire)
{
    struct box *box = &stage->box;
    if (wire.count > LARGEST_CHUNK / stage->box_bytes)
        return THAW_E_LIMIT;
    if (!reach_is_within(wire.chunk_stride, wire.count, LARGEST_CHUNK) ||
        !reach_is_within(wire.array_stride, wire.count, LARGEST_STRIDE))
        return THAW_E_RANGE;
    int64_t steps = (int64_t)wire.count - 1, from_reach = wire.chunk_stride * steps;
    stage->box_bytes *= (uint32_t)wire.count;
    *(from_reach < 0 ? &stage->lowest_from : &stage->end_from) += from_reach;
    *(wire.array_stride < 0 ? &stage->first_to : &stage->end_to) += wire.array_stride * steps;
    if (wire.array_stride < 0)
        stage->first_from += from_reach;
    struct axis axis = { (uint32_t)wire.count,
                         (int32_t)(wire.array_stride < 0 ? -wire.chunk_stride : wire.chunk_stride),
                         (uint64_t)llabs(wire.array_stride) };
    uint32_t at = box->rank++;
    for (; at > 0 && box->axes[at - 1].to > axis.to; at--)
        box->axes[at] = box->axes[at - 1];
    box->axes[at] = axis;
    return THAW_OK;
}

static enum thaw_status read_box(struct stage *stage, const struct thaw_wire_stage *wire)
{
    uint64_t element_size = wire->element_size ? wire->element_size : stage->chunk_size;
    for (uint32_t i = 0; i < wire->axis_count; i++)
        if (wire->axes[i].count == 0)
            return THAW_OK;
    if (element_size > stage->chunk_size)
        return THAW_E_RANGE;
    stage->end_from = stage->end_to = stage->box_bytes = stage->box.row = (uint32_t)element_size;
    for (uint32_t i = 0; i < wire->axis_count; i++) {
        enum thaw_status status = wire->axes[i].count > 1 ? add_axis(stage, wire->axes[i]) : THAW_OK;
        if (status != THAW_OK)
            return status;
    }
    if (!box_axes_nest(&stage->box))
        return THAW_E_INVALID;
    box_simplify(&stage->box);
    return THAW_OK;
}

static enum thaw_status read_stage(struct stage *stage, const struct thaw_wire_stage *wire)
{
    if (wire->reserved != 0)
        return THAW_E_UNSUPPORTED;
    if (wire->filter_count > THAW_MOST_FILTERS || wire->filters_before_codec > wire->filter_count ||
        wire->axis_count > THAW_MOST_AXES || wire->chunk_size == 0)
        return THAW_E_INVALID;
    stage->filter_count = wire->filter_count;
    stage->filters_before_codec = wire->filters_before_codec;
    enum thaw_status status = THAW_OK;
    for (uint32_t i = 0; i < stage->filter_count && status == THAW_OK; i++)
        status = read_filter(&stage->filters[i], &wire->filters[i], i < stage->filters_before_codec);
    if (status == THAW_OK)
        status = find_sizes(stage, wire->chunk_size);
    return status == THAW_OK ? read_box(stage, wire) : status;
}

void stage_read(struct stage *stage, const struct thaw_wire_stage *wire)
{
    *stage = (struct stage){ 0 };
    stage->status = read_stage(stage, wire);
}

bool stage_rewrites_input(const struct stage *stage)
{
    for (uint32_t i = 0; i < stage->filters_before_codec; i++)
        if (!filter_is_check(stage->filters[i].kind))
            return true;
    return false;
}

/* `lowest` is at most 0, and `end` at least 0. */
static bool lies_within(uint64_t offset, int64_t lowest, int64_t end, uint64_t size)
{
    return offset <= size && (uint64_t)-lowest <= offset && (uint64_t)end <= size - offset;
}

static enum thaw_status admit_sizes(struct item *item, const struct stage *stage, uint64_t checks_size)
{
    if (item->input_size < checks_size)
        return THAW_E_TRUNCATED;
    if (item->format == THAW_FORMAT_STORED && item->input_size - checks_size != stage->coded_size)
        return THAW_E_CONTENT_SIZE;
    uint64_t held = max_u64(stage->largest_size, stage->filters_before_codec > 0 ? item->input_size : 0);
    if (held > LARGEST_CHUNK)
        return THAW_E_LIMIT;
    if (held <= item->max_window)
        return THAW_OK;
    item->detail = held;
    return THAW_E_WINDOW;
}

enum thaw_status stage_attach(struct item *item, struct item_stage *own, const struct stage *stage,
                              const struct thaw_wire_placement *placement)
{
    if (stage->status != THAW_OK)
        return stage->status;
    if (item->format == THAW_FORMAT_AUTO || item->format == THAW_FORMAT_OPENZL)
        return THAW_E_INVALID;
    if (!lies_within(placement->chunk_offset, stage->lowest_from, stage->end_from, stage->chunk_size) ||
        !lies_within(placement->array_offset, stage->first_to, stage->end_to, item->room))
        return THAW_E_RANGE;
    uint64_t checks_size = 0;
    for (uint32_t i = 0; i < stage->filters_before_codec; i++)
        checks_size += filter_is_check(stage->filters[i].kind) ? CHECK_BYTES : 0;
    enum thaw_status status = admit_sizes(item, stage, checks_size);
    if (status != THAW_OK)
        return status;
    *own = (struct item_stage){ .shared = stage,
                                .to = item->output + ((int64_t)placement->array_offset + stage->first_to),
                                .from = (uint32_t)((int64_t)placement->chunk_offset + stage->first_from),
                                .input_size = item->input_size };
    item->stage = own;
    item->input_size -= checks_size;
    item->is_one_chunk = true;
    item->output = NULL;
    item->room = stage->coded_size;
    return THAW_OK;
}

uint64_t stage_cost(const struct item *item)
{
    const struct stage *stage = item->stage->shared;
    uint64_t moved = stage->filters_before_codec * item->input_size + stage->box_bytes +
                     (uint64_t)(stage->filter_count - stage->filters_before_codec) * stage->largest_size;
    return moved / FILTERED_PER_COST + (uint64_t)stage->box_bytes / max_u64(stage->box.row, 1) * COST_PER_ROW;
}
