/* What the host has to learn from the device before it can go on planning a chunk.
 * The client may have rewritten its input since, so an answer is only a claim, and kernels check it like any other. */
#ifndef THAW_OPENZL_ANSWERS_H
#define THAW_OPENZL_ANSWERS_H

#include "daemon/formats/openzl/node.h"

struct answer {
    struct question question;
    uint8_t *bytes;
};

/* Zero it to start. */
struct answers {
    VECTOR(struct answer) list; /* sorted */
    uint64_t bytes;
};

/* The answer, which lasts until the batch has run, or NULL if there is none of this size yet. */
const uint8_t *answer_to(const struct node *node, enum question_kind kind, uint32_t size);

/* Makes the node wait. Returns where in the batch's answers buffer it has to put the bytes. */
uint32_t ask(struct node *node, enum question_kind kind, uint32_t size);
void tell(const struct node *node, buffer_index from, uint32_t size, uint32_t at);

/* Forgets those of chunks before this position. */
void answers_forget(struct answers *answers, uint64_t position);

/* False without memory. Sort them before they are looked up again. */
bool answers_add(struct answers *answers, const struct question *question, const uint8_t *all_bytes);
void answers_sort(struct answers *answers);

#endif
