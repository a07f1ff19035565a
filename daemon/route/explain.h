/* Plans an item as a device would, without one, and describes the plans. */
#ifndef THAW_EXPLAIN_H
#define THAW_EXPLAIN_H

#include "daemon/base/settings.h"

#include <jansson.h>

/* A new reference, or NULL without memory. A fault in the headers becomes the item's status. */
json_t *explain_item(const struct service_settings *settings, struct item *item);

#endif
