"""GPU memory that the daemon can fill, from NVIDIA's driver. No CUDA toolkit is needed."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from thaw import _native
from thaw._errors import Error

# From the driver's API.
_OUT_OF_MEMORY = 2
_NOT_INITIALIZED = 3
_PINNED = 1
_POSIX_FILE_DESCRIPTOR = 1
_LOCATION_DEVICE = 1
_READ_WRITE = 3
_MINIMUM_GRANULARITY = 0
_NO_FLAGS = c_uint64(0)
_UNIFIED_ADDRESS = 4
_LARGEST_PITCH = 2**31 - 1


class _Properties(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location", c_int),
        ("windows_only", c_void_p),
        ("flags", c_uint64),
    )


class _Access(ctypes.Structure):
    _fields_ = (("location_type", c_int), ("location", c_int), ("flags", c_int))


class _Plane(ctypes.Structure):
    _fields_ = (
        ("x", c_size_t),
        ("y", c_size_t),
        ("memory_type", c_int),
        ("host", c_void_p),
        ("address", c_uint64),
        ("array", c_void_p),
        ("pitch", c_size_t),
    )


class _PlaneCopy(ctypes.Structure):
    _fields_ = (("origin", _Plane), ("to", _Plane), ("width", c_size_t), ("height", c_size_t))


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Error(f"a CUDA device needs NVIDIA's driver: {error}", _native.E_NO_DEVICE, "NO_DEVICE") from None


def _call(function: str, *arguments: object) -> None:
    result = getattr(_driver(), function)(*arguments)
    if result == 0:
        return
    text = c_char_p()
    _driver().cuGetErrorString(result, byref(text))
    message = f"CUDA's {function} failed: {text.value.decode() if text.value else result}"
    if result == _OUT_OF_MEMORY:
        raise Error(message, _native.E_NO_MEMORY, "NO_MEMORY")
    if result == _NOT_INITIALIZED:
        message += " (a process that was forked after its parent used CUDA cannot use it; spawn it instead)"
    raise Error(message, _native.E_NO_DEVICE, "NO_DEVICE")


def ordinal_of(device: str) -> int:
    """Takes "cuda:N", or "cuda" for the device of the thread's current context, else the first."""
    kind, colon, number = device.partition(":")
    if kind != "cuda" or (colon and not (number.isdecimal() and int(number) < 2**31)):
        raise ValueError(f"the device cannot be {device!r}; it is cpu, cuda or cuda:N")
    if colon:
        return int(number)
    current = c_int()
    return current.value if _driver().cuCtxGetDevice(byref(current)) == 0 else 0


class Device:
    """A GPU, through its primary context, which PyTorch, CuPy and JAX use too."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._context = c_void_p()
        self._uuid = ctypes.create_string_buffer(16)
        self._granule = c_size_t()
        self._properties = _Properties(_PINNED, _POSIX_FILE_DESCRIPTOR, _LOCATION_DEVICE, ordinal)
        handle = c_int()
        _call("cuInit", 0)
        _call("cuDeviceGet", byref(handle), ordinal)
        _call("cuDeviceGetUuid_v2", self._uuid, handle)
        _call("cuDevicePrimaryCtxRetain", byref(self._context), handle)
        _call("cuMemGetAllocationGranularity", byref(self._granule), byref(self._properties), _MINIMUM_GRANULARITY)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def synchronize(self) -> None:
        """A library lets go of an array at once, while the kernels that read it may still be queued."""
        with self._current():
            _call("cuCtxSynchronize")

    def copy(self, to: int, origin: int, size: int) -> None:
        with self._current():
            _call("cuMemcpyDtoD_v2", c_uint64(to), c_uint64(origin), c_size_t(size))
            _call("cuCtxSynchronize")

    def copy_rows(self, planes: Iterable[tuple[int, int]], width: int, height: int, pitch: int) -> None:
        """Each plane is an address on this GPU, where rows lie `pitch` apart, and one anywhere that has them packed."""
        with self._current():
            _call("cuCtxSynchronize")
            for to, origin in planes:
                if height > 1 and width <= pitch <= _LARGEST_PITCH:
                    sides = (_Plane(memory_type=_UNIFIED_ADDRESS, address=address, pitch=apart)
                             for address, apart in ((origin, width), (to, pitch)))
                    _call("cuMemcpy2DUnaligned_v2", byref(_PlaneCopy(*sides, width, height)))
                    continue
                for row in range(height):
                    _call("cuMemcpy", c_uint64(to + row * pitch), c_uint64(origin + row * width), c_size_t(width))
            _call("cuCtxSynchronize")

    def allocate(self, wanted: int) -> tuple[int, int, bytes, int, object] | None:
        """For libthaw's pool: a descriptor, the size, the GPU's UUID, the address and an owner. None if it is full."""
        size = wanted + -wanted % self._granule.value
        with contextlib.ExitStack() as undo:
            try:
                with self._current():
                    address, fd = self._allocate(c_size_t(size), undo)
            except Error as error:
                if error.name == "NO_MEMORY":
                    return None
                raise
            undo.callback(self.synchronize)
            return fd, size, self._uuid.raw, address, _Memory(undo.pop_all())

    def _allocate(self, size: c_size_t, undo: contextlib.ExitStack) -> tuple[int, int]:
        """Returns the address, and a descriptor for the caller to close."""
        handle, address, fd = c_uint64(), c_uint64(), c_int()
        _call("cuMemCreate", byref(handle), size, byref(self._properties), _NO_FLAGS)
        undo.callback(_call, "cuMemRelease", handle)
        _call("cuMemAddressReserve", byref(address), size, c_size_t(0), c_uint64(0), _NO_FLAGS)
        undo.callback(_call, "cuMemAddressFree", address, size)
        _call("cuMemMap", address, size, c_size_t(0), handle, _NO_FLAGS)
        undo.callback(_call, "cuMemUnmap", address, size)
        access = _Access(_LOCATION_DEVICE, self.ordinal, _READ_WRITE)
        _call("cuMemSetAccess", address, size, byref(access), c_size_t(1))
        _call("cuMemExportToShareableHandle", byref(fd), handle, _POSIX_FILE_DESCRIPTOR, _NO_FLAGS)
        return address.value, fd.value


class _Memory:
    """Frees an allocation when its last reference goes."""

    def __init__(self, undo: contextlib.ExitStack) -> None:
        self._undo = undo
        self._owner = os.getpid()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # A process that is ending, or that only inherited it, leaves it to the driver.
        if not is_finalizing() and self._owner == os.getpid():
            self._undo.close()


get_device = functools.cache(Device)
