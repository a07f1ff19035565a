#include "lib/cli/thaw/gzip_label.h"

#include "lib/base/bytes.h"
#include "lib/framing/gzip_headers.h"

#include <unistd.h>

enum {
    GZIP_TIME_AT = 4
};

void read_gzip_label(const struct input *input, struct gzip_label *label)
{
    uint8_t header[GZIP_FIXED_HEADER_BYTES + sizeof(uint16_t)];
    label->time = 0;
    label->name[0] = '\0';
    label->end = GZIP_FIXED_HEADER_BYTES;
    if (identity_of(&input->head).format != THAW_FORMAT_GZIP ||
        pread(input->fd, header, sizeof header, 0) != sizeof header)
        return;
    label->time = read_le(header + GZIP_TIME_AT, sizeof(uint32_t));
    if (header[GZIP_FLAGS_AT] & GZIP_HAS_EXTRA)
        label->end += sizeof(uint16_t) + read_le(header + GZIP_FIXED_HEADER_BYTES, sizeof(uint16_t));
    ssize_t size =
        header[GZIP_FLAGS_AT] & GZIP_HAS_NAME ? pread(input->fd, label->name, PATH_MAX, (off_t)label->end) : 0;
    if (size > 0 && memchr(label->name, '\0', size))
        label->end += strlen(label->name) + 1;
    else
        label->name[0] = '\0';
}
