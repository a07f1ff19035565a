#!/usr/bin/env python3
"""Which descriptors make a region, and that no descriptor or mapping is left behind."""

import ctypes
import fcntl
import mmap
import os
import random
import re
import resource
import signal
import socket
import unittest
from pathlib import Path

from harness import wait_until
from wire import (KIB, MIB, STATUS, ServerTest, Status, Type, by_id, counts_pages, decode, decode_inline, hello,
                  holdings, memfd, message, params, query, region, run_frame, span)

F_SEAL_FUTURE_WRITE, MAP_FIXED, MADV_COLLAPSE = 0x10, 0x10, 25


def collapse(fd: int, size: int) -> bool:
    """Puts the memfd's first bytes in huge pages, through a mapping on a 2 MiB boundary."""
    libc = ctypes.CDLL(None)
    with mmap.mmap(-1, size + 2 * MIB) as space:
        address = ctypes.addressof(ctypes.c_char.from_buffer(space))
        skip = -address % (2 * MIB)
        libc.mmap(ctypes.c_void_p(address + skip), ctypes.c_size_t(size), mmap.PROT_READ | mmap.PROT_WRITE,
                  mmap.MAP_SHARED | MAP_FIXED, fd, ctypes.c_long(0))
        space[skip:skip + size] = bytes(size)
        return bool(libc.madvise(ctypes.c_void_p(address + skip), ctypes.c_size_t(size), MADV_COLLAPSE) == 0)


class Regions(ServerTest):
    def test_unfit_descriptors_are_refused_with_the_cause(self) -> None:
        self.start()
        client = self.connect()
        size, shrink = 64 * KIB, fcntl.F_SEAL_SHRINK
        original = memfd(size)
        self.addCleanup(os.close, original)
        for words, fds in (("no descriptor", []),
                           ("more than one", [memfd(size) for _ in range(2)]),
                           ("more than one", [memfd(size) for _ in range(20)]),
                           ("not a tmpfs memfd", [os.eventfd(0)]),
                           ("not sealed", [memfd(size, seals=fcntl.F_SEAL_GROW)]),
                           ("not writable", [memfd(size, seals=shrink | fcntl.F_SEAL_WRITE)]),
                           ("not writable", [memfd(size, seals=shrink | F_SEAL_FUTURE_WRITE)]),
                           ("not writable", [os.open(f"/proc/self/fd/{original}", os.O_RDONLY)]),
                           ("smaller", [memfd(size - 1)]),
                           ("sparse", [memfd(size, allocate=False)])):
            with self.subTest(words):
                self.assert_ack(client.offer(region(1, size), *fds), Status.BAD_REGION, words)
        self.assert_ack(client.offer(region(1, size - 5), memfd(size)), Status.OK)

    def test_ids_and_limits(self) -> None:
        self.start("max-regions=2", "max-region-bytes=10000")
        client = self.connect()
        for body, status, words in ((region(1, 6000), Status.OK, ""),
                                    (region(1, 1), Status.ID_IN_USE, "region 1"),
                                    (region(0, 1), Status.INVALID, "cannot be 0"),
                                    (region(2, 0), Status.INVALID, "empty"),
                                    (region(2, 1, kind=99), Status.UNSUPPORTED, "kind"),
                                    (region(2, 2**64 - 1), Status.LIMIT, "max-region-bytes"),
                                    (region(2, 4001), Status.LIMIT, "max-region-bytes"),
                                    (region(2, 4000), Status.OK, ""),
                                    (region(3, 1), Status.LIMIT, "max-regions")):
            self.assert_ack(client.offer(body, memfd(8192)), status, words)
        self.assert_ack(client.call(Type.UNREGISTER, by_id(1)), Status.OK)
        self.assert_ack(client.call(Type.UNREGISTER, by_id(1)), Status.UNKNOWN_ID, "region 1")
        self.assert_ack(client.offer(region(1, 6000), memfd(8192)), Status.OK)

    def test_gpu_memory_without_a_device(self) -> None:
        self.start()
        client, uuid = self.connect(), bytes(16)
        for body, status, words in ((region(1, KIB, kind=1) + uuid, Status.UNSUPPORTED, "opaque_fd"),
                                    (region(1, KIB, kind=2) + uuid, Status.UNSUPPORTED, "dma_buf"),
                                    (region(1, KIB, kind=1), Status.PROTOCOL, "takes 48 bytes"),
                                    (region(1, KIB) + uuid, Status.PROTOCOL, "takes 32 bytes"),
                                    (region(1, 2**50, kind=1) + uuid, Status.LIMIT, "max-region-bytes")):
            self.assert_ack(client.offer(body, memfd(KIB)), status, words)
        self.assert_ack(client.offer(region(1, KIB, kind=1) + uuid), Status.BAD_REGION, "no descriptor")

    def test_ids_come_and_go_in_any_order(self) -> None:
        self.start()
        client = self.connect()
        chooser = random.Random(1)
        ids, live = [chooser.randrange(1, 2**32) for _ in range(250)], set[int]()
        for number in chooser.choices(ids, k=2000):
            reply = client.call(Type.UNREGISTER, by_id(number))
            self.assert_ack(reply, Status.OK if number in live else Status.UNKNOWN_ID)
            if number not in live:
                client.share(number, 1)
            live ^= {number}
        self.assertEqual(client.ask()["regions"], len(live))

    def test_a_region_is_one_resident_mapping_and_no_descriptor(self) -> None:
        self.start()
        client = self.connect()
        descriptors, _ = holdings(self.daemon)
        client.share(1, 33 * MIB)
        self.assertEqual(holdings(self.daemon), (descriptors + counts_pages(self.daemon), 1))
        maps = Path("/proc", str(self.daemon.pid), "smaps").read_text()
        self.assertEqual(re.findall(r"memfd:test-region.*?Rss: *(\d+) kB", maps, re.DOTALL), [str(33 * KIB)])
        self.assert_ack(client.call(Type.UNREGISTER, by_id(1)), Status.OK)
        self.assertEqual(holdings(self.daemon), (descriptors, 0))

    def test_huge_pages_stay_huge(self) -> None:
        self.start()
        client, size = self.connect(), 6 * MIB + 4 * KIB
        fds = [memfd(size) for _ in range(3)]
        if not all(collapse(fd, 6 * MIB) for fd in fds):
            self.skipTest("this kernel gives a memfd no huge pages")
        for number, fd in enumerate(fds, 1):
            self.assert_ack(client.offer(region(number, size), fd), Status.OK)
        maps = Path("/proc", str(self.daemon.pid), "smaps").read_text()
        self.assertEqual(re.findall(r"memfd:test-region.*?ShmemPmdMapped: *(\d+) kB", maps, re.DOTALL),
                         [str(6 * KIB)] * 3)

    def test_regions_can_be_used_before_their_acks(self) -> None:
        self.start()
        client = self.connect()
        memories, tags = [], []
        self.daemon.process.send_signal(signal.SIGSTOP)  # so that earlier bytes merge with each descriptor's
        for number, size in enumerate((20 * MIB, 4 * KIB, 100, 5 * MIB + 1), 1):
            fd = memfd(size)
            memories.append(mmap.mmap(fd, size))
            tags += [client.send(Type.REGISTER, region(number, size), [fd]),
                     client.send(Type.DECODE, decode_inline(run_frame(9, b"%d" % number), span(number, size - 9, 9))),
                     client.send(Type.UNREGISTER, by_id(number))]
            os.close(fd)
        self.daemon.process.send_signal(signal.SIGCONT)
        self.assertCountEqual([client.receive().tag for _ in tags], tags)
        self.assertEqual([memory[-9:] for memory in memories], [b"%d" % number * 9 for number in (1, 2, 3, 4)])

    def test_a_descriptor_belongs_to_the_message_that_it_began(self) -> None:
        self.start()
        client = self.connect()
        before = holdings(self.daemon)
        fit, stray = memfd(KIB), os.eventfd(0)
        self.addCleanup(os.close, fit)
        self.addCleanup(os.close, stray)

        self.assert_ack(client.call(Type.QUERY, query(STATUS), [fit]), Status.OK)
        wait_until(lambda: holdings(self.daemon) == before, "the stray descriptor to be closed")
        self.assert_ack(client.offer(region(1, KIB)), Status.BAD_REGION, "no descriptor")

        for number, first, rest, status in ((1, stray, fit, Status.BAD_REGION), (2, fit, stray, Status.OK)):
            data = message(Type.REGISTER, 9, region(number, KIB))
            for piece, fd in ((data[:1], first), (data[1:20], rest), (data[20:], rest)):
                socket.send_fds(client.socket, [piece], [fd])
            self.assert_ack(client.receive(), status)
        kept = before[0] + counts_pages(self.daemon)
        wait_until(lambda: holdings(self.daemon) == (kept, 1), "the stray descriptors to be closed")

    def test_overlap_is_seen_through_two_ids(self) -> None:
        self.start()
        client = self.connect()
        fd = memfd(KIB)
        client.offer(region(1, KIB), os.dup(fd))
        client.offer(region(2, KIB), fd)
        (result,) = client.call(Type.DECODE, decode([span(1, 0, 20) + span(2, 19, 20) + params()])).results
        self.assertEqual(result.status, Status.OVERLAP)

    def test_a_client_may_leave_while_its_region_is_mapped(self) -> None:
        self.start()
        fd = memfd(128 * MIB)
        self.addCleanup(os.close, fd)
        with self.connect() as client:
            client.send(Type.REGISTER, region(1, 128 * MIB), [fd])
        wait_until(lambda: self.daemon.status()["clients"] == 1, "the client to be gone")

    def test_running_out_of_descriptors(self) -> None:
        self.start()
        client = self.connect()
        client.share(1, MIB)
        limits = resource.prlimit(self.daemon.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(self.daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))

        self.assert_ack(client.offer(region(2, KIB), memfd(KIB)), Status.LIMIT, "descriptors")
        latecomer = self.connect(greet=False)
        latecomer.send(Type.HELLO, hello())
        busy_before = client.ask()["cpu_seconds"]
        self.assertTrue(latecomer.is_silent(0.4))
        self.assertLess(client.ask()["cpu_seconds"] - busy_before, 0.1)
        self.assertEqual(self.daemon.log().count("new clients must wait"), 1)

        resource.prlimit(self.daemon.pid, resource.RLIMIT_NOFILE, limits)
        self.assertEqual(latecomer.receive().type, Type.WELCOME)
        self.assert_ack(client.offer(region(2, KIB), memfd(KIB)), Status.OK)


if __name__ == "__main__":
    unittest.main()
