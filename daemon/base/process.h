/* The process's own settings, fitted to the limits that it inherits. A daemon that libthaw starts for one client has
 * that client's ulimits, and must decode wherever a small single-threaded tool could. */
#ifndef THAW_PROCESS_H
#define THAW_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

/* Before any thread starts. */
void process_prepare(void);

/* What `ulimit -v` and `ulimit -d` allow, or UINT64_MAX. */
uint64_t process_memory_limit(void);

/* The default for cpu-threads. */
unsigned process_cpu_threads(void);

/* False under limits in which a driver may abort the process, or take what decoding needs. Then only work that cannot
 * do without a device should load one. */
bool process_can_afford_drivers(void);

#endif
