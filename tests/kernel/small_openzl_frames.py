"""small_openzl_frames.py FOLDER: writes a few small frames that between them have every codec of the random graphs, as
N.intact, and damaged copies of them, as N-M.damaged. One that has kernels of its own when it is chased is also
N.chased. It reads the same variables as simulated.c."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random

sys.path.append(str(Path(__file__).resolve().parents[1] / "support"))

import openzl.ext as zl
from openzl_frames import NUMERIC, SERIAL, Column, Frame, compress, damage, varint
from openzl_graphs import random_case
from openzl_writer import Node, frame_of

LZ4 = 62
CANDIDATES = 1200
LARGEST_FRAME, SMALLEST_CONTENT, LARGEST_CONTENT = 3000, 64, 4000


def codecs_of(frame: Frame) -> list[int]:
    return [codec for chunk in frame.chunks for codec in chunk.codecs]


def stored() -> Frame:
    return Frame(compress([Column(SERIAL, 1, bytes(range(251)))], zl.graphs.Store()))


def lz4_of_lz4() -> Frame:
    """The parser that all formats share, on a block that another node writes. No random graph has that."""
    block = b"\x44thaw\x04\x00\xc0" + b"twelve bytes"
    outer = bytes([0xF0, len(block) - 15]) + block
    return Frame(frame_of(Node(LZ4, varint(24), [Node(LZ4, varint(len(block)), [outer])]), SERIAL, 24))


def matches_of_elements() -> Frame:
    """Records of four bytes, which are chased by elements. A random graph's may all be of one byte."""
    values = b"".join((index * index % 23).to_bytes(4, "little") for index in range(300))
    return Frame(compress([Column(NUMERIC, 4, values)], zl.graphs.FieldLz()))


def covering_frames() -> Iterator[Frame]:
    """Each has the most new codecs for its number of nodes, which is what takes a simulator's time."""
    cases = (random_case(seed, checksums=True) for seed in range(CANDIDATES))
    frames = [Frame(case.frame) for case in cases
              if len(case.frame) <= LARGEST_FRAME and SMALLEST_CONTENT <= len(case.plain) <= LARGEST_CONTENT]
    missing = {codec for frame in frames for codec in codecs_of(frame)}
    print(f"OpenZL: {len(missing)} codecs")
    while missing:
        best = max(frames, key=lambda frame: len(missing.intersection(codecs_of(frame))) / (2 + len(codecs_of(frame))))
        missing.difference_update(codecs_of(best))
        yield best


def main(folder: Path) -> None:
    random = Random(int(os.environ.get("THAW_TEST_SEED", "0")))
    (folder / "0.chased").write_bytes(matches_of_elements().data)
    for number, frame in enumerate([matches_of_elements(), *covering_frames(), stored(), lz4_of_lz4()]):
        (folder / f"{number}.intact").write_bytes(frame.data)
        for copy in range(int(os.environ.get("THAW_TEST_MUTATIONS", "2"))):
            (folder / f"{number}-{copy}.damaged").write_bytes(damage(random, frame))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
