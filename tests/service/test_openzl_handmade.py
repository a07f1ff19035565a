#!/usr/bin/env python3
"""Valid OpenZL frames that no encoder writes: other widths, tables and extremes. The reference decodes them."""

import itertools
import unittest
from collections.abc import Iterable, Iterator
from random import Random

from openzl_support import FIRST_SEED, OpenZLTest

# isort: split
from openzl_frames import NUMERIC, SERIAL, STRING, STRUCT, join, reference_columns, varint
from openzl_graphs import Case, cut
from openzl_writer import Node, frame_of, numeric, packed, records, strings
from wire import Status

WIDTHS = (1, 2, 4, 8)


def random_numeric(random: Random, width: int, count: int, bits: int = 64) -> Node:
    return numeric(width, (random.getrandbits(min(8 * width, bits)) for _ in range(count)))


def first_valid(frames: Iterable[bytes]) -> bytes:
    """Random bits are a valid bitstream for some count of symbols. The reference says which."""
    for frame in frames:
        try:
            reference_columns(frame)
        except RuntimeError:
            continue
        return frame
    raise AssertionError("the reference refuses them all")


def old_transposes(random: Random) -> Iterator[bytes]:
    for count in (0, 1, 5, 1000):
        for codec, width in ((30, 2), (31, 4), (32, 8), (4, 1), (4, 300)):
            yield frame_of(Node(codec, b"", [random.randbytes(count) for _ in range(width)]), STRUCT, width * count)
        for width in (1, 3, 700):
            yield frame_of(Node(2, b"", [records(width, random.randbytes(width * count))]), STRUCT, width * count)


def byte_matches(random: Random) -> Iterator[bytes]:
    for widths in itertools.product(WIDTHS, repeat=3):
        sequences, size = [], 0
        for _ in range(random.choice([0, 1, 300, 1500])):
            literals = random.choice([0, 0, 1, 9, 255]) if size else 1
            offset = random.choice([1, min(size + literals, 255), random.randint(1, size + literals)])
            sequences.append((1 + (offset - 1) % (256 ** widths[0] - 1), literals, random.choice([0, 0, 1, 2, 5, 255])))
            size += sum(sequences[-1][1:])
        left = random.choice([0, 3])
        fields = [numeric(width, (sequence[i] for sequence in sequences)) for i, width in enumerate(widths)]
        literals = random.randbytes(sum(sequence[1] for sequence in sequences) + left)
        yield frame_of(Node(19, varint(size + left), [literals, *fields]), SERIAL, size + left)
    yield frame_of(Node(19, varint(600_003), [b"abc", *(numeric(4, [n]) for n in (3, 3, 600_000))]), SERIAL, 600_003)


def record_matches(random: Random) -> Iterator[bytes]:
    for width, token_count, new_offsets in itertools.product((1, 2, 4, 8, 16, 64), (0, 1, 2500), (0.002, 0.5)):
        tokens, offsets, extras, literal_count, count = [], [], ([], []), 0, 0
        for _ in range(token_count):
            lengths = [random.choice([0, 1, 14, 15]) if tokens else 15, random.choice([0, 1, 14, 15])]
            tokens.append((3 if random.random() < new_offsets else random.randrange(3)) | lengths[0] << 2 |
                          lengths[1] << 6 | random.getrandbits(6) << 10)
            for i in (i for i in (0, 1) if lengths[i] == 15):
                extras[i].append(random.choice([0, 1, 40]))
                lengths[i] += extras[i][-1]
            offsets += [random.randint(1, count + lengths[0])] * (tokens[-1] & 3 == 3)
            literal_count, count = literal_count + lengths[0], count + sum(lengths) + {1: 4, 2: 2}.get(width, 1)
        inputs = [records(width, random.randbytes(width * (literal_count + 2))), records(2, packed(tokens, 16)),
                  *(numeric(4, values) for values in (offsets, *extras))]
        yield frame_of(Node(24, varint(count + 2), inputs), STRUCT, width * (count + 2))


def entropy_tables(random: Random) -> Iterator[bytes]:
    def bitstreams() -> Iterator[tuple[int, bytes]]:
        for bits in (random.randbytes(40) + bytes([1 << attempt % 8]) for attempt in range(300)):
            yield from ((count, bits) for count in range(2, 400))

    for weights in ([1, 1, *range(2, 13)], [1] * 256, [0] * 254 + [1, 1], [1] * 128 + [8, 9, 10, 11, 12]):
        yield first_valid(frame_of(Node(50, b"\0" + packed([count], 16), [numeric(1, weights), bits]), SERIAL, count)
                          for count, bits in bitstreams())
    for log, states in itertools.product((5, 11, 12), (2, 4)):
        rare = random.randint(0, 20)
        counts = [0xFFFF] * rare + [0] + [1 + size for size in cut(random, (1 << log) - rare - 9, 9)]
        counts.append((1 << log) - rare - sum(counts[rare:]))
        yield first_valid(frame_of(Node(49, bytes([states]) + packed([count], 64), [numeric(2, counts), bits]), SERIAL,
                                   count) for count, bits in bitstreams())
    for weights, block_bits in (([1, 1], 1), ([0, 1, 1, 1, 1], 2), ([1] * 256, 8)):
        for block in (3, 8, 1000, 70_000):
            sizes = [min(block, 5000 - start) for start in range(0, 5000, block)]
            bits = b"".join(packed((random.getrandbits(block_bits) for _ in range(size)), block_bits) for size in sizes)
            yield frame_of(Node(67, varint(5000) + varint(block), [numeric(1, weights), bits]), SERIAL, 5000)


def numbers_of_any_width(random: Random) -> Iterator[bytes]:
    count = 700
    for narrow, wide in itertools.combinations_with_replacement(WIDTHS, 2):
        values = [random.choice([7, 7, random.getrandbits(8 * narrow)]) for _ in range(count)]
        marked = Node(18, varint(7), [numeric(narrow, values), random_numeric(random, wide, values.count(7))])
        ranged = Node(35, bytes([wide]) + random.randbytes(wide * random.randrange(2)), [numeric(narrow, values)])
        for node in (marked, ranged):
            yield frame_of(node, NUMERIC, count * wide)
    for width, index_width in itertools.product(WIDTHS, repeat=2):
        indices = random_numeric(random, index_width, count, 5)
        yield frame_of(Node(37, b"", [random_numeric(random, width, 32), indices]), NUMERIC, count * width)
        yield frame_of(Node(36, b"", [records(3 * width, random.randbytes(96 * width)), indices]), STRUCT,
                       3 * count * width)
    for width, run_width, closing in itertools.product(WIDTHS, (1, 2, 4), (0, 1)):
        runs = [random.choice([0, 0, 1, 255]) for _ in range(100 + closing)]
        inputs = [numeric(run_width, runs), random_numeric(random, width, 100)]
        yield frame_of(Node(66, random.randbytes(random.randint(0, width)), inputs), NUMERIC, (sum(runs) + 100) * width)
    for width, split in itertools.product(WIDTHS, (0, 3, 8)):
        muxed = random.randbytes(count)
        long = sum((~byte & (1 << split) - 1 == 0) + (~byte & 255 >> split << split == 0) for byte in muxed)
        yield frame_of(Node(65, bytes([split | 0xF0]), [muxed, random_numeric(random, width, long)]), NUMERIC,
                       count * width, count * width)
    for bits in (1, 31, 33, 57, 63, 64):
        yield frame_of(Node(28, bytes([0xC0 | bits - 1]), [random.randbytes(9 * bits)]), NUMERIC, 72 * 8)
        yield frame_of(Node(34, bytes([bits]), [random_numeric(random, 8, 72, bits)]), SERIAL, 9 * bits)


def strings_of_any_length(random: Random) -> Iterator[bytes]:
    for width in WIDTHS:
        texts = [random.randbytes(random.choice([0, 0, 1, 255])) for _ in range(300)]
        yield frame_of(strings(texts, width), STRING, sum(map(len, texts)), strings=300)
        sources = [[text for i, text in enumerate(texts) if i % 3 == tag] for tag in range(3)]
        inputs = [numeric(2, (i % 3 for i in range(300))), numeric(width, map(len, texts)), *map(b"".join, sources)]
        yield frame_of(Node(42, b"", [*inputs, b""]), SERIAL, sum(map(len, texts)))
    for shared in (range(1500), [0] + [1] * 5000):  # each string hangs on all those before it
        node = Node(46, b"", [strings([random.randbytes(1) for _ in shared]), numeric(4, shared)])
        yield frame_of(node, STRING, sum(shared) + len(shared), strings=len(shared))
    values = [sign * (10 ** digits + step) for sign in (1, -1) for digits in range(19) for step in (-1, 0)]
    values += [-1 << 63, (1 << 63) - 1]
    yield frame_of(Node(60, b"", [numeric(8, (value % (1 << 64) for value in values))]), STRING,
                   len("".join(map(str, values))), strings=len(values))


def odd_graphs(random: Random) -> Iterator[bytes]:
    yield frame_of(Node(40, b"", []), SERIAL, 0)
    yield frame_of(Node(47, varint(12), []), STRUCT, 0)
    yield frame_of(Node(48, varint(4), []), NUMERIC, 0)
    pieces = [random.randbytes(random.randrange(4)) for _ in range(2000)]
    yield frame_of(Node(40, b"", pieces), SERIAL, sum(map(len, pieces)), comment=random.randbytes(10_000))
    yield frame_of(Node(45, varint(3), [records(5000, random.randbytes(5000))]), STRUCT, 15_000)
    yield frame_of(Node(44, b"\x85\x80\x80\x00", [b"x"]), SERIAL, 5)
    node = random_numeric(random, 8, 500)
    for _ in range(25):
        node = Node(3, b"", [Node(1, random.randbytes(8), [node])])
    yield frame_of(node, NUMERIC, 525 * 8)


def largest_graphs(random: Random) -> Iterator[bytes]:
    """At the format's limits on nodes, sources and outputs, and with very many chunks."""
    yield frame_of(Node(40, b"", [Node(44, b"\3", [random.randbytes(1)]) for _ in range(19_997)]), SERIAL, 3 * 19_997)
    tags = random.sample(range(65_535), 65_535)
    yield frame_of(Node(42, b"", [numeric(2, tags), numeric(1, [1] * len(tags)), *(random.randbytes(1) for _ in tags)]),
                   SERIAL, len(tags))
    yield frame_of(Node(56, b"", [numeric(2, [7, 8])]), NUMERIC, *[4] * 2048)
    yield join([frame_of(Node(44, b"\2", [random.randbytes(1)]), SERIAL, 2) for _ in range(100)] * 300)


class Handmade(OpenZLTest):
    families = (old_transposes, byte_matches, record_matches, entropy_tables, numbers_of_any_width,
                strings_of_any_length, odd_graphs, largest_graphs)

    def test_each_family(self) -> None:
        for family in self.families:
            with self.subTest(family.__name__):
                self.check([Case(f"{family.__name__} {index}", frame, reference_columns(frame))
                            for index, frame in enumerate(family(Random(FIRST_SEED)))])


class Chased(Handmade):
    """Matches take the path of large outputs, where records of 2, 4 and 8 bytes go by elements."""

    daemon_arguments = ("--set=execution=chase",)
    families = (byte_matches, record_matches)

    def test_an_offset_may_reach_the_first_record_and_no_further(self) -> None:
        def frame(width: int, offset: int) -> bytes:
            token, count = 3 | 5 << 2 | 9 << 6, 5 + 9 + {1: 4, 2: 2}.get(width, 1)
            inputs = [records(width, bytes(range(5 * width))), records(2, packed([token], 16)), numeric(4, [offset]),
                      numeric(4, []), numeric(4, [])]
            return frame_of(Node(24, varint(count), inputs), STRUCT, width * count)

        for width in WIDTHS:
            self.check([Case(f"width {width}", frame(width, 5), reference_columns(frame(width, 5)))])
            items = self.decode_together([frame(width, offset) for offset in (0, 6, 1 << 30, (1 << 32) - 1)], [200] * 4)
            self.assertEqual({item.result.status for item in items}, {Status.OFFSET})


if __name__ == "__main__":
    unittest.main()
