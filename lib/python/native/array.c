#include "lib/python/native/array.h"

#include "lib/client/arrays/array.h"
#include "lib/python/native/view.h"

#include <stdlib.h>
#include <string.h>

/* What a call has made of its arguments. */
struct parsed {
    struct holder *holders;
    size_t holder_count;
    Py_buffer *exports;
    size_t export_count;
    struct chain *chains;
    size_t chain_count;
    struct stored_chunk *chunks;
};

static void release(struct parsed *parsed)
{
    while (parsed->export_count > 0)
        PyBuffer_Release(&parsed->exports[--parsed->export_count]);
    while (parsed->chain_count > 0)
        free(parsed->chains[--parsed->chain_count].passes);
    free(parsed->holders);
    free(parsed->exports);
    free(parsed->chains);
    free(parsed->chunks);
}

/* Zeroed. NULL with an exception, which is also what a count of -1 stands for. */
static void *allocate(Py_ssize_t count, size_t size)
{
    void *memory = count >= 0 ? calloc((size_t)count + 1, size) : NULL;
    if (!memory && !PyErr_Occurred())
        PyErr_NoMemory();
    return memory;
}

static bool require(bool holds, const char *what)
{
    if (!holds && !PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "%s do not fit the array", what);
    return holds;
}

static bool parse_paths(struct parsed *parsed, PyObject *paths)
{
    const char *path = PyBytes_AsString(paths), *end = path + PyBytes_Size(paths);
    for (const char *at = path; at < end; at += strlen(at) + 1)
        parsed->holder_count++;
    parsed->holders = allocate((Py_ssize_t)parsed->holder_count, sizeof *parsed->holders);
    for (size_t i = 0; parsed->holders && i < parsed->holder_count; i++, path += strlen(path) + 1)
        parsed->holders[i].path = path;
    return parsed->holders;
}

static bool parse_memory(struct parsed *parsed, PyObject *list)
{
    const Py_ssize_t count = PyList_Size(list);
    parsed->holders = allocate(count, sizeof *parsed->holders);
    parsed->exports = allocate(count, sizeof *parsed->exports);
    if (!parsed->holders || !parsed->exports)
        return false;
    for (Py_ssize_t i = 0; i < count; i++, parsed->export_count++) {
        Py_buffer *export = &parsed->exports[i];
        if (PyObject_GetBuffer(PyList_GetItem(list, i), export, PyBUF_SIMPLE) != 0)
            return false;
        parsed->holders[i] = (struct holder){ .memory = export->buf, .stamp.size = (uint64_t) export->len };
    }
    parsed->holder_count = (size_t)count;
    return true;
}

static bool parse_descriptor(struct parsed *parsed, PyObject *number)
{
    parsed->holder_count = 1;
    parsed->holders = allocate(1, sizeof *parsed->holders);
    return parsed->holders && (parsed->holders->fd = PyObject_AsFileDescriptor(number)) >= 0;
}

static bool parse_holders(struct parsed *parsed, PyObject *holders, const char *stamps, size_t stamps_size)
{
    if (PyList_Check(holders))
        return parse_memory(parsed, holders);
    if (!(PyBytes_Check(holders) ? parse_paths(parsed, holders) : parse_descriptor(parsed, holders)) ||
        !require(stamps_size == parsed->holder_count * sizeof(struct stamp), "the stamps"))
        return false;
    for (size_t i = 0; i < parsed->holder_count; i++)
        memcpy(&parsed->holders[i].stamp, stamps + i * sizeof(struct stamp), sizeof(struct stamp));
    return true;
}

static bool parse_pass(PyObject *object, uint32_t engine, struct pass *pass)
{
    PyObject *filters;
    pass->params = (struct thaw_params){ .struct_size = sizeof pass->params, .engine = engine };
    if (!PyArg_ParseTuple(object, "IIIO!", &pass->params.format, &pass->params.element_size,
                          &pass->filters_before_codec, &PyTuple_Type, &filters) ||
        !require(PyTuple_Size(filters) <= THAW_MOST_FILTERS, "the filters"))
        return false;
    for (; pass->filter_count < PyTuple_Size(filters); pass->filter_count++) {
        struct thaw_filter *filter = &pass->filters[pass->filter_count];
        if (!PyArg_ParseTuple(PyTuple_GetItem(filters, pass->filter_count), "IIIII", &filter->kind, &filter->flags,
                              &filter->width, &filter->stored_width, &filter->block_size))
            return false;
    }
    return true;
}

static bool parse_chains(struct parsed *parsed, PyObject *list, uint32_t engine)
{
    parsed->chains = allocate(PyList_Size(list), sizeof *parsed->chains);
    for (Py_ssize_t i = 0; parsed->chains && i < PyList_Size(list); i++) {
        struct chain *chain = &parsed->chains[parsed->chain_count++];
        PyObject *passes = PyList_GetItem(list, i);
        chain->passes = allocate(PyTuple_Size(passes), sizeof *chain->passes);
        if (!chain->passes || !require(PyTuple_Size(passes) > 0, "the passes"))
            return false;
        for (; chain->count < (size_t)PyTuple_Size(passes); chain->count++)
            if (!parse_pass(PyTuple_GetItem(passes, (Py_ssize_t)chain->count), engine, &chain->passes[chain->count]))
                return false;
    }
    return parsed->chains;
}

static bool parse_grid(struct grid *grid, PyObject *list, size_t element_size)
{
    struct selected_axis axes[THAW_MOST_AXES];
    const Py_ssize_t rank = PyList_Size(list);
    if (!require(rank <= THAW_MOST_AXES && element_size > 0, "the axes"))
        return false;
    for (struct selected_axis *axis = axes; axis < axes + rank; axis++)
        if (!PyArg_ParseTuple(PyList_GetItem(list, axis - axes), "KKKKLL", &axis->first, &axis->step, &axis->count,
                              &axis->chunk_length, &axis->chunk_stride, &axis->result_stride) ||
            !require(axis->step > 0 && axis->count > 0 && axis->chunk_length > 0, "the axes"))
            return false;
    thawlib_grid_init(grid, axes, (unsigned)rank, element_size);
    return true;
}

static bool parse_chunks(struct parsed *parsed, const char *table, size_t size, uint64_t count)
{
    parsed->chunks = require(size == count * sizeof *parsed->chunks, "the chunks")
                         ? allocate((Py_ssize_t)count, sizeof *parsed->chunks)
                         : NULL;
    if (!parsed->chunks)
        return false;
    memcpy(parsed->chunks, table, size);
    bool fit = true;
    for (const struct stored_chunk *chunk = parsed->chunks; chunk < parsed->chunks + count; chunk++)
        fit &= chunk->holder == ABSENT || (chunk->holder < parsed->holder_count && chunk->chain < parsed->chain_count);
    return require(fit, "the chunks");
}

PyObject *array_stamp_files(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct pool_object *pool;
    PyObject *paths, *stamps = NULL;
    struct parsed parsed = { 0 };
    int status = THAW_OK;
    if (PyArg_ParseTuple(arguments, "O&S", parse_pool, &pool, &paths) && parse_paths(&parsed, paths)) {
        thaw_client *client = pool->connection.client;
        WITHOUT_GIL(LOCKED(client, status = thawlib_stamp_files(client, parsed.holders, parsed.holder_count)));
    }
    if (file_succeeded(status))
        stamps = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(parsed.holder_count * sizeof(struct stamp)));
    for (size_t i = 0; stamps && i < parsed.holder_count; i++)
        memcpy(PyBytes_AsString(stamps) + i * sizeof(struct stamp), &parsed.holders[i].stamp, sizeof(struct stamp));
    release(&parsed);
    return stamps;
}

static PyObject *run(thaw_client *client, const struct array_read *read, PyObject *is_cancelled)
{
    uint64_t blamed;
    int status;
    WITHOUT_GIL_UNLESS(is_cancelled, LOCKED(client, status = thawlib_read_array(client, read, &blamed)));
    if (blamed != ABSENT && !PyErr_Occurred())
        return Py_BuildValue("KN", (unsigned long long)blamed, error_create(status, thaw_last_error()));
    return file_succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

PyObject *array_read(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct pool_object *pool;
    struct array_read read = { 0 };
    PyObject *axes, *chains, *holders, *is_cancelled, *outcome = NULL;
    const char *stamps, *chunks;
    Py_ssize_t element_size, stamps_size, chunks_size;
    struct view *view;
    unsigned long long address;
    if (!PyArg_ParseTuple(arguments, "O&IO!y#O!O&Oy#y#O&KO", parse_pool, &pool, &read.engine, &PyList_Type, &axes,
                          &read.fill, &element_size, &PyList_Type, &chains, parse_byte_count, &read.room_between_passes,
                          &holders, &stamps, &stamps_size, &chunks, &chunks_size, parse_view, &view, &address,
                          &is_cancelled))
        return NULL;
    read.is_on_device = view != NULL;
    read.result = view ? (uint8_t *)view->block->buffer + (address - view->address) : (uint8_t *)(uintptr_t)address;
    struct parsed parsed = { 0 };
    if (parse_grid(&read.grid, axes, (size_t)element_size) && parse_chains(&parsed, chains, read.engine) &&
        parse_holders(&parsed, holders, stamps, (size_t)stamps_size) &&
        parse_chunks(&parsed, chunks, (size_t)chunks_size, read.grid.chunk_count)) {
        read.chains = parsed.chains;
        read.holders = parsed.holders;
        read.chunks = parsed.chunks;
        outcome = run(pool->connection.client, &read, is_cancelled);
    }
    release(&parsed);
    return outcome;
}
