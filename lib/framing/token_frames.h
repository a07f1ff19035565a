/* The framing of LZ4 and Snappy, read a unit at a time, for the library's size query and for both engines. */
#ifndef THAW_TOKEN_FRAMES_H
#define THAW_TOKEN_FRAMES_H

#include "lib/framing/token_units.h"

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define token_read_unit thawlib_token_read_unit
#define token_measure thawlib_token_measure

/* THAW_E_TRUNCATED unless all of the unit is there. Only success moves the cursor, and a block never does. */
enum thaw_status token_read_unit(enum thaw_format format, struct token_cursor *cursor, struct token_input input,
                                 struct token_unit *unit);

/* The decoded size of whole frames, exact or as a bound. */
enum thaw_status token_measure(enum thaw_format format, const uint8_t *bytes, uint64_t size, uint64_t *decoded,
                               enum thaw_size_kind *kind);

#endif
