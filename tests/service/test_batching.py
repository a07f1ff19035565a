#!/usr/bin/env python3
"""What the OpenCL engine gathers into a batch, as clients see it."""

import multiprocessing
import os
import threading
import unittest
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from harness import PATIENCE, Daemon
from wire import DEVICES, OPENCL, TIMED, Client, Status, Type, compress, decode, params, sample, span

SIZE = 2000
CLIENTS = 4
BUILD_PATIENCE = 600  # seconds for a driver to build the kernels


def decode_frames(client: Client, frames: list[bytes]) -> list[tuple[int, int, bytes]]:
    """The status, engine and output of each frame, from one request."""
    memory = client.share(1, len(frames) * SIZE)
    items, offset = [], 24 + 64 * len(frames)
    for i, frame in enumerate(frames):
        items.append(span(0, offset, len(frame)) + span(1, i * SIZE, SIZE) + params(engine=OPENCL))
        offset += len(frame)
    client.socket.settimeout(BUILD_PATIENCE)
    results = client.call(Type.DECODE, decode(items, b"".join(frames))).results
    return [(r.status, r.engine, memory[i * SIZE:i * SIZE + r.size]) for i, r in enumerate(results)]


def decode_with_the_others(path: str, line: threading.Barrier, frames: list[bytes]) -> list[tuple[int, int, bytes]]:
    with Client(path) as client:
        line.wait(PATIENCE)
        return decode_frames(client, frames)


class Batching(unittest.TestCase):
    daemon: Daemon

    @classmethod
    def setUpClass(cls) -> None:
        cls.daemon = cls.enterClassContext(Daemon("--set", "batch-delay=1000"))
        with Client(cls.daemon.socket) as client:
            client.socket.settimeout(BUILD_PATIENCE)
            devices = client.ask(DEVICES)
        if "ready" not in [device["state"] for device in devices["devices"]]:
            raise AssertionError(f"no OpenCL device is ready: {devices}")

    def test_one_batch_serves_several_processes_and_a_bad_item_fails_alone(self) -> None:
        texts = [[sample(SIZE, 10 * client + i) for i in range(3)] for client in range(CLIENTS)]
        frames = [[compress(text) for text in own] for own in texts]
        expected = [[(Status.OK, OPENCL, text) for text in own] for own in texts]
        frames[1][1] = frames[1][1][:-1] + bytes([frames[1][1][-1] ^ 1])  # only the device can find this out
        expected[1][1] = (Status.CHECKSUM, OPENCL, b"")

        before = self.daemon.status()
        with multiprocessing.Manager() as manager, ProcessPoolExecutor(CLIENTS) as pool:
            task = partial(decode_with_the_others, self.daemon.socket, manager.Barrier(CLIENTS))
            outcomes = list(pool.map(task, frames))
        after = self.daemon.status()
        self.assertEqual(outcomes, expected)
        self.assertEqual((after["batches"] - before["batches"], after["max_clients_per_batch"]), (1, CLIENTS))

    def test_a_thousand_frames_take_as_many_dispatches_as_ten(self) -> None:
        texts = [sample(SIZE, seed) for seed in range(10)]
        frames = [compress(text) for text in texts]
        dispatches = []
        for copies in (1, 100):
            before = self.daemon.status()["dispatches"]
            with Client(self.daemon.socket) as client:
                outcomes = decode_frames(client, frames * copies)
            self.assertEqual(outcomes, [(Status.OK, OPENCL, text) for text in texts] * copies)
            dispatches.append(self.daemon.status()["dispatches"] - before)
        self.assertGreater(dispatches[0], 0)
        self.assertEqual(dispatches[1], dispatches[0])

    def downloads_for(self, places: list[int], size: int, bad: int = -1) -> int:
        """Decodes a frame to each place, and checks every byte of the region."""
        def downloads() -> int:
            return int(self.daemon.status()["stages"].get("download", {"count": 0})["count"])

        texts = [sample(size, seed) for seed in range(len(places))]
        frames, expected = [compress(text) for text in texts], bytearray(b"\xEE" * (max(places) + size + 100))
        items, offset, before = [], 24 + 64 * len(frames), downloads()
        with Client(self.daemon.socket) as client:
            memory = client.share(1, len(expected))
            memory[:len(expected)] = expected
            for i, (place, text, frame) in enumerate(zip(places, texts, frames, strict=True)):
                items.append(span(0, offset, len(frame) - (i == bad)) + span(1, place, size) + params(0, OPENCL, TIMED))
                offset += len(frame)
                if i != bad:
                    expected[place:place + size] = text
            client.call(Type.DECODE, decode(items, b"".join(frames)))
            self.assertTrue(memory[:len(expected)] == expected)
        return downloads() - before

    @unittest.skipIf(os.environ.get("THAW_TEST_DRIVER", "nvidia") != "nvidia", "that driver gets no rectangles")
    def test_evenly_spaced_outputs_take_one_download_and_others_go_in_pairs(self) -> None:
        size = 50001
        even = [7 + i * (size + 33) for i in range(10)]
        adjacent = self.downloads_for([i * size for i in range(10)], size)
        self.assertEqual(self.downloads_for(even, size), adjacent)
        self.assertEqual(self.downloads_for(even, size, bad=4), adjacent + 1)
        self.assertEqual(self.downloads_for([place + i * i for i, place in enumerate(even)], size), adjacent + 4)
        self.assertEqual(self.downloads_for(even[::-1], size), adjacent + 9)


if __name__ == "__main__":
    unittest.main()
