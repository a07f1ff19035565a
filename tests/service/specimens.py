"""Small valid frames of every format, from other people's encoders, for tests that need breadth and not depth."""

import functools
import gzip
import struct
import tempfile
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy
import openzl.ext as zl
import pyarrow
from wire import compress, sample

FORMAT_NUMBERS = {name: number for number, name in enumerate(
    ("zstd", "openzl", "lz4", "lz4-block", "snappy", "snappy-framed", "gzip", "zlib", "deflate"), 1)}


class Specimen(NamedTuple):
    format: str
    frame: bytes
    content: bytes
    dictionary: bytes = b""


def by_arrow(codec: str, content: bytes) -> bytes:
    return pyarrow.compress(content, codec, asbytes=True)


def by_zlib(content: bytes, **options: object) -> bytes:
    compressor = zlib.compressobj(**options)
    return compressor.compress(content) + compressor.flush()


def masked_crc32c(content: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def snappy_framed(content: bytes) -> bytes:
    """Its chunks are compressed and stored by turns."""
    chunks = [b"\xff\x06\x00\x00sNaPpY"]
    size = min(len(content) // 2 + 1, 1 << 16)
    for index, start in enumerate(range(0, len(content), size)):
        piece = content[start:start + size]
        body = piece if index % 2 else by_arrow("snappy", piece)
        chunks.append(struct.pack("<II", index % 2 | (len(body) + 4) << 8, masked_crc32c(piece)) + body)
    return b"".join(chunks)


def by_openzl(values: numpy.ndarray, graph: zl.graphs.Graph, *nodes: zl.nodes.Node) -> Specimen:
    compressor, context = zl.Compressor(), zl.CCtx()
    start = graph(compressor)
    for node in reversed(nodes):
        start = node(compressor, start)
    compressor.select_starting_graph(start)
    context.ref_compressor(compressor)
    context.set_parameter(zl.CParam.FormatVersion, zl.MAX_FORMAT_VERSION)
    kind = zl.Type.Serial if values.itemsize == 1 else zl.Type.Numeric
    return Specimen("openzl", context.compress([zl.Input(kind, values)]), values.tobytes())


def openzl_specimens(content: bytes) -> Iterator[Specimen]:
    letters = numpy.frombuffer(content, numpy.uint8)
    for graph in (zl.graphs.Compress, zl.graphs.Huffman, zl.graphs.Fse, zl.graphs.Flatpack, zl.graphs.Store):
        yield by_openzl(letters, graph())
    sums = letters[::4].cumsum(dtype=numpy.uint32)
    yield by_openzl(sums, zl.graphs.FieldLz(), zl.nodes.DeltaInt())
    yield by_openzl(sums, zl.graphs.Bitpack(), zl.nodes.DeltaInt(), zl.nodes.Zigzag(), zl.nodes.RangePack())


def with_dictionary(content: bytes, dictionary: bytes) -> Iterator[Specimen]:
    with tempfile.NamedTemporaryFile() as file:
        file.write(dictionary)
        file.flush()
        yield Specimen("zstd", compress(content, "-D", file.name), content, dictionary)
    yield Specimen("zlib", by_zlib(content, zdict=dictionary), content, dictionary)


@functools.cache
def specimens(size: int) -> list[Specimen]:
    """Each holds about this many bytes, in one frame."""
    content = sample(size)
    frames = [("zstd", compress(content)), ("zstd", compress(content, "-19", "--no-check", "--no-content-size")),
              ("lz4", by_arrow("lz4", content)), ("lz4-block", by_arrow("lz4_raw", content)),
              ("snappy", by_arrow("snappy", content)), ("snappy-framed", snappy_framed(content)),
              ("gzip", gzip.compress(content, mtime=0)), ("zlib", by_zlib(content)),
              ("deflate", by_zlib(content, wbits=-15)), ("deflate", by_zlib(content, wbits=-15, level=0)),
              ("deflate", by_zlib(content, wbits=-15, strategy=zlib.Z_FIXED))]
    return [*(Specimen(name, frame, content) for name, frame in frames), *openzl_specimens(content),
            *with_dictionary(content, content[:size // 3])]
