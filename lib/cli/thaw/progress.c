#include "lib/cli/thaw/progress.h"

#include "lib/cli/message.h"
#include "lib/common/bytes.h"
#include "lib/common/clock.h"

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

void progress_start(struct progress *progress, size_t file_count, bool at_once)
{
    int64_t now = clock_now();
    *progress = (struct progress){
        .shown = true, .start = now, .next_drawing = at_once ? now : now + FIRST_DRAWING, .file_count = file_count
    };
}

static int draw_share(const struct progress *progress, uint64_t consumed, char line[LINE_SIZE])
{
    double of_file =
        progress->file_size ? (double)min_u64(consumed, progress->file_size) / (double)progress->file_size : 0;
    double share = ((double)progress->files_done + of_file) / (double)progress->file_count;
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

static void draw(const struct progress *progress, uint64_t consumed, int64_t elapsed)
{
    char line[LINE_SIZE];
    bool has_end = progress->file_size > 0 || progress->file_count > 1;
    int length = has_end ? draw_share(progress, consumed, line) : draw_shuttle(elapsed, line);
    uint64_t bytes = progress->earlier_bytes + progress->file_bytes;
    struct readable_size done = readable_size(bytes);
    struct readable_size rate = readable_size((uint64_t)((double)bytes * SECOND / (double)(elapsed + MILLISECOND)));
    length += snprintf(line + length, LINE_SIZE - length, "  %.*f %s  %.*f %s/s", done.decimals, done.value, done.unit,
                       rate.decimals, rate.value, rate.unit);
    if (progress->file_count > 1)
        snprintf(line + length, LINE_SIZE - length, "  file %zu of %zu", progress->files_done + 1,
                 progress->file_count);

    /* A line that wraps cannot be rewritten. */
    struct winsize terminal = { 0 };
    ioctl(STDERR_FILENO, TIOCGWINSZ, &terminal);
    line[min_u64(terminal.ws_col ? terminal.ws_col : USUAL_COLUMNS, LINE_SIZE) - 1] = '\0';
    show_status_line(line);
}

void progress_update(struct progress *progress, uint64_t consumed, uint64_t produced)
{
    if (!progress->shown)
        return;
    progress->file_bytes = produced;
    int64_t now = clock_now();
    if (now >= progress->next_drawing) {
        draw(progress, consumed, now - progress->start);
        progress->next_drawing = now + REDRAWING;
    }
}

void progress_end_file(struct progress *progress)
{
    progress->earlier_bytes += progress->file_bytes;
    progress->file_bytes = progress->file_size = 0;
    progress->files_done++;
}
