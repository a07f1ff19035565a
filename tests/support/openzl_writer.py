"""Writes OpenZL frames from a tree of decoder nodes, valid or not."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from openzl_frames import MAGIC, STRING, varint

FIXED_INPUTS = {4: 0, 40: 0, 41: 0, 47: 0, 48: 0, 63: 0, 42: 2, 54: 1}  # of the codecs that take more


class Node(NamedTuple):
    codec: int
    header: bytes
    inputs: list["Node | bytes"]  # bytes are a stored stream
    is_custom: bool = False
    dictionary: int | None = None
    distance: int | None = None  # of its output, in place of the right one
    is_shared: bool = False  # it is one node, with an output for each place that names it


def packed(values: Iterable[int], bits: int) -> bytes:
    values = list(values)
    return sum(value << i * bits for i, value in enumerate(values)).to_bytes((len(values) * bits + 7) // 8, "little")


def flagged(values: list[int], bias: int) -> bytes:
    return packed((value >= bias for value in values), 1) + b"".join(varint(v - bias) for v in values if v >= bias)


def chunk_of(root: Node, output_count: int, version: int, has_bundle: bool) -> bytes:
    nodes, distances, stored, shared, cursor = [], [], {}, {}, 0

    def place(node: Node) -> tuple[int, int]:
        """Gives the node's number, and the cursor after it."""
        nonlocal cursor
        if id(node) in shared:
            return shared[id(node)]
        sources = [place(source) if isinstance(source, Node) else source for source in node.inputs]
        for number, source in enumerate(reversed(sources), cursor):
            if isinstance(source, bytes):
                stored[number] = source
            else:
                producer, after = source
                wrong = nodes[producer].distance
                distances[producer].append(number - after if wrong is None else wrong)
        cursor += len(sources)
        nodes.append(node)
        distances.append([])
        if node.is_shared:
            shared[id(node)] = len(nodes) - 1, cursor
        return len(nodes) - 1, cursor

    place(root)
    distances[-1] += reversed(range(output_count))
    streams = [stored[number] for number in sorted(stored)]
    named = [node.dictionary for node in nodes if node.dictionary is not None]
    dictionaries = packed((node.dictionary is not None for node in nodes), 1) + bytes([8, *named]) * bool(named)
    return b"".join([
        varint(len(nodes) + 1), varint(len(streams)), packed((node.is_custom for node in nodes), 1),
        packed((node.codec for node in nodes if not node.is_custom), 7 if version >= 24 else 6),
        *(varint(node.codec) for node in nodes if node.is_custom), flagged([len(node.header) for node in nodes], 1),
        flagged([len(node.inputs) - FIXED_INPUTS.get(node.codec, len(node.inputs)) for node in nodes], 1),
        flagged([len(outputs) for outputs in distances], 2), dictionaries * has_bundle,
        packed(chain(*distances), (cursor + output_count - 1).bit_length()),
        *(varint(len(stream)) for stream in streams), *(node.header for node in nodes), *streams])


def frame_of(root: Node, kind: int, *sizes: int, strings: int = 0, version: int = 27, comment: bytes = b"",
             bundle: bytes = b"") -> bytes:
    """Without checksums, and with outputs of one type."""
    count = len(sizes)
    types = (bytes([count | kind * 0x50]) + packed([kind] * (count - 2), 2) if count < 15 else
             (count - 15 << 4 | 15).to_bytes(2, "little") + packed([kind] * count, 2))
    return b"".join([
        (MAGIC + version).to_bytes(4, "little"), bytes([4 * bool(comment) | 8 * bool(bundle)]),
        (bytes([len(bundle)]) + bundle) * bool(bundle), types,
        *(varint(size + 1) for size in sizes), varint(strings) * (kind == STRING),
        (varint(len(comment)) + comment) * bool(comment), chunk_of(root, count, version, bool(bundle)), b"\0"])


def numeric(width: int, values: Iterable[int]) -> Node:
    return Node(10, bytes([width.bit_length() - 1]), [b"".join(value.to_bytes(width, "little") for value in values)])


def records(width: int, data: bytes) -> Node:
    return Node(6, varint(width), [data])


def strings(texts: list[bytes], width: int = 4) -> Node:
    return Node(12, b"", [b"".join(texts), numeric(width, map(len, texts))])
