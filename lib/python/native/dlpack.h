/* Hands bytes to an array library, as one dimension of unsigned bytes. */
#ifndef THAW_PYTHON_DLPACK_H
#define THAW_PYTHON_DLPACK_H

#include "lib/python/native/native.h"

enum {
    ON_HOST = -1
};

struct lent_bytes {
    PyObject *owner;
    uintptr_t address;
    Py_ssize_t size;
    int device; /* a CUDA ordinal, or ON_HOST */
    bool is_writable, is_copy;
};

PyObject *dlpack_device(int number);

/* A capsule in DLPack 1.0 if it is versioned, else in the form that came before it. */
PyObject *dlpack_export(const struct lent_bytes *bytes, bool versioned);

#endif
