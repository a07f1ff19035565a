#include "lib/python/native/file.h"

#include "lib/client/decode/file.h"
#include "lib/python/native/view.h"

#include <string.h>

/* What a thaw._native.Source tuple holds. */
struct origin {
    struct thaw_source source;
    PyObject *read, *seek; /* each may be None */
};

/* io.BufferedReader calls its methods with no Python frame between, where a signal's exception could drop bytes. */
struct reader {
    PyObject base;
    struct pool_object *pool; /* this and the next are references, until it is closed */
    PyObject *source;
    struct origin origin;
    thaw_reader *reader; /* NULL: it is closed */
    bool is_busy, has_warned;
    bool has_lost_bytes; /* an exception has ended a read, whose caller may have had some already */
};

static PyTypeObject *reader_type;
static PyObject *read_line_name;

static int end_call(PyGILState_STATE state, PyObject *answer)
{
    Py_XDECREF(answer);
    int status = PyErr_Occurred() ? THAW_E_CANCELLED : THAW_OK;
    PyGILState_Release(state);
    return status;
}

static void take_bytes(PyObject *answer, void *buffer, size_t room, size_t *size)
{
    Py_buffer bytes;
    if (answer == Py_None)
        PyErr_SetString(PyExc_BlockingIOError, "the file has no data ready; it must be in blocking mode");
    if (PyErr_Occurred() || PyObject_GetBuffer(answer, &bytes, PyBUF_SIMPLE) != 0)
        return;
    *size = (size_t)bytes.len;
    memcpy(buffer, bytes.buf, min_u64(*size, room));
    PyBuffer_Release(&bytes);
}

static int call_read(void *context, void *buffer, size_t room, size_t *size)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *answer = PyErr_Occurred() ? NULL : PyObject_CallFunction(((struct origin *)context)->read, "n", room);
    take_bytes(answer, buffer, room, size);
    return end_call(state, answer);
}

static int call_seek(void *context, uint64_t offset)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *seek = ((struct origin *)context)->seek;
    return end_call(state, PyErr_Occurred() ? NULL : PyObject_CallFunction(seek, "K", (unsigned long long)offset));
}

static bool parse_origin(PyObject *tuple, struct origin *origin)
{
    struct thaw_source *source = &origin->source;
    *source = (struct thaw_source){ .struct_size = sizeof *source, .flags = THAW_ALLOW_EMPTY, .context = origin };
    if (!PyArg_ParseTuple(tuple, "yiOO", &source->name, &source->fd, &origin->read, &origin->seek))
        return false;
    source->path = source->name;
    source->read = origin->read != Py_None ? call_read : NULL;
    source->seek = origin->seek != Py_None ? call_seek : NULL;
    return true;
}

PyObject *reader_open(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct pool_object *pool;
    struct thaw_params params;
    PyObject *source;
    if (!PyArg_ParseTuple(arguments, "O&O&IO!", parse_pool, &pool, parse_params, &params, &params.format, &PyTuple_Type,
                          &source))
        return NULL;
    struct reader *self = (struct reader *)PyType_GenericAlloc(reader_type, 0);
    if (!self)
        return NULL;
    self->pool = (struct pool_object *)Py_NewRef(&pool->base);
    self->source = Py_NewRef(source);
    int status = THAW_OK;
    if (parse_origin(source, &self->origin))
        WITHOUT_GIL(status = thaw_reader_open(pool->connection.client, &self->origin.source, &params, &self->reader));
    if (!file_succeeded(status))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static bool is_free(const struct reader *self)
{
    if (self->is_busy)
        PyErr_SetString(PyExc_RuntimeError, "another call is using the file");
    return !self->is_busy;
}

static bool is_open(const struct reader *self)
{
    if (!self->reader)
        PyErr_SetString(PyExc_ValueError, "I/O operation on closed file");
    return self->reader != NULL;
}

static bool begin_use(struct reader *self)
{
    if (!is_open(self) || !is_free(self))
        return false;
    if (self->has_lost_bytes)
        return file_succeeded(FAIL(THAW_E_CANCELLED, "an exception has ended an earlier read; open the file again"));
    self->is_busy = true;
    return true;
}

static bool warn_of(const struct thaw_report *report, const char *name)
{
    return !(report->flags & THAW_LACKS_END_MARKER) ||
           PyErr_WarnFormat(PyExc_UserWarning, 2,
                            "%s%sBGZF's end marker is missing, so the file may have been cut short", name,
                            *name ? ": " : "") == 0;
}

/* Signals come last, so that one which arrived during the call is raised here and not over its result. */
static bool end_use(struct reader *self, int status)
{
    self->has_lost_bytes = PyErr_Occurred() || PyErr_CheckSignals() != 0;
    self->is_busy = false;
    return file_succeeded(status);
}

static void warn_at_end(struct reader *self)
{
    struct thaw_report report = { .struct_size = sizeof report };
    if (!self->has_warned)
        thaw_reader_report(self->reader, &report);
    self->has_warned |= report.flags != 0;
    warn_of(&report, self->origin.source.name);
}

static PyObject *reader_readinto(PyObject *object, PyObject *argument)
{
    struct reader *self = (struct reader *)object;
    Py_buffer room;
    if (PyObject_GetBuffer(argument, &room, PyBUF_WRITABLE) != 0)
        return NULL;
    const void *data = NULL;
    size_t size = 0;
    int status = THAW_OK;
    if (begin_use(self)) {
        if (room.len > 0)
            WITHOUT_GIL(status = thaw_reader_next(self->reader, (size_t)room.len, &data, &size));
        pool_copy(self->pool, (uintptr_t)room.buf, (uintptr_t)data, size);
        if (status == THAW_OK && size == 0 && !PyErr_Occurred())
            warn_at_end(self);
        end_use(self, status);
    }
    PyBuffer_Release(&room);
    return PyErr_Occurred() ? NULL : PyLong_FromSize_t(size);
}

static PyObject *reader_readall(PyObject *object, PyObject *Py_UNUSED(arguments))
{
    struct reader *self = (struct reader *)object;
    if (!begin_use(self))
        return NULL;
    thaw_client *client = self->pool->connection.client;
    struct whole whole = { 0 };
    int status;
    WITHOUT_GIL(LOCKED(client, status = thawlib_gather_on_host(client, self->reader, PY_SSIZE_T_MAX, &whole)));
    PyObject *bytes = status == THAW_OK && !PyErr_Occurred() ? bytes_from(self->pool, whole.mapping, whole.size) : NULL;
    if (whole.mapping)
        munmap(whole.mapping, whole.mapped_size);
    if (bytes)
        warn_at_end(self);
    if (!end_use(self, status))
        Py_CLEAR(bytes);
    self->has_lost_bytes |= status == THAW_E_NO_MEMORY;
    return bytes;
}

static PyObject *reader_tell(PyObject *object, PyObject *Py_UNUSED(arguments))
{
    struct reader *self = (struct reader *)object;
    struct thaw_report report = { .struct_size = sizeof report };
    if (!is_open(self) || !succeeded(thaw_reader_report(self->reader, &report)))
        return NULL;
    return PyLong_FromUnsignedLongLong(report.position);
}

static PyObject *reader_seek(PyObject *object, PyObject *argument)
{
    struct reader *self = (struct reader *)object;
    uint64_t offset;
    if (!parse_byte_count(argument, &offset) || !begin_use(self))
        return NULL;
    int status;
    WITHOUT_GIL(status = thaw_reader_seek(self->reader, offset));
    return end_use(self, status) ? reader_tell(object, NULL) : NULL;
}

static PyObject *reader_spoil(PyObject *self, PyObject *Py_UNUSED(arguments))
{
    ((struct reader *)self)->has_lost_bytes = true;
    return Py_NewRef(Py_None);
}

static void let_go(struct reader *self)
{
    thaw_reader *reader = self->reader;
    self->reader = NULL;
    if (reader)
        WITHOUT_GIL_TO_THE_END(thaw_reader_close(reader));
    Py_CLEAR(self->source);
    Py_CLEAR(self->pool);
}

static PyObject *reader_close(PyObject *self, PyObject *Py_UNUSED(arguments))
{
    if (!is_free((struct reader *)self))
        return NULL;
    let_go((struct reader *)self);
    return Py_NewRef(Py_None);
}

static void reader_destroy(PyObject *self)
{
    let_go((struct reader *)self);
    object_free(self);
}

static int read_whole(struct block_object *block, const struct thaw_source *source, const struct thaw_params *params,
                      uint64_t limit, struct thaw_report *report, uintptr_t *address)
{
    struct pool *pool = block->pool->pool;
    if (block->borrowed.obj) {
        /* An empty array may have no address, and that would choose the descriptor. */
        struct thaw_sink sink = { sizeof sink, .memory = block->borrowed.len > 0 ? block->borrowed.buf : (void *)block,
                                  .room = min_u64(block->borrowed.len, limit) };
        *address = (uintptr_t)block->borrowed.buf;
        return thaw_decode_file(pool->client, source, params, &sink, report);
    }
    struct whole whole;
    int status;
    LOCKED(pool->client, status = thawlib_decode_whole(pool, source, params, limit, &whole));
    *report = whole.report;
    block->buffer = whole.block ? whole.block->data : NULL;
    block->mapping = whole.mapping;
    block->mapped_size = whole.mapped_size;
    *address = whole.block ? thawlib_block_address(whole.block, whole.block->data)
                           : (uintptr_t)(whole.mapping ? whole.mapping : (void *)block);
    return status;
}

PyObject *file_read(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct pool_object *pool;
    struct thaw_params params;
    struct origin origin;
    PyObject *source, *out;
    PyTypeObject *view_type;
    uint64_t limit;
    if (!PyArg_ParseTuple(arguments, "O&O&IO!O&OO&", parse_pool, &pool, parse_params, &params, &params.format,
                          &PyTuple_Type, &source, parse_byte_count, &limit, &out, parse_view_type, &view_type) ||
        !parse_origin(source, &origin))
        return NULL;
    struct block_object *block = block_create(pool);
    struct thaw_report report = { .struct_size = sizeof report };
    uintptr_t address = 0;
    int status = THAW_OK;
    if (block && (out == Py_None || PyObject_GetBuffer(out, &block->borrowed, PyBUF_WRITABLE) == 0))
        WITHOUT_GIL(status = read_whole(block, &origin.source, &params, limit, &report, &address));
    const uint32_t engine = report.engines & 1u << THAW_ENGINE_OPENCL ? THAW_ENGINE_OPENCL : THAW_ENGINE_CPU;
    const bool is_read = file_succeeded(status) && warn_of(&report, origin.source.name);
    struct view *view = is_read ? view_create(view_type, block, address, report.position, engine) : NULL;
    Py_XDECREF((PyObject *)block);
    return (PyObject *)view;
}

/* `for line in file`, guarded as thaw._file guards its other reads: in Python that would triple the time. */
static PyObject *lines_next(PyObject *file)
{
    PyObject *line = PyObject_CallMethodObjArgs(file, read_line_name, NULL);
    if (line && PyObject_Length(line) == 0)
        Py_CLEAR(line);
    if (line || !PyErr_Occurred())
        return line;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(PyObject_CallMethod(file, "_note_failure", "O", type));
    PyErr_Restore(type, error, traceback);
    return NULL;
}

static PyType_Slot lines_slots[] = { { Py_tp_iternext, lines_next }, { 0 } };
static PyType_Spec lines_spec = { "thaw._native.Lines", 0, 0, Py_TPFLAGS_BASETYPE, lines_slots };

static PyMethodDef methods[] = {
    { "readinto", reader_readinto, METH_O, NULL },
    { "readall", reader_readall, METH_NOARGS, NULL },
    { "seek", reader_seek, METH_O, NULL },
    { "tell", reader_tell, METH_NOARGS, NULL },
    { "spoil", reader_spoil, METH_NOARGS, NULL },
    { "close", reader_close, METH_NOARGS, NULL },
    { 0 },
};
static PyType_Slot slots[] = { { Py_tp_dealloc, reader_destroy }, { Py_tp_methods, methods }, { 0 } };
static PyType_Spec spec = { "thaw._native.Reader", sizeof(struct reader), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION, slots };

bool file_add_type(PyObject *module)
{
    read_line_name = PyUnicode_InternFromString("_read_line");
    return read_line_name && (reader_type = add_type(module, &spec)) && add_type(module, &lines_spec);
}
