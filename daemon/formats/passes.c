#include "daemon/formats/passes.h"

#include "lib/base/bytes.h"

bool pass_begin(struct item *item, enum pass pass)
{
    struct passes *passes = item->stage->passes;
    if (!passes && (passes = item->stage->passes = malloc(sizeof *passes)))
        *passes = (struct passes){ .whole_input.row = (uint32_t)item->input_size,
                                   .input = item->input,
                                   .input_memory = item->input_memory,
                                   .output_memory = item->output_memory };
    if (!passes)
        return false;
    passes->pass = pass;
    item->output_memory = NULL;
    if (pass == PASS_BEFORE_CODEC)
        return (passes->filtered = malloc(max_u64(item->input_size, 1)));
    return (item->output = passes->decoded = malloc(item->room));
}

bool pass_end(struct item *item)
{
    if (!item_has_passes(item))
        return false;
    struct passes *passes = item->stage->passes;
    item->output = NULL;
    item->output_memory = passes->output_memory;
    if (item->status == THAW_OK && passes->pass == PASS_CODEC_ALONE && item->size != item->room)
        item->status = THAW_E_CONTENT_SIZE;
    if (item->status == THAW_OK && (passes->pass == PASS_BEFORE_CODEC || passes->pass == PASS_CODEC_ALONE)) {
        if (item->state)
            state_release(item->state);
        item->state = NULL;
        item->size = 0;
        item->input = passes->filtered ? passes->filtered : passes->input;
        item->input_memory = passes->filtered ? NULL : passes->input_memory;
        passes->pass = passes->pass == PASS_BEFORE_CODEC ? PASS_WITH_CODEC : PASS_AFTER_CODEC;
        return true;
    }
    item->input = passes->input;
    item->input_memory = passes->input_memory;
    free(passes->filtered);
    free(passes->decoded);
    free(passes);
    item->stage->passes = NULL;
    return false;
}
