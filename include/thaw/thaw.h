/* libthaw, the client of the thaw decompression service. See libthaw(3).
 *
 * Calls return THAW_OK or another enum thaw_status. A client may be used from many threads at once; a stream
 * from one at a time. Zero a struct, then set its struct_size to its sizeof: later releases add fields at the
 * end, where zero keeps the old behaviour. In an array, the first element's struct_size is the stride. */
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

/* Static strings. thaw_strerror knows what to say of any number. */
const char *thaw_version(void);
const char *thaw_strerror(int status);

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

/* Cancels what is in flight, waits until the daemon has let go, and frees the client with all its regions,
 * buffers, dictionaries and streams. No other call on it may be running. */
void thaw_disconnect(thaw_client *client);

/* A region is memory shared with the daemon. Input inside one is not copied; submitted output must be inside one.
 * Destroying it waits for the items that use it. */
int thaw_region_create(thaw_client *client, size_t size, thaw_region **region);
void *thaw_region_data(const thaw_region *region);
size_t thaw_region_size(const thaw_region *region);
void thaw_region_destroy(thaw_region *region);

/* Allocates from a region, or with region NULL from regions that the client makes as needed.
 * alignment is a power of two, or 0 for 64. */
int thaw_alloc(thaw_client *client, thaw_region *region, size_t size, size_t alignment, void **buffer);

/* Releases what thaw_alloc, thaw_decode or thaw_query returned. NULL is ignored. */
void thaw_free(thaw_client *client, void *buffer);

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
    uint64_t max_window; /* 0: the daemon's limit */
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
    uint64_t detail;    /* the window for THAW_E_WINDOW, the id for THAW_E_DICTIONARY_NEEDED and _WRONG */
    uint64_t tag;       /* the item's */
    void *output;       /* the item's; from thaw_decode, a buffer to thaw_free, or NULL on failure */
};

/* Decodes one buffer and waits. The output is allocated in shared memory, and grows up to limit bytes. */
int thaw_decode(thaw_client *client, const void *input, size_t input_size, const struct thaw_params *params,
                size_t limit, struct thaw_result *result);

struct thaw_item {
    uint32_t struct_size;
    uint32_t reserved;
    uint64_t tag;      /* comes back in the result */
    const void *input; /* outside a region, it is copied before thaw_submit returns */
    size_t input_size;
    void *output; /* inside a region */
    size_t room;
    const struct thaw_params *params;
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

/* A stream decodes input of any length, in pieces of any size, in bounded memory. */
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
 * json receives a string to thaw_free. */
int thaw_query(thaw_client *client, uint32_t topic, const void *input, size_t input_size,
               const struct thaw_params *params, char **json);

#ifdef __cplusplus
}
#endif

#endif
