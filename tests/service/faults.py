"""Runs thawd with tests/faults preloaded, and has what the tests that do so share."""

import ctypes
import mmap
import os
import random
import struct
import tempfile
import time
import unittest
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import Daemon, program, wait_until
from wire import (
    DEVICES,
    END,
    KIB,
    MIB,
    OPENCL,
    Client,
    Progress,
    Reply,
    Result,
    Status,
    Type,
    by_id,
    compress,
    decode,
    feed,
    hello,
    params,
    span,
)

NOTHING, A_CALL, AN_ALLOCATION = range(3)
OUT_OF_DEVICE_MEMORY = 4  # CL_MEM_OBJECT_ALLOCATION_FAILURE
PROFILES = ("", "nvidia", "intel", "rocm", "rusticl")  # enum profile
OPAQUE_FD, DMA_BUF = 1, 2
FEATURE_DEVICE_REGIONS = 2
INPUT, OUTPUT = 1, 2  # the regions of a Session
BUILD_PATIENCE = 600.0
HELD_BACK = 8  # a checksum, and the end of the last block

# Builds only the programs that a test needs, and spares a CPU that passes for a GPU the timing of its kernels.
FRUGAL = ("--on-demand", "--idle-exit=0", "--literal-store=packed")


class Control(ctypes.Structure):
    """struct control of tests/faults/faults.h."""

    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("armed", "dead_devices", "error", "as_gpu", "imports", "spins")),
        *((name, ctypes.c_uint64)
          for name in ("profile", "quirk", "integrated_devices", "capacity", "refusals", "is_reset", "held_pins")),
        *((name, ctypes.c_char * 64)
          for name in ("failing", "hanging", "unbuildable", "slow_to_build", "skipped", "last_failed")),
        *((name, ctypes.c_uint64)
          for name in ("hangs", "objects", "buffer_bytes", "most_buffer_bytes", "unacquired_uses", "site_count")),
        *((name, ctypes.c_uint64)
          for name in ("pins", "direct_bytes", "unrecognised_bytes", "most_groups", "most_kernels_per_flush")),
        ("sites", ctypes.c_uint64 * 4096),
    )


class Faults:
    """A context manager. Give `env` to a daemon, and steer it through `control`."""

    def __init__(self, **settings: Any) -> None:
        self._file = tempfile.NamedTemporaryFile(prefix="thaw-faults-")  # noqa: SIM115
        self._file.truncate(ctypes.sizeof(Control))
        self.control = Control.from_buffer(mmap.mmap(self._file.fileno(), ctypes.sizeof(Control)))
        for name, value in settings.items():
            setattr(self.control, name, value)
        library = next(path for path in (program("faults.so"), program(".libs/faults.so")) if Path(path).exists())
        self.env = {"LD_PRELOAD": library, "THAW_FAULTS": self._file.name,
                    "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}

    def __enter__(self) -> "Faults":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


def framed(content: bytes, *options: str) -> tuple[bytes, bytes]:
    return compress(content, *options), content


def far_reaching(size: int, seed: int = 1) -> tuple[bytes, bytes]:
    """A frame whose last 4 KiB copy its first, across its whole window."""
    ends = random.Random(seed).randbytes(4 * KIB)
    window_log = (size - 1).bit_length()
    frame, content = framed(ends + bytes([seed]) * (size - 2 * len(ends)) + ends, f"--long={window_log}")
    if len(frame) > 2 * len(ends):
        raise AssertionError("zstd did not find the match")
    return frame, content


def one_chunk(size: int) -> tuple[bytes, bytes]:
    """An OpenZL frame, which no batch can cut."""
    import openzl.ext as zl  # noqa: PLC0415 (few tests need it)

    content = random.Random(1).randbytes(1000) * (size // 1000)
    compressor, context = zl.Compressor(), zl.CCtx()
    compressor.select_starting_graph(zl.graphs.Zstd()(compressor))
    context.ref_compressor(compressor)
    context.set_parameter(zl.CParam.FormatVersion, zl.MAX_FORMAT_VERSION)
    return context.compress([zl.Input(zl.Type.Serial, content)]), content


def uuid_of(device: int) -> bytes:
    """With `imports` set."""
    return b"thaw-test-uuid-%d" % device


def device_region(number: int, size: int, uuid: bytes = uuid_of(0), kind: int = OPAQUE_FD) -> bytes:
    return struct.pack("<IIQ16s", number, kind, size, uuid)


def await_devices(daemon: Daemon) -> list[dict[str, Any]]:
    with Client(daemon.socket) as client:
        client.socket.settimeout(BUILD_PATIENCE)
        devices: list[dict[str, Any]] = client.ask(DEVICES)["devices"]
    return devices


def await_hang(control: Control) -> None:
    """A build may have to end first."""
    deadline = time.monotonic() + BUILD_PATIENCE
    while not control.hangs:
        if time.monotonic() > deadline:
            raise AssertionError("nothing came to hang")
        time.sleep(0.01)


class Session(Client):
    """A client with an input and an output region, whose requests lay their ranges out back to back."""

    def __init__(self, daemon: Daemon, size: int = 16 * MIB) -> None:
        super().__init__(daemon.socket, greet=False)
        self.socket.settimeout(BUILD_PATIENCE)
        try:
            self.call(Type.HELLO, hello(features=FEATURE_DEVICE_REGIONS))
            self.input, self.output = self.share(INPUT, size), self.share(OUTPUT, size)
        except BaseException:
            self.socket.close()
            raise

    def submit(self, frames: Sequence[tuple[bytes, bytes]], options: bytes = params(engine=OPENCL),
               region: int = OUTPUT, gap: int = 0) -> int:
        """Each frame comes with its content. Returns the tag."""
        items, read, written = [], 0, gap
        for frame, content in frames:
            self.input[read:read + len(frame)] = frame
            items.append(span(INPUT, read, len(frame)) + span(region, written, len(content)) + options)
            read, written = read + len(frame), written + len(content) + gap
        self.output[:written] = bytes(written)
        return self.send(Type.DECODE, decode(items))

    def conclude(self, frames: Sequence[tuple[bytes, bytes]], reply: Reply | None = None) -> list[Result]:
        """Whatever is said to have been decoded must be exact."""
        results, at = (reply or self.receive()).results, 0
        for result, (_, content) in zip(results, frames, strict=True):
            if result.status == Status.OK and self.output[at:at + result.size] != content:
                raise AssertionError(f"wrong bytes at {at}: {result}")
            at += len(content)
        return results

    def outcomes(self, frames: Sequence[tuple[bytes, bytes]], options: bytes = params(engine=OPENCL)) -> set[Any]:
        """The distinct pairs of status and engine."""
        self.submit(frames, options)
        return {(Status(result.status), result.engine) for result in self.conclude(frames)}

    def feed(self, stream: int, piece: bytes, flags: int = 0) -> tuple[Progress, bytes]:
        progress = self.call(Type.FEED, feed(stream, piece, span(OUTPUT, 0, len(self.output)), flags)).progress
        return progress, self.output[:progress.produced]

    def begin_stream(self, stream: int, frame: bytes, options: bytes = params(engine=OPENCL)) -> tuple[Progress, bytes]:
        """Opens it, and feeds it all but the frame's last bytes."""
        self.call(Type.OPEN, by_id(stream) + options)
        return self.feed(stream, frame[:-HELD_BACK])

    def end_stream(self, stream: int, frame: bytes) -> tuple[Progress, bytes]:
        return self.feed(stream, frame[-HELD_BACK:], END)


class FaultTest(unittest.TestCase):
    """Its daemon must stop cleanly, and have released every OpenCL object by then."""

    def start(self, *args: str, env: dict[str, str] | None = None, **settings: Any) -> Daemon:
        faults = self.enterContext(Faults(**settings))
        self.control = faults.control
        self.addCleanup(lambda: self.assertEqual((faults.control.objects, faults.control.unacquired_uses), (0, 0)))
        self.daemon = self.enterContext(Daemon(*FRUGAL, *args, env={**faults.env, **(env or {})}))
        self.addCleanup(self.end_faults)
        return self.daemon

    def end_faults(self) -> None:
        self.control.armed = self.control.dead_devices = self.control.is_reset = self.control.held_pins = 0
        self.control.failing = self.control.hanging = self.control.slow_to_build = b""
        await_devices(self.daemon)

    def session(self, size: int = 16 * MIB) -> Session:
        return self.enterContext(Session(self.daemon, size))

    def await_status(self, **wanted: Any) -> None:
        wait_until(lambda: wanted.items() <= self.daemon.status().items(), f"a status with {wanted}")
