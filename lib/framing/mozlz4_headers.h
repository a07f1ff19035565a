/* Firefox's mozLz4: a magic number, the content's size, and one LZ4 block. */
#ifndef THAW_MOZLZ4_HEADERS_H
#define THAW_MOZLZ4_HEADERS_H

#include "lib/framing/token_units.h"

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define mozlz4_recognises thawlib_mozlz4_recognises
#define mozlz4_read_header thawlib_mozlz4_read_header
#define mozlz4_read_block thawlib_mozlz4_read_block

#define MOZLZ4_MAGIC "mozLz40" /* with its zero */

bool mozlz4_recognises(const uint8_t *bytes, uint64_t size);

token_unit_reader mozlz4_read_header, mozlz4_read_block;

#endif
