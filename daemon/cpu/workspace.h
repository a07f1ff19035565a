/* One thread's turn at an item, and the decoders that the thread keeps between items. */
#ifndef THAW_CPU_WORKSPACE_H
#define THAW_CPU_WORKSPACE_H

#include "daemon/queue/queue.h"

enum {
    MOST_SPARES = 128
};

/* Set the first two fields, and zero the rest. */
struct workspace {
    uint64_t budget; /* of a turn: about how many bytes go in and out */
    bool may_split;
    unsigned spare_count, evictions;
    uint64_t spare_memory;
    struct spare {
        struct decoder *decoder;
        uint64_t client, memory;
    } spares[MOST_SPARES]; /* the last used comes last */
};

/* With `tasks`, the item needs its next turn once they have finished. */
struct turn_result {
    bool is_done;
    struct share tasks;
};

/* Call it before the turns at one request's items, from the function that calls for those. */
void workspace_wipe_stack(void);

struct turn_result workspace_decode(struct workspace *workspace, struct item *item);

/* Those of one client, or with 0 all of them. */
void workspace_free_spares(struct workspace *workspace, uint64_t client);

#endif
