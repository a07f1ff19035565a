#!/usr/bin/env python3
"""Seeks in thaw.open, and thaw --offset, give the right bytes and decode little else."""

import gzip
import io
import itertools
import os
import random
import struct
import unittest
import zlib

from cli_support import compress, sample
from python_support import ClientTest, thaw, zstd

PIECE = 60_000
TEXT = b"".join(b"%07d" % number + piece for number, piece in enumerate([sample(PIECE - 7)] * 400))
PIECES = [TEXT[at:at + PIECE] for at in range(0, len(TEXT), PIECE)]


def bgzf_member(content):
    body = zlib.compress(content, 1, wbits=-15)
    header = struct.pack("<4BI2BH2sHH", 31, 139, 8, 4, 0, 0, 255, 6, b"BC", 2, len(body) + 25)
    return header + body + struct.pack("<II", zlib.crc32(content), len(content))


def gzi(members):
    places = zip(itertools.accumulate(map(len, members[:-1])), itertools.count(PIECE, PIECE))
    return struct.pack("<Q", len(members) - 1) + b"".join(struct.pack("<QQ", *place) for place in places)


def seek_table(frames, size, checksums):
    entries = b"".join(struct.pack("<II", len(frame), size) + bytes(4 * checksums) for frame in frames)
    return struct.pack("<II", 0x184D2A5E, len(entries) + 9) + entries + struct.pack("<IBI", len(frames),
                                                                                    checksums << 7, 0x8F92EAB1)


MEMBERS = list(map(bgzf_member, PIECES))
BGZF = b"".join(MEMBERS) + bgzf_member(b"")
SIZED = b"".join(zstd(piece) + struct.pack("<II", 0x184D2A50, 1) + b"." for piece in PIECES)
UNSIZED = [compress(TEXT[at:at + 10 * PIECE], "-1") for at in range(0, len(TEXT), 10 * PIECE)]


class Counted(io.BytesIO):
    bytes_read = 0

    def read(self, size):
        data = super().read(size)
        self.bytes_read += len(data)
        return data


class Seeking(ClientTest):
    def frames(self):
        return self.daemon.status()["frames"]["cpu"]

    def seek_about(self, source):
        """Returns how many frames that has decoded."""
        before, generator = self.frames(), random.Random(1)
        with thaw.open(source) as file:
            for offset in [len(TEXT) - 5, 0, PIECE * 300, *(generator.randrange(len(TEXT)) for _ in range(7))]:
                self.assertEqual((file.seek(offset), file.read(1000)), (offset, TEXT[offset:offset + 1000]))
            self.assertEqual(file.seek(0, io.SEEK_END), len(TEXT))
        return self.frames() - before

    def test_headers_that_state_sizes_are_enough(self):
        for data in (BGZF, SIZED):
            self.assertLess(self.seek_about(self.write("a", data)), 100)
            self.assertLess(self.seek_about(io.BytesIO(data)), 100)

    def test_a_seek_table_serves_frames_that_do_not(self):
        for checksums in (False, True):
            data = b"".join(UNSIZED) + seek_table(UNSIZED, 10 * PIECE, checksums)
            self.assertLess(self.seek_about(self.write("a", data)), 15)

    def test_the_table_of_the_last_of_two_joined_files_is_not_believed(self):
        self.seek_about(self.write("a", b"".join(UNSIZED) + seek_table(UNSIZED[10:], 10 * PIECE, False)))

    def test_a_gzi_spares_the_headers(self):
        spoilt = self.write("a.gz", bytes(10) + BGZF[10:])
        self.write("a.gz.gzi", gzi(MEMBERS))
        with thaw.open(spoilt) as file:
            self.assertEqual((file.seek(20_000_000), file.read(10)), (20_000_000, TEXT[20_000_000:][:10]))

    def test_a_gzi_of_another_file_is_not_believed(self):
        path = self.write("a.gz", BGZF)
        for index in (gzi(MEMBERS[:100] + [b"shifted"] + MEMBERS[100:-9]), gzi(MEMBERS)[:-3], b"\xff" * 24, b""):
            self.write("a.gz.gzi", index)
            self.seek_about(path)
        os.utime(self.write("a.gz.gzi", gzi([MEMBERS[0] + MEMBERS[1], *MEMBERS[2:]])), (0, 0))
        self.seek_about(path)

    def test_frames_that_were_decoded_are_remembered(self):
        source = Counted(b"".join(UNSIZED))
        with thaw.open(source) as file:
            file.seek(len(TEXT))
            source.bytes_read = 0
            self.assertEqual((file.seek(22_000_000), file.read(10)), (22_000_000, TEXT[22_000_000:][:10]))
            self.assertLess(source.bytes_read, len(source.getvalue()) // 3)

    def test_the_command_decodes_a_part(self):
        for data, most_frames in ((BGZF, 20), (SIZED, 20), (gzip.compress(TEXT, 1), 0)):
            self.write("a.gz", data)
            before = self.frames()
            self.assertEqual(self.assert_quiet(self.thaw("--rm", "--offset", "20M", "--length", "70000", "a.gz")),
                             TEXT[20 << 20:][:70000])
            self.assertLessEqual(self.frames() - before, most_frames)
            self.assert_same(self.assert_quiet(self.thaw("--offset", "22M", input=data)), TEXT[22 << 20:])
            for part in (("--offset", "1G"), ("--length", "0")):
                self.assertEqual(self.assert_quiet(self.thaw(*part, "a.gz")), b"")
            self.assertEqual(self.listing(), ["a.gz"])

    def test_bgzf_without_its_end_marker_gets_a_warning(self):
        cut = self.write("cut.gz", b"".join(MEMBERS[:3]))
        self.write("whole.gz", MEMBERS[0] + bgzf_member(b""))
        for result in (self.thaw("-t", "whole.gz", "cut.gz"), self.thaw("-t", input=cut.read_bytes())):
            self.assertRegex(result.stderr, rb"^thaw: (cut.gz|standard input): BGZF's end marker is missing.*\n$")
            self.assertEqual(result.returncode, 0)
        for read in (thaw.read, lambda path: thaw.open(path).read(), lambda path: b"".join(thaw.open(path))):
            with self.assertWarnsRegex(UserWarning, "cut.gz: BGZF's end marker"):
                self.assertEqual(read(cut), TEXT[:3 * PIECE])


if __name__ == "__main__":
    unittest.main()
