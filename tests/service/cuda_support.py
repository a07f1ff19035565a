"""A stand-in for NVIDIA's driver, whose device memory is a memfd, and for the libraries that borrow that memory."""

import ctypes
import mmap
import os
from unittest import mock

import numpy
from faults import FaultTest, uuid_of
from python_support import thaw
from wire import memfd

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

    on_cuMemcpy = on_cuMemcpyDtoD_v2

    def on_cuMemcpy2DUnaligned_v2(self, copy):
        assert min(copy.to.pitch, copy.origin.pitch) >= copy.width
        for row in range(copy.height):
            ctypes.memmove(copy.to.address + row * copy.to.pitch, copy.origin.address + row * copy.origin.pitch,
                           copy.width)

    def on_cuMemAddressFree(self, address, _):
        self.mappings.pop(address.value).close()

    def on_cuMemRelease(self, handle):
        self.free_bytes += self.allocations.pop(handle.value)
        os.close(handle.value)


class Tensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("device", ctypes.c_int32 * 2), ("dimensions", ctypes.c_int32),
                ("type", ctypes.c_uint8 * 4), ("shape", ctypes.POINTER(ctypes.c_int64)),
                ("strides", ctypes.POINTER(ctypes.c_int64)))


def tensor_in(capsule):
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return Tensor.from_address(unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor"))


def from_dlpack(result):
    """A NumPy array with a copy of what a borrower finds on the second GPU."""
    capsule = result.__dlpack__()
    tensor = tensor_in(capsule)
    assert tuple(tensor.device) == (2, 1)
    dtype = numpy.dtype(f"{'iuf..cb'[tensor.type[0]]}{tensor.type[1] // 8}")
    shape, strides = tensor.shape[:tensor.dimensions], tensor.strides[:tensor.dimensions]
    content = bytearray(ctypes.string_at(tensor.data, int(numpy.prod(shape)) * dtype.itemsize))
    return numpy.ndarray(shape, dtype, content, strides=[stride * dtype.itemsize for stride in strides])


class ForeignArray:
    """An array of another library's on the second GPU, which the daemon cannot reach. `values` is its memory."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.__cuda_array_interface__ = values.__array_interface__

    def __dlpack_device__(self):
        return 2, 1


class CudaTest(FaultTest):
    def connect(self, **settings):
        self.driver = Driver()
        self.enterContext(mock.patch("thaw._cuda._driver", lambda: self.driver))
        thaw._cuda.get_device.cache_clear()
        return self.enterContext(thaw.Client(self.start(**settings).socket))

    def serve_the_process(self):
        """The client that the process shares gets the daemon, and plenty of the GPU's memory."""
        self.connect(imports=1).close()
        self.driver.free_bytes = 1 << 30
        self.enterContext(mock.patch.dict(os.environ, THAW_SOCKET=self.daemon.socket))
        self.addCleanup(thaw._client._client_for.cache_clear)
