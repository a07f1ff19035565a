#include "lib/python/native/batch.h"

#include "lib/client/decode/decode.h"
#include "lib/framing/formats.h"
#include "lib/python/native/view.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct batch {
    /* Borrowed from the call's arguments. */
    struct pool_object *pool;
    PyObject *buffers, *sizes; /* tuples; sizes may be None */
    const char *formats;
    uint64_t max_size;
    const char *name_of_max_size;
    PyObject *is_cancelled;
    PyTypeObject *view_type;

    struct thaw_params params[FORMAT_NUMBERS];
    size_t count, export_count;
    Py_buffer *exports; /* of the buffers that are not bytes */
    struct thaw_input *inputs;
    struct thaw_result *results;
    struct thaw_outputs *outputs;
};

static bool find_bytes(struct batch *batch, PyObject *buffer, struct thaw_input *input)
{
    Py_buffer *export = &batch->exports[batch->export_count];
    if (PyBytes_CheckExact(buffer)) {
        input->data = PyBytes_AsString(buffer);
        input->size = (size_t)PyBytes_Size(buffer);
        return true;
    }
    if (PyObject_GetBuffer(buffer, export, PyBUF_SIMPLE) != 0)
        return false;
    batch->export_count++;
    input->data = export->buf;
    input->size = (size_t) export->len;
    return true;
}

static bool describe_input(struct batch *batch, size_t index)
{
    const uint8_t format = (uint8_t)batch->formats[index];
    if (format >= FORMAT_NUMBERS) {
        PyErr_Format(PyExc_ValueError, "there is no format %u", format);
        return false;
    }
    PyObject *given = batch->sizes == Py_None ? Py_None : PyTuple_GetItem(batch->sizes, (Py_ssize_t)index);
    uint64_t size = UINT64_MAX;
    if (!given || (given != Py_None && !parse_byte_count(given, &size)))
        return false;
    batch->inputs[index] = (struct thaw_input){ .flags = size <= batch->max_size ? THAW_LIMIT_IS_SIZE : 0,
                                                .limit = min_u64(size, batch->max_size),
                                                .params = &batch->params[format] };
    return find_bytes(batch, PyTuple_GetItem(batch->buffers, (Py_ssize_t)index), &batch->inputs[index]);
}

static PyObject *error_of(const struct batch *batch, size_t index)
{
    const struct thaw_result *result = &batch->results[index];
    const struct thaw_input *input = &batch->inputs[index];
    const char *limit = input->flags & THAW_LIMIT_IS_SIZE ? "the size given" : batch->name_of_max_size;
    char message[ERROR_TEXT_SIZE];
    if (result->status != THAW_E_NO_ROOM)
        thaw_strerror_detail((int)result->status, result->detail, message, sizeof message);
    else if (result->size_kind == THAW_SIZE_EXACT)
        (void)snprintf(message, sizeof message, "the output of %" PRIu64 " bytes exceeds %s (%zu)", result->size, limit,
                       input->limit);
    else
        (void)snprintf(message, sizeof message, "the output exceeds %s (%zu bytes)", limit, input->limit);
    return error_create((int)result->status, message);
}

static PyObject *view_of(struct batch *batch, size_t index, struct block_object *block, const struct block *memory)
{
    const struct thaw_result *result = &batch->results[index];
    while (memory->next_owned && (uintptr_t)result->output - (uintptr_t)memory->data > memory->size)
        memory = memory->next_owned;
    struct view *view = view_create(batch->view_type, block, thawlib_block_address(memory, result->output),
                                    result->size, result->engine);
    if (view) {
        view->outputs = batch->outputs[index];
        batch->outputs[index].list = NULL;
    }
    return (PyObject *)view;
}

static PyObject *list_answers(struct batch *batch, struct block_object *block, const struct block *memory)
{
    PyObject *answers = PyList_New((Py_ssize_t)batch->count);
    for (size_t i = 0; answers && i < batch->count; i++) {
        PyObject *answer = batch->results[i].status == THAW_OK ? view_of(batch, i, block, memory) : error_of(batch, i);
        if (!answer || PyList_SetItem(answers, (Py_ssize_t)i, answer) != 0)
            Py_CLEAR(answers);
    }
    return answers;
}

static PyObject *run(struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        if (!describe_input(batch, i))
            return NULL;
    struct block_object *block = block_create(batch->pool);
    if (!block)
        return NULL;
    thaw_client *client = batch->pool->connection.client;
    struct block *memory;
    int status;
    WITHOUT_GIL_UNLESS(batch->is_cancelled,
                       LOCKED(client, status = thawlib_decode_many(batch->pool->pool, batch->inputs, batch->count,
                                                                   batch->results, batch->outputs, &memory)));
    block->buffer = memory ? memory->data : NULL;
    PyObject *answers = succeeded(status) ? list_answers(batch, block, memory) : NULL;
    for (size_t i = 0; !answers && i < batch->count; i++)
        thaw_free(client, batch->outputs[i].list);
    Py_DECREF(block);
    return answers;
}

static bool parse(struct batch *batch, PyObject *arguments)
{
    struct thaw_params params;
    Py_ssize_t format_count;
    if (!PyArg_ParseTuple(arguments, "O&O&O!y#OO&sOO&", parse_pool, &batch->pool, parse_params, &params, &PyTuple_Type,
                          &batch->buffers, &batch->formats, &format_count, &batch->sizes, parse_byte_count,
                          &batch->max_size, &batch->name_of_max_size, &batch->is_cancelled, parse_view_type,
                          &batch->view_type))
        return false;
    for (params.format = 0; params.format < FORMAT_NUMBERS; params.format++)
        batch->params[params.format] = params;
    Py_ssize_t count = PyTuple_Size(batch->buffers);
    Py_ssize_t size_count = batch->sizes == Py_None ? count : PyTuple_Size(batch->sizes);
    if (format_count != count)
        PyErr_Format(PyExc_ValueError, "there are %zd buffers and %zd formats", count, format_count);
    else if (size_count != count)
        PyErr_Format(PyExc_ValueError, "there are %zd buffers and %zd sizes", count, size_count);
    batch->count = (size_t)count;
    return !PyErr_Occurred();
}

PyObject *batch_decode(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct batch batch = { 0 };
    if (!parse(&batch, arguments))
        return NULL;
    batch.exports = calloc(batch.count + 1, sizeof *batch.exports);
    batch.inputs = calloc(batch.count + 1, sizeof *batch.inputs);
    batch.results = calloc(batch.count + 1, sizeof *batch.results);
    batch.outputs = calloc(batch.count + 1, sizeof *batch.outputs);
    PyObject *answers =
        batch.exports && batch.inputs && batch.results && batch.outputs ? run(&batch) : PyErr_NoMemory();
    while (batch.export_count > 0)
        PyBuffer_Release(&batch.exports[--batch.export_count]);
    free(batch.exports);
    free(batch.inputs);
    free(batch.results);
    free(batch.outputs);
    return answers;
}
