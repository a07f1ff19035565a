/* OpenZL's entry in FORMAT_LIST. */
#ifndef THAW_OPENZL_FORMATS_H
#define THAW_OPENZL_FORMATS_H

#define OPENZL_FORMATS(X) X(openzl)

#endif
