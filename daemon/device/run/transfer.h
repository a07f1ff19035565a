/* An executor's steps that move bytes. Large ranges of a region go straight over the link if the device's transfer
 * method allows, and the rest is packed through staging. All of it has arrived when executor_wait returns. */
#ifndef THAW_TRANSFER_H
#define THAW_TRANSFER_H

#include "daemon/device/run/executor.h"

/* Pin regions and allocate staging, which can take milliseconds. The other steps would do it as they go, but their
 * caller may then hold something that other batches wait for. The first needs no arena. */
void transfer_prepare_uploads(struct executor *executor, const struct batch *batch);
void transfer_prepare_downloads(struct executor *executor, const struct ranges *lists, size_t count,
                                const struct assembly *assemblies, uint32_t assembly_count);

/* The binding's rows and the stored buffers that are not late; or the late ones. */
void transfer_upload(struct executor *executor, const struct batch *batch, bool late);

/* The destinations that have a report. */
void transfer_read_reports(struct executor *executor, const struct batch *batch);
void transfer_read_early_reports(struct executor *executor, const struct batch *batch);

/* Downloads between these two have a place in the queue, which may be NULL. The second is a wait. */
void transfer_begin_downloads(struct executor *executor, struct transfer_queue *queue);
enum thaw_status transfer_end_downloads(struct executor *executor);

/* Ranges of the buffer at `base`. Between waits, call these or transfer_read_reports any number of times. */
void transfer_upload_ranges(struct executor *executor, arena_offset base, const struct range *ranges, uint32_t count);
void transfer_download(struct executor *executor, arena_offset base, const struct range *ranges, uint32_t count);

/* Whether the assembly's rows are best downloaded as ranges. Finding that out may pin its region. */
bool transfer_takes_rows(struct executor *executor, const struct assembly *assembly);

/* For the other assemblies of the buffer at `base`. They must last until the next wait. */
void transfer_download_assemblies(struct executor *executor, arena_offset base, const struct assembly *assemblies,
                                  uint32_t count);

#endif
