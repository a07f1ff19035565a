"""Writers of the thin containers around Snappy, LZ4 and Deflate."""

import ctypes
import io
import struct
import zipfile
from collections.abc import Iterable

import pyarrow

SNAPPY_JAVA_HEADER = b"\x82SNAPPY\0" + struct.pack(">II", 1, 1)
LZ4_JAVA_END = b"LZ4Block\x16" + bytes(12)
LEGACY_LZ4_MAGIC = struct.pack("<I", 0x184C2102)


def block_of(codec: str, content: bytes) -> bytes:
    return pyarrow.compress(content, "lz4_raw" if codec == "lz4" else codec, asbytes=True)


def with_length(block: bytes, order: str = ">") -> bytes:
    return struct.pack(order + "I", len(block)) + block


def snappy_java(pieces: Iterable[bytes]) -> bytes:
    return SNAPPY_JAVA_HEADER + b"".join(with_length(block_of("snappy", piece)) for piece in pieces)


def hadoop_frame(codec: str, *pieces: bytes) -> bytes:
    return struct.pack(">I", sum(map(len, pieces))) + b"".join(with_length(block_of(codec, piece)) for piece in pieces)


def hadoop(codec: str, pieces: Iterable[bytes]) -> bytes:
    return b"".join(hadoop_frame(codec, piece) for piece in pieces)


def lz4_java_block(content: bytes) -> bytes:
    """Stored, if that is no longer."""
    xxh32 = ctypes.CDLL("libxxhash.so.0").XXH32
    checksum = xxh32(content, ctypes.c_size_t(len(content)), ctypes.c_uint32(0x9747B28C)) & 0x0FFFFFFF
    body = min(content, block_of("lz4", content), key=len)
    method = (0x10 if body is content else 0x20) | max((len(content) - 1).bit_length() - 10, 0)
    return b"LZ4Block" + struct.pack("<BIII", method, len(body), len(content), checksum) + body


def lz4_java(pieces: Iterable[bytes]) -> bytes:
    return b"".join(map(lz4_java_block, pieces)) + LZ4_JAVA_END


def mozlz4(content: bytes) -> bytes:
    return b"mozLz40\0" + struct.pack("<I", len(content)) + block_of("lz4", content)


def legacy_lz4(pieces: Iterable[bytes]) -> bytes:
    return LEGACY_LZ4_MAGIC + b"".join(with_length(block_of("lz4", piece), "<") for piece in pieces)


class Pipe(io.BytesIO):
    def seek(self, *arguments: object) -> int:
        raise OSError


def zipped(*contents: bytes, method: int = zipfile.ZIP_DEFLATED, descriptor: bool = False, zip64: bool = False,
           comment: bytes = b"") -> bytes:
    output = Pipe() if descriptor else io.BytesIO()
    with zipfile.ZipFile(output, "w", method) as archive:
        archive.comment = comment
        for number, content in enumerate(contents):
            with archive.open(str(number), "w", force_zip64=zip64) as member:
                member.write(content)
    return output.getvalue()


def in_every_container(content: bytes) -> dict[str, bytes]:
    """One frame each, of two blocks where there can be several."""
    halves = content[:len(content) // 2], content[len(content) // 2:]
    return {"snappy-java": snappy_java(halves), "hadoop-snappy": hadoop_frame("snappy", *halves),
            "hadoop-lz4": hadoop_frame("lz4", *halves), "lz4-java": lz4_java(halves), "mozlz4": mozlz4(content)}
