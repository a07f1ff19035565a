"""What differs between vendors' drivers, as tests/faults/drivers.c plays them. `make check-drivers` runs the other
service tests under the same profiles."""

import mmap
import os
import random
import tempfile
import unittest
import zlib
from pathlib import Path
from typing import Any

from faults import (
    PROFILES,
    FaultTest,
    Session,
    await_devices,
    await_hang,
    device_region,
    far_reaching,
    framed,
)
from harness import Daemon, wait_until
from wire import AUTO, CPU, END, KIB, MIB, OPENCL, Status, Type, by_id, load, memfd, params, sample

REFUSES_PINS, COPIES_PINS, SLOW, OFTEN_SLOW, WRONG_BYTES, ERRORS = range(1, 7)  # enum quirk
OUT_OF_RESOURCES, OUT_OF_HOST_MEMORY = 5, 6
ZSTD, DEFLATE = 1, 9
DEVICE = 3

ON_THE_DEVICE, ON_THE_CPU = {(Status.OK, OPENCL)}, {(Status.OK, CPU)}
SMALL = [framed(sample(3000, seed)) for seed in range(5)]
NOISE = [framed(random.Random(seed).randbytes(300 * KIB + seed)) for seed in range(4)]  # large on the way up too
LARGE = [framed(sample(64 * KIB) * 192)]
MARK = bytes.fromhex("e19cf38db7")
GUARD = b"\x5a"


def marked(size: int) -> bytes:
    """Any 12 bytes of it hold a whole mark."""
    chooser = random.Random(size)
    return b"".join(MARK + chooser.randbytes(3) for _ in range(size // 8))


def with_words(content: bytes, words: bytes) -> list[tuple[int, bytes]]:
    """Each format's number, and a frame that copies from these words as its dictionary but does not name it."""
    packer = zlib.compressobj(wbits=-15, zdict=words)
    with tempfile.NamedTemporaryFile() as file:
        file.write(words)
        file.flush()
        return [(ZSTD, framed(content, "-D", file.name, "--no-check")[0]),
                (DEFLATE, packer.compress(content) + packer.flush())]


class DriverTest(FaultTest):
    profile = ""

    def start(self, *args: str, env: dict[str, str] | None = None, **settings: Any) -> Daemon:
        daemon = super().start(*args, env=env, **{"profile": PROFILES.index(self.profile), **settings})
        self.devices = await_devices(daemon)
        return daemon


class Isolation:
    """No byte that one client leaves in staging, an arena or a resident page reaches the next."""

    def leave_secrets(self) -> None:
        """Through each of those, in small and in large ranges."""
        secret, regions = marked(MIB), self.daemon.status()["regions"]
        with Session(self.daemon) as first:
            first.call(Type.LOAD, load(1, secret))
            self.assertEqual(first.outcomes(SMALL, params(engine=OPENCL, dictionary=1)), ON_THE_DEVICE)
            frame, _ = framed(secret)
            self.assertEqual(first.begin_stream(1, frame)[1] + first.end_stream(1, frame)[1], secret)
            first.submit([framed(secret[:20 * KIB])] * 50 + [(frame, secret)], gap=7)
            self.assertEqual({result.status for result in first.receive().results}, {Status.OK})
        self.await_status(regions=regions, streams=0)

    def test_copies_from_before_the_start_find_nothing(self):
        self.start("--batches-in-flight=1", "--batch-size=256K")
        words, own = random.Random(1).randbytes(20 * KIB), random.Random(2).randbytes(3 * KIB)
        frames = with_words(own + words[:5 * KIB], words)
        with Session(self.daemon) as second:
            second.call(Type.LOAD, load(1, words[-KIB:]))
            for form, frame in frames:
                for dictionary in (0, 1):
                    self.leave_secrets()
                    options = params(form, OPENCL, dictionary=dictionary)
                    self.assertEqual(second.outcomes([(frame, bytes(MIB))], options), {(Status.OFFSET, OPENCL)})
                    second.call(Type.OPEN, by_id(1) + options)
                    second.feed(1, frame[:2 * KIB])
                    self.assertEqual(second.feed(1, frame[2 * KIB:], END)[0].status, Status.OFFSET)
                    second.call(Type.CLOSE, by_id(1))
                    self.assertEqual(second.output.find(MARK, 0), -1)

    def test_only_an_items_own_bytes_are_delivered(self):
        self.start("--batches-in-flight=1")
        self.leave_secrets()
        second, gap = self.session(), 13
        broken = [(frame[:-1] + bytes([frame[-1] ^ 1]), bytes(len(content))) for frame, content in (SMALL[0], NOISE[0])]
        frames = [SMALL[1], broken[0], SMALL[2], NOISE[1], broken[1], NOISE[2], SMALL[3]]
        second.submit(frames, gap=gap)
        self.assertEqual([result.status == Status.OK for result in second.receive().results],
                         [each not in broken for each in frames])
        expected = b"".join(bytes(gap) + content for _, content in frames)
        self.assertTrue(second.output[:] == expected.ljust(len(second.output), b"\0"))

    def test_a_download_that_fails_leaves_staging_unread(self):
        self.start("--batches-in-flight=1", error=4)
        self.leave_secrets()
        second = self.session()
        self.control.failing = b"clEnqueueReadBuffer"
        self.assertEqual(second.outcomes(SMALL + NOISE), {(Status.DEVICE_MEMORY, OPENCL)})
        self.assertEqual(second.output.find(MARK, 0), -1)


class Profile(Isolation):
    method: str

    def test_regions_are_reached_in_the_drivers_way_and_take_no_device_memory(self):
        self.start("--device-memory=64M")
        self.assertEqual((self.devices[0]["transfers"], self.devices[0]["cores"]), (self.method, 2))
        before = self.control.direct_bytes
        with Session(self.daemon, 100 * MIB + 1) as session:
            session.output[-MIB:] = GUARD * MIB
            for _ in range(2):
                self.assertEqual(session.outcomes(NOISE), ON_THE_DEVICE)
            self.assertTrue(session.output[-MIB:] == GUARD * MIB)
            self.assertEqual(self.control.pins, 0 if self.method == "direct" else 2)
        self.assertGreaterEqual(self.control.direct_bytes - before, 4 * sum(len(content) for _, content in NOISE))
        self.assertEqual(self.control.unrecognised_bytes, 0)
        self.assertEqual(self.control.buffer_bytes, self.daemon.status()["device_memory"])
        self.assertLessEqual(self.control.most_buffer_bytes, 64 * MIB)
        wait_until(lambda: self.control.pins == 0, "the pins to go")

    def test_a_lack_of_memory_ends_no_stream(self):
        self.start()
        streaming, other = self.session(), self.session()
        frame, content = far_reaching(2 * MIB)
        _, start = streaming.begin_stream(1, frame)
        self.control.capacity = self.control.buffer_bytes
        self.assertEqual(other.outcomes(LARGE), {(Status.DEVICE_MEMORY, OPENCL)})
        self.assertEqual(other.outcomes(LARGE, params(engine=AUTO)), ON_THE_CPU)
        self.control.refusals = 1  # this time the stream's own arena
        self.assertTrue(start + streaming.end_stream(1, frame)[1] == content)
        self.assertEqual((self.control.refusals, self.daemon.status()["device_failures"]), (0, 0))

    def test_a_history_takes_the_memory_of_idle_arenas(self):
        self.start()
        session = self.session()
        self.assertEqual(session.outcomes(SMALL), ON_THE_DEVICE)
        self.control.refusals = 1
        frame, content = far_reaching(MIB)
        self.assertTrue(session.begin_stream(1, frame)[1] + session.end_stream(1, frame)[1] == content)
        self.assertEqual(self.control.refusals, 0)

    def test_parts_are_sized_by_cores_and_submitted_one_by_one(self):
        self.start()
        self.control.most_groups = self.control.most_kernels_per_flush = 0
        self.assertEqual(self.session().outcomes([framed(sample(40) * 2)] * 6000), ON_THE_DEVICE)
        self.assertIn(self.control.most_groups, range(1024, 2 * 1024 + 1))
        if self.profile != "nvidia":
            self.assertEqual(self.control.most_kernels_per_flush, 1)


class Resets:
    """ROCm ends the process instead."""

    def test_a_hang_is_noticed_and_answered(self):
        self.start("--batches-in-flight=1")
        self.leave_secrets()
        session = self.session()
        self.control.is_reset = 1
        self.assertEqual(session.outcomes(SMALL), {(Status.NO_DEVICE, AUTO)})
        self.assertEqual(session.output.find(MARK, 0), -1)
        self.assertEqual(session.outcomes(LARGE, params(engine=AUTO)), ON_THE_CPU)
        self.assertLessEqual({"device_state": "none", "device_failures": 1}.items(), self.daemon.status().items())
        self.control.is_reset = 0
        self.await_status(device_state="ready")
        self.assertEqual(session.outcomes(NOISE), ON_THE_DEVICE)
        self.assertEqual(await_devices(self.daemon)[0]["transfers"], self.method)


class Nvidia(Profile, DriverTest):
    profile, method = "nvidia", "pinned"

    def test_a_pin_holds_up_no_other_batch(self):
        """Two batches would fill a transfer queue. They pin their input, and then others only their output."""
        self.start()
        bystander = self.session()
        for frames in (NOISE * 8, LARGE):
            pinning = [self.session(32 * MIB) for _ in range(2)]
            self.control.hangs, self.control.held_pins = 0, 32 * MIB
            for count, session in enumerate(pinning, 1):
                session.submit(frames)
                wait_until(lambda count=count: self.control.hangs >= count, "a pin")
            bystander.socket.settimeout(60)
            self.assertEqual(bystander.outcomes(LARGE), ON_THE_DEVICE)
            self.control.held_pins = 0
            for session in pinning:
                self.assertEqual({result.status for result in session.conclude(frames)}, {Status.OK})

    def test_output_on_the_device_is_checked_through_pinned_memory(self):
        self.start("--batch-size=5M", imports=1)
        session, fd = self.session(), memfd(16 * MIB)
        memory = mmap.mmap(fd, 16 * MIB)
        self.assertEqual(session.offer(device_region(DEVICE, 16 * MIB), fd).status, Status.OK)
        frame, content = framed(b"".join(sample(99 * KIB, seed) * 10 for seed in range(11)))
        self.control.unrecognised_bytes = 0
        for data, status in ((frame, Status.OK), (frame[:-1] + bytes([frame[-1] ^ 1]), Status.CHECKSUM)):
            session.submit([(data, content)], region=DEVICE, gap=3)
            self.assertEqual(session.receive().results[0].status, status)
        self.assertTrue(memory[3:3 + len(content)] == content)
        self.assertEqual(self.control.unrecognised_bytes, 0)


class Intel(Profile, Resets, DriverTest):
    profile, method = "intel", "mapped"

    def test_a_command_that_lacks_memory_keeps_the_context(self):
        self.start()
        session = self.session()
        for error, status in ((OUT_OF_RESOURCES, Status.DEVICE_MEMORY), (OUT_OF_HOST_MEMORY, Status.NO_MEMORY)):
            self.control.error, self.control.failing = error, b"clEnqueueNDRangeKernel"
            self.assertEqual(session.outcomes(SMALL), {(status, OPENCL)})
            self.control.failing = b""
            self.assertEqual(session.outcomes(SMALL), ON_THE_DEVICE)
        self.assertEqual(self.daemon.status()["device_failures"], 0)

    def test_a_discrete_gpu_is_preferred_to_a_larger_integrated_one(self):
        self.start(integrated_devices=0b01, env={"POCL_DEVICES": "pthread pthread"})
        self.assertEqual([(each["integrated"], each["cores"], each["state"]) for each in self.devices],
                         [(False, 2, "ready"), (True, 4, "unused")])


class Rocm(Profile, DriverTest):
    profile, method = "rocm", "mapped"


class Rusticl(Profile, Resets, DriverTest):
    profile, method = "rusticl", "direct"


class Staged(Isolation, DriverTest):
    profile = "rocm"

    def start(self, *args: str, env: dict[str, str] | None = None, **settings: Any) -> Daemon:
        return super().start(*args, env=env, **{"quirk": REFUSES_PINS, **settings})

    def assert_staged(self, quirk: int, why: str) -> None:
        self.start(quirk=quirk)
        self.await_status(device_state="ready")
        self.assertEqual(await_devices(self.daemon)[0]["transfers"], "staged")
        self.assertIn(f"staging all transfers in place of mapped ones: {why}", self.daemon.log())
        before = self.control.direct_bytes
        self.assertEqual(self.session().outcomes(NOISE + SMALL), ON_THE_DEVICE)
        self.assertEqual((self.control.pins, self.control.direct_bytes), (0, before))

    def test_a_driver_that_refuses_pins(self):
        self.assert_staged(REFUSES_PINS, "the driver")

    def test_a_driver_that_copies_pins(self):
        self.assert_staged(COPIES_PINS, "the driver would copy each region")

    def test_a_slow_method(self):
        self.assert_staged(SLOW, "they are slow")

    def test_a_method_that_gives_wrong_bytes(self):
        self.assert_staged(WRONG_BYTES, "they give wrong bytes")

    def test_a_method_that_gives_errors(self):
        self.assert_staged(ERRORS, "the driver fails on them")

    def test_noise_does_not_change_the_choice(self):
        self.start(quirk=OFTEN_SLOW)
        self.assertEqual(self.devices[0]["transfers"], "mapped")


class WithoutSystemd(DriverTest):
    profile = "intel"

    def end_faults(self) -> None:
        """The daemon has gone, and not through its usual clean-up."""
        self.control.objects = 0

    def test_the_daemon_exits_if_the_device_stays_lost(self):
        self.start()
        self.control.is_reset = 1
        with Session(self.daemon) as session:
            self.assertEqual(session.outcomes(SMALL), {(Status.NO_DEVICE, AUTO)})
        self.assertEqual(self.daemon.wait(), 1)
        self.assertIn("lost, since no new context works", self.daemon.log())

    def test_the_daemon_says_so_and_exits_if_the_driver_is_stuck(self):
        self.start()
        session = self.session()
        self.control.hanging = b"clWaitForEvents"
        session.submit(SMALL)
        await_hang(self.control)
        self.await_status(device_state="stuck", devices_ready=0)
        self.assertEqual(await_devices(self.daemon)[0]["state"], "stuck")
        self.assertEqual(self.daemon.wait(), 1)
        self.assertTrue(session.is_closed())


class Checksums(DriverTest):
    def test_there_is_a_thread_for_each_core(self):
        self.start()
        names = [path.read_text() for path in Path("/proc", str(self.daemon.pid), "task").glob("*/comm")]
        self.assertEqual(names.count("checksums\n"), min(max(len(os.sched_getaffinity(0)), 2), 32))


if __name__ == "__main__":
    unittest.main()
