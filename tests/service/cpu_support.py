"""What the tests of the CPU engine share: a second set of libraries, handmade frames, and a client."""

import collections
import itertools
import os
import struct
import sys
import unittest
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import google_crc32c
from specimens import FORMAT_NUMBERS, by_arrow, by_zlib
from wire import (CPU, END, FINISHED, MIB, QUEUED, Client, Progress, Result, Status, Type, by_id, decode, load, params,
                  span)

_PREFIX = Path(sys.prefix, "libraries")
CURRENT_LIBRARIES = {"LD_LIBRARY_PATH": str(_PREFIX / "lib"), "PATH": f"{_PREFIX / 'bin'}:{os.environ['PATH']}"}
needs_current_libraries = unittest.skipUnless(_PREFIX.exists(), "`make check` installs them if it finds micromamba")

RAW, RLE, COMPRESSED = 0, 1, 2
SNAPPY_IDENTIFIER = b"\xff\x06\x00\x00sNaPpY"
INPUT, OUTPUT, STREAM, DICTIONARY = 1, 2, 1, 1


class Block(NamedTuple):
    kind: int
    size: int
    payload: bytes


def zstd_frame(window_log: int, *blocks: Block, size: int | None = None) -> bytes:
    header = struct.pack("<IBB", 0xFD2FB528, 0 if size is None else 0x80, window_log - 10 << 3)
    header += b"" if size is None else struct.pack("<I", size)
    return header + b"".join((block.size << 3 | block.kind << 1 | (number == len(blocks))).to_bytes(3, "little") +
                             block.payload for number, block in enumerate(blocks, 1))


def sequence_block(offset_value: int, match_code: int = 12, match_bits: int = 0) -> Block:
    """A dot, which comes from the library's buffer for literals, and one sequence with one symbol for each table."""
    bits = offset_value << match_bits
    payload = b"\x09.\x01\x54" + bytes([1, offset_value.bit_length() - 1, match_code])
    payload += bits.to_bytes((bits.bit_length() + 7) // 8, "little")
    return Block(COMPRESSED, len(payload), payload)


def match_block(distance: int) -> Block:
    """A dot, and 15 bytes from that far back."""
    return sequence_block(distance + 3)


def filler(window_log: int, count: int) -> list[Block]:
    """The largest blocks, each of another letter."""
    return [Block(RLE, 1 << min(window_log, 17), bytes([ord("a") + number % 26])) for number in range(count)]


def far_match_frame(window_log: int, count: int, distance: int) -> bytes:
    return zstd_frame(window_log, *filler(window_log, count), match_block(distance))


def skippable(size: int) -> bytes:
    return struct.pack("<II", 0x184D2A53, size) + b"\xff" * size


def bgzf_member(content: bytes) -> bytes:
    body = by_zlib(content, wbits=-15, level=1)
    header = b"\x1f\x8b\x08\x04" + bytes(6) + struct.pack("<H2sHH", 6, b"BC", 2, len(body) + 25)
    return header + body + struct.pack("<II", zlib.crc32(content), len(content))


def snappy_checksum(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def snappy_chunk(content: bytes) -> bytes:
    body = by_arrow("snappy", content)
    return struct.pack("<II", len(body) + 4 << 8, snappy_checksum(content)) + body


def cut(content: bytes, size: int) -> list[bytes]:
    return [content[at:at + size] for at in range(0, len(content), size)]


class Outcome(NamedTuple):
    """Of a whole stream."""

    status: int
    output: bytes
    frames: int
    boundary: tuple[int, int]
    good_input: int


class Session:
    """One connection with a region for input and one for output."""

    def __init__(self, client: Client, engine: int = CPU) -> None:
        self.client, self.engine = client, engine
        client.socket.settimeout(600)  # kernels may have to be built
        self.input, self.output = client.share(INPUT, 16 * MIB), client.share(OUTPUT, 32 * MIB)
        self.dictionary = b""

    def options(self, name: str, dictionary: bytes = b"", flags: int = 0) -> bytes:
        if dictionary and dictionary != self.dictionary:
            self.client.call(Type.UNLOAD, by_id(DICTIONARY))
            assert self.client.call(Type.LOAD, load(DICTIONARY, dictionary)).status == Status.OK
            self.dictionary = dictionary
        return params(FORMAT_NUMBERS.get(name, 0), self.engine, flags, DICTIONARY if dictionary else 0)

    def items(self, inputs: Sequence[bytes], room: int, options: bytes) -> list[tuple[Result, bytes]]:
        starts = [0, *itertools.accumulate(map(len, inputs))]
        self.input[:starts[-1]] = b"".join(inputs)
        results = self.client.call(Type.DECODE, decode([
            span(INPUT, starts[n], len(data)) + span(OUTPUT, n * room, room) + options
            for n, data in enumerate(inputs)])).results
        return [(result, self.output[n * room:n * room + result.size] if result.status == Status.OK else b"")
                for n, result in enumerate(results)]

    def stream(self, pieces: Iterable[bytes], room: int, options: bytes) -> Outcome:
        """In queued feeds. The pieces lie apart, so that no feed has more than one."""
        waiting, depth = collections.deque(pieces), 3
        self.client.call(Type.OPEN, by_id(STREAM) + options)
        replies: list[Progress] = []
        outputs, at, ends, consumed = [], 0, collections.deque([0]), 0
        for number in itertools.count():
            while len(ends) > 1 and ends[0] <= consumed:
                ends.popleft()
            piece = waiting.popleft() if waiting and len(ends) < 32 else b""
            self.input[at:at + len(piece)] = piece
            self.client.send(Type.FEED, by_id(STREAM, QUEUED | (0 if waiting else END)) + span(INPUT, at, len(piece)) +
                             span(OUTPUT, number % depth * room, room))
            if piece:
                at += len(piece) + 1
                ends.append(ends[-1] + len(piece))
            if number + 1 < depth:
                continue
            last, start = self.client.receive().progress, len(replies) % depth * room
            replies.append(last)
            outputs.append(self.output[start:start + last.produced])
            consumed += last.consumed
            if last.status != Status.OK or last.flags & FINISHED:
                break
        tag = self.client.send(Type.CLOSE, by_id(STREAM))
        while self.client.receive().tag != tag:
            pass
        return Outcome(last.status, b"".join(outputs), sum(reply.frames for reply in replies),
                       (last.boundary_input, last.boundary_output), last.good_input)
