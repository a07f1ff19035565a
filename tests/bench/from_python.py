#!/usr/bin/env python3
"""Time the Python package beside its peers: decode_many, a Zarr read, and the same read on a Dask cluster.

It uses the daemon that libthaw finds, and needs the installed package, zarr, dask and distributed; with --cuda, PyTorch
too. Each figure is the median of some runs after one that warms up. Every output is verified, outside the timing.
"""
import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import distributed
import numcodecs
import numpy
import thaw
import thaw.zarr
import zarr
import zarr.core.codec_pipeline

MIB = 1 << 20
CORES = len(os.sched_getaffinity(0))
ZSTD = zarr.codecs.ZstdCodec(level=3)
ARRAYS = [("zstd", ZSTD, 256 << 10), ("zstd", ZSTD, MIB), ("gzip", zarr.codecs.GzipCodec(level=5), MIB)]
READERS: dict[str, dict[str, object]] = {
    "stock": {},
    "stock, batches of 32": {"codec_pipeline.batch_size": 32},
    "thaw auto": thaw.zarr.CONFIG,
    "thaw opencl": {**thaw.zarr.CONFIG, "thaw.engine": "opencl"},
}
if hasattr(zarr.core.codec_pipeline, "FusedCodecPipeline"):
    READERS["stock, fused"] = {"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}


class Bench:
    def __init__(self, corpus: Path, total: int, runs: int, folder: Path) -> None:
        self.plain = numpy.resize(numpy.fromfile(corpus, numpy.uint8), total)
        self.runs = runs
        self.folder = folder

    def measure(self, work: str, decoder: str, action: Callable[[], Any], is_right: Callable[[Any], bool]) -> None:
        walls, cpus = [], []
        for _ in range(1 + self.runs):
            wall, cpu = time.perf_counter(), time.process_time()
            output = action()
            walls.append(time.perf_counter() - wall)
            cpus.append(time.process_time() - cpu)
            if not is_right(output):
                raise SystemExit(f"{work}, {decoder}: wrong output")
            del output
        wall, cpu = statistics.median(walls[1:]), statistics.median(cpus[1:])
        print(f"| {work} | {decoder} | {wall * 1e3:.1f} | {self.plain.size / wall / 1e9:.2f} | {cpu * 1e3:.0f} |",
              flush=True)

    def many(self, size: int, cuda: bool) -> None:
        codec = numcodecs.Zstd(level=3)
        work = f"zstd frames of {size >> 10} KiB"
        expected = self.plain.tobytes()

        def is_right(pieces: list[Any]) -> bool:
            return b"".join(pieces) == expected

        with ThreadPoolExecutor(CORES) as threads, thaw.Client(keep_memory=4 * self.plain.size) as client:
            def on_threads(function: Callable[[Any], bytes], items: Any) -> list[bytes]:
                share = -(-len(items) // CORES)
                parts = threads.map(lambda at: list(map(function, items[at:at + share])), range(0, len(items), share))
                return [result for part in parts for result in part]

            frames = on_threads(codec.encode, self.plain.reshape(-1, size))
            self.measure(work, f"numcodecs on {CORES} threads", partial(on_threads, codec.decode, frames), is_right)
            self.measure(work, "decode_many", partial(client.decode_many, frames), is_right)
            if cuda:
                import torch

                on_gpu = torch.from_numpy(self.plain).cuda()
                self.measure(work, "decode_many to cuda", partial(client.decode_many, frames, device="cuda"),
                             lambda pieces: torch.equal(torch.cat(list(map(torch.from_dlpack, pieces))), on_gpu))

    def write_array(self, name: str, codec: Any, chunk: int) -> str:
        path = self.folder / f"{name}-{chunk}"
        if not path.exists():
            zarr.create_array(path, data=self.plain.view("u8"), chunks=(chunk // 8,), compressors=codec)
        return str(path)

    def read_array(self, name: str, codec: Any, chunk: int) -> None:
        path = self.write_array(name, codec, chunk)
        for reader, settings in READERS.items():
            with zarr.config.set(settings):
                self.measure(f"Zarr, {name} chunks of {chunk >> 10} KiB", reader, lambda: zarr.open_array(path)[:],
                             partial(numpy.array_equal, self.plain.view("u8")))

    def read_on_cluster(self, workers: int) -> None:
        """Each task reads its chunks and sums them, since gathering them all would time the sockets."""
        path = self.write_array("zstd", ZSTD, MIB)
        tasks = 2 * workers
        sums = self.plain.view("u8").reshape(tasks, -1).sum(axis=1)
        with (distributed.LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1",
                                       dashboard_address="127.0.0.1:0", silence_logs=50) as cluster,
              distributed.Client(cluster) as client):
            for reader, settings in READERS.items():
                client.run(configure_zarr, settings)
                configure_zarr(settings)
                # Given a path, Dask reads through fsspec, and has its workers fetch the open array from each other.
                array = dask.array.from_zarr(zarr.open_array(path), chunks=self.plain.size // 8 // tasks, name=reader,
                                             inline_array=True)
                summed = array.map_blocks(partial(numpy.sum, keepdims=True), chunks=(1,), dtype="u8")
                self.measure(f"Dask, {workers} processes, zstd chunks of 1024 KiB", reader, summed.compute,
                             partial(numpy.array_equal, sums))
        configure_zarr({})


def configure_zarr(settings: dict[str, object]) -> None:
    zarr.config.reset()
    zarr.config.set(settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="plain data, which is repeated to the total")
    parser.add_argument("groups", nargs="+", choices=["many", "zarr", "dask"])
    parser.add_argument("--total", type=int, default=1024, help="MiB; a power of two")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=8, help="a power of two")
    parser.add_argument("--cuda", action="store_true")
    options = parser.parse_args()
    print(f"{options.total} MiB, zarr {zarr.__version__}, numcodecs {numcodecs.__version__}, dask {dask.__version__}\n")
    print("| Work | Decoder | ms | GB/s | CPU ms of this process |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory(prefix="thaw-", dir="/dev/shm") as folder:
        bench = Bench(options.corpus, options.total * MIB, options.runs, Path(folder))
        if "many" in options.groups:
            for size in (4 << 10, 64 << 10):
                bench.many(size, options.cuda)
        if "zarr" in options.groups:
            for array in ARRAYS:
                bench.read_array(*array)
        if "dask" in options.groups:
            bench.read_on_cluster(options.workers)


if __name__ == "__main__":
    main()
