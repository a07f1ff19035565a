#!/usr/bin/env python3
"""What may lie around Deflate streams, on both engines: zeros between gzip members, further zlib streams, and zip."""

import gzip
import itertools
import random
import struct
import unittest
import zipfile

from container_support import SHORT, TEXT, ContainerTest, changed, flipped
from containers import zipped
from cpu_support import bgzf_member, skippable
from specimens import by_zlib
from wire import KIB, MIB, NO_CHECK, OPENCL, Status, compress

MEMBER, ZLIB = gzip.compress(SHORT[:20]), by_zlib(SHORT[:20])
ZIP_KINDS = [{"method": method, "descriptor": descriptor, "zip64": zip64} for method, descriptor, zip64 in
             itertools.product((zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED), (False, True), (False, True))]


class OnTheCpu(ContainerTest):
    def test_zeros_between_gzip_members_are_skipped(self) -> None:
        for zeros in (1, 3, 509, MIB + 5):
            self.check("auto", (MEMBER + bytes(zeros)) * 2 + MEMBER, SHORT[:20] * 3, frames=3)
        self.check("auto", (bgzf_member(TEXT[:60 * KIB]) + bytes(2)) * 6, TEXT[:60 * KIB] * 6, frames=6)

    def test_zeros_belong_to_anything_else_that_follows_them(self) -> None:
        for rest in (b"\x1f", b"\x1f\x9d and so on", b"\x8b"):
            self.check_ends_before("auto", MEMBER + bytes(2) + MEMBER, SHORT[:20] * 2, bytes(3) + rest)
        self.check_fails("auto", MEMBER + bytes(2) + MEMBER[:2], Status.TRUNCATED)

    def test_joined_zlib_streams_decode_whole(self) -> None:
        self.check("zlib", ZLIB + by_zlib(b"") + by_zlib(SHORT, wbits=9), SHORT[:20] + SHORT, frames=3)
        self.check("zlib", by_zlib(TEXT[:300 * KIB]) + ZLIB * 40, TEXT[:300 * KIB] + SHORT[:20] * 40, frames=41)
        self.check("zlib", ZLIB + by_zlib(SHORT, zdict=TEXT[:99]) + ZLIB, SHORT[:20] + SHORT + SHORT[:20],
                   dictionary=TEXT[:99])

    def test_a_later_zlib_stream_is_checked_like_the_first(self) -> None:
        self.check_fails("zlib", ZLIB + flipped(ZLIB, -1) + ZLIB, Status.CHECKSUM)
        self.check_fails("zlib", ZLIB + ZLIB[:1], Status.TRUNCATED)
        for rest in (b"\n", b"xy is no header", MEMBER):
            self.check_ends_before("zlib", ZLIB * 2, SHORT[:20] * 2, rest)

    def test_a_zip_of_one_member(self) -> None:
        for kind, content in itertools.product(ZIP_KINDS, (b"", SHORT[:20])):
            with self.subTest(size=len(content), **kind):
                self.check("auto", zipped(content, **kind), content, frames=1)

    def test_a_long_member_that_holds_other_archives(self) -> None:
        content = TEXT[:MIB] + zipped(SHORT, SHORT, descriptor=True) + random.Random(1).randbytes(200 * KIB)
        for kind in ZIP_KINDS[::2]:
            with self.subTest(**kind):
                self.check("zip", zipped(content, comment=bytes(999), **kind), content, room=300 * KIB)

    def test_what_other_writers_of_zip_do(self) -> None:
        for zip64 in (False, True):
            self.check("auto", zipped(b"no signature", descriptor=True, zip64=zip64).replace(b"PK\7\x08", b""),
                       b"no signature")
        plain = zipped(b"wide")
        wide_end = struct.pack("<4sQ44x4s16x", b"PK\6\6", 44, b"PK\6\7")
        self.check("auto", plain[:-22] + wide_end + plain[-22:] + bytes(3000), b"wide")
        self.check_ends_before("auto", plain, b"wide", MEMBER)

    def test_a_zip_s_crc_and_size_are_checked(self) -> None:
        for kind in ZIP_KINDS[::2]:
            data = zipped(SHORT[:20], **kind)
            crc = data.index(b"PK\7\x08") + 4 if kind["descriptor"] else 14
            with self.subTest(**kind):
                self.check_fails("auto", flipped(data, crc), Status.CHECKSUM)
                self.check_fails("auto", flipped(data, crc + 8), Status.CONTENT_SIZE)
                options = self.session.options("auto", flags=NO_CHECK)
                self.assertEqual(self.session.items([flipped(data, crc)], KIB, options)[0][1], SHORT[:20])
                results = self.session.items([data[:size] for size in range(1, len(data))], KIB, options)
                self.assertEqual({Status(result.status) for result, _ in results}, {Status.TRUNCATED})

    def test_other_archives_are_refused_with_the_cause(self) -> None:
        for kind in ZIP_KINDS:
            self.check_fails("auto", zipped(b"one", b"two", **kind), Status.MEMBERS)
        self.check_fails("auto", changed(zipped(b"secret"), 6, b"\1"), Status.ENCRYPTED)
        self.check_fails("auto", zipped(b"other", method=zipfile.ZIP_BZIP2), Status.METHOD)

    def test_other_input_may_begin_like_a_zip(self) -> None:
        self.check("auto", b"P" + skippable(ord("K"))[1:] + compress(b"content"), b"content")
        self.check_fails("auto", b"PKCS is plain text", Status.UNKNOWN_FORMAT)


class OnTheDevice(OnTheCpu):
    engine, daemon_arguments = OPENCL, ()


if __name__ == "__main__":
    unittest.main()
