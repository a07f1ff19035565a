#!/usr/bin/env python3
"""Frames that the reference OpenZL package writes must decode to its input, with its types."""

import unittest
from random import Random

from openzl_support import FIRST_SEED, OpenZLTest, describe_difference, describe_status

# isort: split
import numpy as np
import openzl.ext as zl
import openzl_workloads
from cli_support import compress as compress_zstd
from cli_support import sample
from openzl_columns import EDGE_COUNTS, numbers, random_column
from openzl_frames import NUMERIC, SERIAL, STRING, STRUCT, Column, Frame, compress, join
from openzl_graphs import LONGEST_BITSTREAM, VERSIONS, Case, random_case
from wire import KIB, MIB, Status

RETIRED_CODECS = {2, 15, 16, 17, 20, 21, 23, 30, 31, 32}  # the package writes none of them in these versions
CODECS = set(range(1, 68)) - {39} - RETIRED_CODECS


def named(name: str, column: Column, version: int = VERSIONS[-1], level: int = 6) -> Case:
    frame = compress([column], lambda compressor: compressor.get_graph(f"zl.{name}"), version, CompressionLevel=level)
    return Case(f"{name}, version {version}, level {level}, {column.count} of width {column.width}", frame, [column])


def serial_case(name: str, plain: bytes, frame: bytes) -> Case:
    return Case(name, frame, [Column(SERIAL, 1, plain)])


class Items(OpenZLTest):
    def test_random_graphs_cover_every_codec_and_version(self) -> None:
        cases = [random_case(FIRST_SEED + seed) for seed in range(600)]
        frames = [Frame(case.frame) for case in cases]
        self.assertEqual({codec for frame in frames for chunk in frame.chunks for codec in chunk.codecs}, CODECS)
        self.assertEqual({frame.version for frame in frames}, set(VERSIONS))
        self.assertEqual({frame.flags for frame in frames}, {0, 1, 2, 3})
        self.check(cases)

    def test_long_streams(self) -> None:
        self.check([random_case(FIRST_SEED + 1000 + seed, large=True) for seed in range(40)], together=10)

    def test_frames_alone_in_their_batch(self) -> None:
        self.check([random_case(FIRST_SEED + 2000 + seed) for seed in range(40)], together=1)

    def test_built_in_graphs_at_edge_sizes(self) -> None:
        random = Random(FIRST_SEED)
        shapes = [("lz", SERIAL, 1), ("huffman_pivco", SERIAL, 1), ("fse", SERIAL, 1), ("huffman", STRUCT, 2),
                  ("field_lz", NUMERIC, 2), ("field_lz", NUMERIC, 8), ("select_numeric", NUMERIC, 4),
                  ("compress_generic", STRUCT, 5), ("compress_generic", STRING, 0)]
        self.check([named(name, random_column(random, kind, width, count))
                    for name, kind, width in shapes for count in EDGE_COUNTS])

    def test_no_built_in_graph_passes_the_limit_on_a_bitstream(self) -> None:
        values = np.random.default_rng(FIRST_SEED).geometric(0.2, 4 * LONGEST_BITSTREAM + 1)
        narrow = Column(SERIAL, 1, values.astype("u1").tobytes())
        wide = Column(STRUCT, 2, values.astype("<u2").tobytes())
        self.check([*(named(name, narrow) for name in ("fse", "huffman", "huffman_huf0", "huffman_pivco", "entropy")),
                    named("huffman", wide)])

    def test_text_at_every_level_and_version(self) -> None:
        text = Column(SERIAL, 1, sample(150 * KIB))
        self.check([*(named("lz", text, level=level) for level in (-3, 1, 3, 9)),
                    *(named("lz" if version >= 24 else "compress_generic", text, version) for version in VERSIONS)])

    def test_the_graphs_of_the_stock_profiles(self) -> None:
        sources = openzl_workloads.Sources(sample(MIB), numbers(Random(3), 300_000, 2).tobytes(), MIB)
        self.check([serial_case(f"{name} {index}", *workload.make(sources, index, 1100 * KIB))
                    for name, workload in openzl_workloads.WORKLOADS.items()
                    for index in range(4 if name == "integers" else 1)])

    def test_the_reference_s_segmenters_and_descriptions(self) -> None:
        plain = numbers(Random(FIRST_SEED), 30_000, 8).tobytes()
        graphs = {
            "segments": lambda compressor: compressor.parameterize_graph(
                compressor.get_graph("zl.segment_serial"), custom_graphs=[compressor.get_graph("zl.lz")],
                local_params=zl.LocalParams({7700: 33_333})),
            "numbers": lambda compressor: compressor.get_graph("zl.segment_num32_from_serial"),
            "brute force": lambda compressor: zl.graphs.BruteForce(
                [zl.graphs.Zstd()(compressor), zl.graphs.Entropy()(compressor)])(compressor),
        }
        cases = [serial_case(name, plain, compress([Column(SERIAL, 1, plain)], graph))
                 for name, graph in graphs.items()]
        self.assertEqual(len(Frame(cases[0].frame).chunks), 8)
        self.check(cases)

    def test_a_thousand_tiny_chunks(self) -> None:
        random = Random(FIRST_SEED)
        parts = [named("compress_generic", random_column(random, STRING, 0, random.randrange(60))) for _ in range(1000)]
        whole = Column(STRING, 0, b"".join(part.columns[0].content for part in parts),
                       b"".join(part.columns[0].lengths for part in parts))
        self.check([Case("tiny chunks", join([part.frame for part in parts]), [whole])])

    def test_too_little_room_gives_the_exact_size(self) -> None:
        cases = [case for seed in range(30) if (case := random_case(FIRST_SEED + seed)).plain]
        items = self.decode_together([case.frame for case in cases], [len(case.plain) - 1 for case in cases])
        self.assertEqual([(item.result.status, item.result.size_kind, item.result.size) for item in items],
                         [(Status.NO_ROOM, 0, len(case.plain)) for case in cases])

    def test_one_batch_serves_zstd_and_openzl(self) -> None:
        plains = [sample(3000 + size, size) for size in range(20)]
        frames = [named("lz", Column(SERIAL, 1, plain)).frame if i % 2 else compress_zstd(plain)
                  for i, plain in enumerate(plains)]
        before = self.daemon.status()["batches"]
        self.assertEqual([item.content for item in self.decode_together(frames, [*map(len, plains)])], plains)
        self.assertEqual(self.daemon.status()["batches"], before + 1)


class Streams(OpenZLTest):
    def test_pieces_of_odd_sizes(self) -> None:
        faults = []
        for seed in range(40):
            case, random = random_case(FIRST_SEED + 3000 + seed), Random(seed)
            sizes = [1, 2, random.randint(1, 40), 1 + len(case.frame) // random.randint(1, 9)]
            progress, output, frames = self.decode_stream(case.frame, sizes, random.choice([777, 20_001, 8 * MIB]))
            if (progress.status, frames) != (Status.OK, 1):
                faults.append((f"{describe_status(progress.status, progress.detail)}; {case.name}", case.frame))
            elif output != case.plain:
                faults.append((f"{describe_difference(output, case.plain)}; {case.name}", case.frame))
        self.assert_no_faults(faults)

    def test_byte_by_byte(self) -> None:
        part = named("compress_generic", random_column(Random(1), STRING, 0, 40))
        progress, output, frames = self.decode_stream(join([part.frame] * 2), [1], MIB)
        self.assertEqual((progress.status, frames), (Status.OK, 1))
        self.assertEqual(output, part.columns[0].content * 2 + part.columns[0].lengths * 2)

    def test_frames_in_a_row(self) -> None:
        cases = [random_case(FIRST_SEED + 4000 + seed) for seed in range(20)]
        data, plain = b"".join(case.frame for case in cases), b"".join(case.plain for case in cases)
        progress, output, frames = self.decode_stream(data, [30_011], 100_003)
        self.assertEqual((progress.status, frames), (Status.OK, len(cases)))
        self.assert_same(output, plain)
        self.assert_same(self.assert_quiet(self.thaw(input=data)), plain)
        (item,) = self.decode_together([data], [len(plain)])
        self.assertEqual((item.result.status, item.result.size), (Status.OK, len(plain)))
        self.assert_same(item.content, plain)


class SmallBatches(OpenZLTest):
    """Frames are cut between batches, and matches take the path that large ones do."""

    daemon_arguments = ("--set=batch-size=1M", "--set=execution=chase")

    def test_random_graphs(self) -> None:
        self.check([random_case(FIRST_SEED + 5000 + seed, large=seed % 6 == 0) for seed in range(90)])


class SmallArenas(OpenZLTest):
    daemon_arguments = ("--set", "device-memory=512M", "--set", "batches-in-flight=8", "--set", "batch-delay=100")

    def test_scratch_that_is_reused_leaves_room_for_more_frames(self) -> None:
        """An arena has 60 MiB. Each frame's buffers add up to 14, and half of those are alive at once."""
        case = serial_case("integers", *openzl_workloads.integers(openzl_workloads.Sources(b"", b"", MIB), 3, MIB))
        self.check([case])
        before = self.daemon.status()["batches"]
        self.check([case] * 4)
        self.assertEqual(self.daemon.status()["batches"], before + 1)


if __name__ == "__main__":
    unittest.main()
