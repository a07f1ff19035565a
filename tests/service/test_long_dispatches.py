#!/usr/bin/env python3
"""What would keep a kernel busy for long is cut into legs and parts, and comes out the same. No time is asserted."""

import sys
import unittest

from cli_support import run
from faults import FaultTest, framed
from harness import SOURCE
from openzl_support import OpenZLTest
from wire import MIB, OPENCL, TIMED, Status, params, sample

# isort: split
import slow_chunks
import slow_openzl
import slow_streams
from openzl_frames import SERIAL, flatten, reference_columns, varint
from openzl_graphs import Case
from openzl_writer import Node, frame_of, numeric, packed

HASH_LEG, ZSTD_HASH_LEG, PIVCO_LEG, WIDE_HUFFMAN_LEG = 32 * MIB, 8 * MIB, 256, 1 << 16


def flipped(frame: bytes, at: int) -> bytes:
    return frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1:]


def one_byte_blocks(blocks: int, payload: bytes) -> bytes:
    return frame_of(Node(67, varint(8 * blocks) + varint(8), [numeric(1, [1, 1]), payload]), SERIAL, 8 * blocks)


def one_bit_pairs(count: int, bits: int) -> bytes:
    stream = packed([count, bits // 8 + 1], 32) + slow_openzl.bitstream(bits)
    return frame_of(Node(5, b"", [Node(51, b"\0" + packed([count], 32), [numeric(1, [1, 1]), stream])]), SERIAL,
                    2 * count)


class Legs(OpenZLTest):
    def assert_as_the_reference(self, frames: list[bytes]) -> None:
        self.check([Case(f"frame {index}", frame, reference_columns(frame)) for index, frame in enumerate(frames)], 1)

    def status_of(self, frame: bytes, room: int) -> int:
        return self.decode_together([frame], [room])[0].result.status

    def test_checksums(self) -> None:
        frames = [slow_openzl.checksummed(size).data for size in (HASH_LEG, HASH_LEG + 1, 2 * HASH_LEG + 1025)]
        self.assert_as_the_reference(frames)
        for frame in frames[:2]:
            self.assertEqual(self.status_of(flipped(frame, len(frame) - 2), HASH_LEG + 1), Status.CHECKSUM)

    def test_checksums_of_embedded_zstd_frames(self) -> None:
        sizes = (0, 5, ZSTD_HASH_LEG, ZSTD_HASH_LEG + 1, 2 * ZSTD_HASH_LEG + 33)
        nodes = [slow_openzl.zstd_node((sample(1001) * (size // 1000 + 1))[:size], "--check") for size in sizes]
        self.assert_as_the_reference([frame_of(slow_openzl.joined(nodes), SERIAL, sum(sizes))])
        for node, size in zip(nodes, sizes, strict=True):
            frame = frame_of(node, SERIAL, size)
            self.assertEqual(self.status_of(flipped(frame, len(frame) - 2), size), Status.CHECKSUM)

    def test_pivco_blocks(self) -> None:
        counts = (PIVCO_LEG, PIVCO_LEG + 1, 3 * PIVCO_LEG)
        self.assert_as_the_reference([one_byte_blocks(blocks, sample(blocks)) for blocks in counts])
        for blocks in counts:
            for size in (blocks - 1, blocks + 1):
                self.assertEqual(self.status_of(one_byte_blocks(blocks, sample(size)), MIB), Status.CODEC_DATA)

    def test_wide_huffman_symbols(self) -> None:
        counts = (WIDE_HUFFMAN_LEG, WIDE_HUFFMAN_LEG + 1, 3 * WIDE_HUFFMAN_LEG)
        self.assert_as_the_reference([one_bit_pairs(count, count) for count in counts])
        for count in counts:
            self.assertEqual(self.status_of(one_bit_pairs(count, count - 1), MIB), Status.CODEC_DATA)


class Parts(FaultTest):
    def test_a_gpu_gets_many_groups_in_parts(self) -> None:
        self.start(as_gpu=1, env={"POCL_MAX_PTHREAD_COUNT": "2"})
        kinds = [framed(sample(40 + seed, seed) * 2) for seed in range(7)]
        session = self.session()
        self.assertEqual(session.outcomes(kinds * 1000, params(engine=OPENCL, flags=TIMED)), {(Status.OK, OPENCL)})
        stages = self.daemon.status()["stages"]
        self.assertGreater(stages["lz_walk"]["count"], stages["plan"]["count"])
        self.assertLess(0, stages["lz_walk"]["longest_nanoseconds"])
        self.assertLess(stages["lz_walk"]["longest_nanoseconds"], stages["lz_walk"]["nanoseconds"])


class SlowInputs(unittest.TestCase):
    def test_the_reference_decodes_them(self) -> None:
        for maker in slow_openzl.MAKERS:
            with self.subTest(maker.__name__):
                slow = maker(4 * MIB)
                self.assertTrue(slow.is_in(memoryview(flatten(reference_columns(slow.data)))))
                self.assertFalse(slow.is_in(memoryview(flipped(flatten(reference_columns(slow.data)), slow.size - 1))))

    def test_the_benchmark_finds_them_all_exact(self) -> None:
        result = run([sys.executable, SOURCE / "tests/bench/slow_inputs.py", "--mib", "4"])
        self.assertEqual(result.stderr.decode(), "")
        self.assertEqual(len(result.stdout.splitlines()),
                         2 + len(slow_openzl.MAKERS + slow_streams.MAKERS + slow_chunks.MAKERS))


if __name__ == "__main__":
    unittest.main()
