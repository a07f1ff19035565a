#!/usr/bin/env python3
"""Time one file's decoding as a stream with several feeds in flight, and print a line of JSON for each size of room.

The input is in shared memory beforehand. Every byte of the first run is compared with the original, which is the file
of that name less its suffix. The timed runs leave the rooms unread.
"""
import argparse
import collections
import json
import mmap
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "service"))

from wire import AUTO, END, FINISHED, LONG, MIB, OPENCL, QUEUED, Client, Status, Type, by_id, params, span  # noqa: E402

INPUT, OUTPUT, STREAM = 1, 2, 1
FEEDS = 4


def decode(client: Client, engine: int, size: int, room: int, take: Callable[[int, int], None]) -> None:
    """Sends input for twice as many rooms as are in flight, even if it does not shrink."""
    client.call(Type.OPEN, by_id(STREAM) + params(engine=engine))
    rooms, in_flight = collections.deque(range(0, FEEDS * room, room)), collections.deque[int]()
    sent = consumed = flags = 0
    while not flags & FINISHED:
        while rooms:
            start, sent = sent, min(consumed + 2 * FEEDS * room, size)
            in_flight.append(rooms.popleft())
            client.send(Type.FEED, by_id(STREAM, QUEUED | LONG | END * (sent == size)) +
                        span(INPUT, start, sent - start) + span(OUTPUT, in_flight[-1], room))
        progress = client.receive().progress
        if progress.status != Status.OK:
            raise AssertionError(Status(progress.status).name)
        rooms.append(in_flight.popleft())
        take(rooms[-1], progress.produced)
        consumed, flags = consumed + progress.consumed, progress.flags
    for _ in in_flight:
        client.receive()
    client.call(Type.CLOSE, by_id(STREAM))


def measure(arguments: argparse.Namespace, room: int) -> float:
    """Gives the bytes decoded in a second."""
    size, engine = arguments.file.stat().st_size, AUTO if arguments.auto else OPENCL
    with Client(arguments.socket) as client, arguments.file.open("rb") as file, \
            arguments.file.with_suffix("").open("rb") as original:
        file.readinto(client.share(INPUT, size))
        output: mmap.mmap = client.share(OUTPUT, FEEDS * room)

        def compare(at: int, produced: int) -> None:
            if output[at:at + produced] != original.read(produced):
                raise AssertionError("thaw's bytes are wrong")

        decode(client, engine, size, room, compare)
        if original.read(1):
            raise AssertionError("thaw's bytes are too few")
        times = []
        for _ in range(arguments.runs):
            start = time.perf_counter()
            decode(client, engine, size, room, lambda *_: None)
            times.append(time.perf_counter() - start)
        return original.tell() / statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("socket")
    parser.add_argument("file", type=Path)
    parser.add_argument("rooms", type=int, nargs="+", metavar="MIB")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--auto", action="store_true", help="leave the engine to the daemon")
    arguments = parser.parse_args()
    for mib in arguments.rooms:
        print(json.dumps({"room_mib": mib, "gb_per_second": measure(arguments, mib * MIB) / 1e9}), flush=True)


if __name__ == "__main__":
    main()
