#include "daemon/route/service.h"

#include "daemon/base/metrics_text.h"
#include "daemon/formats/format.h"
#include "daemon/route/assignment.h"
#include "daemon/route/explain.h"
#include "daemon/route/router.h"
#include "lib/base/clock.h"

#include <stdlib.h>
#include <string.h>

struct service {
    const struct service_settings *settings;
    struct metrics metrics;
    struct router router;
};

struct service *service_start(const struct service_settings *settings)
{
    struct service *service = malloc(sizeof *service);
    if (!service)
        return NULL;
    struct router *router = &service->router;
    service->settings = settings;
    metrics_init(&service->metrics);
    router_init(router, &service->metrics);
    router->cpu = cpu_pool_start(&router->queues[CPU_QUEUE], settings->cpu_threads);
    router->devices =
        devices_new(settings, router->queues, &service->metrics, (struct device_listener){ router_look_again, router });
    if (!router->cpu || !router->devices) {
        service_stop(service);
        return NULL;
    }
    if (!settings->start_devices_lazily)
        devices_start(router->devices);
    return service;
}

bool service_stop(struct service *service)
{
    if (service->router.devices && !devices_stop(service->router.devices))
        return false;
    if (service->router.cpu)
        cpu_pool_stop(service->router.cpu);
    router_destroy(&service->router);
    metrics_destroy(&service->metrics);
    free(service);
    return true;
}

uint64_t service_formats(void)
{
    return low_bits(UINT64_MAX, FORMAT_COUNT) << 1; /* they are numbered from 1 */
}

void service_submit(struct service *service, struct request *request)
{
    request->submitted_at = clock_now();
    router_submit(&service->router, request);
}

void service_cancel(struct service *service, struct request *request)
{
    router_cancel(&service->router, request);
}

void service_forget_client(struct service *service, uint64_t client)
{
    cpu_pool_forget_client(service->router.cpu, client);
}

json_t *service_status(struct service *service)
{
    json_t *status = metrics_describe(&service->metrics);
    devices_add_status(service->router.devices, status);
    return status;
}

void service_measure(struct item *item)
{
    format_report_room_needed(item);
}

uint64_t service_first_window(const struct item *item, bool *is_gradual)
{
    const struct format *format = formats[format_index_of(item)];
    *is_gradual = format->id == THAW_FORMAT_ZSTD;
    return format->peek(format->id, item->input, item->input_size).history;
}

uint8_t service_gpu_flags(struct service *service, const struct item *item)
{
    struct gpu_prospect gpu = gpu_prospect_of(service->router.devices, item);
    return gpu.has_it ? THAW_WIRE_ON_GPU : gpu.is_ready ? THAW_WIRE_GPU_READY : 0;
}

bool service_has_gpu(struct service *service)
{
    return gpu_is_ready(service->router.devices);
}

char *service_metrics(struct service *service, const json_t *status)
{
    return metrics_to_text(&service->metrics, status);
}

json_t *service_devices(struct service *service)
{
    return devices_describe(service->router.devices);
}

json_t *service_explain(struct service *service, struct item *item)
{
    return explain_item(service->settings, item);
}

enum thaw_status service_import(struct service *service, struct memory *memory, int fd,
                                const struct thaw_wire_device_region *region, const char **why)
{
    struct exported_memory exported = { .fd = fd, .is_dma_buf = region->region.kind == THAW_WIRE_REGION_DMA_BUF };
    memcpy(exported.uuid, region->device_uuid, sizeof exported.uuid);
    return devices_import(service->router.devices, memory, &exported, why);
}

int64_t service_stalled_ns(struct service *service, int64_t compiler_grace)
{
    return devices_stalled_ns(service->router.devices, compiler_grace);
}
