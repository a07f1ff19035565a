#!/usr/bin/env python3
"""The Python package: thaw.open."""

import gzip
import io
import os
import tarfile
import unittest

import numpy
from cli_support import compress, sample
from harness import Daemon
from python_support import ClientTest, spoil, thaw, zstd

TEXT = sample(1_000_000)
FRAMES = zstd(TEXT[:300_000]) + compress(TEXT[300_000:])


class Trickle:
    """Has nothing but read, which gives little."""

    def __init__(self, data):
        self.rest = io.BytesIO(data)

    def read(self, size):
        return self.rest.read(min(size, 777))


class Files(ClientTest):
    def test_paths_and_file_objects_are_read_whole(self):
        path = self.write("a.zst", FRAMES)
        source = io.BytesIO(FRAMES)
        for file in (path, str(path), bytes(path), source, Trickle(FRAMES), io.BytesIO(gzip.compress(TEXT))):
            with thaw.open(file) as opened:
                self.assert_same(opened.read(), TEXT)
                self.assertEqual(opened.read(), b"")
        self.assertFalse(source.closed)

    def test_small_reads_and_readinto(self):
        with thaw.open(io.BytesIO(FRAMES)) as file:
            numbers = numpy.empty(100_000, numpy.uint32)
            head = file.read(1) + file.read(4999)
            self.assertEqual((file.readinto(numbers), file.tell()), (400_000, 405_000))
            self.assert_same(head + numbers.tobytes() + file.read(), TEXT)

    def test_text_mode_gives_lines(self):
        with thaw.open(io.BytesIO(zstd("glace\r\ndégel\n".encode("latin-1"))), "rt", encoding="latin-1") as file:
            self.assertEqual(list(file), ["glace\n", "dégel\n"])

    def test_seeking_starts_from_where_the_source_stood(self):
        source = io.BytesIO(b"header" + FRAMES)
        source.seek(6)
        with thaw.open(source) as file:
            for offset, whence, place in [(900_000, 0, 900_000), (5, 0, 5), (400_000, 1, 400_015), (-20, 2, 999_980)]:
                self.assertEqual((file.seek(offset, whence), file.read(10)), (place, TEXT[place:place + 10]))
        with thaw.open(Trickle(FRAMES)) as file:
            self.assertEqual((file.seekable(), file.seek(900_000), file.read(10)), (False, 900_000, TEXT[900_000:900_010]))
            self.assertRaises(io.UnsupportedOperation, file.seek, 0)

    def test_tarfile_and_numpy_take_it(self):
        saved = io.BytesIO()
        numpy.save(saved, numpy.arange(100_000))
        with tarfile.open(self.folder / "a.tar", "w") as archive:
            archive.add(self.write("text", TEXT), "text")
            archive.add(self.write("small", b"small"), "small")
        with thaw.open(io.BytesIO(zstd(self.read("a.tar")))) as file, tarfile.open(fileobj=file) as archive:
            self.assertEqual([archive.extractfile(name).read() for name in ("small", "text")], [b"small", TEXT])
        with thaw.open(io.BytesIO(zstd(saved.getvalue()))) as file:
            numpy.testing.assert_array_equal(numpy.load(file), numpy.arange(100_000))

    def test_a_pipe_gives_what_has_come(self):
        reading, writing = os.pipe()
        with open(reading, "rb") as source, open(writing, "wb", buffering=0) as sink, thaw.open(source) as file:
            sink.write(zstd(b"first line\n"))
            self.assertEqual(file.readline(), b"first line\n")

    def test_the_bytes_before_a_fault_come_before_its_error(self):
        for tail, name in [(spoil(zstd(b"")), "CHECKSUM"), (FRAMES[:20], "TRUNCATED"), (b"junk!", "TRAILING_DATA")]:
            with self.subTest(name), thaw.open(io.BytesIO(FRAMES + tail)) as file:
                self.assert_same(file.read(len(TEXT)), TEXT)
                for _ in range(2):
                    with self.assertRaises(thaw.DataError) as caught:
                        file.read(1)
                    self.assert_error(caught.exception, name)

    def test_a_long_file_takes_bounded_memory(self):
        with Daemon("--device", "none") as daemon, thaw.Client(daemon.socket) as client:
            with thaw.open(io.BytesIO(zstd(bytes(16 << 20)) * 48), client=client) as file:
                self.assertEqual(file.seek(0, io.SEEK_END), 768 << 20)
                self.assertLess(daemon.status()["region_bytes"], 256 << 20)

    def test_closing_lets_go_of_the_stream_and_the_descriptor(self):
        path = self.write("a.zst", FRAMES)
        with Daemon("--device", "none") as daemon:
            descriptors = len(os.listdir("/proc/self/fd"))
            with thaw.Client(daemon.socket) as client:
                self.assertRaises(ValueError, thaw.open, path, client=client, format="xz")
                file = thaw.open(path, client=client)
            self.assertEqual((file.read(10), daemon.status()["streams"]), (TEXT[:10], 1))
            file.close()
            self.assertEqual((daemon.status()["streams"], len(os.listdir("/proc/self/fd"))), (0, descriptors))
            self.assertRaises(ValueError, file.read)

    def test_wrong_arguments_are_named(self):
        self.assertRaisesRegex(ValueError, "only reads", thaw.open, self.folder / "new", "wb")
        self.assertRaisesRegex(ValueError, "mode rt", thaw.open, io.BytesIO(), encoding="utf-8")
        self.assertRaisesRegex(TypeError, "not int", thaw.open, 0)
        self.assertRaises(FileNotFoundError, thaw.open, self.folder / "missing")
        self.assertEqual(self.listing(), [])


if __name__ == "__main__":
    unittest.main()
