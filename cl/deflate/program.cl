/* The kernels of gzip, zlib and raw Deflate. */
#include "cl/deflate/parse.cl"
#include "cl/deflate/sum.cl"
