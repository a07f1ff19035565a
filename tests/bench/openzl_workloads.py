#!/usr/bin/env python3
"""Write OpenZL workloads as the reference's stock profiles would, and time the reference decoder on all cores.

Each workload becomes a folder of frames, NAME/*.zl, with their originals beside them, as `thawctl bench --compressed`
and on_device take them. One line of JSON is printed for each. It needs PyPI's openzl and numpy.
"""
import argparse
import ctypes
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.synchronize import Barrier
from pathlib import Path

import numpy as np
import openzl.ext as zl
from numpy.typing import NDArray

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from openzl_frames import SERIAL, Column, FunctionGraph, compress, join, keep_graphs_that_expand

MIB = 1 << 20
CORES = len(os.sched_getaffinity(0))
DISTINCT_FRAMES = 16
UNEVEN_CHUNKS = 4096
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
SEGMENT_SIZES, STRING_LENGTHS, SOURCE_COUNT, SOURCE_TAGS = 323, 521, 47, 48  # local parameters of the reference's nodes

Graph = Callable[[zl.Compressor], zl.GraphID]
Piece = tuple[bytes, bytes]  # an original and its frame


@dataclass
class Sources:
    corpus: bytes
    weights: bytes
    total: int


def piece(plain: bytes, graph: Graph) -> Piece:
    return plain, compress([Column(SERIAL, 1, plain)], graph)


def repeated(source: bytes, start: int, size: int) -> bytes:
    start %= len(source)
    return (source[start:start + size] + source * (size // len(source)) + source[:size])[:size]


def read_weights(path: Path, most: int) -> bytes:
    """The floating-point tensors of a safetensors file, rounded to bfloat16; any other file is raw bfloat16."""
    with path.open("rb") as file:
        if path.suffix != ".safetensors":
            data = file.read(most)
            return data[:len(data) & ~1]
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        base, weights = file.tell(), bytearray()
        for tensor in header.values():
            if tensor.get("dtype") in ("BF16", "F16", "F32") and len(weights) < most:
                start, end = tensor["data_offsets"]
                file.seek(base + start)
                weights += as_bfloat16(file.read(end - start), tensor["dtype"])
        return bytes(weights[:most])


def as_bfloat16(data: bytes, kind: str) -> bytes:
    if kind == "BF16":
        return data
    bits = np.frombuffer(data, "<f2" if kind == "F16" else "<f4").astype("<f4").view("<u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2").tobytes()


def bfloat16_graph(compressor: zl.Compressor, exponents: zl.graphs.Graph) -> zl.GraphID:
    floats = zl.nodes.BFloat16Deconstruct()(compressor, zl.graphs.Store(), exponents)
    return zl.nodes.ConvertSerialToNumLE16()(compressor, floats)


def weights(sources: Sources, index: int, size: int) -> Piece:
    """The pytorch profile splits each chunk into segments of 1 MiB."""
    def graph(compressor: zl.Compressor) -> zl.GraphID:
        sizes = np.diff([*range(0, size, MIB), size]).astype("<u8").tobytes()
        return compressor.build_static_graph(compressor.get_node("zl.private.splitN"),
                                             [bfloat16_graph(compressor, zl.graphs.Huffman())],
                                             local_params=zl.LocalParams({SEGMENT_SIZES: sizes}))
    return piece(repeated(sources.weights, index * size, size), graph)


def serial(sources: Sources, index: int, size: int) -> Piece:
    return piece(repeated(sources.corpus, index * size, size), lambda compressor: compressor.get_graph("zl.lz"))


def event_times(random: np.random.Generator, count: int) -> NDArray[np.integer]:
    """Microseconds, in bursts."""
    gaps = random.exponential(np.where(random.random(count) < 0.9, 300, 40_000))
    return (1_700_000_000_000_000 + np.cumsum(gaps.astype(np.int64))).astype("<u8")


def customer_ids(random: np.random.Generator, count: int) -> NDArray[np.integer]:
    """A million customers, a few of whom are very busy, each in a session of a few rows."""
    ranks = (1e6 ** random.random(count // 2)).astype(np.uint32)
    return np.resize(np.repeat(ranks * 7919 % 1_000_003 + 10_000_000, random.geometric(0.4, len(ranks))), count)


def amounts(random: np.random.Generator, count: int) -> NDArray[np.integer]:
    """Cents, from a list of prices, with some refunds."""
    prices = random.lognormal(3, 1, 5000).astype(np.int64) * 100 + 99
    signs = np.where(random.random(count) < 0.04, -1, 1)
    return (prices[(5000 ** random.random(count)).astype(int) - 1] * random.geometric(0.7, count) * signs).astype("<i8")


def sensor_readings(random: np.random.Generator, count: int) -> NDArray[np.integer]:
    """A 12-bit converter on a slow wave with noise."""
    wave = np.resize(2048 + 900 * np.sin(np.linspace(0, 2 * np.pi, 86_400, dtype=np.float32)), count)
    return (wave + 3 * random.standard_normal(count, np.float32)).astype("<u2")


INTEGER_COLUMNS = ((event_times, 8), (customer_ids, 4), (amounts, 8), (sensor_readings, 2))


def integers(sources: Sources, index: int, size: int) -> Piece:
    """The profiles le-u16 to le-i64: field_lz, after zigzag if the numbers are signed."""
    make, width = INTEGER_COLUMNS[index % len(INTEGER_COLUMNS)]
    values = make(np.random.default_rng(index), size // width)

    def graph(compressor: zl.Compressor) -> zl.GraphID:
        successor = zl.graphs.FieldLz()(compressor)
        if values.dtype.kind == "i":
            successor = zl.nodes.Zigzag()(compressor, successor)
        return zl.nodes.ConvertSerialToNumLE(width)(compressor, successor)
    return piece(values.tobytes(), graph)


def decimal(values: NDArray[np.integer]) -> NDArray[np.bytes_]:
    distinct, places = np.unique(values, return_inverse=True)
    return distinct.astype("S16")[places]


def order_table(random: np.random.Generator, count: int, words: list[bytes]) -> dict[str, NDArray[np.bytes_]]:
    def popular(texts: list[bytes]) -> NDArray[np.bytes_]:
        return np.array(texts)[((len(texts) + 1) ** random.random(count)).astype(int) - 1]
    return {
        "time": event_times(random, count).astype("S16"),
        "customer": decimal(customer_ids(random, count)),
        "cents": decimal(amounts(random, count)),
        "quantity": decimal(random.geometric(0.6, count)),
        "country": popular(b"US DE GB FR JP IN BR CA IT ES NL SE PL AU MX KR".split()),
        "state": popular([b"delivered", b"shipped", b"paid", b"returned", b"cancelled", b""]),
        "product": popular([b" ".join(words[at:at + 3]) for at in range(0, len(words), 3)]),
    }


def csv(sources: Sources, index: int, size: int) -> Piece:
    """The untrained csv profile: fields and delimiters become strings, which go to one stream for each column."""
    words = [word[:12] for word in sources.corpus[:MIB].split() if word.isalpha()][:30_000] or [b"item"]
    table = order_table(np.random.default_rng(index), size // 48 + 1, words)
    delimiters = [b","] * (len(table) - 1) + [b"\n"]
    tokens = [token for column, delimiter in zip(table.values(), delimiters, strict=True)
              for token in (column, np.full(len(column), delimiter))]
    lengths = np.stack([np.char.str_len(token).astype("<u4") for token in tokens], axis=1)
    header = b"".join(name.encode() + delimiter for name, delimiter in zip(table, delimiters, strict=True))
    rows = int(np.searchsorted(np.cumsum(lengths.sum(axis=1)), size - len(header)))
    padded = np.concatenate([token[:rows].view("u1").reshape(rows, -1) for token in tokens], axis=1)
    tags = [tag for column in range(len(table)) for tag in (column, len(table))]

    def lay_out(compressor: zl.Compressor, state: zl.GraphState) -> None:
        def run(edge: zl.Edge, node: str, parameters: dict[int, int | bytes]) -> list[zl.Edge]:
            return edge.run_node(compressor.get_node(node), params=zl.LocalParams(parameters))
        all_lengths = np.append(np.array([len(header)], "<u4"), lengths[:rows])
        all_tags = np.append(np.array([len(table) + 1], "<u2"), np.tile(np.array(tags, "<u2"), rows))
        (strings,) = run(state.edges[0], "zl.private.set_string_lens", {STRING_LENGTHS: all_lengths.tobytes()})
        for edge in run(strings, "zl.dispatch_string", {SOURCE_COUNT: len(table) + 2, SOURCE_TAGS: all_tags.tobytes()}):
            zl.graphs.Compress().set_destination(edge)
    return piece(header + padded[padded != 0].tobytes(),
                 lambda compressor: compressor.register_function_graph(FunctionGraph(partial(lay_out, compressor))))


def floats(sources: Sources, index: int, size: int) -> Piece:
    """float_deconstruct with both of its streams stored, so that its kernel has nothing to wait for."""
    def graph(compressor: zl.Compressor) -> zl.GraphID:
        keep_graphs_that_expand(compressor)
        return bfloat16_graph(compressor, zl.graphs.Store())
    return piece(repeated(sources.weights, index * size, size), graph)


def uneven_floats(sources: Sources, index: int, size: int) -> Piece:
    """Each frame has many chunks, the largest some hundred times the smallest."""
    shares = 100 ** np.random.default_rng(index).random(UNEVEN_CHUNKS // DISTINCT_FRAMES)
    sizes = (shares / shares.sum() * size / 2).astype(int) * 2 + 2
    plains, frames = zip(*(floats(sources, index + i, int(size)) for i, size in enumerate(sizes)), strict=True)
    return b"".join(plains), join(frames)


@dataclass
class Workload:
    make: Callable[[Sources, int, int], Piece]
    frame_size: int  # a chunk of the stock profile
    frame_count: int = DISTINCT_FRAMES
    has_reference: bool = True


WORKLOADS = {
    "weights": Workload(weights, 8 * MIB),
    "serial": Workload(serial, 16 * MIB),
    "integers": Workload(integers, 16 * MIB),
    "csv": Workload(csv, 20_000_000),
    "floats_large": Workload(floats, 256 * MIB, 1, False),
    "floats_uneven": Workload(uneven_floats, 16 * MIB, has_reference=False),
}

sources: Sources  # the workers inherit it


def write_frame(workload: Workload, folder: Path, index: int) -> tuple[int, int]:
    size = min(workload.frame_size, sources.total // workload.frame_count) & ~7
    plain, frame = workload.make(sources, index, size)
    (folder / f"{index:02}").write_bytes(plain)
    (folder / f"{index:02}.zl").write_bytes(frame)
    return len(plain), len(frame)


def keep_freed_memory() -> None:
    """The package allocates each output. With this, only the run that warms up pays for fresh pages."""
    libc = ctypes.CDLL(None)
    if not (libc.mallopt(M_MMAP_MAX, 0) and libc.mallopt(M_TRIM_THRESHOLD, -1)):
        raise OSError("the C library refuses mallopt")


def decode_share(paths: list[Path], runs: int) -> list[float]:
    """The seconds of each run. All processes decode together, and verify together, while no clock runs."""
    keep_freed_memory()
    frames, context, seconds = [path.read_bytes() for path in paths], zl.DCtx(), []
    plains = [np.fromfile(path.with_suffix(""), "u1") for path in paths]
    for _ in range(1 + runs):
        barrier.wait()
        start = time.perf_counter()
        outputs = [context.decompress(frame)[0] for frame in frames]
        seconds.append(time.perf_counter() - start)
        barrier.wait()
        for output, plain in zip(outputs, plains, strict=True):
            if output.content.as_bytes() != plain.data:
                raise AssertionError("the reference decoder's bytes are wrong")
        del outputs, output
    return seconds[1:]


barrier: Barrier


def time_reference(folder: Path, sizes: list[int], runs: int) -> float:
    """GB/s, with the frames shared out as thawctl does. A run counts as the mean of its processes' times, as if they
    had shared the work perfectly."""
    global barrier
    order: list[int] = []
    total = 0
    while total < sources.total or len(order) < len(sizes):
        order.append(len(order) % len(sizes))
        total += sizes[order[-1]]
    count = min(CORES, len(order))
    shares = [[folder / f"{index:02}.zl" for index in order[i * len(order) // count:(i + 1) * len(order) // count]]
              for i in range(count)]
    barrier = multiprocessing.Barrier(count, timeout=120)
    with multiprocessing.Pool(count) as pool:
        seconds = pool.map(partial(decode_share, runs=runs), shares, chunksize=1)
    return total / statistics.median(map(statistics.mean, zip(*seconds, strict=True))) / 1e9


def main() -> None:
    global sources
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--corpus", type=Path, required=True, help="for the serial profile, and the table's words")
    parser.add_argument("--weights", type=Path, required=True, help="a .safetensors file, or raw bfloat16")
    parser.add_argument("--only", choices=WORKLOADS, action="append")
    parser.add_argument("--mib", type=int, default=1024, help="the size to which the frames will be repeated")
    parser.add_argument("--runs", type=int, default=5, help="of the reference decoder; 0: none")
    arguments = parser.parse_args()
    multiprocessing.set_start_method("fork")
    sources = Sources(arguments.corpus.read_bytes(), read_weights(arguments.weights, 256 * MIB), arguments.mib * MIB)
    if not (sources.corpus and sources.weights):
        parser.error("the corpus or the weights are empty")
    for name in arguments.only or WORKLOADS:
        workload, folder = WORKLOADS[name], arguments.folder / name
        folder.mkdir(parents=True, exist_ok=True)
        with multiprocessing.Pool(min(CORES, workload.frame_count)) as pool:
            plain, packed = zip(*pool.map(partial(write_frame, workload, folder), range(workload.frame_count), 1),
                                strict=True)
        row = {"workload": name, "ratio": sum(plain) / sum(packed)}
        if workload.has_reference and arguments.runs:
            row |= {"processes": CORES, "gb_per_second": time_reference(folder, list(plain), arguments.runs),
                    "version": f"{zl.LIBRARY_VERSION_MAJOR}.{zl.LIBRARY_VERSION_MINOR}.{zl.LIBRARY_VERSION_PATCH}"}
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
