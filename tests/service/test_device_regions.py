"""Output into a client's device memory, for which tests/faults lets a memfd stand."""

import mmap
import os
import random
import tempfile
import unittest

from faults import DMA_BUF, FaultTest, Session, await_devices, device_region, framed, uuid_of
from harness import wait_until
from wire import AUTO, CPU, DEVICES, KIB, MIB, OPENCL, Status, Type, by_id, holdings, memfd, params, sample

DEVICE = 3
GUARD = b"\xa5"


class DeviceRegions(FaultTest):
    def imported(self, session: Session, size: int, device: int = 0) -> mmap.mmap:
        fd = memfd(size)
        memory = mmap.mmap(fd, size)
        memory[:] = GUARD * size
        reply = session.offer(device_region(DEVICE, size, uuid_of(device)), fd)
        self.assertEqual(reply.status, Status.OK, reply.text)
        return memory

    def assert_delivered(self, session: Session, memory: mmap.mmap, frames, engine: int = AUTO, gap: int = 0) -> None:
        """Not a byte beside the outputs may change."""
        memory[:] = GUARD * len(memory)
        session.submit(frames, params(engine=engine), DEVICE, gap)
        results = session.receive().results
        self.assertEqual({(Status(result.status), result.engine) for result in results}, {(Status.OK, OPENCL)})
        expected = b"".join(GUARD * gap + content for _, content in frames)
        self.assertTrue(memory[:] == expected.ljust(len(memory), GUARD))

    def test_outputs_of_every_size_and_alignment_arrive_and_nothing_else(self):
        self.start(imports=1)
        session = self.session()
        memory = self.imported(session, 4 * MIB)
        frames = [framed(sample(size, size)) for size in (*range(10), 16383, 16384, 16385, 70001)]
        many = random.Random(1).choices(frames[:10], k=1000)
        for gap in (0, 1, 3, 6):
            self.assert_delivered(session, memory, frames + many, gap=gap)

    def test_a_failed_item_writes_nothing(self):
        self.start(imports=1)
        session = self.session()
        memory = self.imported(session, MIB)
        frame, content = framed(sample(50000))
        session.submit([(frame, content), (frame[:-1] + bytes([frame[-1] ^ 1]), content)], region=DEVICE)
        self.assertEqual([result.status for result in session.receive().results], [Status.OK, Status.CHECKSUM])
        self.assertTrue(memory[:] == content.ljust(MIB, GUARD))

    def test_the_checksum_of_a_frame_in_slices_is_verified(self):
        self.start("--batch-size=5M", imports=1)
        session = self.session()
        memory = self.imported(session, 8 * MIB)
        frame, content = framed(sample(100 * KIB) * 70)
        self.assert_delivered(session, memory, [(frame, content)], gap=5)
        session.submit([(frame[:-1] + bytes([frame[-1] ^ 1]), content)], region=DEVICE)
        self.assertEqual(session.receive().results[0].status, Status.CHECKSUM)

    def test_the_cpu_engine_cannot_serve_it(self):
        self.start(imports=1)
        session = self.session()
        memory = self.imported(session, MIB)
        session.submit([framed(b"small")], params(engine=CPU), DEVICE)
        self.assertEqual(session.receive().results[0].status, Status.UNSUPPORTED)
        self.assertEqual(memory[:5], GUARD * 5)

    def test_bad_offers_are_refused_and_nothing_is_kept(self):
        self.start(imports=1)
        session = self.session()
        session.ask(DEVICES)
        before = holdings(self.daemon)
        reading, writing = os.pipe()
        os.close(writing)
        with tempfile.TemporaryFile() as file:
            file.truncate(MIB)
            plain_file = os.dup(file.fileno())
        for body, fd, status, words in (
            (device_region(DEVICE, MIB + 1), memfd(MIB), Status.BAD_REGION, "smaller than the size claimed"),
            (device_region(DEVICE, MIB), memfd(MIB, seals=0), Status.BAD_REGION, "not exported device memory"),
            (device_region(DEVICE, MIB), reading, Status.BAD_REGION, "not exported device memory"),
            (device_region(DEVICE, MIB), plain_file, Status.BAD_REGION, "not exported device memory"),
            (device_region(DEVICE, MIB), os.open(os.devnull, os.O_RDWR), Status.BAD_REGION, "the driver refuses"),
            (device_region(DEVICE, MIB, uuid_of(1)), memfd(MIB), Status.NO_DEVICE, "UUID"),
            (device_region(DEVICE, MIB, kind=DMA_BUF), memfd(MIB), Status.UNSUPPORTED, "external_memory_dma_buf"),
        ):
            reply = session.offer(body, fd)
            self.assertEqual(Status(reply.status), status, reply.text)
            self.assertIn(words, reply.text)
        self.assert_delivered(session, self.imported(session, MIB), [framed(b"small")])
        self.assertEqual(session.call(Type.UNREGISTER, by_id(DEVICE)).status, Status.OK)
        wait_until(lambda: holdings(self.daemon) == before, "the descriptors and mappings to go")
        self.assertEqual(await_devices(self.daemon)[0]["failures"], 0)

    def test_a_device_without_the_extension_says_so(self):
        self.start()
        reply = self.session().offer(device_region(DEVICE, MIB), memfd(MIB))
        self.assertEqual(reply.status, Status.UNSUPPORTED)
        self.assertIn("unsupported: no OpenCL device in use has cl_khr_external_memory_opaque_fd", reply.text)

    def test_only_the_device_with_its_uuid_serves_it_and_again_after_a_failure(self):
        self.start(imports=1, env={"POCL_DEVICES": "pthread pthread"})
        session = self.session()
        memory = self.imported(session, MIB, device=1)
        frames = [framed(sample(5000))] * 20
        self.assert_delivered(session, memory, frames)
        devices = await_devices(self.daemon)
        self.assertEqual([device["batches"] for device in devices], [0, 1])
        self.assertEqual(bytes.fromhex(devices[1]["uuid"].replace("-", "")), uuid_of(1))

        self.control.dead_devices = 0b10
        session.submit(frames, region=DEVICE)
        self.assertEqual({result.status for result in session.receive().results}, {Status.NO_DEVICE})
        self.control.dead_devices = 0
        self.await_status(devices_ready=2)
        self.assert_delivered(session, memory, frames)
        self.assertEqual(await_devices(self.daemon)[0]["batches"], 0)


if __name__ == "__main__":
    unittest.main()
