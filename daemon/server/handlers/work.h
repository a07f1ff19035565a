/* A request that has items: their ranges are checked, their memory is kept, and they go to the engines and back. */
#ifndef THAW_WORK_H
#define THAW_WORK_H

#include "daemon/base/stage.h"
#include "daemon/server/connection/resource.h"
#include "daemon/server/connection/windows.h"
#include "daemon/server/handlers/call.h"

/* A decode, a feed or a query, first in the struct that holds the rest of it. That struct, the items, the list of
 * references and all but large inline input share one allocation. */
struct work {
    struct operation operation;
    struct request request;
    struct memory inline_input;
    void *message;               /* a large one, taken from the transport; the inline input lies in it */
    struct resource **resources; /* to which it has a reference */
    uint32_t resource_count;
    struct job job;
    struct work_window *window; /* while it waits for memory */
    void (*complete)(struct operation *operation);
    uint64_t bytes; /* the input and room of its items */
    bool is_plain;  /* its items are known to be final, and to have no typed outputs */
};

/* A window that work can wait for. Zero it, and set the window's owner. */
struct work_window {
    struct window window;
    struct work *waiting;
};

/* The last id looked up in one role: neighbouring items mostly name the same ones. */
struct recent_id {
    uint32_t id;
    struct resource *resource;
};

/* Lasts while the work's items are filled in. */
struct admission {
    struct work *work;
    struct connection *connection;
    uint64_t number, formats;
    uint32_t inline_start; /* in the message */
    struct recent_id input, output, dictionary;
};

/* Begins an operation on `size` bytes that start with a struct work, with unset items. The message's bytes from
 * inline_start on are its inline input. Without memory, it refuses the call and returns NULL. */
void *work_begin(struct admission *admission, const struct call *call, size_t size, uint32_t item_count,
                 uint32_t inline_start);

/* Sets the whole item. A bad item leaves its status there. */
void admit(struct admission *admission, const struct thaw_wire_item *wire, struct item *item);

/* The same for all the work's items, which follow each other in these bytes. Those that can be are folded. */
void admit_all(struct admission *admission, const uint8_t *bytes);

/* The same for an item that names a stage, which is NULL if the message does not hold it. */
void admit_with_stage(struct admission *admission, const struct thaw_wire_item *wire, struct item *item,
                      struct item_stage *own, const struct stage *stage, const struct thaw_wire_placement *placement);

/* For items that the service has not got yet. Those that have a status keep it. */
void work_cancel_items(struct work *work);

/* Hands the items to the service. `complete` is called on the loop when they have finished. */
void work_submit(struct work *work, void (*complete)(struct operation *operation));

/* The same, once window_reserve lets it. The caller then settles or releases the window. */
void work_submit_within(struct work *work, struct work_window *window, uint64_t growth, uint64_t claim,
                        void (*complete)(struct operation *operation));

/* After the reply is written. */
void work_end(struct work *work);

/* After work_end, once nothing touches its ranges. */
void work_free(struct work *work);

/* Whether the format, engine and flags are known. */
bool params_supported(const struct thaw_wire_params *params, uint64_t formats, bool has_stage);

/* The bytes of an input range, with no reference taken. */
enum thaw_status locate_bytes(const struct call *call, const struct thaw_wire_range *range, const uint8_t **bytes);

#endif
