/* Connections and dictionaries, as capsules. */
#ifndef THAW_PYTHON_CONNECTION_H
#define THAW_PYTHON_CONNECTION_H

#include "lib/python/native/native.h"

/* Both are borrowed from the arguments of a call. */
struct client_capsule {
    PyObject *capsule;
    thaw_client *client;
};

/* Converters for "O&": into a struct client_capsule, and from a thaw._native.Params into a struct thaw_params. */
int parse_connection(PyObject *object, void *connection);
int parse_params(PyObject *object, void *params);

PyObject *connection_create(PyObject *module, PyObject *arguments);
PyObject *dictionary_create(PyObject *module, PyObject *arguments);

#endif
