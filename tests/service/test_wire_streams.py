#!/usr/bin/env python3
"""Streams, over the raw protocol."""

import struct
import unittest

from wire import (BETWEEN_FRAMES, END, ENDLESS_ROOM, FINISHED, KIB, MIB, Progress, ServerTest, Status, Type, by_id,
                  compress, endless, feed, load, params, sample, span)

TEXT = sample(400 * KIB)
FRAME = compress(TEXT)


class Streams(ServerTest):
    def setUp(self) -> None:
        self.start("max-streams=2", "cpu-threads=1")
        self.client = self.connect()
        self.memory = self.client.share(1, MIB)
        self.assert_ack(self.client.call(Type.OPEN, by_id(1) + params()), Status.OK)

    def feed(self, piece: bytes, flags: int = 0, room: int = MIB, stream: int = 1) -> Progress:
        return self.client.call(Type.FEED, feed(stream, piece, span(1, 0, room), flags)).progress

    def test_pieces_of_any_size_with_little_room(self) -> None:
        rest, output, frames, room = FRAME * 2, b"", 0, 1000
        for size in (1, 3, 20, 5000) * 1000:
            progress = self.feed(rest[:size], END if size >= len(rest) else 0, room)
            self.assertEqual(progress.status, Status.OK)
            rest, output = rest[progress.consumed:], output + self.memory[:progress.produced]
            frames, room = frames + progress.frames, max(progress.room_wanted, 7000)
            if progress.flags & FINISHED:
                break
        self.assertEqual((progress.flags, rest, frames), (BETWEEN_FRAMES | FINISHED, b"", 2))
        self.assertEqual(output, TEXT * 2)

    def test_flags_mark_the_ends(self) -> None:
        self.assertEqual(self.feed(FRAME[:-1]).flags, 0)
        self.assertEqual(self.feed(FRAME[-1:]).flags, BETWEEN_FRAMES)
        self.assertEqual(self.feed(b"", END).flags, BETWEEN_FRAMES | FINISHED)
        self.assert_ack(self.client.call(Type.FEED, feed(1, FRAME, span(1, 0, MIB))), Status.INVALID, "has ended")

    def test_an_error_is_repeated(self) -> None:
        progress = self.feed(FRAME[:-100], END)
        self.assertEqual((progress.status, progress.flags, progress.produced), (Status.TRUNCATED, 0, 384 * KIB))
        self.assertEqual(self.memory[:progress.produced], TEXT[:progress.produced])
        progress = self.feed(FRAME)
        self.assertEqual((progress.status, progress.consumed, progress.produced), (Status.TRUNCATED, 0, 0))

    def test_refusals_leave_the_stream_as_it_was(self) -> None:
        produced = self.feed(FRAME[:100]).produced
        for kind, body, status, words in (
                (Type.FEED, feed(1, b"x", span(1, 1, MIB)), Status.RANGE, ""),
                (Type.FEED, feed(1, b"x", span(2, 0, 1)), Status.UNKNOWN_ID, ""),
                (Type.FEED, feed(1, b"x", span(1, 0, 1), flags=32), Status.UNSUPPORTED, "flag"),
                (Type.FEED, feed(2, b"x", span(1, 0, 1)), Status.UNKNOWN_ID, "stream 2"),
                (Type.CLOSE, by_id(2), Status.UNKNOWN_ID, "stream 2"),
                (Type.OPEN, by_id(1) + params(), Status.ID_IN_USE, "stream 1"),
                (Type.OPEN, by_id(2) + params(engine=9), Status.UNSUPPORTED, "engine"),
                (Type.OPEN, by_id(2) + params(dictionary=4), Status.UNKNOWN_ID, "dictionary 4"),
                (Type.OPEN, by_id(2) + params(), Status.OK, ""),
                (Type.OPEN, by_id(3) + params(), Status.LIMIT, "max-streams")):
            self.assert_ack(self.client.call(kind, body), status, words)
        progress = self.feed(FRAME[100:], END)
        self.assertEqual((progress.status, produced + progress.produced), (Status.OK, len(TEXT)))

    def test_a_stream_keeps_its_dictionary(self) -> None:
        (self.daemon.directory / "dictionary").write_bytes(TEXT[:9000])
        frame = compress(TEXT[:5000], "-D", str(self.daemon.directory / "dictionary"))
        for kind, body in ((Type.LOAD, load(1, TEXT[:9000])), (Type.OPEN, by_id(2) + params(dictionary=1)),
                           (Type.UNLOAD, by_id(1)), (Type.LOAD, load(1, b"something else"))):
            self.assert_ack(self.client.call(kind, body), Status.OK)
        self.assertEqual(self.feed(frame + frame[:-1], stream=2).status, Status.OK)
        self.assertEqual(self.memory[:5000], TEXT[:5000])
        self.assertEqual(self.client.ask()["dictionaries"], 2)

    def block_a_feed(self) -> tuple[int, int]:
        """The tags of an endless request and of a feed that is queued behind it."""
        self.feed(FRAME[:100])
        self.client.share(2, ENDLESS_ROOM)
        blocker = self.client.send(Type.DECODE, endless(2))
        return blocker, self.client.send(Type.FEED, feed(1, FRAME[100:], span(1, 0, MIB)))

    def test_one_feed_at_a_time_and_close_waits_for_it(self) -> None:
        blocker, blocked = self.block_a_feed()
        self.assert_ack(self.client.call(Type.FEED, feed(1, b"", span(1, 0, 1))), Status.AGAIN, "in flight")
        close = self.client.send(Type.CLOSE, by_id(1))
        self.assert_ack(self.client.call(Type.OPEN, by_id(1) + params()), Status.OK)
        self.client.send(Type.CANCEL, struct.pack("<Q", blocker))
        replies = {reply.tag: reply for reply in [self.client.receive() for _ in range(4)]}
        self.assertEqual([tag for tag in replies if tag in (blocked, close)], [blocked, close])
        self.assertEqual(replies[blocked].progress.frames, 1)

    def test_cancelling_a_feed_ends_the_stream(self) -> None:
        _, blocked = self.block_a_feed()
        self.client.send(Type.CANCEL, struct.pack("<Q", blocked))
        self.assertEqual(self.client.receive().progress.status, Status.CANCELLED)
        self.assert_ack(self.client.receive(), Status.OK)
        self.assertEqual(self.feed(FRAME[100:]).status, Status.CANCELLED)


if __name__ == "__main__":
    unittest.main()
