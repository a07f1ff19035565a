#include "lib/cli/thawctl/workload.h"

#include "lib/base/bytes.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct frame workload_frame(const struct workload *workload, size_t index)
{
    if (index == workload->frame_count - 1)
        return workload->slots[workload->slot_count - 1];
    struct frame frame = workload->slots[index % workload->period];
    frame.start += index / workload->period * workload->period_size;
    return frame;
}

void workload_poison(const struct workload *workload, size_t index, uint8_t *output)
{
    struct frame frame = workload_frame(workload, index);
    size_t done = 0;
    for (uint64_t word; done + sizeof(word) <= frame.size; done += sizeof(word)) {
        memcpy(&word, frame.plain + done, sizeof(word));
        word = ~word;
        memcpy(output + done, &word, sizeof(word));
    }
    for (; done < frame.size; done++)
        output[done] = ~frame.plain[done];
}

bool workload_verify(const struct workload *workload, size_t index, const uint8_t *output)
{
    struct frame frame = workload_frame(workload, index);
    return memcmp(frame.plain, output, frame.size) == 0;
}

static bool fail(struct workload *workload, const char *path, const char *cause)
{
    snprintf(workload->cause, sizeof(workload->cause), "%.400s: %s", path, cause);
    return false;
}

static bool map_file(struct workload *workload, const char *path, const uint8_t **bytes, size_t *size)
{
    struct stat file;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return fail(workload, path, strerror(errno));
    bool is_mappable = fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_size > 0;
    void *pages = is_mappable ? mmap(NULL, file.st_size, PROT_READ, MAP_SHARED, fd, 0) : MAP_FAILED;
    if (pages == MAP_FAILED) {
        fail(workload, path, is_mappable ? strerror(errno) : "it is empty, or not a regular file");
    } else {
        *bytes = pages;
        *size = file.st_size;
    }
    close(fd);
    return pages != MAP_FAILED;
}

static bool map_frame(struct workload *workload, const char *path, struct frame *frame)
{
    char original[PATH_MAX];
    const char *suffix = strrchr(path, '.');
    if (!map_file(workload, path, &frame->compressed, &frame->compressed_size))
        return false;
    if (!suffix || strchr(suffix, '/'))
        return fail(workload, path, "it has no suffix, so its original has no name");
    snprintf(original, sizeof(original), "%.*s", (int)(suffix - path), path);
    return map_file(workload, original, &frame->plain, &frame->size);
}

const char *workload_load(struct workload *workload, const struct workload_spec *spec, char *const *paths, size_t count)
{
    *workload = (struct workload){ .spec.format = spec->format, .ready_made = true, .slot_count = count + 1 };
    workload->slots = calloc(workload->slot_count, sizeof(*workload->slots));
    if (!workload->slots || count == 0)
        return count ? "out of memory" : "there are no frames";
    workload->period = count;
    for (size_t i = 0; i < count; i++) {
        if (!map_frame(workload, paths[i], &workload->slots[i]))
            return workload->cause;
        workload->slots[i].start = workload->period_size;
        workload->period_size += workload->slots[i].size;
    }
    workload->source_size = workload->period_size;

    struct frame *last = &workload->slots[count];
    while (workload->spec.total < max_u64(spec->total, workload->period_size)) {
        *last = workload->slots[workload->frame_count++ % count];
        last->start = workload->spec.total;
        workload->spec.total += last->size;
        workload->compressed_size += last->compressed_size;
    }
    workload->spec.frame_size = divide_up(workload->spec.total, workload->frame_count);
    return NULL;
}

static void unmap(const uint8_t *bytes, size_t size)
{
    if (bytes)
        munmap((void *)bytes, size);
}

void workload_release(struct workload *workload)
{
    for (size_t i = 0; workload->ready_made && i < workload->period; i++) {
        unmap(workload->slots[i].compressed, workload->slots[i].compressed_size);
        unmap(workload->slots[i].plain, workload->slots[i].size);
    }
    free(workload->spec.dictionary);
    free(workload->plain);
    free(workload->compressed);
    free(workload->slots);
}
