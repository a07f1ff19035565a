#!/usr/bin/env python3
"""When thaw and thawctl start a daemon of their own."""

import ctypes
import json
import os
import resource
import select
import signal
import socket
import struct
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cli_support import Completed, ToolTest, compress, run, sample
from harness import PATIENCE, SANITIZED, program

PR_CAPBSET_DROP, CAP_SYS_RESOURCE = 24, 24
DATA = sample(10_240)
FRAME = compress(DATA)


@unittest.skipIf(os.path.exists("/run/thaw/thaw.sock"), "the system's daemon would answer")
class OnDemand(ToolTest):
    def setUp(self) -> None:
        super().setUp()
        self.socket = self.folder / "thaw.sock"
        (self.folder / "no-icd").mkdir()
        self.env = {**os.environ, "XDG_RUNTIME_DIR": str(self.folder), "OCL_ICD_VENDORS": str(self.folder / "no-icd")}
        self.env.pop("THAW_SOCKET", None)
        self.addCleanup(self.stop_daemon)

    def stop_daemon(self) -> None:
        if not self.socket.exists():
            return
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.socket))
            pid = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
            os.kill(pid, signal.SIGTERM)
            self.assertTrue(select.select([connection], [], [], PATIENCE)[0])

    def tool(self, name: str, *arguments: Any, **options: Any) -> Completed:
        return run([program(name), *arguments], env=self.env, **options)

    def status(self) -> Any:
        return json.loads(self.assert_quiet(self.tool("thawctl", "status", "--json")))

    def test_thaw_starts_one_daemon_for_all_and_leaves_opencl_alone(self) -> None:
        with ThreadPoolExecutor(6) as pool:
            for result in pool.map(lambda _: self.tool("thaw", input=FRAME), range(6)):
                self.assert_same(self.assert_quiet(result), DATA)
        status = self.status()
        self.assertEqual((status["frames"]["cpu"], status["device_state"]), (6, "idle"))

    def test_the_daemon_holds_none_of_its_starter_s_pipes(self) -> None:
        reading, writing = os.pipe()
        self.addCleanup(os.close, reading)
        self.assert_quiet(self.tool("thaw", input=FRAME, pass_fds=[writing], stdout=subprocess.DEVNULL))
        os.close(writing)
        self.assertTrue(select.select([reading], [], [], PATIENCE)[0])
        self.assertEqual(self.status()["frames"]["cpu"], 1)

    def test_the_shared_daemon_sheds_its_starter_s_soft_limits(self) -> None:
        def restrict() -> None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

        self.assert_same(self.assert_quiet(self.tool("thaw", input=FRAME, preexec_fn=restrict)), DATA)
        pid = self.status()["pid"]
        self.assertEqual(resource.prlimit(pid, resource.RLIMIT_FSIZE), (resource.RLIM_INFINITY,) * 2)
        self.assertGreaterEqual(os.sched_getaffinity(pid), os.sched_getaffinity(0))

    def test_a_starter_with_hard_limits_gets_a_daemon_of_its_own(self) -> None:
        content = os.urandom(20 << 20)
        limits = {resource.RLIMIT_FSIZE: 300 << 10} | ({} if SANITIZED else {resource.RLIMIT_AS: 100 << 20})
        for limit, size in limits.items():
            def restrict(limit: int = limit, size: int = size) -> None:
                resource.setrlimit(limit, (size, size))
                if os.geteuid() == 0:  # who could raise it again
                    ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_SYS_RESOURCE, 0, 0, 0)

            self.write("a.zst", compress(content, "-1"))
            result = self.tool("thaw", "-c", self.folder / "a.zst", preexec_fn=restrict)
            self.assert_same(self.assert_quiet(result), content)
            self.assertFalse(self.socket.exists())

    def test_it_decodes_with_no_folder_for_a_socket(self) -> None:
        self.env |= {"XDG_RUNTIME_DIR": str(self.folder / "missing"), "TMPDIR": str(self.folder / "missing")}
        self.assert_same(self.assert_quiet(self.tool("thaw", input=FRAME)), DATA)

    def test_status_starts_none_but_devices_does(self) -> None:
        self.assert_fails(self.tool("thawctl", "status"), "no thaw daemon")
        self.assertFalse(self.socket.exists())
        self.assertIn(b"no OpenCL device", self.assert_quiet(self.tool("thawctl", "devices")))
        self.assertEqual(self.status()["device_state"], "none")

    def test_a_named_socket_is_never_started(self) -> None:
        named = str(self.folder / "named.sock")
        self.assert_fails(self.tool("thaw", "--socket", named, input=FRAME), "no thaw daemon.*named.sock")
        self.env["THAW_SOCKET"] = named
        self.assert_fails(self.tool("thaw", input=FRAME), "no thaw daemon.*named.sock")
        self.assertEqual(self.listing(), ["no-icd"])


if __name__ == "__main__":
    unittest.main()
