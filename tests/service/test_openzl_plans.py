#!/usr/bin/env python3
"""OpenZL frames that are refused, each by name and on its own; dictionary bundles; and what plans launch and share."""

import json
import struct
import unittest

from openzl_support import OpenZLTest

# isort: split
from cli_support import compress, sample
from openzl_frames import NUMERIC, SERIAL, STRING, join, reference_columns, varint
from openzl_writer import Node, frame_of, numeric, packed, records, strings
from wire import MIB, Status

TEXT = sample(3000)
GOOD = frame_of(Node(9, b"", [Node(3, b"", [numeric(1, [0, 2, 4, 6])])]), SERIAL, 4)
BUNDLE_ID = b"\x78\x56\x34\x12" + bytes(range(28))
SHORT_ID = 0x12345678


def constant(count: int, byte: bytes = b"\0") -> Node:
    return Node(44, varint(count), [byte])


def as_numbers(node: Node | bytes) -> Node:
    return Node(10, b"\0", [node])


def zigzags(depth: int) -> bytes:
    node = numeric(1, [0, 0])
    for _ in range(depth):
        node = Node(3, b"", [node])
    return frame_of(node, NUMERIC, 2)


def pausing(pauses: int, last: int = 0) -> bytes:
    """Each sparse_num takes its run lengths, which give its size, from the one before."""
    node = as_numbers(constant(4))
    for step in range(pauses):
        node = Node(66, b"", [node, numeric(1, [0, 0, 0, last * (step == pauses - 1)])])
    return frame_of(node, NUMERIC, 4)


def through_an_alphabet(size: int) -> bytes:
    """One byte of output, picked from so much scratch."""
    return frame_of(Node(37, b"", [as_numbers(constant(size, b"x")), numeric(1, [0])]), NUMERIC, 1)


def one_bit_symbols(count: int) -> bytes:
    bitstream = bytes(count // 8) + bytes([1 << count % 8])
    return frame_of(Node(50, b"\0" + packed([count], 32), [numeric(1, [1, 1]), bitstream]), SERIAL, count)


def one_bit_blocks(count: int) -> bytes:
    return frame_of(Node(67, varint(count) + varint(1), [numeric(1, [1, 1]), bytes(count)]), SERIAL, count)


def bundle(*dictionaries: bytes, name: bytes = BUNDLE_ID, fat: bool = True) -> bytes:
    ids = [bytes([255 - index]) * 32 for index in range(len(dictionaries))]
    entries = [struct.pack("<I32sIBIII", 0x4944CCDA, own, 22, 0, 8 + len(content), 1, 3) + content
               for own, content in zip(ids, dictionaries, strict=True)]
    return struct.pack("<I32sBI", 0x4942CCDA, name, fat, len(ids)) + b"".join(ids + entries * fat)


class PlanTest(OpenZLTest):
    def assert_verdicts(self, cases: dict[str, tuple[bytes, int, int]], dictionary: bytes = b"") -> None:
        """Each case is a frame, its status and its detail. They go in one request, with a good frame after each."""
        frames = [frame for case in cases.values() for frame in (case[0], GOOD)]
        items = self.decode_together(frames, [MIB, 4] * len(cases), dictionary=dictionary)
        self.assertEqual({name: (Status(item.result.status), item.result.detail)
                          for name, item in zip(cases, items[::2], strict=True)},
                         {name: case[1:] for name, case in cases.items()})
        self.assertEqual({(item.result.status, item.content) for item in items[1::2]}, {(Status.OK, b"\0\1\2\3")})


class Refusals(PlanTest):
    maxDiff = None

    def test_versions_and_codecs(self) -> None:
        def alone(codec: int, version: int = 27) -> bytes:
            return frame_of(Node(codec, b"\1", [b"x"]), SERIAL, 1, version=version)
        self.assert_verdicts({
            "version 20": (alone(44, 20), Status.VERSION, 20), "version 21": (alone(44, 21), Status.OK, 0),
            "version 28": (alone(44, 28), Status.VERSION, 28),
            "custom": (frame_of(Node(1000, b"", [b"x"], is_custom=True), SERIAL, 1), Status.CUSTOM_CODEC, 0),
            **{f"codec {codec} in version {version}": (alone(codec, version), Status.UNKNOWN_CODEC, codec)
               for codec, version in ((0, 27), (39, 27), (68, 27), (127, 27), (15, 21), (20, 27), (23, 21), (62, 22),
                                      (19, 23), (66, 25), (67, 26))}})

    def test_streams_that_do_not_connect(self) -> None:
        def astray(distance: int) -> bytes:
            return frame_of(Node(40, b"", [constant(2)._replace(distance=distance), constant(2)]), SERIAL, 4)
        self.assertEqual(reference_columns(astray(2))[0].content, bytes(4))
        self.assert_verdicts({
            "the right distance": (astray(2), Status.OK, 0),
            "two nodes write one stream": (astray(1), Status.GRAPH, 44),
            "a node writes its consumer's output, which closes a cycle": (astray(3), Status.GRAPH, 40),
            "past the last stream": (astray(7), Status.GRAPH, 44),
            "a stream that nothing reads": (frame_of(Node(44, b"\1", [b"x", b"y"]), SERIAL, 1), Status.GRAPH, 0),
            "an input too few": (frame_of(Node(29, b"", [b"x"]), SERIAL, 1), Status.GRAPH, 29),
            "an output too many": (frame_of(constant(1), SERIAL, 1, 1), Status.GRAPH, 44)})

    def test_shapes(self) -> None:
        self.assert_verdicts({
            "type": (frame_of(Node(3, b"", [b"ab"]), NUMERIC, 2), Status.SHAPE, 3),
            "width": (frame_of(Node(8, b"", [records(3, b"abc")]), NUMERIC, 3), Status.SHAPE, 8),
            "half a number": (frame_of(Node(10, b"\1", [b"abc"]), NUMERIC, 3), Status.SHAPE, 10),
            "counts": (frame_of(Node(33, b"\1", [records(1, b"abc"), b"ab"]), NUMERIC, 6), Status.SHAPE, 33),
            "joined widths": (frame_of(Node(48, b"", [numeric(1, [1]), numeric(2, [1])]), NUMERIC, 3),
                              Status.SHAPE, 48),
            "the output's type": (frame_of(constant(4), NUMERIC, 4), Status.SHAPE, 0),
            "the output's size": (frame_of(constant(4), SERIAL, 5), Status.CONTENT_SIZE, 0),
            "the count of strings": (frame_of(strings([b"a", b"b"]), STRING, 2, strings=3), Status.CONTENT_SIZE, 0),
            "a codec's header": (frame_of(Node(10, b"\4", [bytes(16)]), NUMERIC, 16), Status.CODEC_HEADER, 10)})

    def test_sizes_that_overflow(self) -> None:
        self.assert_verdicts({
            "a product": (frame_of(Node(45, varint(1 << 61), [records(8, bytes(8))]), SERIAL, 1),
                          Status.SIZE_OVERFLOW, 45),
            "a count": (frame_of(constant((1 << 64) - 1), SERIAL, 1), Status.SIZE_OVERFLOW, 44),
            "the outputs' sum": (frame_of(constant(1), SERIAL, 1 << 63, 1 << 63), Status.SIZE_OVERFLOW, 0),
            "the strings' lengths": (frame_of(strings([b"a"]), STRING, 1, strings=1 << 62), Status.SIZE_OVERFLOW, 0)})

    def test_each_limit_from_both_sides(self) -> None:
        self.assert_verdicts({
            "scratch within": (through_an_alphabet(4 * MIB - 1000), Status.OK, 0),
            "scratch past": (through_an_alphabet(4 * MIB + 1000), Status.SCRATCH, 44),
            "a terabyte of scratch": (through_an_alphabet(1 << 40), Status.SCRATCH, 44),
            "depth within": (zigzags(128), Status.OK, 0), "depth past": (zigzags(129), Status.TOO_DEEP, 3),
            "pauses within": (pausing(32), Status.OK, 0), "pauses past": (pausing(33), Status.TOO_DEEP, 0),
            "symbols within": (one_bit_symbols(1 << 19), Status.OK, 0),
            "symbols past": (one_bit_symbols((1 << 19) + 1), Status.LONG_BITSTREAM, 50),
            "blocks within": (one_bit_blocks(2048), Status.OK, 0),
            "blocks past": (one_bit_blocks(2049), Status.LONG_BITSTREAM, 67)})

    def test_thaw_names_the_cause_and_goes_on(self) -> None:
        self.write("old.zl", frame_of(constant(1), SERIAL, 1, version=20))
        self.write("custom.zl", frame_of(Node(7, b"", [b"x"], is_custom=True), SERIAL, 1))
        self.write("good.zl", GOOD)
        self.assert_fails(self.thaw("old.zl", "custom.zl", "good.zl"), r"old.zl: unsupported format version.*\b20\b",
                          "custom.zl: the frame uses a custom codec")
        self.assertEqual((self.listing(), self.read("good")), (["custom.zl", "good", "good.zl", "old.zl"], b"\0\1\2\3"))

    def test_there_is_no_cpu_engine(self) -> None:
        self.assert_fails(self.thaw("--engine", "cpu", input=GOOD), "the cpu engine is not available")
        self.assertEqual(self.assert_quiet(self.thaw("--engine", "auto", input=GOOD)), b"\0\1\2\3")


class Bundles(PlanTest):
    def embedded(self, dictionary: bytes, index: int) -> Node:
        path = self.write("dictionary", dictionary)
        frame = compress(dictionary[100:], "-D", str(path), f"--stream-size={len(dictionary) - 100}")
        self.assertLess(len(frame), 100)
        return Node(22, b"", [b"\1" + frame[4:]], dictionary=index)

    def test_each_node_gets_the_dictionary_that_it_names(self) -> None:
        other = sample(2000, 2)
        root = Node(40, b"", [self.embedded(other, 1), b"-", self.embedded(TEXT, 0)])
        plain = other[100:] + b"-" + TEXT[100:]
        for name in (BUNDLE_ID, b"\7\7"):
            (item,) = self.decode_together([frame_of(root, SERIAL, len(plain), bundle=name)], [len(plain)],
                                           dictionary=bundle(TEXT, other, name=name))
            self.assertEqual((item.result.status, item.content), (Status.OK, plain))

    def test_bundles_that_do_not_serve(self) -> None:
        frame = frame_of(self.embedded(TEXT, 0), SERIAL, len(TEXT) - 100, bundle=BUNDLE_ID)
        for name, dictionary, status in (
                ("right", bundle(TEXT), Status.OK), ("missing", b"", Status.DICTIONARY_NEEDED),
                ("another", bundle(TEXT, name=BUNDLE_ID[:-1] + b"!"), Status.DICTIONARY_WRONG),
                ("no bundle", TEXT, Status.DICTIONARY_WRONG), ("empty", bundle(), Status.DICTIONARY_WRONG),
                ("thin", bundle(TEXT, fat=False), Status.DICTIONARY_WRONG),
                ("cut", bundle(TEXT)[:-1], Status.DICTIONARY_CORRUPT)):
            with self.subTest(name):
                self.assert_verdicts({name: (frame, status, SHORT_ID * (status != Status.OK))}, dictionary)


class Plans(OpenZLTest):
    def kernels_of(self, frame: bytes) -> list[str]:
        (plan,) = json.loads(self.assert_quiet(self.thawctl("explain", "--json", "-", input=frame)))
        return [dispatch["kernel"] for batch in plan["batches"] for wave in batch["waves"]
                for dispatch in wave["dispatches"]]

    def batches_for(self, frames: list[bytes], plains: list[bytes]) -> int:
        before = self.daemon.status()["batches"]
        self.assertEqual([item.content for item in self.decode_together(frames, [*map(len, plains)])], plains)
        return self.daemon.status()["batches"] - before

    def test_conversions_and_splits_launch_nothing(self) -> None:
        bare = self.kernels_of(frame_of(constant(64), SERIAL, 64))
        converted = Node(5, b"", [Node(7, b"", [Node(8, b"", [Node(6, b"\4", [constant(64)])])])])
        split = Node(40, b"", [converted, Node(9, b"", [as_numbers(constant(32, b"a"))]), constant(7, b"b")])
        self.assertIn("openzl_constant", bare)
        self.assertEqual(self.kernels_of(frame_of(converted, SERIAL, 64)), bare)
        self.assertEqual(self.kernels_of(frame_of(split, SERIAL, 103)), bare)
        self.batches_for([frame_of(split, SERIAL, 103)], [bytes(64) + b"a" * 32 + b"b" * 7])

    def test_chunks_share_their_dispatches(self) -> None:
        self.assertEqual(self.kernels_of(join([GOOD] * 500)), self.kernels_of(GOOD))

    def test_items_and_chunks_share_their_pauses(self) -> None:
        frames, plains = [pausing(3, last) for last in range(200)], [bytes([0, 0, 0, last]) for last in range(200)]
        self.assertEqual(self.batches_for(frames[:1], plains[:1]), 4)
        self.assertEqual(self.batches_for([join(frames)], [b"".join(plains)]), 4)
        self.assertEqual(self.batches_for(frames, plains), 4)


if __name__ == "__main__":
    unittest.main()
