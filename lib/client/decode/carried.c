#include "lib/client/decode/carried.h"

#include "lib/client/decode/dictionary.h"
#include "lib/framing/zstd_headers.h"

#include <stdlib.h>

static thaw_dictionary *load(thaw_client *client, const uint8_t *bytes, size_t size)
{
    struct thaw_result decoded = { .struct_size = sizeof decoded };
    thaw_dictionary *dictionary = NULL;
    if (zstd_recognises(bytes, size) &&
        thaw_decode(client, bytes, size, NULL, ZSTD_LARGEST_CARRIED_DICTIONARY, &decoded) == THAW_OK) {
        bytes = decoded.output;
        size = decoded.size;
    }
    if (zstd_is_trained_dictionary(bytes, size))
        thaw_dictionary_load(client, bytes, size, &dictionary);
    thaw_free(client, decoded.output);
    return dictionary;
}

thaw_dictionary *thawlib_load_carried_dictionary(struct source *source)
{
    uint8_t header[ZSTD_LONGEST_FRAME_HEADER];
    struct zstd_frame_header frame;
    thaw_dictionary *dictionary = NULL;
    thawlib_source_begin_peeking(source);
    if (zstd_read_frame_header(header, thawlib_source_peek(source, 0, header, sizeof header), &frame) == THAW_OK &&
        frame.may_hold_dictionary && frame.content_size > 0) {
        uint8_t *bytes = malloc(frame.content_size);
        if (bytes && thawlib_source_peek(source, frame.size, bytes, frame.content_size) == frame.content_size)
            dictionary = load(source->client, bytes, frame.content_size);
        free(bytes);
    }
    thawlib_source_end_peeking(source);
    if (dictionary) {
        dictionary->users++;
        dictionary->unloaded = true;
    }
    return dictionary;
}
