/* Streams, as capsules. Each is for one thread at a time. */
#ifndef THAW_PYTHON_STREAM_H
#define THAW_PYTHON_STREAM_H

#include "lib/python/native/native.h"

PyObject *stream_open(PyObject *module, PyObject *arguments);
PyObject *stream_feed(PyObject *module, PyObject *arguments);

#endif
