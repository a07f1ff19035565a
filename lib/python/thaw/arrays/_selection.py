"""NumPy's basic indexing as a range for each axis, and the chunks that those ranges touch."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy

Shape = tuple[int, ...]
Ranges = tuple[range, ...]  # an ascending one for each axis of an array


class Selection(NamedTuple):
    ranges: Ranges
    shape: Shape  # of the result
    # For each axis of the array: the result's axis, or None for an integer; and whether it runs backwards.
    destinations: tuple[tuple[int | None, bool], ...]

    @classmethod
    def parse(cls, index: Any, array_shape: Shape) -> Selection:
        ranges: list[range] = []
        shape: list[int] = []
        destinations: list[tuple[int | None, bool]] = []
        for part in _expand(index if isinstance(index, tuple) else (index,), len(array_shape)):
            if part is None:
                shape.append(1)
            elif isinstance(part, slice):
                chosen = range(*part.indices(array_shape[len(ranges)]))
                ranges.append(_ascending(chosen))
                destinations.append((len(shape), chosen.step < 0))
                shape.append(len(chosen))
            else:
                position = _position(part, len(ranges), array_shape[len(ranges)])
                ranges.append(range(position, position + 1))
                destinations.append((None, False))
        return cls(tuple(ranges), tuple(shape), tuple(destinations))


def _expand(parts: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    """Puts slices for the ellipsis, or for the axes that are left out."""
    gap, left_out = None, rank
    for at, part in enumerate(parts):
        if part is Ellipsis and gap is not None:
            raise IndexError("an index can only have a single ellipsis ('...')")
        if part is Ellipsis:
            gap = at
        elif part is not None:
            left_out -= 1
    if left_out < 0:
        raise IndexError(f"too many indices: the array has {rank} dimensions, and {rank - left_out} were indexed")
    gap = len(parts) if gap is None else gap
    return parts[:gap] + (slice(None),) * left_out + parts[gap + 1:]


def _ascending(chosen: range) -> range:
    if len(chosen) <= 1:
        return range(chosen.start, chosen.start + 1) if chosen else range(0)
    return chosen if chosen.step > 0 else chosen[::-1]


def _position(part: Any, axis: int, length: int) -> int:
    if isinstance(part, bool | numpy.bool_) or getattr(part, "ndim", 0) > 0 or not hasattr(part, "__index__"):
        raise IndexError(f"a selection takes integers, slices, None and an ellipsis, not {type(part).__name__}")
    position = operator.index(part)
    if not -length <= position < length:
        raise IndexError(f"index {position} is out of bounds for axis {axis} with size {length}")
    return position % length


def slices_of(ranges: Ranges) -> tuple[slice, ...]:
    return tuple([slice(chosen.start, chosen.stop, chosen.step) for chosen in ranges])


def count_touched(chosen: range, length: int) -> int:
    """How many chunks of this length a range touches. The range is not empty."""
    return len(chosen) if chosen.step >= length else chosen[-1] // length - chosen[0] // length + 1


def touched(chosen: range, length: int) -> Sequence[int]:
    """The numbers of those chunks."""
    if chosen.step > length:
        return [position // length for position in chosen]
    return range(chosen[0] // length, chosen[-1] // length + 1)


def grid_of(ranges: Ranges, chunk_shape: Shape) -> Shape:
    return tuple(map(count_touched, ranges, chunk_shape))


def _split(chosen: range, length: int, most: int) -> list[range]:
    if chosen.step >= length:
        return [chosen[at:at + most] for at in range(0, len(chosen), most)]
    cuts = [len(range(chosen.start, chunk * length, chosen.step)) for chunk in touched(chosen, length)[::most]]
    return [chosen[start:stop] for start, stop in itertools.pairwise([*cuts, len(chosen)])]


def parts_of(ranges: Ranges, chunk_shape: Shape, most: int, order: Sequence[int]) -> Iterator[Ranges]:
    """Cuts a selection between chunks, into parts that touch at most this many, but at least one.

    `order` lists the axes from the outermost in, and the inner ones are kept whole.
    """
    grid = grid_of(ranges, chunk_shape)
    if math.prod(grid) <= most:
        return iter([ranges])
    pieces = [[chosen] for chosen in ranges]
    for axis in reversed(order):
        pieces[axis] = _split(ranges[axis], chunk_shape[axis], max(most, 1))
        most //= grid[axis]
    return itertools.product(*pieces)


def in_grid(ranges: Ranges, part: Ranges, chunk_shape: Shape) -> tuple[slice, ...]:
    """Where a part's chunks are among those of the whole selection."""
    firsts = (count_touched(chosen[:chosen.index(piece.start) + 1], length) - 1
              for chosen, piece, length in zip(ranges, part, chunk_shape))
    return tuple(slice(first, first + count) for first, count in zip(firsts, grid_of(part, chunk_shape)))
