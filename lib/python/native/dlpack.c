#include "lib/python/native/dlpack.h"

#include <stdlib.h>

/* The numbers, names and layouts are DLPack's ABI. */
#define LEGACY_NAME "dltensor"
#define VERSIONED_NAME "dltensor_versioned"

enum {
    DEVICE_CPU = 1,
    DEVICE_CUDA = 2,
    FLAG_READ_ONLY = 1,
    FLAG_IS_COPIED = 2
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
    PyObject *owner; /* a reference */
    int64_t sizes[]; /* the shape, then the strides */
};

static struct device device_of(int number)
{
    return number == ON_HOST ? (struct device){ DEVICE_CPU, 0 } : (struct device){ DEVICE_CUDA, number };
}

PyObject *dlpack_device(int number)
{
    struct device device = device_of(number);
    return Py_BuildValue("ii", device.type, device.number);
}

/* The borrower calls this from any thread, perhaps after Python has ended. */
static void end_loan(void *loan)
{
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(((struct loan *)loan)->owner);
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

PyObject *dlpack_export(const struct lent_array *array, bool versioned)
{
    const Py_ssize_t rank = PyTuple_Size(array->shape);
    struct loan *loan = malloc(sizeof *loan + 2 * (size_t)rank * sizeof *loan->sizes);
    if (!loan)
        return PyErr_NoMemory();
    loan->owner = Py_NewRef(array->owner);
    struct tensor tensor = { .data = (void *)array->address,
                             .device = device_of(array->device),
                             .dimensions = (int32_t)rank,
                             .type = array->type,
                             .bits = array->bits,
                             .lanes = 1,
                             .shape = loan->sizes,
                             .strides = loan->sizes + rank };
    for (int64_t i = rank, stride = 1; i-- > 0; stride *= tensor.shape[i]) {
        tensor.shape[i] = PyLong_AsLongLong(PyTuple_GetItem(array->shape, i));
        tensor.strides[i] = stride;
    }
    uint64_t flags = (array->is_writable ? 0 : FLAG_READ_ONLY) | (array->is_copy ? FLAG_IS_COPIED : 0);
    if (versioned)
        loan->versioned = (struct versioned_loan){ .major = 1, .end = end_loan, .flags = flags, .tensor = tensor };
    else
        loan->legacy = (struct legacy_loan){ .tensor = tensor, .end = end_loan };
    PyObject *capsule =
        PyErr_Occurred() ? NULL : PyCapsule_New(loan, versioned ? VERSIONED_NAME : LEGACY_NAME, destroy_capsule);
    if (!capsule)
        end_loan(loan);
    return capsule;
}
