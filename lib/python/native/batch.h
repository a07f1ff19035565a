/* Decodes a list of buffers into a list of views and errors. */
#ifndef THAW_PYTHON_BATCH_H
#define THAW_PYTHON_BATCH_H

#include "lib/python/native/native.h"

PyObject *batch_decode(PyObject *module, PyObject *arguments);

#endif
