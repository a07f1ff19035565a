/* The numbers that libthaw and the wire protocol share. None ever changes its meaning. */
#ifndef THAW_CONSTANTS_H
#define THAW_CONSTANTS_H

/* 1 to 99 concern the call or the service; 100 to 199 mean that the input cannot be decoded as given.
 * Later releases add numbers within these ranges. */
#define THAW_STATUS_LIST(X)                                                                                            \
    X(OK, 0, "success")                                                                                                \
    X(E_INVALID, 1, "invalid argument")                                                                                \
    X(E_NO_MEMORY, 2, "out of memory")                                                                                 \
    X(E_SYSTEM, 3, "a system call failed")                                                                             \
    X(E_NO_DAEMON, 4, "no thaw daemon is listening")                                                                   \
    X(E_PERMISSION, 5, "permission denied on the daemon's socket")                                                     \
    X(E_DISCONNECTED, 6, "the connection to the daemon was lost")                                                      \
    X(E_PROTOCOL, 7, "malformed message")                                                                              \
    X(E_UNSUPPORTED, 8, "not supported by this version")                                                               \
    X(E_LIMIT, 9, "a limit of the daemon was exceeded")                                                                \
    X(E_AGAIN, 10, "too much is in flight; reap first")                                                                \
    X(E_TIMEOUT, 11, "timed out")                                                                                      \
    X(E_CANCELLED, 12, "cancelled")                                                                                    \
    X(E_UNKNOWN_ID, 13, "no such region, dictionary or stream")                                                        \
    X(E_ID_IN_USE, 14, "the id or tag is in use")                                                                      \
    X(E_BAD_REGION, 15, "the descriptor is not a sealed, preallocated memfd")                                          \
    X(E_RANGE, 16, "a range lies outside its region")                                                                  \
    X(E_OVERLAP, 17, "input and output overlap")                                                                       \
    X(E_NO_ROOM, 18, "the output does not fit in the room given")                                                      \
    X(E_NO_DEVICE, 19, "no usable OpenCL device")                                                                      \
    X(E_DEVICE, 20, "the OpenCL device failed")                                                                        \
    X(E_DEVICE_MEMORY, 21, "the frame's window, chunk or dictionary does not fit in device memory")                    \
    X(E_SHUTDOWN, 22, "the daemon is shutting down")                                                                   \
    X(E_NO_CPU_ENGINE, 23, "the cpu engine is not available for this format")                                          \
    X(E_CRASHED, 24, "the daemon died twice while it held this request")                                               \
    X(E_WINDOW_BYTES, 25, "open streams hold more than the daemon's max-user-window-bytes or max-total-window-bytes")  \
    X(E_OUTPUTS, 26, "too many typed outputs for one reply, or for the replies that are unread")                       \
    X(E_CORRUPT, 100, "corrupt data")                                                                                  \
    X(E_UNKNOWN_FORMAT, 101, "not in a known compressed format")                                                       \
    X(E_TRUNCATED, 102, "truncated input")                                                                             \
    X(E_TRAILING_DATA, 103, "trailing data after the last frame")                                                      \
    X(E_CHECKSUM, 104, "checksum mismatch")                                                                            \
    X(E_CONTENT_SIZE, 105, "corrupt frame: its content is not of the declared size")                                   \
    X(E_FRAME_HEADER, 106, "corrupt frame header")                                                                     \
    X(E_BLOCK, 107, "corrupt block: bad type or size")                                                                 \
    X(E_LITERALS, 108, "corrupt literals")                                                                             \
    X(E_SEQUENCES, 109, "corrupt sequences")                                                                           \
    X(E_OFFSET, 110, "corrupt match offset, or the wrong dictionary")                                                  \
    X(E_WINDOW, 111, "the frame's window is larger than allowed")                                                      \
    X(E_DICTIONARY_NEEDED, 112, "the frame needs a dictionary")                                                        \
    X(E_DICTIONARY_WRONG, 113, "the frame needs another dictionary")                                                   \
    X(E_DICTIONARY_CORRUPT, 114, "corrupt dictionary")                                                                 \
    X(E_VERSION, 115, "unsupported format version")                                                                    \
    X(E_CUSTOM_CODEC, 116, "the frame uses a custom codec")                                                            \
    X(E_UNKNOWN_CODEC, 117, "the frame uses a codec that its format version does not have")                            \
    X(E_GRAPH, 118, "corrupt graph: a cycle, or streams that do not connect")                                          \
    X(E_SHAPE, 119, "shape mismatch: a stream has the wrong type, width or count")                                     \
    X(E_SIZE_OVERFLOW, 120, "a size in the frame overflows")                                                           \
    X(E_SCRATCH, 121, "the frame needs too much scratch memory for its output")                                        \
    X(E_TOO_DEEP, 122, "the frame's graph is too deep")                                                                \
    X(E_CODEC_HEADER, 123, "corrupt codec header")                                                                     \
    X(E_CODEC_DATA, 124, "corrupt data in a codec's stream")                                                           \
    X(E_LONG_BITSTREAM, 125, "an entropy-coded stream is too long")                                                    \
    X(E_HUFFMAN_CODE, 126, "corrupt Huffman code")                                                                     \
    X(E_FEATURE, 127, "the frame uses a feature of its format that thaw does not decode")                              \
    X(E_MEMBERS, 128, "the zip archive has more than one member")                                                      \
    X(E_ENCRYPTED, 129, "the zip archive is encrypted")                                                                \
    X(E_METHOD, 130, "the zip archive's member is neither stored nor Deflate")

#define THAW_STATUS_ENUMERATOR(name, number, text) THAW_##name = (number),
enum thaw_status {
    THAW_STATUS_LIST(THAW_STATUS_ENUMERATOR)
};
#undef THAW_STATUS_ENUMERATOR

enum thaw_engine {
    THAW_ENGINE_AUTO = 0, /* in a result: refused before any engine saw it */
    THAW_ENGINE_OPENCL = 1,
    THAW_ENGINE_CPU = 2
};

/* A daemon lists the formats that it decodes in its welcome, and answers THAW_E_UNSUPPORTED to the rest. */
enum thaw_format {
    THAW_FORMAT_AUTO = 0, /* by magic number */
    THAW_FORMAT_ZSTD = 1,
    THAW_FORMAT_OPENZL = 2,
    THAW_FORMAT_LZ4 = 3,
    THAW_FORMAT_LZ4_BLOCK = 4,
    THAW_FORMAT_SNAPPY = 5,
    THAW_FORMAT_SNAPPY_FRAMED = 6,
    THAW_FORMAT_GZIP = 7,
    THAW_FORMAT_ZLIB = 8,
    THAW_FORMAT_DEFLATE = 9,
    THAW_FORMAT_BLOSC = 10,
    THAW_FORMAT_LZ4_SIZED = 11,
    THAW_FORMAT_HDF5_LZ4 = 12,
    THAW_FORMAT_HDF5_BITSHUFFLE = 13,
    THAW_FORMAT_SNAPPY_JAVA = 14,
    THAW_FORMAT_HADOOP_SNAPPY = 15,
    THAW_FORMAT_HADOOP_LZ4 = 16,
    THAW_FORMAT_LZ4_JAVA = 17,
    THAW_FORMAT_MOZLZ4 = 18,
    THAW_FORMAT_ZIP = 19,
    THAW_FORMAT_STORED = 20 /* no codec; only for an item with an output stage */
};

/* The filters of an output stage. Bytes after the last whole element of a block, or with BIT_UNSHUFFLE after the last
 * whole eight, stay as they are. */
enum thaw_filter_kind {
    THAW_FILTER_UNSHUFFLE = 1,     /* a block holds the first byte of each element, then the second, and so on */
    THAW_FILTER_BIT_UNSHUFFLE = 2, /* the same with bits, the lowest first */
    THAW_FILTER_DELTA = 3,         /* running sums of little-endian integers, which wrap round */
    THAW_FILTER_BYTE_SWAP = 4,
    THAW_FILTER_FLETCHER32 = 5, /* HDF5's. This and the next verify the last four bytes, and drop them. */
    THAW_FILTER_CRC32C = 6
};

enum thaw_filter_flag {
    THAW_FILTER_SIGNED = 1 << 0 /* DELTA's differences are signed, which matters if they are narrower than the sums */
};

enum {
    THAW_MOST_FILTERS = 8,
    THAW_MOST_AXES = 32
};

enum thaw_size_kind {
    THAW_SIZE_EXACT = 0,
    THAW_SIZE_BOUND = 1, /* the output is no larger */
    THAW_SIZE_UNKNOWN = 2
};

enum thaw_decode_flag {
    THAW_NO_CHECK = 1 << 0, /* do not verify checksums */
    THAW_TIMED = 1 << 1     /* add the time of this work's stages to the daemon's status */
};

enum thaw_output_type {
    THAW_OUTPUT_SERIAL = 0,
    THAW_OUTPUT_STRUCT = 1,
    THAW_OUTPUT_NUMERIC = 2,
    THAW_OUTPUT_STRING = 3 /* the contents, then one 32-bit length per string */
};

enum thaw_topic {
    THAW_TOPIC_STATUS = 1,
    THAW_TOPIC_DEVICES = 2,
    THAW_TOPIC_EXPLAIN = 3,
    THAW_TOPIC_METRICS = 4 /* Prometheus text, where the others give JSON */
};

#endif
