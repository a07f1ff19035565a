#include "daemon/formats/openzl/checksums.h"

#include "daemon/formats/openzl/answers.h"

#define LONGEST_SPECIAL_CASE 240
#define WORTH_A_SECOND_LOOK (32 * MIB) /* a few milliseconds */

static bool is_wanted(const struct item *item, bool present)
{
    return present && !(item->flags & THAW_NO_CHECK);
}

bool header_check_holds(const struct item *item, const struct openzl_frame_header *frame, const uint8_t *bytes)
{
    return !is_wanted(item, frame->compressed_checksums) ||
           (uint8_t)openzl_checksum(bytes, frame->size - 1) == read_le(bytes + frame->size - 1, 1);
}

/* 1 for the chunk's last field, 2 for the one before. */
static uint32_t checksum_from_end(const struct chunk *chunk, uint64_t fields)
{
    return (uint32_t)read_le(chunk->bytes + chunk->header.size - fields * OPENZL_CHECKSUM_BYTES, OPENZL_CHECKSUM_BYTES);
}

bool compressed_checksum_fails(const struct chunk *chunk)
{
    return is_wanted(chunk->item, chunk->frame->compressed_checksums) && chunk->header.size <= WORTH_A_SECOND_LOOK &&
           openzl_checksum(chunk->bytes, chunk->header.size - OPENZL_CHECKSUM_BYTES) != checksum_from_end(chunk, 1);
}

static void hash_on_device(const struct node *node, buffer_index message, uint32_t size, uint32_t expected,
                           bool is_stored)
{
    buffer_index secret = node->chunk->shared->buffers.secret;
    uint64_t blocks = divide_up(size, OPENZL_HASH_BLOCK);
    buffer_index sums = new_scratch(node, OPENZL_HASH_SUM_BYTES, blocks);
    launch(node, KERNEL_OPENZL_HASH_BLOCKS, blocks, BUFFERS(secret, message), BUFFERS(sums),
           PARAMETERS(size, is_stored));
    for (uint32_t first = 0; first < blocks; first += OPENZL_HASH_LEG)
        launch(node, KERNEL_OPENZL_HASH_CHAIN, 1, BUFFERS(secret, sums), BUFFERS(sums),
               PARAMETERS(size, expected, is_stored, first));
}

void plan_compressed_checksum(struct chunk *chunk)
{
    struct node node = whole_chunk(chunk, "compressed checksum");
    if (!is_wanted(chunk->item, chunk->frame->compressed_checksums))
        return;
    uint32_t size = (uint32_t)chunk->header.size - OPENZL_CHECKSUM_BYTES;
    if (size <= LONGEST_SPECIAL_CASE)
        require(&node, !compressed_checksum_fails(chunk), THAW_E_CHECKSUM);
    else
        hash_on_device(&node, part_of(&node, chunk->shared->buffers.input, chunk->input_at, size), size,
                       checksum_from_end(chunk, 1), true);
}

void plan_content_checksum(struct chunk *chunk, const struct value *content)
{
    struct node node = whole_chunk(chunk, "content checksum");
    if (!is_wanted(chunk->item, chunk->frame->content_checksums))
        return;
    uint32_t checksum = checksum_from_end(chunk, 1 + chunk->frame->compressed_checksums);
    if (content->size > LONGEST_SPECIAL_CASE) {
        hash_on_device(&node, content->bytes, content->size, checksum, false);
        return;
    }
    chunk->short_content = (struct short_content){ true, chunk->shared->answer_bytes, content->size, checksum };
    tell(&node, content->bytes, content->size, chunk->short_content.at);
    charge_scratch(&node, 1, content->size);
    chunk->shared->answer_bytes += content->size;
}
