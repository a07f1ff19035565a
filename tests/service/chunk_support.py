"""Chunks from the reference libraries: libblosc, python-blosc2, and HDF5 with hdf5plugin's filters."""

import ctypes
import functools
import io
import struct
from typing import Any

BLOSC1_CODECS = ("blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd")
ALWAYS_SPLIT, NEVER_SPLIT, USUAL_SPLIT = 1, 2, 4


@functools.cache
def _libblosc() -> ctypes.CDLL:
    """The one that thawd is linked with. Unlike numcodecs' copy, it has Snappy."""
    library = ctypes.CDLL("libblosc.so.1")
    size, pointer, number = ctypes.c_size_t, ctypes.c_char_p, ctypes.c_int
    library.blosc_compress_ctx.argtypes = (number, number, size, size, pointer, pointer, size, pointer, size, number)
    library.blosc_decompress_ctx.argtypes = (pointer, pointer, size, number)
    return library


def by_blosc(content: bytes, codec: str = "lz4", width: int = 2, shuffle: int = 1, *, block_size: int = 0,
             level: int = 5, split: int = USUAL_SPLIT, threads: int = 1) -> bytes:
    chunk = ctypes.create_string_buffer(len(content) + 16)
    _libblosc().blosc_set_splitmode(split)
    size = _libblosc().blosc_compress_ctx(level, shuffle, width, len(content), content, chunk, len(chunk),
                                          codec.encode(), block_size, threads)
    assert size > 0, size
    return chunk.raw[:size]


def from_blosc(chunk: bytes, room: int) -> bytes | None:
    """None if the library refuses it."""
    if len(chunk) < 16 or not 16 <= struct.unpack_from("<i", chunk, 12)[0] <= len(chunk):
        return None
    content = ctypes.create_string_buffer(room)
    size = _libblosc().blosc_decompress_ctx(chunk, content, room, 1)
    return content.raw[:size] if size >= 0 else None


def special_chunk(count: int, width: int, kind: str, value: bytes | None = None) -> bytes:
    """Of Blosc 2, with one value for all its elements."""
    import blosc2  # noqa: PLC0415 (as below)

    holder = blosc2.SChunk(chunksize=count * width, cparams={"typesize": width})
    holder.fill_special(count, blosc2.SpecialValue[kind], value)
    return bytes(holder.get_chunk(0))


def by_hdf5(content: bytes, width: int, plugin: str, **options: Any) -> bytes:
    """The one chunk of a data set with that filter of hdf5plugin."""
    import h5py  # noqa: PLC0415 (these take long to load, and few tests need them)
    import hdf5plugin  # noqa: PLC0415
    import numpy as np  # noqa: PLC0415

    values = np.frombuffer(content, f"V{width}")
    with h5py.File(io.BytesIO(), "w") as file:
        data = file.create_dataset("a", data=values, chunks=values.shape, **getattr(hdf5plugin, plugin)(**options))
        mask, chunk = data.id.read_direct_chunk((0,))
    assert mask == 0
    return bytes(chunk)


def chunk_frames(content: bytes) -> list[tuple[str, bytes]]:
    """One for each format and codec. The elements of bitshuffle are bytes."""
    import numcodecs  # noqa: PLC0415

    block_size = max(len(content) // 24 * 8, 256)
    return [*(("blosc", by_blosc(content, codec, 2, number % 3, block_size=block_size))
              for number, codec in enumerate(BLOSC1_CODECS)),
            ("lz4-sized", bytes(numcodecs.LZ4().encode(content))),
            ("hdf5-lz4", by_hdf5(content, 1, "LZ4", nbytes=block_size)),
            *(("hdf5-bitshuffle", by_hdf5(content, 1, "Bitshuffle", nelems=block_size, cname=codec))
              for codec in ("lz4", "zstd"))]
