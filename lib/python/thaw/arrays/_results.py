"""Where the values go: a NumPy array, GPU memory that the daemon can fill, or the caller's GPU array."""

from __future__ import annotations

import contextlib
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy
from numpy.typing import NDArray

from thaw import _native
from thaw._buffer import Buffer, device_of_out
from thaw._client import default_client, session_of
from thaw.arrays._selection import Ranges, Selection, Shape

_STAGING_BYTES = 256 << 20
_HUGE_PAGE = 2 << 20
_SMALLEST_ALIGNED = 64 << 20
_DLPACK_TYPES = {"i": 0, "u": 1, "f": 2, "bfloat16": 4, "c": 5, "b": 6}


class GpuArray:
    """An array in a GPU's memory, in C order, for the `from_dlpack` function of PyTorch, CuPy or JAX."""

    def __init__(self, buffer: Buffer, shape: Shape, dtype: numpy.dtype[Any]) -> None:
        self._buffer = buffer
        self.shape = shape
        self.dtype = dtype

    @property
    def device(self) -> str:
        return self._buffer.device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        element = (_dlpack_type(self.dtype), 8 * self.dtype.itemsize)
        return self._buffer._lend_as(element, self.shape, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._buffer.__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        return {**self._buffer.__cuda_array_interface__, "shape": self.shape, "typestr": self.dtype.str}

    def __repr__(self) -> str:
        return f"<thaw.arrays.GpuArray of shape {self.shape} and type {self.dtype} on {self.device}>"


def _dlpack_type(dtype: numpy.dtype[Any]) -> int:
    code = _DLPACK_TYPES.get(dtype.name, _DLPACK_TYPES.get(dtype.kind))
    if code is None or dtype.char in "gG":
        raise TypeError(f"DLPack has no type for {dtype}, so it cannot be read to a GPU")
    return code


def packed_strides(shape: Sequence[int], item_size: int, order: Sequence[int]) -> Shape:
    """`order` lists the axes from the outermost in."""
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = item_size
        item_size *= shape[axis]
    return tuple(strides)


class Box(NamedTuple):
    """Selected elements in memory, with the array's own axes, each in ascending order of the array's indices."""

    address: int  # of the first
    shape: Shape
    strides: Shape

    @property
    def order(self) -> list[int]:
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    @property
    def lowest_address(self) -> int:
        return self.address + sum(min(stride, 0) * (count - 1) for count, stride in zip(self.shape, self.strides))

    def packed_at(self, address: int, item_size: int) -> Box:
        """A box with no gaps, whose axes lie in the same order and run the same way."""
        packed = packed_strides(self.shape, item_size, self.order)
        box = Box(0, self.shape, tuple(-new if old < 0 else new for new, old in zip(packed, self.strides)))
        return box._replace(address=address - box.lowest_address)


class Result:
    """`value` is what the caller gets. The rest serves to fill it, one part of the selection at a time."""

    largest_part = sys.maxsize  # in bytes

    def __init__(self, value: Any, device: str, dtype: numpy.dtype[Any], selection: Selection, whole: Box) -> None:
        self.value = value
        self.device = device
        self.dtype = dtype
        self.ranges = selection.ranges
        self._pool: _native.Pool | None = None
        address, strides = whole.address, []
        for axis, is_reversed in selection.destinations:
            stride = 0 if axis is None else whole.strides[axis]
            address += stride * (whole.shape[axis or 0] - 1) if is_reversed else 0
            strides.append(-stride if is_reversed else stride)
        self._box = Box(address, tuple(map(len, self.ranges)), tuple(strides))
        self.order = self._box.order

    @property
    def pool(self) -> _native.Pool:
        """No daemon is needed until this is."""
        self._pool = self._pool or session_of(default_client()).pool(self.device)
        return self._pool

    def box_of(self, part: Ranges) -> Box:
        starts = (chosen.index(piece.start) for chosen, piece in zip(self.ranges, part))
        offset = sum(start * stride for start, stride in zip(starts, self._box.strides))
        return Box(self._box.address + offset, tuple(map(len, part)), self._box.strides)

    def filling(self, part: Ranges) -> contextlib.AbstractContextManager[tuple[Buffer | None, Box]]:
        """Gives a box for libthaw to fill, and on a GPU the buffer that holds it."""
        raise NotImplementedError

    def put(self, part: Ranges, values: NDArray[Any]) -> None:
        raise NotImplementedError


class _OnHost(Result):
    """It is the process's private memory, which the daemon cannot write and a fork does not share."""

    def __init__(self, value: Any, array: NDArray[Any], selection: Selection) -> None:
        whole = Box(array.__array_interface__["data"][0], array.shape, array.strides)
        super().__init__(value, "cpu", array.dtype, selection, whole)
        self._array = array
        self._destinations = selection.destinations

    def filling(self, part: Ranges) -> contextlib.AbstractContextManager[tuple[Buffer | None, Box]]:
        return contextlib.nullcontext((None, self.box_of(part)))

    def put(self, part: Ranges, values: NDArray[Any]) -> None:
        view = self._array
        place: list[Any] = [slice(None)] * view.ndim + [...]
        for chosen, piece, (axis, is_reversed) in zip(self.ranges, part, self._destinations):
            if axis is not None:
                view = numpy.flip(view, axis) if is_reversed else view
                place[axis] = slice(chosen.index(piece.start), chosen.index(piece.start) + len(piece))
        view = view[tuple(place)]
        view[...] = values.reshape(view.shape)


class _OnGpu(Result):
    """The daemon fills only memory that was made to be shared with it. For any other, each part is made in such
    memory, and then copied.
    """

    def __init__(self, value: Any, device: str, dtype: numpy.dtype[Any], selection: Selection, whole: Box) -> None:
        from thaw import _cuda  # ctypes is slow to import

        self._gpu = _cuda.get_device(_cuda.ordinal_of(device))
        super().__init__(value, f"cuda:{self._gpu.ordinal}", dtype, selection, whole)
        is_shared = isinstance(value, GpuArray) and value._buffer._lies_in(self.pool)
        self._buffer: Buffer | None = value._buffer if is_shared else None
        self.largest_part = sys.maxsize if is_shared else _STAGING_BYTES

    @contextlib.contextmanager
    def filling(self, part: Ranges) -> Iterator[tuple[Buffer | None, Box]]:
        box = self.box_of(part)
        if self._buffer is not None:
            self._gpu.synchronize()
            yield self._buffer, box
            return
        staging = _native.allocate(self.pool, math.prod(box.shape) * self.dtype.itemsize, Buffer)
        packed = box.packed_at(staging._address, self.dtype.itemsize)
        yield staging, packed
        self._copy(box, packed)

    def put(self, part: Ranges, values: NDArray[Any]) -> None:
        box = self.box_of(part)
        memory = numpy.empty(values.size * self.dtype.itemsize, numpy.uint8)
        packed = box.packed_at(memory.ctypes.data, self.dtype.itemsize)
        numpy.ndarray(box.shape, self.dtype, memory, packed.address - memory.ctypes.data, packed.strides)[...] = values
        self._copy(box, packed)

    def _copy(self, to: Box, packed: Box) -> None:
        row = self.dtype.itemsize
        axes = [(to.shape[axis], abs(to.strides[axis]), abs(packed.strides[axis]))
                for axis in to.order if to.shape[axis] > 1]
        while axes and axes[-1][1] == row:
            row *= axes.pop()[0]
        rows, pitch, _ = axes.pop() if axes else (1, row, row)
        offsets = itertools.product(*(range(0, count * stride, stride) if stride else [0] * count
                                      for count, stride, _ in axes))
        planes = zip((to.lowest_address + sum(offset) for offset in offsets),
                     itertools.count(packed.lowest_address, rows * row))
        self._gpu.copy_rows(planes, row, rows, pitch)


def _new_array(shape: Shape, dtype: numpy.dtype[Any], order: Literal["C", "F"]) -> NDArray[Any]:
    """A large one starts on a huge page, so that each thread fills the pages that it has had Linux clear."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST_ALIGNED or dtype.hasobject:
        return numpy.empty(shape, dtype, order)
    memory = numpy.empty(size + _HUGE_PAGE, numpy.uint8)
    return numpy.ndarray(shape, dtype, memory, -memory.ctypes.data % _HUGE_PAGE, order=order)


def new_result(selection: Selection, dtype: numpy.dtype[Any], order: Literal["C", "F"], device: str) -> Result:
    if device == "cpu":
        array = _new_array(selection.shape, dtype, order)
        return _OnHost(array, array, selection)
    _dlpack_type(dtype)
    pool = session_of(default_client()).pool(device)
    buffer = _native.allocate(pool, math.prod(selection.shape) * dtype.itemsize, Buffer)
    return result_in(GpuArray(buffer, selection.shape, dtype.newbyteorder("=")), selection, dtype, buffer.device)


def result_in(out: Any, selection: Selection, dtype: numpy.dtype[Any], device: str) -> Result:
    """The byte order of `out` is free."""
    device = device_of_out(out, device)
    if device == "cpu":
        array = out if isinstance(out, numpy.ndarray) else numpy.asarray(
            out.numpy() if hasattr(out, "numpy") else memoryview(out))
        _check(array.shape, array.dtype, not array.flags.writeable, selection, dtype)
        return _OnHost(out, array, selection)
    given = out.__cuda_array_interface__
    shape, (address, is_read_only) = tuple(given["shape"]), given["data"]
    own_dtype = out.dtype if isinstance(getattr(out, "dtype", None), numpy.dtype) else numpy.dtype(given["typestr"])
    _check(shape, own_dtype, is_read_only, selection, dtype)
    strides = given.get("strides") or packed_strides(shape, dtype.itemsize, range(len(shape)))
    return _OnGpu(out, device, own_dtype, selection, Box(address, shape, tuple(strides)))


def is_same_type(first: numpy.dtype[Any], second: numpy.dtype[Any]) -> bool:
    """Apart from the byte order of a type without fields."""
    return first == second or (first.names is None and first.kind != "T" and first.newbyteorder() == second)


def _check(shape: Shape, dtype: numpy.dtype[Any], is_read_only: bool, selection: Selection,
           wanted: numpy.dtype[Any]) -> None:
    if is_read_only:
        raise ValueError("out must be writable")
    if shape != selection.shape:
        raise ValueError(f"out has the shape {shape}, and the selection {selection.shape}")
    if not is_same_type(dtype, wanted):
        raise TypeError(f"out has the type {dtype}, and the array {wanted}")
