/* The shape of the kernels that parse tokens, for them and for their lists. */
#ifndef THAW_CL_TOKENS_LANES_H
#define THAW_CL_TOKENS_LANES_H

/* One group takes a whole block, so it is as large as local memory allows. */
#define TOKEN_LANES_THAT_FIT (LOCAL_MEMORY >= 23040 ? 256 : LOCAL_MEMORY >= 12800 ? 128 : 32)
#define TOKEN_LANES (WIDE_LANES < TOKEN_LANES_THAT_FIT ? WIDE_LANES : TOKEN_LANES_THAT_FIT)

#endif
