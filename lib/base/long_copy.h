/* Copies output to memory that this thread will not read. */
#ifndef THAW_LONG_COPY_H
#define THAW_LONG_COPY_H

#include "lib/base/bytes.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define SMALLEST_UNCACHED MIB       /* less is likely to be in a cache, and to stay there for its reader */
#define SHORTEST_STREAMED (4 * KIB) /* below this, waiting for the stores costs more than they save */
#define SOURCE_FORESIGHT (2 * KIB)

/* Copies up to the target's last whole cache line, and returns how much that was. Other processors than
 * x86 leave the lines to the caller. */
static inline uint64_t stream_lines(uint8_t *to, const uint8_t *from, uint64_t size)
{
    uint64_t done = min_u64(-(uintptr_t)to % CACHE_LINE, size);
    memcpy(to, from, done);
#ifdef __SSE2__
    for (; size - done >= CACHE_LINE; done += CACHE_LINE) {
        __builtin_prefetch(from + done + SOURCE_FORESIGHT);
#pragma GCC unroll 4
        for (size_t i = 0; i < CACHE_LINE / sizeof(__m128i); i++)
            _mm_stream_si128((__m128i *)(to + done) + i, _mm_loadu_si128((const __m128i *)(from + done) + i));
    }
    _mm_sfence();
#endif
    return done;
}

/* Copies one piece of `total` bytes of output. memcpy knows only the piece, and would fetch each line of the target
 * before it overwrites it. Streaming stores do not. */
static inline void long_copy(uint8_t *to, const uint8_t *from, uint64_t size, uint64_t total)
{
    const bool streams = total >= SMALLEST_UNCACHED && size >= SHORTEST_STREAMED;
    const uint64_t done = streams ? stream_lines(to, from, size) : 0;
    memcpy(to + done, from + done, size - done);
}

#endif
