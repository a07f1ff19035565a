/* The planner for every format that frames blocks of LZ4 or Snappy. It takes their units from token_reader.h, so
 * another such format needs only a reader for its headers, and a struct format that names this class. */
#ifndef THAW_TOKEN_PLANNER_H
#define THAW_TOKEN_PLANNER_H

#include "daemon/formats/slice.h"

extern const struct planner_class token_planner_class;

#endif
