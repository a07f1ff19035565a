#!/usr/bin/env python3
"""The limits of a user and of all users: what is refused, what has to wait, and who is spared."""

import select
import unittest
from collections.abc import Callable

from floods import bomb
from harness import SANITIZED, THREAD_SANITIZED, wait_until
from wire import (ALICE, BOB, CAROL, CPU, ENDLESS_ROOM, KIB, MIB, STATUS, Client, Reply, ServerTest, Status, Type,
                  by_id, cancel, compress, decode_inline, endless, feed, load, memfd, message, needs_root, own_memory,
                  params, query, region, run_frame, sample, span)

Ask = Callable[[Client, int], Reply]


def register(client: Client, number: int) -> Reply:
    return client.offer(region(number, 1000), memfd(1000))


def load_dictionary(client: Client, number: int) -> Reply:
    return client.call(Type.LOAD, load(number, bytes(1000)))


def open_stream(client: Client, number: int) -> Reply:
    return client.call(Type.OPEN, by_id(number) + params())


# The end of the keys, what one takes of it, how to ask for one and how to give it back.
HOLDINGS: list[tuple[str, int, Ask, Type]] = [
    ("regions", 1, register, Type.UNREGISTER), ("region-bytes", 1000, register, Type.UNREGISTER),
    ("dictionaries", 1, load_dictionary, Type.UNLOAD), ("dictionary-bytes", 1000, load_dictionary, Type.UNLOAD),
    ("streams", 1, open_stream, Type.CLOSE)]


class Refusals(ServerTest):
    def test_a_users_connections_share_its_limits(self) -> None:
        for name, each, ask, release in HOLDINGS:
            with self.subTest(name):
                self.start(f"max-user-{name}={2 * each}")
                first, second = self.connect(), self.connect()
                self.assert_ack(ask(first, 1), Status.OK)
                self.assert_ack(ask(second, 1), Status.OK)
                self.assert_ack(ask(second, 2), Status.LIMIT, f"max-user-{name} is {2 * each}")
                self.assert_ack(first.call(release, by_id(1)), Status.OK)
                self.assert_ack(ask(second, 2), Status.OK)
                self.assertEqual(first.ask()["limit_refusals"], 1)

    @needs_root
    def test_other_users_have_their_own_up_to_the_total(self) -> None:
        for name, each, ask, _ in HOLDINGS:
            with self.subTest(name):
                self.start(f"max-user-{name}={2 * each}", f"max-total-{name}={3 * each}")
                alice, bob = self.connect_as(ALICE), self.connect_as(BOB)
                self.assertEqual([ask(alice, n).status for n in (1, 2, 3)], [Status.OK, Status.OK, Status.LIMIT])
                self.assert_ack(ask(bob, 1), Status.OK)
                self.assert_ack(ask(bob, 2), Status.LIMIT, f"max-total-{name} is {3 * each}")

    @needs_root
    def test_connections(self) -> None:
        self.start("max-user-connections=2", "max-total-connections=3")
        alices = [self.connect_as(ALICE) for _ in range(2)]
        self.assert_ended(self.connect_as(ALICE, greet=False), Status.LIMIT, "max-user-connections is 2")
        bob = self.connect_as(BOB)
        self.assert_ended(self.connect_as(CAROL, greet=False), Status.LIMIT, "max-total-connections is 3")
        self.assertEqual([bob.ask()[key] for key in ("users", "clients")], [2, 3])
        alices[0].socket.close()
        wait_until(lambda: bob.ask()["clients"] == 2, "a connection to go")
        self.assertEqual(self.connect_as(CAROL).ask()["users"], 3)

    def test_bytes_in_a_request(self) -> None:
        frame = run_frame(KIB)
        self.start(f"max-request-bytes={3 * (KIB + len(frame))}")
        client = self.connect()
        memory = client.share(1, KIB)
        self.assert_ack(client.call(Type.DECODE, decode_inline(frame, span(1, 0, KIB), copies=4)), Status.LIMIT,
                        "max-request-bytes")
        self.assertEqual(memory[:], bytes(KIB))
        results = client.call(Type.DECODE, decode_inline(frame, span(1, 0, KIB), copies=3)).results
        self.assertEqual([result.size for result in results], [KIB] * 3)

    def test_a_stream_that_grows_past_the_window_bytes_ends_alone(self) -> None:
        for scope in ("user", "total"):
            with self.subTest(scope):
                self.start(f"max-{scope}-window-bytes=6M", "stall-time=0")
                client, content = self.connect(), sample(MIB) * 5
                frame, memory = compress(content, "--zstd=wlog=22"), client.share(1, 8 * MIB)
                for number in (1, 2):
                    open_stream(client, number)
                first, second = (client.call(Type.FEED, feed(number, frame[:-5], span(1, 0, 8 * MIB))).progress
                                 for number in (1, 2))
                self.assertEqual((first.status, second.status), (Status.OK, Status.WINDOW_BYTES))
                self.assertEqual(memory[:second.produced], content[:first.produced])
                self.assertTrue(4 * MIB <= client.ask()["window_bytes"] <= 6 * MIB)
                first, second = (client.call(Type.FEED, feed(number, frame[-5:], span(1, 0, 8 * MIB))).progress
                                 for number in (1, 2))
                self.assertEqual((first.status, first.frames, second.status), (Status.OK, 1, Status.WINDOW_BYTES))
                self.assertEqual(client.ask()["window_bytes"], 0)

    def test_a_bomb_costs_only_its_room(self) -> None:
        self.start()
        client = self.connect()
        memory = client.share(1, 2 * MIB)
        before = self.daemon.status()["cpu_seconds"]
        body = decode_inline(bomb(MIB * MIB), span(1, 0, MIB), params(engine=CPU))
        (result,) = client.call(Type.DECODE, body).results
        self.assertEqual((result.status, memory[MIB:]), (Status.NO_ROOM, bytes(MIB)))
        self.assertLess(self.daemon.status()["cpu_seconds"] - before, 5)  # a terabyte would take minutes


class BackPressure(ServerTest):
    def occupy(self, client: Client) -> int:
        memory = client.share(1, ENDLESS_ROOM)
        tag = client.send(Type.DECODE, endless(1))
        wait_until(lambda: memory[:1] == b"x", "the decoding to begin")
        return tag

    def test_a_users_busy_connections_wait_and_its_idle_ones_do_not(self) -> None:
        for setting in ("max-user-items-in-flight=100000", "max-user-bytes-in-flight=600G",
                        "max-total-items-in-flight=100000", "max-total-bytes-in-flight=600G"):
            with self.subTest(setting):
                self.start(setting)
                first, second = self.connect(), self.connect()
                self.occupy(first)
                self.assertEqual(first.ask()["items_in_flight"], 60000)
                self.occupy(second)
                tag = first.send(Type.QUERY, query(STATUS))
                self.assertEqual(self.daemon.status()["items_in_flight"], 120000)
                self.assertTrue(first.is_silent())
                second.socket.close()
                self.assertEqual(first.receive().tag, tag)
                first.socket.close()

    def test_large_messages_wait_for_room(self) -> None:
        self.start("max-user-buffered-bytes=1M")
        stalled, waiting = self.connect(), self.connect()
        data = message(Type.LOAD, 9, load(1, bytes(MIB)))
        stalled.socket.sendall(data[:100])
        wait_until(lambda: self.daemon.status()["buffered_bytes"] == len(data), "the message to be counted")
        waiting.socket.sendall(data[:100])
        self.assertTrue(waiting.is_silent())
        self.assertEqual(self.daemon.status()["buffered_bytes"], len(data))
        stalled.socket.sendall(data[100:])
        waiting.socket.sendall(data[100:])
        self.assertEqual([client.receive().status for client in (stalled, waiting)], [Status.OK] * 2)

    @unittest.skipIf(SANITIZED or THREAD_SANITIZED, "the sanitizer's own memory would be counted")
    def test_idle_connections_keep_no_input_buffer(self) -> None:
        self.start()
        before = own_memory(self.daemon)
        for _ in range(200):
            client = self.connect()
            self.assertEqual(client.call(Type.LOAD, load(1, bytes(120 * KIB))).status, Status.OK)
            self.assertEqual(client.call(Type.UNLOAD, by_id(1)).status, Status.OK)
        self.assertLess(own_memory(self.daemon) - before, 200 * 40 * KIB)

    def test_unread_replies_are_bounded_over_all_of_a_users_connections(self) -> None:
        self.start("max-user-buffered-bytes=256K")
        clients, sent = [self.connect() for _ in range(4)], [0] * 4
        for index, client in enumerate(clients):
            while select.select([], [client.socket], [], 0.2)[1]:
                client.socket.sendall(b"".join(message(Type.CANCEL, sent[index] + i, cancel(0)) for i in range(1, 501)))
                sent[index] += 500
                self.assertLess(sent[index], 1_000_000)
        self.assertLess(self.daemon.status()["buffered_bytes"], 257 * KIB)
        for client, count in reversed(list(zip(clients, sent, strict=True))):
            self.assertEqual([client.receive().tag for _ in range(count)], list(range(1, count + 1)))

    @needs_root
    def test_a_user_who_fills_the_total_stops_no_other(self) -> None:
        self.start("max-total-items-in-flight=50000", "max-total-buffered-bytes=8M")
        alice, bob = self.connect_as(ALICE), self.connect_as(BOB)
        self.connect_as(ALICE).socket.sendall(message(Type.LOAD, 9, load(1, bytes(4 * MIB)))[:100])
        self.occupy(alice)
        bob.share(1, ENDLESS_ROOM)
        tags = [bob.send(Type.DECODE, endless(1, copies=3)) for _ in range(3)]
        tags.append(bob.send(Type.LOAD, load(1, bytes(MIB))))
        self.assertCountEqual([bob.receive().tag for _ in tags], tags)


if __name__ == "__main__":
    unittest.main()
