#!/usr/bin/env python3
"""Damaged OpenZL frames, beside the reference decoder. Without checksums, the damage reaches the kernels."""

import os
import resource
import signal
import unittest
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from random import Random

from openzl_support import CANARY, FIRST_SEED, Decoded, OpenZLTest, describe_difference, describe_status

# isort: split
from openzl_frames import Frame, damage, flatten, reference_columns
from openzl_graphs import Case, random_case
from wire import Status

NO_CHECK = 1
DAMAGED_COPIES = 8


def confine() -> None:
    with open("/proc/self/statm") as sizes:
        limit = int(sizes.read().split()[0]) * os.sysconf("SC_PAGESIZE") + (256 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def decode_with_reference(frame: bytes) -> bytes | None:
    signal.alarm(60)
    try:
        return flatten(reference_columns(frame))
    except (RuntimeError, MemoryError):
        return None
    finally:
        signal.alarm(0)


def reference_outputs(frames: list[bytes]) -> list[bytes | None]:
    """None for a frame that it refuses. It runs in a child, since damage may make it crash, hang or fill memory."""
    outputs: list[bytes | None] = []
    while len(outputs) < len(frames):
        with ProcessPoolExecutor(1, initializer=confine) as child:
            try:
                for output in child.map(decode_with_reference, frames[len(outputs):]):
                    outputs.append(output)
            except BrokenProcessPool:
                outputs.append(None)
    return outputs


def is_about_the_input(status: int) -> bool:
    """A damaged count may also ask for a stream that no device can hold."""
    return 100 <= status < 200 or status == Status.DEVICE_MEMORY


def fault_of(item: Decoded, expected: bytes | None) -> str | None:
    if item.result.status != Status.OK:
        return None if is_about_the_input(item.result.status) else describe_status(item.result.status, 0)
    if expected is not None and item.content[:item.result.size] != expected:
        return f"both accept it, but {describe_difference(item.content[:item.result.size], expected)}"
    return None


class Damage(OpenZLTest):
    def decode_among_good_frames(self, cases: list[Case], damaged: list[bytes], flags: int = 0) -> list[Decoded]:
        """Each case's own frame follows its damaged copies in one request, and must come out exact."""
        copies = len(damaged) // len(cases)
        frames = [frame for i, case in enumerate(cases) for frame in (*damaged[i * copies:][:copies], case.frame)]
        items = self.decode_together(frames, [len(case.plain) for case in cases for _ in range(copies + 1)], flags)
        self.assert_no_faults([(f"a good frame got {describe_status(item.result.status, item.result.detail)} or wrong "
                                f"bytes; {case.name}", case.frame)
                               for case, item in zip(cases, items[copies::copies + 1], strict=True)
                               if (item.result.status, item.content) != (Status.OK, case.plain)])
        del items[copies::copies + 1]
        return items

    def test_whatever_both_accept_has_the_same_bytes(self) -> None:
        faults, verdicts = [], Counter()
        for first in range(FIRST_SEED + 10_000, FIRST_SEED + 10_300, 30):
            random = Random(first)
            cases = [random_case(first + i, large=i == 0, checksums=False) for i in range(30)]
            damaged = [damage(random, frame) for case in cases for frame in [Frame(case.frame)] * DAMAGED_COPIES]
            items = self.decode_among_good_frames(cases, damaged)
            for i, (item, expected) in enumerate(zip(items, reference_outputs(damaged), strict=True)):
                verdicts[item.result.status, expected is not None] += 1
                if fault := fault_of(item, expected):
                    faults.append((f"{fault}; {cases[i // DAMAGED_COPIES].name}", damaged[i]))
        self.assert_no_faults(faults)
        self.assertGreater(verdicts[Status.OK, True], 300, verdicts)
        self.assertLess(verdicts[Status.OK, False], 4, "only the two rare kinds that thaw-formats(7) lists")
        self.assertGreater(verdicts[Status.CODEC_DATA, False], 100, verdicts)

    def test_checksums_catch_every_wrong_output(self) -> None:
        random = Random(FIRST_SEED)
        cases = [random_case(FIRST_SEED + 11_000 + seed, checksums=True) for seed in range(60)]
        damaged = [damage(random, Frame(case.frame)) for case in cases]
        items = self.decode_among_good_frames(cases, damaged)
        self.assert_no_faults([(f"{describe_status(item.result.status, 0)}; {case.name}", frame)
                               for case, frame, item in zip(cases, damaged, items, strict=True)
                               if not is_about_the_input(item.result.status)])

    def test_each_checksum_is_verified_unless_that_is_turned_off(self) -> None:
        cases = [random_case(FIRST_SEED + 12_000 + seed, checksums=True) for seed in range(20)]
        damaged = []
        for case in cases:
            for at in (Frame(case.frame).chunks_at - 1, len(case.frame) - 6, len(case.frame) - 2):
                damaged.append(case.frame[:at] + bytes([case.frame[at] ^ 16]) + case.frame[at + 1:])
        statuses = {item.result.status for item in self.decode_among_good_frames(cases, damaged)}
        self.assertLessEqual(statuses, {Status.CHECKSUM, Status.FRAME_HEADER})
        del damaged[::3]
        unchecked = self.decode_among_good_frames(cases, damaged, NO_CHECK)
        self.assertTrue([item.content for item in unchecked] == [case.plain for case in cases for _ in range(2)])

    def test_a_content_checksum_alone_is_verified(self) -> None:
        cases = [case for seed in range(60) if Frame((case := random_case(FIRST_SEED + seed)).frame).flags == 1]
        damaged = [case.frame[:-2] + bytes([case.frame[-2] ^ 1, 0]) for case in cases]
        self.assertEqual({item.result.status for item in self.decode_among_good_frames(cases, damaged)},
                         {Status.CHECKSUM})

    def test_every_truncation_is_named(self) -> None:
        random = Random(FIRST_SEED)
        cases = [random_case(FIRST_SEED + 13_000 + seed, checksums=False) for seed in range(20)]
        cut = [case.frame[:size] for case in cases
               for size in (*range(4, 9), *random.choices(range(4, len(case.frame)), k=10), len(case.frame) - 1)]
        self.assertEqual({item.result.status for item in self.decode_among_good_frames(cases, cut)}, {Status.TRUNCATED})
        for frame in cut[::13]:
            self.assertEqual(self.decode_stream(frame, [1000], 1 << 20)[0].status, Status.TRUNCATED)

    def test_a_refused_chunk_delivers_nothing(self) -> None:
        random = Random(FIRST_SEED)
        cases = [random_case(FIRST_SEED + seed, checksums=False) for seed in range(80)]
        cases = [case for case in cases if len(Frame(case.frame).chunks) == 1]
        items = self.decode_among_good_frames(cases, [damage(random, Frame(case.frame)) for case in cases])
        refused = [item for item in items if item.result.status != Status.OK]
        self.assertGreater(len(refused), 10)
        self.assertEqual({byte for item in refused for byte in set(item.content)}, set(CANARY))


if __name__ == "__main__":
    unittest.main()
