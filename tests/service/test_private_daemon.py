#!/usr/bin/env python3
"""A daemon that serves one inherited connection, under its client's limits."""

import gzip
import os
import resource
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import PATIENCE, SANITIZED, THREAD_SANITIZED, program, wait_until
from wire import (ALICE, DEVICES, END, ENDLESS_ROOM, KIB, MIB, Client, Status, Type, by_id, compress, decode, endless,
                  feed, memfd, needs_root, params, query, region, sample, span)

THAWD = [program("thawd"), "--config", os.devnull, "--on-demand"]
CONTENT = sample(MIB) * 20  # enough to tempt the daemon to load the drivers
FRAMES = [compress(CONTENT), gzip.compress(CONTENT, 1)]

plain_build = unittest.skipIf(SANITIZED or THREAD_SANITIZED, "a sanitizer does not start under such limits")


class PrivateTest(unittest.TestCase):
    def start(self, *args: str, limits: dict[int, int] | None = None, user: int | None = None,
              **env: str) -> Client:
        def restrict() -> None:
            for name, value in (limits or {}).items():
                resource.setrlimit(name, (value, value))

        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="thaw-")))
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = self.enterContext(subprocess.Popen(
                [*THAWD, "--connection=0", *args], stdin=theirs, stderr=self.enterContext(tempfile.TemporaryFile()),
                preexec_fn=restrict, user=user, env={**os.environ, "XDG_RUNTIME_DIR": str(self.directory), **env}))
        self.addCleanup(self.process.kill)
        return self.enterContext(Client(ours))

    def assert_exits_with(self, client: Client) -> None:
        client.socket.close()
        self.assertEqual(self.process.wait(PATIENCE), 0)

    def assert_decodes(self, client: Client) -> None:
        source, output = client.share(1, 8 * MIB), client.share(2, len(CONTENT))
        for frame in FRAMES:
            source[:len(frame)] = frame
            item = span(1, 0, len(frame)) + span(2, 0, len(CONTENT)) + params()
            self.assertEqual(client.call(Type.DECODE, decode([item])).results[0].status, Status.OK)
            self.assertTrue(output[:] == CONTENT)
            client.call(Type.OPEN, by_id(1) + params())
            progress = client.call(Type.FEED, feed(1, frame, span(2, 0, len(CONTENT)), END)).progress
            self.assertEqual((progress.status, progress.produced), (Status.OK, len(CONTENT)))
            client.call(Type.CLOSE, by_id(1))


class Life(PrivateTest):
    def test_it_listens_nowhere_and_ends_with_its_client(self) -> None:
        client = self.start("--device=none", "--idle-exit=0")
        self.assert_decodes(client)
        self.assertEqual((client.ask()["pid"], os.listdir(self.directory)), (self.process.pid, []))
        self.assert_exits_with(client)

    def test_it_ends_in_the_middle_of_work(self) -> None:
        client = self.start("--drain-time=1000")
        memory = client.share(1, ENDLESS_ROOM)
        client.call(Type.OPEN, by_id(1) + params())
        client.send(Type.DECODE, endless(1))
        wait_until(lambda: memory[:1] == b"x", "the decoding to begin")
        self.assert_exits_with(client)

    def test_it_ends_while_a_driver_is_stuck(self) -> None:
        vendor = Path(self.enterContext(tempfile.TemporaryDirectory()), "stuck.icd")
        os.mkfifo(vendor)  # the ICD loader waits for ever to open it
        client = self.start(OCL_ICD_VENDORS=str(vendor))
        client.send(Type.QUERY, query(DEVICES))
        wait_until(lambda: client.ask()["device_state"] == "starting", "the search to begin")
        self.assert_exits_with(client)

    def test_the_clients_service_manager_hears_nothing(self) -> None:
        manager = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK))
        manager.bind(self.enterContext(tempfile.TemporaryDirectory()) + "/notify")
        self.assert_exits_with(self.start(NOTIFY_SOCKET=manager.getsockname()))
        self.assertRaises(BlockingIOError, manager.recv, 99)

    def test_unfit_descriptors(self) -> None:
        for value, status, words in (("0", 1, "not a connected"), ("99", 1, "not a connected"), ("-1", 2, "number"),
                                     ("", 2, "number"), ("3x", 2, "number")):
            run = subprocess.run([*THAWD, "--connection", value], stdin=subprocess.DEVNULL, capture_output=True,
                                 text=True, timeout=PATIENCE)
            self.assertEqual(run.returncode, status)
            self.assertIn(words, run.stderr)


@plain_build
class Limits(PrivateTest):
    def test_it_decodes_under_small_limits_and_loads_no_driver(self) -> None:
        for limits in ({resource.RLIMIT_AS: 80 * MIB}, {resource.RLIMIT_AS: 600 * MIB},
                       {resource.RLIMIT_AS: 80 * MIB, resource.RLIMIT_STACK: 1024 * MIB},
                       {resource.RLIMIT_DATA: 32 * MIB}, {resource.RLIMIT_FSIZE: 0}, {resource.RLIMIT_NOFILE: 12},
                       {resource.RLIMIT_STACK: 96 * KIB, resource.RLIMIT_FSIZE: MIB}):
            with self.subTest(limits):
                client = self.start("--log-level=debug", limits=limits)
                self.assert_decodes(client)
                self.assertEqual(client.ask()["device_state"], "idle")
                self.assert_exits_with(client)

    @needs_root
    def test_two_threads_are_enough(self) -> None:
        if subprocess.run(["test", "-x", THAWD[0]], user=ALICE, check=False).returncode != 0:
            self.skipTest("other users cannot reach the build")
        client = self.start("--cpu-threads=8", limits={resource.RLIMIT_NPROC: 2}, user=ALICE + 100 + os.getpid() % 1000)
        self.assert_decodes(client)
        self.assert_exits_with(client)

    def test_a_region_past_the_address_space_names_the_limit(self) -> None:
        client = self.start(limits={resource.RLIMIT_AS: 64 * MIB})
        reply = client.offer(region(1, 64 * MIB), memfd(64 * MIB))
        self.assertEqual(reply.status, Status.NO_MEMORY)
        self.assertIn("ulimit -v", reply.text)


if __name__ == "__main__":
    unittest.main()
