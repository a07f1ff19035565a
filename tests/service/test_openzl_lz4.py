#!/usr/bin/env python3
"""OpenZL's lz4 codec on blocks that only the device has."""

import unittest
from random import Random

import pyarrow
from openzl_support import OpenZLTest
from wire import KIB, MIB, Status, sample

# isort: split
from openzl_frames import SERIAL, reference_columns, varint
from openzl_graphs import Case
from openzl_writer import Node, frame_of

LZ4 = 62


def block_of(content: bytes) -> bytes:
    return pyarrow.compress(content, "lz4_raw", asbytes=True)


def twice_compressed(block: bytes, size: int) -> bytes:
    """The block is the output of another lz4 node."""
    return frame_of(Node(LZ4, varint(size), [Node(LZ4, varint(len(block)), [block_of(block)])]), SERIAL, size)


class LZ4Codec(OpenZLTest):
    def test_blocks_that_an_earlier_wave_writes(self) -> None:
        contents = [b"", b"x", sample(300 * KIB), bytes(5 * MIB), Random(1).randbytes(4 * MIB) + sample(100 * KIB)]
        frames = [twice_compressed(block_of(content), len(content)) for content in contents]
        cases = [Case(f"block {index}", frame, reference_columns(frame)) for index, frame in enumerate(frames)]
        self.assertEqual([case.plain for case in cases], contents)
        self.check(cases)

    def test_a_block_has_to_be_whole_and_of_its_size(self) -> None:
        content = sample(50 * KIB)
        block, size = block_of(content), len(content)
        faults = [(block, size + 1, Status.CODEC_DATA), (block, size - 1, Status.CODEC_DATA),
                  (block[:-1], size, Status.CODEC_DATA), (block, 0, Status.CODEC_DATA),
                  (b"\x10a\x02\x00\xc0" + bytes(12), 17, Status.OFFSET), (b"\x00", 256, Status.CODEC_DATA)]
        frames = [twice_compressed(damaged, declared) for damaged, declared, _ in faults]
        for frame in frames:
            self.assertRaises(RuntimeError, reference_columns, frame)
        *refused, good = self.decode_together([*frames, twice_compressed(block, size)], [size + 1] * (len(frames) + 1))
        self.assertEqual([item.result.status for item in refused], [status for _, _, status in faults])
        self.assertEqual((good.result.status, good.content[:size]), (Status.OK, content))


if __name__ == "__main__":
    unittest.main()
