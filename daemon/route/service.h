/* The engines as the server sees them: requests in, finished requests out. */
#ifndef THAW_SERVICE_H
#define THAW_SERVICE_H

#include "daemon/base/item.h"
#include "daemon/base/settings.h"

#include <jansson.h>
#include <thaw/protocol.h>

struct service;

/* Returns at once; devices start in the background. The settings outlast the service. NULL on failure. */
struct service *service_start(const struct service_settings *settings);

/* Once every request has finished. False if a driver is still busy starting a device: the process must then
 * leave through _exit, since the driver's exit handlers would run under that thread. */
bool service_stop(struct service *service);

/* Bit n: format n is decoded. */
uint64_t service_formats(void);

/* These two are called on one thread. Tiny requests are decoded before service_submit returns.
 * A request may be cancelled until its memory is freed, even once it has finished. */
void service_submit(struct service *service, struct request *request);
void service_cancel(struct service *service, struct request *request);

/* On the same thread, for a client that will submit no more. */
void service_forget_client(struct service *service, uint64_t client);

/* New references, or NULL without memory. service_status is quick; the other two may take seconds and can be called
 * on any thread. service_explain reads the item's input and parameters, and sets its status and detail. */
json_t *service_status(struct service *service);
json_t *service_devices(struct service *service);
json_t *service_explain(struct service *service, struct item *item);

/* Gives an item that has finished with THAW_E_NO_ROOM the size that it needs. It may take seconds; any thread. */
void service_measure(struct item *item);

/* What the header of the item's first frame claims for its history; 0 if it does not say. Only zstd's is sure to be
 * taken gradually, as output is produced. */
uint64_t service_first_window(const struct item *item, bool *is_gradual);

/* For a feed that has succeeded: THAW_WIRE_ON_GPU, THAW_WIRE_GPU_READY or 0. Quick. */
uint8_t service_gpu_flags(struct service *service, const struct item *item);

/* Whether a GPU is ready for work. Quick. */
bool service_has_gpu(struct service *service);

/* Prometheus text, with the gauges in the server's whole status. Quick. The caller frees it; NULL without memory. */
char *service_metrics(struct service *service, const json_t *status);

/* Makes the memory, whose size is set, stand for what the descriptor exports; the descriptor stays the caller's. It may
 * wait for devices to start. On failure, *why is a static text. On success, the caller unmaps the memory in the end. */
enum thaw_status service_import(struct service *service, struct memory *memory, int fd,
                                const struct thaw_wire_device_region *region, const char **why);

/* How long the longest wait for a driver has lasted so far, less the grace if it may be compiling. Quick. */
int64_t service_stalled_ns(struct service *service, int64_t compiler_grace);

#endif
