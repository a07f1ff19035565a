"""The device-memory budget, measured by what the daemon asks of OpenCL."""

import random
import tempfile
import unittest
import zlib

from faults import FaultTest, await_devices, far_reaching, framed, one_chunk
from wire import AUTO, KIB, MIB, OPENCL, Status, Type, load, params

ZLIB = 8
# Each ends after a first block of four stored bytes.
CUT_SHORT = {"zstd": bytes.fromhex("28b52ffd0038200000") + b"thaw",
             "LZ4": bytes.fromhex("04224d184040c004000080") + b"thaw"}


class Budget(FaultTest):
    def test_it_holds_while_histories_grow_to_their_limit(self):
        await_devices(self.start("--device-memory=64M", "--batches-in-flight=4"))
        sessions = [self.session(48 * MIB) for _ in range(2)]
        frames = [[far_reaching(44 * MIB, 1)], [far_reaching(12 * MIB, 2)]]
        for session, own in zip(sessions, frames, strict=True):
            session.submit(own)
        for session, own in zip(sessions, frames, strict=True):
            self.assertEqual(session.conclude(own)[0].status, Status.OK)
        self.assertIn(self.control.most_buffer_bytes, range(56 * MIB, 64 * MIB + 1))

    def test_a_chunk_that_cannot_be_cut_may_have_all_of_it(self):
        await_devices(self.start("--device-memory=64M"))
        session = self.session(80 * MIB)
        frame, content = far_reaching(20 * MIB)
        _, start = session.begin_stream(1, frame)
        self.assertEqual(session.outcomes([one_chunk(8 * MIB)], params(engine=AUTO)), {(Status.OK, OPENCL)})
        self.assertGreater(self.daemon.status()["device_memory"], 40 * MIB)
        self.assertEqual(session.outcomes([one_chunk(70 * MIB)], params(engine=AUTO)), {(Status.DEVICE_MEMORY, OPENCL)})
        self.assertTrue(start + session.end_stream(1, frame)[1] == content)
        self.assertLessEqual(self.control.most_buffer_bytes, 64 * MIB)

    def test_auto_streams_take_turns_in_resident_memory(self):
        await_devices(self.start("--device-memory=12M", as_gpu=1))
        session = self.session()
        frames = {number: far_reaching(4 * MIB, number) for number in range(1, 6)}
        starts = {number: session.begin_stream(number, frame, params(engine=AUTO))
                  for number, (frame, _) in frames.items()}
        self.assertEqual({(progress.status, progress.engine) for progress, _ in starts.values()}, {(Status.OK, OPENCL)})
        for number, (frame, content) in frames.items():
            self.assertTrue(starts[number][1] + session.end_stream(number, frame)[1] == content)

    def test_frames_that_are_cut_short_keep_no_history(self):
        await_devices(self.start("--device-memory=64M"))
        session = self.session()
        for name, frame in CUT_SHORT.items():
            with self.subTest(name):
                self.assertEqual(session.outcomes([(frame, b"thaw")] * 1000, params(engine=OPENCL)),
                                 {(Status.TRUNCATED, OPENCL)})

    def test_formats_that_use_different_parts_of_a_dictionary_share_it(self):
        self.start()
        session = self.session()
        words = random.Random(1).randbytes(300 * KIB)
        session.call(Type.LOAD, load(1, words))
        with tempfile.NamedTemporaryFile() as file:
            file.write(words)
            file.flush()
            zstd = framed(words[-5000:], "-D", file.name)
        packer = zlib.compressobj(zdict=words)
        deflated = packer.compress(words[-5000:]) + packer.flush(), words[-5000:]
        for frame, form in ((deflated, ZLIB), (zstd, AUTO), (deflated, ZLIB)):
            self.assertLess(len(frame[0]), 200)
            self.assertEqual(session.outcomes([frame], params(form, OPENCL, dictionary=1)), {(Status.OK, OPENCL)})

    def test_a_stalled_stream_gives_its_memory_back_and_goes_on_later(self):
        self.start()
        session = self.session()
        frame, content = far_reaching(2 * MIB)
        _, start = session.begin_stream(1, frame)
        self.assertGreater(self.control.buffer_bytes, 2 * MIB)
        self.await_status(device_memory=0)
        self.assertEqual(self.control.buffer_bytes, 0)
        self.assertTrue(start + session.end_stream(1, frame)[1] == content)


if __name__ == "__main__":
    unittest.main()
