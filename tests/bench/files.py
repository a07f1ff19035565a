#!/usr/bin/env python3
"""Time thaw as its users see it: whole processes with default options, on a file in the page cache, beside its peers.

It starts daemons of its own. The zstd groups need the zstd command; python needs the thaw package and zstandard, and
cuda PyTorch too; gzip needs igzip and rapidgzip. thaw's CPU time includes its daemon's. Every output is compared once,
outside the timing. Exits 1 if a row is short of its target.
"""
import argparse
import contextlib
import fcntl
import functools
import mmap
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

MIB = 1 << 20
CORES = len(os.sched_getaffinity(0))
PARTS = 16
GROUPS = ["zstd", "sinks", "cold", "many", "python", "cuda", "gzip", "no_gpu"]

Command = Sequence[str | Path]


class Cost(NamedTuple):
    wall: float
    cpu: float


def median_of(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def run_together(commands: Sequence[Command], **options: Any) -> None:
    options.setdefault("stdout", subprocess.DEVNULL)
    for process in [subprocess.Popen(command, **options) for command in commands]:
        if process.wait() != 0:
            sys.exit(f"{process.args!r} failed")


def verify(command: Command, plain: Path, **options: Any) -> None:
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as decoder:
        subprocess.run(["cmp", "-", plain], stdin=decoder.stdout, check=True)


@contextlib.contextmanager
def drained_pipe() -> Iterator[int]:
    read_end, write_end = os.pipe()
    fcntl.fcntl(write_end, fcntl.F_SETPIPE_SZ, MIB)
    with subprocess.Popen(["cat"], stdin=read_end, stdout=subprocess.DEVNULL):
        os.close(read_end)
        try:
            yield write_end
        finally:
            os.close(write_end)


def require(is_right: bool) -> None:
    if not is_right:
        sys.exit("thaw's bytes are wrong")


class Report:
    """Times work beside a daemon of its own, and prints a table's rows."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.daemon_pid: int | None = None
        self.short = 0
        os.environ.update(XDG_RUNTIME_DIR=str(folder), XDG_CACHE_HOME=str(options.cache or folder))
        os.environ.pop("THAW_SOCKET", None)
        print("| work | thaw | peer | result | target | |\n| --- | --- | --- | --- | --- | --- |")

    @contextlib.contextmanager
    def daemon(self, *settings: str) -> Iterator[None]:
        socket = self.folder / "thaw.sock"
        command = [self.options.bin / "thawd", "--socket", socket, "--log-level", "warning", *settings]
        with subprocess.Popen(command) as thawd:
            try:
                while not socket.exists() and thawd.poll() is None:
                    time.sleep(0.01)
                devices = subprocess.run([self.options.bin / "thawctl", "devices"], capture_output=True, text=True)
                self.note(devices.stdout.partition("\n")[0])
                self.daemon_pid = thawd.pid
                yield
            finally:
                self.daemon_pid = None
                thawd.terminate()

    def cpu_seconds(self) -> float:
        usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
        # A process's CPU clock, as clock_getcpuclockid(3) forms it.
        daemon = time.clock_gettime(~self.daemon_pid << 3 | 2) if self.daemon_pid else 0
        return daemon + sum(usage.ru_utime + usage.ru_stime for usage in usages)

    def measure(self, action: Callable[[], object], runs: int = 0, reset: Callable[[], object] = tuple) -> Cost:
        costs = []
        for _ in range(runs or self.options.runs):
            reset()
            wall, cpu = time.perf_counter(), self.cpu_seconds()
            result = action()
            costs.append(Cost(time.perf_counter() - wall, self.cpu_seconds() - cpu))
            del result
        return median_of(costs)

    def note(self, text: str) -> None:
        print(f"| *{text}* | | | | | |", flush=True)

    def verdict(self, work: str, ours: str, theirs: str, result: str, target: str, is_met: bool) -> None:
        self.short += not is_met
        print(f"| {work} | {ours} | {theirs} | {result} | {target} | {'met' if is_met else 'SHORT'} |", flush=True)

    def row(self, work: str, size: int, ours: Cost, peer: str, theirs: Cost, target: float) -> None:
        times = theirs.wall / ours.wall
        self.verdict(work, f"{size / ours.wall / 1e9:.2f} GB/s, {ours.cpu:.2f} s of CPU",
                     f"{peer} {size / theirs.wall / 1e9:.2f}, {theirs.cpu:.2f} s", f"{times:.2f}x", f"{target}x",
                     times >= target)

    def rate_row(self, work: str, size: int, ours: Cost, target: float) -> None:
        rate = size / ours.wall / 1e9
        self.verdict(work, f"{rate:.2f} GB/s", "", "", f"{target} GB/s", rate >= target)

    def cpu_row(self, work: str, ours: Cost, peer: str, theirs: Cost, most: float) -> None:
        self.verdict(work, f"{ours.cpu:.2f} s of CPU", f"{peer} {theirs.cpu:.2f} s", f"{ours.cpu / theirs.cpu:.2f}x",
                     f"{most}x at most", ours.cpu <= most * theirs.cpu)


class Bench(Report):
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        super().__init__(options, folder)
        self.plain: Path = options.plain
        self.size = self.plain.stat().st_size
        self.thaw: Command = [options.bin / "thaw", "-dc"]

    def ours(self, *commands: Command) -> Cost:
        return self.measure(lambda: run_together(commands))

    def theirs(self, *commands: Command) -> Cost:
        return self.measure(lambda: run_together(commands), self.options.peer_runs if len(commands) == 1 else 0)

    def by_turns(self, *commands: Command) -> list[Cost]:
        """For a close race: a shared host's speed drifts by a fifth within seconds."""
        turns = [[self.measure(functools.partial(run_together, [command]), 1) for command in commands]
                 for _ in range(self.options.runs)]
        return [median_of(costs) for costs in zip(*turns, strict=True)]

    def frame(self, checksum: bool) -> Path:
        path = self.folder / f"whole-{checksum}.zst"
        if not path.exists():
            run_together([["zstd", "-q", "-T0", "--check" if checksum else "--no-check", self.plain, "-o", path]])
        return path

    def parts(self, compressor: Command, suffix: str) -> list[Path]:
        if not (self.folder / "part00").exists():
            run_together([["split", "-d", "-n", str(PARTS), self.plain, self.folder / "part"]])
        plains = [self.folder / f"part{number:02}" for number in range(PARTS)]
        run_together([[*compressor, plain] for plain in plains])
        return [plain.with_suffix(suffix) for plain in plains]

    @functools.cached_property
    def zstd_alone(self) -> Cost:
        return self.theirs(["zstd", "-dc", self.frame(True)])

    def zstd(self) -> None:
        for checksum, name, target in ((False, "no checksum", 15), (True, "with its checksum", 6)):
            verify([*self.thaw, self.frame(checksum)], self.plain)
            theirs = self.zstd_alone if checksum else self.theirs(["zstd", "-dc", self.frame(False)])
            self.row(f"thaw -dc, one zstd frame, {name}", self.size, self.ours([*self.thaw, self.frame(checksum)]),
                     "zstd", theirs, target)
        peak = self.peak_memory([*self.thaw, self.frame(False)])
        self.verdict("the command's memory", f"{peak // MIB} MiB", "", "", "512 MiB at most", peak <= 512 * MIB)

    def peak_memory(self, command: Command) -> int:
        """Read while the command waits to write its last bytes. The figure from wait4 would include its parent's."""
        with subprocess.Popen(command, stdout=subprocess.PIPE) as decoder:
            run_together([["head", "-c", str(self.size - 2 * MIB)]], stdin=decoder.stdout)
            status = Path(f"/proc/{decoder.pid}/status").read_text()
            decoder.communicate()
        return int(status.partition("VmHWM:")[2].split()[0]) << 10

    @functools.cached_property
    def bare_writes(self) -> tuple[Cost, Cost]:
        """One thread that writes as much from memory: to a pipe, and to a file."""
        with self.plain.open("rb") as file:
            memory = memoryview(file.read(min(self.size, 256 * MIB)))

        def write(fd: int) -> None:
            done = 0
            while done < self.size:
                done += os.write(fd, memory[done % len(memory):][:min(8 * MIB, self.size - done)])

        def to_pipe() -> None:
            with drained_pipe() as fd:
                write(fd)

        def to_file() -> None:
            with (self.folder / "out").open("wb") as out:
                write(out.fileno())

        runs = self.options.peer_runs
        return self.measure(to_pipe, runs), self.measure(to_file, runs, self.remove_output)

    def remove_output(self) -> None:
        (self.folder / "out").unlink(missing_ok=True)

    def sink_rows(self, name: str, packed: Path) -> None:
        def to_pipe() -> None:
            with drained_pipe() as fd:
                run_together([[*self.thaw, packed]], stdout=fd)

        pipe, file = self.bare_writes
        runs = self.options.peer_runs
        self.row(f"{name}, into a pipe", self.size, self.measure(to_pipe, runs), "write", pipe, 0.85)
        command = [self.thaw[0], "-d", packed, "-o", self.folder / "out"]
        ours = self.measure(lambda: run_together([command]), runs, self.remove_output)
        run_together([["cmp", self.folder / "out", self.plain]])
        self.remove_output()
        self.row(f"{name}, into a file", self.size, ours, "write", file, 0.85)

    def sinks(self) -> None:
        self.sink_rows("one zstd frame", self.frame(True))

    def cold(self) -> None:
        """Each run starts a daemon in a folder of its own."""
        def in_new_folder() -> dict[str, str]:
            return {**os.environ, "XDG_RUNTIME_DIR": tempfile.mkdtemp(dir=self.folder)}

        def run(packed: Path) -> None:
            run_together([[*self.thaw, packed]], env=in_new_folder())

        small = self.folder / "small.zst"
        with self.plain.open("rb") as file:
            subprocess.run(["zstd", "-qo", small], input=file.read(10 << 10), check=True)
        seconds = self.measure(lambda: run(small)).wall
        self.verdict("no daemon running, 10 KiB", f"{seconds * 1e3:.1f} ms", "", "", "30 ms", seconds <= 0.03)
        theirs = self.zstd_alone
        self.row("no daemon running, warm cache", self.size,
                 self.measure(lambda: run(self.frame(True)), self.options.peer_runs), "zstd", theirs, 2)
        verify([*self.thaw, self.frame(True)], self.plain, env=in_new_folder())

    def many(self) -> None:
        parts = self.parts(["zstd", "-qf"], ".zst")
        verify([*self.thaw, *parts], self.plain)
        theirs = self.theirs(*(["zstd", "-dc", part] for part in parts))
        ours = self.ours(*([*self.thaw, part] for part in parts))
        self.row(f"{PARTS} commands at once, zstd", self.size, ours, f"{PARTS} of zstd", theirs, 1.15)
        self.cpu_row("their CPU time", ours, f"{PARTS} of zstd", theirs, 0.5)
        self.row("those files in one command", self.size, self.ours([*self.thaw, *parts]), f"{PARTS} of zstd", theirs,
                 1.15)

    @functools.cached_property
    def half(self) -> bytes:
        with self.plain.open("rb") as file:
            return file.read(self.size // 2)

    def small_frames(self, size: int) -> list[bytes]:
        import zstandard

        pieces = [memoryview(self.half)[at:at + size] for at in range(0, len(self.half), size)]
        frames = zstandard.ZstdCompressor().multi_compress_to_buffer(pieces, threads=CORES)
        return [frames[index].tobytes() for index in range(len(frames))]

    def python(self) -> None:
        import thaw
        import zstandard

        size = len(self.half)
        frame = zstandard.ZstdCompressor(threads=-1).compress(self.half)
        first = self.measure(lambda: thaw.decompress(frame), 1)
        require(thaw.decompress(frame) == self.half)
        theirs = self.measure(lambda: zstandard.decompress(frame), self.options.peer_runs)
        self.row("thaw.decompress, one frame, first call", size, first, "zstandard", theirs, 6)
        self.row("later calls", size, self.measure(lambda: thaw.decompress(frame)), "zstandard", theirs, 6)

        frames = self.small_frames(64 << 10)
        with thaw.Client() as client:
            self.rate_row("decode_many, 64 KiB, first call", size, self.measure(lambda: client.decode_many(frames), 1),
                          6)
            self.rate_row("later calls", size, self.measure(lambda: client.decode_many(frames)), 25)
            require(b"".join(map(memoryview, client.decode_many(frames))) == self.half)
            frames = self.small_frames(4 << 10)
            require(b"".join(map(memoryview, client.decode_many(frames))) == self.half)
            decode_all = zstandard.ZstdDecompressor().multi_decompress_to_buffer
            theirs = self.measure(lambda: decode_all(frames, threads=CORES))
            self.row("decode_many, 4 KiB", size, self.measure(lambda: client.decode_many(frames)),
                     f"zstandard on {CORES} threads", theirs, 2)

        path = self.frame(False)
        with self.plain.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as expected:
            require(thaw.read(path)[:].cast("Q") == memoryview(expected).cast("Q"))
        self.row("thaw.read to the host", self.size, self.measure(lambda: thaw.read(path)), "zstd -dc",
                 self.zstd_alone, 1)
        with thaw.Client() as client:
            line = self.measure(lambda: (file := thaw.open(path, client=client), file.readline()))
        self.verdict("thaw.open, the first line", f"{line.wall * 1e3:.2f} ms", "", "", "2 ms", line.wall <= 0.002)

    def cuda(self) -> None:
        import thaw
        import torch

        expected = torch.from_file(str(self.plain), size=self.size, dtype=torch.uint8).cuda()
        frames, path = self.small_frames(64 << 10), self.frame(False)
        with thaw.Client() as client:
            decode = functools.partial(client.decode_many, frames, device="cuda")
            require(torch.equal(torch.cat(list(map(torch.from_dlpack, decode()))), expected[:len(self.half)]))
            self.rate_row("decode_many, 64 KiB, to CUDA", len(self.half), self.measure(decode), 40)
        read = functools.partial(thaw.read, path, device="cuda")
        require(torch.equal(torch.from_dlpack(read()), expected))
        self.rate_row("thaw.read to CUDA, no checksum", self.size, self.measure(read), 25)

    def gzip(self) -> None:
        for path in self.options.gzip:
            verify([*self.thaw, path], self.plain)
            ours, theirs = self.ours([*self.thaw, path]), self.theirs(["rapidgzip", "-dc", "--verify", path])
            self.row(f"thaw -dc, {path.name}", self.size, ours, "rapidgzip", theirs, 3)
            self.cpu_row("its CPU time", ours, "rapidgzip", theirs, 0.25)
        self.sink_rows(self.options.gzip[0].name, self.options.gzip[0])
        parts = self.parts(["igzip", "-kf"], ".gz")
        verify([*self.thaw, *parts], self.plain)
        theirs = self.theirs(*(["igzip", "-dc", part] for part in parts))
        ours = self.ours(*([*self.thaw, part] for part in parts))
        self.row(f"{PARTS} commands at once, gzip", self.size, ours, f"{PARTS} of igzip", theirs, 1.5)

    def no_gpu(self) -> None:
        works = [("one zstd frame", self.frame(True), "zstd", 1.15)]
        works += [(path.name, path, "igzip", 1.2) for path in self.options.gzip]
        for name, path, peer, most in works:
            verify([*self.thaw, path], self.plain)
            ours, theirs = self.by_turns([*self.thaw, path], [peer, "-dc", path])
            self.row(f"no GPU, {name}", self.size, ours, peer, theirs, 1)
            self.cpu_row("its CPU time", ours, peer, theirs, most)


def common_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--bin", type=lambda text: Path(text).resolve(), default="build", help="the build folder")
    parser.add_argument("--runs", type=int, default=5, help="timed runs of each row, of which the median counts")
    parser.add_argument("--cache", type=Path, help="keep the built kernels there")
    return parser


def main() -> int:
    parser = common_options(__doc__)
    parser.add_argument("plain", type=Path, help="uncompressed data, such as 2 GiB of a tar; a multiple of 128 KiB")
    parser.add_argument("groups", nargs="+", choices=GROUPS)
    parser.add_argument("--gzip", type=Path, action="extend", nargs="+", default=[],
                        help="the data as one gzip member, from any number of encoders")
    parser.add_argument("--peer-runs", type=int, default=3, help="the same for work that takes seconds")
    options = parser.parse_args()
    if "gzip" in options.groups and not options.gzip:
        parser.error("the gzip group needs --gzip")
    with tempfile.TemporaryDirectory(prefix="thaw-") as folder:
        bench = Bench(options, Path(folder))
        with bench.daemon():
            for group in options.groups:
                if group not in ("cold", "no_gpu"):
                    getattr(bench, group)()
        if "cold" in options.groups:
            bench.cold()
        if "no_gpu" in options.groups:
            with bench.daemon("--device", "none"):
                bench.no_gpu()
    return 1 if bench.short else 0


if __name__ == "__main__":
    sys.exit(main())
