"""Checks an input of any container on one engine: as an item, and as streams that are cut in several ways."""

import unittest

from cpu_support import Outcome, Session, cut
from harness import Daemon
from wire import CPU, KIB, MIB, Client, Status, sample

TEXT = sample(3 * MIB)
SHORT = TEXT[:90] * 2


def changed(data: bytes, at: int, new: bytes) -> bytes:
    return data[:at] + new + data[at:][len(new):]


def flipped(data: bytes, at: int) -> bytes:
    return changed(data, at, bytes([data[at] ^ 1]))


class ContainerTest(unittest.TestCase):
    engine = CPU
    daemon_arguments: tuple[str, ...] = ("--device=none", "--cpu-threads=4")

    @classmethod
    def setUpClass(cls) -> None:
        cls.daemon = cls.enterClassContext(Daemon(*cls.daemon_arguments))
        cls.session = Session(cls.enterClassContext(Client(cls.daemon.socket)), cls.engine)

    def streams(self, data: bytes, options: bytes, room: int) -> list[Outcome]:
        """Whole, in two feeds, and with a feed for each byte at both ends."""
        ends = 40 if len(data) > 2 * KIB else len(data)
        start, middle, end = data[:ends], data[ends:-ends], data[ends:][-ends:]
        ways = ([data], [data[:-3], data[-3:]], [*cut(start, 1), *cut(middle, len(data) // 7 + 1), *cut(end, 1)])
        return [self.session.stream(filter(None, pieces), room, options) for pieces in ways]

    def check(self, name: str, data: bytes, content: bytes, *, frames: int | None = None, room: int = MIB,
              dictionary: bytes = b"", flags: int = 0) -> None:
        options = self.session.options(name, dictionary, flags)
        for result, output in self.session.items([data] * 2, len(content), options):
            self.assertEqual((Status(result.status), result.engine), (Status.OK, self.engine))
            self.assertTrue(output == content)
        if content:
            self.assertEqual(Status(self.session.items([data], len(content) - 1, options)[0][0].status), Status.NO_ROOM)
        for outcome in self.streams(data, options, room):
            self.assertEqual((Status(outcome.status), outcome.boundary), (Status.OK, (len(data), len(content))))
            self.assertTrue(outcome.output == content)
            self.assertIn(frames, (None, outcome.frames))

    def check_fails(self, name: str, data: bytes, *statuses: Status, room: int = MIB, dictionary: bytes = b"") -> None:
        options = self.session.options(name, dictionary)
        self.assertIn(Status(self.session.items([data], 24 * MIB, options)[0][0].status), statuses)
        for outcome in self.streams(data, options, room):
            self.assertIn(Status(outcome.status), statuses)

    def check_ends_before(self, name: str, data: bytes, content: bytes, rest: bytes, room: int = MIB) -> None:
        """The rest is trailing data, and a client can go on where it begins."""
        options = self.session.options(name)
        self.assertEqual(Status(self.session.items([data + rest], MIB, options)[0][0].status), Status.TRAILING_DATA)
        for outcome in self.streams(data + rest, options, room):
            self.assertEqual((Status(outcome.status), outcome.boundary, outcome.output),
                             (Status.TRAILING_DATA, (len(data), len(content)), content))
