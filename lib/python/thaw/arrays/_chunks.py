"""What Zarr and HDF5 have in common: how chunks are encoded and where they are stored, in libthaw's terms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy
from numpy.typing import NDArray

from thaw import _native
from thaw._errors import Error
from thaw._options import Format, engine_number, format_number
from thaw.arrays._results import Result, packed_strides
from thaw.arrays._selection import Ranges, Shape

ABSENT = 2**64 - 1
MOST_CHUNKS = 65536  # in one call of libthaw's, whose tables then take a few megabytes

# The columns of a table of chunks, whose rows are each a struct stored_chunk.
HOLDER, OFFSET, SIZE, CHAIN = range(4)

# From <thaw/constants.h>.
UNSHUFFLE, BIT_UNSHUFFLE, DELTA, BYTE_SWAP, FLETCHER32, CRC32C = range(1, 7)
_STORED = 20
_MOST_FILTERS = 8
_MOST_AXES = 32

_SLACK = 65536  # more than any codec adds to what it cannot compress
_LARGEST_CHUNK = 2**31 - 1 - _SLACK
_CHECK_BYTES = 4

# These say that thaw cannot decode a chunk, and not that it is damaged.
_LACKS = ("UNSUPPORTED", "FEATURE", "CUSTOM_CODEC", "LONG_BITSTREAM")


class FallbackWarning(UserWarning):
    """thaw lacks something that an array needs, so the array's own library reads it."""


class Declined(Exception):
    """The array's own library has to read this."""


class Lacking(Declined):
    """The same, because of what its text names."""

    def warning_for(self, array: object) -> FallbackWarning:
        return FallbackWarning(f"thaw lacks {self}, so {array} is read by its own library")


class Source(Protocol):
    """An array of one of the libraries."""

    shape: Shape
    chunk_shape: Shape
    dtype: numpy.dtype[Any]
    order: Literal["C", "F"]  # of the library's own results

    def __init__(self, array: Any) -> None: ...

    @staticmethod
    def read_at_once(array: Any, selection: Any) -> NDArray[Any] | None:
        """The library's values, if a glance shows that it is quicker. Parsing takes longer than its quickest reads."""

    def library_is_quicker(self, ranges: Ranges) -> bool: ...

    def read_by_library(self, slices: tuple[slice, ...]) -> NDArray[Any]: ...

    def read(self, make_result: Callable[[], Result], engine: int) -> Result:
        """Fills the result and returns it, or raises Declined."""


class Codec(NamedTuple):
    format: Format
    element_size: int = 0


class Filter(NamedTuple):
    """A struct thaw_filter."""

    kind: int
    is_signed: int = 0
    width: int = 0
    stored_width: int = 0
    block_size: int = 0


Chain = tuple[Codec | Filter, ...]  # in the order of decoding


def unshuffle(width: int) -> Chain:
    return (Filter(UNSHUFFLE, width=width),) if width > 1 else ()


def byte_swap(dtype: numpy.dtype[Any]) -> Chain:
    return (Filter(BYTE_SWAP, width={"c": dtype.itemsize // 2, "U": 4}.get(dtype.kind, dtype.itemsize)),)


def _pass_of(steps: Chain) -> _native.Pass:
    filters = tuple(step for step in steps if isinstance(step, Filter))
    for before, step in enumerate(steps):
        if isinstance(step, Codec):
            return format_number(step.format), step.element_size, before, filters
    return _STORED, 0, 0, filters


@functools.lru_cache
def _passes_of(chain: Chain) -> tuple[_native.Pass, ...]:
    """The last codec goes with the filters around it. Any step before those is a pass of its own."""
    codecs = [at for at, step in enumerate(chain) if isinstance(step, Codec)]
    start = codecs[-2] + 1 if len(codecs) > 1 else 0
    return (*(_pass_of((step,)) for step in chain[:start]), _pass_of(chain[start:]))


class Layout(NamedTuple):
    """How an array's chunks are encoded."""

    shape: Shape
    order: tuple[int, ...]  # the axes of a decoded chunk, from the outermost in
    dtype: numpy.dtype[Any]  # in the byte order of a decoded chunk
    chain: Chain

    @property
    def chunk_size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def largest_output(self) -> int:
        """Of any codec. Only the last one's is known. Like Zarr, this allows the others far more than they need."""
        size = largest = self.chunk_size
        for step in reversed(self.chain):
            if isinstance(step, Codec):
                largest, size = size, 2 * size + _SLACK
            elif step.kind == DELTA:
                size = size // step.width * step.stored_width
            elif step.kind in (FLETCHER32, CRC32C):
                size += _CHECK_BYTES
        return largest

    def check(self) -> None:
        if self.dtype.hasobject or self.dtype.subdtype or self.dtype.itemsize == 0:
            raise Lacking(f"the type {self.dtype}")
        if len(self.shape) > _MOST_AXES or max(self.chunk_size, self.largest_output) > _LARGEST_CHUNK:
            raise Lacking(f"chunks of the shape {self.shape}")
        codecs = [at for at, step in enumerate(self.chain) if isinstance(step, Codec)]
        if len(self.chain) - len(codecs) >= _MOST_FILTERS:  # one is kept for the result's byte order
            raise Lacking(f"a chain of {len(self.chain) - len(codecs)} filters")
        if any(isinstance(step, Filter) and step.kind == DELTA for step in self.chain[:max(codecs, default=0)]):
            raise Lacking("the codec delta after a compressor")


class Stored(NamedTuple):
    """Where the chunks are that a part of a selection touches."""

    holders: _native.Holders
    stamps: bytes
    table: NDArray[numpy.uint64]  # in C order; see table_of
    name_of: Callable[[int], str]
    fill: NDArray[Any]  # of no dimensions
    chains: Sequence[Chain] = ()  # in place of the layout's


def table_of(holders: Any, offsets: Any, sizes: NDArray[Any], chains: Any = 0) -> NDArray[numpy.uint64]:
    """A row for each of the sizes. A missing chunk's size is ABSENT."""
    table = numpy.empty((*sizes.shape, 4), numpy.uint64)
    table[..., HOLDER], table[..., OFFSET], table[..., SIZE], table[..., CHAIN] = holders, offsets, sizes, chains
    table[sizes == ABSENT, HOLDER] = ABSENT
    return table


def table_of_memory(pieces: Sequence[Any]) -> tuple[list[Any], NDArray[numpy.uint64]]:
    """The holders and the table for chunks that are each bytes of their own, or None."""
    sizes = numpy.array([ABSENT if piece is None else len(piece) for piece in pieces], numpy.uint64)
    return [b"" if piece is None else piece for piece in pieces], table_of(numpy.arange(len(pieces)), 0, sizes)


def decode(result: Result, part: Ranges, layout: Layout, stored: Stored, engine: int,
           is_cancelled: Callable[[], bool] = bool) -> None:
    if result.device != "cpu" and engine == engine_number("cpu"):
        raise ValueError(f"the cpu engine cannot write to {result.device}")
    swap = () if layout.dtype == result.dtype else byte_swap(layout.dtype)
    chains = [_passes_of(chain + swap) for chain in stored.chains or [layout.chain]]
    chunk_strides = packed_strides(layout.shape, layout.dtype.itemsize, layout.order)
    with result.filling(part) as (buffer, box):
        axes = [(chosen.start, chosen.step, len(chosen), length, chunk_stride, stride)
                for chosen, length, chunk_stride, stride in zip(part, layout.shape, chunk_strides, box.strides)]
        try:
            fault = _native.read_array(result.pool, engine, axes, stored.fill.astype(result.dtype).tobytes(), chains,
                                       layout.largest_output, stored.holders, stored.stamps, stored.table.tobytes(),
                                       buffer, box.address, is_cancelled)
        except Error as error:
            # A writer has replaced a file since it was measured. The library takes each file as it finds it.
            if error.name == "AGAIN":
                raise Declined from None
            raise
        if fault:
            number, cause = fault
            formats = " or ".join(step.format for step in layout.chain if isinstance(step, Codec))
            if formats and cause.name in _LACKS:
                raise Lacking(f"a variant of the codec {formats} ({stored.name_of(number)}: {cause})")
            raise type(cause)(f"{stored.name_of(number)}: {cause}", cause.status, cause.name)
