"""Runs a real thawd for a test, on a socket in a directory of its own."""

import json
import os
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Optional

SOURCE = Path(__file__).resolve().parents[2]
PATIENCE = 60.0  # seconds; only a failing test waits this long
SANITIZED = "-fsanitize=address" in os.environ.get("CFLAGS", "")
THREAD_SANITIZED = "TSAN_OPTIONS" in os.environ


def program(name: str) -> str:
    """The path of one of the built programs."""
    return str(Path(os.environ.get("THAW_BIN", SOURCE / "build")).resolve() / name)


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.002)


class Daemon:
    """A context manager. Unless the test has ended the daemon itself, it must be alive at the end and exit with 0.

    `config` is the text of its configuration file, and `env` is added to this process's environment.
    """

    process: "subprocess.Popen[bytes]"

    def __init__(self, *args: str, config: str = "", env: Optional[dict[str, str]] = None) -> None:
        self._args = args
        self._env = {**os.environ, **(env or {})}
        self._temporary = tempfile.TemporaryDirectory(prefix="thaw-")
        self._ended_by_test = False
        self.directory = Path(self._temporary.name)
        self.socket = str(self.directory / "thaw.sock")
        (self.directory / "thawd.conf").write_text(config, encoding="utf-8")

    def __enter__(self) -> "Daemon":
        command = [program("thawd"), "--config", str(self.directory / "thawd.conf"), "--socket", self.socket]
        with open(self.directory / "log", "wb") as log:
            self.process = subprocess.Popen([*command, *self._args], stdin=subprocess.DEVNULL, stderr=log,
                                            env=self._env)
        try:
            wait_until(lambda: os.path.exists(self.socket) or self.process.poll() is not None, "thawd's socket")
            if self.process.returncode is not None:
                raise AssertionError(f"thawd exited with {self.process.returncode}:\n{self.log()}")
        except BaseException:
            self._clean_up()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if not self._ended_by_test and (self.process.poll() is not None or self.stop() != 0):
                raise AssertionError(f"thawd exited with {self.process.returncode}:\n{self.log()}")
        finally:
            self._clean_up()

    def _clean_up(self) -> None:
        self.kill()
        self._temporary.cleanup()

    @property
    def pid(self) -> int:
        return self.process.pid

    def open_to_all(self) -> None:
        """Lets other users reach the socket."""
        self.directory.chmod(0o711)
        os.chmod(self.socket, 0o666)

    def log(self) -> str:
        return (self.directory / "log").read_text(encoding="utf-8", errors="replace")

    def wait(self) -> int:
        """Waits for the daemon to end, and returns its exit status."""
        self._ended_by_test = True
        return self.process.wait(PATIENCE)

    def stop(self) -> int:
        self.process.terminate()
        return self.wait()

    def kill(self) -> None:
        self.process.kill()
        self.wait()

    def status(self) -> dict[str, Any]:
        """The STATUS query, on a connection of its own, which counts among the `clients`."""
        hello = struct.pack("<IHHQ4sIQ", 32, 1, 0, 1, b"THAW", 1, 0)
        query = struct.pack("<IHHQI44x", 64, 11, 0, 2, 1)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE)
            connection.connect(self.socket)
            connection.sendall(hello + query)
            with connection.makefile("rb") as replies:
                for _ in (hello, query):
                    body = replies.read(struct.unpack("<I12x", replies.read(16))[0] - 16)
        status: dict[str, Any] = json.loads(body[8:])
        return status
