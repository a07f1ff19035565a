#include "lib/cli/thaw/inputs.h"

#include "lib/base/bytes.h"
#include "lib/cli/message.h"
#include "lib/cli/thaw/names.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Some editors begin a file with it, as they end its lines with CR LF. */
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static bool add_name(struct inputs *inputs, const char *name)
{
    if (inputs->count == inputs->capacity) {
        size_t capacity = max_u64(2 * inputs->capacity, 16);
        char **grown = (char **)reallocarray((void *)inputs->names, capacity, sizeof(char *));
        if (!grown)
            return complain("%s: %s", name, strerror(ENOMEM));
        inputs->names = grown;
        inputs->capacity = capacity;
    }
    inputs->names[inputs->count] = strdup(name);
    if (!inputs->names[inputs->count])
        return complain("%s: %s", name, strerror(ENOMEM));
    inputs->several |= ++inputs->count > 1;
    return true;
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Devices and pipes below the root are passed over, and so are links unless they are followed. */
static bool add_tree(const struct options *options, struct inputs *inputs, char *root)
{
    int flags = FTS_COMFOLLOW | FTS_NOCHDIR | (options->force ? FTS_LOGICAL : FTS_PHYSICAL);
    FTS *tree = fts_open((char *[]){ root, NULL }, flags, compare_names);
    if (!tree)
        return complain("%s: %s", root, strerror(errno));
    inputs->several = true;
    bool all_found = true;
    for (FTSENT *entry; (errno = 0, entry = fts_read(tree));) {
        if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS)
            all_found = complain("%s: %s", entry->fts_path, strerror(entry->fts_errno));
        else if (entry->fts_info == FTS_F &&
                 (!options->tool->skips_other_suffixes || has_known_suffix(options, entry->fts_name)))
            all_found &= add_name(inputs, entry->fts_path);
    }
    if (errno)
        all_found = complain("%s: %s", root, strerror(errno));
    fts_close(tree);
    return all_found;
}

static bool add_path(const struct options *options, struct inputs *inputs, char *path)
{
    struct stat status;
    bool is_tree =
        options->recursive && !is_standard_stream(path) && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    if (is_tree)
        return add_tree(options, inputs, path);
    char completed[PATH_MAX];
    return add_name(inputs, complete_name(options, path, completed) ? completed : path);
}

static char *pass_byte_order_mark(char *line)
{
    return line + (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0 ? strlen(BYTE_ORDER_MARK) : 0);
}

static bool add_lines(const struct options *options, struct inputs *inputs, const char *path, FILE *list)
{
    bool all_found = true, any = false, is_first = true;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, list)) > 0;) {
        if (line[length - 1] == '\n')
            line[--length] = '\0';
        if (length > 0 && line[length - 1] == '\r' && access(line, F_OK) != 0)
            line[--length] = '\0';
        char *name = is_first ? pass_byte_order_mark(line) : line;
        any |= length > name - line;
        if (strlen(line) != (size_t)length)
            all_found = complain("list %s: a line holds a NUL byte", path);
        else if (*name)
            all_found &= add_path(options, inputs, name);
        is_first = false;
    }
    if (!feof(list))
        all_found = complain("list %s: %s", path, strerror(errno));
    else if (!any)
        all_found = complain("list %s: it names no file", path);
    free(line);
    return all_found;
}

static bool add_list(const struct options *options, struct inputs *inputs, const char *path)
{
    if (is_standard_stream(path))
        return add_lines(options, inputs, path, stdin);
    FILE *list = fopen(path, "re");
    if (!list)
        return complain("list %s: %s", path, strerror(errno));
    bool all_found = add_lines(options, inputs, path, list);
    fclose(list);
    return all_found;
}

bool inputs_gather(const struct options *options, struct inputs *inputs)
{
    *inputs = (struct inputs){ 0 };
    if (options->file_count == 0 && options->file_list_count == 0)
        return add_name(inputs, "-");
    bool all_found = true;
    for (int i = 0; i < options->file_count; i++)
        all_found &= add_path(options, inputs, options->files[i]);
    for (int i = 0; i < options->file_list_count; i++)
        all_found &= add_list(options, inputs, options->file_lists[i]);
    return all_found;
}

void inputs_free(struct inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++)
        free(inputs->names[i]);
    free((void *)inputs->names);
}
