"""Small valid frames of every format, from other people's encoders, for tests that need breadth and not depth."""

import functools
import gzip
import itertools
import struct
import sys
import tempfile
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow
from chunk_support import chunk_frames
from containers import in_every_container, zipped
from harness import SOURCE
from wire import compress, sample

sys.path.append(str(SOURCE / "tests/support"))

from openzl_graphs import random_case

FORMAT_NUMBERS = {name: number for number, name in enumerate(
    ("zstd", "openzl", "lz4", "lz4-block", "snappy", "snappy-framed", "gzip", "zlib", "deflate"), 1)}
FORMAT_NUMBERS |= {"blosc": 10, "lz4-sized": 11, "hdf5-lz4": 12, "hdf5-bitshuffle": 13}
FORMAT_NUMBERS |= {"snappy-java": 14, "hadoop-snappy": 15, "hadoop-lz4": 16, "lz4-java": 17, "mozlz4": 18, "zip": 19}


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


def openzl_specimens(count: int, size: int, checksums: bool | None = None) -> Iterator[Specimen]:
    """Random graphs over random columns, of up to this many bytes either way."""
    cases = (random_case(seed, checksums=checksums) for seed in itertools.count(size))
    fitting = (case for case in cases if 0 < len(case.plain) <= size >= len(case.frame))
    return (Specimen("openzl", case.frame, case.plain) for case in itertools.islice(fitting, count))


def with_dictionary(content: bytes, dictionary: bytes) -> Iterator[Specimen]:
    with tempfile.NamedTemporaryFile() as file:
        file.write(dictionary)
        file.flush()
        yield Specimen("zstd", compress(content, "-D", file.name), content, dictionary)
    yield Specimen("zlib", by_zlib(content, zdict=dictionary), content, dictionary)


@functools.cache
def specimens(size: int) -> list[Specimen]:
    """Each holds at most this many bytes, in one frame."""
    content = sample(size)
    frames = [("zstd", compress(content)), ("zstd", compress(content, "-19", "--no-check", "--no-content-size")),
              ("lz4", by_arrow("lz4", content)), ("lz4-block", by_arrow("lz4_raw", content)),
              ("snappy", by_arrow("snappy", content)), ("snappy-framed", snappy_framed(content)),
              ("gzip", gzip.compress(content, mtime=0)), ("zlib", by_zlib(content)),
              ("deflate", by_zlib(content, wbits=-15)), ("deflate", by_zlib(content, wbits=-15, level=0)),
              ("deflate", by_zlib(content, wbits=-15, strategy=zlib.Z_FIXED)), *in_every_container(content).items(),
              ("zip", zipped(content, zip64=True)), ("zip", zipped(content, method=0, descriptor=True)),
              *chunk_frames(content)]
    return [*(Specimen(name, frame, content) for name, frame in frames), *openzl_specimens(4, size),
            *with_dictionary(content, content[:size // 3])]
