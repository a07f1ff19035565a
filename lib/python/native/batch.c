#include "lib/python/native/batch.h"

#include "lib/base/bytes.h"
#include "lib/python/native/item.h"
#include "lib/python/native/view.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PATIENCE_MS = 50, /* between looks at signals and cancellation */
    BACK_OFF_MICROSECONDS = 1000,
    FORMAT_COUNT = THAW_FORMAT_DEFLATE + 1
};

struct batch {
    /* Borrowed from the call's arguments. */
    struct connection connection;
    PyObject *buffers, *sizes; /* tuples; sizes may be None */
    const char *formats;
    uint64_t max_size;
    PyObject *allocate_input, *allocate_output, *is_cancelled;
    PyTypeObject *view_type;

    struct thaw_params params[FORMAT_COUNT];
    size_t count;
    struct item *items;
    struct block *input;
    PyObject *answers; /* a list of None at first */

    /* The current round, with a place for each item that is pending. */
    size_t pending;
    struct block *output;
    struct thaw_item *requests; /* tagged with the item's index */
    struct thaw_result *results;
    struct thaw_outputs *outputs;
    uint64_t submission; /* 0 while nothing is in flight */
};

static bool describe_item(const struct batch *batch, size_t index, struct item *item)
{
    item->format = (uint8_t)batch->formats[index];
    if (item->format >= FORMAT_COUNT) {
        PyErr_Format(PyExc_ValueError, "there is no format %u", item->format);
        return false;
    }
    PyObject *given = batch->sizes == Py_None ? Py_None : PyTuple_GetItem(batch->sizes, (Py_ssize_t)index);
    uint64_t size = UINT64_MAX;
    if (!given || (given != Py_None && !parse_byte_count(given, &size)))
        return false;
    item->size_given = size <= batch->max_size;
    item->limit = min_u64(size, batch->max_size);
    return true;
}

static void copy_and_measure(struct batch *batch, const Py_buffer *buffers)
{
    uint8_t *place = batch->input->data;
    for (size_t i = 0; i < batch->count; i++) {
        struct item *item = &batch->items[i];
        item->input = place;
        item->input_size = (size_t)buffers[i].len;
        if (item->input_size > 0)
            memcpy(place, buffers[i].buf, item->input_size);
        place += item->input_size;
        item_measure(item);
    }
}

/* Sizes are at most PY_SSIZE_T_MAX, and no allocation of that succeeds. */
static uint64_t add_sizes(uint64_t a, uint64_t b)
{
    return min_u64(a + b, PY_SSIZE_T_MAX);
}

/* One copy into shared memory serves every round. */
static bool take_inputs(struct batch *batch)
{
    Py_buffer *buffers = calloc(batch->count, sizeof *buffers);
    if (!buffers)
        return PyErr_NoMemory();
    size_t taken = 0;
    uint64_t total = 0;
    while (taken < batch->count && describe_item(batch, taken, &batch->items[taken]) &&
           PyObject_GetBuffer(PyTuple_GetItem(batch->buffers, (Py_ssize_t)taken), &buffers[taken], PyBUF_SIMPLE) == 0)
        total = add_sizes(total, (uint64_t)buffers[taken++].len);
    if (taken == batch->count)
        batch->input = block_from(batch->allocate_input, total);
    if (batch->input)
        WITHOUT_GIL_IF_LARGE(total, copy_and_measure(batch, buffers));
    while (taken > 0)
        PyBuffer_Release(&buffers[--taken]);
    free(buffers);
    return batch->input != NULL;
}

static uint64_t alignment_of(uint64_t room)
{
    return (uint64_t)1 << __builtin_ctzll(room | BLOCK_ALIGNMENT);
}

/* The daemon moves outputs that touch in one transfer, so there is no padding. Instead the roundest sizes come first,
 * which aligns each output for any element that divides it. */
static void lay_out(struct batch *batch)
{
    uint8_t *place = batch->output->data;
    struct thaw_item *request = batch->requests;
    for (uint64_t alignment = BLOCK_ALIGNMENT; request < batch->requests + batch->pending; alignment /= 2) {
        for (size_t i = 0; i < batch->count; i++) {
            const struct item *item = &batch->items[i];
            if (!item->pending || alignment_of(item->room) != alignment)
                continue;
            *request++ = (struct thaw_item){ .struct_size = sizeof *request,
                                             .tag = i,
                                             .input = item->input,
                                             .input_size = item->input_size,
                                             .output = place,
                                             .room = item->room,
                                             .params = &batch->params[item->format] };
            place += item->room;
        }
    }
}

/* Needs no GIL. THAW_E_AGAIN: call again. */
static int advance(struct batch *batch, int timeout_ms)
{
    thaw_client *client = batch->connection.client;
    int status = batch->submission ? THAW_OK : thaw_submit(client, batch->requests, batch->pending, &batch->submission);
    if (status == THAW_E_AGAIN)
        usleep(BACK_OFF_MICROSECONDS); /* for other threads to collect theirs */
    if (status != THAW_OK)
        return status;
    batch->results->struct_size = sizeof *batch->results;
    status = thaw_collect(client, batch->submission, batch->results, batch->outputs, batch->pending, timeout_ms);
    if (status == THAW_E_TIMEOUT)
        return THAW_E_AGAIN;
    batch->submission = 0;
    return status;
}

/* Needs no GIL. Afterwards the daemon no longer touches the blocks. */
static void abandon(struct batch *batch)
{
    thaw_cancel(batch->connection.client, batch->submission);
    advance(batch, -1);
}

static bool is_interrupted(const struct batch *batch)
{
    if (PyErr_CheckSignals() != 0)
        return true;
    PyObject *cancelled = PyObject_CallNoArgs(batch->is_cancelled);
    if (cancelled == Py_True)
        PyErr_SetString(PyExc_InterruptedError, "nobody awaits this batch any more");
    Py_XDECREF(cancelled);
    return PyErr_Occurred() != NULL;
}

static bool await_results(struct batch *batch)
{
    int status;
    do
        WITHOUT_GIL(status = advance(batch, PATIENCE_MS));
    while (status == THAW_E_AGAIN && !is_interrupted(batch));
    if (batch->submission)
        WITHOUT_GIL(abandon(batch));
    if (status != THAW_OK && !PyErr_Occurred())
        error_raise(status);
    return status == THAW_OK;
}

static bool answer(struct batch *batch, size_t index, PyObject *value)
{
    return value && PyList_SetItem(batch->answers, (Py_ssize_t)index, value) == 0;
}

static bool take_results(struct batch *batch)
{
    for (size_t i = 0; i < batch->pending; i++) {
        const struct thaw_result *result = &batch->results[i];
        struct item *item = &batch->items[result->tag];
        item_take_result(item, result);
        if (item->result.status != THAW_OK)
            continue;
        uint64_t offset = (uint64_t)((uint8_t *)result->output - batch->output->data);
        struct view *view = view_create(batch->view_type, batch->output, offset, result->size, result->engine);
        if (!answer(batch, result->tag, (PyObject *)view))
            return false;
        view->outputs = batch->outputs[i];
        batch->outputs[i] = (struct thaw_outputs){ 0 };
    }
    return true;
}

static bool run_round(struct batch *batch, uint64_t total_room)
{
    batch->output = block_from(batch->allocate_output, total_room);
    if (!batch->output)
        return false;
    lay_out(batch);
    bool done = await_results(batch) && take_results(batch);
    for (size_t i = 0; i < batch->pending; i++) {
        thaw_free(batch->connection.client, batch->outputs[i].list);
        batch->outputs[i].list = NULL;
    }
    Py_CLEAR(batch->output);
    return done;
}

/* Returns the room that they need. */
static uint64_t count_pending(struct batch *batch)
{
    uint64_t total_room = 0;
    batch->pending = 0;
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->items[i].pending) {
            batch->pending++;
            total_room = add_sizes(total_room, batch->items[i].room);
        }
    }
    return total_room;
}

static bool run(struct batch *batch)
{
    batch->items = calloc(batch->count, sizeof *batch->items);
    batch->requests = calloc(batch->count, sizeof *batch->requests);
    batch->results = calloc(batch->count, sizeof *batch->results);
    batch->outputs = calloc(batch->count, sizeof *batch->outputs);
    if (!batch->items || !batch->requests || !batch->results || !batch->outputs)
        return PyErr_NoMemory();
    if (!take_inputs(batch))
        return false;
    for (uint64_t room = count_pending(batch); batch->pending > 0; room = count_pending(batch))
        if (!run_round(batch, room))
            return false;
    for (size_t i = 0; i < batch->count; i++)
        if (batch->items[i].result.status != THAW_OK && !answer(batch, i, item_error(&batch->items[i])))
            return false;
    return true;
}

static bool parse(struct batch *batch, PyObject *arguments)
{
    struct thaw_params params;
    Py_ssize_t format_count;
    if (!PyArg_ParseTuple(arguments, "O&O&O!y#OO&OOOO&", parse_connection, &batch->connection, parse_params, &params,
                          &PyTuple_Type, &batch->buffers, &batch->formats, &format_count, &batch->sizes,
                          parse_byte_count, &batch->max_size, &batch->allocate_input, &batch->allocate_output,
                          &batch->is_cancelled, parse_view_type, &batch->view_type))
        return false;
    for (params.format = 0; params.format < FORMAT_COUNT; params.format++)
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
    batch.answers = PyList_New((Py_ssize_t)batch.count);
    for (size_t i = 0; batch.answers && i < batch.count; i++)
        answer(&batch, i, Py_NewRef(Py_None));
    if (batch.answers && batch.count > 0 && !run(&batch))
        Py_CLEAR(batch.answers);
    Py_XDECREF((PyObject *)batch.input);
    free(batch.items);
    free(batch.requests);
    free(batch.results);
    free(batch.outputs);
    return batch.answers;
}
