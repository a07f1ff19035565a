#!/usr/bin/env python3
"""Many alike items in regions, which the event loop folds. Each gets its own result, however its request ends."""

import random
import unittest

from harness import Daemon
from wire import (ALONE, CPU, ENDLESS_ROOM, KIB, OPENCL, Client, ServerTest, Status, Type, cancel, decode, endless,
                  params, run_frame, span)

INPUT, OUTPUT = 1, 2
BUILD_PATIENCE = 600
SPOILED_HEAP = {"MALLOC_PERTURB_": "51"}  # so that a record which was never written cannot pass for one
TINY = [1 + i % 300 for i in range(1000)]


class Request:
    """A frame of each size, which differs from its neighbours in its byte too."""

    def __init__(self, client: Client, sizes: list[int], engine: int = CPU) -> None:
        self.texts = [bytes([1 + i % 251]) * size for i, size in enumerate(sizes)]
        frames = [run_frame(len(text), text[:1]) for text in self.texts]
        client.share(INPUT, sum(map(len, frames)))[:] = b"".join(frames)
        self.output = client.share(OUTPUT, sum(sizes))
        self.items, read, written = [], 0, 0
        for frame, size in zip(frames, sizes, strict=True):
            self.items.append(span(INPUT, read, len(frame)) + span(OUTPUT, written, size) + params(engine=engine))
            read, written = read + len(frame), written + size


class Folding(ServerTest):
    def assert_all_end(self, client: Client, request: Request, status: Status) -> None:
        self.assertEqual([(r.status, r.size) for r in client.receive().results], [(status, 0)] * len(request.items))
        self.assertFalse(any(request.output[:]))

    def test_each_is_decoded_into_its_own_place_and_a_bad_one_fails_alone(self) -> None:
        chooser = random.Random(1)
        sizes = TINY + [chooser.choice((1, KIB, 64 * KIB, 128 * KIB, 128 * KIB + 1)) for _ in range(300)] + TINY
        bad = (0, 1, 256, 257, 700, len(sizes) - 1)
        daemon = self.enterContext(Daemon("--set=device-memory=64M", env=SPOILED_HEAP))  # several batches
        for engine in (OPENCL, OPENCL, CPU):  # the first waits for the device
            with self.subTest(engine=engine), Client(daemon.socket) as client:
                client.socket.settimeout(BUILD_PATIENCE)
                request = Request(client, sizes, engine)
                expected = [(Status.OK, size) for size in sizes]
                for i in bad:
                    request.items[i] = span(INPUT, 1 << 40, 9) + request.items[i][24:]
                    request.texts[i], expected[i] = bytes(sizes[i]), (Status.RANGE, 0)
                results = client.call(Type.DECODE, decode(request.items)).results
                self.assertEqual([(r.status, r.size) for r in results], expected)
                self.assertEqual({r.engine for r in results if r.status == Status.OK}, {engine})
                self.assertTrue(request.output[:] == b"".join(request.texts))

    def test_each_is_refused_if_there_is_no_device(self) -> None:
        self.start(env=SPOILED_HEAP)
        client = self.connect()
        request = Request(client, TINY, OPENCL)
        client.send(Type.DECODE, decode(request.items))
        self.assert_all_end(client, request, Status.NO_DEVICE)

    def test_each_is_cancelled_before_it_is_routed(self) -> None:
        self.start(env=SPOILED_HEAP)
        holder, client = self.connect(), self.connect()
        holder.share(1, ENDLESS_ROOM)
        holder.send(Type.DECODE, endless(1), flags=ALONE)
        self.assertEqual(holder.receive().type, Type.STARTED)
        request = Request(client, TINY)
        client.send(Type.CANCEL, cancel(client.send(Type.DECODE, decode(request.items), flags=ALONE)))
        self.assert_all_end(client, request, Status.CANCELLED)

    def test_each_counts_towards_the_bytes_of_its_request(self) -> None:
        self.start(f"max-request-bytes={sum(TINY) + len(run_frame(1)) * len(TINY) - 1}", env=SPOILED_HEAP)
        client = self.connect()
        items = Request(client, TINY).items
        self.assert_ack(client.call(Type.DECODE, decode(items)), Status.LIMIT, "max-request-bytes")
        self.assertEqual([r.size for r in client.call(Type.DECODE, decode(items[1:])).results], TINY[1:])


if __name__ == "__main__":
    unittest.main()
