#include "lib/cli/thaw/progress.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "lib/base/threads.h"
#include "lib/cli/message.h"

#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define FIRST_DRAWING (500 * MILLISECOND)
#define REDRAWING (100 * MILLISECOND)

enum {
    BAR_WIDTH = 24,
    SHUTTLE_WIDTH = 3,
    LINE_SIZE = 128,
    USUAL_COLUMNS = 80
};

struct readable_size readable_size(uint64_t size)
{
    static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
    struct readable_size readable = { .value = (double)size };
    size_t unit = 0;
    for (; readable.value >= KIB; unit++)
        readable.value /= KIB;
    readable.unit = units[unit];
    if (unit > 0 && readable.value < 100)
        readable.decimals = readable.value >= 10 ? 1 : readable.value > 1 ? 2 : 3;
    return readable;
}

static int draw_share(const struct tally *tally, char line[LINE_SIZE])
{
    double of_file =
        tally->file_size ? (double)min_u64(tally->consumed, tally->file_size) / (double)tally->file_size : 0;
    double share = ((double)tally->files_done + of_file) / (double)tally->file_count;
    char bar[BAR_WIDTH + 1] = { 0 };
    memset(bar, '#', (size_t)(share * BAR_WIDTH));
    return snprintf(line, LINE_SIZE, "[%-*s] %3d%%", BAR_WIDTH, bar, (int)(share * 100));
}

/* For a pipe, whose length nobody knows. */
static int draw_shuttle(int64_t elapsed, char line[LINE_SIZE])
{
    int track = BAR_WIDTH - SHUTTLE_WIDTH, step = (int)(elapsed / REDRAWING % (2L * track));
    int before = step < track ? step : 2 * track - step;
    return snprintf(line, LINE_SIZE, "[%*s###%*s]", before, "", track - before, "");
}

static void draw(const struct tally *tally, int64_t elapsed)
{
    char line[LINE_SIZE];
    bool has_end = tally->file_size > 0 || tally->file_count > 1 || tally->files_done > 0;
    int length = has_end ? draw_share(tally, line) : draw_shuttle(elapsed, line);
    uint64_t bytes = tally->earlier_bytes + tally->produced;
    struct readable_size done = readable_size(bytes);
    struct readable_size rate = readable_size((uint64_t)((double)bytes * SECOND / (double)(elapsed + MILLISECOND)));
    length += snprintf(line + length, LINE_SIZE - length, "  %.*f %s  %.*f %s/s", done.decimals, done.value, done.unit,
                       rate.decimals, rate.value, rate.unit);
    if (tally->file_count > 1)
        snprintf(line + length, LINE_SIZE - length, "  file %zu of %zu",
                 (size_t)min_u64(tally->files_done + 1, tally->file_count), tally->file_count);

    /* A line that wraps cannot be rewritten. */
    struct winsize terminal = { 0 };
    ioctl(STDERR_FILENO, TIOCGWINSZ, &terminal);
    line[min_u64(terminal.ws_col ? terminal.ws_col : USUAL_COLUMNS, LINE_SIZE) - 1] = '\0';
    show_status_line(line);
}

static void *paint(void *argument)
{
    struct progress *progress = argument;
    pthread_mutex_lock(&progress->lock);
    while (progress->shown) {
        struct timespec next = to_timespec(progress->next_drawing);
        if (pthread_cond_clockwait(&progress->ended, &progress->lock, CLOCK_MONOTONIC, &next) == 0)
            continue;
        struct tally tally = progress->tally;
        int64_t now = clock_now();
        progress->next_drawing = now + REDRAWING;
        pthread_mutex_unlock(&progress->lock); /* a terminal that is stopped must not stop the work */
        draw(&tally, now - progress->start);
        pthread_mutex_lock(&progress->lock);
    }
    pthread_mutex_unlock(&progress->lock);
    return NULL;
}

void progress_start(struct progress *progress, size_t file_count, bool at_once)
{
    int64_t now = clock_now();
    *progress = (struct progress){ .shown = true,
                                   .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .ended = PTHREAD_COND_INITIALIZER,
                                   .start = now,
                                   .next_drawing = now + (at_once ? REDRAWING : FIRST_DRAWING),
                                   .tally.file_count = max_u64(file_count, 1) };
    if (at_once)
        draw(&progress->tally, 0);
    if (start_quiet_thread(&progress->painter, paint, progress) != 0)
        progress->shown = false;
}

void progress_update(struct progress *progress, uint64_t file_size, uint64_t consumed, uint64_t produced)
{
    if (!progress->shown)
        return;
    pthread_mutex_lock(&progress->lock);
    progress->tally.file_size = file_size;
    progress->tally.consumed = consumed;
    progress->tally.produced = produced;
    pthread_mutex_unlock(&progress->lock);
}

void progress_end_file(struct progress *progress)
{
    if (!progress->shown)
        return;
    pthread_mutex_lock(&progress->lock);
    const struct tally *tally = &progress->tally;
    progress->tally = (struct tally){ .file_count = tally->file_count,
                                      .files_done = tally->files_done + 1,
                                      .earlier_bytes = tally->earlier_bytes + tally->produced };
    pthread_mutex_unlock(&progress->lock);
}

void progress_stop(struct progress *progress)
{
    if (progress->shown) {
        pthread_mutex_lock(&progress->lock);
        progress->shown = false;
        pthread_cond_signal(&progress->ended);
        pthread_mutex_unlock(&progress->lock);
        pthread_join(progress->painter, NULL);
    }
    show_status_line("");
}
