/* Reads compressed input ahead, into pieces of shared memory. Offsets count from where the source first stood.
 *
 * The crew reads a descriptor: a file on several threads, a pipe on one. The caller's own functions run only on the
 * caller's thread. */
#ifndef THAW_LIB_SOURCE_H
#define THAW_LIB_SOURCE_H

#include "lib/client/link/crew.h"
#include "lib/client/memory/pool.h"
#include "lib/framing/gzip_headers.h"

struct source {
    thaw_client *client;
    struct thaw_source given;
    off_t origin;  /* in a file that is read by offset; else -1 */
    uint64_t size; /* about; 0 if it is not known */
    int stop_fd;   /* wakes a thread that waits for a pipe; else -1 */

    /* The pieces cover the input up to `assigned`, and hold it up to `filled`. */
    struct link pieces;
    uint64_t filled, assigned;
    bool has_ended;     /* at `filled` */
    struct fault fault; /* or has failed there */
    bool lacks_memory;  /* and that is the cause */

    /* Its first bytes, and those just before `filled`. */
    uint8_t head[BGZF_HEADER_BYTES], tail[BGZF_END_MARKER_BYTES];
    size_t tail_size;

    /* A pipe is read until this much has come, or its first byte has waited this long. */
    size_t gathered_size;
    int64_t gathering_time;

    uint64_t *held_bytes; /* the owner's count of its shared memory */
    unsigned running_tasks, running_reads;
    bool is_stopped;
    /* Ends each task. It may wait, and may free the source. */
    void (*changed)(struct source *source);
};

/* The owner sets held_bytes and changed afterwards. */
int thawlib_source_open(struct source *source, thaw_client *client, const struct thaw_source *given);

/* Starts no more reads, and ends a wait for a pipe. */
void thawlib_source_stop(struct source *source);

/* No task may be running. */
void thawlib_source_free(struct source *source);

static inline bool source_can_seek(const struct source *source)
{
    return source->origin >= 0 || source->given.seek;
}

/* Then it is worth remembering where decoding could start again. */
static inline bool source_expects_seeks(const struct source *source)
{
    return source_can_seek(source) && !(source->given.flags & THAW_READ_TO_END);
}

/* Adds a piece of at most this size, if there may be more input and it could be read now. */
bool thawlib_source_extend(struct source *source, size_t size);

/* Hands the pieces that want reading to the crew; but not the first, if the caller is about to read that. */
void thawlib_source_post(struct source *source, bool leaves_first);

/* Reads the first piece that is incomplete. False if there is none, or a thread has begun it. May wait. */
bool thawlib_source_read_here(struct source *source);

/* The bytes from an offset to the end of its piece, as far as they have come. */
struct extent {
    const struct block *block;
    const uint8_t *data;
    size_t size;
};

struct extent thawlib_source_view(const struct source *source, uint64_t offset);

/* Reads a few bytes anywhere in a source that can seek, on the caller's thread. It gives fewer at the end, and after a
 * failure, which is left for the pieces to meet. The other two bracket it, and let go of the lock meanwhile. */
void thawlib_source_begin_peeking(struct source *source);
size_t thawlib_source_peek(struct source *source, uint64_t offset, uint8_t *bytes, size_t size);
void thawlib_source_end_peeking(struct source *source);

/* Whether it has ended, and is BGZF without the empty member that should come last. */
bool thawlib_source_lacks_end_marker(const struct source *source);

/* Frees the pieces that end at or before the offset. */
void thawlib_source_release(struct source *source, uint64_t offset);

/* Whether the input from this offset on is held, or can be read again. */
bool thawlib_source_can_return(const struct source *source, uint64_t offset);

/* Goes to such an offset. The daemon must have finished with every piece. May wait. */
int thawlib_source_move(struct source *source, uint64_t offset);

/* Forgets the fault, and the pieces that it left empty. May wait. */
void thawlib_source_retry(struct source *source);

#endif
