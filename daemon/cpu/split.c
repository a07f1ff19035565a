#include "daemon/cpu/split.h"

#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>

#define TASK_OUTPUT (120 * KIB) /* takes a few times as long as waking a thread; two BGZF members reach it */
#define MOST_TASKS 256
#define LIKELY_RATIO 8 /* a bound can be thousands of times too high */

struct split {
    uint64_t next_bound; /* of the piece after the last task, if it was left out for lack of room */
    uint32_t task_count, joined;
    struct item tasks[];
};

/* How far a search for pieces has come. */
struct search {
    struct view input;
    uint64_t room_used, next_bound;
    uint32_t headers;
    bool is_over;
};

/* Consecutive pieces. */
struct group {
    uint64_t input_size, output_bound, likely_output;
};

static struct group next_group(const struct decoder *decoder, struct search *search)
{
    struct group group = { 0 };
    while (!search->is_over && group.likely_output < TASK_OUTPUT) {
        struct piece piece = { .headers = 1 };
        search->is_over = !decoder->class->find_piece(decoder, search->input, &piece);
        search->headers += piece.headers;
        if (!search->is_over && piece.output_bound > room_left(decoder->cursor.item) - search->room_used) {
            search->next_bound = piece.output_bound;
            search->is_over = true;
        }
        if (search->is_over)
            break;
        search->input.bytes += piece.input_size;
        search->input.size -= piece.input_size;
        search->room_used += piece.output_bound;
        search->is_over = search->headers >= MOST_HEADERS_SEARCHED;
        group.input_size += piece.input_size;
        group.output_bound += piece.output_bound;
        group.likely_output +=
            piece.is_exact ? piece.output_bound : min_u64(piece.output_bound, LIKELY_RATIO * piece.input_size);
    }
    return group;
}

/* Each task's input and room follow those of the one before. */
static void add_task(struct split *split, const struct decoder *decoder, struct group group)
{
    const struct item *item = decoder->cursor.item;
    const struct item *before = split->task_count > 0 ? &split->tasks[split->task_count - 1] : NULL;
    split->tasks[split->task_count++] = (struct item){
        .request = item->request,
        .input = before ? before->input + before->input_size : item->input + item->consumed,
        .output = before ? before->output + before->room : item->output + item->size,
        .input_size = group.input_size,
        .room = group.output_bound,
        .dictionary = item->dictionary,
        .max_window = item->max_window,
        .flags = item->flags,
        .format = item->format_used,
        .element_size = item->element_size,
        .more_input = true, /* blocks end in the middle of a frame */
        .cost = group.input_size + group.likely_output,
    };
}

static bool may_split(const struct decoder *decoder)
{
    const struct cursor *cursor = &decoder->cursor;
    return decoder->class->find_piece && room_left(cursor->item) > TASK_OUTPUT &&
           cursor->position >= decoder->serial_until && cursor_is_clear(cursor) && !cursor->item->whole &&
           !cursor->item->is_one_chunk;
}

struct share split_begin(struct decoder *decoder)
{
    if (!may_split(decoder))
        return (struct share){ 0 };
    const struct item *item = decoder->cursor.item;
    struct search search = { .input = cursor_view(&decoder->cursor) };
    struct group first = next_group(decoder, &search), next = next_group(decoder, &search);
    uint64_t most_tasks = min_u64(divide_up(room_left(item), TASK_OUTPUT), MOST_TASKS);
    struct split *split =
        next.likely_output >= TASK_OUTPUT ? calloc(1, sizeof *split + most_tasks * sizeof *split->tasks) : NULL;
    if (split) {
        add_task(split, decoder, first);
        add_task(split, decoder, next);
        while (split->task_count < most_tasks && (next = next_group(decoder, &search)).input_size > 0)
            add_task(split, decoder, next);
        split->next_bound = search.next_bound;
    }
    /* Whatever comes of it, this input is not searched again, so false headers cost at most one more decoding. */
    decoder->serial_until = decoder->cursor.position + (uint64_t)(search.input.bytes - item->input) - item->consumed;
    decoder->effort += (uint64_t)search.headers * HEADER_EFFORT;
    decoder->split = split;
    return split ? (struct share){ split->tasks, split->task_count } : (struct share){ 0 };
}

static bool take_result(struct decoder *decoder, const struct item *task)
{
    struct item *item = decoder->cursor.item;
    if (task->status != THAW_OK)
        return false;
    if (decoder->class->add_task_output && !decoder->class->add_task_output(decoder, task->output, task->size))
        return false;
    if (task->output != item->output + item->size) /* an earlier task gave less than its bound */
        memmove(item->output + item->size, task->output, task->size);
    item->size += task->size;
    item->frames += task->frames;
    cursor_pass(&decoder->cursor, task->input_size);
    cursor_begin_frame(&decoder->cursor);
    return true;
}

enum thaw_status split_join_next(struct decoder *decoder)
{
    struct split *split = decoder->split;
    const struct item *item = decoder->cursor.item;
    bool is_taken = take_result(decoder, &split->tasks[split->joined++]);
    if (is_taken && split->joined < split->task_count)
        return THAW_OK;
    /* One thread would decode the start of a piece that does not fit, and then its end in the next feed. */
    bool is_full = is_taken && item->feed && split->next_bound > room_left(item);
    split_free(decoder);
    return is_full ? THAW_E_NO_ROOM : THAW_OK;
}

void split_free(struct decoder *decoder)
{
    free(decoder->split);
    decoder->split = NULL;
}
