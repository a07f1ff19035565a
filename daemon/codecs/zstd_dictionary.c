#include "daemon/codecs/zstd_dictionary.h"

#include "cl/entropy/fse_counts.h"
#include "cl/zstd/rules.h"
#include "lib/base/bytes.h"
#include "lib/framing/zstd_headers.h"

#include <stdlib.h>

enum {
    MAGIC_AND_ID_BYTES = 8,
    REPEAT_BYTES = 12
};

/* Steps over one table's description, noting where it began. */
static bool pass_fse_table(const struct memory *memory, enum zstd_code code, uint32_t *at, uint32_t *table_at)
{
    int16_t counts[ZSTD_MOST_SYMBOLS];
    struct fse_distribution distribution =
        fse_read_counts(memory->base + *at, (uint32_t)min_u64(memory->size - *at, ZSTD_DESCRIPTION_BYTES),
                        zstd_symbol_limit(code), zstd_log_limit(code), counts);
    *table_at = *at;
    *at += distribution.size;
    return distribution.size > 0;
}

static bool parse_trained(const struct memory *memory, struct zstd_dictionary *dictionary)
{
    uint32_t at = MAGIC_AND_ID_BYTES;
    if (memory->size <= at)
        return false;
    dictionary->id = (uint32_t)read_le(memory->base + 4, 4);
    dictionary->huffman_at = at;
    at += zstd_huffman_description_size(memory->base[at]);
    if (memory->size <= at || !pass_fse_table(memory, ZSTD_OFFSETS, &at, &dictionary->offsets_at) ||
        !pass_fse_table(memory, ZSTD_MATCH_LENGTHS, &at, &dictionary->match_lengths_at) ||
        !pass_fse_table(memory, ZSTD_LITERAL_LENGTHS, &at, &dictionary->literal_lengths_at) ||
        memory->size - at < REPEAT_BYTES)
        return false;
    dictionary->content_at = at + REPEAT_BYTES;
    for (size_t i = 0; i < 3; i++) {
        dictionary->repeats[i] = (uint32_t)read_le(memory->base + at + 4 * i, 4);
        if (dictionary->repeats[i] == 0 || dictionary->repeats[i] > memory->size - dictionary->content_at)
            return false;
    }
    return true;
}

static void release(struct attachment *attachment)
{
    free(CONTAINER_OF(attachment, struct zstd_dictionary, attachment));
}

static struct attachment *parse(const struct memory *memory, void *context)
{
    (void)context;
    struct zstd_dictionary *dictionary = malloc(sizeof *dictionary);
    if (!dictionary)
        return NULL;
    *dictionary = (struct zstd_dictionary){ .attachment.release = release, .repeats = ZSTD_INITIAL_REPEATS };
    dictionary->trained = memory->size >= MAGIC_AND_ID_BYTES && zstd_is_trained_dictionary(memory->base, memory->size);
    dictionary->valid = !dictionary->trained || parse_trained(memory, dictionary);
    return &dictionary->attachment;
}

const struct zstd_dictionary *zstd_dictionary_of(struct memory *memory)
{
    static const char key;
    struct attachment *attachment = memory_attachment(memory, &key, parse, NULL);
    return attachment ? CONTAINER_OF(attachment, struct zstd_dictionary, attachment) : NULL;
}
