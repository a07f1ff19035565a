"""Keeps regions for reuse: a fresh one is many times slower to fill."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from thaw._errors import Error
from thaw._native import Block, Region

_SMALLEST_REGION = 1 << 20
_SIZE_STEPS = 16  # a region is made up to an eighth larger than its first block, for a next one that differs
_GROWTH_SHARE = 8  # regions for small blocks double, up to this fraction of what may be kept
_SMALLEST_SHARE = 16  # a small block that lasts must not hold on to a region that was made for a large one


class _Kept(NamedTuple):
    region: Region
    size: int
    smallest_block: int


_size_of = attrgetter("size")


class Pool:
    """Keeps its newest regions, up to `keep` bytes. Any other ends with its last block.

    It has no lock for a fork to leave held. Threads that race lose no more than a region's reuse.
    """

    def __init__(self, create_region: Callable[[int], Region], keep: int) -> None:
        self._create_region = create_region
        self._keep = keep
        self._kept: list[_Kept] = []  # newest first; replaced, never changed

    def allocate(self, size: int) -> Block:
        return self._reuse(size) or self._allocate_fresh(size)

    def _suited_to(self, size: int) -> list[_Kept]:
        return sorted([kept for kept in self._kept if kept.smallest_block <= size], key=_size_of)

    def _reuse(self, size: int) -> Block | None:
        for kept in self._suited_to(size):
            if block := kept.region.allocate(size):
                return block
        return None

    def _allocate_fresh(self, size: int) -> Block:
        self._kept = [kept for kept in self._kept if kept.region.usable]
        try:
            region = self._create_region(self._region_size(size))
        except Error as error:
            if error.name not in ("NO_MEMORY", "LIMIT"):
                raise
            self._kept = []
            region = self._create_region(max(size, 1))
        block = region.allocate(size)
        if block is None:
            raise MemoryError
        self._remember(_Kept(region, region.size, size // _SMALLEST_SHARE))
        return block

    def _region_size(self, block_size: int) -> int:
        step = max((1 << block_size.bit_length()) // _SIZE_STEPS, 1)
        growth = min(sum(map(_size_of, self._suited_to(block_size))), self._keep // _GROWTH_SHARE)
        roomy = max(block_size + -block_size % step, growth, _SMALLEST_REGION)
        return max(min(roomy, self._keep), block_size, 1)

    def _remember(self, newest: _Kept) -> None:
        staying = []
        room = self._keep
        for kept in (newest, *self._kept):
            if kept.size <= room:
                staying.append(kept)
                room -= kept.size
        self._kept = staying
