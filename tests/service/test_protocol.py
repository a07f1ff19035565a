#!/usr/bin/env python3
"""Framing, the hello, items, dictionaries, queries, and the client in thaw-protocol(7)."""

import os
import re
import struct
import subprocess
import sys
import unittest

from harness import SOURCE
from wire import (CPU, DEVICES, EXPLAIN, KIB, MIB, OPENCL, STATUS, ServerTest, Status, Type, by_id, compress, decode,
                  decode_inline, hello, load, memfd, message, params, query, region, run_frame, sample, span)

TEXT = sample(5000)
FRAME = compress(TEXT)


class Framing(ServerTest):
    def test_welcome_states_the_limits(self) -> None:
        self.start("max-window=8M", "max-dictionary-bytes=7M", "max-region-bytes=6M", "max-message-size=5M",
                   "max-items=44", "max-requests=33", "max-regions=22", "max-dictionaries=11", "max-streams=9")
        welcome = self.connect(greet=False).call(Type.HELLO, hello(version=7, features=255) + b"from the future")
        magic, version, features, formats, *limits = struct.unpack("<4sI5Q6I", welcome.body)
        self.assertEqual((welcome.type, magic, version, features, formats & 3), (Type.WELCOME, b"THAW", 1, 55, 2))
        self.assertEqual(limits, [8 * MIB, 7 * MIB, 6 * MIB, 5 * MIB, 44, 33, 22, 11, 9])

    def test_bad_hello_ends_the_connection(self) -> None:
        self.start()
        for data, status in ((b"GET / HTTP/1.1\r\n\r\n", Status.PROTOCOL),
                             (message(Type.QUERY, 1, query(STATUS)), Status.PROTOCOL),
                             (message(Type.HELLO, 1, hello()[:8]), Status.PROTOCOL),
                             (message(Type.HELLO, 1, b"WAHT" + hello()[4:]), Status.PROTOCOL),
                             (message(Type.HELLO, 1, hello(version=0)), Status.UNSUPPORTED)):
            with self.subTest(data):
                client = self.connect(greet=False)
                client.socket.sendall(data)
                self.assert_ended(client, status)

    def test_broken_framing_ends_only_its_connection(self) -> None:
        self.start()
        bystander = self.connect()
        for size, tag, status, words in ((15, 1, Status.PROTOCOL, "shorter"), (16, 0, Status.PROTOCOL, "tag"),
                                         (64 * MIB + 1, 1, Status.LIMIT, "max-message-size")):
            with self.subTest(words):
                client = self.connect()
                client.socket.sendall(struct.pack("<IHHQ", size, Type.GOODBYE, 0, tag))
                self.assert_ended(client, status, words)
        self.assertEqual(bystander.ask()["clients"], 1)

    def test_malformed_messages_are_refused_and_the_connection_lives(self) -> None:
        self.start("max-items=2")
        client = self.connect()
        for kind, body, status, words in (
                (0, b"", Status.UNSUPPORTED, "type 0"),
                (Type.ACK, bytes(8), Status.UNSUPPORTED, "type 32768"),
                (Type.HELLO, hello(), Status.PROTOCOL, "second hello"),
                (Type.CANCEL, bytes(7), Status.PROTOCOL, "CANCEL takes 24 bytes, not 23"),
                (Type.GOODBYE, b"!", Status.PROTOCOL, "GOODBYE takes 16"),
                (Type.FEED, bytes(55), Status.PROTOCOL, "at least 72"),
                (Type.UNREGISTER, by_id(1, reserved=1), Status.UNSUPPORTED, "reserved"),
                (Type.DECODE, decode([bytes(63)]), Status.PROTOCOL, "stride"),
                (Type.DECODE, struct.pack("<II", 1 << 26, 64) + bytes(64), Status.PROTOCOL, "do not fit"),
                (Type.DECODE, decode([bytes(64)] * 3), Status.LIMIT, "max-items"),
                (Type.QUERY, query(9), Status.UNSUPPORTED, "topic 9"),
                (Type.QUERY, query(STATUS, FRAME), Status.UNSUPPORTED, "no input")):
            with self.subTest(words):
                self.assert_ack(client.call(kind, body), status, words)
        client.socket.sendall(message(Type.GOODBYE, 99, flags=1))
        self.assert_ack(client.receive(), Status.UNSUPPORTED, "flag")
        self.assertEqual(client.call(Type.DECODE, struct.pack("<II", 0, 64)).results, [])

    def test_messages_may_be_cut_and_joined_anywhere(self) -> None:
        self.start()
        client = self.connect()
        memory = client.share(1, 64)
        for byte in message(Type.DECODE, 7, decode_inline(run_frame(9), span(1, 0, 64))):
            self.assertTrue(client.is_silent(0.001))
            client.socket.sendall(bytes([byte]))
        self.assertEqual((client.receive().results[0].size, memory[:10]), (9, b"x" * 9 + b"\0"))

        # Either side of the size at which a message gets a buffer of its own, each behind an odd-sized one.
        sizes = [size for near in range(-2, 3) for size in (201, 128 * KIB + near)]
        request = decode_inline(run_frame(33), span(1, 0, 64))
        client.socket.sendall(b"".join(message(Type.DECODE, tag, request.ljust(size - 16))
                                       for tag, size in enumerate(sizes, 100)))
        replies = [client.receive() for _ in sizes]
        self.assertEqual({r.tag: r.results[0].size for r in replies}, dict.fromkeys(range(100, 110), 33))

    def test_half_a_message_leaves_nothing_behind(self) -> None:
        self.start()
        for size in (5, 100, 300 * KIB):
            with self.connect() as client:
                client.socket.sendall(message(Type.DECODE, 5, bytes(2 * size))[:size])
        self.assertEqual(self.daemon.status()["frames"]["failed"], 0)


class Items(ServerTest):
    def setUp(self) -> None:
        self.start()
        self.client = self.connect()
        self.memory = self.client.share(1, 4 * MIB)

    def test_small_and_large_inline_input(self) -> None:
        for text in (TEXT, sample(3 * MIB)):
            (result,) = self.client.call(Type.DECODE, decode_inline(compress(text), span(1, 3, len(text)))).results
            self.assertEqual((result.status, result.engine, result.size), (Status.OK, CPU, len(text)))
            self.assertEqual(self.memory[:len(text) + 4], b"\0\0\0" + text + b"\0")

    def test_a_bad_item_fails_alone(self) -> None:
        size, most = len(FRAME), 2**64 - 1
        self.memory[:size] = FRAME
        source, room, plain = span(1, 0, size), span(1, MIB, len(TEXT)), params()
        cases = [(span(2, 0, size) + room + plain, Status.UNKNOWN_ID),
                 (source + span(2, 0, 9) + plain, Status.UNKNOWN_ID),
                 (source + room + params(dictionary=1), Status.UNKNOWN_ID),
                 (span(1, 4 * MIB - 1, 2) + room + plain, Status.RANGE),
                 (span(1, most, 2) + room + plain, Status.RANGE),
                 (source + span(1, MIB, most) + plain, Status.RANGE),
                 (source + span(1, 4 * MIB - 1, 2) + plain, Status.RANGE),
                 (source + span(1, most, 2) + plain, Status.RANGE),
                 (span(0, 0, 16) + room + plain, Status.RANGE),
                 (span(0, most, 2) + room + plain, Status.RANGE),
                 (source + span(1, size - 1, len(TEXT)) + plain, Status.OVERLAP),
                 (source + span(0, 0, 9) + plain, Status.INVALID),
                 (span(1, 0, size, reserved=1) + room + plain, Status.UNSUPPORTED),
                 (source + span(1, MIB, 9, reserved=1) + plain, Status.UNSUPPORTED),
                 (source + room + params(flags=0x8000), Status.UNSUPPORTED),
                 (source + room + params(engine=3), Status.UNSUPPORTED),
                 (source + room + params(form=65), Status.UNSUPPORTED),
                 (source + room + params(engine=OPENCL), Status.NO_DEVICE),
                 (source + room + params(window=KIB), Status.WINDOW),
                 (span(1, 0, size - 1) + room + plain, Status.TRUNCATED),
                 (span(1, 1, size) + room + plain, Status.UNKNOWN_FORMAT),
                 (source + span(0, 0, 0) + plain, Status.NO_ROOM)]
        items = []
        for i, (bad, _) in enumerate(cases):
            items += [source + span(1, size + i * len(TEXT), len(TEXT)) + plain, bad]
        results = self.client.call(Type.DECODE, decode(items)).results
        self.assertEqual([r.status for r in results[1::2]], [status for _, status in cases])
        self.assertEqual({(r.status, r.size) for r in results[::2]}, {(Status.OK, len(TEXT))})
        self.assertEqual(self.memory[size:size + len(cases) * len(TEXT)], TEXT * len(cases))
        self.assertEqual(results[-1].size, len(TEXT))

    def test_long_messages_may_follow_each_other_and_a_descriptor(self) -> None:
        self.memory[:len(FRAME)] = FRAME
        expected = {}
        for number, size in enumerate((20, 32, 33, 63, 64, 64, 65, 100, 127, 128, 40), start=2):
            items = [span(1, 0, len(FRAME)) + span(1, number * len(TEXT), len(TEXT)) + params()]
            for _ in range(3):
                expected[self.client.send(Type.DECODE, decode(items, bytes(size * KIB - 100)))] = Type.RESULTS
            fd = memfd(MIB)
            expected[self.client.send(Type.REGISTER, region(number, MIB), [fd])] = Type.ACK
            os.close(fd)
        replies = [self.client.receive() for _ in expected]
        self.assertEqual({reply.tag: reply.type for reply in replies}, expected)
        statuses = {reply.status if reply.type == Type.ACK else reply.results[0].status for reply in replies}
        self.assertEqual(statuses, {Status.OK})
        self.assertEqual(self.memory[2 * len(TEXT):13 * len(TEXT)], TEXT * 11)

    def test_inline_input_ends_with_the_message(self) -> None:
        items = [span(0, 152 + extra, len(FRAME)) + span(1, 0, MIB) + params() for extra in (0, 1)]
        results = self.client.call(Type.DECODE, decode(items, FRAME)).results
        self.assertEqual([r.status for r in results], [Status.OK, Status.RANGE])

    def test_longer_items_must_end_in_zeros(self) -> None:
        self.memory[:len(FRAME)] = FRAME
        item = span(1, 0, len(FRAME)) + span(1, MIB, MIB) + params()
        results = self.client.call(Type.DECODE, decode([item + b"\0\0\1", item + b"\0\0\0"])).results
        self.assertEqual([r.status for r in results], [Status.UNSUPPORTED, Status.OK])

    def test_the_most_items_across_many_regions(self) -> None:
        regions = [self.client.share(2 + i, 1024) for i in range(64)]
        frames = b"".join(run_frame(1, bytes([i])) for i in range(251))
        size = len(frames) // 251
        self.memory[:len(frames)] = frames
        items = [span(1, i % 251 * size, size) + span(2 + i % 64, i // 64, 1) + params() for i in range(65536)]
        results = self.client.call(Type.DECODE, decode(items)).results
        self.assertEqual([(r.status, r.size) for r in results], [(Status.OK, 1)] * 65536)
        self.assertEqual([m[:] for m in regions], [bytes(i % 251 for i in range(n, 65536, 64)) for n in range(64)])

    def test_ids_belong_to_their_connection(self) -> None:
        (result,) = self.connect().call(Type.DECODE, decode_inline(FRAME, span(1, 0, MIB))).results
        self.assertEqual((result.status, self.memory[:9]), (Status.UNKNOWN_ID, bytes(9)))


class Dictionaries(ServerTest):
    def test_a_dictionary_is_a_copy_and_usable_before_its_ack(self) -> None:
        self.start()
        client = self.connect()
        memory = client.share(1, 2 * MIB)
        for content, inline in ((TEXT, True), (sample(MIB), True), (sample(MIB, 2), False)):
            with self.subTest(size=len(content), inline=inline):
                (self.daemon.directory / "dictionary").write_bytes(content)
                frame = compress(content[-4000:], "-D", str(self.daemon.directory / "dictionary"))
                request = decode_inline(frame, span(1, MIB, 4000), params(dictionary=5))
                memory[:len(content)] = content
                client.socket.sendall(
                    message(Type.LOAD, 50, load(5, content) if inline else by_id(5) + span(1, 0, len(content)))
                    + message(Type.DECODE, 51, request))
                self.assert_ack(client.receive(), Status.OK)
                self.assertEqual(client.receive().results[0].status, Status.OK)

                memory[:] = bytes(2 * MIB)
                self.assertEqual(client.call(Type.DECODE, request).results[0].status, Status.OK)
                self.assertEqual(memory[MIB:MIB + 4000], content[-4000:])
                self.assert_ack(client.call(Type.UNLOAD, by_id(5)), Status.OK)
                self.assertEqual(client.call(Type.DECODE, request).results[0].status, Status.UNKNOWN_ID)

    def test_refusals(self) -> None:
        self.start("max-dictionaries=2", "max-dictionary-bytes=100")
        client = self.connect()
        for kind, body, status, words in (
                (Type.LOAD, load(1, bytes(60)), Status.OK, ""),
                (Type.LOAD, load(1, b"x"), Status.ID_IN_USE, "dictionary 1"),
                (Type.LOAD, load(0, b"x"), Status.INVALID, "cannot be 0"),
                (Type.LOAD, load(2, b"xy")[:-1], Status.RANGE, ""),
                (Type.LOAD, by_id(2) + span(9, 0, 1), Status.UNKNOWN_ID, ""),
                (Type.LOAD, load(2, bytes(41)), Status.LIMIT, "max-dictionary-bytes"),
                (Type.LOAD, load(2, bytes(40)), Status.OK, ""),
                (Type.LOAD, load(3, b""), Status.LIMIT, "max-dictionaries"),
                (Type.UNLOAD, by_id(3), Status.UNKNOWN_ID, "dictionary 3"),
                (Type.UNLOAD, by_id(1), Status.OK, ""),
                (Type.LOAD, load(3, bytes(60)), Status.OK, "")):
            self.assert_ack(client.call(kind, body), status, words)


class Queries(ServerTest):
    def test_status_counts_what_clients_hold(self) -> None:
        self.start()
        client = self.connect()
        client.share(1, 8000)
        client.share(2, 1000)
        client.call(Type.LOAD, load(1, b"words"))
        client.call(Type.OPEN, by_id(1) + params())
        client.call(Type.DECODE, decode_inline(FRAME, span(1, 0, 8000)))
        expected = {"pid": self.daemon.pid, "clients": 2, "regions": 2, "region_bytes": 9000, "dictionaries": 1,
                    "streams": 1, "requests_in_flight": 0, "frames": {"opencl": 0, "cpu": 1, "failed": 0}}
        status = self.daemon.status()
        self.assertEqual({key: status[key] for key in expected}, expected)
        self.assertRegex(status["version"], r"^\d+\.\d+")
        self.assertGreater(min(status["uptime_seconds"], status["cpu_seconds"]), 0)

    def test_devices_and_explain(self) -> None:
        self.start()
        client = self.connect()
        self.assertNotIn("ready", [device["state"] for device in client.ask(DEVICES)["devices"]])
        self.assertEqual(client.ask(EXPLAIN, FRAME)["format"], "zstd")
        self.assert_ack(client.call(Type.QUERY, query(EXPLAIN, b"plain text")), Status.UNKNOWN_FORMAT)
        self.assert_ack(client.call(Type.QUERY, query(EXPLAIN, FRAME)[:-1]), Status.RANGE)


class Manual(ServerTest):
    def test_the_example_client(self) -> None:
        self.start()
        page = (SOURCE / "man/thaw-protocol.7.md").read_text(encoding="utf-8")
        (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
        path = self.daemon.directory / "input.zst"
        command = [sys.executable, "-c", code, self.daemon.socket, str(path)]
        text = sample(MIB)
        for frames, expected in ((compress(text), text), (compress(text, "--no-content-size") + FRAME, text + TEXT),
                                 (compress(b""), b"")):
            path.write_bytes(frames)
            self.assertEqual(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout, expected)
        path.write_bytes(FRAME[:-9])
        run = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual((run.returncode, run.stderr), (1, f"cannot decode: status {Status.TRUNCATED:d}\n"))


if __name__ == "__main__":
    unittest.main()
