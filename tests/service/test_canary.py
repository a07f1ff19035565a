#!/usr/bin/env python3
"""One client decodes marked data while another misbehaves. No mark reaches the second, and the first is never wrong.

Both are one user's, since only a user's own clients are sure to share batches.
"""

import contextlib
import gzip
import itertools
import os
import random
import struct
import threading
import unittest
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import openzl.ext as zl
from chunk_support import chunk_frames
from containers import in_every_container, zipped
from cpu_support import CURRENT_LIBRARIES, far_match_frame, match_block, needs_current_libraries, zstd_frame
from harness import PATIENCE, Daemon, wait_until
from openzl_chains import by_openzl
from specimens import FORMAT_NUMBERS, Specimen, by_arrow, by_zlib, openzl_specimens, snappy_framed, with_dictionary
from stage_support import STORED, Filter, Kind, Stage
from wire import (CPU, END, KIB, MIB, NO_CHECK, OPENCL, Client, Result, Status, Type, by_id, cancel, compress, decode,
                  feed, load, params, sample, span)

MARK = bytes.fromhex("e19cf38db7")
GUARD, GAP = b"\x5a", 13
SIZE = 12 * KIB
DAMAGES = 40  # of each of the second client's frames
GRAPHS = 40  # random ones of OpenZL, so that many codecs are met
FOREIGN = 77  # the id of the first client's region, dictionary and stream
STAGE = Stage(SIZE, (Filter(Kind.UNSHUFFLE, 2), Filter(Kind.DELTA, 2)), 0, 2, ((SIZE // 128, 128, 128), (32, 4, 2)))
PLACEMENT = struct.pack("<I20x", 1)


def in_openzl(content: bytes) -> list[bytes]:
    return [*(by_openzl(content, 1, graph()) for graph in (zl.graphs.Compress, zl.graphs.Huffman, zl.graphs.Store)),
            by_openzl(content, 4, zl.graphs.FieldLz(), zl.nodes.DeltaInt())]


ENCODERS: dict[str, Callable[[bytes], list[bytes]]] = {
    "zstd": lambda content: [compress(content), compress(content, "-19", "--no-content-size", "--zstd=wlog=11")],
    "openzl": in_openzl,
    "lz4": lambda content: [by_arrow("lz4", content)],
    "lz4-block": lambda content: [by_arrow("lz4_raw", content)],
    "snappy": lambda content: [by_arrow("snappy", content)],
    "snappy-framed": lambda content: [snappy_framed(content)],
    "gzip": lambda content: [gzip.compress(content, level, mtime=0) for level in (0, 6)],
    "zlib": lambda content: [by_zlib(content)],
    "deflate": lambda content: [by_zlib(content, wbits=-15)],
    "zip": lambda content: [zipped(content), zipped(content, method=0, descriptor=True)],
    **{name: lambda content, name=name: [in_every_container(content)[name]] for name in in_every_container(b"ab")},
}


def marked(size: int) -> bytes:
    """Any 12 bytes of it hold a whole mark."""
    chooser = random.Random(size)
    return b"".join(MARK + chooser.randbytes(3) for _ in range(size // 8))


def encode(content: bytes, formats: Sequence[str]) -> list[Specimen]:
    plain = [Specimen(name, frame, content) for name in formats if name in ENCODERS
             for frame in ENCODERS[name](content)]
    plain += [Specimen(name, frame, content) for name, frame in chunk_frames(content) if name in formats]
    return plain + [each for each in with_dictionary(content, content[:SIZE // 2]) if each.format in formats]


def damage(frame: bytes, chooser: random.Random) -> bytes:
    damaged = bytearray(frame)
    for _ in range(chooser.choice((1, 1, 2, 8))):
        at = chooser.choice((chooser.randrange(len(frame)), chooser.randrange(min(40, len(frame)))))
        damaged[at] = chooser.choice((damaged[at] ^ 1 << chooser.randrange(8), 0, 255))
    return bytes(damaged[:chooser.choice((len(frame),) * 5 + (chooser.randrange(len(frame)),))])


class Item(NamedTuple):
    frame: bytes
    room: int
    options: bytes


class Party:
    """A client with one region for input and output, and one dictionary, both with the same id."""

    def __init__(self, client: Client, number: int, engine: int, dictionary: bytes) -> None:
        self.client, self.number, self.engine = client, number, engine
        client.socket.settimeout(10 * PATIENCE)  # kernels may have to be built
        self.memory = client.share(number, 16 * MIB)
        client.call(Type.LOAD, load(number, dictionary))

    def options(self, specimen: Specimen, flags: int = 0) -> bytes:
        return params(FORMAT_NUMBERS[specimen.format], self.engine, flags, self.number if specimen.dictionary else 0)

    def decode(self, items: Sequence[Item], stage: bytes = b"") -> list[tuple[Result, bytes]]:
        """Each item's result and its whole room. The input lies at the region's start."""
        inputs = [0, *itertools.accumulate(len(item.frame) for item in items)]
        outputs = [*itertools.accumulate((item.room + GAP for item in items), initial=inputs[-1] + GAP)]
        self.memory[:outputs[-1]] = b"".join(item.frame for item in items).ljust(outputs[-1], GUARD)
        results = self.client.call(Type.DECODE, decode([
            span(self.number, at, len(item.frame)) + span(self.number, to, item.room) + item.options
            for item, at, to in zip(items, inputs, outputs, strict=False)], stage)).results
        if {self.memory[end - GAP:end] for end in outputs} != {GUARD * GAP}:
            raise AssertionError("a byte outside the output ranges was written")
        return [(result, self.memory[at:at + item.room])
                for result, item, at in zip(results, items, outputs, strict=False)]

    def stream(self, frame: bytes, options: bytes) -> tuple[int, bytes]:
        """In two pieces, so that the second has a history. Returns the status and the output."""
        self.client.call(Type.OPEN, by_id(self.number) + options)
        output, room = b"", span(self.number, 0, 8 * MIB)
        for piece, flags in ((frame[:len(frame) // 2], 0), (frame[len(frame) // 2:], END)):
            progress = self.client.call(Type.FEED, feed(self.number, piece, room, flags)).progress
            output += self.memory[:progress.produced]
        self.client.call(Type.CLOSE, by_id(self.number))
        return progress.status, output


class Canary:
    engine: int
    arguments: tuple[str, ...] = ()
    environment: dict[str, str] | None = None

    def setUp(self) -> None:
        self.daemon = self.enterContext(Daemon("--batch-delay=5", *self.arguments, env=self.environment))
        clients = [self.enterContext(Client(self.daemon.socket)) for _ in range(2)]
        (known,) = struct.unpack_from("<Q", clients[0].welcome, 16)
        formats = [name for name, number in FORMAT_NUMBERS.items() if known >> number & 1]
        known &= ~(1 << STORED)  # it has no codec, and serves only an output stage
        self.assertEqual(len(formats), known.bit_count(), "the daemon has a format that this test lacks")
        formats = [name for name in formats if (name, self.engine) != ("openzl", CPU)]
        self.secrets, self.own = encode(marked(SIZE), formats), encode(sample(SIZE), formats)
        if "openzl" in formats:
            self.own += openzl_specimens(GRAPHS, SIZE, checksums=False)
        self.first = Party(clients[0], FOREIGN, self.engine, marked(SIZE)[:SIZE // 2])
        self.second = Party(clients[1], 1, self.engine, sample(SIZE)[:SIZE // 2])

    def decode_secrets(self) -> None:
        items = [Item(secret.frame, SIZE, self.first.options(secret)) for secret in self.secrets] * 10
        for result, output in self.first.decode(items):
            self.assertEqual((result.status, result.engine, result.size), (Status.OK, self.engine, SIZE))
            self.assertTrue(output == self.secrets[0].content)

    def stream_secrets(self) -> None:
        for secret in self.secrets:
            self.assertTrue(self.first.stream(secret.frame, self.first.options(secret)) == (Status.OK, secret.content),
                            secret.format)

    @contextlib.contextmanager
    def repeating(self, *actions: Callable[[], object]) -> Iterator[None]:
        """Each goes on, on a thread of its own, until the block ends."""
        over = threading.Event()

        def repeat(action: Callable[[], object]) -> None:
            action()
            while not over.wait(0.001):
                action()

        with ThreadPoolExecutor(len(actions)) as pool:
            tasks = [pool.submit(repeat, action) for action in actions]
            try:
                yield
            finally:
                over.set()
            for task in tasks:
                task.result()

    def assert_unmarked(self) -> None:
        self.assertIn(MARK, self.first.memory[:MIB])
        self.assertEqual(self.second.memory.find(MARK, 0), -1)

    def test_damaged_frames_and_short_rooms(self) -> None:
        """What such items decode to must not depend on what the daemon held before, so even one byte would show."""
        chooser, second = random.Random(1), self.second
        items = [Item(damage(own.frame, chooser), chooser.choice((SIZE, 3 * SIZE)), second.options(own, NO_CHECK))
                 for own in self.own for _ in range(DAMAGES)]
        short = [Item(own.frame, room, second.options(own)) for own in self.own
                 for room in (0, len(own.content) // 9, len(own.content) - 1)]
        chooser.shuffle(items)

        def misbehave() -> list[tuple[int, bytes] | None]:
            outcomes = []
            for start in range(0, len(items), 250):
                answers = second.decode(items[start:start + 250] + short)
                self.assertEqual({result.status for result, _ in answers[-len(short):]}, {Status.NO_ROOM})
                self.assertEqual(second.memory.find(MARK, 0), -1)
                outcomes += [(result.status, room[:result.size]) for result, room in answers[:-len(short)]]
            outcomes += [second.stream(item.frame, item.options) for item in items[::20]]
            return [output if status == Status.OK else None for status, output in outcomes]

        before = misbehave()
        self.assertIn(None, before)
        self.assertGreater(len(set(before)), len(items) // 10, "too little of the damage gets through")
        self.stream_secrets()
        with self.repeating(self.decode_secrets):
            after = misbehave()
        self.assertEqual([index for index in range(len(before)) if before[index] != after[index]], [])
        self.assert_unmarked()
        if self.engine == OPENCL:
            self.assertEqual(self.daemon.status()["max_clients_per_batch"], 2)

    def test_damaged_chunks_with_an_output_stage(self) -> None:
        """A chunk that decodes to too little must not be filled up with what the daemon held before."""
        def staged(party: Party, specimens: Sequence[Specimen], change: Callable[[bytes], bytes]) -> list[Item]:
            return [Item(change(each.frame), SIZE, party.options(each, NO_CHECK) + PLACEMENT) for each in specimens
                    if each.format != "openzl"]

        def misbehave() -> list[bytes]:
            answers = self.second.decode(items, STAGE.wire())
            self.assertEqual({room for result, room in answers if result.status != Status.OK}, {GUARD * SIZE})
            return [room for _, room in answers]

        chooser, secrets = random.Random(3), staged(self.first, self.secrets, bytes)
        items = staged(self.second, self.own * 10, lambda frame: damage(frame, chooser))
        before = misbehave()
        self.assertGreater(len(set(before)), len(items) // 10, "too little of the damage gets through")
        self.assertEqual({result.status for result, _ in self.first.decode(secrets, STAGE.wire())}, {Status.OK})
        with self.repeating(lambda: self.first.decode(secrets, STAGE.wire())):
            self.assertTrue(misbehave() == before)

    def test_input_that_is_rewritten_meanwhile(self) -> None:
        chooser, second = random.Random(2), self.second
        items = [Item(own.frame, 2 * SIZE, second.options(own, NO_CHECK)) for own in self.own] * 3
        versions = [b"".join(damage(item.frame, chooser).ljust(len(item.frame)) for item in items) for _ in range(8)]
        versions += [b"".join(item.frame for item in items)] * 8
        seen = set()

        def rewrite() -> None:
            for version in chooser.sample(versions, 8):
                second.memory[:len(version)] = version

        with self.repeating(self.decode_secrets, rewrite):
            for _ in range(25):
                seen |= {result.status for result, _ in second.decode(items)}
                self.assertEqual(second.memory.find(MARK, 0), -1)
        self.assertIn(Status.OK, seen)
        self.assertGreater(len(seen), 2, "the rewriting was not noticed")
        self.assert_unmarked()

    def test_foreign_ids_and_oversized_ranges(self) -> None:
        client, size, frame = self.second.client, len(self.second.memory), self.own[0].frame
        self.second.memory[:len(frame)] = frame
        source, target, options = span(1, 0, len(frame)), span(1, MIB, SIZE), params(engine=self.engine)
        beyond = [span(1, *pair) for pair in ((0, size + 1), (size, 1), (1, 2**64 - 1), (2**64 - 1, 2), (2**63, 2**63))]
        items = {span(FOREIGN, 0, SIZE) + target + options: Status.UNKNOWN_ID,
                 source + span(FOREIGN, 0, SIZE) + options: Status.UNKNOWN_ID,
                 source + target + params(engine=self.engine, dictionary=FOREIGN): Status.UNKNOWN_ID,
                 span(0, 0, 2**31) + target + options: Status.RANGE,
                 **{each + target + options: Status.RANGE for each in beyond},
                 **{source + each + options: Status.RANGE for each in beyond},
                 source + target + options: Status.OK}
        calls = [(Type.FEED, feed(FOREIGN, b"", target)), (Type.CLOSE, by_id(FOREIGN)), (Type.UNLOAD, by_id(FOREIGN)),
                 (Type.UNREGISTER, by_id(FOREIGN)), (Type.LOAD, by_id(2) + span(FOREIGN, 0, SIZE)),
                 (Type.OPEN, by_id(2) + params(dictionary=FOREIGN))]

        def misbehave() -> None:
            self.assertEqual([result.status for result in client.call(Type.DECODE, decode(list(items))).results],
                             list(items.values()))
            self.assertEqual({client.call(*call).status for call in calls}, {Status.UNKNOWN_ID})
            self.assertEqual({client.call(Type.LOAD, by_id(2) + each).status for each in beyond}, {Status.RANGE})
            client.call(Type.CANCEL, cancel(self.first.client.last_tag))

        with self.repeating(misbehave):
            self.stream_secrets()
            self.decode_secrets()
        self.assert_unmarked()


class OnDevice(Canary, unittest.TestCase):
    engine = OPENCL


class OnCpu(Canary, unittest.TestCase):
    """The libraries copy more than they need, so the whole room is searched. With one worker, a lone small item is
    decoded on the event loop and any other on that worker."""

    engine = CPU
    arguments = ("--device=none", "--cpu-threads=1")
    environment = {"MALLOC_PERTURB_": "51"}  # all that malloc gives then looks foreign

    def leave_secrets_behind(self, size: int) -> None:
        """On each thread: in a decoder whose client stays, and in the heap from one whose client has gone."""
        content = marked(size)
        secrets = encode(content, [name for name in FORMAT_NUMBERS if name != "openzl"])
        secrets = [secret for secret in secrets if not secret.dictionary]
        with Client(self.daemon.socket) as client:
            for party in (self.first, Party(client, FOREIGN, CPU, MARK)):
                for secret in secrets:
                    for count in (1, 2):
                        party.decode([Item(secret.frame, size, party.options(secret))] * count)
                    self.assertTrue(party.stream(secret.frame, party.options(secret)) == (Status.OK, content))

    def test_offsets_past_the_window(self) -> None:
        options = params(FORMAT_NUMBERS["zstd"], CPU)
        for log, blocks in ((10, 3), (10, 4), (13, 3), (17, 3), (17, 5), (18, 9)):
            frames = [far_match_frame(log, blocks, distance) for distance in (3 << log, (3 << log) - 40)]
            self.leave_secrets_behind(3000)
            self.leave_secrets_behind(SIZE)
            for frame in frames:
                self.assertEqual(self.second.stream(frame, options)[0], Status.OFFSET)
                self.assertEqual(self.second.decode([Item(frame, 4 * MIB, options)])[0][0].status, Status.OFFSET)
            self.assert_unmarked()

    def test_rooms_hold_only_their_clients_bytes(self) -> None:
        """Each frame fails at its first match, just after its library has copied too much. zstd copies from its buffer
        for literals, and Snappy from its stack."""
        frames = {"zstd": zstd_frame(17, match_block(100), size=500), "snappy": b"\xe8\x07" + b"\xfe\x01\x00" * 100}
        for (name, frame), count, stays in itertools.product(frames.items(), (1, 2), (True, False)):
            secret = encode(marked(3000), [name])[0]
            with Client(self.daemon.socket) as client:
                party = self.first if stays else Party(client, FOREIGN, CPU, MARK)
                party.decode([Item(secret.frame, 3000, party.options(secret))] * count)
            wait_until(lambda: self.second.client.ask()["clients"] == 2, "the third client to go")
            with Client(self.daemon.socket) as client:
                for party in (Party(client, 1, CPU, b"."), self.second):
                    for _, room in party.decode([Item(frame, 1000, params(FORMAT_NUMBERS[name], CPU))] * count):
                        self.assertLessEqual(set(room), {0, *GUARD, *frame}, name)


@needs_current_libraries
class OnCpuWithCurrentLibraries(OnCpu):
    environment = OnCpu.environment | CURRENT_LIBRARIES

    def test_they_are_the_ones_in_use(self) -> None:
        maps = Path("/proc", str(self.daemon.pid), "maps").read_text()
        for name in ("zstd", "lz4", "snappy", "isal", "deflate", "z"):
            self.assertIn(f"{os.path.realpath(CURRENT_LIBRARIES['LD_LIBRARY_PATH'])}/lib{name}.so", maps)


if __name__ == "__main__":
    unittest.main()
