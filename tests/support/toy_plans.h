/* Made-up transforms, like those of a graph-shaped format, for testing the engine without zstd. */
#ifndef THAW_TEST_TOY_PLANS_H
#define THAW_TEST_TOY_PLANS_H

#include "daemon/plan/plan.h"

extern const struct transform toy_delta;      /* the same shape again */
extern const struct transform toy_add;        /* two inputs of one shape */
extern const struct transform toy_widen;      /* to 8 bytes an element */
extern const struct transform toy_as_numbers; /* an alias of the input's bytes, 4 to an element */

/* For a cmocka test, whose state is an empty plan. */
int toy_plan_new(void **state);
int toy_plan_free(void **state);

#define TOY_TEST(name) cmocka_unit_test_setup_teardown(name, toy_plan_new, toy_plan_free)

buffer_index toy_stored(struct plan *plan, owner_index owner, uint32_t width, uint64_t count);
buffer_index toy_alias(struct plan *plan, buffer_index parent, uint64_t offset, uint64_t size);

/* Adds a run, and returns its new output. Both belong to the owner of the first input. */
buffer_index toy_apply(struct plan *plan, const struct transform *transform, struct buffer_list inputs);

/* Shapes, schedules and lays out, asserting success. */
void toy_prepare(struct plan *plan);

#endif
