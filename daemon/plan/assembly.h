/* Small scattered ranges cross the link slowly. So the boxes of a batch that touch in their array are joined into
 * larger boxes, whose bytes the device packs in the array's order. Such an assembly covers its boxes and no other byte.
 */
#ifndef THAW_ASSEMBLY_H
#define THAW_ASSEMBLY_H

#include "daemon/base/memory.h"
#include "lib/base/box.h"

struct assembly {
    struct memory *memory; /* NULL if `to` is the daemon's own */
    uint8_t *to;           /* its first row */
    uint32_t offset, size; /* in the buffer of all the assemblies */
    uint32_t first_member, member_count;
    struct box box; /* from the packed bytes to the array */
};

/* Of one box. Its offset and first member are the caller's to set. */
void assembly_begin(struct assembly *assembly, struct memory *memory, uint8_t *to, const struct box *box);

/* Adds an assembly that starts later in the same memory, if the two make one box. */
bool assembly_absorb(struct assembly *assembly, const struct assembly *next);

/* Where a byte that it covers lies among its packed bytes. Equal steps within a member are equal steps there. */
uint32_t assembly_offset_of(const struct assembly *assembly, const uint8_t *byte);

/* The largest power of two, up to 16, that the box's row and its places in the target are multiples of. */
uint32_t box_unit(const struct box *box, uint64_t first);

#endif
