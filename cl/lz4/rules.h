/* What both the host and the kernels need of the containers of LZ4. */
#ifndef THAW_CL_LZ4_RULES_H
#define THAW_CL_LZ4_RULES_H

/* lz4-java states the low 28 bits of an XXH32 with this seed. */
#define LZ4_JAVA_SEED 0x9747B28Cu
#define LZ4_JAVA_CHECKSUM_MASK 0x0FFFFFFFu

#endif
