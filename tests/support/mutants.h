/* For each format: small frames to damage, and the reference decoder that judges them. */
#ifndef THAW_TEST_MUTANTS_H
#define THAW_TEST_MUTANTS_H

#include "tests/support/samples.h"

#include <thaw/constants.h>

enum {
    MUTANT_ROOM = 24 << 10
};

struct subject {
    const char *name;
    enum thaw_format format;
    bool takes_dictionaries;

    /* A valid frame of at most MUTANT_ROOM bytes of content. The dictionary may be NULL. */
    struct sample (*original)(const struct subject *subject, unsigned index, const struct sample *dictionary);

    /* `plain` comes with its room as its size. False if the input is refused. */
    bool (*reference)(enum thaw_format format, struct sample input, const struct sample *dictionary,
                      struct sample *plain);

    /* With which thaw may refuse what the reference accepts, as the manual says; 0 ends the list. */
    enum thaw_status stricter[6];
};

/* The last has no name. */
extern const struct subject subjects[];

/* One to three changes. The frame may get shorter. */
void mutate(struct sample *frame, uint64_t seed);

#endif
