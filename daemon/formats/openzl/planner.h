/* Takes OpenZL's frames through the slice driver. A chunk is to the driver what a block is in other formats. */
#ifndef THAW_OPENZL_PLANNER_H
#define THAW_OPENZL_PLANNER_H

#include "daemon/formats/slice.h"

extern const struct planner_class openzl_planner_class;

#endif
