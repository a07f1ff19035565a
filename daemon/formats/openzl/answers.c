#include "daemon/formats/openzl/answers.h"

#include <stdlib.h>
#include <string.h>

static int in_order(const void *left, const void *right)
{
    const struct question *a = &((const struct answer *)left)->question, *b = &((const struct answer *)right)->question;
    if (a->position != b->position)
        return a->position < b->position ? -1 : 1;
    if (a->node != b->node)
        return a->node < b->node ? -1 : 1;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

const uint8_t *answer_to(const struct node *node, enum question_kind kind, uint32_t size)
{
    const struct answers *answers = node->chunk->answers;
    struct answer wanted = { .question = { node->chunk->position, node->index, kind, 0, size } };
    if (size == 0)
        return (const uint8_t *)"";
    if (answers->list.count == 0)
        return NULL;
    const struct answer *found = bsearch(&wanted, answers->list.at, answers->list.count, sizeof wanted, in_order);
    return found ? found->bytes : NULL;
}

uint32_t ask(struct node *node, enum question_kind kind, uint32_t size)
{
    struct chunk *chunk = node->chunk;
    struct shared *shared = chunk->shared;
    uint32_t at = shared->answer_bytes;
    node->waits = chunk->waits = true;
    if (!charge_scratch(node, 1, size) || !require(node, VECTOR_RESERVE(shared->questions, 1), THAW_E_NO_MEMORY))
        return 0;
    VECTOR_NEXT(shared->questions) = (struct question){ chunk->position, node->index, kind, at, size };
    shared->answer_bytes += size;
    return at;
}

void tell(const struct node *node, buffer_index from, uint32_t size, uint32_t at)
{
    copy_into(node, from, size, node->chunk->shared->buffers.answers, at);
}

void answers_forget(struct answers *answers, uint64_t position)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < answers->list.count; i++) {
        struct answer answer = answers->list.at[i];
        if (answer.question.position >= position) {
            answers->list.at[kept++] = answer;
        } else {
            answers->bytes -= answer.question.size;
            free(answer.bytes);
        }
    }
    answers->list.count = kept;
}

bool answers_add(struct answers *answers, const struct question *question, const uint8_t *all_bytes)
{
    uint8_t *bytes = VECTOR_RESERVE(answers->list, 1) ? malloc(question->size) : NULL;
    if (!bytes)
        return false;
    VECTOR_NEXT(answers->list) = (struct answer){ *question, memcpy(bytes, all_bytes + question->at, question->size) };
    answers->bytes += question->size;
    return true;
}

void answers_sort(struct answers *answers)
{
    if (answers->list.count > 0)
        qsort(answers->list.at, answers->list.count, sizeof *answers->list.at, in_order);
}
