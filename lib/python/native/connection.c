#include "lib/python/native/connection.h"

#define CONNECTION "thaw connection"
#define DICTIONARY "thaw dictionary"

int parse_connection(PyObject *object, void *connection)
{
    thaw_client *client = PyCapsule_GetPointer(object, CONNECTION);
    *(struct client_capsule *)connection = (struct client_capsule){ object, client };
    return client != NULL;
}

int parse_params(PyObject *object, void *params)
{
    struct thaw_params *parsed = params;
    *parsed = (struct thaw_params){ .struct_size = sizeof *parsed };
    PyObject *dictionary;
    int check;
    if (!PyArg_ParseTuple(object, "OIpO&", &dictionary, &parsed->engine, &check, parse_byte_count, &parsed->max_window))
        return false;
    parsed->flags = check ? 0 : THAW_NO_CHECK;
    if (dictionary == Py_None)
        return true;
    parsed->dictionary = PyCapsule_GetPointer(dictionary, DICTIONARY);
    return parsed->dictionary != NULL;
}

static void connection_destroy(PyObject *capsule)
{
    thaw_client *client = PyCapsule_GetPointer(capsule, CONNECTION);
    WITHOUT_GIL_BRIEFLY(thaw_disconnect(client));
}

PyObject *connection_create(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *socket;
    int start_daemon;
    if (!PyArg_ParseTuple(arguments, "Op", &socket, &start_daemon))
        return NULL;
    struct thaw_connect_options options = { .struct_size = sizeof options,
                                            .flags = start_daemon ? THAW_START_DAEMON : 0 };
    if (socket != Py_None && PyBytes_AsStringAndSize(socket, (char **)&options.socket, NULL) != 0)
        return NULL;
    thaw_client *client;
    int status;
    WITHOUT_GIL(status = thaw_connect(&options, &client));
    PyObject *capsule = succeeded(status) ? PyCapsule_New(client, CONNECTION, connection_destroy) : NULL;
    if (!capsule)
        WITHOUT_GIL_BRIEFLY(thaw_disconnect(client));
    return capsule;
}

static void dictionary_destroy(PyObject *capsule)
{
    thaw_dictionary *dictionary = PyCapsule_GetPointer(capsule, DICTIONARY);
    thaw_dictionary_unload(dictionary);
    Py_DECREF(PyCapsule_GetContext(capsule));
}

PyObject *dictionary_create(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct client_capsule connection;
    const char *bytes;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "O&y#", parse_connection, &connection, &bytes, &size))
        return NULL;
    thaw_dictionary *dictionary;
    int status;
    WITHOUT_GIL(status = thaw_dictionary_load(connection.client, bytes, (size_t)size, &dictionary));
    PyObject *capsule = succeeded(status) ? PyCapsule_New(dictionary, DICTIONARY, dictionary_destroy) : NULL;
    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(connection.capsule));
    else
        thaw_dictionary_unload(dictionary);
    return capsule;
}
