#!/usr/bin/env python3
"""Frames with large windows: those that fit alone take turns, and nobody waits for ever or for nothing."""

import collections
import random
import struct
import unittest
from concurrent.futures import ThreadPoolExecutor

from harness import Daemon, wait_until
from wire import (ALICE, BOB, CPU, END, FINISHED, KIB, MIB, OPENCL, QUEUED, Client, Progress, ServerTest, Status, Type,
                  by_id, cancel, decode_inline, feed, needs_root, params, span)

WINDOW, ROOM, BLOCK = 32 * MIB, MIB, 128 * KIB
LIMIT = "48M"
INPUT, OUTPUT = 1, 2
FOR_EVER = "stall-time=1000"


def long_frame(size: int, window: int = WINDOW) -> bytes:
    """One byte repeated, with no content size."""
    blocks = [(BLOCK << 3 | 2 | (at + BLOCK == size)).to_bytes(3, "little") + b"x" for at in range(0, size, BLOCK)]
    return struct.pack("<IBB", 0xFD2FB528, 0, window.bit_length() - 11 << 3) + b"".join(blocks)


class Reader:
    """Decodes a stream a room at a time. With a depth, that many feeds are queued."""

    def __init__(self, client: Client, data: bytes, engine: int = CPU, depth: int = 0) -> None:
        self.client, self.data, self.depth = client, data, depth
        self.consumed = self.produced = 0
        self.in_flight: collections.deque[int] = collections.deque()
        self.has_sent_input = False
        self.last: Progress | None = None
        client.socket.settimeout(600)  # for the kernels to be built
        client.share(INPUT, len(data))[:] = data
        self.rooms = client.share(OUTPUT, max(depth, 1) * ROOM)
        client.call(Type.OPEN, by_id(1) + params(engine=engine))

    def send(self) -> None:
        while len(self.in_flight) < max(self.depth, 1):
            at = next(at for at in range(0, len(self.rooms), ROOM) if at not in self.in_flight)
            if self.depth:
                source = span(INPUT, 0, 0 if self.has_sent_input else len(self.data))
                self.client.send(Type.FEED, by_id(1, QUEUED | END) + source + span(OUTPUT, at, ROOM))
            else:
                self.client.send(Type.FEED, feed(1, self.data[self.consumed:], span(OUTPUT, at, ROOM), END))
            self.has_sent_input = True
            self.in_flight.append(at)

    def step(self) -> Progress:
        self.send()
        self.last, at = self.client.receive().progress, self.in_flight.popleft()
        assert self.rooms[at:at + self.last.produced] == b"x" * self.last.produced
        self.consumed += self.last.consumed
        self.produced += self.last.produced
        return self.last

    def read(self, until: int = 1 << 60) -> tuple[Status, int]:
        while self.produced < until and not (self.last and (self.last.status or self.last.flags & FINISHED)):
            self.step()
        assert self.last
        return Status(self.last.status), self.produced

    def read_until_it_waits(self) -> None:
        self.send()
        while not self.client.is_silent(0.5):
            assert self.step().status == Status.OK and self.produced < WINDOW
            self.send()


class BothEngines(unittest.TestCase):
    def test_frames_that_fit_alone_all_finish(self) -> None:
        skippable = struct.pack("<II", 0x184D2A50, 0)
        inputs = [(before + long_frame(40 * MIB), 40 * MIB + size)
                  for before, size in ((b"", 0), (b"", 0), (skippable, 0), (long_frame(3 * BLOCK, BLOCK), 3 * BLOCK))]
        with Daemon(f"--max-user-window-bytes={LIMIT}", f"--{FOR_EVER}") as daemon, ThreadPoolExecutor(4) as pool:
            for engine, depth in ((CPU, 0), (CPU, 4), (OPENCL, 0), (OPENCL, 4)):
                with self.subTest(engine=engine, depth=depth):
                    readers = [Reader(Client(daemon.socket), data, engine, depth) for data, _ in inputs]
                    for reader in readers:
                        self.addCleanup(reader.client.socket.close)
                        reader.read(MIB)
                    self.assertEqual(list(pool.map(Reader.read, readers)), [(Status.OK, size) for _, size in inputs])
            self.assertEqual((daemon.status()["limit_refusals"], daemon.status()["window_bytes"]), (0, 0))


class Waiting(ServerTest):
    def begin(self, *settings: str, scope: str = "user") -> Reader:
        """A stream that holds its whole window, and stands still."""
        self.start(f"max-{scope}-window-bytes={LIMIT}", *settings)
        holder = Reader(self.connect_as(ALICE) if scope == "total" else self.connect(), long_frame(2 * WINDOW))
        self.assertEqual(holder.read(WINDOW + MIB), (Status.OK, WINDOW + MIB))
        return holder

    def test_a_stream_waits_until_the_holder_has_finished_or_gone(self) -> None:
        for depth, finishes in ((0, True), (3, False)):
            with self.subTest(depth=depth):
                holder = self.begin(FOR_EVER)
                waiter = Reader(self.connect(), long_frame(WINDOW + MIB), depth=depth)
                waiter.read_until_it_waits()
                self.assertLessEqual(self.daemon.status()["window_bytes"], 48 * MIB)
                if finishes:
                    self.assertEqual(holder.read(), (Status.OK, 2 * WINDOW))
                holder.client.socket.close()
                self.assertEqual(waiter.read(), (Status.OK, WINDOW + MIB))

    @needs_root
    def test_it_waits_for_another_user_at_the_total(self) -> None:
        holder = self.begin(FOR_EVER, scope="total")
        waiter = Reader(self.connect_as(BOB), long_frame(WINDOW + MIB))
        waiter.read_until_it_waits()
        self.assertEqual((holder.read(), waiter.read()), ((Status.OK, 2 * WINDOW), (Status.OK, WINDOW + MIB)))

    def test_a_slow_holder_is_waited_for_beyond_the_stall_time(self) -> None:
        holder = self.begin("stall-time=3")
        waiter = Reader(self.connect(), long_frame(WINDOW + MIB))
        waiter.read_until_it_waits()
        for _ in range(16):
            holder.step()
            self.assertTrue(waiter.client.is_silent(0.25))
        self.assertEqual((holder.read()[0], waiter.read()[0]), (Status.OK, Status.OK))

    def test_a_small_file_that_claims_a_large_window_does_not_wait(self) -> None:
        self.begin(FOR_EVER)
        self.assertEqual(Reader(self.connect(), long_frame(4 * MIB)).read(), (Status.OK, 4 * MIB))
        client = self.connect()
        client.share(1, 4 * MIB)
        (result,) = client.call(Type.DECODE, decode_inline(long_frame(4 * MIB), span(1, 0, 4 * MIB))).results
        self.assertEqual((result.status, result.size), (Status.OK, 4 * MIB))

    def test_a_large_stream_that_waits_leaves_memory_for_small_ones(self) -> None:
        self.begin(FOR_EVER)
        Reader(self.connect(), long_frame(WINDOW + MIB)).read_until_it_waits()
        for window in (WINDOW, MIB):
            self.assertEqual(Reader(self.connect(), long_frame(MIB, window)).read(), (Status.OK, MIB))

    def test_an_item_waits_too_and_can_be_cancelled(self) -> None:
        holder = self.begin(FOR_EVER)
        client = self.connect()
        memory = client.share(1, WINDOW)
        tags = [client.send(Type.DECODE, decode_inline(long_frame(WINDOW), span(1, 0, WINDOW))) for _ in range(2)]
        self.assertTrue(client.is_silent(0.5))
        client.send(Type.CANCEL, cancel(tags[0]))
        self.assertEqual((client.receive().results[0].status, client.receive().status), (Status.CANCELLED, Status.OK))
        self.assertEqual(memory[0], 0)
        holder.read()
        self.assertEqual((client.receive().results[0].size, memory[-1:]), (WINDOW, b"x"))

    def test_a_waiting_feed_can_be_cancelled_closed_or_abandoned(self) -> None:
        self.begin(FOR_EVER)
        for kind in (Type.CANCEL, Type.CLOSE, None):
            waiter = Reader(self.connect(), long_frame(WINDOW + MIB), depth=2)
            waiter.read_until_it_waits()
            if kind:
                waiter.client.send(kind, cancel(waiter.client.last_tag - 1) if kind == Type.CANCEL else by_id(1))
                replies = sorted((waiter.client.receive() for _ in range(3)), key=lambda reply: reply.tag)
                self.assertEqual([reply.progress.status for reply in replies[:2]], [Status.CANCELLED] * 2)
            waiter.client.socket.close()
            wait_until(lambda: self.daemon.status()["window_bytes"] < WINDOW + MIB, "its memory to go")

    def test_a_holder_that_stands_still_is_given_up_on_though_others_move(self) -> None:
        holder = self.begin("stall-time=1")
        waiter = Reader(self.connect(), long_frame(WINDOW + MIB))
        with ThreadPoolExecutor(1) as pool:
            outcome = pool.submit(waiter.read)
            while not outcome.done():
                with Client(self.daemon.socket) as client:
                    Reader(client, long_frame(2 * MIB, BLOCK)).read()
        self.assertEqual((outcome.result()[0], holder.read()), (Status.WINDOW_BYTES, (Status.OK, 2 * WINDOW)))

    def test_streams_that_are_read_in_step_finish_if_they_really_fit(self) -> None:
        self.start(f"max-user-window-bytes={LIMIT}", "stall-time=1")
        readers = [Reader(self.connect(), long_frame(22 * MIB)) for _ in range(2)]
        for until in range(MIB, 22 * MIB + 1, MIB):
            self.assertEqual([reader.read(until) for reader in readers], [(Status.OK, until)] * 2)

    def test_many_streams_whose_windows_change_from_frame_to_frame(self) -> None:
        def read(seed: int) -> tuple[Status, int]:
            chooser = random.Random(seed)
            sizes = [chooser.choice((1, 9, 20, 40)) * MIB - 3 * BLOCK for _ in range(chooser.choice((1, 3)))]
            data = b"".join(long_frame(size, chooser.choice((1, 4, 16, 32, 32)) * MIB) for size in sizes)
            with Client(self.daemon.socket) as client:
                status, produced = Reader(client, data, depth=chooser.choice((0, 3))).read()
            return status, sum(sizes) - produced

        self.start(f"max-user-window-bytes={LIMIT}", FOR_EVER)
        with ThreadPoolExecutor(8) as pool:
            self.assertEqual(set(pool.map(read, range(24))), {(Status.OK, 0)})

    def test_a_frame_that_does_not_fit_alone_fails_without_waiting(self) -> None:
        self.start("max-user-window-bytes=8M", FOR_EVER)
        status, produced = Reader(self.connect(), long_frame(WINDOW)).read()
        self.assertEqual((status, produced <= 9 * MIB), (Status.WINDOW_BYTES, True))


if __name__ == "__main__":
    unittest.main()
