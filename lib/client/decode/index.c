#include "lib/client/decode/index.h"

#include "lib/framing/gzip_headers.h"
#include "lib/framing/zstd_headers.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Of the output between places that are kept. The headers of the frames between are read again. */
#define SPACING (256 * KIB)

/* zstd's seekable format ends in a skippable frame that holds an entry for each frame, and then a footer. */
#define SEEK_TABLE_MAGIC 0x184D2A5Eu
#define SEEK_FOOTER_MAGIC 0x8F92EAB1u
enum {
    SEEK_HEADER_BYTES = 8,
    SEEK_FOOTER_BYTES = 9, /* the number of frames, a descriptor, the magic number */
    SEEK_HAS_CHECKSUMS = 0x80,
    SEEK_RESERVED_BITS = 0x7C,
    SEEK_ENTRY_BYTES = 8, /* the frame's size and its content's; 4 more with a checksum */

    GZI_NUMBER_BYTES = 8, /* a count, then pairs of offsets: in the input, in the output */
    LONGEST_HEADER = 256, /* that is looked at */
    ENTRIES_READ_TOGETHER = 256
};

/* How many places lie at or before the offset. */
static size_t rank_of(const struct index *index, uint64_t output)
{
    size_t low = 0, high = index->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (index->places[middle].output <= output)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct place place_before(const struct index *index, size_t rank)
{
    return rank > 0 ? index->places[rank - 1] : (struct place){ 0 };
}

static void keep(struct index *index, struct place place, uint64_t spacing)
{
    const size_t rank = rank_of(index, place.output);
    if (place.output - place_before(index, rank).output < spacing)
        return;
    if (index->count == index->capacity) {
        const size_t capacity = max_u64(2 * index->capacity, ENTRIES_READ_TOGETHER);
        struct place *grown = reallocarray(index->places, capacity, sizeof *grown);
        if (!grown)
            return;
        index->places = grown;
        index->capacity = capacity;
    }
    memmove(index->places + rank + 1, index->places + rank, (index->count++ - rank) * sizeof place);
    index->places[rank] = place;
}

void thawlib_index_note(struct index *index, struct place frame_start)
{
    keep(index, frame_start, SPACING);
}

void thawlib_index_free(struct index *index)
{
    free(index->places);
    *index = (struct index){ 0 };
}

static bool pass_bgzf_member(struct source *source, const uint8_t *header, size_t size, struct place *place)
{
    const uint32_t member = gzip_stated_member_size(header, size);
    uint8_t trailer[GZIP_SIZE_BYTES + GZIP_MAGIC_BYTES];
    const size_t got =
        member ? thawlib_source_peek(source, place->input + member - GZIP_SIZE_BYTES, trailer, sizeof trailer) : 0;
    /* To gzip the stated size is a mere extra field, so it counts only if a member or the end follows. */
    if (got != GZIP_SIZE_BYTES &&
        !(got == sizeof trailer && gzip_recognises(trailer + GZIP_SIZE_BYTES, GZIP_MAGIC_BYTES)))
        return false;
    *place = (struct place){ place->input + member, place->output + read_le(trailer, GZIP_SIZE_BYTES),
                             place->frames + 1, NULL };
    return true;
}

static bool pass_zstd_frame(struct source *source, const uint8_t *header, size_t size, uint64_t most,
                            struct place *place)
{
    struct zstd_frame_header frame;
    if (zstd_read_frame_header(header, size, &frame) != THAW_OK)
        return false;
    uint64_t at = place->input + frame.size;

    if (frame.skippable) {
        place->input = at + frame.content_size;
        return true;
    }
    if (!frame.has_content_size || frame.content_size > most)
        return false;
    for (struct zstd_block_header block = { 0 }; !block.last; at += block.size) {
        uint8_t bytes[ZSTD_BLOCK_HEADER_BYTES];
        if (thawlib_source_peek(source, at, bytes, sizeof bytes) != sizeof bytes ||
            zstd_read_block_header(bytes, sizeof bytes, &frame, &block) == THAW_E_BLOCK)
            return false;
    }
    if (thawlib_source_peek(source, at - 1, &(uint8_t){ 0 }, 1) != 1)
        return false;
    *place = (struct place){ at, place->output + frame.content_size, place->frames + 1, NULL };
    return true;
}

/* False unless its headers tell where the frame at this place ends, and that is within `most` bytes of output. */
static bool pass_frame(struct source *source, uint64_t most, struct place *place)
{
    uint8_t header[LONGEST_HEADER];
    const size_t size = thawlib_source_peek(source, place->input, header, sizeof header);
    struct place end = *place;
    const bool is_passed = gzip_recognises(header, size) ? pass_bgzf_member(source, header, size, &end)
                                                         : pass_zstd_frame(source, header, size, most, &end);
    if (!is_passed || end.output - place->output > most)
        return false;
    *place = end;
    return true;
}

static bool read_seek_entries(struct index *index, struct source *source, uint64_t at, uint64_t count, unsigned stride)
{
    const uint64_t table_start = at - SEEK_HEADER_BYTES;
    uint8_t entries[ENTRIES_READ_TOGETHER * (SEEK_ENTRY_BYTES + sizeof(uint32_t))];
    struct place place = { 0 };
    while (place.frames < count) {
        const size_t size = min_u64(count - place.frames, ENTRIES_READ_TOGETHER) * stride;
        if (thawlib_source_peek(source, at + place.frames * stride, entries, size) != size)
            return false;
        for (const uint8_t *entry = entries; entry < entries + size; entry += stride) {
            place = (struct place){ place.input + read_le(entry, 4), place.output + read_le(entry + 4, 4),
                                    place.frames + 1, NULL };
            keep(index, place, 1);
        }
    }
    return place.input == table_start; /* or the table is that of the last of some joined files */
}

static bool read_seek_table(struct index *index, struct source *source)
{
    uint8_t footer[SEEK_FOOTER_BYTES], header[SEEK_HEADER_BYTES];
    if (source->size < sizeof footer + sizeof header ||
        thawlib_source_peek(source, source->size - sizeof footer, footer, sizeof footer) != sizeof footer ||
        read_le(footer + 5, 4) != SEEK_FOOTER_MAGIC || footer[4] & SEEK_RESERVED_BITS)
        return false;
    const unsigned stride = SEEK_ENTRY_BYTES + (footer[4] & SEEK_HAS_CHECKSUMS ? sizeof(uint32_t) : 0);
    const uint64_t count = read_le(footer, 4), payload = count * stride + sizeof footer;
    return payload + sizeof header <= source->size &&
           thawlib_source_peek(source, source->size - payload - sizeof header, header, sizeof header) ==
               sizeof header &&
           read_le(header, 4) == SEEK_TABLE_MAGIC && read_le(header + 4, 4) == payload &&
           read_seek_entries(index, source, source->size - payload, count, stride);
}

/* Headers have to lead from one place of a .gzi to the next. Trying its last two tells another file's index. */
static bool leads_to(struct source *source, struct place from, struct place to)
{
    while (from.input < to.input && pass_frame(source, to.output - from.output, &from))
        continue;
    return from.input == to.input && from.output == to.output;
}

static bool read_gzi_entries(struct index *index, struct source *source, FILE *file)
{
    uint8_t numbers[2 * GZI_NUMBER_BYTES];
    struct place before = { 0 }, last = { 0 };
    if (fread(numbers, GZI_NUMBER_BYTES, 1, file) != 1)
        return false;
    for (uint64_t left = read_le(numbers, GZI_NUMBER_BYTES); left > 0; left--) {
        if (fread(numbers, sizeof numbers, 1, file) != 1)
            return false;
        before = last;
        last = (struct place){ read_le(numbers, GZI_NUMBER_BYTES),
                               read_le(numbers + GZI_NUMBER_BYTES, GZI_NUMBER_BYTES), last.frames + 1, NULL };
        if (last.input <= before.input || last.input > source->size || last.output < before.output)
            return false;
        keep(index, last, SPACING);
    }
    return leads_to(source, before, last);
}

static bool read_gzi(struct index *index, struct source *source, const char *path)
{
    char name[PATH_MAX];
    struct stat data, gzi;
    if (!*path || source->origin != 0 || fstat(source->given.fd, &data) != 0 ||
        snprintf(name, sizeof name, "%s.gzi", path) >= (int)sizeof name || stat(name, &gzi) != 0 ||
        !S_ISREG(gzi.st_mode) || gzi.st_mtime < data.st_mtime)
        return false;
    FILE *file = fopen(name, "rbe");
    const bool is_sound = file && read_gzi_entries(index, source, file);
    if (file)
        (void)fclose(file);
    return is_sound;
}

static void take_table(struct index *index, struct source *source, const char *path)
{
    struct index table = { 0 };
    if (!read_seek_table(&table, source)) {
        table.count = 0;
        if (!read_gzi(&table, source, path))
            table.count = 0;
    }
    if (table.count > 0) {
        thawlib_index_free(index);
        *index = table;
    } else {
        thawlib_index_free(&table);
    }
    index->has_sought_table = true;
}

struct place thawlib_index_find(struct index *index, struct source *source, const char *path, uint64_t output)
{
    thawlib_source_begin_peeking(source);
    if (!index->has_sought_table)
        take_table(index, source, path);
    struct place place = place_before(index, rank_of(index, output));
    for (struct place next = place; pass_frame(source, output - next.output, &next);) {
        place = next.output > place.output ? next : place;
        keep(index, place, SPACING);
    }
    thawlib_source_end_peeking(source);

    return place;
}
