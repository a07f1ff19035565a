/* Plans a job as a device would, without one, and describes the plans. */
#ifndef THAW_EXPLAIN_H
#define THAW_EXPLAIN_H

#include "daemon/settings.h"

#include <jansson.h>

/* A new reference, or NULL without memory. A fault in the headers becomes the job's status. */
json_t *explain_job(const struct service_settings *settings, struct job *job);

#endif
