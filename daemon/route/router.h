/* Gives each item to an engine, and again to another if a device fails it. Finishes a request when its last item does.
 */
#ifndef THAW_ROUTER_H
#define THAW_ROUTER_H

#include "daemon/cpu/pool.h"
#include "daemon/device/fleet/devices.h"

struct router {
    struct queue queues[QUEUE_COUNT];
    struct metrics *metrics;
    struct cpu_pool *cpu; /* these two are set once the engines have their queues */
    struct devices *devices;
};

void router_init(struct router *router, struct metrics *metrics);
void router_destroy(struct router *router);
void router_submit(struct router *router, struct request *request);
void router_cancel(struct router *router, struct request *request);

/* The devices' listener, whose owner is the router: routes again the items that wait for one. */
void router_look_again(void *owner);

#endif
