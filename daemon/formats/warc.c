#include "daemon/formats/warc.h"

#include "daemon/codecs/zstd_dictionary.h"
#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>
#define ZSTD_STATIC_LINKING_ONLY /* for allocators */
#include <zstd.h>

/* The library may copy whatever lies in its buffers, so they must not hold another client's bytes. */
static void *library_alloc(void *opaque, size_t size)
{
    (void)opaque;
    return calloc(1, size);
}

static void library_free(void *opaque, void *bytes)
{
    (void)opaque;
    free(bytes);
}

static struct memory *new_memory(uint64_t size)
{
    struct memory *memory = calloc(1, sizeof *memory + size);
    if (memory) {
        memory->base = (uint8_t *)(memory + 1);
        memory->size = size;
    }
    return memory;
}

void warc_free_dictionary(struct memory *dictionary)
{
    if (dictionary)
        memory_release_attachments(dictionary);
    free(dictionary);
}

/* Leaves *content NULL if that would be too large. */
static enum thaw_status decompress(const struct memory *frame, struct memory **content)
{
    uint64_t bound;
    if (zstd_measure(frame->base, frame->size, &bound, &(enum thaw_size_kind){ 0 }) != THAW_OK)
        return THAW_E_DICTIONARY_CORRUPT;
    if (bound > ZSTD_LARGEST_CARRIED_DICTIONARY)
        return THAW_OK;
    ZSTD_DCtx *context = ZSTD_createDCtx_advanced((ZSTD_customMem){ library_alloc, library_free, NULL });
    *content = context ? new_memory(bound) : NULL;
    const size_t size = *content ? ZSTD_decompressDCtx(context, (*content)->base, bound, frame->base, frame->size) : 0;
    ZSTD_freeDCtx(context);
    if (!*content)
        return THAW_E_NO_MEMORY;
    (*content)->size = ZSTD_isError(size) ? 0 : size;
    return ZSTD_isError(size) ? THAW_E_DICTIONARY_CORRUPT : THAW_OK;
}

enum thaw_status warc_read_dictionary(struct cursor *cursor, const struct zstd_frame_header *frame,
                                      struct memory **dictionary, uint64_t *effort)
{
    struct memory *content = new_memory(frame->content_size);
    if (!content)
        return THAW_E_NO_MEMORY;
    memcpy(content->base, cursor_view(cursor).bytes + frame->size, content->size);
    enum thaw_status status = THAW_OK;
    if (content->size >= ZSTD_MAGIC_BYTES && read_le(content->base, ZSTD_MAGIC_BYTES) == ZSTD_MAGICNUMBER) {
        struct memory *compressed = content;
        content = NULL;
        status = decompress(compressed, &content);
        free(compressed);
    }
    *effort += frame->content_size + (content ? content->size : 0);
    if (content && zstd_is_trained_dictionary(content->base, content->size)) {
        warc_free_dictionary(*dictionary);
        *dictionary = content;
        cursor->outlasts_frames = true;
        if (cursor->item->feed)
            cursor->item->feed->format = THAW_FORMAT_ZSTD;
    } else {
        free(content);
    }
    if (status == THAW_OK) {
        cursor_begin_frame(cursor);
        cursor_pass(cursor, frame->size + frame->content_size);
    }
    return status;
}

struct memory *warc_choose_dictionary(const struct zstd_frame_header *frame, struct memory *given,
                                      struct memory *carried)
{
    if (!given || !carried)
        return given ? given : carried;
    const struct zstd_dictionary *parsed = zstd_dictionary_of(carried);
    return frame->dictionary_id != 0 && parsed && parsed->id == frame->dictionary_id ? carried : given;
}
