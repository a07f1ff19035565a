#include "lib/python/native/memory.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

static PyTypeObject *region_type, *block_type;

static atomic_uint fork_count;      /* forks that this process has taken part in, on either side */
static unsigned process_generation; /* one more than its parent's */

static void count_fork(void)
{
    fork_count++;
}

static void enter_child(void)
{
    process_generation++;
}

static struct region *region_new(struct connection connection, int device)
{
    struct region *self = (struct region *)PyType_GenericAlloc(region_type, 0);
    if (self) {
        self->connection = connection;
        Py_INCREF(connection.capsule);
        self->device = device;
        self->process_generation = process_generation;
    }
    return self;
}

static void region_destroy(PyObject *object)
{
    struct region *self = (struct region *)object;
    WITHOUT_GIL(thaw_region_destroy(self->region));
    Py_XDECREF(self->backing);
    Py_DECREF(self->connection.capsule);
    object_free(object);
}

static PyObject *region_or_error(struct region *self, int status)
{
    if (status == THAW_OK)
        return &self->base;
    error_raise(status);
    Py_DECREF(self);
    return NULL;
}

PyObject *region_create(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct connection connection;
    uint64_t size;
    if (!PyArg_ParseTuple(arguments, "O&O&", parse_connection, &connection, parse_byte_count, &size))
        return NULL;
    struct region *self = region_new(connection, ON_HOST);
    if (!self)
        return NULL;
    int status;
    WITHOUT_GIL(status = thaw_region_create(connection.client, size, &self->region));
    self->address = (uintptr_t)thaw_region_data(self->region);
    return region_or_error(self, status);
}

PyObject *region_import(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct connection connection;
    struct thaw_device_memory memory = { .struct_size = sizeof memory, .kind = THAW_MEMORY_OPAQUE_FD };
    const char *uuid;
    Py_ssize_t uuid_size;
    int device;
    unsigned long long address;
    PyObject *backing;
    if (!PyArg_ParseTuple(arguments, "O&iO&y#iKO", parse_connection, &connection, &memory.fd, parse_byte_count,
                          &memory.size, &uuid, &uuid_size, &device, &address, &backing))
        return NULL;
    if (uuid_size != sizeof memory.device_uuid)
        return PyErr_Format(PyExc_ValueError, "a UUID cannot be %zd bytes long", uuid_size);
    memcpy(memory.device_uuid, uuid, sizeof memory.device_uuid);
    struct region *self = region_new(connection, device);
    if (!self)
        return NULL;
    self->address = address;
    self->backing = Py_NewRef(backing);
    int status;
    WITHOUT_GIL(status = thaw_region_import(connection.client, &memory, &self->region));
    return region_or_error(self, status);
}

static bool is_usable(const struct region *self)
{
    return self->process_generation == process_generation && !self->read_by_child;
}

static PyObject *region_allocate(PyObject *object, PyObject *size)
{
    struct region *self = (struct region *)object;
    struct block *block = (struct block *)PyType_GenericAlloc(block_type, 0);
    if (!block)
        return NULL;
    block->region = (struct region *)Py_NewRef(object);
    block->fork_count = fork_count;
    if (parse_byte_count(size, &block->size) && is_usable(self) &&
        thaw_alloc(self->connection.client, self->region, block->size, BLOCK_ALIGNMENT, (void **)&block->data) ==
            THAW_OK)
        return &block->base;
    Py_DECREF(block);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *region_size(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(thaw_region_size(((struct region *)self)->region));
}

static PyObject *region_usable(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(is_usable((struct region *)self));
}

static void block_destroy(PyObject *object)
{
    struct block *self = (struct block *)object;
    /* A fork does not copy shared memory. The child's views of this block last only if nothing else is put here. */
    if (self->fork_count != fork_count && self->region->device == ON_HOST)
        self->region->read_by_child = true;
    thaw_free(self->region->connection.client, self->data);
    Py_DECREF(self->region);
    object_free(object);
}

struct block *block_from(PyObject *allocate, uint64_t size)
{
    PyObject *object = PyObject_CallFunction(allocate, "K", (unsigned long long)size);
    if (object && (Py_TYPE(object) != block_type || ((struct block *)object)->size < size)) {
        PyErr_Format(PyExc_TypeError, "%R is not a block of %llu bytes", object, (unsigned long long)size);
        Py_CLEAR(object);
    }
    return (struct block *)object;
}

static PyMethodDef region_methods[] = { { "allocate", region_allocate, METH_O, NULL }, { 0 } };
static PyGetSetDef region_properties[] = {
    { .name = "size", .get = region_size },
    { .name = "usable", .get = region_usable },
    { 0 },
};
static PyType_Slot region_slots[] = {
    { Py_tp_dealloc, region_destroy },
    { Py_tp_methods, region_methods },
    { Py_tp_getset, region_properties },
    { 0 },
};
static PyType_Slot block_slots[] = { { Py_tp_dealloc, block_destroy }, { 0 } };

static PyType_Spec region_spec = { "thaw._native.Region", sizeof(struct region), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                   region_slots };
static PyType_Spec block_spec = { "thaw._native.Block", sizeof(struct block), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                  block_slots };

bool memory_add_types(PyObject *module)
{
    if (pthread_atfork(count_fork, NULL, enter_child) != 0)
        return PyErr_NoMemory();
    return (region_type = (PyTypeObject *)PyType_FromSpec(&region_spec)) &&
           (block_type = (PyTypeObject *)PyType_FromSpec(&block_spec)) && PyModule_AddType(module, region_type) == 0 &&
           PyModule_AddType(module, block_type) == 0;
}
