/* The format and decoded size of input in any format, from its headers. */
#ifndef THAW_MEASURE_H
#define THAW_MEASURE_H

#include <stdint.h>
#include <thaw/constants.h>

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define measure_frames thawlib_measure_frames

/* Of whole frames. THAW_FORMAT_AUTO goes by the magic number. */
enum thaw_status measure_frames(enum thaw_format format, const uint8_t *bytes, uint64_t size, uint64_t *decoded,
                                enum thaw_size_kind *kind);

#endif
