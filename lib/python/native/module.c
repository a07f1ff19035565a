#include "lib/python/native/native.h"

#include "lib/python/native/batch.h"
#include "lib/python/native/connection.h"
#include "lib/python/native/memory.h"
#include "lib/python/native/stream.h"
#include "lib/python/native/view.h"

static PyObject *make_error;

static const char *status_name(int status)
{
#define STATUS_NAME(name, number, text)                                                                                \
    case number:                                                                                                       \
        return #name;
    switch (status) {
        THAW_STATUS_LIST(STATUS_NAME)
    }
    return "E_UNKNOWN";
}

PyObject *error_create(int status, const char *message)
{
    /* The message may quote a path, in any encoding. */
    return PyObject_CallFunction(make_error, "isy", status, status_name(status), message);
}

PyObject *error_raise(int status)
{
    PyObject *error = error_create(status, thaw_last_error());
    if (error) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    }
    return NULL;
}

void object_free(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

int parse_byte_count(PyObject *object, void *count)
{
    Py_ssize_t value = PyNumber_AsSsize_t(object, NULL);
    if (value < 0 && !PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "a size cannot be negative: %R", object);
    *(uint64_t *)count = (uint64_t)value;
    return value >= 0;
}

static PyMethodDef functions[] = {
    { "connect", connection_create, METH_VARARGS, NULL },
    { "load_dictionary", dictionary_create, METH_VARARGS, NULL },
    { "create_region", region_create, METH_VARARGS, NULL },
    { "import_region", region_import, METH_VARARGS, NULL },
    { "decode", batch_decode, METH_VARARGS, NULL },
    { "open_stream", stream_open, METH_VARARGS, NULL },
    { "feed_stream", stream_feed, METH_VARARGS, NULL },
    { 0 },
};

static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "thaw._native", .m_size = -1,
                                  .m_methods = functions };

static bool fill_module(PyObject *module)
{
    PyObject *errors = PyImport_ImportModule("thaw._errors");
    make_error = errors ? PyObject_GetAttrString(errors, "make_error") : NULL;
    Py_XDECREF(errors);
    return make_error && memory_add_types(module) && view_add_type(module) &&
           PyModule_AddStringConstant(module, "VERSION", thaw_version()) == 0 &&
           PyModule_AddIntConstant(module, "E_NO_MEMORY", THAW_E_NO_MEMORY) == 0 &&
           PyModule_AddIntConstant(module, "E_NO_DEVICE", THAW_E_NO_DEVICE) == 0 &&
           PyModule_AddIntConstant(module, "E_DISCONNECTED", THAW_E_DISCONNECTED) == 0;
}

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill_module(module))
        Py_CLEAR(module);
    return module;
}
