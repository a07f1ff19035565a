/* Hands an array in C order to an array library. */
#ifndef THAW_PYTHON_DLPACK_H
#define THAW_PYTHON_DLPACK_H

#include "lib/python/native/native.h"

enum {
    ON_HOST = -1
};

struct lent_array {
    PyObject *owner;
    uintptr_t address;
    uint8_t type, bits; /* DLPack's */
    PyObject *shape;    /* a tuple */
    int device;         /* a CUDA ordinal, or ON_HOST */
    bool is_writable, is_copy;
};

PyObject *dlpack_device(int number);

/* A capsule in DLPack 1.0 if it is versioned, else in the form that came before it. */
PyObject *dlpack_export(const struct lent_array *array, bool versioned);

#endif
