/* The service without its server: items for the opencl engine, whose outputs lie between guard bytes. */
#ifndef THAW_TEST_SERVICE_RIG_H
#define THAW_TEST_SERVICE_RIG_H

#include "daemon/base/vector.h"
#include "daemon/route/service.h"
#include "tests/support/frames.h"

#include <semaphore.h>

/* One request. Zero it to start. Its inputs share one region and its outputs another, as a client's would. */
struct order {
    VECTOR(struct item) items;
    VECTOR(struct sample) inputs;
    struct memory input, output;
    struct request request;
    struct flow flows[QUEUE_COUNT];
    sem_t finished;
};

/* Waits for the device, and prints its name. The settings outlast the service. */
struct service *service_for_test(struct service_settings *settings);

uint64_t service_counter(struct service *service, const char *name);

/* Copies the input. The item may be changed until the next is added. */
struct item *order_add(struct order *order, struct sample input, uint64_t room);

void order_submit(struct order *order, struct service *service);

/* Also asserts that no byte outside the items' rooms has changed. */
void order_wait(struct order *order);

void order_run(struct order *order, struct service *service);
void order_free(struct order *order);

/* Success on the device, these bytes, and the rest of the room untouched. */
void assert_decoded(const struct item *item, struct sample plain, uint64_t seed);

#endif
