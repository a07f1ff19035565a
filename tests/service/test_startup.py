#!/usr/bin/env python3
"""thawd's options and configuration, its socket's path, and its life under systemd."""

import grp
import os
import re
import resource
import shutil
import socket
import stat
import struct
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

from harness import PATIENCE, SOURCE, THREAD_SANITIZED, Daemon, program, wait_until
from wire import ALICE, BOB, DEVICES, MIB, Client, Type, acting_as, by_id, needs_root, params

THAWD = [program("thawd"), "--config", os.devnull, "--device", "none"]


class StartupTest(unittest.TestCase):
    def setUp(self) -> None:
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="thaw-")))
        self.socket = self.directory / "thaw.sock"
        self.thawd = [*THAWD, "--socket", str(self.socket)]

    def run_thawd(self, *args: str) -> tuple[int, str]:
        run = subprocess.run([*self.thawd, *args], capture_output=True, text=True, timeout=PATIENCE)
        return run.returncode, run.stdout + run.stderr

    def spawn(self, command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
        process = self.enterContext(subprocess.Popen(command, stderr=subprocess.PIPE, **options))
        self.addCleanup(process.kill)
        return process

    def status(self) -> Any:
        wait_until(self.socket.exists, "the socket")
        with Client(str(self.socket)) as client:
            return client.ask()

    def open_stream(self) -> Client:
        """One that a daemon which is stopping waits for."""
        self.status()
        client = self.enterContext(Client(str(self.socket)))
        client.call(Type.OPEN, by_id(1) + params())
        return client


class Options(StartupTest):
    def test_bad_arguments_name_their_fault(self) -> None:
        for args, words in ((["--bogus"], 'unknown option "--bogus"'), (["-x"], 'unknown option "-x"'),
                            (["--cpu-threads"], 'no value after "--cpu-threads"'),
                            (["stray"], 'unexpected argument "stray"'),
                            (["--set", "device"], "KEY=VALUE"), (["--set", "a\nb=1"], r'unknown key "a\x0ab"'),
                            (["--cpu-threads", "-1"], "cpu-threads takes a whole number from 1 to 1024"),
                            (["--set", "batches-in-flight=17"], "from 1 to 16"),
                            (["--device-memory", "1.5G"], "a size from 1M to 1T"),
                            (["--device-memory", "16777217T"], "a size"),
                            (["--device-memory", str(2**64 + 2**30)], "a size"),
                            (["--set", "group-size=48"], "one of 32|64|128|256"),
                            (["--set", "execution=auto|walk"], "one of auto|walk|chase"),
                            (["--set", "socket-mode=0668"], "octal"), (["--socket", ""], "socket takes a value"),
                            (["--device=none"] * 8, "more than 8"),
                            (["--config", str(self.directory / "absent")], "absent: No such file"),
                            (["--config", str(self.directory)], "Is a directory")):
            with self.subTest(args):
                status, output = self.run_thawd(*args)
                self.assertEqual((status, output.count("\n")), (2, 1), output)
                self.assertIn(words, output)

    def test_faults_in_the_file_name_their_line(self) -> None:
        config = self.directory / "bad.conf"
        for text, words in ((b"# one\n\ncolour = red\n", ':3: unknown key "colour"'),
                            (b"max-items = 5\r\n  batch-delay = soon\r\n", ":2: batch-delay takes"),
                            (b"max-items = 5\nplain-kernels\n", ":2: expected KEY = VALUE"),
                            (b'socket = "/a ;b"\n', ":1: the value of socket begins with a quote"),
                            (b"max-window = '1' G\n", ":1: the value of max-window begins with a quote"),
                            (b"max-window = 1 0 M\n", ":1: max-window takes a size"),
                            (b"[limits]\nmax-items = 5\n", ":2: max-items is under [limits]"),
                            (b"socket = " + b"x" * 191, ":1: not a line of text of at most 199 bytes"),
                            ("max-items = 5".encode("utf-16"), ":1: not a line of text")):
            with self.subTest(words):
                config.write_bytes(text)
                status, output = self.run_thawd("--config", str(config))
                self.assertEqual(status, 2)
                self.assertIn(f"{config}{words}", output)

    def test_the_command_line_overrides_the_file(self) -> None:
        config = ("\ufeff#" + "long " * 99 + "\r\nmax-items = 5\r\n\tmax-requests=6 ; few\r\nmax-regions = 7\r\n"
                  + "device = gpu\r\n" * 8 + "max-message-size = 3MiB\r\nsocket-mode = 0640")
        with Daemon("--set", "max-items=50", "--max-regions", "70", "--device", "none", config=config) as daemon:
            with Client(daemon.socket) as client:
                self.assertEqual(struct.unpack_from("<4I", client.welcome, 48), (3 * MIB, 50, 6, 70))
            self.assertEqual(stat.S_IMODE(os.stat(daemon.socket).st_mode), 0o640)

    def test_settings_as_people_type_them(self) -> None:
        for line in ("max-window = 1G", "max-window = 1 GiB", "max-window=1024\tmb", 'max-window = "1 GiB"',
                     "max-window = '1G' # plenty", "max-window = 1 G # plenty", "Max-Window = 1G", "MAX_WINDOW: 1G",
                     "# old line ends\rmax-window = 1G", "\u00a0max-window =\u00a01\u00a0GiB"):
            with self.subTest(line), Daemon(config=f'{line}\nLog-Level = "DEBUG"\ndevice = None\n') as daemon:
                with Client(daemon.socket) as client:
                    self.assertEqual(struct.unpack_from("<Q", client.welcome, 24), (1024 * MIB,))
                    self.assertEqual(client.ask(DEVICES)["devices"], [])
                self.assertIn("debug: client 1 connected", daemon.log())

    def test_a_path_keeps_its_case_and_its_hashes(self) -> None:
        config = self.directory / "thawd.conf"
        for name, typed in (("A#b #c", "{} # here"), ("a # b", '"{}"'), ("it's", '"{}" ; here')):
            self.socket = self.directory / name
            config.write_text("socket = " + typed.format(self.socket))
            process = self.spawn([*THAWD, "--config", str(config)])
            self.assertEqual(self.status()["pid"], process.pid)

    def test_help_manual_and_sample_agree(self) -> None:
        status, output = self.run_thawd("--help")
        keys = re.findall(r"^  --(\S+)", output.partition("key of the configuration file")[2], re.MULTILINE)
        sample = (SOURCE / "systemd/thawd.conf").read_text(encoding="utf-8")
        manual = (SOURCE / "man/thawd.8.md").read_text(encoding="utf-8")
        self.assertEqual(status, 0)
        self.assertCountEqual(keys, re.findall(r"^#(\S+) = ", sample, re.MULTILINE))
        self.assertCountEqual(keys, re.findall(r"\*\*([a-z-]+)\*\* = ", manual))
        self.assertRegex(self.run_thawd("--version")[1], r"^thawd \d+\.\d+")

        config = re.sub(r"^#(?=\w)", "", sample, flags=re.MULTILINE)
        with Daemon("--device=none", f"--socket-group={os.getgid()}", config=config) as configured, \
                Daemon("--device=none") as plain, Client(configured.socket) as one, Client(plain.socket) as other:
            self.assertEqual(one.welcome, other.welcome)


class SocketPath(StartupTest):
    def test_the_default_is_private_and_in_the_runtime_directory(self) -> None:
        process = self.spawn(THAWD, env={**os.environ, "XDG_RUNTIME_DIR": str(self.directory)}, umask=0)
        self.assertEqual(self.status()["pid"], process.pid)
        self.assertEqual(stat.S_IMODE(self.socket.stat().st_mode), 0o600)
        self.assertEqual(os.listdir(self.directory), ["thaw.sock"])

    @needs_root
    def test_a_group_is_let_in_and_others_are_not(self) -> None:
        self.directory.chmod(0o755)
        self.spawn([*self.thawd, "--socket-group", str(ALICE)])
        self.status()
        self.assertEqual((stat.S_IMODE(self.socket.stat().st_mode), self.socket.stat().st_gid), (0o660, ALICE))
        with acting_as(ALICE), Client(str(self.socket)) as client:
            self.assertEqual(client.ask()["users"], 1)
        with acting_as(BOB), self.assertRaises(PermissionError):
            Client(str(self.socket))

    def test_a_group_by_name(self) -> None:
        self.assertEqual(self.run_thawd("--socket-group", "no such"),
                         (1, 'thawd: error: socket-group: there is no group "no such"\n'))
        self.spawn([*self.thawd, "--socket-group", grp.getgrgid(os.getgid()).gr_name, "--socket-mode", "0620"])
        self.status()
        self.assertEqual((stat.S_IMODE(self.socket.stat().st_mode), self.socket.stat().st_gid), (0o620, os.getgid()))

    def test_other_files_are_never_replaced(self) -> None:
        self.socket.write_text("precious")
        self.assertEqual(self.run_thawd("--on-demand"),
                         (1, f"thawd: error: {self.socket} exists and is not a socket\n"))
        self.assertEqual(self.socket.read_text(), "precious")

    def test_unusable_paths(self) -> None:
        for name, words in (("absent/thaw.sock", "No such file"), ("x" * 100, "longer than 103")):
            status, output = self.run_thawd("--socket", str(self.directory / name))
            self.assertEqual(status, 1)
            self.assertIn(words, output)

    def test_a_live_daemon_is_never_replaced(self) -> None:
        first = self.spawn(self.thawd)
        self.status()
        self.assertEqual(self.run_thawd(), (1, f"thawd: error: another daemon is listening on {self.socket}\n"))
        self.assertEqual(self.run_thawd("--on-demand"), (0, ""))
        self.assertEqual(self.status()["pid"], first.pid)

    def test_one_of_many_replaces_a_stale_socket(self) -> None:
        for name in ("thaw.sock", "thaw.sock.new"):
            with socket.socket(socket.AF_UNIX) as stale:
                stale.bind(str(self.directory / name))
        racers = [self.spawn([*self.thawd, "--on-demand"]) for _ in range(12)]
        wait_until(lambda: [racer.poll() for racer in racers].count(0) >= 11, "the losers to leave")
        self.assertEqual([racer.pid for racer in racers if racer.poll() is None], [self.status()["pid"]])
        self.assertEqual(os.listdir(self.directory), ["thaw.sock"])

    def test_a_successors_socket_is_left_alone(self) -> None:
        first = self.spawn(self.thawd)
        self.status()
        self.socket.unlink()
        second = self.spawn(self.thawd)
        self.status()
        first.terminate()
        self.assertEqual((first.wait(PATIENCE), self.status()["pid"]), (0, second.pid))

    def test_a_successor_takes_the_path_from_a_daemon_that_is_stopping(self) -> None:
        first = self.spawn([*self.thawd, "--drain-time=1000"])
        client = self.open_stream()
        first.terminate()
        second = self.spawn(self.thawd)
        wait_until(lambda: self.status()["pid"] == second.pid, "the successor")
        self.assertEqual((client.ask()["pid"], stat.S_IMODE(self.socket.stat().st_mode)), (first.pid, 0o600))
        client.socket.close()
        self.assertEqual((first.wait(PATIENCE), self.status()["pid"]), (0, second.pid))
        self.assertEqual(os.listdir(self.directory), ["thaw.sock"])


class Life(StartupTest):
    def test_idle_time_counts_from_the_last_client(self) -> None:
        with Daemon("--on-demand", "--device=none", "--idle-exit=1") as daemon:
            with Client(daemon.socket) as client:
                self.assertTrue(client.is_silent(1.2))
                left_at = time.monotonic()
            self.assertEqual(daemon.wait(), 0)
            self.assertGreater(time.monotonic() - left_at, 0.9)
            self.assertFalse(os.path.exists(daemon.socket))

    def test_on_demand_leaves_devices_alone(self) -> None:
        with Daemon("--on-demand") as daemon:
            self.assertEqual(daemon.status()["device_state"], "idle")

    @unittest.skipIf(THREAD_SANITIZED, "the sanitizer's own thread wakes ten times a second")
    def test_an_idle_daemon_never_wakes(self) -> None:
        with Daemon("--device=none") as daemon, Client(daemon.socket) as client:
            def activity() -> list[str]:
                time.sleep(0.3)
                texts = [path.read_text() for path in Path("/proc", str(daemon.pid), "task").glob("*/status")]
                return re.findall(r"(?:State|ctxt_switches):.*", "".join(texts))

            client.share(1, MIB)
            before = activity()
            self.assertEqual(activity(), before)
            self.assertEqual({line.split()[1] for line in before if line.startswith("State")}, {"S"})

    def test_the_descriptor_limit_is_raised(self) -> None:
        process = self.spawn(self.thawd, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 512)))
        self.status()
        self.assertEqual(resource.prlimit(process.pid, resource.RLIMIT_NOFILE), (512, 512))


@unittest.skipUnless(shutil.which("systemd-socket-activate"), "systemd's tools are not installed")
class Systemd(StartupTest):
    def activate(self, *options: str) -> "subprocess.Popen[bytes]":
        unused = self.directory / "unused.sock"
        process = self.spawn(["systemd-socket-activate", "--listen", str(self.socket), *options, *THAWD,
                              "--socket", str(unused)])
        assert process.stderr
        self.assertIn(b"Listening", process.stderr.readline())
        return process

    def test_activation_and_notification(self) -> None:
        manager = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        manager.bind(str(self.directory / "notify"))
        manager.settimeout(PATIENCE)
        process = self.activate(f"--setenv=NOTIFY_SOCKET={self.directory}/notify")
        self.assertEqual((self.status()["pid"], manager.recv(99)), (process.pid, b"READY=1"))
        process.terminate()
        self.assertEqual((manager.recv(99), process.wait(PATIENCE)), (b"STOPPING=1", 0))
        self.assertCountEqual(os.listdir(self.directory), ["notify", "thaw.sock"])

    def test_a_daemon_that_waits_for_a_stream_goes_on_accepting(self) -> None:
        process = self.activate()
        client = self.open_stream()
        process.terminate()
        assert process.stderr
        self.assertTrue(any(b"stopping" in line for line in process.stderr))
        self.assertEqual(self.status()["pid"], process.pid)
        client.call(Type.CLOSE, by_id(1))
        self.assertEqual((process.wait(PATIENCE), os.listdir(self.directory)), (0, ["thaw.sock"]))

    def test_the_watchdog_is_fed(self) -> None:
        manager = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        manager.bind(str(self.directory / "notify"))
        manager.settimeout(PATIENCE)
        self.spawn(self.thawd, env={**os.environ, "NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "100000"})
        self.assertEqual([manager.recv(99) for _ in range(4)], [b"READY=1", *[b"WATCHDOG=1"] * 3])

    def test_the_wrong_kind_of_socket(self) -> None:
        process = self.activate("--datagram")
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(b"wake up", str(self.socket))
        self.assertEqual(process.wait(PATIENCE), 1)
        self.assertIn(b"listening Unix stream socket", process.communicate()[1])


if __name__ == "__main__":
    unittest.main()
