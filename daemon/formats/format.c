#include "daemon/formats/format.h"

#include "lib/common/lz4_headers.h"

#define ADDRESS_OF_FORMAT(name) &name##_format,
const struct format *const formats[FORMAT_COUNT] = { FORMAT_LIST(ADDRESS_OF_FORMAT) };

static size_t index_of(enum thaw_format id)
{
    size_t index = FORMAT_COUNT - 1;
    while (index > 0 && formats[index]->id != id)
        index--;
    return index;
}

/* FORMAT_COUNT if there is none. */
static size_t recogniser_of(const uint8_t *bytes, uint64_t size)
{
    size_t index = 0;
    while (index < FORMAT_COUNT && !(formats[index]->recognises && formats[index]->recognises(bytes, size)))
        index++;
    return index;
}

/* The first byte of a magic number is enough to tell the formats apart, unless it is that of a skippable frame. */
static size_t detect(const struct job *job)
{
    uint64_t at = pass_skippable_frames(job->input, job->input_size);
    if (at == job->input_size)
        return job->feeds && at > 0 ? FORMAT_INDEX_lz4 : FORMAT_INDEX_zstd;
    size_t index = recogniser_of(job->input + at, job->input_size - at);
    bool follows_skippable = at > 0 || (job->feeds && job->feeds->past_first_frame);
    if (index == FORMAT_COUNT || (follows_skippable && index != FORMAT_INDEX_lz4))
        index = FORMAT_INDEX_zstd;
    if (job->feeds)
        job->feeds->format = (uint8_t)formats[index]->id;
    return index;
}

size_t format_index_of(const struct job *job)
{
    if (job->state)
        return job->state->format;
    enum thaw_format id = job->format == THAW_FORMAT_AUTO && job->feeds ? job->feeds->format : job->format;
    return id == THAW_FORMAT_AUTO ? detect(job) : index_of(id);
}

void format_report_room_needed(struct job *job)
{
    if (job_is_measured_later(job)) {
        job->size = 0;
        job->size_kind = THAW_SIZE_UNKNOWN;
        return;
    }
    enum thaw_size_kind kind = THAW_SIZE_UNKNOWN;
    enum thaw_status status = formats[format_index_of(job)]->measure(job->input, job->input_size, &job->size, &kind);
    job->size_kind = kind;
    if (status == THAW_OK && kind == THAW_SIZE_UNKNOWN && job->size <= job->room)
        job->size = 0; /* a guess that has proved wrong */
    if (status == THAW_OK && (kind == THAW_SIZE_UNKNOWN || job->size > job->room))
        return;
    /* More room would not help: a header is damaged, or the content outgrew what its headers allow. */
    job->status = status == THAW_OK ? THAW_E_CONTENT_SIZE : status;
    job->size = 0;
    job->size_kind = THAW_SIZE_UNKNOWN;
}
