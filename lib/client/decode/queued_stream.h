/* A stream with queued feeds, as the protocol has it: its messages, and where the answers say that it stands. What to
 * send, and when, is the pipeline's concern. Offsets here count from the source's start. */
#ifndef THAW_LIB_QUEUED_STREAM_H
#define THAW_LIB_QUEUED_STREAM_H

#include "lib/client/decode/checkpoints.h"
#include "lib/client/link/transport.h"

struct queued_stream {
    uint32_t id; /* 0: it is not open */
    uint64_t epoch;
    struct place start, reached;
    struct place boundary; /* the end of the last frame that was verified, or else the start */
    uint64_t sent_input, good_input, room_wanted, detail;
    bool end_was_sent;
};

/* Output that lies in a room, or in the target. */
struct decoded {
    const uint8_t *data;
    uint64_t start, size;
};

/* For one that is not open. */
void thawlib_queued_stream_begin(struct queued_stream *stream, struct place start);

/* These two give the request its tag, and then do as thawlib_send. A feed's input follows what has been sent. */
int thawlib_queued_stream_open(struct queued_stream *stream, thaw_client *client, struct thaw_wire_params params,
                               struct request *request);
int thawlib_queued_stream_feed(struct queued_stream *stream, thaw_client *client, struct thaw_wire_feed feed,
                               struct request *request);

void thawlib_queued_stream_close(struct queued_stream *stream, thaw_client *client);

/* Whether the answer to a feed with this room is within the ranges, and is no standstill that would have us feed the
 * same again for ever. */
bool thawlib_queued_stream_believes(const struct queued_stream *stream, const struct thaw_wire_queued_progress *answer,
                                    uint64_t room, bool more_are_in_flight);

/* Moves on by an answer that it believes. */
void thawlib_queued_stream_advance(struct queued_stream *stream, const struct thaw_wire_queued_progress *answer);

/* Whether this connection's daemon lists checkpoints, and takes a message that holds one. */
bool thawlib_can_use_checkpoints(const thaw_client *client);

/* Notes those that the reply to a feed with this output lists, once the stream has moved on by it. */
void thawlib_queued_stream_take_checkpoints(const struct queued_stream *stream, const struct reply *reply,
                                            struct decoded output, struct checkpoints *checkpoints);

#endif
