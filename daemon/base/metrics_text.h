/* The metrics in Prometheus's text format. Their names and labels are permanent; thaw-deploy(7) lists them. */
#ifndef THAW_METRICS_TEXT_H
#define THAW_METRICS_TEXT_H

#include "daemon/base/metrics.h"

/* `status` is the answer to a STATUS query, which has the server's gauges. The caller frees the text.
 * NULL without memory. */
char *metrics_to_text(struct metrics *metrics, const json_t *status);

#endif
