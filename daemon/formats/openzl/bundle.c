#include "daemon/formats/openzl/bundle.h"

#include <stdlib.h>
#include <string.h>

#define BUNDLE_MAGIC 0x4942CCDAu
#define DICTIONARY_MAGIC 0x4944CCDAu
#define MOST_DICTIONARIES 65536 /* that a node can name */
#define ZSTD_CONTENT_VERSION 1

struct entry {
    const uint8_t *id;
    uint32_t codec; /* 0 for a custom one */
    const uint8_t *content;
    uint32_t size;
};

struct bundled {
    uint32_t codec; /* 0 if the bundle does not hold it, or it is not for a standard codec */
    struct memory memory;
};

struct bundle {
    struct attachment attachment;
    bool is_bundle, valid;
    const uint8_t *id;
    uint32_t count;
    struct bundled *dictionaries;
};

static int by_id(const void *left, const void *right)
{
    return memcmp(((const struct entry *)left)->id, ((const struct entry *)right)->id, OPENZL_ID_BYTES);
}

static bool read_entry(struct openzl_reader *reader, struct entry *entry)
{
    bool has_magic = reader_fixed(reader, 4) == DICTIONARY_MAGIC;
    entry->id = reader->bytes + reader_skip(reader, OPENZL_ID_BYTES);
    entry->codec = (uint32_t)reader_fixed(reader, 4);
    if (reader_fixed(reader, 1) != 0)
        entry->codec = 0;
    entry->size = (uint32_t)reader_fixed(reader, 4);
    entry->content = reader->bytes + reader_skip(reader, entry->size);
    return has_magic && reader->fault == THAW_OK;
}

/* Only zstd takes a dictionary. Its content is a version, a compression level, and an ordinary zstd dictionary. */
static struct bundled unwrap(const struct entry *entry)
{
    struct openzl_reader reader = { .bytes = entry->content, .size = entry->size };
    bool known = reader_fixed(&reader, 4) == ZSTD_CONTENT_VERSION;
    reader_skip(&reader, 4);
    return (struct bundled){ known && reader.fault == THAW_OK ? entry->codec : 0,
                             { .base = (uint8_t *)reader.bytes + reader.at, .size = reader_left(&reader) } };
}

/* False without memory. */
static bool read_dictionaries(struct bundle *bundle, struct openzl_reader *reader, const uint8_t *ids)
{
    struct entry *entries = calloc(bundle->count + 1, sizeof *entries);
    if (!entries)
        return false;
    for (uint32_t i = 0; i < bundle->count && bundle->valid; i++)
        bundle->valid = read_entry(reader, &entries[i]);
    if (bundle->valid)
        qsort(entries, bundle->count, sizeof *entries, by_id);
    for (size_t i = 0; i < bundle->count && bundle->valid; i++) {
        const struct entry *entry =
            bsearch(&(struct entry){ .id = ids + i * OPENZL_ID_BYTES }, entries, bundle->count, sizeof *entries, by_id);
        if (entry)
            bundle->dictionaries[i] = unwrap(entry);
    }
    free(entries);
    return true;
}

static void release(struct attachment *attachment)
{
    struct bundle *bundle = CONTAINER_OF(attachment, struct bundle, attachment);
    for (uint32_t i = 0; bundle->dictionaries && i < bundle->count; i++)
        memory_release_attachments(&bundle->dictionaries[i].memory);
    free(bundle->dictionaries);
    free(bundle);
}

static struct attachment *parse(const struct memory *memory, void *context)
{
    (void)context;
    struct openzl_reader reader = { .bytes = memory->base, .size = memory->size };
    struct bundle *bundle = calloc(1, sizeof *bundle);
    if (!bundle)
        return NULL;
    bundle->attachment.release = release;
    bundle->is_bundle = reader_fixed(&reader, 4) == BUNDLE_MAGIC;
    bundle->id = reader.bytes + reader_skip(&reader, OPENZL_ID_BYTES);
    bool holds_dictionaries = reader_fixed(&reader, 1);
    uint64_t count = reader_fixed(&reader, 4);
    const uint8_t *ids = reader.bytes + reader_skip(&reader, count * OPENZL_ID_BYTES);
    bundle->valid = bundle->is_bundle && reader.fault == THAW_OK && count <= MOST_DICTIONARIES;
    bundle->count = bundle->valid && holds_dictionaries ? (uint32_t)count : 0;
    bundle->dictionaries = calloc(bundle->count + 1, sizeof *bundle->dictionaries);
    if (bundle->dictionaries && read_dictionaries(bundle, &reader, ids))
        return &bundle->attachment;
    release(&bundle->attachment);
    return NULL;
}

static struct bundle *bundle_of(struct memory *memory)
{
    static const char key;
    struct attachment *attachment = memory_attachment(memory, &key, parse, NULL);
    return attachment ? CONTAINER_OF(attachment, struct bundle, attachment) : NULL;
}

enum thaw_status bundle_admit(const struct item *item, const struct openzl_frame_header *frame, uint64_t *detail)
{
    if (!frame->has_bundle)
        return THAW_OK;
    *detail = read_le(frame->bundle_id, sizeof(uint32_t));
    if (!item->dictionary)
        return THAW_E_DICTIONARY_NEEDED;
    const struct bundle *bundle = bundle_of(item->dictionary);
    if (!bundle)
        return THAW_E_NO_MEMORY;
    if (bundle->is_bundle && !bundle->valid)
        return THAW_E_DICTIONARY_CORRUPT;
    return bundle->valid && memcmp(bundle->id, frame->bundle_id, OPENZL_ID_BYTES) == 0 ? THAW_OK
                                                                                       : THAW_E_DICTIONARY_WRONG;
}

struct memory *bundled_dictionary(const struct node *node)
{
    struct bundle *bundle = bundle_of(node->chunk->item->dictionary);
    if (bundle && node->dictionary < bundle->count && bundle->dictionaries[node->dictionary].codec == node->id)
        return &bundle->dictionaries[node->dictionary].memory;
    require(node, false, THAW_E_DICTIONARY_WRONG);
    node->chunk->detail = read_le(node->chunk->frame->bundle_id, sizeof(uint32_t));
    return NULL;
}
