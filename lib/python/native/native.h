/* thaw._native: the part of the Python package that is called for each item, or that holds a pointer.
 *
 * Each object holds a reference to what it was made from: a view to its block, a block to its region, and a region,
 * dictionary or stream to its connection. So libthaw frees nothing that Python can still reach. */
#ifndef THAW_PYTHON_NATIVE_H
#define THAW_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include <stdbool.h>
#include <thaw/thaw.h>

/* Runs a statement that touches no Python object, while other threads run. */
#define WITHOUT_GIL(statement) WITHOUT_GIL_IF(true, statement)

/* For a copy: taking the GIL back can cost more than a small one. */
#define WITHOUT_GIL_IF_LARGE(bytes, statement) WITHOUT_GIL_IF((bytes) > 65536, statement)

#define WITHOUT_GIL_IF(condition, statement)                                                                           \
    do {                                                                                                               \
        PyThreadState *thread_state = (condition) ? PyEval_SaveThread() : NULL;                                        \
        statement;                                                                                                     \
        if (thread_state)                                                                                              \
            PyEval_RestoreThread(thread_state);                                                                        \
    } while (0)

/* A new thaw.Error, or NULL with an exception. */
PyObject *error_create(int status, const char *message);

/* Raises a thaw.Error for the libthaw call that has just failed in this thread. Returns NULL. */
PyObject *error_raise(int status);

/* The end of every destructor. */
void object_free(PyObject *object);

/* A converter for "O&", into a uint64_t. It takes any integer from 0 to PY_SSIZE_T_MAX. */
int parse_byte_count(PyObject *object, void *count);

#endif
