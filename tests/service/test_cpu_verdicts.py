#!/usr/bin/env python3
"""The CPU engine takes damaged input only as the kernels or the format's own command do, and with the same bytes.

THAW_TEST_SEED=N draws other damage, and THAW_TEST_ROUNDS=N that many times as much.
"""

import ctypes
import functools
import gzip
import itertools
import os
import random
import struct
import subprocess
import tempfile
import unittest
import zlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow
from cpu_support import (COMPRESSED, CURRENT_LIBRARIES, RAW, RLE, SNAPPY_IDENTIFIER, Block, Session, bgzf_member, cut,
                         far_match_frame, filler, match_block, needs_current_libraries, sequence_block,
                         snappy_chunk, zstd_frame)
from harness import SOURCE, Daemon
from specimens import Specimen, by_arrow, by_zlib
from wire import KIB, MIB, NO_CHECK, OPENCL, Client, Status, compress, sample

SEED, ROUNDS = int(os.environ.get("THAW_TEST_SEED", "1")), int(os.environ.get("THAW_TEST_ROUNDS", "1"))
MUTANTS = 30  # of each original, in each round
ROOM = MIB
TEXT = (SOURCE / "man/thaw-protocol.7.md").read_bytes()


class ZlibStream(ctypes.Structure):
    _fields_ = (("next_in", ctypes.c_char_p), ("avail_in", ctypes.c_uint), ("total_in", ctypes.c_ulong),
                ("next_out", ctypes.c_void_p), ("avail_out", ctypes.c_uint), ("total_out", ctypes.c_ulong),
                ("message", ctypes.c_char_p), ("rest", ctypes.c_void_p * 7))


def by_inflate(data: bytes, dictionary: bytes) -> tuple[int, bytes]:
    """zlib's verdict on raw Deflate, and its output. Python's module drops the output before a fault."""
    library, output = ctypes.CDLL("libz.so.1"), ctypes.create_string_buffer(8 * ROOM)
    stream = ZlibStream(data, len(data), 0, ctypes.addressof(output), len(output))
    assert library.inflateInit2_(ctypes.byref(stream), -15, b"1", ctypes.sizeof(stream)) == 0
    library.inflateSetDictionary(ctypes.byref(stream), dictionary, len(dictionary))
    result = library.inflate(ctypes.byref(stream), zlib.Z_NO_FLUSH)
    if result == 1:
        status = Status.TRAILING_DATA if stream.avail_in else Status.OK
    elif stream.message:
        status = Status.OFFSET if b"too far back" in stream.message else Status.CORRUPT
    else:
        status = Status.TRUNCATED
    library.inflateEnd(ctypes.byref(stream))
    return status, output[:stream.total_out]


def by_snappy(data: bytes) -> bytes | None:
    length = next((n for n, byte in enumerate(data, 1) if byte < 0x80), 0)
    size = sum((byte & 0x7F) << 7 * n for n, byte in enumerate(data[:length]))
    try:
        return pyarrow.decompress(data, size, "snappy", asbytes=True)
    except OSError:
        return None


def by_snappy_chunks(data: bytes) -> bytes | None:
    content = b""
    while data:
        kind, size = data[0], int.from_bytes(data[1:4], "little")
        body, data = data[4:4 + size], data[4 + size:]
        piece = by_snappy(body[4:]) if kind == 0 else body[4:] if kind == 1 else b""
        if piece is None or len(body) < size or 1 < kind < 0x80:
            return None
        content += piece
    return content


def mutate(data: bytes, chooser: random.Random) -> bytes:
    """Headers and tables are at the front, and the ends of zstd's bitstreams at the back."""
    mutant = bytearray(data)
    for _ in range(chooser.choice((1, 1, 1, 2, 3))):
        near = chooser.randrange(min(len(data), 100))
        at = chooser.choice((near, len(data) - 1 - near, *[chooser.randrange(len(data))] * 3))
        damage = chooser.choice((*[bytes([mutant[at] ^ 1 << chooser.randrange(8)])] * 5, chooser.randbytes(1), b"\0\0",
                                 b"\xff", data[near:near + 8]))
        mutant[at:at + len(damage)] = damage[:len(data) - at]
    return bytes(mutant[:chooser.choice((*[len(data)] * 15, chooser.randrange(1, len(data))))])


def contents(chooser: random.Random) -> list[bytes]:
    at = chooser.randrange(len(TEXT) // 2)
    letters = bytes(chooser.choices(b"aaaabbcdefghijklmnop", k=chooser.randrange(300, 9000)))
    numbers = b"".join(struct.pack("<I", n // chooser.randrange(1, 9)) for n in range(1500))
    return [TEXT[at:at + chooser.randrange(60, 400)], TEXT[at:at + 6000], letters, numbers,
            sample(100 * KIB, at) + chooser.randbytes(40 * KIB) + letters * 20 + sample(160 * KIB, at)]


@functools.cache
def trained_dictionary() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "text").write_bytes(TEXT * 4)
        subprocess.run(["zstd", "-q", "--train", "-B500", "--maxdict=4096", "text", "-o", "trained"], cwd=folder,
                       check=True)
        return Path(folder, "trained").read_bytes()


def flushed_often(content: bytes, size: int) -> bytes:
    compressor = zlib.compressobj(wbits=-15)
    return b"".join(compressor.compress(piece) + compressor.flush(zlib.Z_SYNC_FLUSH if number % 2 else zlib.Z_BLOCK)
                    for number, piece in enumerate(cut(content, size))) + compressor.flush()


def deflate_bits(*fields: tuple[int, int]) -> bytes:
    """From values and their widths."""
    starts = [0, *itertools.accumulate(width for _, width in fields)]
    bits = sum(value << at for (value, _), at in zip(fields, starts, strict=False))
    return bits.to_bytes((starts[-1] + 7) // 8, "little")


def code(bits: str) -> tuple[int, int]:
    return int(bits[::-1], 2), len(bits)


def dynamic_block(literals: dict[int, int], distances: list[int], symbols: str, count: int = 258) -> bytes:
    """A last block whose symbols have these lengths, of up to 3 bits."""
    header = [(5, 3), (count - 257, 5), (len(distances) - 1, 5), (14, 4)]
    header += [(2 if symbol < 4 else 0, 3) for symbol in (16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1)]
    lengths = [literals.get(symbol, 0) for symbol in range(count)] + distances
    return deflate_bits(*header, *(code(f"{length:02b}") for length in lengths), code(symbols))


class Verdicts(unittest.TestCase):
    environment: dict[str, str] = {}

    @classmethod
    def setUpClass(cls) -> None:
        cls.daemon = cls.enterClassContext(Daemon("--device=none", env=cls.environment))
        cls.cpu = Session(cls.enterClassContext(Client(cls.daemon.socket)))

    @classmethod
    @functools.cache
    def kernels(cls) -> Session:
        return Session(cls.enterClassContext(Client(cls.enterClassContext(Daemon()).socket)), OPENCL)

    def with_file(self, dictionary: bytes) -> list[str]:
        path = self.daemon.directory / "dictionary"
        path.write_bytes(dictionary)
        return ["-D", str(path)] if dictionary else []

    def by_command(self, name: str, data: bytes, dictionary: bytes = b"") -> bytes | None:
        """Snappy has no command, so Arrow's copy of its library stands in. A raw LZ4 block is put in a frame."""
        if name.startswith("snappy"):
            return by_snappy(data) if name == "snappy" else by_snappy_chunks(data)
        if name == "lz4-block":
            name, data = "lz4", b"\x04\x22\x4d\x18\x60\x70\x73" + struct.pack("<I", len(data)) + data + bytes(4)
        if name == "zlib":
            try:
                return zlib.decompress(data)
            except zlib.error:
                return None
        command = [name, "-dc", *["--long=31"] * (name == "zstd"), *self.with_file(dictionary)]
        run = subprocess.run(command, input=data, capture_output=True, env=os.environ | self.environment, check=False)
        return run.stdout if run.returncode == 0 else None

    def outputs_of(self, name: str, data: bytes, dictionary: bytes, chooser: random.Random) -> set[bytes]:
        """Where it succeeds: as an item, in one feed, and in pieces with little room."""
        options = self.cpu.options(name, dictionary, NO_CHECK * (name == "snappy-framed"))
        ((result, output),) = self.cpu.items([data], ROOM, options)
        pieces = cut(data, chooser.randrange(len(data) // 9 + 1, len(data) + 1))
        streams = [self.cpu.stream([data], ROOM, options),
                   self.cpu.stream(pieces, chooser.choice((len(data), 9 * KIB, 150 * KIB)) + 500, options)]
        if name == "deflate":
            expected = by_inflate(data, dictionary)
            self.assertEqual(result.status, expected[0] if len(expected[1]) <= ROOM else Status.NO_ROOM)
            for stream in streams:
                self.assertEqual((stream.status, len(stream.output)), (expected[0], len(expected[1])))
                self.assertTrue(stream.output == expected[1])
        return {content for status, content, *_ in ((result.status, output), *streams) if status == Status.OK}

    def check(self, name: str, data: bytes, dictionary: bytes, chooser: random.Random) -> bool:
        """Returns whether the CPU engine took it."""
        outputs = self.outputs_of(name, data, dictionary, chooser)
        if outputs:
            expected = by_inflate(data, dictionary)[1] if name == "deflate" else self.by_command(name, data, dictionary)
            if outputs != {expected}:
                ((result, output),) = self.kernels().items([data], ROOM, self.kernels().options(name, dictionary))
                self.assertTrue(result.status == Status.OK and outputs == {output}, data[:400].hex())
        return bool(outputs)

    def check_mutants(self, name: str) -> None:
        taken = total = 0
        for seed in range(SEED, SEED + ROUNDS):
            chooser = random.Random(seed)
            for content in contents(chooser):
                for original in self.originals(name, content, chooser):
                    with self.subTest(original.format, seed=seed, size=len(content)):
                        self.assertTrue(self.outputs_of(original.format, original.frame, original.dictionary, chooser)
                                        == {original.content})
                        for _ in range(MUTANTS // (3 if len(content) > 100 * KIB else 1)):
                            total += 1
                            taken += self.check(original.format, mutate(original.frame, chooser), original.dictionary,
                                                chooser)
        print(f"{name}: the CPU engine took {taken} of {total} mutants")
        self.assertGreater(taken, total // 10, "too little of the damage gets through")

    def originals(self, name: str, content: bytes, chooser: random.Random) -> Iterator[Specimen]:
        """Without checksums where the format allows it, since they would catch most damage."""
        if name == "zstd":
            for dictionary in (b"", b"", chooser.choice((TEXT[:3000], trained_dictionary()))):
                level, window_log = chooser.choice((1, 3, 7, 16)), chooser.choice((10, 12, 16, 17, 18, 21))
                options = [f"-{level}", f"--zstd=wlog={window_log}", "--no-check",
                           *["--no-content-size"] * chooser.randrange(2), *self.with_file(dictionary)]
                parts = cut(content, len(content) // chooser.randrange(1, 3) + 1)
                yield Specimen(name, b"".join(compress(part, *options) for part in parts), content, dictionary)
        elif name == "lz4":
            dictionary = chooser.choice((b"", TEXT[:3000]))
            for options in (["-B4", "-BD", *self.with_file(dictionary)], [chooser.choice(("-l", "-B4", "-9"))]):
                frame = subprocess.check_output(["lz4", "-qc", "--no-frame-crc", *options], input=content)
                yield Specimen(name, frame, content, dictionary if "-D" in options else b"")
            yield Specimen("lz4-block", by_arrow("lz4_raw", content), content)
        elif name == "snappy":
            yield Specimen(name, by_arrow(name, content), content)
            chunks = map(snappy_chunk, cut(content, min(len(content) // 2, 64 * KIB)))
            yield Specimen("snappy-framed", SNAPPY_IDENTIFIER + b"".join(chunks), content)
        else:
            yield from self.deflate_originals(content, chooser)

    @staticmethod
    def deflate_originals(content: bytes, chooser: random.Random) -> Iterator[Specimen]:
        for dictionary in (b"", b"", TEXT):
            frame = by_zlib(content, wbits=-15, level=chooser.choice((0, 1, 6, 6, 9)), strategy=chooser.randrange(5),
                            memLevel=chooser.choice((1, 4, 9)), zdict=dictionary)
            yield Specimen("deflate", frame, content, dictionary)
        yield Specimen("deflate", by_zlib(content, wbits=-15), content)
        yield Specimen("deflate", flushed_often(content, len(content) // 12), content)
        yield Specimen("zlib", by_zlib(content), content)
        yield Specimen("gzip", chooser.choice((gzip.compress(content, mtime=0),
                                               b"".join(map(bgzf_member, cut(content, 60000))))), content)

    def test_zstd_mutants(self) -> None:
        self.check_mutants("zstd")

    def test_lz4_mutants(self) -> None:
        self.check_mutants("lz4")

    def test_snappy_mutants(self) -> None:
        self.check_mutants("snappy")

    def test_deflate_mutants(self) -> None:
        self.check_mutants("deflate")

    def test_deflate_flushes_that_are_cut_or_damaged_anywhere(self) -> None:
        """Their blocks start at many bits of a byte. The last is empty and stored, as Go writes it."""
        compressor, chooser = zlib.compressobj(wbits=-15), random.Random(SEED)
        lines = [b"\xff" * count + b"line" for count in range(9)] + [TEXT[:60], chooser.randbytes(40), b"end"]
        flushes = itertools.cycle((zlib.Z_SYNC_FLUSH, zlib.Z_PARTIAL_FLUSH, zlib.Z_BLOCK, zlib.Z_SYNC_FLUSH))
        data = b"".join(compressor.compress(line) + compressor.flush(next(flushes)) for line in lines)
        data += b"\x01\x00\x00\xff\xff"
        self.assertEqual(self.outputs_of("deflate", data, b"", chooser), {b"".join(lines)})
        for at in range(len(data)):
            self.check("deflate", data[:at + 1], b"", chooser)
            for bit in range(8):
                self.check("deflate", data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1:], b"", chooser)

    def expect(self, name: str, data: bytes, status: int, dictionary: bytes = b"") -> None:
        options = self.cpu.options(name, dictionary)
        ((result, output),) = self.cpu.items([data], 8 * ROOM, options)
        streams = [self.cpu.stream([data], 8 * ROOM, options),
                   self.cpu.stream(cut(data, len(data) // 7), 99 * KIB, options)]
        self.assertEqual([Status(each.status) for each in (result, *streams)], [status] * 3)
        if status == Status.OK:
            expected = by_inflate(data, dictionary)[1] if name == "deflate" else self.by_command(name, data, dictionary)
            self.assertTrue({output, *(stream.output for stream in streams)} == {expected})

    def test_zstd_offsets_reach_the_window_and_no_further(self) -> None:
        for log, reach in ((10, KIB), (16, 64 * KIB), (17, 128 * KIB), (20, MIB)):
            for count in range(reach >> min(log, 17), (reach >> min(log, 17)) + 12):
                with self.subTest(log=log, count=count):
                    self.expect("zstd", far_match_frame(log, count + 1, reach), Status.OK)
                    self.expect("zstd", far_match_frame(log, count + 1, reach + 1), Status.OFFSET)

    def test_zstd_offsets_reach_all_of_a_short_frame_that_states_its_size(self) -> None:
        for count, status in ((127, Status.OK), (128, Status.OFFSET)):
            frame = zstd_frame(10, *filler(10, count), match_block(100 * KIB), size=count * KIB + 16)
            self.expect("zstd", frame, status)

    def test_zstd_offset_into_a_dictionary_is_not_repeated_past_the_window(self) -> None:
        dictionary, first, repeat = sample(300 * KIB), match_block(290 * KIB), sequence_block(1)
        self.expect("zstd", zstd_frame(18, first, *filler(18, 1), repeat), Status.OK, dictionary)
        self.expect("zstd", zstd_frame(18, first, *filler(18, 2), repeat), Status.OFFSET, dictionary)

    def test_zstd_damage_that_libzstd_takes_in_some_modes(self) -> None:
        blocks, size = filler(20, 2), 256 * KIB
        long_match = sequence_block(4, 52, 16)  # of 65,539 bytes
        self.expect("zstd", zstd_frame(16, *filler(16, 4), long_match, size=size + 65540), Status.CORRUPT)
        self.expect("zstd", zstd_frame(20, *blocks, Block(COMPRESSED, 0, b"")), Status.CORRUPT)
        self.expect("zstd", zstd_frame(20, *blocks, Block(RAW, 0, b""), size=size + 1), Status.CONTENT_SIZE)
        self.expect("zstd", zstd_frame(20, Block(RLE, size, b"x"), size=size), Status.BLOCK)

    def test_zstd_sequences_with_a_dictionary_and_too_many_bits_or_too_few(self) -> None:
        """The second time, the library's context has met the dictionary before."""
        for bits, _ in itertools.product((b"\x00\x04", b"\x02"), range(2)):
            payload = b"\x09.\x01\x54\x01\x02\x0c" + bits
            frame, dictionary = zstd_frame(17, Block(COMPRESSED, len(payload), payload)), TEXT + bits
            self.check("zstd", frame, dictionary, random.Random(SEED))
            self.expect("zstd", zstd_frame(17, match_block(1)) + frame, Status.CORRUPT, dictionary)

    def test_deflate_codes_that_only_the_faster_libraries_take(self) -> None:
        complete = {97: 1, 256: 2, 257: 2}
        fixed = [(3, 3), code("10010001"), code("10010001")]
        for name, data, status in (
                ("complete", dynamic_block(complete, [1, 1], "0" "110" "10"), Status.OK),
                ("one distance", dynamic_block(complete, [1], "0" "110" "10"), Status.OK),
                ("no distances", dynamic_block(complete, [0], "0" "10"), Status.OK),
                ("only an end", dynamic_block({256: 1}, [0], "0"), Status.OK),
                ("the missing distance", dynamic_block(complete, [1], "00" "111" "10" + "0" * 200), Status.CORRUPT),
                ("incomplete literals", dynamic_block({97: 1, 256: 2}, [1, 1], "0" "10"), Status.CORRUPT),
                ("incomplete distances", dynamic_block(complete, [2, 2], "0" "10"), Status.CORRUPT),
                ("287 literals", dynamic_block(complete, [1, 1], "0" "10", 287), Status.CORRUPT),
                ("31 distances", dynamic_block(complete, [1, 1, *[0] * 29], "0" "10"), Status.CORRUPT),
                ("symbol 286", deflate_bits(*fixed, code("11000110"), (0, 12)), Status.CORRUPT),
                ("distance 30", deflate_bits(*fixed, code("0000001"), code("11110"), (0, 300)), Status.CORRUPT),
                ("too far", deflate_bits(*fixed, code("0000001"), code("00010"), (0, 300)), Status.OFFSET)):
            with self.subTest(name):
                self.assertEqual(by_inflate(data, b"")[0], status)
                self.outputs_of("deflate", data, b"", random.Random(SEED))

    def test_deflate_cut_at_every_byte(self) -> None:
        chooser = random.Random(SEED)
        data = flushed_often(bytes(chooser.choices(b"aaaaaaaabbbc", k=900)), 300)
        for size in range(1, len(data)):
            self.outputs_of("deflate", data[:size], b"", chooser)
        self.assertEqual(self.cpu.stream(cut(data, 1), 1, self.cpu.options("deflate"))[:2], by_inflate(data, b""))

    def test_lz4_offset_of_zero(self) -> None:
        for literals, length, tail in itertools.product((1, 4, 14), (0, 4, 14), (6, 14)):
            block = bytes([literals << 4 | length]) + TEXT[:literals] + b"\0\0" + bytes([tail << 4]) + TEXT[:tail]
            self.cpu.output[:ROOM] = b"\xaa" * ROOM
            self.check("lz4-block", block, b"", random.Random(SEED))


@needs_current_libraries
class VerdictsWithCurrentLibraries(Verdicts):
    environment = CURRENT_LIBRARIES


if __name__ == "__main__":
    unittest.main()
