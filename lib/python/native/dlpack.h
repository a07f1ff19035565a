/* Methods that hand a view to an array library, as one dimension of unsigned bytes. */
#ifndef THAW_PYTHON_DLPACK_H
#define THAW_PYTHON_DLPACK_H

#include "lib/python/native/native.h"

PyObject *dlpack_device(PyObject *view, PyObject *unused);

/* A capsule in DLPack 1.0 if versioned is True, else in the form that came before it. */
PyObject *dlpack_export(PyObject *object, PyObject *versioned);

#endif
