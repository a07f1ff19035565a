#!/usr/bin/env python3
"""The same shell lines with thaw and with the real zstd, zstdcat and gzip: the same status, output and files."""

import gzip
import os
import random
import shutil
import stat
import struct
import subprocess
import unittest
from pathlib import Path

from cli_support import SharedDaemonTest, compress, run, sample
from harness import program

DATA = sample(300_000)
OTHER = sample(5_000, seed=2)
TIME = 1_500_000_000
MIB = 1 << 20
SKIPPABLE = struct.pack("<II", 0x184D2A50, 2) + b"hi"


def sized(data, *options):
    return compress(data, f"--stream-size={len(data)}", *options)


def through(tool, data):
    return subprocess.run([tool, "-c"], input=data, stdout=subprocess.PIPE, check=True).stdout


FILES = {
    "a.zst": sized(DATA), "b.zst": sized(OTHER, "--no-check"), "piped.zst": compress(OTHER),
    "g.gz": gzip.compress(DATA), "l.lz4": through("lz4", OTHER),
    "cut.zst": sized(DATA)[:-9], "plain.zst": b"plain text\n", "empty.zst": b"",
    "tree/x.zst": sized(OTHER), "tree/sub/y.zst": sized(DATA), "tree/.hidden/z.gz": gzip.compress(OTHER),
}


def snapshot(root):
    """A time is shown only if it was set, and not if it is the present."""
    def describe(path):
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode):
            return status.st_mode, None, None
        return status.st_mode, status.st_mtime if status.st_mtime < TIME + 1e6 else None, path.read_bytes()
    return {str(path.relative_to(root)): describe(path) for path in root.rglob("*")}


class SideBySide(SharedDaemonTest):
    peer = "zstd"

    def setUp(self):
        super().setUp()
        for name, data in FILES.items():
            self.given(name, data)
        (self.folder / "start/tree/sub").chmod(0o750)
        (self.folder / "thawcat").symlink_to(program("thaw"))

    def given(self, name, data):
        path = self.write(f"start/{name}", data)
        path.chmod(0o640)
        os.utime(path, (TIME, TIME))

    def play(self, line, tool, cat):
        stage = self.folder / "stage"
        shutil.rmtree(stage, ignore_errors=True)
        shutil.copytree(self.folder / "start", stage, symlinks=True)
        env = {**os.environ, "THAW_SOCKET": self.daemon.socket, "Z": tool, "ZCAT": cat}
        return run(["bash", "-o", "pipefail", "-c", line], cwd=stage, env=env), snapshot(stage)

    def alike(self, line, status=0):
        """Returns thaw's run. Its files stay in the stage."""
        with self.subTest(line):
            theirs, their_files = self.play(line, self.peer, "zstdcat" if self.peer == "zstd" else "zcat")
            ours, our_files = self.play(line, program("thaw"), str(self.folder / "thawcat"))
            self.assertEqual((ours.returncode, theirs.returncode), (status, status), (ours.stderr, theirs.stderr))
            self.assertEqual(ours.stdout[:2000], theirs.stdout[:2000])
            self.assert_same(ours.stdout, theirs.stdout)
            self.assertEqual({name: facts[:2] for name, facts in our_files.items()},
                             {name: facts[:2] for name, facts in their_files.items()})
            self.assertTrue(our_files == their_files, "the contents differ")
            return ours


class BesideZstd(SideBySide):
    def test_files_take_their_names_modes_and_times(self):
        self.given("t.tzst", FILES["a.zst"])
        self.given("u.tgz", FILES["g.gz"])
        self.alike("$Z -d a.zst")
        self.assertEqual(snapshot(self.folder / "stage")["a"], (stat.S_IFREG | 0o640, TIME, DATA))
        self.alike("$Z -d b.zst g.gz l.lz4 t.tzst u.tgz piped.zst")
        self.alike("$Z -d --rm a.zst g.gz")
        self.alike("$Z -d --rm -k a.zst; $Z -dc --rm b.zst")
        self.alike("$Z -d a.zst -o one; $Z -d -o=two b.zst; $Z -d -o three <a.zst; $Z -df a.zst b.zst -o both")

    def test_the_content_decides_the_format(self):
        self.given("gzip.zst", FILES["g.gz"])
        self.given("zstd.gz", FILES["a.zst"])
        self.alike("$Z -d gzip.zst && $Z -d zstd.gz")

    def test_options_that_change_nothing(self):
        for options in ("-d -d -d", "-ddd", "--decompress --uncompress", "-d -T0", "-dT4", "-T0dq", "-d -19", "-3d",
                        "-d --ultra -22", "-d --fast=3 --threads=2", "-d --single-thread -B1M --rsyncable", "-z -d",
                        "-dn --no-asyncio --no-progress --check", "-d --keep --quiet --force --format=zstd"):
            self.assert_same(self.alike(f"$Z {options} --stdout b.zst").stdout, OTHER)

    def test_tar(self):
        subprocess.run(["tar", "-I", "zstd", "-cf", "tree.tzst", "tree"], cwd=self.folder / "start", check=True)
        self.alike('mkdir out && tar -I "$Z" -xf tree.tzst -C out && tar -I "$Z -T0 -19" -tf tree.tzst')
        self.assertEqual(self.read("stage/out/tree/x.zst"), FILES["tree/x.zst"])
        for options in ("", "-T0 -19", "-f"):
            packing, _ = self.play(f'tar -I "$Z {options}" -cf new.tzst tree', program("thaw"), "")
            self.assertNotEqual(packing.returncode, 0)
            self.assertRegex(packing.stderr, b"standard input: not in a known .*only decompresses")

    def test_existing_outputs_are_kept_without_force(self):
        self.given("a", b"old")
        self.alike("$Z -dq a.zst b.zst", 1)
        self.alike("$Z -dq --rm a.zst", 1)
        self.alike("$Z -df a.zst b.zst")
        self.alike("$Z -df a.zst -o a.zst", 1)

    def test_one_bad_file_does_not_stop_the_rest(self):
        ours = self.alike("$Z -dq --rm cut.zst a.zst plain.zst absent.zst empty.zst tree b.zst", 1)
        self.assert_fails(ours, "cut.zst: truncated", "plain.zst: not in a known", "absent.zst: No such",
                          "empty.zst: truncated", "tree: is a directory")
        self.alike("$Z -t a.zst g.gz l.lz4")
        self.assertEqual(self.alike("$Z -tqq a.zst cut.zst", 1).stderr, b"")

    def test_joined_formats(self):
        self.given("skip", SKIPPABLE)
        joined = self.alike("cat a.zst g.gz l.lz4 skip b.zst g.gz skip l.lz4 g.gz g.gz a.zst >j.zst; $Z -dc j.zst")
        self.assert_same(joined.stdout, DATA * 2 + OTHER * 2 + DATA + OTHER + DATA * 3)
        self.alike("cat skip g.gz b.zst | $Z -d")
        self.alike("cat b.zst g.gz >j.zst; cat g.gz b.zst >k.gz; $Z -d j.zst k.gz a.zst")
        self.alike("cat b.zst g.gz plain.zst | $Z -d", 1)

    def test_pass_through(self):
        self.given("two", b"\x28\xb5")
        self.given("noise", b"\0" + random.Random(1).randbytes(6 * MIB))
        self.given("bz", b"BZh9 is how bzip2 begins")
        for line in ("$Z -dcf plain.zst b.zst two noise bz", "$Z -df <plain.zst", "cat noise | $Z -dcf",
                     "cat b.zst plain.zst | $Z -dcf", "cat g.gz noise | $Z -dcf", "$Z -dc --pass-through plain.zst",
                     "$Z -d --pass-through plain.zst", "$ZCAT plain.zst a.zst g.gz", "$ZCAT <b.zst",
                     "ln -s b.zst link; $ZCAT link"):
            self.alike(line)
        for line in ("$Z -dc plain.zst", "$Z -df plain.zst", "$Z -tf plain.zst",
                     "$Z -dcf --no-pass-through plain.zst", "$ZCAT --no-pass-through plain.zst",
                     "head -c 7 a.zst | $Z -dcf"):
            self.alike(line, 1)

    def test_windows(self):
        self.given("long.zst", compress(OTHER, "--long=28"))
        for options in ("--long=28", "--long=31", "--memory=256MB", "-M256MiB", "--long=10 --memlimit=256M"):
            self.alike(f"$Z -dc {options} long.zst b.zst")
        for options in ("--long", "--long=27", "--memory=255MB", "--long=31 -M1KB"):
            self.assert_fails(self.alike(f"$Z -dc {options} long.zst", 1), f"window.*{256 * MIB} bytes.*--memory")

    def test_patches_and_dictionaries(self):
        old = random.Random(2).randbytes(3 * MIB)
        new = old[:MIB] + b"changed" + old[MIB + 100:]
        self.given("old", old)
        self.given("patch.zst", sized(new, f"--patch-from={self.folder}/start/old"))
        self.assertLess(len(self.read("start/patch.zst")), MIB // 10)
        self.assert_same(self.alike("$Z -dc --patch-from=old patch.zst").stdout, new)
        self.given("like-a-dictionary", b"\x37\xa4\x30\xec" + old)
        self.assert_same(self.thaw("-c", "--patch-from=start/like-a-dictionary", "start/patch.zst").stdout, new)
        self.alike("$Z -d --patch-from old patch.zst -o new")
        self.alike("$Z -d --patch-from old -D old patch.zst", 1)
        self.given("words", OTHER)
        self.given("w.zst", sized(OTHER, "-D", f"{self.folder}/start/words"))
        self.alike("$Z -dc -D words w.zst w.zst && $Z -dc -D=words w.zst")

    def test_directories_and_lists(self):
        self.alike("$Z -dr tree")
        self.alike("ln -s ../a.zst tree/link.zst; $Z -dr tree")
        self.alike("ln -s ../a.zst tree/link.zst; $Z -drf tree")
        self.alike("mkdir out; $Z -dr tree a.zst --output-dir-flat out")
        self.alike("$Z -dr tree ./a.zst --output-dir-mirror out")
        self.alike("umask 002; $Z -dr tree --output-dir-mirror out")
        self.alike("$Z -d $PWD/tree/sub/y.zst --output-dir-mirror=out/")
        self.alike("mkdir out; cd tree; $Z -d ../a.zst --output-dir-mirror ../out", 1)
        self.alike("printf 'b.zst\\ntree/x.zst' >list; $Z -dc --filelist list a.zst --filelist=list")
        self.alike("echo tree >list; touch -d @1500000000 list; $Z -dr --rm --filelist list")
        self.alike(": >list; $Z -d --filelist list <a.zst", 1)

    def test_sparse_files(self):
        holes = bytes(5 * MIB + 1) + OTHER + b"long" * 150_000 + bytes(100_000) + b"x" + bytes(3 * MIB - 7)
        self.given("holes.zst", sized(holes))
        for line, sparse in {"$Z -d --sparse holes.zst": True, "$Z -d --sparse holes.zst b.zst": True,
                             "$Z -dc --sparse holes.zst >holes": True, "$Z -d holes.zst": True,
                             "$Z -d --no-sparse holes.zst": False, "$Z -dc holes.zst >holes": False}.items():
            self.alike(line)
            self.assertEqual((self.folder / "stage/holes").stat().st_blocks * 512 < MIB, sparse, line)
        for line in ("$Z -dc --sparse holes.zst | cat >out", "$Z -dc --sparse holes.zst >>out",
                     "head -c 1M /dev/urandom >out; $Z -dc --sparse holes.zst 1<>out"):
            self.assert_same(self.play(line, program("thaw"), "")[1]["out"][2], holes)

    def test_listing(self):
        self.given("many.zst", SKIPPABLE + FILES["a.zst"] * 5)
        self.given("skip.zst", SKIPPABLE)
        for files in ("a.zst", "a.zst many.zst", "a.zst b.zst", "a.zst piped.zst b.zst many.zst skip.zst"):
            self.alike(f"THAW_SOCKET=absent $Z -l {files}")
        self.alike("$Z -lv a.zst piped.zst b.zst many.zst")
        self.alike("$Z --list plain.zst >/dev/null", 1)
        self.alike("$Z -l <a.zst >/dev/null", 1)

    def test_a_closed_pipe_ends_it_quietly(self):
        self.given("big.zst", sized(DATA * 30))
        self.assertEqual(self.alike("$ZCAT big.zst a.zst | head -c 10", 141).stderr, b"")
        self.assertEqual(self.alike("$ZCAT" + " a.zst" * 30 + " | head -c 10", 141).stderr, b"")

    def test_versions(self):
        self.alike("for option in -V --version; do $Z $option | grep -cE '[0-9]+\\.[0-9]+\\.[0-9]+'; done")
        self.alike("$Z -qV | grep -cE '^[0-9]+\\.[0-9]+\\.[0-9]+$'")


class BesideGzip(SideBySide):
    """gzip removes its sources unless it is given -k. There zstd's way wins."""

    peer = "gzip"

    def test_its_options(self):
        self.given("t.TGZ", FILES["g.gz"])
        self.given("s.packed", FILES["g.gz"])
        self.given("padded.gz", FILES["g.gz"] * 2 + bytes(512))
        for line in ("$Z -dk g.gz t.TGZ padded.gz", "$Z -dc g.gz - <g.gz", "$Z --uncompress --to-stdout -9 --best g.gz",
                     "$Z -dk -S .packed s.packed", "$Z -dkn --synchronous --silent g.gz", "$Z -t g.gz padded.gz",
                     "$Z -dcf plain.zst g.gz", "$ZCAT g.gz", "$Z -dkr tree/.hidden"):
            self.alike(line)
        self.alike("head -c 9000 g.gz >cut.gz; $Z -dk cut.gz", 1)

    def test_the_stored_name_and_time(self):
        for stored in (b"original", b"../../original"):
            header = struct.pack("<3sBI2xH", b"\x1f\x8b\x08", 4 | 8, TIME + 1000, 4) + b"AB\0\0" + stored + b"\0"
            self.given("tree/named.gz", header + FILES["g.gz"][10:])
            self.alike("$Z -dkN tree/named.gz")
            self.assertEqual(snapshot(Path(self.folder, "stage"))["tree/original"][1:], (TIME + 1000, DATA))
            self.alike("$Z -dk tree/named.gz")


if __name__ == "__main__":
    unittest.main()
