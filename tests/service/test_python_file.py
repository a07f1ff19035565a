#!/usr/bin/env python3
"""The Python package: thaw.open."""

import gzip
import io
import os
import pickle
import signal
import tarfile
import time
import unittest

import numpy
from cli_support import compress, sample
from containers import hadoop
from harness import Daemon
from python_support import ClientTest, python, spoil, thaw, zstd

TEXT = sample(1_000_000)
FRAMES = zstd(TEXT[:300_000]) + compress(TEXT[300_000:])


class Trickle:
    """Has nothing but read, which gives little."""

    def __init__(self, data):
        self.rest = io.BytesIO(data)

    def read(self, size):
        return self.rest.read(min(size, 777))


class Failing(io.BytesIO):
    """Is interrupted once, in the middle."""

    was_interrupted = False

    def read(self, size):
        if self.tell() > 200_000 and not self.was_interrupted:
            self.was_interrupted = True
            raise KeyboardInterrupt
        return super().read(min(size, 50_000))


class Files(ClientTest):
    def test_a_suffix_gives_the_format_that_has_no_magic_number(self):
        path = self.write("a.snappy", hadoop("snappy", [TEXT[:300_000], TEXT[300_000:]]))
        self.assert_same(bytes(thaw.read(path)), TEXT)
        with open(path, "rb") as file, thaw.open(file) as opened:
            for offset in (900_000, 400_000, 5):
                opened.seek(offset)
                self.assertEqual(opened.read(9), TEXT[offset:offset + 9])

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
            self.assertEqual((file.seekable(), file.seek(900_000), file.read(10)),
                             (False, 900_000, TEXT[900_000:900_010]))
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
                self.assertLess(daemon.status()["region_bytes"], 64 << 20)

    def test_a_line_from_each_of_many_files_takes_little_memory(self):
        path = self.write("a.zst", zstd(b"a line\n" + TEXT * 20))
        with Daemon("--device", "none") as daemon, thaw.Client(daemon.socket) as client:
            files = [self.enterContext(thaw.open(path, "rt", client=client)) for _ in range(32)]
            self.assertEqual({file.readline() for file in files}, {"a line\n"})
            self.assertLess(daemon.status()["region_bytes"], 16 << 20)

    def test_it_stands_in_for_gzip_open(self):
        path = self.write("a.gz", gzip.compress(TEXT))
        with thaw.open(path) as file, thaw.open(io.BytesIO()) as empty:
            self.assertEqual((file.name, file.mode, empty.name, empty.read()), (str(path), "rb", "", b""))
            self.assertEqual(os.fstat(file.fileno()).st_ino, path.stat().st_ino)
            self.assertRaises(io.UnsupportedOperation, empty.fileno)
        source = Trickle(FRAMES)
        source.seek = source.rest.seek
        with thaw.open(source) as file:
            self.assertEqual((file.seek(900_000), file.seek(-899_999, whence=1), file.read(5)), (900_000, 1, TEXT[1:6]))
        for data, kind in ((self.read("a.gz")[:-1], EOFError), (b"plain text", gzip.BadGzipFile)):
            with self.assertRaisesRegex(kind, "/bad: .* at input offset") as caught:
                thaw.open(self.write("bad", data)).read()
            self.assertIsInstance(caught.exception, thaw.DataError)
            self.assertEqual(pickle.loads(pickle.dumps(caught.exception)).name, caught.exception.name)

    def test_an_exception_from_the_source_leaves_the_file_failing(self):
        for mode in ("rb", "rt"):
            with thaw.open(Failing(FRAMES), mode) as file:
                self.assertRaises(KeyboardInterrupt, file.read, len(TEXT))
                for read in (file.read, file.readline, file.__next__):
                    self.assertRaisesRegex(thaw.Error, "open the file again", read)

    def test_an_exception_in_the_text_decoder_leaves_the_file_failing(self):
        with thaw.open(io.BytesIO(zstd(b"line\n" * 30_000 + b"\xff\n" + b"line\n" * 30_000)), "rt",
                       encoding="utf-8") as file:
            self.assertIs(iter(file), file)
            self.assertRaises(UnicodeDecodeError, list, file)
            self.assertRaisesRegex(thaw.Error, "open the file again", next, file)
        self.assertTrue(file.closed and file.buffer.closed)
        self.assertRaises(ValueError, next, file)

    def test_a_signal_at_any_point_loses_nothing_or_leaves_the_file_failing(self):
        text = b"".join(b"%09d\n" % number for number in range(400_000))
        path = self.write("a.zst", zstd(text))
        self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, self.interrupt_thaw))
        for attempt in range(150):
            mode, read = [("rb", "read"), ("rb", "read1"), ("rt", "read")][attempt % 3]
            with thaw.open(path, mode) as file:
                signal.setitimer(signal.ITIMER_REAL, 0.00005 * (1 + attempt))
                pieces, failed = self.read_on(getattr(file, read))
                signal.setitimer(signal.ITIMER_REAL, 0)
            got = b"".join(piece if mode == "rb" else piece.encode() for piece in pieces)
            self.assertTrue(text.startswith(got) if failed else got == text, attempt)

    @staticmethod
    def interrupt_thaw(_, frame):
        """In the test's own lines, it would drop what a read has already returned."""
        if frame.f_code.co_filename != __file__:
            raise KeyboardInterrupt

    @staticmethod
    def read_on(read):
        pieces = []
        while not pieces or pieces[-1]:
            try:
                pieces.append(read(300_000))
            except KeyboardInterrupt:
                continue
            except thaw.Error:
                return pieces, True
        return pieces, False

    def test_ctrl_c_ends_any_call_while_the_daemon_does_not_answer(self):
        path = self.write("a.zst", FRAMES)
        for call in ("thaw.Client()", "thaw.decompress(frame)", "file.read()", "thaw.read(sys.argv[1])"):
            with self.subTest(call), Daemon("--device", "none") as daemon:
                begun = time.monotonic()
                ended = python(f"""if True:
                    import os, signal, sys, thaw
                    frame, file = open(sys.argv[1], "rb").read(), thaw.open(sys.argv[1])
                    signal.signal(signal.SIGALRM, signal.default_int_handler)
                    os.kill({daemon.pid}, signal.SIGSTOP)
                    signal.setitimer(signal.ITIMER_REAL, 0.2)
                    {call}""", path, env={**os.environ, "THAW_SOCKET": daemon.socket})
                daemon.process.send_signal(signal.SIGCONT)
                self.assertTrue(ended.stderr.endswith("KeyboardInterrupt\n"), ended.stderr)
                self.assertLess(time.monotonic() - begun, 25, "it ended only when the hello timed out")

    def test_read_gives_a_whole_file(self):
        joined = FRAMES + gzip.compress(TEXT) + zstd(bytes(30 << 20))
        for file in (self.write("a.zst", joined), io.BytesIO(joined), Trickle(joined)):
            result = thaw.read(file)
            self.assertEqual((type(result), result.device, result.engine), (thaw.Buffer, "cpu", "cpu"))
            self.assert_same(bytes(result), TEXT * 2 + bytes(30 << 20))
        self.assertEqual(thaw.read(io.BytesIO()), b"")
        self.assertRaisesRegex(thaw.DataError, "exceeds", thaw.read, io.BytesIO(FRAMES), max_size=len(TEXT) - 1)
        self.assertRaises(EOFError, thaw.read, io.BytesIO(FRAMES[:-1]))

    def test_read_and_decode_fill_the_callers_array(self):
        for decode in (lambda **out: thaw.read(io.BytesIO(FRAMES), **out),
                       lambda **out: self.client.decode(FRAMES, **out)):
            out = numpy.full((len(TEXT) // 4 + 1,), 7, numpy.uint32)
            result = decode(out=out)
            self.assertEqual((result, out[:-1].tobytes(), out[-1]), (TEXT, TEXT, 7))
            out[0] = 0
            self.assertEqual(result[:4], bytes(4))
            for short in (bytearray(len(TEXT) - 1), bytearray()):
                self.assertRaisesRegex(thaw.DataError, "exceeds", decode, out=short)
            for unfit in (TEXT, out[::2]):
                self.assertRaisesRegex(ValueError, "writable and contiguous", decode, out=unfit)

    def test_a_result_can_be_made_writable_in_place(self):
        for result in (thaw.read(io.BytesIO(FRAMES)), self.client.decode(FRAMES)):
            before = numpy.frombuffer(result, numpy.uint8)
            numpy.frombuffer(result.writable(), numpy.uint8)[0] = 1
            numpy.from_dlpack(result)[1] = 2
            self.assertEqual((before.flags.writeable, before[:3].tobytes()), (False, b"\1\2" + TEXT[2:3]))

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
        for function in (thaw.open, thaw.read):
            self.assertRaisesRegex(TypeError, rf"^{function.__name__}\(\) .* 'level'", function, io.BytesIO(), level=1)
        self.assertRaisesRegex(TypeError, r"^decompress\(\) .* 'level'", thaw.decompress, b"", level=1)
        self.assertRaisesRegex(TypeError, "not int", thaw.open, 0)
        self.assertRaises(FileNotFoundError, thaw.open, self.folder / "missing")
        self.assertEqual(self.listing(), [])


if __name__ == "__main__":
    unittest.main()
