/* The output stage's filters, on the host. */
#ifndef THAW_CPU_FILTERS_H
#define THAW_CPU_FILTERS_H

#include "daemon/base/stage.h"

/* For a filter that is no check. The two ranges do not overlap. */
void filter_apply(const struct filter *filter, const uint8_t *from, uint64_t size, uint8_t *to);

/* Of at most LARGEST_CHUNK bytes. */
uint32_t filter_checksum(enum thaw_filter_kind kind, const uint8_t *bytes, uint64_t size);

#endif
