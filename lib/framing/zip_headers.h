/* What stands before and after the body of a zip archive's only member (APPNOTE.TXT, 4.3). It is read from the front,
 * so that it can come through a pipe. */
#ifndef THAW_ZIP_HEADERS_H
#define THAW_ZIP_HEADERS_H

#include <stdbool.h>
#include <stdint.h>
#include <thaw/constants.h>

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define zip_recognises thawlib_zip_recognises
#define zip_read_header thawlib_zip_read_header
#define zip_count_stored thawlib_zip_count_stored
#define zip_read_ending thawlib_zip_read_ending
#define zip_measure thawlib_zip_measure

enum {
    ZIP_FIRST_BYTE = 'P',
    ZIP_STORED = 0,
    ZIP_DESCRIPTOR_START = 12 /* its signature, the CRC and the low half of the body's length */
};

struct zip_member {
    uint64_t body_size, content_size;
    uint32_t crc;
    uint16_t method;
    bool has_descriptor; /* after the body. It states the three above, which the header may then give as zeros. */
};

/* Whether the bytes begin with a member's signature, or with as much of it as they hold. */
bool zip_recognises(const uint8_t *bytes, uint64_t size);

/* In the next two, *length gets the bytes that were read; with THAW_E_TRUNCATED, those needed to read on. */
enum thaw_status zip_read_header(const uint8_t *bytes, uint64_t size, struct zip_member *member, uint32_t *length);

/* All that follows the body: the descriptor, from which the member gets its CRC and the low half of its content's size,
 * and the directory. */
enum thaw_status zip_read_ending(const uint8_t *bytes, uint64_t size, struct zip_member *member, uint32_t *length);

/* For a stored body of no stated length, of which `passed` bytes came before these: how many of them are certain to be
 * part of it. It ends at a descriptor that states that length. */
uint64_t zip_count_stored(const uint8_t *bytes, uint64_t size, uint64_t passed);

/* Exact if the header states it. Otherwise the kind is unknown, and *decoded is a guess from the directory. */
enum thaw_status zip_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind);

#endif
