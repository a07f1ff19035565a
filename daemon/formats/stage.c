/* An item with no codec. */
#include "daemon/formats/format.h"
#include "daemon/formats/token_planner.h"

static struct first_frame peek(enum thaw_format format, const uint8_t *bytes, uint64_t size)
{
    (void)format;
    (void)bytes;
    return (struct first_frame){ .content_size = size };
}

const struct format stored_format = { THAW_FORMAT_STORED, &token_planner_class, peek, .encode = NULL };
