#!/usr/bin/env python3
"""Work in flight: cancelling, leaving, back-pressure and stopping."""

import contextlib
import os
import random
import select
import signal
import socket
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

from harness import Daemon, wait_until
from wire import (DEVICES, END, ENDLESS_ROOM, EXPLAIN, FINISHED, KIB, MIB, RESUMABLE, STATUS, Client, Reply, ServerTest,
                  Status, Type, by_id, cancel, decode_inline, endless, feed, load, memfd, message, params, query,
                  region, run_frame, span)


class BusyTest(ServerTest):
    def begin(self, *settings: str, copies: int = 60000) -> tuple[Client, int]:
        """A client whose long request is being decoded, and that request's tag."""
        self.start(*settings)
        client = self.connect()
        self.memory = client.share(1, ENDLESS_ROOM)
        tag = client.send(Type.DECODE, endless(1, copies))
        wait_until(lambda: self.memory[:1] == b"x", "the decoding to begin")
        return client, tag

    def assert_cancelled(self, client: Client, tag: int) -> None:
        reply = client.receive()
        statuses = {result.status for result in reply.results}
        self.assertEqual((reply.tag, statuses - {Status.OK}), (tag, {Status.CANCELLED}))

    def assert_untouched_from_now(self) -> None:
        self.memory[:] = bytes(ENDLESS_ROOM)
        self.daemon.status()
        self.assertEqual(self.memory.find(b"x", 0), -1)


class Cancelling(BusyTest):
    def test_cancel_is_acknowledged_after_its_target(self) -> None:
        client, tag = self.begin()
        client.socket.sendall(b"".join(message(Type.CANCEL, own, cancel(target))
                                       for own, target in ((70, tag), (71, tag), (72, 70))))
        self.assert_cancelled(client, tag)
        self.assert_untouched_from_now()
        acks = [client.receive() for _ in range(3)]
        self.assertEqual({ack.tag: ack.status for ack in acks}, dict.fromkeys((70, 71, 72), Status.OK))
        self.assert_ack(client.call(Type.CANCEL, cancel(tag)), Status.OK)
        self.assert_ack(client.call(Type.CANCEL, cancel(client.last_tag + 1)), Status.OK)

    def test_a_tag_in_flight_is_refused(self) -> None:
        client, tag = self.begin()
        client.socket.sendall(message(Type.QUERY, tag, query(STATUS)))
        self.assert_ack(client.receive(), Status.ID_IN_USE, f"tag {tag}")
        self.assertEqual(client.ask()["requests_in_flight"], 1)

    def test_unregister_waits_for_the_work_but_frees_the_id(self) -> None:
        client, tag = self.begin()
        unregister = client.send(Type.UNREGISTER, by_id(1))
        successor = client.share(1, KIB)
        self.assertTrue(client.is_silent())
        client.send(Type.CANCEL, cancel(tag))
        self.assert_cancelled(client, tag)
        self.assertEqual([client.receive().tag for _ in range(2)], [client.last_tag, unregister])
        self.assertEqual(successor[:], bytes(KIB))

    def test_goodbye_is_the_last_reply(self) -> None:
        client, tag = self.begin()
        unregister = client.send(Type.UNREGISTER, by_id(1))
        goodbye = client.send(Type.GOODBYE)
        self.assert_cancelled(client, tag)
        acks = [client.receive() for _ in range(2)]
        self.assertEqual([(ack.tag, ack.status) for ack in acks], [(unregister, Status.OK), (goodbye, Status.OK)])
        self.assertTrue(client.is_closed())
        self.assert_untouched_from_now()

    def test_broken_framing_cancels_before_it_closes(self) -> None:
        client, tag = self.begin()
        client.socket.sendall(bytes(16))
        self.assert_cancelled(client, tag)
        self.assert_ended(client, Status.PROTOCOL)
        self.assert_untouched_from_now()

    def test_half_closing_cancels(self) -> None:
        client, tag = self.begin()
        client.socket.shutdown(socket.SHUT_WR)
        self.assert_cancelled(client, tag)
        self.assert_ended(client, Status.DISCONNECTED)

    def test_a_client_that_vanishes_has_its_work_cancelled(self) -> None:
        for settings in ((), ("max-requests=1",)):  # whether or not the daemon is reading from it
            with self.subTest(settings):
                client, _ = self.begin(*settings)
                client.socket.close()
                wait_until(lambda: self.daemon.status()["regions"] == 0, "the region to go")
                self.assert_untouched_from_now()


class BackPressure(BusyTest):
    def test_reading_stops_at_each_bound(self) -> None:
        for setting in ("max-requests=1", "max-items-in-flight=60000", "max-buffered-bytes=200"):
            with self.subTest(setting):
                client, _ = self.begin(setting)
                client.send(Type.QUERY, query(STATUS))
                self.assertEqual(self.daemon.status()["requests_in_flight"], 1)
                self.assertTrue(client.is_silent())
                client.socket.close()

    def test_reading_resumes(self) -> None:
        self.start("max-requests=1")
        client = self.connect()
        client.share(1, MIB)
        request = decode_inline(run_frame(MIB), span(1, 0, MIB))
        client.socket.sendall(b"".join(message(Type.DECODE, 9, request) for _ in range(100)))
        self.assertEqual([client.receive().results[0].size for _ in range(100)], [MIB] * 100)

    def test_a_client_that_does_not_read_is_stalled_and_loses_nothing(self) -> None:
        self.start("max-buffered-bytes=64K")
        client = self.connect()
        sent = 0
        while select.select([], [client.socket], [], 0.3)[1]:
            client.socket.sendall(b"".join(message(Type.CANCEL, sent + i, cancel(0)) for i in range(1, 501)))
            sent += 500
            self.assertLess(sent, 1_000_000)
        self.assertEqual(self.daemon.status()["clients"], 2)
        self.assertEqual([client.receive().tag for _ in range(sent)], list(range(1, sent + 1)))


class Stopping(BusyTest):
    def test_a_signal_lets_work_finish(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            with self.subTest(number):
                client, _ = self.begin(copies=100)
                idle = self.connect()
                self.daemon.process.send_signal(number)
                self.assertEqual([result.size for result in client.receive().results], [ENDLESS_ROOM] * 100)
                self.assert_ended(client, Status.SHUTDOWN)
                self.assert_ended(idle, Status.SHUTDOWN)
                self.assertEqual(self.daemon.wait(), 0)
                self.assertCountEqual(os.listdir(self.daemon.directory), ["log", "thawd.conf"])
                self.assertNotIn("warning", self.daemon.log())

    def test_a_second_signal_cancels(self) -> None:
        client, tag = self.begin()
        self.daemon.process.terminate()
        wait_until(lambda: not os.path.exists(self.daemon.socket), "the socket to go")
        self.assertTrue(client.is_silent())
        self.daemon.process.terminate()
        self.assert_cancelled(client, tag)
        self.assert_ended(client, Status.SHUTDOWN)
        self.assertEqual(self.daemon.wait(), 0)

    def begin_stream(self, *settings: str) -> tuple[Client, bytes]:
        """A client in the middle of a frame when the daemon gets SIGTERM, and the rest of that frame."""
        self.start(*settings)
        client, frame = self.connect(), run_frame(MIB)
        self.memory = client.share(1, MIB)
        client.call(Type.OPEN, by_id(1) + params())
        self.assertEqual(client.call(Type.FEED, feed(1, frame[:-8], span(1, 0, MIB))).progress.produced, 768 * KIB)
        self.daemon.process.terminate()
        wait_until(lambda: "stopping" in self.daemon.log(), "the signal to arrive")
        return client, frame[-8:]

    def test_an_open_stream_goes_on_to_its_end(self) -> None:
        client, rest = self.begin_stream()
        self.assertTrue(client.is_silent(0.5))
        later = client.share(2, MIB)
        progress = client.call(Type.FEED, feed(1, rest, span(2, 0, MIB), END)).progress
        self.assertEqual((progress.status, progress.flags & FINISHED), (Status.OK, FINISHED))
        self.assertEqual(later[:progress.produced], b"x" * 256 * KIB)
        self.assert_ended(client, Status.SHUTDOWN)
        self.assertEqual(self.daemon.wait(), 0)

    def test_everyone_is_served_while_a_stream_is_waited_for(self) -> None:
        client, _ = self.begin_stream("drain-time=1000")
        newcomer = self.connect()
        memory = newcomer.share(1, MIB)
        for each in (client, newcomer):
            (result,) = each.call(Type.DECODE, decode_inline(run_frame(MIB), span(1, 0, MIB))).results
            self.assertEqual(result.size, MIB)
        self.assertEqual(memory[:], b"x" * MIB)
        client.socket.close()
        self.assert_ended(newcomer, Status.SHUTDOWN)
        self.assertEqual(self.daemon.wait(), 0)

    def test_a_second_signal_ends_the_wait_for_streams(self) -> None:
        client, _ = self.begin_stream("drain-time=1000")
        self.assertEqual(self.daemon.stop(), 0)
        self.assert_ended(client, Status.SHUTDOWN)

    def test_resumable_streams_and_constant_load_do_not_keep_the_daemon(self) -> None:
        request = decode_inline(run_frame(MIB), span(1, 0, MIB), copies=8)

        def keep_busy(client: Client) -> Reply:
            while True:
                with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                    client.send(Type.DECODE, request)
                if (reply := client.receive()).tag == 0:
                    return reply
                self.assertEqual({result.status for result in reply.results}, {Status.OK})

        self.start("drain-time=1000")
        clients = [self.connect() for _ in range(4)]
        for client in clients:
            client.share(1, MIB)
            client.call(Type.OPEN, by_id(1) + params())
            client.call(Type.FEED, feed(1, run_frame(MIB)[:-8], span(1, 0, MIB), RESUMABLE))
            client.send(Type.DECODE, request)  # its thread may start only after the daemon has stopped
        with ThreadPoolExecutor(len(clients)) as pool:
            endings = pool.map(keep_busy, clients)
            wait_until(lambda: self.daemon.status()["frames"]["cpu"] > 100, "the load to begin")
            self.assertEqual(self.daemon.stop(), 0)
            self.assertEqual([reply.status for reply in endings], [Status.SHUTDOWN] * 4)
        self.assertNotIn("warning", self.daemon.log())

    def test_a_request_outlasts_the_drain_time_that_a_stream_has_used_up(self) -> None:
        self.begin_stream("drain-time=2")
        client = self.connect()
        client.share(1, ENDLESS_ROOM)
        client.send(Type.DECODE, endless(1))
        wait_until(lambda: not os.path.exists(self.daemon.socket), "the socket to go")
        self.assertTrue(client.is_silent(0.2))
        self.assert_cancelled(client, client.last_tag)
        self.assertEqual(self.daemon.wait(), 0)

    def test_closing_or_spoiling_the_last_stream_ends_the_wait(self) -> None:
        for kind, body in ((Type.CLOSE, by_id(1)), (Type.FEED, feed(1, b"\xff" * 9, span(1, 0, MIB)))):
            with self.subTest(kind):
                client, _ = self.begin_stream("drain-time=1000")
                client.call(kind, body)
                self.assert_ended(client, Status.SHUTDOWN)
                self.assertEqual(self.daemon.wait(), 0)

    def test_a_stream_gets_no_more_than_the_drain_time(self) -> None:
        before = time.monotonic()
        client, _ = self.begin_stream("drain-time=1")
        self.assert_ended(client, Status.SHUTDOWN)
        self.assertGreater(time.monotonic() - before, 0.9)
        self.assertEqual(self.daemon.wait(), 0)

    def test_unread_replies_do_not_keep_the_daemon(self) -> None:
        client, tag = self.begin()
        client.send(Type.CANCEL, cancel(tag))
        wait_until(lambda: not client.is_silent(), "the results")
        self.assertEqual(self.daemon.stop(), 0)
        self.assertIn("replies unread", self.daemon.log())


class AnyOrder(ServerTest):
    def converse(self, seed: int) -> None:
        """Sends requests over a few ids without waiting, then vanishes, or checks that each has one reply."""
        chooser = random.Random(seed)
        frame, fd = run_frame(300 * KIB), memfd(MIB)
        self.addCleanup(os.close, fd)
        with Client(self.daemon.socket) as client:
            tags = []
            for _ in range(150):
                number, options = chooser.randint(1, 2), params(dictionary=chooser.randrange(3))
                output = span(chooser.randint(1, 2), 0, chooser.choice((KIB, MIB)))
                kind, body = chooser.choice((
                    (Type.REGISTER, region(number, chooser.choice((KIB, MIB)))), (Type.UNREGISTER, by_id(number)),
                    (Type.LOAD, load(number, bytes(chooser.choice((9, 200 * KIB))))), (Type.UNLOAD, by_id(number)),
                    (Type.OPEN, by_id(number) + options), (Type.CLOSE, by_id(number)),
                    (Type.FEED, feed(number, frame[:-1], output)),
                    (Type.DECODE, decode_inline(frame, output, options, chooser.choice((1, 50)))),
                    (Type.QUERY, query(EXPLAIN, frame)),
                    (Type.CANCEL, cancel(max(client.last_tag - chooser.randrange(4), 0)))))
                tags.append(client.send(kind, body, [fd] if kind == Type.REGISTER else []))
            if seed % 2:
                tags.append(client.send(Type.GOODBYE))
                self.assertEqual(sorted(client.receive().tag for _ in tags), tags, f"seed {seed}")
                self.assertTrue(client.is_closed())

    def test_every_request_gets_one_reply(self) -> None:
        self.start("max-requests=8")
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(self.converse, range(60)))
        self.assertGreater(self.daemon.status()["frames"]["cpu"], 0)


class StuckDriver(ServerTest):
    def test_waiting_queries_hold_up_neither_regions_nor_the_exit(self) -> None:
        self.start()
        vendor = self.daemon.directory / "stuck.icd"
        os.mkfifo(vendor)  # the ICD loader waits for ever to open it
        self.daemon = self.enterContext(Daemon(env={"OCL_ICD_VENDORS": str(vendor)}))
        clients = [self.connect() for _ in range(8)]
        for client in clients:
            client.send(Type.QUERY, query(DEVICES))
            client.share(1, MIB)
            self.assert_ack(client.call(Type.UNREGISTER, by_id(1)), Status.OK)

        for client in (clients.pop(0), clients.pop()):  # the query that is running, and one that waits
            client.send(Type.GOODBYE)
            self.assert_ack(client.receive(), Status.CANCELLED)
            self.assert_ack(client.receive(), Status.OK)
        self.assertEqual(self.daemon.stop(), 0)
        for client in clients:
            self.assert_ack(client.receive(), Status.SHUTDOWN)
            self.assert_ended(client, Status.SHUTDOWN)
        self.assertNotIn("unfinished", self.daemon.log())


if __name__ == "__main__":
    unittest.main()
