"""Fails each OpenCL call and each allocation of thawd in turn, once for every path that leads to it.

A round runs a little of everything. Whatever is reported as decoded must be exact, the daemon must live, a clean round
must then succeed in full, and at the end the daemon must stop cleanly with every OpenCL object released.
"""

import collections
import mmap
import sys
import unittest
import zlib

from faults import (
    A_CALL,
    AN_ALLOCATION,
    FRUGAL,
    NOTHING,
    PROFILES,
    Faults,
    Session,
    await_devices,
    device_region,
    far_reaching,
    framed,
    one_chunk,
)
from harness import Daemon, wait_until
from stage_support import GUARD, Filter, Kind, Placer, Stage, chunk_of, place
from wire import AUTO, CPU, DEVICES, KIB, MIB, OPENCL, TIMED, Client, Status, Type, load, memfd, params, sample

DEVICE = 3
SETTINGS = ("--batch-size=256K", "--device-memory=2M")  # so that small frames are cut, and histories take turns
TEXT = sample(6000)
LZ4_FRAME = b"\x04\x22\x4d\x18\x60\x40\x82" + b"\x0c\0\0\0\x2fab\x02\0\x05\x50cdefg" + bytes(4)
SMALL = [framed(TEXT), (zlib.compress(TEXT, wbits=31), TEXT), (LZ4_FRAME, b"ab" * 13 + b"cdefg")]
CHUNK = [one_chunk(3000)]
LONG = [far_reaching(600 * KIB)]
STREAMED = far_reaching(MIB)
FILTERS = (Filter(Kind.UNSHUFFLE, 2), Filter(Kind.DELTA, 2), Filter(Kind.CRC32C))
STAGED = [chunk_of(TEXT, name, Stage(len(TEXT), FILTERS, before_codec, 300, ((20, 300, 2000),)), 0, at)
          for name, before_codec, at in (("blosc", 0, 0), ("stored", 0, 300), ("zstd", 1, 700))]
STAGED_ROOM = 40000


class Round:
    """`failures` has a status for whatever did not succeed."""

    def __init__(self, daemon: Daemon) -> None:
        self.failures: set[tuple[str, Status]] = set()
        with Session(daemon, 2 * MIB) as self.session:
            self.session.ask(DEVICES)
            self.decode_items()
            self.decode_streams()
            self.decode_to_the_device()
        with Client(daemon.socket) as client:
            self.place_chunks(Placer(client, OPENCL, MIB))

    def note(self, what: str, status: int) -> bool:
        if status != Status.OK:
            self.failures.add((what, Status(status)))
        return status == Status.OK

    def decode_items(self) -> None:
        with_dictionary = self.note("dictionary", self.session.call(Type.LOAD, load(1, TEXT)).status)
        for frames, options in ((SMALL + CHUNK + LONG, params(engine=OPENCL)), (SMALL + LONG, params(engine=CPU)),
                                (SMALL + CHUNK, params(engine=AUTO, flags=TIMED)),
                                (SMALL, params(engine=OPENCL, dictionary=with_dictionary))):
            for status, _ in self.session.outcomes(frames, options):
                self.note("item", status)

    def decode_streams(self) -> None:
        frame, content = STREAMED
        starts = {number: self.session.begin_stream(number, frame) for number in (1, 2)}
        for number, (first, start) in starts.items():
            last, end = self.session.end_stream(number, frame)
            if self.note("stream", first.status) and self.note("stream", last.status) and start + end != content:
                sys.exit("a stream gave wrong bytes")

    def decode_to_the_device(self) -> None:
        fd = memfd(MIB)
        memory = mmap.mmap(fd, MIB)
        if self.note("import", self.session.offer(device_region(DEVICE, MIB), fd).status):
            self.session.submit(LONG, region=DEVICE)
            if self.note("item", self.session.receive().results[0].status) and not memory[:].startswith(LONG[0][1]):
                sys.exit("a device region got wrong bytes")

    def place_chunks(self, placer: Placer) -> None:
        for placer.engine in (OPENCL, CPU):
            if all([self.note("item", result.status) for result in placer.run(STAGED, STAGED_ROOM)]):
                array = bytearray([GUARD]) * STAGED_ROOM
                for chunk in STAGED:
                    place(chunk, array)
                if placer.array[:STAGED_ROOM] != array:
                    sys.exit("an array got wrong bytes")


class Sweep(unittest.TestCase):
    def round_with_a_fault(self, daemon: Daemon, kind: int) -> None:
        try:
            failures = Round(daemon).failures
        except (AssertionError, EOFError, ConnectionError, FileNotFoundError) as error:
            # Without memory for a request, the daemon refuses all of it, or ends its connection. Without memory for
            # its engines it exits, and takes its socket away.
            if kind == A_CALL or "wrong bytes" in str(error):
                raise
            return
        for what, status in failures:
            self.assertLess(status, Status.CORRUPT, f"{what}: the input is blamed")
            if kind == A_CALL and what == "item":  # only a device that was never found may cost an item
                self.assertEqual(status, Status.NO_DEVICE)
                self.assertRegex(self.control.last_failed.decode(), "clGet(Platform|Device)")

    def run_daemon(self, env: dict[str, str], kind: int) -> None:
        self.control.armed = kind
        try:
            daemon = Daemon(*FRUGAL, *SETTINGS, env=env).__enter__()
        except AssertionError as error:
            self.assertRegex(str(error), "^thawd exited with [12]:")
            self.counts[self.control.last_failed.decode()] += 1
            return
        try:
            while True:
                self.round_with_a_fault(daemon, kind)
                if self.control.armed == kind:
                    break
                self.counts[self.control.last_failed.decode()] += 1
                if "cannot start the engines" in daemon.log():
                    self.assertEqual(daemon.wait(), 1)
                    return
                wait_until(lambda: await_devices(daemon) and daemon.status()["device_state"] == "ready", "the device")
                self.assertEqual(Round(daemon).failures, set())
                self.control.armed = kind
        except BaseException:
            print(f"after {self.control.last_failed.decode()} failed:\n{daemon.log()[-3000:]}", file=sys.stderr)
            raise
        finally:
            self.control.armed = NOTHING
            daemon.__exit__()
        self.assertEqual((self.control.objects, self.control.unacquired_uses), (0, 0))

    def sweep(self, kind: int) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        with Faults(profile=PROFILES.index("rocm"), imports=1) as faults:  # its pins take the most calls
            self.control = faults.control
            before = -1
            while before < self.control.site_count:  # what happens only once in a daemon's life needs a new one
                before = self.control.site_count
                self.control.objects = self.control.unacquired_uses = 0
                with self.subTest(first_fault=before):
                    self.run_daemon(faults.env, kind)
        print(f"{self.counts.total()} faults:", dict(self.counts), file=sys.stderr)

    def test_each_opencl_call(self):
        self.sweep(A_CALL)
        self.assertGreaterEqual(len(self.counts), 20)

    def test_each_allocation(self):
        self.sweep(AN_ALLOCATION)
        self.assertLessEqual({"malloc", "calloc", "mmap", "pthread_create"}, set(self.counts))


if __name__ == "__main__":
    unittest.main()
