"""What the tests of thaw and thawctl share."""

import os
import random
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from harness import PATIENCE, Daemon, program

Completed = subprocess.CompletedProcess[bytes]


def sample(size: int, seed: int = 1) -> bytes:
    """Text that compresses about threefold and never repeats at length."""
    generator = random.Random(seed)
    words = [generator.randbytes(generator.randint(1, 5)).hex().encode() for _ in range(500)]
    return b" ".join(generator.choices(words, k=size // 3 + 1))[:size]


def compress(data: bytes, *options: str) -> bytes:
    return subprocess.run(["zstd", "-qc", *options], input=data, stdout=subprocess.PIPE, check=True).stdout


def run(command: list[Any], **options: Any) -> Completed:
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("stdout", subprocess.PIPE)
    return subprocess.run(command, stderr=subprocess.PIPE, timeout=10 * PATIENCE, **options)


class ToolTest(unittest.TestCase):
    """Gives each test an empty folder to work in."""

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="thaw-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write(self, name: str, data: bytes) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def listing(self) -> list[str]:
        return sorted(os.listdir(self.folder))

    def assert_same(self, actual: bytes, expected: bytes) -> None:
        self.assertEqual(len(actual), len(expected))
        self.assertTrue(actual == expected, "the bytes differ")

    def assert_quiet(self, result: Completed) -> bytes:
        """It succeeded without a word. Returns its output."""
        self.assertEqual((result.returncode, result.stderr.decode()), (0, ""))
        return result.stdout

    def assert_fails(self, result: Completed, *lines: str) -> None:
        """It exited with 1, and wrote one line to match each pattern."""
        said = result.stderr.decode().splitlines()
        self.assertEqual((result.returncode, len(said)), (1, len(lines)), said)
        for line, pattern in zip(said, lines):
            self.assertRegex(line, pattern)


class SharedDaemonTest(ToolTest):
    """The tests of a class share one daemon."""

    daemon: Daemon
    daemon_arguments: tuple[str, ...] = ("--device", "none")

    @classmethod
    def setUpClass(cls) -> None:
        cls.daemon = cls.enterClassContext(Daemon(*cls.daemon_arguments))

    def command(self, name: str, *arguments: Any) -> list[Any]:
        return [program(name), "--socket", self.daemon.socket, *arguments]

    def thaw(self, *arguments: Any, **options: Any) -> Completed:
        return run(self.command("thaw", *arguments), cwd=self.folder, **options)

    def thawctl(self, *arguments: Any, **options: Any) -> Completed:
        return run(self.command("thawctl", *arguments), cwd=self.folder, **options)
