#!/usr/bin/env python3
"""Where a stream says that its last good frame ended, and where its fault lies, in every format on a device."""

import gzip
import itertools
import mmap
import struct
import subprocess
import unittest
from collections.abc import Iterator

from faults import FaultTest, device_region, uuid_of
from harness import Daemon
from specimens import FORMAT_NUMBERS, snappy_framed, specimens
from test_queued_feeds import decode_queued
from wire import KIB, MIB, OPENCL, Client, Progress, Status, compress, memfd, sample

JOINABLE = ("zstd", "openzl", "lz4", "snappy-framed", "gzip", "snappy-java", "lz4-java", "mozlz4")
SKIPPABLE = struct.pack("<II", 0x184D2A53, 11) + b"not content"
PADDING = bytes(300)
FOREIGN = b"2: not any format's frame"
TEXT = sample(600 * KIB)


def lz4(content: bytes, *options: str) -> bytes:
    return subprocess.check_output(["lz4", *options], input=content)


def flipped(data: bytes, at: int) -> bytes:
    return data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


def complete_inputs() -> Iterator[tuple[str, bytes, bytes]]:
    """A format, some input after which another format may begin, and its content."""
    small = sample(700)
    for each in specimens(700):
        times = 3 if each.format in JOINABLE else 1
        if not each.dictionary and each.format not in ("lz4-block", "lz4-sized", "snappy"):
            yield each.format, each.frame * times, each.content * times
    yield "zstd", SKIPPABLE + compress(small) + SKIPPABLE * 2, small
    yield "zstd", SKIPPABLE, b""
    yield "lz4", SKIPPABLE + lz4(small) + SKIPPABLE, small
    yield "lz4", lz4(small, "-l"), small
    yield "gzip", gzip.compress(small) * 2 + PADDING, small * 2


class Boundaries(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.daemon = cls.enterClassContext(Daemon("--batch-size=256K", "--batches-in-flight=4"))

    def decode(self, name: str, data: bytes, piece: int) -> tuple[bytes, Progress]:
        """Formats with a magic number are left to be found by it."""
        with Client(self.daemon.socket) as client:
            client.socket.settimeout(600)  # for the kernels to be built
            form = 0 if name in JOINABLE else FORMAT_NUMBERS[name]
            return decode_queued(client, data, OPENCL, piece, MIB, gap=1, form=form)

    def test_trailing_data_begins_at_the_last_boundary(self) -> None:
        for name, data, content in complete_inputs():
            for piece in (MIB, 97, len(data), len(data) + 2, len(data) - 1):
                with self.subTest(name, size=len(data), piece=piece):
                    output, last = self.decode(name, data + FOREIGN, piece)
                    end = len(data.removesuffix(PADDING))  # a client may pass on all that follows the last member
                    self.assertEqual((Status(last.status), last.boundary_input, last.boundary_output, last.good_input),
                                     (Status.TRAILING_DATA, end, len(content), len(data)))
                    self.assertTrue(output == content)

    def test_a_frame_that_is_cut_short_leaves_the_boundary_before_it(self) -> None:
        for each, piece in itertools.product(specimens(700), (MIB, 150)):
            if each.format in JOINABLE and not each.dictionary:
                with self.subTest(each.format, piece=piece):
                    _, last = self.decode(each.format, (each.frame * 3)[:-2], piece)
                    self.assertEqual((Status(last.status), last.boundary_input, last.boundary_output),
                                     (Status.TRUNCATED, 2 * len(each.frame), 2 * len(each.content)))
                    self.assertIn(last.good_input, range(2 * len(each.frame), 3 * len(each.frame) - 1))

    def test_a_wrong_checksum_leaves_the_boundary_before_its_frame(self) -> None:
        """The host checks the long frames, after the good ones that follow have been decoded."""
        encoders = (("zstd", compress, -1), ("lz4", lambda content: lz4(content, "-B4"), -1),
                    ("gzip", gzip.compress, -5))
        for (name, encode, at), content in itertools.product(encoders, (TEXT[:5000], TEXT)):
            good, bad = encode(TEXT[:3000]), flipped(encode(content), at)
            for piece, rest in ((MIB, good), (30001, good), (len(good + bad) - 8, FOREIGN)):
                with self.subTest(name, size=len(content), piece=piece):
                    _, last = self.decode(name, good + bad + rest, piece)
                    self.assertEqual((Status(last.status), last.boundary_input, last.boundary_output),
                                     (Status.CHECKSUM, len(good), 3000))
                    self.assertIn(last.good_input, range(len(good), len(good) + 8))

    def test_a_fault_is_placed_within_a_block_of_where_it_lies(self) -> None:
        zstd, first_block = compress(TEXT, "--no-content-size"), 6
        second = first_block + 3 + (int.from_bytes(zstd[first_block:first_block + 3], "little") >> 3)
        third = second + 3 + (int.from_bytes(zstd[second:second + 3], "little") >> 3)
        framed, checked = snappy_framed(TEXT[:200 * KIB]), lz4(TEXT, "-B4", "-BX")
        stored = gzip.compress(TEXT, 0)
        header = stored.index(TEXT[:50]) - 5
        for _ in range(3):
            header += 5 + int.from_bytes(stored[header + 1:header + 3], "little")
        for name, data, at, earliest in (
                ("zstd", zstd[:third - 1] + b"\0" + zstd[third:], third - 1, second),
                ("lz4", flipped(checked, len(checked) // 2), len(checked) // 2, len(checked) // 2 - 64 * KIB),
                ("snappy-framed", flipped(framed, len(framed) - 9), len(framed) - 9, len(framed) - 9 * KIB),
                ("gzip", flipped(stored, header + 1), header + 1, header)):
            for piece in (MIB, 10007):
                with self.subTest(name, piece=piece):
                    _, last = self.decode(name, data, piece)
                    self.assertGreaterEqual(last.status, Status.CORRUPT)
                    self.assertIn(last.good_input, range(earliest, at + 1))
                    self.assertEqual(last.boundary_input, 0)


class RoomsOnTheDevice(FaultTest):
    def test_queued_feeds_fill_a_clients_gpu_memory(self) -> None:
        self.start("--batch-size=256K", imports=1)
        whole = [(each.format, each.frame, each.content) for each in specimens(700) if not each.dictionary]
        long = [("zstd", compress(TEXT) * 2, TEXT * 2), ("lz4", lz4(TEXT, "-B4", "-BD"), TEXT),
                ("gzip", gzip.compress(TEXT), TEXT), ("zstd", flipped(compress(TEXT), -1), None)]
        for name, data, content in whole + long:
            with self.subTest(name, size=len(data)), self.session() as session:
                fd = memfd(MIB)
                rooms = mmap.mmap(fd, MIB)
                self.assertEqual(session.offer(device_region(4, MIB, uuid_of(0)), fd).status, Status.OK)
                output, last = decode_queued(session, data, 0, 50001, 200 * KIB, form=FORMAT_NUMBERS[name],
                                             shared=(session.input, 4, rooms))
                self.assertEqual(Status(last.status), Status.OK if content else Status.CHECKSUM)
                self.assertEqual(last.engine, OPENCL)
                self.assertTrue(content is None or output == content)


if __name__ == "__main__":
    unittest.main()
