#!/usr/bin/env python3
"""On the CPU engine: where queued feeds say that frames end and faults lie, and that threads change no result."""

import gzip
import itertools
import random
import struct
import subprocess
import tempfile
import threading
import unittest
from collections.abc import Iterator

from containers import hadoop_frame, lz4_java, snappy_java
from cpu_support import SNAPPY_IDENTIFIER, Outcome, Session, bgzf_member, cut, skippable, snappy_chunk
from harness import Daemon
from specimens import by_zlib
from wire import (CPU, KIB, MIB, NO_CHECK, Client, ServerTest, Status, Type, cancel, compress, decode, params, sample,
                  span)

TEXT = sample(3 * MIB)
SHORT = TEXT[:3000]


def by_lz4(content: bytes, *options: str) -> bytes:
    return subprocess.check_output(["lz4", "-qc", *options], input=content)


def snappy(content: bytes) -> bytes:
    return SNAPPY_IDENTIFIER + b"".join(map(snappy_chunk, cut(content, 64 * KIB)))


def changed(data: bytes, at: int, new: bytes) -> bytes:
    return data[:at] + new + data[at + len(new):]


def flipped(data: bytes, at: int) -> bytes:
    return changed(data, at, bytes([data[at] ^ 1]))


class Positions(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.session = Session(cls.enterClassContext(Client(cls.enterClassContext(Daemon("--device=none")).socket)))

    def outcomes(self, name: str, data: bytes, place: int) -> Iterator[Outcome]:
        """In one feed, and cut at every byte around the place, with ample room and with little."""
        cuts = [[data[:at], data[at:]] for at in range(max(place - 9, 1), min(place + 9, len(data)))]
        bytewise = [data[:place - 5], *cut(data[place - 5:place + 20], 1), data[place + 20:]]
        for pieces, room in itertools.product(([data], bytewise, *cuts), (MIB, 7001)):
            yield self.session.stream(filter(None, pieces), room, self.session.options(name))

    def test_trailing_data_begins_at_the_last_boundary(self) -> None:
        zstd, lz4, member = compress(SHORT), by_lz4(SHORT), gzip.compress(SHORT)
        for name, frames, count in (("zstd", zstd * 2, 2), ("zstd", zstd + skippable(0) + skippable(20), 1),
                                    ("lz4", lz4 * 2, 2), ("lz4", lz4 + skippable(20), 1),
                                    ("lz4", by_lz4(SHORT, "-l"), 1), ("snappy-framed", snappy(SHORT) * 2, 2),
                                    ("snappy-framed", snappy(SHORT) + b"\xfe\x03\0\0abc", 1), ("gzip", member * 2, 2),
                                    ("gzip", member + bytes(15), 1), ("zlib", by_zlib(SHORT), 1),
                                    ("deflate", by_zlib(SHORT, wbits=-15), 1)):
            others = [b"plain text that is no frame", b"\x28\xb5 a start of zstd's", b"\x1f a start of gzip's",
                      b"\x04\x22\x4d a start of LZ4's", lz4 if name == "zstd" else zstd]
            end = (len(frames.removesuffix(bytes(15))), len(SHORT) * count)
            expected = Outcome(Status.TRAILING_DATA, SHORT * count, count, end, len(frames))
            for other in others:
                for outcome in self.outcomes(name, frames + other, len(frames)):
                    self.assertEqual(outcome, expected, (name, other[:9]))

    def expect_fault(self, name: str, first: bytes, second: bytes, at: int, status: int, output: bytes) -> None:
        """The second frame has a fault in the part that begins at this offset in it."""
        for outcome in self.outcomes(name, first + second, len(first) + at):
            self.assertEqual(outcome._replace(output=b""),
                             Outcome(status, b"", 1, (len(first), len(SHORT)), len(first) + at))
            self.assertTrue(outcome.output == SHORT + output)

    def test_faults_in_zstd(self) -> None:
        content = TEXT[:200 * KIB]
        first, frame = compress(SHORT), compress(content)
        block, end = 9 + 3 + (int.from_bytes(frame[9:12], "little") >> 3), len(frame)
        for second, at, status, size in ((changed(frame, 4, b"\x08"), 0, Status.FRAME_HEADER, 0),
                                         (changed(frame, block, b"\x07"), block, Status.BLOCK, 128 * KIB),
                                         (changed(frame, end - 5, b"\0"), block, Status.CORRUPT, 128 * KIB),
                                         (frame[:-30], block, Status.TRUNCATED, 128 * KIB),
                                         (flipped(frame, end - 1), end - 4, Status.CHECKSUM, len(content))):
            with self.subTest(Status(status).name):
                self.expect_fault("zstd", first, second, at, status, content[:size])

    def test_faults_in_lz4(self) -> None:
        content = TEXT[:100 * KIB]
        first, frame = by_lz4(SHORT), by_lz4(content, "-B4", "-BX")
        block, end = 7 + 8 + struct.unpack_from("<I", frame, 7)[0], len(frame)
        for second, at, status, size in ((flipped(frame, 6), 0, Status.FRAME_HEADER, 0),
                                         (changed(frame, block + 3, b"\x7f"), block, Status.BLOCK, 64 * KIB),
                                         (flipped(frame, block + 50), block, Status.CHECKSUM, 64 * KIB),
                                         (frame[:-30], block, Status.TRUNCATED, 64 * KIB),
                                         (flipped(frame, end - 1), end - 4, Status.CHECKSUM, len(content))):
            with self.subTest(Status(status).name):
                self.expect_fault("lz4", first, second, at, status, content[:size])

    def test_faults_in_snappy(self) -> None:
        frame, chunk = snappy(TEXT[:100 * KIB]), len(snappy(TEXT[:64 * KIB]))
        for second, status in ((flipped(frame, chunk + 4), Status.CHECKSUM), (frame[:-30], Status.TRUNCATED)):
            self.expect_fault("snappy-framed", snappy(SHORT), second, chunk, status, TEXT[:64 * KIB])

    def test_faults_in_gzip(self) -> None:
        content = TEXT[:100 * KIB]
        first, member = gzip.compress(SHORT), gzip.compress(content, 0)
        size = struct.unpack_from("<H", member, 11)[0]
        block, trailer = 10 + 5 + size, len(member) - 8
        for second, at, status, good in ((changed(member, 2, b"\x07"), 0, Status.FRAME_HEADER, 0),
                                         (changed(member, block, b"\x07"), block, Status.CORRUPT, size),
                                         (member[:block + 105], block, Status.TRUNCATED, size + 100),
                                         (flipped(member, trailer), trailer, Status.CHECKSUM, 100 * KIB)):
            with self.subTest(Status(status).name):
                self.expect_fault("gzip", first, second, at, status, content[:good])


def divisible_inputs() -> list[tuple[str, bytes]]:
    frames = [compress(part) for part in cut(TEXT, 100 * KIB)]
    unsized = [compress(part, "--no-content-size", "--no-check") for part in cut(TEXT, 150 * KIB)]
    short_blocks = b"".join(by_lz4(part, "-B4", "--no-frame-crc")[7:-4] for part in cut(TEXT, 100 * KIB))
    return [("zstd", b"".join(frames)), ("zstd", skippable(5).join(unsized)),
            ("gzip", b"".join(map(bgzf_member, [*cut(TEXT, 65280), b""]))),
            ("lz4", by_lz4(TEXT, "-B4")), ("lz4", by_lz4(TEXT, "-B5", "-BX") + skippable(3)),
            ("lz4", by_lz4(TEXT, "-B4", "--no-frame-crc")[:7] + short_blocks + bytes(4)),
            ("snappy-framed", snappy(TEXT[:MIB]) + b"\xfe\x03\0\0abc" + snappy(TEXT[MIB:])),
            ("snappy-java", snappy_java(cut(TEXT, 32 * KIB))), ("lz4-java", lz4_java(cut(TEXT, 32 * KIB))),
            ("hadoop-lz4", b"".join(hadoop_frame("lz4", *cut(part, 50 * KIB)) for part in cut(TEXT, 140 * KIB))),
            ("hadoop-lz4", hadoop_frame("lz4", *cut(TEXT, 200 * KIB)) + hadoop_frame("lz4")),
            ("hadoop-snappy", b"".join(hadoop_frame("snappy", *cut(part, 60 * KIB)) for part in cut(TEXT, 1400 * KIB)))]


class Threads(unittest.TestCase):
    """With one thread, nothing is split."""

    @classmethod
    def setUpClass(cls) -> None:
        daemons = [cls.enterClassContext(Daemon("--device=none", f"--cpu-threads={count}")) for count in (1, 5)]
        cls.sessions = [Session(cls.enterClassContext(Client(daemon.socket))) for daemon in daemons]

    def compare(self, name: str, data: bytes, flags: int = 0) -> Outcome:
        for room in (len(TEXT), len(TEXT) - 1, 8 * MIB):
            serial, parallel = (each.items([data] * 2, room, each.options(name, flags=flags)) for each in self.sessions)
            self.assertTrue(serial == parallel, (name, room, serial[0][0], parallel[0][0]))
        for size, room in ((len(data), 8 * MIB), (len(data), MIB - 7), (500001, 2 * MIB)):
            one, other = (each.stream(cut(data, size), room, each.options(name, flags=flags)) for each in self.sessions)
            self.assertEqual(one._replace(output=b""), other._replace(output=b""), (name, size, room))
            self.assertTrue(one.output == other.output, (name, size, room))
        return other

    def test_intact_input(self) -> None:
        for name, data in divisible_inputs():
            outcome = self.compare(name, data)
            self.assertEqual((outcome.status, outcome.boundary), (Status.OK, (len(data), len(TEXT))))
            self.assertTrue(outcome.output == TEXT)

    def test_damaged_input(self) -> None:
        chooser = random.Random(1)
        for name, data in divisible_inputs():
            mutants = [data[:chooser.randrange(len(data))], data + b"trailing", flipped(data, len(data) - 9)]
            mutants += [changed(data, chooser.randrange(len(data) - 99), chooser.randbytes(99)) for _ in range(3)]
            statuses = {self.compare(name, mutant, chooser.choice((0, NO_CHECK))).status for mutant in mutants}
            self.assertGreater(len(statuses), 2)

    def test_false_sizes_in_bgzf(self) -> None:
        members = [bgzf_member(part) for part in cut(TEXT, 30000)]
        size = len(members[40])

        def with_member(member: bytes, stated: int) -> bytes:
            return b"".join([*members[:40], changed(member, 16, struct.pack("<H", stated - 1)), *members[41:]])

        for stated in (size - 1, size + 1, size + len(members[41])):
            self.assertTrue(self.compare("gzip", with_member(members[40], stated))[:2] == (Status.OK, TEXT))
        padded = members[40] + bytes(8)
        self.assertTrue(self.compare("gzip", with_member(padded, len(padded)))[:2] == (Status.OK, TEXT))

    def test_lz4_blocks_past_the_stated_size(self) -> None:
        with tempfile.NamedTemporaryFile() as file:
            file.truncate(MIB)
            header = subprocess.check_output(["lz4", "-qc", "-B4", "--content-size", file.name])[:15]
        outcome = self.compare("lz4", header + by_lz4(TEXT, "-B4")[7:])
        self.assertTrue(outcome[:2] == (Status.CONTENT_SIZE, TEXT[:MIB]))


class Interruptions(ServerTest):
    def setUp(self) -> None:
        self.start("cpu-threads=3")

    def test_tasks_are_cancelled_with_their_request(self) -> None:
        session, data = Session(self.connect()), divisible_inputs()[0][1]
        session.input[:len(data)] = data
        # The items share one output, so one may spoil the bytes that another would sum.
        request = decode([span(1, 0, len(data)) + span(2, 0, len(TEXT)) + params(engine=CPU, flags=NO_CHECK)] * 10000)
        for _ in range(5):
            session.output[:4] = bytes(4)
            tag = session.client.send(Type.DECODE, request)
            while session.output[:4] != TEXT[:4]:
                self.assertTrue(session.client.is_silent(0.001))
            session.client.send(Type.CANCEL, cancel(tag))
            statuses = {result.status for result in session.client.receive().results}
            self.assertEqual(statuses - {Status.OK}, {Status.CANCELLED})
            session.client.receive()
        session.client.send(Type.DECODE, request)  # and it leaves with this one under way

    def test_input_that_is_rewritten_meanwhile(self) -> None:
        session, chooser, over = Session(self.connect()), random.Random(2), threading.Event()
        inputs = [*divisible_inputs(), ("gzip", gzip.compress(TEXT, 1)), ("zstd", compress(TEXT))]

        def rewrite() -> None:
            while not over.wait(0.0002):
                at = chooser.randrange(MIB)
                session.input[at:at + 4 * KIB] = chooser.choice((bytes(4 * KIB), chooser.randbytes(4 * KIB)))

        rewriter = threading.Thread(target=rewrite)
        rewriter.start()
        try:
            statuses = {session.stream([data], 4 * MIB, session.options(name)).status for name, data in inputs * 5}
        finally:
            over.set()
            rewriter.join()
        self.assertTrue(statuses - {Status.OK}, "the rewriting was not noticed")
        self.assertTrue(session.stream([inputs[0][1]], MIB, session.options("zstd")).output == TEXT)


if __name__ == "__main__":
    unittest.main()
