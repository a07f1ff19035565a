"""Items with an output stage: their wire format, and what numcodecs and NumPy make of the same chunks."""

import itertools
import mmap
import random
import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numcodecs
import numpy as np
from chunk_support import by_blosc, by_hdf5
from numcodecs.fletcher32 import Fletcher32
from specimens import FORMAT_NUMBERS, by_arrow
from wire import Client, Result, Type, decode, params, span

INPUT, ARRAY, DEVICE = 1, 2, 3  # regions
GUARD = 0xA5
STORED = 20

ENCODERS: dict[str, Callable[[bytes], bytes]] = {
    "stored": bytes,
    "zstd": numcodecs.Zstd(1).encode,
    "zlib": lambda content: zlib.compress(content, 1),
    "gzip": numcodecs.GZip(1).encode,
    "lz4": lambda content: by_arrow("lz4", content),
    "snappy": lambda content: by_arrow("snappy", content),
    "blosc": lambda content: by_blosc(content, block_size=32768),
    "lz4-sized": numcodecs.LZ4().encode,
    "hdf5-bitshuffle": lambda content: by_hdf5(content, 1, "Bitshuffle"),
}


class Kind(IntEnum):
    UNSHUFFLE = 1
    BIT_UNSHUFFLE = 2
    DELTA = 3
    BYTE_SWAP = 4
    FLETCHER32 = 5
    CRC32C = 6


class Filter(NamedTuple):
    kind: int
    width: int = 0
    stored_width: int = 0
    block_size: int = 0
    signed: int = 0

    def wire(self) -> bytes:
        return struct.pack("<6I", self.kind, self.signed, self.width, self.stored_width, self.block_size, 0)

    def encode(self, content: bytes) -> bytes:
        """What the filter undoes."""
        if self.kind == Kind.FLETCHER32:
            return bytes(Fletcher32().encode(content))
        if self.kind == Kind.CRC32C:
            return bytes(numcodecs.CRC32C().encode(content))
        if self.kind == Kind.DELTA:
            return self.delta().encode(np.frombuffer(content, self.delta().dtype)).tobytes()
        size = self.block_size or len(content)
        return b"".join(self._reorder(content[at:at + size]) for at in range(0, len(content), size))

    def delta(self) -> numcodecs.Delta:
        letter = "i" if self.signed else "u"
        return numcodecs.Delta(f"<{letter}{self.width}", f"<{letter}{self.stored_width or self.width}")

    def _reorder(self, block: bytes) -> bytes:
        count = len(block) // self.width
        count -= count % 8 if self.kind == Kind.BIT_UNSHUFFLE else 0
        elements = np.frombuffer(block, np.uint8, count * self.width).reshape(count, self.width)
        if self.kind == Kind.BIT_UNSHUFFLE:
            elements = np.packbits(np.unpackbits(elements, axis=1, bitorder="little").T, axis=1, bitorder="little")
        else:
            elements = elements.T if self.kind == Kind.UNSHUFFLE else elements[:, ::-1]
        return elements.tobytes() + block[count * self.width:]


class Stage(NamedTuple):
    chunk_size: int
    filters: tuple[Filter, ...] = ()
    before_codec: int = 0
    element_size: int = 0
    axes: tuple[tuple[int, int, int], ...] = ()  # count, and the strides in the chunk and in the array

    def wire(self) -> bytes:
        return (struct.pack("<QQIII4x", self.chunk_size, self.element_size, len(self.filters), self.before_codec,
                            len(self.axes)) + b"".join(map(Filter.wire, self.filters[:8])).ljust(192, b"\0") +
                b"".join(struct.pack("<Qqq", *axis) for axis in self.axes[:32]).ljust(768, b"\0"))

    def encode(self, content: bytes, encoder: Callable[[bytes], bytes]) -> bytes:
        steps = [each.encode for each in self.filters]
        steps.insert(self.before_codec, encoder)
        for step in reversed(steps):
            content = bytes(step(content))
        return content


@dataclass
class Chunk:
    coded: bytes
    format: str
    stage: Stage
    chunk_offset: int = 0
    array_offset: int = 0
    flags: int = 0
    window: int = 0
    content: bytes = field(default=b"", repr=False)


def chunk_of(content: bytes, name: str, stage: Stage, chunk_offset: int = 0, array_offset: int = 0) -> Chunk:
    return Chunk(stage.encode(content, ENCODERS[name]), name, stage, chunk_offset, array_offset, content=content)


def place(chunk: Chunk, array: bytearray) -> None:
    """As NumPy would."""
    stage = chunk.stage
    shape = (*(axis[0] for axis in stage.axes), stage.element_size or stage.chunk_size)
    source = np.ndarray(shape, np.uint8, chunk.content, chunk.chunk_offset, (*(axis[1] for axis in stage.axes), 1))
    np.ndarray(shape, np.uint8, array, chunk.array_offset, (*(axis[2] for axis in stage.axes), 1))[...] = source


def smooth(size: int, chooser: random.Random, width: int = 2) -> bytes:
    """Integers whose differences fit seven bits."""
    steps = np.random.default_rng(chooser.getrandbits(32)).integers(0, chooser.choice((2, 5, 100)), size // width + 1)
    return np.cumsum(steps).astype(f"<u{width}").tobytes()[:size]


def offset_of(view: np.ndarray, whole: np.ndarray) -> int:
    return int(view.__array_interface__["data"][0] - whole.__array_interface__["data"][0])


def chunks_of_selection(array: np.ndarray, chunk_shape: Sequence[int], selection: Sequence[slice], result: np.ndarray,
                        name: str, filters: tuple[Filter, ...] = (), before_codec: int = 0,
                        order: Sequence[int] | None = None, start: int = 0) -> list[Chunk]:
    """The items that make `result`, which lies `start` bytes into its region, equal array[selection]. A chunk's axes
    are stored in `order`."""
    order = list(range(array.ndim)) if order is None else order
    shares = []
    for length, size, wanted in zip(array.shape, chunk_shape, selection, strict=True):
        indexes = np.arange(length)[wanted]
        shares.append([(number * size, int(found[0]), len(found), int(indexes[found[0]]) % size)
                       for number in range(-(-length // size))
                       if len(found := np.flatnonzero(indexes // size == number))])
    chunks = []
    for share in itertools.product(*shares):
        stored = np.zeros([chunk_shape[axis] for axis in order], array.dtype)
        seen = stored.transpose(np.argsort(order))
        part = array[tuple(slice(each[0], each[0] + size) for each, size in zip(share, chunk_shape, strict=True))]
        seen[tuple(map(slice, part.shape))] = part
        source = seen[tuple(slice(each[3], None, wanted.step) for each, wanted in zip(share, selection, strict=True))]
        target = result[tuple(slice(each[1], each[1] + each[2]) for each in share)]
        axes = tuple(zip(target.shape, source.strides, target.strides, strict=True))
        chunks.append(chunk_of(stored.tobytes(), name,
                               Stage(stored.nbytes, filters, before_codec, array.itemsize, axes),
                               offset_of(source, stored), start + offset_of(target, result)))
    return chunks


class Placer:
    """A connection with a region for input and one for an array."""

    def __init__(self, client: Client, engine: int, size: int, array: mmap.mmap | None = None) -> None:
        """An array that is given is that of the region DEVICE."""
        client.socket.settimeout(600)  # kernels may have to be built
        self.client, self.engine, self.region = client, engine, DEVICE if array else ARRAY
        self.input, self.array = client.share(INPUT, size), array or client.share(ARRAY, size)

    def request(self, chunks: Sequence[Chunk], room: int) -> bytes:
        stages = {stage: number for number, stage in enumerate(dict.fromkeys(chunk.stage for chunk in chunks), 1)}
        items, at = [], 0
        for chunk in chunks:
            self.input[at:at + len(chunk.coded)] = chunk.coded
            number = STORED if chunk.format == "stored" else FORMAT_NUMBERS.get(chunk.format, 0)
            items.append(span(INPUT, at, len(chunk.coded)) + span(self.region, 0, room) +
                         params(number, self.engine, chunk.flags, window=chunk.window) +
                         struct.pack("<I4xQQ", stages[chunk.stage], chunk.chunk_offset, chunk.array_offset))
            at += len(chunk.coded)
        return decode(items, b"".join(map(Stage.wire, stages)))

    def run(self, chunks: Sequence[Chunk], room: int) -> list[Result]:
        """The array holds only guard bytes before, as do the bytes after it."""
        guarded = min(room + 64, len(self.array))
        self.array[:guarded] = bytes([GUARD]) * guarded
        results = self.client.call(Type.DECODE, self.request(chunks, room)).results
        assert self.array[room:guarded] == bytes([GUARD]) * (guarded - room), "bytes after the array were written"
        return results
