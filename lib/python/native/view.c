#include "lib/python/native/view.h"

#include "lib/python/native/dlpack.h"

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

struct view *view_create(PyTypeObject *type, struct block *block, uint64_t offset, uint64_t size, uint32_t engine)
{
    struct view *self = (struct view *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    const struct region *region = block->region;
    self->block = (struct block *)Py_NewRef(&block->base);
    self->address = region->address + (uintptr_t)(block->data - (uint8_t *)thaw_region_data(region->region)) + offset;
    self->size = (Py_ssize_t)size;
    self->engine = engine;
    return self;
}

static void view_destroy(PyObject *object)
{
    struct view *self = (struct view *)object;
    thaw_free(self->block->region->connection.client, self->outputs.list);
    Py_DECREF(self->block);
    object_free(object);
}

static Py_ssize_t view_length(PyObject *self)
{
    return ((struct view *)self)->size;
}

static bool is_on_host(const struct view *self)
{
    int device = self->block->region->device;
    if (device != ON_HOST)
        PyErr_Format(PyExc_BufferError, "the bytes are on cuda:%d; take them with a from_dlpack function", device);
    return device == ON_HOST;
}

static int view_export(PyObject *object, Py_buffer *buffer, int flags)
{
    struct view *self = (struct view *)object;
    buffer->obj = NULL;
    return is_on_host(self) ? PyBuffer_FillInfo(buffer, object, (void *)self->address, self->size, true, flags) : -1;
}

static PyObject *view_to_bytes(PyObject *object, PyObject *Py_UNUSED(arguments))
{
    struct view *self = (struct view *)object;
    PyObject *bytes = is_on_host(self) ? PyBytes_FromStringAndSize(NULL, self->size) : NULL;
    if (!bytes)
        return NULL;
    char *copy = PyBytes_AsString(bytes);
    WITHOUT_GIL_IF_LARGE(self->size, memcpy(copy, (const void *)self->address, (size_t)self->size));
    return bytes;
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
    { "__dlpack_device__", dlpack_device, METH_NOARGS, NULL },
    { "_export", dlpack_export, METH_O, NULL },
    { 0 },
};
static PyGetSetDef properties[] = {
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
    view_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return view_type && PyModule_AddType(module, view_type) == 0;
}
