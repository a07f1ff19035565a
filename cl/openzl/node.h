/* What the kernels of OpenZL's codecs start with. A row begins with its chunk's fault word, and its parameters with
 * its codec's id.
 *
 * A kernel writes all of its outputs and no byte more, or else leaves a fault. After a fault it does nothing, so it
 * may rely on all that earlier waves have checked. Inputs lie at any alignment, and outputs at that of a quad. */
#ifndef THAW_CL_OPENZL_NODE_H
#define THAW_CL_OPENZL_NODE_H

#include "cl/common/unaligned.h"
#include "cl/openzl/tables.h"

/* Another group of the same wave may be failing, so the lanes of a group can disagree on this. */
#define HAS_FAILED(run) (load_atomically(IN_ARENA(uint, (run).fault)) != 0)

#define FAIL_WITH(run, status) atomic_cmpxchg(IN_ARENA(uint, (run).fault), 0, openzl_fault(status, (run).codec))
#define FAIL(run) FAIL_WITH(run, THAW_E_CODEC_DATA)

/* Where this group's elements end. */
#define END_OF_TILE(run, tile) (HAS_FAILED(run) ? 0 : min((GROUP_IN(run) + 1) * (tile), (run).head.elements))

#define FOR_EACH_IN_TILE(i, run, tile)                                                                                 \
    for (uint i = GROUP_IN(run) * (tile) + LANE, i##_end = END_OF_TILE(run, tile); i < i##_end; i += get_local_size(0))
#define FOR_EACH_ELEMENT(i, run) FOR_EACH_IN_TILE (i, run, OPENZL_TILE)

#define WORDS(buffer) IN_ARENA(uint, buffer)

enum {
    ELEMENTS_PER_LANE = OPENZL_TILE / WIDE_LANES
};

#endif
