#!/usr/bin/env python3
"""Time thaw.arrays and thaw.zarr beside their peers, on files in the page cache.

The data is a field of 16-bit integers: a smooth wave plus noise of 0 to 23, in planes of 1024 by 1024. It starts
daemons of its own, and needs the thaw package, zarr, zarrs, tensorstore and h5py; cuda needs PyTorch, and dask needs
distributed. thaw's CPU time includes its daemon's. Every reader's values are compared once, outside the timing. Exits 1
if a row is short of its target.
"""
import argparse
import contextlib
import functools
import itertools
import sys
import tempfile
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy
import tensorstore
import thaw.arrays
import thaw.zarr
import zarr
from files import CORES, Cost, Report, common_options

GROUPS = ["cuda", "numpy", "config", "hdf5", "shards", "small_chunks", "real", "one_chunk", "dask", "no_gpu"]
CHUNKS, SMALL_CHUNKS, SHARDS = (32, 128, 128), (8, 64, 64), (128, 512, 512)
CODECS = {
    "zstd": zarr.codecs.ZstdCodec(level=3),
    "Blosc LZ4, shuffle": zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"),
    "Blosc zstd, bitshuffle": zarr.codecs.BloscCodec(cname="zstd", clevel=3, shuffle="bitshuffle"),
}
ZARRS = {"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}
SINGLE_READS = 256


def on_threads(function: Callable[[Any], Any], arguments: Any) -> list[Any]:
    with ThreadPoolExecutor(CORES) as threads:
        return list(threads.map(function, arguments))


def boxes(shape: tuple[int, ...], chunks: tuple[int, ...]) -> list[tuple[slice, ...]]:
    return list(itertools.product(*([slice(at, at + length) for at in range(0, extent, length)]
                                    for extent, length in zip(shape, chunks))))


def open_tensorstore(path: Path) -> Any:
    return tensorstore.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)},
                             "context": {"file_io_sync": False}}).result()


def read_zarr(config: dict[str, Any], path: Path) -> Any:
    with zarr.config.set(config):
        return zarr.open_array(path, mode="r")[:]


def read_hdf5(read: Callable[[Any], Any], path: Path) -> Any:
    with h5py.File(path) as file:
        return read(next(iter(file.values())))


READERS: dict[str, Callable[[Path], Any]] = {
    "thaw": lambda path: thaw.arrays.read(zarr.open_array(path, mode="r")),
    "thaw's CONFIG": functools.partial(read_zarr, thaw.zarr.CONFIG),
    "tensorstore": lambda path: open_tensorstore(path).read().result(),
    "zarrs": functools.partial(read_zarr, ZARRS),
    "zarr": functools.partial(read_zarr, {}),
    "thaw on HDF5": functools.partial(read_hdf5, thaw.arrays.read),
    "h5py": functools.partial(read_hdf5, lambda dataset: dataset[...]),
}


def configure_zarr(config: dict[str, Any]) -> None:
    zarr.config.reset()
    zarr.config.set(config)


class Bench(Report):
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        super().__init__(options, folder)
        self.values: dict[Path, Any] = {}
        self.costs: dict[tuple[str, Path], Cost] = {}
        self.field = numpy.empty((options.planes, 1024, 1024), numpy.uint16)
        across = numpy.sin(numpy.arange(1024, dtype="f4") / 90)[:,
                                                                None] * numpy.cos(numpy.arange(1024, dtype="f4") / 70)

        def make_plane(z: int) -> None:
            noise = numpy.random.default_rng(z).integers(0, 24, across.shape, numpy.uint16)
            self.field[z] = (2000 + 1500 * across * numpy.float32(numpy.cos(z / 50))).astype(numpy.uint16) + noise

        on_threads(make_plane, range(options.planes))
        self.quarter = self.field[:max(options.planes // 4, CHUNKS[0])]

    def zarr_array(self, codec: str, chunks: tuple[int, ...] = CHUNKS, shards: Any = None, values: Any = None) -> Path:
        values = self.field if values is None else values
        path = self.folder / f"{codec} {values.shape} {chunks} {shards}"
        if path not in self.values:
            zarr.create_array(path, shape=values.shape, dtype=values.dtype, chunks=chunks, shards=shards,
                              compressors=CODECS[codec])
            open_tensorstore(path).write(values, can_reference_source_data_indefinitely=True).result()
            self.values[path] = values
        return path

    def hdf5_file(self, chunks: tuple[int, ...] = CHUNKS) -> Path:
        def pack(box: tuple[slice, ...]) -> bytes:
            return zlib.compress(self.quarter[box].copy().view("u1").reshape(-1, 2).T.tobytes(), 4)

        path = self.folder / f"{chunks}.h5"
        if path not in self.values:
            places = boxes(self.quarter.shape, chunks)
            with h5py.File(path, "w") as file:
                dataset = file.create_dataset("field", self.quarter.shape, "u2", chunks=chunks, shuffle=True,
                                              compression="gzip")
                for box, stored in zip(places, on_threads(pack, places)):
                    dataset.id.write_direct_chunk([part.start for part in box], stored)
            self.values[path] = self.quarter
        return path

    def build_programs(self) -> None:
        """Until a format's program is built, `auto` decodes it on the CPU."""
        for codec in (*CODECS.values(), zarr.codecs.GzipCodec()):
            with contextlib.suppress(thaw.Error):  # there may be no device
                array = zarr.create_array({}, data=self.field[0], compressors=(codec, zarr.codecs.Crc32cCodec()))
                thaw.arrays.read(array, engine="opencl")

    def cost(self, reader: str, path: Path) -> Cost:
        """The run that is compared also warms up. The libraries that take seconds get only that one."""
        if (reader, path) not in self.costs:
            read, found = functools.partial(READERS[reader], path), []
            first = self.measure(lambda: found.append(read()), 1)
            values, expected = found.pop(), self.values[path]
            if values.shape != expected.shape or not all(
                    on_threads(lambda z: numpy.array_equal(values[z], expected[z]), range(len(expected)))):
                sys.exit(f"{reader} read wrong values from {path.name}")
            values = None
            self.costs[reader, path] = first if first.wall > 0.5 and reader in ("zarr", "h5py") else self.measure(read)
        return self.costs[reader, path]

    def compare(self, work: str, path: Path, reader: str, peers: list[str], target: float) -> tuple[Cost, str, Cost]:
        """With the fastest of the peers."""
        peer = min(peers, key=lambda peer: self.cost(peer, path).wall)
        ours, theirs = self.cost(reader, path), self.cost(peer, path)
        self.row(work, self.values[path].nbytes, ours, peer, theirs, target)
        return ours, peer, theirs

    def to_cuda(self, path: Path) -> Cost:
        import torch

        def read() -> Any:
            return torch.from_dlpack(thaw.arrays.read(zarr.open_array(path, mode="r"), device="cuda"))

        if not torch.equal(read().view(torch.uint8), torch.from_numpy(self.values[path].view("u1")).cuda()):
            sys.exit(f"thaw read wrong values from {path.name} to CUDA")
        return self.measure(read)

    def cuda(self) -> None:
        for codec in CODECS:
            ours = self.to_cuda(path := self.zarr_array(codec))
            self.rate_row(f"{codec}, to a CUDA tensor", self.field.nbytes, ours, 15)
            self.row("the same", self.field.nbytes, ours, "tensorstore to the host", self.cost("tensorstore", path), 3)

    def numpy(self) -> None:
        for codec in CODECS:
            path = self.zarr_array(codec)
            ours, peer, theirs = self.compare(f"{codec}, to NumPy", path, "thaw", ["tensorstore", "zarrs"], 1.5)
            self.cpu_row("its CPU time", ours, peer, theirs, 0.5)
            first = self.measure(functools.partial(READERS["thaw"], path), reset=thaw._client._client_for.cache_clear)
            self.row("a client's first read", self.field.nbytes, first, peer, theirs, 1)

    def config(self) -> None:
        for codec in CODECS:
            self.compare(f"{codec}, zarr.open_array(path)[:] with CONFIG", self.zarr_array(codec), "thaw's CONFIG",
                         ["zarrs"], 1)

    def hdf5(self) -> None:
        self.compare("HDF5 with shuffle and gzip, to NumPy", self.hdf5_file(), "thaw on HDF5", ["h5py"], 25)

    def other_layout(self, name: str, path: Path) -> None:
        _, peer, theirs = self.compare(f"{name}, to NumPy", path, "thaw", ["tensorstore", "zarrs"], 1)
        self.compare("with CONFIG", path, "thaw's CONFIG", ["zarrs"], 1)
        if "cuda" in self.options.groups:
            self.row("to a CUDA tensor", self.values[path].nbytes, self.to_cuda(path), f"{peer} to the host", theirs, 1)

    def shards(self) -> None:
        self.other_layout("zstd, shards of 64 chunks", self.zarr_array("zstd", CHUNKS, SHARDS))
        self.other_layout("zstd, shards of 1024 chunks of 64 KiB", self.zarr_array("zstd", SMALL_CHUNKS, SHARDS))

    def small_chunks(self) -> None:
        self.other_layout("zstd, a file for each 64 KiB", self.zarr_array("zstd", SMALL_CHUNKS, values=self.quarter))
        self.compare("HDF5 in chunks of 64 KiB", self.hdf5_file(SMALL_CHUNKS), "thaw on HDF5", ["h5py"], 1)

    def real(self) -> None:
        path = self.options.real
        self.values[path], chunks = read_hdf5(lambda dataset: (dataset[...], dataset.chunks), path)
        self.compare(f"{path.name} as it is", path, "thaw on HDF5", ["h5py"], 1)
        self.other_layout("the same as Zarr, zstd", self.zarr_array("zstd", chunks, values=self.values[path]))

    def one_chunk(self, prefix: str = "") -> None:
        """Each read is of another chunk, and each run opens the array anew, so that no cache has any."""
        places = boxes(self.quarter.shape, SMALL_CHUNKS)[:SINGLE_READS]

        def seconds(open_array: Callable[[], Any], read: Callable[[Any, Any], Any]) -> float:
            """Of one read. The race is close, so the caller times the readers by turns."""
            opened = open_array()
            return self.measure(lambda: [read(opened, box).size for box in places], 1).wall / len(places)

        def with_config() -> Any:
            with zarr.config.set(thaw.zarr.CONFIG):
                return open_zarr()

        def index(array: Any, box: Any) -> Any:
            return array[box]

        open_zarr = functools.partial(zarr.open_array, self.zarr_array("zstd", SMALL_CHUNKS, values=self.quarter))
        hdf5_path = self.hdf5_file(SMALL_CHUNKS)
        for work, open_ours, read, peer, open_theirs in [
            ("Zarr", open_zarr, thaw.arrays.read, "zarr", open_zarr),
            ("Zarr with CONFIG", with_config, index, "zarr", open_zarr),
            ("HDF5", lambda: h5py.File(hdf5_path)["field"], thaw.arrays.read, "h5py",
             lambda: h5py.File(hdf5_path)["field"]),
        ]:
            opened = open_ours()
            if not all(numpy.array_equal(read(opened, box), self.quarter[box]) for box in places):
                sys.exit("one chunk was read wrongly")
            del opened
            turns = [(seconds(open_ours, read), seconds(open_theirs, index)) for _ in range(self.options.runs)]
            ours, theirs = 1e6 * numpy.median(turns, axis=0)
            self.verdict(f"{prefix}one chunk of 64 KiB, {work}", f"{ours:.0f} µs", f"{peer} {theirs:.0f} µs",
                         f"{theirs / ours:.2f}x", "1x", ours <= theirs)

    def dask(self) -> None:
        """Each task reads its planes and sums them, since gathering them all would time the sockets."""
        import dask.array
        import distributed

        path, workers, costs = self.zarr_array("zstd"), max(CORES // 2, 1), []
        with (distributed.LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1",
                                       dashboard_address="127.0.0.1:0", silence_logs=50) as cluster,
              distributed.Client(cluster) as client):
            for name, config in (("thaw", thaw.zarr.CONFIG), ("zarr", {})):
                client.run(configure_zarr, config)
                configure_zarr(config)
                array = dask.array.from_zarr(zarr.open_array(path), chunks=(CHUNKS[0], -1, -1), name=name,
                                             inline_array=True).sum()
                if array.compute() != self.field.sum():
                    sys.exit(f"Dask's sum through {name} is wrong")
                costs.append(self.measure(array.compute))
        ours, theirs = (self.field.nbytes / cost.wall / 1e9 for cost in costs)
        self.verdict(f"zstd, summed by {workers} Dask processes", f"{ours:.2f} GB/s", f"zarr {theirs:.2f}",
                     f"{ours / theirs:.2f}x", "1x", ours >= theirs)

    def no_gpu(self) -> None:
        self.costs = {key: cost for key, cost in self.costs.items() if not key[0].startswith("thaw")}
        for codec in CODECS:
            self.compare(f"no GPU, {codec}", self.zarr_array(codec), "thaw", ["zarr"], 1)
        self.compare("no GPU, HDF5", self.hdf5_file(), "thaw on HDF5", ["h5py"], 1)
        self.one_chunk("no GPU, ")


def main() -> int:
    parser = common_options(__doc__)
    parser.add_argument("groups", nargs="+", choices=GROUPS)
    parser.add_argument("--planes", type=int, default=512, help="of 2 MiB each; a multiple of 32")
    parser.add_argument("--real", type=Path, help="an HDF5 file with one dataset, such as pvlib's LinkeTurbidities.h5")
    options = parser.parse_args()
    if "real" in options.groups and not options.real:
        parser.error("the real group needs --real")
    with tempfile.TemporaryDirectory(prefix="thaw-") as folder:
        bench = Bench(options, Path(folder))
        if groups := [group for group in options.groups if group != "no_gpu"]:
            with bench.daemon("--on-demand", "--idle-exit=0"):  # it builds no unused program in the background
                bench.build_programs()
                for group in groups:
                    getattr(bench, group)()
        if "no_gpu" in options.groups:
            with bench.daemon("--device", "none"):
                bench.no_gpu()
    return 1 if bench.short else 0


if __name__ == "__main__":
    sys.exit(main())
