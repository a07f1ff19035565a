"""Reads Zarr arrays and HDF5 datasets into NumPy arrays or GPU memory. See thaw-python(7)."""

from __future__ import annotations

import functools
import importlib
import math
import sys
import warnings
from typing import Any

import numpy
from numpy.typing import NDArray

from thaw._options import Engine, engine_number
from thaw.arrays._chunks import Declined, FallbackWarning, Lacking, Source
from thaw.arrays._results import GpuArray, Result, new_result, result_in
from thaw.arrays._selection import Selection, parts_of, slices_of

__all__ = ["FallbackWarning", "GpuArray", "read"]

FallbackWarning.__module__ = GpuArray.__module__ = __name__

_BYTES_READ_BY_LIBRARY = 128 << 20  # at a time, on their way to `out` or a GPU


def read(array: Any, selection: Any = ..., *, device: object = "cpu", out: Any = None, engine: Engine = "auto") -> Any:
    """Returns `array[selection]`, for a `zarr.Array` or an `h5py.Dataset`, and NumPy's basic indexing.

    That is a new NumPy array; or with a CUDA device, a `GpuArray`; or `out`, which is on the host or on a GPU.
    """
    kind = _kind_of(type(array))  # type: ignore[arg-type]
    if out is None and device == "cpu" and engine == "auto":
        if (values := kind.read_at_once(array, selection)) is not None:
            return values
    source = kind(array)
    chosen, device, number = Selection.parse(selection, source.shape), str(device), engine_number(engine)
    result = None if out is None and device == "cpu" else _result_for(source, chosen, device, out)
    if 0 in chosen.shape:
        return (result or _result_for(source, chosen, device, out)).value
    if engine == "auto" and (not result or result.device == "cpu") and source.library_is_quicker(chosen.ranges):
        try:
            return _read_by_library(source, chosen, result)
        except OSError:  # the library does not say which chunk is damaged
            pass
    try:
        return source.read(lambda: result or _result_for(source, chosen, device, out), number).value
    except Declined as reason:
        if isinstance(reason, Lacking):
            warnings.warn(reason.warning_for(source), stacklevel=2)
    return _read_by_library(source, chosen, result)


@functools.cache
def _kind_of(array_type: type) -> type[Source]:
    for library, name, module in (("zarr", "Array", "_zarr"), ("h5py", "Dataset", "_hdf5")):
        if library in sys.modules and issubclass(array_type, getattr(sys.modules[library], name)):
            kind: type[Source] = importlib.import_module(f"{__name__}.{module}").Source
            return kind
    raise TypeError(f"the array must be a zarr.Array or an h5py.Dataset, not {array_type.__qualname__}")


def _result_for(source: Source, chosen: Selection, device: str, out: Any) -> Result:
    if out is None:
        return new_result(chosen, source.dtype, source.order, device)
    return result_in(out, chosen, source.dtype, device)


def _read_by_library(source: Source, chosen: Selection, result: Result | None) -> Any:
    """By the array's own library, which takes neither negative steps nor new axes."""
    if result is None:
        values: NDArray[Any] = source.read_by_library(slices_of(chosen.ranges))
        if backwards := tuple([axis for axis, (_, is_reversed) in enumerate(chosen.destinations) if is_reversed]):
            values = numpy.flip(values, backwards)
        shape = chosen.shape + source.dtype.shape
        return values if values.shape == shape else values.reshape(shape)
    most = _BYTES_READ_BY_LIBRARY // max(math.prod(source.chunk_shape) * source.dtype.itemsize, 1)
    for part in parts_of(chosen.ranges, source.chunk_shape, most, result.order):
        result.put(part, source.read_by_library(slices_of(part)))
    return result.value
