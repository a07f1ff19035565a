"""What the tests against the reference OpenZL package share: decoding many frames in one request, and as a stream."""

import itertools
import os
import struct
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import wire
from cli_support import SharedDaemonTest
from harness import PATIENCE, SOURCE
from wire import Status, Type

sys.path.extend([str(SOURCE / "tests/support"), str(SOURCE / "tests/bench")])

from openzl_graphs import Case

CANARY, GAP = b"\xa5", 7  # so outputs lie at odd addresses too

# The default is what CI runs. THAW_TEST_SEED=N takes other frames, for a longer search by hand.
FIRST_SEED = 100_000 * int(os.environ.get("THAW_TEST_SEED", "0"))


class Decoded(NamedTuple):
    result: wire.Result
    content: bytes  # the item's whole room
    outputs: list[tuple[int, ...]]  # type, width, count, offset and size


class OpenZLTest(SharedDaemonTest):
    daemon_arguments = ()

    def connect(self) -> wire.Client:
        client = self.enterContext(wire.Client(self.daemon.socket))
        client.socket.settimeout(10 * PATIENCE)  # the first request may wait for the kernels to be built
        return client

    def decode_together(self, frames: Sequence[bytes], rooms: Sequence[int], flags: int = 0,
                        dictionary: bytes = b"") -> list[Decoded]:
        """One request. Checks that nothing was written between the items' ranges."""
        client = self.connect()
        if dictionary:
            self.assertEqual(client.call(Type.LOAD, wire.load(1, dictionary)).status, Status.OK)
        params = wire.params(engine=wire.OPENCL, flags=flags, dictionary=bool(dictionary))
        inputs = [0, *itertools.accumulate(map(len, frames))]
        outputs = [*itertools.accumulate((room + GAP for room in rooms), initial=GAP)]
        with client.share(1, inputs[-1]) as source, client.share(2, outputs[-1]) as target:
            source[:], target[:] = b"".join(frames), CANARY * outputs[-1]
            reply = client.call(Type.DECODE, wire.decode([
                wire.span(1, at, len(frame)) + wire.span(2, to, room) + params
                for frame, room, at, to in zip(frames, rooms, inputs, outputs, strict=False)]))
            self.assertEqual({target[end - GAP:end] for end in outputs}, {CANARY * GAP})
            contents = [target[at:at + room] for at, room in zip(outputs, rooms, strict=False)]
        count, output_count, start, stride, output_stride = struct.unpack_from("<IIHHH", reply.body)
        typed = (struct.unpack_from("<IIQQQ", reply.body, start + count * stride + i * output_stride)
                 for i in range(output_count))
        return [Decoded(result, content, list(itertools.islice(typed, result.outputs)))
                for result, content in zip(reply.results, contents, strict=True)]

    def check(self, cases: list[Case], together: int = 100) -> None:
        faults = []
        for first in range(0, len(cases), together):
            group = cases[first:first + together]
            items = self.decode_together([case.frame for case in group], [len(case.plain) for case in group])
            faults += [(f"{fault}; {case.name}", case.frame) for case, item in zip(group, items, strict=True)
                       if (fault := fault_of(case, item))]
        self.assert_no_faults(faults)

    def decode_stream(self, data: bytes, piece_sizes: Sequence[int], room: int) -> tuple[wire.Progress, bytes, int]:
        """The last reply, the output, and the number of frames. It gives more room only when asked to."""
        client, output, frames, at = self.connect(), bytearray(), 0, 0
        self.assertEqual(client.call(Type.OPEN, wire.by_id(1) + wire.params(engine=wire.OPENCL)).status, Status.OK)
        with client.share(1, 32 * wire.MIB) as target:
            wanted = 0
            for size in itertools.cycle(piece_sizes):
                piece, flags = data[at:at + size], wire.END if at + size >= len(data) else 0
                feed = wire.feed(1, piece, wire.span(1, 0, max(room, wanted)), flags)
                progress = client.call(Type.FEED, feed).progress
                output += target[:progress.produced]
                at, frames = at + progress.consumed, frames + progress.frames
                if progress.status != Status.OK or progress.flags & wire.FINISHED:
                    break
                self.assertTrue(progress.consumed or progress.produced or progress.room_wanted > max(room, wanted),
                                f"the stream stands still at {at}: {progress}")
                wanted = progress.room_wanted
        client.socket.close()
        return progress, bytes(output), frames

    def assert_no_faults(self, faults: list[tuple[str, bytes]]) -> None:
        """Each is a description and a frame. The frames are saved if THAW_TEST_KEEP names a folder."""
        lines = []
        for description, frame in faults:
            lines.append(description[:300])
            if "THAW_TEST_KEEP" in os.environ:
                path = Path(os.environ["THAW_TEST_KEEP"], f"{self.id().rpartition('.')[2]}-{zlib.crc32(frame):08x}.zl")
                path.write_bytes(frame)
                lines[-1] = f"{path}: {lines[-1]}"
        if lines:
            self.fail("\n".join([f"{len(lines)} frames went wrong:", *lines[:12]]))


def fault_of(case: Case, decoded: Decoded) -> str | None:
    if decoded.result.status != Status.OK:
        return describe_status(decoded.result.status, decoded.result.detail)
    if decoded.content != case.plain:
        return describe_difference(decoded.content, case.plain)
    sizes = [len(column.content + column.lengths) for column in case.columns]
    expected = [(column.type, column.width, column.count, end - size, size)
                for column, size, end in zip(case.columns, sizes, itertools.accumulate(sizes), strict=True)]
    if (decoded.result.size, decoded.result.engine, decoded.outputs) != (len(case.plain), wire.OPENCL, expected):
        return f"{decoded.result} with {decoded.outputs}, not {expected}"
    return None


def describe_status(status: int, detail: int) -> str:
    return f"{Status(status).name} ({detail})"


def describe_difference(actual: bytes, expected: bytes) -> str:
    at = next((i for i, (a, b) in enumerate(zip(actual, expected, strict=False)) if a != b), len(actual))
    return f"byte {at} of {len(expected)} is {actual[at:at + 4].hex()}, not {expected[at:at + 4].hex()}"
