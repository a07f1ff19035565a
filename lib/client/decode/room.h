/* The one policy for an output's room. A size in a header is a claim. It is believed up to an ordinary ratio to its
 * input; beyond that, room grows with what was really decoded. */
#ifndef THAW_LIB_ROOM_H
#define THAW_LIB_ROOM_H

#include "lib/base/bytes.h"

#include <stdbool.h>
#include <thaw/protocol.h>
#include <thaw/thaw.h>

enum {
    WIDEST_ALIGNMENT = 256, /* what DLPack asks for */
    PROOF_SHARE = 8         /* a claim is borne out once this part of it has been decoded */
};

/* What is known of one input's output. */
struct need {
    uint64_t room;  /* to try next */
    uint64_t claim; /* by the headers or the caller; 0 if there is none */
    uint16_t header_status;
    bool is_exact;    /* the daemon will not decode into less than the claim */
    bool is_doubtful; /* the room is a claim far beyond an ordinary ratio, and nothing has borne it out */
};

uint64_t thawlib_ordinary_output(uint64_t input_size);

/* For one of count inputs. False if it states a size past its limit, which is then the claim. */
bool thawlib_need_measure(struct need *need, const struct thaw_input *input, uint32_t format, size_t count);

/* Puts a guess in the place of a doubtful claim that is not exact. */
void thawlib_need_guess(struct need *need, const struct thaw_input *input, size_t count);

/* After THAW_E_NO_ROOM. False if more room is of no use, and the result may then name a better cause. */
bool thawlib_need_grow(struct need *need, const struct thaw_input *input, struct thaw_wire_result *result);

/* A stream asks for room for a whole block. A few bytes of OpenZL can ask for any at all, so that is bounded as a
 * window is. */
int thawlib_check_room_wanted(uint64_t room_wanted, uint64_t max_window);

#endif
