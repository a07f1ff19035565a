/* The kernels of gzip, zlib and raw Deflate. tables.h says how they work together. */
#include "cl/deflate/chain.cl"
#include "cl/deflate/find.cl"
#include "cl/deflate/guess.cl"
#include "cl/deflate/parse.cl"
#include "cl/deflate/sum.cl"
