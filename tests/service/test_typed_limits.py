#!/usr/bin/env python3
"""Typed outputs take more memory than the headers that declare them, so there are only so many."""

import collections
import struct
import unittest

import openzl.ext as zl
from harness import PATIENCE, Daemon, wait_until
from openzl_chains import by_openzl
from wire import OPENCL, Client, Status, Type, decode_inline, params, span

COLUMNS = 2048
MOST_IN_A_REPLY = 1 << 20


class TypedOutputs(unittest.TestCase):
    def connect(self, *arguments: str) -> Client:
        self.daemon = self.enterContext(Daemon(*arguments))
        client = self.enterContext(Client(self.daemon.socket))
        client.socket.settimeout(10 * PATIENCE)  # kernels may have to be built
        client.share(1, 1)
        return client

    def request(self, copies: int) -> bytes:
        frame = by_openzl(b"", 1, zl.graphs.Store(), columns=COLUMNS)
        return decode_inline(frame, span(1, 0, 0), params(engine=OPENCL), copies)

    def test_items_past_what_a_reply_may_list_fail_alone(self) -> None:
        client, fitting = self.connect(), MOST_IN_A_REPLY // COLUMNS
        reply = client.call(Type.DECODE, self.request(fitting + 3))
        self.assertEqual(collections.Counter((result.status, result.outputs) for result in reply.results),
                         {(Status.OK, COLUMNS): fitting, (Status.OUTPUTS, 0): 3})
        self.assertEqual(struct.unpack_from("<II", reply.body), (fitting + 3, MOST_IN_A_REPLY))
        self.assertEqual(len(reply.body), 16 + 24 * (fitting + 3) + 32 * MOST_IN_A_REPLY)
        self.assertEqual(client.call(Type.DECODE, self.request(1)).results[0].outputs, COLUMNS)

    def test_unread_replies_stop_growing(self) -> None:
        client = self.connect("--max-user-buffered-bytes=256K", "--max-message-size=64K", "--batch-delay=500")
        request = self.request(16)  # whose reply has a MiB
        for _ in range(8):
            client.send(Type.DECODE, request)
        wait_until(lambda: not client.is_silent() and self.daemon.status()["requests_in_flight"] == 0, "the replies")
        self.assertLess(self.daemon.status()["buffered_bytes"], 2 << 20)
        self.assertEqual({result.status for _ in range(8) for result in client.receive().results},
                         {Status.OK, Status.OUTPUTS})


if __name__ == "__main__":
    unittest.main()
