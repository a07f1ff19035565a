#include "lib/python/native/native.h"

/* How long the daemon has to acknowledge a cancellation. After that the client leaves it, which fails the calls of
 * other threads too; so that comes late unless somebody is waiting. */
#define GRACE (500 * MILLISECOND)
#define GRACE_WHEN_UNAWAITED (5 * SECOND)

static PyObject *make_error;

static const char *status_name(int status)
{
#define STATUS_NAME(name, number, text)                                                                                \
    case number:                                                                                                       \
        return #name;
    switch (status) {
        THAW_STATUS_LIST(STATUS_NAME)
    }
    return "E_UNKNOWN";
}

/* The message may quote a path, in any encoding. */
static PyObject *create_error(int status, const char *message, bool is_of_file)
{
    return PyObject_CallFunction(make_error, "isyi", status, status_name(status), message, is_of_file);
}

PyObject *error_create(int status, const char *message)
{
    return create_error(status, message, false);
}

static bool check(int status, bool is_of_file)
{
    PyObject *error =
        status != THAW_OK && !PyErr_Occurred() ? create_error(status, thaw_last_error(), is_of_file) : NULL;
    if (error) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    }
    return !PyErr_Occurred();
}

bool succeeded(int status)
{
    return check(status, false);
}

bool file_succeeded(int status)
{
    return check(status, true);
}

static bool should_stop(struct interruption *interruption)
{
    struct waiting *waiting = CONTAINER_OF(interruption, struct waiting, interruption);
    if (waiting->is_cancelled == Py_None)
        return true;
    thawlib_set_interruption(NULL);
    PyEval_RestoreThread(waiting->thread);
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0 && waiting->is_cancelled) {
        PyObject *answer = PyObject_CallNoArgs(waiting->is_cancelled);
        if (answer == Py_True) {
            PyErr_SetString(PyExc_InterruptedError, "nobody awaits this batch any more");
            interruption->grace = GRACE_WHEN_UNAWAITED;
        }
        Py_XDECREF(answer);
    }
    const bool stops = PyErr_Occurred();
    PyEval_SaveThread();
    thawlib_set_interruption(interruption);
    return stops;
}

void waiting_begin(struct waiting *waiting, PyObject *is_cancelled)
{
    *waiting = (struct waiting){ .interruption = { should_stop, GRACE }, .is_cancelled = is_cancelled };
    waiting->outer = thawlib_set_interruption(&waiting->interruption);
    waiting->thread = PyEval_SaveThread();
}

void waiting_end(struct waiting *waiting)
{
    PyEval_RestoreThread(waiting->thread);
    thawlib_set_interruption(waiting->outer);
}

void object_free(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

int parse_byte_count(PyObject *object, void *count)
{
    Py_ssize_t value = PyNumber_AsSsize_t(object, NULL);
    if (value < 0 && !PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "a size cannot be negative: %R", object);
    *(uint64_t *)count = (uint64_t)value;
    return value >= 0;
}

bool native_init(void)
{
    PyObject *errors = PyImport_ImportModule("thaw._errors");
    make_error = errors ? PyObject_GetAttrString(errors, "make_error") : NULL;
    Py_XDECREF(errors);
    return make_error != NULL;
}

PyTypeObject *add_type(PyObject *module, PyType_Spec *spec)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}
