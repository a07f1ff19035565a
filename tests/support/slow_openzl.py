"""The OpenZL chunks that take each kernel longest. Each function makes one that fills about `memory` bytes of a device.

A lone node shows what is serial, and as many as fit show what a whole dispatch can take. Constants make large streams
from small frames, and `dedup` lets many nodes read the same one.
"""

import ctypes
import subprocess
from collections.abc import Callable
from random import Random

from openzl_frames import CONTENT_CHECKSUMS, SERIAL, flatten, reference_columns, varint
from openzl_writer import Node, frame_of, numeric, packed, records
from slow_input import KIB, MIB, SlowInput

LONGEST_BITSTREAM = 1 << 19
MOST_PIVCO_BLOCKS = 2048
MOST_SOURCES = 65535
LARGEST_CHECKED_ZSTD = 128 * MIB
FLAGS_AT = 4


def joined(nodes: list[Node]) -> Node:
    return Node(40, b"", nodes)


def repeated(record: bytes, count: int) -> Node:
    """Serial, like all nodes here unless they say otherwise."""
    return Node(5, b"", [Node(45, varint(count), [records(len(record), record)])])


def as_numbers(width: int, node: Node) -> Node:
    return Node(10, bytes([width.bit_length() - 1]), [node])


def as_serial(numbers: Node) -> Node:
    return Node(9, b"", [numbers])


def shared(numbers: Node) -> Node:
    return Node(56, b"", [numbers], is_shared=True)


def slow(root: Node, unit: bytes, size: int) -> SlowInput:
    return SlowInput(frame_of(root, SERIAL, size), unit, size)


def decoded(node: Node, size: int) -> bytes:
    return flatten(reference_columns(frame_of(node, SERIAL, size)))


def as_many_as_fit(node: Node, unit: bytes, size: int, copies: int) -> SlowInput:
    copies = max(copies, 1)
    return slow(joined([node] * copies), unit, size * copies)


def checksummed(size: int) -> SlowInput:
    unit = b"letters"
    root = joined([repeated(unit, size // len(unit)), unit[:size % len(unit)]])
    hash_of = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    hash_of.argtypes, hash_of.restype = (ctypes.c_char_p, ctypes.c_size_t), ctypes.c_uint64
    frame = bytearray(frame_of(root, SERIAL, size))
    frame[FLAGS_AT] |= CONTENT_CHECKSUMS
    frame[-1:-1] = hash_of(unit * (size // len(unit) + 1), size).to_bytes(8, "little")[:4]
    return SlowInput(bytes(frame), unit, size)


def checksum(memory: int) -> SlowInput:
    return checksummed(memory // 17 * 16)


def bitstream(bits: int) -> bytes:
    return (Random(1).getrandbits(bits) | 1 << bits).to_bytes(bits // 8 + 1, "little")


def one_bit_symbols(codec: int, mode: int, table: Node, extra_bits: int, memory: int) -> SlowInput:
    node = Node(codec, bytes([mode]) + packed([LONGEST_BITSTREAM], 32),
                [table, bitstream(LONGEST_BITSTREAM + extra_bits)])
    return as_many_as_fit(node, decoded(node, LONGEST_BITSTREAM), LONGEST_BITSTREAM, memory // (600 * KIB))


def huffman(memory: int) -> SlowInput:
    return one_bit_symbols(50, 0, numeric(1, [12, 12]), 0, memory)


def fse(memory: int) -> SlowInput:
    return one_bit_symbols(49, 2, numeric(2, [2048, 2048]), 2 * 11, memory)


def wide_huffman(bits: int, counts: list[int], memory: int) -> SlowInput:
    """Every code has that many bits, and there is a bitstream for each count."""
    streams = b"".join(packed([count, count * bits // 8 + 1], 32) + bitstream(count * bits) for count in counts)
    header, size = bytes([len(counts) > 1]) + packed([sum(counts)], 32), 2 * sum(counts)
    node = Node(5, b"", [Node(51, header, [numeric(1, [1] * (1 << bits)), streams])])
    return as_many_as_fit(node, decoded(node, size), size, memory // (size + len(streams) + (3 << bits)))


def wide_huffman_of_most_symbols(memory: int) -> SlowInput:
    return wide_huffman(16, [LONGEST_BITSTREAM], memory)


def wide_huffman_of_uneven_bitstreams(memory: int) -> SlowInput:
    return wide_huffman(1, [262_142, 131_073, 131_072, 1], memory)


def pivco_leaves(counts: list[int]) -> list[tuple[int, int]]:
    """The depth and the bits of each, from left to right, for these numbers of symbols of each weight."""
    leaves = []
    for depth, weight in enumerate(range(13, 0, -1)):
        rest = counts[weight] % 4
        leaves += [(depth, 0)] * (1 if rest > 2 else rest)
        leaves += [(depth, bits) for bits in range(1, weight)
                   if (count := counts[weight - bits] % (2 << bits)) >> bits and count > 2]
    return leaves


def pivco_bits(random: Random, leaves: list[tuple[int, int]], depth: int, count: int) -> bytes:
    """Of the subtree whose leaves come next, which it removes."""
    if leaves[0][0] == depth:
        bits = count * leaves.pop(0)[1]
        return random.getrandbits(bits).to_bytes((bits + 7) // 8, "little")
    selectors = random.getrandbits(count)
    ones = selectors.bit_count()
    count_bits = 0 if leaves[:2] == [(depth + 1, 0)] * 2 else count.bit_length()
    own = (selectors | ones % (1 << count_bits) << count).to_bytes((count + count_bits + 7) // 8, "little")
    return own + pivco_bits(random, leaves, depth + 1, count - ones) + pivco_bits(random, leaves, depth + 1, ones)


def pivco(memory: int) -> SlowInput:
    """A tree of many nodes, and as many blocks as are allowed."""
    counts, block = [0, 60, *[30] * 6, 2, *[0] * 5], min(memory // MOST_PIVCO_BLOCKS // 4, 32 * KIB)
    weights = numeric(1, [weight for weight, count in enumerate(counts) for _ in range(count)])
    bits, size = pivco_bits(Random(1), pivco_leaves(counts), 0, block), block * MOST_PIVCO_BLOCKS
    node = Node(67, varint(size) + varint(block), [weights, bits * MOST_PIVCO_BLOCKS])
    return as_many_as_fit(node, decoded(Node(67, varint(block), [weights, bits]), block), size, memory // (3 * size))


def most_sources(memory: int) -> SlowInput:
    rounds, tags = max(memory // (48 * MOST_SOURCES), 1), Random(1).sample(range(MOST_SOURCES), MOST_SOURCES)
    inputs = [as_numbers(2, repeated(packed(tags, 16), rounds)), as_numbers(1, repeated(b"\1", rounds * MOST_SOURCES)),
              *(bytes([tag % 251]) * rounds for tag in range(MOST_SOURCES))]
    return slow(Node(42, b"", inputs), bytes(tag % 251 for tag in tags), rounds * MOST_SOURCES)


def empty_segments(memory: int) -> SlowInput:
    """So many lie between two bytes that each is searched for."""
    size = memory // 120
    inputs = [as_numbers(1, repeated(b"\0", 10 * size)), as_numbers(1, repeated(b"\1" + bytes(9), size))]
    return slow(Node(42, b"", [*inputs, repeated(b"x", size)]), b"x", size)


def sums_of_one_stream(memory: int) -> SlowInput:
    """Each node only checks that its strings are all empty."""
    lengths = shared(as_numbers(4, repeated(bytes(4), memory // 16)))
    empty = Node(11, b"", [Node(12, b"", [b"", lengths])])
    return slow(joined([repeated(b"x", memory // 64), *[empty] * 200]), b"x", memory // 64)


def masks_of_one_stream(memory: int) -> SlowInput:
    """Only the last value is in any of the 64 sorted runs."""
    count = memory // 40
    masks = shared(as_numbers(8, joined([repeated(bytes(8), count - 1), repeated(b"\xff", 8)])))
    values = shared(as_numbers(4, repeated(b"x", 4 * count)))
    merged = as_serial(Node(43, varint(1) * 64, [masks, values]))
    return slow(joined([repeated(b"x", memory // 64), *[merged] * 8]), b"x", memory // 64 + 8 * 64 * 4)


def fields_of_one_stream(memory: int) -> SlowInput:
    count = memory // 9
    bits = shared(as_numbers(1, repeated(b"\1", count)))
    return slow(as_serial(Node(63, bytes([8] + [1] * 64), [bits] * 64)), b"\xff", 8 * count)


def shortest_sparse_runs(memory: int) -> SlowInput:
    count = memory // 7
    inputs = [as_numbers(1, repeated(b"\0", count)), as_numbers(1, repeated(b"x", count))]
    return slow(as_serial(Node(66, b"", inputs)), b"x", count)


def widest_transposition(memory: int) -> SlowInput:
    width = int((memory // 2) ** 0.5) | 1
    planes = Node(45, varint(width), [records(width, b"x" * width)])
    return slow(Node(5, b"", [Node(2, b"", [planes])]), b"x", width * width)


def scattered_tokens(memory: int) -> SlowInput:
    random, alphabet, period = Random(1), memory // 8, min(memory // 64, 4 * MIB)
    indices = b"".join(random.randrange(alphabet).to_bytes(4, "little") for _ in range(period))
    rounds = memory // 6 // period
    inputs = [as_numbers(1, repeated(b"x", alphabet)), as_numbers(4, repeated(indices, rounds))]
    return slow(as_serial(Node(37, b"", inputs)), b"x", rounds * period)


def longest_numbers(memory: int) -> SlowInput:
    count, number = memory // 40, -1 << 63
    numbers = as_numbers(8, repeated(number.to_bytes(8, "little", signed=True), count))
    return slow(Node(11, b"", [Node(60, b"", [numbers])]), b"%d" % number, 20 * count)


def matches(period: int, length: int, count: int) -> SlowInput:
    """Each copies from one period back."""
    unit, size = Random(1).randbytes(period), period + length * count
    fields = [as_numbers(4, repeated(packed([period], 32), count)),
              as_numbers(4, joined([packed([period], 32), repeated(bytes(4), count - 1)])),
              as_numbers(4, repeated(packed([length], 32), count))]
    return slow(Node(19, varint(size), [unit, *fields]), unit, size)


def each_span_copies_the_last(memory: int) -> SlowInput:
    return matches(64 * KIB, memory // 11, 2)


def one_byte_repeated(memory: int) -> SlowInput:
    return matches(1, memory // 11, 2)


def shortest_matches(memory: int) -> SlowInput:
    return matches(1, 1, memory // 48)


def as_records(width: int, node: Node) -> Node:
    return Node(6, varint(width), [node])


def each_span_of_elements_copies_the_last(memory: int) -> SlowInput:
    """One token brings a span of literals, an offset and a match, with lengths that go on in the side buffers."""
    width, period, count = 2, 32 * KIB, memory // 7
    unit, token = Random(1).randbytes(width * period), 3 | 15 << 2 | 15 << 6
    inputs = [records(width, unit), records(2, packed([token], 16)),
              *(numeric(4, [value]) for value in (period, period - 15, count - period - 15 - 2))]
    return slow(Node(5, b"", [Node(24, varint(count), inputs)]), unit, width * count)


def shortest_matches_of_elements(memory: int) -> SlowInput:
    """After one literal, each token repeats one element."""
    unit, count = b"thaw", memory // 60
    tokens = as_records(2, joined([packed([1 << 2], 16), repeated(bytes(2), count - 2)]))
    inputs = [records(len(unit), unit), tokens, *[numeric(4, [])] * 3]
    return slow(Node(5, b"", [Node(24, varint(count), inputs)]), unit, len(unit) * count)


def zstd_node(content: bytes, *options: str) -> Node:
    frame = subprocess.run(["zstd", "-q", f"--stream-size={len(content)}", *options], input=content,
                           stdout=subprocess.PIPE, check=True).stdout
    return Node(22, b"", [varint(1) + frame[4:]])


def zstd_checksums(memory: int) -> SlowInput:
    size = min(memory // 8, LARGEST_CHECKED_ZSTD)
    return as_many_as_fit(zstd_node(b"x" * size, "--check"), b"x", size, memory // (7 * size))


def zstd_short_matches(memory: int) -> SlowInput:
    random, size = Random(1), min(memory // 8, 2 * MIB)
    content = b"".join(random.choices([random.randbytes(3) for _ in range(64)], k=size // 3))
    node = zstd_node(content, "--no-check", "--zstd=mml=3,strat=7")
    return as_many_as_fit(node, content, len(content), memory // (10 * size))


def lz4_short_matches(memory: int) -> SlowInput:
    count = memory // 48
    block, size = b"\x10x\1\0" + b"\0\1\0" * count + b"\xc0" + b"x" * 12, 17 + 4 * count
    return slow(Node(62, varint(size), [block]), b"x", size)


MAKERS: tuple[Callable[[int], SlowInput], ...] = (
    checksum, huffman, fse, wide_huffman_of_most_symbols, wide_huffman_of_uneven_bitstreams, pivco, most_sources,
    empty_segments, sums_of_one_stream, masks_of_one_stream, fields_of_one_stream, shortest_sparse_runs,
    widest_transposition, scattered_tokens, longest_numbers, each_span_copies_the_last, one_byte_repeated,
    shortest_matches, each_span_of_elements_copies_the_last, shortest_matches_of_elements, zstd_checksums,
    zstd_short_matches, lz4_short_matches)
