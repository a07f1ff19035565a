"""Datasets of h5py's, which supplies their index of chunks."""

from __future__ import annotations

import itertools
import math
import os
import re
import struct
import weakref
from collections.abc import Callable
from typing import Any, Literal

import h5py
import numpy
from numpy.typing import NDArray

from thaw.arrays import _chunks
from thaw.arrays._chunks import ABSENT, CHAIN, HOLDER, SIZE, Chain, Codec, Declined, Filter, Lacking, Layout, Stored
from thaw.arrays._results import Result
from thaw.arrays._selection import Ranges, Shape, grid_of, in_grid, parts_of, touched

# Filters by their registered numbers.
_SHUFFLE = 2
_BITSHUFFLE = 32008
_WITHOUT_PARAMETERS: dict[int, Codec | Filter] = {
    1: Codec("zlib"),
    3: Filter(_chunks.FLETCHER32),
    32001: Codec("blosc"),
    32004: Codec("hdf5-lz4"),
    32015: Codec("zstd"),
}

# Up to this many bytes of chunks, h5py is done before a request could be made: with gzip, and with anything else.
_SMALL_WITH_GZIP = 256 << 10
_SMALL = 4 << 20

# Listing one chunk of the index takes about as long as h5py needs to read this many bytes, and to begin a read.
_BYTES_PER_LISTING = 8 << 10
_LISTINGS_PER_READ = 3

# Only the text of HDF5's error tells that a chunk is missing. With any other text, h5py does the whole read.
_MISSING = re.compile("storage is not allocated|chunk address isn't defined")

_BYTES_READ_BY_H5PY = 64 << 20  # at a time

# Not the types that h5py would write, but it reads them unchanged. netCDF and PyTables write them.
_PLAIN_BYTES = (h5py.h5t.STD_I8BE, h5py.h5t.STD_U8BE, h5py.h5t.STD_B8LE)

# For each living dataset that has had a small read, by id: its shape of chunks, and how many of them are that small.
_small_reads: dict[int, tuple[Shape, int]] = {}


def _bitshuffle(values: tuple[int, ...]) -> Chain:
    _, _, width, block, compressor = (*values, 0, 0, 0, 0, 0)[:5]
    if compressor == 0 and width > 0:
        block = block or max(8192 // width // 8 * 8, 128)
        return (Filter(_chunks.BIT_UNSHUFFLE, width=width, block_size=min(block * width, 2**32 - 1)),)
    if compressor in (2, 3) and 0 < width < 256:  # LZ4 and zstd
        return (Codec("hdf5-bitshuffle", width),)
    raise Lacking(f"the filter bitshuffle with the parameters {values}")


def _steps_of(number: int, _flags: int, values: tuple[int, ...], name: bytes) -> Chain:
    if number in _WITHOUT_PARAMETERS:
        return (_WITHOUT_PARAMETERS[number],)
    if number == _SHUFFLE and values:
        return _chunks.unshuffle(values[0])
    if number == _BITSHUFFLE:
        return _bitshuffle(values)
    raise Lacking(f"the filter {name.decode(errors='replace').partition(';')[0] or 'of that number'} ({number})")


def _chain_of(filters: list[Chain], mask: int) -> Chain:
    """Bit n of a chunk's mask says that filter n was left out."""
    return tuple(step for number in reversed(range(len(filters))) if not mask >> number & 1 for step in filters[number])


class Source:
    order: Literal["C", "F"] = "C"

    def __init__(self, array: h5py.Dataset) -> None:
        self._dataset = array
        self.shape: Shape = array.shape
        if self.shape is None:
            raise ValueError(f"{self} has no shape and no values")
        self.dtype: numpy.dtype[Any] = array.dtype
        chunk_shape = array.chunks
        self._is_chunked = chunk_shape is not None
        self.chunk_shape: Shape = chunk_shape or (1,) * len(self.shape)

    def __str__(self) -> str:
        return f"{self._dataset.name} in {self._dataset.file.filename}"

    @staticmethod
    def read_at_once(array: h5py.Dataset, selection: Any) -> NDArray[Any] | None:
        """For the plainest selections, which mean the same to h5py."""
        chunk_shape, most = _small_reads.get(id(array), ((), 0))
        parts = selection if type(selection) is tuple else (selection,)
        count = 0
        if len(parts) != len(chunk_shape):
            return None
        for part, length in zip(parts, chunk_shape):
            if type(part) is int:
                continue
            if type(part) is not slice or part.step is not None:
                return None
            start, stop = part.start, part.stop
            if not (type(start) is type(stop) is int and 0 <= start < stop):
                return None
            count = (count or 1) * ((stop - 1) // length - start // length + 1)
        try:
            return array[parts] if 0 < count <= most else None
        except (OSError, IndexError):  # the usual way names the cause
            return None

    def library_is_quicker(self, ranges: Ranges) -> bool:
        """For a small read, and for a thin one whose chunks fit h5py's cache, since the next is likely to want them."""
        count = math.prod(grid_of(ranges, self.chunk_shape)) * math.prod(self.chunk_shape)
        size = count * self.dtype.itemsize
        if size <= _SMALL_WITH_GZIP and id(self._dataset) not in _small_reads:
            most = _SMALL_WITH_GZIP // (math.prod(self.chunk_shape) * self.dtype.itemsize)
            _small_reads[id(self._dataset)] = self.chunk_shape, most
            weakref.finalize(self._dataset, _small_reads.pop, id(self._dataset), None)
        if size <= _SMALL_WITH_GZIP or not self._is_chunked or (size <= _SMALL and self._dataset.compression != "gzip"):
            return True
        is_thin = 2 * math.prod(map(len, ranges)) <= count
        return is_thin and size <= self._dataset.id.get_access_plist().get_chunk_cache()[1]

    def read_by_library(self, slices: tuple[slice, ...]) -> NDArray[Any]:
        values: NDArray[Any] = self._dataset[slices or ...]
        return values

    def read(self, make_result: Callable[[], Result], engine: int) -> Result:
        properties = self._dataset.id.get_create_plist()
        filters = [_steps_of(*properties.get_filter(number)) for number in range(properties.get_nfilters())]
        if not self._is_chunked or not filters:  # h5py reads just the bytes that are wanted
            raise Declined
        if not self._has_chunks():  # read_direct_chunk would allocate a size that HDF5 has left unset
            raise Declined
        layout = Layout(self.chunk_shape, tuple(range(len(self.shape))), self.dtype, _chain_of(filters, 0))
        layout.check()
        if self._dataset.id.get_type() not in (h5py.h5t.py_create(self.dtype, logical=True), *_PLAIN_BYTES):
            raise Lacking(f"the stored form of the type {self.dtype}")
        result = make_result()
        self._fill(layout, filters, result, engine)
        return result

    def _fill(self, layout: Layout, filters: list[Chain], result: Result, engine: int) -> None:
        file = self._dataset.file
        most = min(result.largest_part // layout.chunk_size, _chunks.MOST_CHUNKS)
        if not (self._has_a_sound_index(file) and self._is_worth_listing(result.ranges, layout.chunk_size)):
            for part in parts_of(result.ranges, layout.shape, min(most, _BYTES_READ_BY_H5PY // layout.chunk_size),
                                 result.order):
                holders, table = self._read_chunks(part)
                _chunks.decode(result, part, layout, self._stored(part, layout, filters, holders, b"", table),
                               engine)
            return
        fd = os.dup(file.id.get_vfd_handle())  # another thread may close the file
        try:
            table = self._list_chunks(result.ranges)
            stamp = struct.pack("QQQ", os.fstat(fd).st_size, 0, 0)
            for part in parts_of(result.ranges, layout.shape, most, result.order):
                stored = self._stored(part, layout, filters, fd, stamp,
                                      table[in_grid(result.ranges, part, layout.shape)])
                _chunks.decode(result, part, layout, stored, engine)
        finally:
            os.close(fd)

    def _has_chunks(self) -> bool:
        dataset = self._dataset.id
        return bool(dataset.chunk_iter(lambda _: True) if hasattr(dataset, "chunk_iter") else dataset.get_num_chunks())

    def _has_a_sound_index(self, file: h5py.File) -> bool:
        """Whether it tells where in one plain file the chunks are.

        HDF5 2.0 lists wrong coordinates if only one axis can grow and that is not the first. Some earlier releases
        leave the user block out of the addresses.
        """
        growing = [axis for axis, most in enumerate(self._dataset.maxshape) if most is None]
        return (file.driver == "sec2" and file.mode == "r" and hasattr(self._dataset.id, "chunk_iter")
                and (len(growing) != 1 or growing == [0])
                and (h5py.version.hdf5_version_tuple >= (2,) or file.userblock_size == 0))

    def _is_worth_listing(self, ranges: Ranges, chunk_size: int) -> bool:
        """HDF5 goes through its whole index to tell where even one chunk is."""
        listed = math.prod(-(-extent // length) for extent, length in zip(self.shape, self.chunk_shape))
        wanted = math.prod(grid_of(ranges, self.chunk_shape))
        return listed <= wanted * (_LISTINGS_PER_READ + chunk_size // _BYTES_PER_LISTING)

    def _corners(self, ranges: Ranges) -> list[list[int]]:
        return [[chunk * length for chunk in touched(chosen, length)]
                for chosen, length in zip(ranges, self.chunk_shape)]

    def _read_chunks(self, part: Ranges) -> tuple[list[Any], NDArray[numpy.uint64]]:
        masks, pieces = zip(*map(self._read_chunk, itertools.product(*self._corners(part))))
        holders, table = _chunks.table_of_memory(pieces)
        table[:, CHAIN] = masks
        return holders, table.reshape(*grid_of(part, self.chunk_shape), -1)

    def _read_chunk(self, corner: Shape) -> tuple[int, bytes | None]:
        try:
            mask, stored = self._dataset.id.read_direct_chunk(corner)
        except (RuntimeError, OSError) as error:
            if not _MISSING.search(str(error)):
                raise Declined from None
            return 0, None
        return mask, stored

    def _list_chunks(self, ranges: Ranges) -> NDArray[numpy.uint64]:
        """Gives a table with filter masks in the column for chains."""
        corners = [numpy.array(axis, numpy.uint64) for axis in self._corners(ranges)]
        table = _chunks.table_of(0, 0, numpy.full(grid_of(ranges, self.chunk_shape), ABSENT, numpy.uint64))
        listed: list[int] = []
        width = len(corners) + 3

        def add_listed_to_table() -> None:
            rows = numpy.array(listed, numpy.uint64).reshape(-1, width)
            places = [axis.searchsorted(column).clip(max=len(axis) - 1) for axis, column in zip(corners, rows.T)]
            wanted = numpy.all([axis[place] == column for axis, place, column in zip(corners, places, rows.T)], 0)
            masks, offsets, sizes = rows[wanted, -3:].T
            table[tuple(place[wanted] for place in places)] = _chunks.table_of(0, offsets, sizes, masks)
            listed.clear()

        def note(chunk: Any) -> None:
            listed.extend(chunk[0] + chunk[1:])
            if len(listed) > _chunks.MOST_CHUNKS:
                add_listed_to_table()

        self._dataset.id.chunk_iter(note)
        add_listed_to_table()
        return table

    def _stored(self, part: Ranges, layout: Layout, filters: list[Chain], holders: list[Any] | int, stamp: bytes,
                table: NDArray[numpy.uint64]) -> Stored:
        def corner_of(places: Any) -> Shape:
            return tuple(axis[place] for axis, place in zip(self._corners(part), places))

        def name_of(number: int) -> str:
            return f"the chunk at {corner_of(numpy.unravel_index(number, table.shape[:-1]))} of {self}"

        # Edge chunks may have been stored without their filters, and only a flag that h5py does not show says so.
        is_plain = (table[..., SIZE] == layout.chunk_size) & (table[..., CHAIN] == 0)
        for axis, (chosen, extent, length) in enumerate(zip(part, self.shape, layout.shape)):
            if chosen[-1] >= extent - extent % length and is_plain.take(-1, axis).any():
                raise Declined

        # What a missing chunk reads as depends on several properties, so h5py is asked for one element.
        fill = numpy.zeros((), self.dtype)
        missing = table[..., HOLDER] == ABSENT
        if missing.any():
            fill[...] = self._dataset[corner_of(numpy.unravel_index(missing.argmax(), missing.shape))]

        masks = [0]
        if table[..., CHAIN].any():
            found, chains = numpy.unique(table[..., CHAIN], return_inverse=True)
            table[..., CHAIN], masks = chains.reshape(missing.shape), found.tolist()
        return Stored(holders, stamp, table, name_of, fill, [_chain_of(filters, mask) for mask in masks])
