/* Cuts an item's next pieces into tasks for several threads, and joins their results.
 *
 * Tasks are only a guess, made from headers. The item takes over the results of those that succeeded, up to the first
 * that did not, and decodes the rest itself. So faults, and the bytes before them, are those of serial decoding. */
#ifndef THAW_CPU_SPLIT_H
#define THAW_CPU_SPLIT_H

#include "daemon/cpu/decoder.h"
#include "daemon/queue/queue.h"

/* No tasks unless there is work for two. Otherwise the decoder must rest until they have all finished. */
struct share split_begin(struct decoder *decoder);

/* Moves the cursor past what the next task decoded, or ends the split. THAW_E_NO_ROOM if the feed had better end too.
 */
enum thaw_status split_join_next(struct decoder *decoder);

void split_free(struct decoder *decoder);

#endif
