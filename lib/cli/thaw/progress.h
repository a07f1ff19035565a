/* The progress bar. It appears once the work has gone on for a while. For the main thread only. */
#ifndef THAW_CLI_THAW_PROGRESS_H
#define THAW_CLI_THAW_PROGRESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* All zero is a bar that is never shown. */
struct progress {
    bool shown;
    int64_t start, next_drawing;
    size_t file_count, files_done;
    uint64_t earlier_bytes, file_bytes; /* decoded */
    uint64_t file_size;                 /* 0: not known */
};

void progress_start(struct progress *progress, size_t file_count, bool at_once);
void progress_update(struct progress *progress, uint64_t consumed, uint64_t produced);
void progress_end_file(struct progress *progress);

/* A size as zstd shows it, in three or four digits. */
struct readable_size {
    double value;
    int decimals;
    const char *unit;
};

struct readable_size readable_size(uint64_t size);

#endif
