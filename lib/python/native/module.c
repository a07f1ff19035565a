#include "lib/python/native/array.h"
#include "lib/python/native/batch.h"
#include "lib/python/native/connection.h"
#include "lib/python/native/file.h"
#include "lib/python/native/memory.h"
#include "lib/python/native/native.h"
#include "lib/python/native/view.h"

static PyMethodDef functions[] = {
    { "connect", connection_create, METH_VARARGS, NULL }, { "load_dictionary", dictionary_create, METH_VARARGS, NULL },
    { "create_pool", pool_create, METH_VARARGS, NULL },   { "decode", batch_decode, METH_VARARGS, NULL },
    { "open_reader", reader_open, METH_VARARGS, NULL },   { "read", file_read, METH_VARARGS, NULL },
    { "allocate", view_allocate, METH_VARARGS, NULL },    { "stamp_files", array_stamp_files, METH_VARARGS, NULL },
    { "read_array", array_read, METH_VARARGS, NULL },     { 0 },
};

static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "thaw._native", .m_size = -1,
                                  .m_methods = functions };

static bool fill_module(PyObject *module)
{
    return native_init() && file_add_type(module) && memory_add_types(module) && view_add_type(module) &&
           PyModule_AddStringConstant(module, "VERSION", thaw_version()) == 0 &&
           PyModule_AddIntConstant(module, "E_NO_MEMORY", THAW_E_NO_MEMORY) == 0 &&
           PyModule_AddIntConstant(module, "E_NO_DEVICE", THAW_E_NO_DEVICE) == 0;
}

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill_module(module))
        Py_CLEAR(module);
    return module;
}
