"""The output stage on both engines, beside numcodecs and NumPy. No byte outside the boxes may ever change."""

import mmap
import os
import random
import struct
import unittest
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from faults import FRUGAL, PROFILES, Faults, device_region
from harness import Daemon
from stage_support import (DEVICE, ENCODERS, GUARD, STORED, Chunk, Filter, Kind, Placer, Stage, chunk_of,
                           chunks_of_selection,
                           place, smooth)
from wire import (AUTO, CPU, KIB, MIB, NO_CHECK, OPENCL, TIMED, Client, Status, Type, by_id, decode_inline, memfd,
                  params, span)

ROUNDS = int(os.environ.get("THAW_TEST_ROUNDS", "1"))
CHECKS = (Filter(Kind.FLETCHER32), Filter(Kind.CRC32C))
SHUFFLE = Filter(Kind.UNSHUFFLE, 2)


def random_filter(chooser: random.Random) -> Filter:
    width = chooser.choice((1, 2, 2, 3, 4, 4, 8, 12, 16, 20, 255, 1000))
    block_size = chooser.choice((0, 0, 0, 8 * KIB, width * 8 * chooser.randint(1, 90), chooser.randint(50, 5000)))
    return chooser.choice((*CHECKS, Filter(Kind.BYTE_SWAP, width), Filter(Kind.UNSHUFFLE, width, 0, block_size),
                           Filter(Kind.BIT_UNSHUFFLE, width, 0, block_size)))


def end_to_end(chunks: Sequence[Chunk], gap: int = 0) -> int:
    """Gives whole chunks their places, and returns the room that they need."""
    at = gap
    for chunk in chunks:
        chunk.array_offset = at
        at += chunk.stage.chunk_size + gap
    return at


class StageTest(unittest.TestCase):
    engine = OPENCL
    arguments: tuple[str, ...] = ()

    @classmethod
    def setUpClass(cls) -> None:
        cls.daemon = cls.enterClassContext(Daemon(*cls.arguments))
        cls.placer = Placer(cls.enterClassContext(Client(cls.daemon.socket)), cls.engine, 24 * MIB)

    def check(self, chunks: Sequence[Chunk], room: int, statuses: Sequence[int] = ()) -> None:
        """Those that fail must write nothing."""
        results = self.placer.run(chunks, room)
        expected = bytearray([GUARD]) * room
        for chunk, result, status in zip(chunks, results, statuses or [Status.OK] * len(chunks), strict=True):
            self.assertEqual(Status(result.status), status, (chunk.format, chunk.stage))
            if status == Status.OK:
                self.assertEqual((result.size, result.engine), (chunk.stage.chunk_size, self.engine))
                place(chunk, expected)
        wrong = np.flatnonzero(np.frombuffer(self.placer.array[:room], np.uint8) != np.frombuffer(expected, np.uint8))
        if len(wrong):
            nearest = max((chunk for chunk in chunks if chunk.array_offset <= wrong[0]), default=chunks[0],
                          key=lambda chunk: chunk.array_offset)
            self.fail(f"{len(wrong)} wrong bytes from {wrong[0]} on, near {nearest.array_offset}: {nearest.format}, "
                      f"{nearest.stage}")


class Layouts(StageTest):
    """What depends on where the output goes, and on how much a batch holds."""

    def test_random_selections_of_random_arrays(self) -> None:
        for seed in range(60 * ROUNDS):
            chooser = random.Random(seed)
            rank = chooser.choice((1, 2, 2, 3, 3, 4, 9))
            longest = int(30000 ** (1 / rank))
            shape = [chooser.randint(1 + longest // 2, longest) for _ in range(rank)]
            dtype = np.dtype(f"V{chooser.choice((1, 2, 2, 3, 4, 8, 16, 24))}")
            array = np.frombuffer(smooth(int(np.prod(shape)) * dtype.itemsize, chooser), dtype).reshape(shape)
            chunk_shape = [chooser.randint(max(length // 4, 1 + (rank > 4)), length + 2) for length in shape]
            selection = [chooser.choice((slice(None), slice(None), slice(None, None, -1),
                                         slice(chooser.randrange(n), n),
                                         slice(chooser.randrange(n), None, chooser.choice((2, 3, -2, 7)))))
                         for n in shape]
            wanted = array[tuple(selection)]
            result = np.empty(wanted.shape, dtype, chooser.choice("CCF"))
            order = chooser.choice((None, None, range(rank)[::-1], chooser.sample(range(rank), rank)))
            start = chooser.choice((0, 0, 16, 5))
            filters = chooser.choice(((), (Filter(Kind.UNSHUFFLE, dtype.itemsize),)))
            chunks = chunks_of_selection(array, chunk_shape, selection, result,
                                         chooser.choice(("stored", "zstd", "blosc")),
                                         filters, order=order, start=start)
            if seed % 3 == 0:
                chunks = chooser.sample(chunks, max(1, len(chunks) - seed % 4))
            with self.subTest(seed=seed):
                self.check(chunks, start + result.nbytes)
                if seed % 3:
                    self.assertTrue(self.placer.array[start:start + result.nbytes] ==
                                    wanted.tobytes("C" if result.flags.c_contiguous else "F"))

    def test_a_damaged_chunk_leaves_a_hole_among_its_neighbours(self) -> None:
        array = np.frombuffer(smooth(3 * MIB, random.Random(1)), "u2").reshape(6, 512, 512)
        chunks = chunks_of_selection(array, (4, 128, 64), [slice(None)] * 3, array, "zlib", (SHUFFLE,))
        self.check(chunks[5:-3], array.nbytes)
        statuses = [Status.OK] * len(chunks)
        for index in (0, 17, 40):
            chunks[index].coded = chunks[index].coded[:-1] + bytes([chunks[index].coded[-1] ^ 1])
            statuses[index] = Status.CHECKSUM
        self.check(chunks, array.nbytes, statuses)

    def test_large_boxes_that_touch_no_other(self) -> None:
        """Their rows and planes are of the sizes at which each way over the link takes over from another."""
        chooser, chunks, at = random.Random(1), [], 3
        for row, *axes in ((255, (300, 256)), (257, (300, 301)), (256, (20, 512), (20, 12288)),
                           (300, (200, 301), (3, 70001)), (256, (16, 272), (16, 8704), (2, 150000), (2, 300001)),
                           (49153, (2, 50000), (3, 100001)), (256, (20000, 257))):
            size, described = row, []
            for count, stride in axes:
                described.append((count, size, stride))
                size *= count
            chunks.append(chunk_of(smooth(size, chooser), "stored", Stage(size, (), 0, row, tuple(described)), 0, at))
            at += axes[-1][0] * axes[-1][1] + 1000
        self.check(chunks, at)

    def test_boxes_that_run_backwards_in_the_array_repeat_an_element_or_are_empty(self) -> None:
        content = smooth(600, random.Random(1))
        self.check([chunk_of(content, "zstd", Stage(600, (), 0, 2, ((10, 60, -100), (30, 2, -2))), 0, 960),
                    chunk_of(b"fill", "stored", Stage(4, (), 0, 4, ((50, 0, 1000), (200, 0, 4))), 0, 1001),
                    chunk_of(content, "zstd", Stage(600, (), 0, 2, ((0, 60, 60), (30, 2, 2))), 0, 0),
                    chunk_of(content, "zstd", Stage(600, (), 0, 3), 597, 997)], 60000)

    def test_large_chunks_with_their_codecs_own_checksums(self) -> None:
        array = np.frombuffer(smooth(5 * MIB, random.Random(1)), "u2").reshape(1280, 2048)
        content, chunks = array.tobytes(), []
        for number, name in enumerate(("zstd", "gzip", "stored")):
            stage = Stage(len(content), (CHECKS[1], SHUFFLE, CHECKS[0]), 1, 2, ((640, 8192, 2), (2048, 2, 1280)))
            chunks.append(chunk_of(content, name, stage, 4096, number * 3 * MIB))
        members = b"".join(ENCODERS["gzip"](SHUFFLE.encode(content)[at:at + MIB]) for at in range(0, 5 * MIB, MIB))
        chunks.append(Chunk(members, "gzip", Stage(len(content), (SHUFFLE,)), 0, 9 * MIB, content=content))
        self.check(chunks, 14 * MIB)


class Filters(StageTest):
    def test_random_chains_of_filters_on_either_side_of_every_codec(self) -> None:
        for seed in range(4 * ROUNDS):
            chooser, chunks = random.Random(seed), []
            for _ in range(40):
                size = chooser.choice((chooser.randint(1, 40), chooser.randint(1, 3000), chooser.randint(1, 150000)))
                filters = tuple(random_filter(chooser) for _ in range(chooser.choice((0, 1, 1, 2, 3, 8))))
                stage = Stage(size, filters, chooser.choice((0, chooser.randint(0, len(filters)))))
                chunks.append(chunk_of(smooth(size, chooser), chooser.choice(list(ENCODERS)), stage))
            self.check(chunks, end_to_end(chunks, gap=seed % 4))

    def test_delta_gives_what_numcodecs_does(self) -> None:
        chooser, chunks = random.Random(1), []
        for width in (1, 2, 4, 8):
            for stored_width in (1, 2, 4, 8):
                for signed in (0, 1):
                    delta = Filter(Kind.DELTA, width, stored_width, signed=signed)
                    count = chooser.choice((1, 255, 4096, 4097, 30000))
                    coded = chooser.randbytes(count * stored_width)
                    content = delta.delta().decode(coded).tobytes()
                    chunks.append(Chunk(coded, "stored", Stage(len(content), (delta,)), content=content))
        swap = Filter(Kind.BYTE_SWAP, 4)
        big_endian = Stage(40000, (Filter(Kind.UNSHUFFLE, 4), swap, Filter(Kind.DELTA, 4), swap))
        chunks.append(chunk_of(chooser.randbytes(40000), "zstd", big_endian))
        chunks.append(chunk_of(chooser.randbytes(5 * MIB), "stored", Stage(5 * MIB, (Filter(Kind.DELTA, 1),))))
        self.check(chunks, end_to_end(chunks, gap=1))

    def test_fletcher32_at_the_edges_of_its_sums(self) -> None:
        stages = [Stage(size, CHECKS[:1]) for size in (1, 2, 3, 720, 65535, 65536, 131070, 131071, 300001)]
        chunks = [chunk_of(byte * stage.chunk_size, "stored", stage) for stage in stages for byte in (b"\0", b"\xff")]
        old = chunk_of(b"written by HDF5 1.6.2", "stored", Stage(21, CHECKS[:1]))
        old.coded = old.coded[:-4] + bytes(old.coded[at] for at in (-3, -4, -1, -2))
        self.check([*chunks, old], end_to_end([*chunks, old]))

    def test_a_wrong_checksum_fails_its_chunk_unless_checks_are_off(self) -> None:
        content, chunks = smooth(200001, random.Random(1)), []
        for check in CHECKS:
            for name in ("stored", "zstd", "zlib"):
                outside, inside = Stage(len(content), (check, SHUFFLE), 1), Stage(len(content), (SHUFFLE, check))
                good = outside.encode(content, ENCODERS[name])
                summed = check.encode(content)
                chunks += [Chunk(good[:-1] + bytes([good[-1] ^ 1]), name, outside, content=content),
                           Chunk(ENCODERS[name](SHUFFLE.encode(summed[:-4] + bytes([summed[-4] ^ 128]) + summed[-3:])),
                                 name, inside, content=content)]
        room = end_to_end(chunks)
        self.check(chunks, room, [Status.CHECKSUM] * len(chunks))
        self.check([replace(chunk, flags=NO_CHECK) for chunk in chunks], room)

    def test_a_chunk_of_another_size_fails(self) -> None:
        content = smooth(5000, random.Random(1))
        chunks = [Chunk(encode(content), name, Stage(size, (SHUFFLE,)))
                  for name, encode in ENCODERS.items() for size in (4999, 5001, 300000)]
        self.check(chunks, end_to_end(chunks), [Status.CONTENT_SIZE] * len(chunks))

    def test_bad_stages_are_refused_one_by_one(self) -> None:
        def box(*axes: tuple[int, int, int], element_size: int = 2) -> Stage:
            return Stage(100, (), 0, element_size, axes)

        most = 2 ** 63 - 1
        cases = [
            (box((50, 2, 2)), 0, 900, Status.OK),
            (box((50, 2, 2)), 0, 901, Status.RANGE),
            (box((50, 2, 2)), 1, 0, Status.RANGE),
            (box((50, -2, 2)), 97, 0, Status.RANGE),
            (box((50, 2, -2)), 0, 97, Status.RANGE),
            (box((50, 2, 2)), 2 ** 64 - 2, 0, Status.RANGE),
            (box((50, 2, 2)), 0, 2 ** 64 - 50, Status.RANGE),
            (box((5, 2 ** 62, 2)), 0, 0, Status.RANGE),
            (box((5, 2, 2 ** 62)), 0, 0, Status.RANGE),
            (box((3, 2, -most - 1)), 0, 0, Status.RANGE),
            (box((2, most, 2), (2, most, 4)), 2, 0, Status.RANGE),
            (box((2, 2 ** 32, 2)), 0, 0, Status.RANGE),
            (box(element_size=2 ** 32 + 1), 0, 0, Status.RANGE),
            (box((2 ** 63 + 1, 2, 2)), 0, 0, Status.LIMIT),
            (box(*[(2 ** 16, 0, 0)] * 4), 0, 0, Status.LIMIT),
            (box((10, 2, 0)), 0, 0, Status.INVALID),
            (box((5, 20, 4), (10, 2, 2)), 0, 0, Status.INVALID),
            (box(*[(1, 0, 0)] * 33), 0, 0, Status.INVALID),
            (Stage(0), 0, 0, Status.INVALID),
            (Stage(2 ** 31), 0, 0, Status.LIMIT),
            (Stage(2 ** 32 + 100), 0, 0, Status.LIMIT),
            (Stage(2 ** 31 - 8, (Filter(Kind.DELTA, 1, 8),) * 8), 0, 0, Status.LIMIT),
            (Stage(100, (SHUFFLE,) * 9), 0, 0, Status.INVALID),
            (Stage(100, (SHUFFLE,), 2), 0, 0, Status.INVALID),
            (Stage(100, (Filter(Kind.UNSHUFFLE),)), 0, 0, Status.INVALID),
            (Stage(100, (Filter(Kind.CRC32C, 4),)), 0, 0, Status.INVALID),
            (Stage(100, (Filter(Kind.DELTA, 5),)), 0, 0, Status.INVALID),
            (Stage(100, (Filter(Kind.DELTA, 8),)), 0, 0, Status.INVALID),
            (Stage(100, (Filter(Kind.DELTA, 2),), 1), 0, 0, Status.INVALID),
            (Stage(100, (Filter(7),)), 0, 0, Status.UNSUPPORTED),
        ]
        content = bytes(range(100))
        chunks = [Chunk(content, "stored", *case[:3], content=content) for case in cases]
        chunks += [Chunk(content, "auto", Stage(100)), Chunk(content, "openzl", Stage(100)),
                   Chunk(content, "stored", Stage(100), window=99), Chunk(b"abc", "zstd", Stage(100, CHECKS, 1))]
        self.check(chunks, 1000, [*(case[3] for case in cases), Status.INVALID, Status.INVALID, Status.WINDOW,
                                  Status.TRUNCATED])

    def test_a_stage_must_lie_in_the_message_and_stored_needs_one(self) -> None:
        client, request = self.placer.client, self.placer.request([chunk_of(b"abc", "stored", Stage(3))], 3)
        self.assertEqual(client.call(Type.DECODE, request[:-1]).results[0].status, Status.RANGE)
        far = request[:72] + struct.pack("<I", 2 ** 32 - 1) + request[76:]
        self.assertEqual(client.call(Type.DECODE, far).results[0].status, Status.RANGE)
        plain = decode_inline(b"abc", span(self.placer.region, 0, 3), params(STORED))
        self.assertEqual(client.call(Type.DECODE, plain).results[0].status, Status.UNSUPPORTED)
        self.assertEqual(client.call(Type.OPEN, by_id(1) + params(STORED)).status, Status.UNSUPPORTED)


class OnCpu(Layouts, Filters):
    engine = CPU
    arguments = ("--device=none",)


class OnDevice(Layouts, Filters):
    def test_neighbours_cross_the_link_together(self) -> None:
        """Rows of 64 bytes, which make whole planes of the array."""
        array = np.frombuffer(smooth(2 * MIB, random.Random(1)), "u2").reshape(4, 512, 512)
        chunks = chunks_of_selection(array, (4, 128, 32), [slice(None)] * 3, array, "zstd", (SHUFFLE,))
        random.Random(1).shuffle(chunks)
        self.check(chunks, array.nbytes)  # so that the program has been built
        before = self.daemon.status().get("stages", {}).get("download", {}).get("count", 0)
        self.check([replace(chunk, flags=TIMED) for chunk in chunks], array.nbytes)
        stages = self.daemon.status()["stages"]
        self.assertLessEqual(stages["download"]["count"] - before, 4, "more than the reports and one assembly")
        self.assertEqual({stages[name]["count"] for name in ("stage_unshuffle", "stage_assemble")}, {1})


class OnAnotherVendorsGpu(StageTest):
    """Its driver gets no rectangles."""

    test_large_boxes = Layouts.test_large_boxes_that_touch_no_other

    @classmethod
    def setUpClass(cls) -> None:
        faults = cls.enterClassContext(Faults(profile=PROFILES.index("rocm"), failing=b"clEnqueueReadBufferRect"))
        cls.daemon = cls.enterClassContext(Daemon(*FRUGAL, env=faults.env))
        cls.placer = Placer(cls.enterClassContext(Client(cls.daemon.socket)), OPENCL, 24 * MIB)


class InPasses(StageTest):
    """Most chunks here are too large for a batch."""

    arguments = ("--batch-size=128K", "--device-memory=32M")
    test_filters = Filters.test_random_chains_of_filters_on_either_side_of_every_codec
    test_sizes = Filters.test_a_chunk_of_another_size_fails
    test_checksums = Filters.test_a_wrong_checksum_fails_its_chunk_unless_checks_are_off

    def test_every_codec_in_slices(self) -> None:
        content = smooth(700000, random.Random(1))
        stage = Stage(len(content), (CHECKS[1], SHUFFLE, CHECKS[0]), 1, 2, ((700, 2, 1000), (500, 1400, 2)))
        self.check([chunk_of(content, name, stage, 0, number * len(content)) for number, name in enumerate(ENCODERS)],
                   len(ENCODERS) * len(content))

    def test_auto_gives_the_cpu_what_no_arena_holds(self) -> None:
        chunk = chunk_of(bytes(12 * MIB), "zstd", Stage(12 * MIB, (SHUFFLE, SHUFFLE)))
        self.check([chunk], 12 * MIB, [Status.DEVICE_MEMORY])
        placer = Placer(self.enterContext(Client(self.daemon.socket)), AUTO, 12 * MIB)
        self.assertEqual([(result.status, result.engine) for result in placer.run([chunk], 12 * MIB)],
                         [(Status.OK, CPU)])


class IntoADeviceRegion(Layouts):
    """For which tests/faults lets a memfd stand."""

    @classmethod
    def setUpClass(cls) -> None:
        faults = cls.enterClassContext(Faults(imports=1))
        cls.daemon = cls.enterClassContext(Daemon(*FRUGAL, env=faults.env))
        client, fd = cls.enterClassContext(Client(cls.daemon.socket)), memfd(24 * MIB)
        cls.placer = Placer(client, AUTO, 24 * MIB, mmap.mmap(fd, 24 * MIB))
        assert client.offer(device_region(DEVICE, 24 * MIB), fd).status == Status.OK
        cls.control = faults.control

    def tearDown(self) -> None:
        self.assertEqual(self.control.unacquired_uses, 0)

    def test_many_boxes_of_one_shape_that_do_not_touch(self) -> None:
        chooser, stage = random.Random(1), Stage(2400, (SHUFFLE,), 0, 2, ((30, 80, 96), (40, 2, 2)))
        self.check([chunk_of(smooth(2400, chooser), "lz4-sized", stage, 0, number * 3008 + number // 100)
                    for number in range(150)], 460000)


del Layouts, Filters, StageTest

if __name__ == "__main__":
    unittest.main()
