/* A bundle of dictionaries, which is what an item's dictionary is to OpenZL. */
#ifndef THAW_OPENZL_BUNDLE_H
#define THAW_OPENZL_BUNDLE_H

#include "daemon/formats/openzl/node.h"

/* Whether the item has the bundle that the frame names, if it names one. *detail gets the id's first 32 bits. */
enum thaw_status bundle_admit(const struct item *item, const struct openzl_frame_header *frame, uint64_t *detail);

/* The node's zstd dictionary, which lasts as long as the bundle. NULL, and a fault, if the bundle has none for it. */
struct memory *bundled_dictionary(const struct node *node);

#endif
