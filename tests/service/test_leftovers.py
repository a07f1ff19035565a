#!/usr/bin/env python3
"""Whatever a client does, and however it goes, the daemon goes on serving others and keeps nothing of it."""

import contextlib
import fcntl
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import unittest

from harness import PATIENCE, Daemon, wait_until
from wire import (ALICE, BOB, DEVICES, IDLE, KIB, METRICS, MIB, OPENCL, STATUS, Client, ServerTest, Status, Type, by_id,
                  compress, decode, decode_inline, feed, holdings, load, memfd, message, needs_root, params, query,
                  region, run_frame, sample, span)


def is_released(fd: int) -> bool:
    """The kernel refuses this seal while anyone has the memfd mapped for writing, or has a page of it pinned."""
    try:
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
    except OSError:
        return False
    return True


def has_no_writer(pipe: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        return os.read(pipe, 1) == b""
    return False


class Descriptors(ServerTest):
    def witness(self) -> tuple[int, int]:
        """A pipe. Its first end tells when every copy of the second has been closed."""
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.addCleanup(os.close, reader)
        return reader, writer

    def test_the_wrong_kinds_are_refused(self) -> None:
        self.start()
        client = self.connect()
        with tempfile.TemporaryFile() as file, socket.socket(socket.AF_UNIX) as unconnected:
            file.write(bytes(KIB))
            for fd in (os.dup(file.fileno()), os.open("/", os.O_RDONLY), os.open("/", os.O_PATH),
                       os.open("/dev/zero", os.O_RDWR), self.witness()[1], os.dup(unconnected.fileno())):
                self.assert_ack(client.offer(region(1, KIB), fd), Status.BAD_REGION)

    def test_those_that_come_with_anything_else_are_closed(self) -> None:
        self.start()
        client = self.connect()
        for copies in (1, 2, 253):
            reader, writer = self.witness()
            self.assert_ack(client.call(Type.QUERY, query(STATUS), [writer] * copies), Status.OK)
            os.close(writer)
            wait_until(lambda reader=reader: has_no_writer(reader), "the daemon to close its copies")

    def test_a_control_message_that_is_cut_short(self) -> None:
        self.start()
        client, (reader, writer) = self.connect(), self.witness()
        limits = resource.prlimit(self.daemon.pid, resource.RLIMIT_NOFILE)
        highest = max(map(int, os.listdir(f"/proc/{self.daemon.pid}/fd")))
        resource.prlimit(self.daemon.pid, resource.RLIMIT_NOFILE, (highest + 4, limits[1]))
        self.assert_ack(client.call(Type.REGISTER, region(1, KIB), [writer] * 50), Status.BAD_REGION, "more than one")
        resource.prlimit(self.daemon.pid, resource.RLIMIT_NOFILE, limits)
        os.close(writer)
        wait_until(lambda: has_no_writer(reader), "the daemon to close those that fitted")

    def test_half_a_message(self) -> None:
        self.start()
        small, large = message(Type.REGISTER, 9, region(1, KIB)), message(Type.LOAD, 9, load(1, bytes(MIB)))
        for data in (small[:1], small[:16], small[:-1], large[:100], large[:-1]):
            client, (reader, writer) = self.connect(), self.witness()
            client.socket.sendall(data[socket.send_fds(client.socket, [data[:64]], [writer]):])
            os.close(writer)
            self.assertEqual(self.daemon.status()["requests_in_flight"], 0)
            client.socket.close()
            wait_until(lambda reader=reader: has_no_writer(reader), "the daemon to close its copy")

    def test_a_client_cannot_keep_its_connection_open_by_sending_it(self) -> None:
        self.start()
        client = self.connect()
        client.share(1, KIB)
        socket.send_fds(client.socket, [message(Type.REGISTER, 9, region(2, KIB))[:20]], [client.socket.fileno()])
        client.socket.close()
        wait_until(lambda: self.daemon.status()["regions"] == 0, "the client to be gone")

    def test_a_client_that_never_reads_and_then_goes(self) -> None:
        self.start("max-buffered-bytes=64K")
        client, (reader, writer) = self.connect(), self.witness()
        client.share(1, MIB)
        client.socket.sendall(message(Type.QUERY, 9, query(METRICS)) * 500)
        wait_until(lambda: self.daemon.status()["buffered_bytes"] >= 64 * KIB, "the replies to pile up")
        client.send(Type.REGISTER, region(2, KIB), [writer])  # which the daemon never reads
        os.close(writer)
        client.socket.close()
        wait_until(lambda: has_no_writer(reader), "the daemon to close the connection")

    @needs_root
    def test_one_that_takes_long_to_close_holds_up_nobody(self) -> None:
        self.start()
        alice, bob = self.connect_as(ALICE), self.connect_as(BOB)
        with socket.create_server(("127.0.0.1", 0)) as deaf, socket.create_connection(deaf.getsockname()) as lingering:
            lingering.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while True:
                    lingering.send(bytes(MIB))
            lingering.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 10 * int(PATIENCE)))
            self.daemon.process.send_signal(signal.SIGSTOP)  # so that the daemon's copy is the last
            alice.send(Type.REGISTER, region(1, KIB), [lingering.fileno()])
            lingering.close()
            self.daemon.process.send_signal(signal.SIGCONT)
            self.assert_ack(alice.receive(), Status.BAD_REGION, "socket")
            reader, writer = self.witness()
            self.assert_ack(bob.offer(region(1, KIB), writer), Status.BAD_REGION)
            wait_until(lambda: has_no_writer(reader), "the other user's descriptor to be closed")


class Text(ServerTest):
    def test_nothing_that_a_client_sends_reaches_the_log_or_the_metrics(self) -> None:
        self.start("log-level=debug")
        words = b'\n<3>forged %s%n \x1b[2J "} 1\n'
        client = self.connect()
        fd = os.memfd_create(words.decode(), os.MFD_ALLOW_SEALING)
        self.assert_ack(client.offer(region(1, KIB), fd), Status.BAD_REGION)
        client.share(1, KIB)
        for kind in (*range(Type.HELLO, Type.GOODBYE), 999):
            client.call(kind, words * 9)
        client.call(Type.DECODE, decode([span(0, 88, len(words)) + span(1, 0, KIB) + params()], words))
        for stranger in (client, self.connect(greet=False)):
            stranger.socket.sendall(words)
            self.assertEqual(stranger.receive().tag, 0)
        wait_until(lambda: self.daemon.log().count(" left: ") == 2, "both to be logged")
        metrics = self.connect().call(Type.QUERY, query(METRICS)).text
        self.assertIn("thaw_", metrics)
        self.assertNotIn("forged", self.daemon.log() + metrics)
        self.assertEqual({line[:7] for line in self.daemon.log().splitlines()}, {"thawd: "})


class MidBatch(ServerTest):
    """The client has a region, a dictionary and a stream's history on the device, and a frame of many slices."""

    SIZE = 16 * MIB

    def begin(self) -> tuple[Client, int, int]:
        """The client, its output's descriptor, and the tag in flight."""
        client, output = self.connect(), memfd(self.SIZE)
        self.addCleanup(os.close, output)
        client.socket.settimeout(10 * PATIENCE)
        client.call(Type.REGISTER, region(1, self.SIZE), [output])
        client.call(Type.LOAD, load(1, sample(300 * KIB)))
        options = params(engine=OPENCL, dictionary=1)
        client.call(Type.OPEN, by_id(1) + options)
        progress = client.call(Type.FEED, feed(1, run_frame(MIB, b"y")[:-4], span(1, 0, MIB))).progress
        self.assertEqual((progress.status, progress.engine), (Status.OK, OPENCL))
        self.assertGreaterEqual(client.ask()["window_bytes"], 128 * KIB)
        tag = client.send(Type.DECODE, decode_inline(self.frame, span(1, 0, self.SIZE), options))
        wait_until(lambda: os.pread(output, 1, 0) != b"y", "the first slice")
        return client, output, tag

    def test_nothing_stays_behind(self) -> None:
        self.frame = compress(sample(MIB) * (self.SIZE // MIB))
        self.daemon = self.enterContext(Daemon("--batch-size=256K"))
        observer = self.connect()
        observer.socket.settimeout(10 * PATIENCE)
        observer.ask(DEVICES)

        client, output, tag = self.begin()
        self.assertFalse(is_released(output))
        unregister = client.send(Type.UNREGISTER, by_id(1))
        results, ack = client.receive(), client.receive()
        self.assertEqual((results.tag, [result.size for result in results.results]), (tag, [self.SIZE]))
        self.assertEqual((ack.tag, ack.status, is_released(output)), (unregister, Status.OK, True))
        client.socket.close()
        wait_until(lambda: IDLE.items() <= observer.ask().items(), "the first client to be gone")
        descriptors, _ = holdings(self.daemon)

        client, output, _ = self.begin()
        with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE,
                              pass_fds=[client.socket.fileno()]) as process:
            client.socket.close()
            self.assertGreater(observer.ask()["device_memory"], 0)
            process.kill()
        wait_until(lambda: IDLE.items() <= observer.ask().items(), "the killed client to be gone")
        self.assertTrue(is_released(output))
        wait_until(lambda: holdings(self.daemon) == (descriptors, 0), "the descriptors to go")
        wait_until(lambda: time.sleep(0.1) or observer.ask()["device_memory"] == 0, "the device's memory to go")


if __name__ == "__main__":
    unittest.main()
