#!/usr/bin/env python3
"""A client cannot make the daemon pay for memory: not by punching holes, nor by registering one memfd many times."""

import ctypes
import errno
import os
import platform
import struct
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import THREAD_SANITIZED, Daemon, wait_until
from wire import (CPU, END, KIB, MIB, Client, Reply, ServerTest, Status, Type, by_id, counts_pages, decode,
                  decode_inline, endless, feed, holdings, memfd, own_memory, params, region, run_frame, span)

LIBC = ctypes.CDLL(None)
USERFAULTFD = {"x86_64": 323, "aarch64": 282}.get(platform.machine())


def punch(fd: int, offset: int, size: int) -> None:
    keep_size, punch_hole = 1, 2
    assert LIBC.fallocate(fd, keep_size | punch_hole, ctypes.c_long(offset), ctypes.c_long(size)) == 0


def allocated(fd: int) -> int:
    return os.fstat(fd).st_blocks * 512


def forbid_userfaultfd() -> None:
    """As a container does, for this thread and what it starts."""
    load_number, jump_if_equal, give, refuse, allow = 0x20, 0x15, 0x06, 0x50000 | errno.EPERM, 0x7FFF0000
    steps = ((load_number, 0, 0, 0), (jump_if_equal, 0, 1, USERFAULTFD), (give, 0, 0, refuse), (give, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    set_no_new_privileges, set_seccomp, by_filter, zero = 38, 22, 2, ctypes.c_ulong(0)
    assert LIBC.prctl(set_no_new_privileges, ctypes.c_ulong(1), zero, zero, zero) == 0
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    assert LIBC.prctl(set_seccomp, ctypes.c_ulong(by_filter), program) == 0


class RegionTest(ServerTest):
    def register(self, client: Client, number: int, size: int) -> int:
        fd = memfd(size)
        self.addCleanup(os.close, fd)
        self.assert_ack(client.call(Type.REGISTER, region(number, size), [fd]), Status.OK)
        return fd


class Holes(RegionTest):
    """What holds by either method."""

    def assert_refused(self, client: Client, reply: Reply) -> None:
        self.assertEqual({result.status for result in reply.results}, {Status.BAD_REGION})
        self.assert_ended(client, Status.BAD_REGION, "holes")

    def test_a_hole_in_the_room_is_not_filled_and_ends_only_its_connection(self) -> None:
        self.start()
        bystander = self.connect()
        memory = bystander.share(1, KIB)
        for size in (4 * KIB - 1, 40 * MIB):  # on the event loop, and on a worker
            client = self.connect()
            fd = self.register(client, 1, size)
            punch(fd, 0, 64 * MIB)
            self.assert_refused(client, client.call(Type.DECODE, decode_inline(run_frame(size), span(1, 0, size))))
            self.assertEqual(allocated(fd), 0)
        bystander.call(Type.DECODE, decode_inline(run_frame(KIB), span(1, 0, KIB)))
        self.assertEqual(memory[:], b"x" * KIB)

    def test_a_hole_in_the_input_is_not_filled(self) -> None:
        self.start()
        client = self.connect()
        fd = self.register(client, 1, MIB)
        client.share(2, MIB)
        punch(fd, 0, MIB)
        self.assert_refused(client, client.call(Type.DECODE, decode([span(1, 0, MIB) + span(2, 0, MIB) + params()])))
        self.assertEqual(allocated(fd), 0)

    def test_a_feed_vouches_for_no_bytes_in_a_hole(self) -> None:
        self.start()
        client = self.connect()
        fd = self.register(client, 1, MIB)
        client.call(Type.OPEN, by_id(1) + params())
        punch(fd, 512 * KIB, 4 * KIB)
        reply = client.call(Type.FEED, feed(1, run_frame(MIB), span(1, 0, MIB), END))
        outcome = (reply.status, 0) if reply.type == Type.ACK else (reply.progress.status, reply.progress.produced)
        self.assertEqual(outcome, (Status.BAD_REGION, 0))
        self.assert_ended(client, Status.BAD_REGION, "holes")

    def test_holes_that_are_punched_in_the_middle_of_a_request(self) -> None:
        self.start()
        client, size = self.connect(), 512 * MIB
        fd, frame = self.register(client, 1, size), run_frame(size)
        client.send(Type.DECODE, decode_inline(frame, span(1, 0, size), params(engine=CPU), copies=1000))
        wait_until(lambda: os.pread(fd, 1, 0) == b"x", "the decoding to begin")
        punch(fd, 0, size)
        self.assert_refused(client, client.receive())
        self.assertLess(allocated(fd), size // 2 if counts_pages(self.daemon) else 1)

    def test_holes_that_the_client_fills_again_do_no_harm(self) -> None:
        self.start()
        client = self.connect()
        fd = self.register(client, 1, 4 * MIB)
        punch(fd, 0, 4 * MIB)
        os.posix_fallocate(fd, 0, 4 * MIB)
        (result,) = client.call(Type.DECODE, decode_inline(run_frame(4 * MIB), span(1, 0, 4 * MIB))).results
        self.assertEqual((result.status, os.pread(fd, 4 * MIB, 0)), (Status.OK, b"x" * 4 * MIB))

    def test_work_on_a_region_that_is_unregistered_is_watched_too(self) -> None:
        self.start()
        client = self.connect()
        fd = self.register(client, 1, 8 * MIB)
        client.send(Type.DECODE, endless(1))
        client.send(Type.UNREGISTER, by_id(1))
        client.ask()
        while client.is_silent(0):
            punch(fd, 0, 8 * MIB)
        self.assertEqual({result.status for result in client.receive().results}, {Status.BAD_REGION})


@unittest.skipUnless(USERFAULTFD, "the call's number on this machine is not known")
class HolesWithoutUserfaultfd(Holes):
    def start(self, *settings: str, env: dict[str, str] | None = None) -> Daemon:
        with ThreadPoolExecutor(1, initializer=forbid_userfaultfd) as thread:
            daemon = thread.submit(super().start, *settings, env=env).result()
        self.assertTrue(counts_pages(daemon))
        return daemon


class HolesWithUserfaultfd(RegionTest):
    def setUp(self) -> None:
        if counts_pages(self.start()):
            self.skipTest("userfaultfd is not allowed here")

    def test_pages_past_the_end_do_not_make_up_for_a_hole(self) -> None:
        fd = memfd(MIB, allocate=False)
        self.addCleanup(os.close, fd)
        self.assertEqual(LIBC.fallocate(fd, 1, ctypes.c_long(MIB), ctypes.c_long(MIB)), 0)
        self.assert_ack(self.connect().call(Type.REGISTER, region(1, MIB), [fd]), Status.BAD_REGION, "holes")
        self.assertEqual(allocated(fd), MIB)

    @unittest.skipIf(THREAD_SANITIZED, "the sanitizer's own memory would be counted")
    def test_what_stood_in_for_a_hole_is_given_back(self) -> None:
        client, size = self.connect(), 256 * MIB
        punch(self.register(client, 1, size), 0, size)
        before = own_memory(self.daemon)
        client.call(Type.DECODE, decode_inline(run_frame(size), span(1, 0, size)))
        self.assert_ended(client, Status.BAD_REGION)
        wait_until(lambda: own_memory(self.daemon) - before < 4 * MIB, "the memory to go")


class OneMemfd(RegionTest):
    def mapped(self) -> int:
        maps = Path("/proc", str(self.daemon.pid), "maps").read_text().splitlines()
        bounds = (line.split()[0].split("-") for line in maps if "memfd:test-region" in line)
        return sum(int(end, 16) - int(start, 16) for start, end in bounds)

    def test_a_users_regions_share_one_mapping_and_keep_their_own_sizes(self) -> None:
        self.start()
        clients = [self.connect() for _ in range(4)]
        fd = memfd(8 * MIB)
        self.addCleanup(os.close, fd)
        for number in range(1, 50):
            for client in clients:
                client.send(Type.REGISTER, region(number, 8 * MIB // number), [fd])
            self.assertEqual([client.receive().status for client in clients], [Status.OK] * 4)
        self.assertEqual((holdings(self.daemon)[1], self.mapped()), (1, 8 * MIB))
        for client in clients[1:]:
            client.call(Type.GOODBYE)
        results = [clients[0].call(Type.DECODE, decode_inline(run_frame(9), span(2, end - 9, 9))).results[0].status
                   for end in (4 * MIB, 4 * MIB + 1)]
        self.assertEqual((results, os.pread(fd, 10, 4 * MIB - 9)), ([Status.OK, Status.RANGE], b"x" * 9 + b"\0"))

    def test_rising_sizes_take_two_mappings(self) -> None:
        self.start()
        client, fd = self.connect(), memfd(8 * MIB)
        self.addCleanup(os.close, fd)
        for number in range(1, 65):
            self.assert_ack(client.call(Type.REGISTER, region(number, number * 128 * KIB), [fd]), Status.OK)
        self.assertEqual(self.mapped(), 8 * MIB + 128 * KIB)

    def test_a_growing_memfd_is_mapped_only_so_often(self) -> None:
        self.start()
        client = self.connect()
        fd = self.register(client, 1, MIB)

        def grow(number: int) -> Reply:
            os.posix_fallocate(fd, 0, MIB + number * 4 * KIB)
            return client.call(Type.REGISTER, region(number, MIB + number * 4 * KIB), [fd])

        self.assertEqual([grow(number).status for number in range(2, 12)], [Status.OK] * 8 + [Status.LIMIT] * 2)
        self.assert_ack(client.call(Type.UNREGISTER, by_id(5)), Status.OK)
        self.assert_ack(grow(12), Status.OK)


if __name__ == "__main__":
    unittest.main()
