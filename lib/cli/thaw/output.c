#include "lib/cli/thaw/output.h"

#include "lib/base/bytes.h"
#include "lib/base/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#define TEMPORARY_NAME ".thaw-XXXXXX"
#define HOLE_SIZE (4 * KIB)
#define WORTH_ALLOCATING (256 * KIB)
#define OWN_DESCRIPTORS "/proc/self/fd"

static const int fatal_signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU };
static sigset_t fatal_set;
static mode_t default_mode;
static bool can_name_descriptors;

static char temporary_path[PATH_MAX];
static volatile sig_atomic_t temporary_exists;

static void remove_temporary(void)
{
    if (temporary_exists)
        unlink(temporary_path);
    temporary_exists = false;
}

/* The disposition is back to its default by now, so the parent sees a death by this signal. */
static void end_by_signal(int number)
{
    remove_temporary();
    raise(number);
}

void output_handle_signals(void)
{
    sigemptyset(&fatal_set);
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        sigaddset(&fatal_set, fatal_signals[i]);

    struct sigaction action = { .sa_handler = end_by_signal, .sa_mask = fatal_set, .sa_flags = SA_RESETHAND };
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++) {
        struct sigaction inherited;
        sigaction(fatal_signals[i], NULL, &inherited);
        if (inherited.sa_handler != SIG_IGN) /* as under nohup */
            sigaction(fatal_signals[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN);

    mode_t mask = umask(0);
    umask(mask);
    default_mode = 0666 & ~mask;
    can_name_descriptors = access(OWN_DESCRIPTORS, X_OK) == 0;
}

bool output_is(const struct output *output, const struct stat *file)
{
    return S_ISREG(output->existing.st_mode) && same_file(&output->existing, file);
}

static int open_directory_of(const char *path, int flags)
{
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%.*s.", (int)(basename(path) - path), path);
    return open(directory, flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
}

int sync_directory_of(const char *path, int fd)
{
    /* A directory may allow writing and not reading. */
    int directory = open_directory_of(path, O_RDONLY | O_DIRECTORY);
    if (directory < 0)
        return syncfs(fd) == 0 ? 0 : errno;
    int error = fsync(directory) == 0 || errno == EINVAL ? 0 : errno;
    close(directory);
    return error;
}

/* Gives a descriptor of an empty file at temporary_path, or -1 with errno. */
static int create_temporary(const char *beside)
{
    sigset_t before;
    if (snprintf(temporary_path, PATH_MAX, "%.*s" TEMPORARY_NAME, (int)(basename(beside) - beside), beside) >=
        PATH_MAX) {
        errno = ENAMETOOLONG;
        return -1;
    }
    pthread_sigmask(SIG_BLOCK, &fatal_set, &before);
    int fd = mkostemp(temporary_path, O_CLOEXEC);
    temporary_exists = fd >= 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return fd;
}

static int create_file(struct output *output)
{
    output->fd = can_name_descriptors ? open_directory_of(output->name, O_WRONLY | O_TMPFILE) : -1;
    output->is_nameless = output->fd >= 0;
    if (!output->is_nameless)
        output->fd = create_temporary(output->name);
    output->is_new_file = output->fd >= 0;
    return output->is_new_file ? 0 : errno;
}

/* /dev/stdout is a link that may lead to a regular file, and must not be replaced. */
static bool leads_to_standard_output(const struct stat *name, const struct stat *target)
{
    struct stat standard;
    return S_ISLNK(name->st_mode) && fstat(STDOUT_FILENO, &standard) == 0 && same_file(&standard, target);
}

static int open_path(struct output *output, const char *path)
{
    if (is_standard_stream(path)) {
        output->name = "standard output";
        return fstat(STDOUT_FILENO, &output->existing) ? errno : 0;
    }

    struct stat name;
    if (lstat(path, &name) != 0)
        return errno == ENOENT && *path ? create_file(output) : errno;
    if (stat(path, &output->existing) == 0) {
        if (leads_to_standard_output(&name, &output->existing))
            return 0;
        if (!S_ISREG(output->existing.st_mode)) {
            output->fd = open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
            return output->fd < 0 ? errno : 0;
        }
    }
    return output->may_replace ? create_file(output) : EEXIST;
}

/* Skipping leaves zeros only at the end of a regular file, and appending ignores it. */
static bool can_have_holes(const struct output *output)
{
    return S_ISREG(output->existing.st_mode) && !(fcntl(output->fd, F_GETFL) & O_APPEND) &&
           lseek(output->fd, 0, SEEK_CUR) >= output->existing.st_size;
}

int output_open(struct output *output, const char *path, const struct options *options)
{
    *output = (struct output){
        .name = path, .fd = STDOUT_FILENO, .may_replace = options->force, .synchronous = options->synchronous
    };
    int error = open_path(output, path);
    if (!error)
        output->sparse = output->is_new_file ? options->sparse != CHOICE_NO
                                             : options->sparse == CHOICE_YES && can_have_holes(output);
    if (!error && S_ISFIFO(output->existing.st_mode))
        widen_pipe(output->fd);
    return error;
}

/* ext4 writes faster into blocks that it has allocated at once. Not so for a file that replaces another: ext4 starts
 * writing that to disk at the rename, against a crash, only if some of its blocks are still to be allocated. */
static bool gains_by_allocating(const struct output *output, size_t size)
{
    struct statfs file_system;
    return size >= WORTH_ALLOCATING && output->is_new_file && !S_ISREG(output->existing.st_mode) &&
           fstatfs(output->fd, &file_system) == 0 && file_system.f_type == EXT4_SUPER_MAGIC;
}

static int write_densely(const struct output *output, const void *bytes, size_t size)
{
    if (gains_by_allocating(output, size)) /* the write reports any lack of space */
        fallocate(output->fd, FALLOC_FL_KEEP_SIZE, lseek(output->fd, 0, SEEK_CUR), (off_t)size);
    return write_all(output->fd, bytes, size);
}

static bool is_hole(const uint8_t *bytes, size_t size)
{
    return size >= HOLE_SIZE && bytes[0] == 0 && memcmp(bytes, bytes + 1, HOLE_SIZE - 1) == 0;
}

static int skip(int fd, size_t size, bool is_last)
{
    off_t end = lseek(fd, (off_t)size, SEEK_CUR);
    return end < 0 || (is_last && ftruncate(fd, end) != 0) ? errno : 0;
}

static int write_sparsely(const struct output *output, const uint8_t *bytes, size_t size)
{
    int error = 0;
    size_t to_first_block = -(uint64_t)lseek(output->fd, 0, SEEK_CUR) % HOLE_SIZE;
    for (size_t at = 0, end = to_first_block; at < size && !error; at = end) {
        while (end < size && !is_hole(bytes + end, size - end))
            end = min_u64(end + HOLE_SIZE, size);
        error = write_densely(output, bytes + at, end - at);
        for (at = end; is_hole(bytes + end, size - end);)
            end += HOLE_SIZE;
        if (!error && end > at)
            error = skip(output->fd, end - at, end == size);
    }
    return error;
}

int output_write(const struct output *output, const void *bytes, size_t size)
{
    return output->sparse && size > HOLE_SIZE ? write_sparsely(output, bytes, size)
                                              : write_densely(output, bytes, size);
}

/* Some file systems keep none of these, and the data is good all the same. */
static void copy_attributes(int fd, const struct stat *source)
{
    mode_t mode = source->st_mode & 0777;
    bool same_group = fchown(fd, source->st_uid, source->st_gid) == 0 || fchown(fd, -1, source->st_gid) == 0;
    if (!same_group) /* ours gets no more than the source gave to everyone */
        mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
    fchmod(fd, mode);
    futimens(fd, (struct timespec[]){ source->st_atim, source->st_mtim });
}

static int rename_temporary(const struct output *output)
{
    if (!output->may_replace) {
        if (renameat2(AT_FDCWD, temporary_path, AT_FDCWD, output->name, RENAME_NOREPLACE) == 0)
            return 0;
        if (errno != EINVAL) /* NFS lacks the flag; there the check in output_open has to do */
            return errno;
    }
    return rename(temporary_path, output->name) ? errno : 0;
}

static int link_as(int fd, const char *path)
{
    char descriptor[sizeof OWN_DESCRIPTORS "/2147483647"];
    snprintf(descriptor, sizeof descriptor, OWN_DESCRIPTORS "/%d", fd);
    return linkat(AT_FDCWD, descriptor, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0 ? 0 : errno;
}

/* Only a rename replaces a file in one step, so then the whole file has a temporary name for a moment. */
static int link_nameless(const struct output *output)
{
    int error = link_as(output->fd, output->name);
    if (error != EEXIST || !output->may_replace)
        return error;
    int placeholder = create_temporary(output->name);
    if (placeholder < 0)
        return errno;
    close(placeholder);
    unlink(temporary_path);
    error = link_as(output->fd, temporary_path);
    return error ? error : rename_temporary(output);
}

/* Some file systems report a failed write only when a descriptor is closed. */
static int flush(const struct output *output)
{
    if (output->synchronous)
        return fsync(output->fd) == 0 ? 0 : errno;
    int duplicate = dup(output->fd);
    return duplicate >= 0 && close(duplicate) == 0 ? 0 : errno;
}

int output_commit(struct output *output, const struct stat *source)
{
    if (!output->is_new_file)
        return output->fd != STDOUT_FILENO && close(output->fd) ? errno : 0;

    if (source)
        copy_attributes(output->fd, source);
    else
        fchmod(output->fd, default_mode);
    int error = flush(output);
    if (!error)
        error = output->is_nameless ? link_nameless(output) : rename_temporary(output);
    if (error)
        remove_temporary();
    temporary_exists = false;
    if (!error && output->synchronous)
        error = sync_directory_of(output->name, output->fd);
    close(output->fd);
    return error;
}

void output_discard(struct output *output)
{
    if (output->fd != STDOUT_FILENO)
        close(output->fd);
    remove_temporary();
}
