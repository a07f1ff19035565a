#!/usr/bin/env python3
"""Checkpoints over the raw protocol: those that a large feed lists, and streams that start at them on either engine."""

import itertools
import random
import struct
import unittest
import zlib
from typing import NamedTuple

from harness import Daemon
from long_members import MIB, TEXT, deflate, gzip_files
from wire import CPU, END, FINISHED, OPENCL, QUEUED, Client, Progress, Status, Type, by_id, hello, params, span

INPUT, OUTPUT = 1, 2
CHECKPOINTS, FEATURE = 16, 32
GZIP, ZLIB, DEFLATE = 7, 8, 9
STORED, FIXED, DYNAMIC = 1, 2, 3
HISTORY = 32768
ROOM = 64 * MIB
LAYOUT = struct.Struct("<4QI2BH2B3H320s")


class Checkpoint(NamedTuple):
    input: int = 0
    output: int = 0
    frames: int = 0
    member_size: int = 0
    checksum: int = 0
    format: int = GZIP
    bit: int = 0
    reserved: int = 0
    kind: int = 0
    is_last: int = 0
    stored_left: int = 0
    literal_codes: int = 0
    distance_codes: int = 0
    code_lengths: bytes = b""

    def with_history(self, text: bytes = TEXT) -> bytes:
        return LAYOUT.pack(*self) + text[self.output - min(self.member_size, HISTORY):self.output]


class Checkpoints(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.daemon = cls.enterClassContext(Daemon())
        cls.client = cls.enterClassContext(Client(cls.daemon.socket))
        cls.client.socket.settimeout(600)  # for the kernels to be built
        cls.input, cls.room = cls.client.share(INPUT, 2 * len(TEXT)), cls.client.share(OUTPUT, ROOM)

    def decode(self, data: bytes, engine: int, form: int = 0, start: bytes = b"",
               flags: int = END) -> tuple[bytes, Progress, list[Checkpoint]]:
        """In one feed."""
        self.input[:len(data)] = data
        self.assertEqual(self.client.call(Type.OPEN, by_id(1) + params(form, engine) + start).status, Status.OK)
        reply = self.client.call(Type.FEED, by_id(1, QUEUED | CHECKPOINTS | flags) + span(INPUT, 0, len(data))
                                 + span(OUTPUT, 0, ROOM))
        self.client.call(Type.CLOSE, by_id(1))
        progress = reply._replace(body=reply.body[:72]).progress
        listed = list(map(Checkpoint._make, LAYOUT.iter_unpack(reply.body[80:])))
        self.assertEqual(struct.unpack_from("<II", reply.body, 72), (len(listed), LAYOUT.size))
        return self.room[:progress.produced], progress, listed

    def test_a_large_feed_lists_many_and_either_engine_goes_on_from_each(self) -> None:
        files = [(name, data, 0) for name, data in gzip_files().items()]
        files += [("zlib", deflate(TEXT, wbits=15), ZLIB), ("raw", deflate(TEXT, wbits=-15), DEFLATE)]
        for (name, data, form), maker in itertools.product(files, (CPU, OPENCL)):
            with self.subTest(name, maker=maker):
                _, whole, listed = self.decode(data, maker, form)
                self.assertEqual((whole.status, whole.produced), (Status.OK, len(TEXT)))
                offsets = [0, *(each.output for each in listed), len(TEXT)]
                self.assertLess(max(after - before for before, after in itertools.pairwise(offsets)), 1.5 * MIB)
                for each in listed:
                    output, progress, _ = self.decode(data[each.input:][:100_000], CPU, 0, each.with_history(), 0)
                    self.assertTrue(progress.status == Status.OK and output and TEXT.startswith(output, each.output))
                for each, engine in itertools.product((listed[0 if maker == CPU else -2], listed[-1]), (CPU, OPENCL)):
                    output, rest, _ = self.decode(data[each.input:], engine, form, each.with_history())
                    self.assertEqual((rest.status, rest.flags & FINISHED, rest.engine, each.frames + rest.frames),
                                     (Status.OK, FINISHED, engine, whole.frames))
                    self.assertTrue(output == TEXT[each.output:])

    def test_the_trailer_is_held_against_the_whole_member(self) -> None:
        for wbits, form in ((31, GZIP), (15, ZLIB)):
            data = deflate(TEXT[:2 * MIB], wbits=wbits)
            last = self.decode(data, CPU, form)[2][-1]
            cases = [(last._replace(checksum=last.checksum ^ 1), data, Status.CHECKSUM),
                     (last._replace(member_size=last.member_size + 1), data,
                      Status.CONTENT_SIZE if form == GZIP else Status.OK),
                     (last._replace(member_size=last.member_size + (1 << 32)), data, Status.OK),
                     (last, data[:-1], Status.TRUNCATED), (last, b"", Status.TRUNCATED)]
            for (start, given, status), engine in itertools.product(cases, (CPU, OPENCL)):
                progress = self.decode(given[start.input:], engine, 0, start.with_history())[1]
                self.assertEqual(progress.status, status, (form, engine, start[:5]))

    def test_matches_reach_the_history_and_no_further(self) -> None:
        before = TEXT[:1000]
        body = deflate(before, wbits=-15, zdict=before)
        first = body + struct.pack("<II", zlib.crc32(before * 2), 2000)
        second = deflate(b"")[:10] + first
        whole = Checkpoint(output=1000, member_size=1000, checksum=zlib.crc32(before))
        for engine in (CPU, OPENCL):
            output, progress, _ = self.decode(first + deflate(b"..") + second, engine, 0, whole.with_history())
            self.assertEqual((output[:1002], progress.frames, progress.status), (before + b"..", 2, Status.OFFSET))
            short = whole._replace(member_size=990).with_history()
            self.assertEqual(self.decode(first, engine, 0, short)[1].status, Status.OFFSET)

    def test_stored_bytes_that_look_like_members_are_not_taken_for_them(self) -> None:
        body = deflate(TEXT[:60_000], wbits=-15)
        member = (struct.pack("<4BI2BH2sHH", 31, 139, 8, 4, 0, 0, 255, 6, b"BC", 2, len(body) + 25) + body
                  + struct.pack("<II", zlib.crc32(TEXT[:60_000]), 60_000))
        start = Checkpoint(kind=STORED, is_last=1, stored_left=len(member)).with_history()
        for engine in (CPU, OPENCL):
            output, progress, _ = self.decode(member * 40, engine, 0, start)
            self.assertEqual((output == member, progress.status), (True, Status.CHECKSUM))

    def test_a_forged_one_is_refused_or_gives_both_engines_the_same_bytes(self) -> None:
        chooser, taken = random.Random(1), 0
        for name, data in gzip_files().items():
            real = self.decode(data, CPU)[2][0]
            for _ in range(25):
                lengths = bytearray(real.code_lengths)
                first, second = (chooser.randrange(real.literal_codes or 1) for _ in range(2))
                lengths[first], lengths[second] = lengths[second], lengths[first]
                field, limit = chooser.choice([("bit", 9), ("kind", 5), ("is_last", 3), ("stored_left", 65536),
                                               ("literal_codes", 400), ("distance_codes", 40), ("member_size", 40000)])
                forged = real._replace(code_lengths=bytes(lengths), **{field: chooser.randrange(limit)})
                status = self.client.call(Type.OPEN, by_id(1) + params() + forged.with_history()).status
                self.assertIn(status, (Status.OK, Status.INVALID))
                if status == Status.OK:
                    self.client.call(Type.CLOSE, by_id(1))
                    by_cpu, by_device = (self.decode(data[real.input:][:5000], engine, 0, forged.with_history())[0]
                                         for engine in (CPU, OPENCL))
                    self.assertTrue(by_cpu == by_device, (name, forged[:13], len(by_cpu), len(by_device)))
                    taken += 1
        self.assertGreater(taken, 40)

    def test_refusals(self) -> None:
        sound = next(each for each in self.decode(deflate(TEXT[:4 * MIB]), CPU)[2] if each.kind == DYNAMIC)
        lengths = sound.code_lengths
        for changes in ({"format": 1}, {"format": 19}, {"bit": 8}, {"kind": 4}, {"kind": 0}, {"kind": FIXED},
                        {"is_last": 2}, {"stored_left": 1}, {"literal_codes": 65535}, {"distance_codes": 0},
                        {"code_lengths": bytes([lengths[0] + 16]) + lengths[1:]}, {"code_lengths": b"\1" * 320}):
            reply = self.client.call(Type.OPEN, by_id(1) + params() + sound._replace(**changes).with_history())
            self.assertEqual(reply.status, Status.INVALID, changes)
        for rest, status in ((params(ZLIB) + sound.with_history(), Status.INVALID),
                             (params() + Checkpoint(kind=STORED).with_history(), Status.INVALID),
                             (params() + Checkpoint(kind=STORED, stored_left=1, bit=1).with_history(), Status.INVALID),
                             (params() + sound._replace(reserved=1).with_history(), Status.UNSUPPORTED),
                             (params() + sound.with_history()[:-1], Status.PROTOCOL),
                             (params() + sound.with_history() + b".", Status.PROTOCOL),
                             (params() + b".", Status.PROTOCOL)):
            self.assertEqual(self.client.call(Type.OPEN, by_id(1) + rest).status, status)
        with Client(self.daemon.socket, greet=False) as client:
            self.assertEqual(struct.unpack_from("<Q", client.call(Type.HELLO, hello(1, FEATURE)).body, 8), (FEATURE,))
            client.call(Type.OPEN, by_id(1) + params())
            self.assertEqual(client.call(Type.FEED, by_id(1, CHECKPOINTS) + span(0, 0, 0) * 2).status, Status.INVALID)


if __name__ == "__main__":
    unittest.main()
