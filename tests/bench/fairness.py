#!/usr/bin/env python3
"""Measure how users share one daemon: a small user's latency beside each kind of flood, and the shares of greedy users.

It starts a daemon of its own and runs each user as a process with its own user id, so it must be run as root. It needs
the zstd command and some 4 GiB of memory, or 14 for the cpu engine. Every result is checked, and every output. Exits 1
if a row is short.
"""

import argparse
import itertools
import mmap
import multiprocessing
import os
import selectors
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Barrier
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "service"))

import floods  # noqa: E402
import wire  # noqa: E402
from harness import Daemon  # noqa: E402
from wire import KIB, MIB, Client, Status, Type  # noqa: E402

FIRST_USER = 60001
PIECE = 64 * KIB
REQUEST = 8 * MIB
GREEDY_CONNECTIONS = (1, 2, 8, 32)
RAMP_SECONDS = 0.3
BUILD_SECONDS = 15
OPENZL = 2
PATIENCE = 600
TARGET_P99_MS = 25
TARGET_DEVIATION = 0.1


class Work:
    """Frames in one memfd, whose outputs go back to back into another. All of a user's connections decode the same
    frames, each with all its requests in flight."""

    def __init__(self, frames: Sequence[bytes], sizes: Sequence[int], expected: bytes, per_request: int = 1) -> None:
        self.expected = expected
        self.input = wire.memfd(sum(map(len, frames)))
        os.pwrite(self.input, b"".join(frames), 0)
        items, source, target = [], 0, 0
        for frame, size in zip(frames, sizes, strict=True):
            items.append(wire.span(1, source, len(frame)) + wire.span(2, target, size))
            source, target = source + len(frame), target + size
        starts = range(0, len(items), per_request)
        self.requests = [items[start:start + per_request] for start in starts]
        self.sizes = [list(sizes[start:start + per_request]) for start in starts]


@dataclass
class Outcome:
    gb_per_second: float
    latencies_ms: list[float]  # ascending

    def percentile(self, rank: int) -> float:
        return self.latencies_ms[len(self.latencies_ms) * rank // 100]


class User:
    def __init__(self, path: str, engine: int, work: Work, connections: int) -> None:
        self.work, self.engine = work, engine
        self.bodies = [wire.decode([item + wire.params(engine=engine) for item in items]) for items in work.requests]
        self.good_replies: dict[int, bytes] = {}
        self.sent_at: dict[tuple[Client, int], float] = {}
        self.selector = selectors.DefaultSelector()
        self.clients = [Client(path) for _ in range(connections)]
        # A device writes only final bytes, so its connections can share one output. A CPU decoder works in its output.
        self.outputs = [wire.memfd(max(len(work.expected), 1)) for _ in range(connections if engine == wire.CPU else 1)]
        for client, output in zip(self.clients, itertools.cycle(self.outputs)):
            client.socket.settimeout(PATIENCE)
            self.selector.register(client.socket, selectors.EVENT_READ, client)
            for number, fd in ((1, work.input), (2, output)):
                reply = client.call(Type.REGISTER, wire.region(number, os.fstat(fd).st_size), [fd])
                if reply.status != Status.OK:
                    raise RuntimeError(reply.text)

    def send(self, client: Client, tag: int) -> None:
        self.sent_at[client, tag] = time.monotonic()
        client.socket.sendall(wire.message(Type.DECODE, tag, self.bodies[tag - 1]))

    def receive(self, client: Client) -> int:
        reply = client.receive()
        if reply.body != self.good_replies.get(reply.tag):
            wanted = [(Status.OK, self.engine, size) for size in self.work.sizes[reply.tag - 1]]
            if [(result.status, result.engine, result.size) for result in reply.results] != wanted:
                raise RuntimeError(f"wrong results: {reply.results[:3]}")
            self.good_replies[reply.tag] = reply.body
        return reply.tag

    def warm_up(self) -> None:
        for client in self.clients:
            self.send(client, 1)
        for client in self.clients:
            self.receive(client)
        self.sent_at.clear()

    def run(self, seconds: float) -> Outcome:
        start = time.monotonic() + RAMP_SECONDS
        end, decoded, latencies = start + seconds, 0, []
        for tag in range(1, len(self.bodies) + 1):
            for client in self.clients:
                self.send(client, tag)
        while self.sent_at:
            for key, _ in self.selector.select():
                tag = self.receive(key.data)
                now, sent_at = time.monotonic(), self.sent_at.pop((key.data, tag))
                if now >= start and sent_at < end:
                    latencies.append((now - sent_at) * 1e3)
                if start <= now < end:
                    decoded += sum(self.work.sizes[tag - 1])
                if now < end:
                    self.send(key.data, tag)
        return Outcome(decoded / seconds / 1e9, sorted(latencies))


def act_as(uid: int, make: Callable[[], User], seconds: float, line: Barrier, report: Connection) -> None:
    os.setuid(uid)
    try:
        user = make()
        user.warm_up()
    except BaseException:
        line.abort()
        raise
    expected = user.work.expected
    outputs = [mmap.mmap(fd, 0) for fd in user.outputs]
    for output in outputs:
        output[::4096] = b"\xa5" * len(range(0, len(output), 4096))
    line.wait(PATIENCE)
    outcome = user.run(seconds)
    if any(output[at:min(at + MIB, len(expected))] != expected[at:at + MIB]
           for output in outputs for at in range(0, len(expected), MIB)):
        raise RuntimeError("wrong output")
    report.send(outcome)


def repeated(data: bytes, size: int) -> bytes:
    return (data * (size // len(data) + 1))[:size]


def compress_pieces(data: bytes) -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(start)) for start in range(0, len(data), PIECE)]
        for path in paths:
            path.write_bytes(data[int(path.name):int(path.name) + PIECE])
        subprocess.run(["zstd", "-q", "--no-check", *paths], check=True)
        return [path.with_suffix(".zst").read_bytes() for path in paths]


class Workloads:
    def __init__(self, data: bytes, size: int) -> None:
        data = data[:size // 4]
        data = data[:len(data) // PIECE * PIECE]
        pieces = compress_pieces(data)
        count = size // 4 // PIECE
        frames = (pieces * (count // len(pieces) + 1))[:count]
        plain = repeated(data, size)
        dense, dense_size = floods.zero_bit_sequences(size // 4 // (128 * KIB))
        self.small = Work(pieces[:1], [PIECE], data[:PIECE])
        self.greedy = [Work(frames, [PIECE] * count, plain[:count * PIECE], min(REQUEST // PIECE, count // 8))
                       for _ in GREEDY_CONNECTIONS]
        self.floods = {
            f"{size // MIB} MiB frames": Work([wire.compress(plain, "-T0", "--no-check")], [size], plain),
            "empty blocks": Work([floods.empty_blocks(size // 1024)], [0], b""),
            "zero-bit sequences": Work([dense], [dense_size], b"x" * dense_size),
        }


class Bench:
    def __init__(self, daemon: Daemon, engine: int, seconds: float) -> None:
        self.daemon, self.engine, self.seconds = daemon, engine, seconds
        self.short = 0
        daemon.open_to_all()

    def run(self, *users: tuple[Work, int]) -> list[Outcome]:
        """Each is its work and its number of connections."""
        context = multiprocessing.get_context("fork")
        line = context.Barrier(len(users))
        running = []
        for index, (work, connections) in enumerate(users):
            reader, writer = context.Pipe(duplex=False)
            make = partial(User, self.daemon.socket, self.engine, work, connections)
            process = context.Process(target=act_as, args=(FIRST_USER + index, make, self.seconds, line, writer),
                                      daemon=True)
            process.start()
            writer.close()
            running.append((process, reader))
        outcomes = [reader.recv() for _, reader in running]
        for process, _ in running:
            process.join()
        return outcomes

    def row(self, work: str, result: str, target: str = "", met: bool | None = None) -> None:
        self.short += met is False
        print(f"| {work} | {result} | {target} | {'' if met is None else 'met' if met else 'SHORT'} |", flush=True)

    def latency(self, small: Work, name: str, flood: Work | None) -> None:
        outcome, *others = self.run((small, 1), *[(flood, 4)] if flood else [])
        p99 = outcome.percentile(99)
        result = (f"p50 {outcome.percentile(50):.1f} ms, p99 {p99:.1f}, longest {outcome.latencies_ms[-1]:.1f}, "
                  f"of {len(outcome.latencies_ms)}")
        if others:
            self.row(f"64 KiB requests beside {name}", f"{result}; the flood {others[0].gb_per_second:.1f} GB/s",
                     f"p99 {TARGET_P99_MS} ms", p99 < TARGET_P99_MS)
        else:
            self.row(f"64 KiB requests {name}", result)

    def shares(self, works: Sequence[Work]) -> None:
        rates = [outcome.gb_per_second for outcome in self.run(*zip(works, GREEDY_CONNECTIONS, strict=True))]
        deviation = max(abs(rate * len(rates) / sum(rates) - 1) for rate in rates)
        self.row(f"four greedy users, with {', '.join(map(str, GREEDY_CONNECTIONS))} connections",
                 f"{', '.join(f'{rate:.2f}' for rate in rates)} GB/s, {sum(rates):.2f} in all: "
                 f"within {deviation:.1%} of equal", f"{TARGET_DEVIATION:.0%}", deviation <= TARGET_DEVIATION)

    def alone(self, name: str, work: Work, connections: int) -> None:
        self.row(f"one user alone, {name}", f"{self.run((work, connections))[0].gb_per_second:.2f} GB/s")

    def beside_a_build(self, small: Work) -> None:
        """For a daemon with empty caches. Another client names OpenZL, whose kernels are the most to compile."""
        with Client(self.daemon.socket) as other:
            other.socket.settimeout(PATIENCE)
            other.ask(wire.DEVICES)
            other.send(Type.DECODE, wire.decode_inline(b"none", wire.span(0, 0, 0), wire.params(OPENZL, wire.OPENCL)))
            self.latency(small, "while kernels are built", None)
            if other.is_silent():
                self.row("that build", f"outlasted the {self.seconds} s")

    def everything(self, workloads: Workloads) -> None:
        self.latency(workloads.small, "alone", None)
        for name, flood in workloads.floods.items():
            self.latency(workloads.small, name, flood)
        name, flood = next(iter(workloads.floods.items()))
        self.alone(name, flood, 4)
        self.shares(workloads.greedy)
        self.alone("64 KiB frames", workloads.greedy[0], 4)


def settled_devices(daemon: Daemon) -> list[str]:
    """Their names, once each GPU has built all its kernels."""
    with Client(daemon.socket) as client:
        client.socket.settimeout(PATIENCE)
        while True:
            devices = [device for device in client.ask(wire.DEVICES)["devices"] if device["state"] == "ready"]
            if not any("unbuilt" in device["programs"].values() for device in devices if device["type"] != "cpu"):
                return [device["name"] for device in devices]
            time.sleep(0.2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="THAW_BIN names the folder that holds thawd.")
    parser.add_argument("file", type=Path, help="the data, at least 64 KiB")
    parser.add_argument("--engine", choices=("opencl", "cpu"), default="opencl")
    parser.add_argument("--mib", type=int, default=1024, help="the size of the flood's frames")
    parser.add_argument("--seconds", type=float, default=3, help="of each row")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for the daemon")
    arguments = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("only root can act as several users")

    workloads = Workloads(arguments.file.read_bytes(), arguments.mib * MIB)
    settings = [f"--set={setting}" for setting in arguments.set]
    with Daemon(*settings) as daemon:
        ready = settled_devices(daemon)
        print(f"engine {arguments.engine}; devices: {', '.join(ready) or 'none'}\n\n"
              "| work | result | target | |\n| --- | --- | --- | --- |")
        bench = Bench(daemon, wire.OPENCL if arguments.engine == "opencl" else wire.CPU, arguments.seconds)
        bench.everything(workloads)
    if arguments.engine == "opencl":
        with (tempfile.TemporaryDirectory() as cache,
              Daemon(*settings, f"--cache-directory={cache}", env={"CUDA_CACHE_PATH": cache}) as daemon):
            Bench(daemon, wire.OPENCL, BUILD_SECONDS).beside_a_build(workloads.small)
    return 1 if bench.short else 0


if __name__ == "__main__":
    sys.exit(main())
