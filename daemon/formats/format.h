/* What the service knows of each format. */
#ifndef THAW_FORMAT_H
#define THAW_FORMAT_H

#include "daemon/base/cursor.h"

#include <stddef.h>

/* What the first header promises. It steers routing only: the client may rewrite it. */
struct first_frame {
    uint64_t content_size; /* 0 if it does not say */
    uint64_t history;      /* that decoding it may need */
    uint64_t serial_ns;    /* about how long a GPU takes over its longest part that cannot be shared out */
};

/* Its name, magic number and sizes are in lib/framing/formats.h. */
struct format {
    enum thaw_format id;
    const struct planner_class *planner; /* NULL if it has no codec */
    struct first_frame (*peek)(enum thaw_format format, const uint8_t *bytes, uint64_t size);

    /* Compresses a sample for a device's known-answer test. Returns the size, or 0 on failure. */
    size_t (*encode)(const uint8_t *plain, size_t size, uint8_t *frame, size_t room);

    bool device_only; /* no reference library is packaged, so there is no CPU engine */
};

/* Each is a NAME_format. They are in the order of enum thaw_format, which numbers them from 1. */
/* clang-format off */
#define FORMAT_LIST(X)                                                                                                 \
    X(zstd) X(openzl) X(lz4) X(lz4_block) X(snappy) X(snappy_framed) X(gzip) X(zlib) X(deflate)                        \
    X(blosc) X(lz4_sized) X(hdf5_lz4) X(hdf5_bitshuffle)                                                               \
    X(snappy_java) X(hadoop_snappy) X(hadoop_lz4) X(lz4_java) X(mozlz4) X(zip)                                         \
    X(stored)
/* clang-format on */

#define DECLARE_FORMAT(name) extern const struct format name##_format;
#define FORMAT_ENUMERATOR(name) FORMAT_INDEX_##name,
FORMAT_LIST(DECLARE_FORMAT)
enum {
    FORMAT_LIST(FORMAT_ENUMERATOR) FORMAT_COUNT
};

extern const struct format *const formats[FORMAT_COUNT];

/* Work in a format, without or with an output stage. Each kind has its own rates, and its own programs to wait for. */
enum {
    WORK_KINDS = 2 * FORMAT_COUNT
};

_Static_assert(WORK_KINDS <= 64, "a set of kinds is 64 bits");

static inline size_t work_kind(size_t format, const struct item *item)
{
    return item->stage ? FORMAT_COUNT + format : format;
}

/* The index of the item's format. Input that none recognises goes to the first, which says what is wrong with it.
 * A stream keeps the format of its first frame. */
size_t format_index_of(const struct item *item);

/* Before each feed. zip begins with the same byte as a skippable frame, so a first feed of just that goes to zstd. If
 * the next byte shows a zip, the stream starts again. */
void format_begin_feed(struct item *item);

/* Between two frames. A stream that has shown nothing but skippable frames goes to zstd, which ends its feed after
 * them. The next feed then shows its format. */
bool format_has_to_be_found(const struct cursor *cursor);

/* Gives an item that ran out of room the size that it needs, or the fault that hides that size. */
void format_report_room_needed(struct item *item);

#endif
