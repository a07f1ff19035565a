/* Fletcher-32 and CRC-32C. A group sums each tile, and the host joins their checksums. */
#include "cl/common/crc.h"
#include "cl/stage/run.h"

struct check_run {
    struct run_head head; /* an element is a tile */
    uint from;
    uint checksums;
    struct receipt receipt;
    uint size, first_checksum;
};

INLINE void store_checksum(global uchar *arena, struct check_run run, uint computed)
{
    global const uchar *end = arena + (run.from + run.size);
    struct tile_checksum checksum = { computed, end[0] | end[1] << 8 | end[2] << 16 | (uint)end[3] << 24 };
    IN_ARENA(struct tile_checksum, run.checksums)[run.first_checksum + GROUP_IN(run)] = checksum;
}

/* Its words are big-endian. The second sum counts each word once for every word from there to the end. */
KERNEL(stage_fletcher32, WIDE_LANES)
{
    local uint sums[2];
    struct check_run run = THIS_RUN(struct check_run);
    global const uchar *bytes = arena + (run.from + GROUP_IN(run) * CHECK_TILE);
    uint size = min(run.size - GROUP_IN(run) * CHECK_TILE, (uint)CHECK_TILE), words = (size + 1) / 2, first = 0;
    if (LANE < 2)
        sums[LANE] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    ulong second = 0;
    for (uint i = LANE; i < words; i += WIDE_LANES) {
        uint word = bytes[2 * i] << 8 | (2 * i + 1 < size ? bytes[2 * i + 1] : 0);
        first += word;
        second += word * (words - i);
    }
    atomic_add(&sums[0], first);
    atomic_add(&sums[1], fletcher_fold(second));
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LANE == 0) {
        store_checksum(arena, run, fletcher_fold(sums[1]) << 16 | fletcher_fold(sums[0]));
        WRITE_RECEIPT(run, 1);
    }
}

KERNEL(stage_crc32c, NARROW_LANES)
{
    local struct crc_memory memory;
    struct check_run run = THIS_RUN(struct check_run);
    uint end = run.size - (run.head.elements - 1 - GROUP_IN(run)) * CHECK_TILE, size = min(end, (uint)CHECK_TILE);
    uint crc = crc_by_group(CRC_32C, summed_range(arena, run.from + end - size, size), &memory);
    if (LANE == 0) {
        store_checksum(arena, run, crc);
        WRITE_RECEIPT(run, 1);
    }
}
