#!/usr/bin/env python3
"""The JVM's framings, mozLz4, and the ends of legacy LZ4, on both engines."""

import ctypes
import gzip
import itertools
import random
import struct
import unittest

from container_support import SHORT, TEXT, ContainerTest, changed, flipped
from containers import (LZ4_JAVA_END, SNAPPY_JAVA_HEADER, block_of, hadoop, hadoop_frame, in_every_container,
                        legacy_lz4, lz4_java, lz4_java_block, mozlz4, snappy_java, with_length)
from cpu_support import cut
from harness import SANITIZED, program
from specimens import FORMAT_NUMBERS, by_arrow
from wire import KIB, MIB, NO_CHECK, OPENCL, Status, compress, params

NOISE = random.Random(1).randbytes(40 * KIB)
LONG = TEXT[:500 * KIB] + NOISE + bytes(70 * KIB)
HUGE = (TEXT[:3000] + bytes(MIB)) * 17  # more than a device takes as one block
SMALL = in_every_container(SHORT)
WITH_MAGIC = ("snappy-java", "lz4-java", "mozlz4")
OTHERS = (gzip.compress(b"a", mtime=1700000000), gzip.compress(b"a", mtime=0), compress(b"a"), by_arrow("lz4", b"a"),
          legacy_lz4([b"a"]), b"plain text follows")
BAD_BLOCK = (Status.CORRUPT, Status.CONTENT_SIZE, Status.BLOCK, Status.SEQUENCES)


def word(number: int, order: str = ">") -> bytes:
    return struct.pack(order + "I", number)


def decoded_size(name: str, data: bytes) -> tuple[int, int, int]:
    size, kind = ctypes.c_uint64(), ctypes.c_uint32()
    status = ctypes.CDLL(program(".libs/libthaw.so")).thaw_decoded_size(
        data, ctypes.c_size_t(len(data)), FORMAT_NUMBERS.get(name, 0), ctypes.byref(size), ctypes.byref(kind))
    return status, size.value, kind.value


@unittest.skipIf(SANITIZED, "Python cannot load the library")
class Sizes(unittest.TestCase):
    def test_the_headers_give_them_exactly(self) -> None:
        for name, frame in SMALL.items():
            self.assertEqual(decoded_size("auto" if name in WITH_MAGIC else name, frame * 3), (0, 3 * len(SHORT), 0))
            self.assertEqual(decoded_size(name, frame[:-1])[0], Status.TRUNCATED)

    def test_a_size_that_the_blocks_cannot_reach_is_refused(self) -> None:
        for name, at, order in (("hadoop-snappy", 0, ">"), ("hadoop-lz4", 0, ">"), ("mozlz4", 8, "<")):
            self.assertGreaterEqual(decoded_size(name, changed(SMALL[name], at, word(MIB, order)))[0], Status.CORRUPT)


class OnTheCpu(ContainerTest):
    def test_joined_frames_cut_anywhere(self) -> None:
        for name, frame in SMALL.items():
            with self.subTest(name):
                self.check("auto" if name in WITH_MAGIC else name, frame * 2, SHORT * 2, frames=2)

    def test_many_blocks(self) -> None:
        pieces = cut(LONG, 32 * KIB)
        for name, data in (("snappy-java", snappy_java(pieces)), ("hadoop-snappy", hadoop("snappy", pieces)),
                           ("hadoop-lz4", hadoop("lz4", pieces)), ("lz4-java", lz4_java(pieces))):
            with self.subTest(name):
                self.check(name, data, LONG, room=200 * KIB)
        self.check("mozlz4", mozlz4(LONG) * 2, LONG * 2)

    def test_no_content(self) -> None:
        for name, data in (("snappy-java", SNAPPY_JAVA_HEADER), ("snappy-java", snappy_java([b""])),
                           ("lz4-java", LZ4_JAVA_END), ("mozlz4", mozlz4(b"")), ("mozlz4", mozlz4(b"")[:12]),
                           *((f"hadoop-{codec}", data) for codec in ("snappy", "lz4")
                             for data in (b"", hadoop_frame(codec), hadoop_frame(codec, b"")))):
            with self.subTest(name, data=data):
                self.check(name, data, b"")
                self.check(name, data + SMALL[name] + data, SHORT)
        for codec in ("snappy", "lz4"):
            self.check(f"hadoop-{codec}", hadoop_frame(codec) + hadoop_frame(codec, b"x"), b"x")

    def test_a_dictionary_is_ignored(self) -> None:
        self.check_fails("mozlz4", b"mozLz40\0" + word(18, "<") + b"\x11a\x05\x00\xc0" + bytes(12), Status.CORRUPT,
                         Status.OFFSET, dictionary=TEXT[:99])

    def test_snappy_java_s_version_in_either_byte_order(self) -> None:
        self.check("auto", changed(SMALL["snappy-java"], 8, word(1, "<") * 2) * 2, SHORT * 2)

    def test_a_snappy_copy_reaches_all_of_its_block(self) -> None:
        literals = TEXT[:400 * KIB]
        block = b"\xc0\x80\x19\xf8" + (len(literals) - 1).to_bytes(3, "little") + literals + b"\xff" + word(
            len(literals), "<")
        self.check("snappy-java", SNAPPY_JAVA_HEADER + with_length(block), literals + literals[:64])

    def test_hadoop_s_frames_of_several_blocks(self) -> None:
        uneven = [TEXT[:7], NOISE, b"x", bytes(300 * KIB), TEXT[:9000]]
        for codec, pieces in itertools.product(("snappy", "lz4"), (uneven, cut(TEXT, 261100), cut(TEXT, 700 * KIB),
                                                                   [b"x", *cut(TEXT, 256 * KIB)])):
            with self.subTest(codec, sizes=list(map(len, pieces))):
                data = hadoop_frame(codec, *pieces) + hadoop_frame(codec, SHORT) + hadoop_frame(codec)
                self.check(f"hadoop-{codec}", data, b"".join(pieces) + SHORT, frames=3)

    def test_no_lz4_block_of_a_long_hadoop_frame_may_outgrow_the_first(self) -> None:
        self.check_fails("hadoop-lz4", hadoop_frame("lz4", SHORT, TEXT), *BAD_BLOCK)

    def test_huge_blocks(self) -> None:
        for name, data in (("snappy-java", snappy_java([SHORT, HUGE])), ("lz4-java", lz4_java([SHORT, HUGE])),
                           ("hadoop-lz4", hadoop("lz4", [SHORT, HUGE])), ("mozlz4", mozlz4(SHORT) + mozlz4(HUGE))):
            with self.subTest(name):
                options = self.session.options(name)
                self.assertTrue(self.session.items([data], len(SHORT + HUGE), options)[0][1] == SHORT + HUGE)
                outcome = self.session.stream(cut(data, len(data) // 3), 5 * MIB, options)
                self.assertTrue(outcome[:2] == (Status.OK, SHORT + HUGE))
                narrow = params(FORMAT_NUMBERS[name], self.engine, window=9 * MIB)
                self.assertEqual(self.session.stream([data], 5 * MIB, narrow)[:2], (Status.WINDOW, SHORT))

    def test_lz4_java_s_checksum_and_size_are_checked(self) -> None:
        for content in (b"stored", SHORT, HUGE):
            block = lz4_java_block(content)
            for damaged, statuses in ((flipped(block, 17), [Status.CHECKSUM]),
                                      (changed(block, 13, word(len(content) + 1, "<")), BAD_BLOCK)):
                data = lz4_java_block(SHORT) + damaged + LZ4_JAVA_END
                result = self.session.items([data], 20 * MIB, self.session.options("lz4-java"))[0][0]
                self.assertIn(result.status, statuses)
        self.check("lz4-java", flipped(SMALL["lz4-java"], 17), SHORT, flags=NO_CHECK)

    def test_damaged_headers(self) -> None:
        lz4, second = SMALL["lz4-java"], len(lz4_java_block(SHORT[:90]))
        for number, (name, data, *statuses) in enumerate((
                ("lz4-java", lz4[:-21], Status.TRUNCATED),
                ("lz4-java", flipped(lz4, second), Status.BLOCK),
                ("lz4-java", changed(lz4, 8, b"\x30"), Status.BLOCK),
                ("lz4-java", flipped(lz4, -1), Status.BLOCK),
                ("lz4-java", changed(lz4_java([TEXT[:2000]]), 8, b"\x20"), Status.BLOCK),
                ("snappy-java", SMALL["snappy-java"] + bytes(9), Status.BLOCK),
                ("snappy-java", changed(SMALL["snappy-java"], 16, b"\x01"), Status.BLOCK),
                ("mozlz4", changed(SMALL["mozlz4"], 8, word(len(SHORT) - 1, "<")), Status.CONTENT_SIZE),
                ("mozlz4", changed(SMALL["mozlz4"], 8, word(1 << 30, "<")), Status.TRUNCATED),
                ("mozlz4", changed(SMALL["mozlz4"], 8, word(1 << 31, "<")), Status.FRAME_HEADER),
                *((name, changed(SMALL[name], 0, word(len(SHORT) + error)) + SMALL[name], *BAD_BLOCK)
                  for name in ("hadoop-snappy", "hadoop-lz4") for error in (-1, 1)),
                *((name, SMALL[name] + changed(SMALL[name], 4, b"\x01"), Status.BLOCK)
                  for name in ("hadoop-snappy", "hadoop-lz4")))):
            with self.subTest(name, number=number):
                self.check_fails(name, data, *statuses)

    def test_every_prefix_fails_unless_it_is_whole(self) -> None:
        for name, frame in SMALL.items():
            results = self.session.items([frame[:size] for size in range(1, len(frame))], KIB,
                                         self.session.options(name))
            whole = {size: output for size, (result, output) in enumerate(results, 1) if result.status == Status.OK}
            without_end_mark = {16: b"", len(snappy_java([SHORT[:90]])): SHORT[:90]}
            self.assertEqual(whole, without_end_mark if name == "snappy-java" else {}, name)

    def test_another_format_may_follow(self) -> None:
        frames = in_every_container(SHORT[:8])
        for (name, frame), other in itertools.product(frames.items(), (*OTHERS, *map(frames.get, WITH_MAGIC))):
            if other != frame:
                with self.subTest(name, other=other[:8]):
                    self.check_ends_before(name, frame, SHORT[:8], other)

    def test_legacy_lz4_may_end_in_its_size_and_in_zeros(self) -> None:
        frame, size = legacy_lz4(cut(SHORT, 100)), word(len(SHORT), "<")
        for end in (size, size + bytes(300), *map(bytes, (1, 3, 4, 5, 70 * KIB))):
            with self.subTest(end=end[:9]):
                self.check("auto", (frame + end) * 2, SHORT * 2, frames=2)
        self.check("auto", frame + size + bytes(1), SHORT)
        self.check_ends_before("auto", frame + bytes(6), SHORT, OTHERS[0])

    def test_a_kernel_of_several_blocks(self) -> None:
        content = HUGE[:9 * MIB]
        data = legacy_lz4(cut(content, 8 * MIB)) + word(len(content), "<")
        self.check("auto", data, content, room=8 * MIB, frames=1)
        self.check_fails("auto", flipped(data, -4), Status.TRAILING_DATA, room=8 * MIB)

    def test_legacy_lz4_that_is_cut_after_a_block_s_length_is_truncated(self) -> None:
        self.check_fails("auto", legacy_lz4([SHORT]) + word(len(block_of("lz4", SHORT)), "<"), Status.TRUNCATED)


class OnTheDevice(OnTheCpu):
    engine, daemon_arguments = OPENCL, ()

    def test_all_the_blocks_share_a_batch(self) -> None:
        pieces = cut(TEXT, 32 * KIB)
        for name, data in (("snappy-java", snappy_java(pieces)), ("hadoop-snappy", hadoop("snappy", pieces)),
                           ("hadoop-lz4", hadoop("lz4", pieces)), ("lz4-java", lz4_java(pieces)),
                           ("hadoop-lz4", hadoop_frame("lz4", *cut(TEXT, 255 * KIB)))):
            before = self.daemon.status()["batches"]
            self.assertTrue(self.session.items([data], len(TEXT), self.session.options(name))[0][1] == TEXT)
            self.assertEqual(self.daemon.status()["batches"] - before, 1, name)


if __name__ == "__main__":
    unittest.main()
