#include "daemon/base/vector.h"

#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>

bool vector_grow(void *address_of_array, uint32_t *capacity, uint64_t needed, size_t element_size)
{
    uint64_t wanted = max_u64(max_u64(needed, 16), (uint64_t)*capacity * 2);
    void *array;
    memcpy(&array, address_of_array, sizeof array);
    array = wanted <= UINT32_MAX ? reallocarray(array, wanted, element_size) : NULL;
    if (!array)
        return false;
    memcpy(address_of_array, &array, sizeof array);
    *capacity = (uint32_t)wanted;
    return true;
}
