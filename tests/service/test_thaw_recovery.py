#!/usr/bin/env python3
"""thaw(1) when its daemon or its device is lost in the middle of a file."""

import gzip
import os
import subprocess
import unittest

from cli_support import ToolTest, compress, sample
from containers import hadoop
from faults import FRUGAL, Faults, await_devices
from harness import PATIENCE, Daemon, program, wait_until
from test_warc import frames, warc

MIB = 1 << 20
PIECE = sample(4 * MIB)
PIECES = 48


class Recovery(ToolTest):
    def start_daemon(self, *arguments, env=None):
        """Each takes over the one socket's name."""
        self.daemon = self.enterContext(Daemon(*(arguments or ("--device", "none")), env=env))
        (self.folder / "next").symlink_to(self.daemon.socket)
        (self.folder / "next").rename(self.folder / "socket")

    def start_thaw(self, *arguments, **options):
        options.setdefault("stdin", subprocess.DEVNULL)
        process = self.enterContext(subprocess.Popen(
            [program("thaw"), "--socket", "socket", *arguments], cwd=self.folder,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options))
        self.addCleanup(process.kill)
        return process

    def assert_survives_kills(self, process, expected, offsets):
        """thaw can be only some buffers ahead of its reader, so each kill finds it in the middle of its stream."""
        received = []
        for offset in offsets:
            received.append(process.stdout.read(offset - sum(map(len, received))))
            self.daemon.kill()
            self.start_daemon()
        received.append(process.stdout.read())
        self.assertEqual((process.wait(PATIENCE), process.stderr.read()), (0, b""))
        self.assert_same(b"".join(received), expected)

    def test_one_long_frame_is_decoded_again_and_written_once(self):
        self.start_daemon()
        content = b"".join(b"%d" % number + PIECE for number in range(PIECES))
        self.write("a.zst", compress(content, "-1", "--long=24"))
        self.assert_survives_kills(self.start_thaw("-c", "a.zst"), content, [MIB, 70 * MIB])
        self.assertEqual(self.daemon.status()["frames"]["cpu"], 1)

    def test_frames_that_have_ended_are_not_decoded_again(self):
        self.start_daemon()
        frame = compress(PIECE, f"--stream-size={len(PIECE)}")
        with open(self.write("a.zst", b"prefix" + frame * PIECES), "rb") as file:
            file.seek(len(b"prefix"))
            self.assert_survives_kills(self.start_thaw(stdin=file), PIECE * PIECES, [15 * len(PIECE) + 1])
        self.assertIn(self.daemon.status()["frames"]["cpu"], range(1, PIECES - 15 + 1))

    def test_joined_formats_go_on_in_the_right_one(self):
        self.start_daemon()
        self.write("a.zst", compress(PIECE) + gzip.compress(PIECE, 1) * (PIECES // 2) + compress(PIECE) * 2)
        self.assert_survives_kills(self.start_thaw("-c", "a.zst"), PIECE * (PIECES // 2 + 3), [2 * len(PIECE)])
        self.assertIn(self.daemon.status()["frames"]["cpu"], range(3, PIECES // 2 + 3))

    def test_it_goes_on_with_a_file_s_own_dictionary_and_the_format_of_its_suffix(self):
        self.start_daemon()
        for name, start, frame in (("a.warc.zst", warc(2, [b""]), frames(2, [PIECE])),
                                   ("a.snappy", b"", hadoop("snappy", [PIECE]))):
            self.write(name, start + frame * PIECES)
            self.assert_survives_kills(self.start_thaw("-c", name), PIECE * PIECES, [15 * len(PIECE) + 1])
            self.assertIn(self.daemon.status()["frames"]["cpu"], range(1, PIECES - 15 + 2))

    def test_a_member_after_zeros_is_not_passed_through(self):
        self.start_daemon()
        member = gzip.compress(PIECE[:5000])
        process = self.start_thaw("-dcf", stdin=subprocess.PIPE, bufsize=0)
        process.stdin.write(member)
        first = process.stdout.read(1)
        self.daemon.kill()
        self.start_daemon()
        rest, errors = process.communicate(bytes(3) + member + b"\0plain")
        self.assertEqual((process.returncode, first + rest, errors), (0, PIECE[:5000] * 2 + b"\0plain", b""))

    def test_a_batch_of_files_is_sent_again(self):
        self.start_daemon()
        frame = compress(PIECE, f"--stream-size={len(PIECE)}")
        names = [self.write(f"{number}.zst", frame) for number in range(PIECES)]
        self.assert_survives_kills(self.start_thaw("-c", *names), PIECE * PIECES, [1, 100 * MIB])

    def test_a_pipe_goes_on_if_its_frame_is_still_at_hand(self):
        self.start_daemon()
        frame = compress(PIECE[:5000])
        process = self.start_thaw(stdin=subprocess.PIPE, bufsize=0)
        process.stdin.write(frame)
        first = process.stdout.read(1)
        self.daemon.kill()
        self.start_daemon()
        rest, errors = process.communicate(frame)
        self.assertEqual((process.returncode, first + rest, errors), (0, PIECE[:5000] * 2, b""))

    def test_padding_may_follow_the_member_at_which_it_goes_on(self):
        self.start_daemon()
        process = self.start_thaw(stdin=subprocess.PIPE, bufsize=0)
        process.stdin.write(gzip.compress(PIECE[:5000]))
        first = process.stdout.read(1)
        self.daemon.kill()
        self.start_daemon()
        rest, errors = process.communicate(bytes(3 * MIB))
        self.assertEqual((process.returncode, first + rest, errors), (0, PIECE[:5000], b""))

    def test_a_pipe_names_the_offset_reached(self):
        self.start_daemon()
        frame = compress(os.urandom(8 * MIB))
        with open(self.folder / "out", "wb") as out:
            process = self.enterContext(subprocess.Popen([program("thaw"), "--socket", "socket"], cwd=self.folder,
                                                         stdin=subprocess.PIPE, stdout=out, stderr=subprocess.PIPE))
        process.stdin.write(frame[:-100])
        process.stdin.flush()
        wait_until(lambda: (self.folder / "out").stat().st_size >= 7 * MIB, "the output")
        self.daemon.kill()
        self.start_daemon()
        self.assertRegex(process.communicate(frame[-100:])[1].decode(), "^thaw: standard input: the connection to the "
                         r"daemon was lost.* at input offset \d{7} and output offset \d{7}; a pipe .*\n$")
        self.assertEqual(process.returncode, 1)

    def lose_daemon_under_a_feed(self):
        wait_until(lambda: self.daemon.status()["streams"] == 1, "the stream")
        self.daemon.kill()

    def test_a_file_under_which_two_daemons_die_is_given_up(self):
        stuck = self.enterContext(Faults(hanging=b"clCreateContext"))
        self.write("a.zst", compress(PIECE))
        self.start_daemon(*FRUGAL, env=stuck.env)
        process = self.start_thaw("--rm", "--engine", "opencl", "a.zst")
        self.lose_daemon_under_a_feed()
        self.start_daemon(*FRUGAL, env=stuck.env)
        self.lose_daemon_under_a_feed()
        self.assertRegex(process.communicate()[1], b"^thaw: a.zst: the daemon died twice .* input offset 0 .*\n$")
        self.assertEqual((process.returncode, self.listing()), (1, ["a.zst", "socket"]))

    def test_a_daemon_that_stays_dead_leaves_no_partial_file(self):
        stuck = self.enterContext(Faults(hanging=b"clCreateContext"))
        self.write("a.zst", compress(PIECE))
        self.start_daemon(*FRUGAL, env=stuck.env)
        process = self.start_thaw("--rm", "--engine", "opencl", "a.zst")
        self.lose_daemon_under_a_feed()
        self.assertRegex(process.communicate()[1], b"^thaw: a.zst: the connection .* lost.* no daemon came back\n$")
        self.assertEqual((process.returncode, self.listing()), (1, ["a.zst", "socket"]))

    def test_a_frame_that_its_device_drops_is_decoded_again(self):
        faults = self.enterContext(Faults())
        self.start_daemon(*FRUGAL, env=faults.env)
        await_devices(self.daemon)
        content = PIECE[:100_000] * 200
        self.write("a.zst", compress(content))
        process = self.start_thaw("-c", "--engine", "opencl", "a.zst", bufsize=0)
        first = process.stdout.read(1)
        faults.control.dead_devices = 1
        rest = self.enterContext(subprocess.Popen(["tee", self.folder / "rest"], stdin=process.stdout,
                                                  stdout=subprocess.DEVNULL))
        wait_until(lambda: self.daemon.status()["frames"]["failed"] > 0, "the device's failure")
        faults.control.dead_devices = 0
        self.assertEqual((process.wait(10 * PATIENCE), process.stderr.read(), rest.wait()), (0, b"", 0))
        self.assert_same(first + self.read("rest"), content)


if __name__ == "__main__":
    unittest.main()
