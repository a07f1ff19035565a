#!/usr/bin/env python3
"""Requests flagged to run alone, as clients send them after a crash."""

import unittest

from harness import PATIENCE, Daemon
from wire import (ALICE, ALONE, BOB, ENDLESS_ROOM, KIB, OPENCL, STATUS, Client, ServerTest, Status, Type, cancel,
                  decode_inline, endless, message, needs_root, params, query, run_frame, span)

SMALL = decode_inline(run_frame(KIB), span(1, 0, KIB))


class Alone(ServerTest):
    def expect(self, client: Client, kind: Type, tag: int) -> set[int]:
        """Returns the statuses, if it is RESULTS."""
        reply = client.receive()
        self.assertEqual((reply.type, reply.tag), (kind, tag))
        return {result.status for result in reply.results} if kind == Type.RESULTS else set()

    def begin_endless(self, client: Client) -> int:
        client.share(1, ENDLESS_ROOM)
        tag = client.send(Type.DECODE, endless(1), flags=ALONE)
        self.expect(client, Type.STARTED, tag)
        return tag

    def test_each_starts_only_once_the_one_before_is_over(self) -> None:
        self.start()
        first, second = self.connect(), self.connect()
        long = self.begin_endless(first)
        memory = second.share(1, KIB)
        tags = [second.send(Type.DECODE, SMALL, flags=ALONE) for _ in range(3)]
        self.assertEqual(second.ask()["requests_in_flight"], 4)
        self.assertEqual(memory[:], bytes(KIB))
        self.assertEqual(second.call(Type.DECODE, SMALL).results[0].status, Status.OK)  # not flagged, so not held up
        first.send(Type.CANCEL, cancel(long))
        replies = [second.receive() for _ in range(6)]
        self.assertEqual([(reply.type, reply.tag) for reply in replies],
                         [(kind, tag) for tag in tags for kind in (Type.STARTED, Type.RESULTS)])
        self.assertEqual(memory[:], b"x" * KIB)

    def test_one_that_waits_can_be_cancelled_or_abandoned(self) -> None:
        self.start()
        self.begin_endless(self.connect())
        client = self.connect()
        memory = client.share(1, KIB)
        tag = client.send(Type.DECODE, SMALL, flags=ALONE)
        client.send(Type.DECODE, SMALL, flags=ALONE)
        client.send(Type.CANCEL, cancel(tag))
        self.assertEqual(self.expect(client, Type.RESULTS, tag), {Status.CANCELLED})
        self.assert_ack(client.receive(), Status.OK)
        self.assertEqual(memory[:], bytes(KIB))

    @needs_root
    def test_another_users_waits_for_a_while_only(self) -> None:
        self.start()
        alice, bob = self.connect_as(ALICE), self.connect_as(BOB)
        bob.share(1, KIB)
        self.begin_endless(alice)
        alice.send(Type.DECODE, endless(1), flags=ALONE)
        tag = bob.send(Type.DECODE, SMALL, flags=ALONE)
        self.expect(bob, Type.STARTED, tag)
        self.assertEqual(self.expect(bob, Type.RESULTS, tag), {Status.OK})
        self.assertTrue(alice.is_silent())

    def test_only_a_decode_takes_the_flag(self) -> None:
        self.start()
        client = self.connect()
        client.send(Type.QUERY, query(STATUS), flags=ALONE)
        self.assert_ack(client.receive(), Status.UNSUPPORTED, "flag")

    def test_it_shares_no_batch(self) -> None:
        bodies = [decode_inline(run_frame(KIB), span(1, i * KIB, KIB), params(engine=OPENCL), 3) for i in range(3)]
        with Daemon("--batch-delay=500") as daemon, Client(daemon.socket) as client:
            client.socket.settimeout(10 * PATIENCE)
            client.share(1, 3 * KIB)
            client.call(Type.DECODE, bodies[0])
            for flags, batches in (((0, 0, 0), 1), ((0, ALONE), 2), ((ALONE, 0, 0), 2)):
                before = daemon.status()["batches"]
                client.socket.sendall(b"".join(message(Type.DECODE, 9 + i, bodies[i], flag)
                                               for i, flag in enumerate(flags)))
                replies = [client.receive() for _ in range(len(flags) + sum(flags))]
                self.assertEqual([result.status for reply in replies if reply.type == Type.RESULTS
                                  for result in reply.results], [Status.OK] * 3 * len(flags))
                self.assertEqual(daemon.status()["batches"] - before, batches, flags)


if __name__ == "__main__":
    unittest.main()
