"""What the tests of the Python package share. Importing this builds the package, which can then be imported."""

import fcntl
import os
import subprocess
import sys
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

import numcodecs
from cli_support import SharedDaemonTest
from harness import PATIENCE, SANITIZED, SOURCE, program

PROJECT = SOURCE / "lib" / "python"
SITE = program("python")
BUILD_PATIENCE = 600  # seconds for a compiler, or for a driver to build the kernels

# For tests whose time goes into other people's code.
unsanitized = unittest.skipIf(SANITIZED, "it adds nothing under the sanitizers")


def build() -> None:
    Path(SITE).mkdir(exist_ok=True)
    with open(program("python.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        steps = ["egg_info", "--egg-base", SITE, "build", "--build-base", program("python-build"), "--build-lib", SITE]
        subprocess.run([sys.executable, "setup.py", "--quiet", *steps], cwd=PROJECT, check=True)


def restart_with_sanitizer() -> None:
    """ASan must be loaded before Python is, and Python frees too little at exit for leaks to be told."""
    compiler = os.environ.get("CC", "cc").split()
    runtimes = [subprocess.check_output([*compiler, f"-print-file-name={name}"], text=True).strip()
                for name in ("libasan.so", "libstdc++.so")]
    options = os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0"
    changes = {"LD_PRELOAD": " ".join(runtimes), "PYTHONMALLOC": "malloc", "ASAN_OPTIONS": options}
    os.execve(sys.executable, sys.orig_argv, {**os.environ, **changes})


# The processes that a test starts inherit the variable, and with it the package.
if os.environ.get("PYTHONPATH") != SITE:
    build()
    os.environ["PYTHONPATH"] = SITE
    sys.path.insert(0, SITE)
    if SANITIZED:
        restart_with_sanitizer()

import thaw  # noqa: E402


def zstd(data: bytes) -> bytes:
    """One frame, with its size and a checksum."""
    return bytes(numcodecs.Zstd(level=3, checksum=True).encode(data))


def spoil(frame: bytes) -> bytes:
    return frame[:-1] + bytes([frame[-1] ^ 1])


def python(code: str, *arguments: Any, **options: Any) -> "subprocess.CompletedProcess[str]":
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=5 * PATIENCE, **options)


class ClientTest(SharedDaemonTest):
    """Each test has a client of the class's daemon, which is also the one that $THAW_SOCKET names."""

    def setUp(self) -> None:
        super().setUp()
        self.enterContext(mock.patch.dict(os.environ, THAW_SOCKET=self.daemon.socket))
        self.client = self.enterContext(thaw.Client())

    def assert_error(self, result: object, name: str, pattern: str = "") -> None:
        self.assertIsInstance(result, thaw.Error)
        self.assertEqual(result.name, name, result)
        self.assertRegex(str(result), pattern or ".")
