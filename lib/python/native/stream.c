#include "lib/python/native/stream.h"

#include "lib/python/native/view.h"

#define STREAM "thaw stream"

static void stream_destroy(PyObject *capsule)
{
    thaw_stream *stream = PyCapsule_GetPointer(capsule, STREAM);
    WITHOUT_GIL(thaw_stream_close(stream));
    connection_let_go(capsule);
}

PyObject *stream_open(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct connection connection;
    struct thaw_params params;
    if (!PyArg_ParseTuple(arguments, "O&O&I", parse_connection, &connection, parse_params, &params, &params.format))
        return NULL;
    thaw_stream *stream;
    int status;
    WITHOUT_GIL(status = thaw_stream_open(connection.client, &params, &stream));
    if (status != THAW_OK)
        return error_raise(status);
    PyObject *capsule = connection_wrap(connection, stream, STREAM, stream_destroy);
    if (!capsule)
        thaw_stream_close(stream);
    return capsule;
}

static PyObject *feed(thaw_stream *stream, const Py_buffer *input, bool end, struct block *block, PyTypeObject *type)
{
    struct thaw_progress progress = { .struct_size = sizeof progress };
    int status;
    WITHOUT_GIL(status = thaw_stream_decode(stream, input->buf, (size_t)input->len, block->data, block->size,
                                            end ? THAW_STREAM_END : 0, &progress));
    /* The bytes before a fault come first. The next call repeats the error. */
    if (status != THAW_OK && progress.produced == 0)
        return error_raise(status);
    bool call_again = status != THAW_OK || progress.flags & THAW_PROGRESS_MORE_OUTPUT;
    return Py_BuildValue("nNNN", (Py_ssize_t)progress.consumed,
                         view_create(type, block, 0, progress.produced, progress.engine), PyBool_FromLong(call_again),
                         PyBool_FromLong(progress.flags & THAW_PROGRESS_FINISHED));
}

PyObject *stream_feed(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *capsule, *allocate;
    Py_buffer input;
    int end;
    uint64_t room;
    PyTypeObject *type;
    if (!PyArg_ParseTuple(arguments, "Oy*pO&OO&", &capsule, &input, &end, parse_byte_count, &room, &allocate,
                          parse_view_type, &type))
        return NULL;
    thaw_stream *stream = PyCapsule_GetPointer(capsule, STREAM);
    struct block *block = stream ? block_from(allocate, room) : NULL;
    PyObject *progress = block ? feed(stream, &input, end, block, type) : NULL;
    Py_XDECREF((PyObject *)block);
    PyBuffer_Release(&input);
    return progress;
}
