#include "daemon/formats/format.h"

#define ADDRESS_OF_FORMAT(name) &name##_format,
const struct format *const formats[FORMAT_COUNT] = { FORMAT_LIST(ADDRESS_OF_FORMAT) };

size_t format_index_of(const struct job *job)
{
    if (job->state)
        return job->state->format;
    for (size_t i = 0; i < FORMAT_COUNT; i++) {
        const struct format *format = formats[i];
        if (job->format == THAW_FORMAT_AUTO ? format->recognises(job->input, job->input_size)
                                            : job->format == format->id)
            return i;
    }
    return 0;
}

void format_report_room_needed(struct job *job)
{
    enum thaw_size_kind kind = THAW_SIZE_UNKNOWN;
    enum thaw_status status = formats[format_index_of(job)]->measure(job->input, job->input_size, &job->size, &kind);
    job->size_kind = kind;
    if (status == THAW_OK && job->size > job->room)
        return;
    /* More room would not help: a header is damaged, or the content outgrew what its headers allow. */
    job->status = status == THAW_OK ? THAW_E_CONTENT_SIZE : status;
    job->size = 0;
    job->size_kind = THAW_SIZE_UNKNOWN;
}
