/* libthaw's pools, and the blocks of memory that results lie in. */
#ifndef THAW_PYTHON_MEMORY_H
#define THAW_PYTHON_MEMORY_H

#include "lib/client/memory/pool.h"
#include "lib/python/native/connection.h"
#include "lib/python/native/dlpack.h"

struct pool_object {
    PyObject base;
    struct client_capsule connection; /* its capsule is a reference */
    struct pool *pool;                /* the client's, or the one below */
    int device;                       /* a CUDA ordinal, or ON_HOST */
    PyObject *driver;                 /* a thaw._cuda.Device; NULL on the host */
    struct device_allocator allocator;
    struct pool device_pool;
};

/* It holds one of the four. */
struct block_object {
    PyObject base;
    struct pool_object *pool; /* a reference */
    void *buffer;             /* libthaw's */
    void *mapping;
    size_t mapped_size;
    Py_buffer borrowed; /* the caller's, on the host */
    PyObject *lender;   /* the caller's array on a GPU */
};

bool memory_add_types(PyObject *module);

PyObject *pool_create(PyObject *module, PyObject *arguments);

/* A converter for "O&", into a struct pool_object *. */
int parse_pool(PyObject *object, void *pool);

/* One that holds nothing yet. NULL with an exception. */
struct block_object *block_create(struct pool_object *pool);

/* Copies within the pool's device, on several threads if that helps. False with an exception. */
bool pool_copy(struct pool_object *pool, uintptr_t to, uintptr_t from, size_t size);

/* A bytes object with a copy of the host's memory. NULL with an exception. */
PyObject *bytes_from(struct pool_object *pool, const void *data, size_t size);

#endif
