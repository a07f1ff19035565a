#include "lib/python/native/memory.h"

#include "lib/client/link/call.h"
#include "lib/client/link/crew.h"

#include <string.h>

/* Taking the GIL back can cost more than a copy of this size. */
#define LARGEST_COPY_WITH_GIL (128 * KIB)

static PyTypeObject *pool_type, *block_type;

int parse_pool(PyObject *object, void *pool)
{
    *(PyObject **)pool = object;
    if (Py_TYPE(object) != pool_type)
        PyErr_Format(PyExc_TypeError, "%R is not a pool", object);
    return Py_TYPE(object) == pool_type;
}

static PyObject *driver_of(struct device_allocator *allocator)
{
    return CONTAINER_OF(allocator, struct pool_object, allocator)->driver;
}

/* Ends a call of the driver's. Any exception but that of a full GPU stays set, and outranks the status. */
static int end_driver_call(PyGILState_STATE state, PyObject *answer)
{
    int status = PyErr_Occurred() ? FAIL(THAW_E_DEVICE, "the GPU's driver failed") : THAW_OK;
    Py_XDECREF(answer);
    PyGILState_Release(state);
    return status;
}

static int allocate(struct device_allocator *allocator, size_t least_size, struct device_allocation *allocation)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *answer = PyErr_Occurred()
                           ? NULL
                           : PyObject_CallMethod(driver_of(allocator), "allocate", "K", (unsigned long long)least_size);
    struct thaw_device_memory *memory = &allocation->memory;
    *memory = (struct thaw_device_memory){ .struct_size = sizeof *memory, .kind = THAW_MEMORY_OPAQUE_FD };
    const char *uuid;
    Py_ssize_t uuid_size;
    unsigned long long address;
    const bool is_full = answer == Py_None;
    if (answer && !is_full &&
        PyArg_ParseTuple(answer, "iO&y#KO", &memory->fd, parse_byte_count, &memory->size, &uuid, &uuid_size, &address,
                         &allocation->owner)) {
        memcpy(memory->device_uuid, uuid, min_u64(uuid_size, sizeof memory->device_uuid));
        allocation->address = address;
        Py_INCREF((PyObject *)allocation->owner);
    }
    int status = end_driver_call(state, answer);
    return is_full ? FAIL(THAW_E_NO_MEMORY, "CUDA's cuMemCreate failed: out of memory for %zu bytes", least_size)
                   : status;
}

static void release(void *owner)
{
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)owner);
    PyGILState_Release(state);
}

static int synchronize(struct device_allocator *allocator)
{
    PyGILState_STATE state = PyGILState_Ensure();
    return end_driver_call(state,
                           PyErr_Occurred() ? NULL : PyObject_CallMethod(driver_of(allocator), "synchronize", NULL));
}

static int copy(struct device_allocator *allocator, uintptr_t to, uintptr_t from, size_t size)
{
    PyGILState_STATE state = PyGILState_Ensure();
    return end_driver_call(state, PyErr_Occurred()
                                      ? NULL
                                      : PyObject_CallMethod(driver_of(allocator), "copy", "KKK", (unsigned long long)to,
                                                            (unsigned long long)from, (unsigned long long)size));
}

PyObject *pool_create(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct client_capsule connection;
    PyObject *driver = NULL;
    int device = ON_HOST;
    if (!PyArg_ParseTuple(arguments, "O&|Oi", parse_connection, &connection, &driver, &device))
        return NULL;
    struct pool_object *self = (struct pool_object *)PyType_GenericAlloc(pool_type, 0);
    if (!self)
        return NULL;
    self->connection = connection;
    Py_INCREF(connection.capsule);
    self->device = device;
    self->driver = Py_XNewRef(driver);
    self->allocator = (struct device_allocator){ allocate, release, synchronize, copy };
    thawlib_pool_init(&self->device_pool, connection.client, &self->allocator, 0);
    self->pool = driver ? &self->device_pool : connection.client->pool;
    return &self->base;
}

static void keep(struct pool *pool, size_t size)
{
    pool->kept_bytes = size;
    thawlib_pool_trim(pool);
}

static void empty(struct pool *pool)
{
    do
        thawlib_await_connector(pool->client);
    while (thawlib_pool_give_way(pool));
}

static PyObject *pool_keep(PyObject *object, PyObject *argument)
{
    struct pool *pool = ((struct pool_object *)object)->pool;
    uint64_t size;
    if (!parse_byte_count(argument, &size))
        return NULL;
    WITHOUT_GIL_TO_THE_END(LOCKED(pool->client, keep(pool, size)));
    return Py_NewRef(Py_None);
}

static void pool_destroy(PyObject *object)
{
    struct pool_object *self = (struct pool_object *)object;
    if (self->driver)
        WITHOUT_GIL_BRIEFLY(LOCKED(self->connection.client, empty(self->pool)));
    Py_XDECREF(self->driver);
    Py_DECREF(self->connection.capsule);
    object_free(object);
}

bool pool_copy(struct pool_object *pool, uintptr_t to, uintptr_t from, size_t size)
{
    thaw_client *client = pool->connection.client;
    if (size == 0)
        return true;
    if (pool->driver)
        return succeeded(copy(&pool->allocator, to, from, size));
    if (size <= LARGEST_COPY_WITH_GIL) {
        memcpy((void *)to, (const void *)from, size);
        return true;
    }
    WITHOUT_GIL_TO_THE_END(LOCKED(client, thawlib_copy(client, (void *)to, (const void *)from, size)));
    return true;
}

PyObject *bytes_from(struct pool_object *pool, const void *data, size_t size)
{
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (bytes) {
        thawlib_prefer_huge_pages(PyBytes_AsString(bytes), size);
        pool_copy(pool, (uintptr_t)PyBytes_AsString(bytes), (uintptr_t)data, size);
    }
    return bytes;
}

struct block_object *block_create(struct pool_object *pool)
{
    struct block_object *self = (struct block_object *)PyType_GenericAlloc(block_type, 0);
    if (self)
        self->pool = (struct pool_object *)Py_NewRef(&pool->base);
    return self;
}

static void block_destroy(PyObject *object)
{
    struct block_object *self = (struct block_object *)object;
    if (self->buffer)
        WITHOUT_GIL_TO_THE_END(thaw_free(self->pool->connection.client, self->buffer));
    if (self->mapping)
        WITHOUT_GIL_TO_THE_END(munmap(self->mapping, self->mapped_size));
    PyBuffer_Release(&self->borrowed);
    Py_XDECREF(self->lender);
    Py_DECREF(self->pool);
    object_free(object);
}

static PyMethodDef pool_methods[] = { { "keep", pool_keep, METH_O, NULL }, { 0 } };
static PyType_Slot pool_slots[] = { { Py_tp_dealloc, pool_destroy }, { Py_tp_methods, pool_methods }, { 0 } };
static PyType_Slot block_slots[] = { { Py_tp_dealloc, block_destroy }, { 0 } };

static PyType_Spec pool_spec = { "thaw._native.Pool", sizeof(struct pool_object), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                 pool_slots };
static PyType_Spec block_spec = { "thaw._native.Block", sizeof(struct block_object), 0,
                                  Py_TPFLAGS_DISALLOW_INSTANTIATION, block_slots };

bool memory_add_types(PyObject *module)
{
    return (pool_type = add_type(module, &pool_spec)) && (block_type = add_type(module, &block_spec));
}
