#include "lib/cli/thaw/frames.h"

#include "lib/framing/openzl_headers.h"
#include "lib/framing/zstd_headers.h"

#include <errno.h>
#include <sys/mman.h>

int map_file(int fd, uint64_t size, struct mapped_file *file)
{
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    *file = (struct mapped_file){ bytes, size };
    return bytes == MAP_FAILED ? errno : 0;
}

void unmap_file(struct mapped_file file)
{
    munmap((void *)file.bytes, file.size);
}

static enum thaw_status read_zstd(const uint8_t *bytes, uint64_t size, struct frame_facts *facts)
{
    struct zstd_frame_header frame;
    enum thaw_status status = zstd_read_frame_header(bytes, size, &frame);
    if (status != THAW_OK)
        return status;
    if (frame.skippable) {
        *facts = (struct frame_facts){ .format = THAW_FORMAT_ZSTD,
                                       .size = frame.size + frame.content_size,
                                       .skippable = true,
                                       .has_content_size = true };
        return facts->size <= size ? THAW_OK : THAW_E_TRUNCATED;
    }
    *facts = (struct frame_facts){ .format = THAW_FORMAT_ZSTD,
                                   .size = frame.size,
                                   .content_size = frame.content_size,
                                   .window = frame.window,
                                   .dictionary_id = frame.dictionary_id,
                                   .has_content_size = frame.has_content_size,
                                   .has_checksum = frame.has_checksum };
    for (struct zstd_block_header block = { 0 }; status == THAW_OK && !block.last; facts->size += block.size)
        status = zstd_read_block_header(bytes + facts->size, size - facts->size, &frame, &block);
    return status;
}

static enum thaw_status read_openzl(const uint8_t *bytes, uint64_t size, struct frame_facts *facts)
{
    struct openzl_frame_header frame = { 0 };
    uint64_t frame_size = 0;
    enum thaw_status status = openzl_read_frame(bytes, size, &frame, NULL, &frame_size);
    *facts = (struct frame_facts){ .format = THAW_FORMAT_OPENZL,
                                   .size = frame_size,
                                   .content_size = frame.decoded_size,
                                   .version = frame.version,
                                   .has_content_size = true,
                                   .has_checksum = frame.content_checksums };
    return status;
}

enum thaw_status read_frame_facts(struct mapped_file file, uint64_t offset, struct frame_facts *facts)
{
    const uint8_t *bytes = file.bytes + offset;
    uint64_t size = file.size - offset;
    *facts = (struct frame_facts){ 0 };
    return openzl_recognises(bytes, size) ? read_openzl(bytes, size, facts) : read_zstd(bytes, size, facts);
}
