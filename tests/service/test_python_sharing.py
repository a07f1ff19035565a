#!/usr/bin/env python3
"""The Python package among threads, tasks, signals and forks."""

import asyncio
import contextlib
import multiprocessing
import os
import random
import signal
import tempfile
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from arrays_support import frames
from cli_support import sample
from faults import Faults
from harness import PATIENCE, Daemon, wait_until
from python_support import ClientTest, python, spoil, thaw, zstd
from zarr_support import large

TEXTS = [sample(3000 + 7 * seed, seed) for seed in range(40)]
FRAMES = [zstd(text) for text in TEXTS]
FORK = multiprocessing.get_context("fork")


def decode_a_slice(client, start):
    return all(client.decode_many(FRAMES[start:start + 9]) == TEXTS[start:start + 9] for _ in range(30))


class Sharing(ClientTest):
    @contextlib.contextmanager
    def child(self, work):
        """Forks a process in which `work` must return True."""
        process = FORK.Process(target=lambda: os._exit(0 if work() is True else 1))
        process.start()
        try:
            yield
            process.join(PATIENCE)
            self.assertEqual(process.exitcode, 0)
        finally:
            process.kill()

    def test_threads_get_their_own_results(self):
        with ThreadPoolExecutor(8) as pool:
            self.assertEqual(list(pool.map(decode_a_slice, [self.client] * 24, range(24))), [True] * 24)

    def test_tasks_get_their_own_results_and_errors(self):
        async def main():
            return await asyncio.gather(*map(self.client.decode_async, FRAMES), self.client.decode_many_async(FRAMES),
                                        self.client.decode_async(spoil(FRAMES[0])), return_exceptions=True)

        *singles, many, error = asyncio.run(main())
        self.assertEqual((singles, many), (TEXTS, TEXTS))
        self.assert_error(error, "CHECKSUM")

    def test_workers_forked_from_a_busy_process_use_its_clients(self):
        thaw.decompress(FRAMES[0])
        stop = threading.Event()

        def keep_busy():
            while decode_a_slice(self.client, 0):
                if stop.is_set():
                    return True
            return False

        with ThreadPoolExecutor(2) as pool, contextlib.ExitStack() as children:
            busy = [pool.submit(keep_busy) for _ in range(2)]
            try:
                for start in range(6):
                    children.enter_context(self.child(
                        lambda: decode_a_slice(self.client, start) and thaw.decompress(FRAMES[start]) == TEXTS[start]))
            finally:
                stop.set()
        self.assertEqual([future.result() for future in busy], [True, True])

    def test_a_childs_view_outlasts_the_parents(self):
        held = self.client.decode_many(FRAMES)
        overwritten = FORK.Event()
        with self.child(lambda: overwritten.wait(PATIENCE) and held == TEXTS):
            held.clear()
            others = [self.client.decode_many(reversed(FRAMES)) for _ in range(3)]
            overwritten.set()
        self.assertEqual(others, [TEXTS[::-1]] * 3)

    def test_a_parents_view_outlasts_the_childs(self):
        held = self.client.decode_many(FRAMES)

        def drop_and_decode():
            held.clear()
            return self.client.decode_many(reversed(FRAMES)) == TEXTS[::-1]

        with self.child(drop_and_decode):
            pass
        self.assertEqual(held, TEXTS)

    def test_a_child_cannot_disturb_an_open_file(self):
        noise = random.Random(1).randbytes(20 << 20)
        path = self.write("noise.zst", zstd(noise))

        def read_on():
            with self.assertRaisesRegex(thaw.Error, "before a fork; open it again"):
                file.read()
            file.close()
            return thaw.open(path).read() == noise

        with thaw.open(path) as file:
            head = file.read(10)
            with self.child(read_on):
                pass
            self.assert_same(head + file.read(), noise)

    def test_a_process_ends_quietly_with_everything_still_alive(self):
        ended = python("""if True:
            import numpy, sys, threading, thaw
            frame = open(sys.argv[1], "rb").read()
            client = thaw.Client()
            kept = [client.decode(frame), numpy.from_dlpack(client.decode(frame)), thaw.open(sys.argv[1])]
            kept.append(kept)
            def work():
                while True:
                    client.decode(frame)
            threading.Thread(target=work, daemon=True).start()
            print(len(thaw.decompress(frame)))
        """, self.write("a.zst", FRAMES[0]))
        self.assertEqual((ended.returncode, ended.stdout, ended.stderr), (0, "3000\n", ""))

    def test_results_that_are_kept_across_forks_share_regions(self):
        with Daemon("--device", "none") as daemon:
            ended = python("""if True:
                import gzip, os, sys, thaw
                client, kept = thaw.Client(sys.argv[1]), []
                for _ in range(100):
                    work = client.decode(gzip.compress(b"work"))
                    kept.append(client.decode(gzip.compress(b"kept")))
                    if (child := os.fork()) == 0:
                        os._exit(0)
                    os.waitpid(child, 0)
                    del work
                print(len(os.listdir("/proc/self/fd")), set(map(bytes, kept)))""", daemon.socket)
        self.assertRegex(ended.stdout, r"^\d {b'kept'}")

    def test_a_call_in_flight_and_an_open_file_outlive_their_daemon(self):
        def start():
            daemon = Daemon("--device", "none")
            daemon.socket = str(self.folder / "thaw.sock")
            return daemon

        with start() as first, ThreadPoolExecutor(1) as pool:
            client = thaw.Client(first.socket)
            kept = client.decode_many(FRAMES)
            file = self.enterContext(thaw.open(self.write("a.zst", b"".join(FRAMES) * 100), client=client))
            head = file.read(10)
            first.process.send_signal(signal.SIGSTOP)
            call = pool.submit(client.decode_many, FRAMES)
            wait_until(call.running, "the call")
            first.kill()
            os.unlink(first.socket)
            with start():
                self.assertEqual((call.result(), kept), (TEXTS, TEXTS))
                self.assert_same(head + file.read(), b"".join(TEXTS) * 100)


class Waiting(unittest.TestCase):
    """The daemon's device never finishes starting, so whatever is sent to the opencl engine stays queued."""

    def setUp(self):
        stuck = self.enterContext(Faults(hanging=b"clCreateContext"))
        self.daemon = self.enterContext(Daemon(env=stuck.env))
        self.addCleanup(self.daemon.kill)
        self.client = self.enterContext(thaw.Client(self.daemon.socket))

    def await_requests(self, count):
        wait_until(lambda: self.daemon.status()["requests_in_flight"] == count, f"{count} requests in flight")

    @contextlib.contextmanager
    def interrupted_after(self, step):
        def interrupt():
            result = step()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return result

        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        with ThreadPoolExecutor(1) as pool, self.assertRaises(KeyboardInterrupt):
            yield pool.submit(interrupt)

    def test_other_threads_run_during_a_call_and_an_interrupt_cancels_it(self):
        def decode_meanwhile():
            self.await_requests(1)
            return self.client.decode(FRAMES[1], engine="cpu")

        with self.interrupted_after(decode_meanwhile) as other:
            self.client.decode_many(FRAMES, engine="opencl")
        self.assertEqual((other.result(), self.daemon.status()["requests_in_flight"]), (TEXTS[1], 0))

    def test_an_interrupt_cancels_every_group_of_an_array(self):
        def await_groups():
            wait_until(lambda: self.daemon.status()["requests_in_flight"] >= 3, "several groups")

        self.enterContext(mock.patch.dict(os.environ, THAW_SOCKET=self.daemon.socket))
        array, _ = large(Path(self.enterContext(tempfile.TemporaryDirectory())), 32)
        with self.interrupted_after(await_groups):
            thaw.arrays.read(array, engine="opencl")
        self.assertEqual((self.daemon.status()["requests_in_flight"], frames(self.daemon)), (0, 0))
        self.assertEqual(thaw.arrays.read(array, engine="cpu").shape, array.shape)

    def test_the_loop_runs_during_a_call_and_cancelling_reaches_the_daemon(self):
        async def main():
            task = asyncio.create_task(self.client.decode_many_async(FRAMES, engine="opencl"))
            await asyncio.to_thread(self.await_requests, 1)
            self.assertEqual(await self.client.decode_async(FRAMES[1], engine="cpu"), TEXTS[1])
            task.cancel()
            with self.assertRaises(asyncio.CancelledError):
                await task
            await asyncio.to_thread(self.await_requests, 0)

        asyncio.run(main())


if __name__ == "__main__":
    unittest.main()
