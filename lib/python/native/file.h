/* Compressed files: read in pieces, or whole. */
#ifndef THAW_PYTHON_FILE_H
#define THAW_PYTHON_FILE_H

#include "lib/python/native/native.h"

bool file_add_type(PyObject *module);

PyObject *reader_open(PyObject *module, PyObject *arguments);
PyObject *file_read(PyObject *module, PyObject *arguments);

#endif
