/* The framings that Java's libraries put around blocks of Snappy and LZ4. All their blocks are independent.
 *
 *   snappy-java  a header, and then blocks with their length before them
 *   lz4-java     blocks that each have a header, with a magic number and a checksum; an empty one ends the frame
 *   Hadoop's     a frame is its content's size, and one or more blocks with their length before them */
#ifndef THAW_JVM_HEADERS_H
#define THAW_JVM_HEADERS_H

#include "lib/framing/token_units.h"

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define snappy_java_recognises thawlib_snappy_java_recognises
#define snappy_java_read_header thawlib_snappy_java_read_header
#define snappy_java_read_block thawlib_snappy_java_read_block
#define lz4_java_recognises thawlib_lz4_java_recognises
#define lz4_java_read_header thawlib_lz4_java_read_header
#define lz4_java_read_block thawlib_lz4_java_read_block
#define hadoop_snappy_may_begin thawlib_hadoop_snappy_may_begin
#define hadoop_snappy_read_header thawlib_hadoop_snappy_read_header
#define hadoop_snappy_read_block thawlib_hadoop_snappy_read_block
#define hadoop_lz4_may_begin thawlib_hadoop_lz4_may_begin
#define hadoop_lz4_read_header thawlib_hadoop_lz4_read_header
#define hadoop_lz4_read_block thawlib_hadoop_lz4_read_block

#define SNAPPY_JAVA_MAGIC "\x82SNAPPY" /* with its zero */
#define LZ4_JAVA_MAGIC "LZ4Block"      /* without */

enum {
    LZ4_JAVA_MAGIC_BYTES = sizeof LZ4_JAVA_MAGIC - 1,
    LZ4_JAVA_HEADER_BYTES = 21, /* the magic number, a method, the block's length, its content's size, a checksum */
    LZ4_JAVA_STORED = 0x10,     /* the method's low half gives the largest block */
    LZ4_JAVA_COMPRESSED = 0x20
};

/* Whether the bytes begin with the magic number, or with as much of it as they hold. */
bool snappy_java_recognises(const uint8_t *bytes, uint64_t size);
bool lz4_java_recognises(const uint8_t *bytes, uint64_t size);

/* Whether a file that begins with these bytes, and may end with them, can be in this format. */
bool hadoop_snappy_may_begin(const uint8_t *bytes, uint64_t size, bool ends);
bool hadoop_lz4_may_begin(const uint8_t *bytes, uint64_t size, bool ends);

token_unit_reader snappy_java_read_header, snappy_java_read_block, lz4_java_read_header, lz4_java_read_block;
token_unit_reader hadoop_snappy_read_header, hadoop_snappy_read_block, hadoop_lz4_read_header, hadoop_lz4_read_block;

#endif
