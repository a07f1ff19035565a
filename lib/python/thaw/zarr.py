"""Zarr 3's standard zstd and gzip codecs, decoding through thaw. Metadata and writing are Zarr's own.

`zarr.config.set(thaw.zarr.CONFIG)` chooses them.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

import zarr
import zarr.codecs
import zarr.registry

from thaw._client import default_client
from thaw._errors import Error
from thaw._options import Engine, Format

if TYPE_CHECKING:
    from zarr.abc.buffer import Buffer
    from zarr.core.array_spec import ArraySpec

__all__ = ["CONFIG", "GzipCodec", "ZstdCodec"]

CONFIG: dict[str, object] = {
    "codecs.zstd": "thaw.zarr.ZstdCodec",
    "codecs.gzip": "thaw.zarr.GzipCodec",
    "codec_pipeline.batch_size": 32,  # Zarr's own batches hold one chunk
}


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
