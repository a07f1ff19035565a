"""Valid zstd frames that cost a decoder far more than their size suggests."""

import struct

from wire import KIB

HEADER = struct.pack("<IBB", 0xFD2FB528, 0, 7 << 3)  # no content size, and a window of 128 KiB
RAW, RLE, COMPRESSED = range(3)
SEQUENCES_PER_BLOCK = 128 * KIB // 3


def block(kind: int, size: int, body: bytes = b"", last: bool = False) -> bytes:
    return (size << 3 | kind << 1 | last).to_bytes(3, "little") + body


def empty_blocks(count: int) -> bytes:
    """Decodes to nothing."""
    return HEADER + block(RAW, 0) * count + block(RAW, 0, last=True)


def bomb(size: int) -> bytes:
    """Decodes to `size` times "x", in whole blocks, and does not say so."""
    return HEADER + block(RLE, 128 * KIB, b"x") * (size // (128 * KIB)) + block(RAW, 0, last=True)


def zero_bit_sequences(blocks: int) -> tuple[bytes, int]:
    """The frame, and how many times "x" it decodes to. Each table has one symbol, so no sequence takes a bit."""
    body = struct.pack("<BBHB3xB", 0, 255, SEQUENCES_PER_BLOCK - 0x7F00, 0b01010100, 1)
    frame = HEADER + block(RLE, 8, b"x") + block(COMPRESSED, len(body), body) * blocks + block(RAW, 0, last=True)
    return frame, 8 + blocks * SEQUENCES_PER_BLOCK * 3
