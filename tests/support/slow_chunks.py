"""The Blosc chunks and output stages that take their kernels longest. Each function makes about `total` bytes of input
and output together."""

import struct
import zlib
from collections.abc import Callable

from slow_input import KIB, MIB, SlowInput

BLOSC, STORED = 10, 20
BLOSCLZ, ZLIB = 0, 3
UNSHUFFLE, BIT_UNSHUFFLE, DELTA, BYTE_SWAP, FLETCHER32, CRC32C = range(1, 7)


def one_block(codec: int, split: bytes, size: int, total: int) -> SlowInput:
    chunk = struct.pack("<4B5I", 2, 1, 16 | codec << 5, 1, size, size, 24 + len(split), 20, len(split)) + split
    return SlowInput(chunk, b"x", size, max(total // (len(chunk) + size), 1), BLOSC)


def blosclz_shortest_literals(total: int) -> SlowInput:
    count = min(total // 4, 4 * MIB)
    return one_block(BLOSCLZ, b"\0x" * count, count, total)


def blosclz_shortest_matches(total: int) -> SlowInput:
    count = min(total // 8, 2 * MIB)
    return one_block(BLOSCLZ, b"\0x" + b"\x20\0" * count + b"\0x", 2 + 3 * count, total)


def blosclz_longest_match(total: int) -> SlowInput:
    count = min(total // KIB, 256 * KIB)
    return one_block(BLOSCLZ, b"\0x\xe0" + b"\xff" * count + b"\0\0\0x", 11 + 255 * count, total)


def blosc_zlib_a_code_for_each_run(total: int) -> SlowInput:
    """Each split takes nearly all the time that one may have."""
    compressor, size = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY), 256 * KIB
    blocks = [compressor.compress(b"x" * (size // 64)) + compressor.flush(zlib.Z_BLOCK) for _ in range(64)]
    return one_block(ZLIB, b"".join(blocks) + compressor.flush(), size, total)


def stored(data: bytes, size: int, filters: list[tuple[int, int]], axes: list[tuple[int, int, int]],
           chunk_size: int) -> SlowInput:
    stage = (struct.pack("<QQIII4x", chunk_size, bool(axes), len(filters), 0, len(axes)) +
             b"".join(struct.pack("<I4xI12x", *each) for each in filters).ljust(192, b"\0") +
             b"".join(struct.pack("<Qqq", *axis) for axis in axes).ljust(768, b"\0"))
    return SlowInput(data, b"\0", size, 1, STORED, stage)


def stage_every_filter(total: int) -> SlowInput:
    """Wide elements make the shuffles read far apart. Fletcher's checksum of zeros is 0."""
    size = total // 4
    return stored(bytes(size + 4), size, [(FLETCHER32, 0), (UNSHUFFLE, 4099), (BIT_UNSHUFFLE, 4099), (BYTE_SWAP, 4099),
                                          (DELTA, 1)], [], size)


def stage_most_axes(total: int) -> SlowInput:
    """Bytes go one by one, with the bits of their places reversed."""
    rank = (total // 2).bit_length() - 1
    return stored(bytes(1 << rank), 1 << rank, [], [(2, 1 << axis, 1 << rank - 1 - axis) for axis in range(rank)],
                  1 << rank)


MAKERS: tuple[Callable[[int], SlowInput], ...] = (
    blosclz_shortest_literals, blosclz_shortest_matches, blosclz_longest_match, blosc_zlib_a_code_for_each_run,
    stage_every_filter, stage_most_axes)
