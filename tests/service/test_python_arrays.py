#!/usr/bin/env python3
"""thaw.arrays.read on Zarr arrays, against Zarr's own values."""

import os
import random
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numcodecs
import numpy
import zarr
import zarr.codecs.numcodecs as wrapped
from arrays_support import CASES, ArrayChecks, ArrayTest, frames, random_values
from chunk_support import NEVER_SPLIT, by_blosc
from cli_support import ToolTest
from harness import SANITIZED, Daemon, wait_until
from python_support import python, spoil, thaw, zstd
from zarr import codecs
from zarr.storage import LocalStore
from zarr_support import RecordingStore, large, random_array

VALUES = random_values(random.Random(1), (250, 256), "u2")


def write(path, values=VALUES, chunks=(32, 32), **layout):
    return zarr.create_array(path, data=values, chunks=chunks, **layout)


class Values(ArrayTest):
    def test_random_arrays_selections_and_destinations(self):
        def case(chance):
            array, whole = random_array(chance, self.folder)
            with mock.patch("thaw.arrays._read_by_library", side_effect=AssertionError("Zarr was asked")):
                self.assert_reads(chance, array, whole)
                with mock.patch("thaw.arrays._chunks.MOST_CHUNKS", 3), mock.patch("thaw.arrays._zarr._FETCHED_BYTES",
                                                                                  1):
                    self.assert_reads(chance, array, whole)

        self.for_seeds(case, 2 * CASES)

    def test_many_groups_of_chunks_that_differ_in_size(self):
        chance = random.Random(3)
        values = random_values(chance, (70, 500, 700), "u1")
        values[:20] = values[40:, :200] = 0
        values[64:] = numpy.random.default_rng(1).integers(0, 256, (6, 500, 700))
        for number, layout in enumerate([
            {"chunks": (16, 128, 128)},
            {"chunks": (1, 100, 700), "shards": (8, 500, 700), "compressors": codecs.BloscCodec(cname="lz4", clevel=1)},
            {"chunks": (64, 256, 256), "zarr_format": 2, "order": "F", "compressors": None},
            {"chunks": (32, 200, 300), "filters": codecs.TransposeCodec(order=(2, 1, 0))},
        ]):
            with self.subTest(**layout):
                self.assert_reads(chance, write(self.folder / str(number), values, **layout), values)

    def test_shards_behind_a_transpose(self):
        shards = codecs.ShardingCodec(chunk_shape=(2, 4, 6), codecs=[codecs.BytesCodec(), codecs.ZstdCodec()])
        values = random_values(random.Random(4), (30, 20, 25), "i4")
        array = write(self.folder, values, (12, 12, 12), filters=codecs.TransposeCodec(order=(1, 2, 0)),
                      serializer=shards, compressors=None)
        self.for_seeds(lambda chance: self.assert_reads(chance, array, values), 5)

    def test_the_result_is_an_ordinary_array_that_a_fork_does_not_share(self):
        values = thaw.arrays.read(write(self.folder))
        self.assertTrue(values.flags.owndata)
        if (child := os.fork()) == 0:
            values[:] = 0
            os._exit(int(not numpy.array_equal(thaw.arrays.read(zarr.open_array(self.folder)), VALUES)))
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        self.assert_values(values, VALUES)

    def test_threads_read_at_once(self):
        array, chunk = large(self.folder, 16)
        with ThreadPoolExecutor(4) as threads:
            for values in threads.map(thaw.arrays.read, [array] * 4):
                self.assert_values(values, numpy.tile(chunk, (4, 4, 4)))

    def test_bad_arguments(self):
        array = write(self.folder)
        for error, pattern, arguments, options in [
            (TypeError, "zarr.Array or an h5py.Dataset, not ndarray", (VALUES,), {}),
            (IndexError, "index -251 is out of bounds for axis 0", (array, -251), {}),
            (IndexError, "too many indices", (array, (0, 0, 0)), {}),
            (IndexError, "single ellipsis", (array, (..., ...)), {}),
            *((IndexError, "takes integers", (array, part), {}) for part in ([1], True, 1.0, numpy.array([1]), "a")),
            (ValueError, "step cannot be zero", (array, slice(0, 1, 0)), {}),
            (ValueError, "the engine cannot be 'gpu'", (array,), {"engine": "gpu"}),
            (ValueError, "the device cannot be 'mps'", (array,), {"device": "mps"}),
            (ValueError, "out is on cpu, not on cuda", (array,), {"device": "cuda", "out": VALUES.copy()}),
            (ValueError, r"out has the shape \(256, 250\)", (array,), {"out": VALUES.T.copy()}),
            (TypeError, "out has the type int16", (array,), {"out": VALUES.astype("i2")}),
            (ValueError, "out must be writable", (array,), {"out": numpy.broadcast_to(VALUES, VALUES.shape)}),
            (thaw.Error, "OpenCL", (array,), {"engine": "opencl"}),
        ]:
            with self.subTest(pattern):
                self.assertRaisesRegex(error, pattern, thaw.arrays.read, *arguments, **options)


class Reads(ArrayTest):
    def test_only_the_needed_ranges_of_a_shard_are_read(self):
        write(self.folder, shards=(128, 256), compressors=None)
        index_size, chunk_size = 32 * 16 + 4, 32 * 32 * 2
        store = RecordingStore(LocalStore(self.folder))
        array = zarr.open_array(store)
        store.reads.clear()
        self.assert_values(thaw.arrays.read(array, numpy.s_[130, :40]), VALUES[130, :40])
        self.assertEqual((store.reads[0], sum(size for _, size in store.reads[1:])),
                         (("c/1/0", index_size), 2 * chunk_size))
        store.reads.clear()
        self.assert_values(thaw.arrays.read(array), VALUES)
        self.assertEqual(sorted(size for _, size in store.reads), [index_size] * 2 + [32 * chunk_size] * 2)

        def bytes_read():
            with open("/proc/self/io") as counters:
                return int(counters.readline().split()[1])

        array, before = zarr.open_array(self.folder), bytes_read()
        thaw.arrays.read(array, numpy.s_[130, :40])
        self.assertLess(bytes_read() - before, 3 * chunk_size + index_size)

    def test_local_files_are_not_read_through_python(self):
        write(self.folder, shards=(128, 128))
        for array in (zarr.open_array(self.folder), zarr.open_array(f"file://{self.folder}")):
            with mock.patch("thaw.arrays._zarr.Reading.from_store", side_effect=AssertionError):
                self.assert_values(thaw.arrays.read(array), VALUES)

    def test_a_file_that_is_replaced_meanwhile_is_read_as_it_is_then(self):
        stamp_files = thaw._native.stamp_files

        def stamp_and_write(*arguments):
            stamps = stamp_files(*arguments)
            array[:128, :128] = value
            return stamps

        for name, layout in (("chunks", {}), ("shards", {"shards": (128, 128)})):
            for value in (7, 0):  # the second removes files
                array, expected = write(self.folder / name, overwrite=True, **layout), VALUES.copy()
                expected[:128, :128] = value
                with mock.patch("thaw._native.stamp_files", stamp_and_write):
                    self.assert_values(thaw.arrays.read(array), expected)

    @unittest.skipIf(SANITIZED, "the sanitizer's own memory would count")
    def test_memory_beyond_the_result_does_not_grow_with_the_array(self):
        code = """if True:
            import resource, sys, thaw.arrays, zarr
            size = thaw.arrays.read(zarr.open_array(sys.argv[1])).nbytes
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - size)"""
        beyond = []
        for planes in (256, 512):
            large(self.folder / str(planes), planes, compressors=codecs.BloscCodec(cname="lz4"))
            beyond.append(int(python(code, self.folder / str(planes)).stdout))
        self.assertLess(beyond[1], beyond[0] + (16 << 20))


class Faults(ArrayTest):
    def assert_named(self, path, name, pattern):
        for store in (LocalStore(path), RecordingStore(LocalStore(path))):
            with self.assertRaisesRegex(thaw.DataError, f"^{name} in .*{path}.*: {pattern}"):
                thaw.arrays.read(zarr.open_array(store))

    def test_a_damaged_chunk_is_named(self):
        for number, (compressors, damage, pattern) in enumerate([
            (codecs.ZstdCodec(checksum=True), spoil, "checksum mismatch"),
            ((codecs.BloscCodec(), codecs.Crc32cCodec()), spoil, "checksum mismatch"),
            ((codecs.ZstdCodec(), codecs.GzipCodec(), codecs.Crc32cCodec()), spoil, "checksum mismatch"),
            ((codecs.ZstdCodec(), codecs.GzipCodec(), codecs.Crc32cCodec()), lambda data: data[:3],
             "truncated|corrupt"),
            (codecs.GzipCodec(), lambda data: data[:-20], "truncated"),
            (codecs.BloscCodec(), lambda data: data[:-20], "truncated"),
            (codecs.ZstdCodec(), lambda data: b"", "truncated|it holds 0 bytes"),
            (codecs.ZstdCodec(), lambda data: zstd(bytes(2047)), "it holds 2047 bytes, not 2048"),
            (codecs.ZstdCodec(), lambda data: zstd(bytes(64 << 20)), "its output exceeds 2048 bytes"),
            (None, lambda data: data + b"!", "it holds 2049 bytes, not 2048"),
        ]):
            with self.subTest(compressors=compressors, pattern=pattern):
                path = self.folder / str(number)
                array = write(path, VALUES[:128], compressors=compressors)
                (path / "c/3/5").write_bytes(damage((path / "c/3/5").read_bytes()))
                self.assert_named(path, "the chunk c/3/5", f"({pattern})")
                self.assert_values(thaw.arrays.read(array, numpy.s_[:96]), VALUES[:96])

    def test_damage_in_a_shard_is_named(self):
        inner = [codecs.BytesCodec(), codecs.ZstdCodec(checksum=True)]
        write(self.folder / "checked", shards=(64, 128))
        write(self.folder / "plain", chunks=(64, 128), compressors=None, serializer=codecs.ShardingCodec(
            chunk_shape=(32, 32), codecs=inner, index_codecs=[codecs.BytesCodec()]))
        shard = self.folder / "checked/c/2/1"
        for damaged, pattern in ((spoil(shard.read_bytes()), "checksum mismatch"), (b"short", "(its|corrupt)")):
            shard.write_bytes(damaged)
            self.assert_named(self.folder / "checked", "the index of the shard c/2/1", pattern)

        shard = self.folder / "plain/c/2/1"
        good = shard.read_bytes()
        offset, size = map(int, numpy.frombuffer(good[-16:], "<u8"))
        for damaged, pattern in [
            (spoil(good[:offset + size]) + good[offset + size:], "checksum mismatch"),
            *((good[:-16] + numpy.array(entry, "<u8").tobytes(), "its .* reach past the end")
              for entry in ((offset, 1 << 20), (1 << 40, size), (offset, 2**64 - 1), (2**64 - 1, size))),
        ]:
            shard.write_bytes(damaged)
            self.assert_named(self.folder / "plain", r"the chunk \(1, 3\) of the shard c/2/1", pattern)

    def test_a_file_that_cannot_be_read_is_not_taken_for_a_missing_chunk(self):
        array = write(self.folder)
        (self.folder / "c/1/1").unlink()
        (self.folder / "c/1/1").symlink_to("1")
        self.assertRaisesRegex(OSError, "cannot read .*/c/1/1: Too many levels", thaw.arrays.read, array)

    def test_a_chain_that_thaw_lacks_goes_to_zarr_with_one_warning(self):
        floats = VALUES.astype("f4")
        nested = codecs.ShardingCodec(chunk_shape=(16, 32), codecs=[codecs.ShardingCodec(chunk_shape=(8, 16))])
        for number, (pattern, values, layout) in enumerate([
            ("the codec bz2", VALUES, {"zarr_format": 2, "compressors": numcodecs.BZ2()}),
            ("the codec delta from float32", floats, {"zarr_format": 2, "filters": numcodecs.Delta("f4")}),
            ("the codec numcodecs.lzma", VALUES, {"shards": (64, 64), "compressors": wrapped.LZMA()}),
            ("the codec sharding_indexed", VALUES, {"serializer": nested, "compressors": None}),
            ("the codec vlen-utf8", VALUES.astype("T"), {}),
        ]):
            with self.subTest(pattern):
                values = values[:70, :90]
                array, selection = write(self.folder / str(number), values, **layout), numpy.s_[::-2, None, 5:]
                with self.assert_one_warning(f"^thaw lacks {pattern}.*, so .*{self.folder}.* its own library"):
                    self.assert_values(thaw.arrays.read(array, selection), array[...][selection])
                out = numpy.empty_like(values[selection])
                with self.assert_one_warning(pattern), mock.patch("thaw.arrays._BYTES_READ_BY_LIBRARY", 5000):
                    self.assert_values(thaw.arrays.read(array, selection, out=out), array[...][selection])

    @unittest.skipUnless("read_missing_chunks" in zarr.config.get("array"), "this Zarr always fills missing chunks")
    def test_missing_chunks_can_be_an_error(self):
        array = write(self.folder, config={"read_missing_chunks": False})
        (self.folder / "c/1/1").unlink()
        self.assertRaisesRegex(zarr.errors.ChunkNotFoundError, "c/1/1", thaw.arrays.read, array)
        self.assert_values(thaw.arrays.read(array, 0), VALUES[0])


class OwnDaemon(ArrayChecks, ToolTest):
    def start(self, *arguments):
        daemon = self.enterContext(Daemon(*arguments))
        self.enterContext(mock.patch.dict(os.environ, THAW_SOCKET=daemon.socket))
        return daemon

    def test_groups_shrink_to_the_memory_that_the_daemon_allows(self):
        self.start("--device", "none", "--set", "max-region-bytes=1M")
        array, chunk = large(self.folder, 8)
        self.assert_values(thaw.arrays.read(array), numpy.tile(chunk, (2, 4, 4)))

    def test_a_sound_chunk_that_the_kernels_refuse_goes_to_zarr(self):
        """One work-group parses a Blosc chunk's zlib split, and this one is too long for that."""
        self.start("--on-demand", "--idle-exit=0")
        values = numpy.random.default_rng(1).integers(0, 4, 16 << 20, "u1")
        array = zarr.create_array(self.folder, shape=values.shape, dtype="u1", chunks=values.shape, zarr_format=2,
                                  compressors=numcodecs.Blosc())
        chunk = by_blosc(values.tobytes(), "zlib", 1, 0, block_size=values.size, level=1, split=NEVER_SPLIT)
        (self.folder / "0").write_bytes(chunk)
        with self.assert_one_warning("a variant of the codec blosc .the chunk 0 in "):
            self.assert_values(thaw.arrays.read(array, engine="opencl"), values)

    def test_a_read_outlives_its_daemon(self):
        daemon = self.start("--on-demand", "--idle-exit=0", "--set", "batch-delay=60000", "--set", "batch-size=1G")
        array, chunk = large(self.folder, 16)
        with ThreadPoolExecutor(1) as threads:
            values = threads.submit(thaw.arrays.read, array, engine="opencl")
            wait_until(lambda: daemon.status()["requests_in_flight"] == 2, "both groups")
            successor = self.enterContext(Daemon("--on-demand", "--idle-exit=0"))
            os.link(successor.socket, self.folder / "socket")
            os.rename(self.folder / "socket", daemon.socket)
            daemon.kill()
            self.assert_values(values.result(), numpy.tile(chunk, (4, 4, 4)))
        self.assertEqual(frames(successor), 64)


if __name__ == "__main__":
    unittest.main()
