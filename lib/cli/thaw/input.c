#include "lib/cli/thaw/input.h"

#include "lib/base/bytes.h"
#include "lib/cli/message.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

struct head head_of(const uint8_t *bytes, size_t size)
{
    struct head head = { .size = min_u64(size, HEAD_SIZE) };
    memcpy(head.bytes, bytes, head.size);
    return head;
}

static void read_head(struct input *input)
{
    const off_t start = input->fd == STDIN_FILENO ? lseek(input->fd, 0, SEEK_CUR) : 0;
    ssize_t size = pread(input->fd, input->head.bytes, HEAD_SIZE, start);
    input->head.size = size > 0 ? (size_t)size : 0;
}

static bool examine(const struct options *options, struct input *input)
{
    if (fstat(input->fd, &input->status) != 0)
        return complain("%s: %s", input->name, strerror(errno));
    if (S_ISDIR(input->status.st_mode)) {
        close_input(input);
        return complain_or_warn(options->tool->status_of_skipping, "%s: is a directory; -r takes the files under it",
                                input->name);
    }
    if (!options->force && isatty(input->fd))
        return complain("%s: is a terminal; name a file, or see thaw --help", input->name);
    if (S_ISREG(input->status.st_mode))
        read_head(input);
    return true;
}

bool open_input(const struct options *options, const char *path, struct input *input)
{
    *input = is_standard_stream(path)
                 ? (struct input){ .name = "standard input", .fd = STDIN_FILENO }
                 : (struct input){ .name = path, .fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC) };
    if (input->fd < 0)
        return complain("%s: %s", path, strerror(errno));
    if (examine(options, input))
        return true;
    close_input(input);
    return false;
}

static void peek_into_pipe(int fd, struct head *head)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return;
    ssize_t size = tee(fd, ends[1], HEAD_SIZE, 0) > 0 ? read(ends[0], head->bytes, HEAD_SIZE) : 0;
    head->size = size > 0 ? (size_t)size : 0;
    close(ends[0]);
    close(ends[1]);
}

uint32_t format_among(const uint32_t *formats, const struct input *input)
{
    struct head head = input->head;
    if (S_ISFIFO(input->status.st_mode))
        peek_into_pipe(input->fd, &head);
    const struct identity identity = identity_of(&head);
    while (*formats && *formats != identity.format && *formats != identity.likely_format)
        formats++;
    return *formats;
}

uint32_t format_for(const struct options *options, const struct input *input, bool passes_through)
{
    const uint32_t *formats = options->tool->formats;
    if (!*formats || passes_through)
        return options->params.format;
    const uint32_t found = formats[1] ? format_among(formats, input) : THAW_FORMAT_AUTO;
    return found != THAW_FORMAT_AUTO ? found : *formats;
}

bool open_input_early(const char *path, struct input *input)
{
    *input = (struct input){ .name = path, .fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) };
    if (input->fd >= 0 && fstat(input->fd, &input->status) == 0 && S_ISREG(input->status.st_mode)) {
        read_head(input);
        return true;
    }
    close_input(input);
    return false;
}

void close_input(struct input *input)
{
    thaw_reader_close(input->reader);
    if (input->fd > STDIN_FILENO)
        close(input->fd);
    input->reader = NULL;
    input->fd = -1;
}

bool has_changed(const char *name, const struct stat *status)
{
    struct stat now;
    return stat(name, &now) != 0 || !same_file(&now, status) || now.st_size != status->st_size ||
           now.st_ctim.tv_sec != status->st_ctim.tv_sec || now.st_ctim.tv_nsec != status->st_ctim.tv_nsec;
}
