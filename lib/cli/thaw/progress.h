/* The progress bar. A thread of its own draws it once the work has gone on for a while, even if the work is waiting. */
#ifndef THAW_CLI_THAW_PROGRESS_H
#define THAW_CLI_THAW_PROGRESS_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct tally {
    size_t file_count, files_done;
    uint64_t earlier_bytes;                 /* decoded from the files that are done */
    uint64_t file_size, consumed, produced; /* of the present file; its size is 0 if it is not known */
};

/* All zero is a bar that is never shown. */
struct progress {
    bool shown;
    pthread_t painter;
    pthread_mutex_t lock;
    pthread_cond_t ended;
    int64_t start, next_drawing;
    struct tally tally;
};

void progress_start(struct progress *progress, size_t file_count, bool at_once);
void progress_update(struct progress *progress, uint64_t file_size, uint64_t consumed, uint64_t produced);
void progress_end_file(struct progress *progress);

/* Wipes the bar. */
void progress_stop(struct progress *progress);

/* A size as zstd shows it, in three or four digits. */
struct readable_size {
    double value;
    int decimals;
    const char *unit;
};

struct readable_size readable_size(uint64_t size);

#endif
