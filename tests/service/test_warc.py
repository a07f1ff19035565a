#!/usr/bin/env python3
"""A .warc.zst carries its own dictionary: on both engines, and for a reader that seeks or goes on after a loss."""

import functools
import gzip
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

from cli_support import SharedDaemonTest
from container_support import TEXT, ContainerTest, flipped
from cpu_support import cut
from specimens import by_arrow
from wire import KIB, OPENCL, Status, compress

RECORDS = cut(TEXT[:960 * KIB], 40 * KIB)
CONTENT = b"".join(RECORDS)


@functools.cache
def trained(number: int) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "samples").write_bytes(TEXT[number * 200 * KIB:][:200 * KIB])
        subprocess.run(["zstd", "-q", "--train", "-B1000", "--maxdict=3000", f"--dictID={number}", "samples"],
                       cwd=folder, check=True)
        return Path(folder, "dictionary").read_bytes()


def frames(number: int, records: list[bytes], *options: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "dictionary").write_bytes(trained(number))
        names = [Path(folder, str(index)) for index in range(len(records))]
        for name, record in zip(names, records, strict=True):
            name.write_bytes(record)
        return subprocess.check_output(["zstd", "-qc", "-D", "dictionary", *options, *names], cwd=folder)


def carrying(payload: bytes) -> bytes:
    return struct.pack("<II", 0x184D2A5D, len(payload)) + payload


def warc(number: int, records: list[bytes], *options: str) -> bytes:
    """An even number's dictionary is compressed."""
    return carrying(trained(number) if number % 2 else compress(trained(number))) + frames(number, records, *options)


class OnTheCpu(ContainerTest):
    def test_the_dictionary_may_be_compressed(self) -> None:
        for number, name in ((1, "auto"), (2, "auto"), (2, "zstd")):
            self.check(name, warc(number, RECORDS), CONTENT, frames=len(RECORDS), room=300 * KIB)
        self.check("auto", warc(1, RECORDS[:2], "--no-dictID"), CONTENT[:80 * KIB])
        self.check("auto", warc(1, [CONTENT]), CONTENT, room=300 * KIB)

    def test_joined_files_each_have_their_own(self) -> None:
        data = compress(b"start") + warc(1, RECORDS[:8]) + warc(2, RECORDS[8:16]) + warc(1, RECORDS[16:])
        self.check("auto", data + compress(b"end"), b"start" + CONTENT + b"end")

    def test_a_frame_s_id_chooses_between_it_and_a_given_one(self) -> None:
        data = warc(1, RECORDS[:1]) + frames(2, RECORDS[1:2]) + frames(2, RECORDS[2:3], "--no-dictID")
        self.check("auto", data, CONTENT[:120 * KIB], dictionary=trained(2))
        self.check_fails("auto", data, Status.DICTIONARY_WRONG)

    def test_it_does_not_outlast_its_input(self) -> None:
        self.check("auto", warc(1, RECORDS[:1]), RECORDS[0])
        self.check_fails("auto", frames(1, RECORDS[:1]), Status.DICTIONARY_NEEDED)

    def test_other_content_is_skipped(self) -> None:
        for payload in (b"", b"a note", compress(b"a note")):
            for frame in (compress(b"content"), by_arrow("lz4", b"content")):
                self.check("auto", carrying(payload) + frame, b"content")

    def test_damage(self) -> None:
        records = frames(1, RECORDS[:1])
        self.check_fails("auto", carrying(flipped(compress(trained(1)), -1)) + records, Status.DICTIONARY_CORRUPT)
        self.check_fails("auto", carrying(trained(1)[:20]) + records, Status.DICTIONARY_CORRUPT)
        self.check_fails("auto", carrying(trained(1))[:-1], Status.TRUNCATED)
        self.check_fails("auto", carrying(compress(trained(1) + bytes(33 << 20))) + records, Status.DICTIONARY_NEEDED)


class OnTheDevice(OnTheCpu):
    engine, daemon_arguments = OPENCL, ("--batch-size=256K",)


class Reading(SharedDaemonTest):
    def tail(self, data: bytes, offset: int) -> tuple[bytes, int]:
        """What follows the offset, and how many frames were decoded for it."""
        self.write("a.warc.zst", data)
        before = self.daemon.status()["frames"]["cpu"]
        output = self.assert_quiet(self.thaw("-c", f"--offset={offset}", "a.warc.zst"))
        return output, self.daemon.status()["frames"]["cpu"] - before

    def test_a_seek_decodes_only_the_dictionary_and_what_it_needs(self) -> None:
        for number in (1, 2):
            self.assertEqual(self.tail(warc(number, RECORDS), len(CONTENT) - 9), (CONTENT[-9:], number))

    def test_a_seek_into_a_joined_file(self) -> None:
        for first in (warc(1, RECORDS[:8]), compress(CONTENT[:320 * KIB], f"--stream-size={320 * KIB}")):
            self.assertEqual(self.tail(first + warc(2, RECORDS[8:]), len(CONTENT) - 9)[0], CONTENT[-9:])

    def test_a_dictionary_that_is_nowhere_is_asked_for_once(self) -> None:
        self.write("a.zst", gzip.compress(b"a") + frames(1, RECORDS[:1]))
        self.assert_fails(self.thaw("-t", "a.zst"), r"needs a dictionary \(id 1\).*; name it with -D$")
        self.write("other", trained(2))
        self.assert_fails(self.thaw("-t", "-D", "other", "a.zst"), r"needs another dictionary \(id 1\)[^;]*$")


if __name__ == "__main__":
    unittest.main()
