#include "lib/cli/thaw/removal.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "lib/cli/message.h"
#include "lib/cli/thaw/output.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Sources that wait take disk space that the user may be counting on. */
#define MOST_WAITING_BYTES (64 * MIB)
#define LONGEST_WAIT SECOND

enum {
    MOST_SYNCED_SINGLY = 16 /* more are synced with their whole file system, though that holds others' writes too */
};

struct removal {
    const char *source;
    struct stat source_status;
    char *output;
    dev_t output_device;
    int error;
};

static uint64_t key_of(const struct stat *file)
{
    return (file->st_dev << 40 ^ file->st_ino) | (uint64_t)1 << 63;
}

static bool note(struct table *table, const struct stat *file)
{
    return thawlib_table_get(table, key_of(file)) || thawlib_table_add(table, key_of(file), table);
}

bool is_sole_copy(const struct removals *removals, const struct stat *file)
{
    return S_ISREG(file->st_mode) && thawlib_table_get(&removals->sole_copies, key_of(file));
}

/* Syncs the file and its directory, or with *whole_file_system all of that. FUSE does not pass syncfs(2) on to its
 * servers, so there the flag is cleared. Gives 0 or an errno. */
static int sync_output(const char *path, bool *whole_file_system)
{
    int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return errno;
    struct statfs system;
    *whole_file_system = *whole_file_system && fstatfs(fd, &system) == 0 && system.f_type != FUSE_SUPER_MAGIC;
    int error = (*whole_file_system ? syncfs(fd) : fsync(fd)) == 0 ? 0 : errno;
    if (!error && !*whole_file_system)
        error = sync_directory_of(path, fd);
    close(fd);
    return error;
}

static void sync_outputs(struct removals *removals)
{
    const struct removal *covering = NULL;
    for (struct removal *each = removals->waiting; each < removals->waiting + removals->count; each++) {
        bool whole_file_system = removals->count > MOST_SYNCED_SINGLY || removals->has_new_directories;
        if (covering && covering->output_device == each->output_device)
            continue;
        each->error = sync_output(each->output, &whole_file_system);
        covering = whole_file_system && !each->error ? each : NULL;
    }
}

static bool remove_source(struct removals *removals, const struct removal *removal)
{
    struct stat now;
    if (removal->error)
        return complain("%s: it is kept, since %s cannot be synced: %s", removal->source, removal->output,
                        strerror(removal->error));
    /* Removing another of its links changes a file's ctime, so that tells nothing. */
    const struct stat *before = &removal->source_status;
    if (stat(removal->source, &now) == 0 && (!same_file(&now, before) || now.st_size != before->st_size))
        return complain("%s: it is kept, since it has changed", removal->source);
    if (unlink(removal->source) != 0)
        return complain("%s: cannot remove it: %s", removal->source, strerror(errno));
    /* The source may have been an earlier output, and a new file may now get its inode number. */
    thawlib_table_take(&removals->sole_copies, key_of(before));
    return true;
}

static void carry_out(struct removals *removals)
{
    sync_outputs(removals);
    for (size_t i = 0; i < removals->count; i++) {
        removals->has_failed |= !remove_source(removals, &removals->waiting[i]);
        free(removals->waiting[i].output);
    }
    thawlib_table_clear(&removals->sources);
    removals->count = removals->bytes = 0;
}

static bool enqueue(struct removals *removals, const struct options *options, const struct input *input,
                    const char *output_path)
{
    struct stat output;
    if (!removals->waiting)
        removals->waiting = calloc(REMOVALS_PER_SYNC, sizeof *removals->waiting);
    if (!removals->waiting || stat(output_path, &output) != 0 || !note(&removals->sources, &input->status) ||
        (options->force && !note(&removals->sole_copies, &output)))
        return false;
    struct removal *removal = &removals->waiting[removals->count];
    *removal = (struct removal){ input->name, input->status, strdup(output_path), output.st_dev, 0 };
    removals->count += removal->output != NULL;
    return removal->output != NULL;
}

void removals_add(struct removals *removals, const struct options *options, const struct input *input,
                  const char *output_path)
{
    if (removals->count == 0)
        removals->deadline = clock_now() + LONGEST_WAIT;
    if (!enqueue(removals, options, input, output_path))
        removals->has_failed = !complain("%s: cannot remove it: %s", input->name, strerror(errno));
    removals->has_new_directories = options->mirror_directory;
    removals->bytes += input->status.st_size;
    if (removals->count == REMOVALS_PER_SYNC || removals->bytes >= MOST_WAITING_BYTES ||
        clock_now() >= removals->deadline)
        carry_out(removals);
}

void removals_settle(struct removals *removals, const char *path)
{
    struct stat file;
    if (removals->count > 0 && stat(path, &file) == 0 && thawlib_table_get(&removals->sources, key_of(&file)))
        carry_out(removals);
}

void removals_finish(struct removals *removals)
{
    carry_out(removals);
    thawlib_table_clear(&removals->sole_copies);
    free(removals->waiting);
}
