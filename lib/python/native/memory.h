/* Regions of shared or GPU memory, and the blocks that are cut from them. */
#ifndef THAW_PYTHON_MEMORY_H
#define THAW_PYTHON_MEMORY_H

#include "lib/python/native/connection.h"

enum {
    BLOCK_ALIGNMENT = 256, /* what DLPack asks for */
    ON_HOST = -1
};

struct region {
    PyObject base;
    struct connection connection; /* its capsule is a reference */
    thaw_region *region;
    int device;        /* a CUDA ordinal, or ON_HOST */
    uintptr_t address; /* of the first byte, for whoever computes on that device */
    PyObject *backing; /* frees the GPU memory when it goes; NULL on the host */
    unsigned process_generation;
    bool read_by_child;
};

struct block {
    PyObject base;
    struct region *region; /* a reference */
    uint8_t *data;         /* as libthaw knows it */
    uint64_t size;
    unsigned fork_count;
};

bool memory_add_types(PyObject *module);

PyObject *region_create(PyObject *module, PyObject *arguments);
PyObject *region_import(PyObject *module, PyObject *arguments);

/* Calls a Python function that allocates a block. Returns a new reference, or NULL with an exception. */
struct block *block_from(PyObject *allocate, uint64_t size);

#endif
