#include "lib/client/link/interruption.h"

static _Thread_local struct interruption *current;

struct interruption *thawlib_set_interruption(struct interruption *interruption)
{
    struct interruption *before = current;
    current = interruption;
    return before;
}

int64_t thawlib_next_question(void)
{
    if (current && current->next_question == 0)
        current->next_question = clock_now() + QUESTION_INTERVAL;
    return current ? current->next_question : NO_DEADLINE;
}

bool thawlib_ask_for_interruption(void)
{
    if (current && clock_now() >= thawlib_next_question()) {
        if (current->wanted_at == 0 && current->is_wanted(current))
            current->wanted_at = clock_now();
        current->next_question = clock_now() + QUESTION_INTERVAL;
    }
    return thawlib_is_interrupted();
}

bool thawlib_is_interrupted(void)
{
    return current && current->wanted_at != 0;
}

bool thawlib_is_out_of_grace(void)
{
    return thawlib_is_interrupted() && clock_now() - current->wanted_at > current->grace;
}
