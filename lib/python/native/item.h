/* One buffer of a batch, and the room that its output gets. Only item_error needs the GIL. */
#ifndef THAW_PYTHON_ITEM_H
#define THAW_PYTHON_ITEM_H

#include "lib/python/native/native.h"

struct item {
    const uint8_t *input;
    size_t input_size;
    uint32_t format;
    uint64_t limit;  /* the lesser of the caller's size and max_size */
    bool size_given; /* and it is the limit */
    int header_status;
    uint64_t hint; /* what the headers suggest and do not promise, or 0 */
    uint64_t room;
    struct thaw_result result; /* THAW_E_NO_ROOM until it is decoded */
    bool pending;              /* it is to be submitted with this room */
};

/* Reads the headers and sets the first room. */
void item_measure(struct item *item);

/* Keeps the daemon's result, and stays pending if more room may help. */
void item_take_result(struct item *item, const struct thaw_result *result);

/* A new thaw.Error for an item that has failed, or NULL with an exception. */
PyObject *item_error(const struct item *item);

#endif
