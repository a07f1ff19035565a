/* A device mostly runs an item's codec and its output stage in one batch. Where it cannot, the item goes through the
 * device in passes, and the host holds its bytes in between. The host only holds them: the device does all the work. */
#ifndef THAW_PASSES_H
#define THAW_PASSES_H

#include "daemon/base/stage.h"

enum pass {
    PASS_WITH_CODEC,   /* the codec and all that is left */
    PASS_BEFORE_CODEC, /* the planner cannot read the codec's headers until these filters have run */
    PASS_CODEC_ALONE,  /* it takes several slices, or the host has to verify it */
    PASS_AFTER_CODEC
};

struct passes {
    enum pass pass;
    uint8_t *filtered, *decoded; /* the codec's input and output, once a pass is to make them */
    struct box whole_input;

    /* The item's own. */
    const uint8_t *input;
    struct memory *input_memory, *output_memory;
};

static inline bool item_has_passes(const struct item *item)
{
    return item->stage && item->stage->passes;
}

static inline enum pass pass_of(const struct item *item)
{
    return item->stage->passes ? item->stage->passes->pass : PASS_WITH_CODEC;
}

/* For PASS_BEFORE_CODEC or PASS_CODEC_ALONE, before any of its output is delivered. False without memory. */
bool pass_begin(struct item *item, enum pass pass);

/* For any item that an engine has finished with. True if that was only a pass, and the same device has to take the item
 * again. Otherwise its ranges are its own again, and it can be completed or rewound. */
bool pass_end(struct item *item);

#endif
