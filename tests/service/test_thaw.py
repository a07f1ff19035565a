#!/usr/bin/env python3
"""thaw(1) on files and pipes, against a real daemon."""

import contextlib
import os
import pty
import random
import resource
import select
import signal
import stat
import struct
import subprocess
import unittest
from pathlib import Path
from typing import IO, Any, Optional

from cli_support import SharedDaemonTest, compress, run, sample
from harness import PATIENCE, Daemon, program, wait_until

DATA = sample(300_000)
FRAME = compress(DATA)
OTHER = sample(5_000, seed=2)
OTHER_FRAME = compress(OTHER)
WRONG_CHECKSUM = FRAME[:-1] + bytes([FRAME[-1] ^ 1])
MIB = 1 << 20


class Files(SharedDaemonTest):
    def test_the_suffix_names_the_output_and_the_source_stays(self) -> None:
        for name in ("a.zst", "b.zstd", "c.tzst", "-.zst"):
            self.write(name, FRAME)
        self.assertEqual(self.assert_quiet(self.thaw("-d", "--", "a.zst", "b.zstd", "c.tzst", "-.zst")), b"")
        self.assertEqual(self.listing(), ["-", "-.zst", "a", "a.zst", "b", "b.zstd", "c.tar", "c.tzst"])
        for name in ("a", "b", "c.tar", "-"):
            self.assert_same(self.read(name), DATA)

    def test_another_suffix_needs_an_output(self) -> None:
        self.write("a.bin", FRAME)
        self.write(".zst", FRAME)
        self.assert_fails(self.thaw("a.bin", ".zst"), r"^thaw: a\.bin: unknown suffix", r"\.zst: unknown suffix")
        self.assert_quiet(self.thaw("a.bin", "-o", "out"))
        self.assert_same(self.read("out"), DATA)

    def test_the_longest_name(self) -> None:
        self.write("n" * 251 + ".zst", FRAME)
        self.assert_quiet(self.thaw("n" * 251 + ".zst"))
        self.assert_same(self.read("n" * 251), DATA)

    def test_empty_content_gives_an_empty_file(self) -> None:
        self.write("a.zst", compress(b""))
        self.assert_quiet(self.thaw("a.zst"))
        self.assertEqual(self.read("a"), b"")

    def test_mode_and_time_are_copied(self) -> None:
        source = self.write("a.zst", FRAME)
        source.chmod(0o4754)
        os.utime(source, ns=(10**18, 10**18 + 123_456_000))
        self.assert_quiet(self.thaw("a.zst"))
        status = (self.folder / "a").stat()
        self.assertEqual((stat.S_IMODE(status.st_mode), status.st_mtime_ns), (0o754, 10**18 + 123_456_000))

    def test_output_from_a_pipe_follows_the_umask(self) -> None:
        self.assert_quiet(self.thaw("-o", "out", input=FRAME, umask=0o027))
        self.assertEqual(stat.S_IMODE((self.folder / "out").stat().st_mode), 0o640)

    def test_an_existing_output_is_replaced_only_by_force(self) -> None:
        self.write("a.zst", FRAME)
        self.write("a", b"old")
        self.assert_fails(self.thaw("--rm", "a.zst"), r"a\.zst: a already exists")
        self.assertEqual((self.read("a"), self.listing()), (b"old", ["a", "a.zst"]))
        self.assert_quiet(self.thaw("-f", "a.zst"))
        self.assert_same(self.read("a"), DATA)

    def test_force_replaces_a_link_and_not_its_target(self) -> None:
        self.write("a.zst", FRAME)
        (self.folder / "a").symlink_to(self.write("target", b"old"))
        self.assert_quiet(self.thaw("-f", "a.zst"))
        self.assertEqual(self.read("target"), b"old")
        self.assert_same(self.read("a"), DATA)

    def test_a_link_to_standard_output_is_written_through(self) -> None:
        (self.folder / "stdout").symlink_to("/proc/self/fd/1")
        with open(self.folder / "out", "wb") as out:
            self.assert_quiet(self.thaw("-f", "-o", "stdout", input=FRAME, stdout=out))
        self.assertTrue((self.folder / "stdout").is_symlink())
        self.assert_same(self.read("out"), DATA)

    def test_the_input_is_never_its_own_output(self) -> None:
        source = self.write("a.zst", FRAME)
        os.link(source, self.folder / "twin")
        for arguments in (["-o", "a.zst"], ["-f", "-o", "./a.zst"], ["-f", "--rm", "-o", "twin"]):
            self.assert_fails(self.thaw("a.zst", *arguments), "would overwrite this input")
        with open(source, "ab") as appending:
            self.assert_fails(self.thaw("-c", "a.zst", stdout=appending), "would overwrite this input")
        self.assertEqual(self.listing(), ["a.zst", "twin"])
        self.assert_same(self.read("a.zst"), FRAME)

    def test_rm_removes_only_sources_that_have_their_own_file(self) -> None:
        self.write("good.zst", FRAME)
        self.write("bad.zst", FRAME[:-1])
        os.mkfifo(self.folder / "fifo")
        with subprocess.Popen(["cat", self.folder / "fifo"], stdout=subprocess.DEVNULL):
            self.assert_quiet(self.thaw("--rm", "good.zst", "-o", "fifo"))
        for arguments in (["-c"], ["-t"], ["-k", "-o", "kept"]):
            self.assert_quiet(self.thaw("--rm", "good.zst", *arguments))
        self.assert_fails(self.thaw("--rm", "bad.zst", "good.zst"), "bad.zst: truncated")
        self.assertEqual(self.listing(), ["bad.zst", "fifo", "good", "kept"])

    def test_inputs_are_joined_in_one_output_or_not_at_all(self) -> None:
        self.write("a.zst", FRAME)
        self.write("b.zst", OTHER_FRAME)
        self.assert_same(self.assert_quiet(self.thaw("-c", "a.zst", "-", "b.zst", input=FRAME)), DATA * 2 + OTHER)
        self.assert_quiet(self.thaw("--rm", "-o", "both", "b.zst", "a.zst"))
        self.assert_same(self.read("both"), OTHER + DATA)
        self.assert_fails(self.thaw("-o", "part", "a.zst", "absent.zst"), "absent.zst: No such file")
        self.assertEqual(self.listing(), ["a.zst", "b.zst", "both"])

    def test_recursion_takes_regular_files_in_order(self) -> None:
        self.write("tree/z.zst", FRAME)
        self.write("tree/sub/a.zst", OTHER_FRAME)
        (self.folder / "tree/loop").symlink_to(".")
        os.mkfifo(self.folder / "tree/fifo.zst")
        self.assert_fails(self.thaw("tree"), "tree: is a directory")
        self.assert_quiet(self.thaw("-r", "tree", "-o", "tree/sub/all"))
        self.assert_same(self.read("tree/sub/all"), OTHER + DATA)
        self.assert_fails(self.thaw("-r", "tree"), "tree/sub/all: unknown suffix")
        self.assert_same(self.read("tree/sub/a") + self.read("tree/z"), OTHER + DATA)

    def test_many_files_need_few_descriptors(self) -> None:
        for number in range(200):
            self.write(f"tree/{number:03}.zst", OTHER_FRAME if number % 50 else FRAME[:-9])
        result = self.thaw("-r", "tree", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)))
        self.assert_fails(result, *["truncated"] * 4)
        self.assertEqual({self.read(f"tree/{number:03}") for number in range(200) if number % 50}, {OTHER})

    def test_testing_writes_nothing_and_verbose_reports(self) -> None:
        self.write("a.any", FRAME)
        result = self.thaw("-tv", "a.any")
        self.assertEqual(result.stderr.decode(), f"a.any: {len(FRAME)} -> {len(DATA)} bytes, cpu\n")
        self.assertEqual((result.returncode, result.stdout, self.listing()), (0, b"", ["a.any"]))
        self.assert_quiet(self.thaw("-tvq", "a.any"))
        self.assert_fails(self.thaw("-tq", input=WRONG_CHECKSUM), "standard input: checksum mismatch")


class BadInput(SharedDaemonTest):
    def test_each_bad_file_gets_one_line_and_the_rest_are_decoded(self) -> None:
        huge_window = bytes.fromhex("28b52ffd 00 b0 010000")
        needs_dictionary = bytes.fromhex("28b52ffd 03 00") + struct.pack("<I", 123456) + bytes.fromhex("010000")
        causes = {
            "cut.zst": (FRAME[:50_000], "truncated"),
            "empty.zst": (b"", "truncated"),
            "plain.zst": (DATA, "not in a known compressed format"),
            "sum.zst": (WRONG_CHECKSUM, "checksum mismatch"),
            "tail.zst": (FRAME + b"rubbish", "trailing data"),
            "window.zst": (huge_window, f"window.* {4 << 30} bytes"),
            "dictionary.zst": (needs_dictionary, r"needs a dictionary \(id 123456\)"),
        }
        for name, (data, _) in causes.items():
            self.write(name, data)
        self.write("good.zst", FRAME)
        lines = [f"^thaw: {name}: .*{cause}" for name, (_, cause) in causes.items()]
        self.assert_fails(self.thaw(*causes, "absent.zst", "good.zst"), *lines, "absent.zst: No such file")
        self.assertEqual(self.listing(), sorted([*causes, "good", "good.zst", "tail"]))
        self.assert_same(self.read("good"), DATA)

    def test_a_failure_spares_the_file_that_force_would_replace(self) -> None:
        self.write("a.zst", WRONG_CHECKSUM)
        self.write("a", b"old")
        self.assert_fails(self.thaw("-f", "--rm", "a.zst"), "checksum mismatch")
        self.assertEqual((self.read("a"), self.listing()), (b"old", ["a", "a.zst"]))

    def test_no_check_skips_the_checksum(self) -> None:
        self.assert_same(self.assert_quiet(self.thaw("--no-check", input=WRONG_CHECKSUM)), DATA)

    def test_frames_before_a_fault_reach_standard_output(self) -> None:
        result = self.thaw(input=FRAME + b"rubbish")
        self.assert_fails(result, "standard input: trailing data")
        self.assert_same(result.stdout, DATA)

    def test_a_read_error_is_not_taken_for_the_end(self) -> None:
        with open(self.folder / "write-only", "wb") as unreadable:
            self.assert_fails(self.thaw(stdin=unreadable), "standard input: cannot read: Bad file descriptor")

    def test_hostile_names_are_escaped(self) -> None:
        result = self.thaw(b"a\nb\x1b[2J\xff\\%s" + "\u202e\u009bé.zst".encode())
        shown = r"a\x0ab\x1b[2J\xff\\%s\xe2\x80\xae\xc2\x9bé.zst"
        self.assertEqual(result.stderr.decode(), f"thaw: {shown}: No such file or directory\n")

    def test_a_terminal_is_not_read(self) -> None:
        ends = pty.openpty()
        for end in ends:
            self.addCleanup(os.close, end)
        self.assert_fails(self.thaw(stdin=ends[1]), "standard input: is a terminal")


class Options(SharedDaemonTest):
    def test_a_dictionary(self) -> None:
        self.write("a.zst", compress(OTHER, "-D", str(self.write("words", OTHER))))
        self.assert_same(self.assert_quiet(self.thaw("-c", "-D", "words", "a.zst")), OTHER)
        self.assert_fails(self.thaw("-c", "a.zst"), r"a\.zst: .*corrupt")
        self.assert_fails(self.thaw("-c", "-D", "absent", "a.zst"), "dictionary absent: No such file")
        os.truncate(self.write("huge", b""), 3 << 30)
        self.assert_fails(self.thaw("-c", "-D", "huge", "a.zst"), "dictionary huge: File too large")

    def test_size_is_the_room(self) -> None:
        self.assert_same(self.assert_quiet(self.thaw("--size", str(len(DATA)), input=FRAME)), DATA)
        self.assert_fails(self.thaw("--size", str(len(DATA) - 1), input=FRAME), r"does not fit.*--size 299999")

    def test_formats(self) -> None:
        self.assert_same(self.assert_quiet(self.thaw("--format", "zstd", "--engine", "cpu", input=FRAME)), DATA)
        self.assert_fails(self.thaw("--format", "deflate", input=FRAME), "standard input: corrupt")
        for room in ([], ["--size", "1M"]):
            self.assertEqual(self.assert_quiet(self.thaw("--format", "lz4-block", *room, input=b"\x50hello")), b"hello")

    def test_bad_command_lines(self) -> None:
        for arguments, cause in {
            ("-dx",): "bad option -x", ("--frob",): "bad option --frob", ("--rm=1",): "bad option --rm=1",
            ("-o",): "-o needs a value", ("--engine", "gpu"): "unknown engine 'gpu'",
            ("--format", "xz"): "unknown format 'xz'", ("--size", "-1"): "--size takes a number",
            ("-z",): "only decompresses", ("--long=32",): "--long takes a number from 10 to 31",
            ("--output-dir-flat=",): "cannot be empty",
        }.items():
            self.assert_fails(self.thaw(*arguments), cause)

    def test_help_and_version_need_no_daemon(self) -> None:
        absent = [program("thaw"), "--socket", self.folder / "absent"]
        self.assertIn(b"--engine NAME", self.assert_quiet(run([*absent, "--help"])))
        self.assertEqual(self.assert_quiet(run([*absent, "--version"])).decode(),
                         f"thaw {self.daemon.status()['version']}\n")
        self.assert_fails(run(absent, input=FRAME), "no thaw daemon.*/absent")


def pipe_of(end: Optional[IO[bytes]]) -> IO[bytes]:
    assert end
    return end


def restore_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class Interruptions(SharedDaemonTest):
    def start(self, *arguments: Any, **options: Any) -> "subprocess.Popen[bytes]":
        process = self.enterContext(subprocess.Popen(
            self.command("thaw", *arguments), cwd=self.folder, bufsize=0, stdin=subprocess.PIPE,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options))
        self.addCleanup(process.kill)
        return process

    def start_writing(self, *arguments: Any, **options: Any) -> "subprocess.Popen[bytes]":
        """Returns once it has written part of a file, and waits for more input."""
        process = self.start(*arguments, **options)
        pipe_of(process.stdin).write(OTHER_FRAME)
        descriptors = Path(f"/proc/{process.pid}/fd")

        def has_written() -> bool:
            with contextlib.suppress(FileNotFoundError):
                return any(fd.resolve().parent == self.folder and fd.stat().st_size for fd in descriptors.iterdir())
            return False

        wait_until(has_written, "partial output")
        return process

    def test_a_slow_pipe_is_decoded_as_it_comes(self) -> None:
        process = self.start()
        for _ in range(3):
            pipe_of(process.stdin).write(OTHER_FRAME)
            received = b""
            while len(received) < len(OTHER):
                self.assertTrue(select.select([process.stdout], [], [], PATIENCE)[0])
                received += pipe_of(process.stdout).read(MIB) or self.fail("the output ended")
            self.assert_same(received, OTHER)
        self.assertEqual((process.communicate(), process.returncode), ((b"", b""), 0))

    def test_bad_data_ends_it_while_the_pipe_stays_open(self) -> None:
        process = self.start()
        pipe_of(process.stdin).write(b"this is no frame")
        self.assertEqual(process.wait(PATIENCE), 1)

    def test_signals_leave_no_partial_file(self) -> None:
        self.write("out", b"old")
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL):
            process = self.start_writing("-f", "-o", "out", preexec_fn=restore_signals)
            process.send_signal(number)
            self.assertEqual(process.wait(PATIENCE), -number)
            self.assertEqual((self.listing(), self.read("out")), (["out"], b"old"))

    def test_an_ignored_hangup_stays_ignored(self) -> None:
        process = self.start_writing("-o", "out", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
        process.send_signal(signal.SIGHUP)
        process.communicate(OTHER_FRAME)
        self.assert_same(self.read("out"), OTHER * 2)

    def test_an_output_that_appears_meanwhile_is_kept(self) -> None:
        process = self.start_writing("-o", "out")
        self.write("out", b"theirs")
        self.assertIn(b"out already exists", process.communicate()[1])
        self.assertEqual((process.returncode, self.listing(), self.read("out")), (1, ["out"], b"theirs"))

    def test_a_dead_daemon_leaves_no_partial_file(self) -> None:
        with Daemon("--device", "none") as doomed:
            process = self.start_writing("--socket", doomed.socket, "-o", "out")
            doomed.kill()
            self.assertRegex(process.communicate(OTHER_FRAME)[1], b"^thaw: standard input: .*connection.*\n$")
        self.assertEqual((process.returncode, self.listing()), (1, []))

    def test_a_closed_pipe_ends_it_quietly(self) -> None:
        for python_signals_undone, status in ((True, -signal.SIGPIPE), (False, 1)):
            process = self.start(restore_signals=python_signals_undone)
            pipe_of(process.stdout).close()
            pipe_of(process.stdin).write(OTHER_FRAME)
            self.assertEqual((process.wait(PATIENCE), pipe_of(process.stderr).read()), (status, b""))

    def test_a_full_disk_leaves_no_partial_file(self) -> None:
        self.write("a.zst", compress(bytes(3 * MIB)))
        result = self.thaw("--rm", "a.zst", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB)))
        self.assert_fails(result, r"a\.zst: cannot write a: File too large")
        self.assertEqual(self.listing(), ["a.zst"])
        with open("/dev/full", "wb") as full:
            self.assert_fails(self.thaw("-c", "a.zst", stdout=full), "cannot write standard output: No space left")

    def test_a_closed_standard_output_is_an_error(self) -> None:
        self.assert_fails(self.thaw(input=FRAME, preexec_fn=lambda: os.close(1)), "cannot write standard output")


class LongInput(SharedDaemonTest):
    def test_every_byte_survives_the_growth_of_the_buffers(self) -> None:
        noise = random.Random(3).randbytes(37 * MIB)
        data = noise + sample(MIB) * 100 + noise[:MIB]
        frames = compress(data, "-1") + FRAME
        self.assert_same(self.assert_quiet(self.thaw(input=frames)), data + DATA)
        self.write("small.zst", OTHER_FRAME)
        self.write("large.zst", frames)
        self.assert_quiet(self.thaw("small.zst", "large.zst"))
        self.assert_same(self.read("large"), data + DATA)

    def test_memory_stays_bounded_past_four_gibibytes(self) -> None:
        block_count = 33_000
        block = (128 << 10 << 3 | 1 << 1).to_bytes(3, "little") + b"x"  # 128 KiB of one byte
        self.write("a.zst", bytes.fromhex("28b52ffd 00 38") + block * block_count + bytes.fromhex("010000"))
        with subprocess.Popen(self.command("thaw", "-tv", self.folder / "a.zst"), stderr=subprocess.PIPE) as process:
            most = 0
            while not select.select([process.stderr], [], [], 0.02)[0]:
                most = max(most, self.daemon.status()["region_bytes"])
            self.assertIn(f"-> {block_count * 128 << 10} bytes".encode(), process.communicate()[1])
        self.assertEqual(process.returncode, 0)
        self.assertTrue(MIB < most <= 960 * MIB, most)


if __name__ == "__main__":
    unittest.main()
