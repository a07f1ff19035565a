/* A device in service: its workers, and a keeper thread that gives it a context, builds and tries its programs, and
 * begins again when it fails. None of that holds up a batch. */
#ifndef THAW_STATION_H
#define THAW_STATION_H

#include "daemon/device/devices.h"
#include "daemon/device/workers.h"

struct station_program {
    _Atomic enum readiness readiness;
    atomic_bool is_wanted;
    _Atomic(const char *) error; /* static; of the last attempt */
    unsigned failures;           /* in a row */
    int64_t not_before;
};

struct station {
    struct device *device;
    struct workers *workers;
    struct device_listener listener;
    pthread_t keeper;
    struct station_program programs[PROGRAM_COUNT]; /* the core's stands for the device */
    int64_t connected_at;
    _Atomic int64_t overdue_at; /* of the keeper's call to the driver; 0 if it is in none */
    _Atomic uint64_t failures;
    bool stopping; /* under the device's lock */
};

/* Takes over the device. NULL on failure, with the queue still open. The listener is called on the keeper. */
struct station *station_start(struct device *device, struct queue *queue, struct device_listener listener);

/* Asks the keeper to end. False if it is still in the driver at the deadline. */
bool station_wind_down(struct station *station, int64_t deadline);

/* Once the keeper has been joined. Closes the queue and the device. */
void station_free(struct station *station);

enum readiness station_state(const struct station *station);
enum readiness station_readiness(const struct station *station, size_t format);

/* Has the format's programs built before any others. */
void station_want(struct station *station, size_t format);

/* Never negative. */
int64_t station_stalled_ns(const struct station *station, int64_t compiler_grace);

/* Adds its fields to a device's description. */
void station_describe(const struct station *station, json_t *description);

#endif
