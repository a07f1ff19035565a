"""Blosc, lz4-sized and HDF5's two framings on both engines, beside their reference libraries."""

import ctypes
import os
import random
import struct
import unittest
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import blosc2
import numcodecs
from chunk_support import (ALWAYS_SPLIT, BLOSC1_CODECS, NEVER_SPLIT, USUAL_SPLIT, by_blosc, by_hdf5, from_blosc,
                           special_chunk)
from cli_support import SharedDaemonTest
from cpu_support import STREAM, Session, cut
from harness import program
from specimens import FORMAT_NUMBERS
from stage_support import smooth
from wire import CPU, KIB, MIB, OPENCL, Client, Status, Type, by_id, params, sample

ROUNDS = int(os.environ.get("THAW_TEST_ROUNDS", "1"))
WIDTHS = (1, 2, 2, 3, 4, 4, 8, 12, 16, 17, 32, 255)
SNAPPY, ZLIB, ZSTD = 2, 3, 4  # in a chunk's flags
BLOSC2_CODECS = [blosc2.Codec[name] for name in ("BLOSCLZ", "LZ4", "LZ4HC", "ZLIB", "ZSTD")]


class Case(NamedTuple):
    format: str
    chunk: bytes
    content: bytes
    width: int = 1


def random_content(chooser: random.Random, largest: int, width: int = 1) -> bytes:
    """Of whole elements. Some of it has long runs, and some repeats from far back."""
    size = chooser.choice((chooser.randint(1, 300), *(chooser.randint(1, largest) for _ in range(3)))) // width * width
    size, noise = size or width, chooser.randbytes(chooser.choice((100, 9000, 70000)))
    makers = (lambda: smooth(size, chooser, chooser.choice((2, 4, 8))), lambda: sample(size), lambda: bytes(size),
              lambda: noise * (size // len(noise) + 1), lambda: b"\x07\x00\xffz" * size)
    first, second = (chooser.choice(makers)() for _ in range(2))
    middle = chooser.choice((0, chooser.randrange(size)))
    return first[:middle] + second[middle:size]


def random_blosc1(chooser: random.Random, largest: int) -> Case:
    content, width = random_content(chooser, largest), chooser.choice((*WIDTHS, 300))
    # With ALWAYS_SPLIT, the library writes blocks of wide or few elements that it cannot read.
    split = chooser.choice((USUAL_SPLIT, NEVER_SPLIT,
                            ALWAYS_SPLIT if width <= 16 < len(content) / 128 else NEVER_SPLIT))
    return Case("blosc", by_blosc(content, chooser.choice(BLOSC1_CODECS), width, chooser.randrange(3),
                                  block_size=chooser.choice((0, 0, 4096, chooser.randint(2048, 50000))), split=split,
                                  level=chooser.choice((0, 1, 3, 5, 5, 6, 9)), threads=chooser.choice((1, 3))), content)


def random_blosc2(chooser: random.Random, largest: int) -> Case:
    content, width = random_content(chooser, largest), chooser.choice(WIDTHS)
    filters = [chooser.choice((blosc2.Filter.SHUFFLE, blosc2.Filter.BITSHUFFLE))
               for _ in range(chooser.choice((0, 1, 1, 1, 2, 3)))]
    options = {"codec": chooser.choice(BLOSC2_CODECS), "clevel": chooser.choice((0, 1, 3, 5, 5, 6)), "typesize": width,
               "filters": filters, "filters_meta": [chooser.choice((0, 0, 3)) for _ in filters], "nthreads": 1}
    if chooser.randrange(6) == 0 and options["clevel"] > 0:
        ends = sorted({len(content), *(chooser.randint(1, len(content)) for _ in range(4))})
        blocks = [content[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        return Case("blosc", blosc2.blosc2_ext.vlcompress(blocks, **options), content)
    return Case("blosc", blosc2.compress2(content, blocksize=chooser.choice((0, 4096, chooser.randint(300, 50000))),
                                          splitmode=chooser.choice(list(blosc2.SplitMode)), **options), content)


def random_other(chooser: random.Random, largest: int) -> Case:
    width = chooser.choice(WIDTHS)
    content = random_content(chooser, largest, width)
    name = chooser.choice(("lz4-sized", "hdf5-lz4", "hdf5-bitshuffle", "hdf5-bitshuffle"))
    if name == "lz4-sized":
        return Case(name, bytes(numcodecs.LZ4().encode(content)), content)
    if name == "hdf5-lz4":
        return Case(name, by_hdf5(content, width, "LZ4", nbytes=chooser.choice((0, 1000, 65536))), content)
    return Case(name, by_hdf5(content, width, "Bitshuffle", nelems=chooser.choice((0, 64, 4096)),
                              cname=chooser.choice(("lz4", "zstd"))), content, width)


def random_cases(seed: int, count: int, largest: int) -> list[Case]:
    chooser = random.Random(seed)
    return [chooser.choice((random_blosc1, random_blosc2, random_other))(chooser, largest) for _ in range(count)]


def from_blosc2(chunk: bytes) -> bytes | None:
    try:
        return bytes(blosc2.decompress2(chunk, nthreads=1))
    except (ValueError, RuntimeError):
        return None


def with_field(chunk: bytes, at: int, layout: str, value: int) -> bytes:
    return chunk[:at] + struct.pack(layout, value) + chunk[at + struct.calcsize(layout):]


def decoded_size(name: str, chunk: bytes) -> tuple[int, int, int]:
    """The status, the size and its kind."""
    size, kind = ctypes.c_uint64(), ctypes.c_uint32()
    status = ctypes.CDLL(program(".libs/libthaw.so")).thaw_decoded_size(
        chunk, ctypes.c_size_t(len(chunk)), FORMAT_NUMBERS[name], ctypes.byref(size), ctypes.byref(kind))
    return status, size.value, kind.value


class OnCpu(SharedDaemonTest):
    engine, engine_name = CPU, "cpu"

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.session = Session(cls.enterClassContext(Client(cls.daemon.socket)), cls.engine)

    def options(self, case: Case, window: int = 0) -> bytes:
        return params(FORMAT_NUMBERS[case.format], self.engine, window=window, element_size=case.width)

    def outcomes(self, cases: Sequence[Case], room: int) -> list[tuple[int, bytes]]:
        """Those with the same options share a request."""
        found = {}
        for options in {self.options(case) for case in cases}:
            indexes = [index for index, case in enumerate(cases) if self.options(case) == options]
            results = self.session.items([cases[index].chunk for index in indexes], room, options)
            self.assertEqual({result.engine for result, _ in results}, {self.engine})
            found |= {index: (Status(result.status), output)
                      for index, (result, output) in zip(indexes, results, strict=True)}
        return [found[index] for index in range(len(cases))]

    def assert_decode(self, cases: Sequence[Case]) -> None:
        outcomes = self.outcomes(cases, max(len(case.content) for case in cases) + 1)
        for case, (status, output) in zip(cases, outcomes, strict=True):
            self.assertEqual((status, output == case.content), (Status.OK, True), (case.format, case.chunk[:32].hex()))

    def test_random_layouts_as_items(self) -> None:
        for seed in range(3 * ROUNDS):
            self.assert_decode(random_cases(seed, 70, 300 * KIB))

    def test_random_layouts_as_streams(self) -> None:
        for number, case in enumerate(random_cases(1000, 16 * ROUNDS, 60 * KIB)):
            copies = 3 if case.format == "blosc" else 1
            data = (case.chunk + bytes(number % 3 * 8 * (copies > 1))) * copies
            outcome = self.session.stream(cut(data, (7 + len(data) // 9, MIB)[number % 2]), 64 * KIB,
                                          self.options(case))
            self.assertEqual((Status(outcome.status), outcome.output == case.content * copies, outcome.frames),
                             (Status.OK, True, copies), (case.format, case.chunk[:32].hex()))

    def test_special_values_and_empty_chunks(self) -> None:
        nans = (struct.pack("<f", float("nan")), struct.pack("<d", float("nan")))
        self.assert_decode([
            Case("blosc", special_chunk(100001, 3, "ZERO"), bytes(300003)),
            Case("blosc", special_chunk(1000, 4, "UNINIT"), bytes(4000)),
            *(Case("blosc", special_chunk(70001, len(nan), "NAN"), nan * 70001) for nan in nans),
            *(Case("blosc", special_chunk(count, len(value), "VALUE", value), value * count)
              for count, value in ((200000, b"abc"), (1, b"abcd"), (2000, sample(300)))),
            Case("blosc", by_blosc(b""), b""), Case("blosc", blosc2.compress2(b""), b""),
            Case("lz4-sized", bytes(numcodecs.LZ4().encode(b"")), b""), Case("hdf5-lz4", bytes(12), b"")])

    def test_blocks_of_several_mib(self) -> None:
        content = smooth(3 * MIB, random.Random(1), 4) + bytes(2 * MIB)
        # One group parses a zlib split within a dispatch, and the portability check's small groups get less far.
        zlib_size = MIB // 2 if "THAW_TEST_GROUP_SIZE" in os.environ else 2 * MIB
        sizes = {"blosclz": 5 * MIB, "lz4": 5 * MIB, "snappy": 5 * MIB, "zstd": 5 * MIB, "zlib": zlib_size}
        for cases in ([Case("blosc", by_blosc(content, codec, 4, block_size=size, level=1, split=NEVER_SPLIT), content)
                       for codec, size in sizes.items()],
                      [Case("hdf5-lz4", by_hdf5(content, 4, "LZ4"), content)]):
            self.assert_decode(cases)

    def test_damaged_blosc_decodes_only_as_its_library_does(self) -> None:
        accepted = refused = 0
        for seed in range(4 * ROUNDS):
            chooser, cases = random.Random(seed), []
            for make in (random_blosc1, random_blosc2) * 8:
                case = make(chooser, 20 * KIB)
                for _ in range(25):
                    chunk = bytearray(case.chunk)
                    at = chooser.randrange(min(len(chunk), chooser.choice((16, 60, len(chunk), len(chunk)))))
                    chunk[at] = chooser.choice((chunk[at] ^ 1 << chooser.randrange(8), 0, 255, chunk[at] + 1 & 255))
                    cases.append(case._replace(chunk=bytes(chunk)))
            for case, (status, output) in zip(cases, self.outcomes(cases, 32 * KIB), strict=True):
                accepted, refused = accepted + (status == Status.OK), refused + (status != Status.OK)
                self.assertTrue(status in (Status.OK, Status.NO_ROOM) or status >= Status.CORRUPT, status)
                # Blosc 2 has dropped Snappy. It also has its own libzstd, and versions of that differ on Huffman
                # streams that the kernels refuse.
                unlike = (SNAPPY, ZSTD) if self.engine == CPU else (SNAPPY,)
                if status != Status.OK or not output or (case.chunk[0] > 2 and case.chunk[2] >> 5 in unlike):
                    continue
                expected = from_blosc(case.chunk, 32 * KIB) if case.chunk[0] == 2 else from_blosc2(case.chunk)
                with self.subTest(seed=seed, header=case.chunk[:32].hex(), is_refused=expected is None):
                    self.assertTrue(output == expected)
        self.assertGreater(min(accepted, refused), (accepted + refused) // 10)

    def test_a_zlib_split_is_refused_where_zlib_refuses_it(self) -> None:
        """Some libraries take the reserved symbol 286 for 285, a match of 258 bytes. The checksum is right for that."""
        content = b"a" * 259

        def stream(symbol: int) -> bytes:
            bits = "110" + f"{0x30 + content[0]:08b}" + f"{0xC0 + symbol - 280:08b}" + "0" * (5 + 7)  # a fixed block
            return b"\x78\x01" + int(bits[::-1], 2).to_bytes(4, "little") + struct.pack(">I", zlib.adler32(content))

        def case(split: bytes) -> Case:
            header = struct.pack("<4B5I", 2, 1, ZLIB << 5 | 16, 1, 259, 259, 24 + len(split), 20, len(split))
            return Case("blosc", header + split, content)

        self.assertEqual(from_blosc(case(stream(285)).chunk, KIB), content)
        self.assert_decode([case(stream(285))])
        self.assertIsNone(from_blosc(case(stream(286)).chunk, KIB))
        for status, _ in self.outcomes([case(stream(286)), case(stream(285) + zlib.compress(b""))], KIB):
            self.assertGreaterEqual(status, Status.CORRUPT)

    def test_every_cut_is_refused(self) -> None:
        for case in random_cases(7, 24, 2 * KIB):
            ends = {*range(min(len(case.chunk), 36)), *range(len(case.chunk) - 1, 0, -61)}
            statuses = {status for status, _ in self.outcomes([case._replace(chunk=case.chunk[:end]) for end in ends],
                                                              4 * KIB)}
            self.assertNotIn(Status.OK, statuses)
            if case.format != "lz4-sized":
                self.assertEqual(statuses, {Status.TRUNCATED})

    def test_faults_are_named(self) -> None:
        content = smooth(40000, random.Random(1), 4)
        one = by_blosc(content, "lz4", 4, block_size=8192, split=NEVER_SPLIT)
        two = blosc2.compress2(content, typesize=4, blocksize=8192, codec=blosc2.Codec.ZSTD)
        summed, framed = by_blosc(content, "zlib", 4), by_hdf5(content, 4, "Bitshuffle")
        stored = by_blosc(random.Random(1).randbytes(8192) + bytes(32768), "lz4", 1, block_size=8192, split=NEVER_SPLIT)
        shared = stored[:20] + stored[16:20] * 4 + stored[36:]
        cases = [
            ("blosc", b"\x09" + one[1:], Status.UNKNOWN_FORMAT),
            ("blosc", one + b"\0\0rest", Status.TRAILING_DATA),
            ("blosc", with_field(one, 3, "B", 0), Status.FRAME_HEADER),
            ("blosc", with_field(one, 4, "<I", 2**31), Status.FRAME_HEADER),
            ("blosc", with_field(one, 8, "<I", 1), Status.FRAME_HEADER),
            ("blosc", with_field(with_field(two, 2, "B", two[2] & ~16), 3, "B", 3), Status.FRAME_HEADER),
            ("blosc", with_field(one, 16, "<I", 2**32 - 2), Status.BLOCK),
            ("blosc", with_field(one, 16, "<I", 4), Status.BLOCK),
            ("blosc", with_field(one, 36, "<i", -3), Status.BLOCK),
            ("blosc", shared, Status.BLOCK),
            ("blosc", with_field(summed, len(summed) - 1, "B", summed[-1] ^ 1), Status.CHECKSUM),
            ("blosc", with_field(one, 2, "B", one[2] | 0xE0), Status.UNKNOWN_CODEC),
            ("blosc", with_field(two, 2, "B", two[2] & 31 | 0xC0), Status.CUSTOM_CODEC),
            ("blosc", blosc2.compress2(content, typesize=4, filters=[blosc2.Filter.BYTEDELTA], filters_meta=[4]),
             Status.CUSTOM_CODEC),
            ("blosc", blosc2.compress2(content, typesize=4, filters=[blosc2.Filter.DELTA]), Status.FEATURE),
            ("blosc", with_field(two, 31, "B", 1), Status.FEATURE),
            ("blosc", with_field(special_chunk(10, 4, "NAN"), 3, "B", 2), Status.FRAME_HEADER),
            ("hdf5-bitshuffle", framed + b"\0", Status.TRAILING_DATA),
            ("hdf5-bitshuffle", with_field(framed, 8, ">I", 8200), Status.FRAME_HEADER),
            ("hdf5-bitshuffle", with_field(framed, 12, ">I", 2**31), Status.BLOCK),
            ("hdf5-lz4", with_field(framed, 8, ">I", 0), Status.FRAME_HEADER),
            ("lz4-sized", b"\xff\xff\xff\xff\x00", Status.FRAME_HEADER),
            ("lz4-sized", b"\x04\0\0\0\x30abc", Status.CONTENT_SIZE),
        ]
        outcomes = self.outcomes([Case(name, chunk, b"", 4) for name, chunk, _ in cases], 64 * KIB)
        self.assertEqual([status for status, _ in outcomes], [status for _, _, status in cases])

    def test_sizes_are_known_from_the_headers(self) -> None:
        for case in random_cases(3, 20, 20 * KIB):
            (result, _), = self.session.items([case.chunk], len(case.content) - 1, self.options(case))
            self.assertEqual((result.status, result.size, result.size_kind), (Status.NO_ROOM, len(case.content), 0))
            if os.path.exists(program(".libs/libthaw.so")) and "-fsanitize" not in os.environ.get("CFLAGS", ""):
                self.assertEqual(decoded_size(case.format, case.chunk), (Status.OK, len(case.content), 0))
        forged = struct.pack(">QI", 2**40, 8192) + bytes(100)
        self.assertEqual({status for status, _ in self.outcomes(
            [Case(name, forged, b"") for name in ("hdf5-lz4", "hdf5-bitshuffle")], KIB)}, {Status.CONTENT_SIZE})

    def test_a_stream_holds_no_chunk_past_its_window(self) -> None:
        case = Case("blosc", by_blosc(random.Random(1).randbytes(5000)), b"")
        self.assertEqual(self.session.stream([case.chunk], MIB, self.options(case, window=5000)).status, Status.WINDOW)

    def test_only_bitshuffle_has_an_element_size_and_it_needs_one(self) -> None:
        for options in (params(FORMAT_NUMBERS["hdf5-bitshuffle"], element_size=0),
                        params(FORMAT_NUMBERS["blosc"], 0, 256)):
            self.assertEqual(self.session.client.call(Type.OPEN, by_id(STREAM) + options).status, Status.UNSUPPORTED)

    def test_the_command_decodes_files_and_pipes(self) -> None:
        content = smooth(3 * MIB, random.Random(1), 4)
        for name, chunk in (("blosc", by_blosc(content[:MIB]) + blosc2.compress2(content[MIB:])),
                            ("lz4-sized", bytes(numcodecs.LZ4().encode(content))),
                            ("hdf5-lz4", by_hdf5(content, 4, "LZ4")),
                            ("hdf5-bitshuffle", by_hdf5(content, 4, "Bitshuffle"))):
            arguments = ("-dc", "--engine", self.engine_name, "--format", name, "--element-size=4")
            self.assert_same(self.assert_quiet(self.thaw(*arguments, self.write("chunk", chunk))), content)
            self.assert_same(self.assert_quiet(self.thaw(*arguments, input=chunk)), content)
        self.assert_fails(self.thaw("-dc", "--format=hdf5-bitshuffle", "chunk"), "needs an element size")


class OnDevice(OnCpu):
    engine, engine_name = OPENCL, "opencl"
    daemon_arguments = ()


class InSmallBatches(OnDevice):
    """Chunks are cut between their blocks, and some blocks need more than a batch's share of memory."""

    daemon_arguments = ("--batch-size=128K", "--device-memory=96M", "--batches-in-flight=8")
    test_damaged_blosc_decodes_only_as_its_library_does = test_every_cut_is_refused = None
    test_the_command_decodes_files_and_pipes = None


if __name__ == "__main__":
    unittest.main()
