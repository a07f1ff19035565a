/* The output stage's kernels, which are built when a batch first needs one of them. */
#include "cl/stage/boxes.cl"
#include "cl/stage/checks.cl"
#include "cl/stage/delta.cl"
#include "cl/stage/reorder.cl"
#include "cl/stage/sources.cl"
