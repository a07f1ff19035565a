/* The output stages of a batch's items. Their runs follow those of the formats, and end in assemblies, which are
 * delivered in place of the formats' output. */
#ifndef THAW_STAGE_PLANNER_H
#define THAW_STAGE_PLANNER_H

#include "daemon/codecs/filter_runs.h"
#include "daemon/formats/slice.h"
#include "daemon/plan/assembly.h"

/* Zero one to start. */
struct stage_planner {
    struct uploads input; /* what filters read, other than a codec's output in this batch */
    VECTOR(struct planned_stage) planned;
    VECTOR(struct coded_chunk) chunks;
    VECTOR(struct planned_check) checks;
    VECTOR(struct planned_stage *) members; /* of each assembly in turn */
    VECTOR(struct assembled_axis) axes;
    VECTOR(struct assembly) assemblies;
    buffer_index output; /* that holds the assemblies */
    struct filter_runs runs;
};

void stage_planner_clear(struct stage_planner *stages);
void stage_planner_free(struct stage_planner *stages);

/* For a batch that has other items already. False if the item had better wait for the next batch. */
bool stage_is_likely_to_fit(const struct budget *budget, const struct item *item);

/* Takes the place of slice_plan for an item with a stage. The planner is NULL if the item has no codec. */
void stage_plan(struct stage_planner *stages, struct planner *planner, struct budget *budget, struct slice *slice,
                uint32_t slice_index);

/* After the formats have been sealed. */
void stage_seal(struct stage_planner *stages, struct plan *plan);

/* After slice_settle, for a slice that has a planned stage, in a batch that has run. */
void stage_settle(struct stage_planner *stages, struct slice *slice, uint32_t generation);

/* Once all the slices have their outcomes. Drops each assembly that has a failed member. Its other members get
 * THAW_E_AGAIN, and will each have an assembly to themselves. */
void stage_drop_failed(struct stage_planner *stages, struct slice *slices);

#endif
