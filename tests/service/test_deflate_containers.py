#!/usr/bin/env python3
"""What may lie around Deflate streams, on both engines: zeros between gzip members, and further zlib streams."""

import gzip
import unittest

from container_support import SHORT, TEXT, ContainerTest, flipped
from cpu_support import bgzf_member
from specimens import by_zlib
from wire import KIB, MIB, OPENCL, Status

MEMBER, ZLIB = gzip.compress(SHORT[:20]), by_zlib(SHORT[:20])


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


class OnTheDevice(OnTheCpu):
    engine, daemon_arguments = OPENCL, ()


if __name__ == "__main__":
    unittest.main()
