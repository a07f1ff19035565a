/* Steps through the frames of a file by their headers, for the formats whose headers allow it: zstd and OpenZL. */
#ifndef THAW_CLI_THAW_FRAMES_H
#define THAW_CLI_THAW_FRAMES_H

#include <stdbool.h>
#include <stdint.h>
#include <thaw/constants.h>

struct mapped_file {
    const uint8_t *bytes;
    uint64_t size;
};

struct frame_facts {
    enum thaw_format format;
    uint64_t size, content_size, window;
    uint32_t dictionary_id, version;
    bool skippable, has_content_size, has_checksum;
};

/* Gives 0 or an errno. size is not 0. */
int map_file(int fd, uint64_t size, struct mapped_file *file);
void unmap_file(struct mapped_file file);

/* Of the frame at this offset. THAW_E_UNKNOWN_FORMAT if it is of another format. */
enum thaw_status read_frame_facts(struct mapped_file file, uint64_t offset, struct frame_facts *facts);

#endif
