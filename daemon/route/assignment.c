#include "daemon/route/assignment.h"

#include "daemon/base/folding.h"
#include "daemon/base/process.h"
#include "daemon/base/stage.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <math.h>

#define ITEM_OVERHEAD 512         /* what handling any item costs, in bytes decoded */
#define USUAL_RATIO 4             /* guessed where no header is read */
#define WORTH_A_DEVICE (16 * MIB) /* below this, an on-demand daemon leaves OpenCL alone, and nothing is built */
#define WORTH_A_LOOK (256 * KIB)  /* reading a header misses the cache, so only items with this much room get it */
#define LOOKING_TIME_NS (10 * MILLISECOND)
#define LOOKS_PER_CLOCK 16
#define LARGE_FEED (4 * MIB)
#define FEEDS_TO_COME 4
#define LONG_STREAM_COST (512 * MIB) /* assumed for a stream that says that it is long */
#define DEVICE_UNDER_LOAD (8 * MIB)
#define SMALL_REQUEST (256 * KIB)
#define MUCH_FASTER 2
#define SPREAD_COST (16 * MIB) /* a request is spread over several devices in parts of this size */

/* An item that a GPU would work through serially for this long, and at not much more than a core's speed, would only
 * hold up its batch. A feed may be the start of such a frame, however short it is. */
#define LONG_SERIAL_NS (5 * MILLISECOND)
#define SERIAL_COST_PER_NS 4
#define SERIAL 0x80 /* in routed_format */

/* Where an item may go. */
enum way {
    TO_NOWHERE,
    TO_ITS_ENGINE, /* which has its stream's frame, or its output's memory */
    TO_THE_CPU,
    TO_A_DEVICE,
    TO_THE_SOONER
};

static bool is_imported(const struct item *item)
{
    return item->output_memory && item->output_memory->import;
}

static size_t format_of(const struct item *item)
{
    return item->routed_format & ~SERIAL;
}

static size_t kind_of(const struct item *item)
{
    return work_kind(format_of(item), item);
}

bool cpu_can_take(const struct item *item)
{
    return item->engine == THAW_ENGINE_AUTO && !is_imported(item) && !formats[format_index_of(item)]->device_only;
}

static enum way way_of(const struct item *item)
{
    if (item->state || is_imported(item))
        return TO_ITS_ENGINE;
    if (item->engine == THAW_ENGINE_CPU)
        return TO_THE_CPU;
    if (item->engine == THAW_ENGINE_OPENCL || formats[format_of(item)]->device_only)
        return TO_A_DEVICE;
    if (item->format == THAW_FORMAT_STORED) /* crossing the link twice would cost more than its filters */
        return TO_THE_CPU;
    return item->replays > 0 || item->routed_format & SERIAL ? TO_THE_CPU : TO_THE_SOONER;
}

static uint64_t likely_output(uint64_t input_size, uint64_t room, uint64_t content_size)
{
    return min_u64(room, max_u64(content_size, input_size * USUAL_RATIO));
}

static uint64_t cost_of(uint64_t input, uint64_t output)
{
    return ITEM_OVERHEAD + input + output;
}

static void weigh(struct assigner *assigner, struct item *item, struct first_frame frame)
{
    item->cost = cost_of(item->feed ? min_u64(item->input_size, item->room) : item->input_size,
                         item->stage ? item->room + stage_cost(item)
                                     : likely_output(item->input_size, item->room, frame.content_size));

    /* A frame stays on its engine, so a large feed is counted together with those that are likely to follow. */
    uint64_t times = item->more_input && item->cost >= LARGE_FEED ? FEEDS_TO_COME : 1;
    if (item->more_input && item->feed && item->feed->is_long)
        times = divide_up(LONG_STREAM_COST, item->cost);
    if ((item->more_input || frame.serial_ns >= LONG_SERIAL_NS) && frame.serial_ns >= item->cost / SERIAL_COST_PER_NS)
        item->routed_format |= SERIAL;
    item->way = (uint8_t)way_of(item);
    uint64_t history = frame.history + (item->dictionary ? item->dictionary->size : 0);
    if (item->feed && !item->state && item->input_size > 0)
        item->feed->gpu_history = item->way == TO_THE_SOONER ? max_u64(history, 1) : 0;
    if (item->way != TO_THE_SOONER)
        return;
    struct demand *demand = &assigner->demands[kind_of(item)];
    demand->cost += times * item->cost;
    demand->largest = max_u64(demand->largest, times * item->cost);
    demand->serial_ns = max_u64(demand->serial_ns, times * frame.serial_ns);
    demand->history = max_u64(demand->history, history);
}

/* They go the way of the item that they are folded into. */
static void weigh_folded(struct assigner *assigner, struct item *item)
{
    struct folded_item *const first = folded_into(item);
    uint64_t sum = 0, largest = 0;
    for (struct folded_item *each = first; each < first + item->folded_count; each++) {
        each->cost = (uint32_t)cost_of(each->input_size, likely_output(each->input_size, each->room, 0));
        sum += each->cost;
        largest = max_u64(largest, each->cost);
    }
    item->cost += sum;
    if (item->way == TO_THE_SOONER) {
        struct demand *demand = &assigner->demands[kind_of(item)];
        demand->cost += sum;
        demand->largest = max_u64(demand->largest, largest);
    }
}

/* A client can make headers slow to read, so none is read after 10 ms. */
void assigner_weigh(struct assigner *assigner, struct share share, bool look_at_all)
{
    const struct item *before = NULL;
    int64_t deadline = share.count > LOOKS_PER_CLOCK ? clock_now() + LOOKING_TIME_NS : NO_DEADLINE;
    bool has_time = true;
    for (uint32_t i = 0, looked = 0; i < share.count; i += item_span(&share.items[i])) {
        struct item *item = &share.items[i];
        item->state = item->feed ? item->feed->state : NULL;
        item->way = TO_NOWHERE;
        if (item->status != THAW_OK)
            continue;
        bool is_unlike = look_at_all || !before || item->format != before->format;
        bool looks = has_time && (is_unlike || item->room >= WORTH_A_LOOK);
        item->routed_format = (uint8_t)(looks || is_unlike ? format_index_of(item) : format_of(before));
        const struct format *format = formats[format_of(item)];
        weigh(assigner, item,
              looks && !item->state ? format->peek(format->id, item->input, item->input_size)
                                    : (struct first_frame){ 0 });
        if (looks && ++looked % LOOKS_PER_CLOCK == 0)
            has_time = clock_now() < deadline;
        before = item;
        if (item->folded_count > 0)
            weigh_folded(assigner, item);
    }
}

/* Under load, a device that is much the faster takes all but small requests. The CPU's threads would add little, and
 * would take the cores that the clients and the device's own planning need. */
static bool takes_the_load(const struct queue *queue, struct forecast device, struct forecast cpu, uint64_t cost)
{
    return queue->outstanding >= DEVICE_UNDER_LOAD && cost > SMALL_REQUEST &&
           device.ns_per_cost * MUCH_FASTER < cpu.ns_per_cost;
}

static bool suits(const struct device_outlook *device, const struct demand *demand)
{
    return !device->is_cpu && demand->history <= device->largest_history;
}

static bool a_gpu_is_sooner(const struct assigner *assigner, size_t kind)
{
    const struct demand *demand = &assigner->demands[kind];
    struct forecast cpu = cpu_pool_forecast(assigner->cpu, kind, demand->cost, demand->largest);
    bool is_sooner = false;
    if (demand->cost >= WORTH_A_DEVICE && process_can_afford_drivers())
        devices_start(assigner->devices);
    for (unsigned i = 0; i < devices_count(assigner->devices); i++) {
        struct device_outlook device = devices_outlook(assigner->devices, i, kind, demand->cost);
        if (!suits(&device, demand))
            continue;
        if (device.readiness == READY)
            is_sooner |= device.forecast.finish_time_ns + (double)demand->serial_ns < cpu.finish_time_ns ||
                         takes_the_load(&assigner->queues[i], device.forecast, cpu, demand->cost);
        else if (demand->cost >= WORTH_A_DEVICE)
            devices_want(assigner->devices, i, kind);
    }
    return is_sooner;
}

struct gpu_prospect gpu_prospect_of(struct devices *devices, const struct item *item)
{
    const struct feed *feed = item->feed;
    size_t kind = kind_of(item);
    if (item->engine_used == THAW_ENGINE_OPENCL)
        return (struct gpu_prospect){ .has_it = !devices_outlook(devices, feed->queue, kind, 0).is_cpu };

    struct gpu_prospect prospect = { 0 };
    for (unsigned i = 0; feed->gpu_history > 0 && i < devices_count(devices); i++) {
        struct device_outlook device = devices_outlook(devices, i, kind, 0);
        if (!suits(&device, &(struct demand){ .history = feed->gpu_history }))
            continue;
        prospect.is_ready |= device.readiness == READY;
        if (device.readiness != READY && feed->is_long)
            devices_want(devices, i, kind);
    }
    if (feed->gpu_history > 0 && feed->is_long && process_can_afford_drivers())
        devices_start(devices);
    return prospect;
}

bool gpu_is_ready(struct devices *devices)
{
    for (unsigned i = 0; i < devices_count(devices); i++) {
        struct device_outlook device = devices_outlook(devices, i, 0, 0);
        if (!device.is_cpu && device.readiness == READY)
            return true;
    }
    return false;
}

/* Chooses among the devices from `first` up to `end`. With a demand, only those that suit it count. */
static struct assignment soonest_device(const struct assigner *assigner, size_t kind, uint64_t cost, unsigned first,
                                        unsigned end, const struct demand *demand)
{
    struct assignment assignment = { .refusal = THAW_E_NO_DEVICE };
    double soonest = INFINITY;
    for (unsigned i = first; i < end; i++) {
        struct device_outlook device = devices_outlook(assigner->devices, i, kind, cost);
        if (demand && !suits(&device, demand))
            continue;
        if (device.readiness != READY)
            devices_want(assigner->devices, i, kind);
        if (device.readiness == READY && device.forecast.finish_time_ns < soonest) {
            soonest = device.forecast.finish_time_ns;
            assignment = (struct assignment){ .queue = i };
        } else if (device.readiness == PENDING && assignment.refusal) {
            assignment = (struct assignment){ .queue = WAITING_QUEUE };
        }
    }
    return assignment;
}

static struct assignment to_its_engine(const struct assigner *assigner, const struct item *item, uint64_t cost)
{
    unsigned index = item->state ? item->feed->queue : devices_index_of(assigner->devices, item->output_memory);
    if (is_imported(item) &&
        (item->engine == THAW_ENGINE_CPU || index != devices_index_of(assigner->devices, item->output_memory)))
        return (struct assignment){ .refusal = THAW_E_UNSUPPORTED };
    if (index == CPU_QUEUE)
        return (struct assignment){ .queue = CPU_QUEUE };
    struct assignment assignment = soonest_device(assigner, kind_of(item), cost, index, index + 1, NULL);
    return assignment.refusal && item->state ? (struct assignment){ .refusal = THAW_E_DEVICE } : assignment;
}

static struct assignment to_a_device(const struct assigner *assigner, size_t kind, uint64_t cost)
{
    bool is_starting = devices_start(assigner->devices) && devices_state(assigner->devices) == DEVICES_STARTING;
    struct assignment assignment = soonest_device(assigner, kind, cost, 0, devices_count(assigner->devices), NULL);
    return assignment.refusal && is_starting ? (struct assignment){ .queue = WAITING_QUEUE } : assignment;
}

static struct assignment to_the_sooner(struct assigner *assigner, size_t kind, uint64_t cost)
{
    struct demand *demand = &assigner->demands[kind];
    if (!demand->is_decided)
        demand->goes_to_a_gpu = a_gpu_is_sooner(assigner, kind);
    demand->is_decided = true;
    struct assignment assignment = { .queue = CPU_QUEUE };
    if (demand->goes_to_a_gpu)
        assignment = soonest_device(assigner, kind, cost, 0, devices_count(assigner->devices), demand);
    return assignment.refusal || assignment.queue == WAITING_QUEUE ? (struct assignment){ .queue = CPU_QUEUE }
                                                                   : assignment;
}

static bool goes_with(const struct item *item, const struct item *first, enum way way)
{
    return item->way == way && (way == TO_NOWHERE || way == TO_THE_CPU || kind_of(item) == kind_of(first)) &&
           (way != TO_ITS_ENGINE || (item->output_memory == first->output_memory && item->engine == first->engine));
}

struct assignment assigner_next(struct assigner *assigner, struct share rest)
{
    const struct item *first = rest.items;
    enum way way = (enum way)first->way;
    uint64_t cost = first->cost, most = devices_count(assigner->devices) > 1 ? SPREAD_COST : UINT64_MAX;
    uint32_t count = item_span(first);
    for (; count < rest.count && cost < most && goes_with(first + count, first, way); count += item_span(&first[count]))
        cost += first[count].cost;

    struct assignment assignment = { .queue = CPU_QUEUE };
    if (way == TO_NOWHERE)
        assignment.refusal = THAW_E_INVALID;
    else if (way == TO_ITS_ENGINE)
        assignment = to_its_engine(assigner, first, cost);
    else if (way == TO_A_DEVICE)
        assignment = to_a_device(assigner, kind_of(first), cost);
    else if (way == TO_THE_SOONER)
        assignment = to_the_sooner(assigner, kind_of(first), cost);
    assignment.count = count;
    assignment.cost = cost;
    return assignment;
}
