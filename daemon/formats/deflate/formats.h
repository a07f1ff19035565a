/* Deflate's entries in FORMAT_LIST. */
#ifndef THAW_DEFLATE_FORMATS_H
#define THAW_DEFLATE_FORMATS_H

#define DEFLATE_FORMATS(X) X(gzip) X(zlib) X(deflate)

#endif
