#include "lib/framing/zlib_headers.h"

#include "lib/framing/gzip_headers.h"

enum {
    HEADER_DIVISOR = 31,
    LARGEST_WINDOW_CODE = 7
};

bool zlib_recognises(const uint8_t *bytes, uint64_t size)
{
    return size > 0 && bytes[0] % 16 == DEFLATE_METHOD && bytes[0] / 16 <= LARGEST_WINDOW_CODE &&
           (size == 1 || (bytes[0] << 8 | bytes[1]) % HEADER_DIVISOR == 0);
}
