/* thaw's wire format, described in thaw-protocol(7).
 *
 * Integers are little-endian and the structs have no hidden padding. Every request gets one reply, with its tag;
 * replies come in any order. Any request may be refused with an ACK in place of its usual reply. Reserved fields
 * and unknown flags must be zero. Later versions may lengthen replies: readers go by the sizes and strides sent. */
#ifndef THAW_PROTOCOL_H
#define THAW_PROTOCOL_H

#include <stdint.h>
#include <thaw/constants.h>

#define THAW_WIRE_MAGIC 0x57414854u /* "THAW" */
#define THAW_WIRE_VERSION 1u
#define THAW_WIRE_MAX_OUTPUTS (1u << 20) /* typed outputs in one RESULTS */

enum thaw_wire_type {
    THAW_WIRE_HELLO = 1,             /* hello; first on a connection -> WELCOME */
    THAW_WIRE_REGISTER_REGION = 2,   /* [device_]region, and one fd sent with the message's first byte -> ACK */
    THAW_WIRE_UNREGISTER_REGION = 3, /* id -> ACK, once no work touches the region */
    THAW_WIRE_LOAD_DICTIONARY = 4,   /* dictionary -> ACK, once it is copied */
    THAW_WIRE_UNLOAD_DICTIONARY = 5, /* id -> ACK */
    THAW_WIRE_DECODE = 6,            /* decode, items, stages, inline bytes -> RESULTS */
    THAW_WIRE_CANCEL = 7,            /* cancel -> ACK, after the reply to the cancelled request */
    THAW_WIRE_OPEN_STREAM = 8,       /* stream, [checkpoint, history] -> ACK */
    THAW_WIRE_FEED_STREAM = 9,       /* feed, inline bytes -> PROGRESS */
    THAW_WIRE_CLOSE_STREAM = 10,     /* id -> ACK, after the replies to its feeds in flight */
    THAW_WIRE_QUERY = 11,            /* query, inline bytes -> ACK with text */
    THAW_WIRE_GOODBYE = 12,          /* no body; cancels everything -> ACK, once no work touches any region */

    THAW_WIRE_ACK = 0x8000,      /* ack, then UTF-8 text to the end of the message */
    THAW_WIRE_WELCOME = 0x8001,  /* welcome */
    THAW_WIRE_RESULTS = 0x8002,  /* results, one result per item in order, then their outputs in order */
    THAW_WIRE_PROGRESS = 0x8003, /* progress, or queued_progress and [checkpoint_list] */
    THAW_WIRE_STARTED = 0x8004   /* no body, and no reply: the request with this tag is about to be decoded */
};

enum thaw_wire_feature {
    THAW_WIRE_FEATURE_ALONE = 1 << 0,
    THAW_WIRE_FEATURE_DEVICE_REGIONS = 1 << 1, /* the kinds are known; whether a device takes them shows later */
    THAW_WIRE_FEATURE_QUEUED_FEEDS = 1 << 2,   /* a feed may have the flags that follow END */
    THAW_WIRE_FEATURE_GPU = 1 << 3,            /* one is ready now, so large feeds pay from the start */
    THAW_WIRE_FEATURE_STAGE = 1 << 4,          /* a thaw_wire_placement may follow each item */
    THAW_WIRE_FEATURE_CHECKPOINTS = 1 << 5     /* a feed may ask for them, and a stream may start at one */
};

enum thaw_wire_header_flag {
    /* On a DECODE that was in flight when a daemon died. It shares no batch, takes turns with others that are so
     * flagged, and gets a STARTED before its reply. */
    THAW_WIRE_ALONE = 1 << 0
};

struct thaw_wire_header {
    uint32_t size; /* of the whole message, this header included */
    uint16_t type;
    uint16_t flags;
    uint64_t tag; /* the client's choice, but not 0: an ACK with tag 0 says why the connection ends */
};

struct thaw_wire_hello {
    uint32_t magic;
    uint32_t version;  /* the newest that the client speaks */
    uint64_t features; /* that it would like */
};

struct thaw_wire_welcome {
    uint32_t magic;
    uint32_t version;  /* in use on this connection */
    uint64_t features; /* granted */
    uint64_t formats;  /* bit n: format n is decoded */
    uint64_t max_window;
    uint64_t max_dictionary_size;
    uint64_t max_region_bytes; /* this and the rest are per connection */
    uint32_t max_message_size;
    uint32_t max_items;    /* in a request */
    uint32_t max_requests; /* in flight; past it, the daemon stops reading until one is answered */
    uint32_t max_regions;
    uint32_t max_dictionaries;
    uint32_t max_streams;
};

struct thaw_wire_ack {
    uint32_t status;
    uint32_t reserved;
};

/* Regions, dictionaries and streams each have their own ids, which the client chooses. 0 is never one. */
struct thaw_wire_id {
    uint32_t id;
    uint32_t reserved;
};

enum thaw_wire_region_kind {
    THAW_WIRE_REGION_MEMFD = 0,
    THAW_WIRE_REGION_OPAQUE_FD = 1, /* this and the next are a GPU's memory, for output only */
    THAW_WIRE_REGION_DMA_BUF = 2
};

struct thaw_wire_region {
    uint32_t id;
    uint32_t kind;
    uint64_t size;
};

struct thaw_wire_device_region {
    struct thaw_wire_region region;
    uint8_t device_uuid[16];
};

/* An input range with this region lies in the message itself; its offset counts from the header's first byte. */
#define THAW_WIRE_INLINE 0u

struct thaw_wire_range {
    uint32_t region;
    uint32_t reserved;
    uint64_t offset;
    uint64_t size;
};

struct thaw_wire_dictionary {
    uint32_t id;
    uint32_t reserved;
    struct thaw_wire_range bytes;
};

/* A params' flags have the element size of THAW_FORMAT_HDF5_BITSHUFFLE in their high byte. */
#define THAW_WIRE_ELEMENT_SIZE_SHIFT 8

struct thaw_wire_params {
    uint8_t format;
    uint8_t engine;
    uint16_t flags;      /* enum thaw_decode_flag */
    uint32_t dictionary; /* 0: none */
    uint64_t max_window; /* 0: the daemon's */
};

struct thaw_wire_item {
    struct thaw_wire_range input; /* one or more whole frames */
    struct thaw_wire_range output;
    struct thaw_wire_params params;
};

/* These three are struct thaw_filter, thaw_axis and thaw_stage of <thaw/thaw.h>. */
struct thaw_wire_filter {
    uint32_t kind, flags;
    uint32_t width, stored_width, block_size;
    uint32_t reserved;
};

struct thaw_wire_axis {
    uint64_t count;
    int64_t chunk_stride, array_stride;
};

struct thaw_wire_stage {
    uint64_t chunk_size, element_size;
    uint32_t filter_count, filters_before_codec, axis_count;
    uint32_t reserved;
    struct thaw_wire_filter filters[THAW_MOST_FILTERS];
    struct thaw_wire_axis axes[THAW_MOST_AXES];
};

/* Follows an item, within its stride. With a stage, the item's output range is the array. */
struct thaw_wire_placement {
    uint32_t stage; /* counted from 1 among those that follow the items; 0: none, and the rest is zero too */
    uint32_t reserved;
    uint64_t chunk_offset, array_offset; /* of the box's first element */
};

struct thaw_wire_decode {
    uint32_t item_count;
    uint32_t item_stride; /* at least an item's size; bytes past the fields that the daemon knows must be zero */
};

struct thaw_wire_results {
    uint32_t result_count;
    uint32_t output_count;
    uint16_t body_size; /* of this struct as sent; the results follow it */
    uint16_t result_stride;
    uint16_t output_stride;
    uint16_t reserved;
};

struct thaw_wire_result {
    uint16_t status;
    uint8_t engine;
    uint8_t size_kind;
    uint32_t output_count; /* 0: the format is untyped, and the output is `size` plain bytes */
    uint64_t size;         /* decoded; with THAW_E_NO_ROOM, the room needed */
    uint64_t detail;       /* the window for THAW_E_WINDOW, the id for THAW_E_DICTIONARY_NEEDED and _WRONG */
};

/* One of the typed outputs that share an item's output range. */
struct thaw_wire_output {
    uint32_t type;
    uint32_t width;
    uint64_t count;
    uint64_t offset; /* from the start of the item's output range */
    uint64_t size;
};

struct thaw_wire_cancel {
    uint64_t tag;
};

struct thaw_wire_stream {
    uint32_t id;
    uint32_t reserved;
    struct thaw_wire_params params;
};

enum thaw_wire_feed_flag {
    THAW_WIRE_FEED_END = 1 << 0, /* no input follows this range */
    /* Several may be in flight, and are answered in order. Input that one leaves is decoded into the room of the next,
     * so each byte is sent once. Either all feeds of a stream have this flag, or none. */
    THAW_WIRE_FEED_QUEUED = 1 << 1,
    THAW_WIRE_FEED_LONG = 1 << 2,       /* much more input will follow, so the stream is worth a GPU */
    THAW_WIRE_FEED_RESUMABLE = 1 << 3,  /* the client can start again, so a daemon that is stopping need not wait */
    THAW_WIRE_FEED_CHECKPOINTS = 1 << 4 /* with QUEUED: the reply lists some that the feed has passed */
};

struct thaw_wire_feed {
    uint32_t id;
    uint32_t flags;
    struct thaw_wire_range input;
    struct thaw_wire_range output;
};

enum thaw_wire_progress_flag {
    THAW_WIRE_BETWEEN_FRAMES = 1 << 0, /* everything consumed so far is decoded, verified and delivered */
    THAW_WIRE_FINISHED = 1 << 1,       /* and the input has ended */
    THAW_WIRE_ON_GPU = 1 << 2,         /* this and the next are for queued feeds only */
    THAW_WIRE_GPU_READY = 1 << 3       /* a new, long stream that began with the present frame would get a GPU */
};

/* An error ends the stream: later feeds repeat it. The bytes produced before it are still given. */
struct thaw_wire_progress {
    uint16_t status;
    uint8_t engine;
    uint8_t flags;
    uint32_t reserved;
    uint64_t consumed;
    uint64_t produced;
    uint64_t frames;      /* that ended in this feed, skippable ones apart */
    uint64_t room_wanted; /* not 0: it stopped for room, and goes on when fed the rest with at least this much */
    uint64_t detail;
};

#define THAW_WIRE_MAX_QUEUED_RANGES 64u /* of input that a stream has not consumed; those that touch count as one */

/* These offsets count from the start of the stream. */
struct thaw_wire_queued_progress {
    struct thaw_wire_progress progress;
    uint64_t boundary_input, boundary_output; /* the end of the last frame that was verified */
    uint64_t good_input;                      /* a fault lies at this offset or later */
};

enum thaw_wire_block_kind {
    THAW_WIRE_BETWEEN_BLOCKS = 0,
    THAW_WIRE_STORED_BLOCK = 1,
    THAW_WIRE_FIXED_BLOCK = 2,
    THAW_WIRE_DYNAMIC_BLOCK = 3
};

/* A Deflate block that is under way (RFC 1951, 3.2). What its kind does not use is zero. */
struct thaw_wire_block {
    uint8_t kind;
    uint8_t is_last;
    uint16_t stored_left;
    uint16_t literal_codes, distance_codes;
    uint8_t code_lengths[320]; /* of the literal codes, and right after them of the distance codes */
};

/* A checkpoint's history is the output just before it: this much, or its member_size if that is less. */
#define THAW_WIRE_HISTORY_BYTES 32768u

/* A place inside a member of gzip, zlib or raw Deflate. With its history, a new stream can start there. */
struct thaw_wire_checkpoint {
    uint64_t input, output, frames; /* before it, from the start of the stream that passed it */
    uint64_t member_size;           /* this and the next are of the member's output so far */
    uint32_t checksum;
    uint8_t format;
    uint8_t bit; /* the first that is still to be read, in the byte at `input` */
    uint16_t reserved;
    struct thaw_wire_block block;
};

/* Follows a queued_progress. The checkpoints follow it, in order. */
struct thaw_wire_checkpoint_list {
    uint32_t count, stride;
};

struct thaw_wire_query {
    uint32_t topic;
    uint32_t reserved;
    struct thaw_wire_range input; /* this and params are for THAW_TOPIC_EXPLAIN, and otherwise zero */
    struct thaw_wire_params params;
};

#endif
