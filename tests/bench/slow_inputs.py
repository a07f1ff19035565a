#!/usr/bin/env python3
"""Measure the longest dispatch on OpenZL, LZ4, Snappy, Deflate, Blosc and output stages, built to be slow.

Each input gets a daemon of its own, with one batch in flight, so that no other kernel shares the device. Every output
is checked. It needs PyPI's openzl, the zstd command, and four times --mib of memory. Exits 1 if a row is short.
"""

import argparse
import ctypes
import mmap
import os
import struct
import sys
from pathlib import Path
from typing import Any

sys.path.extend(str(Path(__file__).resolve().parents[1] / folder) for folder in ("service", "support"))

import slow_chunks  # noqa: E402
import slow_openzl  # noqa: E402
import slow_streams  # noqa: E402
import wire  # noqa: E402
from harness import Daemon  # noqa: E402
from slow_input import SlowInput  # noqa: E402
from wire import MIB, Client, Status, Type  # noqa: E402

BOUND_MS = 100
PATIENCE = 600
POISON = 0xA5
HOST_STAGES = ("plan", "upload", "download")


class Memory:
    """Every daemon gets the same, since touching fresh pages takes longer than all the rest."""

    def __init__(self, size: int) -> None:
        self.fd = wire.memfd(size)
        self.bytes = memoryview(mmap.mmap(self.fd, size))

    def poison(self, size: int) -> None:
        ctypes.memset(ctypes.addressof(ctypes.c_char.from_buffer(self.bytes)), POISON, size)


def decode(client: Client, memory: Memory, slow: SlowInput) -> None:
    """The copies' outputs come first in the memory, and then their one input."""
    end = slow.copies * slow.size
    memory.poison(end)
    memory.bytes[end:end + len(slow.data)] = slow.data
    client.offer(wire.region(1, len(memory.bytes)), os.dup(memory.fd))
    options = wire.params(slow.format, wire.OPENCL, wire.TIMED)
    starts = [index * slow.size for index in range(slow.copies)]
    placement = struct.pack("<I20x", 1) if slow.stage else b""
    items = [wire.span(1, end, len(slow.data)) + wire.span(1, at, slow.size) + options + placement for at in starts]
    for result, at in zip(client.call(Type.DECODE, wire.decode(items, slow.stage)).results, starts, strict=True):
        if result.status != Status.OK or not slow.is_in(memory.bytes[at:at + result.size]):
            raise RuntimeError(f"{Status(result.status).name} ({result.detail}), and not the right bytes")


def measure(memory: Memory, slow: SlowInput, settings: list[str]) -> tuple[str, dict[str, Any]]:
    """The names of the devices, and the times of the kernels."""
    arguments = [f"--set={setting}" for setting in ("batches-in-flight=1", *settings)]
    with Daemon("--on-demand", *arguments) as daemon, Client(daemon.socket) as client:
        client.socket.settimeout(PATIENCE)
        decode(client, memory, slow)
        devices = [device["name"] for device in client.ask(wire.DEVICES)["devices"] if device.get("batches")]
        return ", ".join(devices), {name: stage for name, stage in client.ask()["stages"].items()
                                    if name not in HOST_STAGES}


def main() -> int:
    makers = {maker.__name__: maker for maker in slow_openzl.MAKERS + slow_streams.MAKERS + slow_chunks.MAKERS}
    parser = argparse.ArgumentParser(description=__doc__, epilog="THAW_BIN names the folder that holds thawd.")
    parser.add_argument("--mib", type=int, default=3840, help="of device memory for an OpenZL chunk to fill")
    parser.add_argument("--only", action="append", choices=makers, metavar="INPUT")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for the daemon")
    arguments = parser.parse_args()

    memory, short = Memory((arguments.mib + 4) * MIB), False
    print(f"| input | device | all kernels, ms | longest, ms (bound {BOUND_MS}) | in | |\n|{' --- |' * 6}")
    for name in arguments.only or makers:
        fills_a_device = makers[name] in slow_openzl.MAKERS  # the others need only fill a batch
        device, kernels = measure(memory, makers[name](arguments.mib * MIB // (1 if fills_a_device else 4)),
                                  arguments.set)
        longest, kernel = max((stage["longest_nanoseconds"] / 1e6, kernel) for kernel, stage in kernels.items())
        total = sum(stage["nanoseconds"] for stage in kernels.values()) / 1e6
        short |= longest > BOUND_MS
        print(f"| {name} | {device} | {total:.1f} | {longest:.1f} | {kernel} | {'SHORT' * (longest > BOUND_MS)} |",
              flush=True)
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
