#!/usr/bin/env python3
"""An open file that has passed a place in a long member goes back there for a few MiB of decoding, on both engines."""

import gzip
import io
import os
import random
import re
import unittest
import zipfile
import zlib
from pathlib import Path

from harness import SANITIZED, Daemon, wait_until
from long_members import MIB, TEXT, deflate, gzip_files
from python_support import ClientTest, thaw, zstd

LATE = 5 * MIB


class Trickle(io.BytesIO):
    def read(self, size):
        return super().read(min(size, 1000))


def read_until_fault(file):
    pieces = []
    try:
        while piece := file.read1():
            pieces.append(piece)
    except thaw.DataError as error:
        return b"".join(pieces), error.name
    return b"".join(pieces), None


class Seeks(ClientTest):
    engine = "cpu"

    def open(self, data, **options):
        return self.enterContext(thaw.open(self.write("a", data), engine=self.engine, **options))

    def decoded(self):
        wait_until(lambda: self.daemon.status()["requests_in_flight"] == 0, "the reading ahead to end")
        return self.daemon.status()["bytes"]["out"]

    def cost_of(self, file, offset, expected):
        before = self.decoded()
        self.assertEqual((file.seek(offset), file.read(len(expected))), (offset, expected))
        return self.decoded() - before

    def assert_seeks_cheaply(self, file, text=TEXT):
        self.assertEqual(file.seek(0, io.SEEK_END), len(text))
        generator = random.Random(2)
        offsets = [0, len(text) - MIB // 2, *(generator.randrange(len(text)) for _ in range(4)), 1, len(text) - MIB]
        costs = [self.cost_of(file, offset, text[offset:offset + 1000]) for offset in offsets]
        if "THAW_TEST_DRIVER" in os.environ:  # a short step forward counts as reading on, and a GPU reads far ahead
            costs = [cost for cost, offset, before in zip(costs, offsets, [len(text), *offsets], strict=False)
                     if not 0 < offset - before < MIB]
        self.assertTrue(MIB < sum(costs) and max(costs) < 4 * MIB, costs)
        self.assert_same(file.read(), text[-MIB + 1000:])


class OnTheCpu(Seeks):
    def test_files_of_every_make(self):
        for name, data in gzip_files().items():
            with self.subTest(name):
                self.assert_seeks_cheaply(self.open(data))

    def test_zlib_and_raw_deflate(self):
        self.assert_seeks_cheaply(self.open(deflate(TEXT, wbits=15), format="zlib"))
        self.assert_seeks_cheaply(self.open(deflate(TEXT, wbits=-15), format="deflate"))

    def test_a_dictionary_still_serves_the_member_after_a_checkpoint(self):
        words = TEXT[-30_000:]
        data = deflate(TEXT[:-20_000], wbits=15, zdict=words) + deflate(TEXT[-20_000:], wbits=15, zdict=words)
        self.assert_seeks_cheaply(self.open(data, format="zlib", dictionary=words))

    def test_what_follows_the_member_is_read_too(self):
        data = zstd(TEXT[:100]) + deflate(TEXT[100:-2000]) + bytes(9) + deflate(TEXT[-2000:-1000]) + zstd(TEXT[-1000:])
        self.assert_seeks_cheaply(self.enterContext(thaw.open(io.BytesIO(data), engine=self.engine)))

    def test_a_source_that_gives_little_at_a_time(self):
        source = Trickle(gzip_files()["dynamic blocks"])
        self.assert_seeks_cheaply(self.enterContext(thaw.open(source, engine=self.engine)))

    def test_damage_gives_the_same_bytes_and_fault_after_a_seek(self):
        good, stored = deflate(TEXT[:LATE + MIB]), deflate(TEXT[:LATE + MIB], 0)
        cases = [(good[:-8] + bytes(4) + good[-4:], "CHECKSUM"), (good[:-4] + bytes(4), "CONTENT_SIZE"),
                 (good[:-3], "TRUNCATED"), (good[:-9000], "TRUNCATED"), (good + b"garbage", "TRAILING_DATA"),
                 (good[:-90_000] + b"\xff" * 90_000, ""), (stored[:-9000], "TRUNCATED"),
                 (stored[:-9000] + b"!" + stored[-8999:], "CHECKSUM"), (stored[:900] + b"!" + stored[901:], "CHECKSUM")]
        for number, (data, name) in enumerate(cases):
            with self.subTest(number):
                file = self.open(data)
                output, fault = read_until_fault(file)
                self.assertRegex(fault, name or ".")
                self.assertLess(self.cost_of(file, LATE, TEXT[LATE:LATE + 10]), 4 * MIB)
                rest, again = read_until_fault(file)
                self.assertEqual(again, fault)
                self.assert_same(rest, output[LATE + 10:])


class OnADevice(OnTheCpu):
    engine, daemon_arguments = "opencl", ()


class Limits(Seeks):
    def test_a_huge_file_has_few_checkpoints_but_keeps_the_latest(self):
        def private_memory():
            return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10

        piece = TEXT[:9973] * 100
        encoder = zlib.compressobj(wbits=-15)
        size = 4500 * len(piece)
        file = self.open((encoder.compress(piece) + encoder.flush(zlib.Z_FULL_FLUSH)) * 4500 + encoder.flush(),
                         format="deflate")
        before = private_memory()
        self.assertEqual(file.seek(0, io.SEEK_END), size)
        if not SANITIZED:
            self.assertLess(private_memory() - before, 20 * MIB)
        for offset in range(size - 50 * MIB, size, 7 * MIB):
            self.assertLess(self.cost_of(file, offset, (piece * 2)[offset % len(piece):][:1000]), 4 * MIB)
        for offset in range(size - 99 * MIB, 0, -401 * MIB):
            self.assertLess(self.cost_of(file, offset, (piece * 2)[offset % len(piece):][:1000]), 64 * MIB)

    def test_a_stream_from_a_checkpoint_outlives_its_daemon(self):
        with Daemon("--device", "none") as first, thaw.Client(first.socket) as client:
            file = self.open(gzip.compress(TEXT, 1), client=client)
            file.seek(0, io.SEEK_END)
            self.assertEqual((file.seek(LATE), file.read(10)), (LATE, TEXT[LATE:][:10]))
            first.kill()
            with Daemon("--device", "none") as second:
                Path(first.socket).unlink()
                Path(first.socket).symlink_to(second.socket)
                self.assert_same(file.read(), TEXT[LATE + 10:])
                self.assertIn(second.status()["bytes"]["out"], range(len(TEXT) - LATE, len(TEXT) - 2 * MIB))

    def test_without_checkpoints_it_goes_back_to_the_start(self):
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
            zipped.writestr("a", TEXT)
        with Daemon("--device", "none", "--max-message-size=16K") as daemon, thaw.Client(daemon.socket) as client:
            for data, options in ((archive.getvalue(), {}), (deflate(TEXT), {"client": client})):
                file = self.open(data, **options)
                file.seek(0, io.SEEK_END)
                self.assertEqual(file.seek(7 * MIB), 7 * MIB)
                self.assert_same(file.read(), TEXT[7 * MIB:])


if __name__ == "__main__":
    unittest.main()
