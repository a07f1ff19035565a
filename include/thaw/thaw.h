/* libthaw, the client of the thaw decompression service. See libthaw(3).
 *
 * Calls return THAW_OK or another enum thaw_status. A client may be used from many threads at once; a stream
 * or a reader from one at a time. Zero a struct, then set its struct_size to its sizeof: later releases add fields at
 * the end, where zero keeps the old behaviour. In an array, the first element's struct_size is the stride. */
#ifndef THAW_THAW_H
#define THAW_THAW_H

#include <stddef.h>
#include <stdint.h>
#include <thaw/constants.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct thaw_client thaw_client;
typedef struct thaw_region thaw_region;
typedef struct thaw_dictionary thaw_dictionary;
typedef struct thaw_stream thaw_stream;
typedef struct thaw_reader thaw_reader;

/* Static strings. thaw_strerror knows what to say of any number. */
const char *thaw_version(void);
const char *thaw_strerror(int status);

/* Words a result's status with what its detail adds: a window, an id, a version. Returns text, cut to size. */
const char *thaw_strerror_detail(int status, uint64_t detail, char *text, size_t size);

/* Why this thread's last failing call failed, with paths, limits and the daemon's own words.
 * Valid until the thread's next call. */
const char *thaw_last_error(void);

enum thaw_connect_flag {
    THAW_START_DAEMON = 1 << 0 /* if no socket was named and none exists, start thawd for this user */
};

struct thaw_connect_options {
    uint32_t struct_size;
    uint32_t flags;
    const char *socket; /* NULL: $THAW_SOCKET, $XDG_RUNTIME_DIR/thaw.sock, /run/thaw/thaw.sock */
};

/* options may be NULL. */
int thaw_connect(const struct thaw_connect_options *options, thaw_client **client);

/* How long to wait for a lost daemon to come back, so that the work in flight can be sent again: 5000 ms at first,
 * -1 without end. With 0, that work fails at once. */
int thaw_set_recovery(thaw_client *client, int timeout_ms);

/* Cancels what is in flight, waits until the daemon has let go, and frees the client with all its regions,
 * buffers, dictionaries, streams and readers. No other call on it may be running. */
void thaw_disconnect(thaw_client *client);

/* A region is memory shared with the daemon. Input inside one is not copied; submitted output must be inside one.
 * Destroying it waits for the items that use it. */
int thaw_region_create(thaw_client *client, size_t size, thaw_region **region);
void *thaw_region_data(const thaw_region *region);
size_t thaw_region_size(const thaw_region *region);
void thaw_region_destroy(thaw_region *region);

enum thaw_memory_kind {
    THAW_MEMORY_OPAQUE_FD = 1, /* as CUDA and Vulkan export */
    THAW_MEMORY_DMA_BUF = 2
};

struct thaw_device_memory {
    uint32_t struct_size;
    uint32_t kind; /* enum thaw_memory_kind */
    int32_t fd;    /* stays the caller's: the library keeps a duplicate */
    uint32_t reserved;
    uint64_t size;           /* of the whole exported allocation */
    uint8_t device_uuid[16]; /* of the GPU that holds it */
};

/* Makes a region of GPU memory, for the output of submitted items. Its thaw_region_data can be neither read nor
 * written: that address plus n only names byte n of the allocation, for thaw_alloc and for an item's output. */
int thaw_region_import(thaw_client *client, const struct thaw_device_memory *memory, thaw_region **region);

/* Allocates from a region, or with region NULL from regions that the client makes as needed.
 * alignment is a power of two, or 0 for 64. */
int thaw_alloc(thaw_client *client, thaw_region *region, size_t size, size_t alignment, void **buffer);

/* Releases what thaw_alloc, thaw_decode, thaw_decode_many or thaw_query returned, or a list of outputs. NULL is
 * ignored. */
void thaw_free(thaw_client *client, void *buffer);

/* How many bytes of the regions that the client has made may lie idle, for reuse: 128 MiB at first. */
int thaw_set_kept_memory(thaw_client *client, size_t size);

/* The bytes are copied: a trained dictionary, or raw content. Work in flight outlives an unload. */
int thaw_dictionary_load(thaw_client *client, const void *bytes, size_t size, thaw_dictionary **dictionary);
void thaw_dictionary_unload(thaw_dictionary *dictionary);

/* How to decode. Wherever it is taken, NULL means all zero. */
struct thaw_params {
    uint32_t struct_size;
    uint32_t format; /* enum thaw_format */
    uint32_t engine; /* enum thaw_engine */
    uint32_t flags;  /* enum thaw_decode_flag */
    const thaw_dictionary *dictionary;
    uint64_t max_window;   /* 0: the daemon's limit */
    uint32_t element_size; /* 1 to 255 for THAW_FORMAT_HDF5_BITSHUFFLE, whose chunks do not state it; else 0 */
    uint32_t reserved;
};

/* The decoded size of one or more whole frames, from their headers, without a daemon.
 * kind is an enum thaw_size_kind. */
int thaw_decoded_size(const void *input, size_t input_size, uint32_t format, uint64_t *size, uint32_t *kind);

struct thaw_result {
    uint32_t struct_size;
    uint32_t status;
    uint32_t engine;    /* that decoded it */
    uint32_t size_kind; /* enum thaw_size_kind */
    uint64_t size;      /* decoded; with THAW_E_NO_ROOM, the room needed */
    uint64_t detail;    /* the window, id or version that the status is about; see thaw_strerror_detail */
    uint64_t tag;       /* the item's */
    void *output;       /* the item's; from thaw_decode, a buffer to thaw_free, or NULL on failure */
};

/* Decodes one buffer and waits. The output is allocated in shared memory, and grows up to limit bytes. */
int thaw_decode(thaw_client *client, const void *input, size_t input_size, const struct thaw_params *params,
                size_t limit, struct thaw_result *result);

/* It never grows. Fields that its kind does not have are zero. */
struct thaw_filter {
    uint32_t kind;         /* enum thaw_filter_kind */
    uint32_t flags;        /* enum thaw_filter_flag */
    uint32_t width;        /* of an element, in bytes; for DELTA 1, 2, 4 or 8 */
    uint32_t stored_width; /* of DELTA's differences; 0: the same */
    uint32_t block_size;   /* the two unshuffles take this many bytes at a time; 0: all */
    uint32_t reserved;
};

/* One dimension of a box. Its strides are in bytes. It never grows. */
struct thaw_axis {
    uint64_t count;
    int64_t chunk_stride, array_stride;
};

/* An output stage: an item's filters, and the box of the resulting chunk that is placed in an array. Items that have
 * the same stage should point to the same struct, which is then sent and checked once. */
struct thaw_stage {
    uint32_t struct_size;
    uint32_t filter_count, filters_before_codec, axis_count;
    const struct thaw_filter *filters; /* in the order in which decoding applies them */
    const struct thaw_axis *axes;
    uint64_t chunk_size;   /* after the last filter */
    uint64_t element_size; /* 0: the whole chunk, which with no axes is simply the item's output */
};

struct thaw_item {
    uint32_t struct_size;
    uint32_t reserved;
    uint64_t tag;      /* comes back in the result */
    const void *input; /* outside a region, it is copied before thaw_submit returns */
    size_t input_size;
    void *output; /* inside a region */
    size_t room;
    const struct thaw_params *params;
    const struct thaw_stage *stage; /* or NULL. With one, output and room are the array, and only the box is written. */
    uint64_t chunk_offset, array_offset; /* of the box's first element */
};

/* Submits all the items or none. Each then yields one result, and its ranges are the daemon's until that is
 * reaped. submission, which may be NULL, receives a number for thaw_cancel. */
int thaw_submit(thaw_client *client, const struct thaw_item *items, size_t count, uint64_t *submission);

/* Takes up to capacity results, in any order, waiting up to timeout_ms (-1: without end) for the first.
 * THAW_E_TIMEOUT if none came. An item's failure is in its result, not in the return value. */
int thaw_reap(thaw_client *client, struct thaw_result *results, size_t capacity, int timeout_ms, size_t *count);

/* Stops what it can of a submission, and returns when all its results are ready to reap. */
int thaw_cancel(thaw_client *client, uint64_t submission);

/* Gives a descriptor for poll(2) and its kin: readable when thaw_reap may have something. It stays the client's. */
int thaw_poll_fd(thaw_client *client, int *fd);

/* One of the typed outputs that lie back to back in a decoded item, with no alignment. It never grows. */
struct thaw_output {
    uint32_t type;           /* enum thaw_output_type */
    uint32_t width;          /* of an element; 1 for serial, 0 for strings */
    uint64_t count;          /* of elements, or of strings */
    uint64_t offset;         /* from the start of the item's output */
    uint64_t size;           /* in bytes, the lengths of strings included */
    uint64_t lengths_offset; /* likewise, of count 32-bit lengths that follow the strings' contents; else 0 */
    uint64_t reserved;
};

/* NULL and 0 after a failure, and for a format without types. It never grows. */
struct thaw_outputs {
    struct thaw_output *list; /* to thaw_free */
    size_t count;
};

/* thaw_decode and thaw_reap, which also give each result's outputs: outputs[i] goes with results[i].
 * With outputs NULL they are those two calls. */
int thaw_decode_typed(thaw_client *client, const void *input, size_t input_size, const struct thaw_params *params,
                      size_t limit, struct thaw_result *result, struct thaw_outputs *outputs);
int thaw_reap_typed(thaw_client *client, struct thaw_result *results, struct thaw_outputs *outputs, size_t capacity,
                    int timeout_ms, size_t *count);

/* Waits until all count items of one submission have ended, and takes their results in the items' order: threads that
 * share a client use this in place of thaw_reap. outputs may be NULL. THAW_E_TIMEOUT takes nothing. */
int thaw_collect(thaw_client *client, uint64_t submission, struct thaw_result *results, struct thaw_outputs *outputs,
                 size_t count, int timeout_ms);

enum thaw_input_flag {
    THAW_LIMIT_IS_SIZE = 1 << 0 /* the limit is the decoded size, or not far above it */
};

struct thaw_input {
    uint32_t struct_size;
    uint32_t flags;
    const void *data; /* one or more whole frames */
    size_t size;
    size_t limit; /* as for thaw_decode */
    const struct thaw_params *params;
};

/* thaw_decode for many buffers at once. An input's failure is in its result, not in the return value. All the outputs
 * last until *memory, which may be NULL, is given to thaw_free. outputs may be NULL. */
int thaw_decode_many(thaw_client *client, const struct thaw_input *inputs, size_t count, struct thaw_result *results,
                     struct thaw_outputs *outputs, void **memory);

/* The typed outputs of one or more whole frames, from their headers, without a daemon. count receives how many there
 * are, and the first capacity of them are stored. Only decoding tells the width and count of a struct or numeric
 * output: here they are 0. */
int thaw_decoded_outputs(const void *input, size_t input_size, uint32_t format, struct thaw_output *list,
                         size_t capacity, size_t *count);

enum thaw_source_flag {
    THAW_READ_TO_END = 1 << 0,  /* all of it is wanted, so reading ahead starts at full size */
    THAW_PASS_THROUGH = 1 << 1, /* input in no known format is its own output, and so is what follows the last frame */
    THAW_ALLOW_EMPTY = 1 << 2,  /* no input at all is no output, and no fault */
    THAW_START_EARLY =
        1 << 3 /* a descriptor that is read to the end is decoded from its opening on, as far as memory allows */
};

/* Compressed input of any length: a descriptor, or else functions. It is read from where it stands. */
struct thaw_source {
    uint32_t struct_size;
    uint32_t flags;
    const char *name; /* for error texts; may be NULL */
    const char *path; /* whose suffix and neighbours may tell more of the file; may be NULL */
    int32_t fd;       /* used if read is NULL. It stays the caller's, and open until the reader is closed. */
    uint32_t reserved;
    /* These run inside the reader's calls, and return THAW_OK or the status to fail with. */
    int (*read)(void *context, void *buffer, size_t room, size_t *size); /* a size of 0 is the end */
    int (*seek)(void *context, uint64_t offset); /* from where it first stood; NULL if it cannot */
    void *context;
    uint64_t size; /* about how much read will give, or 0 */
};

/* A reader decodes a source ahead of its caller. It crosses joined formats, and if the source can seek, it goes on
 * after a lost daemon. */
int thaw_reader_open(thaw_client *client, const struct thaw_source *source, const struct thaw_params *params,
                     thaw_reader **reader);
void thaw_reader_close(thaw_reader *reader);

/* Lends the next 1 to most decoded bytes, until the reader's next call. A size of 0 is the end. When the input is bad,
 * the bytes before the fault come first; later calls repeat the error. */
int thaw_reader_next(thaw_reader *reader, size_t most, const void **data, size_t *size);

/* Moves to an offset in the output, or to its end if that comes first. Going back needs a source that can seek. */
int thaw_reader_seek(thaw_reader *reader, uint64_t offset);

enum thaw_report_flag {
    THAW_LACKS_END_MARKER = 1 << 0,       /* it is BGZF, and may have been cut between members; known at the end */
    THAW_COMPRESSED_DATA_FOLLOWS = 1 << 1 /* the trailing data is in a format that thaw does not decode */
};

struct thaw_report {
    uint32_t struct_size;
    uint32_t engines;  /* bit n: engine n decoded some of it */
    uint64_t consumed; /* of the input, by what has been decoded */
    uint64_t position; /* in the output */
    uint64_t frames;   /* that have ended, skippable ones apart */
    uint32_t format;   /* after a fault in the input: what that looks like, or THAW_FORMAT_AUTO */
    uint32_t flags;
};

int thaw_reader_report(thaw_reader *reader, struct thaw_report *report);

/* Where decoded bytes go: to a function, or else to memory, or else to a descriptor. */
struct thaw_sink {
    uint32_t struct_size;
    int32_t fd;
    int (*write)(void *context, const void *data, size_t size); /* returns THAW_OK or the status to fail with */
    void *context;
    void *memory; /* any of the host's, or a range of a device region */
    size_t room;
};

/* Decodes all of a source into a sink. With sink NULL it only verifies. report may be NULL. */
int thaw_decode_file(thaw_client *client, const struct thaw_source *source, const struct thaw_params *params,
                     const struct thaw_sink *sink, struct thaw_report *report);

/* A stream is for a caller that pushes input of any length, in pieces of any size. */
int thaw_stream_open(thaw_client *client, const struct thaw_params *params, thaw_stream **stream);
void thaw_stream_close(thaw_stream *stream);

enum thaw_stream_flag {
    THAW_STREAM_END = 1 << 0 /* no input follows this piece; repeat it with the piece's rest */
};

enum thaw_progress_flag {
    THAW_PROGRESS_MORE_OUTPUT = 1 << 0,    /* it stopped for room: call again, even with no input left */
    THAW_PROGRESS_BETWEEN_FRAMES = 1 << 1, /* all that was consumed is decoded, verified and delivered */
    THAW_PROGRESS_FINISHED = 1 << 2        /* and the input has ended */
};

struct thaw_progress {
    uint32_t struct_size;
    uint32_t flags;
    uint64_t consumed;
    uint64_t produced; /* also set when the call fails: the bytes before the fault */
    uint64_t frames;   /* that ended in this call */
    uint64_t detail;   /* as in struct thaw_result */
    uint32_t engine;
    uint32_t reserved;
};

/* Decodes as much as it can and waits. Buffers inside regions are used in place; others are copied. */
int thaw_stream_decode(thaw_stream *stream, const void *input, size_t input_size, void *output, size_t room,
                       uint32_t flags, struct thaw_progress *progress);

/* Asks the daemon about an enum thaw_topic. input and params are for THAW_TOPIC_EXPLAIN.
 * text receives a string to thaw_free: Prometheus text for the metrics, and JSON for the rest. */
int thaw_query(thaw_client *client, uint32_t topic, const void *input, size_t input_size,
               const struct thaw_params *params, char **text);

#ifdef __cplusplus
}
#endif

#endif
