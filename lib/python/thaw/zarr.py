"""A codec pipeline that has Zarr read its arrays as `thaw.arrays.read` does. Metadata and writing are Zarr's own.

`zarr.config.set(thaw.zarr.CONFIG)` chooses it, and also zstd and gzip codecs for the decoding that is left to Zarr.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import sys
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy
import zarr
import zarr.codecs
import zarr.core.array
import zarr.registry
from zarr.core.codec_pipeline import BatchedCodecPipeline

from thaw._client import default_client, in_thread
from thaw._errors import Error
from thaw._options import Engine, Format, engine_number
from thaw.arrays._chunks import Declined, Lacking
from thaw.arrays._results import is_same_type, result_in
from thaw.arrays._selection import Ranges, Selection, grid_of, in_grid
from thaw.arrays._zarr import Reading, folder_of, is_left_to_zarr
from thaw.arrays._zarr_layout import ZarrLayout, layout_of

if TYPE_CHECKING:
    from zarr.abc.buffer import Buffer, NDBuffer
    from zarr.abc.codec import Codec
    from zarr.abc.store import Store
    from zarr.core.array_spec import ArraySpec

__all__ = ["CONFIG", "CodecPipeline", "GzipCodec", "ZstdCodec"]

CONFIG: dict[str, object] = {
    "codec_pipeline.path": "thaw.zarr.CodecPipeline",
    "codecs.zstd": "thaw.zarr.ZstdCodec",
    "codecs.gzip": "thaw.zarr.GzipCodec",
    "codec_pipeline.batch_size": 32,  # Zarr's own batches hold one chunk
}

_STACKED_BYTES = 64 << 20

# For each key: its path in a store, its ArraySpec, what is wanted of it, where that goes, and whether it is all of it.
_Batch = list[tuple[Any, Any, Any, Any, bool]]


def _engine() -> Engine:
    engine: Engine = zarr.config.get("thaw.engine", "auto")
    return engine


def _limit(spec: ArraySpec) -> int | None:
    """The most that a chunk may decode to, which Zarr works out since 3.5."""
    limits = (
        getattr(getattr(spec, "_decode_limit", None), "nbytes", None),
        zarr.config.get("codec_pipeline.max_decompressed_nbytes", None),
    )
    return min((limit for limit in limits if limit is not None), default=None)


@dataclasses.dataclass(frozen=True)
class CodecPipeline(BatchedCodecPipeline):
    """Zarr's own pipeline, except that it reads through thaw."""

    layout: ZarrLayout | Lacking = dataclasses.field(compare=False, repr=False)
    _warned: set[str] = dataclasses.field(default_factory=set, compare=False, repr=False)

    @classmethod
    def from_codecs(cls, codecs: Iterable[Codec], *, batch_size: int | None = None) -> Any:
        """Zarr makes these for its own use, such as inside a shard."""
        return BatchedCodecPipeline.from_codecs(codecs, batch_size=batch_size)

    @classmethod
    def from_array_metadata_and_store(cls, array_metadata: Any, store: Store) -> Self:
        own = zarr.core.array.create_codec_pipeline(array_metadata)
        fields = {field.name: getattr(own, field.name) for field in dataclasses.fields(BatchedCodecPipeline)}
        try:
            return cls(**fields, layout=layout_of(array_metadata))
        except Lacking as lack:
            return cls(**fields, layout=Lacking(*lack.args))

    async def read(self, batch_info: Iterable[Any], out: NDBuffer, drop_axes: tuple[int, ...] = ()) -> Any:
        batch: _Batch = list(batch_info)
        try:
            if batch and not is_left_to_zarr.get():
                missing = await _read(self.layout, batch, out, drop_axes)
                return tuple({"status": "missing" if entry[0].path in missing else "present"} for entry in batch)
        except Declined as reason:
            if isinstance(reason, Lacking) and not self._warned:
                self._warned.add(str(reason))
                warnings.warn(reason.warning_for(f"an array in {batch[0][0].store}"), stacklevel=1)
        return await super().read(batch, out, drop_axes)


async def _read(layout: ZarrLayout | Lacking, batch: _Batch, out: NDBuffer, drop_axes: tuple[int, ...]) -> set[str]:
    """Returns the keys that are missing."""
    if isinstance(layout, Lacking):
        raise Lacking(*layout.args)
    values = out.as_ndarray_like()
    is_known = isinstance(values, numpy.ndarray) or hasattr(values, "__cuda_array_interface__")
    if not is_known or not is_same_type(out.dtype, layout.fill.dtype):
        raise Declined
    if selection := _basic_selection(batch, out.shape, layout):
        return await _fill(layout, batch, selection, values)
    if layout.sharding:
        raise Declined

    # For lists of indices and masks, whole chunks are read as one stack, and Zarr's selections are taken from that.
    missing = set()
    length, *rest = layout.key_shape
    most = max(_STACKED_BYTES // layout.chunks.chunk_size, 1)
    for some in (batch[at:at + most] for at in range(0, len(batch), most)):
        stack = type(out).empty((len(some) * length, *rest), out.dtype)
        missing |= await _fill(layout, some, Selection.parse(..., stack.shape), stack.as_ndarray_like())
        for number, (_, _, wanted, place, _) in enumerate(some):
            chosen = stack[number * length:(number + 1) * length][wanted]
            out[place] = chosen.squeeze(axis=drop_axes) if drop_axes else chosen
    return missing


def _basic_selection(batch: _Batch, shape: tuple[int, ...], layout: ZarrLayout) -> Selection | None:
    """Zarr has cut it up by keys, in C order. This puts it together, for an array that begins at the first key."""
    _, _, wanted, place, _ = batch[0]
    if not isinstance(place, tuple) or not all(isinstance(part, slice) and part.start == 0 for part in place):
        return None
    if not all(isinstance(part, slice | int | numpy.integer) for part in wanted):
        return None
    counts = iter(shape)
    index = tuple(slice(part.start, part.start + next(counts) * part.step, part.step) if isinstance(part, slice)
                  else part for part in wanted)
    selection = Selection.parse(index, (sys.maxsize,) * len(index))
    return selection if math.prod(grid_of(selection.ranges, layout.key_shape)) == len(batch) else None


async def _fill(layout: ZarrLayout, batch: _Batch, selection: Selection, values: Any) -> set[str]:
    store = batch[0][0].store
    keys = numpy.array([entry[0].path for entry in batch], object).reshape(grid_of(selection.ranges, layout.key_shape))

    def keys_of(part: Ranges) -> list[str]:
        return list(numpy.ravel(keys[in_grid(selection.ranges, part, layout.key_shape) or ...]))

    result = result_in(values, selection, layout.fill.dtype, "cpu")
    reading = Reading(layout, store, keys_of, result, engine_number(_engine()))
    missing = reading.missing_keys = set()
    if folder := folder_of(store):
        await in_thread(functools.partial(reading.from_files, folder))
    else:
        await reading.from_store()
    return missing


class _ThroughThaw:
    _format: ClassVar[Format]

    async def decode(self, chunks_and_specs: Iterable[tuple[Buffer | None, ArraySpec]]) -> Iterable[Buffer | None]:
        batch = list(chunks_and_specs)
        chunks: list[Buffer | None] = [None] * len(batch)  # one that was never written stays None
        stored = {index: chunk.as_numpy_array().data for index, (chunk, _) in enumerate(batch) if chunk is not None}
        if not stored:
            return chunks
        sizes = [_limit(batch[index][1]) for index in stored]
        client = default_client()
        results = await client.decode_many_async(stored.values(), format=self._format, sizes=sizes, engine=_engine())
        for index, result in zip(stored, results, strict=True):
            if isinstance(result, Error):
                raise result
            chunks[index] = batch[index][1].prototype.buffer.from_bytes(memoryview(result))
        return chunks

    # Zarr's fused pipeline has no batches, and calls these two.

    async def _decode_single(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> Buffer:
        data = chunk_bytes.as_numpy_array().data
        result = await default_client().decode_async(data, format=self._format, size=_limit(chunk_spec),
                                                     engine=_engine())
        return chunk_spec.prototype.buffer.from_bytes(memoryview(result))

    def _decode_sync(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> Buffer:
        data = chunk_bytes.as_numpy_array().data
        result = default_client().decode(data, format=self._format, size=_limit(chunk_spec), engine=_engine())
        return chunk_spec.prototype.buffer.from_bytes(memoryview(result))


class ZstdCodec(_ThroughThaw, zarr.codecs.ZstdCodec):
    _format = "zstd"


class GzipCodec(_ThroughThaw, zarr.codecs.GzipCodec):
    _format = "gzip"


zarr.registry.register_codec("zstd", ZstdCodec)
zarr.registry.register_codec("gzip", GzipCodec)
zarr.registry.register_pipeline(CodecPipeline)
