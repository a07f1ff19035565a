#!/usr/bin/env python3
"""The Python package's GPU results, with a stand-in for NVIDIA's driver whose device memory is a memfd."""

import ctypes
import io
import mmap
import os
import unittest
from unittest import mock

from cli_support import compress, sample
from faults import FaultTest, uuid_of
from python_support import python, spoil, thaw, zstd
from wire import memfd

TEXTS = [sample(size, size) for size in (1, 70_001, 4096)]
FRAMES = [zstd(text) for text in TEXTS]
GRANULE = 2 << 20
OUT_OF_MEMORY, INVALID_DEVICE = 2, 101


class Driver:
    """Has two GPUs, of which the daemon has the second. Each call returns 0 unless it says otherwise."""

    def __init__(self):
        self.free_bytes = 8 * GRANULE
        self.allocations, self.mappings, self.calls = {}, {}, []

    def __getattr__(self, name):
        def call(*arguments):
            self.calls.append(name)
            plain = [getattr(argument, "_obj", argument) for argument in arguments]
            return getattr(type(self), "on_" + name, lambda *_: 0)(self, *plain) or 0

        return call

    def on_cuGetErrorString(self, number, text):
        text.value = {OUT_OF_MEMORY: b"out of memory", INVALID_DEVICE: b"invalid device ordinal"}[number]

    def on_cuDeviceGet(self, handle, ordinal):
        handle.value = ordinal
        return 0 if ordinal < 2 else INVALID_DEVICE

    def on_cuCtxGetDevice(self, handle):
        handle.value = 1

    def on_cuDeviceGetUuid_v2(self, uuid, handle):
        uuid.raw = uuid_of(0) if handle.value == 1 else b"some other GPU's"

    def on_cuMemGetAllocationGranularity(self, granule, *_):
        granule.value = GRANULE

    def on_cuMemCreate(self, handle, size, *_):
        assert size.value % GRANULE == 0
        if size.value > self.free_bytes:
            return OUT_OF_MEMORY
        self.free_bytes -= size.value
        handle.value = self.latest = memfd(size.value)
        self.allocations[handle.value] = size.value

    def on_cuMemAddressReserve(self, address, size, *_):
        memory = mmap.mmap(self.latest, size.value)
        address.value = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self.mappings[address.value] = memory

    def on_cuMemExportToShareableHandle(self, fd, handle, *_):
        fd.value = os.dup(handle.value)

    def on_cuMemcpyDtoD_v2(self, to, origin, size):
        ctypes.memmove(to.value, origin.value, size.value)

    def on_cuMemAddressFree(self, address, _):
        self.mappings.pop(address.value).close()

    def on_cuMemRelease(self, handle):
        self.free_bytes += self.allocations.pop(handle.value)
        os.close(handle.value)


class Tensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("device", ctypes.c_int32 * 2), ("dimensions", ctypes.c_int32),
                ("type", ctypes.c_uint32), ("shape", ctypes.POINTER(ctypes.c_int64)))


def lent_bytes(result, **options):
    """What a borrower finds through the capsule."""
    capsule = result.__dlpack__(**options)
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = Tensor.from_address(unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor"))
    return tuple(tensor.device), ctypes.string_at(tensor.data, tensor.shape[0])


class GpuResults(FaultTest):
    def connect(self, **settings):
        self.driver = Driver()
        self.enterContext(mock.patch("thaw._cuda._driver", lambda: self.driver))
        thaw._cuda.get_device.cache_clear()
        return self.enterContext(thaw.Client(self.start(**settings).socket))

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


if __name__ == "__main__":
    unittest.main()
