"""Seeded random frames from the reference encoder, with random graphs over all of its standard nodes and graphs."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from random import Random

import numpy as np
import openzl.ext as zl
import openzl_frames
from numpy.typing import NDArray
from openzl_columns import random_column, random_count, random_shape
from openzl_frames import NUMERIC, SERIAL, STRING, Column, FunctionGraph, compress, flatten, join

VERSIONS = range(21, 28)
ATTEMPTS = 50
ON, OFF = 1, 2
LONGEST_BITSTREAM = 1 << 19  # thaw's limit, which only the reference's private nodes can pass

# The package gives a frame little more room than its input. A further input makes room for a graph on a tiny one.
BALLAST = Column(SERIAL, 1, bytes(3000))

# A node or a graph, by its name after "zl.", with its local parameters by the numbers in the reference's headers.
Choice = tuple[str, dict[int, int | bytes]]


def array_bytes(values: object, width: int) -> bytes:
    return np.array(values, f"<u{width}").tobytes()


def values_of(column: Column) -> NDArray[np.uint64]:
    return np.frombuffer(column.content, f"<u{column.width}").astype(np.uint64)


def cut(random: Random, total: int, most: int) -> list[int]:
    """Sizes, some of them 0, that add up to the total."""
    cuts = sorted(random.randint(0, total) for _ in range(random.randrange(most)))
    return [end - start for start, end in pairwise([0, *cuts, total])]


def plain(*names: str, weight: int = 1) -> Iterator[Choice]:
    """Nodes that few streams suit get more weight."""
    return ((name, {}) for name in names * weight)


def serial_nodes(random: Random, column: Column) -> Iterator[Choice]:
    size, widths = column.count, [width for width in (1, 2, 3, 4, 5, 8, 16, 24) if column.count % width == 0]
    width, bits = random.choice(widths), random.choice([random.randint(1, 8), random.randint(1, 64)])
    yield from plain("lz", "lz", "convert_serial_to_num8", "pivco_huffman")
    yield "convert_serial_to_struct", {1: width}
    yield "private.splitN", {323: array_bytes(cut(random, size, 5), 8)}
    yield "private.set_string_lens", {521: array_bytes(cut(random, size, random.choice([3, 2 + size // 4])), 4)}
    yield "private.split_by_struct", {387: array_bytes([size for size in cut(random, width, 4) if size], 8)}
    yield "dispatchN_byTag", {}
    if width in (2, 4, 8):
        yield from plain(f"convert_serial_to_num_le{8 * width}", f"convert_serial_to_num_be{8 * width}")
    if size * 8 % bits < 8:
        yield "bitunpack", {1: bits}
    if len(set(column.content)) > 1:
        yield from plain("private.flatpack", "private.bitpack_serial")
    if len(set(column.content)) > 1 and size <= LONGEST_BITSTREAM:
        yield from plain("private.huffman_v2", "private.fse_v2")


def struct_nodes(random: Random, column: Column) -> Iterator[Choice]:
    yield from plain("convert_struct_to_serial", "transpose_split")
    yield "private.splitN_struct", {323: array_bytes(cut(random, column.count, 5), 8)}
    if column.width in (1, 2, 4, 8):
        yield from plain("convert_struct_to_num_le", "convert_struct_to_num_be", "tokenize_struct")
    if column.width in (2, 4, 8):
        yield from plain("field_lz", weight=2)
    if column.width == 2 and column.count <= LONGEST_BITSTREAM and len(set(values_of(column).tolist())) > 1:
        yield from plain("private.huffman_struct_v2", weight=3)


def partition_of(random: Random, values: NDArray[np.uint64]) -> Choice:
    least, most = int(values.min()), int(values.max())
    presets = [preset for preset, fits in enumerate([0 < least and most < 1 << 32, most < 1 << 32, most < 1 << 16])
               if fits]
    if presets and random.random() < 0.3:
        return "partition", {120: random.choice(presets)}
    start = random.choice([0, least])
    if random.random() < 0.5 and most < 1 << 62:
        sizes = [1 << random.randrange(8), *(1 << bits for bits in range((most - start).bit_length() + 1))]
    else:
        sizes = [1, *(size for size in cut(random, max(most - start, 1), random.choice([3, 255])) if size)]
    return "partition", {121: array_bytes([start, *sizes], 8)}


def sentinel_of(random: Random, values: NDArray[np.uint64], width: int) -> Choice:
    marker = random.choice([(1 << 8 * width) - 1, int(random.choice(values))])
    exceptions = np.flatnonzero((values == marker) | (values > random.choice(values)))
    return "sentinel_num", {130: array_bytes(exceptions, 8), 131: array_bytes(marker, 8)}


def numeric_nodes(random: Random, column: Column) -> Iterator[Choice]:
    values, width = values_of(column), column.width
    yield from plain("delta_int", "zigzag", "range_pack", "convert_num_to_serial_le", "convert_num_to_struct_le",
                     "convert_num_to_struct_le", "tokenize_numeric", "private.tokenize_sorted", "private.bitpack_int",
                     "divide_by", "sparse_num", "sparse_num_auto", "split_byrange", "bitsplit_top8")
    yield from plain(*{1: [], 2: ["bfloat16_deconstruct", "float16_deconstruct", "bitsplit_bf16"],
                       4: ["float32_deconstruct", "quantize_lengths"], 8: []}[width])
    yield "private.splitN_num", {323: array_bytes(cut(random, column.count, 5), 8)}
    yield "private.bit_split", {701: bytes(bits for bits in cut(random, 8 * width, 6) if bits)}
    if width > 1:
        yield from plain("sentinel_byte", "bitsplit_fp")
    if column.count:
        yield partition_of(random, values)
        yield sentinel_of(random, values, width)
    if width == 4 and values.all():
        yield from plain("quantize_offsets", weight=2)
    if width == 4 and np.count_nonzero(values[1:] <= values[:-1]) < 64:
        yield from plain("merge_sorted", weight=25 if column.count > 64 else 2)


def are_integers(column: Column) -> bool:
    ends = np.cumsum(np.frombuffer(column.lengths, "<u4")).tolist()
    texts = (column.content[start:end] for start, end in pairwise([0, *ends]))
    return all(re.fullmatch(rb"0|-?[1-9]\d{0,18}", text) and -1 << 63 <= int(text) < 1 << 63 for text in texts)


def string_nodes(random: Random, column: Column) -> Iterator[Choice]:
    sources = random.choice([1, 2, 3, 9, 40])
    yield from plain("separate_string_components", "prefix", "tokenize_string", "private.tokenize_string_sorted")
    yield "dispatch_string", {47: sources, 48: array_bytes(random.choices(range(sources), k=column.count), 2)}
    if are_integers(column):
        yield from plain("parse_int", weight=12)


def joint_nodes(random: Random, columns: list[Column]) -> Iterator[Choice]:
    """For several streams of one type and width."""
    first = columns[0]
    yield from plain(("concat_serial", "concat_struct", "concat_num", "concat_string")[first.type])
    if first.type == NUMERIC and all(column == first for column in columns):
        yield from plain("dedup_num", weight=3)
    if first.type == STRING and all(column.count == first.count for column in columns):
        yield from plain("interleave_string", weight=4)
    if first.type == NUMERIC and len(columns) == 2 and columns[1].count == first.count > 0:
        bias = random.randint(0, min(15, int(values_of(columns[1]).min())))
        yield "mux_lengths", {0: random.randint(0, 8), 1: bias}


def final_graphs(column: Column, version: int) -> Iterator[str]:
    yield from ("store", "compress_generic")
    if column.type == STRING:
        return
    yield "zstd"
    if column.count and column.content == column.content[:column.width] * column.count:
        yield from ("constant", "constant")
    if column.type != SERIAL and column.width in (2, 4, 8):
        yield from ("field_lz", "field_lz")
    if column.type == NUMERIC:
        yield from ("bitpack", "select_numeric", "transformer_numeric")
    if column.type == NUMERIC and column.width == 2 and version >= 24:
        yield "partition_bitpack"
    if column.width <= 2:
        yield from ("entropy", "huffman", "huffman_huf0") * column.width
    if column.width == 1:
        yield from ("fse", "fse", "flatpack", "bitpack")
        yield from (name for name, since in (("lz4", 23), ("lz", 24), ("huffman_pivco", 27), ("huffman_pivco", 27))
                    if version >= since)


NODES: tuple[Callable[[Random, Column], Iterator[Choice]], ...] = (serial_nodes, struct_nodes, numeric_nodes,
                                                                    string_nodes)


class RandomGraph:
    """Applies a number of nodes, each to streams that suit it, and sends what is left into the built-in graphs."""

    def __init__(self, random: Random, node_count: int, version: int) -> None:
        self.random, self.node_count, self.version = random, node_count, version
        self.steps: list[str] = []

    def __call__(self, compressor: zl.Compressor) -> zl.GraphID:
        openzl_frames.keep_graphs_that_expand(compressor)
        self.compressor = compressor
        return compressor.register_function_graph(FunctionGraph(self.lay_out))

    def lay_out(self, state: zl.GraphState) -> None:
        streams = [(edge, Column.of(edge.input)) for edge in state.edges]
        if len(streams) > 1 and streams[-1][1] == BALLAST:
            zl.graphs.Constant().set_destination(streams.pop()[0])
        for _ in range(self.node_count):
            if streams:
                streams = self.apply_node(state, streams)
        for edge, column in streams:
            self.steps.append(self.random.choice(list(final_graphs(column, self.version))))
            edge.set_destination(self.compressor.get_graph(f"zl.{self.steps[-1]}"))
        del self.compressor  # it holds this graph, and Python cannot see that cycle

    def apply_node(self, state: zl.GraphState,
                   streams: list[tuple[zl.Edge, Column]]) -> list[tuple[zl.Edge, Column]]:
        random = self.random
        taken = random.choices(streams, [1 + len(column.content) for _, column in streams])
        first = taken[0][1]
        alike = [stream for stream in streams if (stream[1].type, stream[1].width) == (first.type, first.width)]
        if random.random() < (0.4 if len(alike) > 1 else 0.03):
            taken = random.sample(alike, random.choice([min(2, len(alike)), len(alike)]))
            choices = joint_nodes(random, [column for _, column in taken])
        else:
            choices = NODES[first.type](random, first)
        supported = [choice for choice in choices if state.is_node_supported(self.node(choice[0]))]
        name, parameters = random.choice(supported)
        self.steps.append(name)
        edges = [edge for edge, _ in taken]
        if name == "dispatchN_byTag":
            made = self.dispatch(first.count).run(edges[0])
        else:
            made = zl.Edge.run_multi_input_node(edges, self.node(name), local_params=zl.LocalParams(parameters))
        return [stream for stream in streams if stream[0] not in edges] + [(e, Column.of(e.input)) for e in made]

    def node(self, name: str) -> zl.NodeID:
        return self.compressor.get_node(f"zl.{name}")

    def dispatch(self, size: int) -> zl.nodes.DispatchSerial:
        """Its parameter holds pointers, so only the package's own class can make it."""
        sizes = cut(self.random, size, self.random.choice([4, 2 + size // 8]))
        sources = self.random.choice([1, 2, 5, 5, 40, 300])
        return zl.nodes.DispatchSerial(segment_tags=self.random.choices(range(sources), k=len(sizes)),
                                       segment_sizes=sizes, num_tags=sources)


@dataclass
class Case:
    name: str
    frame: bytes
    columns: list[Column]

    @property
    def plain(self) -> bytes:
        return flatten(self.columns)


def random_piece(random: Random, shapes: list[tuple[int, int]], large: bool) -> list[Column]:
    columns: list[Column] = []
    count = random_count(random, large)
    for kind, width in shapes:
        if columns and (columns[-1].type, columns[-1].width) == (kind, width) and random.random() < 0.3:
            columns.append(columns[-1])
            continue
        columns.append(random_column(random, kind, width, count))
        count = count if random.random() < 0.6 and not large else random_count(random, False)
    return columns


def random_chunk(random: Random, columns: list[Column], version: int, parameters: dict[str, int]) -> tuple[bytes, str]:
    """The encoder refuses some graphs, for rules that the choices above do not know. Then another is drawn."""
    for _ in range(ATTEMPTS):
        graph = RandomGraph(random, random.choice([0, 1, 1, 2, 3, 5, 8, 20]), version)
        try:
            frame = compress(columns, graph, version, CompressionLevel=random.choice([1, 3, 6, 9]),
                             MinStreamSize=random.choice([-1, -1, 10]), **parameters)
        except RuntimeError:
            continue
        return frame, " ".join(graph.steps[:30])
    raise AssertionError("the encoder refuses every graph")


def random_case(seed: int, large: bool = False, checksums: bool | None = None) -> Case:
    random = Random(seed)
    version = VERSIONS[-1] if seed % 2 else VERSIONS[seed % len(VERSIONS)]
    parameters = {name: ON if (random.random() < 0.7 if checksums is None else checksums) else OFF
                  for name in ("ContentChecksum", "CompressedChecksum")}
    shapes = [random_shape(random)]
    for _ in range(random.choices([0, 1, 2, 4, 13, 14, 35], [50, 25, 15, 7, 1, 1, 1])[0]):
        shapes.append(random.choice([shapes[-1], shapes[-1], random_shape(random)]))
    pieces = [random_piece(random, shapes, large) for _ in range(random.choices([1, 2, 5], [75, 20, 5])[0])]
    if random.random() < 0.4:
        shapes, pieces = [*shapes, (BALLAST.type, BALLAST.width)], [[*piece, BALLAST] for piece in pieces]
    frames, graphs = zip(*(random_chunk(random, piece, version, parameters) for piece in pieces), strict=True)
    columns = [Column(*shape, b"".join(part.content for part in parts), b"".join(part.lengths for part in parts))
               for shape, *parts in zip(shapes, *pieces, strict=True)]
    return Case(f"seed {seed}{', large' * large}, version {version}: {' | '.join(graphs)}",
                join(frames) if len(frames) > 1 else frames[0], columns)
