"""OpenZL frames whose graph is one chain of codecs."""

import sys

import openzl.ext as zl
from harness import SOURCE

sys.path.append(str(SOURCE / "tests/support"))

from openzl_frames import NUMERIC, SERIAL, Column, compress


def by_openzl(content: bytes, width: int, graph: zl.graphs.Graph, *nodes: zl.nodes.Node, columns: int = 1) -> bytes:
    """Content of width 1 is serial, and any other numeric. It goes through the nodes and then the graph."""
    def lay_out(compressor: zl.Compressor) -> zl.GraphID:
        start = graph(compressor)
        for node in reversed(nodes):
            start = node(compressor, start)
        return start

    return compress([Column(SERIAL if width == 1 else NUMERIC, width, content)] * columns, lay_out)
