"""What tests and benchmarks need to know of an OpenZL frame's container, and how they call the reference encoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
import openzl.ext as zl

MAGIC = 0xD7B1A5C0
CONTENT_CHECKSUMS, COMPRESSED_CHECKSUMS = 1, 2
SERIAL, STRUCT, NUMERIC, STRING = range(4)
TYPES = (zl.Type.Serial, zl.Type.Struct, zl.Type.Numeric, zl.Type.String)


@dataclass(frozen=True)
class Column:
    """An input of the encoder, and so an output of the decoder. The width of a string column is 0."""

    type: int
    width: int
    content: bytes
    lengths: bytes = b""

    @classmethod
    def of(cls, stream: zl.Input | zl.Output) -> "Column":
        kind = TYPES.index(stream.type)
        content = stream.content.as_bytes() if stream.content_size else b""
        if kind == STRING:
            return cls(kind, 0, content, stream.string_lens.as_bytes() if stream.num_elts else b"")
        return cls(kind, stream.elt_width, content)

    @property
    def count(self) -> int:
        return len(self.lengths) // 4 if self.type == STRING else len(self.content) // self.width

    def as_input(self) -> zl.Input:
        if self.type == STRING:
            return zl.Input(zl.Type.String, np.frombuffer(self.content, "u1"), np.frombuffer(self.lengths, "<u4"))
        if self.type == STRUCT:  # the package takes the first dimension for the width
            return zl.Input(zl.Type.Struct, np.frombuffer(self.content, "u1").reshape(self.width, self.count))
        return zl.Input(TYPES[self.type], np.frombuffer(self.content, f"<u{self.width}"))


def reference_columns(frame: bytes) -> list[Column]:
    return [Column.of(output) for output in zl.DCtx().decompress(frame)]


def flatten(columns: Sequence[Column]) -> bytes:
    """The outputs as thaw writes them."""
    return b"".join(column.content + column.lengths for column in columns)


class FunctionGraph(zl.FunctionGraph):
    """A graph that a Python function lays out, from its input edges."""

    def __init__(self, lay_out: Callable[[zl.GraphState], None]) -> None:
        super().__init__()
        self.lay_out = lay_out

    def function_graph_description(self) -> zl.FunctionGraphDescription:
        return zl.FunctionGraphDescription(input_type_masks=[zl.TypeMask.Any], last_input_is_variable=True)

    def graph(self, state: zl.GraphState) -> None:
        self.lay_out(state)


def compress(columns: Sequence[Column], graph: Callable[[zl.Compressor], zl.GraphID],
             version: int = zl.MAX_FORMAT_VERSION, **parameters: int) -> bytes:
    """The parameters are named as in zl.CParam."""
    compressor, context = zl.Compressor(), zl.CCtx()
    compressor.select_starting_graph(graph(compressor))
    context.ref_compressor(compressor)
    for name, value in {"FormatVersion": version, **parameters}.items():
        context.set_parameter(zl.CParam[name], value)
    return context.compress([column.as_input() for column in columns])


def keep_graphs_that_expand(compressor: zl.Compressor) -> None:
    """Otherwise the encoder stores such a chunk, and most small ones would test no codec.

    The package has no name for parameter 12, but reads it from the CBOR of a serialized compressor. 2 is off.
    """
    model = zl.Compressor()
    model.set_parameter(zl.CParam.MinStreamSize, -1)
    model.select_starting_graph(zl.graphs.Store()(model))
    compressor.deserialize(model.serialize().replace(b"ints\xa1\x0b\x20", b"ints\xa1\x0c\x02"))


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


class Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def integer(self, size: int) -> int:
        self.at += size
        return int.from_bytes(self.data[self.at - size:self.at], "little")

    def varint(self) -> int:
        byte = self.integer(1)
        return byte if byte < 128 else byte - 128 | self.varint() << 7

    def packed(self, count: int, bits: int) -> list[int]:
        fields = self.integer((count * bits + 7) // 8)
        return [fields >> i * bits & (1 << bits) - 1 for i in range(count)]

    def flagged(self, count: int, bias: int, default: int) -> list[int]:
        return [self.varint() + bias if flag else default for flag in self.packed(count, 1)]


@dataclass
class Chunk:
    """The ranges are of the frame's bytes."""

    codecs: list[int]
    graph: range
    codec_headers: list[range]
    stored: list[range]


class Frame:
    """Takes apart a valid frame that has no comment, dictionary or custom codec."""

    def __init__(self, data: bytes) -> None:
        reader = Reader(data)
        self.data = data
        self.version, self.flags = reader.integer(4) - MAGIC, reader.integer(1)
        first = reader.integer(1)
        if first & 15 == 15:
            types = reader.packed(15 + (first >> 4) + 16 * reader.integer(1), 2)
        else:
            types = [first >> 4 & 3, first >> 6, *reader.packed(max((first & 15) - 2, 0), 2)][:first & 15]
        self.sizes_at = reader.at
        self.sizes = [reader.varint() - 1 for _ in types]
        self.string_counts = [reader.varint() for kind in types if kind == STRING]
        self.chunks_at = reader.at = reader.at + bool(self.flags & COMPRESSED_CHECKSUMS)
        self.chunks = []
        while data[reader.at]:
            self.chunks.append(self.read_chunk(reader))

    def read_chunk(self, reader: Reader) -> Chunk:
        start = reader.at
        nodes, stored = reader.varint() - 1, reader.varint()
        reader.packed(nodes, 1)
        codecs = reader.packed(nodes, 7 if self.version >= 24 else 6)
        sizes = reader.flagged(nodes, 1, 0)
        reader.flagged(nodes, 1, 0)
        produced = sum(reader.flagged(nodes, 2, 1))
        reader.packed(produced, (stored + produced - 1).bit_length())
        sizes += [reader.varint() for _ in range(stored)]
        ranges = [range(start, reader.at)]
        for size in sizes:
            ranges.append(range(reader.at, reader.at + size))
            reader.at += size
        reader.at += 4 * (self.flags & (CONTENT_CHECKSUMS | COMPRESSED_CHECKSUMS)).bit_count()
        return Chunk(codecs, ranges[0], ranges[1:1 + nodes], ranges[1 + nodes:])


def damage(random: Random, frame: Frame) -> bytes:
    """Each stream and codec header is as likely a target as any other, however short, and their ends more so."""
    chunk, data = random.choice(frame.chunks), bytearray(frame.data)
    targets = random.choice([chunk.stored, chunk.stored, chunk.stored, chunk.codec_headers, [chunk.graph]])
    target = random.choice([target for target in targets if target] or [chunk.graph])
    at = random.choice([target[0], target[-1], *random.choices(target, k=3)])
    length = min(random.choice([2, 8, len(target)]), target.stop - at)
    change = random.choice([bytes([data[at] ^ 1 << random.randrange(8)])] * 3 +
                           [bytes([(data[at] + random.choice([-1, 1])) % 256]), random.randbytes(1),
                            random.randbytes(length), bytes(length), b"\xff" * length])
    data[at:at + len(change)] = change
    return bytes(data) if data != frame.data else damage(random, frame)


def has_right_check(frame: bytes) -> bool:
    try:
        zl.FrameInfo(frame)
    except RuntimeError:
        return False
    return True


def join(frames: Sequence[bytes]) -> bytes:
    """One frame with the chunks of all these, which agree in version, checksums and types.

    Chunks share no state, so a segmenter would have written the same. The package has one for serial input only.
    """
    parts = [Frame(frame) for frame in frames]
    sizes = [sum(sizes) + 1 for sizes in zip(*(part.sizes for part in parts), strict=True)]
    counts = [sum(counts) for counts in zip(*(part.string_counts for part in parts), strict=True)]
    header = frames[0][:parts[0].sizes_at] + b"".join(map(varint, sizes + counts))
    if parts[0].flags & COMPRESSED_CHECKSUMS:  # one byte of an XXH3, which Python lacks: the reference says which
        header += next(check for check in map(bytes, zip(range(256))) if has_right_check(header + check + bytes(16)))
    return b"".join([header, *(part.data[part.chunks_at:-1] for part in parts), b"\0"])
