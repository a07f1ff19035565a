/* Decodes a list of buffers in one submission, and in further ones for those whose room proves too small. */
#ifndef THAW_PYTHON_BATCH_H
#define THAW_PYTHON_BATCH_H

#include "lib/python/native/native.h"

PyObject *batch_decode(PyObject *module, PyObject *arguments);

#endif
