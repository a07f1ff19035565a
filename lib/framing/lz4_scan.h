/* Adds up the lengths in an LZ4 block, for the containers that leave out its size or that of its content. */
#ifndef THAW_LZ4_SCAN_H
#define THAW_LZ4_SCAN_H

#include <stdbool.h>
#include <stdint.h>
#include <thaw/constants.h>

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define lz4_scan thawlib_lz4_scan

/* Zero it to start. */
struct lz4_scan {
    uint64_t at, yield; /* after the last whole sequence */
    uint64_t needed;    /* the block has at least this many bytes */
    bool has_ended;
};

/* Finds the end of a block that yields `content_size`. After THAW_E_TRUNCATED it can go on, given the block from its
 * start with more bytes. */
enum thaw_status lz4_scan(struct lz4_scan *scan, const uint8_t *bytes, uint64_t size, uint64_t content_size);

#endif
