#!/usr/bin/env python3
"""The Zarr pipeline and codecs, in one process and on a Dask cluster."""

import gzip
import importlib.util
import os
import pickle
import subprocess
import sys
import unittest
from unittest import mock

import dask.array
import distributed
import numcodecs
import numpy
import zarr
import zarr.codecs.numcodecs
from arrays_support import ArrayTest, frames, random_selection
from cli_support import ToolTest, run
from harness import PATIENCE, Daemon, program
from python_support import python, spoil, thaw, unsanitized, zstd
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, ZstdCodec
from zarr.core.codec_pipeline import BatchedCodecPipeline
from zarr_support import random_array, random_lists

import thaw.zarr  # noqa: F811

VALUES = numpy.random.default_rng(1).integers(1, 50, (250, 256)).astype("float32")
CHUNKS = 64  # of 32 by 32; the last row of them is partial


def write(path, compressors, **layout):
    """By stock Zarr."""
    zarr.create_array(path, data=VALUES, chunks=(32, 32), compressors=compressors, **layout)
    return path


class Arrays(ArrayTest):
    def read_through_thaw(self, path, selection=..., config=thaw.zarr.CONFIG):
        """The values, and how many chunks the daemon decoded for them."""
        before = frames(self.daemon)
        with zarr.config.set(config):
            values = zarr.open_array(path, mode="r")[selection]
        return values, frames(self.daemon) - before

    def test_random_arrays_and_every_kind_of_selection(self):
        def case(chance):
            stock = zarr.open_array(random_array(chance, self.folder)[0].store_path)
            with zarr.config.set(thaw.zarr.CONFIG):
                ours = pickle.loads(pickle.dumps(zarr.open_array(stock.store_path)))
                basic = [..., random_selection(chance, stock.shape, is_plain=True)]
                with mock.patch.object(BatchedCodecPipeline, "read", side_effect=AssertionError("Zarr was asked")):
                    found = [ours[selection] for selection in basic]
                for values, selection in zip(found, basic):
                    self.assert_values(numpy.asarray(values), stock[selection])
                if stock.ndim == 0 or stock.shards:
                    return
                mask = numpy.random.default_rng(1).random(stock.shape) < 0.1
                for kind, selection in (("oindex", random_lists(chance, stock.shape)), ("vindex", mask),
                                        ("vindex", mask.nonzero()), ("blocks", -1)):
                    with mock.patch.object(BatchedCodecPipeline, "read", side_effect=AssertionError("Zarr was asked")):
                        values = getattr(ours, kind)[selection]
                    self.assert_values(values, getattr(stock, kind)[selection])

        self.for_seeds(case)

    def test_existing_arrays_read_the_same(self):
        for number, (compressors, layout, decoded) in enumerate([
            ("auto", {}, CHUNKS),
            (ZstdCodec(level=9, checksum=True), {}, CHUNKS),
            (GzipCodec(level=1), {}, CHUNKS),
            (ZstdCodec(), {"shards": (128, 128)}, CHUNKS),
            ((ZstdCodec(), GzipCodec(), Crc32cCodec()), {}, 2 * CHUNKS),
            (BloscCodec(), {}, CHUNKS),
            (numcodecs.Blosc(), {"zarr_format": 2}, CHUNKS),
        ]):
            with self.subTest(compressors=compressors, **layout):
                path = write(self.folder / str(number), compressors, **layout)
                values, count = self.read_through_thaw(path)
                numpy.testing.assert_array_equal(values, VALUES)
                self.assertEqual(count, decoded)
                part = numpy.s_[30:40:3, 200]
                numpy.testing.assert_array_equal(self.read_through_thaw(path, part)[0], VALUES[part])

    def test_lists_of_indices_in_shards_and_another_type_of_out_are_left_to_zarr(self):
        path = write(self.folder, ZstdCodec(), shards=(128, 128))
        self.assert_values(self.read_through_thaw(path, ([3, 200], slice(5, 9)))[0], VALUES[[3, 200], 5:9])
        out = zarr.core.buffer.cpu.NDBuffer.empty(VALUES.shape, "f8")
        with zarr.config.set(thaw.zarr.CONFIG):
            self.assert_values(zarr.open_array(path).get_basic_selection(out=out), VALUES.astype("f8"))

    def test_a_chain_that_thaw_lacks_warns_once_for_an_array(self):
        write(self.folder / "sharded", zarr.codecs.numcodecs.BZ2(), shards=(64, 64))
        write(self.folder / "old", numcodecs.BZ2(), zarr_format=2)
        for name in self.listing():
            with zarr.config.set(thaw.zarr.CONFIG):
                array = zarr.open_array(self.folder / name)
                with self.assert_one_warning("^thaw lacks the codec .*bz2"):
                    self.assert_values(thaw.arrays.read(array), VALUES)
                with self.assert_one_warning(f"^thaw lacks the codec .*bz2, so an array in .*{name} is read by"):
                    self.assert_values(array[:], VALUES)
                    self.assert_values(array[3], VALUES[3])

    def test_strings_and_chunks_that_were_never_written(self):
        array = zarr.create_array(self.folder, shape=(200,), chunks=(2,), dtype=str, fill_value="-")
        array[4:7] = ["thaw", "dégel", ""]
        with self.assert_one_warning("vlen-utf8"):
            values, count = self.read_through_thaw(self.folder)
        self.assertEqual((list(values), count), (["-"] * 4 + ["thaw", "dégel", ""] + ["-"] * 193, 2))

    @unittest.skipUnless("read_missing_chunks" in zarr.config.get("array"), "this Zarr always fills missing chunks")
    def test_missing_chunks_can_be_an_error(self):
        (write(self.folder, ZstdCodec()) / "c/2/1").unlink()
        with self.assertRaisesRegex(zarr.errors.ChunkNotFoundError, "(?s)^1 chunk.*'c/2/1'"):
            self.read_through_thaw(self.folder, config={**thaw.zarr.CONFIG, "array.read_missing_chunks": False})

    def test_with_the_codecs_alone_each_batch_is_one_submission(self):
        path = write(self.folder, ZstdCodec())
        config = {"codecs.zstd": "thaw.zarr.ZstdCodec", "codec_pipeline.batch_size": 32}
        with mock.patch("thaw._native.decode", wraps=thaw._native.decode) as decode:
            self.assert_values(self.read_through_thaw(path, config=config)[0], VALUES)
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
        self.assertRaisesRegex(thaw.DataError, "chunk c/3/3 .*: checksum mismatch", self.read_through_thaw, self.folder)

    @unittest.skipUnless(importlib.util.find_spec("zarr.core.decode_limit"), "this Zarr has no limit")
    def test_a_chunk_may_decode_to_no_more_than_zarr_allows(self):
        for codec, pack in ((ZstdCodec(), zstd), (GzipCodec(), gzip.compress)):
            path = write(self.folder / type(codec).__name__, codec)
            (path / "c/0/0").write_bytes(pack(bytes(64 << 20)))
            self.assertRaisesRegex(thaw.DataError, "exceeds", self.read_through_thaw, path)
            with zarr.config.set({"codec_pipeline.max_decompressed_nbytes": 4095}):
                self.assertRaisesRegex(thaw.DataError, "exceeds", self.read_through_thaw, path, numpy.s_[100:])
        path = write(self.folder / "old", numcodecs.Blosc(), zarr_format=2)
        with zarr.config.set({"codec_pipeline.max_decompressed_nbytes": 4096}):
            self.assertEqual(self.read_through_thaw(path)[1], CHUNKS)
        with zarr.config.set({"codec_pipeline.max_decompressed_nbytes": 4095}):
            self.assertRaisesRegex(ValueError, "4095 bytes", self.read_through_thaw, path)
            self.assertRaisesRegex(ValueError, "4095 bytes", thaw.arrays.read, zarr.open_array(path))
        self.assertLess(self.daemon.status()["region_bytes"], 16 << 20)

    def test_installing_it_changes_nothing_and_the_environment_can_choose_it(self):
        path = write(self.folder, ZstdCodec())
        code = "import sys, zarr; print(int(zarr.open_array(sys.argv[1])[:].sum()))"
        for setting, decoded in [({}, 0), ({"ZARR_CODECS__ZSTD": "thaw.zarr.ZstdCodec"}, CHUNKS),
                                 ({"ZARR_CODEC_PIPELINE__PATH": "thaw.zarr.CodecPipeline"}, CHUNKS)]:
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
        path = write(self.folder / "array", numcodecs.Zstd(), zarr_format=2)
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
