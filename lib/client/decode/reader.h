/* The decoded bytes of a source, in order, from wherever the caller seeks to. */
#ifndef THAW_LIB_READER_H
#define THAW_LIB_READER_H

#include "lib/client/decode/pipeline.h"

/* The public calls, with the lock held. May wait. */
int thawlib_reader_open(thaw_client *client, const struct thaw_source *source, const struct thaw_params *params,
                        const struct target *target, thaw_reader **reader);
int thawlib_reader_next(thaw_reader *reader, size_t most, const void **data, size_t *size);
int thawlib_reader_seek(thaw_reader *reader, uint64_t offset);
void thawlib_reader_close(thaw_reader *reader);
struct thaw_report thawlib_reader_report(const thaw_reader *reader);

/* Adds the engine and the detail to the status of a call that has failed. */
void thawlib_reader_blame(const thaw_reader *reader, struct thaw_wire_result *verdict);

/* A reader with a target says THAW_E_NO_ROOM when that is full, and goes on once it has a larger one that begins with
 * the same bytes. This gives the least room that will do, and the room that is likely to. */
void thawlib_reader_room_needed(const thaw_reader *reader, uint64_t *least, uint64_t *likely);
void thawlib_reader_aim(thaw_reader *reader, const struct target *target);

/* For a client that is closing: before its crew is dismissed, and after. */
void thawlib_readers_stop(thaw_client *client);
void thawlib_readers_destroy(thaw_client *client);

/* In a child process: at once, and at its first call. */
void thawlib_readers_close_fds(thaw_client *client);
void thawlib_readers_disown(thaw_client *client);

#endif
