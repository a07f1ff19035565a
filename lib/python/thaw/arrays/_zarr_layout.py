"""What an array's metadata says about its chunks, in both of Zarr's formats."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from thaw.arrays import _chunks
from thaw.arrays._chunks import Chain, Codec, Filter, Lacking, Layout
from thaw.arrays._selection import Shape

_WITHOUT_PARAMETERS: dict[str, Chain] = {
    "bitround": (),  # it only loses bits, as it encodes
    "blosc": (Codec("blosc"),),
    "crc32c": (Filter(_chunks.CRC32C),),
    "fletcher32": (Filter(_chunks.FLETCHER32),),
    "gzip": (Codec("gzip"),),
    "lz4": (Codec("lz4-sized"),),
    "zlib": (Codec("zlib"),),
    "zstd": (Codec("zstd"),),
}


class Sharding(NamedTuple):
    """A shard's index is read like a chunk, of an array that has the shards along one more axis."""

    chunks: Shape  # in a shard
    index_layout: Layout
    index_size: int
    index_is_last: bool


class ZarrLayout(NamedTuple):
    key_shape: Shape  # of what one key holds: a chunk or a shard
    chunks: Layout
    sharding: Sharding | None
    fill: NDArray[Any]


def key_shape_of(metadata: Any) -> Shape | None:
    """None if the grid is not regular."""
    return metadata.chunks if metadata.zarr_format == 2 else getattr(metadata.chunk_grid, "chunk_shape", None)


def layout_of(metadata: Any) -> ZarrLayout:
    """Raises Lacking if thaw cannot read such chunks."""
    shape, dtype = key_shape_of(metadata), metadata.dtype.to_native_dtype()
    if shape is None:
        raise Lacking("chunks of several shapes")
    if metadata.zarr_format == 2:
        chunks, sharding = _of_format_2(metadata, dtype), None
    else:
        chunks, sharding = _of_format_3([codec.to_dict() for codec in metadata.codecs], shape, dtype)
    chunks.check()
    fill = numpy.zeros((), dtype)
    fill[...] = metadata.dtype.default_scalar() if metadata.fill_value is None else metadata.fill_value
    return ZarrLayout(shape, chunks, sharding, fill)


def _delta(settings: dict[str, Any]) -> Chain:
    """Sums of floats depend on their order, so only integers can be added up in parallel."""
    sums = numpy.dtype(settings["dtype"])
    differences = numpy.dtype(settings.get("astype") or sums)
    if not {sums.kind, differences.kind} <= {"i", "u"} or numpy.promote_types(sums, differences).kind == "f":
        raise Lacking(f"the codec delta from {differences} to {sums}")
    before, after = (() if dtype.isnative else _chunks.byte_swap(dtype) for dtype in (differences, sums))
    return (*before, Filter(_chunks.DELTA, differences.kind == "i", sums.itemsize, differences.itemsize), *after)


def _steps_of(name: str, settings: dict[str, Any], dtype: numpy.dtype[Any]) -> Chain:
    kind = name.removeprefix("numcodecs.")
    if kind == "delta":
        return _delta(settings)
    if kind == "shuffle":
        width = settings.get("elementsize")
        return _chunks.unshuffle(dtype.itemsize if width is None else width)
    if kind not in _WITHOUT_PARAMETERS or settings.get("location") == "start":
        raise Lacking(f"the codec {name}")
    return _WITHOUT_PARAMETERS[kind]


def _of_format_2(metadata: Any, dtype: numpy.dtype[Any]) -> Layout:
    chain: Chain = ()
    for codec in (*(metadata.filters or ()), metadata.compressor):
        if codec is not None:
            settings = codec.get_config()
            chain = _steps_of(settings["id"], settings, dtype) + chain
    axes = tuple(range(len(metadata.chunks)))
    return Layout(metadata.chunks, axes[::-1] if metadata.order == "F" else axes, dtype, chain)


def _of_format_3(codecs: list[Any], shape: Shape, dtype: numpy.dtype[Any]) -> tuple[Layout, Sharding | None]:
    *outer, last = codecs
    if last["name"] != "sharding_indexed":
        return _of_codecs(codecs, shape, dtype, range(len(shape))), None
    if any(codec["name"] != "transpose" for codec in outer):
        raise Lacking(f"the codec sharding_indexed after {', '.join(codec['name'] for codec in outer)}")
    order, settings = _of_codecs(outer, shape, dtype, range(len(shape))).order, last["configuration"]
    chunk_shape = tuple(settings["chunk_shape"][order.index(axis)] for axis in range(len(shape)))
    counts = tuple(length // chunk for length, chunk in zip(shape, chunk_shape))
    index = _of_codecs(settings["index_codecs"], (*counts, 2), numpy.dtype(numpy.uint64), (*order, len(shape)))
    if any(step != Filter(_chunks.CRC32C) for step in index.chain):
        raise Lacking(f"the index codecs {', '.join(codec['name'] for codec in settings['index_codecs'])}")
    index = index._replace(shape=(1, *index.shape), order=(0, *(axis + 1 for axis in index.order)))
    index.check()
    index_size = 16 * math.prod(counts) + 4 * len(index.chain)
    sharding = Sharding(counts, index, index_size, settings["index_location"] == "end")
    return _of_codecs(settings["codecs"], chunk_shape, dtype, order), sharding


def _of_codecs(codecs: Sequence[Any], shape: Shape, dtype: numpy.dtype[Any], order: Sequence[int]) -> Layout:
    chain: Chain = ()
    for codec in codecs:
        name, settings = codec["name"], codec.get("configuration") or {}
        # A delta is the only step that can come before these two, and Zarr's releases differ on what that means.
        if name == "transpose" and not chain:
            order = [order[place] for place in settings["order"]]
        elif name == "bytes" and settings.get("endian") != "big" and dtype.isnative:
            pass
        elif name == "bytes" and not chain and dtype.names is None:
            dtype = dtype.newbyteorder(settings.get("endian") or "=")
        elif name in ("transpose", "bytes"):
            raise Lacking(f"the codec {name} with {settings} after delta or on fields")
        elif name == "numcodecs.delta" and (chain or numpy.dtype(settings["dtype"]) != dtype
                                            or not numpy.dtype(settings.get("astype") or dtype).isnative):
            raise Lacking(f"the codec {name} with {settings} on {dtype}")
        else:
            chain = _steps_of(name, settings, dtype) + chain
    return Layout(shape, tuple(order), dtype, chain)
