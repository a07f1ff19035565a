#include "lib/python/native/view.h"

#include "lib/client/decode/room.h"
#include "lib/client/memory/buffer.h"

#include <string.h>

static PyTypeObject *view_type;

int parse_view_type(PyObject *object, void *type)
{
    *(PyObject **)type = object;
    if (PyType_Check(object) && PyType_IsSubtype((PyTypeObject *)object, view_type))
        return true;
    PyErr_Format(PyExc_TypeError, "%R is not a kind of view", object);
    return false;
}

struct view *view_create(PyTypeObject *type, struct block_object *block, uintptr_t address, uint64_t size,
                         uint32_t engine)
{
    struct view *self = (struct view *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    /* It is in no cycle, and a batch may make hundreds of thousands. */
    if (PyType_IS_GC(type))
        PyObject_GC_UnTrack(self);
    self->block = (struct block_object *)Py_NewRef(&block->base);
    self->address = address;
    self->size = (Py_ssize_t)size;
    self->engine = engine;
    self->is_writable = block->pool->device != ON_HOST || block->borrowed.obj;
    return self;
}

static void view_destroy(PyObject *object)
{
    struct view *self = (struct view *)object;
    thaw_free(self->block->pool->connection.client, self->outputs.list);
    Py_DECREF(self->block);
    object_free(object);
}

static Py_ssize_t view_length(PyObject *self)
{
    return ((struct view *)self)->size;
}

static bool is_on_host(const struct view *self)
{
    int device = self->block->pool->device;
    if (device != ON_HOST)
        PyErr_Format(PyExc_BufferError, "the bytes are on cuda:%d; take them with a from_dlpack function", device);
    return device == ON_HOST;
}

static int view_export(PyObject *object, Py_buffer *buffer, int flags)
{
    struct view *self = (struct view *)object;
    buffer->obj = NULL;
    return is_on_host(self)
               ? PyBuffer_FillInfo(buffer, object, (void *)self->address, self->size, !self->is_writable, flags)
               : -1;
}

static PyObject *view_to_bytes(PyObject *object, PyObject *Py_UNUSED(arguments))
{
    struct view *self = (struct view *)object;
    return is_on_host(self) ? bytes_from(self->block->pool, (const void *)self->address, (size_t)self->size) : NULL;
}

static PyObject *view_allow_writing(PyObject *self, PyObject *Py_UNUSED(arguments))
{
    ((struct view *)self)->is_writable = true;
    return Py_NewRef(Py_None);
}

/* Copies the bytes to a block, which becomes the view's. Nothing may have been given the old address. */
static PyObject *move_to(struct view *self, struct block_object *block, uintptr_t address)
{
    if (!block || PyErr_Occurred() || !pool_copy(block->pool, address, self->address, (size_t)self->size)) {
        Py_XDECREF((PyObject *)block);
        return NULL;
    }
    struct block_object *old = self->block;
    self->block = block;
    self->address = address;
    self->is_writable = true;
    Py_DECREF(old);
    return Py_NewRef(Py_None);
}

static PyObject *view_move(PyObject *object, PyObject *arguments)
{
    struct view *self = (struct view *)object;
    PyObject *out;
    unsigned long long address;
    if (!PyArg_ParseTuple(arguments, "OK", &out, &address))
        return NULL;
    struct block_object *block = block_create(self->block->pool);
    if (block && block->pool->device != ON_HOST) {
        block->lender = Py_NewRef(out);
    } else if (block && PyObject_GetBuffer(out, &block->borrowed, PyBUF_WRITABLE) == 0) {
        address = (uintptr_t)block->borrowed.buf;
        if (block->borrowed.len < self->size)
            PyErr_SetString(PyExc_ValueError, "out is too small");
    }
    return move_to(self, block, address);
}

static int allocate_for(struct block_object *block, size_t size, uintptr_t *address)
{
    struct pool *pool = block->pool->pool;
    struct block *memory;
    int status = thawlib_pool_alloc(pool, size, WIDEST_ALIGNMENT, LASTING, &memory);
    if (status == THAW_OK)
        status = thawlib_buffer_hand_out(pool->client, memory);
    if (status == THAW_OK) {
        block->buffer = memory->data;
        *address = thawlib_block_address(memory, memory->data);
    }
    return status;
}

/* Into memory of the copy's own, which a fork does not share. */
static PyObject *copy_on_host(const struct view *self, uintptr_t *address)
{
    PyObject *copy = PyByteArray_FromStringAndSize(NULL, self->size);
    *address = copy ? (uintptr_t)PyByteArray_AsString(copy) : 0;
    return copy;
}

static struct block_object *allocate_block(struct pool_object *pool, size_t size, uintptr_t *address)
{
    struct block_object *block = block_create(pool);
    int status = THAW_OK;
    if (block)
        WITHOUT_GIL(LOCKED(pool->connection.client, status = allocate_for(block, size, address)));
    if (!succeeded(status))
        Py_CLEAR(block);
    return block;
}

static PyObject *view_lend(PyObject *object, PyObject *arguments)
{
    const struct view *self = (struct view *)object;
    struct pool_object *pool = self->block->pool;
    struct lent_array array = { .owner = object, .address = self->address, .device = pool->device };
    int versioned, copies;
    if (!PyArg_ParseTuple(arguments, "(bb)O!pp", &array.type, &array.bits, &PyTuple_Type, &array.shape, &versioned,
                          &copies))
        return NULL;
    array.is_writable = self->is_writable || copies;
    array.is_copy = copies;
    if (!copies)
        return dlpack_export(&array, versioned);
    array.owner = pool->device == ON_HOST ? copy_on_host(self, &array.address)
                                          : (PyObject *)allocate_block(pool, (size_t)self->size, &array.address);
    const bool is_copied = array.owner && pool_copy(pool, array.address, self->address, (size_t)self->size);
    PyObject *capsule = is_copied ? dlpack_export(&array, versioned) : NULL;
    Py_XDECREF(array.owner);
    return capsule;
}

PyObject *view_allocate(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct pool_object *pool;
    uint64_t size;
    PyTypeObject *type;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", parse_pool, &pool, parse_byte_count, &size, parse_view_type, &type))
        return NULL;
    uintptr_t address = 0;
    struct block_object *block = allocate_block(pool, size, &address);
    struct view *view = block ? view_create(type, block, address, size, THAW_ENGINE_AUTO) : NULL;
    Py_XDECREF((PyObject *)block);
    return (PyObject *)view;
}

int parse_view(PyObject *object, void *view)
{
    *(PyObject **)view = object == Py_None ? NULL : object;
    return object == Py_None || parse_view_type((PyObject *)Py_TYPE(object), &(PyObject *){ NULL });
}

static PyObject *view_lies_in(PyObject *self, PyObject *pool)
{
    return PyBool_FromLong(&((struct view *)self)->block->pool->base == pool);
}

static PyObject *view_device(PyObject *self, PyObject *Py_UNUSED(arguments))
{
    return dlpack_device(((struct view *)self)->block->pool->device);
}

static PyObject *view_address(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(((struct view *)self)->address);
}

static PyObject *view_engine(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLong(((struct view *)self)->engine);
}

static PyObject *view_outputs(PyObject *self, void *Py_UNUSED(closure))
{
    const struct thaw_outputs *outputs = &((struct view *)self)->outputs;
    PyObject *list = PyList_New((Py_ssize_t)outputs->count);
    for (size_t i = 0; list && i < outputs->count; i++) {
        const struct thaw_output *output = &outputs->list[i];
        PyObject *fields = Py_BuildValue("IInnn", output->type, output->width, (Py_ssize_t)output->count,
                                         (Py_ssize_t)output->offset, (Py_ssize_t)output->size);
        if (!fields || PyList_SetItem(list, (Py_ssize_t)i, fields) != 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyMethodDef methods[] = {
    { "__bytes__", view_to_bytes, METH_NOARGS, NULL },
    { "__dlpack_device__", view_device, METH_NOARGS, NULL },
    { "_lend", view_lend, METH_VARARGS, NULL },
    { "_allow_writing", view_allow_writing, METH_NOARGS, NULL },
    { "_move", view_move, METH_VARARGS, NULL },
    { "_lies_in", view_lies_in, METH_O, NULL },
    { 0 },
};
static PyGetSetDef properties[] = {
    { .name = "_address", .get = view_address },
    { .name = "_engine", .get = view_engine },
    { .name = "_outputs", .get = view_outputs },
    { 0 },
};
static PyType_Slot slots[] = {
    { Py_tp_dealloc, view_destroy }, { Py_sq_length, view_length }, { Py_bf_getbuffer, view_export },
    { Py_tp_methods, methods },      { Py_tp_getset, properties },  { 0 },
};
static PyType_Spec spec = { "thaw._native.View", sizeof(struct view), 0,
                            Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots };

bool view_add_type(PyObject *module)
{
    return (view_type = add_type(module, &spec)) != NULL;
}
