#include "daemon/formats/zstd.h"

#include "daemon/codecs/zstd_dictionary.h"
#include "daemon/formats/zstd/planner.h"
#include "lib/base/bytes.h"

#include <zstd.h>

enum thaw_status zstd_admit_frame(struct item *item, const struct zstd_frame_header *frame)
{
    if (item->feed)
        item->feed->window = frame->has_content_size ? min_u64(frame->window, frame->content_size) : frame->window;
    if (frame->window > item->max_window) {
        item->detail = frame->window;
        return THAW_E_WINDOW;
    }
    uint32_t given_id = 0;
    if (item->dictionary) {
        const struct zstd_dictionary *dictionary = zstd_dictionary_of(item->dictionary);
        if (!dictionary || !dictionary->valid)
            return dictionary ? THAW_E_DICTIONARY_CORRUPT : THAW_E_NO_MEMORY;
        given_id = dictionary->id;
    }
    if (frame->dictionary_id && frame->dictionary_id != given_id) {
        item->detail = frame->dictionary_id;
        return item->dictionary ? THAW_E_DICTIONARY_WRONG : THAW_E_DICTIONARY_NEEDED;
    }
    return THAW_OK;
}

static bool recognises(const uint8_t *bytes, uint64_t size)
{
    struct zstd_frame_header frame;
    return zstd_read_frame_header(bytes, min_u64(size, ZSTD_MAGIC_BYTES), &frame) != THAW_E_UNKNOWN_FORMAT;
}

static struct first_frame peek(const uint8_t *bytes, uint64_t size)
{
    struct zstd_frame_header frame;
    if (zstd_read_frame_header(bytes, size, &frame) != THAW_OK || frame.skippable)
        return (struct first_frame){ 0 };
    return (struct first_frame){
        .content_size = frame.content_size,
        .history = frame.has_content_size ? min_u64(frame.window, frame.content_size) : frame.window,
    };
}

static size_t encode(const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (!context)
        return 0;
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    size_t frame_size = ZSTD_compress2(context, frame, room, plain, size);
    ZSTD_freeCCtx(context);
    return ZSTD_isError(frame_size) ? 0 : frame_size;
}

const struct format zstd_format = {
    .id = THAW_FORMAT_ZSTD,
    .name = "zstd",
    .recognises = recognises,
    .peek = peek,
    .measure = zstd_measure,
    .encode = encode,
    .planner = &zstd_planner_class,
};
