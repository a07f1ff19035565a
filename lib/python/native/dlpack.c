#include "lib/python/native/dlpack.h"

#include <stdlib.h>

/* The numbers, names and layouts are DLPack's ABI. */
#define LEGACY_NAME "dltensor"
#define VERSIONED_NAME "dltensor_versioned"

enum {
    DEVICE_CPU = 1,
    DEVICE_CUDA = 2,
    TYPE_UNSIGNED = 1,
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
    int64_t length, stride;
    PyObject *owner; /* a reference */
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

PyObject *dlpack_export(const struct lent_bytes *bytes, bool versioned)
{
    struct loan *loan = malloc(sizeof *loan);
    if (!loan)
        return PyErr_NoMemory();
    *loan = (struct loan){ .length = bytes->size, .stride = 1, .owner = Py_NewRef(bytes->owner) };
    struct tensor tensor = { .data = (void *)bytes->address,
                             .device = device_of(bytes->device),
                             .dimensions = 1,
                             .type = TYPE_UNSIGNED,
                             .bits = 8,
                             .lanes = 1,
                             .shape = &loan->length,
                             .strides = &loan->stride };
    uint64_t flags = (bytes->is_writable ? 0 : FLAG_READ_ONLY) | (bytes->is_copy ? FLAG_IS_COPIED : 0);
    if (versioned)
        loan->versioned = (struct versioned_loan){ .major = 1, .end = end_loan, .flags = flags, .tensor = tensor };
    else
        loan->legacy = (struct legacy_loan){ .tensor = tensor, .end = end_loan };
    PyObject *capsule = PyCapsule_New(loan, versioned ? VERSIONED_NAME : LEGACY_NAME, destroy_capsule);
    if (!capsule)
        end_loan(loan);
    return capsule;
}
