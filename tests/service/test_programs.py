"""A program is built aside and tried before it gets a client's work, and its failure costs only its formats."""

import struct
import tempfile
import unittest
import zlib
from pathlib import Path

from faults import Faults, FaultTest, Session, await_devices, await_hang, framed, one_chunk
from harness import Daemon
from wire import AUTO, CPU, KIB, MIB, OPENCL, Status, Type, params, sample

GZIP = 31  # zlib's window bits for it
CONTENT = sample(64 * KIB)
ZSTD_FRAME, GZIP_FRAME = framed(CONTENT), (zlib.compress(CONTENT, wbits=GZIP), CONTENT)
DEFLATE_KERNEL = b"deflate_parse"
LZ4_BLOCK = 4


def lz4_literals(content: bytes) -> tuple[bytes, bytes]:
    full, rest = divmod(len(content) - 15, 255)
    return b"\xf0" + b"\xff" * full + bytes([rest]) + content, content


class Programs(FaultTest):
    def state_of(self, program: str) -> str:
        return await_devices(self.daemon)[0]["programs"][program]

    def test_a_build_holds_up_only_the_jobs_that_need_it(self):
        await_devices(self.start(as_gpu=1, slow_to_build=DEFLATE_KERNEL))
        waiting, cancelling, other = self.session(), self.session(), self.session()
        mixed = [ZSTD_FRAME, GZIP_FRAME, ZSTD_FRAME]
        waiting.submit(mixed)
        await_hang(self.control)
        self.assertEqual(other.outcomes([ZSTD_FRAME]), {(Status.OK, OPENCL)})
        self.assertEqual(other.outcomes([GZIP_FRAME] * 200, params(engine=AUTO)), {(Status.OK, CPU)})
        self.assertEqual(self.state_of("deflate"), "unbuilt")

        tag = cancelling.submit([GZIP_FRAME])
        cancelling.send(Type.CANCEL, struct.pack("<Q", tag))
        self.assertEqual(cancelling.receive().results[0].status, Status.CANCELLED)
        self.assertTrue(waiting.is_silent())
        self.control.slow_to_build = b""
        self.assertEqual({result.status for result in waiting.conclude(mixed)}, {Status.OK})
        self.assertEqual(self.state_of("deflate"), "ready")

    def assert_only_gzip_is_lost(self, words: str) -> None:
        session = self.session()
        frames = [ZSTD_FRAME, GZIP_FRAME, ZSTD_FRAME]
        session.submit(frames)
        self.assertEqual([result.status for result in session.conclude(frames)],
                         [Status.OK, Status.NO_DEVICE, Status.OK])
        self.assertEqual(session.outcomes([GZIP_FRAME], params(engine=AUTO)), {(Status.OK, CPU)})
        self.assertEqual((self.state_of("core"), self.state_of("deflate")), ("ready", "failed"))
        self.assertIn(words, self.daemon.log())

    def test_a_program_that_does_not_build(self):
        self.start(unbuildable=DEFLATE_KERNEL)
        self.assert_only_gzip_is_lost("the kernels do not build")

    def test_a_program_that_gives_wrong_answers_is_built_from_source_once_more(self):
        cache = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.start(f"--cache-directory={cache}", skipped=DEFLATE_KERNEL)
        self.assert_only_gzip_is_lost("it failed the known-answer test (deflate)")
        self.assertEqual(self.daemon.log().count("building the kernels (deflate)"), 2)

    def test_the_kernels_for_long_members_are_tried_too(self):
        self.start(skipped=b"deflate_chain")
        self.assert_only_gzip_is_lost("it failed the known-answer test (deflate)")

    def build_on_a_gpu(self, call: bytes, fails: bool) -> None:
        await_devices(self.start("--cache-directory=", as_gpu=1))
        self.control.hanging, self.control.failing = (b"", call) if fails else (call, b"")
        session = self.session()
        session.submit([GZIP_FRAME])
        if not fails:
            await_hang(self.control)
            self.assertEqual(self.session().outcomes([ZSTD_FRAME]), {(Status.OK, OPENCL)})
            self.control.hanging = b""
        self.assertEqual(session.conclude([GZIP_FRAME])[0][:2], (Status.OK, OPENCL))

    def test_a_gpu_builds_in_a_context_of_its_own(self):
        self.build_on_a_gpu(b"clCreateContext", fails=False)

    def test_a_gpu_builds_without_room_for_a_second_context(self):
        self.build_on_a_gpu(b"clCreateContext", fails=True)

    def test_a_gpu_builds_though_it_cannot_load_a_binary(self):
        self.build_on_a_gpu(b"clCreateProgramWithBinary", fails=True)

    def test_a_damaged_cache_is_rebuilt(self):
        cache = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for damage in (None, lambda good: good[:len(good) // 2], lambda good: good[:100] + b"damage" + good[106:]):
            for file in cache.iterdir():
                file.write_bytes(damage(file.read_bytes()))
            with Daemon(f"--cache-directory={cache}") as daemon, Session(daemon) as session:
                self.assertEqual(session.outcomes([ZSTD_FRAME]), {(Status.OK, OPENCL)})
                self.assertIn("building the kernels (core)", daemon.log())
        with Daemon(f"--cache-directory={cache}") as daemon:
            await_devices(daemon)
            self.assertIn("kernels loaded from the cache (core)", daemon.log())

    def test_a_format_without_a_cpu_engine_waits_for_a_device_under_auto(self):
        self.start()
        session = self.session()
        mixed = [ZSTD_FRAME, one_chunk(3000), ZSTD_FRAME]
        session.submit(mixed, params(engine=AUTO))
        self.assertEqual([result[:2] for result in session.conclude(mixed)],
                         [(Status.OK, CPU), (Status.OK, OPENCL), (Status.OK, CPU)])
        self.assertEqual(session.outcomes(mixed[1:2], params(engine=CPU)), {(Status.NO_CPU_ENGINE, CPU)})
        self.control.dead_devices = 1
        self.assertEqual(session.outcomes(mixed[1:2], params(engine=AUTO)), {(Status.NO_DEVICE, AUTO)})

    def test_auto_gives_a_long_gzip_member_to_a_gpu(self):
        self.start(as_gpu=1)
        session = self.session(32 * MIB)
        self.assertEqual(session.outcomes([GZIP_FRAME]), {(Status.OK, OPENCL)})
        long = CONTENT * 100
        self.assertEqual(session.outcomes([(zlib.compress(long, 1, wbits=GZIP), long)], params(engine=AUTO)),
                         {(Status.OK, OPENCL)})

    def test_auto_leaves_a_huge_raw_block_to_the_cpu_and_the_rest_to_a_gpu(self):
        self.start(as_gpu=1)
        session, short = self.session(32 * MIB), lz4_literals(CONTENT)
        self.assertEqual(session.outcomes([short], params(LZ4_BLOCK, OPENCL)), {(Status.OK, OPENCL)})
        mixed = [short] * 100 + [lz4_literals(CONTENT * 100)] + [short] * 100
        session.submit(mixed, params(LZ4_BLOCK, AUTO))
        self.assertEqual([result[:2] for result in session.conclude(mixed)],
                         [(Status.OK, OPENCL)] * 100 + [(Status.OK, CPU)] + [(Status.OK, OPENCL)] * 100)

    def test_a_gpu_builds_what_nobody_has_asked_for(self):
        with (Faults(as_gpu=1, slow_to_build=DEFLATE_KERNEL) as faults,
              Daemon("--literal-store=packed", env=faults.env) as daemon):
            await_hang(faults.control)
            self.assertEqual(daemon.status()["device_state"], "ready")


if __name__ == "__main__":
    unittest.main()
