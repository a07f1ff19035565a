/* An executor's steps that move bytes. Large ranges of a region go straight over the link, and the region is pinned
 * for that; the rest is packed through staging. All of it has arrived when executor_wait returns. */
#ifndef THAW_TRANSFER_H
#define THAW_TRANSFER_H

#include "daemon/device/executor.h"

/* The binding's rows and the stored streams that are not late; or the late ones. */
void transfer_upload(struct executor *executor, const struct batch *batch, bool late);

/* The destinations that have a report. */
void transfer_read_reports(struct executor *executor, const struct batch *batch);

/* Ranges of a stream. Between waits, call this or transfer_read_reports any number of times. */
void transfer_download(struct executor *executor, arena_offset stream, const struct range *ranges, uint32_t count);

/* For the executor itself. */
void transfer_unpack(struct executor *executor);
void transfer_release_staging(struct executor *executor);

#endif
