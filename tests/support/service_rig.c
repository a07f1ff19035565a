#include "tests/support/service_rig.h"

#include "daemon/base/log.h"
#include "tests/support/check.h"
#include "tests/support/device_rig.h"

#include <sys/mman.h>

enum {
    GUARD_BYTES = 61, /* odd, so that outputs start at every alignment */
    GUARD = 0xA5
};

struct service *service_for_test(struct service_settings *settings)
{
    log_set_level(LOG_LEVEL_WARNING);
    adapt_settings(settings);
    settings->start_devices_lazily = true; /* so that only the programs which the test needs are built */
    struct service *service = service_start(settings);
    assert_non_null(service);
    json_t *description = service_devices(service);
    json_t *best = json_array_get(json_object_get(description, "devices"), 0);
    assert_non_null(best);
    print_message("device: %s\n", json_string_value(json_object_get(best, "name")));
    assert_string_equal(json_string_value(json_object_get(best, "state")), "ready");
    json_decref(description);
    return service;
}

uint64_t service_counter(struct service *service, const char *name)
{
    json_t *status = service_status(service);
    assert_true(json_is_integer(json_object_get(status, name)));
    uint64_t value = (uint64_t)json_integer_value(json_object_get(status, name));
    json_decref(status);
    return value;
}

struct item *order_add(struct order *order, struct sample input, uint64_t room)
{
    if (!VECTOR_RESERVE(order->items, 1) || !VECTOR_RESERVE(order->inputs, 1))
        abort();
    VECTOR_NEXT(order->inputs) = (struct sample){ 0 };
    sample_append(&VECTOR_LAST(order->inputs), input.data, input.size);
    order->input.size += input.size;
    order->output.size += room + GUARD_BYTES;
    VECTOR_NEXT(order->items) = (struct item){ .request = &order->request,
                                               .input_size = input.size,
                                               .room = room,
                                               .input_memory = &order->input,
                                               .output_memory = &order->output,
                                               .max_window = MAX_WINDOW,
                                               .engine = THAW_ENGINE_OPENCL };
    return &VECTOR_LAST(order->items);
}

static void map_region(struct memory *memory)
{
    memory->size = round_up(memory->size + GUARD_BYTES, 4 * KIB);
    memory->base = mmap(NULL, memory->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(memory->base != MAP_FAILED);
    memory->pinnable = true;
    memset(memory->base, GUARD, memory->size);
}

static void wake(struct request *request)
{
    sem_post(&CONTAINER_OF(request, struct order, request)->finished);
}

void order_submit(struct order *order, struct service *service)
{
    map_region(&order->input);
    map_region(&order->output);
    uint8_t *input = order->input.base, *output = order->output.base + GUARD_BYTES;
    for (uint32_t i = 0; i < order->items.count; i++) {
        struct item *item = &order->items.at[i];
        item->input = memcpy(input, order->inputs.at[i].data, item->input_size);
        item->output = output;
        input += item->input_size;
        output += item->room + GUARD_BYTES;
    }
    sem_init(&order->finished, 0, 0);
    order->request = (struct request){ .items = order->items.at,
                                       .item_count = order->items.count,
                                       .client = (uintptr_t)order,
                                       .flows = order->flows,
                                       .finished = wake };
    service_submit(service, &order->request);
}

static void assert_untouched(const uint8_t *bytes, const uint8_t *end, uint64_t item)
{
    if (bytes < end && (*bytes != GUARD || memcmp(bytes, bytes + 1, (size_t)(end - bytes) - 1) != 0))
        fail_msg("bytes next to output %llu were written", (unsigned long long)item);
}

void order_wait(struct order *order)
{
    while (sem_wait(&order->finished) != 0)
        continue;
    const uint8_t *guard = order->output.base;
    for (uint32_t i = 0; i < order->items.count; i++) {
        assert_untouched(guard, order->items.at[i].output, i);
        guard = order->items.at[i].output + order->items.at[i].room;
    }
    assert_untouched(guard, order->output.base + order->output.size, order->items.count - 1);
}

void order_run(struct order *order, struct service *service)
{
    order_submit(order, service);
    order_wait(order);
}

void order_free(struct order *order)
{
    memory_release_attachments(&order->input);
    memory_release_attachments(&order->output);
    munmap(order->input.base, order->input.size);
    munmap(order->output.base, order->output.size);
    sem_destroy(&order->finished);
    for (uint32_t i = 0; i < order->inputs.count; i++)
        free(order->inputs.at[i].data);
    free(order->inputs.at);
    free(order->items.at);
    *order = (struct order){ 0 };
}

void assert_decoded(const struct item *item, struct sample plain, uint64_t seed)
{
    if (item->status != THAW_OK || item->size != plain.size)
        fail_msg("seed %llu: status %d and %llu bytes, for %zu bytes", (unsigned long long)seed, item->status,
                 (unsigned long long)item->size, plain.size);
    assert_int_equal(item->engine_used, THAW_ENGINE_OPENCL);
    assert_same_bytes(item->output, plain.data, plain.size, seed);
    assert_untouched(item->output + plain.size, item->output + item->room, seed);
}
