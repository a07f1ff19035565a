/* How far a reader works ahead: the sizes of its rooms and of its pieces of input, and how many it has. Large ones
 * decode faster, but fresh memory costs as much as filling it. So they grow with the output that the caller is likely
 * to take, within a budget. */
#ifndef THAW_LIB_PACING_H
#define THAW_LIB_PACING_H

#include "lib/client/decode/source.h"

/* Offsets from the source's start, and the frames before them. */
struct place {
    uint64_t input, output, frames;
    const struct checkpoint *checkpoint; /* if a stream needs one to start there */
};

struct pacing {
    const struct source *source;
    const struct place *reached; /* by the daemon */
    bool expects_gpu;            /* by the last answer, or else by the welcome */
    bool is_in_place;            /* the output goes straight to where it stays, so one feed is in flight at a time */
    bool has_caller;             /* until then it works ahead as far as the budget allows */

    double ratio;    /* of room to input, lately */
    uint64_t origin; /* in the output: where the caller began to read in order */
    uint64_t earned; /* the output since then, when the caller last had to wait */
    uint64_t room_size;
    uint64_t largest_room; /* this and the next fall when memory is refused */
    unsigned most_feeds;
};

void thawlib_pacing_init(struct pacing *pacing, const struct source *source, const struct place *reached,
                         bool may_use_gpu);

/* The caller has jumped to `wanted`, which is decoded from `start` on, and has to earn its read-ahead again. */
void thawlib_pacing_restart(struct pacing *pacing, uint64_t start, uint64_t wanted);

/* The caller has had to wait for output. */
void thawlib_pacing_note_wait(struct pacing *pacing);

/* From a feed's answer. */
void thawlib_pacing_learn(struct pacing *pacing, uint64_t room, const struct thaw_wire_progress *progress);

/* Brings room_size up to date. */
void thawlib_pacing_resize(struct pacing *pacing, uint64_t room_wanted, bool has_rooms);

/* Goes on with less memory. False if there is no less to go on with. */
bool thawlib_pacing_economise(struct pacing *pacing);

unsigned thawlib_pacing_feeds(const struct pacing *pacing);
uint64_t thawlib_pacing_piece_size(const struct pacing *pacing);

/* How much input a feed with this room is likely to take. */
uint64_t thawlib_pacing_input_for(const struct pacing *pacing, uint64_t room);

/* How much input to read beyond what the feeds in flight will take. */
uint64_t thawlib_pacing_input_ahead(const struct pacing *pacing);

/* Tells the source how long to wait for more from a pipe. */
void thawlib_pacing_set_gathering(const struct pacing *pacing, struct source *source);

bool thawlib_pacing_can_afford(const struct pacing *pacing, uint64_t size);

/* Whether what is to come is worth a GPU; and worth decoding so much output again for one. */
bool thawlib_pacing_is_long(const struct pacing *pacing);
bool thawlib_pacing_should_move(const struct pacing *pacing, uint64_t repeated);

/* About how much output the whole source holds; 0 if nothing is known. */
uint64_t thawlib_pacing_expected_output(const struct pacing *pacing);

#endif
