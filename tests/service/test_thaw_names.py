#!/usr/bin/env python3
"""thaw under the names of other tools, and the habits that it shares with them."""

import bz2
import gzip
import os
import re
import shutil
import subprocess
import tomllib
import unittest
import zlib

from cli_support import SharedDaemonTest, compress, run, sample
from harness import SOURCE, program

TEXT = sample(20_000)
MEMBER = gzip.compress(TEXT)
NAMES = "gzip gunzip zcat pigz unpigz igzip bgzip zstd unzstd zstdcat lz4 unlz4 lz4cat".split()


class Names(SharedDaemonTest):
    def setUp(self):
        super().setUp()
        (self.folder / "bin").mkdir()
        for name in NAMES:
            (self.folder / "bin" / name).symlink_to(program("thaw"))
        self.lz4 = subprocess.run(["lz4", "-c"], input=TEXT, capture_output=True, check=True).stdout

    def play(self, line, as_thaw=True):
        """The exit status, the output, and the files that are left."""
        stage = self.folder / "stage"
        shutil.rmtree(stage, ignore_errors=True)
        files = {"a.gz": MEMBER, "b.tgz": MEMBER, "C-GZ": MEMBER, "cut.gz": MEMBER[:-3], "plain.gz": TEXT,
                 "bare": MEMBER,
                 "taken.gz": MEMBER, "taken": b"old", "z.gz": compress(TEXT), "a.zst": compress(TEXT),
                 "a.lz4": self.lz4,
                 "linked.gz": MEMBER, "empty.gz": b"", "d/e.gz": MEMBER, "d/plain": TEXT, "d/f.zst": compress(TEXT)}
        for name, content in files.items():
            self.write(f"stage/{name}", content)
        (stage / "link.gz").symlink_to("a.gz")
        (stage / "twin.gz").hardlink_to(stage / "linked.gz")
        path = f"{self.folder}/bin:" * as_thaw + os.environ["PATH"]
        result = run(["bash", "-c", line], cwd=stage,
                     env={**os.environ, "PATH": path, "THAW_SOCKET": self.daemon.socket})
        left = {str(file.relative_to(stage)): file.read_bytes() for file in stage.rglob("*") if file.is_file()}
        return result.returncode, result.stdout, left

    def assert_alike(self, *lines):
        for line in lines:
            with self.subTest(line):
                ours, theirs = self.play(line), self.play(line, as_thaw=False)
                self.assertEqual((ours[0], sorted(ours[2])), (theirs[0], sorted(theirs[2])))
                self.assertTrue(ours == theirs, (ours[1][:300], theirs[1][:300]))

    def test_as_gzip(self):
        self.assert_alike(
            *(f"gunzip {name}" for name in ("a.gz", "b.tgz", "C-GZ", "cut.gz", "plain.gz", "bare", "taken.gz", "z.gz",
                                            "a.zst",
                                            "link.gz", "linked.gz", "empty.gz", "d", "missing", "a",
                                            "bare plain.gz a.gz")),
            "gzip -dk9 a.gz", "gzip --decompress --stdout a.gz bare", "gunzip -q bare", "gunzip -f taken.gz linked.gz",
            "gunzip -r d", "gunzip -tr d", "gzip -t a.gz", "gzip -t z.gz", "gunzip -S re bare", "zcat a bare link.gz",
            "zcat <a.gz", "cat a.gz | gunzip", "cat a.zst | zcat", "zcat -f d/plain empty.gz a.gz",
            "cat a.gz taken | zcat",
            "gzip -l a.gz b.tgz", "gzip -lq a.gz")

    def test_as_zstd_and_lz4(self):
        self.assert_alike("unzstd a.zst", "zstd -d --rm a.zst", "zstdcat a.zst d/plain", "zstd -t cut.gz",
                          "lz4 -d a.lz4 out",
                          "unlz4 --rm a.lz4 out", "lz4 -dm a.lz4", "lz4 -dc a.lz4", "lz4cat a.lz4 d/plain a.lz4",
                          "lz4 -t a.lz4")

    def test_as_pigz_igzip_and_bgzip(self):
        self.write("a.zz", zlib.compress(TEXT))
        for line in ("unpigz -p 4 -dc a.gz", "pigz -dcb 128 --processes 2 <a.gz", "igzip -T 4 -d -c <a.gz",
                     "bgzip -d -@ 2 -c a.gz",
                     "cat ../a.zz | unpigz", "cat a.gz taken | unpigz", "cat a.gz taken | igzip -d"):
            self.assertEqual(self.play(line)[:2], (0, TEXT), line)
        self.assertEqual(self.play("bgzip -b 100 -s 50 a.gz")[:2], (0, TEXT[100:150]))
        for line, keeps in (("unpigz a.gz", False), ("igzip -d a.gz", True), ("bgzip -d a.gz", False)):
            status, _, left = self.play(line)
            self.assertEqual((status, left["a"], "a.gz" in left), (0, TEXT, keeps), line)

    def test_force_copies_only_what_the_tool_would(self):
        self.assert_alike("lz4 -df <d/plain || echo failed", "lz4 -dcf <d/plain", "cat d/plain | lz4cat",
                          "lz4 -dc empty.gz", "cat a.lz4 taken >b; lz4cat b || echo failed",
                          "cat a.lz4 taken | lz4cat || echo failed")
        for line, expected in (("unpigz -cf d/plain", (0, TEXT)), ("unpigz -f <d/plain", (1, b"")),
                               ("igzip -dcf d/plain", (1, b"")), ("bgzip -dcf d/plain", (1, b"")),
                               ("cat a.gz taken | igzip -dcf", (0, TEXT))):
            self.assertEqual(self.play(line)[:2], expected, line)

    def test_standard_input_begins_where_it_stands(self):
        self.assert_alike("(printf 'PK\\3\\4'; cat a.gz) >b; (dd bs=4 count=1 of=skipped status=none; zcat) <b")

    def test_compressed_data_that_is_left_over_fails_under_every_name(self):
        """gzip and pigz would decode some of these, so a mere warning would hide that the output is short."""
        for rest in (b"\x1f\x9d\x90abcd", b"\x1f\x1e\0\0\0\4", b"\x1f\xa0abcd", bz2.compress(TEXT)):
            self.write("joined.gz", MEMBER + rest)
            for line in ("zcat ../joined.gz", "cat ../joined.gz | unpigz", "igzip -dc ../joined.gz"):
                self.assertEqual(self.play(line)[:2], (1, TEXT), (line, rest[:4]))
            status, _, left = self.play("cp ../joined.gz . && gunzip joined.gz")
            self.assertEqual((status, left["joined"], "joined.gz" in left), (1, TEXT, True))

    def test_the_calls_that_containerd_makes(self):
        """It pipes a layer in, reads the tar as it comes, and takes any status but 0 for a failure."""
        page = (SOURCE / "man/thaw-deploy.7.md").read_text()
        (processor,) = tomllib.loads(re.findall("```toml(.*?)```", page, re.DOTALL)[0])["stream_processors"].values()
        commands = [[self.folder / "bin" / name, "-d", "-c"] for name in ("igzip", "unpigz")]
        tar, env = sample(3 << 20), {"THAW_SOCKET": self.daemon.socket}
        for command in (*commands, [program(processor["path"]), *processor["args"]]):
            layer = gzip.compress(tar[:1000]) + gzip.compress(tar[1000:], 1)
            self.assert_same(self.assert_quiet(run(command, input=layer, env={**os.environ, **env})), tar)
            self.assert_fails(run(command, input=layer[:-5], env={**os.environ, **env}), "truncated")
        self.assert_same(self.assert_quiet(run(command, input=compress(tar), env={**os.environ, **env})), tar)

    def test_no_name_stands_in_for_compressing(self):
        untouched = self.play("true")[2]
        for name in ("gzip", "pigz", "igzip", "bgzip", "zstd", "lz4", "unzstd -z", "bgzip -r"):
            for line in (f"{name} <a.gz", f"{name} -c a.gz", f"{name} a.gz"):
                self.assertEqual(self.play(line), (1, b"", untouched), line)


class Habits(SharedDaemonTest):
    def test_the_output_before_trailing_bytes_is_kept_and_so_is_the_source(self):
        for frame in (MEMBER, compress(TEXT)):
            self.write("a.gz", frame + b"\xff" * 100)
            self.write("b.gz", MEMBER)
            said = f"a.gz: trailing data .* offset {len(frame)}$"
            self.assert_fails(self.thaw("-f", "-o", "both", "a.gz", "b.gz"), said)
            self.assert_fails(self.thaw("-f", "--rm", "a.gz", "b.gz"), said)
            self.assertEqual((self.listing(), self.read("a"), self.read("both")),
                             (["a", "a.gz", "b", "both"], TEXT, TEXT * 2))

    def test_pass_through_copies_an_empty_file_and_nothing_compressed(self):
        self.write("empty", b"")
        self.write("a.gz", MEMBER)
        self.assertEqual(self.assert_quiet(self.thaw("-dcf", "empty", "a.gz", "empty")), TEXT)
        for before in (b"", MEMBER):
            for data, name in ((bz2.compress(TEXT), "bzip2"), (bz2.compress(b""), "bzip2"),
                               (b"\x1f\x9d\x90abcd", "compress"), (b"\x1f\x1e\0\0\0\4", "pack"),
                               (b"\x1f\xa0abcd", "SCO compress"), (b"\x1f\x9e\x08abc", "gzip 0.5")):
                result = self.thaw("-dcf", input=before + data)
                self.assert_fails(result, f"it is {name}")
                self.assertEqual(result.stdout, TEXT * bool(before))

    def test_a_list_may_come_from_any_editor(self):
        self.write("a.gz", MEMBER)
        self.write("odd\r", MEMBER)
        self.write("list", b"\xef\xbb\xbfa.gz\r\n\r\nodd\r\na.gz\r")
        self.assertEqual(self.assert_quiet(self.thaw("-c", "--filelist", "list")), TEXT * 3)


if __name__ == "__main__":
    unittest.main()
