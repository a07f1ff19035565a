#!/usr/bin/env python3
"""The Zarr codecs, in one process and on a Dask cluster."""

import gzip
import importlib.util
import os
import subprocess
import sys
import unittest
from unittest import mock

import dask.array
import distributed
import numpy
import zarr
from cli_support import ToolTest, run
from harness import PATIENCE, Daemon, program
from python_support import ClientTest, python, spoil, thaw, unsanitized, zstd
from zarr.codecs import Crc32cCodec, GzipCodec, ZstdCodec

import thaw.zarr  # noqa: F811

VALUES = numpy.random.default_rng(1).integers(1, 50, (250, 256)).astype("float32")
CHUNKS = 64  # of 32 by 32; the last row of them is partial


def write(path, compressors, **layout):
    """By stock Zarr."""
    zarr.create_array(path, data=VALUES, chunks=(32, 32), compressors=compressors, **layout)
    return path


def frames(daemon):
    counts = daemon.status()["frames"]
    return counts["cpu"] + counts["opencl"]


class Arrays(ClientTest):
    def read_through_thaw(self, path, selection=...):
        """The values, and how many chunks the daemon decoded for them."""
        before = frames(self.daemon)
        with zarr.config.set(thaw.zarr.CONFIG):
            values = zarr.open_array(path, mode="r")[selection]
        return values, frames(self.daemon) - before

    def test_existing_arrays_read_the_same(self):
        for number, (compressors, layout, decoded) in enumerate([
            ("auto", {}, CHUNKS),
            (ZstdCodec(level=9, checksum=True), {}, CHUNKS),
            (GzipCodec(level=1), {}, CHUNKS),
            (ZstdCodec(), {"shards": (128, 128)}, CHUNKS),
            ((ZstdCodec(), GzipCodec(), Crc32cCodec()), {}, 2 * CHUNKS),
        ]):
            with self.subTest(compressors=compressors, **layout):
                path = write(self.folder / str(number), compressors, **layout)
                values, count = self.read_through_thaw(path)
                numpy.testing.assert_array_equal(values, VALUES)
                self.assertEqual(count, decoded)
                part = numpy.s_[30:40:3, 200]
                numpy.testing.assert_array_equal(self.read_through_thaw(path, part)[0], VALUES[part])

    def test_strings_and_chunks_that_were_never_written(self):
        array = zarr.create_array(self.folder, shape=(200,), chunks=(2,), dtype=str, fill_value="-")
        array[4:7] = ["thaw", "dégel", ""]
        values, count = self.read_through_thaw(self.folder)
        self.assertEqual((list(values), count), (["-"] * 4 + ["thaw", "dégel", ""] + ["-"] * 193, 2))

    def test_each_batch_is_one_submission(self):
        path = write(self.folder, ZstdCodec())
        with mock.patch("thaw._native.decode", wraps=thaw._native.decode) as decode:
            self.read_through_thaw(path)
        self.assertEqual([len(call.args[2]) for call in decode.call_args_list], [32, 32])

    def test_what_is_written_with_it_is_what_stock_zarr_writes(self):
        def change(name):
            zarr.open_array(self.folder / name)[5:70, 3] = 99
            files = (path for path in (self.folder / name).rglob("*") if path.is_file())
            return {path.relative_to(self.folder / name): path.read_bytes() for path in files}

        write(self.folder / "stock", ZstdCodec(level=5))
        write(self.folder / "thaw", thaw.zarr.ZstdCodec(level=5))
        before = frames(self.daemon)
        expected = change("stock")
        with zarr.config.set(thaw.zarr.CONFIG):
            self.assertEqual(change("thaw"), expected)
        self.assertEqual(frames(self.daemon) - before, 3)

    def test_a_bad_chunk_raises_its_cause(self):
        chunk = write(self.folder, ZstdCodec(checksum=True)) / "c" / "3" / "3"
        chunk.write_bytes(spoil(chunk.read_bytes()))
        self.assertRaisesRegex(thaw.DataError, "checksum mismatch", self.read_through_thaw, self.folder)

    @unittest.skipUnless(importlib.util.find_spec("zarr.core.decode_limit"), "this Zarr has no limit")
    def test_a_chunk_may_decode_to_no_more_than_zarr_allows(self):
        for codec, pack in ((ZstdCodec(), zstd), (GzipCodec(), gzip.compress)):
            path = write(self.folder / type(codec).__name__, codec)
            (path / "c/0/0").write_bytes(pack(bytes(64 << 20)))
            self.assertRaisesRegex(thaw.DataError, "exceeds", self.read_through_thaw, path)
            with zarr.config.set({"codec_pipeline.max_decompressed_nbytes": 4095}):
                self.assertRaisesRegex(thaw.DataError, "exceeds", self.read_through_thaw, path, numpy.s_[100:])
        self.assertLess(self.daemon.status()["region_bytes"], 16 << 20)

    def test_installing_it_changes_nothing_and_the_environment_can_choose_it(self):
        path = write(self.folder, ZstdCodec())
        code = "import sys, zarr; print(int(zarr.open_array(sys.argv[1])[:].sum()))"
        for setting, decoded in [({}, 0), ({"ZARR_CODECS__ZSTD": "thaw.zarr.ZstdCodec"}, CHUNKS)]:
            before = frames(self.daemon)
            ended = python(code, path, env={**os.environ, **setting})
            self.assertEqual((ended.stdout, ended.stderr), (f"{int(VALUES.sum())}\n", ""))
            self.assertEqual(frames(self.daemon) - before, decoded)


def choose_thaw():
    import thaw.zarr

    zarr.config.set({**thaw.zarr.CONFIG, "thaw.engine": "opencl"})


@unsanitized
class Cluster(ToolTest):
    """Two nodes, each a daemon and two worker processes."""

    def start_daemon(self):
        # The delay lets a node's two workers meet in a batch, however slow the machine is.
        daemon = self.enterContext(Daemon("--set", "batch-delay=1000"))
        self.assertIn(b", ready", run([program("thawctl"), "--socket", daemon.socket, "devices"]).stdout)
        return daemon

    def start_worker(self, scheduler, daemon):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler, "--host", "127.0.0.1", "--nthreads",
                   "1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--local-directory",
                   self.folder]
        worker = subprocess.Popen(command, env={**os.environ, "THAW_SOCKET": daemon.socket}, stderr=subprocess.DEVNULL)
        self.addCleanup(worker.wait)
        self.addCleanup(worker.kill)

    def test_workers_read_through_their_nodes_daemon_and_share_its_batches(self):
        path = write(self.folder / "array", ZstdCodec())
        daemons = [self.start_daemon() for _ in range(2)]
        cluster = self.enterContext(distributed.LocalCluster(n_workers=0, host="127.0.0.1", protocol="tcp",
                                                             dashboard_address="127.0.0.1:0", silence_logs=50))
        for daemon in daemons * 2:
            self.start_worker(cluster.scheduler_address, daemon)
        client = self.enterContext(distributed.Client(cluster))
        client.wait_for_workers(4, 5 * PATIENCE)

        def read():
            # Inline, no task depends on another, so the scheduler spreads them over all workers.
            array = dask.array.from_zarr(zarr.open_array(path), chunks=(64, 64), inline_array=True)
            return array.compute(scheduler=client)

        stock = read()
        numpy.testing.assert_array_equal(stock, VALUES)
        self.assertEqual([frames(daemon) for daemon in daemons], [0, 0])

        client.run(choose_thaw)
        with zarr.config.set(thaw.zarr.CONFIG):
            numpy.testing.assert_array_equal(read(), stock)
        states = [daemon.status() for daemon in daemons]
        self.assertEqual(sum(state["frames"]["opencl"] for state in states), CHUNKS)
        self.assertEqual([state["max_clients_per_batch"] for state in states], [2, 2])


if __name__ == "__main__":
    unittest.main()
