/* The one table of formats: their names, magic numbers, suffixes and sizes. */
#ifndef THAW_FRAMING_FORMATS_H
#define THAW_FRAMING_FORMATS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <thaw/constants.h>

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define format_name thawlib_format_name
#define format_named thawlib_format_named
#define format_by_magic thawlib_format_by_magic
#define identify_head thawlib_identify_head
#define find_suffix thawlib_find_suffix
#define format_by_suffix thawlib_format_by_suffix
#define measure_frames thawlib_measure_frames

enum {
    FORMAT_NUMBERS = THAW_FORMAT_STORED + 1, /* every enum thaw_format is below this */
    LONG_HEAD_SIZE = 512,                    /* enough to tell a format without a magic number from plain data */
    HEAD_SIZE = 8                            /* enough of any magic number, and less than any frame with content */
};

/* "unknown" for a number that is no enum thaw_format. */
const char *format_name(uint32_t format);
bool format_named(const char *name, uint32_t *format);

/* The format whose magic number the bytes begin with, or with as much of it as they hold; else THAW_FORMAT_AUTO.
 * A skippable frame counts as zstd. */
enum thaw_format format_by_magic(const uint8_t *bytes, uint64_t size);

/* The format that reads a frame, given the one that its magic number names. Only zstd and LZ4 have skippable frames,
 * and zstd's reader refuses what has no known magic number. */
static inline enum thaw_format format_to_read_as(enum thaw_format by_magic, bool follows_skippable)
{
    const bool is_zstds = by_magic == THAW_FORMAT_AUTO || (follows_skippable && by_magic != THAW_FORMAT_LZ4);
    return is_zstds ? THAW_FORMAT_ZSTD : by_magic;
}

/* What a file is, by its first HEAD_SIZE bytes or all that it has. */
struct identity {
    enum thaw_format format;        /* THAW_FORMAT_AUTO: none that is found by its magic number */
    const char *remark;             /* to end a message about such a file; "" if nothing is known of it */
    enum thaw_format likely_format; /* one without a magic number that it may be, or THAW_FORMAT_AUTO */
    bool never_plain;               /* it is compressed, so it must not pass through */
};

struct identity identify_head(const uint8_t *bytes, size_t size);

/* The end of a compressed file's name, and what takes its place in the decoded file's. */
struct suffix {
    const char *compressed, *decoded;
};

/* The suffix that the name ends in, in any letter case, or NULL. A name is more than its suffix. */
const struct suffix *find_suffix(const char *name);

/* The format without a magic number that a file's name says it has, if its first LONG_HEAD_SIZE bytes, or all that it
 * has, can be in that format and have no magic number. Else THAW_FORMAT_AUTO. */
enum thaw_format format_by_suffix(const char *name, const uint8_t *bytes, uint64_t size);

/* The decoded size of whole frames, from their headers. THAW_FORMAT_AUTO goes by the magic number. */
enum thaw_status measure_frames(enum thaw_format format, const uint8_t *bytes, uint64_t size, uint64_t *decoded,
                                enum thaw_size_kind *kind);

#endif
