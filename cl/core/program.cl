/* The kernels that every device builds at its start. Their upper-case shapes come from daemon/device/driver/tuning.c.
 */
#include "cl/common/copy.cl"
#include "cl/common/scatter.cl"
#include "cl/lz/chase.cl"
#include "cl/lz/history.cl"
#include "cl/lz/walk.cl"
#include "cl/zstd/literals.cl"
#include "cl/zstd/place.cl"
#include "cl/zstd/sequences.cl"
#include "cl/zstd/verify.cl"
