/* Sizes as people type them. */
#ifndef THAW_PARSE_SIZE_H
#define THAW_PARSE_SIZE_H

#include <stdbool.h>
#include <stdint.h>

/* Digits, then optionally blanks and B, or K, M, G or T with an optional B or iB, in either case. All are powers of
 * 1024. False, leaving *size alone, for anything else and for a size past 64 bits. */
#define parse_size thawlib_parse_size /* libthaw.a holds it, and may claim no name outside its prefix */
bool parse_size(const char *text, uint64_t *size);

#endif
