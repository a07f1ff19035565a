#!/usr/bin/env python3
"""A user's floods slow only that user. These tests count work and not time; tests/bench/fairness.py has the times."""

import json
import signal
import statistics
import unittest

import floods
import openzl.ext as zl
from harness import PATIENCE, Daemon, wait_until
from openzl_chains import by_openzl
from wire import (ALICE, BOB, CPU, EXPLAIN, KIB, MIB, OPENCL, STATUS, Client, ServerTest, Status, Type, by_id, decode,
                  decode_inline, endless, message, needs_root, params, query, run_frame, span)

CONNECTIONS = 24
SMALL = 16 * KIB


@needs_root
class Sharing(ServerTest):
    def crowd(self) -> list[Client]:
        return [self.connect_as(ALICE) for _ in range(CONNECTIONS)]

    def test_the_cpu_engine_is_shared_by_user(self) -> None:
        self.start("cpu-threads=1")
        for client in self.crowd():
            client.share(1, 8 * MIB)
            client.send(Type.DECODE, endless(1, 2000))
        bob, copies = self.connect_as(BOB), 400
        bob.share(1, 8 * MIB)

        def alices_frames_beside_bobs() -> int:
            bob.send(Type.QUERY, query(STATUS))
            bob.send(Type.DECODE, endless(1, copies))
            before = json.loads(bob.receive().text)["frames"]["cpu"]
            self.assertEqual({result.status for result in bob.receive().results}, {Status.OK})
            return bob.ask()["frames"]["cpu"] - before - copies

        # A newcomer's credit is time, so it covers more of his requests on a faster machine.
        self.assertTrue(any(alices_frames_beside_bobs() > copies / 10 for _ in range(100)), "Alice gets no turns")
        # By connections, Alice would get 24 times his.
        rounds = [alices_frames_beside_bobs() for _ in range(5)]
        self.assertTrue(copies / 10 < statistics.median(rounds) < copies * 4, rounds)

    def test_the_loop_is_shared_by_user(self) -> None:
        self.start()
        crowd, bob, each = self.crowd(), self.connect_as(BOB), 500
        for client in crowd:
            client.share(1, SMALL)
        tiny = decode_inline(run_frame(SMALL), span(1, 0, SMALL))  # so that the loop decodes it itself
        self.daemon.process.send_signal(signal.SIGSTOP)
        for client in crowd:
            client.socket.sendall(b"".join(message(Type.DECODE, tag, tiny) for tag in range(1, each + 1)))
        bob.send(Type.QUERY, query(STATUS))
        self.daemon.process.send_signal(signal.SIGCONT)
        self.assertLess(json.loads(bob.receive().text)["frames"]["cpu"], each * CONNECTIONS / 4)
        for client in crowd:
            self.assertEqual([client.receive().results[0].size for _ in range(each)], [SMALL] * each)

    def test_one_users_explanations_hold_up_no_others(self) -> None:
        self.start()
        alice, bob, frame = self.connect_as(ALICE), self.connect_as(BOB), floods.empty_blocks(10_000_000)
        alice.share(1, len(frame))[:] = frame
        for _ in range(200):
            alice.send(Type.QUERY, by_id(EXPLAIN) + span(1, 0, len(frame)) + params())
        wait_until(lambda: bob.ask()["requests_in_flight"] > 100, "the queries to be read")
        self.assertEqual(bob.ask(EXPLAIN, run_frame(KIB))["batch_count"], 1)
        self.assertGreater(bob.ask()["requests_in_flight"], 100)

    def flood(self, crowd: list[Client], frame: bytes, room: int) -> None:
        for client in crowd:
            memory = client.share(1, len(frame) + room)
            memory[:len(frame)] = frame
            item = span(1, 0, len(frame)) + span(1, len(frame), room) + params(engine=OPENCL)
            client.send(Type.DECODE, decode([item] * 2000))

    def test_floods_on_a_device(self) -> None:
        """With one batch and one request of a client at a time, the batches between Bob's are those he waited for."""
        self.daemon = self.enterContext(Daemon("--batches-in-flight=1", "--batch-size=512K", "--max-requests=1"))
        bob, rounds = self.connect_as(BOB), 10
        bob.socket.settimeout(10 * PATIENCE)  # kernels may have to be built
        memory = bob.share(1, MIB)
        deep = by_openzl(bytes(range(256)) * 16, 4, zl.graphs.FieldLz(), *[zl.nodes.DeltaInt()] * 30)
        self.assertGreater(len(bob.ask(EXPLAIN, deep)["batches"][0]["waves"]), 25)
        small = decode_inline(run_frame(SMALL), span(1, 0, SMALL), params(engine=OPENCL))
        for name, frame, room in (("large frames", run_frame(4 * MIB), 4 * MIB),
                                  ("empty blocks", floods.empty_blocks(20000), 0),
                                  ("zero-bit sequences", *floods.zero_bit_sequences(7)),
                                  ("deep graphs", deep, 4 * KIB)):
            with self.subTest(name):
                warm_up = decode_inline(frame, span(1, 0, min(room, MIB)), params(engine=OPENCL))
                self.assertIn(bob.call(Type.DECODE, warm_up).results[0].status, (Status.OK, Status.NO_ROOM))
                crowd = self.crowd()
                self.flood(crowd, frame, room)
                wait_until(lambda: bob.ask()["requests_in_flight"] == CONNECTIONS, "the flood to be read")
                status = message(Type.QUERY, 9, query(STATUS))
                bob.socket.sendall(status + message(Type.DECODE, 9, small) * rounds + status)
                first, *replies, last = (bob.receive() for _ in range(rounds + 2))
                self.assertEqual([reply.results[0].size for reply in replies], [SMALL] * rounds)
                self.assertEqual(memory[:SMALL], b"x" * SMALL)
                first, last = json.loads(first.text), json.loads(last.text)
                self.assertLess(last["batches"] - first["batches"], rounds * CONNECTIONS / 4)
                self.assertEqual((last["requests_in_flight"] > 0, last["frames"]["failed"]),
                                 (True, first["frames"]["failed"]))
                for client in crowd:
                    client.socket.close()
                wait_until(lambda: bob.ask()["clients"] == 1, "the flood to end")

    def test_headers_that_offer_no_room_are_walked_on_neither_the_loop_nor_an_engine(self) -> None:
        self.start("cpu-threads=1")
        alice, bob = self.connect_as(ALICE), self.connect_as(BOB)
        frame = floods.bomb(MIB)[:-3] + floods.empty_blocks(10_000_000)[len(floods.HEADER):]
        alice.share(1, len(frame))[:] = frame
        alice.send(Type.DECODE, decode([span(1, 0, len(frame)) + span(1, 0, 0) + params(engine=CPU)] * 10000))
        wait_until(lambda: bob.ask()["frames"]["failed"] == 10000, "the engine to have done with them")
        bob.share(1, len(frame))[:] = frame
        (result,) = bob.call(Type.DECODE, decode([span(1, 0, len(frame)) + span(1, 0, 0) + params()])).results
        self.assertEqual((result.status, result.size), (Status.NO_ROOM, MIB))
        self.assertTrue(alice.is_silent())


if __name__ == "__main__":
    unittest.main()
