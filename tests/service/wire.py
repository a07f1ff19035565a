"""A client that speaks the raw protocol, well or badly, and what tests of the server share."""

import contextlib
import fcntl
import json
import mmap
import os
import random
import re
import select
import socket
import struct
import subprocess
import unittest
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple, Optional, Sequence

from harness import PATIENCE, SOURCE, Daemon, wait_until

KIB, MIB = 1 << 10, 1 << 20
AUTO, OPENCL, CPU = 0, 1, 2
STATUS, DEVICES, EXPLAIN, METRICS = 1, 2, 3, 4
NO_CHECK, TIMED = 1, 2
ALONE = 1
END, QUEUED, LONG, RESUMABLE = 1, 2, 4, 8
BETWEEN_FRAMES, FINISHED, ON_GPU, GPU_READY = 1, 2, 4, 8
ENDLESS_ROOM = 8 * MIB
ALICE, BOB, CAROL = 60001, 60002, 60003

needs_root = unittest.skipUnless(os.geteuid() == 0, "only root can connect as several users")

_CONSTANTS = (SOURCE / "include/thaw/constants.h").read_text(encoding="utf-8")
Status: Any = IntEnum("Status", {name: int(n) for name, n in re.findall(r"X\((?:E_)?(\w+), (\d+),", _CONSTANTS)})


class Type(IntEnum):
    HELLO = 1
    REGISTER = 2
    UNREGISTER = 3
    LOAD = 4
    UNLOAD = 5
    DECODE = 6
    CANCEL = 7
    OPEN = 8
    FEED = 9
    CLOSE = 10
    QUERY = 11
    GOODBYE = 12
    ACK = 0x8000
    WELCOME = 0x8001
    RESULTS = 0x8002
    PROGRESS = 0x8003
    STARTED = 0x8004


class Result(NamedTuple):
    status: int
    engine: int
    size_kind: int
    outputs: int
    size: int
    detail: int


class Progress(NamedTuple):
    status: int
    engine: int
    flags: int
    consumed: int
    produced: int
    frames: int
    room_wanted: int
    detail: int
    boundary_input: int = 0  # these three are for queued feeds
    boundary_output: int = 0
    good_input: int = 0


class Reply(NamedTuple):
    type: int
    tag: int
    body: bytes

    def _expect(self, kind: Type) -> bytes:
        if self.type != kind:
            raise AssertionError(f"expected {kind.name}, got {self.type:#x} {self.body[:200]!r}")
        return self.body

    @property
    def status(self) -> int:
        return int.from_bytes(self._expect(Type.ACK)[:4], "little")

    @property
    def text(self) -> str:
        return self._expect(Type.ACK)[8:].decode()

    @property
    def results(self) -> list[Result]:
        count, start, stride = struct.unpack_from("<I4xHH", self._expect(Type.RESULTS))
        return [Result(*struct.unpack_from("<HBBIQQ", self.body, start + i * stride)) for i in range(count)]

    @property
    def progress(self) -> Progress:
        body = self._expect(Type.PROGRESS)
        return Progress(*struct.unpack("<HBB4x5Q" if len(body) == 48 else "<HBB4x8Q", body))


def message(kind: int, tag: int, body: bytes = b"", flags: int = 0) -> bytes:
    return struct.pack("<IHHQ", 16 + len(body), kind, flags, tag) + body


def hello(version: int = 1, features: int = 0) -> bytes:
    return struct.pack("<4sIQ", b"THAW", version, features)


def by_id(number: int, reserved: int = 0) -> bytes:
    return struct.pack("<II", number, reserved)


def region(number: int, size: int, kind: int = 0) -> bytes:
    return struct.pack("<IIQ", number, kind, size)


def cancel(tag: int) -> bytes:
    return struct.pack("<Q", tag)


def span(number: int, offset: int, size: int, reserved: int = 0) -> bytes:
    return struct.pack("<IIQQ", number, reserved, offset, size)


def params(form: int = 0, engine: int = AUTO, flags: int = 0, dictionary: int = 0, window: int = 0, *,
           element_size: int = 1) -> bytes:
    """Only hdf5-bitshuffle gets the element size."""
    return struct.pack("<BBHIQ", form, engine, flags | (element_size << 8 if form == 13 else 0), dictionary, window)


def decode(items: Sequence[bytes], inline: bytes = b"") -> bytes:
    return struct.pack("<II", len(items), len(items[0])) + b"".join(items) + inline


def decode_inline(frame: bytes, output: bytes, options: bytes = params(), copies: int = 1) -> bytes:
    return decode([span(0, 24 + 64 * copies, len(frame)) + output + options] * copies, frame)


def load(number: int, content: bytes) -> bytes:
    return by_id(number) + span(0, 48, len(content)) + content


def feed(number: int, piece: bytes, output: bytes, flags: int = 0) -> bytes:
    return by_id(number, flags) + span(0, 72, len(piece)) + output + piece


def query(topic: int, frame: bytes = b"") -> bytes:
    return by_id(topic) + span(0, 64 if frame else 0, len(frame)) + params() + frame


def sample(size: int, seed: int = 1) -> bytes:
    """Text that compresses to about a third."""
    chooser = random.Random(seed)
    words = [chooser.randbytes(4).hex().encode() for _ in range(200)]
    return b" ".join(chooser.choices(words, k=size // 9 + 2))[:size]


def compress(content: bytes, *options: str) -> bytes:
    command = ["zstd", "-q", f"--stream-size={len(content)}", *options]
    return subprocess.run(command, input=content, stdout=subprocess.PIPE, check=True).stdout


def run_frame(size: int, byte: bytes = b"x") -> bytes:
    """One byte repeated, in RLE blocks with a window of 128 KiB."""
    blocks = []
    for start in range(0, size, 128 * KIB):
        length = min(size - start, 128 * KIB)
        blocks.append((length << 3 | 2 | (start + length == size)).to_bytes(3, "little") + byte)
    return struct.pack("<IBBI", 0xFD2FB528, 0x80, 7 << 3, size) + b"".join(blocks)


def endless(number: int, copies: int = 60000) -> bytes:
    """Hundreds of GiB for the CPU engine to write, so that the request is in flight until it is cancelled."""
    return decode_inline(run_frame(ENDLESS_ROOM), span(number, 0, ENDLESS_ROOM), params(engine=CPU), copies)


def memfd(size: int, seals: int = fcntl.F_SEAL_SHRINK, allocate: bool = True) -> int:
    fd = os.memfd_create("test-region", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(fd, size)
    if allocate:
        os.posix_fallocate(fd, 0, size)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, seals)
    return fd


@contextlib.contextmanager
def acting_as(user: int) -> Any:
    """With that number for its group too, and no others."""
    groups, group = os.getgroups(), os.getegid()
    os.setgroups([])
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)
        os.setgroups(groups)


class Client:
    def __init__(self, daemon: str | socket.socket, greet: bool = True) -> None:
        """Takes a socket's path, or a socket that is connected."""
        self.socket = socket.socket(socket.AF_UNIX) if isinstance(daemon, str) else daemon
        self.socket.settimeout(PATIENCE)
        try:
            if isinstance(daemon, str):
                self.socket.connect(daemon)
        except OSError:
            self.socket.close()
            raise
        self.last_tag = 0
        self.welcome = self.call(Type.HELLO, hello()).body if greet else b""

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def send(self, kind: int, body: bytes = b"", fds: Sequence[int] = (), flags: int = 0) -> int:
        """Returns the tag."""
        self.last_tag += 1
        data = message(kind, self.last_tag, body, flags)
        if fds:
            data = data[socket.send_fds(self.socket, [data], fds):]
        if data:
            self.socket.sendall(data)
        return self.last_tag

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            piece = self.socket.recv(size - len(data))
            if not piece:
                raise EOFError("the daemon closed the connection")
            data += piece
        return bytes(data)

    def receive(self) -> Reply:
        size, kind, tag = struct.unpack("<IH2xQ", self._read(16))
        return Reply(kind, tag, self._read(size - 16))

    def call(self, kind: int, body: bytes = b"", fds: Sequence[int] = ()) -> Reply:
        """The next reply must be this request's."""
        tag = self.send(kind, body, fds)
        reply = self.receive()
        if reply.tag != tag:
            raise AssertionError(f"expected tag {tag}, got {reply.tag} {reply.body[:200]!r}")
        return reply

    def offer(self, body: bytes, *fds: int) -> Reply:
        """Asks to register the descriptors, and closes them."""
        try:
            return self.call(Type.REGISTER, body, fds)
        finally:
            for fd in fds:
                os.close(fd)

    def share(self, number: int, size: int) -> mmap.mmap:
        fd = memfd(size)
        memory = mmap.mmap(fd, size)
        reply = self.offer(region(number, size), fd)
        if reply.status != Status.OK:
            raise AssertionError(reply.text)
        return memory

    def ask(self, topic: int = STATUS, frame: bytes = b"") -> Any:
        reply = self.call(Type.QUERY, query(topic, frame))
        if reply.status != Status.OK:
            raise AssertionError(reply.text)
        return json.loads(reply.text)

    def is_silent(self, seconds: float = 0.1) -> bool:
        return not select.select([self.socket], [], [], seconds)[0]

    def is_closed(self) -> bool:
        try:
            return self.socket.recv(1) == b""
        except ConnectionResetError:
            return True


def holdings(daemon: Daemon) -> tuple[int, int]:
    """How many descriptors the daemon has, and how many mappings of regions."""
    process = Path("/proc", str(daemon.pid))
    descriptors = 0
    for link in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            # jansson and the C library open these for a moment, on whichever thread first needs them.
            descriptors += not os.readlink(link).startswith(("/dev/urandom", "/sys/", "/proc/"))
    return descriptors, (process / "maps").read_text().count("memfd:test-region")


def counts_pages(daemon: Daemon) -> bool:
    """Whether it has to do without userfaultfd, and so keeps each memfd open."""
    with contextlib.suppress(FileNotFoundError):
        return not any("userfaultfd" in os.readlink(link) for link in Path("/proc", str(daemon.pid), "fd").iterdir())
    return counts_pages(daemon)  # a descriptor was closed meanwhile


def own_memory(daemon: Daemon) -> int:
    """Its resident bytes, less regions and files."""
    status = Path("/proc", str(daemon.pid), "status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * KIB


# The status of a daemon whose only client is the one that asks.
IDLE = {"clients": 1, "users": 1} | dict.fromkeys((
    "regions", "region_bytes", "dictionaries", "dictionary_bytes", "streams", "window_bytes", "requests_in_flight",
    "items_in_flight", "bytes_in_flight", "buffered_bytes"), 0)


class ServerTest(unittest.TestCase):
    """Once a test's clients have gone, its daemon must hold nothing more than it did at the start."""

    def start(self, *settings: str, env: Optional[dict[str, str]] = None) -> Daemon:
        self.daemon = self.enterContext(Daemon("--device=none", *(f"--set={s}" for s in settings), env=env))
        wait_until(lambda: "listening" in self.daemon.log(), "the daemon to close its lock file")
        self.addCleanup(self.expect_nothing_held, self.daemon, holdings(self.daemon))
        return self.daemon

    def expect_nothing_held(self, daemon: Daemon, at_start: tuple[int, int]) -> None:
        if daemon.process.returncode is not None:
            return
        with Client(daemon.socket) as client:
            wait_until(lambda: IDLE.items() <= client.ask().items(), "the daemon's counts to fall")
        wait_until(lambda: holdings(daemon) == at_start, "the daemon's descriptors and mappings to go")

    def connect(self, greet: bool = True) -> Client:
        return self.enterContext(Client(self.daemon.socket, greet))

    def connect_as(self, user: int, greet: bool = True) -> Client:
        self.daemon.open_to_all()
        with acting_as(user):
            return self.connect(greet)

    def assert_ack(self, reply: Reply, status: int, words: str = "") -> None:
        self.assertEqual(Status(reply.status), status, reply.text)
        self.assertIn(words, reply.text)

    def assert_ended(self, client: Client, status: int, words: str = "") -> None:
        reply = client.receive()
        self.assertEqual(reply.tag, 0)
        self.assert_ack(reply, status, words)
        self.assertTrue(client.is_closed())
