/* The base of thaw.Buffer: decoded bytes within a block. */
#ifndef THAW_PYTHON_VIEW_H
#define THAW_PYTHON_VIEW_H

#include "lib/python/native/memory.h"

struct view {
    PyObject base;
    struct block_object *block; /* a reference */
    uintptr_t address;          /* on the block's device */
    Py_ssize_t size;
    uint32_t engine;
    bool is_writable;
    struct thaw_outputs outputs; /* its own */
};

bool view_add_type(PyObject *module);

/* A converter for "O&", into a PyTypeObject *. It takes View and its subclasses. */
int parse_view_type(PyObject *object, void *type);

/* A converter for "O&", into a struct view *. None gives NULL. */
int parse_view(PyObject *object, void *view);

/* A view of memory that nothing has been decoded into yet. */
PyObject *view_allocate(PyObject *module, PyObject *arguments);

/* It has no typed outputs. NULL with an exception. */
struct view *view_create(PyTypeObject *type, struct block_object *block, uintptr_t address, uint64_t size,
                         uint32_t engine);

#endif
