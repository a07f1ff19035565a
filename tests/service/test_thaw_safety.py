#!/usr/bin/env python3
"""What thaw must never cost its user: a source whose output is not on disk, or more memory than it says."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from cli_support import SharedDaemonTest, ToolTest, compress, sample
from faults import FRUGAL, Faults, await_devices
from harness import PATIENCE, Daemon, program, wait_until

MIB = 1 << 20
TEXT = sample(50_000)
FRAME = compress(TEXT)


def shared_memory(pid):
    lines = [line.split()[0] for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "memfd:thaw" in line]
    return sum(int(end, 16) - int(start, 16) for start, end in (line.split("-") for line in lines))


class Removal(SharedDaemonTest):
    def traced(self, *arguments, failing=""):
        """The run, and its calls, with paths from the test's folder on."""
        with tempfile.TemporaryFile("w+") as log:
            env = {**os.environ, "LD_PRELOAD": program("file_calls.so"),
                   "FILE_CALLS_LOG": str(log.fileno()), "FILE_CALLS_FAILING": failing,
                   "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}
            result = self.thaw(*arguments, env=env, pass_fds=[log.fileno()])
            log.seek(0)
            return result, log.read().replace(f"{self.folder.resolve()}/", "").splitlines()

    def test_the_output_and_its_name_are_synced_first(self):
        self.write("d/a.zst", FRAME)
        result, calls = self.traced("--rm", "d/a.zst")
        self.assert_quiet(result)
        self.assertEqual(calls, ["fsync d/a", "fsync d", "unlink d/a.zst"])

    def test_synchronous_syncs_the_directory_too(self):
        self.write("d/a.zst", FRAME)
        self.assertEqual(self.traced("--synchronous", "d/a.zst")[1][1:], ["fsync d"])

    def test_many_files_share_a_sync(self):
        names = [f"d/{number:03}" for number in range(300)]
        for name in names:
            self.write(f"{name}.zst", FRAME)
        result, calls = self.traced("--rm", "-r", "d")
        self.assert_quiet(result)
        self.assertIn("sync", calls[0])
        self.assertEqual([call for call in calls if "sync" not in call], [f"unlink {name}.zst" for name in names])
        self.assertLess(len(calls), 450)
        self.assertEqual({self.read(name) for name in names}, {TEXT})

    def test_a_source_stays_if_its_output_cannot_be_synced(self):
        self.write("a.zst", FRAME)
        self.assert_fails(self.traced("--rm", "a.zst", failing="sync")[0],
                          "a.zst: it is kept, since a cannot be synced")
        self.assertEqual(self.read("a.zst"), FRAME)

    def test_an_output_may_take_the_name_of_a_source_that_waits(self):
        for force in ([], ["-f"]):
            (self.folder / "a").unlink(missing_ok=True)
            self.write("a.zst", FRAME)
            self.write("a.zst.zst", compress(b"the second"))
            self.assert_quiet(self.thaw("--rm", *force, "a.zst", "a.zst.zst"))
            self.assertEqual((self.listing(), self.read("a"), self.read("a.zst")),
                             (["a", "a.zst"], TEXT, b"the second"))

    def test_without_nameless_files_a_temporary_name_serves(self):
        self.write("a.zst", FRAME)
        self.write("bad.zst", FRAME[:-1])
        result, calls = self.traced("a.zst", "bad.zst", failing="tmpfile")
        self.assert_fails(result, "bad.zst: truncated")
        self.assertEqual((self.listing(), self.read("a")), (["a", "a.zst", "bad.zst"], TEXT))
        self.assertRegex("".join(calls), "^unlink .thaw-")


class Memory(ToolTest):
    def assert_takes_64_mib(self, names, output_mib):
        most = size = 0
        with Daemon("--device", "none") as daemon:
            command = [program("thaw"), "--socket", daemon.socket, "-c", *names]
            with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE) as process:
                while piece := process.stdout.read(MIB):
                    most, size = max(most, shared_memory(process.pid)), size + len(piece)
        self.assertEqual((process.returncode, size), (0, output_mib * MIB))
        self.assertIn(most, range(MIB, 64 * MIB + 1))

    def test_without_a_gpu_it_takes_64_mib(self):
        dense = compress(sample(2 * MIB), "-1") * 40
        self.write("zeros.zst", compress(bytes(64 * MIB)) * 12)
        self.write("dense.zst", dense)
        self.write("small.zst", compress(bytes(MIB), f"--stream-size={MIB}"))
        self.assert_takes_64_mib(["zeros.zst", *["dense.zst", *["small.zst"] * 15] * 3], 768 + 3 * 95)

    def test_small_files_that_come_while_large_ones_hold_all_memory(self):
        self.write("noise.zst", compress(os.urandom(4 * MIB), "-1") * 20)
        self.write("empty.zst", compress(b""))
        self.write("small.zst", compress(bytes(2 * MIB), f"--stream-size={2 * MIB}"))
        # The empty ones fill the first batches, so that the first large batch comes when the readers have grown.
        names = ["noise.zst", *["empty.zst"] * 2047, "noise.zst", *["small.zst"] * 20, "noise.zst"]
        self.assert_takes_64_mib(names, 3 * 80 + 40)

    def test_a_file_whose_ratio_swings(self):
        noise = compress(os.urandom(4 * MIB), "-1")
        self.write("a.zst", (compress(bytes(96 * MIB)) + noise * 16) * 4)
        self.assert_takes_64_mib(["a.zst"], 4 * 160)

    def test_every_room_that_it_is_charged_for_is_filled(self):
        """Without a GPU, three rooms of 8 MiB follow the one that is being written out. A race once lost one."""
        self.write("a.zst", compress(sample(2 * MIB), "-1") * 200)
        for _ in range(8):
            with Daemon("--device", "none") as daemon:
                command = [program("thaw"), "--socket", daemon.socket, "-c", "a.zst"]
                with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE) as process:
                    wait_until(lambda daemon=daemon: daemon.status()["bytes"]["out"] > 20 * MIB, "three rooms")
                    process.kill()

    def test_a_long_file_moves_to_a_gpu_once_that_is_ready(self):
        content = (sample(MIB) + bytes(15 * MIB)) * 20
        self.write("a.zst", compress(content, "-1"))
        with Faults(as_gpu=1, hanging=b"clCreateContext") as faults, Daemon(*FRUGAL, env=faults.env) as daemon:
            command = [program("thaw"), "--socket", daemon.socket, "-vc", "a.zst"]
            with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
                head = process.stdout.read(MIB)
                wait_until(lambda: faults.control.hangs, "the driver")
                faults.control.hanging = b""
                await_devices(daemon)
                self.assert_same(head + process.stdout.read(), content)
                self.assertRegex(process.stderr.read(), b"opencl, cpu\n$")
                self.assertEqual(process.wait(PATIENCE), 0)


if __name__ == "__main__":
    unittest.main()
