"""Devices that fail, hang, come late or come in pairs."""

import os
import shutil
import socket
import tempfile
import unittest
from pathlib import Path

from faults import OUT_OF_DEVICE_MEMORY, FaultTest, await_devices, far_reaching, framed
from harness import PATIENCE, wait_until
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
    def test_a_stuck_device_silences_the_watchdog_and_new_work_avoids_it(self):
        manager = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), "notify")
        manager.bind(str(path))
        await_devices(self.start(as_gpu=1, env={"NOTIFY_SOCKET": str(path), "WATCHDOG_USEC": "3000000"}))

        def hears_a_beat(seconds: float) -> bool:
            manager.settimeout(seconds)
            try:
                while manager.recv(100) != b"WATCHDOG=1":
                    pass
            except TimeoutError:
                return False
            return True

        stuck, other = self.session(), self.session()
        self.assertTrue(hears_a_beat(PATIENCE))
        self.control.hanging = b"clEnqueueReadBuffer"
        stuck.submit(SMALL)
        wait_until(lambda: not hears_a_beat(3), "the watchdog's time to pass in silence")
        self.assertIn("a device has been stuck", self.daemon.log())
        self.assertEqual(other.outcomes(LARGE, params(engine=AUTO)), ON_THE_CPU)
        self.control.hanging = b""
        self.assertEqual({result.status for result in stuck.conclude(SMALL)}, {Status.OK})
        self.assertTrue(hears_a_beat(PATIENCE))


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
