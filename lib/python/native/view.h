/* The base of thaw.Buffer: decoded bytes within a block. */
#ifndef THAW_PYTHON_VIEW_H
#define THAW_PYTHON_VIEW_H

#include "lib/python/native/memory.h"

struct view {
    PyObject base;
    struct block *block; /* a reference */
    uintptr_t address;   /* on the region's device */
    Py_ssize_t size;
    uint32_t engine;
    struct thaw_outputs outputs; /* its own */
};

bool view_add_type(PyObject *module);

/* A converter for "O&", into a PyTypeObject *. It takes View and its subclasses. */
int parse_view_type(PyObject *object, void *type);

/* A view, with no typed outputs, of size bytes at block->data + offset. NULL with an exception. */
struct view *view_create(PyTypeObject *type, struct block *block, uint64_t offset, uint64_t size, uint32_t engine);

#endif
