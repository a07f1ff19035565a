/* Dictionaries and histories, for every format that ends in LZ77. Their entries in the batch's page list are set
 * aside while planning, and filled in when the slice resumes. Each call is false without memory: the host's while
 * planning, and the device's when resuming. */
#ifndef THAW_LZ_RESIDENT_H
#define THAW_LZ_RESIDENT_H

#include "daemon/codecs/lz.h"

/* Matches may reach the dictionary's bytes from content_at on. */
bool lz_adopt_dictionary(struct lz_tables *tables, struct budget *budget, struct lz_frame *frame,
                         const struct memory *dictionary, uint32_t content_at);

/* For a frame that goes on from an earlier batch or in a later one, and has at most `bound` bytes by this one's end. */
bool lz_reserve_history(struct lz_tables *tables, struct budget *budget, struct lz_frame *frame, uint64_t bound);

/* One call serves all the frames of a slice. It does nothing for a frame without a dictionary. */
bool lz_resume_dictionary(struct lz_tables *tables, const struct lz_frame *frame, struct memory *dictionary,
                          uint32_t content_at, struct residency *residency);

/* The frame has `position` bytes in earlier batches, and at most `bound` in this one. A frame that ends in a slice
 * reads its pages before one that begins there writes them, so the two share the carry's. */
bool lz_resume_history(struct lz_tables *tables, struct lz_frame *frame, uint64_t position, uint32_t bound,
                       struct carry *carry, struct residency *residency);

#endif
