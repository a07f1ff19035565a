/* thaw._native: the part of the Python package that is called for each item, or that holds a pointer.
 *
 * Each object holds a reference to what it was made from: a view to its block, a block or reader to its pool, and a
 * pool or dictionary to its connection. So libthaw frees nothing that Python can still reach. */
#ifndef THAW_PYTHON_NATIVE_H
#define THAW_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include "lib/client/link/transport.h"

#include <stdbool.h>
#include <thaw/thaw.h>

struct waiting {
    struct interruption interruption, *outer;
    PyThreadState *thread;
    PyObject *is_cancelled; /* a function; NULL if only signals interrupt; None if nobody would get an exception */
};

void waiting_begin(struct waiting *waiting, PyObject *is_cancelled);
void waiting_end(struct waiting *waiting);

/* Runs a statement that touches no Python object, while other threads run. If it waits for long, signal handlers run
 * too. An exception of theirs interrupts libthaw, and is set afterwards whatever the statement's status. */
#define WITHOUT_GIL(statement) WITHOUT_GIL_UNLESS(NULL, statement)
#define WITHOUT_GIL_UNLESS(is_cancelled, statement)                                                                    \
    do {                                                                                                               \
        struct waiting waiting;                                                                                        \
        waiting_begin(&waiting, is_cancelled);                                                                         \
        statement;                                                                                                     \
        waiting_end(&waiting);                                                                                         \
    } while (0)

/* For a destructor: it leaves a daemon that does not answer. */
#define WITHOUT_GIL_BRIEFLY(statement) WITHOUT_GIL_UNLESS(Py_None, statement)

/* For what does not wait for the daemon, or not for long. */
#define WITHOUT_GIL_TO_THE_END(statement)                                                                              \
    do {                                                                                                               \
        struct interruption *outer = thawlib_set_interruption(NULL);                                                   \
        PyThreadState *thread = PyEval_SaveThread();                                                                   \
        statement;                                                                                                     \
        PyEval_RestoreThread(thread);                                                                                  \
        thawlib_set_interruption(outer);                                                                               \
    } while (0)

/* For libthaw's internal functions, inside one of those. */
#define LOCKED(client, statement) (thawlib_lock(client), (statement), thawlib_unlock(client))

/* A new thaw.Error, or NULL with an exception. */
PyObject *error_create(int status, const char *message);

/* After a call into libthaw: false with an exception, which is a thaw.Error unless the call has set another. */
bool succeeded(int status);

/* The same for a call on a file, whose errors are also those of the gzip module. */
bool file_succeeded(int status);

bool native_init(void);

/* NULL with an exception. */
PyTypeObject *add_type(PyObject *module, PyType_Spec *spec);

/* The end of every destructor. */
void object_free(PyObject *object);

/* A converter for "O&", into a uint64_t. It takes any integer from 0 to PY_SSIZE_T_MAX. */
int parse_byte_count(PyObject *object, void *count);

#endif
