"""Devices that fail, hang, come late or come in pairs."""

import os
import shutil
import socket
import tempfile
import threading
import time
import unittest
from pathlib import Path

from faults import OUT_OF_DEVICE_MEMORY, FaultTest, Session, await_devices, await_hang, far_reaching, framed
from harness import wait_until
from test_programs import DEFLATE_KERNEL, GZIP_FRAME
from wire import AUTO, CPU, KIB, MIB, OPENCL, Status, Type, load, params, sample

ON_THE_DEVICE, ON_THE_CPU = {(Status.OK, OPENCL)}, {(Status.OK, CPU)}
SMALL = [framed(sample(3000, seed)) for seed in range(5)]
LARGE = [framed(sample(64 * KIB) * 192)]  # enough for `auto` to prefer a GPU
TWO_DEVICES = {"POCL_DEVICES": "pthread pthread"}


class Errors(FaultTest):
    def test_auto_work_finishes_on_the_cpu_and_the_device_comes_back(self):
        await_devices(self.start(as_gpu=1))
        session = self.session()
        words = sample(20 * KIB, 9)
        with tempfile.NamedTemporaryFile() as file:
            file.write(words)
            file.flush()
            referring = [framed(words[5000:9000], "-D", file.name)]
        session.call(Type.LOAD, load(1, words))
        self.assertEqual(session.outcomes(referring, params(engine=OPENCL, dictionary=1)), ON_THE_DEVICE)
        self.assertEqual(session.outcomes(LARGE, params(engine=AUTO)), ON_THE_DEVICE)

        self.control.dead_devices = 1
        self.assertEqual(session.outcomes(LARGE, params(engine=AUTO)), ON_THE_CPU)
        self.await_status(device_state="none", device_failures=1)
        self.assertEqual(self.control.objects, 0, "the driver can start afresh only once it has everything back")
        self.assertEqual(session.outcomes(LARGE, params(engine=AUTO)), ON_THE_CPU)
        self.assertEqual(session.outcomes(SMALL), {(Status.NO_DEVICE, AUTO)})
        self.assertEqual(await_devices(self.daemon)[0]["state"], "failed")

        self.control.dead_devices = 0
        self.await_status(device_state="ready")
        self.assertEqual(session.outcomes(LARGE, params(engine=AUTO)), ON_THE_DEVICE)
        self.assertEqual(session.outcomes(referring, params(engine=OPENCL, dictionary=1)), ON_THE_DEVICE)
        self.assertEqual(self.daemon.status()["frames"]["failed"], len(SMALL))

    def test_a_full_device_sends_auto_work_to_the_cpu_and_keeps_its_context(self):
        await_devices(self.start(as_gpu=1, error=OUT_OF_DEVICE_MEMORY))
        session = self.session()
        self.control.failing = b"clCreateBuffer"
        self.assertEqual(session.outcomes(LARGE, params(engine=AUTO)), ON_THE_CPU)
        self.assertEqual(session.outcomes(SMALL), {(Status.DEVICE_MEMORY, OPENCL)})
        self.control.failing = b""
        self.assertEqual(session.outcomes(SMALL), ON_THE_DEVICE)
        self.assertEqual(self.daemon.status()["device_failures"], 0)

    def test_a_job_that_fails_every_time_is_tried_three_times(self):
        await_devices(self.start())
        session = self.session()
        self.control.skipped = b"lz_walk"
        self.assertEqual(session.outcomes(SMALL[:1]), {(Status.DEVICE, OPENCL)})
        self.assertEqual(self.daemon.status()["batches"], 3)

    def test_only_a_stream_whose_history_was_on_the_device_ends(self):
        await_devices(self.start("--device-memory=4M"))
        session = self.session()
        frame, content = far_reaching(2 * MIB)
        starts = [session.begin_stream(number, frame)[1] for number in (1, 2)]  # the second pushes the first out
        self.control.dead_devices = 1
        self.assertEqual(session.outcomes(SMALL), {(Status.NO_DEVICE, AUTO)})
        self.control.dead_devices = 0
        self.await_status(device_state="ready")
        self.assertEqual(session.end_stream(2, frame)[0].status, Status.DEVICE)
        self.assertTrue(starts[0] + session.end_stream(1, frame)[1] == content)


class Hangs(FaultTest):
    def start_watched(self, period: float, **settings: object) -> None:
        self.manager = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), "notify")
        self.manager.bind(str(path))
        self.beats = []
        threading.Thread(target=self.listen, daemon=True).start()
        self.addCleanup(self.manager.shutdown, socket.SHUT_RD)
        self.period = period
        self.start(env={"NOTIFY_SOCKET": str(path), "WATCHDOG_USEC": str(int(period * 1e6))}, **settings)
        await_devices(self.daemon)

    def listen(self) -> None:
        while message := self.manager.recv(100):
            if message == b"WATCHDOG=1":
                self.beats.append(time.monotonic())

    def await_beats(self, count: int) -> None:
        wanted = len(self.beats) + count
        wait_until(lambda: len(self.beats) >= wanted, "the watchdog to be fed")

    def hang_a_batch(self) -> Session:
        session = self.session()
        self.await_beats(1)
        self.control.hangs, self.control.hanging = 0, b"clEnqueueReadBuffer"
        session.submit(SMALL)
        await_hang(self.control)
        self.hung_at = time.monotonic()
        return session

    def periods_until_silence(self) -> float:
        wait_until(lambda: time.monotonic() - self.beats[-1] > 2, "the watchdog to go unfed")
        self.assertIn("a device has been stuck", self.daemon.log())
        return (self.beats[-1] - self.hung_at) / self.period

    def assert_recovers(self, session: Session) -> None:
        self.control.hanging = b""
        self.assertEqual({result.status for result in session.conclude(SMALL)}, {Status.OK})
        self.await_beats(1)

    def test_a_stuck_device_silences_the_watchdog_and_new_work_avoids_it(self):
        self.start_watched(2, as_gpu=1, spins=1)
        stuck = self.hang_a_batch()
        self.assertLess(self.periods_until_silence(), 1)
        self.assertEqual(self.session().outcomes(LARGE, params(engine=AUTO)), ON_THE_CPU)
        self.assert_recovers(stuck)

    def test_a_cpu_device_that_uses_no_time_is_not_compiling(self):
        self.start_watched(2)
        stuck = self.hang_a_batch()
        self.assertLess(self.periods_until_silence(), 1)
        self.assert_recovers(stuck)

    @unittest.skipIf("THAW_TEST_DRIVER" in os.environ, "the device passes for a GPU")
    def test_a_cpu_device_may_compile_in_a_batch_for_sixty_periods(self):
        self.start_watched(0.1, spins=1)
        slow = self.hang_a_batch()
        self.assertAlmostEqual(self.periods_until_silence(), 60, delta=20)
        self.assert_recovers(slow)

    def test_a_build_may_hold_up_the_batches_of_a_gpu(self):
        self.start_watched(1, as_gpu=1, spins=1, slow_to_build=DEFLATE_KERNEL)
        building = self.session()
        building.submit([GZIP_FRAME])
        await_hang(self.control)
        held_up = self.hang_a_batch()
        self.await_beats(12)
        self.control.slow_to_build = b""
        self.assert_recovers(held_up)
        self.assertEqual(building.conclude([GZIP_FRAME])[0].status, Status.OK)


class Latecomers(FaultTest):
    def assert_serves_from_the_cpu_until(self, mend) -> None:
        session = self.session()
        self.assertEqual(session.outcomes(SMALL), {(Status.NO_DEVICE, AUTO)})
        self.assertEqual(session.outcomes(LARGE, params(engine=AUTO)), ON_THE_CPU)
        self.assertEqual(self.daemon.status()["device_state"], "none")
        mend()
        wait_until(lambda: self.daemon.status()["device_state"] != "none", "the device to be picked up")
        self.assertEqual(session.outcomes(SMALL), ON_THE_DEVICE)

    def test_a_driver_that_is_installed_later(self):
        installed = os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")
        folder = self.enterContext(tempfile.TemporaryDirectory())
        self.start(env={"OCL_ICD_VENDORS": folder})
        self.assert_serves_from_the_cpu_until(lambda: shutil.copytree(installed, folder, dirs_exist_ok=True))

    def test_a_device_that_gives_a_context_only_later(self):
        self.start(failing=b"clCreateContext")
        self.assert_serves_from_the_cpu_until(lambda: setattr(self.control, "failing", b""))


class Pairs(FaultTest):
    def batches(self) -> list[int]:
        return [device["batches"] for device in await_devices(self.daemon)]

    def test_both_work_and_either_can_fail(self):
        self.assertEqual([device["state"] for device in await_devices(self.start(env=TWO_DEVICES))], ["ready"] * 2)
        session = self.session(32 * MIB)
        frames = [framed(sample(64 * KIB))] * 400
        self.assertEqual(session.outcomes(frames), ON_THE_DEVICE)
        self.assertNotIn(0, self.batches(), "one large request is spread over both")
        for dead in (0, 1):
            self.control.dead_devices = 1 << dead
            self.assertEqual(session.outcomes(frames), ON_THE_DEVICE)
            self.assertEqual(await_devices(self.daemon)[dead]["state"], "failed")
            self.assertEqual(self.daemon.status()["device_state"], "ready")
            self.control.dead_devices = 0
            self.await_status(devices_ready=2)


if __name__ == "__main__":
    unittest.main()
