"""Random Zarr arrays, written by Zarr itself."""

import os
import random
import tempfile
from pathlib import Path
from typing import Any

import numcodecs
import numpy
import zarr
import zarr.codecs.numcodecs as wrapped
from arrays_support import NUMBERS, random_selection, random_shapes, random_values
from zarr import codecs
from zarr.storage import LocalStore, MemoryStore, WrapperStore

OTHER_TYPES = ["S5", "<U3", ">U2", "<M8[s]", "<m8[ms]", [("a", "<i2"), ("b", "<f8")]]


class RecordingStore(WrapperStore):
    """A store that is not plain files. It notes the key and the size of what is read."""

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        self.reads: list[tuple[str, int]] = []

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await super().get(key, prototype, byte_range)
        self.reads.append((key, 0 if value is None else len(value)))
        return value


def _blosc(chance: random.Random) -> dict[str, Any]:
    return {"cname": chance.choice(["blosclz", "lz4", "lz4hc", "zlib", "zstd"]), "clevel": chance.choice([0, 1, 5]),
            "blocksize": chance.choice([0, 0, 256])}


def _delta(chance: random.Random, dtype: Any) -> dict[str, str]:
    return {"dtype": dtype.str, "astype": chance.choice([dtype.str, f"{dtype.kind}1", f"<{dtype.kind}2"])}


def _format_2(chance: random.Random, dtype: Any, chunks: tuple[int, ...]) -> dict[str, Any]:
    filters = [numcodecs.Delta(**_delta(chance, dtype))] if dtype.kind in "iu" and chance.random() < 0.5 else []
    width = filters[0].astype.itemsize if filters else dtype.itemsize
    if dtype.kind not in "mM":  # numcodecs takes no view of these
        filters += chance.choice([[], [numcodecs.Shuffle(width)], [numcodecs.Shuffle(width), numcodecs.Zlib()]])
    compressor = chance.choice([None, numcodecs.Zlib(), numcodecs.GZip(), numcodecs.LZ4(), numcodecs.Zstd(),
                                numcodecs.Blosc(shuffle=chance.randrange(3), **_blosc(chance))])
    return {"zarr_format": 2, "chunks": chunks, "filters": filters, "compressors": compressor,
            "order": chance.choice("CF"), "chunk_key_encoding": {"name": "v2", "separator": chance.choice("./")}}


def _format_3(chance: random.Random, dtype: Any, chunks: tuple[int, ...]) -> dict[str, Any]:
    def transposes(rank: int) -> list[Any]:
        return [codecs.TransposeCodec(order=chance.sample(range(rank),
                                                          rank)) for _ in range(chance.choice([0, 0, 1, 2]))]

    def compressor() -> Any:
        shuffle = chance.choice(["noshuffle", "shuffle", "bitshuffle"])
        return chance.choice([codecs.ZstdCodec(checksum=chance.random() < 0.5), codecs.GzipCodec(), wrapped.LZ4(),
                              wrapped.Zlib(), codecs.BloscCodec(shuffle=shuffle, **_blosc(chance))])

    def maybe(*steps: Any, odds: float = 0.3) -> list[Any]:
        return [step for step in steps if chance.random() < odds]

    def bytes_codec() -> Any:
        return codecs.BytesCodec(endian=chance.choice(["little", "little" if dtype.names else "big"]))

    filters, serializer = transposes(len(chunks)), bytes_codec()
    if dtype.kind in "iu" and dtype.isnative and chance.random() < 0.5:
        filters, serializer = [wrapped.Delta(dtype=dtype.str)], codecs.BytesCodec()
    compressors = [*maybe(wrapped.Shuffle(elementsize=dtype.itemsize)), *maybe(codecs.Crc32cCodec(), odds=0.1),
                   *maybe(compressor(), odds=0.9), *maybe(codecs.Crc32cCodec(), compressor(), odds=0.15),
                   *maybe(codecs.Crc32cCodec())]
    if chunks and not dtype.names and chance.random() < 0.4:
        index_codecs = [bytes_codec(), *maybe(codecs.Crc32cCodec(), odds=0.7)]
        serializer = codecs.ShardingCodec(chunk_shape=chunks, codecs=[*filters, serializer, *compressors],
                                          index_codecs=index_codecs, index_location=chance.choice(["start", "end"]))
        chunks, filters, compressors = tuple(length * chance.randint(1, 3) for length in chunks), [], []
    encoding = {"name": chance.choice(["default", "v2"]), "separator": chance.choice("./")}
    return {"chunks": chunks, "filters": filters, "serializer": serializer, "compressors": compressors,
            "chunk_key_encoding": encoding, "config": {"order": chance.choice("CF")}}


def random_array(chance: random.Random, folder: Path, types: Any = (*NUMBERS, *OTHER_TYPES)) -> tuple[Any, Any]:
    """An array of which some chunks may be missing, and the values that Zarr reads from it."""
    shape, chunks = random_shapes(chance)
    dtype = numpy.dtype(chance.choice(types))
    store = LocalStore(tempfile.mkdtemp(dir=folder)) if chance.random() < 0.7 else MemoryStore()
    layout = chance.choice([_format_2, _format_3, _format_3])(chance, dtype, chunks)
    values, fill = random_values(chance, shape, dtype), random_values(chance, (), dtype)
    if any(isinstance(step, numcodecs.Delta) and step.astype != dtype for step in layout["filters"]):
        values, fill = values % 100, fill % 100  # a chunk's first one has to fit
    array = zarr.create_array(store, name=chance.choice([None, "a/b"]), shape=shape, dtype=dtype,
                              fill_value=fill[()] if dtype.kind in "iufb" and chance.random() < 0.7 else None, **layout)
    written = chance.choice([..., tuple(slice(*sorted(chance.choices(range(n + 1), k=2))) for n in shape)])
    array[written] = values[written]
    return array, numpy.asarray(array[...], array.dtype)


def random_lists(chance: random.Random, shape: tuple[int, ...]) -> Any:
    """An orthogonal selection."""
    parts = [part for part in random_selection(chance, shape, is_plain=True)]
    parts = [slice(None)] * len(shape) if ... in parts else parts
    for axis in chance.choices(range(len(shape)), k=2):
        parts[axis] = chance.choices(range(shape[axis]), k=chance.randint(1, 5))
    return tuple(parts)


def large(path: Path, planes: int, **layout: Any) -> tuple[Any, Any]:
    """Planes of 1 MiB, in chunks of 256 KiB that are all one file."""
    array = zarr.create_array(path, shape=(planes, 1024, 1024), chunks=(4, 256, 256), dtype="u1", **layout)
    chunk = array[:4, :256, :256] = random_values(random.Random(2), array.chunks, "u1")
    for z, y, x in list(numpy.ndindex(array.cdata_shape))[1:]:
        os.renames(os.link(path / "c/0/0/0", path / "link") or path / "link", path / f"c/{z}/{y}/{x}")
    return array, chunk
