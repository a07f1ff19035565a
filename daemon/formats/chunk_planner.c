#include "daemon/formats/chunk_reader.h"
#include "daemon/formats/token_planner.h"

const struct format blosc_format = { THAW_FORMAT_BLOSC, &token_planner_class, chunk_peek, .encode = NULL };
const struct format hdf5_lz4_format = { THAW_FORMAT_HDF5_LZ4, &token_planner_class, chunk_peek, .encode = NULL };
const struct format hdf5_bitshuffle_format = { THAW_FORMAT_HDF5_BITSHUFFLE, &token_planner_class, chunk_peek,
                                               .encode = NULL };
