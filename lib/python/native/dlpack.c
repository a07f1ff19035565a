#include "lib/python/native/dlpack.h"

#include "lib/python/native/view.h"

#include <stdlib.h>

/* The numbers, names and layouts are DLPack's ABI. */
#define LEGACY_NAME "dltensor"
#define VERSIONED_NAME "dltensor_versioned"

enum {
    DEVICE_CPU = 1,
    DEVICE_CUDA = 2,
    TYPE_UNSIGNED = 1,
    FLAG_READ_ONLY = 1
};

struct device {
    int32_t type, number;
};

struct tensor {
    void *data;
    struct device device;
    int32_t dimensions;
    uint8_t type, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct legacy_loan {
    struct tensor tensor;
    void *context;
    void (*end)(void *loan);
};

struct versioned_loan {
    uint32_t major, minor;
    void *context;
    void (*end)(void *loan);
    uint64_t flags;
    struct tensor tensor;
};

struct loan {
    union {
        struct legacy_loan legacy;
        struct versioned_loan versioned;
    };
    int64_t length, stride;
    PyObject *view; /* a reference */
};

static struct device device_of(const struct view *view)
{
    int number = view->block->region->device;
    return number == ON_HOST ? (struct device){ DEVICE_CPU, 0 } : (struct device){ DEVICE_CUDA, number };
}

PyObject *dlpack_device(PyObject *view, PyObject *Py_UNUSED(unused))
{
    struct device device = device_of((struct view *)view);
    return Py_BuildValue("ii", device.type, device.number);
}

/* The borrower calls this from any thread, perhaps after Python has ended. */
static void end_loan(void *loan)
{
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(((struct loan *)loan)->view);
        PyGILState_Release(state);
    }
    free(loan);
}

/* A borrower renames the capsule, and ends the loan itself. */
static void destroy_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, LEGACY_NAME) || PyCapsule_IsValid(capsule, VERSIONED_NAME))
        end_loan(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

PyObject *dlpack_export(PyObject *object, PyObject *versioned)
{
    const struct view *view = (struct view *)object;
    struct loan *loan = malloc(sizeof *loan);
    if (!loan)
        return PyErr_NoMemory();
    *loan = (struct loan){ .length = view->size, .stride = 1, .view = Py_NewRef(object) };
    struct tensor tensor = { .data = (void *)view->address,
                             .device = device_of(view),
                             .dimensions = 1,
                             .type = TYPE_UNSIGNED,
                             .bits = 8,
                             .lanes = 1,
                             .shape = &loan->length,
                             .strides = &loan->stride };
    uint64_t flags = tensor.device.type == DEVICE_CPU ? FLAG_READ_ONLY : 0;
    if (versioned == Py_True)
        loan->versioned = (struct versioned_loan){ .major = 1, .end = end_loan, .flags = flags, .tensor = tensor };
    else
        loan->legacy = (struct legacy_loan){ .tensor = tensor, .end = end_loan };
    PyObject *capsule = PyCapsule_New(loan, versioned == Py_True ? VERSIONED_NAME : LEGACY_NAME, destroy_capsule);
    if (!capsule)
        end_loan(loan);
    return capsule;
}
