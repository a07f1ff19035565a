#include "daemon/plan/kernels.h"

#define NAME_OF_KERNEL(id, name, ...) #name,
#define NAME_OF_PROGRAM(id, name) #name,
#define ONE_BYTE(...) 0,
#define KERNELS_IN(id, name) sizeof((char[]){ id##_KERNELS(ONE_BYTE) 0 }) - 1,

const char *kernel_name(enum kernel_id kernel)
{
    static const char *const names[] = { KERNEL_LIST(NAME_OF_KERNEL) };
    return names[kernel];
}

enum program_id kernel_program(enum kernel_id kernel)
{
    static const unsigned counts[] = { PROGRAM_LIST(KERNELS_IN) };
    enum program_id program = 0;
    for (unsigned end = counts[0]; kernel >= end; end += counts[program])
        program++;
    return program;
}

const char *program_name(enum program_id program)
{
    static const char *const names[] = { PROGRAM_LIST(NAME_OF_PROGRAM) };
    return names[program];
}
