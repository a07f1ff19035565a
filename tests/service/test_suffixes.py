#!/usr/bin/env python3
"""Where there is no magic number, a file's suffix gives its format."""

import fcntl
import gzip
import subprocess
import termios
import time
import unittest
import zlib

from cli_support import SharedDaemonTest, compress, sample
from containers import hadoop, in_every_container, legacy_lz4
from cpu_support import cut
from harness import SOURCE, wait_until
from specimens import by_arrow, by_zlib, snappy_framed

DATA = sample(5_000)
MIB = 1 << 20
FRAMES = in_every_container(DATA)
FILES = {"a.zz": by_zlib(DATA), "b.ZLIB": by_zlib(DATA[:9], wbits=9) + by_zlib(DATA[9:]), "c.deflate": by_zlib(DATA),
         "d.deflate": by_zlib(DATA, wbits=-15), "e.deflate": by_zlib(DATA, wbits=-15, level=0),
         "f.deflate": by_zlib(DATA, wbits=-15, strategy=zlib.Z_FIXED), "g.snappy": FRAMES["hadoop-snappy"],
         "h.lz4": bytes(8) + FRAMES["hadoop-lz4"]}


class Suffixes(SharedDaemonTest):
    def write_all(self, files: dict[str, bytes]) -> None:
        for name, data in files.items():
            self.write(name, data)

    def test_every_way_of_reading_goes_by_them(self) -> None:
        self.write_all(FILES)
        for name in FILES:
            self.assert_same(self.assert_quiet(self.thaw("-c", name)), DATA)
        for options in (["-c"], ["-dcf"], ["-c", "--size=1M"]):
            self.assert_same(self.assert_quiet(self.thaw(*options, *FILES)), DATA * len(FILES))
        rows = [line.split() for line in self.assert_quiet(self.thaw("-l", *FILES)).decode().splitlines()]
        self.assertEqual([(row[4], row[-1]) for row in rows[1:-2]], [("4.88", name) for name in FILES])
        self.assert_quiet(self.thaw("--rm", *FILES))
        self.assertEqual({name: self.read(name) for name in self.listing()}, dict.fromkeys("abcdefgh", DATA))

    def test_a_magic_number_wins(self) -> None:
        files = {"a.snappy": snappy_framed(DATA), "b.snappy": FRAMES["snappy-java"], "c.lz4": FRAMES["lz4-java"],
                 "d.lz4": by_arrow("lz4", DATA), "e.zz": compress(DATA), "f.jsonlz4": FRAMES["mozlz4"]}
        self.write_all(files)
        self.assert_quiet(self.thaw("--rm", *files))
        self.assertEqual({name: self.read(name) for name in self.listing()}, dict.fromkeys([*"abcde", "f.json"], DATA))
        self.write("g.lz4", files["d.lz4"] + FRAMES["hadoop-lz4"])
        self.assert_fails(self.thaw("-t", "g.lz4"), "trailing data")

    def test_a_given_format_wins(self) -> None:
        self.write("a.zz", FILES["d.deflate"])
        self.assert_same(self.assert_quiet(self.thaw("-c", "--format=deflate", "a.zz")), DATA)
        self.write("a.zz", FILES["a.zz"])
        self.assert_fails(self.thaw("-dc", "--format=gzip", "a.zz"), "not in a known compressed format[^;]*$")

    def test_the_shortest_files(self) -> None:
        for content in (b"", b"a", b"a" * 300, b"a line of text\n"):
            files = {"a.zz": by_zlib(content), "a.deflate": by_zlib(content, wbits=-15),
                     "a.snappy": hadoop("snappy", cut(content, MIB)), "a.lz4": hadoop("lz4", [content])}
            self.write_all(files)
            self.assertEqual(self.assert_quiet(self.thaw("-dcf", *files)), content * len(files))
            self.assertEqual(self.assert_quiet(self.thaw("-c", *files)), content * len(files))
            rows = [line.split() for line in self.assert_quiet(self.thaw("-l", *files)).decode().splitlines()]
            self.assertEqual([row[4] for row in rows[1:-2]], [str(len(content))] * len(files))

    def test_what_cannot_be_in_the_format_passes_through(self) -> None:
        lines = (SOURCE / "man/thaw-formats.7.md").read_bytes().splitlines(keepends=True)
        texts = [b"x^2 + y^2\n" * 9, b"case\n", bytes(100), b"HKEY_LOCAL_MACHINE\n",
                 b"=pod\n\nA line break is the fifth byte\n", b"{\n" + b"*" * 70 + b"".join(lines[:20]), *lines[:3]]
        files = {f"{number}{suffix}": text for number, text in enumerate(texts)
                 for suffix in (".zz", ".deflate", ".snappy", ".lz4")}
        self.write_all(files)
        self.assertEqual(self.assert_quiet(self.thaw("-dcf", *files)), b"".join(files.values()))
        self.assert_fails(self.thaw("-t", "2.lz4"), "not in a known compressed format")

    def test_damage_does_not_pass_through(self) -> None:
        for name, data in FILES.items():
            self.write(name, data[:-9])
            self.assert_fails(self.thaw("-dcf", name), "truncated input")

    def test_another_format_may_follow_and_a_seek_finds_its_way(self) -> None:
        long = sample(MIB)
        for name, data in (("a.zz", b"".join(map(by_zlib, cut(long, 99999)))), ("a.lz4", hadoop("lz4", [long]))):
            self.write(name, data + gzip.compress(DATA))
            self.assert_same(self.assert_quiet(self.thaw("-c", f"--offset={MIB - 5}", name)), long[-5:] + DATA)

    def test_joins_in_a_pipe_that_is_cut_inside_magic_numbers(self) -> None:
        """Each piece waits until thaw has read the one before, and has had the time to feed it."""
        frames = [FRAMES["snappy-java"], gzip.compress(DATA), FRAMES["mozlz4"], FRAMES["lz4-java"],
                  legacy_lz4([DATA]), FRAMES["snappy-java"], by_arrow("lz4", DATA)]
        for at in (1, 3, 7):
            with subprocess.Popen(self.command("thaw"), bufsize=0, stdin=subprocess.PIPE,
                                  stdout=subprocess.PIPE) as process:
                for piece in (part for frame in frames for part in (frame[:at], frame[at:])):
                    process.stdin.write(piece)
                    wait_until(lambda: fcntl.ioctl(process.stdin, termios.FIONREAD, bytes(4)) == bytes(4), "a read")
                    time.sleep(0.03)
                self.assert_same(process.communicate()[0], DATA * len(frames))
            self.assertEqual(process.returncode, 0)


if __name__ == "__main__":
    unittest.main()
