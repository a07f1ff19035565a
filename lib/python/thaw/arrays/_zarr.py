"""Finding and fetching the chunks of a Zarr array, for `read` and for the codec pipeline."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy
import zarr
import zarr.core.sync
from numpy.typing import NDArray
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import cpu
from zarr.core.common import concurrent_map
from zarr.storage import FsspecStore, LocalStore

from thaw import _native
from thaw._client import in_thread
from thaw._options import engine_number
from thaw.arrays import _chunks
from thaw.arrays._chunks import ABSENT, HOLDER, OFFSET, SIZE, Declined, Stored
from thaw.arrays._results import Result, new_result
from thaw.arrays._selection import Ranges, Selection, Shape, grid_of, parts_of, touched
from thaw.arrays._zarr_layout import Sharding, ZarrLayout, key_shape_of, layout_of

_FETCHED_BYTES = 64 << 20  # decoded; one such part is fetched while the one before is decoded
_MOST_FETCHED_CHUNKS = 4096
_LARGEST_REQUEST = 16 << 20  # of neighbouring chunks in a shard

# Set while `read` leaves an array to Zarr, so that thaw's pipeline does not try it again.
is_left_to_zarr = contextvars.ContextVar("is_left_to_zarr", default=False)


def folder_of(store: Store) -> str | None:
    """What goes before a key to make its path, if the store is plain files."""
    if isinstance(store, LocalStore) and type(store).get is LocalStore.get:
        return f"{store.root}/"
    if type(store) is FsspecStore and type(getattr(store.fs, "sync_fs", None)).__name__ == "LocalFileSystem":
        return f"{store.fs.sync_fs._strip_protocol(store.path)}/"  # as Dask opens a path
    return None


class Reading:
    """Fills a result. `keys_of` lists in C order the keys that a part of the selection touches."""

    def __init__(self, layout: ZarrLayout, store: Store, keys_of: Callable[[Ranges], list[str]], result: Result,
                 engine: int) -> None:
        limit = zarr.config.get("codec_pipeline.max_decompressed_nbytes", None)
        if limit is not None and not (type(limit) is int and limit >= layout.chunks.largest_output):
            raise Declined
        self._layout = layout
        self._store = store
        self._keys_of = keys_of
        self._result = result
        self._engine = engine
        self.missing_keys: set[str] | None = None  # the caller may ask for them

    def _parts(self, most: int) -> Iterator[Ranges]:
        """Each is made of whole shards, or lies within one."""
        layout, result = self._layout, self._result
        most = min(most, result.largest_part // layout.chunks.chunk_size)
        if not layout.sharding:
            return parts_of(result.ranges, layout.key_shape, most, result.order)
        per_shard = math.prod(map(min, grid_of(result.ranges, layout.chunks.shape), layout.sharding.chunks))
        shards = min(most // per_shard, _chunks.MOST_CHUNKS // math.prod(layout.sharding.chunks))
        return (part for outer in parts_of(result.ranges, layout.key_shape, shards, result.order)
                for part in parts_of(outer, layout.chunks.shape, most, result.order))

    def _whole(self, keys: list[str], holders: _native.Holders, stamps: bytes,
               table: NDArray[numpy.uint64]) -> Stored:
        """For a table with a row for each key."""
        if self.missing_keys is not None:
            self.missing_keys.update(itertools.compress(keys, (table[:, HOLDER] == ABSENT).tolist()))
        kind = "the index of the shard" if self._layout.sharding else "the chunk"
        return Stored(holders, stamps, table, lambda number: f"{kind} {keys[number]} in {self._store}",
                      self._layout.fill)

    def _within_shards(self, part: Ranges, keys: list[str], sharding: Sharding, indexes: Stored,
                       is_cancelled: Callable[[], bool]) -> Stored:
        """Reads the shards' indexes, and looks the part's chunks up in them."""
        selection = Selection.parse(..., (len(keys), *sharding.chunks, 2))
        entries = new_result(selection, numpy.dtype(numpy.uint64), "C", "cpu")
        _chunks.decode(entries, selection.ranges, sharding.index_layout,
                       indexes._replace(fill=numpy.array(ABSENT, "u8")), engine_number("cpu"), is_cancelled)

        shards, places = numpy.zeros((), numpy.intp), []
        for chosen, length, count in zip(part, self._layout.chunks.shape, sharding.chunks):
            shard, place = numpy.divmod(touched(chosen, length), count)
            number = numpy.concatenate([[0], numpy.cumsum(shard[1:] != shard[:-1])])
            shards = shards[..., None] * (number[-1] + 1) + number
            places.append(place)
        offsets, sizes = entries.value[(shards, *numpy.ix_(*places))].reshape(-1, 2).T
        # A chunk is missing only if its offset is ABSENT too. With the size alone, it must fail as past the end.
        table = _chunks.table_of(shards.ravel(), offsets, sizes - ((sizes == ABSENT) & (offsets != ABSENT)))

        def name_of(number: int) -> str:
            within = tuple(int(axis[at]) for axis, at in zip(places, numpy.unravel_index(number, shards.shape)))
            return f"the chunk {within} of the shard {keys[shards.flat[number]]} in {self._store}"

        return indexes._replace(table=table, name_of=name_of)

    def _decode(self, part: Ranges, stored: Stored, is_cancelled: Callable[[], bool]) -> None:
        _chunks.decode(self._result, part, self._layout.chunks, stored, self._engine, is_cancelled)

    def from_files(self, folder: str, is_cancelled: Callable[[], bool] = bool) -> None:
        sharding = self._layout.sharding
        for part in self._parts(_chunks.MOST_CHUNKS):
            keys = self._keys_of(part)
            paths = os.fsencode(folder + f"\0{folder}".join(keys) + "\0")
            stamps = _native.stamp_files(self._result.pool, paths)
            sizes = numpy.frombuffer(stamps, numpy.uint64)[::3]  # the first field of each struct stamp
            stored = self._whole(keys, paths, stamps, _chunks.table_of(numpy.arange(len(keys)), 0, sizes))
            if sharding:
                if sharding.index_is_last:
                    stored.table[:, OFFSET] = sizes - numpy.minimum(sizes, sharding.index_size)
                stored.table[:, SIZE] = sharding.index_size
                stored = self._within_shards(part, keys, sharding, stored, is_cancelled)
            self._decode(part, stored, is_cancelled)

    async def from_store(self) -> None:
        most = min(_FETCHED_BYTES // self._layout.chunks.chunk_size, _MOST_FETCHED_CHUNKS)
        parts = self._parts(max(most, zarr.config.get("async.concurrency") or 1))
        decode = await self._fetch(next(parts))
        for part in parts:
            outcomes = await asyncio.gather(in_thread(decode), self._fetch(part), return_exceptions=True)
            if isinstance(outcomes[0], BaseException):
                raise outcomes[0]
            if isinstance(outcomes[1], BaseException):
                raise outcomes[1]
            decode = outcomes[1]
        await in_thread(decode)

    async def _get(self, key: str, byte_range: ByteRequest | None) -> Any:
        value = await self._store.get(key, prototype=cpu.buffer_prototype, byte_range=byte_range)
        return None if value is None else numpy.ascontiguousarray(value.as_numpy_array())

    async def _get_all(self, requests: Sequence[tuple[str, ByteRequest | None]]) -> list[Any]:
        if len(requests) == 1:
            return [await self._get(*requests[0])]
        return await concurrent_map(requests, self._get, zarr.config.get("async.concurrency"))

    async def _fetch(self, part: Ranges) -> Callable[[Callable[[], bool]], None]:
        """Gives a function that decodes the part."""
        keys, sharding = self._keys_of(part), self._layout.sharding
        wanted: ByteRequest | None = None
        if sharding:
            size = sharding.index_size
            wanted = SuffixByteRequest(size) if sharding.index_is_last else RangeByteRequest(0, size)
        holders, table = _chunks.table_of_memory(await self._get_all([(key, wanted) for key in keys]))
        stored = self._whole(keys, holders, b"", table)
        if sharding:
            stored = await in_thread(functools.partial(self._within_shards, part, keys, sharding, stored))
            stored = await self._fetch_ranges(keys, stored)
        return functools.partial(self._decode, part, stored)

    async def _fetch_ranges(self, keys: list[str], stored: Stored) -> Stored:
        """Chunks that touch in a shard take one request."""
        requests: list[list[int]] = []  # a shard, a start and an end
        rows = stored.table.tolist()
        for row in sorted(row for row in rows if row[HOLDER] != ABSENT):
            shard, offset, size, _ = row
            if offset >= 2**62 or size >= 2**32:  # the index is damaged, so this one gets the empty holder
                row[HOLDER] = 0
                continue
            if not requests or requests[-1][::2] != [shard, offset] or offset - requests[-1][1] >= _LARGEST_REQUEST:
                requests.append([shard, offset, offset])
            requests[-1][2] += size
            row[HOLDER], row[OFFSET] = len(requests), offset - requests[-1][1]
        pieces = await self._get_all([(keys[shard], RangeByteRequest(start, end)) for shard, start, end in requests])
        if any(piece is None for piece in pieces):  # a shard has gone since its index was read
            raise Declined
        return stored._replace(holders=[b"", *pieces], table=numpy.array(rows, numpy.uint64))


class Source:
    def __init__(self, array: zarr.Array[Any]) -> None:
        self._array = array
        self.shape: Shape = array.shape
        self.chunk_shape: Shape = key_shape_of(array.metadata) or (1,) * len(self.shape)
        self.dtype: numpy.dtype[Any] = array.dtype
        self.order: Literal["C", "F"] = array.order

    def __str__(self) -> str:
        return str(self._array.store_path)

    @staticmethod
    def read_at_once(array: Any, selection: Any) -> NDArray[Any] | None:
        return None

    def library_is_quicker(self, ranges: Ranges) -> bool:
        return False

    def read_by_library(self, slices: tuple[slice, ...]) -> NDArray[Any]:
        token = is_left_to_zarr.set(True)
        try:
            values = self._array.get_basic_selection(slices, prototype=cpu.buffer_prototype)
        finally:
            is_left_to_zarr.reset(token)
        return numpy.asarray(values, None if slices else self.dtype)

    def read(self, make_result: Callable[[], Result], engine: int) -> Result:
        layout, result = layout_of(self._array.metadata), make_result()
        reading = Reading(layout, self._array.store, self._keys_of, result, engine)
        if not getattr(self._array._async_array.config, "read_missing_chunks", True):
            reading.missing_keys = set()
        if folder := folder_of(self._array.store):
            reading.from_files(folder)
        else:
            zarr.core.sync.sync(reading.from_store())
        if reading.missing_keys:  # Zarr raises its own error
            raise Declined
        return result

    def _keys_of(self, part: Ranges) -> list[str]:
        metadata: Any = self._array.metadata
        lead = f"{self._array.path}/" if self._array.path else ""
        numbers = list(map(touched, part, self.chunk_shape))
        if metadata.zarr_format == 2:
            encoding, separator = "v2", metadata.dimension_separator
        else:
            encoding = metadata.chunk_key_encoding.name
            separator = getattr(metadata.chunk_key_encoding, "separator", "")
        if encoding not in ("v2", "default") or not part:
            return [lead + metadata.encode_chunk_key(chunk) for chunk in itertools.product(*numbers)]
        lead += f"c{separator}" if encoding == "default" else ""
        names = [[lead + str(number) for number in numbers[0]], *(map(str, axis) for axis in numbers[1:])]
        return list(map(separator.join, itertools.product(*names)))
