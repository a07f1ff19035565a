#!/usr/bin/env python3
"""thaw(1) on every format, on many files at once, and on a terminal."""

import bz2
import contextlib
import fcntl
import gzip
import lzma
import os
import pty
import re
import resource
import select
import signal
import struct
import subprocess
import termios
import time
import unittest
import zlib

from cli_support import SharedDaemonTest, compress, run, sample
from containers import zipped
from harness import PATIENCE, SOURCE, program, wait_until
from specimens import snappy_framed

DATA = sample(5_000)
ZSTD = compress(DATA)
GZIP = gzip.compress(DATA)
LZ4 = subprocess.run(["lz4", "-c"], input=DATA, stdout=subprocess.PIPE, check=True).stdout
SNAPPY = snappy_framed(DATA)
MIB = 1 << 20


def openzl(content=b"hello", version=27, graph=b"\x01\x01"):
    """One serial output, in a chunk of one stored stream, without checksums."""
    header = struct.pack("<I3B", 0xD7B1A5C0 + version, 0, 1, len(content) + 1)
    return header + graph + bytes([len(content)]) + content + b"\0"


class Formats(SharedDaemonTest):
    def test_suffixes_in_any_case_whatever_the_content(self):
        names = {"a.ZST": "a", "b.TzSt": "b.tar", "c.Zl": "c", "d.LZ4": "d", "e.sZ": "e",
                 "f.tar.GZ": "f.tar", "g.Tgz": "g.tar"}
        for name, frame in zip(names, [GZIP, LZ4, SNAPPY, ZSTD] * 2, strict=False):
            self.write(name, frame)
        self.assert_quiet(self.thaw("--rm", *names))
        self.assertEqual({name: self.read(name) for name in self.listing()}, dict.fromkeys(names.values(), DATA))

    def test_formats_without_a_magic_number_are_named(self):
        self.assert_fails(self.thaw("-d", input=zlib.compress(DATA)), "not in a known .*give --format zlib$")
        self.assert_same(self.assert_quiet(self.thaw("--format", "zlib", input=zlib.compress(DATA))), DATA)
        self.assert_fails(self.thaw("--format", "zstd", input=ZSTD + GZIP), "trailing data")

    def test_other_compressors_are_named(self):
        others = {"xz": lzma.compress(DATA), "bzip2": bz2.compress(DATA)}
        for name, data in others.items():
            self.write(f"a.{name}", data)
            self.write("a.zst", data)
            self.assert_fails(self.thaw(f"a.{name}", "a.zst"), *[f"; it is {name} data"] * 2)
            self.assert_fails(self.thaw("-l", "a.zst"), f"; it is {name} data")
            self.assert_fails(self.thaw(input=GZIP + data), f"trailing data.*; it is {name} data")
        self.assert_fails(self.thaw("-dcf", input=others["xz"]), "; it is xz data")

    def test_a_zip_is_decoded_if_it_has_one_member(self):
        self.write("a.zip", zipped(DATA))
        self.write("b.zip", zipped(DATA, DATA))
        self.write("c.zip", zipped(DATA, method=12))
        self.assert_fails(self.thaw("--rm", "a.zip", "b.zip", "c.zip"), "b.zip: .*has more than one member",
                          r"c.zip: .*neither stored nor Deflate \(method 12\)")
        self.assertEqual((self.listing(), self.read("a")), (["a", "b.zip", "c.zip"], DATA))

    def test_joined_formats_may_be_cut_anywhere(self):
        """Each piece waits until thaw has read the one before, and has had the time to feed it."""
        frames = [ZSTD, GZIP, LZ4, GZIP, ZSTD, SNAPPY, GZIP]
        for cut in (0, 1, 3, 5):
            with subprocess.Popen(self.command("thaw", "-dcf"), bufsize=0, stdin=subprocess.PIPE,
                                  stdout=subprocess.PIPE) as process:
                for piece in (part for frame in [*frames, b"plain text"] for part in (frame[:cut], frame[cut:])):
                    process.stdin.write(piece)
                    wait_until(lambda: fcntl.ioctl(process.stdin, termios.FIONREAD, bytes(4)) == bytes(4), "a read")
                    time.sleep(0.03)
                self.assert_same(process.communicate()[0], DATA * len(frames) + b"plain text")
            self.assertEqual(process.returncode, 0)

    def test_listing_gives_every_format_s_size(self):
        files = {"a.gz": GZIP * 2, "a.lz4": LZ4, "a.sz": SNAPPY, "a.zl": openzl() * 3}
        for name, data in files.items():
            self.write(name, data)
        rows = [line.split() for line in self.assert_quiet(self.thaw("-l", *files)).decode().splitlines()]
        self.assertEqual([[row[0], *row[4:6], *row[7:]] for row in rows[1:5]],
                         [["2", "9.77", "KiB", "CRC32", "a.gz"], ["1", "4.88", "KiB", "XXH32", "a.lz4"],
                          ["1", "4.88", "KiB", "CRC32C", "a.sz"], ["3", "15", "B", "None", "a.zl"]])

    def test_openzl_needs_a_device(self):
        self.assert_fails(self.thaw("--engine", "cpu", input=openzl()), "cpu engine is not available.*--engine auto")
        self.assert_fails(self.thaw(input=openzl()), "no usable OpenCL device.*thawctl devices")


class OnDevice(SharedDaemonTest):
    daemon_arguments = ("--on-demand", "--idle-exit=0")

    def test_small_files_share_batches(self):
        for number in range(1000):
            self.write(f"tree/{number}.zst", ZSTD)
        self.assert_quiet(self.thaw("--engine", "opencl", "-t", input=ZSTD))
        before = self.daemon.status()
        self.assert_same(self.assert_quiet(self.thaw("--engine", "opencl", "-cr", "tree")), DATA * 1000)
        after = self.daemon.status()
        self.assertEqual(after["frames"]["opencl"] - before["frames"]["opencl"], 1000)
        self.assertLess(after["batches"] - before["batches"], 100)

    def test_openzl_joins_the_others(self):
        self.assert_same(self.assert_quiet(self.thaw(input=GZIP + openzl() + ZSTD + openzl(b"!"))),
                         DATA + b"hello" + DATA + b"!")

    def test_openzl_s_refusals_give_their_detail(self):
        def node(codec):
            return b"\x02\x01\x00" + bytes([codec]) + bytes(4)

        # 200 times transpose_split of one stream, each converted back to serial: ids of 7 bits, distances of 9.
        ids = sum((4 | 5 << 7) << 14 * number for number in range(200)).to_bytes(350, "little")
        chain = b"\x91\x03\x01" + bytes(50) + ids + bytes(50) + b"\x55" * 50 + bytes(200 + 50 + 450)
        causes = {
            "old.zl": (openzl(version=20), r"unsupported format version \(it is 20; OpenZL 21 to 27"),
            "unknown.zl": (openzl(graph=node(120)), r"a codec that its format version does not have \(codec 120\)"),
            "shape.zl": (openzl(graph=node(1)), r"shape mismatch.* \(codec 1\)"),
            "deep.zl": (openzl(graph=chain), "graph is too deep.*; the limit is 128 codecs"),
            "custom.zl": (openzl(graph=b"\x02\x01\x01\x09" + bytes(4)), "custom codec"),
        }
        for name, (frame, _) in causes.items():
            self.write(name, frame)
        lines = [f"^thaw: {name}: .*{cause}" for name, (_, cause) in causes.items()]
        self.assert_fails(self.thaw("-t", *causes), *lines)


class ManyFiles(SharedDaemonTest):
    def fill(self, count):
        """Returns each output's content, in order."""
        numbers = [b"%d" % number for number in range(count)]
        for number in numbers:
            self.write(f"tree/{int(number):05}.gz", gzip.compress(number + DATA, 1))
        return [number + DATA for number in numbers]

    def test_they_come_out_in_order_whatever_each_needs(self):
        contents = self.fill(5000)
        odd_ones = {7: (compress(bytes(MIB)), bytes(MIB)), 8: (GZIP * 2, DATA * 2), 2047: (ZSTD + LZ4, DATA * 2),
                    2048: (compress(bytes(20 * MIB), f"--stream-size={20 * MIB}"), bytes(20 * MIB)),
                    4000: (SNAPPY, DATA), 4999: (compress(b""), b"")}
        for number, (frame, contents[number]) in odd_ones.items():
            self.write(f"tree/{number:05}.gz", frame)
        self.assert_same(self.assert_quiet(self.thaw("-cr", "tree")), b"".join(contents))

    def test_an_interruption_leaves_whole_files_only(self):
        contents = self.fill(3000)
        with subprocess.Popen(self.command("thaw", "-r", "--rm", "tree", "-"), cwd=self.folder, stdin=subprocess.PIPE,
                              preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
            wait_until((self.folder / "tree/00001").exists, "the first outputs")
            process.send_signal(signal.SIGINT)
            self.assertEqual(process.wait(PATIENCE), -signal.SIGINT)
        names = set(os.listdir(self.folder / "tree"))
        self.assertEqual({name.removesuffix(".gz") for name in names}, {f"{number:05}" for number in range(3000)})
        self.assertTrue(all(self.read(f"tree/{name}") == contents[int(name)] for name in names if name.isdigit()))

    def test_a_write_that_fails_costs_only_its_own_file(self):
        self.write("a.zst", compress(sample(2 * MIB), f"--stream-size={2 * MIB}"))
        self.write("b.zst", ZSTD)
        result = self.thaw("--rm", "a.zst", "b.zst",
                           preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB)))
        self.assert_fails(result, r"a\.zst: ")
        self.assertEqual(self.listing(), ["a.zst", "b"])

    def test_an_output_may_be_a_later_input(self):
        self.write("a.zst.gz", gzip.compress(ZSTD))
        self.write("a.zst", compress(b"stale"))
        self.assert_quiet(self.thaw("-f", "--rm", "a.zst.gz", "a.zst"))
        self.assertEqual((self.listing(), self.read("a")), (["a"], DATA))

    def test_rm_never_loses_the_first_of_two_files_with_one_output(self):
        self.write("a.zst", ZSTD)
        self.write("a.gz", gzip.compress(b"second"))
        self.assert_fails(self.thaw("-f", "--rm", "a.zst", "a.gz"), "a.gz: a holds another input")
        self.assertEqual((self.listing(), self.read("a")), (["a", "a.gz"], DATA))


class Terminal(SharedDaemonTest):
    def shown(self, *arguments, until=None, rest=b"", **options):
        """What standard error shows. The input stalls after a frame: until that pattern is shown, or for a second."""
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 50, 0, 0))
        text = ""
        with open(ours, "rb", buffering=0) as terminal, subprocess.Popen(
                self.command("thaw", *arguments), cwd=self.folder, bufsize=0, stdin=subprocess.PIPE, stderr=theirs,
                **options) as process:
            os.close(theirs)
            process.stdin.write(ZSTD)
            deadline = time.monotonic() + (PATIENCE if until else 1)
            while not (until and re.search(until, text)) and time.monotonic() < deadline:
                text += terminal.read(4096).decode() if select.select([terminal], [], [], 0.1)[0] else ""
            self.assertRegex(text, until or "^$")
            process.communicate(rest)
            with contextlib.suppress(OSError):
                while piece := terminal.read(4096):
                    text += piece.decode()
        return text

    def test_long_work_shows_a_bar_and_wipes_it(self):
        text = self.shown("-o", "out", until=r"\r\[ *### *\]  4\.88 KiB  \d")
        self.assertRegex(text, r"\r +\r$")
        self.assertLess(max(map(len, text.split("\r"))), 50)
        self.assertRegex(self.shown("-t", until="###", rest=ZSTD[:-1]),
                         r"\r +\rthaw: standard input: truncated input, at input offset \d+\r\n")

    def test_the_bar_shows_the_share_that_is_done(self):
        self.write("a.zst", ZSTD)
        self.shown("-qc", "--progress", "a.zst", "-", "a.zst", "a.zst", stdout=subprocess.PIPE,
                   until=r"\r\[#{6} {18}\]  25%  9\.77 KiB")

    def test_it_stays_away_when_unwanted(self):
        self.assertEqual(self.shown("-qt"), "")
        self.assertEqual(self.shown("--no-progress", "-t"), "")
        self.assertEqual(self.shown(stdout=subprocess.PIPE), "")

    def complete(self, name, *words):
        script = 'source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _thaw "$1" "${@: -1}" "${@: -2:1}"; ' \
                 'printf "%s\\n" "${COMPREPLY[@]}"'
        result = run(["bash", "-c", script, "-", SOURCE / "lib/cli/thaw/completion.bash", program(name), *words],
                     cwd=self.folder)
        return sorted(self.assert_quiet(result).decode().splitlines())

    def test_bash_completion(self):
        for name in ("a b.ZST", "a.txt", "all/x", "other"):
            self.write(name, b"")
        self.assertEqual(self.complete("thaw", "a"), ["a b.ZST", "all"])
        self.assertEqual(self.complete("thaw", "o"), ["other"])
        self.assertEqual(self.complete("thaw", "--output-"), ["--output-dir-flat", "--output-dir-mirror"])
        self.assertEqual(self.complete("thaw", "--no-p"), ["--no-pass-through", "--no-progress"])
        self.assertEqual(self.complete("thaw", "--output-dir-flat", "a"), ["all"])
        self.assertEqual(self.complete("thaw", "--engine", "="), ["auto", "cpu", "opencl"])
        self.assertEqual(self.complete("thaw", "--format", "=", "lz"), ["lz4", "lz4-block", "lz4-java", "lz4-sized"])
        self.assertEqual(self.complete("thawctl", "e"), ["explain"])
        self.assertEqual(self.complete("thawctl", "explain", "o"), ["other"])

    def test_the_manual_has_every_option_of_the_help(self):
        manual = (SOURCE / "man/thaw.1.md").read_text()
        self.assertEqual([option for option in self.complete("thaw", "--") if f"**{option}**" not in manual], [])


if __name__ == "__main__":
    unittest.main()
