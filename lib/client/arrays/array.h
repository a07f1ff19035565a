/* Reads a selection of a chunked array into any of the host's memory, or into a device region. */
#ifndef THAW_LIB_ARRAY_H
#define THAW_LIB_ARRAY_H

#include "lib/client/arrays/grid.h"
#include "lib/client/arrays/holders.h"

/* What one item can undo: a codec and its filters. Filters after a codec need the size of its output, which is known
 * only in a chain's last pass. So each pass before that has either filters or a codec. */
struct pass {
    struct thaw_params params;
    uint32_t filter_count, filters_before_codec;
    struct thaw_filter filters[THAW_MOST_FILTERS];
};

struct chain {
    struct pass *passes;
    size_t count; /* not 0 */
};

struct stored_chunk {
    uint64_t holder; /* ABSENT for a missing chunk */
    uint64_t offset, size;
    uint64_t chain;
};

struct array_read {
    struct grid grid;
    const struct stored_chunk *chunks; /* by number */
    const struct holder *holders;
    const struct chain *chains;
    uint64_t room_between_passes;
    const uint8_t *fill; /* one element */
    uint8_t *result;     /* the first selected element */
    bool is_on_device;
    uint32_t engine; /* that the passes name */
};

/* If it fails, some of the result may have been written. `blamed` receives the number of the chunk that is at fault,
 * or ABSENT. May wait. */
int thawlib_read_array(thaw_client *client, const struct array_read *read, uint64_t *blamed);

#endif
