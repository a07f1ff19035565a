/* Decodes whole buffers into room that the library finds, in as many rounds as that takes. */
#ifndef THAW_LIB_DECODE_H
#define THAW_LIB_DECODE_H

#include "lib/client/memory/pool.h"

/* thaw_decode_many into any pool, for structs of this release. *memory is a buffer that is handed out, or NULL.
 * May wait. */
int thawlib_decode_many(struct pool *pool, const struct thaw_input *inputs, size_t count, struct thaw_result *results,
                        struct thaw_outputs *outputs, struct block **memory);

#endif
