#include "lib/cli/thaw/names.h"

#include "lib/cli/message.h"
#include "lib/cli/thaw/gzip_label.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

static bool replace_suffix(const char *name, struct suffix suffix, char base[NAME_MAX + 1])
{
    size_t length = strlen(name), cut = strlen(suffix.compressed);
    if (length <= cut || strcasecmp(name + length - cut, suffix.compressed) != 0)
        return false;
    snprintf(base, NAME_MAX + 1, "%.*s%s", (int)(length - cut), name, suffix.decoded);
    return true;
}

static bool name_by_suffix(const struct options *options, const char *name, char base[NAME_MAX + 1])
{
    if (options->suffix && replace_suffix(name, (struct suffix){ options->suffix, "" }, base))
        return true;
    const struct suffix *known = find_suffix(name);
    const char *const *own = options->tool->suffixes;
    if (!*own)
        return known && replace_suffix(name, *known, base);
    while (*own && !replace_suffix(name, (struct suffix){ *own, known ? known->decoded : "" }, base))
        own++;
    return *own;
}

bool has_known_suffix(const struct options *options, const char *name)
{
    char base[NAME_MAX + 1];
    return name_by_suffix(options, basename(name), base);
}

bool complete_name(const struct options *options, const char *name, char completed[PATH_MAX])
{
    if (!options->tool->finds_suffix || is_standard_stream(name) || access(name, F_OK) == 0)
        return false;
    const char *const *next = options->tool->suffixes;
    for (const char *suffix = options->suffix ? options->suffix : *next++; suffix; suffix = *next++)
        if (snprintf(completed, PATH_MAX, "%s%s", name, suffix) < PATH_MAX && access(completed, F_OK) == 0)
            return true;
    return false;
}

bool skip_unknown_suffix(const struct options *options, const struct input *input)
{
    const char *remark = identity_of(&input->head).remark;
    if (!*remark)
        remark = *options->tool->suffixes
                     ? " -- ignored"
                     : " (not .zst, .tzst, .zl, .lz4, .sz, .gz or .tgz); name the output with -o, or use -c";
    /* Under gzip -q, it does not change the exit status. */
    const int status = options->tool->status_of_skipping;
    return complain_or_warn(options->quiet && status != EXIT_FAILURE ? EXIT_SUCCESS : status, "%s: unknown suffix%s",
                            input->name, remark);
}

/* The stored name is a stranger's, so only its last part counts. */
static void take_stored_name(struct input *input, char base[NAME_MAX + 1])
{
    struct gzip_label label;
    read_gzip_label(input, &label);
    if (label.time != 0)
        input->status.st_mtim = (struct timespec){ .tv_sec = (time_t)label.time };
    const char *name = basename(label.name);
    if (*name && strlen(name) <= NAME_MAX && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
        memcpy(base, name, strlen(name) + 1);
}

static bool climbs(const char *path)
{
    return strncmp(path, "../", 3) == 0 || strstr(path, "/../");
}

/* Each takes the mode of the source's directory that it stands for, or else zstd's default. The source's path
 * starts at `mirrored`. */
static bool make_directories(const char *source, char path[PATH_MAX], size_t mirrored)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        char original[PATH_MAX];
        struct stat status;
        size_t end = slash - path;
        snprintf(original, sizeof original, "%.*s", end > mirrored ? (int)(end - mirrored) : 0, source);
        mode_t mode = stat(original, &status) == 0 ? (status.st_mode & ALLPERMS) | S_IRWXU : 0755;
        *slash = '\0';
        if (mkdir(path, mode) != 0 && errno != EEXIST)
            return complain("%s: cannot create %s: %s", source, path, strerror(errno));
        *slash = '/';
    }
    return true;
}

static bool has_directory(char path[PATH_MAX])
{
    char *slash = strrchr(path, '/');
    *slash = '\0';
    bool exists = access(path, F_OK) == 0;
    *slash = '/';
    return exists;
}

static bool place(const struct options *options, const char *name, const char *base, char path[PATH_MAX])
{
    const char *root = options->mirror_directory ? options->mirror_directory : options->flat_directory;
    bool keeps_path = options->mirror_directory || !root;
    int directory_length = keeps_path ? (int)(basename(name) - name) : 0;
    if (options->mirror_directory && climbs(name))
        return complain("%s: a path with .. has no place under %s", name, root);
    if (!root && directory_length == 0 && is_standard_stream(base))
        root = ".";
    if (snprintf(path, PATH_MAX, "%s%s%.*s%s", root ? root : "", root ? "/" : "", directory_length, name, base) >=
        PATH_MAX)
        return complain("%s: %s", name, strerror(ENAMETOOLONG));
    return !options->mirror_directory || has_directory(path) ||
           make_directories(name, path, strlen(options->mirror_directory) + 1);
}

bool name_output(const struct options *options, struct input *input, char path[PATH_MAX])
{
    char base[NAME_MAX + 1];
    name_by_suffix(options, basename(input->name), base);
    if (options->stored_name)
        take_stored_name(input, base);
    return place(options, input->name, base, path);
}
