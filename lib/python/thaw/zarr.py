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


class _ThroughThaw:
    _format: ClassVar[Format]

    async def decode(self, chunks_and_specs: Iterable[tuple[Buffer | None, ArraySpec]]) -> Iterable[Buffer | None]:
        batch = list(chunks_and_specs)
        chunks: list[Buffer | None] = [None] * len(batch)  # one that was never written stays None
        stored = {index: chunk.as_numpy_array().data for index, (chunk, _) in enumerate(batch) if chunk is not None}
        if not stored:
            return chunks
        results = await default_client().decode_many_async(stored.values(), format=self._format, engine=_engine())
        for index, result in zip(stored, results, strict=True):
            if isinstance(result, Error):
                raise result
            chunks[index] = batch[index][1].prototype.buffer.from_bytes(memoryview(result))
        return chunks

    # Zarr's fused pipeline has no batches, and calls these two.

    async def _decode_single(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> Buffer:
        data = chunk_bytes.as_numpy_array().data
        result = await default_client().decode_async(data, format=self._format, engine=_engine())
        return chunk_spec.prototype.buffer.from_bytes(memoryview(result))

    def _decode_sync(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> Buffer:
        result = default_client().decode(chunk_bytes.as_numpy_array().data, format=self._format, engine=_engine())
        return chunk_spec.prototype.buffer.from_bytes(memoryview(result))


class ZstdCodec(_ThroughThaw, zarr.codecs.ZstdCodec):
    _format = "zstd"


class GzipCodec(_ThroughThaw, zarr.codecs.GzipCodec):
    _format = "gzip"


zarr.registry.register_codec("zstd", ZstdCodec)
zarr.registry.register_codec("gzip", GzipCodec)
