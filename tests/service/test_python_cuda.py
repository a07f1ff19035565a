#!/usr/bin/env python3
"""The Python package's GPU results, with a stand-in for NVIDIA's driver whose device memory is a memfd."""

import ctypes
import io
import os
import random
import tempfile
import types
import unittest
from pathlib import Path
from unittest import mock

import h5py
import numcodecs
import numpy
import zarr
from arrays_support import CASES, NUMBERS, ArrayChecks, frames, random_out, random_selection, random_values
from cli_support import compress, sample
from cuda_support import GRANULE, CudaTest, ForeignArray, from_dlpack, tensor_in
from hdf5_support import write_random
from python_support import python, spoil, thaw, zstd
from zarr_support import random_array

import thaw.zarr  # noqa: F811

TEXTS = [sample(size, size) for size in (1, 70_001, 4096)]
FRAMES = [zstd(text) for text in TEXTS]


def lent_bytes(result, **options):
    """What a borrower finds through the capsule."""
    capsule = result.__dlpack__(**options)
    tensor = tensor_in(capsule)
    return tuple(tensor.device), ctypes.string_at(tensor.data, tensor.shape[0])


class GpuResults(CudaTest):
    def test_results_lie_in_the_drivers_memory_until_the_last_is_gone(self):
        client = self.connect(imports=1)
        *results, bad = client.decode_many([*FRAMES, compress(bytes(50_000)), spoil(FRAMES[1])], device="cuda")
        client.close()
        self.assertEqual([lent_bytes(result) for result in results], [((2, 1), t) for t in (*TEXTS, bytes(50_000))])
        self.assertEqual((bad.name, results[0].device, results[0].__dlpack_device__()), ("CHECKSUM", "cuda:1", (2, 1)))
        for read in (memoryview, bytes, thaw.Buffer.arrays):
            self.assertRaisesRegex(BufferError, "on cuda:1; take them with a from_dlpack", read, results[0])

        capsule = results[0].__dlpack__(max_version=(1, 0))
        del results
        self.assertEqual(len(self.driver.allocations), 1)
        self.driver.calls.clear()
        del capsule
        self.assertEqual([call for call in self.driver.calls if "Current" not in call],
                         ["cuCtxSynchronize", "cuMemUnmap", "cuMemAddressFree", "cuMemRelease"])

    def test_memory_is_reused_after_the_gpu_has_finished_and_gives_way_when_it_is_short(self):
        client = self.connect(imports=1)
        client.decode(FRAMES[1], device="cuda:1")
        self.driver.calls.clear()
        client.decode(FRAMES[1], device="cuda:1")
        self.assertEqual(self.driver.calls, ["cuCtxPushCurrent_v2", "cuCtxSynchronize", "cuCtxPopCurrent_v2"])
        self.assertEqual(len(client.decode(zstd(bytes(8 * GRANULE)), device="cuda:1")), 8 * GRANULE)
        with self.assertRaisesRegex(thaw.Error, "cuMemCreate failed: out of memory"):
            client.decode(zstd(bytes(9 * GRANULE)), device="cuda:1")

    def test_a_file_of_unknown_size_outgrows_its_first_memory(self):
        client = self.connect(imports=1)
        self.driver.free_bytes = 1 << 30
        content = TEXTS[1] + bytes(30 << 20) + TEXTS[1]
        result = thaw.read(io.BytesIO(compress(content) + FRAMES[1]), device="cuda", client=client)
        self.assertTrue(lent_bytes(result) == ((2, 1), content + TEXTS[1]))
        self.assertIn("cuMemcpyDtoD_v2", self.driver.calls)
        with self.assertRaisesRegex(thaw.DataError, "exceeds"):
            thaw.read(io.BytesIO(compress(content)), device="cuda", client=client, max_size=1 << 20)

    def test_an_array_on_the_gpu_is_filled_and_a_result_is_copied(self):
        client = self.connect(imports=1)
        self.driver.free_bytes = 1 << 30
        for decode in (client.decode, lambda frame, out: thaw.read(io.BytesIO(frame), out=out, client=client)):
            out = client.decode(zstd(bytes(len(TEXTS[1]) + 1)), device="cuda")
            self.assertEqual(lent_bytes(decode(FRAMES[1], out=out)), ((2, 1), TEXTS[1]))
            self.assertEqual(lent_bytes(out), ((2, 1), TEXTS[1] + b"\0"))
        self.driver.calls.clear()
        self.assertEqual(lent_bytes(out, copy=True), lent_bytes(out))
        self.assertIn("cuMemcpyDtoD_v2", self.driver.calls)

    def test_a_gpu_that_the_daemon_cannot_fill_is_refused_and_nothing_is_kept(self):
        client = self.connect(imports=1)
        self.assertRaisesRegex(thaw.Error, "UUID", client.decode, FRAMES[0], device="cuda:0")
        self.assertRaisesRegex(thaw.Error, "invalid device ordinal", client.decode, FRAMES[0], device="cuda:2")
        self.assertEqual((self.driver.allocations, self.driver.mappings), ({}, {}))
        self.assertEqual(client.decode(FRAMES[2]), TEXTS[2])

    def test_a_daemon_without_the_extension_says_so(self):
        with self.assertRaisesRegex(thaw.Error, "cl_khr_external_memory") as caught:
            self.connect().decode(FRAMES[0], device="cuda")
        self.assertEqual(caught.exception.name, "UNSUPPORTED")

    @unittest.skipIf(os.path.exists("/dev/nvidiactl"), "this machine has NVIDIA's driver")
    def test_a_missing_driver_is_named(self):
        ended = python("import sys, thaw; thaw.Client(sys.argv[1]).decode(b'', device='cuda')", self.start().socket)
        self.assertRegex(ended.stderr, "thaw.Error: a CUDA device needs NVIDIA's driver: libcuda.so.1")


class GpuArrays(ArrayChecks, CudaTest):
    """One test, since each daemon has to load the kernels."""

    def test_arrays_reach_the_gpu(self):
        self.serve_the_process()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="thaw-")))
        self.for_seeds(self.check_zarr, CASES // 2)
        self.for_seeds(self.check_hdf5, CASES // 2)
        self.assertGreater(frames(self.daemon, "opencl"), 4 * CASES)
        for check in (self.check_fallback, self.check_zarrs_gpu_buffers, self.check_refusals):
            with self.subTest(check.__name__):
                check()

    def assert_reads_to_gpu(self, chance, array, whole):
        native = whole.astype(whole.dtype.newbyteorder("="))
        result = thaw.arrays.read(array, device="cuda")
        self.assertEqual((result.shape, result.dtype, result.device), (native.shape, native.dtype, "cuda:1"))
        self.assert_values(from_dlpack(result), native)

        selection = random_selection(chance, whole.shape)
        expected = native[selection if ... in selection else (*selection, ...)]
        self.assert_values(from_dlpack(thaw.arrays.read(array, selection, device="cuda:1")), expected)
        out, memory = random_out(chance, expected.shape, expected.dtype)
        with mock.patch("thaw.arrays._results._STAGING_BYTES", chance.choice([2000, 1 << 20])):
            thaw.arrays.read(array, selection, out=ForeignArray(out))
        self.assert_values(out.astype(expected.dtype), expected)
        out[...] = 0
        self.assertFalse(any(memory.tobytes()), "it wrote between the elements of out")

    def check_zarr(self, chance):
        array, whole = random_array(chance, self.folder, NUMBERS)
        self.assert_reads_to_gpu(chance, array, whole)
        self.assert_reads(chance, array, whole, engine="opencl")

    def check_hdf5(self, chance):
        write_random(chance, self.folder / "random.h5", NUMBERS)
        with h5py.File(self.folder / "random.h5") as file:
            self.assert_reads_to_gpu(chance, file["values"], file["values"][...])

    def write(self, **layout):
        values = random_values(random.Random(1), (50, 60), "f4")
        return zarr.create_array(tempfile.mkdtemp(dir=self.folder), data=values, chunks=(16, 16), **layout), values

    def check_fallback(self):
        array, values = self.write(zarr_format=2, compressors=numcodecs.BZ2())
        with self.assert_one_warning("bz2"), mock.patch("thaw.arrays._BYTES_READ_BY_LIBRARY", 3000):
            self.assert_values(from_dlpack(thaw.arrays.read(array, numpy.s_[::-3, 7:], device="cuda")),
                               values[::-3, 7:])

    def check_zarrs_gpu_buffers(self):
        cupy = types.SimpleNamespace(empty=lambda **form: ForeignArray(numpy.empty(**form)),
                                     asarray=lambda array: array)
        for layout in ({"shards": (32, 32)}, {"zarr_format": 2, "order": "F"}):
            array, values = self.write(**layout)
            before = frames(self.daemon, "opencl")
            with zarr.config.set(thaw.zarr.CONFIG), mock.patch("zarr.core.buffer.gpu.cp", cupy):
                array = zarr.open_array(array.store_path)
                with zarr.config.enable_gpu():
                    self.assert_values(array[3:, ::2].values, values[3:, ::2])
            self.assertEqual(frames(self.daemon, "opencl") - before, 16)

    def check_refusals(self):
        array, values = self.write(compressors=zarr.codecs.ZstdCodec(checksum=True))
        result = thaw.arrays.read(array, 0, device="cuda")
        self.driver.calls.clear()
        self.assertIs(thaw.arrays.read(array, 1, out=result), result)
        self.assert_values(from_dlpack(result), values[1])
        self.assertEqual([call for call in self.driver.calls if "Memcpy" in call], [])
        self.assertEqual(result.__cuda_array_interface__["typestr"], "<f4")

        self.assertRaisesRegex(ValueError, "cpu engine", thaw.arrays.read, array, device="cuda", engine="cpu")
        text = zarr.create_array({}, shape=(3,), dtype="S5")
        self.assertRaisesRegex(TypeError, "DLPack has no type for .S5", thaw.arrays.read, text, device="cuda")
        chunk = array.store.root / "c/1/2"
        for damaged in (spoil(chunk.read_bytes()), zstd(bytes(1023)), zstd(bytes(1025))):
            chunk.write_bytes(damaged)
            self.assertRaisesRegex(thaw.DataError, "the chunk c/1/2 in", thaw.arrays.read, array, device="cuda")


if __name__ == "__main__":
    unittest.main()
