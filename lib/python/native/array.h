/* Reading chunked arrays, for thaw.arrays. */
#ifndef THAW_PYTHON_ARRAY_H
#define THAW_PYTHON_ARRAY_H

#include "lib/python/native/native.h"

PyObject *array_stamp_files(PyObject *module, PyObject *arguments);
PyObject *array_read(PyObject *module, PyObject *arguments);

#endif
