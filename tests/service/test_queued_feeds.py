#!/usr/bin/env python3
"""Streams with several feeds in flight, over the raw protocol and on both engines."""

import collections
import gzip
import itertools
import mmap
import random
import subprocess
import unittest

from harness import Daemon
from wire import (CPU, END, ENDLESS_ROOM, FINISHED, KIB, MIB, OPENCL, QUEUED, Client, Progress, ServerTest, Status,
                  Type, by_id, cancel, compress, endless, feed, params, sample, span)

INPUT, OUTPUT = 1, 2
TEXT = sample(3 * MIB)
FRAME = compress(TEXT)


def queued(start: int, size: int, room: bytes, flags: int = 0) -> bytes:
    return by_id(1, QUEUED | flags) + span(INPUT, start, size) + room


def decode_queued(client: Client, data: bytes, engine: int, piece: int, room: int, depth: int = 5,
                  gap: int = 0, form: int = 0,
                  shared: tuple[mmap.mmap, int, mmap.mmap] | None = None) -> tuple[bytes, Progress]:
    """Keeps `depth` feeds in flight. With a gap between the pieces, the daemon cannot join them.
    `shared` is the input's region, and the id and the bytes of the output's, if the client has them already."""
    source, region, rooms = shared or (client.share(INPUT, 2 * len(data) + MIB), OUTPUT,
                                       client.share(OUTPUT, depth * room))
    client.call(Type.OPEN, by_id(1) + params(form, engine))
    in_flight: collections.deque[tuple[int, int]] = collections.deque()
    sent, consumed, output = 0, 0, b""
    for number in itertools.count():
        part = data[sent:sent + piece] if sent - consumed < 2 * depth * piece else b""
        start = sent + sent // piece * gap
        source[start:start + len(part)] = part
        sent += len(part)
        at = number % depth * room
        body = queued(start, len(part), span(region, at, room), END if sent == len(data) else 0)
        in_flight.append((client.send(Type.FEED, body), at))
        if len(in_flight) < depth:
            continue
        reply, (tag, at) = client.receive(), in_flight.popleft()
        assert reply.tag == tag
        last = reply.progress
        output += rooms[at:at + last.produced]
        consumed += last.consumed
        if last.status != Status.OK or last.flags & FINISHED:
            break
    for tag, _ in in_flight:
        reply = client.receive()
        assert (reply.tag, reply.progress.status, reply.progress.produced) == (tag, last.status, 0), reply.progress
    assert last.status != Status.OK or consumed == len(data)
    return output, last


class BothEngines(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.daemon = cls.enterClassContext(Daemon("--batch-size=512K", "--batches-in-flight=4"))

    def decode(self, data: bytes, engine: int, piece: int, room: int, gap: int = 0) -> tuple[bytes, Progress]:
        with Client(self.daemon.socket) as client:
            client.socket.settimeout(600)  # for the kernels to be built
            return decode_queued(client, data, engine, piece, room, gap=gap)

    def test_each_format_gives_its_bytes_however_it_is_cut(self) -> None:
        parts = [TEXT[at:at + 300 * KIB] for at in range(0, len(TEXT), 300 * KIB)]
        inputs = {"one frame": FRAME, "many frames": b"".join(map(compress, parts)), "gzip": gzip.compress(TEXT, 1),
                  "lz4": subprocess.check_output(["lz4", "-B4", "-BD"], input=TEXT)}
        for (name, data), engine in itertools.product(inputs.items(), (CPU, OPENCL)):
            for piece, room, gap in ((50001, 256 * KIB, 0), (MIB, 140 * KIB, 0), (70001, MIB, 3)):
                with self.subTest(name, engine=engine, piece=piece, room=room):
                    output, last = self.decode(data, engine, piece, room, gap)
                    self.assertEqual((last.status, last.engine), (Status.OK, engine))
                    self.assertTrue(output == TEXT)
                    self.assertEqual((last.boundary_input, last.boundary_output), (len(data), len(TEXT)))

    def test_nothing_is_delivered_after_a_fault(self) -> None:
        chooser = random.Random(3)
        for engine in (CPU, OPENCL) * 3:
            at = chooser.randrange(100, len(FRAME) - 100)
            output, last = self.decode(FRAME[:at] + b"\xff" * 64 + FRAME[at + 64:] + FRAME, engine, 60000, 256 * KIB)
            self.assertGreaterEqual(last.status, Status.CORRUPT)
            self.assertLessEqual(len(output), len(TEXT))
            self.assertEqual((last.boundary_input, last.boundary_output), (0, 0))


class Rules(ServerTest):
    def setUp(self) -> None:
        self.start("cpu-threads=1")
        self.client = self.connect()
        self.client.share(INPUT, 2 * MIB)[:len(FRAME)] = FRAME
        self.client.share(OUTPUT, MIB)
        self.room = span(OUTPUT, 0, MIB)
        self.client.call(Type.OPEN, by_id(1) + params())

    def block_feeds(self, count: int) -> list[int]:
        self.client.share(3, ENDLESS_ROOM)
        self.blocker = self.client.send(Type.DECODE, endless(3))
        return [self.client.send(Type.FEED, queued(2 * i * KIB, KIB, self.room)) for i in range(count)]

    def test_refusals(self) -> None:
        call = self.client.call
        self.assert_ack(call(Type.FEED, feed(1, b"x", self.room, QUEUED)), Status.INVALID)
        self.assert_ack(call(Type.FEED, queued(2 * MIB, 1, self.room)), Status.RANGE)
        self.assertEqual(call(Type.FEED, queued(0, len(FRAME), self.room, END)).progress.produced, MIB)
        self.assert_ack(call(Type.FEED, feed(1, b"", self.room, END)), Status.INVALID, "or none")
        self.assert_ack(call(Type.FEED, queued(0, 1, self.room, END)), Status.INVALID, "has ended")
        self.assertEqual(call(Type.FEED, queued(0, 0, span(OUTPUT, 1, MIB), END)).progress.status, Status.RANGE)

    def test_unconsumed_ranges_are_bounded(self) -> None:
        tags = self.block_feeds(65)
        reply = self.client.receive()
        self.assertEqual((reply.tag, reply.status), (tags[-1], Status.LIMIT))

    def test_input_whose_region_has_gone_fails_the_stream(self) -> None:
        self.client.call(Type.FEED, queued(0, len(FRAME), self.room))
        self.assert_ack(self.client.call(Type.UNREGISTER, by_id(INPUT)), Status.OK)
        rest = by_id(1, QUEUED) + span(0, 0, 0) + self.room
        self.assertEqual(self.client.call(Type.FEED, rest).progress.status, Status.UNKNOWN_ID)

    def test_closing_cancels_every_feed_in_order(self) -> None:
        tags = [*self.block_feeds(4), self.client.send(Type.CLOSE, by_id(1))]
        replies = [self.client.receive() for _ in tags]
        self.assertEqual([reply.tag for reply in replies], tags)
        self.assertEqual({reply.progress.status for reply in replies[:-1]}, {Status.CANCELLED})

    def test_cancelling_a_waiting_feed_ends_the_stream_after_the_one_that_runs(self) -> None:
        tags = self.block_feeds(3)
        self.client.send(Type.CANCEL, cancel(tags[1]))
        self.client.send(Type.CANCEL, cancel(self.blocker))
        replies = [reply for reply in (self.client.receive() for _ in range(6)) if reply.tag in tags]
        self.assertEqual([(reply.tag, reply.progress.status) for reply in replies],
                         list(zip(tags, (Status.OK, Status.CANCELLED, Status.CANCELLED))))


if __name__ == "__main__":
    unittest.main()
