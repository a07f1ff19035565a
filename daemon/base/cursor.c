#include "daemon/base/cursor.h"

#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>

void cursor_free(struct cursor *cursor)
{
    free(cursor->kept);
    *cursor = (struct cursor){ 0 };
}

/* Memory grows with the bytes that have come, not with what a header promises. */
static bool reserve(struct cursor *cursor, uint64_t size, uint64_t most)
{
    if (cursor->kept_at > 0)
        memmove(cursor->kept, cursor->kept + cursor->kept_at, cursor->kept_size);
    cursor->kept_at = 0;
    if (size <= cursor->kept_capacity)
        return true;
    uint64_t capacity = min_u64(2 * size, max_u64(most, cursor->kept_capacity + cursor->kept_capacity / 4));
    uint8_t *kept = realloc(cursor->kept, capacity);
    if (!kept)
        return false;
    cursor->kept = kept;
    cursor->kept_capacity = capacity;
    return true;
}

void cursor_attach(struct cursor *cursor, struct item *item)
{
    cursor->item = item;
    if (!item->feed)
        return;
    cursor->past_first_frame |= item->feed->past_first_frame;
    if (item->feed->earlier_byte && cursor->position == 0 && cursor->kept_size == 0 && reserve(cursor, 1, 1))
        cursor->kept[cursor->kept_size++] = item->feed->earlier_byte;
    cursor_skip(cursor, cursor->left_to_skip);
}

enum thaw_status cursor_need(struct cursor *cursor, uint64_t size)
{
    struct item *item = cursor->item;
    if (cursor_view(cursor).size >= size)
        return THAW_OK;
    if (cursor_left(cursor) < size && !item->more_input)
        return THAW_E_TRUNCATED;
    uint64_t added = min_u64(size, cursor_left(cursor)) - cursor->kept_size;
    if (!reserve(cursor, cursor->kept_size + added, size))
        return THAW_E_NO_MEMORY;
    if (added > 0)
        memcpy(cursor->kept + cursor->kept_size, item->input + item->consumed, added);
    cursor->kept_size += added;
    item->consumed += added;
    return cursor->kept_size >= size ? THAW_OK : THAW_E_TRUNCATED;
}

/* Once the position is inside the present feed, the copy is dropped and the feed is read where it lies. */
void cursor_pass_kept(struct cursor *cursor, uint64_t size)
{
    int64_t offset = cursor_offset(cursor) + (int64_t)size;
    if (offset >= 0) {
        cursor->item->consumed = (uint64_t)offset;
        cursor->kept_at = cursor->kept_size = 0;
    } else {
        cursor->kept_at += size;
        cursor->kept_size -= size;
    }
}

void cursor_skip(struct cursor *cursor, uint64_t size)
{
    uint64_t now = min_u64(size, cursor_left(cursor));
    if (now > 0)
        cursor_pass(cursor, now);
    cursor->left_to_skip = size - now;
}

void cursor_report_boundary(const struct cursor *cursor)
{
    struct item *item = cursor->item;
    if (item->feed && cursor->past_first_frame && cursor->left_to_skip == 0)
        item->feed->last_boundary = (struct boundary){ cursor_offset(cursor), item->size, true };
}

void cursor_report_fault(const struct cursor *cursor)
{
    if (cursor->item->feed)
        cursor->item->feed->good_input = cursor_offset(cursor);
}

void cursor_rewind(struct cursor *cursor, struct cursor_mark mark)
{
    cursor->position = mark.position;
    cursor->item->consumed = mark.consumed;
    cursor->left_to_skip = mark.left_to_skip;
    cursor->kept_at = mark.kept_at;
    cursor->kept_size = mark.kept_size;
}
